"""Single scenes: how runs score on them, and which are the weakest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.analysis.sweep import RunArrays, Sweep
from rpx_xr.cube.task_data import JEDI
from rpx_xr.errors import check_choice
from rpx_xr.statistics import MEAN, named


class SceneScores(NamedTuple):
    values: np.ndarray  # (scene, phase), NaN where the run has no cell
    scenes: np.ndarray
    phases: np.ndarray
    name: str
    statistic: str  # the mean of these values
    direction: float  # NaN where it is not known whether higher is better
    is_log: bool

    @property
    def higher_is_better(self) -> bool:
        return not self.direction < 0


def of_runs(
    cube: xr.DataArray, runs: Sequence[Mapping[str, Any]], metric: str | None, floor: float | None
) -> Iterator[SceneScores]:
    """Each run's cells in a metric: by default JEDI, or without windows the task's first.

    `cube` is of one task, with any model that the values are relative to.
    """
    (swept,) = Sweep.of(cube, floor=floor).cubes
    boards = list(swept.divider(RunArrays(*(each.values for each in swept.arrays)), by_board=True))
    found = {place: (data, row) for places, data in boards for row, place in enumerate(places)}
    indexes = {str(dim): cube.get_index(dim) for dim in swept.run_sizes}
    for run in runs:
        at = [index.get_loc(run[dim]) if len(index) > 1 else 0 for dim, index in indexes.items()]
        data, row = found[np.ravel_multi_index(at, list(swept.run_sizes.values()))]
        layout, known = data.layout, data.layout.metric.names()
        if metric is not None:
            check_choice("metric", str(metric), known)
        name = str(metric or (JEDI if layout.has_windows and JEDI not in known else known[0]))
        place = layout.metric.places.get(name)
        with np.errstate(all="ignore"):
            values = data.batch(slice(row, row + 1)).measure(name)[:, 0].T
        is_log = place is not None and bool(layout.log[place])
        yield SceneScores(
            np.exp(values) if is_log else values,
            layout.scene.labels,
            layout.phase.labels,
            "JEDI" if place is None else name,
            named(MEAN, name).name,
            1.0 if place is None else float(layout.direction[place]),
            is_log,
        )


def weakest_first(values: np.ndarray) -> np.ndarray:
    """The rows of a (scene, phase) array that have a cell: by their lowest, then their mean."""
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    return rows[np.lexsort([np.nanmean(values[rows], axis=1), np.nanmin(values[rows], axis=1)])]
