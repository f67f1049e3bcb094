"""Like with like: a cube cut down to the cells that its ranked models share."""

import numpy as np
import xarray as xr

from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.seeds import SEED, first_rows, model_numbers
from rpx_xr.cube.tasks import Tasks, model_coords


def on_compared_cells(cube: Cubes, comparison: xr.Dataset) -> Cubes | None:
    """With only the cells that all of a task's ranked models have; None if that changes nothing.

    A table that ranks on those cells must not show means over others, or its bold number could
    belong to the third-placed model. A model that is not ranked keeps its own cells.
    """
    if "compared" not in comparison or comparison.chunks or comparison.sizes["model"] < 2:
        return None
    if isinstance(cube, xr.DataArray):
        return _shared(cube, comparison["compared"].variable)
    cubes = []
    for stacked in cube.cubes:
        labels = {dim: model_coords(stacked)[dim].values for dim in ("model", "task")}
        ranked = comparison["compared"].sel(
            task=_as_in(comparison, labels["task"]), model=labels["model"]
        )
        cubes.append(_shared(stacked, ranked.variable))
    if all(shared is None for shared in cubes):
        return None
    kept = [old if new is None else new for old, new in zip(cube.cubes, cubes, strict=True)]
    return Tasks(kept, models=cube.models, attrs=cube.attrs)


def _as_in(comparison: xr.Dataset, tasks: np.ndarray) -> np.ndarray:
    """Beside groups, tasks are labelled by text."""
    return tasks.astype(str) if "is_group" in comparison.coords else tasks


def _shared(cube: xr.DataArray, ranked: xr.Variable) -> xr.DataArray | None:
    """Of a padded or a stacked cube, whose models and tasks are the first of `ranked`'s."""
    has = cube.variable.notnull()
    if has.values.all():
        return None
    if "task" in cube.dims:
        ranked = ranked.isel(task=slice(cube.sizes["task"]))
    rows = np.arange(cube.sizes["model"])
    if SEED in cube.dims:
        has = has.any(SEED)
    else:
        rows, axis = model_numbers(cube), has.get_axis_num("model")
        if len(firsts := first_rows(cube)) < len(rows):
            has = xr.Variable(has.dims, np.logical_or.reduceat(has.values, firsts, axis=axis))
    # A metric that a ranked model lacks altogether is no reason to hide the others'.
    has_metric = has.any([dim for dim in ("scene", "phase") if dim in has.dims])
    kept = (has | ~ranked | ~has_metric).all("model") | ~ranked
    if not (has & ~kept).any():
        return None
    return cube.copy(
        deep=False, data=cube.variable.where(kept.isel(model=rows)).transpose(*cube.dims).data
    )
