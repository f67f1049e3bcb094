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

from rpx_xr.kernels.draws import all_signs, draw_signs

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
    """The degrees of freedom ν, and k in Wallace's (1959) z² ≈ k·log(1 + t²/ν)."""
    freedom = np.maximum(np.subtract(n_units, 1.0), TIE)
    return freedom, freedom * ((8 * freedom + 1) / (8 * freedom + 3)) ** 2


def normal_score(statistic: np.ndarray, n_units: ArrayLike) -> np.ndarray:
    """T as a nearly normal z, with T's sign. It rises with T, so it changes no test's order."""
    explained = np.minimum(statistic**2 / np.maximum(n_units, 1), 1 - TIE)
    return np.copysign(np.sqrt(-_wallace(n_units)[1] * np.log1p(-explained)), statistic)


def squared_statistic(score: ArrayLike, n_units: np.ndarray | int) -> np.ndarray:
    """T², from its normal score."""
    return -n_units * np.expm1(-np.square(score) / _wallace(n_units)[1])


def student_t(score: np.ndarray, n_units: ArrayLike) -> np.ndarray:
    """The paired t that has this normal score."""
    freedom, k = _wallace(n_units)
    return np.copysign(np.sqrt(freedom * np.expm1(score**2 / k)), score)


def t_critical(level: ArrayLike, n_units: ArrayLike, freedom: float = np.inf) -> np.ndarray:
    """The normal score at which the paired t, on at most `freedom` degrees, has this tail."""
    of_units, k = _wallace(n_units)
    t = special.stdtrit(np.minimum(of_units, freedom), level)
    return np.sqrt(k * np.log1p(t**2 / of_units))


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

    @staticmethod
    def concatenate(blocks: "list[Differences]") -> "Differences":
        """The rows of several in turn, which all have the same weights."""
        total, scatter, cubes, lean = map(np.concatenate, list(zip(*blocks, strict=True))[:4])
        return blocks[0]._replace(total=total, scatter=scatter, cubes=cubes, lean=lean)

    @property
    def squares(self) -> np.ndarray:
        """Σ d_u²."""
        return self.scatter + self.total * (2 * self.lean + self.total * self.concentration)

    @property
    def standard_error(self) -> np.ndarray:
        """√(Σe²/(1 − Σw²)), which is the paired t's for equal weights; 0 for one unit."""
        return np.sqrt(np.where(self.n_units > 1, self.scatter / (1 - self.concentration), 0.0))

    def negated(self) -> Self:
        return self._replace(total=-self.total, cubes=-self.cubes, lean=-self.lean)

    def score(self) -> np.ndarray:
        """The normal score of the observed T."""
        return normal_score(self.total * inverse_norm(self.squares) * (1 - ROUNDING), self.n_units)

    def reach(self, critical: ArrayLike) -> np.ndarray:
        """How many standard errors δ can lie below the total before the test rejects it.

        The parts d_u − δ·w_u reach a critical T where a quadratic in δ is 0, as in Fieller's (1954)
        interval for a ratio. Very unequal weights leave it without a root, and the reach infinite.
        """
        squared = squared_statistic(critical, self.n_units)
        room = 1 - squared * self.concentration
        lean = squared * np.nan_to_num(self.lean / self.standard_error)
        root = np.hypot(lean, np.sqrt(np.maximum(room, 0) * squared * (1 - self.concentration)))
        return np.where(room > TIE, (lean + root) / room, np.inf)

    def is_steady(self) -> np.ndarray:
        """Whether every unit has the same difference, and it is not 0."""
        squares = self.squares
        return (self.scatter <= ROUNDING * squares) & (squares > 0)


@dataclass(frozen=True)
class Flips:
    """Patterns of signs, apart from the observed one: all of them if they are few, else random."""

    seed: int
    n_units: int
    n_wanted: int
    two_sided: bool
    always_random: bool = False

    @property
    def exact(self) -> bool:
        are_few = self.n_units - self.two_sided <= np.log2(self.n_wanted + 1)
        return are_few and not self.always_random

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
