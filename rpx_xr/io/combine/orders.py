"""The phases and metrics of each task of a joined cube, and their order."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rpx_xr.cube.schema import CORE, in_order, present
from rpx_xr.cube.tasks import trainings_of
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.combine.sources import Parts, Source
from rpx_xr.protocol.labels import RPX_PHASES, number_in

SAME_PROTOCOL = "Read them with the same protocol and options."

# The position of each phase, or of each metric, in a task.
Order = dict[str, float]


def ordered(parts: Parts, tasks: Sequence[str], dim: str) -> tuple[pd.Index, dict[str, Any]]:
    """The labels along `phase` or `metric`, and the coordinates that say which each task has."""
    claims: dict[str, dict[Source, Order]] = {task: {} for task in tasks}
    with_cells: dict[str, set[str]] = {task: set() for task in tasks}
    for source, cube in parts:
        labels, has_cell = cube[dim].values, present(cube.variable, dim).values
        rows = zip(cube["task"].values.tolist(), cube[f"{dim}_order"].values, has_cell, strict=True)
        for task, positions, is_filled in rows:
            if len(used := in_order(positions)):
                claims[task][source] = {str(labels[place]): positions[place] for place in used}
                with_cells[task].update(labels[used][is_filled[used]].tolist())

    orders, are_inferred = [], []
    for task, claimed in claims.items():
        stated = {s: order for s, order in claimed.items() if f"{dim}_order" in s.stated}
        names = list(dict.fromkeys(itertools.chain(*stated.values(), *claimed.values())))
        # Phases that nobody declared are those that have cells. RPX's three always go together.
        is_open = dim == "phase" and {task in source.open_phases for source in stated} == {True}
        if is_open and not with_cells[task] <= set(RPX_PHASES):
            names = [name for name in names if name in with_cells[task]]
        differ = len(set(map(frozenset, claimed.values()))) > 1
        if differ and not is_open and not _completes_every_run(parts, task, dim, names):
            raise _differing(task, claimed, dim)

        # Selections of one cube agree: each label has one position, and each position one label.
        pairs = {pair for order in stated.values() for pair in order.items()}
        agree = len(pairs) == len(dict(pairs)) == len({position for _, position in pairs})
        if dim == "phase" and not agree and any(source.fixes_order for source in claimed):
            raise _differing(task, claimed, dim)
        if dim == "phase" and (is_open or not agree) and None not in map(number_in, names):
            orders.append(_counted(sorted(names, key=float)))
        elif agree and dict(pairs).keys() == set(names):
            orders.append(dict(sorted(pairs, key=lambda pair: pair[1])))
        else:
            orders.append(_counted(names))
        are_inferred.append(is_open and with_cells[task] == set(names))

    axis = pd.Index(list(dict.fromkeys(itertools.chain(*orders))))
    table = np.array([[order.get(name, np.nan) for name in axis] for order in orders], float)
    coords: dict[str, Any] = {f"{dim}_order": (("task", dim), table)}
    return axis, coords | ({"phases_inferred": ("task", are_inferred)} if dim == "phase" else {})


def _counted(names: Iterable[str]) -> Order:
    return {name: position for position, name in enumerate(names)}


def _completes_every_run(parts: Parts, task: str, dim: str, names: Collection[str]) -> bool:
    """Whether the parts together give every training all of these phases or metrics, or none.

    Then they differ because each brings some of them, and not because their protocols do.
    """
    found = defaultdict(set)
    for _, cube in parts:
        if task not in cube.indexes["task"]:
            continue
        of_task = cube.sel(task=[task])
        *users_dims, _, _ = run_dims = [str(name) for name in cube.dims[: -len(CORE)]]
        runs = itertools.product(*(cube.indexes[name] for name in users_dims), trainings_of(cube))
        has_cell = present(of_task.variable, *run_dims, dim).values.reshape(-1, cube.sizes[dim])
        has_cell = has_cell & of_task[f"{dim}_order"].notnull().values
        for run, is_filled in zip(runs, has_cell, strict=True):
            found[run].update(cube[dim].values[is_filled].tolist())
    return all(not labels or labels >= set(names) for labels in found.values())


def _differing(task: str, claimed: Mapping[Source, Order], dim: str) -> RpxError:
    first_to_have: dict[tuple[str, ...], str] = {}
    for source, order in claimed.items():
        first_to_have.setdefault(tuple(order), source.name)
    shown = "; ".join(f"{name} has {listing(labels)}" for labels, name in first_to_have.items())
    return RpxError(
        f"Conflicting protocols: the {dim}s of task {task!r} differ: {shown}. {SAME_PROTOCOL}"
    )
