"""Bootstrap intervals from a batch's resampled state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import FEW_UNITS, Units
from rpx_xr.kernels.inversion import invert
from rpx_xr.kernels.quantiles import tail_quantiles
from rpx_xr.kernels.runs import group_sums
from rpx_xr.kernels.scores import QUALITY, Scores, Statistic

METHODS = ("inversion", "percentile", "basic", "bca")
FIELDS = (
    "estimate",
    "ci_low",
    "ci_high",
    "debiased",
    "resample_mean",
    "standard_error",
    "n_success",
)


def moments(values: np.ndarray, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(R,) count, mean and standard deviation of the (R, B) values that are not NaN."""
    errors = values - estimate[:, None]
    total = errors.sum(axis=-1)
    n_valid = np.full(len(values), values.shape[-1])
    if np.isnan(total).any():
        failed = np.isnan(errors)
        errors[failed] = 0
        total, n_valid = errors.sum(axis=-1), n_valid - failed.sum(axis=-1)
    variance = (np.vecdot(errors, errors) - total**2 / n_valid) / (n_valid - 1)
    return n_valid, estimate + total / n_valid, np.sqrt(np.maximum(variance, 0))


@dataclass
class Intervals:
    scores: Scores
    state: np.ndarray
    units: Units
    method: str
    confidence_level: float
    min_success: float

    def table(self) -> np.ndarray:
        """(R, S, FIELDS) for the job's statistics."""
        statistics = self.scores.job.statistics
        return np.stack([self._fields(each) for each in statistics], axis=1)

    @property
    def _tails(self) -> np.ndarray:
        return np.array([1 - self.confidence_level, 1 + self.confidence_level]) / 2

    @cached_property
    def _freedom(self) -> np.ndarray:
        return self.units.freedom(self.scores.kept)

    @cached_property
    def _widening(self) -> np.ndarray:
        """(R,) from the normal's interval to Student's, where units are few; else 1."""
        n_units, share = self.units.in_strata(self.scores.kept).sum(axis=-1), self._tails[1]
        student = special.stdtrit(self._freedom, share) * np.sqrt(n_units / self._freedom)
        return np.where(n_units < FEW_UNITS, student / special.ndtri(share), 1.0)

    def _fields(self, statistic: Statistic) -> np.ndarray:
        estimate = self.scores.value(self.scores.observed, statistic)[:, 0]
        values = self.scores.value(self.state, statistic)
        n_valid, mean, deviation = moments(values, estimate)
        debiased = 2 * estimate - mean
        if self.method == "inversion" and statistic.source != QUALITY:
            limits, debiased = self._inversion(statistic, estimate, values)
        elif self.method == "inversion" and statistic.kind == "j_min":
            limits = self._lowest_phase(n_valid)
        elif self.method == "bca":
            shares = self._bca_shares(statistic, estimate, values, n_valid)
            limits = tail_quantiles(values, n_valid, shares)
        else:
            limits = tail_quantiles(values, n_valid, self._tails)
            if self.method == "basic":
                limits = 2 * estimate[:, None] - limits[:, ::-1]
        # Inversion scales each resample by its own spread between scenes, but not between clusters.
        clustered = len(self.units) < self.scores.kept.shape[1]
        if self.method == "inversion" and (statistic.source == QUALITY or clustered):
            limits += (limits - estimate[:, None]) * (self._widening[:, None] - 1)
        inferred = np.clip(np.column_stack([limits, debiased, mean, deviation]), 0, 1)
        enough = n_valid >= max(self.min_success * values.shape[-1], 2)
        inferred[~enough | (self._freedom == 0)] = np.nan
        return np.column_stack([estimate, inferred, n_valid])

    def _inversion(
        self, statistic: Statistic, estimate: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        scores, source = self.scores, statistic.source
        contrasts = scores.contrasts[source]
        observed = scores.rows(scores.observed, source)[:, : contrasts.ratio_size, 0].T
        shares = np.insert(self._tails, 1, 0.5)
        curve = scores.rows(self.state, source)
        found = invert(statistic, curve, observed, values, contrasts.rank, shares)
        held = np.column_stack([found, estimate])
        return np.column_stack([held.min(axis=1), held.max(axis=1)]), found[:, 1]

    def _lowest_phase(self, n_valid: np.ndarray) -> np.ndarray:
        """A minimum's upper limit must hold for whichever phase is lowest, so it shares α/2."""
        phases = self.scores.rows(self.state, QUALITY).swapaxes(0, 1)
        tail = self._tails[0]
        shares = np.array([tail, 1 - tail / len(phases)])
        return np.min([tail_quantiles(phase, n_valid, shares) for phase in phases], axis=0)

    @cached_property
    def _left_out(self) -> np.ndarray:
        return self.scores.left_out(self.units)

    def _bca_shares(
        self, statistic: Statistic, estimate: np.ndarray, values: np.ndarray, n_valid: np.ndarray
    ) -> np.ndarray:
        """Efron's (1987) adjusted tail shares, with the jackknife taken within each stratum."""
        gap, tie = values - estimate[:, None], 1e-12 * estimate[:, None]
        below = ((gap < -tie).sum(axis=-1) + (gap <= tie).sum(axis=-1)) / (2 * n_valid)
        bias = special.ndtri(below)[:, None]

        left_out = self.scores.value(self._left_out, statistic)
        counted = (self.units.sum(self.scores.kept) > 0) & ~np.isnan(left_out)
        left_out = np.where(counted, left_out - estimate[:, None], 0.0)
        stratum = self.units.stratum
        size = np.maximum(group_sums(counted, stratum), 1)[:, stratum]
        pull = (group_sums(left_out, stratum)[:, stratum] / size - left_out) * counted
        pull *= (size - 1) / size
        skew = np.nan_to_num((pull**3).sum(axis=-1) / (6 * (pull**2).sum(axis=-1) ** 1.5))

        z = bias + special.ndtri(self._tails)
        stretch = 1 - skew[:, None] * z
        # Past the pole of the adjustment, its limit is the most extreme resample.
        return special.ndtr(bias + z / np.maximum(stretch, 1e-9))
