"""How many units, or how many seeds, it takes to find a gap of a given size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from rpx_xr.inference import rates
from rpx_xr.inference.gaps import Gaps
from rpx_xr.inference.seeds import PooledSeeds, pair_variance, skew_price
from rpx_xr.inference.student import t_quantile

# If this many units or seeds would not do, no number will. It is 2³⁰, or about a billion.
DOUBLINGS = 30


@dataclass(frozen=True)
class Pilot:
    """The gaps at hand, taken as a sample of what more scenes or seeds would show."""

    gaps: Gaps
    difference: np.ndarray | float  # the gap to find, in the gaps' unit
    level: np.ndarray | float  # one-sided, of one test

    @property
    def n_units(self) -> np.ndarray:
        return np.broadcast_to(self.gaps.sums.n_units, self.gaps.sums.total.shape).astype(float)

    @property
    def n_seeds(self) -> np.ndarray:
        """Of the side that has fewer."""
        pooled = self.gaps.entrants.pooled_seeds
        return np.ones_like(self.n_units) * (
            1 if pooled is None else self.gaps.smaller(pooled.n_seeds)
        )

    def power(self, n_units: np.ndarray, n_seeds: np.ndarray | None = None) -> np.ndarray:
        """The chance that Student's t finds the difference, from the noncentral t.

        The variance over units falls as 1/n. Part of it, r/S on each side, is the seeds' noise
        within a scene, which more seeds average away too. What seeds add, X, falls only as 1/S.
        With `n_seeds`, every run has so many.
        """
        gaps, growth = self.gaps, n_units / self.n_units
        over_units, freedom = gaps.sums.standard_error**2, (gaps.unit_freedom + 1) * growth - 1
        sides = []
        if (pooled := gaps.entrants.pooled_seeds) is not None:
            now = [pooled.select(gaps.first), pooled.select(gaps.second)]
            sides = [self._grown(side, growth, n_seeds) for side in now]
            over_units = np.maximum(
                over_units - sum(side.overlap / side.n_seeds for side in now), 0
            )
        variance = over_units / growth + sum(side.overlap / side.n_seeds for side in sides)
        # Two rates that differ must disagree in some cells, even if the pilot's do not.
        span, n_cells = gaps.larger(gaps.entrants.span), gaps.n_cells * growth
        by_chance = rates.chance_error(np.asarray(self.difference), span, n_cells)
        variance = np.fmax(variance, gaps.pile * by_chance**2 * gaps.entrants.has_scenes)
        level = self.level
        if sides:
            variance, freedom = pair_variance(sides[0], sides[1], variance, freedom)
            level = level / skew_price(*sides)
        critical = -t_quantile(freedom, level)
        # Beyond this the power is 1, and scipy's series may not converge.
        shift = np.minimum(self.difference / np.sqrt(variance), 10 * critical + 10)
        return stats.nct.sf(critical, freedom, shift)

    def _grown(
        self, side: PooledSeeds, growth: np.ndarray, n_seeds: np.ndarray | None
    ) -> PooledSeeds:
        overlap = side.overlap / growth
        grown = side._replace(variance=side.added * side.n_seeds + overlap, overlap=overlap)
        if n_seeds is None:
            return grown
        n_runs = np.sum(
            np.broadcast_to(self.gaps.entrants.in_pool, self.gaps.entrants.n_cells.shape[1])
        )
        return grown._replace(
            n_seeds=n_seeds,
            pooled_freedom=n_runs * (n_seeds - 1),
            most_freedom=np.where(side.most_freedom < np.inf, n_seeds - 1, np.inf),
        )

    def units_needed(self, power: float) -> np.ndarray:
        """At today's seeds; infinite where what the seeds add is too large by itself."""
        found = _least(lambda n: self.power(n) >= power, np.full_like(self.n_units, 2))
        return np.where(self.gaps.entrants.has_scenes & (self.n_units > 1), found, np.nan)

    def seeds_needed(self, power: float) -> np.ndarray:
        """For each run, at today's units; NaN if no run has several to judge by."""
        if self.gaps.entrants.pooled_seeds is None:
            return np.full_like(self.n_units, np.nan)
        return _least(lambda n: self.power(self.n_units, n) >= power, np.full_like(self.n_units, 2))

    def factor_needed(self, power: float) -> np.ndarray:
        """How many times as many units and seeds it takes together."""

        def suffices(factor: np.ndarray) -> np.ndarray:
            return self.power(self.n_units * factor, self.n_seeds * factor) >= power

        return _least(suffices, np.ones_like(self.n_units))


def _least(suffices: Callable[[np.ndarray], np.ndarray], fewest: np.ndarray) -> np.ndarray:
    """The least whole number from `fewest` on that suffices, by bisection; or infinity."""
    too_few, step = fewest - 1, 2.0**DOUBLINGS
    is_possible = suffices(too_few + step)
    while (step := step / 2) >= 1:
        too_few = too_few + step * ~suffices(too_few + step)
    return np.where(is_possible, too_few + 1, np.inf)
