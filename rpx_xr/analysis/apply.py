"""Applying a kernel to every run with `apply_ufunc`, in memory or lazily.

1. `_records` hands a cube to `apply_ufunc`, whole or a chunk at a time.
2. `_fill` divides such a block into tasks' data, and calls the kernel on each.
3. `_store` puts the results in a structured array, which has a *record* of all outputs for a run.
4. `_joined` turns each field of the records into a variable of the result.
"""

import math
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.apply_groups import group_records, interval_over, with_groups
from rpx_xr.analysis.chunks import free_workers, map_on_workers, on_worker, run_chunks, working
from rpx_xr.analysis.divider import BlockArrays, Divider, board_extremes
from rpx_xr.analysis.outputs import Analysis, Kernel, Output
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.analysis.swept_cube import SweptCube
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.task_data import TaskData
from rpx_xr.kernels.ranges import extremes

# A kernel makes many arrays the size of its data, so it gets this many values (4 MB) at a time.
BATCH_VALUES = 2**19

# What one worker takes at a time: some tasks' data, each with the places of its runs.
Piece = list[tuple[np.ndarray, TaskData]]


def by_training(sweep: Sweep, analysis: Analysis) -> Any:
    """The records of an analysis that is `by_training`, for the rows of a sweep's one cube."""
    return _records(sweep.cubes[0], analysis, {})


def apply(sweep: Sweep, analysis: Analysis, chunks: Mapping[str, int] | None = None) -> xr.Dataset:
    """The analysis of every run: lazy for a chunked cube, else computed."""
    sweep.check_free([*analysis.labels, *analysis.outputs])
    if not sweep.grouping.tasks:
        return _of_tasks(sweep, analysis, chunks)
    # The groups go first, so that their parts are freed before the tasks' results fill memory.
    of_groups = group_records(sweep, analysis)
    return with_groups(_of_tasks(sweep, analysis, chunks), of_groups, sweep, analysis)


def _of_tasks(sweep: Sweep, analysis: Analysis, chunks: Mapping[str, int] | None) -> xr.Dataset:
    of_cube = partial(_records, analysis=analysis, wanted=chunks or {})
    sizes = [swept.cube.size for swept in sweep.cubes]
    # Many small cubes keep the workers busier whole than each divided.
    if len(sizes) > 1 and sum(sizes) >= 2 * free_workers() * max(sizes):
        all_records = map_on_workers(of_cube, sweep.cubes, analysis.description)
    else:
        all_records = list(map(of_cube, sweep.cubes))
    all_records = [
        one_row_a_model(sweep, *each) for each in zip(sweep.cubes, all_records, strict=True)
    ]
    variables = {
        name: _joined(sweep, [records[name] for records in all_records], output)
        for name, output in analysis.outputs.items()
    }
    dims = {dim for variable in variables.values() for dim in variable.dims}
    coords = sweep.result_coords(dims) | {**analysis.labels, **analysis.coords}
    if sweep.per_task and "scene" in dims:
        coords |= _scenes_of_tasks(sweep)
    if analysis.of_group and sweep.trainings and not sweep.has_scenes.all():
        coords["interval_over"] = interval_over(sweep)
    return xr.Dataset(variables, coords, sweep.stamp(**analysis.options))


def chunks_of(
    swept: SweptCube, passes: float, wanted: Mapping[str, int], *, by_board: bool
) -> dict[Hashable, int]:
    """How many runs a chunk has along each of their dimensions."""
    layouts, trainings = swept.divider.layouts, swept.divider.trainings
    run_values = max(len(each.scene) * len(each.phase) * len(each.metric) for each in layouts)
    run_values *= 1 if trainings is None else math.ceil(trainings.counts.mean())
    wanted = {**wanted, "model": -1} if by_board else wanted
    return run_chunks(swept.run_sizes, max(run_values, 1), passes, wanted)


def chunked(swept: SweptCube, chunks: Mapping[Hashable, int]) -> BlockArrays:
    """A model's seeds stay in one chunk."""
    sizes: dict[Hashable, Any] = dict(chunks)
    if trainings := swept.divider.trainings:
        ends = [*trainings.starts[:: chunks["model"]], len(trainings)]
        sizes["model"] = tuple(np.diff(ends).tolist())
    # A random name spares dask hashing the whole cube for one.
    return BlockArrays._make(
        each.chunk({dim: sizes.get(dim, -1) for dim in each.dims}, name=f"cube-{uuid.uuid4().hex}")
        for each in swept.arrays
    )


def one_row_a_model(sweep: Sweep, swept: SweptCube, rows: Any) -> Any:
    """Drop the repeats from an array that has each model's result in the rows of all its seeds."""
    if (trainings := swept.divider.trainings) is None:
        return rows
    return rows[trainings.starts] if "model" in sweep.run_sizes else rows[0, ...]


def at_first_rows(divider: Divider, block: BlockArrays, of_runs: np.ndarray) -> np.ndarray:
    """What `one_row_a_model` undoes: `apply_ufunc` wants as many rows back as it gave."""
    trainings = divider.trainings_of(block)
    return of_runs if trainings is None else of_runs[trainings.run]


def _with_extremes(arrays: BlockArrays) -> BlockArrays:
    """A metric's range depends on all of a task's models, of which a kernel may see only some."""
    values = arrays.values
    of_runs = xr.apply_ufunc(
        extremes,
        values,
        input_core_dims=[CORE],
        output_core_dims=[["extreme", "metric"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {"extreme": 2}},
    )
    if "model" in values.dims:
        of_runs = xr.Variable(of_runs.dims[1:], board_extremes(of_runs.data))
    return arrays._replace(extremes=of_runs.chunk({"extreme": -1}) if values.chunks else of_runs)


def _records(swept: SweptCube, analysis: Analysis, wanted: Mapping[str, int]) -> Any:
    """One record a run makes one dask layer, where an array for each output would make dozens."""
    chunks = chunks_of(swept, analysis.passes, wanted, by_board=analysis.by_board)
    function = partial(_fill, swept.divider, analysis, math.prod(chunks.values()))
    lazy = swept.cube.chunks is not None
    arrays = chunked(swept, chunks) if lazy else swept.arrays
    if analysis.needs_ranges and not analysis.by_board:
        arrays = _with_extremes(arrays)
    record = analysis.empty_records(0, swept.cube.sizes).dtype
    return xr.apply_ufunc(
        partial(on_worker, function) if lazy else function,
        *arrays,
        input_core_dims=replace(swept, arrays=arrays).core_dims,
        dask="parallelized",
        dask_gufunc_kwargs={"meta": np.empty((0,) * len(chunks), record)},
    ).data


def _fill(divider: Divider, analysis: Analysis, most_runs: int, *arrays: np.ndarray) -> np.ndarray:
    """The records of one block of runs."""
    block = BlockArrays(*arrays)
    trainings = divider.trainings_of(block) if analysis.by_training else None
    shape = divider.run_shape(block) if trainings is None else block.values.shape[:-3]
    sizes = dict(zip(CORE, block.values.shape[-3:], strict=True))
    records = analysis.empty_records(math.prod(shape), sizes)

    pieces = _pieces(divider(block, analysis.by_board), most_runs, by_board=analysis.by_board)
    work = partial(_call, analysis.kernel)
    if analysis.shares_work:
        with working():
            results_by_piece = list(map(work, pieces))
    else:
        results_by_piece = map_on_workers(work, pieces, analysis.description)

    n_boards = math.prod(shape[1:])
    for piece, all_results in zip(pieces, results_by_piece, strict=True):
        for (runs, data), results in zip(piece, all_results, strict=True):
            if trainings is not None and data.trainings is not None:
                rows = np.searchsorted(trainings.number, data.trainings.number)
                runs = rows * n_boards + runs[0] % n_boards
            _store(records, runs, results, analysis, _positions(data, sizes))
    records = records.reshape(shape)
    return records if analysis.by_training else at_first_rows(divider, block, records)


def _pieces(
    tasks: Iterable[tuple[np.ndarray, TaskData]], most_runs: int, *, by_board: bool
) -> list[Piece]:
    """Cut large tasks and gather small ones, into pieces of work of about `most_runs` runs."""
    pieces: list[Piece] = []
    n_free = 0  # the runs that the last piece can still take
    for runs, data in tasks:
        for batch in [slice(None)] if by_board else data.batches(most_runs):
            if n_free < len(runs[batch]):
                pieces.append([])
                n_free = most_runs
            n_free -= len(runs[batch])
            pieces[-1].append((runs[batch], data.only(batch)))
    return pieces


def _store(
    records: np.ndarray,
    runs: np.ndarray,
    results: Mapping[str, Any],
    analysis: Analysis,
    positions: Mapping[str, np.ndarray],
) -> None:
    """Write a kernel's results, which are on its task's labels, at their places in the cube's."""
    for name, result in results.items():
        target, dims = records[name], analysis.outputs[name].dims
        if positions.keys().isdisjoint(dims):
            target[runs] = result
        else:
            sizes = zip(dims, target.shape[1:], strict=True)
            target[np.ix_(runs, *(positions.get(dim, np.arange(n)) for dim, n in sizes))] = result


def _positions(data: TaskData, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Along those of the cube's dimensions that a task has only in part, or in another order."""
    axes = {dim: getattr(data.layout, dim) for dim in sizes}
    return {dim: axis.positions for dim, axis in axes.items() if not axis.is_all(sizes[dim])}


def _call(kernel: Kernel, piece: Piece) -> list[Mapping[str, Any]]:
    # What a kernel derives from a copy of the data is freed as soon as it returns.
    return [kernel(data.only(slice(None))) for _, data in piece]


def in_batches(
    kernel: Kernel, data: TaskData, most_values: int = BATCH_VALUES
) -> dict[str, np.ndarray]:
    """A kernel's results from a few runs at a time."""
    batches = data.batches(len(data), most_rows=most_values // data.cells[0].size)
    return concatenated([kernel(data.batch(runs)) for runs in batches])


def concatenated(batches: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _joined(sweep: Sweep, arrays: list[Any], output: Output) -> xr.Variable:
    """One output of each cube's runs, as the variable of all."""
    dims, attrs = (*sweep.run_sizes, *output.dims), {"long_name": output.long_name}
    if output.per_board:
        dims, arrays = dims[1:], [array[0, ...] for array in arrays]
    if not sweep.per_task:
        values = arrays[0] if sweep.is_lazy else arrays[0].copy()
        return xr.Variable(dims, values, attrs, fastpath=True)
    # Each cube has only some of the labels, and the others get the output's fill.
    wholes = []
    for array, places in zip(arrays, sweep.partial_places, strict=True):
        whole = array
        for axis, dim in enumerate(dims):
            if dim in places:
                shape = (*whole.shape[:axis], sweep.outline.sizes[dim], *whole.shape[axis + 1 :])
                part, whole = whole, np.full(shape, output.fill, output.dtype)
                whole[(slice(None),) * axis + (places[dim],)] = part
        wholes.append(whole)
    if "scene" not in dims:
        return xr.Variable(dims, np.concatenate(wholes, dims.index("task")), attrs, fastpath=True)
    of_tasks = [
        xr.Variable(dims, whole, attrs).isel(task=task, scene=scenes)
        for swept, whole in zip(sweep.cubes, wholes, strict=True)
        for task, scenes in enumerate(swept.cube["scene_in_task"].values)
    ]
    return xr.Variable.concat(of_tasks, "scene")


def _scenes_of_tasks(sweep: Sweep) -> dict[Hashable, xr.Variable]:
    """The per-task form lists each task's scenes in turn, with the task in `scene_task`."""
    tasks, scenes = [], []
    for swept in sweep.cubes:
        task, scene = swept.cube["scene_in_task"].values.nonzero()
        tasks.append(swept.cube["task"].values[task])
        scenes.append(swept.cube["scene"].values[scene])
    return {
        "scene": xr.Variable("scene", np.concatenate(scenes)),
        "scene_task": xr.Variable("scene", np.concatenate(tasks)),
    }
