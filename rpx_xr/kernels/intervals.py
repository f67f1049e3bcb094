"""Bootstrap intervals from a statistic's resampled state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.sums import group_sums, unit_for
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
    kept: np.ndarray  # (R, N) the scenes that have terms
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
        return self.units.in_strata(self.kept).sum(axis=-1)

    @cached_property
    def freedom(self) -> np.ndarray:
        return self.units.freedom(self.kept)

    @property
    def widening(self) -> np.ndarray:
        """(R,) from the normal's interval to Student's, for few units (Hesterberg, 2015).

        The resamples' variance is also too small by the factor (n − 1)/n, as a sample's is.
        """
        tail, freedom = self.tails[1], self.freedom
        student = special.stdtrit(freedom, tail) * np.sqrt(self.n_units / freedom)
        return student / special.ndtri(tail)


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


# The textbook intervals. The default, "inversion", is each statistic's own.
TEXTBOOK = {"percentile": percentile_limits, "basic": basic_limits, "bca": bca_limits}
