"""Applying an analysis to each group of tasks, whose results follow the tasks' along `task`."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import on_worker, working
from rpx_xr.analysis.divider import BlockArrays, Divider
from rpx_xr.analysis.groups import Member, TaskGroup
from rpx_xr.analysis.outputs import Analysis
from rpx_xr.analysis.sweep import Sweep

# A group has each of these coordinates only where all its tasks agree on it.
AGREED = ("best", "worst", "weight", "direction")


def with_groups(result: xr.Dataset, records: Any, sweep: Sweep, analysis: Analysis) -> xr.Dataset:
    """The tasks' result, with one more label along `task` for each of the `group_records`."""
    names, groups = list(map(str, sweep.labels("task"))), sweep.grouping.tasks
    members = _members(sweep)
    variables = {}
    for name, output in analysis.outputs.items():
        of_groups = records[name]
        if output.per_board or "model" not in sweep.run_sizes:
            of_groups = of_groups[0]
        of_tasks = result.variables[name]
        joined = np.concatenate([of_tasks.data, of_groups], of_tasks.get_axis_num("task"))
        variables[name] = xr.Variable(of_tasks.dims, joined, of_tasks.attrs)

    coords = {
        name: _with_groups(name, variable, members) if "task" in variable.dims else variable
        for name, variable in result.coords.variables.items()
        if name != "task"
    }
    has_scenes = sweep.has_scenes.values
    over = interval_over(sweep).values.tolist()
    over += ["scenes" if has_scenes[tasks].any() else "tasks" for tasks in members]
    labels: dict[str, list[Any]] = {
        "task": [*names, *groups],
        "is_group": [False] * len(names) + [True] * len(groups),
        "n_tasks": [1] * len(names) + list(map(len, members)),
        "interval_over": over,
    }
    coords |= {name: xr.Variable("task", np.array(values)) for name, values in labels.items()}
    return xr.Dataset(variables, coords, result.attrs)


def interval_over(sweep: Sweep) -> xr.Variable:
    """What the units of each task's intervals are: "scenes", or without any its "seeds"."""
    has_scenes = sweep.has_scenes
    return has_scenes.copy(data=np.where(has_scenes | (sweep.trainings is None), "scenes", "seeds"))


def _with_groups(name: Hashable, variable: xr.Variable, members: list[list[int]]) -> xr.Variable:
    """A coordinate along `task`. A group has its first task's values."""
    rows = [variable.to_base_variable()]
    for tasks in members:
        of_tasks = variable.to_base_variable().isel(task=tasks)
        first = of_tasks.isel(task=[0])
        if name in ("phase_order", "metric_order"):
            first = first.where(of_tasks.notnull().all("task"))
        elif name in AGREED:
            first = first.where((of_tasks == first.isel(task=0)).all("task"))
        rows.append(first)
    return xr.Variable.concat(rows, "task")


def _members(sweep: Sweep) -> list[list[int]]:
    """The places of each group's tasks."""
    names = list(map(str, sweep.labels("task")))
    return [[names.index(task) for task in tasks] for tasks in sweep.grouping.tasks.values()]


def group_records(sweep: Sweep, analysis: Analysis) -> Any:
    """(model, group, *others) records. A chunked cube's groups are one task for a worker."""
    empty = TaskGroup(
        [],
        sweep.grouping.weighting,
        sweep.labels("model") if "model" in sweep.run_sizes else None,
        sweep.trainings,
        phases=list(map(str, sweep.labels("phase"))),
        metrics=list(map(str, sweep.labels("metric"))),
    )
    # For each task of the results: its name, its cube, its place there, and that cube's models.
    tasks = [
        (cube, place, sweep.places(swept, "model") if "model" in sweep.run_sizes else np.arange(1))
        for cube, swept in enumerate(sweep.cubes)
        for place in range(swept.run_sizes["task"])
    ]
    named = list(zip(map(str, sweep.labels("task")), tasks, strict=True))
    others = [size for dim, size in sweep.run_sizes.items() if dim not in ("model", "task")]
    groups = [[named[task] for task in group] for group in _members(sweep)]
    dividers = [swept.divider for swept in sweep.cubes]
    fill = partial(_fill, analysis, empty, groups, dividers, others)
    blocks = [tuple(swept.block) for swept in sweep.cubes]
    if not sweep.is_lazy:
        with working():
            return fill(blocks)
    record = analysis.empty_records(0, _sizes(empty)).dtype
    shape = (len(empty), len(groups), *others)
    lazy = dask.delayed(partial(on_worker, fill), pure=False, traverse=False)(blocks)
    return da.from_delayed(lazy, shape, meta=np.empty((0,) * len(shape), record))


def _sizes(group: TaskGroup) -> dict[str, int]:
    return {"phase": len(group.phases), "metric": len(group.metrics)}


def _fill(
    analysis: Analysis,
    empty: TaskGroup,
    groups: list[list[tuple[str, tuple[int, int, np.ndarray]]]],
    dividers: list[Divider],
    others: list[int],
    blocks: list[tuple[np.ndarray, ...]],
) -> np.ndarray:
    assert analysis.of_group is not None
    shape = (len(empty), len(groups), *others)
    records = analysis.empty_records(int(np.prod(shape)), _sizes(empty)).reshape(shape)
    for number, *place in np.ndindex(shape[1:]):
        members = []
        for name, (cube, task, runs) in groups[number]:
            divider = dividers[cube]
            arrays = BlockArrays(*blocks[cube]).board(
                (task, *place), int(divider.models is not None)
            )
            members.append(Member(name, divider.layout_of(arrays), runs, divider, arrays))
        for name, values in analysis.of_group(replace(empty, members=members)).items():
            records[name][:, number, *place] = values
    return records
