"""What training again would add to an estimate's variance.

Resampling scenes cannot see that one training came out better than another on every scene. With s²
the variance of a run's S seeds' effects, and r the part of it that the scenes' variance already
holds, the seeds add X = max(s² − r, 0)/S. This is the two-way clustered variance of Cameron,
Gelbach and Miller (2011), with scenes one way and seeds the other.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.kernels.trainings import SeedParts, Trainings, count_seeds

# A run whose s² is this many times the median run's is not like the others. With three seeds each,
# one run in a million is that far out by chance.
UNLIKE_THE_REST = 20
# That can be told only among this many runs.
FEWEST_FOR_A_MEDIAN = 3
# Trainings go wrong more often than they go unusually right, and a single one has no average to
# even that out. Without this price, one new seed of an unchanged recipe fails a check 7 to 8% of
# the time, on small networks and on seeds with an exponential lower tail.
SINGLE_SEED_PRICE = 2.0


class SeedSpread(NamedTuple):
    """(J, R) each, as standard deviations of a mean over the run's seeds."""

    between: np.ndarray  # √(s²/S)
    within: np.ndarray  # √(r/S)
    n_seeds: np.ndarray

    @classmethod
    def of(
        cls, effects: np.ndarray, errors: np.ndarray, trainings: Trainings, overlaps: np.ndarray
    ) -> Self:
        """From each training's (J, T) effect, and its standard error over scenes."""
        between, within = (
            np.hypot.reduceat(np.abs(each), trainings.starts, axis=1) for each in (effects, errors)
        )
        return cls(between, within, np.broadcast_to(count_seeds(trainings, overlaps), within.shape))

    @property
    def added(self) -> np.ndarray:
        """√X, from the run's own seeds alone."""
        excess = np.maximum(self.between - self.within, 0)
        return np.sqrt(excess) * np.sqrt(self.between + self.within)


def standard_deviation(scores: np.ndarray, trainings: Trainings) -> np.ndarray:
    """(J, R) of each run's (J, T) scores that are not NaN; NaN for fewer than two."""
    deviations = np.nan_to_num(scores - trainings.mean(scores, axis=1)[:, trainings.run])
    n_seeds = trainings.sum(~np.isnan(scores), axis=1)
    spread = np.hypot.reduceat(np.abs(deviations), trainings.starts, axis=1)
    return np.where(n_seeds > 1, spread / np.sqrt(n_seeds - 1), np.nan)


def spread_of_parts(seeds: SeedParts, shares: np.ndarray) -> SeedSpread:
    """For a test, whose variance over units is that of the residuals. `shares` is (J, T, U)."""
    effects = seeds.deviations.sum(axis=-1)
    residuals = seeds.deviations - effects[..., None] * shares
    concentration = np.vecdot(shares, shares)
    variances = np.where(
        concentration < 1, np.vecdot(residuals, residuals) / (1 - concentration), 0
    )
    return SeedSpread.of(effects, np.sqrt(variances), seeds.trainings, seeds.overlaps)


class PooledSeeds(NamedTuple):
    """(J, R) each run's variance between seeds, after it has borrowed from the other runs.

    A few seeds say little of their own spread, and one says nothing. Without borrowing, 12 copies
    of a model with three seeds each would differ 12% of the time.
    """

    variance: np.ndarray  # v: the larger of the run's own s² and the pooled one
    overlap: np.ndarray  # r: its own, or the pooled one for a run of one seed
    n_seeds: np.ndarray
    pooled_freedom: np.ndarray  # F, the same for all runs
    most_freedom: np.ndarray  # its own S − 1 for a run that is unlike the rest, else infinite

    @classmethod
    def of(cls, spread: SeedSpread, counted: np.ndarray | bool = True) -> Self:
        """Only the runs in the mask `counted` enter the pool."""
        n_seeds = spread.n_seeds
        variance, overlap = n_seeds * spread.between**2, n_seeds * spread.within**2
        # A run whose seeds are identical does not depend on its seed, and says nothing of others.
        is_fixed = (n_seeds > 1) & (variance + overlap == 0)
        varies = (n_seeds > 1) & ~is_fixed
        n_pooled = np.count_nonzero(varies & counted, axis=1, keepdims=True)
        ordered = np.sort(np.where(varies & counted, variance, np.inf), axis=1)
        middles = np.concatenate([np.maximum(n_pooled - 1, 0) // 2, n_pooled // 2], axis=1)
        median = np.take_along_axis(ordered, middles, axis=1).mean(axis=1, keepdims=True)
        is_unlike = (n_pooled >= FEWEST_FOR_A_MEDIAN) & (variance > UNLIKE_THE_REST * median)

        freedoms = np.where(varies & counted & ~is_unlike, n_seeds - 1, 0)
        freedom = freedoms.sum(axis=1, keepdims=True)
        pooled_variance, pooled_overlap = (
            np.sum(freedoms * each, axis=1, keepdims=True) / np.maximum(freedom, 1)
            for each in (variance, overlap)
        )
        return cls(
            np.where(is_fixed, 0.0, np.maximum(variance, pooled_variance)),
            np.where(n_seeds > 1, overlap, pooled_overlap),
            n_seeds,
            np.broadcast_to(freedom, n_seeds.shape),
            np.where(is_unlike, n_seeds - 1, np.inf),
        )

    def select(self, places: Any) -> "PooledSeeds":
        return PooledSeeds(*(values[places] for values in self))

    @property
    def added(self) -> np.ndarray:
        """X"""
        return np.maximum(self.variance - self.overlap, 0) / self.n_seeds

    @property
    def estimated(self) -> np.ndarray:
        """B: how much of a pair's variance rests on an estimate from seeds."""
        of_several = np.where(self.added > 0, self.variance / self.n_seeds, 0.0)
        return np.where(self.n_seeds > 1, of_several, np.maximum(self.variance, self.overlap))


def skew_price(ahead: PooledSeeds, behind: PooledSeeds) -> np.ndarray:
    """What p is multiplied by, where one training is claimed to be below the mean of several."""
    applies = (ahead.n_seeds > 1) & (behind.n_seeds == 1) & (behind.variance > 0)
    return np.where(applies, SINGLE_SEED_PRICE, 1.0)


def pair_variance(
    first: PooledSeeds, second: PooledSeeds, over_units: np.ndarray, unit_freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance V = V_n + X_a + X_b of a gap between two runs, and its degrees of freedom.

    Those are Satterthwaite's, V²/(V_n²/ν + B²/f). Here f is the pool's F where the two runs vary
    alike, and half of it where one run's variance is all that counts.
    """
    variance = over_units + first.added + second.added
    share = first.variance / (first.variance + second.variance)
    balance = np.nan_to_num(1 / (2 * (share**2 + (1 - share) ** 2)), nan=1.0)
    seed_freedom = np.minimum(
        first.pooled_freedom * balance, np.minimum(first.most_freedom, second.most_freedom)
    )
    estimated = first.estimated + second.estimated
    of_units = np.where(over_units > 0, (over_units / variance) ** 2 / unit_freedom, 0.0)
    of_seeds = np.where(estimated > 0, (estimated / variance) ** 2 / seed_freedom, 0.0)
    least = np.where(unit_freedom > 0, np.minimum(seed_freedom, unit_freedom), seed_freedom)
    return variance, np.where(variance > 0, np.maximum(1 / (of_units + of_seeds), least), least)
