"""The one pass over the rows: each batch shrinks to its groups of like rows, known by two codes.

A row's *item* is its task, scene, tier and cluster. Its *context* is the rest: its table, model,
task and phase, and the state of each metric. There are few contexts, and they are enough to settle
afterwards which phases, metrics and rows count.
"""

import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, cast

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import ABLATION, FRAME_COLUMNS, RUN, VIEW, Layout, column_key
from rpx_xr.io.readers.table import Batch, Table
from rpx_xr.io.readers.values import (
    ABSENT,
    FINITE,
    as_filled,
    as_label,
    as_strings,
    decimal_mark,
    label_identity,
    read_metric,
)
from rpx_xr.io.records.reshape import ROW, TABLE, Columns, LabelledRows, Reshaper
from rpx_xr.protocol.labels import ONLY_SCENE
from rpx_xr.protocol.options import spelled

MAX_PHASES = 1000
# The numbers of frames are summarized like a metric, under this key.
FRAME = "\0frame"
_CONTEXT_ROLES = ("model", "task", "phase", "seed", RUN, ABLATION, VIEW)
_ITEM_ROLES = ("scene", "tier", "cluster")
_ROLES = (*_CONTEXT_ROLES, *_ITEM_ROLES)
# Small tables are joined up to this many rows, since each step has a cost that does not shrink.
_JOINED_ROWS = 100_000
_GLANCE_ROWS = 4000
_NO_FRAME = pl.DataFrame()

Constants = tuple[tuple[str, int], ...]


class Summary(NamedTuple):
    """A metric in each group. NaN unless its state is FINITE."""

    total: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Groups(NamedTuple):
    """The groups of one batch. `order` has the numbers of their rows, one group after another.

    `sources` and `constants` are as in `LabelledRows`.
    """

    context: np.ndarray
    item: np.ndarray
    n_rows: np.ndarray
    metrics: dict[str, Summary]
    order: np.ndarray | range
    sources: Mapping[str, list[str]]
    constants: Mapping[str, str]

    def rows(self, which: np.ndarray) -> np.ndarray:
        """The numbers of the rows of the groups in a mask."""
        places, order = np.flatnonzero(np.repeat(which, self.n_rows)), self.order
        return places + order.start if isinstance(order, range) else order[places].astype(int)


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

    def among(self, test: Callable[[str], object]) -> np.ndarray:
        """The mask of the contexts or items whose label passes a test."""
        return np.array([bool(test(name)) for name in self.names])[self.codes]

    def renamed(self, renames: Mapping[str, str]) -> "Labels":
        names, codes = np.unique([renames.get(n, n) for n in self.names], return_inverse=True)
        return self._replace(names=names.tolist(), codes=codes[self.codes])

    def disagreement(self, members: np.ndarray, keys: np.ndarray) -> tuple[int, int] | None:
        """The first two of these contexts or items that have one key, but different labels."""
        _, first, inverse = np.unique(keys[members], return_index=True, return_inverse=True)
        earlier = members[first][inverse]
        at = np.flatnonzero(self.codes[members] != self.codes[earlier])
        return (earlier[at[0]], members[at[0]]) if len(at) else None


class _Combinations:
    """Numbers each combination of some columns' values as it first appears."""

    def __init__(self) -> None:
        self.size = 0
        self._known: dict[tuple[tuple[str, ...], Constants], pl.DataFrame] = {}

    def encode(self, frame: pl.DataFrame, constants: Constants = ()) -> np.ndarray:
        """The `constants` are further columns, each with its one value."""
        starts, names = _run_starts(frame), tuple(frame.columns)
        runs = pl.DataFrame([as_filled(c) if c.name in _ROLES else c for c in frame[starts]])

        def look_up(known: pl.DataFrame) -> pl.Series:
            return runs.join(known, names, "left", maintain_order="left")["code"]

        known = self._known.get((names, constants))
        if known is None or (codes := look_up(known)).has_nulls():
            new = runs if known is None else runs.filter(codes.is_null())
            new = new.unique(maintain_order=True).with_row_index("code", self.size)
            known = self._known[names, constants] = new if known is None else known.vstack(new)
            codes, self.size = look_up(known), self.size + new.height
        numbers = codes.to_numpy().astype(np.min_scalar_type(self.size))
        return np.repeat(numbers, np.diff(starts, append=frame.height))

    def table(self) -> pl.DataFrame:
        parts = (own.with_columns(**dict(key[1])) for key, own in self._known.items())
        return pl.concat(parts, how="diagonal_relaxed").sort("code")


class GroupedRows:
    """Takes the batches of one table after another, and keeps the way back to their rows.

    Rows are numbered through all tables. After `finish`, `labels` has those of each role, and these
    run along the contexts: `table`, `n_rows`, `is_long` and each metric's `states`.
    """

    def __init__(self, layout: Layout, required_filters: Collection[tuple[str, str]]) -> None:
        self.layout, self.reshaper = layout, Reshaper(layout, required_filters, self.place)
        self.tables: list[Table] = []
        self.headers: list[dict[str, None]] = []
        self.batches: list[Groups] = []
        self.table = np.zeros(0, dtype=int)
        self._marks: list[str | None] = []
        self._contexts, self._items = _Combinations(), _Combinations()
        # Each batch that was read, with its table but without its frame, and the rows' numbers.
        self._read: list[tuple[int, Batch]] = []
        self._starts = [0]
        # The last of those frames wait to be joined, as long as they are of one kind.
        self._waiting: list[pl.DataFrame] = []
        self._kind: object = None
        self._n_checked = 16 * MAX_PHASES

    def add(self, table: Table, batch: Batch) -> None:
        if table not in self.tables[-1:]:
            self.tables.append(table)
            self.headers.append({})
            self._marks.append(None)
        self.headers[-1] |= dict.fromkeys(batch.header)
        frame = batch.frame
        # Without its name, since polars takes one such as ^x$ for a pattern.
        texts = {c.name: c.alias("") for c in frame if c.dtype == pl.String}
        texts = {name: texts[name] for name in filter(self.layout.is_metric, texts)}
        mark = self._marks[-1] or decimal_mark(list(texts.values()), batch.comma_is_decimal)
        self._marks[-1] = mark
        if mark == ",":
            # Swapped, a point no longer parses: here it would separate thousands.
            swapped = {
                name: c.str.replace_many([",", "."], [".", ","]) for name, c in texts.items()
            }
            frame = pl.DataFrame(frame.to_dict() | swapped)
        if (kind := (batch.header, tuple(table.fields), frame.columns, frame.dtypes)) != self._kind:
            self._flush()
        self._kind = kind
        self._read.append((len(self.tables) - 1, batch._replace(frame=_NO_FRAME)))
        self._starts.append(self._starts[-1] + frame.height)
        self._waiting.append(frame)
        if self._starts[-1] - self._starts[-1 - len(self._waiting)] >= _JOINED_ROWS:
            self._flush()

    def _flush(self) -> None:
        frames, self._waiting = self._waiting, []
        if not frames:
            return
        numbers = np.array([number for number, _ in self._read[-len(frames) :]], dtype=np.uint32)
        first, header = self._starts[-1 - len(frames)], self._read[-1][1].header
        fields, heights = self.tables[numbers[0]].fields, [frame.height for frame in frames]
        frame = pl.concat(frames, rechunk=len(frames) > 1)
        columns = _by_key((c for c in frame if self.layout.needs(c.name)), first, self.place)
        is_filled = ~_is_blank(columns, sum(heights))
        if not is_filled.all() and "scene" in self.layout.lacking(list(self.headers[numbers[0]])):
            # The path names the scene, so a row without a value may be a failure.
            for _, rows, again in self.fetch(first + np.flatnonzero(~is_filled)):
                is_filled[rows[_is_record(again)] - first] = True
        for column in frame:
            if column.name in FRAME_COLUMNS and _is_plain(column):
                columns[FRAME] = column.cast(pl.Float64, strict=False)
        columns[ROW] = pl.Series(np.arange(first, self._starts[-1]))
        columns[TABLE] = pl.Series(np.repeat(numbers, heights))
        for name in fields:
            texts = pl.Series([self.tables[number].fields[name] for number in numbers])
            columns[column_key(name)] = texts.gather(np.repeat(range(len(frames)), heights))
        layout = self.layout.beside(frozenset(fields))
        self.batches += map(self._group, self.reshaper.apply(columns, is_filled, header, layout))
        if self._contexts.size > self._n_checked:
            self._check_phases()

    def _check_phases(self) -> None:
        """Stop a long read early. Before spellings are resolved, only a huge count is sure."""
        table, self._n_checked = self._contexts.table(), 2 * self._contexts.size
        if "phase" in table:
            by_task = table.group_by("task" if "task" in table else pl.lit(0))
            if (most := max(by_task.agg(pl.n_unique("phase"))["phase"])) > 16 * MAX_PHASES:
                raise too_many_phases(self.tables[-1].name, f"at least {most:,}")

    def _group(self, rows: LabelledRows) -> Groups:
        table, numbers = rows.columns[TABLE].to_numpy(), rows.columns[ROW].to_numpy()
        keys, values = rows.labels | {TABLE: rows.columns[TABLE]}, {}
        has_scenes = "scene" in keys
        if not has_scenes:
            keys["scene"] = pl.repeat(ONLY_SCENE, len(table), eager=True)
        if FRAME in rows.columns:
            values[FRAME] = rows.columns[FRAME].to_numpy()
        constants = [("is_long", int(rows.is_long)), ("has_scenes", int(has_scenes))]
        for metric, sources in rows.sources.items():
            columns = [rows.columns[key] for key in sources]
            values[metric], states = read_metric(columns, self.layout.protocol.na, table)
            if states.any():
                keys[f":{metric}"] = pl.Series(states)
            else:
                constants.append((f":{metric}", FINITE))

        order, starts = _like_rows(frame := pl.DataFrame(keys))
        if starts is None:
            count = np.broadcast_to(np.uint32(1), len(table))
            metrics = {key: Summary(each, each, each) for key, each in values.items()}
        else:
            count = np.diff(starts, append=len(table)).astype(np.uint32)
            metrics = {key: _summary(each[order], starts) for key, each in values.items()}
            frame = frame[starts if isinstance(order, slice) else order[starts]]
        kept: np.ndarray | range = range(numbers[0], numbers[-1] + 1)
        if len(kept) > len(numbers) or not isinstance(order, slice):
            kept = numbers[order].astype(np.min_scalar_type(numbers[-1]))
        context = frame[[key for key in keys if key not in _ITEM_ROLES]]
        item = frame[[key for key in keys if key in ("task", *_ITEM_ROLES)]]
        codes = self._contexts.encode(context, tuple(constants)), self._items.encode(item)
        return Groups(*codes, count, metrics, kept, rows.sources, rows.constants)

    def finish(self) -> None:
        self._flush()
        if not self.batches:
            return
        contexts, items = self._contexts.table(), self._items.table()
        self.table = contexts[TABLE].to_numpy().astype(int)
        self.is_long = contexts["is_long"].to_numpy() > 0
        self.has_scenes = contexts["has_scenes"].to_numpy() > 0
        # In the order of the columns.
        metrics = dict.fromkeys(key for groups in self.batches for key in groups.sources)
        states = contexts[[f":{key}" for key in metrics]].fill_null(ABSENT)
        self.states = dict(zip(metrics, map(pl.Series.to_numpy, states), strict=True))
        if "," in self._marks and "phase" in contexts:
            has_commas = pl.Series([mark == "," for mark in self._marks]).gather(self.table)
            pointed = contexts["phase"].str.replace(r"^\s*(-?\d+),(\d+)\s*$", "$1.$2")
            contexts = contexts.with_columns(pointed.zip_with(has_commas, contexts["phase"]))
        self.labels = {role: _labels(contexts, role, "context") for role in _CONTEXT_ROLES}
        self.labels |= {role: _labels(items, role, "item") for role in _ITEM_ROLES}
        self.n_rows = np.zeros(contexts.height, dtype=np.int64)
        for groups in self.batches:
            np.add.at(self.n_rows, groups.context, groups.n_rows.astype(np.int64))

    def find(self, test: Callable[[Groups], np.ndarray]) -> tuple[Groups, np.ndarray]:
        """The first group that passes a test: its batch, and its rows in order."""
        groups = next(groups for groups in self.batches if test(groups).any())
        return groups, groups.rows(np.arange(len(groups.n_rows)) == test(groups).argmax())

    def first_row(self, role: str, which: int | np.ndarray) -> int:
        """That of a context or item, as the role's labels run: by its index, or a mask's first."""
        index = which.argmax() if isinstance(which, np.ndarray) else which
        return self.find(lambda groups: getattr(groups, self.labels[role].along) == index)[1][0]

    def place_of(self, role: str, which: int | np.ndarray) -> str:
        return self.place(self.first_row(role, which))

    def place(self, row: int) -> str:
        """A row's table and place in it, as "a.csv, line 12"."""
        at = bisect.bisect(self._starts, row) - 1
        table, batch = self._read[at]
        return f"{self.tables[table].name}, {batch.place(int(row) - self._starts[at])}"

    def record(self, row: int) -> dict[str, str]:
        """All the columns of a row."""
        ((table, _, texts),) = self.fetch(np.array([row]))
        own = {column.name: column[0] or "" for column in texts}
        return own | dict(self.tables[table].fields)

    def fetch(
        self, rows: np.ndarray, without: Callable[[int], Collection[str]] = lambda table: ()
    ) -> Iterator[tuple[int, np.ndarray, pl.DataFrame]]:
        """Read sorted rows again: for each batch its table, those rows, and their columns.

        `without` gives the columns of a table that are not needed.
        """
        pieces = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        for (table, batch), start, own in zip(self._read, self._starts, pieces, strict=False):
            try:
                if len(own):
                    yield table, own, batch.take((own - start).tolist(), without(table))
            except (pl.exceptions.PolarsError, LookupError, ValueError, OSError):
                name = self.tables[table].name
                raise RpxError(f"{name} changed while it was being read. Try again.") from None

    @property
    def runs(self) -> np.ndarray:
        """A code for the model and task of each context."""
        model, task = self.labels["model"], self.labels["task"]
        return model.codes * len(task.names) + task.codes

    def run_name(self, context: int) -> str:
        model, task = (self.labels[role].of(context) for role in ("model", "task"))
        return f"model {model!r}, task {task!r}"


def too_many_phases(place: str, number: str) -> RpxError:
    return RpxError(
        f"{place}: the phase column has {number} different labels, above the limit of "
        f"{MAX_PHASES:,} phases. If it holds a frame index or a time, name the column of phases "
        f"with {spelled('columns', {'phase': 'NAME'})}."
    )


def _run_starts(frame: pl.DataFrame) -> np.ndarray:
    """Files are mostly in order, and comparing neighbours is much cheaper than hashing them."""
    changes = frame.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())))
    return np.r_[0, np.flatnonzero(changes.to_series().to_numpy()[1:]) + 1]


def _like_rows(keys: pl.DataFrame) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """An order that brings like rows together, and where each group starts in it.

    The starts are None where groups would save little: a cell may well be in several.
    """
    # The first rows show cheaply that a file is not in order.
    may_be_sorted = 4 * len(_run_starts(keys[:_GLANCE_ROWS])) <= _GLANCE_ROWS
    if may_be_sorted and 4 * len(starts := _run_starts(keys)) <= keys.height:
        return slice(None), starts
    if 4 * cast(int, keys.hash_rows().approx_n_unique()) > keys.height:
        return slice(None), None
    members = keys.with_row_index(ROW).group_by(keys.columns, maintain_order=True).agg(ROW)[ROW]
    sizes = members.list.len().to_numpy().astype(int)
    return members.explode().to_numpy().astype(int), sizes.cumsum() - sizes


def _summary(values: np.ndarray, starts: np.ndarray) -> Summary:
    with np.errstate(over="ignore", invalid="ignore"):
        return Summary(*(of.reduceat(values, starts) for of in (np.add, np.minimum, np.maximum)))


def _by_key(frame: Iterable[pl.Series], first_row: int, place: Callable[[int], str]) -> Columns:
    """The columns by key. Rows of JSON may spell one key in different ways."""
    columns: Columns = {}
    for named in frame:
        key, column = column_key(named.name), named.alias("")
        if (earlier := columns.get(key)) is not None:
            if len(both := (earlier.is_not_null() & column.is_not_null()).arg_true()):
                raise RpxError(
                    f"{place(first_row + both[0])}: the column {named.name!r} is repeated in "
                    "another spelling. Remove or rename one."
                )
            column = as_strings(earlier).fill_null(as_strings(column))
        columns[key] = column if _is_plain(column) else as_strings(column)
    return columns


def _is_plain(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String)


def _is_blank(columns: Columns, height: int) -> pl.Series:
    blank = pl.repeat(True, height, eager=True)
    for column in sorted(columns.values(), key=lambda column: column.dtype == pl.String):
        is_text = column.dtype == pl.String
        blank &= ~column.str.contains(r"\S").fill_null(False) if is_text else column.is_null()
        if not blank.any():
            break
    return blank


def _is_record(texts: pl.DataFrame) -> np.ndarray:
    """Whether each row is more than an empty line or the header again. A null is a stated gap."""
    found = np.zeros(texts.height, dtype=bool)
    for column in texts:
        own = column.alias("")
        found |= (own.is_null() | ~as_label(own).is_in(["", column.name.strip()])).to_numpy()
    return found


def _labels(table: pl.DataFrame, role: str, along: Literal["context", "item"]) -> Labels:
    """Each label as it is first spelled."""
    if role not in table:
        return Labels([""], np.zeros(table.height, np.intp), np.zeros(table.height, bool), along)
    labels = as_label(table[role])
    if not (identity := label_identity(labels)).equals(labels):
        both = pl.DataFrame({"label": labels, "identity": identity})
        labels = both.select(pl.first("label").over("identity")).to_series()
    # Polars orders text by its UTF-8 bytes, which is also the order of Python's strings.
    codes = labels.rank("dense").to_numpy().astype(np.intp) - 1
    is_given = table[role].is_not_null().to_numpy()
    return Labels(labels.unique().sort().to_list(), codes, is_given, along)


def first_of_each(codes: np.ndarray) -> np.ndarray:
    """Where each different code first appears, in order of appearance."""
    return np.sort(np.unique(codes, return_index=True)[1])
