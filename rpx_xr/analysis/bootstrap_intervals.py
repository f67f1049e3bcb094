"""The kernel of `bootstrap`: from a batch of resampled runs to their intervals and notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import concatenated
from rpx_xr.analysis.groups import (
    Attendance,
    TaskGroup,
    estimates_of,
    group_obstacle,
    places_of,
)
from rpx_xr.analysis.outputs import Output
from rpx_xr.analysis.resampling import Resampling
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.inference.groups import JoinedUncertainty
from rpx_xr.inference.uncertainty import Uncertainty
from rpx_xr.kernels.intervals import TEXTBOOK, Resampled, tail_shares
from rpx_xr.kernels.means import first_worst
from rpx_xr.kernels.terms import Resamplable
from rpx_xr.notes import Notes
from rpx_xr.statistics import Scale, Statistic, applicable

METHODS = ("inversion", *TEXTBOOK)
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
        places = applicable(self.statistics, data.layout)
        if not places:
            return self._batch(places, data, [])
        chosen, inverted = [self.statistics[place] for place in places], self.method == "inversion"
        batch = partial(self._batch, places)
        return concatenated(self.plan.in_batches(batch, data, chosen, for_interval=inverted))

    def _batch(
        self, places: list[int], data: TaskData, states: list[tuple[Resamplable, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """The outputs of a batch, from the terms and state of the statistics at these `places`."""
        units, notes = data.layout.units(self.plan.by), Notes(len(data))
        table = np.full((len(FIELDS), len(data), len(self.statistics)), np.nan)
        fields = dict(zip(FIELDS, table, strict=True))
        fields["n_success"][:] = 0
        for place, (terms, state) in zip(places, states, strict=True):
            statistic = self.statistics[place]
            value, kept = statistic.definition.value, statistic.terms(data).kept
            resampled = Resampled(terms, value, state, kept, units, float(self.confidence_level))
            table[..., place] = self._fields(statistic, resampled, data)
            has_interval = ~np.isnan(fields["ci_low"][:, place])
            has_interval &= len(data.layout.scene) > 1
            diagnosis.explain_units(notes, data, has_interval, resampled.n_units, self.plan.by)

        diagnosis.explain_left_out(notes, data)
        for statistic, estimate in zip(self.statistics, fields["estimate"].T, strict=True):
            statistic.explain(notes, data, np.isnan(estimate))
        lacks_interval = ~np.isnan(fields["estimate"]) & np.isnan(fields["ci_low"])
        enough = self._enough(fields["n_success"])
        notes.add((lacks_interval & enough).any(axis=1), "one_unit")
        lacks_interval &= ~enough
        notes.add(
            lacks_interval.any(axis=1),
            "resamples_failed",
            statistics=lambda run: [
                self.statistics[place].name for place in lacks_interval[run].nonzero()[0]
            ],
            n_success=lambda run: fields["n_success"][run, lacks_interval[run]].min(),
            n_resamples=self.plan.n_resamples,
        )
        fields |= {"n_failed": self.plan.n_resamples - fields["n_success"], "n_seeds": data.n_seeds}
        return fields | notes.variables()

    def _enough(self, n_success: np.ndarray) -> np.ndarray:
        """Whether enough resamples gave a value. A standard deviation takes two."""
        return n_success >= max(self.min_success * self.plan.n_resamples, 2)

    def _fields(self, statistic: Statistic, resampled: Resampled, data: TaskData) -> np.ndarray:
        """(FIELDS, R) of one statistic."""
        scale, estimate = statistic.scale(data.layout), resampled.estimate
        n_valid, mean, deviation = resampled.moments
        limits, debiased, seed_error = self._limits(statistic, resampled, data)
        if debiased is None:
            debiased = 2 * estimate - mean  # less the bootstrap's bias, which is mean − estimate
        inferred = _reported(
            scale, estimate, limits, debiased, mean, np.hypot(deviation, seed_error)
        )
        has_no_spread = (resampled.freedom == 0) & (seed_error == 0)
        inferred[:, ~self._enough(n_valid) | has_no_spread] = np.nan
        return np.array([scale.reported(estimate), *inferred, n_valid])

    def _limits(
        self, statistic: Statistic, resampled: Resampled, data: TaskData
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The (R, 2) limits, any debiased estimate, and the standard error that seeds add."""
        resampled_limits = TEXTBOOK.get(self.method, statistic.definition.interval)
        has_seeds, seed_error = data.most_seeds > 1, np.zeros(len(data))
        if resampled_limits is not None and not has_seeds:
            return *resampled_limits(resampled), seed_error

        parts = statistic.parts(data, resampled.units)
        uncertainty, direction = Uncertainty.of(parts), statistic.scale(data.layout).direction
        worst = first_worst(uncertainty.value, direction), np.arange(len(data))
        if has_seeds and not parts.has_scenes:  # the seeds are the units, and all of the error
            resampled_limits, seed_error = None, np.nan_to_num(uncertainty.standard_error[worst])
        elif uncertainty.seed_spread is not None:
            seed_error = uncertainty.seed_spread.added[worst]
        if resampled_limits is None:
            return uncertainty.limits_of_worst(resampled.tails, direction), None, seed_error
        limits, debiased = resampled_limits(resampled)
        return uncertainty.with_seeds(limits, resampled.tails)[worst], debiased, seed_error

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
        table[-1] = 0  # n_success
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
        fields = dict(zip(FIELDS, table, strict=True))
        # Nothing was resampled, so no resample succeeded and none failed.
        fields |= {"n_failed": fields["n_success"], "n_seeds": attendance.n_seeds}
        return fields | notes.variables()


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
