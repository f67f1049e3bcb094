"""`combine`: the cells of several cubes, on shared axes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, listing
from rpx_xr.records.combine import rules
from rpx_xr.records.combine.origins import merge_attributes, runs_of
from rpx_xr.records.combine.parts import CUBE_DIMS, RULE_DIMS, Axes, Part, make_parts, shared_axes
from rpx_xr.records.limits import check_cube_size

_BY_SCENE = ("task", "scene")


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
    parts, unlabelled = make_parts(named)
    axes = shared_axes(parts)
    check_cube_size({dim: len(labels) for dim, labels in axes.items()})

    used = {dim: rules.usage(parts, dim) for dim in ("phase", "metric")}
    coords: dict[str, Any] = {}
    for dim, usage in used.items():
        merged = rules.merge_order(usage, dim)
        in_use = [label for task in axes["task"] for label in merged.get(task, ())]
        axes[dim] = pd.Index(list(dict.fromkeys([*in_use, *axes[dim]])), dtype=object)
        name = f"{dim}_order"
        order = rules.order_array(merged, axes, dim)
        coords[name] = xr.Variable(RULE_DIMS[name], order, rules.coordinate_attributes(name, parts))
    metric_order = coords["metric_order"].values
    coords |= rules.merge_scoring(parts, axes, metric_order, used["metric"])

    runs_before = [runs_of(part) for part in parts]
    scenes_before = [part.has_cells(*_BY_SCENE) for part in parts]
    if replace:
        _drop_replaced_runs(parts, axes)
    replaced = [before - runs_of(part) for before, part in zip(runs_before, parts, strict=True)]
    attributes = merge_attributes(parts, replaced)
    scene_coords, orphans = _merge_scenes(parts, axes, scenes_before)
    coords |= scene_coords | _merge_user_coordinates(parts, axes)

    values = _lay_cells(parts, axes)
    _check_vectors(values, axes, metric_order, used["metric"])
    for dim in [dim for dim in axes if dim not in unlabelled]:
        labels = np.array(axes[dim].tolist(), str) if dim in CUBE_DIMS else axes[dim]
        own = next((cube[dim].attrs for _, cube in named if dim in cube.coords), {})
        coords[dim] = xr.Variable(dim, labels, dict(own))
    cube = xr.DataArray(values, coords, list(axes), name="value", attrs=attributes)
    return cube.isel(scene=~orphans) if orphans.any() else cube


def _drop_replaced_runs(parts: Sequence[Part], axes: Axes) -> None:
    run_dims = list(axes)[:-3]
    taken = np.zeros([len(axes[dim]) for dim in run_dims], bool)
    for part in reversed(parts):
        place = part.place(axes, run_dims)
        part.cells[taken[place]] = False
        taken[place] |= part.has_cells(*run_dims)


def _merge_scenes(
    parts: Sequence[Part], axes: Axes, scenes_before: Sequence[np.ndarray]
) -> tuple[dict[str, xr.Variable], np.ndarray]:
    """The coordinates of the scenes, and the scenes that only replaced runs had."""
    shape = [len(axes[dim]) for dim in _BY_SCENE]
    in_task, left_behind = np.zeros(shape, bool), np.zeros(shape, bool)
    speaks_for = {}
    for part, before in zip(parts, scenes_before, strict=True):
        now = part.has_cells(*_BY_SCENE)
        speaks_for[id(part)] = now | ~before
        # A selection of models remembers the other models' scenes, which fix its draws.
        listed = part.coords["scene_in_task"].values == 1 if "scene_in_task" in part.coords else now
        place = part.place(axes, _BY_SCENE)
        in_task[place] |= now | (listed & ~before)
        left_behind[place] |= before & ~now

    coords = {}
    for name in ("scene_tier", "scene_cluster"):
        merged = rules.merge_coordinate(
            name,
            parts,
            axes,
            xr.Variable(_BY_SCENE, np.full(shape, "", object)),
            lambda part, given: speaks_for[id(part)] & rules.is_given(given),
            f"A scene has one {name.removeprefix('scene_')} in a task. Correct the records.",
        )
        coords[name] = merged.astype(str)
    attributes = rules.coordinate_attributes("scene_in_task", parts)
    coords["scene_in_task"] = xr.Variable(_BY_SCENE, in_task, attributes)
    return coords, left_behind.any(axis=0) & ~in_task.any(axis=0)


def _merge_user_coordinates(parts: Sequence[Part], axes: Axes) -> dict[str, xr.Variable]:
    coords = {}
    for name in dict.fromkeys(key for part in parts for key in part.coords if key not in RULE_DIMS):
        variables = [part.coords[name] for part in parts if name in part.coords]
        dims = [dim for dim in axes if any(dim in variable.dims for variable in variables)]
        is_text = any(variable.dtype.kind in "OUT" for variable in variables)
        dtype = np.dtype(object) if is_text else np.result_type(*(v.dtype for v in variables))
        blank = "" if is_text else np.array("NaT", dtype) if dtype.kind in "mM" else np.nan
        start = np.full(
            [len(axes[dim]) for dim in dims], blank, None if dtype.kind in "mM" else object
        )
        merged = rules.merge_coordinate(
            name,
            parts,
            axes,
            xr.Variable(dims, start),
            lambda part, given, dims=dims: part.has_cells(*dims) & rules.is_given(given),  # type: ignore[misc]
            f"Correct it, or remove it with drop_vars({name!r}).",
        )
        has_gaps = dtype.kind in "biu" and bool(merged.isnull().any())
        coords[name] = merged.astype(float if has_gaps else dtype)
    return coords


def _lay_cells(parts: Sequence[Part], axes: Axes) -> np.ndarray:
    dims = list(axes)
    values = np.full([len(labels) for labels in axes.values()], np.nan)
    for part in parts:
        place = part.place(axes, dims)
        held = values[place]
        clashes = part.cells & ~np.isnan(held)
        if clashes.any():
            raise _repeated_cell(parts, part, clashes)
        np.copyto(held, part.values, where=part.cells)
        values[place] = held
    return values


def _repeated_cell(parts: Sequence[Part], later: Part, clashes: np.ndarray) -> RpxError:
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
        "replace=True (--replace). To keep both, give the models different names."
    )


def _check_vectors(values: np.ndarray, axes: Axes, order: np.ndarray, used: rules.Usage) -> None:
    """Refuse differing metrics for a task, unless they complete one another in every run."""
    for number, task in enumerate(axes["task"]):
        users = used.get(task, [])
        vectors = {frozenset(positions): (part, positions) for part, positions in reversed(users)}
        if len(vectors) < 2:
            continue
        in_task = values[..., number, :, :, :][..., ~np.isnan(order[number])]
        has_metric = ~np.isnan(in_task).all(axis=(-3, -2))
        if (has_metric.any(axis=-1) != has_metric.all(axis=-1)).any():
            shown = "; ".join(f"{p.name} has {listing(m)}" for p, m in reversed(vectors.values()))
            raise RpxError(
                f"Conflicting protocols: the metrics of task {task!r} differ: {shown}. "
                + rules.SAME_PROTOCOL
            )
