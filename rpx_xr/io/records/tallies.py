"""The pass over the rows, which keeps of each row only two codes and its scores.

A row's *item* is its task, scene, tier and cluster. Its *context* is the rest: its table, model,
task, seed and phase, and the state of each metric. Contexts are usually few, and they are enough to
settle afterwards which phases, metrics and rows count. Rows with one context and item, such as the
frames of a video, shrink to one *tally*.

Anything else about a row is found by reading its table again, which only a doubt or an error needs.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import ABLATION, LAST, RUN, VIEW, RecordLayout
from rpx_xr.io.readers.table import InputTable
from rpx_xr.io.readers.values import as_strings
from rpx_xr.io.records import scores
from rpx_xr.io.records.chunks import ROW, TABLE, Chunk, NumberedTables, chunks
from rpx_xr.io.records.labels import MARK, Combinations, Labels, joint_codes
from rpx_xr.io.records.reshape import LabelledRows, Reshaper
from rpx_xr.protocol.labels import ONLY_SCENE
from rpx_xr.protocol.options import spelled

MAX_PHASES = 1000
_CONTEXT_ROLES = ("model", "task", "phase", "seed", RUN, ABLATION, VIEW)
_ITEM_ROLES = ("scene", "tier", "cluster")
# A tally keeps five numbers for a metric, so with fewer rows than this it would save nothing.
_ROWS_TO_SHRINK = 6
_STATE, _FILLED = f"{MARK}state ", f"{MARK}filled "


class MetricTally(NamedTuple):
    """One metric in each tally; NaN where it has no number.

    The last two are examples of the rows' values: a negative whole number and one other than 0 and
    1, wherever there is such a value.
    """

    total: np.ndarray
    least: np.ndarray
    greatest: np.ndarray
    negative_whole: np.ndarray
    fraction: np.ndarray


class Tallies(NamedTuple):
    context: np.ndarray
    item: np.ndarray
    n_rows: np.ndarray
    metrics: dict[str, MetricTally]

    @classmethod
    def of(
        cls, context: np.ndarray, item: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> "Tallies":
        key = context.astype(np.int64) << 32 | item
        order = np.argsort(key, kind="stable")
        starts = np.flatnonzero(np.diff(key[order], prepend=-1))
        if _ROWS_TO_SHRINK * len(starts) > len(key):
            single = {metric: MetricTally(*[column] * 5) for metric, column in values.items()}
            return cls(context, item, np.broadcast_to(np.uint32(1), len(key)), single)
        n_rows = np.diff(starts, append=len(key)).astype(np.uint32)
        summaries = {metric: _tallied(column[order], starts) for metric, column in values.items()}
        return cls(context[order[starts]], item[order[starts]], n_rows, summaries)


@np.errstate(over="ignore", invalid="ignore")
def _tallied(values: np.ndarray, starts: np.ndarray) -> MetricTally:
    total, least, greatest = (f.reduceat(values, starts) for f in (np.add, np.minimum, np.maximum))
    whole, fraction = (
        np.fmin.reduceat(np.where(test(values), values, np.nan), starts)
        for test in (scores.is_negative_whole, scores.is_fraction)
    )
    return MetricTally(total, least, greatest, whole, fraction)


class CodedRows(NamedTuple):
    context: np.ndarray
    item: np.ndarray
    values: dict[str, np.ndarray]
    labelled: LabelledRows
    chunk: Chunk


class Row(NamedTuple):
    """A row for a message: where it is, as "a.csv, line 12", and all its columns as text."""

    place: str
    fields: dict[str, str]
    sources: Mapping[str, list[str]] = {}  # the keys of each metric's columns


class Records:
    """All the tables of a read.

    After `read`, `labels` has those of each role, and these run along the contexts: `table`,
    `n_rows`, `is_long`, `has_scenes`, each metric's `states`, and for a metric with alternative
    columns a bit for each one that is `filled`.
    """

    def __init__(self, layout: RecordLayout, required_filters: Collection[tuple[str, str]]) -> None:
        self.layout, self.reshaper = layout, Reshaper(layout, required_filters, self.place)
        self.tables: list[InputTable] = []
        self.headers: list[dict[str, None]] = []
        self.tallies: list[Tallies] = []
        # The keys of all the columns that gave scores.
        self.score_keys: set[str] = set()
        self._contexts, self._items = Combinations(), Combinations()

    def read(self, tables: NumberedTables) -> None:
        """Tally the rows. The caller adds each table to `tables` before it yields it."""
        next_check = 16 * MAX_PHASES
        for rows in self._coded(tables, self.layout, self.reshaper):
            self.tallies.append(Tallies.of(rows.context, rows.item, rows.values))
            self.score_keys.update(*rows.labelled.sources.values())
            if self._contexts.size > next_check:
                self._check_phases()
                next_check = 2 * self._contexts.size
        if self.tallies:
            self._decode()

    def _check_phases(self) -> None:
        """Stop a long read early. Before spellings are resolved, only a huge count is sure."""
        if "phase" in (table := self._contexts.table()):
            by_task = table.group_by("task" if "task" in table else pl.lit(0))
            if (most := max(by_task.agg(pl.n_unique("phase"))["phase"])) > 16 * MAX_PHASES:
                raise too_many_phases(self.tables[-1].name, f"at least {most:,}")

    def _coded(
        self, tables: NumberedTables, layout: RecordLayout, reshaper: Reshaper
    ) -> Iterator[CodedRows]:
        for chunk in chunks(tables, layout, self.place):
            for rows in reshaper.apply(chunk):
                yield self._encode(rows, chunk)

    def _encode(self, rows: LabelledRows, chunk: Chunk) -> CodedRows:
        keys, values = rows.labels | {TABLE: rows.columns[TABLE]}, {}
        constants = {"is_long": int(rows.is_long), "has_scenes": int("scene" in keys)}
        if "scene" not in keys:
            keys["scene"] = pl.repeat(ONLY_SCENE, len(keys[TABLE]), eager=True)
        for metric, sources in rows.sources.items():
            columns = [
                scores.read_scores(
                    rows.columns[key], self.layout.protocol, chunk.has_decimal_commas
                )
                for key in sources
            ]
            ranks = rows.ranks.get(metric)
            values[metric], states = scores.first_filled(columns, must_agree=not ranks)
            if states.any():
                keys[_STATE + metric] = pl.Series(states)
            else:
                constants[_STATE + metric] = scores.NUMBER
            if ranks:
                is_filled = [(states != scores.EMPTY) | rows.is_long for _, states in columns]
                keys[_FILLED + metric] = pl.Series(2 ** np.array(ranks) @ np.array(is_filled))
        frame = pl.DataFrame(keys)
        context = self._contexts.encode(frame[[k for k in keys if k not in _ITEM_ROLES]], constants)
        item = self._items.encode(frame[[k for k in keys if k in ("task", *_ITEM_ROLES)]], {})
        return CodedRows(context, item, values, rows, chunk)

    def _decode(self) -> None:
        contexts, items = self._contexts.table(), self._items.table()
        self.table = contexts[TABLE].to_numpy().astype(int)
        self.is_long, self.has_scenes = contexts["is_long", "has_scenes"].to_numpy().T > 0
        # In the order of the columns.
        metrics = dict.fromkeys(metric for tallies in self.tallies for metric in tallies.metrics)
        self.states = {
            metric: contexts[_STATE + metric].fill_null(scores.ABSENT).to_numpy(writable=True)
            for metric in metrics
        }
        self.filled = {
            metric: contexts[_FILLED + metric].fill_null(0).to_numpy()
            for metric in metrics
            if _FILLED + metric in contexts
        }
        roles = (*_CONTEXT_ROLES, *(LAST + name for name in self.layout.protocol.last))
        self.labels = {role: Labels.of_column(contexts, role, "context") for role in roles}
        self.labels |= {role: Labels.of_column(items, role, "item") for role in _ITEM_ROLES}
        self.n_rows = np.zeros(contexts.height, dtype=np.int64)
        for tallies in self.tallies:
            np.add.at(self.n_rows, tallies.context, tallies.n_rows.astype(np.int64))
        # Without the rows that a later one supersedes.
        self.n_kept = self.n_rows

    @cached_property
    def runs(self) -> np.ndarray:
        """A code for the model and task of each context."""
        return joint_codes(self.labels["model"].codes, self.labels["task"].codes)

    @cached_property
    def trainings(self) -> np.ndarray:
        """A code for the run and seed of each context. Use it only once the seeds are settled."""
        return joint_codes(self.runs, self.labels["seed"].codes)

    def run_name(self, context: int) -> str:
        model, task = (self.labels[role].of(context) for role in ("model", "task"))
        return f"model {model!r}, task {task!r}"

    def training_name(self, context: int) -> str:
        seed = self.labels["seed"].of(context)
        return self.run_name(context) + (f", seed {seed!r}" if seed else "")

    def cell_name(self, context: int, item: int) -> str:
        scene, phase = self.labels["scene"].of(item), self.labels["phase"].of(context)
        return f"{self.training_name(context)}, scene {scene[:200]!r}, phase {phase!r}"

    def has_fraction(self, metric: str) -> np.ndarray:
        """The mask of the contexts in which a metric has a number other than 0 and 1."""
        found = np.zeros(len(self.table), dtype=bool)
        for tallies in self.tallies:
            if summary := tallies.metrics.get(metric):
                found[tallies.context[scores.is_fraction(summary.fraction)]] = True
        return found

    def read_again(
        self, tables: Iterable[int] | None = None, *, with_unused: bool = False
    ) -> Iterator[CodedRows]:
        """The rows of some tables or of all, under the codes that they have."""
        layout = self.layout.with_unused() if with_unused else self.layout
        numbers = range(len(self.tables)) if tables is None else tables
        numbered = ((n, self.tables[n], self.tables[n].batches(layout)) for n in numbers)
        for rows in self._coded(numbered, layout, Reshaper(self.layout, (), self.place)):
            # A new context or item means that the file has other rows than it had.
            n_contexts, n_items = len(self.table), len(self.labels["scene"].codes)
            if self._contexts.size != n_contexts or self._items.size != n_items:
                raise self._changed(rows.labelled.columns[TABLE][0])
            yield rows

    def _changed(self, table: int) -> RpxError:
        return RpxError(f"{self.tables[table].name} changed while it was being read. Try again.")

    def row(self, table: int, number: int) -> Row:
        source = self.tables[table]
        for batch in source.batches(self.layout.with_unused()):
            if number < batch.frame.height:
                texts = {
                    c.name: as_strings(c.slice(number, 1).alias(""))[0] or "" for c in batch.frame
                }
                return Row(f"{source.name}, {batch.place(number)}", texts | dict(source.fields))
            number -= batch.frame.height
        raise self._changed(table)

    def place(self, table: int, number: int) -> str:
        return self.row(table, number).place

    def first_tally(self, test: Callable[[Tallies], np.ndarray]) -> tuple[int, int]:
        """The context and item of the first tally that passes a test."""
        tallies = next(tallies for tallies in self.tallies if test(tallies).any())
        first = test(tallies).argmax()
        return int(tallies.context[first]), int(tallies.item[first])

    def find(self, context: int, item: int, metric: str = "", value: float | None = None) -> Row:
        """The first row of a tally, or its first with this value of a metric."""
        for rows in self.read_again([table := self.table[context]]):
            hits = (rows.context == context) & (rows.item == item)
            if value is not None:
                hits &= rows.values.get(metric, np.nan) == value
            if hits.any():
                number = rows.labelled.columns[ROW][int(hits.argmax())]
                return self.row(table, number)._replace(sources=rows.labelled.sources)
        raise self._changed(table)

    def first_row(self, role: str, which: int | np.ndarray) -> Row:
        """That of a context or item, as the role's labels run: by its index, or a mask's first."""
        index = which.argmax() if isinstance(which, np.ndarray) else which
        along = self.labels[role].along
        return self.find(*self.first_tally(lambda tallies: getattr(tallies, along) == index))


def too_many_phases(place: str, number: str) -> RpxError:
    return RpxError(
        f"{place}: the phase column has {number} different labels, above the limit of "
        f"{MAX_PHASES:,} phases. If it holds a frame index or a time, name the column of phases "
        f"with {spelled('columns', {'phase': 'NAME'})}."
    )
