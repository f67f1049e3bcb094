"""`combine`: the cells of several cubes, on shared axes."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import DIMS as CUBE_DIMS
from rpx_xr.errors import RpxError
from rpx_xr.io.combine import coordinates, orders
from rpx_xr.io.combine.coordinates import BY_SCENE
from rpx_xr.io.combine.origins import merge_attributes, runs_of
from rpx_xr.io.combine.parts import Axes, Part, make_parts


def combine(cubes: Iterable[xr.DataArray], *, replace: bool = False) -> xr.DataArray:
    """Join cubes into the one that reading all their records at once would give.

    Cubes that disagree on a task's protocol, or on a scene's tier or cluster, are refused, and so
    is a cell that two of them hold. With `replace=True`, a run (a model on a task) in a later cube
    replaces the whole of that run in the earlier ones. Chunked cubes are computed, since their
    cells have to be checked.
    """
    if isinstance(cubes, xr.DataArray | xr.Dataset | xr.DataTree | str | dict) or not isinstance(
        cubes, Iterable
    ):
        raise RpxError(
            f"cubes must be a list of cubes, not a {type(cubes).__name__}. "
            "The call is combine([first, second])."
        )
    named = [(f"cubes[{number}]", cube) for number, cube in enumerate(cubes)]
    return combine_named(named, replace=replace)


def combine_named(named: Sequence[tuple[str, xr.DataArray]], *, replace: bool) -> xr.DataArray:
    """`combine`, with the name by which messages call each cube."""
    if not named:
        raise RpxError("cubes is empty. Give combine at least one cube.")
    if not isinstance(replace, bool | np.bool_):
        raise RpxError(f"replace must be True or False, not {replace!r}.")
    parts, axes = make_parts(named)

    rules = {}
    users = {dim: orders.users_by_task(parts, dim) for dim in ("phase", "metric")}
    for dim, by_task in users.items():
        order = orders.merged_order(by_task, axes, dim)
        axes[dim] = order.columns
        rules[f"{dim}_order"] = xr.Variable(("task", dim), order.to_numpy(copy=True))
    for part in parts:
        part.positions = {dim: axes[dim].get_indexer(part.labels[dim]) for dim in axes}
    rules |= coordinates.merge_scoring(parts, axes, rules["metric_order"].notnull().values)

    runs = {part: runs_of(part) for part in parts}
    scenes = {part: part.has_cells(*BY_SCENE) for part in parts}
    if replace:
        _drop_replaced_runs(parts, axes)
    emptied = {part: had & ~part.has_cells(*BY_SCENE) for part, had in scenes.items()}
    of_scenes, orphans = coordinates.merge_scenes(emptied, axes)
    labels = {
        dim: xr.Variable(dim, np.array(index.tolist(), str) if dim in CUBE_DIMS else index)
        for dim, index in axes.items()
    }
    coords = labels | rules | of_scenes | coordinates.merge_users_own(parts, axes)
    for name, variable in coords.items():
        variable.attrs = next((p.coords[name].attrs for p in parts if name in p.coords), {})

    values = _lay_cells(parts, axes)
    for dim, by_task in users.items():
        orders.check_complete(values, axes, by_task, dim)
    cube = xr.DataArray(values, coords, list(axes), name="value")
    cube.attrs = merge_attributes({part: had - runs_of(part) for part, had in runs.items()}, cube)
    return cube.isel(scene=~orphans) if orphans.any() else cube


def _drop_replaced_runs(parts: list[Part], axes: Axes) -> None:
    run_dims = list(axes)[:-3]
    taken = np.zeros([len(axes[dim]) for dim in run_dims], bool)
    for part in reversed(parts):
        place = part.place(run_dims)
        part.cells[taken[place]] = False
        taken[place] |= part.has_cells(*run_dims)


def _lay_cells(parts: list[Part], axes: Axes) -> np.ndarray:
    values = np.full([len(labels) for labels in axes.values()], np.nan)
    for part in parts:
        place = part.place(list(axes))
        held = values[place]
        clashes = part.cells & ~np.isnan(held)
        if clashes.any():
            raise _repeated_cell(parts, part, clashes)
        np.copyto(held, part.values, where=part.cells)
        values[place] = held
    return values


def _repeated_cell(parts: list[Part], later: Part, clashes: np.ndarray) -> RpxError:
    dims = list(later.labels)
    at = [int(index) for index in np.unravel_index(clashes.argmax(), clashes.shape)]
    labels = [later.labels[dim][index] for dim, index in zip(dims, at, strict=True)]

    def holds_it(part: Part) -> bool:
        found = [part.labels[d].get_indexer([x])[0] for d, x in zip(dims, labels, strict=True)]
        return min(found) >= 0 and part.cells[tuple(found)]

    earlier = next(filter(holds_it, parts))
    n_runs = int(clashes.any(axis=(-3, -2, -1)).sum())
    others = f" The same goes for {n_runs - 1:,} more of its runs." if n_runs > 1 else ""
    return RpxError(
        f"The run of {later.describe(dims[:-3], at[:-3])} is already in {earlier.name}, and "
        f"{later.name} has it again: both have the cell of "
        f"{later.describe(dims[-3:-1], at[-3:-1])}.{others} To replace the earlier run, pass "
        "replace=True / --replace. To keep both, give the models different names."
    )
