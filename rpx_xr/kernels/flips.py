"""The sign-flip test of paired differences, which comparisons and regression checks share.

A difference is a sum of parts d_u, one for each of n units, and a unit has a share w_u of the
weight. Its statistic is T = Σ d_u / √(Σ d_u²), whose denominator no flip of signs changes.
Differences on unequal numbers of units meet on the scale of `normal_score`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rpx_xr.kernels.draws import FEW_UNITS, all_signs, draw_signs

# Numbers closer than this share of their size are equal.
TIE = 1e-13
# A flip that repeats the observed T must count as reaching it, however the sums were rounded.
ROUNDING = 1e-9
# Flips cannot serve a level that fewer patterns of signs than this fall within.
FEW_PATTERNS = 10
# Signs, and sums under them, are made this many at a time.
BLOCK = 2**19


def safe_unit(largest: np.ndarray) -> np.ndarray:
    """A power of two to divide by, so that no square overflows and those of small parts last."""
    return np.ldexp(1.0, np.maximum(np.frexp(largest)[1] - 256, -1000))


def _wallace(n_units: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of freedom ν, and k in Wallace's z² ≈ k·log(1 + t²/ν)."""
    freedom = np.maximum(np.subtract(n_units, 1.0), TIE)
    return freedom, freedom * ((8 * freedom + 1) / (8 * freedom + 3)) ** 2


def normal_score(statistic: np.ndarray, n_units: ArrayLike) -> np.ndarray:
    """T as a nearly normal z, with T's sign. It rises with T, so it changes no test's order."""
    explained = np.minimum(statistic**2 / np.maximum(n_units, 1), 1 - TIE)
    return np.copysign(np.sqrt(-_wallace(n_units)[1] * np.log1p(-explained)), statistic)


def squared_statistic(score: ArrayLike, n_units: np.ndarray | int) -> np.ndarray:
    """T², from its normal score."""
    return -n_units * np.expm1(-np.square(score) / _wallace(n_units)[1])


def t_tail(score: np.ndarray, n_units: ArrayLike, freedom: float = np.inf) -> np.ndarray:
    """The one-sided p-value of the paired t with this normal score, on at most `freedom`."""
    own, k = _wallace(n_units)
    t = np.copysign(np.sqrt(own * np.expm1(score**2 / k)), score)
    return special.stdtr(np.minimum(own, freedom), -t)


def t_critical(level: ArrayLike, n_units: ArrayLike, freedom: float = np.inf) -> np.ndarray:
    """The normal score at which `t_tail` is `level`."""
    own, k = _wallace(n_units)
    return np.sqrt(k * np.log1p(special.stdtrit(np.minimum(own, freedom), level) ** 2 / own))


def too_few_units(n_units: ArrayLike, level: ArrayLike) -> np.ndarray:
    """Whether flips could hardly reject at this level, so that Student's t must stand in."""
    return np.less(n_units, np.log2(np.divide(FEW_PATTERNS, level)))


def inverse_norm(squares: np.ndarray) -> np.ndarray:
    """What turns a sum of parts into T, from Σ d_u²; 0 where every part is."""
    return 1 / np.sqrt(np.where(squares > 0, squares, np.inf))


class Differences(NamedTuple):
    """The sums that a test and its limits need, as arrays that broadcast together."""

    total: np.ndarray  # Σ d_u
    scatter: np.ndarray  # Σ e_u², of the residuals e_u = d_u − total·w_u
    cubes: np.ndarray  # Σ e_u³
    lean: np.ndarray  # Σ e_u·w_u, which is 0 for equal weights
    concentration: np.ndarray  # Σ w_u², one over the effective number of units
    n_units: np.ndarray  # those with weight
    absolute: np.ndarray | float = np.nan  # Σ |d_u| where the cells are 0 or 1

    @classmethod
    def of(cls, parts: np.ndarray, weights: np.ndarray) -> Self:
        """From (..., U) parts and weights."""
        total = parts.sum(axis=-1)
        residuals = parts - total[..., None] * weights
        return cls(
            total,
            np.vecdot(residuals, residuals),
            np.vecdot(residuals**2, residuals),
            np.vecdot(residuals, weights),
            np.vecdot(weights, weights),
            np.count_nonzero(weights, axis=-1),
        )

    @property
    def squares(self) -> np.ndarray:
        """Σ d_u²."""
        return self.scatter + self.total * (2 * self.lean + self.total * self.concentration)

    def negated(self) -> Self:
        return self._replace(total=-self.total, cubes=-self.cubes, lean=-self.lean)

    def score(self) -> np.ndarray:
        """The normal score of the observed T."""
        return normal_score(self.total * inverse_norm(self.squares) * (1 - ROUNDING), self.n_units)

    def low(
        self, critical: ArrayLike, level: ArrayLike, n_tests: int = 1, freedom: float = np.inf
    ) -> np.ndarray:
        """The lowest δ at which the parts d_u − δ·w_u stay within a critical normal score.

        `level` is the one-sided level of the family of `n_tests` that this score belongs to.
        """
        squared = squared_statistic(critical, self.n_units)
        room, lean = 1 - squared * self.concentration, squared * self.lean
        root = np.hypot(lean, np.sqrt(np.maximum(room, 0) * squared * self.scatter))
        by_flips = np.where(room > TIE, (lean + root) / room, np.inf)
        # Very unequal weights leave that unbounded: a stricter t on the effective units cuts it.
        effective = np.minimum(1 / self.concentration - 1, freedom)
        t = -special.stdtrit(effective, np.divide(level, 2 * n_tests))
        error = np.sqrt(self.scatter / (1 - self.concentration))
        width = np.fmin(by_flips, t * error)
        low = np.where(self.n_units > 1, self.total - width * self._stretch(width / error), -np.inf)
        if np.isnan(self.absolute).all():
            return low
        # Flips of sparse differences can give a critical value below that of one test alone.
        return np.fmin(low, -self.negated()._tango(np.maximum(critical, -special.ndtri(level))))

    def _stretch(self, t: np.ndarray) -> np.ndarray:
        """From 1 to 2: how much further out a lower limit at `t` standard errors belongs.

        A sample understates a long lower tail. This is Johnson's (1978) term for the skewness that
        exceeds its own standard error. Cells of 0 or 1 have Tango's limit instead.
        """
        skew = -self.cubes / self.scatter**1.5 - np.sqrt(6) * self.concentration
        applies = (skew > 0) & (self.n_units >= FEW_UNITS) & np.isnan(self.absolute)
        return np.where(applies, 1 + np.fmin(skew * (2 * t + 1 / t) / 6, 1), 1)

    def _tango(self, critical: np.ndarray) -> np.ndarray:
        """Tango's upper score limit, which allows for disagreements that the sample lacks.

        Where a unit has several cells, n is the number of single cells with parts of that size.
        """
        squares, total = self.squares, np.clip(self.total, -1, 1)
        n = np.where(squares > 0, self.absolute / squares, 1 / self.concentration)
        down = (np.minimum(self.absolute, 1) - total) / 2
        start, slope, reach = (total + 2 * down) / 2, (2 - total) / 2, critical**2 / n
        low, step = total, 1 - total
        for _ in range(26):
            step = step / 2
            limit = low + step
            # Twice the likeliest share of negative differences, if the limit were the truth.
            half, spread = start - slope * limit, limit * (1 - limit)
            shares = half + np.sqrt(np.maximum(half * half + 2 * down * spread, 0))
            low = low + step * (np.square(limit - total) <= reach * (shares + spread))
        return np.where(np.isnan(self.absolute), np.nan, low + step)

    def is_steady(self) -> np.ndarray:
        """Whether every unit has the same difference, and it is not 0."""
        squares = self.squares
        return (self.scatter <= ROUNDING * squares) & (squares > 0)


def agreeing(low: np.ndarray, total: np.ndarray, significant: np.ndarray) -> np.ndarray:
    """A lower limit moved so that it is above 0 exactly where the test says so."""
    above = np.maximum(low, ROUNDING * total)
    return np.where(significant, above, np.minimum(low, -ROUNDING * total.clip(0)))


@dataclass(frozen=True)
class Flips:
    """Patterns of signs, apart from the observed one: all of them if they are few, else random."""

    seed: int
    n_units: int
    n_wanted: int
    two_sided: bool

    @property
    def exact(self) -> bool:
        return self.n_units - self.two_sided <= np.log2(self.n_wanted + 1)

    def __len__(self) -> int:
        return 2 ** (self.n_units - self.two_sided) - 1 if self.exact else self.n_wanted

    def blocks(self, which: range, n_rows: int) -> Iterator[np.ndarray]:
        """The flips numbered `which`, in (flips, U) blocks that suit so many rows of parts."""
        step = max(64, BLOCK // max(self.n_units, n_rows))
        for start in range(which.start, which.stop, step):
            stop = min(start + step, which.stop)
            if self.exact:
                yield all_signs(start + 1, stop + 1, self.n_units)
            else:
                yield draw_signs(self.seed, start, stop, self.n_units)


class Maxima:
    """The largest normal score of a family of differences, in each flip."""

    def __init__(self, scores: np.ndarray) -> None:
        self._ordered = np.sort(scores)

    def p_value(self, score: np.ndarray) -> np.ndarray:
        """The share of flips that reach a score, counting the observed signs as one."""
        n_flips = len(self._ordered)
        return (1 + n_flips - np.searchsorted(self._ordered, score)) / (1 + n_flips)

    def critical(self, level: float) -> float:
        """The score above which `p_value` is at most `level`."""
        allowed = int(level * (len(self._ordered) + 1) + ROUNDING)
        return float(self._ordered[-allowed]) if allowed else np.inf
