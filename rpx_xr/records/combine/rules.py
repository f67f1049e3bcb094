"""Merging what cubes say about their tasks: phases, metrics, windows, tiers and clusters."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol import Protocol, find_metric
from rpx_xr.records.combine.parts import RULE_DIMS, Axes, Part

SAME_PROTOCOL = "Read them with the same protocol and options."

# For each task, the labels that each part uses, with their positions and in their order.
Usage = dict[str, list[tuple[Part, dict[str, float]]]]


def usage(parts: Sequence[Part], dim: str) -> Usage:
    """The phases or metrics in use. Without an order, they are those that have a cell."""
    used: Usage = {}
    for part in parts:
        labels = part.labels[dim]
        if f"{dim}_order" in part.coords:
            order = part.coords[f"{dim}_order"].values.astype(float)
        else:
            has_cells = part.has_cells("task", dim)
            order = np.where(has_cells, has_cells.cumsum(axis=1) - 1.0, np.nan)
        for task, row in zip(part.labels["task"], order, strict=True):
            positions = {labels[i]: row[i] for i in np.argsort(row) if not np.isnan(row[i])}
            if positions:
                used.setdefault(task, []).append((part, positions))
    return used


def merge_order(used: Usage, dim: str) -> dict[str, dict[str, float]]:
    """Each task's positions. Phases keep the order that every part gave them."""
    merged = {}
    for task, users in used.items():
        pairs = dict.fromkeys(pair for _, positions in users for pair in positions.items())
        labels = dict(pairs.keys())
        if len(pairs) == len(labels) == len(set(labels.values())):
            merged[task] = dict(sorted(pairs, key=lambda pair: pair[1]))
        else:
            order = _phase_sequence(task, users, list(labels)) if dim == "phase" else labels
            merged[task] = {label: float(position) for position, label in enumerate(order)}
    return merged


def _phase_sequence(
    task: str, users: list[tuple[Part, dict[str, float]]], phases: list[str]
) -> list[str]:
    """The order that agrees with every part. Where they leave it open, it is that of reading."""
    numbers = pd.to_numeric(phases, errors="coerce")
    rank = dict(
        zip(phases, range(len(phases)) if np.isnan(numbers).any() else numbers, strict=True)
    )
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(phases, ()))
    for _, positions in users:
        for earlier, later in itertools.pairwise(positions):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        orders = {tuple(positions): part.name for part, positions in reversed(users)}
        shown = "; ".join(
            f"{name} has {listing(order)}" for order, name in reversed(orders.items())
        )
        raise RpxError(
            f"The phases of task {task!r} are in conflicting orders: {shown}. "
            "Read them with the same protocol, or the same phases=[...]."
        ) from None
    sequence: list[str] = []
    ready: list[tuple[float, str]] = []
    while sorter.is_active():
        for phase in sorter.get_ready():
            heapq.heappush(ready, (rank[phase], phase))
        sequence.append(heapq.heappop(ready)[1])
        sorter.done(sequence[-1])
    return sequence


def order_array(merged: dict[str, dict[str, float]], axes: Axes, dim: str) -> np.ndarray:
    rows = [
        [merged.get(task, {}).get(label, np.nan) for label in axes[dim]] for task in axes["task"]
    ]
    return np.array(rows, float).reshape(len(axes["task"]), len(axes[dim]))


def merge_coordinate(
    name: str,
    parts: Sequence[Part],
    axes: Axes,
    start: xr.Variable,
    stated: Callable[[Part, np.ndarray], np.ndarray],
    remedy: str | None,
) -> xr.Variable:
    """Lay what each part has `stated` over `start`, refusing two parts that disagree.

    Without a `remedy` the disagreement is harmless, and the first part's value stands.
    """
    dims = start.dims
    merged = start.values.copy()
    owners = np.full(merged.shape, -1)
    for number, part in enumerate(parts):
        if name not in part.coords:
            continue
        given = part.coords[name].set_dims({dim: len(part.labels[str(dim)]) for dim in dims}).values
        place = part.place(axes, dims)
        held, owner, is_stated = np.asarray(merged[place]), owners[place], stated(part, given)
        differs = (given != held) & ~(pd.isna(given) & pd.isna(held))
        clashes = np.argwhere(is_stated & (owner >= 0) & differs)
        if len(clashes) and remedy:
            at = tuple(clashes[0])
            raise RpxError(
                f"Conflicting {name!r} for {part.describe(dims, at) or 'the cube'}: "
                f"{parts[owner[at]].name} has {_shown(held[at])} and {part.name} has "
                f"{_shown(given[at])}. {remedy}"
            )
        is_new = is_stated & (owner < 0)
        merged[place] = np.where(is_new, given, held)
        owners[place] = np.where(is_new, number, owner)
    return xr.Variable(dims, merged, coordinate_attributes(name, parts))


def coordinate_attributes(name: str, parts: Sequence[Part]) -> dict[Any, Any]:
    return next((dict(part.coords[name].attrs) for part in parts if name in part.coords), {})


def merge_scoring(
    parts: Sequence[Part], axes: Axes, metric_order: np.ndarray, used: Usage
) -> dict[str, xr.Variable]:
    """Windows, weights and limits. What no part states comes from the catalogue and defaults."""
    uses: dict[int, np.ndarray] = {}
    for part in parts:
        own = {t: p for t in part.labels["task"] for user, p in used.get(t, ()) if user is part}
        uses[id(part)] = ~np.isnan(order_array(own, part.labels, "metric"))

    specs = [find_metric(metric) for metric in axes["metric"]]
    in_use = ~np.isnan(metric_order)

    def catalogued(key: str) -> np.ndarray:
        return np.array([spec and getattr(spec, key) for spec in specs], float)

    starts = {
        "best": np.where(in_use, catalogued("best"), np.nan),
        "worst": np.where(in_use, catalogued("worst"), np.nan),
        "weight": np.where(in_use, 1.0, np.nan),
        "theoretical": np.zeros(in_use.shape, bool),
    }
    coords = {
        name: merge_coordinate(
            name,
            parts,
            axes,
            xr.Variable(RULE_DIMS[name], start),
            lambda part, _: uses[id(part)],
            None if name == "theoretical" else f"Their protocols differ. {SAME_PROTOCOL}",
        )
        for name, start in starts.items()
    }
    for name in ("jedi_floor", "condition_warning", "condition_limit"):
        default = getattr(Protocol, name.removeprefix("jedi_"))
        coords[name] = merge_coordinate(
            name,
            parts,
            axes,
            xr.Variable("task", np.full(len(axes["task"]), default)),
            lambda _, given: pd.notna(given),
            f"Their protocols differ. {SAME_PROTOCOL}",
        )
    return coords


def is_given(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.notna(values) & (values.astype(object) != ""))


def _shown(value: Any) -> str:
    return "none" if pd.isna(value) else repr(np.asarray(value).item())
