"""Average the groups into cells, and make them cubes.

The cubes' values lie end to end in one array, and a group's place in it is the sum of a part from
its context and a part from its item. What is not used goes to a last place, which no cube has.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rpx_xr.errors import RpxError, count
from rpx_xr.io.records.groups import GroupedRows, Groups, Summary
from rpx_xr.io.records.tasks import TaskRows
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold

if TYPE_CHECKING:
    import xarray as xr

UNUSED = 2**62


class _Part(NamedTuple):
    """One cube: its tasks, the codes of its trainings and scenes, and where its values start."""

    tasks: Sequence[TaskRows]
    trainings: np.ndarray
    scenes: np.ndarray
    phases: list[str]
    metrics: list[str]
    start: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, (self.trainings, self.tasks, self.scenes, self.phases, self.metrics)))

    def view(self, values: np.ndarray) -> np.ndarray:
        return values[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Cells:
    """`values` are the means, and `n_rows` says how many rows each is of.

    `offsets` has each context's part of the place for each metric, and `cell_offset` for its cell.
    """

    def __init__(self, grouped: GroupedRows, tasks: Sequence[TaskRows]) -> None:
        self.grouped, (self._trainings, self._training) = grouped, _trainings(grouped)
        self._parts = list(_parts(grouped, tasks, self._training))
        n_contexts = len(grouped.table)
        self.offsets: dict[str, np.ndarray] = defaultdict(lambda: np.full(n_contexts, UNUSED))
        self._worst: dict[str, np.ndarray] = defaultdict(lambda: np.full(n_contexts, np.nan))
        self.cell_offset = np.zeros(n_contexts, dtype=np.intp)
        self._scene = np.zeros(len(grouped.labels["scene"].codes), dtype=np.intp)
        self._item_offset = np.zeros_like(self._scene)
        for part in self._parts:
            self._locate(part)

        size = self._parts[-1].start + math.prod(self._parts[-1].shape) + 1
        self.values, self.n_rows = np.full(size, np.nan), np.zeros(size, dtype=np.uint32)
        for groups, place, summary in self.entries():
            self.values[place] = summary.low
            np.add.at(self.n_rows, place, groups.n_rows)
        self.n_rows[-1] = 0
        self.has_repeats = bool(self.n_rows.max() > 1)
        if self.has_repeats:
            self._average()

    def _locate(self, part: _Part) -> None:
        labels, strides = self.grouped.labels, np.cumprod((1, *part.shape[:0:-1]))[::-1]
        phase_at = {name: at for at, name in enumerate(part.phases)}
        for number, task in enumerate(part.tasks):
            self._scene[task.items] = np.searchsorted(
                part.scenes, labels["scene"].codes[task.items]
            )
            self._item_offset[task.items] = self._scene[task.items] * strides[2]
            model = np.searchsorted(part.trainings, self._training[task.contexts])
            phase = np.array([phase_at[name] for name in task.rules.phases or ()])[task.phase]
            cell = part.start + model * strides[0] + number * strides[1] + phase * strides[3]
            self.cell_offset[task.contexts] = cell
            for at, spec in enumerate(task.rules.metrics):
                gives, fails = task.gives[:, at], task.fails[:, at]
                offsets = cell + part.metrics.index(spec.name)
                self.offsets[fold(spec.name)][task.contexts[gives | fails]] = offsets[gives | fails]
                if fails.any():
                    self._worst[fold(spec.name)][task.contexts[fails]] = spec.worst

    def places(self, groups: Groups, offsets: np.ndarray) -> np.ndarray:
        places = offsets[groups.context] + self._item_offset[groups.item]
        return np.minimum(places, len(self.values) - 1, out=places)

    def entries(self, keys: Collection[str] = ()) -> Iterator[tuple[Groups, np.ndarray, Summary]]:
        """For each batch and metric, or each of `keys`: the groups, their places and values."""
        for groups in self.grouped.batches:
            for key in keys or self.offsets:
                summary = groups.metrics.get(key)
                if key in self._worst:
                    worst = self._worst[key][groups.context]
                    failed = (worst * groups.n_rows, worst, worst)
                    summary = Summary(*np.where(np.isnan(worst), summary or np.nan, failed))
                if summary:
                    yield groups, self.places(groups, self.offsets[key]), summary

    def _average(self) -> None:
        """Equal rows keep exactly their value, or rounding would make a constant vary."""
        totals, varies = np.zeros(len(self.values)), np.zeros(len(self.values), dtype=bool)
        for groups, place, (total, low, high) in self.entries():
            varies[place[(low != high) | (low != self.values[place])]] = True
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(totals, place, total)
            totals[-1], varies[-1] = 0, False
            if not (is_finite := np.isfinite(totals[place])).all():
                raise RpxError(
                    f"{self.grouped.place(groups.rows(~is_finite)[0])}: the values in this row's "
                    "cell are too large to add up. Rescale them, or empty any that mark failures."
                )
        np.divide(totals, self.n_rows, out=self.values, where=varies)

    def rows_per_cell(self) -> dict[tuple[str, str], list[int]]:
        """The least and the most rows of a cell, by model and task."""
        found: dict[tuple[str, str], list[int]] = {}
        for part in self._parts:
            counts = part.view(self.n_rows).reshape(*part.shape[:2], -1)
            most = counts.max(axis=2)
            least = counts.min(axis=2, where=counts > 0, initial=most.max())
            for row, task in zip(*np.nonzero(most), strict=True):
                run = (self._trainings[part.trainings[row]][0], part.tasks[task].name)
                ends = [int(least[row, task]), int(most[row, task]), *found.get(run, ())]
                found[run] = [min(ends), max(ends)]
        return found

    def cubes(self) -> "Iterator[xr.DataArray]":
        import xarray as xr

        from rpx_xr.cube.schema import DIMS, describe, mark_rare_phases

        for part in self._parts:
            models, seeds = zip(*(self._trainings[code] for code in part.trainings), strict=True)
            scenes = [self.grouped.labels["scene"].names[code] for code in part.scenes.tolist()]
            labels = (models, [task.name for task in part.tasks], scenes, part.phases, part.metrics)
            coords: dict[str, Any] = dict(zip(DIMS, map(np.array, labels), strict=True))
            if any(seeds):
                coords["seed_label"] = ("model", np.array(seeds))
            coords |= describe([task.rules for task in part.tasks], part.phases, part.metrics)
            coords["phases_inferred"] = ("task", [task.phases_inferred for task in part.tasks])
            in_task = np.zeros(part.shape[1:3], dtype=bool)
            for own, task in zip(in_task, part.tasks, strict=True):
                own[self._scene[task.items]] = True
            coords["scene_in_task"] = (("task", "scene"), in_task)
            for role in ("tier", "cluster"):
                coords[f"scene_{role}"] = (("task", "scene"), self._of_scenes(part, role))
            cube = xr.DataArray(part.view(self.values), coords, DIMS, "value")
            yield mark_rare_phases(cube) if any(t.phases_inferred for t in part.tasks) else cube

    def _of_scenes(self, part: _Part, role: str) -> np.ndarray:
        """The tier or cluster of each task's scenes. The rows that give one must agree."""
        grouped, labels, codes = (
            self.grouped,
            self.grouped.labels[role],
            np.full(part.shape[1:3], -1),
        )
        is_named = labels.among(bool)
        for own, task in zip(codes, part.tasks, strict=True):
            items = task.items[is_named[task.items]]
            if pair := labels.disagreement(items, self._scene):
                earlier, later = pair
                raise RpxError(
                    f"{grouped.place_of(role, later)}: the scene "
                    f"{grouped.labels['scene'].of(later)!r} of task {task.name!r} has two {role}s: "
                    f"{labels.of(later)!r} here, and {labels.of(earlier)!r} at "
                    f"{grouped.place_of(role, earlier)}. Correct one, or if these are different "
                    f"scenes, name them apart. Another column can be the {role} with "
                    f"{spelled('columns', {role: 'NAME'})}."
                )
            own[self._scene[items]] = labels.codes[items]
        distinct, inverse = np.unique(codes, return_inverse=True)
        return np.array([labels.names[code] if code >= 0 else "" for code in distinct])[inverse]


def _trainings(grouped: GroupedRows) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Each (model, seed) in the order of a cube's rows, and each context's position among them."""
    from rpx_xr.cube.seeds import seed_order

    models, seeds = grouped.labels["model"], grouped.labels["seed"]
    ordered = sorted(seeds.names, key=seed_order)
    rank = np.argsort(ordered)[seeds.codes]  # The names are sorted as text.
    keys, position = np.unique(models.codes * len(ordered) + rank, return_inverse=True)
    pairs = (divmod(key, len(ordered)) for key in keys.tolist())
    return [(models.names[model], ordered[seed]) for model, seed in pairs], position


def _parts(
    grouped: GroupedRows, tasks: Sequence[TaskRows], training: np.ndarray
) -> Iterator[_Part]:
    from rpx_xr.cube.schema import DIMS
    from rpx_xr.cube.tasks import MAX_VALUES, check_size, pack

    labels = [
        (
            np.unique(training[task.contexts]).tolist(),
            np.unique(grouped.labels["scene"].codes[task.items]).tolist(),
            task.rules.phases or (),
            [spec.name for spec in task.rules.metrics],
        )
        for task in tasks
    ]
    start = 0
    for members in pack(labels):
        span = slice(members.start, members.stop)
        models, scenes, phases, metrics = (
            list(dict.fromkeys(label for own in along for label in own))
            for along in zip(*labels[span], strict=True)
        )
        part = _Part(tasks[span], np.sort(models), np.sort(scenes), phases, metrics, start)
        check_size(dict(zip(DIMS, part.shape, strict=True)))
        start += math.prod(part.shape)
        if start > MAX_VALUES:
            raise RpxError(
                f"The {count(len(tasks), 'task')} would hold more than the limit of "
                f"{MAX_VALUES:,} values. Check that no frame or row index is being read as a "
                "label, or read fewer tasks or models at a time."
            )
        yield part
