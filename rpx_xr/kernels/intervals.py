"""Bootstrap intervals from a statistic's resampled state.

θ̂ is the estimate, and θ* its value in a resample. The textbook intervals follow Efron and
Tibshirani (1993), An Introduction to the Bootstrap.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.runs import VALUE_ROUNDING
from rpx_xr.kernels.sums import group_sums, safe_divisor
from rpx_xr.kernels.terms import Value

# BCa's adjustment has a pole where 1 − â(ẑ₀ + z) is 0. Held above this, that denominator sends the
# limit to the most extreme resample, where past the pole it would jump to the other tail.
LEAST_BCA_DENOMINATOR = 1e-9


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
        # Taken about the estimate, the sum of squares keeps its digits.
        scale = safe_divisor(np.abs(self.estimate))
        errors = self.values - self.estimate[:, None]
        if (scale != 1).any():
            errors /= scale[:, None]
        total, n_valid = errors.sum(axis=-1), np.full(len(errors), errors.shape[-1])
        if np.isnan(total).any():  # some resamples failed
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
        """(R,) the factor t·√(n/ν)/z for n units on ν degrees of freedom (Hesterberg, 2015).

        A bootstrap interval is too narrow in two ways. It is like one with the normal's z in place
        of Student's t, and like one whose variance has the divisor n in place of ν.
        """
        tail, freedom = self.tails[1], self.freedom
        student = special.stdtrit(freedom, tail) * np.sqrt(self.n_units / freedom)
        return student / special.ndtri(tail)


def tail_shares(confidence_level: float) -> np.ndarray:
    """α/2 and 1 − α/2."""
    return np.array([1 - confidence_level, 1 + confidence_level]) / 2


def quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As `np.nanquantile` along the last axis, but each row may have its own (..., S) shares.

    The quantile at q of n sorted values lies at the place (n − 1)·q, by linear interpolation.
    """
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
    """The quantiles of θ* at α/2 and 1 − α/2 (Efron and Tibshirani, chapter 13)."""
    return Limits(quantiles(resampled.values, resampled.tails))


def basic_limits(resampled: Resampled) -> Limits:
    """The percentile limits reflected about the estimate: 2θ̂ − upper, and 2θ̂ − lower.

    The name is from Davison and Hinkley (1997), Bootstrap Methods and their Application.
    """
    return Limits(2 * resampled.estimate[:, None] - percentile_limits(resampled).limits[:, ::-1])


def bca_limits(resampled: Resampled) -> Limits:
    """Efron's (1987) bias-corrected and accelerated interval (Efron and Tibshirani, chapter 14).

    The limits are the quantiles of θ* at N(ẑ₀ + (ẑ₀ + z)/(1 − â(ẑ₀ + z))), where N is the normal
    distribution function and z its quantile at α/2 or 1 − α/2.
    """
    z0_hat, a_hat = _bias_correction(resampled)[:, None], _acceleration(resampled)[:, None]
    shifted = z0_hat + special.ndtri(resampled.tails)
    denominator = np.maximum(1 - a_hat * shifted, LEAST_BCA_DENOMINATOR)
    return Limits(quantiles(resampled.values, special.ndtr(z0_hat + shifted / denominator)))


def _bias_correction(resampled: Resampled) -> np.ndarray:
    """(R,) ẑ₀: the normal quantile at the share of θ* below θ̂. A tie counts half, as in scipy."""
    estimate, n_valid = resampled.estimate[:, None], resampled.moments[0]
    gaps, tie = resampled.values - estimate, VALUE_ROUNDING * np.abs(estimate)
    n_below, n_below_or_tied = (gaps < -tie).sum(axis=-1), (gaps <= tie).sum(axis=-1)
    return special.ndtri((n_below + n_below_or_tied) / (2 * n_valid))


def _acceleration(resampled: Resampled) -> np.ndarray:
    """(R,) â = Σ L³ / (6·(Σ L²)^1.5), from the jackknife within each stratum.

    With θ₋ᵤ the statistic without unit u of a stratum of n, L = (n − 1)/n · (mean θ₋ − θ₋ᵤ).
    """
    terms, units, stratum = resampled.terms, resampled.units, resampled.units.stratum
    left_out = resampled.value(terms, terms.left_out(units))
    counted = (units.sum(terms.kept) > 0) & ~np.isnan(left_out)
    shifts = np.where(counted, left_out - resampled.estimate[:, None], 0.0)
    n = np.maximum(group_sums(counted, stratum), 1)[:, stratum]
    influence = (group_sums(shifts, stratum)[:, stratum] / n - shifts) * counted
    influence *= (n - 1) / n / safe_divisor(np.abs(influence).max(axis=-1, keepdims=True))
    cubes, squares = np.vecdot(influence**2, influence), np.vecdot(influence, influence)
    return np.nan_to_num(cubes / (6 * squares**1.5))


# The textbook intervals. The default, "inversion", is each statistic's own.
TEXTBOOK = {"percentile": percentile_limits, "basic": basic_limits, "bca": bca_limits}
