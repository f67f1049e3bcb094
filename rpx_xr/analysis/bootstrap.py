"""Bootstrap intervals, and the resampled values behind them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import NOTES, Analysis, Output, apply, chunked, chunks_of, concatenated
from rpx_xr.analysis.chunks import (
    MOST_VALUES,
    RUN_WORK,
    checked_chunks,
    free_workers,
    n_pieces,
    on_worker,
)
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Divider, RunArrays, Sweep, SweptCube
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.kernels.intervals import TEXTBOOK, Resampled
from rpx_xr.kernels.terms import Resamplable
from rpx_xr.notes import Notes
from rpx_xr.provenance import Rng
from rpx_xr.statistics import Statistic

STATISTICS = ("phi", "jedi", "j_min")
METHODS = ("inversion", *TEXTBOOK)
# Drawing a scene's count is the work of so many values.
DRAW_WORK = 140
# A run of this many values takes some 200 MB to resample.
LARGE_RUN = 2**21
ALONG = ("statistic",)
FIELDS = {
    "estimate": Output("value on the data", ALONG),
    "ci_low": Output("lower confidence limit", ALONG),
    "ci_high": Output("upper confidence limit", ALONG),
    "debiased": Output("estimate corrected for its bias", ALONG),
    "resample_mean": Output("mean of the resampled values", ALONG),
    "standard_error": Output("standard deviation of the resampled values", ALONG),
    "n_success": Output("resamples that gave a value", ALONG, 0),
}


def bootstrap(
    cube: Cubes,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    method: str = "inversion",
    by: str | None = None,
    rng: Rng = None,
    min_success: float = 0.5,
    chunks: Mapping[str, int] | None = None,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Confidence intervals for each run, from resampling its scenes.

    A resample is a vector of counts w, and each statistic a function of ``Σ w[n]·t[n]`` over the
    scenes' terms t. All models of a task share their resamples.

    Parameters
    ----------
    cube
        As for `summarize`.
    statistics
        On the complete scenes: "phi", "phi_paired", "phi_pillai", "phi_rank",
        "transition_phi[a->b]", "jedi", "j_min" and "jedi_phase[p]". On every cell, for a metric m
        or for "jedi": "mean[m]", "mean[m,p]", "change[m]", "change[m,p]", "worst[m]" and
        "win_rate[m]".
    n_resamples
        From 50 to 10,000,000.
    confidence_level
        Of the two-sided interval.
    method
        "inversion" is each statistic's own: test inversion for a Φ; otherwise percentiles at the
        level that makes them a t interval, with an allowance for tied phases in a minimum, and
        the interval of `means` where every cell is 0 or 1. "percentile", "basic" and "bca" are the
        textbook intervals, which cover Φ poorly.
    by
        Resample by "scene", within each "tier", or by whole "cluster". The default is clusters
        where a task has them.
    rng
        An integer, Generator or SeedSequence. `attrs["seed"]` records it, also when it is fresh.
    min_success
        The share of resamples that must succeed for an interval.
    chunks
        Sizes along the runs' dimensions and "draw". They do not change the numbers.
    baseline
        As in `means`.
    floor, condition_limit
        As in `summarize`.

    Returns
    -------
    xarray.Dataset
        Along `statistic`: `estimate`, `ci_low`, `ci_high`, `debiased`, `resample_mean`,
        `standard_error`, `n_success` and `n_failed`. Also `notes` and `note_codes`. For a `log`
        metric, the standard error is the logarithm's times the estimate.

    References
    ----------
    Efron and Tibshirani (1993), An Introduction to the Bootstrap.
    Hesterberg (2015), What teachers should know about the bootstrap. Am. Statistician 69, 371–386.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, rng=0))
    >>> found = rx.bootstrap(cube, statistics=["phi", "change[rmse]"], rng=0)
    >>> bool((found.ci_low < found.estimate).all() and (found.estimate < found.ci_high).all())
    True
    """
    sweep = Sweep.of(cube, baseline=baseline, floor=floor, condition_limit=condition_limit)
    sweep.check_free(["draw"])
    chosen = sweep.statistics(statistics)
    plan = Resampling.of(sweep, n_resamples, by, rng)
    wanted = checked_chunks(chunks, [*sweep.run_sizes, "draw"])
    plan = replace(plan, draw_chunk=_draw_chunk(sweep, plan.n_resamples, wanted))
    intervals = Intervals(plan, chosen, method, confidence_level, min_success)
    analysis = Analysis(
        "Resampling",
        intervals,
        {
            **FIELDS,
            "n_failed": Output("resamples that gave no value", ALONG, plan.n_resamples),
            **NOTES,
        },
        {"statistic": [statistic.name for statistic in chosen]},
        options=intervals.record(sweep),
        passes=0 if plan.draw_chunk < plan.n_resamples else plan.n_resamples,
        by_board=any(statistic.needs("rivals") for statistic in chosen),
        spreads=plan.draw_chunk < plan.n_resamples,
    )
    return apply(sweep, analysis, wanted)


def _draw_chunk(sweep: Sweep, n_resamples: int, wanted: Mapping[str, int]) -> int:
    if "draw" in wanted:
        return n_resamples if wanted["draw"] == -1 else wanted["draw"]
    n_runs = math.prod(sweep.run_sizes.values())
    scoring = sum(swept.cube.size for swept in sweep.cubes) + n_runs * RUN_WORK
    drawing = sum(swept.cube.sizes["scene"] for swept in sweep.cubes) * DRAW_WORK
    # Workers that divide the runs each draw all the counts, and each hold a run's terms.
    divide_runs = n_runs >= free_workers() and 2 * drawing < scoring < n_runs * LARGE_RUN
    if sweep.is_lazy or divide_runs:
        return n_resamples
    return math.ceil(n_resamples / n_pieces((scoring + drawing) * n_resamples))


@dataclass(frozen=True)
class Intervals:
    """The kernel of `bootstrap`."""

    plan: Resampling
    statistics: Sequence[Statistic]
    method: str = "inversion"
    confidence_level: float = 0.95
    min_success: float = 0.5

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_fraction("confidence_level", self.confidence_level)
        check_fraction("min_success", self.min_success, zero=True, one=True)

    def record(self, sweep: Sweep) -> dict[str, Any]:
        """The options for provenance."""
        return self.plan.record(sweep) | {
            "statistics": [statistic.name for statistic in self.statistics],
            "confidence_level": self.confidence_level,
            "method": self.method,
            "min_success": self.min_success,
        }

    def __call__(self, data: TaskData) -> dict[str, np.ndarray]:
        places = [at for at, each in enumerate(self.statistics) if not each.obstacle(data.layout)]
        if not places:
            return self._batch(places, data, [])
        own, inverted = [self.statistics[place] for place in places], self.method == "inversion"
        batch = partial(self._batch, places)
        return concatenated(self.plan.in_batches(batch, data, own, for_interval=inverted))

    def _batch(
        self, places: list[int], data: TaskData, states: list[tuple[Resamplable, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        units, notes = data.layout.units(self.plan.by), Notes(len(data))
        table = np.full((len(FIELDS), len(data), len(self.statistics)), np.nan)
        found = dict(zip(FIELDS, table, strict=True))
        found["n_success"][:] = 0
        for place, (terms, state) in zip(places, states, strict=True):
            statistic = self.statistics[place]
            value = statistic.definition.value
            resampled = Resampled(terms, value, state, units, float(self.confidence_level))
            table[..., place] = self._fields(statistic, resampled, data)
            given = ~np.isnan(found["ci_low"][:, place])
            diagnosis.explain_units(notes, data, given, resampled.n_units, self.plan.by)

        diagnosis.explain_left_out(notes, data)
        for statistic, estimate in zip(self.statistics, found["estimate"].T, strict=True):
            statistic.explain(notes, data, np.isnan(estimate))
        lacking = ~np.isnan(found["estimate"]) & np.isnan(found["ci_low"])
        enough = self._enough(found["n_success"])
        notes.add((lacking & enough).any(axis=1), "one_unit")
        lacking &= ~enough
        notes.add(
            lacking.any(axis=1),
            "resamples_failed",
            statistics=lambda run: [self.statistics[at].name for at in lacking[run].nonzero()[0]],
            n_success=lambda run: found["n_success"][run, lacking[run]].min(),
            n_resamples=self.plan.n_resamples,
        )
        return found | {"n_failed": self.plan.n_resamples - found["n_success"]} | notes.variables()

    def _enough(self, n_success: np.ndarray) -> np.ndarray:
        return n_success >= max(self.min_success * self.plan.n_resamples, 2)

    def _fields(self, statistic: Statistic, resampled: Resampled, data: TaskData) -> np.ndarray:
        """(FIELDS, R)"""
        scale, estimate = statistic.scale(data.layout), resampled.estimate
        n_valid, mean, deviation = resampled.moments
        limits, debiased = TEXTBOOK.get(self.method, statistic.definition.interval)(resampled)
        debiased = 2 * estimate - mean if debiased is None else debiased
        located = scale.reported(np.clip([*limits.T, debiased, mean], scale.low, scale.high))
        estimate = scale.reported(estimate)
        inferred = np.array([*located, deviation * estimate if scale.log else deviation])
        inferred[:, ~self._enough(n_valid) | (resampled.freedom == 0)] = np.nan
        return np.array([estimate, *inferred, n_valid])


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
        Along `statistic` and `draw`, with NaN where a resample failed. It is always lazy.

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
    each = [_distribution(swept, plan, chosen, wanted) for swept in sweep.cubes]
    if len(each) > 1:
        each = [
            xr.DataArray(values, {"model": swept.cube["model"]})
            .reindex(model=sweep.outline["model"])
            .variable
            for swept, values in zip(sweep.cubes, each, strict=True)
        ]
    values = xr.Variable.concat(each, "task") if len(each) > 1 else each[0]
    names = [statistic.name for statistic in chosen]
    coords = sweep.result_coords(set(values.dims))
    attrs = sweep.stamp(**plan.record(sweep), statistics=names)
    result = xr.DataArray(values, coords, name="resampled", attrs=attrs)
    return result.assign_coords(statistic=names, draw=np.arange(plan.n_resamples))


def _distribution(
    swept: SweptCube, plan: Resampling, statistics: Sequence[Statistic], wanted: Mapping[str, int]
) -> xr.Variable:
    import dask.array as da

    by_board = any(statistic.needs("rivals") for statistic in statistics)
    chunks = chunks_of(swept, 0, wanted, by_board=by_board)
    n_runs = math.prod(chunks.values())
    work = n_runs * (math.prod(swept.arrays.values.shape[-3:]) + RUN_WORK) * plan.n_resamples
    most = min(
        math.ceil(plan.n_resamples / n_pieces(work)), MOST_VALUES // (n_runs * len(statistics))
    )
    draws = xr.Variable(
        "draw", da.arange(plan.n_resamples, chunks=wanted.get("draw", max(most, 1)))
    )
    return xr.apply_ufunc(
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


def _resampled_block(
    divider: Divider,
    plan: Resampling,
    statistics: Sequence[Statistic],
    by_board: bool,
    draws: np.ndarray,
    *arrays: np.ndarray,
) -> np.ndarray:
    """(draws, *runs, statistics). Only `draws` has the first of those axes."""
    shape, first = arrays[0].shape[: len(divider.run_dims)], int(draws.flat[0])
    values = np.full((math.prod(shape), len(statistics), draws.size), np.nan)
    for runs, data in divider(RunArrays(*arrays), by_board):
        places = [at for at, each in enumerate(statistics) if not each.obstacle(data.layout)]
        if places:
            own = [statistics[place] for place in places]
            found = plan.values(data, own, range(first, first + draws.size))
            for statistic, place, rows in zip(own, places, found.swapaxes(0, 1), strict=True):
                values[runs, place] = statistic.scale(data.layout).reported(rows)
    return np.moveaxis(values, -1, 0).reshape(draws.size, *shape, len(statistics))
