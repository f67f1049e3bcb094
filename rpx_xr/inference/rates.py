"""Limits for rates: scores that pile up at the ends of their range, as 0/1 scores do.

Thirty right answers have no spread, yet the next may be wrong. Each rule here is a textbook one for
0/1 scores, extended so that it fades out with the pile w of `kernels.ranges.pile`.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from rpx_xr.inference.student import t_quantile
from rpx_xr.kernels.parts import Combination, Rate
from rpx_xr.kernels.runs import VALUE_ROUNDING

# Newton's method finds Tango's limit to 1e-8 of the range in so many steps.
NEWTON_STEPS = 4
# The squared deviations that two pseudo-cells add where every cell has moved by one step. With it,
# 3 to 7 cells that all fell have nearly the sign test's p.
PSEUDO_SQUARES = 4


class Padding(NamedTuple):
    """What a pseudo-unit of weight w at each end does to a sample of n units. All are (J, R).

    The padded sample has n + 2w units. Its mean is `shift` away, and the variance of that mean is
    `shrinkage` times the real one's, plus `added`.
    """

    pile: np.ndarray
    shift: np.ndarray
    shrinkage: np.ndarray
    added: np.ndarray

    @classmethod
    def of(cls, rate: Rate, mean: np.ndarray, n: np.ndarray) -> Self:
        """The ends of a mean are those of its range, and those of a change are ± the range.

        For 0/1 scores, a change's are Bonett and Price's (2012). An unpaired change pads each side
        by itself, as Agresti and Caffo (2000) do.
        """
        span, pile = rate.high - rate.low, rate.of_units
        centre = np.where(rate.is_change, 0.0, rate.low + span / 2)
        reach = np.where(rate.is_change, span, span / 2)
        padded = n + 2 * pile
        pull, pairs = 2 * pile / padded, padded * (padded - 1)
        squares = 2 * pile * reach**2 + n * pull * (centre - mean) ** 2
        is_rate = (pile > 0) & ~np.isnan(mean)
        return cls(
            pile,
            np.where(is_rate, pull * (centre - mean), 0.0),
            np.where(is_rate, n * (n - 1) / pairs, 1.0),
            np.where(is_rate, squares / pairs, 0.0),
        )

    def combined(self, combination: Combination, errors: np.ndarray) -> "Padding":
        """Of weighted sums, whose terms have these (K, I, R) standard errors.

        The terms share their pseudo-units, as they share their scenes.
        """
        variances = np.square(errors / np.abs(errors).max(axis=0))
        shrinkage = (variances * self.shrinkage[combination.columns]).sum(0) / variances.sum(0)
        return Padding(
            combination.largest(self.pile),
            combination.terms(self.shift).sum(axis=0),
            np.nan_to_num(shrinkage, nan=1.0),
            np.abs(combination.terms(self.added)).sum(axis=0),
        )

    def error(self, error: np.ndarray) -> np.ndarray:
        """The padded mean's standard error, from the real one's."""
        return np.hypot(error * np.sqrt(self.shrinkage), np.sqrt(self.added))

    def variance(self, error: np.ndarray, n: np.ndarray) -> np.ndarray:
        """v′, the padded sample's own variance, with the divisor n + 2w."""
        return self.error(error) ** 2 * (n + 2 * self.pile - 1)


def wilson(share: np.ndarray, size: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Wilson's (1927) limit for a share of `size` trials: the p with (share − p)/√(p(1 − p)/size)
    equal to −z."""
    spread = np.sqrt(share * (1 - share) / size + (z / (2 * size)) ** 2)
    return (share + z**2 / (2 * size) + z * spread) / (1 + z**2 / size)


def score_limit(
    mean: np.ndarray,
    error: np.ndarray,
    n: np.ndarray,
    freedom: np.ndarray,
    rate: Rate,
    padding: Padding,
    tail: np.ndarray,
) -> np.ndarray:
    """The limit of a rate's mean at a tail share: Wilson's, for a rate's own dispersion.

    With p′ and v′ the padded sample's mean and variance, the dispersion φ = v′/(p′(1 − p′)) is 1
    for 0/1 scores, which then get the textbook interval. The size is n/φ, and the quantile moves
    from the normal's towards Student's as φ falls, since the variance is then estimated.
    """
    span = rate.high - rate.low
    share, padded = (mean - rate.low) / span, (mean + padding.shift - rate.low) / span
    dispersion = padding.variance(error, n) / span**2 / (padded * (1 - padded))
    known = np.minimum(dispersion, 1)
    student = t_quantile(freedom, tail) * np.sqrt(n / freedom)
    quantile = known * special.ndtri(tail) + (1 - known) * student
    return rate.low + span * wilson(share.clip(0, 1), n / dispersion, quantile)


def tango_reach(
    gap: np.ndarray, variance: np.ndarray, unseen: np.ndarray, z: np.ndarray
) -> np.ndarray:
    """How far above a gap between two rates its upper limit lies. The range is 1.

    Tango's (1998) limit is the δ with (δ − gap)² = z²·V(δ)/n, where V(δ) is the variance of one
    pair's difference if δ were the truth. So it allows for disagreements that the sample lacks.
    Here V(δ)/n is the gap's own `variance` plus what V gains on the way to δ, times `unseen`, the
    weight w/n of a unit that the sample lacks. For 0/1 scores that is Tango's limit exactly.
    """
    gap = gap.clip(-1, 1)
    # The share of pairs that would disagree, were these 0/1 scores with the same gap and variance.
    discordant = np.clip(variance / unseen + gap**2, np.abs(gap), 1)
    against, slope = (discordant - gap) / 2, (2 - gap) / 2
    weight, rest = z**2 * unseen, z**2 * (variance - unseen * (discordant - gap**2))
    delta = np.minimum(gap + np.sqrt(z**2 * variance) + weight, (1 + gap) / 2)
    for _ in range(NEWTON_STEPS):
        # V(δ) = L(δ) + δ(1 − δ), where L is twice the likeliest share of pairs that differ the
        # other way. With L as its tangent, the equation for δ is a quadratic.
        half = discordant / 2 - slope * delta
        root = np.sqrt(np.maximum(half**2 + 2 * against * delta * (1 - delta), VALUE_ROUNDING**2))
        tangent = (against * (1 - 2 * delta) - slope * half) / root - slope
        constant = gap**2 - rest - weight * (half + root - tangent * delta)
        vertex = (gap + weight * (1 + tangent) / 2) / (1 + weight)
        delta = vertex + np.sqrt(np.maximum(vertex**2 - constant / (1 + weight), 0))
        delta = np.clip(delta, gap, 1)
    return delta - gap


def chance_error(gap: np.ndarray, step: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """The least standard error of a gap that is made of whole steps in independent cells.

    Coarse scores can agree by chance, so their spread can be 0. If a share m of N cells moves by
    one step, McNemar's (1947) variance is m/N. Where nearly all move, the binomial's m(1 − m)/N
    takes over, with two pseudo-cells to keep it above 0.
    """
    moved = np.fmin(np.abs(gap) / step, 1)
    spread = np.minimum(moved, moved * (1 - moved) + PSEUDO_SQUARES / n_cells)
    return step * np.sqrt(spread / n_cells)
