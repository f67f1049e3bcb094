"""The errors that a new user meets first. Each shows what was seen, and what to try."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.paths import template_for
from rpx_xr.io.readers.layout import column_key, parts
from rpx_xr.io.readers.table import Table, is_score
from rpx_xr.io.readers.values import CLASH, NO_NUMBER, excerpt
from rpx_xr.io.records.groups import GroupedRows, Groups
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.reshape import ROW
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
    layout = request.layout.beside(frozenset(table.fields))
    header, sample = _sample(table, request)
    roles, lacking, used = layout.roles(header), layout.lacking(header), layout.used(header)
    spare = [column for column in sample if column_key(column.name) not in used]
    kin = _kin(table, tables, request, set(_numeric(spare)))
    options: dict[str, Any] = {"columns": {}} | request.given
    if "metrics" in request.options:
        options["metrics"] = [spec.name for spec in request.protocol.metrics]
    columns = options["columns"] = {
        key: list(entries(key, names))
        for key, names in request.required_columns.items()
        if key in roles or (key not in layout.usual and "metric" not in lacking)
    }

    def take(role: str) -> pl.Series | None:
        """Guess a role's column, also by the names that the other files have for it."""
        if (guess := _guess(spare, role)) is not None:
            others = (_guess(own, role) for own in kin.values() if guess.name not in own)
            columns[role] = list(dict.fromkeys(c.name for c in (guess, *others) if c is not None))
            spare[:] = [column for column in spare if column is not guess]
        return guess

    lines, free = [f"{table.name} cannot be read as records yet."], ["model", "phase", "task"]
    if "scene" in lacking:
        lines.append(f"- {_no_scene(request, header, spare)}")
        if (guess := take("scene")) is None:
            columns["scene"] = ["NAME"]
            lines[-1] += " A table of averages has none, and cannot be used."
        elif "phase" not in roles and _holds_phase(guess):
            options["split"] = {columns.pop("scene")[0]: "{scene}/{phase}"}
            free.remove("phase")
    if "phase" not in roles:
        lines.append(
            "- There is no column 'phase' for the condition. Without one there are means but no Φ. "
            f"Name it with {spelled('columns', {'phase': 'NAME'})}, or if the names of columns "
            f"hold it, with {spelled('wide', '{metric}_{phase}')}."
        )
    free = [role for role in free if role not in roles and (role == "task" or take(role) is None)]
    if "metric" in lacking:
        task = sample["task"][0] if "task" in sample else None
        lines.append(f"- {_no_known_metric(request, task or '', header, spare)}")
        if _guess(spare, "value") is None or take("metric") is None or take("value") is None:
            options = {name: value for name, value in options.items() if name not in METRIC_OPTIONS}
            options["metrics"] = [_likeliest_metric(spare)]
    lines.append(f"The columns are {listing(dict.fromkeys([*header, *table.fields]), 40)}.")
    if "model" in sample and _plain(sample["model"][0]) in _plain(table.name):
        free.insert(0, "model")
    given = {name: value for name, value in options.items() if value}
    return RpxError("\n".join([*lines, *_command(list(kin), given, free)]))


def _command(tables: Sequence[Table], options: Mapping[str, Any], free: list[str]) -> Iterator[str]:
    """The last lines. The parts in which the paths differ get the `free` roles."""
    if not (files := [table.file for table in tables if table.file]):
        yield f"Try: from_records(records, {', '.join(f'{k}={v!r}' for k, v in options.items())})"
        return
    paths, has_fields = [file.path for file in files], any(file.fields for file in files)
    given = dict.fromkeys(file.pattern or file.path for file in files)
    sources = list(map(str, given if has_fields or len(files) > 1 else paths))
    if not has_fields and (template := template_for(paths, free or ["model"])):
        sources = [template[0]]
        varying = (f"{{{name}}} is {listing(own, 4)}" for name, own in template[1].items())
        yield f"The paths differ: in {template[0]}, {'; '.join(varying)}."
    flags = " ".join(flag_words(name, value) for name, value in options.items())
    yield f"Try: rpx-xr summarize {shlex.join(sources)} {flags}"


def _sample(table: Table, request: Request) -> tuple[tuple[str, ...], pl.DataFrame]:
    batch = next(table.batches(request.layout))
    return batch.header, batch.take(list(range(min(batch.frame.height, _SAMPLE_ROWS))), ())


def _kin(
    table: Table, tables: Sequence[Table], request: Request, numeric: set[str]
) -> dict[Table, pl.DataFrame]:
    """The files with the table's suffix and one of its numeric columns, the first with samples."""
    suffix = table.file and table.file.path.suffix
    kin = {each: pl.DataFrame() for each in tables if each.file and each.file.path.suffix == suffix}
    for other in list(kin)[:_SAMPLE_FILES]:
        with suppress(RpxError, StopIteration):
            kin[other] = _sample(other, request)[1]
        if other is not table and numeric and numeric.isdisjoint(_numeric(kin[other])):
            del kin[other]
    return kin


def _no_scene(request: Request, header: Sequence[str], spare: Sequence[pl.Series]) -> str:
    sought = str(request.protocol.columns.get("scene", "scene"))
    problem = (
        f"The column {sought!r} is named for another use, so none is the scene."
        if column_key(sought) in map(column_key, header)
        else f"There is no column {sought!r} for the scene: the item that is scored in each "
        f"phase.{nearest(sought, (column.name for column in spare))}"
    )
    return f"{problem} Name it with {spelled('columns', {'scene': 'NAME'})}."


def _no_known_metric(
    request: Request, task: str, header: Sequence[str], spare: Sequence[pl.Series]
) -> str:
    protocol = request.protocol
    problem = "No column is a metric that the catalogue knows."
    if sought := [spec.name for spec in protocol.for_task(task).metrics] or protocol.named_metrics:
        problem = f"There is no column for {listing(sought)}.{nearest(sought[0], header)}"
    return (
        f"{problem} {_on_offer(_numeric(spare))} Choose with {spelled('metrics')}, and say which "
        "way is better with --maximize, --minimize or --bounds."
    )


def _likeliest_metric(spare: Sequence[pl.Series]) -> str:
    """The first numeric column that is no id, with fractions if any has them."""
    own = {column.name.removeprefix(METRIC_PREFIX): column for column in spare}
    names = [name for name in _numeric(spare) if _guess([own[name]], "scene") is None]
    return max(names, key=lambda name: own[name].str.contains(r"\.").any(), default="NAME")


def _guess(columns: Iterable[pl.Series], role: str) -> pl.Series | None:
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


def _numeric(columns: Iterable[pl.Series]) -> list[str]:
    names = [
        column.name
        for column in columns
        if (texts := [text for text in column.drop_nulls()[:20] if text.strip()])
        if all(map(is_score, texts))
    ]
    prefixed = [name for name in names if name.startswith(METRIC_PREFIX)]
    return [name.removeprefix(METRIC_PREFIX) for name in prefixed or names]


def _on_offer(numeric: Sequence[str]) -> str:
    return f"The numeric columns are {listing(numeric, 40)}." if numeric else "None is numeric."


def column_of(grouped: GroupedRows, row: int, role: str) -> str:
    """The column that fills a role in a row, or the role if that takes several or a split."""
    header = list(grouped.record(row))
    sources = grouped.layout.roles(header).get(role, [])
    return next((name for name in header if [column_key(name)] == sources[:1]), role)


def no_label(grouped: GroupedRows, row: int, role: str) -> RpxError:
    record = grouped.record(row)
    keys = parts(grouped.layout.roles(list(record)).get(role, [role])[0])
    gaps = (name for name in record if column_key(name) in keys and not record[name].strip())
    return RpxError(
        f"{grouped.place(row)}, column {next(gaps, role)!r}: the {role} is empty. "
        f"Give every row its {role}, also under merged cells; remove rows of totals or notes."
    )


def unknown_phase(grouped: GroupedRows, context: int, phases: Sequence[str]) -> RpxError:
    label, task = (grouped.labels[role].of(context) for role in ("phase", "task"))
    row = grouped.first_row("phase", context)
    if not grouped.labels["phase"].is_given[context]:
        return RpxError(
            f"{grouped.place(row)}: there is no column 'phase' among "
            f"{listing(grouped.record(row), 40)}, but task {task!r} has the phases "
            f"{listing(phases)}. Name their column with {spelled('columns', {'phase': 'NAME'})}."
        )
    return RpxError(
        f"{grouped.place(row)}: the phase {excerpt(label)} is not one of {listing(phases)}, the "
        f"phases of task {task!r}.{nearest(label, phases)} Correct it, list the phases with "
        f"{spelled('phases')}, or leave it out with {spelled('exclude', {'phase': label})}."
    )


def no_metric(grouped: GroupedRows, context: int, names: Sequence[str]) -> RpxError:
    """A table lacks these metrics of a task, or any that is known."""
    table, task = grouped.tables[grouped.table[context]], grouped.labels["task"].of(context)
    record = grouped.record(grouped.first_row("task", context))
    layout, header = grouped.layout.beside(frozenset(table.fields)), list(record)
    used = layout.used(header)
    numeric = _numeric(pl.Series(n, [record[n]]) for n in header if column_key(n) not in used)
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
    column, value = field_of(groups, grouped.record(numbers[0]), spec)
    rows = "this row" if n_rows == 1 else f"the {n_rows:,} rows with a bad value"
    if state == CLASH:
        problem = f"it and another both stand for the metric {spec.name!r}, and differ. Remove one."
    elif state == NO_NUMBER:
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
    return RpxError(f"{grouped.place(numbers[0])}, column {column!r}: {problem}")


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
    labels, tables = grouped.labels, [grouped.tables[at] for at in pair["table"]]
    context, scene = pair["context"][0], labels["scene"].of(pair["item"][0])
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
        f"{' and '.join(map(grouped.place, pair[ROW]))}. {remedy} If they are the same run, give "
        f"one. Only if they are parts of one run, to be averaged, pass {spelled('shards', True)}."
    )
