"""The errors that a new user meets first. Each shows what was seen, and what to try."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.paths import template_for
from rpx_xr.io.readers.header import is_number
from rpx_xr.io.readers.layout import column_key, parts
from rpx_xr.io.readers.table import Batch, Table
from rpx_xr.io.readers.values import excerpt
from rpx_xr.io.records.groups import GroupedRows
from rpx_xr.io.records.numbers import CLASH, NOT_A_NUMBER
from rpx_xr.io.records.request import Request
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import flag_words, spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX
from rpx_xr.protocol.values import fold

SAMPLE_ROWS = 500
# What the column of each role is often called, the likeliest first.
_ROLE_WORDS = {
    "scene": r"scene doc_id seq image img file item question dataset example utt video (\b|_)id$",
    "phase": "phase condition lang corruption severity horizon noise level la?mbda prompt",
    "model": "model method algo system",
}


def tutorial(table: Table, batch: Batch, tables: Sequence[Table], request: Request) -> RpxError:
    """Everything that a table lacks, and a command with our best guess at each."""
    header, protocol, given = batch.header, request.protocol, request.given
    layout = request.layout.beside(frozenset(table.fields))
    roles, lacking = layout.roles(header), layout.lacking(header)
    with table.named():
        sample = batch.finder.take(range(batch.frame.height), ())
    used = {key for sources in roles.values() for source in sources for key in parts(source)}
    spare = [column for column in sample if column_key(column.name) not in used]
    options = {name: given[name] for name in given if name not in ("columns", "metrics")}
    columns = {role: name for role, name in given.get("columns", {}).items() if role not in lacking}
    lines = [f"{table.name} cannot be read as records yet."]

    if "scene" in lacking:
        sought = str(protocol.columns.get("scene", "scene"))
        if column_key(sought) in map(column_key, header):
            lines.append(f"- The column {sought!r} is named for another use, so none is the scene.")
        else:
            lines.append(
                f"- There is no column {sought!r} for the scene: the item that is scored in each "
                f"phase.{nearest(sought, (column.name for column in spare))} Name it with "
                f"{spelled('columns', {'scene': 'NAME'})}."
            )
        guess = _guess(spare, "scene")
        if guess is not None and "phase" not in roles and _holds_phase(guess):
            options["split"] = {guess.name: "{scene}/{phase}"}
        else:
            columns["scene"] = "NAME" if guess is None else guess.name
        spare = [column for column in spare if column is not guess]
        if guess is None:
            lines[-1] += " A table of averages has none, and cannot be used."
    if "phase" not in roles:
        lines.append(
            "- There is no column 'phase' for the condition. Without one there are means but no "
            f"Φ. Name it with {spelled('columns', {'phase': 'NAME'})}."
        )
    for role in ("phase", "model"):
        is_open = role not in roles and not (role == "phase" and "split" in options)
        if is_open and (guess := _guess(spare, role)) is not None:
            columns[role], spare = guess.name, [each for each in spare if each is not guess]
    numeric = _numeric(spare)
    if "metric" in lacking:
        task = next((c[0] for c in sample if [column_key(c.name)] == roles.get("task")), None)
        vector = protocol.for_task(task or "").metrics
        sought_metrics = [spec.name for spec in vector] or protocol.named_metrics
        hints = (nearest(name, header) for name in sought_metrics)
        lines.append(
            f"- There is no column for {listing(sought_metrics)}.{next(filter(None, hints), '')}"
            if sought_metrics
            else "- No column is a metric that the catalogue knows."
        )
        lines[-1] += (
            f" {_on_offer(numeric)} Choose with {spelled('metrics')}, and say which way is better "
            "with --maximize, --minimize or --bounds."
        )
        options = {
            k: v for k, v in options.items() if k not in ("bounds", "maximize", "minimize", "log")
        }
        columns = {role: name for role, name in columns.items() if role in layout.usual}
        measured = [c.alias(c.name.removeprefix(METRIC_PREFIX)) for c in spare]
        measured = [c for c in measured if c.name in numeric and _guess([c], "scene") is None]
        fractional = [c.name for c in measured if c.str.contains(".", literal=True).any()]
        options["metrics"] = (fractional or [c.name for c in measured] or ["NAME"])[:1]
    elif protocol.metrics:
        options["metrics"] = [spec.name for spec in protocol.metrics]
    lines.append(f"The columns are {listing([*header, *table.fields], 40)}.")

    taken = {*roles, *columns, *(("scene", "phase") if "split" in options else ())}
    free = [role for role in ("model", "phase", "task") if role not in taken]
    suffix = Path(table.name).suffix
    paths = [each.file.path for each in tables if each.file and each.file.path.suffix == suffix]
    models = [column[0] for column in sample if [column_key(column.name)] == roles.get("model")]
    if models and _plain(models[0]) in _plain(table.name):
        free.insert(0, "model")
    template = None if table.fields else template_for(paths, free or ["model"])
    if template:
        varying = (f"{{{name}}} is {listing(values, 4)}" for name, values in template[1].items())
        lines.append(f"The paths differ: in {template[0]}, {'; '.join(varying)}.")
    options = ({"columns": columns} if columns else {}) | options
    if not paths:
        keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return RpxError("\n".join([*lines, f"Try: from_records(records, {keywords})"]))
    source = template[0] if template else str(paths[0]) if len(paths) == 1 else "INPUT"
    flags = (flag_words(name, value) for name, value in options.items() if value)
    command = " ".join(["rpx-xr summarize", shlex.quote(source), *flags])
    return RpxError("\n".join([*lines, f"Try: {command}"]))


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
        if all(is_number(text) or text.lower() in ("true", "false") for text in texts)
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
    table, record = grouped.tables[grouped.table[context]], grouped.first(context=context)
    roles = grouped.layout.beside(frozenset(table.fields)).roles(list(record.fields))
    used = {key for sources in roles.values() for source in sources for key in parts(source)}
    spare = [name for name in record.fields if column_key(name) not in used]
    numeric = _numeric([pl.Series(name, [record.fields[name]], pl.String) for name in spare])
    offer = f"{_on_offer(numeric)} Choose among them with {spelled('metrics')}."
    if "metric" in roles:
        offer = f"It is a long table. Choose among its metrics with {spelled('metrics')}."
    if not names:
        return RpxError(f"{table.name}: task {task!r} has no values of a known metric. {offer}")
    unknown = [name for name in numeric if not grouped.layout.is_metric(name)]
    return RpxError(
        f"{table.name}: there is no column for the metric{'s' * (len(names) > 1)} "
        f"{listing(names)} of task {task!r}.{nearest(names[0], unknown)} {offer}"
    )


def field_of(
    grouped: GroupedRows, fields: Mapping[str, Any], spec: MetricSpec, constants: Mapping[str, str]
) -> tuple[str, str | None]:
    """A metric's column as a row names it, and its value there."""
    layout, names = grouped.layout, {column_key(name): name for name in fields}
    own = [names[key] for key in layout.metric_columns(names).get(fold(spec.name), ())]
    for name in fields if constants else ():
        labels = {column_key(k): text for k, text in (layout.wide_fields(name) or {}).items()}
        metric = labels.pop("metric", spec.name)
        if labels == constants and fold(metric) in map(fold, spec.names):
            own = [name]
    own = own or [names[str(key)] for key in layout.roles(list(fields)).get("value", ())]
    filled = [name for name in own if (fields[name] or "").strip()]
    return (filled[0], fields[filled[0]]) if filled else ([*own, spec.name][0], None)


def bad_value(
    grouped: GroupedRows, context: int, spec: MetricSpec, state: int, n_rows: int
) -> RpxError:
    found = grouped.find(lambda groups: groups.context == context)
    assert found is not None
    record = grouped.record(found[0].rows(found[1])[0])
    column, value = field_of(grouped, record.fields, spec, found[0].constants)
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
    template = template_for(paths, names) or template_for(both, names)
    if differing := [name for name in first if first[name] != second.get(name)]:
        name = differing[0]
        remedy = (
            f"Their paths differ in {name!r}. Keep one with {spelled('where', {name: first[name]})}"
            f", give it a role with {spelled('columns', {names[0]: name})}, or if they are "
            f"repeats, pass {spelled('average', [name])}."
        )
    elif template and not first:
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
