"""What an archive holds that its replacement would not."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import CORE, labels_of
from rpx_xr.cube.seeds import SEED
from rpx_xr.cube.tasks import Tasks, trainings_of
from rpx_xr.io.archive.reader import Archive
from rpx_xr.io.combine import spelled_alike


@dataclass
class LostCells:
    """The cells of an old board that a new one lacks. Each metric and each seed counts apart."""

    n_lost: int = 0
    n_cells: int = 0
    example: dict[str, str] = field(default_factory=dict)  # the labels of one of them
    # By dimension: the labels that would lose every cell.
    labels: dict[str, list[str]] = field(default_factory=dict)


def lost_cells(old: Tasks, new: Tasks | None) -> LostCells:
    """The old cells for which `new` has no value. Another value in the same cell is no loss."""
    new_cubes = [] if new is None else list(spelled_alike([old.cubes, new.cubes]))[1]
    new_tasks = dict(_by_task(new_cubes))
    found = LostCells()
    having: dict[str, dict[str, None]] = defaultdict(dict)  # the labels that have a cell, in order
    keeping: dict[str, set[str]] = defaultdict(set)
    for task, cube in _by_task(old.cubes):
        has_cell = ~np.isnan(cube.values)
        is_kept = has_cell & (task in new_tasks and _has_cells_of(new_tasks[task], cube))
        n_cells, n_kept = np.count_nonzero(has_cell), np.count_nonzero(is_kept)
        found.n_cells += int(n_cells)
        found.n_lost += int(n_cells - n_kept)
        axes = list(_labels_by_axis(cube))
        if n_kept < n_cells and not found.example:
            first = np.unravel_index((has_cell & ~is_kept).argmax(), has_cell.shape)
            found.example = {name: x for name, axis, labels in axes if (x := labels[first[axis]])}
        for name, axis, labels in axes:
            others = tuple(other for other in range(cube.ndim) if other != axis)
            having[name] |= dict.fromkeys(itertools.compress(labels, has_cell.any(others)))
            keeping[name].update(itertools.compress(labels, is_kept.any(others)))
    for name, labels_with_cells in having.items():
        if gone := [label for label in labels_with_cells if label and label not in keeping[name]]:
            found.labels[name] = gone
    return found


def _by_task(cubes: Iterable[xr.DataArray]) -> Iterator[tuple[str, xr.DataArray]]:
    for cube in cubes:
        for place, task in enumerate(labels_of(cube, "task")):
            yield str(task), cube.isel(task=slice(place, place + 1))


def _labels_by_axis(cube: xr.DataArray) -> Iterator[tuple[str, int, list[str]]]:
    """Each kind of label, with its axis. Seeds share that of the models."""
    for axis, dim in enumerate(map(str, cube.dims)):
        yield dim, axis, list(map(str, labels_of(cube, dim).tolist()))
        if dim == "model":
            yield SEED, axis, [seed for _, seed in trainings_of(cube)]


def _has_cells_of(new: xr.DataArray, old: xr.DataArray) -> np.ndarray:
    """At each place in `old`, whether `new` has a value. Both are of one task."""
    if new.dims != old.dims:
        return np.zeros(old.shape, bool)
    has_cell = ~np.isnan(new.values)
    for axis, dim in enumerate(map(str, old.dims)):
        if dim == "model":
            continue
        old_labels, new_labels = (
            list(map(str, labels_of(cube, dim).tolist())) for cube in (old, new)
        )
        if old_labels != new_labels:
            place_of = {label: place for place, label in enumerate(new_labels)}
            places = np.array([place_of.get(label, -1) for label in old_labels])
            has_cell = has_cell.take(places, axis)
            np.moveaxis(has_cell, axis, 0)[places < 0] = False
    return _by_old_training(has_cell, new, old)


def _by_old_training(has_cell: np.ndarray, new: xr.DataArray, old: xr.DataArray) -> np.ndarray:
    """`has_cell` with the old cube's rows in place of the new one's.

    A seed is kept by the seed with its label. But a training may also gain or lose its label.
    """
    axis = old.dims.index("model")
    had, has = (np.moveaxis(cells, axis, 0) for cells in (~np.isnan(old.values), has_cell))
    old_rows, new_rows = (
        {(str(model), seed): row for row, (model, seed) in enumerate(trainings_of(cube))}
        for cube in (old, new)
    )
    is_kept, old_models = np.zeros(had.shape, bool), labels_of(old, "model").astype(str)
    for (model, seed), row in new_rows.items():
        # An unlabelled training, such as format 2's average, lives on in its model's new seeds.
        if (old_row := old_rows.get((model, seed), old_rows.get((model, "")))) is not None:
            is_kept[old_row] |= has[row]
        # A seed that has become a plain repeat has lost nothing where no other seed had the cell.
        if seed == "" and len(rows := np.flatnonzero(old_models == model)):
            is_kept[rows] |= has[row] & (had[rows].sum(axis=0) == 1)
    return np.moveaxis(is_kept, 0, axis)


def lost_results(path: Path, new: Tasks | None) -> list[str]:
    """What `new` has nothing to replace in an archive that is no board.

    That is any variable that looks like cells, or else each run whose model or task `new` lacks.
    """

    def runs(models: Iterable[Any], tasks: Iterable[Any]) -> set[str]:
        return {f"{model} on {task}" for model, task in itertools.product(models, tasks)}

    with Archive(path) as archive:
        groups = [archive.dataset(group, lazy_from=1) for group in archive.groups]
    variables = (item for group in groups for item in group.data_vars.items())
    if of_cells := [str(name) for name, variable in variables if {*CORE} <= {*variable.dims}]:
        return of_cells
    lost: set[str] = set()
    for group in (group for group in groups if {"model", "task"} <= group.coords.keys()):
        lost |= runs(labels_of(group, "model"), labels_of(group, "task"))
    return sorted(lost - (set() if new is None else runs(new.models, new)))
