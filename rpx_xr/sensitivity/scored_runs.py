"""Every run of a cube under one statistic: with a scorer if it is available, else with a reason."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.analysis.sweep import Cubes, RunArrays, Sweep
from rpx_xr.cube.task_data import JEDI, Layout, TaskData
from rpx_xr.errors import RpxError, listing
from rpx_xr.notes import Notes
from rpx_xr.sensitivity.model import check_dims
from rpx_xr.sensitivity.scorers import Scorer, scorer_of
from rpx_xr.statistics import DEFINITIONS, Statistic

_BATCH_VALUES = 2**17


class Board(NamedTuple):
    """The models of one task."""

    task: int
    runs: np.ndarray  # their places among the results' flattened runs
    data: TaskData
    cells: tuple[np.ndarray, np.ndarray]  # the places of its phases and metrics in the results


class Batch(NamedTuple):
    """Some of a board's runs, whose statistic is available."""

    board: Board
    runs: np.ndarray
    scorer: Scorer
    estimate: np.ndarray


@dataclass(frozen=True)
class ScoredRuns:
    sweep: Sweep
    statistic: Statistic
    boards: list[Board]

    @classmethod
    def of(cls, cube: Cubes, name: str) -> Self:
        if not isinstance(name, str):
            raise RpxError(f"statistic must be one name, such as 'j_min', not {name!r:.60}.")
        sweep = Sweep.of(cube.compute() if isinstance(cube, xr.DataArray) else cube)
        check_dims(list(sweep.run_sizes), "cube")
        statistic = sweep.statistic(name)
        if statistic.definition.gradient is None:
            kinds = dict.fromkeys(each.kind for each in DEFINITIONS if each.gradient)
            raise RpxError(
                f"statistic: {name!r} has no gradient, so it has no sensitivity. Choose from "
                f"{listing(kinds)}."
            )
        return cls(sweep, statistic, list(_boards(sweep)))

    @cached_property
    def labels(self) -> xr.DataArray:
        """Zeros with the runs' dimensions."""
        sizes = self.sweep.run_sizes
        coords = self.sweep.result_coords(set(sizes))
        return xr.DataArray(np.zeros([*sizes.values()]), coords, [*sizes], self.statistic.name)

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each task's."""
        return list(self.sweep.by_task(lambda layout: layout).values.flat)

    @property
    def uses_windows(self) -> bool:
        statistic = self.statistic
        if statistic.metric is None:
            return not statistic.needs("two phases")
        return statistic.metric == JEDI and JEDI not in self.sweep.metrics

    @cached_property
    def _scored(self) -> tuple[list[Batch], Notes]:
        notes = Notes(self.labels.size)
        with working():
            return list(self.score(notes)), notes

    @property
    def batches(self) -> list[Batch]:
        return self._scored[0]

    @cached_property
    def by_task(self) -> dict[int, list[Batch]]:
        found: dict[int, list[Batch]] = {}
        for batch in self.batches:
            found.setdefault(batch.board.task, []).append(batch)
        return found

    @cached_property
    def estimate(self) -> np.ndarray:
        """Of the flattened runs."""
        estimate = np.full(self.labels.size, np.nan)
        for batch in self.batches:
            estimate[batch.runs] = batch.estimate
        return estimate

    def notes(self) -> Notes:
        """New notes that say why runs have no estimate."""
        notes = Notes(self.labels.size)
        add_notes(notes, np.arange(self.labels.size), self._scored[1])
        return notes

    def score(self, notes: Notes) -> Iterator[Batch]:
        """The available runs, few enough at a time for the cache. The others get `notes`."""
        statistic, absent = self.statistic, np.ones(self.labels.size, dtype=bool)
        for board in self.boards:
            present = np.flatnonzero(board.data.present)
            absent[board.runs[present]] = False
            for some in slices(len(present), _BATCH_VALUES // board.data.cells[0].size):
                runs, data = board.runs[present[some]], board.data.only(present[some])
                estimate = np.full(len(runs), np.nan)
                if statistic.obstacle(data.layout) is None:
                    estimate = statistic.scale(data.layout).reported(statistic.estimate(data))
                available, reasons = ~np.isnan(estimate), Notes(len(runs))
                statistic.explain(reasons, data, ~available)
                add_notes(notes, runs, reasons)
                if available.any():
                    scorer = scorer_of(statistic, data if available.all() else data.only(available))
                    yield Batch(board, runs[available], scorer, estimate[available])
        notes.add(absent, "absent_run")


def add_notes(notes: Notes, runs: np.ndarray, added: Notes) -> None:
    for run, own in zip(runs.tolist(), added.of_run, strict=True):
        notes.of_run[run] |= own


def _boards(sweep: Sweep) -> Iterator[Board]:
    sizes = sweep.run_sizes
    flat = np.arange(np.prod([*sizes.values()], dtype=int)).reshape([*sizes.values()])
    tasks = np.zeros(flat.size, dtype=int)
    if "task" in sizes:
        tasks = np.indices(flat.shape)[list(sizes).index("task")].ravel()
    for swept in sweep.cubes:
        places = np.ravel(flat[np.ix_(*(sweep.places(swept, dim) for dim in sizes))])
        # As `apply_ufunc` would give them: an axis for each dimension of the runs, then their own.
        arrays = RunArrays._make(
            each.set_dims([*sizes, *own]).values
            for each, own in zip(swept.arrays, swept.core_dims, strict=True)
        )
        for runs, data in swept.divider(arrays, by_board=True):
            phases = sweep.places(swept, "phase")[data.layout.phase.positions]
            metrics = sweep.places(swept, "metric")[data.layout.metric.positions]
            yield Board(tasks[places[runs[0]]], places[runs], data, (phases, metrics))
