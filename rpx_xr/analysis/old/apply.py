"""Applying a kernel to every run with `apply_ufunc`, in memory or through dask."""

import math
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.old.part import CORE, Part
from rpx_xr.analysis.old.view import View
from rpx_xr.analysis.schedule import compute, one_blas_thread, scheduler_is_set
from rpx_xr.errors import RpxError, listing

# From a task's (R, N, P, K) cells and its Part to arrays with R first, on the task's own scenes,
# phases and metrics. What it leaves out keeps its fill.
Kernel = Callable[..., Mapping[str, Any]]
Chunks = Mapping[Hashable, int]


@dataclass(frozen=True)
class Output:
    long_name: str
    dims: tuple[str, ...] = ()
    fill: float | int | bool | str = np.nan  # for an absent run; it also sets the dtype

    @property
    def dtype(self) -> type:
        return object if isinstance(self.fill, str) else type(self.fill)


@dataclass(frozen=True)
class Analysis:
    kernel: Kernel
    outputs: Mapping[str, Output]
    labels: Mapping[str, Any] = field(default_factory=dict)  # of the outputs' new dimensions
    across: tuple[str, ...] = ()  # run dimensions that the kernel takes whole, between R and N


def apply(
    view: View, analysis: Analysis, chunks: Chunks, description: str, *extra: xr.Variable
) -> xr.Dataset:
    """The analysis of every run: lazy for a chunked cube, else computed.

    `chunks` divides the runs among tasks. Each of `extra` is passed on with its runs' rows.
    """
    check_free(view, [*analysis.labels, *analysis.outputs])
    sizes = dict(view.values.sizes) | {dim: len(at) for dim, at in analysis.labels.items()}
    # One record a run makes one dask layer, where an array for each output would make dozens.
    record = np.dtype(
        [
            (name, out.dtype, tuple(sizes[dim] for dim in out.dims))
            for name, out in analysis.outputs.items()
        ]
    )
    run_sizes = {dim: size for dim, size in view.run_sizes.items() if dim not in analysis.across}
    divided = any(chunks[dim] < size for dim, size in run_sizes.items())
    if view.is_lazy or divided or extra or scheduler_is_set():
        source = chunked(view, chunks)
    else:
        source = view
    records = xr.apply_ufunc(
        _records,
        source.values,
        source.parts,
        *extra,
        input_core_dims=[
            [*analysis.across, *CORE],
            [],
            *([dim for dim in each.dims if dim not in run_sizes] for each in extra),
        ],
        kwargs={"analysis": analysis, "record": record, "n_dims": len(run_sizes)},
        dask="parallelized",
        dask_gufunc_kwargs={"meta": np.empty((0,) * len(run_sizes), record)},
    ).data
    if source.is_lazy and not view.is_lazy:
        records = compute(records, description)

    variables = {}
    for name, out in analysis.outputs.items():
        values = records[name] if view.is_lazy else records[name].copy()
        variable = xr.Variable((*run_sizes, *out.dims), values, {"long_name": out.long_name})
        leading = [dim for dim in view.run_sizes if dim in variable.dims]
        variables[name] = variable.transpose(*leading, ...) if analysis.across else variable
    dims = {dim for variable in variables.values() for dim in variable.dims}
    return xr.Dataset(variables, view.result_coords(dims) | dict(analysis.labels))


def apply_to_draws(
    view: View,
    kernel: Callable[[np.ndarray, Part, range], np.ndarray],
    rows: tuple[str, int],
    n_draws: int,
    chunks: Chunks,
) -> xr.Variable:
    """Lazily, (*runs, rows, draw) from a kernel that gives (R, up to `rows`, some draws)."""
    import dask.array as da

    source = chunked(view, chunks)
    draws = xr.Variable("draw", da.arange(n_draws, chunks=chunks["draw"]))
    return xr.apply_ufunc(
        _draws,
        source.values,
        source.parts,
        draws,
        input_core_dims=[list(CORE), [], []],
        output_core_dims=[[rows[0]]],
        kwargs={"kernel": kernel, "n_rows": rows[1]},
        dask="parallelized",
        dask_gufunc_kwargs={
            "meta": np.empty((0,) * (len(view.run_sizes) + 2)),
            "output_sizes": dict([rows]),
        },
    ).transpose(..., rows[0], "draw")


def chunked(view: View, chunks: Chunks) -> View:
    def divide(variable: xr.Variable) -> xr.Variable:
        sizes = {dim: chunks.get(dim, -1) for dim in variable.dims}
        # A random name spares dask hashing the whole cube for one.
        return variable.chunk(sizes, name=f"cube-{uuid.uuid4().hex}")

    return replace(view, values=divide(view.values), parts=divide(view.parts))


def check_free(view: View, names: Sequence[str]) -> None:
    taken = {*view.run_sizes, *view.result_coords(set(view.run_sizes))}.intersection(names)
    if taken:
        raise RpxError(
            f"The results use the name {listing(taken)}, which the cube has as a dimension or "
            "coordinate. Give it another with cube.rename."
        )


def _by_part(
    values: np.ndarray, parts: np.ndarray, n_dims: int
) -> Iterator[tuple[np.ndarray, np.ndarray, Part]]:
    """For each distinct part: where its present runs lie among the flat runs, and their cells."""
    shape = values.shape[:n_dims]
    flat = values.reshape(math.prod(shape), *values.shape[n_dims:])
    numbers: dict[Part, int] = {}
    codes = [numbers.setdefault(part, len(numbers)) for part in np.ravel(parts)]
    of_run = np.broadcast_to(np.reshape(codes, np.shape(parts)), shape).ravel()
    groups = np.split(np.argsort(of_run, kind="stable"), np.cumsum(np.bincount(of_run))[:-1])
    for part, runs in zip(numbers, groups, strict=True):
        cells = part.cells(flat if len(numbers) == 1 else flat[runs])
        present = ~np.isnan(cells).all(axis=tuple(range(1, cells.ndim)))
        if present.any():
            yield runs[present], cells if present.all() else cells[present], part


def _records(
    values: np.ndarray,
    parts: np.ndarray,
    *extra: np.ndarray,
    analysis: Analysis,
    record: np.dtype,
    n_dims: int,
) -> np.ndarray:
    shape = values.shape[:n_dims]
    records = np.empty(math.prod(shape), record)
    for name, out in analysis.outputs.items():
        records[name] = out.fill
    flat = [each.reshape(len(records), *each.shape[n_dims:]) for each in extra]
    # Kernels mark what is unavailable by letting NaN through.
    with one_blas_thread(), np.errstate(all="ignore"):
        for runs, cells, part in _by_part(values, parts, n_dims):
            own = [each if len(runs) == len(each) else each[runs] for each in flat]
            for name, result in analysis.kernel(cells, part, *own).items():
                target = records[name]
                places = [
                    getattr(part, dim).positions if dim in CORE else np.arange(size)
                    for dim, size in zip(analysis.outputs[name].dims, target.shape[1:], strict=True)
                ]
                target[np.ix_(runs, *places) if places else runs] = result
    return records.reshape(shape)


def _draws(
    values: np.ndarray,
    parts: np.ndarray,
    draws: np.ndarray,
    *,
    kernel: Callable[[np.ndarray, Part, range], np.ndarray],
    n_rows: int,
) -> np.ndarray:
    # apply_ufunc has given the runs an axis of length 1 for the draws, where they have any axes.
    values = values[..., 0, :, :, :] if values.ndim > len(CORE) else values
    parts = parts[..., 0] if np.ndim(parts) else parts
    shape, first = values.shape[:-3], int(draws.flat[0])
    out = np.full((math.prod(shape), n_rows, draws.size), np.nan)
    with one_blas_thread(), np.errstate(all="ignore"):
        for runs, cells, part in _by_part(values, parts, len(shape)):
            result = kernel(cells, part, range(first, first + draws.size))
            out[runs, : result.shape[1]] = result
    return out.reshape(*shape, n_rows, draws.size).swapaxes(-1, -2)
