"""The errors for a cell whose rows do not belong together. Each shows two of the rows."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, count, listing
from rpx_xr.io.paths import template_for
from rpx_xr.io.readers.header import PART
from rpx_xr.io.records.cell_rows import CellRows
from rpx_xr.io.records.chunks import REPLACED, ROW, TABLE
from rpx_xr.io.records.guesses import field_names, is_condition
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tutorial import NotRecords
from rpx_xr.io.records.unused import PROGRESS_WORDS, UnusedColumns, last_word
from rpx_xr.protocol.options import quoted, spelled

# A longer value is not worth typing into an option, or showing whole.
_SHOWN = 60
_TIME_WORDS = {"timestamp", "time", "date"}


class _Example:
    """The rows of one cell, with each unused column as `:name`."""

    def __init__(self, cells: CellRows, cell: int, unused: UnusedColumns) -> None:
        self._records = cells.records
        chosen = np.arange(len(cells.n_rows)) == cell
        frames = cells.read(
            chosen, lambda rows: {f":{n}": t for n, t in unused.texts(rows).items()}
        )
        self.rows = next(frames).fill_null("")

    def name(self) -> str:
        return self._records.cell_name(self.rows["context"][0], self.rows["item"][0])

    def differing(self) -> list[str]:
        return [c.name[1:] for c in self.rows if c.name[0] == ":" and c.n_unique() > 1]

    def places(self, apart_in: str | None = None) -> str:
        """Those of its first two rows, or of the first two that differ in a column."""
        pair = (
            self.rows.unique(apart_in, keep="first", maintain_order=True) if apart_in else self.rows
        )
        return " and ".join(self._records.place(*row) for row in pair[:2][TABLE, ROW].rows())


def uneven(
    cells: CellRows, cell: int, unused: UnusedColumns, n_single: float, n_cells: float
) -> RpxError:
    example = _Example(cells, cell, unused)
    differing = example.differing()
    apart = f" They differ in {listing(differing, 6)}." if differing else ""
    joined = spelled("columns", {"scene": "{COLUMN}/{OTHER}"})
    return RpxError(
        f"The repeats are uneven: the cell of {example.name()} has several rows "
        f"({example.places()}), while {n_single:,.0f} of that run's {count(n_cells, 'cell')} have "
        f"one.{apart} If the run was resumed, keep each cell's last row with "
        f"{spelled('reduce', 'last')}. If different items share an id, tell them apart with "
        f"{joined}. If they are repeats, pass {spelled('reduce', 'mean')}."
    )


def unlabelled_items(cells: CellRows, cell: int, unused: UnusedColumns) -> RpxError:
    example = _Example(cells, cell, unused)
    problem = f"Without scenes, each seed or task has one row, but {example.places()} share one."
    if differing := example.differing():
        problem += (
            f" They differ in {listing(differing, 6)}. Of a setting, keep one value with "
            f"{spelled('where')}; repeats are averaged with {spelled('average')}."
        )
    return NotRecords(cells.records.tables[example.rows[TABLE][0]], problem)


def crossed(cells: CellRows, cell: int, names: Sequence[str], unused: UnusedColumns) -> RpxError:
    records, example = cells.records, _Example(cells, cell, unused)
    # The column that is easiest to act on comes first.
    name, *others = sorted(
        (name for name in example.differing() if name in names),
        key=lambda name: (not unused.likely_role(name), example.rows[f":{name}"].n_unique()),
    )
    values = example.rows[f":{name}"].unique(maintain_order=True)
    in_run = records.runs[cells.contexts] == records.runs[cells.contexts[cell]]
    may_be_resumed = (cells.n_rows[in_run] == 1).any() and not unused.must_not_vary(name)
    if name.endswith(REPLACED):
        remedy = "A field of the path replaces this column: give the field another name."
    elif re.fullmatch(r"\(column \d+\)", name):
        remedy = "Give it a header, such as model or seed."
    elif name == PART:
        remedy = (
            "The file repeats its header, and the same cells come below each. Save each part as a "
            f"file of its own. Only if they are repeats, pass {spelled('average', [name])}."
        )
    else:
        # Where rows were scored again, `where` could keep the failures or lose the other cells.
        kept = [] if may_be_resumed else _one_value_of_each_run(records, name, unused)
        remedy = _remedies(records, name, kept, unused)
    if may_be_resumed:
        resumed = f"If the run was resumed, pass {spelled('reduce', 'last')}."
        remedy = f"{resumed} If not, {remedy[0].lower()}{remedy[1:]}"
    also = f" They also differ in {listing(others)}." if others else ""
    return RpxError(
        f"The rows of a cell differ in the unused column {name!r} "
        f"({listing(values.str.slice(0, _SHOWN), 6)}), and would be averaged: for one, "
        f"{example.places(f':{name}')}.{also} {remedy}"
    )


def _one_value_of_each_run(records: Records, name: str, unused: UnusedColumns) -> list[str]:
    """Values for `where` that leave every run with just one, or none if there are no such."""
    found = [
        pl.DataFrame(
            {"run": records.runs[rows.context], "value": unused.texts(rows).get(name)},
            schema_overrides={"value": pl.String},
        ).unique(maintain_order=True)
        for rows in records.read_again(with_unused=True)
    ]
    of_runs = (
        pl.concat(found)
        .unique(maintain_order=True)
        .group_by("run", maintain_order=True)
        .agg("value")
    )
    value_lists = sorted(of_runs["value"].to_list(), key=len)
    kept: list[str] = []
    for values in value_lists:
        if set(kept).isdisjoint(values):
            kept.append(values[-1 if last_word(name) in _TIME_WORDS else 0])
    is_one_each = all(len(set(kept).intersection(values)) == 1 for values in value_lists)
    is_short = len(kept) <= 4 and None not in kept and max(map(len, kept)) <= _SHOWN
    return kept if is_one_each and is_short else []


def _remedies(records: Records, name: str, kept: Sequence[str], unused: UnusedColumns) -> str:
    role = unused.likely_role(name)
    if not role and is_condition(name) and not records.labels["phase"].is_given.any():
        role = "phase"
    if role:
        label = spelled("columns", {role: name})
    else:
        model = "{model}@" if records.labels["model"].is_given.any() else ""
        label = spelled("columns", {"model": f"{model}{{{name}}}" if model else name})
    choice = f"one value with {spelled('where', {name: kept or 'VALUE'})}"
    if last_word(name) in PROGRESS_WORDS | _TIME_WORDS:
        choice = f"the last with {spelled('last', [name])} or {choice}"
    apart = f"as the {role}" if role else "as models of their own"
    return (
        f"Keep {choice}, or tell them apart {apart} with {label}. Only if they are repeats of one "
        f"measurement, pass {spelled('average', [name])}."
    )


def two_files(
    cells: CellRows, cell: int, numbers: Sequence[int], unused: UnusedColumns
) -> RpxError:
    """The cell has rows in the two tables with these numbers."""
    records, example = cells.records, _Example(cells, cell, unused)
    example.rows = example.rows.filter(pl.col(TABLE).is_in(numbers))
    first, second = (records.tables[number] for number in numbers)
    fields = [name for name in example.differing() if name in first.fields or name in second.fields]
    if fields:
        # A setting that differs says more than the time does.
        name = min(fields, key=lambda name: last_word(name) in _TIME_WORDS)
        values = [table.fields.get(name, "")[:_SHOWN] for table in (first, second)]
        kept = _one_value_of_each_run(records, name, unused)
        remedy = (
            f"They differ in {name!r} ({listing(values)}). {_remedies(records, name, kept, unused)}"
        )
    else:
        remedy = _name_the_paths(records)
        if repeats := list(filter(unused.is_repeat, example.differing())):
            remedy += f" If they are repeats, pass {spelled('average', repeats[:1])}."
        remedy += (
            " If they are the same run, give one. If one resumed the other, give it last, with "
            f"{spelled('shards', True)} and {spelled('reduce', 'last')}. Only if they are parts "
            f"of one run, to be averaged, pass {spelled('shards', True)}."
        )
    return RpxError(
        f"The cell of {example.name()} is in two files: {example.places(TABLE)}. {remedy}"
    )


def _name_the_paths(records: Records) -> str:
    files = [table.file for table in records.tables if table.file]
    free = [role for role in ("model", "phase", "task") if not records.labels[role].is_given.any()]
    paths = [file.path for file in files]
    if not any(file.fields for file in files) and (
        found := template_for(paths, lambda parts: field_names(parts, free))
    ):
        return f"Name the parts of the paths that differ, as in {quoted(found[0])}."
    return (
        "If they are different models, phases, tasks or seeds, name each in a column, or in its "
        "path by a field such as {model} or {seed}."
    )
