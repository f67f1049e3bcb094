"""Bootstrap intervals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import xarray as xr

from rpx_xr.analysis.apply import apply
from rpx_xr.analysis.bootstrap_intervals import ALONG, FIELDS, Intervals
from rpx_xr.analysis.chunks import RUN_WORK, checked_chunks, free_workers, n_pieces
from rpx_xr.analysis.groups import Globs
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Analysis, Output
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.provenance import Rng

STATISTICS = ("phi", "jedi", "j_min")
# Drawing a scene's count takes about as long as resampling this many values.
DRAW_WORK = 140
# A run of this many values takes some 200 MB to resample.
LARGE_RUN = 2**21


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
    groups: Globs | None = None,
    overall: bool | None = None,
    weighting: str | None = None,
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
        "inversion" is each statistic's own: test inversion for a Φ, and otherwise the interval of
        `means`, with an allowance for tied phases in a minimum. "percentile", "basic" and "bca"
        are the textbook intervals, which cover Φ poorly. Seeds widen any of them.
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
    groups, overall, weighting
        As in `means`. A group's interval is not resampled, and there is no Φ of a group.

    Returns
    -------
    xarray.Dataset
        Along `statistic`: `estimate`, `ci_low`, `ci_high`, `debiased`, `resample_mean`,
        `standard_error`, `n_success` and `n_failed`. Also `n_seeds`, `notes` and `note_codes`.
        For a `log` metric, the standard error is the logarithm's times the estimate.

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
    sweep = sweep.with_groups(groups, overall, weighting)
    sweep.check_free(["draw"])
    chosen = sweep.statistics(statistics)
    plan = Resampling.of(sweep, n_resamples, by, rng)
    wanted = checked_chunks(chunks, [*sweep.run_sizes, "draw"])
    plan = replace(plan, draw_chunk=_draw_chunk(sweep, plan.n_resamples, wanted))
    intervals = Intervals(plan, chosen, method, confidence_level, min_success)
    divides_draws = plan.draw_chunk < plan.n_resamples
    analysis = Analysis(
        "Resampling",
        intervals,
        {
            **FIELDS,
            "n_failed": Output("resamples that gave no value", ALONG, plan.n_resamples),
            **N_SEEDS,
            **NOTES,
        },
        {"statistic": [statistic.name for statistic in chosen]},
        options=intervals.record(sweep),
        passes=0 if divides_draws else plan.n_resamples,
        by_board=any(statistic.needs("rivals") for statistic in chosen),
        shares_work=divides_draws,
        needs_ranges=intervals.needs_ranges,
        of_group=intervals.of_group,
    )
    return apply(sweep, analysis, wanted)


def _draw_chunk(sweep: Sweep, n_resamples: int, wanted: Mapping[str, int]) -> int:
    """The resamples that one worker takes: all of them if the workers divide the runs instead."""
    if "draw" in wanted:
        return n_resamples if wanted["draw"] == -1 else wanted["draw"]
    n_runs = math.prod(sweep.run_sizes.values())
    scoring = sum(swept.cube.size for swept in sweep.cubes) + n_runs * RUN_WORK
    drawing = sum(swept.cube.sizes["scene"] for swept in sweep.cubes) * DRAW_WORK
    # Workers that divide the runs each draw all the counts, and each hold a run's terms. So that
    # is done where there are runs enough, drawing is the smaller job, and no run is large.
    divide_runs = n_runs >= free_workers() and 2 * drawing < scoring < n_runs * LARGE_RUN
    if sweep.is_lazy or divide_runs:
        return n_resamples
    return math.ceil(n_resamples / n_pieces((scoring + drawing) * n_resamples))
