"""Bootstrap intervals from a statistic's resampled state."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rpx_xr.kernels.caching import cached_property
from rpx_xr.kernels.draws import FEW_UNITS, Units
from rpx_xr.kernels.runs import group_sums, unit_for
from rpx_xr.kernels.terms import Value


class Limits(NamedTuple):
    limits: np.ndarray  # (R, 2)
    debiased: np.ndarray | None = None  # (R,), where the method has its own


@dataclass(frozen=True, eq=False)
class Resampled:
    """One statistic of a batch of runs, under every resample."""

    terms: Any
    value: Value
    state: np.ndarray
    units: Units
    confidence_level: float

    @property
    def tails(self) -> np.ndarray:
        return tail_shares(self.confidence_level)

    @cached_property
    def estimate(self) -> np.ndarray:
        return self.value(self.terms, self.terms.observed)[:, 0]

    @cached_property
    def values(self) -> np.ndarray:
        """(R, B); NaN where a resample fails."""
        return self.value(self.terms, self.state)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(R,) count, mean and standard deviation of the values that are not NaN."""
        scale = unit_for(np.abs(self.estimate))
        errors = self.values - self.estimate[:, None]
        if (scale != 1).any():
            errors /= scale[:, None]
        total, n_valid = errors.sum(axis=-1), np.full(len(errors), errors.shape[-1])
        if np.isnan(total).any():
            failed = np.isnan(errors)
            errors[failed] = 0
            total, n_valid = errors.sum(axis=-1), n_valid - failed.sum(axis=-1)
        variance = (np.vecdot(errors, errors) - total**2 / n_valid) / (n_valid - 1)
        deviation = np.sqrt(np.maximum(variance, 0))
        return n_valid, self.estimate + scale * total / n_valid, scale * deviation

    @cached_property
    def n_units(self) -> np.ndarray:
        return self.units.in_strata(self.terms.kept).sum(axis=-1)

    @cached_property
    def freedom(self) -> np.ndarray:
        return self.units.freedom(self.terms.kept)

    @property
    def widening(self) -> np.ndarray:
        """(R,) from the normal's interval to Student's."""
        return _student(self.tails[1], self.n_units, self.freedom) / special.ndtri(self.tails[1])


def tail_shares(confidence_level: float) -> np.ndarray:
    return np.array([1 - confidence_level, 1 + confidence_level]) / 2


def quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As `np.nanquantile` along the last axis, where each row may have its own (..., S) shares."""
    ordered = np.sort(values, axis=-1)
    last = np.full((*values.shape[:-1], 1), values.shape[-1] - 1)
    if np.isnan(ordered[..., -1]).any():
        last = np.maximum(last - np.isnan(ordered).sum(axis=-1, keepdims=True), 0)
    place = last * shares
    below = np.nan_to_num(place).astype(int)
    lower, upper = (
        np.take_along_axis(ordered, at, -1) for at in (below, np.minimum(below + 1, last))
    )
    return lower + (upper - lower) * (place - below)


def percentile_limits(resampled: Resampled) -> Limits:
    return Limits(quantiles(resampled.values, resampled.tails))


def basic_limits(resampled: Resampled) -> Limits:
    return Limits(2 * resampled.estimate[:, None] - percentile_limits(resampled).limits[:, ::-1])


def bca_limits(resampled: Resampled) -> Limits:
    """Efron's (1987) adjusted tail shares, with the jackknife taken within each stratum."""
    terms, units, estimate = resampled.terms, resampled.units, resampled.estimate[:, None]
    gap, tie = resampled.values - estimate, 1e-12 * np.abs(estimate)
    below = ((gap < -tie).sum(axis=-1) + (gap <= tie).sum(axis=-1)) / (2 * resampled.moments[0])
    bias = special.ndtri(below)[:, None]

    left_out = resampled.value(terms, terms.left_out(units))
    counted = (units.sum(terms.kept) > 0) & ~np.isnan(left_out)
    left_out = np.where(counted, left_out - estimate, 0.0)
    stratum = units.stratum
    size = np.maximum(group_sums(counted, stratum), 1)[:, stratum]
    pull = (group_sums(left_out, stratum)[:, stratum] / size - left_out) * counted
    pull *= (size - 1) / size / unit_for(np.abs(pull).max(axis=-1, keepdims=True))
    skew = np.nan_to_num(np.vecdot(pull**2, pull) / (6 * np.vecdot(pull, pull) ** 1.5))

    z = bias + special.ndtri(resampled.tails)
    stretch = 1 - skew[:, None] * z
    # Past the pole of the adjustment, its limit is the most extreme resample.
    return Limits(quantiles(resampled.values, special.ndtr(bias + z / np.maximum(stretch, 1e-9))))


def expanded_limits(resampled: Resampled) -> Limits:
    """Percentiles, at the level that makes them a t interval for normal data."""
    counts = resampled.n_units, resampled.freedom
    return Limits(_expanded(resampled.values, resampled.estimate, resampled.tails, *counts))


def average_limits(resampled: Resampled) -> Limits:
    """Of `MeanTerms`, with the degrees of freedom of its t interval.

    That interval itself serves right-or-wrong cells: resampling cannot show what all-right answers
    might have been.
    """
    terms, tails = resampled.terms, resampled.tails
    estimates = terms.estimates(resampled.units)
    freedom = estimates.weighted(terms.weights).freedom[0]
    n_units = freedom + resampled.n_units - resampled.freedom
    limits = _expanded(resampled.values, resampled.estimate, tails, n_units, freedom)
    if (binary := terms.binary.all(axis=0)).any():
        limits[binary] = terms.average_limits(estimates, tails)[binary]
    return Limits(limits)


def worst_limits(resampled: Resampled) -> Limits:
    """Of `MeanTerms`. The better limit must hold for whichever phase is worst, so they share it."""
    terms, units = resampled.terms, resampled.units
    used = terms.sizes > 0
    shares = np.tile(resampled.tails, (used.shape[1], 1))
    better = int(terms.direction > 0)
    shares[:, better] = better + (shares[:, better] - better) / used.sum(axis=0)
    kept = terms.counts > 0
    counts = units.in_strata(kept).sum(axis=-1), units.freedom(kept)
    limits = _expanded(resampled.state.swapaxes(0, 1), terms.means, shares, *counts)
    if terms.binary.any():
        limits[terms.binary] = terms.column_limits(units, shares)[terms.binary]
    limits[~used] = np.inf * terms.direction
    return Limits(limits.min(axis=0) if better else limits.max(axis=0))


def _student(shares: np.ndarray, n_units: Any, freedom: Any) -> np.ndarray:
    """Where a t interval's limits lie, in standard deviations of the resamples."""
    return special.stdtrit(freedom, shares) * np.sqrt(n_units / freedom)


def _expanded(
    values: np.ndarray,
    estimate: np.ndarray,
    shares: np.ndarray,
    n_units: np.ndarray,
    freedom: np.ndarray,
) -> np.ndarray:
    # Resamples of a few units do not reach that far into the tails, so the rest is a stretch.
    wanted = _student(shares, n_units[..., None], freedom[..., None])
    farthest = np.abs(_student(shares, FEW_UNITS, FEW_UNITS - 1))
    reached = wanted.clip(-farthest, farthest)
    limits = quantiles(values, special.ndtr(reached))
    return limits + (limits - estimate[..., None]) * (wanted / reached - 1)


# The textbook intervals. The default, "inversion", is each statistic's own.
TEXTBOOK = {"percentile": percentile_limits, "basic": basic_limits, "bca": bca_limits}
