"""Merging each task's phases, or its metrics, and their order."""

import numpy as np
import pandas as pd

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.combine.parts import Axes, Part

SAME_PROTOCOL = "Read them with the same protocol and options."

# The labels that each part uses in a task, in their order and with their positions.
Users = dict[Part, dict[str, float]]


def own_order(part: Part, dim: str) -> np.ndarray:
    """(task, dim) positions. A hand-built cube uses the labels that have a cell."""
    if f"{dim}_order" in part.coords:
        return part.coords[f"{dim}_order"].values.astype(float)
    has_cells = part.has_cells("task", dim)
    return np.where(has_cells, has_cells.cumsum(axis=1) - 1.0, np.nan)


def users_by_task(parts: list[Part], dim: str) -> dict[str, Users]:
    by_task: dict[str, Users] = {}
    for part in parts:
        labels = part.labels[dim].tolist()
        for task, row in zip(part.labels["task"], own_order(part, dim), strict=True):
            if positions := {labels[i]: row[i] for i in np.argsort(row) if not np.isnan(row[i])}:
                by_task.setdefault(task, {})[part] = positions
    return by_task


def merged_order(by_task: dict[str, Users], axes: Axes, dim: str) -> pd.DataFrame:
    """(task, dim) positions, with the labels in the order that the sorted tasks first use them."""
    rows = [_positions(task, by_task.get(task, {}), dim) for task in axes["task"]]
    labels = dict.fromkeys([*(label for row in rows for label in row), *axes[dim]])
    return pd.DataFrame(rows, axes["task"], list(labels), float)


def _positions(task: str, users: Users, dim: str) -> dict[str, float]:
    stated = [own for part, own in users.items() if f"{dim}_order" in part.coords]
    pairs = {pair for own in stated for pair in own.items()}
    labels = list(dict.fromkeys(label for own in (*stated, *users.values()) for label in own))
    if len(pairs) == len(dict(pairs)) == len({position for _, position in pairs}):
        # The parts agree, as the selections of one cube do.
        if len(pairs) == len(labels):
            return dict(sorted(pairs, key=lambda pair: pair[1]))
    elif dim == "phase":
        if any(map(_declares_phases, users)):
            raise conflict(task, users, dim)
        if not np.isnan(pd.to_numeric(labels, errors="coerce")).any():
            labels.sort(key=float)
    return {label: position for position, label in enumerate(labels)}


def _declares_phases(part: Part) -> bool:
    """Whether someone chose the order, which otherwise is only that of the first rows."""
    protocol = part.recorded("protocol", dict)
    return "phases" in protocol if protocol else "phase_order" in part.coords


def check_complete(values: np.ndarray, axes: Axes, by_task: dict[str, Users], dim: str) -> None:
    """Refuse differing phases or metrics for a task, unless together they complete every run."""
    others = (-3, -1 if dim == "phase" else -2)
    for task, users in by_task.items():
        if len(set(map(frozenset, users.values()))) > 1:
            in_use = axes[dim].isin({label for own in users.values() for label in own})
            in_task = values[..., axes["task"].get_loc(task), :, :, :]
            has_label = ~np.isnan(in_task).all(axis=others)[..., in_use]
            if (has_label.any(axis=-1) != has_label.all(axis=-1)).any():
                raise conflict(task, users, dim)


def conflict(task: str, users: Users, dim: str) -> RpxError:
    first_to_have: dict[tuple[str, ...], str] = {}
    for part, own in users.items():
        first_to_have.setdefault(tuple(own), part.name)
    shown = "; ".join(f"{name} has {listing(labels)}" for labels, name in first_to_have.items())
    return RpxError(
        f"Conflicting protocols: the {dim}s of task {task!r} differ: {shown}. {SAME_PROTOCOL}"
    )
