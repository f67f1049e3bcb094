"""Simultaneous intervals for the differences between models, and the ranks that follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import FEW_UNITS

# Scores closer than this share of their size are equal.
TIE = 1e-12
TILE = 2**16


class Differences(NamedTuple):
    """(M, others) each, for model − other."""

    difference: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    p_adjusted: np.ndarray


def rank(estimate: np.ndarray) -> np.ndarray:
    """1 for the highest of (M,) scores; ties share the better rank."""
    return 1 + (estimate > estimate[:, None] * (1 + TIE)).sum(axis=1)


def share_of_wins(resampled: np.ndarray) -> np.ndarray:
    """(M,) how often each model is the highest in (M, B) resamples, with ties split evenly."""
    wins = resampled >= resampled.max(axis=0) * (1 - TIE)
    return np.einsum("mb,b->m", wins, 1 / wins.sum(axis=0)) / resampled.shape[1]


def rank_interval(differences: Differences) -> tuple[np.ndarray, np.ndarray]:
    """From all pairs: 1 + the models surely better, to M − those surely worse."""
    better, worse = (differences.ci_high < 0).sum(axis=1), (differences.ci_low > 0).sum(axis=1)
    return 1 + better, len(better) - worse


@dataclass(frozen=True)
class Comparison:
    estimate: np.ndarray  # (M,)
    resampled: np.ndarray  # (M, B), on shared draws and without NaN
    n_units: int
    freedom: int  # units less strata
    alpha: float

    def all_pairs(self) -> Differences:
        n_models = len(self.estimate)
        spread, largest = np.zeros((n_models, n_models)), np.zeros(self.resampled.shape[1])
        for other in range(n_models):
            spread[other + 1 :, other] = self._spread(other, other + 1, largest)
        n_pairs = n_models * (n_models - 1) // 2
        return self._differences(np.arange(n_models), spread + spread.T, largest, n_pairs)

    def against(self, reference: int) -> Differences:
        largest = np.zeros(self.resampled.shape[1])
        spread = self._spread(reference, 0, largest)[:, None]
        return self._differences(np.array([reference]), spread, largest, len(spread) - 1)

    def _spread(self, other: int, first: int, largest: np.ndarray) -> np.ndarray:
        """sd(d*) of the models from `first` on against one; raises `largest` to |d* − d|/sd(d*)."""
        n_models, n_draws = self.resampled.shape
        spread = np.empty(n_models)
        step = max(1, TILE // n_draws)
        for start in range(first, n_models, step):
            models = slice(start, start + step)
            errors = self._errors[models] - self._errors[other]
            squares = (
                np.vecdot(errors, errors) - n_draws * (self._bias[models] - self._bias[other]) ** 2
            )
            sd = np.sqrt(np.maximum(squares, 0) / (n_draws - 1))
            spread[models] = sd = np.where(sd > TIE * self.estimate[other], sd, 0)
            np.abs(errors, out=errors)
            errors *= np.where(sd > 0, 1 / sd, 0)[:, None]
            np.maximum(largest, errors.max(axis=0), out=largest)
        return spread[first:]

    @cached_property
    def _errors(self) -> np.ndarray:
        return self.resampled - self.estimate[:, None]

    @cached_property
    def _bias(self) -> np.ndarray:
        return self._errors.mean(axis=1)

    def _differences(
        self, others: np.ndarray, spread: np.ndarray, largest: np.ndarray, n_pairs: int
    ) -> Differences:
        difference = self.estimate[:, None] - self.estimate[others]
        difference[
            np.abs(difference) <= TIE * np.maximum.outer(self.estimate, self.estimate[others])
        ] = 0
        # Few units make sd(d*) both too small and unsure: move to Student's t at the same tail.
        inflation = np.sqrt(self.n_units / self.freedom)
        largest = np.sort(largest)
        n_draws = len(largest)
        allowed = int(self.alpha * (n_draws + 1) + 1e-9)
        tail = special.ndtr(-largest[n_draws - allowed]) if allowed else 0.0
        critical = -inflation * special.stdtrit(self.freedom, tail) if tail else np.inf
        alone = special.stdtr(self.freedom, -np.abs(difference) / spread / inflation)
        p = (1 + n_draws - np.searchsorted(largest, -special.ndtri(alone))) / (1 + n_draws)
        # Resamples of n units span n − 1 dimensions, which caps their maximum. With few units, or
        # more models than units, that cap is too low, so Bonferroni's bound holds it up.
        if n_pairs and self.n_units < max(FEW_UNITS, len(self.estimate)):
            bound = -inflation * special.stdtrit(self.freedom, self.alpha / 2 / n_pairs)
            critical, p = max(critical, bound), np.clip(2 * n_pairs * alone, p, 1)
        margin = critical * spread

        # The same gap in every unit has no spread to judge it by, so it takes the sign test. Each
        # further stratum costs a unit, since its gap may have the other sign.
        steady = spread == 0
        sign_p = min(1.0, max(n_pairs * 2.0**-self.freedom, 1 / (1 + n_draws)))
        p[steady] = np.where(difference[steady] == 0, 1, sign_p)
        margin[steady] = np.where((difference[steady] == 0) | (sign_p <= self.alpha), 0, np.inf)
        limits = np.clip([difference - margin, difference + margin], -1, 1)
        return Differences(difference, limits[0], limits[1], p)
