"""One cube from several parts along the same dimensions.

`xr.merge` joins their coordinates, and refuses a conflict. The cells are put in place here, since
a cell may be given only once, and since a model that has seeds is more than one row.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import DIMS, SCHEMA, UNUSED, dims_of, mark_rare_phases, present
from rpx_xr.cube.seeds import SEED_LABEL, first_rows, seed_order
from rpx_xr.cube.tasks import check_size, model_coords, trainings_of
from rpx_xr.errors import RpxError
from rpx_xr.io.combine.orders import SAME_PROTOCOL, ordered
from rpx_xr.io.combine.sources import Parts, Source
from rpx_xr.io.records.labels import label_array

# These coordinates follow from all the cells together, so the parts' own are not merged.
_DERIVED = ("phase_order", "metric_order", "phase_rare", "phases_inferred", SEED_LABEL)
Training = tuple[str, str]  # a model and a seed


def merged(parts: Parts) -> xr.DataArray:
    cell_dims = parts[0][1].dims
    variants: dict[Any, list[xr.Variable]] = {}  # each coordinate, from every part that has it
    for _, cube in parts:
        for name, variable in cube.coords.variables.items():
            variants.setdefault(name, []).append(variable)
    coord_dims = {
        name: _joint_dims(variables, len(parts))
        for name, variables in variants.items()
        if name not in (*cell_dims, *_DERIVED)
    }
    stated, fallbacks = zip(*(_statements(*part, coord_dims) for part in parts), strict=True)
    known = _agreed(stated)

    axes: dict[Any, pd.Index] = {dim: known.indexes[dim].sort_values() for dim in cell_dims[:-2]}
    is_in_a_task = (known.variables["scene_in_task"].values == 1).any(axis=0)
    axes["scene"] = known.indexes["scene"][is_in_a_task].sort_values()
    coords: dict[Any, Any] = {}
    for dim in ("phase", "metric"):
        axes[dim], derived = ordered(parts, axes["task"], dim)
        coords |= derived

    known = known.reindex(axes)
    for fallback in filter(None, fallbacks):
        known = known.combine_first(fallback.reindex(axes)).reindex(axes)
    for name, dims in coord_dims.items():
        coords[name] = (dims, _filled(known, name, variants[name]), variants[name][0].attrs)
    for dim, axis in axes.items():
        coords[dim] = (dim, label_array(axis) if dim in DIMS else axis, variants[dim][0].attrs)

    trainings = _trainings(parts)
    models, seeds = map(list, zip(*trainings, strict=True))
    outline = xr.Dataset(coords=coords)
    if any(seeds):
        outline = outline.isel(model=axes["model"].get_indexer(models))
        outline = outline.assign_coords({SEED_LABEL: ("model", seeds)})
    cells = _cells(parts, axes | {"model": pd.Index(trainings, tupleize_cols=False)})
    return mark_rare_phases(xr.DataArray(cells, outline.coords, name="value"))


# Cells


def _trainings(parts: Parts) -> list[Training]:
    """The rows of the result. A model that has no cell keeps one, but a seed does not."""
    filled: set[Training] = set()
    models: set[str] = set()
    for _, cube in parts:
        has_cell = present(cube.variable, "model").any("task").values
        filled.update(itertools.compress(trainings_of(cube), has_cell))
        models.update(cube.indexes["model"])
    empty = {(model, "") for model in models - {model for model, _ in filled}}
    return sorted(filled | empty, key=lambda training: (training[0], seed_order(training[1])))


def _cells(parts: Parts, axes: Mapping[Any, pd.Index]) -> xr.Variable:
    """Every part's cells along these axes, of which `model` holds trainings."""
    sizes = {dim: len(axes[dim]) for dim in parts[0][1].dims}
    check_size(sizes)
    cells = xr.Variable(tuple(sizes), np.full(tuple(sizes.values()), np.nan))
    for number, (source, cube) in enumerate(parts):
        values, places = _placed(cube, axes)
        if number:
            earlier = cells.isel(places).values
            if (is_twice := ~np.isnan(earlier) & ~np.isnan(values)).any():
                first = np.unravel_index(is_twice.argmax(), is_twice.shape)
                cell = {dim: axes[dim][places[dim]][i] for dim, i in zip(sizes, first, strict=True)}
                raise _given_twice(cell, parts[:number], source)
            values = np.fmax(earlier, values)  # whichever of them is not NaN
        cells[places] = values
    return cells


def _placed(cube: xr.DataArray, axes: Mapping[Any, pd.Index]) -> tuple[np.ndarray, dict[Any, Any]]:
    """A part's values at the labels that the axes have, and their places along each axis."""
    values = cube.variable
    is_unused = cube["metric_order"].variable.isnull() | cube["phase_order"].variable.isnull()
    if is_unused.any():
        values = values.where(~is_unused)
    places: dict[Any, Any] = {}
    for dim in cube.dims:
        is_rows = dim == "model"
        labels = pd.Index(trainings_of(cube), tupleize_cols=False) if is_rows else cube.indexes[dim]
        found = axes[dim].get_indexer(labels)
        if (found < 0).any():
            values, found = values.isel({dim: found >= 0}), found[found >= 0]
        places[dim] = found
    return values.values, places


def _given_twice(cell: Mapping[Any, Any], earlier: Parts, source: Source) -> RpxError:
    axes = {dim: pd.Index([label], tupleize_cols=False) for dim, label in cell.items()}
    first = next(other for other, cube in earlier if (~np.isnan(_placed(cube, axes)[0])).any())
    model, seed = cell["model"]
    *run, scene, phase, _ = (f"{d} {str(x)!r}" for d, x in {**cell, "model": model}.items())
    if seed:
        run.append(f"seed {seed!r}")
        remedy = "seed, pass replace=True / --replace. If it is another training, relabel its seed."
    else:
        remedy = (
            "run, pass replace=True / --replace. To keep both, give the models different names or, "
            "if they are two trainings of one model, give the new rows a seed."
        )
    return RpxError(
        f"The run of {', '.join(run)} is already in {first.name}, and {source.name} has it again: "
        f"both have the cell of {scene}, {phase}. To replace the earlier {remedy}"
    )


# Coordinates


def _joint_dims(variants: Sequence[xr.Variable], n_parts: int) -> tuple[Any, ...]:
    """A coordinate's in the result. A scalar that differs between cubes describes their models."""
    dims = max((variable.dims for variable in variants), key=len)
    is_constant = not dims and len(variants) == n_parts and all(map(variants[0].equals, variants))
    return dims if dims or is_constant else ("model",)


def _statements(
    source: Source, cube: xr.DataArray, coord_dims: Mapping[Any, Sequence[Any]]
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """What a part's coordinates say, with NaN for nothing, and what holds only if no other does.

    The second is the defaults that it was completed with.
    """
    outline = model_coords(cube)
    coords = outline.coords.variables
    in_task, has_metric = coords["scene_in_task"].values, coords["metric_order"].notnull().values
    stated: dict[Any, Any] = {}
    fallbacks: dict[Any, Any] = {}
    for name in filter(coords.__contains__, coord_dims):
        variable = coords[name]
        if name not in SCHEMA:
            stated[name] = _users_statement(cube, variable, coord_dims[name], outline.sizes)
            continue
        values, is_text = variable.values, variable.dtype.kind in "OUT"
        if is_text or name in ("theoretical", "scene_in_task"):
            is_set = values != UNUSED[name]
        else:
            is_set = has_metric if "metric" in variable.dims else np.True_
        if name in ("best", "worst"):  # That a metric has no bounds is a statement too.
            values = np.nan_to_num(values, nan=np.inf)
        if not is_set.any() and name != "scene_in_task":
            continue
        values = np.where(is_set, values.astype(object if is_text else float), np.nan)
        if "scene" in variable.dims and (is_set & ~in_task).any():
            fallbacks[name] = variable.dims, values  # Only a replaced run had some of these scenes.
            values = np.where(in_task, values, np.nan)
        is_stated = name in source.stated or name == "scene_in_task"
        (stated if is_stated else fallbacks)[name] = variable.dims, values
    labels = xr.Coordinates(
        {dim: coords[dim] for dim in cube.dims}, {dim: outline.xindexes[dim] for dim in cube.dims}
    )
    fallback = xr.Dataset(fallbacks, labels) if fallbacks else None
    return xr.Dataset(stated, labels, {"name": source.name}), fallback


def _users_statement(
    cube: xr.DataArray, variable: xr.Variable, dims: Sequence[Any], sizes: Mapping[Any, int]
) -> xr.Variable:
    """A coordinate that the user added holds only for the labels at which the cube has a cell."""
    values = variable.to_base_variable().set_dims({dim: sizes[dim] for dim in dims})
    has_cell = cube.variable.notnull().any(set(cube.dims) - set(values.dims))
    if "model" in has_cell.dims:
        axis = has_cell.get_axis_num("model")
        in_any_seed = np.logical_or.reduceat(has_cell.values, first_rows(cube), axis)
        has_cell = xr.Variable(has_cell.dims, in_any_seed)
    return values.where(has_cell & (values != ""))


def _agreed(statements: Sequence[xr.Dataset]) -> xr.Dataset:
    """`xr.merge`, in halves, since it pads everything that it is given to the result's size."""
    if len(statements) == 1:
        return statements[0]
    middle = len(statements) // 2
    halves = _agreed(statements[:middle]), _agreed(statements[middle:])
    try:
        return xr.merge(halves, compat="no_conflicts", join="outer")
    except xr.MergeError:
        raise _conflict(statements, *xr.align(*halves, join="inner")) from None


def _conflict(statements: Sequence[xr.Dataset], first: xr.Dataset, second: xr.Dataset) -> RpxError:
    """Where the two halves of `statements` disagree, which `xr.merge` does not say."""
    for name in filter(second.__contains__, first):
        a, b = xr.broadcast(first[name], second[name])
        if (differs := a.notnull() & b.notnull() & (a != b)).any():
            break
    indices = np.unravel_index(differs.values.argmax(), differs.shape)
    labels = {dim: [a.indexes[dim][index]] for dim, index in zip(a.dims, indices, strict=True)}
    place = ", ".join(f"{dim} {str(label)!r}" for dim, (label,) in labels.items())
    one, *_, other = (
        statement.attrs["name"]
        for statement in statements
        if name in statement and statement.reindex(labels)[name].count()
    )
    if name not in SCHEMA:
        remedy = f"Correct it, drop it, or make it a dimension: expand_dims({name!r})."
    elif "scene" in labels:
        remedy = "A scene has only one in a task. Correct the records."
    else:
        remedy = f"Their protocols differ. {SAME_PROTOCOL}"
    shown = ["none" if v == np.inf else repr(v) for v in (a[indices].item(), b[indices].item())]
    return RpxError(
        f"Conflicting {name!r} for {place}: {one} has {shown[0]} and {other} has {shown[1]}. "
        + remedy
    )


def _filled(known: xr.Dataset, name: Any, variants: Sequence[xr.Variable]) -> np.ndarray:
    """A merged coordinate in its first type again, with what stands for nothing in its gaps."""
    if name not in known:
        return np.full([known.sizes[dim] for dim in dims_of(name)], UNUSED[name])
    values = known.variables[name].values
    gaps = pd.isna(values)
    if name in ("best", "worst"):
        gaps |= np.isinf(values)
    elif name in ("scene_tier", "scene_cluster"):
        gaps |= np.isnan(known.variables["scene_in_task"].values)
    if name in SCHEMA:
        return np.where(gaps, UNUSED[name], values).astype(type(UNUSED[name]))
    if any(variable.dtype.kind in "OUT" for variable in variants):
        return np.where(gaps, "", values).astype(str)
    return values if gaps.any() else values.astype(np.result_type(*(v.dtype for v in variants)))
