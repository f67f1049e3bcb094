"""Applying a kernel to every run with `apply_ufunc`, in memory or lazily."""

import math
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import free_workers, on_worker, run_chunks, slices, spread, working
from rpx_xr.analysis.sweep import Divider, RunArrays, Sweep, SweptCube
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.task_data import TaskData

# From a task's data to arrays with its runs first, on its own scenes, phases and metrics. What a
# kernel leaves out keeps its fill.
Kernel = Callable[[TaskData], Mapping[str, Any]]


@dataclass(frozen=True)
class Output:
    long_name: str
    dims: tuple[str, ...] = ()
    fill: float | int | bool | str = np.nan  # for an absent run; it also sets the dtype
    per_board: bool = False  # it is the same for all models, and so has no such dimension

    @property
    def dtype(self) -> type:
        return object if isinstance(self.fill, str) else type(self.fill)


NOTES = {
    "notes": Output("reasons and warnings, one a line", fill=""),
    "note_codes": Output("each note's code and arguments, one a line", fill=""),
}


@dataclass(frozen=True)
class Analysis:
    description: str  # for the progress bar
    kernel: Kernel
    outputs: Mapping[str, Output]
    labels: Mapping[str, Any] = field(default_factory=dict)  # of the outputs' new dimensions
    options: Mapping[str, Any] = field(default_factory=dict)  # for the result to record
    coords: Mapping[str, xr.Variable] = field(default_factory=dict)  # more, on the runs' dimensions
    passes: float = 500  # its work on a value, as so many resamples of it
    by_board: bool = False  # the kernel needs all of a task's models at once
    spreads: bool = False  # the kernel shares its own work out, so it is called here


def apply(sweep: Sweep, analysis: Analysis, chunks: Mapping[str, int] | None = None) -> xr.Dataset:
    """The analysis of every run: lazy for a chunked cube, else computed."""
    sweep.check_free([*analysis.labels, *analysis.outputs])
    of_cube = partial(_records, analysis=analysis, wanted=chunks or {})
    sizes = [swept.cube.size for swept in sweep.cubes]
    # Many small cubes keep the workers busier whole than each divided.
    if len(sizes) > 1 and sum(sizes) >= 2 * free_workers() * max(sizes):
        found = spread(of_cube, sweep.cubes, analysis.description)
    else:
        found = list(map(of_cube, sweep.cubes))
    variables = {
        name: _joined(sweep, [records[name] for records in found], out)
        for name, out in analysis.outputs.items()
    }
    dims = {dim for variable in variables.values() for dim in variable.dims}
    coords = sweep.result_coords(dims) | {**analysis.labels, **analysis.coords}
    if sweep.per_task and "scene" in dims:
        coords |= _scenes_of_tasks(sweep)
    return xr.Dataset(variables, coords, sweep.stamp(**analysis.options))


def chunks_of(
    swept: SweptCube, passes: float, wanted: Mapping[str, int], *, by_board: bool
) -> dict[Hashable, int]:
    run_values = max(len(at.scene) * len(at.phase) * len(at.metric) for at in swept.divider.layouts)
    wanted = {**wanted, "model": -1} if by_board else wanted
    return run_chunks(swept.run_sizes, max(run_values, 1), passes, wanted)


def chunked(swept: SweptCube, chunks: Mapping[Hashable, int]) -> list[xr.Variable]:
    # A random name spares dask hashing the whole cube for one.
    return [
        each.chunk({dim: chunks.get(dim, -1) for dim in each.dims}, name=f"cube-{uuid.uuid4().hex}")
        for each in swept.arrays
    ]


def _records(swept: SweptCube, analysis: Analysis, wanted: Mapping[str, int]) -> Any:
    """One record a run makes one dask layer, where an array for each output would make dozens."""
    sizes = dict(swept.cube.sizes) | {dim: len(at) for dim, at in analysis.labels.items()}
    record = np.dtype(
        [
            (name, out.dtype, tuple(sizes[dim] for dim in out.dims))
            for name, out in analysis.outputs.items()
        ]
    )
    chunks = chunks_of(swept, analysis.passes, wanted, by_board=analysis.by_board)
    function = partial(_fill, swept.divider, analysis, record, math.prod(chunks.values()))
    lazy = swept.cube.chunks is not None
    return xr.apply_ufunc(
        partial(on_worker, function) if lazy else function,
        *(chunked(swept, chunks) if lazy else swept.arrays),
        input_core_dims=swept.core_dims,
        dask="parallelized",
        dask_gufunc_kwargs={"meta": np.empty((0,) * len(chunks), record)},
    ).data


def _fill(
    divider: Divider, analysis: Analysis, record: np.dtype, most_runs: int, *arrays: np.ndarray
) -> np.ndarray:
    shape = arrays[0].shape[: len(divider.run_dims)]
    records = np.zeros(math.prod(shape), record)
    for name, out in analysis.outputs.items():
        records[name] = out.fill

    pieces: list[list[tuple[np.ndarray, TaskData]]] = []
    room = 0
    for runs, data in divider(RunArrays(*arrays), analysis.by_board):
        for some in slices(len(runs), len(runs) if analysis.by_board else most_runs):
            if room < len(runs[some]):
                pieces.append([])
                room = most_runs
            room -= len(runs[some])
            pieces[-1].append((runs[some], data.only(some)))
    work = partial(_call, analysis.kernel)
    if analysis.spreads:
        with working():
            found = list(map(work, pieces))
    else:
        found = spread(work, pieces, analysis.description)

    for piece, all_results in zip(pieces, found, strict=True):
        for (runs, data), results in zip(piece, all_results, strict=True):
            own = _own_positions(data, arrays[0].shape[-3:])
            for name, result in results.items():
                target, dims = records[name], analysis.outputs[name].dims
                if own.keys().isdisjoint(dims):
                    target[runs] = result
                else:
                    sizes = zip(dims, target.shape[1:], strict=True)
                    target[np.ix_(runs, *(own.get(dim, range(n)) for dim, n in sizes))] = result
    return records.reshape(shape)


def _own_positions(data: TaskData, sizes: tuple[int, ...]) -> dict[str, Any]:
    """Along those of the cube's dimensions that a task has only in part, or in another order."""
    axes = ((dim, getattr(data.layout, dim), size) for dim, size in zip(CORE, sizes, strict=True))
    return {dim: axis.positions for dim, axis, size in axes if not axis.is_all(size)}


def _call(kernel: Kernel, piece: list[tuple[np.ndarray, TaskData]]) -> list[Mapping[str, Any]]:
    # What a kernel derives from a copy of the data is freed as soon as it returns.
    return [kernel(data.only(slice(None))) for _, data in piece]


def in_batches(kernel: Kernel, data: TaskData, most_values: int = 2**19) -> dict[str, np.ndarray]:
    """A kernel's results from a few runs at a time, whose arrays stay in the CPU's cache."""
    batches = slices(len(data), most_values // data.cells[0].size)
    return concatenated([kernel(data.batch(runs)) for runs in batches])


def concatenated(found: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def _joined(sweep: Sweep, arrays: list[Any], out: Output) -> xr.Variable:
    """One output of each cube's runs, as the variable of all."""
    dims, attrs = (*sweep.run_sizes, *out.dims), {"long_name": out.long_name}
    if out.per_board:
        dims, arrays = dims[1:], [array[0, ...] for array in arrays]
    if not sweep.per_task:
        values = arrays[0] if sweep.is_lazy else arrays[0].copy()
        return xr.Variable(dims, values, attrs, fastpath=True)
    wholes = []
    for swept, array in zip(sweep.cubes, arrays, strict=True):
        whole = array
        for axis, dim in enumerate(dims):
            if dim in ("model", "phase", "metric") and len(sweep.cubes) > 1:
                shape = (*whole.shape[:axis], sweep.outline.sizes[dim], *whole.shape[axis + 1 :])
                own, whole = whole, np.full(shape, out.fill, out.dtype)
                whole[(slice(None),) * axis + (sweep.places(swept, dim),)] = own
        variable = xr.Variable(dims, whole, attrs)
        if "scene" in dims:
            of_task = enumerate(swept.cube["scene_in_task"].values)
            wholes += [variable.isel(task=task, scene=scenes) for task, scenes in of_task]
        else:
            wholes.append(variable)
    return xr.Variable.concat(wholes, "scene" if "scene" in dims else "task")


def _scenes_of_tasks(sweep: Sweep) -> dict[Hashable, xr.Variable]:
    tasks, scenes = [], []
    for swept in sweep.cubes:
        task, scene = swept.cube["scene_in_task"].values.nonzero()
        tasks.append(swept.cube["task"].values[task])
        scenes.append(swept.cube["scene"].values[scene])
    return {
        "scene": xr.Variable("scene", np.concatenate(scenes)),
        "scene_task": xr.Variable("scene", np.concatenate(tasks)),
    }
