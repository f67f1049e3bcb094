"""Bringing cubes, their selections and hand-built arrays to one shape, on shared axes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, listing

CUBE_DIMS = ("model", "task", "scene", "phase", "metric")
DEFAULT_LABELS = {"model": "custom", "task": "unspecified"}

RULE_DIMS = {
    "phase_order": ("task", "phase"),
    **dict.fromkeys(("metric_order", "best", "worst", "weight", "theoretical"), ("task", "metric")),
    **dict.fromkeys(("scene_tier", "scene_cluster", "scene_in_task"), ("task", "scene")),
    **dict.fromkeys(("jedi_floor", "condition_warning", "condition_limit"), ("task",)),
}

Axes = dict[str, pd.Index]


@dataclass
class Part:
    """One input, with every dimension of the result, in the result's order."""

    name: str
    labels: Axes
    values: np.ndarray
    coords: dict[str, xr.Variable]
    attrs: dict[Any, Any]
    # Which cells go into the result: those that have a value and were not replaced.
    cells: np.ndarray

    def has_cells(self, *dims: str) -> np.ndarray:
        """Whether there is any cell, along `dims`, which are in the part's order."""
        return self.cells.any(tuple(i for i, dim in enumerate(self.labels) if dim not in dims))

    def place(self, axes: Axes, dims: Sequence[Any]) -> tuple[np.ndarray, ...]:
        """The index of this part within an array along `dims` of the result."""
        return np.ix_(*(axes[dim].get_indexer(self.labels[dim]) for dim in dims))

    def describe(self, dims: Sequence[Any], position: Sequence[int]) -> str:
        pairs = zip(dims, position, strict=True)
        return ", ".join(f"{dim} {str(self.labels[dim][index])!r}" for dim, index in pairs)


def make_parts(named: Sequence[tuple[str, xr.DataArray]]) -> tuple[list[Part], list[str]]:
    """The parts, and those of their dimensions that have no labels."""
    for name, cube in named:
        _check(name, cube)
    cubes = _spread_scalars([_with_cube_dims(name, cube) for name, cube in named])
    extra = list(dict.fromkeys(str(d) for cube in cubes for d in cube.dims if d not in CUBE_DIMS))
    names = [name for name, _ in named]
    cubes = [_with_dims(name, cube, extra) for name, cube in zip(names, cubes, strict=True)]
    unlabelled = [dim for dim in extra if any(dim not in cube.coords for cube in cubes)]
    for dim in unlabelled:
        if len({(cube.sizes[dim], dim in cube.coords) for cube in cubes}) > 1:
            raise RpxError(
                f"The dimension {dim!r} differs between the cubes and lacks the labels to align it "
                f"by. Give it labels in each cube, with assign_coords({dim}=...)."
            )
    dims = (*extra, *CUBE_DIMS)
    return [_part(name, cube, dims) for name, cube in zip(names, cubes, strict=True)], unlabelled


def shared_axes(parts: Sequence[Part]) -> Axes:
    """The union of the parts' labels: sorted, but phases and metrics as they first appear."""
    axes = {}
    for dim in parts[0].labels:
        indexes = [part.labels[dim] for part in parts]
        if dim not in CUBE_DIMS:
            axes[dim] = functools.reduce(pd.Index.union, indexes)
            continue
        labels = dict.fromkeys(label for index in indexes for label in index)
        axes[dim] = pd.Index(list(labels) if dim in CUBE_DIMS[3:] else sorted(labels), dtype=object)
    return axes


def _check(name: str, cube: object) -> None:
    if not isinstance(cube, xr.DataArray):
        raise RpxError(
            f"combine takes cubes, which are DataArrays, but {name} is a {type(cube).__name__}. "
            'Files go through read(paths), and the cube of results is results["cube"]["value"].'
        )
    if cube.dtype.kind not in "iuf":
        raise RpxError(f"{name} holds values of type {cube.dtype}. A cube holds numbers.")
    for dim in CUBE_DIMS:
        needs_labels = dim in cube.dims or dim not in DEFAULT_LABELS
        if needs_labels and (dim not in cube.coords or cube[dim].dims not in ((), (dim,))):
            raise RpxError(
                f"{name} has no {dim!r} dimension with labels, which combine needs to align it "
                f"with the others. Give them with assign_coords({dim}=...)."
            )


def _with_cube_dims(name: str, cube: xr.DataArray) -> xr.DataArray:
    absent = {dim: label for dim, label in DEFAULT_LABELS.items() if dim not in cube.coords}
    return _with_dims(name, cube.assign_coords(absent) if absent else cube, CUBE_DIMS)


def _with_dims(name: str, cube: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    """Turn the scalar coordinates that a selection leaves back into dimensions."""
    absent = [dim for dim in dims if dim not in cube.dims]
    for dim in absent:
        if dim not in cube.coords or cube[dim].ndim:
            raise RpxError(
                f"{name} has no dimension {dim!r}, which another cube has. "
                f"Say where it belongs, with expand_dims({dim}=[label])."
            )
    return cube.expand_dims(absent) if absent else cube


def _spread_scalars(cubes: list[xr.DataArray]) -> list[xr.DataArray]:
    """Give a dimension to each of the user's scalar coordinates that differs between cubes.

    One that has a single value for each model, such as its size, lies along `model`. Any other,
    such as a seed, becomes a dimension of its own.
    """
    names = dict.fromkeys(name for cube in cubes for name in cube.coords if name not in RULE_DIMS)
    for name in names:
        having = [cube for cube in cubes if name in cube.coords]
        if any(cube.coords[name].ndim for cube in having) or any(name in c.dims for c in cubes):
            continue
        scalars = [cube.coords[name].item() for cube in having]
        if len(having) == len(cubes) and len(set(scalars)) == 1:
            continue
        pairs = {
            (model, scalar)
            for cube, scalar in zip(having, scalars, strict=True)
            for model in cube["model"].values
        }
        by_model = len(pairs) == len(dict(pairs))
        cubes = [_spread(cube, name, by_model) if name in cube.coords else cube for cube in cubes]
    return cubes


def _spread(cube: xr.DataArray, name: Any, by_model: bool) -> xr.DataArray:
    if not by_model:
        return cube.expand_dims(name)
    return cube.assign_coords({name: cube[name].variable.set_dims({"model": cube.sizes["model"]})})


def _part(name: str, cube: xr.DataArray, dims: tuple[str, ...]) -> Part:
    labels = {}
    for dim in dims:
        index = cube.get_index(dim)
        if dim in CUBE_DIMS:
            index = pd.Index([str(label) for label in index], dtype=object)
        if index.has_duplicates:
            twice = listing(index[index.duplicated()].unique())
            raise RpxError(f"{name} has the {dim} {twice} more than once. Keep one of each.")
        labels[dim] = index
    coords = {
        str(key): variable.to_base_variable().compute()
        for key, variable in cube.coords.variables.items()
        if key not in dims
    }
    for key in RULE_DIMS.keys() & coords.keys():
        sizes = {dim: cube.sizes[dim] for dim in RULE_DIMS[key]}
        coords[key] = _along(name, key, coords[key], sizes)
    values = cube.variable.transpose(*dims).to_numpy()
    cells = xr.Variable(dims, ~np.isnan(values))
    for order in {"phase_order", "metric_order"} & coords.keys():
        cells = cells & coords[order].notnull()
    return Part(name, labels, values, coords, dict(cube.attrs), cells.values)


def _along(name: str, key: str, variable: xr.Variable, sizes: dict[str, int]) -> xr.Variable:
    """A rule along exactly its own dimensions."""
    others = [dim for dim in variable.dims if dim not in sizes]
    first = variable.isel(dict.fromkeys(others, 0))
    if not variable.broadcast_equals(first):
        raise RpxError(
            f"In {name}, {key!r} varies along {listing(others)}, as when xr.concat has mixed "
            "protocols. Give combine the original cubes."
        )
    return first.set_dims(sizes)
