"""The one pass over the rows: each batch shrinks to its groups of like rows, known by two codes.

A row's *item* is its task, scene, tier and cluster. Its *context* is the rest: its table, model,
task and phase, and the state of each metric. There are few contexts, and they are enough to settle
afterwards which phases, metrics and rows count.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import ABLATION, VIEW, Layout, column_key
from rpx_xr.io.readers.table import Batch, RowFinder, Table
from rpx_xr.io.readers.values import as_label, as_strings, label_identity
from rpx_xr.io.records.numbers import ABSENT, FINITE, DecimalMark, read_metric
from rpx_xr.io.records.reshape import Columns, LabelledRows, Reshaper, Rows
from rpx_xr.protocol.options import spelled

MAX_PHASES = 1000
CONTEXT_ROLES = ("model", "task", "phase", ABLATION, VIEW)
ITEM_ROLES = ("task", "scene", "tier", "cluster")
# The number of a context's table and that of its pattern, in one column of integers.
_REST = "rest"
# Small tables are joined up to this many rows, since each step has a cost that does not shrink.
_JOINED_ROWS = 100_000


class Summary(NamedTuple):
    """A metric in each group. NaN unless its state is FINITE."""

    total: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Groups:
    """The groups of one batch. Their rows are `first_row + order`, one group after another."""

    context: np.ndarray
    item: np.ndarray
    count: np.ndarray
    metrics: dict[str, Summary]
    sources: Mapping[str, list[str]]
    constants: Mapping[str, str]
    first_row: int
    order: np.ndarray | None

    def rows(self, which: np.ndarray) -> np.ndarray:
        """The numbers of the rows of the groups in a mask."""
        places = np.flatnonzero(np.repeat(which, self.count))
        return self.first_row + (places if self.order is None else self.order[places].astype(int))


class Labels(NamedTuple):
    """The different labels in sorted order, and their index `along` the contexts or the items.

    Where the table has no column for them, `is_given` is False and the label "".
    """

    names: list[str]
    codes: np.ndarray
    is_given: np.ndarray
    along: Literal["context", "item"]

    def of(self, index: int) -> str:
        return self.names[self.codes[index]]

    def disagreement(self, members: np.ndarray, keys: np.ndarray) -> tuple[int, int] | None:
        """The first two of these contexts or items that have one key, but different labels."""
        _, first, inverse = np.unique(keys[members], return_index=True, return_inverse=True)
        earlier = members[first][inverse]
        at = np.flatnonzero(self.codes[members] != self.codes[earlier])
        return (earlier[at[0]], members[at[0]]) if len(at) else None


class Record(NamedTuple):
    """One row for a message: its table and place, as "a.csv, line 12", and all its columns."""

    place: str
    fields: dict[str, str | None]


class Combinations:
    """Numbers each combination of some columns' values as it first appears."""

    def __init__(self) -> None:
        self.size = 0
        self._known: dict[tuple[str, ...], pl.DataFrame] = {}

    def encode(self, columns: Columns) -> np.ndarray:
        frame = pl.DataFrame(columns)
        height, starts = frame.height, None
        # Files are mostly in order, and comparing neighbours is much cheaper than hashing them.
        changes = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        if pl.Object not in frame.dtypes:
            starts = np.flatnonzero(np.r_[True, frame.select(changes).to_series().to_numpy()[1:]])
            frame, starts = (frame[starts], starts) if 2 * len(starts) < height else (frame, None)
        frame = pl.DataFrame([c if c.name == _REST else as_strings(c).fill_null("") for c in frame])

        names = tuple(columns)
        known = self._known.get(names, frame.clear().with_row_index("code"))
        codes = frame.join(known, names, "left", maintain_order="left")["code"]
        if codes.has_nulls():
            unknown = frame.filter(codes.is_null())
            new = unknown.unique(maintain_order=True).with_row_index("code", self.size)
            self._known[names], self.size = pl.concat([known, new]), self.size + new.height
            fresh = unknown.join(new, names, "left", maintain_order="left")["code"]
            codes = codes.scatter(codes.is_null().arg_true(), fresh)
        numbers = codes.to_numpy().astype(np.min_scalar_type(self.size))
        return numbers if starts is None else np.repeat(numbers, np.diff(starts, append=height))

    def table(self) -> pl.DataFrame:
        return pl.concat(self._known.values(), how="diagonal").sort("code")


@dataclass
class GroupedRows:
    """The groups of all tables, and the way back to their rows.

    `table`, `pattern` and `n_rows` run along the contexts. A pattern is the state of each metric
    that the rows have, and whether they are of a long table.
    """

    layout: Layout
    tables: list[Table] = field(default_factory=list)
    headers: list[dict[str, None]] = field(default_factory=list)
    batches: list[Groups] = field(default_factory=list)
    n_excluded: list[int] = field(default_factory=list)
    contexts: dict[str, Labels] = field(default_factory=dict)
    items: dict[str, Labels] = field(default_factory=dict)
    table: np.ndarray = field(init=False)
    pattern: np.ndarray = field(init=False)
    n_rows: np.ndarray = field(init=False)
    patterns: dict[tuple[bool, tuple[tuple[str, int], ...]], int] = field(default_factory=dict)
    first_rows: list[int] = field(default_factory=list)
    finders: list[tuple[int, RowFinder]] = field(default_factory=list)

    @cached_property
    def metric_columns(self) -> set[str]:
        return {key for groups in self.batches for keys in groups.sources.values() for key in keys}

    def states(self) -> dict[str, np.ndarray]:
        """Each metric's state in each pattern."""
        states: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self.patterns), ABSENT))
        for pattern, (_, own) in enumerate(self.patterns):
            for metric, state in own:
                states[metric][pattern] = state
        return dict(states)

    def find(self, test: Callable[[Groups], np.ndarray]) -> tuple[Groups, np.ndarray]:
        """The first group that passes a test: its batch, and its rows in order."""
        groups = next(groups for groups in self.batches if test(groups).any())
        which = np.arange(len(groups.count)) == test(groups).argmax()
        return groups, np.sort(groups.rows(which))

    def first(self, labels: Labels, which: int | str | np.ndarray) -> Record:
        """The first row of a context or item: by its index, its label, or a mask's first."""
        if isinstance(which, str):
            which = labels.codes == labels.names.index(which)
        index = which.argmax() if isinstance(which, np.ndarray) else which
        return self.record(self.find(lambda groups: getattr(groups, labels.along) == index)[1][0])

    def record(self, row: int) -> Record:
        ((table, _, fields),) = self.fetch(np.array([row]))
        own = fields.row(0, named=True) if fields.width else {}
        return Record(self.place(row), {**own, **self.tables[table].fields})

    def place(self, row: int) -> str:
        at = bisect.bisect(self.first_rows, row) - 1
        table, finder = self.finders[at]
        return f"{self.tables[table].name}, {finder.place(int(row) - self.first_rows[at])}"

    def fetch(
        self, rows: np.ndarray, without: Callable[[int], Collection[str]] = lambda table: ()
    ) -> Iterator[tuple[int, np.ndarray, pl.DataFrame]]:
        """Read sorted rows again: for each batch its table, those rows, and their columns.

        `without` gives the columns of a table that are not needed.
        """
        batch = np.searchsorted(self.first_rows, rows, side="right") - 1
        for at in np.unique(batch).tolist():
            (table, finder), own = self.finders[at], rows[batch == at]
            with self.tables[table].named():
                try:
                    yield (
                        table,
                        own,
                        finder.take((own - self.first_rows[at]).tolist(), without(table)),
                    )
                except (pl.exceptions.PolarsError, LookupError, ValueError):
                    raise RpxError("it changed while it was being read. Try again.") from None

    @property
    def runs(self) -> np.ndarray:
        """A code for the model and task of each context."""
        model, task = self.contexts["model"], self.contexts["task"]
        return model.codes * len(task.names) + task.codes

    def run_name(self, context: int) -> str:
        model, task = (self.contexts[role].of(context) for role in ("model", "task"))
        return f"model {model!r}, task {task!r}"


class _Waiting(NamedTuple):
    """A batch that has been read. Those of one `kind` can be joined."""

    table: int
    frame: pl.DataFrame
    kind: tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...], tuple[pl.DataType, ...]]


class Grouper:
    """Takes the batches of one table after another."""

    def __init__(self, layout: Layout, reshaper: Reshaper) -> None:
        self.grouped = GroupedRows(layout)
        self._reshaper = reshaper
        self._contexts, self._items = Combinations(), Combinations()
        self._waiting: list[_Waiting] = []
        self._n_read = self._n_grouped = 0
        self._n_checked = 16 * MAX_PHASES
        self._mark = DecimalMark()
        self._comma_tables: list[int] = []

    def add(self, table: Table, batch: Batch) -> None:
        grouped = self.grouped
        if not grouped.tables or grouped.tables[-1] is not table:
            grouped.tables.append(table)
            grouped.headers.append({})
            grouped.n_excluded.append(0)
            self._mark = DecimalMark()
        number, frame = len(grouped.tables) - 1, self._mark.with_points(batch, grouped.layout)
        if self._mark.mark == ",":
            self._comma_tables.append(number)
        grouped.headers[-1] |= dict.fromkeys(batch.header)
        kind = (batch.header, tuple(table.fields), tuple(frame.columns), tuple(frame.dtypes))
        if self._waiting and self._waiting[0].kind != kind:
            self.flush()
        grouped.first_rows.append(self._n_read)
        grouped.finders.append((number, batch.finder))
        self._waiting.append(_Waiting(number, frame, kind))
        self._n_read += frame.height
        if self._n_read - self._n_grouped >= _JOINED_ROWS:
            self.flush()

    def flush(self) -> None:
        waiting, first_row, grouped = self._waiting, self._n_grouped, self.grouped
        self._waiting, self._n_grouped = [], self._n_read
        if not waiting or not waiting[0].frame.width or first_row == self._n_read:
            return

        def place(position: int) -> str:
            return grouped.place(first_row + position)

        def exclude(positions: np.ndarray) -> None:
            for number, count in zip(*np.unique(table[positions], return_counts=True), strict=True):
                grouped.n_excluded[number] += int(count)

        frame = pl.concat([each.frame for each in waiting], rechunk=len(waiting) > 1)
        which = np.repeat(np.arange(len(waiting)), [each.frame.height for each in waiting])
        table = np.array([each.table for each in waiting])[which]
        header, fields = waiting[0].kind[:2]
        rows = _without_blanks(Rows(np.arange(frame.height), _by_key(frame, place)))
        if not len(rows.positions):
            return
        for name in fields:
            texts = pl.Series([grouped.tables[each.table].fields[name] for each in waiting])
            rows.columns[column_key(name)] = texts.gather(which[rows.positions])
        layout = grouped.layout.beside(frozenset(fields))
        for labelled in self._reshaper.apply(rows, header, layout, place, exclude):
            grouped.batches.append(self._group(labelled, table[labelled.positions], first_row))
        if self._contexts.size > self._n_checked:
            self._check_phases()

    def _group(self, rows: LabelledRows, table: np.ndarray, first_row: int) -> Groups:
        na = self.grouped.layout.protocol.na
        numbers = {
            metric: read_metric([rows.columns[key] for key in keys], na, table)
            for metric, keys in rows.sources.items()
        }
        pattern = self._patterns(
            {key: states for key, (_, states) in numbers.items()}, rows.is_long
        )
        rest = {_REST: pl.Series(table * 2**32 + pattern)}
        context = self._contexts.encode(_among(rows.labels, CONTEXT_ROLES) | rest)
        unlabelled = {"scene": pl.repeat("", len(table), eager=True)}
        item = self._items.encode(_among(unlabelled | rows.labels, ITEM_ROLES))
        order, starts = _like_rows(context.astype(np.int64) * self._items.size + item)

        def arranged(array: np.ndarray) -> np.ndarray:
            return array if order is None else array[order]

        positions = arranged(rows.positions).astype(np.uint32)
        is_in_order = order is None and positions[-1] == len(positions) - 1
        if starts is None:
            count = np.broadcast_to(np.uint32(1), len(table))
            metrics = {key: Summary(values, values, values) for key, (values, _) in numbers.items()}
        else:
            count = np.diff(starts, append=len(table)).astype(np.uint32)
            metrics = {k: _summary(arranged(v), starts) for k, (v, _) in numbers.items()}
            context, item = arranged(context)[starts], arranged(item)[starts]
        kept_order = None if is_in_order else positions
        return Groups(
            context, item, count, metrics, rows.sources, rows.constants, first_row, kept_order
        )

    def _patterns(self, states: Mapping[str, np.ndarray | None], is_long: bool) -> np.ndarray:
        """Each row's pattern, or the one of them all. States that are None are all FINITE."""
        varying = {str(at): pl.Series(s) for at, s in enumerate(states.values()) if s is not None}
        codes = Combinations().encode(varying) if varying else np.zeros(1, dtype=int)
        patterns, known = self.grouped.patterns, []
        for row in first_of_each(codes):
            own = tuple((key, FINITE if s is None else int(s[row])) for key, s in states.items())
            known.append(patterns.setdefault((is_long, own), len(patterns)))
        return np.array(known)[codes]

    def _check_phases(self) -> None:
        """Stop a long read early. Before spellings are resolved, only a huge count is sure."""
        table, self._n_checked = self._contexts.table(), 2 * self._contexts.size
        if "phase" in table.columns:
            by = "task" if "task" in table.columns else pl.lit(0)
            most = max(table.group_by(by).agg(pl.n_unique("phase"))["phase"])
            if most > 16 * MAX_PHASES:
                raise too_many_phases(self.grouped.tables[-1].name, f"at least {most:,}")

    def finish(self) -> GroupedRows:
        self.flush()
        grouped = self.grouped
        if not grouped.batches:
            grouped.table = grouped.pattern = grouped.n_rows = np.zeros(0, dtype=int)
            return grouped
        contexts, items = self._contexts.table(), self._items.table()
        grouped.table, grouped.pattern = np.divmod(contexts[_REST].to_numpy(), 2**32)
        if self._comma_tables and "phase" in contexts.columns:
            has_commas = pl.Series(np.isin(grouped.table, self._comma_tables))
            pointed = pl.col("phase").str.replace(r"^\s*(-?\d+),(\d+)\s*$", "$1.$2")
            contexts = contexts.with_columns(
                phase=pl.when(has_commas).then(pointed).otherwise("phase")
            )
        grouped.contexts = {role: _labels(contexts, role, "context") for role in CONTEXT_ROLES}
        grouped.items = {role: _labels(items, role, "item") for role in ITEM_ROLES}
        grouped.n_rows = np.zeros(contexts.height, dtype=np.int64)
        for groups in grouped.batches:
            np.add.at(grouped.n_rows, groups.context, groups.count.astype(np.int64))
        return grouped


def too_many_phases(place: str, number: str) -> RpxError:
    return RpxError(
        f"{place}: the phase column has {number} different labels, above the limit of "
        f"{MAX_PHASES:,} phases. If it holds a frame index or a time, name the column of phases "
        f"with {spelled('columns', {'phase': 'NAME'})}."
    )


def _among(labels: Columns, roles: Sequence[str]) -> Columns:
    return {role: labels[role] for role in roles if role in labels}


def _like_rows(keys: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """An order that brings like rows together, and where each group starts in it.

    Either is None where it would save little: a cell may well be in several groups.
    """

    def starts(arranged: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.r_[True, arranged[1:] != arranged[:-1]])

    as_read = starts(keys)
    if 4 * len(as_read) <= len(keys):
        return None, as_read
    if 4 * len(starts(np.sort(keys))) > len(keys):
        return None, None
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    return order, starts(keys[order])


def _summary(values: np.ndarray, starts: np.ndarray) -> Summary:
    with np.errstate(over="ignore", invalid="ignore"):
        return Summary(*(of.reduceat(values, starts) for of in (np.add, np.minimum, np.maximum)))


def _by_key(frame: pl.DataFrame, place: Callable[[int], str]) -> Columns:
    """The columns by key. Rows of JSON may spell one key in different ways."""
    columns: Columns = {}
    for column in frame.get_columns():
        if (earlier := columns.get(column_key(column.name))) is not None:
            if len(both := (earlier.is_not_null() & column.is_not_null()).arg_true()):
                raise RpxError(
                    f"{place(both[0])}: the column {column.name!r} is repeated as "
                    f"{earlier.name!r}. Remove or rename one."
                )
            column = as_strings(earlier).fill_null(as_strings(column))
        columns[column_key(column.name)] = column
    return columns


def _without_blanks(rows: Rows) -> Rows:
    blank = pl.repeat(True, len(rows.positions), eager=True)
    for column in sorted(rows.columns.values(), key=lambda column: column.dtype == pl.String):
        is_text = column.dtype == pl.String
        blank &= ~column.str.contains(r"\S").fill_null(False) if is_text else column.is_null()
        if not blank.any():
            return rows
    return rows.filter(~blank)


def _labels(table: pl.DataFrame, role: str, along: Literal["context", "item"]) -> Labels:
    """Each label as it is first spelled."""
    if role not in table.columns:
        return Labels([""], np.zeros(table.height, np.intp), np.zeros(table.height, bool), along)
    labels = as_label(table[role])
    both = pl.DataFrame({"label": labels, "identity": label_identity(labels)})
    if not both["identity"].equals(labels):
        labels = both.select(pl.first("label").over("identity")).to_series()
    # Polars orders text by its UTF-8 bytes, which is also the order of Python's strings.
    codes = labels.rank("dense").to_numpy().astype(np.intp) - 1
    is_given = table[role].is_not_null().to_numpy()
    return Labels(labels.unique().sort().to_list(), codes, is_given, along)


def first_of_each(codes: np.ndarray) -> np.ndarray:
    """Where each different code first appears, in order of appearance."""
    return np.sort(np.unique(codes, return_index=True)[1])
