"""One task's data: its values and its layout, which is all that a statistic sees.

Axes: R runs, T trainings, S seeds of a run, N scenes, P phases, K metrics.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rpx_xr.cube.layout import Layout
from rpx_xr.kernels import ranks
from rpx_xr.kernels.ranges import Range
from rpx_xr.kernels.runs import ScaledRuns, by_phase
from rpx_xr.kernels.trainings import Trainings, count_seeds, sum_over_seeds

JEDI = "jedi"  # stands for a metric, in the statistics that take one
Result = TypeVar("Result")


class SeedCells(NamedTuple):
    trainings: Trainings
    cells: np.ndarray  # (T, N, P, K) as read


@dataclass(frozen=True, eq=False)
class TaskData:
    """Some runs of one task. What is derived from their cells is computed once, on first use.

    With seeds, an array of R runs holds means over each run's trainings. Logarithms and JEDI are
    taken before that mean.
    """

    layout: Layout
    cells: np.ndarray  # (R, N, P, K) as read; NaN where there is no cell
    reference: np.ndarray | None = None  # (N, P, K) of the model that they are relative to
    models: np.ndarray | None = None  # (R,) labels, where the runs are one board's
    seeds: SeedCells | None = None
    extremes: np.ndarray | None = None  # (R, 2, K) the lowest and highest cell over all models
    _batch_of: "tuple[TaskData, slice] | None" = None  # the data and runs that `batch` was given
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.cells)

    def batch(self, runs: slice) -> "TaskData":
        """Some of the runs, with all of them still as their rivals."""
        return replace(self.only(runs), _batch_of=(self, runs))

    def only(self, runs: Any, mask: np.ndarray | None = None) -> "TaskData":
        """Some runs by themselves, and of those only the cells in a mask that broadcasts."""
        cells = self.cells[runs] if mask is None else np.where(mask, self.cells[runs], np.nan)
        seeds = None
        if self.seeds is not None:
            rows, trainings = self.seeds.trainings.of_runs(runs)
            seeds = SeedCells(trainings, self.seeds.cells[rows])
            if mask is not None:
                kept = np.broadcast_to(mask, cells.shape)[trainings.run]
                seeds = SeedCells(trainings, np.where(kept, seeds.cells, np.nan))
        models = None if self.models is None else self.models[runs]
        extremes = None if self.extremes is None else self.extremes[runs]
        return TaskData(self.layout, cells, self.reference, models, seeds, extremes)

    def batches(self, most_runs: int, most_rows: float = np.inf) -> list[slice]:
        """Nearly equal batches, each of runs that have the same number of seeds.

        A batch has at most `most_runs` runs and `most_rows` trainings, but at least one run.
        """
        batches: list[slice] = []
        for block in self.trainings.blocks if self.trainings else [slice(0, len(self))]:
            n_seeds = self.trainings.counts[block.start] if self.trainings else 1
            n_runs = block.stop - block.start
            batch_size = max(int(min(most_runs, most_rows / n_seeds)), 1)
            n_batches = math.ceil(n_runs / batch_size)
            ends = block.start + np.arange(n_batches + 1) * n_runs // n_batches
            batches += map(slice, ends[:-1].tolist(), ends[1:].tolist())
        return batches

    def shared(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(self, *arguments)`, computed once for all that ask."""
        key = (function, *arguments)
        if key not in self._cache:
            self._cache[key] = function(self, *arguments)
        return self._cache[key]

    # Seeds

    @property
    def trainings(self) -> Trainings | None:
        return None if self.seeds is None else self.seeds.trainings

    @property
    def trained(self) -> "TaskData":
        """The T trainings as runs of their own. Without seeds, they are the runs."""
        return self if self.seeds is None else self.shared(_trainings_as_runs)

    def over_seeds(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The runs' means, from values of `trained`."""
        return values if self.trainings is None else self.trainings.mean(values, axis)

    @property
    def n_seeds(self) -> np.ndarray:
        """(R,) the trainings that have a cell."""
        if self.trainings is None:
            return self.present.astype(int)
        return count_seeds(self.trainings, self.trained.present) * self.present

    # The cells

    @cached_property
    def present(self) -> np.ndarray:
        """(R,) the runs that have a cell. Only a whole board holds any others."""
        return ~np.isnan(self.cells).all(axis=(1, 2, 3))

    @property
    def has_scene(self) -> np.ndarray:
        """(R, N) the scenes in which a run has a cell."""
        return ~np.isnan(self.cells).all(axis=(2, 3))

    @cached_property
    def scaled(self) -> np.ndarray:
        """(R, N, P, K) what Φ and the means work on: divided by the reference, and logged."""
        layout, values = self.layout, self.cells
        if self.seeds is not None and layout.log.any():
            return self.over_seeds(self.trained.scaled, axis=0)
        if self.reference is not None:
            layout.refuse(
                self.reference <= 0,
                f"relative_to: {layout.relative_to!r} has a value that is not positive",
                "Nothing can be divided by it: choose another model, or leave the cell out.",
            )
            values = values / self.reference
        if layout.log.any():
            layout.refuse(
                (values <= 0) & layout.log,
                "log: the cube has a value that is not positive",
                "It has no logarithm: leave the cell out, or do not log the metric.",
            )
            values = np.log(values, out=values.copy(), where=layout.log)
        return values

    def is_jedi(self, metric: str) -> bool:
        """Whether a statistic's metric is each cell's JEDI."""
        return metric == JEDI and metric not in self.layout.metric.places

    def measure(self, metric: str) -> np.ndarray:
        """(P, R, N) every cell of a metric, scaled, or every cell's JEDI."""
        if self.is_jedi(metric):
            return self.shared(_cell_jedi)
        return self.scaled[..., self.layout.metric.places[metric]].transpose(2, 0, 1)

    def measure_by_training(self, metric: str) -> np.ndarray:
        """(P, T, N) the same before the mean over seeds."""
        return self.shared(_training_jedi) if self.is_jedi(metric) else self.trained.measure(metric)

    def jedi_of(self, values: np.ndarray) -> np.ndarray:
        """(P, T, N) from trainings' (P, K, T, N) values; NaN for a run with any in another unit."""
        cells = self.layout.windows.jedi(values)
        if self.trainings is not None:
            cells[:, np.any(self.wrong_unit(values), axis=(0, 2))[self.trainings.run]] = np.nan
        return cells

    def wrong_unit(self, values: np.ndarray) -> np.ndarray:
        """(K, R, N) `Windows.wrong_unit` in any of a run's trainings."""
        wrong = self.layout.windows.wrong_unit(values)
        return wrong if self.trainings is None else self.trainings.sum(wrong, axis=1) > 0

    def range_of(self, metric: str) -> Range | None:
        """The values that a cell of `measure` can take. A ratio or a logarithm has no range."""
        layout = self.layout
        if self.is_jedi(metric):
            return self.range_of_jedi()
        place = layout.metric.places[metric]
        if self.extremes is None or layout.log[place] or self.reference is not None:
            return None
        cell_range = Range.of(
            self.extremes[:, 0, place],
            self.extremes[:, 1, place],
            layout.direction[place],
            (layout.windows.worst[place], layout.windows.best[place]),
            is_declared=layout.declared[place],
        )
        return None if np.isnan(cell_range.low).all() else cell_range

    def range_of_jedi(self) -> Range | None:
        if self.extremes is None:
            return None
        return Range.of(*self.layout.windows.extreme_jedi(self.extremes), direction=1)

    def wins(self, metric: str, direction: float) -> np.ndarray:
        """(P, T, N) in each cell, the share of its rivals that a training beats."""
        board, runs = self._batch_of or (self, slice(None))
        rows = runs if board.trainings is None else board.trainings.of_runs(runs)[0]
        return board.shared(_wins, metric, direction)[:, rows]

    @property
    def n_entered(self) -> int:
        """The runs of the whole board that have a cell."""
        return int((self._batch_of[0] if self._batch_of else self).present.sum())

    # The complete scenes

    @cached_property
    def complete_scaled(self) -> np.ndarray:
        """(P, K, R, N) `scaled` in the scored phases, with incomplete scenes all NaN."""
        return by_phase(self._in_scored_phases(self.scaled))

    @cached_property
    def complete(self) -> np.ndarray:
        """The same of the values as read, which JEDI takes: it needs no reference."""
        if self.reference is None and not self.layout.log.any():
            return self.complete_scaled
        return by_phase(self._in_scored_phases(self.cells))

    def _in_scored_phases(self, cells: np.ndarray) -> np.ndarray:
        return cells if self.layout.scored.all() else cells[:, :, self.layout.scored]

    @cached_property
    def kept(self) -> np.ndarray:
        """(R, N) the scenes of `complete_scaled`."""
        return ~np.isnan(self.complete_scaled[0, 0])

    @cached_property
    def kept_as_read(self) -> np.ndarray:
        """(R, N) the scenes of `complete`."""
        return ~np.isnan(self.complete[0, 0])

    @cached_property
    def trained_complete(self) -> np.ndarray:
        """(P, K, T, N) each training's values as read, in its run's complete scenes."""
        if self.seeds is None:
            return self.complete
        trainings, cells = self.seeds
        values = self._in_scored_phases(cells).transpose(2, 3, 0, 1)
        return np.where(self.kept_as_read[trainings.run], values, np.nan)

    # What Φ takes. With seeds, every (seed, scene) is a scene, so that Φ does not drift with their
    # number as it would on their mean. The N scenes are then listed once for each of S seeds.

    @property
    def most_seeds(self) -> int:
        """S: the most seeds that any of the runs has."""
        return 1 if self.trainings is None else int(self.trainings.counts.max())

    @cached_property
    def phi_values(self) -> np.ndarray:
        """(P, K, R, S·N) like `complete_scaled`."""
        if self.trainings is None:
            return self.complete_scaled
        values = self.trainings.side_by_side(self.trained.complete_scaled)
        # A scene whose phases come from different seeds is complete only in their mean.
        only_together = self.kept & np.isnan(values[0, 0]).all(axis=1)
        np.copyto(values[..., 0, :], self.complete_scaled, where=only_together)
        return values.reshape(*values.shape[:3], -1)

    @cached_property
    def runs(self) -> ScaledRuns:
        """`phi_values`, scaled and centred."""
        return ScaledRuns.of(self.phi_values)

    def for_each_seed(self, of_scene: np.ndarray) -> np.ndarray:
        """(S·N,) from a value for each scene."""
        return np.tile(of_scene, self.most_seeds)

    def in_any_seed(self, mask: np.ndarray) -> np.ndarray:
        """(..., N) from a mask over the scenes of `runs`."""
        return sum_over_seeds(mask, self.most_seeds) > 0

    def test_units(self, by: str | None) -> np.ndarray | None:
        """(S·N,) the units whose means a test takes as its scenes; None if they are the scenes."""
        clusters = self.layout.test_clusters(by)
        if self.most_seeds == 1:
            return clusters
        return self.for_each_seed(
            np.arange(len(self.layout.scene)) if clusters is None else clusters
        )


def _trainings_as_runs(data: TaskData) -> TaskData:
    assert data.seeds is not None
    return TaskData(data.layout, data.seeds.cells, data.reference)


def _training_jedi(data: TaskData) -> np.ndarray:
    return data.jedi_of(data.trained.cells.transpose(2, 3, 0, 1))


def _cell_jedi(data: TaskData) -> np.ndarray:
    return data.over_seeds(data.measure_by_training(JEDI), axis=1)


def _wins(data: TaskData, metric: str, direction: float) -> np.ndarray:
    return ranks.wins(data.measure_by_training(metric) * direction, data.trainings)
