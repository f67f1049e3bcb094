"""The coordinates in which a cube describes itself, and what holds where it has none."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.seeds import first_rows, stack_seeds
from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol import MetricSpec, Protocol, Task, find_metric
from rpx_xr.protocol.labels import DEFAULT_LABELS

CORE = ("scene", "phase", "metric")
DIMS = ("model", "task", *CORE)


class Coordinate(NamedTuple):
    dim: str | None  # the dimension that it runs along beside `task`, if any
    default: float | bool | str  # it also sets the type
    in_results: bool = False  # whether an analysis copies it to its result


SCHEMA = {
    "phase_order": Coordinate("phase", np.nan, in_results=True),
    "phase_rare": Coordinate("phase", False),
    "metric_order": Coordinate("metric", np.nan, in_results=True),
    "best": Coordinate("metric", np.nan, in_results=True),
    "worst": Coordinate("metric", np.nan, in_results=True),
    "weight": Coordinate("metric", 1.0, in_results=True),
    "theoretical": Coordinate("metric", False),
    "direction": Coordinate("metric", np.nan, in_results=True),
    "log": Coordinate("metric", False, in_results=True),
    "scene_tier": Coordinate("scene", ""),
    "scene_cluster": Coordinate("scene", ""),
    "scene_in_task": Coordinate("scene", True),
    "phases_inferred": Coordinate(None, False),
    "baseline": Coordinate(None, ""),
    "relative_to": Coordinate(None, ""),
    "jedi_floor": Coordinate(None, Protocol.floor),
    "condition_warning": Coordinate(None, Protocol.condition_warning),
    "condition_limit": Coordinate(None, Protocol.condition_limit),
}
# What each coordinate holds at a label that the task does not use.
UNUSED = {name: each.default for name, each in SCHEMA.items()} | {
    "weight": np.nan,
    "scene_in_task": False,
}
# The coordinates along `task` alone that are a rule of the protocol, each with that rule's name.
RULES = {
    "baseline": "baseline",
    "relative_to": "relative_to",
    "jedi_floor": "floor",
    "condition_warning": "condition_warning",
    "condition_limit": "condition_limit",
}
SIGNS = {"higher": 1.0, "lower": -1.0, None: np.nan}
DIRECTIONS = {sign: direction for direction, sign in SIGNS.items() if direction}

Tables = dict[str, np.ndarray]


def describe(
    rules: Sequence[Task], phases: Sequence[str], metrics: Sequence[str]
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """The coordinates that follow from each task's rules, for a cube with these labels.

    The caller adds what only the records can tell: those along `scene`, and `phases_inferred`.
    """
    places = {
        dim: {label: place for place, label in enumerate(labels)}
        for dim, labels in (("phase", phases), ("metric", metrics))
    }
    tables = {
        name: np.full((len(rules), len(places[each.dim])), UNUSED[name])
        for name, each in SCHEMA.items()
        if each.dim in places
    }
    for task, task_rules in enumerate(rules):
        for order, phase in enumerate(task_rules.phases or ()):
            tables["phase_order"][task, places["phase"][phase]] = order
        for order, spec in enumerate(task_rules.metrics):
            for name, value in (_of_metric(spec) | {"metric_order": order}).items():
                tables[name][task, places["metric"][spec.name]] = value
    for name, rule in RULES.items():
        given = (getattr(task_rules, rule) for task_rules in rules)
        tables[name] = np.array([UNUSED[name] if value is None else value for value in given])
    return {name: (dims_of(name), table) for name, table in tables.items()}


def _of_metric(spec: MetricSpec) -> dict[str, Any]:
    return {
        "best": np.nan if spec.best is None else spec.best,
        "worst": np.nan if spec.worst is None else spec.worst,
        "weight": spec.weight,
        "theoretical": spec.theoretical,
        "direction": SIGNS[spec.direction],
        "log": spec.log,
    }


def dims_of(name: str) -> tuple[str, ...]:
    dim = SCHEMA[name].dim
    return ("task", dim) if dim else ("task",)


def in_order(order: np.ndarray) -> np.ndarray:
    """The places of the labels that a task uses, from its `phase_order` or `metric_order`."""
    return np.argsort(order, kind="stable")[: np.isfinite(order).sum()]


def is_selected(cube: xr.DataArray, dim: str) -> bool:
    """Whether selecting one label has left a dimension as a scalar coordinate."""
    return dim in cube.coords and cube.coords.variables[dim].ndim == 0


def with_core_dims(cube: object) -> xr.DataArray:
    """The cube with `scene`, `phase` and `metric` as dimensions, or an error if it is no cube."""
    if not isinstance(cube, xr.DataArray):
        raise RpxError(
            f"cube must be an xarray.DataArray, not {type(cube).__name__}. Make one with "
            "rpx_xr.read or rpx_xr.from_records; in results from analyze it is "
            "results['cube']['value']."
        )
    for dim in CORE:
        if is_selected(cube, dim):
            cube = cube.expand_dims(dim)
        if dim not in cube.dims:
            raise RpxError(
                f"The cube needs the dimensions scene, phase and metric, but has no {dim!r} among "
                f"{listing(cube.dims)}. Rename one with cube.rename, or add it with expand_dims."
            )
    for name, size in cube.sizes.items():
        if size == 0:
            raise RpxError(f"The cube is empty: its dimension {name!r} has no labels.")
    if cube.dtype.kind not in "fiu":
        raise RpxError(
            f"The cube must hold real numbers, not {cube.dtype}. Use cube.astype(float)."
        )
    return cube


def labels_of(cube: xr.DataArray | xr.Dataset, dim: str) -> np.ndarray:
    """A dimension's labels, or its positions if it has none."""
    if dim not in cube.coords:
        return np.arange(cube.sizes[dim])
    labels = np.atleast_1d(cube.coords.variables[dim].values)
    return np.array([str(label) for label in labels]) if labels.dtype == object else labels


def present(values: xr.Variable, *dims: str) -> xr.Variable:
    """Along `task` and `dims`: whether there is any value. Lazy if the values are."""
    kept = [dim for dim in values.dims if dim == "task" or dim in dims]
    reduced = tuple(axis for axis, dim in enumerate(values.dims) if dim not in kept)
    # If each label's first cell has a value, the others need not be read. That makes `means` 1.8
    # times as fast on 10 models × 50,000 scenes × 76 phases × 2 metrics (1.3 s against 2.3 s).
    first = values.data[tuple(slice(None if dim in kept else 1) for dim in values.dims)]
    cells = first if values.chunks is None and not np.isnan(first).any() else values.data
    return xr.Variable(kept, ~np.isnan(cells).all(axis=reduced))


def tables_of(cube: xr.DataArray) -> Tables:
    """Each coordinate of the schema as (task, its dimension or 1), with the defaults filled in.

    A cube without `phase_order` or `metric_order` uses those that have values. The values of a
    chunked cube are not looked at, so there it is all of them.
    """
    given = {name: each for name, each in cube.coords.variables.items() if name in SCHEMA}
    if ("best" in given) != ("worst" in given):
        raise RpxError("The cube needs both of the coordinates 'best' and 'worst', or neither.")
    defaults: dict[str, Any] = {name: each.default for name, each in SCHEMA.items()}
    if "best" not in given:
        names = map(str, labels_of(cube, "metric"))
        specs = [find_metric(name) or MetricSpec("?", best=None, worst=None) for name in names]
        known = list(map(_of_metric, specs))
        defaults |= {name: np.array([each[name] for each in known]) for name in known[0]}
    for dim in ("phase", "metric"):
        if f"{dim}_order" not in given:
            used = np.ones(cube.sizes[dim], dtype=bool)
            if cube.chunks is None:
                used = present(cube.variable, dim).transpose(..., dim).values
            if not used.any():
                raise RpxError("The cube has no values: every cell is NaN.")
            defaults[f"{dim}_order"] = np.where(used, used.cumsum(axis=-1) - 1, np.nan)

    tables = {name: _table(name, given.get(name), defaults[name], cube.sizes) for name in SCHEMA}
    if cube.chunks is None and not tables["scene_in_task"].all():
        seen = present(cube.variable, "scene").transpose(..., "scene").values
        tables["scene_in_task"] = tables["scene_in_task"] | seen
    _check_windows(tables, labels_of(cube, "metric"))
    by_window = np.sign(tables["best"] - tables["worst"])
    tables["direction"] = np.where(np.isnan(by_window), np.sign(tables["direction"]), by_window)
    return tables


def _table(
    name: str, variable: xr.Variable | None, default: Any, sizes: Mapping[Hashable, int]
) -> np.ndarray:
    """One coordinate as a (task, its dimension or 1) array, with the default where it has gaps."""
    expected = {dim: sizes.get(dim, 1) for dim in dims_of(name)}
    shape, kind = (*expected.values(), 1)[:2], type(SCHEMA[name].default)
    if variable is None:
        return np.broadcast_to(default, shape)
    others = {dim: size for dim, size in variable.sizes.items() if dim not in expected}
    if others or variable.dims != tuple(expected):
        variable = variable.to_base_variable().set_dims(others | expected)
    stack = variable.values.reshape(-1, *shape)
    values = _agreed(name, stack, list(others)) if others else stack[0]
    if values.dtype.kind not in "bU":
        values = np.where(pd.isna(values), default, values.astype(str) if kind is str else values)
    try:
        return values.astype(kind, copy=False)
    except (TypeError, ValueError) as error:
        raise RpxError(f"The cube's coordinate {name!r} must hold numbers.") from error


def _agreed(name: str, stack: np.ndarray, dims: list[Hashable]) -> np.ndarray:
    """The one value along axis 0, which `xr.concat` leaves when it joins cubes."""
    given = ~pd.isna(stack)
    if name in ("scene_in_task", "theoretical", "phase_rare", "phases_inferred"):
        return np.any(np.where(given, stack, False).astype(bool), axis=0)
    if stack.dtype.kind in "OU":
        given &= stack != ""
    first = np.take_along_axis(stack, given.argmax(axis=0)[None], axis=0)
    if (given & (stack != first)).any():
        raise RpxError(
            f"The cube's coordinate {name!r} varies by {' and '.join(map(str, dims))}, but every "
            "run of a task needs the same protocol. Read the records with one protocol, and join "
            "cubes with rpx_xr.combine. Keep `task` as a dimension of its own, not stacked."
        )
    return first[0]


def _check_windows(tables: Tables, metrics: np.ndarray) -> None:
    best, worst, weight = tables["best"], tables["worst"], tables["weight"]
    faults = {
        "has `best` equal to `worst`": best == worst,
        "has an infinite bound": np.isinf(best) | np.isinf(worst),
        "has one bound without the other": np.isnan(best) != np.isnan(worst),
        "has a negative or infinite weight": (weight < 0) | np.isinf(weight),
    }
    for fault, where in faults.items():
        if where.any():
            names = listing(metrics[where.any(axis=0)])
            raise RpxError(f"Metric {names} {fault}. Correct the cube's coordinates.")


def completed(cube: object) -> xr.DataArray:
    """A selection, a hand-built or an older cube, in memory, with every dimension and coordinate.

    Dimensions of the user's own come first, and seeds are stacked along `model`.
    """
    whole = with_core_dims(cube).compute()
    for dim, label in DEFAULT_LABELS.items():
        if dim not in whole.dims:
            whole = whole.expand_dims(dim if is_selected(whole, dim) else {dim: [label]})
    whole = stack_seeds(whole)
    tables = tables_of(whole)
    unused = np.isnan(tables["metric_order"])
    for name, each in SCHEMA.items():
        if each.dim == "metric":
            tables[name] = np.where(unused, UNUSED[name], tables[name])
    coords = {
        name: (dims_of(name), (table if SCHEMA[name].dim else table[:, 0]).copy())
        for name, table in tables.items()
    }
    return whole.transpose(..., *DIMS).assign_coords(coords)


def mark_rare_phases(cube: xr.DataArray) -> xr.DataArray:
    """Set `phase_rare` of a completed cube: the inferred phases that under half the models have.

    One odd entry must not make every other run incomplete. A task keeps its phases if that would
    leave it none.
    """
    by_row = present(cube.variable, "model", "phase").transpose("task", "model", "phase").values
    has_phase = np.logical_or.reduceat(by_row, first_rows(cube), axis=1)  # in any of its seeds
    n_models = has_phase.any(axis=2).sum(axis=1, keepdims=True)
    is_usual = 2 * has_phase.sum(axis=1) >= n_models
    rare = ~is_usual & cube["phase_order"].notnull().values
    rare &= cube["phases_inferred"].values[:, None] & is_usual.any(axis=1, keepdims=True)
    return cube.assign_coords(phase_rare=(dims_of("phase_rare"), rare))
