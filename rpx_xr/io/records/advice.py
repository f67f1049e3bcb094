"""The errors that a new user meets first. Each shows what was seen, and what to try."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.paths import InputFile, template_for
from rpx_xr.io.readers.header import is_score
from rpx_xr.io.readers.layout import column_key
from rpx_xr.io.readers.table import Table
from rpx_xr.io.readers.values import excerpt
from rpx_xr.io.records.groups import GroupedRows, Groups
from rpx_xr.io.records.numbers import CLASH, NOT_A_NUMBER
from rpx_xr.io.records.request import Request
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import flag_words, spelled
from rpx_xr.protocol.overrides import METRIC_OPTIONS, METRIC_PREFIX
from rpx_xr.protocol.values import entries, fold

_SAMPLE_ROWS, _SAMPLE_FILES = 500, 60
# What the column of each role is often called, the likeliest first.
_ROLE_WORDS = {
    "scene": r"scene doc_id seq image img file item question dataset example utt video (\b|_)id$",
    "phase": "phase condition lang corruption severity horizon noise level la?mbda prompt",
    "model": "model method algo system",
    "metric": "^metric$ ^key$ ^variable$ metric.?name ^measure$ ^name$",
    "value": "^value$ ^score$",
}


def tutorial(table: Table, tables: Sequence[Table], request: Request) -> RpxError:
    """Everything that a table lacks, and a command with our best guess at each."""
    lessons: dict[tuple[str, ...], _Tutorial] = {}

    def lesson_of(each: Table) -> _Tutorial:
        batch = next(batch for batch in each.batches(request.layout) if batch.frame.height)
        if batch.header not in lessons:
            with each.named():
                sample = batch.finder.take(range(min(batch.frame.height, _SAMPLE_ROWS)), ())
            lessons[batch.header] = _Tutorial(each, batch.header, sample, request)
        return lessons[batch.header]

    # The command is for the files that share a numeric column with this one, by any names of roles.
    lesson, suffix = lesson_of(table), Path(table.name).suffix
    kin = [each for each in tables if each.file and each.file.path.suffix == suffix]
    for other in kin[:_SAMPLE_FILES]:
        with suppress(RpxError, StopIteration):
            own = lesson_of(other)
            if own is lesson or set(own.numeric) & set(lesson.numeric):
                for role in own.columns.keys() & lesson.columns.keys():
                    names = (*lesson.columns[role], *own.columns[role])
                    lesson.columns[role] = list(dict.fromkeys(names))
                continue
        kin.remove(other)
    command = lesson.command([each.file for each in kin if each.file])
    return RpxError("\n".join([*lesson.lines, f"Try: {command}"]))


class _Tutorial:
    """Collects the `lines` of the message, and guesses `columns` and `options` from a sample."""

    def __init__(
        self, table: Table, header: Sequence[str], sample: pl.DataFrame, request: Request
    ) -> None:
        layout = request.layout.beside(frozenset(table.fields))
        self.table, self.header, self.protocol = table, header, request.protocol
        self.roles, self.lacking = layout.roles(header), layout.lacking(header)
        unlabelled = layout.unlabelled([*header, *sample.columns])
        self.spare = [column for column in sample if column.name in unlabelled]
        self.numeric = _numeric(self.spare)
        self.first = {
            role: column[0]
            for role, sources in self.roles.items()
            for column in sample
            if column_key(column.name) == sources[0]
        }
        self.lines = [f"{table.name} cannot be read as records yet."]
        self.options = {name: value for name, value in request.given.items() if name != "columns"}
        if "metrics" in request.options:
            self.options["metrics"] = [spec.name for spec in self.protocol.metrics]
        self.columns = {
            key: list(entries(key, names))
            for key, names in request.required_columns.items()
            if key in self.roles or (key not in layout.usual and "metric" not in self.lacking)
        }
        if "scene" in self.lacking:
            self._find_scene()
        self._find_phase_and_model()
        if "metric" in self.lacking:
            self._find_metric()
        self.lines.append(
            f"The columns are {listing(dict.fromkeys([*header, *table.fields]), 40)}."
        )

    def _take(self, role: str) -> pl.Series | None:
        guess = _guess(self.spare, role)
        if guess is not None:
            self.columns[role] = [guess.name]
            self.spare = [column for column in self.spare if column is not guess]
        return guess

    def _find_scene(self) -> None:
        sought = str(self.protocol.columns.get("scene", "scene"))
        problem = (
            f"The column {sought!r} is named for another use, so none is the scene."
            if column_key(sought) in map(column_key, self.header)
            else f"There is no column {sought!r} for the scene: the item that is scored in each "
            f"phase.{nearest(sought, (column.name for column in self.spare))}"
        )
        problem += f" Name it with {spelled('columns', {'scene': 'NAME'})}."
        if (guess := self._take("scene")) is None:
            self.columns["scene"] = ["NAME"]
            problem += " A table of averages has none, and cannot be used."
        elif "phase" not in self.roles and _holds_phase(guess):
            self.options["split"] = {self.columns.pop("scene")[0]: "{scene}/{phase}"}
        self.lines.append(f"- {problem}")

    def _find_phase_and_model(self) -> None:
        if "phase" not in self.roles:
            self.lines.append(
                "- There is no column 'phase' for the condition. Without one there are means but "
                f"no Φ. Name it with {spelled('columns', {'phase': 'NAME'})}, or if the names of "
                f"columns hold it, with {spelled('wide', '{metric}_{phase}')}."
            )
        for role in self._free(("phase", "model")):
            self._take(role)

    def _free(self, roles: Sequence[str]) -> list[str]:
        splits = "".join(self.options.get("split", {}).values())
        return [
            r for r in roles if r not in (*self.roles, *self.columns) and f"{{{r}}}" not in splits
        ]

    def _find_metric(self) -> None:
        vector = self.protocol.for_task(self.first.get("task") or "").metrics
        sought = [spec.name for spec in vector] or self.protocol.named_metrics
        hint = next(filter(None, (nearest(name, self.header) for name in sought)), "")
        problem = "No column is a metric that the catalogue knows."
        if sought:
            problem = f"There is no column for {listing(sought)}.{hint}"
        numeric = _numeric(self.spare)
        self.lines.append(
            f"- {problem} {_on_offer(numeric)} Choose with {spelled('metrics')}, and say which way "
            "is better with --maximize, --minimize or --bounds."
        )
        if _guess(self.spare, "metric") is not None and _guess(self.spare, "value") is not None:
            self._take("metric")
            self._take("value")
            return
        for name in METRIC_OPTIONS:
            self.options.pop(name, None)
        measured = [column.alias(column.name.removeprefix(METRIC_PREFIX)) for column in self.spare]
        measured = [c for c in measured if c.name in numeric and _guess([c], "scene") is None]
        fractional = [c.name for c in measured if c.str.contains(".", literal=True).any()]
        self.options["metrics"] = (fractional or [c.name for c in measured] or ["NAME"])[:1]

    def command(self, files: Sequence[InputFile]) -> str:
        options: dict[str, Any] = {"columns": self.columns} | self.options
        if not files:
            options["columns"] = {key: names[0] for key, names in self.columns.items()}
            keywords = (f"{name}={value!r}" for name, value in options.items() if value)
            return f"from_records(records, {', '.join(keywords)})"
        free = self._free(("model", "phase", "task"))
        if "model" in self.first and _plain(self.first["model"]) in _plain(self.table.name):
            free.insert(0, "model")
        paths = [file.path for file in files]
        given = dict.fromkeys(file.pattern or file.path for file in files)
        sources = list(map(str, paths if len(paths) == 1 and not self.table.fields else given))
        if not self.table.fields and (template := template_for(paths, free or ["model"])):
            sources = [template[0]]
            varying = (f"{{{name}}} is {listing(own, 4)}" for name, own in template[1].items())
            self.lines.append(f"The paths differ: in {template[0]}, {'; '.join(varying)}.")
        flags = (flag_words(name, value) for name, value in options.items() if value)
        return " ".join(["rpx-xr summarize", shlex.join(sources), *flags])


def _guess(columns: Sequence[pl.Series], role: str) -> pl.Series | None:
    """The short label whose name best suits a role. A scene may be any text that varies."""
    labels = [
        column
        for column in sorted(columns, key=lambda column: column.name.count("."))
        if column.count() and not column.str.contains(r"(?s)^[\[{]|^.{200}").any()
        if role != "scene" or not column.str.contains(r"^-?\d*\.\d+(e-?\d+)?$").any()
    ]
    for word in _ROLE_WORDS[role].split():
        if named := [column for column in labels if re.search(word, column.name.lower())]:
            return named[0]
    texts = [c for c in labels if role == "scene" and c.n_unique() > 1 and not _numeric([c])]
    return max(texts, key=pl.Series.n_unique, default=None)


def _plain(text: object) -> str:
    return re.sub(r"[\W_]", "", str(text).casefold())


def _holds_phase(column: pl.Series) -> bool:
    """Whether each value ends in one of a few words, after a slash."""
    ends = column.str.extract(r"^.+/([^/.]+)$")
    return not ends.has_nulls() and 1 < ends.n_unique() <= column.n_unique() / 2


def _numeric(columns: Sequence[pl.Series]) -> list[str]:
    names = [
        column.name
        for column in columns
        if (texts := [text for text in column.drop_nulls()[:20] if text.strip()])
        if all(map(is_score, texts))
    ]
    prefixed = [
        name.removeprefix(METRIC_PREFIX) for name in names if name.startswith(METRIC_PREFIX)
    ]
    return prefixed or names


def _on_offer(numeric: Sequence[str]) -> str:
    return (
        f"The numeric columns are {listing(numeric, 40)}." if numeric else "No column is numeric."
    )


def no_metric(grouped: GroupedRows, context: int, task: str, names: Sequence[str]) -> RpxError:
    """A table lacks these metrics of a task, or any that is known."""
    table = grouped.tables[grouped.table[context]]
    record = grouped.first(grouped.contexts["task"], context)
    layout, header = grouped.layout.beside(frozenset(table.fields)), list(record.fields)
    spare = layout.unlabelled(header)
    numeric = _numeric([pl.Series(name, [record.fields[name]], pl.String) for name in spare])
    offer = f"{_on_offer(numeric)} Choose among them with {spelled('metrics')}."
    if "metric" in layout.roles(header):
        offer = f"It is a long table. Choose among its metrics with {spelled('metrics')}."
    if not names:
        return RpxError(f"{table.name}: task {task!r} has no values of a known metric. {offer}")
    unknown = [name for name in numeric if not layout.is_metric(name)]
    return RpxError(
        f"{table.name}: there is no column for the metric{'s' * (len(names) > 1)} "
        f"{listing(names)} of task {task!r}.{nearest(names[0], unknown)} {offer}"
    )


def field_of(groups: Groups, fields: Mapping[str, Any], spec: MetricSpec) -> tuple[str, str | None]:
    """A metric's column as one of these groups' rows names it, and its value there."""
    keys = groups.sources.get(fold(spec.name), ())
    own = [name for key in keys for name in fields if column_key(name) == key]
    filled = [name for name in own if (fields[name] or "").strip()]
    return (filled[0], fields[filled[0]]) if filled else ([*own, spec.name][0], None)


def bad_value(
    grouped: GroupedRows, context: int, spec: MetricSpec, state: int, n_rows: int
) -> RpxError:
    groups, numbers = grouped.find(lambda groups: groups.context == context)
    record = grouped.record(numbers[0])
    column, value = field_of(groups, record.fields, spec)
    rows = "this row" if n_rows == 1 else f"the {n_rows:,} rows with a bad value"
    if state == CLASH:
        problem = f"it and another both stand for the metric {spec.name!r}, and differ. Remove one."
    elif state == NOT_A_NUMBER:
        problem = f"{excerpt(value)} is not a number. {_number_advice(str(value).strip())}"
    elif grouped.layout.protocol.missing == "worst":
        problem = (
            f"the value is missing, but {spec.name!r} has no worst bound to score it by. Give "
            f"its window with {spelled('bounds')}"
            if spec.worst is None
            else "the row has no value, and nothing says of which metric it failed. Correct it"
        ) + f", or leave out {rows} with {spelled('missing', 'drop')}."
    else:
        is_mark = value is not None and fold(value) in map(fold, grouped.layout.protocol.na)
        what = "marks a failure" if is_mark else "is not a finite number"
        problem = (
            f"{'the value is empty' if value is None else f'{excerpt(value)} {what}'}. Correct it, "
            f"leave out {rows} with {spelled('missing', 'drop')}, score failures as the worst "
            f"bound with {spelled('missing', 'worst')}, or choose other metrics with "
            f"{spelled('metrics')}."
        )
    return RpxError(f"{record.place}, column {column!r}: {problem}")


def _number_advice(text: str) -> str:
    if text.lower() in ("true", "false"):
        return "A boolean counts as 1 or 0 only in a column of them."
    if text.endswith("%"):
        return "Write it without the percent sign, in the unit of the metric's bounds."
    if text.strip("+-−.,0123456789eE '\u00a0\u202f") == "" and ("," in text or "." in text):
        return "Write one kind of decimal mark throughout the file, and no thousands separators."
    return f"Correct it, or if it marks a failure, pass {spelled('na', [text[:60]])}."


def two_files(grouped: GroupedRows, pair: pl.DataFrame, repeats: Sequence[str]) -> RpxError:
    """Two rows of one cell are in two tables. They differ in the columns `repeats`."""
    labels, tables = grouped.contexts, [grouped.tables[at] for at in pair["table"]]
    context, scene = pair["context"][0], grouped.items["scene"].names[pair["scene"][0]]
    first, second = (table.fields for table in tables)
    free = [role for role in ("model", "phase", "task") if not labels[role].is_given.any()]
    paths = [table.file.path for table in grouped.tables if table.file]
    both = [table.file.path for table in tables if table.file]
    names = free or ["model"]
    template = (not first and template_for(paths, names)) or template_for(both, names)
    if differing := [name for name in first if first[name] != second.get(name)]:
        name = differing[0]
        remedy = (
            f"Their paths differ in {name!r}. Keep one with {spelled('where', {name: first[name]})}"
            f", give it a role with {spelled('columns', {names[0]: name})}, or if they are "
            f"repeats, pass {spelled('average', [name])}."
        )
    elif template:
        remedy = (
            "If they are different models, phases or tasks, name the part of the path that "
            f"differs, as in {shlex.quote(template[0])}. A part named {{seed}} is averaged."
        )
    else:
        remedy = "If they are different models, name each in its path by {model}, or in a column."
    if repeats and not differing:
        remedy += f" If they are repeats, pass {spelled('average', repeats[:1])}."
    return RpxError(
        f"The cell of {grouped.run_name(context)}, scene {scene!r}, phase "
        f"{labels['phase'].of(context)!r} is in two files: "
        f"{' and '.join(map(grouped.place, pair['row']))}. {remedy} If they are the same run, give "
        f"one. Only if they are parts of one run, to be averaged, pass {spelled('shards', True)}."
    )
