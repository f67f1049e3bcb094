"""What several cubes say about their labels, merged: orders, rules, tiers and users' own."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import CORE, SCHEMA, UNUSED, dims_of, present
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.combine.attributes import SAME_PROTOCOL
from rpx_xr.protocol.labels import RPX_PHASES
from rpx_xr.protocol.phases import number_in

# These follow from all the cells together.
_DERIVED = {"phase_order", "metric_order", "phase_rare", "phases_inferred"}


@dataclass(frozen=True, eq=False)
class InputCube:
    """A completed cube, and what was known of it before."""

    name: str
    cube: xr.DataArray
    stated: Collection[Any]  # The coordinates that it came with, and not by default.
    open_phases: Collection[str]  # The tasks whose phases nobody declared.
    fixes_order: bool  # Someone chose the phases' order, which otherwise is that of the first rows.


# The phases or metrics that each input has in a task, in their order and with their positions.
Orders = dict[InputCube, dict[str, float]]


def orders_by_task(inputs: Sequence[InputCube], dim: str) -> dict[str, Orders]:
    by_task: dict[str, Orders] = {}
    for each in inputs:
        coords = each.cube.coords.variables
        labels, rows = coords[dim].values.tolist(), coords[f"{dim}_order"].values
        for task, row in zip(coords["task"].values.tolist(), rows, strict=True):
            positions = {labels[at]: row[at] for at in np.argsort(row) if not np.isnan(row[at])}
            by_task.setdefault(task, {}).update({each: positions} if positions else {})
    return by_task


def open_tasks(inputs: Sequence[InputCube], by_task: Mapping[str, Orders]) -> dict[str, set[str]]:
    """The tasks whose phases no input declares, each with the phases that have a cell."""
    found: dict[str, set[str]] = {
        task: set()
        for task, orders in by_task.items()
        if {task in each.open_phases for each in orders if "phase_order" in each.stated} == {True}
    }
    for each in inputs if found else ():
        has, phases = present(each.cube.variable, "phase").values, each.cube["phase"].values
        for task, mask in zip(each.cube.indexes["task"], has, strict=True):
            found.get(task, set()).update(phases[mask].tolist())
    return found


def merged_order(
    task: str, orders: Orders, dim: str, with_cells: set[str] | None
) -> dict[str, float]:
    """The position of each label. Where phases are open, they are those `with_cells`."""
    stated = [own for each, own in orders.items() if f"{dim}_order" in each.stated]
    pairs = {pair for own in stated for pair in own.items()}
    labels = list(dict.fromkeys(label for own in (*stated, *orders.values()) for label in own))
    if with_cells and not with_cells <= set(RPX_PHASES):
        labels = [label for label in labels if label in with_cells]
    # They agree if they are selections of one cube.
    agree = len(pairs) == len(dict(pairs)) == len({position for _, position in pairs})
    if dim == "phase" and not agree and any(each.fixes_order for each in orders):
        raise _differing(task, orders, dim)
    if dim == "phase" and (with_cells or not agree) and None not in map(number_in, labels):
        labels.sort(key=float)
    elif agree and dict(pairs).keys() == set(labels):
        return dict(sorted(pairs, key=lambda pair: pair[1]))
    return {label: position for position, label in enumerate(labels)}


def check_complete(cube: xr.DataArray, task: str, orders: Orders, dim: str) -> None:
    """Refuse differing phases or metrics for a task, unless together they complete every run."""
    if len(set(map(frozenset, orders.values()))) > 1:
        own = cube.sel(task=task)
        has = own.notnull().any(set(CORE) - {dim}).isel({dim: own[f"{dim}_order"].notnull()})
        if (has.any(dim) != has.all(dim)).any():
            raise _differing(task, orders, dim)


def _differing(task: str, orders: Orders, dim: str) -> RpxError:
    first_to_have: dict[tuple[str, ...], str] = {}
    for each, own in orders.items():
        first_to_have.setdefault(tuple(own), each.name)
    shown = "; ".join(f"{name} has {listing(labels)}" for labels, name in first_to_have.items())
    return RpxError(
        f"Conflicting protocols: the {dim}s of task {task!r} differ: {shown}. {SAME_PROTOCOL}"
    )


def merged_coordinates(inputs: Sequence[InputCube], axes: Mapping[Any, pd.Index]) -> dict[Any, Any]:
    """The schema's coordinates that are not derived, and the user's own."""
    given: dict[Any, list[xr.Variable]] = {}
    for each in inputs:
        for name, variable in each.cube.coords.variables.items():
            if name not in (*axes, *_DERIVED):
                given.setdefault(name, []).append(variable)
    # A scalar of the user's that differs between cubes describes their models.
    of_models = {
        name
        for name, own in given.items()
        if not own[0].dims and (len(own) < len(inputs) or not all(map(own[0].equals, own)))
    }
    firm, weak = zip(*(_statements(each, given, of_models, axes) for each in inputs), strict=True)
    try:
        merged = xr.merge(firm, compat="no_conflicts", join="exact")
    except xr.MergeError:
        raise _conflict(inputs, firm, axes) from None
    for fallback in filter(len, weak):
        merged = merged.combine_first(fallback)

    coords = {}
    for name, own in given.items():
        dims = dims_of(name) if name in SCHEMA else merged.variables[name].dims
        values = np.full([len(axes[dim]) for dim in dims], np.nan)
        values = merged.variables[name].values if name in merged else values
        gaps = pd.isna(values)
        if name in ("best", "worst"):
            gaps |= np.isinf(values)
        elif name in ("scene_tier", "scene_cluster"):
            gaps |= np.isnan(merged.variables["scene_in_task"].values)
        if name in SCHEMA:
            values = np.where(gaps, UNUSED[name], values).astype(type(UNUSED[name]))
        elif any(variable.dtype.kind in "OUT" for variable in own):
            values = np.where(gaps, "", values).astype(str)
        elif not gaps.any():
            values = values.astype(np.result_type(*(variable.dtype for variable in own)))
        coords[name] = (dims, values, own[0].attrs)
    return coords


def _statements(
    each: InputCube, names: Iterable[Any], of_models: Collection[Any], axes: Mapping[Any, pd.Index]
) -> tuple[xr.Dataset, xr.Dataset]:
    """What an input says along `axes`, with NaN for nothing; and what holds if no other speaks."""
    cube, coords = each.cube, each.cube.coords.variables
    places = {dim: coords[dim].to_index().get_indexer(axis) for dim, axis in axes.items()}
    in_task = coords["scene_in_task"].values

    def said(variable: xr.Variable, speaks: Any) -> xr.Variable:
        kind = variable.dtype.kind
        values = variable.values.astype(
            object if kind in "OUT" else float if kind in "biu" else variable.dtype
        )
        gap = np.array("NaT", values.dtype) if kind in "mM" else np.nan
        # The place -1, of a label that it lacks, is a last row of gaps.
        padded = np.full([size + 1 for size in values.shape], gap, values.dtype)
        padded[tuple(map(slice, values.shape))] = np.where(speaks, values, gap)
        return xr.Variable(variable.dims, padded[np.ix_(*(places[d] for d in variable.dims))])

    firm: dict[Any, xr.Variable] = {}
    weak: dict[Any, xr.Variable] = {}
    for name in filter(coords.__contains__, names):
        variable = coords[name].to_base_variable()
        if name in of_models:
            variable = variable.set_dims({"model": cube.sizes["model"]})
        speaks: Any = variable.values != "" if variable.dtype.kind in "OUT" else True
        if name not in SCHEMA:
            others = [dim for dim in cube.dims if dim not in variable.dims]
            speaks &= cube.variable.notnull().any(others).transpose(*variable.dims).values
        elif name in ("theoretical", "scene_in_task"):
            speaks = variable.values
        elif "metric" in variable.dims:
            speaks = ~np.isnan(coords["metric_order"].values)
            # That a metric has no bounds is a statement too.
            variable = variable.fillna(np.inf) if name in ("best", "worst") else variable
        elif "scene" in variable.dims:
            if (speaks & ~in_task).any():  # Only a replaced run had these scenes.
                weak[name] = said(variable, speaks)
            speaks &= in_task
        if np.any(speaks) or name not in SCHEMA:
            is_firm = name in each.stated or name == "scene_in_task"
            (firm if is_firm else weak)[name] = said(variable, speaks)
    return xr.Dataset(firm), xr.Dataset(weak)


def _conflict(
    inputs: Sequence[InputCube], statements: Sequence[xr.Dataset], axes: Mapping[Any, pd.Index]
) -> RpxError:
    """Where two inputs disagree, which `xr.merge` does not say."""
    pairs = itertools.combinations(zip(inputs, statements, strict=True), 2)
    for (one, first), (other, second) in pairs:
        for name in filter(second.__contains__, first):
            a, b = xr.broadcast(first[name], second[name])
            for at in np.argwhere(((a != b) & a.notnull() & b.notnull()).values):
                values = [np.asarray(each.values[tuple(at)]).item() for each in (a, b)]
                shown = ["none" if value == np.inf else repr(value) for value in values]
                if name not in SCHEMA:
                    remedy = f"Correct it, drop it, or make it a dimension: expand_dims({name!r})."
                elif "scene" in a.dims:
                    remedy = "A scene has only one in a task. Correct the records."
                else:
                    remedy = f"Their protocols differ. {SAME_PROTOCOL}"
                return RpxError(
                    f"Conflicting {name!r} for {place(axes, a.dims, at)}: {one.name} has "
                    f"{shown[0]} and {other.name} has {shown[1]}. {remedy}"
                )
    raise AssertionError("xr.merge found a conflict")


def place(axes: Mapping[Any, pd.Index], dims: Sequence[Any], at: Iterable[int]) -> str:
    return ", ".join(f"{d} {str(axes[d][index])!r}" for d, index in zip(dims, at, strict=True))
