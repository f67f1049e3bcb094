"""Bootstrap intervals, and the resampled values behind them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from rpx_xr.analysis import diagnosis
from rpx_xr.analysis.apply import Analysis, Output, apply, apply_to_draws, check_free
from rpx_xr.analysis.notes import Notes
from rpx_xr.analysis.part import Part
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.statistics import Named
from rpx_xr.analysis.view import View
from rpx_xr.errors import check_choice, check_fraction, listing
from rpx_xr.kernels.intervals import FIELDS, METHODS, Intervals
from rpx_xr.kernels.scores import QUALITY
from rpx_xr.provenance import Rng, stamp

STATISTICS = ("phi", "jedi", "j_min")
ALONG = ("statistic",)


def bootstrap(
    cube: xr.DataArray,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    method: str = "inversion",
    by: str | None = None,
    rng: Rng = None,
    min_success: float = 0.5,
    chunks: Mapping[str, int] | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Confidence intervals for each run, from resampling its scenes.

    Args:
        cube: Values over `scene`, `phase` and `metric`. Any other dimension is broadcast.
        statistics: From "phi", "phi_paired", "phi_pillai", "transition_phi[a->b]", "jedi",
            "j_min" and "jedi_phase[a]".
        n_resamples: From 50 to 10,000,000.
        confidence_level: Of the two-sided interval.
        method: "inversion" inverts a test for any Φ, and takes percentiles for JEDI, with an
            allowance for tied phases in `j_min`; under 10 scenes or clusters it widens them to
            Student's t. "percentile", "basic" and "bca" are the textbook intervals, which cover Φ
            poorly.
        by: Resample by "scene", within each "tier", or by whole "cluster". The default is
            clusters where a task has them.
        rng: The seed. It is recorded in `attrs["seed"]`, also when it is fresh.
        min_success: The share of resamples that must succeed for an interval.
        chunks: Sizes along the runs' dimensions and "draw". They do not change the numbers.
        floor: As in `summarize`.
        condition_limit: As in `summarize`.
    """
    check_choice("method", method, METHODS)
    check_fraction("confidence_level", confidence_level)
    check_fraction("min_success", min_success, zero=True, one=True)
    view = View.of(cube, floor=floor, condition_limit=condition_limit)
    check_free(view, ["draw"])
    named = Named.of(view, statistics)
    plan = Resampling.of(view, named, n_resamples, by, rng, curves=method == "inversion")
    outputs = {
        "estimate": Output("value on the data", ALONG),
        "ci_low": Output("lower confidence limit", ALONG),
        "ci_high": Output("upper confidence limit", ALONG),
        "debiased": Output("estimate corrected for its bias", ALONG),
        "resample_mean": Output("mean of the resampled values", ALONG),
        "standard_error": Output("standard deviation of the resampled values", ALONG),
        "n_success": Output("resamples that gave a value", ALONG, 0),
        "n_failed": Output("resamples that gave no value", ALONG, plan.n_resamples),
        "notes": Output("reasons and warnings, one a line", fill=""),
    }
    kernel = _IntervalKernel(plan, method, float(confidence_level), float(min_success))
    sizes = plan.chunks(view, chunks)
    states = []
    if sizes["draw"] < plan.n_resamples:
        rows = ("state_row", plan.state_rows(view))
        state = apply_to_draws(view, partial(_states, plan), rows, plan.n_resamples, sizes)
        states = [state.chunk({"draw": -1})]
    analysis = Analysis(kernel, outputs, {"statistic": named.names})
    result = apply(view, analysis, sizes, "Resampling", *states)
    result.attrs = stamp(
        view.attrs,
        **plan.record(view),
        statistics=named.names,
        confidence_level=confidence_level,
        method=method,
        min_success=min_success,
        floor=floor,
        condition_limit=condition_limit,
    )
    return result


def bootstrap_distribution(
    cube: xr.DataArray,
    *,
    statistics: str | Iterable[str] = STATISTICS,
    n_resamples: int = N_RESAMPLES,
    by: str | None = None,
    rng: Rng = None,
    chunks: Mapping[str, int] | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.DataArray:
    """The resampled values behind `bootstrap` with the same options; NaN where one failed.

    The result is always lazy, and chunked along `draw`.
    """
    view = View.of(cube, floor=floor, condition_limit=condition_limit)
    check_free(view, ["statistic", "draw"])
    named = Named.of(view, statistics)
    plan = Resampling.of(view, named, n_resamples, by, rng)
    rows = ("statistic", len(named.names))
    sizes = plan.chunks(view, chunks, kept_rows=len(named.names))
    values = apply_to_draws(view, partial(resampled_values, plan), rows, plan.n_resamples, sizes)
    coords = view.result_coords(set(values.dims))
    coords |= {"statistic": xr.Variable("statistic", named.names)}
    attrs = stamp(
        view.attrs,
        **plan.record(view),
        statistics=named.names,
        floor=floor,
        condition_limit=condition_limit,
    )
    result = xr.DataArray(values, coords, name="resampled", attrs=attrs)
    return result.assign_coords(draw=np.arange(plan.n_resamples))


def resampled_values(plan: Resampling, cells: np.ndarray, part: Part, draws: range) -> np.ndarray:
    """(R, statistics, draws) for a task's (R, N, P, K) cells."""
    values = np.full((len(cells), len(plan.statistics.names), len(draws)), np.nan)
    places, job = plan.job(part)
    if places:
        counts = plan.counts(part, draws)
        for runs, scores in job.batches(cells, counts):
            values[runs, places] = scores.table(scores.resampled(counts))
    return values


def _states(plan: Resampling, cells: np.ndarray, part: Part, draws: range) -> np.ndarray:
    job, counts = plan.job(part)[1], plan.counts(part, draws)
    return np.concatenate([scores.resampled(counts) for _, scores in job.batches(cells, counts)])


@dataclass(frozen=True)
class _IntervalKernel:
    plan: Resampling
    method: str
    confidence_level: float
    min_success: float

    def __call__(
        self, cells: np.ndarray, part: Part, states: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Intervals from the runs' resampled `states`, or from resampling them here."""
        places, job = self.plan.job(part)
        if not places:
            return {}
        names = np.array(self.plan.statistics.names)
        counts = self.plan.counts(part)
        table = np.full((len(cells), len(names), len(FIELDS)), np.nan)
        for runs, scores in job.batches(cells, counts):
            state = scores.resampled(counts) if states is None else states[runs]
            table[runs, places] = Intervals(
                scores, state, counts.units, self.method, self.confidence_level, self.min_success
            ).table()
        found = dict(zip(FIELDS, np.moveaxis(table, -1, 0), strict=True))
        found["n_success"] = np.nan_to_num(found["n_success"])
        found["n_failed"] = len(counts) - found["n_success"]
        return found | {"notes": self._notes(cells, part, places, found)}

    def _notes(
        self, cells: np.ndarray, part: Part, places: list[int], found: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        names, units = np.array(self.plan.statistics.names), part.units(self.plan.by)
        notes, kept = Notes(len(cells)), ~np.isnan(cells).any(axis=(2, 3))
        statistics = self.plan.job(part)[1].statistics
        diagnosis.explain_estimates(notes, cells, part, statistics, found["estimate"][:, places])
        lacking = ~np.isnan(found["estimate"]) & np.isnan(found["ci_low"])
        alone = units.freedom(kept) == 0
        notes.add(
            lacking.any(axis=1) & alone,
            "No intervals: there is only one scene or cluster to draw from.",
        )
        notes.add(
            lacking.any(axis=1) & ~alone,
            lambda run: (
                f"No interval for {listing(names[lacking[run]])}: only "
                f"{found['n_success'][run, lacking[run]].min():,.0f} of "
                f"{self.plan.n_resamples:,} resamples gave a value."
            ),
        )
        given, verdict = ~np.isnan(found["ci_low"]).all(axis=1), "too narrow"
        if self.plan.curves:
            phis = np.array(places)[[each.source != QUALITY for each in statistics]]
            opened = (found["ci_high"][:, phis] == 1) & (found["estimate"][:, phis] < 1)
            diagnosis.explain_open_limits(notes, opened.any(axis=1), cells, part)
            verdict = "rough"
        diagnosis.explain_units(notes, given, kept, part, self.plan.by, verdict)
        return notes.text
