"""Every run of a cube under one statistic: with a scorer if it has it, or else with a reason.

Results have the dimensions of the cube's runs, such as model and task. Until they are labelled,
arrays list the runs along one axis, in the order of `numpy.ravel`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import JEDI, TaskData
from rpx_xr.errors import RpxError, listing
from rpx_xr.notes import Notes
from rpx_xr.sensitivity.arguments import check_dims
from rpx_xr.sensitivity.scorers import TILE_VALUES, Scorer, make_scorer
from rpx_xr.statistics import DEFINITIONS, Statistic


class TaskRuns(NamedTuple):
    """The models of one task, and where they lie in the results."""

    task: int
    runs: np.ndarray
    phases: np.ndarray
    metrics: np.ndarray
    data: TaskData


class ScoredRuns:
    """A cube's runs by task, with their `scorers`, `estimate` and `notes`."""

    def __init__(self, cube: Cubes, name: str) -> None:
        if not isinstance(name, str):
            raise RpxError(f"statistic must be one name, such as 'j_min', not {name!r:.60}.")
        self.sweep = sweep = Sweep.of(cube.compute() if isinstance(cube, xr.DataArray) else cube)
        sizes = sweep.run_sizes
        check_dims(list(sizes), "cube")
        self.statistic = statistic = sweep.statistic(name)
        _check_has_gradient(statistic)

        # A cube may have a metric of its own that is called "jedi".
        is_of_jedi = statistic.metric in {None, JEDI} - {*sweep.metrics}
        self.uses_windows = is_of_jedi and not statistic.needs("two phases")
        coords = sweep.result_coords(set(sizes))
        self.labels = xr.DataArray(np.zeros([*sizes.values()]), coords, [*sizes], statistic.name)
        self.layouts: list[Layout] = list(sweep.by_task(lambda layout: layout).values.flat)

        self.boards, self.notes = list(_boards(sweep)), Notes(self.labels.size)
        with working():
            # A list for each of `boards`.
            self.scorers = [
                list(scorers_of(board.data, board.runs, statistic, self.notes))
                for board in self.boards
            ]
        self.estimate, absent = np.full(self.labels.size, np.nan), np.full(self.labels.size, True)
        for board in self.boards:
            absent[board.runs] = ~board.data.present
        self.notes.add(absent, "absent_run")
        for _, scorer in self:
            self.estimate[scorer.runs] = scorer.estimate

    def __iter__(self) -> Iterator[tuple[TaskRuns, Scorer]]:
        """Each scorer, after the board that its runs belong to."""
        for board, scorers in zip(self.boards, self.scorers, strict=True):
            yield from ((board, scorer) for scorer in scorers)


def _check_has_gradient(statistic: Statistic) -> None:
    if statistic.definition.gradient is None:
        kinds = dict.fromkeys(definition.kind for definition in DEFINITIONS if definition.gradient)
        raise RpxError(
            f"statistic: {statistic.name!r} has no gradient, so it has no sensitivity. Choose from "
            f"{listing(kinds)}."
        )


def _boards(sweep: Sweep) -> Iterator[TaskRuns]:
    sizes = sweep.run_sizes
    all_runs = np.arange(math.prod(sizes.values())).reshape([*sizes.values()])
    for swept in sweep.cubes:
        cube_runs = np.ravel(all_runs[np.ix_(*(sweep.places(swept, dim) for dim in sizes))])
        for places, data in swept.boards():
            runs = cube_runs[places]
            first = dict(zip(sizes, np.unravel_index(runs[0], all_runs.shape), strict=True))
            phases = sweep.places(swept, "phase")[data.layout.phase.positions]
            metrics = sweep.places(swept, "metric")[data.layout.metric.positions]
            yield TaskRuns(int(first.get("task", 0)), runs, phases, metrics, data)


def scorers_of(
    data: TaskData, runs: np.ndarray, statistic: Statistic, notes: Notes
) -> Iterator[Scorer]:
    """Scorers for those of a task's runs that have the statistic. The others get `notes`.

    The runs of a scorer have equally many seeds, and are few enough for the CPU's cache.
    """
    for places in _batches(data):
        batch, batch_runs = data.only(places), runs[places]
        available, reasons = np.full(len(batch), False), Notes(len(batch))
        if statistic.obstacle(data.layout) is None:
            available = ~np.isnan(statistic.estimate(batch))
        statistic.explain(reasons, batch, ~available)
        copy_notes(reasons, notes, batch_runs)
        if available.any():
            scored = batch if available.all() else batch.only(available)
            yield make_scorer(statistic, scored, batch_runs[available])


def _batches(data: TaskData) -> Iterator[np.ndarray]:
    n_seeds = data.present * (1 if data.trainings is None else data.trainings.counts)
    for count in np.unique(n_seeds[data.present]):
        places = np.flatnonzero(n_seeds == count)
        most_runs = TILE_VALUES // (count * data.cells[0].size)
        yield from (places[part] for part in slices(len(places), most_runs))


def copy_notes(source: Notes, target: Notes, runs: np.ndarray) -> None:
    """Add notes to `target`, in which the source's runs have the places `runs`."""
    for run, notes in source.of_run.items():
        target.of_run[int(runs[run])] |= notes
