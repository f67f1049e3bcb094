"""The resampled values behind the bootstrap's intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from rpx_xr.analysis.apply import at_first_rows, chunked, chunks_of, one_row_a_model
from rpx_xr.analysis.bootstrap import STATISTICS
from rpx_xr.analysis.chunks import MOST_VALUES, RUN_WORK, checked_chunks, n_pieces, on_worker
from rpx_xr.analysis.divider import BlockArrays, Divider
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.analysis.swept_cube import SweptCube
from rpx_xr.provenance import Rng
from rpx_xr.statistics import Statistic, applicable


def bootstrap_distribution(
    cube: Cubes,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    by: str | None = None,
    rng: Rng = None,
    chunks: Mapping[str, int] | None = None,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.DataArray:
    """The resampled values behind `bootstrap` with the same options.

    Returns
    -------
    xarray.DataArray
        Along `statistic` and `draw`, with NaN where a resample failed. It is always lazy. Only
        scenes are resampled: with seeds, these are the values of the trainings at hand.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, rng=0))
    >>> rx.bootstrap_distribution(cube, statistics="phi", n_resamples=500, rng=0).shape
    (2, 1, 1, 500)
    """
    sweep = Sweep.of(cube, baseline=baseline, floor=floor, condition_limit=condition_limit)
    sweep.check_free(["statistic", "draw"])
    chosen = sweep.statistics(statistics)
    plan = Resampling.of(sweep, n_resamples, by, rng)
    wanted = checked_chunks(chunks, [*sweep.run_sizes, "draw"])
    by_cube = [_distribution(sweep, swept, plan, chosen, wanted) for swept in sweep.cubes]
    if len(by_cube) > 1:
        by_cube = [
            xr.DataArray(values, {"model": swept.divider.models})
            .reindex(model=sweep.outline["model"])
            .variable
            for swept, values in zip(sweep.cubes, by_cube, strict=True)
        ]
    values = xr.Variable.concat(by_cube, "task") if len(by_cube) > 1 else by_cube[0]
    names = [statistic.name for statistic in chosen]
    coords = sweep.result_coords(set(values.dims))
    attrs = sweep.stamp(**plan.record(sweep), statistics=names)
    result = xr.DataArray(values, coords, name="resampled", attrs=attrs)
    return result.assign_coords(statistic=names, draw=np.arange(plan.n_resamples))


def _distribution(
    sweep: Sweep,
    swept: SweptCube,
    plan: Resampling,
    statistics: Sequence[Statistic],
    wanted: Mapping[str, int],
) -> xr.Variable:
    """The lazy values of one cube, in chunks along its runs and along `draw`."""
    by_board = any(statistic.needs("rivals") for statistic in statistics)
    chunks = chunks_of(swept, 0, wanted, by_board=by_board)
    n_runs = math.prod(chunks.values())
    work = n_runs * (math.prod(swept.arrays.values.shape[-3:]) + RUN_WORK) * plan.n_resamples
    most_draws = min(
        math.ceil(plan.n_resamples / n_pieces(work)), MOST_VALUES // (n_runs * len(statistics))
    )
    draws = xr.Variable(
        "draw", da.arange(plan.n_resamples, chunks=wanted.get("draw", max(most_draws, 1)))
    )
    rows = xr.apply_ufunc(
        partial(on_worker, _resampled_block, swept.divider, plan, statistics, by_board),
        draws,
        *chunked(swept, chunks),
        input_core_dims=[[], *swept.core_dims],
        output_core_dims=[["statistic"]],
        dask="parallelized",
        dask_gufunc_kwargs={
            "meta": np.empty((0,) * (len(chunks) + 2)),
            "output_sizes": {"statistic": len(statistics)},
        },
    ).transpose(..., "statistic", "draw")
    return xr.Variable(
        (*sweep.run_sizes, *rows.dims[-2:]), one_row_a_model(sweep, swept, rows.data)
    )


def _resampled_block(
    divider: Divider,
    plan: Resampling,
    statistics: Sequence[Statistic],
    by_board: bool,
    draws: np.ndarray,
    *arrays: np.ndarray,
) -> np.ndarray:
    """(draws, *runs, statistics). Only `draws` has the first of those axes."""
    block = BlockArrays(*arrays)
    shape, first = divider.run_shape(block), int(draws.flat[0])
    values = np.full((math.prod(shape), len(statistics), draws.size), np.nan)
    for runs, data in divider(block, by_board):
        places = applicable(statistics, data.layout)
        if places:
            chosen = [statistics[place] for place in places]
            resampled = plan.values(data, chosen, range(first, first + draws.size))
            for statistic, place, rows in zip(
                chosen, places, resampled.swapaxes(0, 1), strict=True
            ):
                values[runs, place] = statistic.scale(data.layout).reported(rows)
    rows = at_first_rows(divider, block, values.reshape(*shape, *values.shape[1:]))
    return np.moveaxis(rows, -1, 0)
