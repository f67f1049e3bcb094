"""The error that a new user meets first: what a table lacks, and a command that reads it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.paths import STANDARD_INPUT, template_for
from rpx_xr.io.readers.layout import column_key
from rpx_xr.io.readers.table import InputTable
from rpx_xr.io.readers.values import as_strings
from rpx_xr.io.records import guesses
from rpx_xr.io.records.advice import on_offer
from rpx_xr.io.records.request import Request
from rpx_xr.protocol.labels import is_from_rpx
from rpx_xr.protocol.options import flag_words, quoted, spelled
from rpx_xr.protocol.values import entries

# Enough to see what the columns hold, and to meet each naming of them in a folder.
_SAMPLE_ROWS, _SAMPLE_FILES = 500, 60

# Whether these paths, or none for records in memory, can be read under these options.
CanRead = Callable[[Sequence[str], Mapping[str, Any]], bool]


class NotRecords(RpxError):
    """A table lacks its scenes or metrics. `tutorial` turns this into the error that users see."""

    def __init__(self, table: InputTable, detail: str = "") -> None:
        super().__init__(table.name)
        self.table, self.detail = table, detail


def tutorial(
    fault: NotRecords, tables: Sequence[InputTable], request: Request, can_read: CanRead
) -> RpxError:
    """All that a table lacks. A command follows only if its columns are clear and it works."""
    table, layout = fault.table, request.layout.beside(fault.table.fields)
    if table.conventions.metrics and request.protocol.metrics and not fault.detail:
        return _other_scores(table, request)
    header, sample = _sample(table, request)
    roles, lacking = layout.roles(header), layout.lacking(header)
    used = layout.keys_of_roles(header, roles).union(layout.splits)
    spare = [column for column in sample if column_key(column.name) not in used]
    similar = _similar_files(table, tables, request, set(guesses.numeric_names(spare)))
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
        if (guess := guesses.column_for(role, spare)) is not None:
            others = (guesses.column_for(role, s) for s in similar.values() if guess.name not in s)
            columns[role] = list(dict.fromkeys(c.name for c in (guess, *others) if c is not None))
            spare[:] = [column for column in spare if column is not guess]
        return guess

    lines, free = [f"{table.name} cannot be read as records yet."], ["model", "phase", "task"]
    if "scene" in lacking:
        lines.append(f"- {_no_scene(request, header, spare)} {fault.detail}".rstrip())
        if (
            "phase" not in roles
            and (both := next(filter(guesses.holds_phase, spare), None)) is not None
        ):
            options["split"] = {both.name: "{scene}/{phase}"}
            free.remove("phase")
        elif take("scene") is None and not fault.detail:
            lines[-1] += (
                " A table of averages has none. It can be read if it has a row for each seed "
                f"({spelled('columns', {'seed': 'NAME'})}), or for each task to be averaged "
                f"({spelled('overall', True)})."
            )
    if "phase" not in roles:
        lines.append(
            "- There is no column 'phase', which is needed only to compare conditions. Name it "
            f"with {spelled('columns', {'phase': 'NAME'})}, or if the names of columns hold it, "
            f"with {spelled('wide', '{metric}_{phase}')}."
        )
    free = [role for role in free if role not in roles and (role == "task" or take(role) is None)]
    if "metric" in lacking:
        task = sample["task"][0] or "" if "task" in sample else ""
        lines.append(f"- {_no_known_metric(request, task, header, spare)}")
        is_named = bool(request.protocol.metrics or request.protocol.named_metrics)
        is_long = guesses.column_for("value", spare) is not None and take("metric") is not None
        if is_long:
            take("value")
        elif not is_named and (scores := guesses.score_names(spare)):
            options["metrics"] = scores
    lines.append(f"The columns are {listing(dict.fromkeys([*header, *table.fields]), 40)}.")
    if "model" in sample and _letters(sample["model"][0]) in _letters(table.name):
        free.insert(0, "model")
    given = {name: value for name, value in options.items() if value}
    return RpxError("\n".join([*lines, *_command(list(similar), given, free, can_read)]))


def _other_scores(table: InputTable, request: Request) -> RpxError:
    """A harness's log lacks the metrics that are asked for."""
    sought, scores = (
        [spec.name for spec in specs]
        for specs in (request.protocol.metrics, table.conventions.metrics)
    )
    task = table.fields.get("task", "NAME")
    return RpxError(
        f"{table.name}: there is no score {listing(sought)}, only {listing(scores)}."
        f"{nearest(sought[0], scores)} Choose among those, leave the task out with "
        f"{spelled('exclude', {'task': task})}, or join scores of different names with "
        f"{spelled('columns', {'score': ['NAME', 'OTHER']})}."
    )


def _command(
    tables: Sequence[InputTable], options: Mapping[str, Any], free: list[str], can_read: CanRead
) -> Iterator[str]:
    """The last lines. The parts in which the paths differ get the `free` roles."""
    if not (files := [table.file for table in tables if table.file]):
        if can_read([], options):
            yield f"Try: from_records(table, {', '.join(f'{k}={v!r}' for k, v in options.items())})"
        return
    paths, has_fields = [file.path for file in files], any(file.fields for file in files)
    given = dict.fromkeys(file.pattern or file.path for file in files)
    sources = [path.as_posix() for path in (given if has_fields or len(files) > 1 else paths)]
    if not has_fields:
        if template := template_for(paths, lambda parts: guesses.field_names(parts, free)):
            sources = [template[0]]
        if shown := template or template_for(paths):
            varying = (f"{{{name}}} is {listing(values, 4)}" for name, values in shown[1].items())
            yield f"The paths differ: in {shown[0]}, {'; '.join(varying)}."
    if STANDARD_INPUT not in paths and can_read(sources, options):
        flags = (flag_words(name, value) for name, value in options.items())
        yield " ".join(["Try: rpx-xr summarize", *map(quoted, sources), *flags])


def _sample(table: InputTable, request: Request) -> tuple[tuple[str, ...], pl.DataFrame]:
    batch = next(table.batches(request.layout.with_unused()))
    texts = {c.name: as_strings(c.head(_SAMPLE_ROWS).alias("")) for c in batch.frame}
    # Polars would take a name such as ^x$ for a pattern.
    return batch.header, pl.DataFrame({name: texts[name] for name in texts if name[:1] != "^"})


def _similar_files(
    table: InputTable, tables: Sequence[InputTable], request: Request, numeric: set[str]
) -> dict[InputTable, pl.DataFrame]:
    """The files with the table's suffix and one of its numeric columns, the first with samples."""
    suffix = table.file and table.file.path.suffix
    similar = {
        other: pl.DataFrame() for other in tables if other.file and other.file.path.suffix == suffix
    }
    for other in list(similar)[:_SAMPLE_FILES]:
        with suppress(RpxError, StopIteration):
            similar[other] = _sample(other, request)[1]
        if (
            other is not table
            and numeric
            and numeric.isdisjoint(guesses.numeric_names(similar[other]))
        ):
            del similar[other]
    return similar


def _no_scene(request: Request, header: Sequence[str], spare: Sequence[pl.Series]) -> str:
    sought = str(request.protocol.columns.get("scene", "scene"))
    # "score" is spelled much like "scene", but scores are no labels.
    scores = guesses.score_names(spare)
    labels = (column.name for column in spare if column.name not in scores)
    problem = (
        f"The column {sought!r} is named for another use, so none is the scene."
        if column_key(sought) in map(column_key, header)
        else f"There is no column {sought!r} for the scene: the item that is scored, such as a "
        f"question.{nearest(sought, labels)}"
    )
    return f"{problem} Name it with {spelled('columns', {'scene': 'NAME'})}."


def _no_known_metric(
    request: Request, task: str, header: Sequence[str], spare: Sequence[pl.Series]
) -> str:
    protocol = request.protocol
    problem = "No column is named as a metric."
    vector = (
        protocol.for_task(task).metrics if is_from_rpx((), [task], header) else protocol.metrics
    )
    if sought := [spec.name for spec in vector] or protocol.named_metrics:
        problem = f"There is no column for {listing(sought)}.{nearest(sought[0], header)}"
    return (
        f"{problem} {on_offer(guesses.numeric_names(spare))} Name each metric with its direction, "
        f"by {spelled('maximize')} or {spelled('minimize')}, or without one by "
        f"{spelled('metrics')}."
    )


def _letters(text: object) -> str:
    return re.sub(r"[\W_]", "", str(text).casefold())
