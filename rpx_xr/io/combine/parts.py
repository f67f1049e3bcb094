"""Bringing cubes, their selections and hand-built arrays to one shape, on shared axes."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import DIMS as CUBE_DIMS
from rpx_xr.cube.tasks import check_size as check_cube_size
from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol.labels import DEFAULT_LABELS, DESCRIPTIVE

RULE_DIMS = {name: ("task", dim) if dim else ("task",) for name, dim in DESCRIPTIVE.items()}

Axes = dict[str, pd.Index]


@dataclass(eq=False)
class Part:
    """One input, with every dimension of the result, in the result's order."""

    name: str
    labels: Axes
    values: np.ndarray
    coords: dict[str, xr.Variable]
    attrs: dict[Any, Any]
    # Which cells go into the result: those that have a value and were not replaced.
    cells: np.ndarray
    # Where each label lies in the result, once its axes are settled.
    positions: dict[str, np.ndarray] = field(default_factory=dict)

    def has_cells(self, *dims: str) -> np.ndarray:
        """Whether there is any cell, along `dims`, which are in the part's order."""
        others = tuple(axis for axis, dim in enumerate(self.labels) if dim not in dims)
        return np.asarray(self.cells.any(others))

    def place(self, dims: Sequence[Any]) -> tuple[np.ndarray, ...]:
        """The index of this part within an array along `dims` of the result."""
        return np.ix_(*(self.positions[dim] for dim in dims))

    def describe(self, dims: Sequence[Any], position: Sequence[int]) -> str:
        pairs = zip(dims, position, strict=True)
        return ", ".join(f"{dim} {str(self.labels[dim][index])!r}" for dim, index in pairs)

    def recorded(self, key: str, kind: type) -> Any:
        return recorded(self.name, self.attrs, key, kind)


def recorded(name: str, attributes: Mapping[Any, Any], key: str, kind: type) -> Any:
    """One of the provenance attributes, which a hand-built cube lacks."""
    try:
        value = json.loads(attributes[key]) if key in attributes else kind()
    except (TypeError, ValueError):
        value = None
    if not isinstance(value, kind):
        raise RpxError(
            f"The attribute {key!r} of {name} is not the JSON that read records there. "
            "Rename or remove it."
        )
    return value


def make_parts(named: Sequence[tuple[str, xr.DataArray]]) -> tuple[list[Part], Axes]:
    """The parts, and the union of their labels: phases and metrics as they first appear."""
    for name, cube in named:
        if not isinstance(cube, xr.DataArray):
            raise RpxError(
                f"{name} is a {type(cube).__name__}, but combine takes cubes: DataArrays. "
                'Files go through read(paths), and the cube of results is results["cube"]["value"].'
            )
    extra = dict.fromkeys(str(d) for _, cube in named for d in cube.dims if d not in CUBE_DIMS)
    dims = (*extra, *CUBE_DIMS)
    cubes = [(name, _with_dims(name, cube, dims)) for name, cube in named]
    axes = {}
    for dim in dims:
        indexes = [cube.get_index(dim) for _, cube in cubes]
        if dim in extra:
            axes[dim] = functools.reduce(pd.Index.union, indexes)
        else:
            labels = dict.fromkeys(label for index in indexes for label in index)
            axes[dim] = pd.Index(list(labels) if dim in CUBE_DIMS[3:] else sorted(labels), object)
    check_cube_size({dim: len(labels) for dim, labels in axes.items()})
    return [_part(name, cube) for name, cube in cubes], axes


def _with_dims(name: str, cube: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    """The cube along `dims`, which takes back the scalar coordinates that a selection leaves."""
    if cube.dtype.kind not in "iuf":
        raise RpxError(f"{name} holds values of type {cube.dtype}. A cube holds numbers.")
    for dim in dims:
        if dim in DEFAULT_LABELS and dim not in (*cube.dims, *cube.coords):
            cube = cube.assign_coords({dim: DEFAULT_LABELS[dim]})
        if dim not in cube.coords or cube[dim].dims not in ((), (dim,)):
            raise RpxError(
                f"{name} has no {dim!r} labels, which combine needs to align it with the others. "
                f"Give them with assign_coords({dim}=...)."
            )
        if dim not in cube.dims:
            cube = cube.expand_dims(dim)
        if dim in CUBE_DIMS and cube[dim].dtype.kind != "U":
            cube = cube.assign_coords({dim: cube[dim].variable.astype(str)})
        if (index := cube.get_index(dim)).has_duplicates:
            twice = listing(index[index.duplicated()].unique())
            raise RpxError(f"{name} has the {dim} {twice} more than once. Keep one of each.")
    return cube.transpose(*dims)


def _part(name: str, cube: xr.DataArray) -> Part:
    cube = cube.compute()
    labels = {str(dim): cube.get_index(dim) for dim in cube.dims}
    coords = {str(key): v.to_base_variable() for key, v in cube.coords.variables.items()}
    for key in RULE_DIMS.keys() & coords.keys():
        sizes = {dim: cube.sizes[dim] for dim in RULE_DIMS[key]}
        others = [dim for dim in coords[key].dims if dim not in sizes]
        first = coords[key].isel(dict.fromkeys(others, 0))
        if others and not coords[key].broadcast_equals(first):
            raise RpxError(
                f"In {name}, {key!r} varies along {listing(others)}, as when xr.concat has mixed "
                "protocols. Give combine the original cubes."
            )
        coords[key] = first.set_dims(sizes)
    cells = xr.Variable(cube.dims, ~np.isnan(cube.values))
    for order in {"phase_order", "metric_order"} & coords.keys():
        cells = cells & coords[order].notnull()
    return Part(name, labels, cube.values, coords, cube.attrs, cells.values)
