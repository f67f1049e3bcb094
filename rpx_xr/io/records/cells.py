"""Reduce the tallies to cells, and make them cubes.

The cubes' values lie end to end in one array. A tally's place in it is the sum of an offset from
its context and one from its item. What is not used goes to a last place, which no cube has.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import DIMS, describe, mark_rare_phases
from rpx_xr.cube.seeds import SEED_LABEL, seed_order
from rpx_xr.cube.tasks import MAX_VALUES, check_size, pack
from rpx_xr.errors import RpxError, count
from rpx_xr.io.records.gaps import TaskValues
from rpx_xr.io.records.labels import anywhere, label_array
from rpx_xr.io.records.scores import is_fraction
from rpx_xr.io.records.tallies import MetricTally, Records, Tallies
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold

# An offset beyond any cube, to which an item's can still be added.
_NOWHERE = 2**62


class _CubePlan(NamedTuple):
    """One cube: its tasks, the codes of its trainings and scenes, and where its values start."""

    tasks: Sequence[TaskValues]
    trainings: np.ndarray
    scenes: np.ndarray
    phases: list[str]
    metrics: list[str]
    start: int

    @property
    def shape(self) -> tuple[int, ...]:
        labels = self.trainings, self.tasks, self.scenes, self.phases, self.metrics
        return tuple(map(len, labels))

    def view(self, values: np.ndarray) -> np.ndarray:
        return values[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Cells:
    """`values` are the cells, and `n_rows` says how many rows each was made of."""

    def __init__(self, records: Records, tasks: Sequence[TaskValues], reduce: str | None) -> None:
        self._records, (self._trainings, self._training) = records, _trainings(records)
        self._plans = list(_plans(records, tasks, self._training))
        n_contexts = len(records.table)
        # For each metric: each context's offset, and the value that it has if it failed.
        self._offsets: dict[str, np.ndarray] = defaultdict(lambda: np.full(n_contexts, _NOWHERE))
        self._worst: dict[str, np.ndarray] = defaultdict(lambda: np.full(n_contexts, np.nan))
        self._scene = np.zeros(len(records.labels["scene"].codes), dtype=np.intp)
        self._item_offset = np.zeros_like(self._scene)
        for plan in self._plans:
            self._locate(plan)

        size = self._plans[-1].start + math.prod(self._plans[-1].shape) + 1
        self.values, self.n_rows = np.full(size, np.nan), np.zeros(size, dtype=np.uint32)
        for _, tallies, place, summary in self._entries():
            self.values[place] = summary.least
            np.add.at(self.n_rows, place, tallies.n_rows)
        self.n_rows[-1] = 0
        self._has_repeats = bool(self.n_rows.max() > 1)
        if reduce and reduce.startswith("pass"):
            self._pass_rates(reduce)
        elif self._has_repeats:
            totals, varies = self._totals()
            # Equal rows keep exactly their value, or rounding would make a constant vary.
            np.divide(totals, self.n_rows, out=self.values, where=varies)

    def _locate(self, plan: _CubePlan) -> None:
        strides = np.cumprod((1, *plan.shape[:0:-1]))[::-1]
        phase_position = {name: position for position, name in enumerate(plan.phases)}
        for number, task in enumerate(plan.tasks):
            rules, contexts, counts = task.rows.rules, task.rows.contexts, task.counts
            scenes = self._records.labels["scene"].codes[task.items]
            self._scene[task.items] = np.searchsorted(plan.scenes, scenes)
            self._item_offset[task.items] = self._scene[task.items] * strides[2]
            training = np.searchsorted(plan.trainings, self._training[contexts])
            phase = np.array([phase_position[name] for name in rules.phases or ()])[task.rows.phase]
            cell = plan.start + training * strides[0] + number * strides[1] + phase * strides[3]
            for position, spec in enumerate(rules.metrics):
                metric, is_counted = fold(spec.name), counts[:, position]
                offsets = cell[is_counted] + plan.metrics.index(spec.name)
                self._offsets[metric][contexts[is_counted]] = offsets
                if (fails := is_counted & task.lacks[:, position]).any():
                    self._worst[metric][contexts[fails]] = task.worst[position]

    def _entries(self) -> Iterator[tuple[str, Tallies, np.ndarray, MetricTally]]:
        """For each metric and batch of tallies: their places and values."""
        for tallies in self._records.tallies:
            for metric, offsets in self._offsets.items():
                summary = tallies.metrics.get(metric)
                if metric in self._worst:
                    worst = self._worst[metric][tallies.context]
                    failed = (worst * tallies.n_rows, *[worst] * 4)
                    summary = MetricTally(*np.where(np.isnan(worst), summary or np.nan, failed))
                if not summary:
                    continue
                places = offsets[tallies.context] + self._item_offset[tallies.item]
                yield metric, tallies, np.minimum(places, len(self.values) - 1, out=places), summary

    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The sum of each cell's rows, and whether they differ."""
        totals, varies = np.zeros(len(self.values)), np.zeros(len(self.values), dtype=bool)
        for _, tallies, place, (total, least, greatest, *_) in self._entries():
            varies[place[(least != greatest) | (least != self.values[place])]] = True
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(totals, place, total)
            totals[-1], varies[-1] = 0, False
            if not (is_finite := np.isfinite(totals[place])).all():
                row = is_finite.argmin()
                raise RpxError(
                    f"{self._records.find(tallies.context[row], tallies.item[row]).place}: the "
                    "values in this row's cell are too large to add up. Rescale them, or empty any "
                    "that mark failures."
                )
        return totals, varies

    def _pass_rates(self, reduce: str) -> None:
        """The chance that any (pass@k) or all (pass^k) of k rows, drawn without return, are right.

        With c right among n, these are 1 − C(n − c, k) / C(n, k) and C(c, k) / C(n, k). The first
        is equation 1 of Chen and others (2021), "Evaluating large language models trained on code".
        """
        k = int(reduce[len("pass@") :])
        for metric, tallies, place, summary in self._entries():
            is_unfit = is_fraction(summary.fraction) | (self.n_rows[place] < k)
            is_unfit &= place < len(self.values) - 1
            if is_unfit.any():
                row = is_unfit.argmax()
                cell, value = (tallies.context[row], tallies.item[row]), summary.fraction[row]
                problem = (
                    f"the value {value:g} of {metric!r}, but {reduce} takes scores of 0 or 1. "
                    f"Choose such metrics with {spelled('metrics')}"
                    if is_fraction(value)
                    else f"{count(self.n_rows[place[row]], 'row')} with a value of {metric!r}, but "
                    f"{reduce} needs at least {k}. Add rows, or choose a smaller K"
                )
                raise RpxError(
                    f"{self._records.find(*cell).place}: the cell of "
                    f"{self._records.cell_name(*cell)} has {problem}."
                )
        exists = self.n_rows > 0
        n_right = self._totals()[0][exists].astype(np.int64)
        pairs, which = np.unique(
            self.n_rows[exists].astype(np.int64) << 32 | n_right, return_inverse=True
        )
        rates = [
            1 - math.comb(n - c, k) / math.comb(n, k)
            if "@" in reduce
            else math.comb(c, k) / math.comb(n, k)
            for n, c in (divmod(pair, 2**32) for pair in pairs.tolist())
        ]
        self.values[exists] = np.array(rates)[which]

    def rows_per_cell(self) -> dict[tuple[str, str], list[int]]:
        """The least and the most rows of a cell, by model and task, if any cell has several."""
        found: dict[tuple[str, str], list[int]] = {}
        if not self._has_repeats:
            return found
        for plan in self._plans:
            counts = plan.view(self.n_rows).reshape(*plan.shape[:2], -1)
            most = counts.max(axis=2)
            least = counts.min(axis=2, where=counts > 0, initial=most.max())
            for row, task in zip(*np.nonzero(most), strict=True):
                run = (self._trainings[plan.trainings[row]][0], plan.tasks[task].rows.name)
                ends = [int(least[row, task]), int(most[row, task]), *found.get(run, ())]
                found[run] = [min(ends), max(ends)]
        return found

    def cubes(self) -> Iterator[xr.DataArray]:
        """In the stacked form, with a row of `model` for each training."""
        for plan in self._plans:
            tasks = [task.rows for task in plan.tasks]
            models, seeds = zip(*(self._trainings[code] for code in plan.trainings), strict=True)
            scenes = [self._records.labels["scene"].names[code] for code in plan.scenes.tolist()]
            labels = (models, [task.name for task in tasks], scenes, plan.phases, plan.metrics)
            coords: dict[str, Any] = dict(zip(DIMS, map(label_array, labels), strict=True))
            if any(seeds):
                coords[SEED_LABEL] = ("model", np.array(seeds))
            coords |= describe([task.rules for task in tasks], plan.phases, plan.metrics)
            coords["phases_inferred"] = ("task", [task.phases_inferred for task in tasks])
            in_task = np.zeros(plan.shape[1:3], dtype=bool)
            for number, task in enumerate(plan.tasks):
                in_task[number, self._scene[task.items]] = True
            coords["scene_in_task"] = (("task", "scene"), in_task)
            for role in ("tier", "cluster"):
                coords[f"scene_{role}"] = (("task", "scene"), self._of_scenes(plan, role))
            cube = xr.DataArray(plan.view(self.values), coords, DIMS, "value")
            yield mark_rare_phases(cube) if any(task.phases_inferred for task in tasks) else cube

    def _of_scenes(self, plan: _CubePlan, role: str) -> np.ndarray:
        """The tier or cluster of each task's scenes. The rows that give one must agree."""
        records, labels = self._records, self._records.labels[role]
        codes, is_named = np.full(plan.shape[1:3], -1), labels.among(bool)
        for number, task in enumerate(plan.tasks):
            items = task.items[is_named[task.items]]
            if pair := labels.disagreement(items, self._scene):
                earlier, later = pair
                raise RpxError(
                    f"{records.first_row(role, later).place}: the scene "
                    f"{records.labels['scene'].of(later)[:200]!r} of task {task.rows.name!r} has "
                    f"two {role}s: {labels.of(later)!r} here, and {labels.of(earlier)!r} at "
                    f"{records.first_row(role, earlier).place}. Correct one, or if these are "
                    f"different scenes, name them apart. Another column can be the {role} with "
                    f"{spelled('columns', {role: 'NAME'})}."
                )
            codes[number, self._scene[items]] = labels.codes[items]
        distinct, inverse = np.unique(codes, return_inverse=True)
        return label_array([labels.names[code] if code >= 0 else "" for code in distinct])[inverse]


def _trainings(records: Records) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Each (model, seed) in the order of a cube's rows, and each context's position among them."""
    models, seeds = records.labels["model"], records.labels["seed"]
    ordered = sorted(seeds.names, key=seed_order)
    rank = np.argsort(ordered)[seeds.codes]  # `names` are sorted as text.
    keys, position = np.unique(models.codes * len(ordered) + rank, return_inverse=True)
    pairs = (divmod(key, len(ordered)) for key in keys.tolist())
    return [(models.names[model], ordered[seed]) for model, seed in pairs], position


def _plans(
    records: Records, tasks: Sequence[TaskValues], training: np.ndarray
) -> Iterator[_CubePlan]:
    def trainings(task: TaskValues) -> list[int]:
        """A model whose every value was dropped keeps its rows, so that it does not vanish."""
        contexts, has_value = task.rows.contexts, np.asarray(task.counts.any(axis=1))
        is_lost = ~anywhere(records.labels["model"].codes[contexts], has_value)
        return np.unique(
            training[contexts[has_value | (is_lost & task.lacks.any(axis=1))]]
        ).tolist()

    labels = [
        (
            trainings(task),
            np.unique(records.labels["scene"].codes[task.items]).tolist(),
            task.rows.rules.phases or (),
            [spec.name for spec in task.rows.rules.metrics],
        )
        for task in tasks
    ]
    start = 0
    for members in pack(labels):
        span = slice(members.start, members.stop)
        rows, scenes, phases, metrics = (
            list(dict.fromkeys(label for of_task in along for label in of_task))
            for along in zip(*labels[span], strict=True)
        )
        plan = _CubePlan(tasks[span], np.sort(rows), np.sort(scenes), phases, metrics, start)
        check_size(dict(zip(DIMS, plan.shape, strict=True)))
        start += math.prod(plan.shape)
        if start > MAX_VALUES:
            raise RpxError(
                f"The {count(len(tasks), 'task')} would hold more than the limit of "
                f"{MAX_VALUES:,} values. Check that no frame or row index is being read as a "
                "label, or read fewer tasks or models at a time."
            )
        yield plan
