"""Bootstrap intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import (
    apply,
    concatenated,
)
from rpx_xr.analysis.chunks import (
    RUN_WORK,
    checked_chunks,
    free_workers,
    n_pieces,
)
from rpx_xr.analysis.groups import (
    Attendance,
    Globs,
    TaskGroup,
    estimates_of,
    group_obstacle,
    places_of,
)
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Analysis, Output
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.inference.groups import JoinedUncertainty
from rpx_xr.inference.uncertainty import Uncertainty
from rpx_xr.kernels.intervals import TEXTBOOK, Resampled, tail_shares
from rpx_xr.kernels.means import first_worst
from rpx_xr.kernels.terms import Resamplable
from rpx_xr.notes import Notes
from rpx_xr.provenance import Rng
from rpx_xr.statistics import Scale, Statistic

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
    "standard_error": Output(
        "standard deviation of the resampled values, with what seeds add", ALONG
    ),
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
        passes=0 if plan.draw_chunk < plan.n_resamples else plan.n_resamples,
        by_board=any(statistic.needs("rivals") for statistic in chosen),
        spreads=plan.draw_chunk < plan.n_resamples,
        needs_ranges=intervals.needs_ranges,
        of_group=intervals.of_group,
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

    @property
    def needs_ranges(self) -> bool:
        return any(statistic.definition.interval is None for statistic in self.statistics)

    def __call__(self, data: TaskData) -> dict[str, np.ndarray]:
        places = [at for at, each in enumerate(self.statistics) if not each.obstacle(data.layout)]
        if not places:
            return self._batch(places, data, [])
        chosen, inverted = [self.statistics[place] for place in places], self.method == "inversion"
        batch = partial(self._batch, places)
        return concatenated(self.plan.in_batches(batch, data, chosen, for_interval=inverted))

    def _batch(
        self, places: list[int], data: TaskData, states: list[tuple[Resamplable, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        units, notes = data.layout.units(self.plan.by), Notes(len(data))
        table = np.full((len(FIELDS), len(data), len(self.statistics)), np.nan)
        found = dict(zip(FIELDS, table, strict=True))
        found["n_success"][:] = 0
        for place, (terms, state) in zip(places, states, strict=True):
            statistic = self.statistics[place]
            value, kept = statistic.definition.value, statistic.terms(data).kept
            resampled = Resampled(terms, value, state, kept, units, float(self.confidence_level))
            table[..., place] = self._fields(statistic, resampled, data)
            given = ~np.isnan(found["ci_low"][:, place])
            given &= len(data.layout.scene) > 1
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
        found |= {"n_failed": self.plan.n_resamples - found["n_success"], "n_seeds": data.n_seeds}
        return found | notes.variables()

    def _enough(self, n_success: np.ndarray) -> np.ndarray:
        return n_success >= max(self.min_success * self.plan.n_resamples, 2)

    def _fields(self, statistic: Statistic, resampled: Resampled, data: TaskData) -> np.ndarray:
        """(FIELDS, R)"""
        scale, estimate = statistic.scale(data.layout), resampled.estimate
        n_valid, mean, deviation = resampled.moments
        limits, debiased, by_seeds = self._limits(statistic, resampled, data)
        debiased = 2 * estimate - mean if debiased is None else debiased
        inferred = _reported(scale, estimate, limits, debiased, mean, np.hypot(deviation, by_seeds))
        inferred[:, ~self._enough(n_valid) | ((resampled.freedom == 0) & (by_seeds == 0))] = np.nan
        return np.array([scale.reported(estimate), *inferred, n_valid])

    def _limits(
        self, statistic: Statistic, resampled: Resampled, data: TaskData
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The (R, 2) limits, any debiased estimate, and the standard error that seeds add."""
        from_resamples = TEXTBOOK.get(self.method, statistic.definition.interval)
        has_seeds, by_seeds = data.most_seeds > 1, np.zeros(len(data))
        if from_resamples is not None and not has_seeds:
            return *from_resamples(resampled), by_seeds

        parts = statistic.parts(data, resampled.units)
        uncertainty, direction = Uncertainty.of(parts), statistic.scale(data.layout).direction
        worst = first_worst(uncertainty.value, direction), np.arange(len(data))
        if has_seeds and not parts.has_scenes:
            from_resamples, by_seeds = None, np.nan_to_num(uncertainty.standard_error[worst])
        elif uncertainty.seed_spread is not None:
            by_seeds = uncertainty.seed_spread.added[worst]
        if from_resamples is None:
            return uncertainty.limits_of_worst(resampled.tails, direction), None, by_seeds
        limits, debiased = from_resamples(resampled)
        return uncertainty.with_seeds(limits, resampled.tails)[worst], debiased, by_seeds

    def of_group(self, group: TaskGroup) -> dict[str, np.ndarray]:
        """Tasks of one size share their resamples, so a group's interval comes from their parts."""
        group, notes = group.by_unit(self.plan.by), Notes(len(group))
        joined = {}
        for statistic in self.statistics:
            if obstacle := group_obstacle(statistic, group):
                notes.add(True, obstacle.code, **obstacle.arguments)
            else:
                joined[statistic] = JoinedUncertainty(
                    len(estimates_of(statistic, group)), group.shape
                )
        attendance = Attendance(group)
        for member, data, placement in group if joined else ():
            has_task = np.ones(len(data), dtype=bool)
            for statistic, total in joined.items():
                parts = statistic.parts(data, data.layout.units(self.plan.by))
                of_task = Uncertainty.over_units(parts).select(places_of(statistic, group, data))
                total.add(of_task, placement)
                has_task &= ~np.isnan(of_task.value).all(axis=0)
            attendance.add(member, has_task, data.n_seeds)

        table = np.full((len(FIELDS), len(group), len(self.statistics)), np.nan)
        table[-1] = 0
        for statistic, total in joined.items():
            uncertainty, scale = total.result(len(group.members)), statistic.scale(group.layouts[0])
            worst = first_worst(uncertainty.value, scale.direction), np.arange(len(group))
            limits = uncertainty.limits_of_worst(
                tail_shares(self.confidence_level), scale.direction
            )
            estimate, error = uncertainty.value[worst], uncertainty.standard_error[worst]
            inferred = _reported(scale, estimate, limits, estimate, estimate * np.nan, error)
            table[:-1, :, self.statistics.index(statistic)] = [scale.reported(estimate), *inferred]
        if joined:
            attendance.explain(notes)
        found = dict(zip(FIELDS, table, strict=True))
        return (
            found
            | {"n_failed": found["n_success"], "n_seeds": attendance.n_seeds}
            | notes.variables()
        )


def _reported(
    scale: Scale,
    estimate: np.ndarray,
    limits: np.ndarray,
    debiased: np.ndarray,
    mean: np.ndarray,
    error: np.ndarray,
) -> np.ndarray:
    """The `FIELDS` from `ci_low` to `standard_error`, in the statistic's own units."""
    located = scale.reported(np.clip([*limits.T, debiased, mean], scale.low, scale.high))
    return np.array([*located, scale.reported_error(estimate, error)])
