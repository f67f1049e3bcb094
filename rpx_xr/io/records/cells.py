"""Average the groups into cells, and make them cubes.

The cubes' values lie end to end in one array, and a group's place in it is the sum of a part from
its context and a part from its item.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rpx_xr.errors import RpxError, count
from rpx_xr.io.records.groups import GroupedRows, Groups, Summary
from rpx_xr.io.records.labels import scene_attribute
from rpx_xr.io.records.tasks import TaskRows
from rpx_xr.protocol.values import fold

if TYPE_CHECKING:
    import xarray as xr


class Entries(NamedTuple):
    """What one batch gives of one metric: a mask of its groups, and their places and values."""

    groups: Groups
    which: np.ndarray
    place: np.ndarray
    n_rows: np.ndarray
    summary: Summary

    def narrowed(self, keep: np.ndarray) -> np.ndarray:
        """The mask of the groups, from a mask of the entries."""
        which = self.which.copy()
        which[which] = keep
        return which


@dataclass(frozen=True)
class _Frame:
    """One cube: its tasks, the codes of its models and scenes, and where its values start."""

    tasks: Sequence[TaskRows]
    items: Sequence[np.ndarray]
    models: np.ndarray
    scenes: np.ndarray
    phases: list[str]
    metrics: list[str]
    start: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, (self.models, self.tasks, self.scenes, self.phases, self.metrics)))

    def view(self, values: np.ndarray) -> np.ndarray:
        return values[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


def used_items(grouped: GroupedRows, tasks: Sequence[TaskRows]) -> list[np.ndarray]:
    """The items of each task that have a row in use."""
    is_used = np.zeros(len(grouped.table), dtype=bool)
    is_used[np.concatenate([task.contexts for task in tasks])] = True
    labels = grouped.items["task"]
    has_rows = np.zeros(len(labels.codes), dtype=bool)
    for groups in grouped.batches:
        has_rows[groups.item[is_used[groups.context]]] = True
    items = np.flatnonzero(has_rows)
    items = items[np.argsort(labels.codes[items], kind="stable")]
    return np.split(items, np.flatnonzero(np.diff(labels.codes[items])) + 1)


class Cells:
    """`values` are the means, and `n_rows` says how many rows each is of.

    `cell_of` is each context's part of the place of its cell's first metric.
    """

    def __init__(
        self, grouped: GroupedRows, tasks: Sequence[TaskRows], items: Sequence[np.ndarray]
    ) -> None:
        self.grouped = grouped
        self._frames = list(_frames(grouped, tasks, items))
        self.cell_of = np.zeros(len(grouped.table), dtype=np.intp)
        self.item_part = np.zeros(len(grouped.items["scene"].codes), dtype=np.intp)
        # For each metric and context: its part of the place or -1, and any value to use instead.
        self._context_part: dict[str, np.ndarray] = {}
        self._instead: dict[str, np.ndarray] = {}
        for frame in self._frames:
            self._locate(frame)

        size = self._frames[-1].start + math.prod(self._frames[-1].shape)
        self.values, self.n_rows = np.full(size, np.nan), np.zeros(size, dtype=np.uint32)
        for entries in self.entries():
            self.values[entries.place] = entries.summary.low
            np.add.at(self.n_rows, entries.place, entries.n_rows)
        self.has_repeats = bool(self.n_rows.max() > 1)
        if self.has_repeats:
            self._average()

    def _locate(self, frame: _Frame) -> None:
        grouped = self.grouped
        strides = np.cumprod((1, *frame.shape[:0:-1]))[::-1]
        phase_at, metric_at = (
            {name: at for at, name in enumerate(names)} for names in (frame.phases, frame.metrics)
        )
        for number, (task, items) in enumerate(zip(frame.tasks, frame.items, strict=True)):
            scene = np.searchsorted(frame.scenes, grouped.items["scene"].codes[items])
            self.item_part[items] = scene * strides[2]
            model = np.searchsorted(frame.models, grouped.contexts["model"].codes[task.contexts])
            phase = np.array([phase_at[name] for name in task.rules.phases or ()])[task.phase]
            cell = frame.start + model * strides[0] + number * strides[1] + phase * strides[3]
            self.cell_of[task.contexts] = cell
            for at, spec in enumerate(task.rules.metrics):
                key, fails = fold(spec.name), task.fails[:, at]
                if key not in self._context_part:
                    self._context_part[key] = np.full(len(self.cell_of), -1)
                has = task.gives[:, at] | fails
                self._context_part[key][task.contexts[has]] = cell[has] + metric_at[spec.name]
                if fails.any():
                    instead = self._instead.setdefault(key, np.full(len(self.cell_of), np.nan))
                    instead[task.contexts[fails]] = spec.worst

    def entries(self) -> Iterator[Entries]:
        for groups in self.grouped.batches:
            item_part = self.item_part[groups.item]
            for key, context_part in self._context_part.items():
                if key not in groups.metrics and key not in self._instead:
                    continue
                part = context_part[groups.context]
                arrays: Sequence[Any] = groups.metrics.get(key, [np.nan] * 3)
                if key in self._instead:
                    worst = self._instead[key][groups.context]
                    pairs = zip(arrays, (worst * groups.count, worst, worst), strict=True)
                    arrays = [np.where(np.isnan(worst), *pair) for pair in pairs]
                which, arrays = part >= 0, [part + item_part, groups.count, *arrays]
                place, n_rows, *summary = arrays if which.all() else (a[which] for a in arrays)
                yield Entries(groups, which, place, n_rows, Summary(*summary))

    def _average(self) -> None:
        """Equal rows keep exactly their value, or rounding would make a constant vary."""
        totals, varies = np.zeros(len(self.values)), np.zeros(len(self.values), dtype=bool)
        for entries in self.entries():
            (total, low, high), place = entries.summary, entries.place
            varies[place[(low != high) | (low != self.values[place])]] = True
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(totals, place, total)
            if not (is_finite := np.isfinite(totals[place])).all():
                row = entries.groups.rows(entries.narrowed(~is_finite))[0]
                raise RpxError(
                    f"{self.grouped.place(row)}: the values in this row's cell are too large to "
                    "add up. Rescale them, or empty those that mark a failure."
                )
        np.divide(totals, self.n_rows, out=self.values, where=varies)

    def rows_per_cell(self) -> dict[tuple[int, str], list[int]]:
        """The least and the most rows of a cell, by the code of the model and the task."""
        found = {}
        for frame in self._frames:
            counts = frame.view(self.n_rows).reshape(*frame.shape[:2], -1)
            most = counts.max(axis=2)
            least = counts.min(axis=2, where=counts > 0, initial=most.max())
            for model, task in zip(*np.nonzero(most), strict=True):
                run = (int(frame.models[model]), frame.tasks[task].name)
                found[run] = [int(least[model, task]), int(most[model, task])]
        return found

    def cubes(self) -> "Iterator[xr.DataArray]":
        import xarray as xr

        from rpx_xr.cube.schema import DIMS, describe, mark_rare_phases

        for frame in self._frames:
            labels = (
                np.array(self.grouped.contexts["model"].names, dtype=object)[frame.models],
                [task.name for task in frame.tasks],
                [self.grouped.items["scene"].names[code] for code in frame.scenes.tolist()],
                frame.phases,
                frame.metrics,
            )
            coords: dict[str, Any] = {
                dim: np.array(names, dtype=str) for dim, names in zip(DIMS, labels, strict=True)
            }
            coords |= describe([task.rules for task in frame.tasks], frame.phases, frame.metrics)
            coords["phases_inferred"] = ("task", [task.phases_inferred for task in frame.tasks])
            for name, table in self._scene_tables(frame).items():
                coords[name] = (("task", "scene"), table)
            yield mark_rare_phases(xr.DataArray(frame.view(self.values), coords, DIMS, "value"))

    def _scene_tables(self, frame: _Frame) -> dict[str, np.ndarray]:
        grouped, shape = self.grouped, (len(frame.tasks), len(frame.scenes))

        def places(items: np.ndarray) -> np.ndarray:
            return np.searchsorted(frame.scenes, grouped.items["scene"].codes[items])

        in_task = np.zeros(shape, dtype=bool)
        for task, items in enumerate(frame.items):
            in_task[task, places(items)] = True
        tables = {"scene_in_task": in_task}
        for role in ("tier", "cluster"):
            labels, codes = grouped.items[role], np.full(shape, -1)
            for task, items in enumerate(frame.items if labels.names != [""] else ()):
                telling = scene_attribute(grouped, items, role)
                codes[task, places(telling)] = labels.codes[telling]
            distinct, inverse = np.unique(codes, return_inverse=True)
            names = np.array([labels.names[code] if code >= 0 else "" for code in distinct])
            tables[f"scene_{role}"] = names[inverse]
        return tables


def _frames(
    grouped: GroupedRows, tasks: Sequence[TaskRows], items: Sequence[np.ndarray]
) -> Iterator[_Frame]:
    from rpx_xr.cube.schema import DIMS
    from rpx_xr.cube.tasks import MAX_VALUES, check_size, pack

    labels = [
        (
            np.unique(grouped.contexts["model"].codes[task.contexts]).tolist(),
            np.unique(grouped.items["scene"].codes[own]).tolist(),
            task.rules.phases or (),
            [spec.name for spec in task.rules.metrics],
        )
        for task, own in zip(tasks, items, strict=True)
    ]
    start = 0
    for members in pack(labels):
        span = slice(members.start, members.stop)
        models, scenes, phases, metrics = (
            list(dict.fromkeys(label for own in along for label in own))
            for along in zip(*labels[span], strict=True)
        )
        frame = _Frame(
            tasks[span], items[span], np.sort(models), np.sort(scenes), phases, metrics, start
        )
        check_size(dict(zip(DIMS, frame.shape, strict=True)))
        start += math.prod(frame.shape)
        if start > MAX_VALUES:
            raise RpxError(
                f"The {count(len(tasks), 'task')} would hold more than the limit of "
                f"{MAX_VALUES:,} values. Check that no frame or row index is being read as a "
                "label, or read fewer tasks or models at a time."
            )
        yield frame
