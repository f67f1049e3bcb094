"""A second try for the test with seeds, where one diverged cell or training inflates their spread.

Without it, making one cell of one seed much worse would turn a clear loss into none.
"""

import numpy as np

from rpx_xr.inference import capping
from rpx_xr.inference.entrants import Entrants, Places
from rpx_xr.inference.gaps import Gaps
from rpx_xr.inference.seeds import (
    PooledSeeds,
    SeedSpread,
    pair_variance,
    skew_price,
    spread_of_parts,
)
from rpx_xr.inference.student import TTest
from rpx_xr.kernels.flips import Differences

# Capping is tried where Σe³/(Σe²)^1.5 is above this. k equal diverged parts give 1/√k, and n normal
# ones about √6/n, so it takes in up to 100 diverged scenes and spares ordinary pairs the work.
LOPSIDED = 0.1
# A training has diverged if it is this many standard deviations below its run's others. By chance
# that befalls about one run in 200, where it and the other run have three seeds each.
DIVERGED_SEED = 10.0


def without_divergence(gaps: Gaps, test: TTest, hidden: np.ndarray) -> TTest:
    """The test with seeds, where each gap in the mask `hidden` keeps its best try."""
    entrants, excess = gaps.entrants, gaps.excess
    lopsided = hidden & (excess.cubes > LOPSIDED * excess.scatter**1.5)
    lopsided &= ~np.isnan(gaps.largest) & (entrants.freedom == np.inf)
    capped = [
        _capped(entrants, (sides[0], sides[1]), (sides[2], sides[3]), margin)
        for *sides, margin in zip(*gaps.places(lopsided), strict=True)
    ]
    fields = np.array(capped).reshape(-1, len(TTest._fields)).T
    return TTest.best([test, TTest.scattered(fields, lopsided), _without_worst_seed(gaps, hidden)])


def _capped(entrants: Entrants, first: Places, second: Places, margin: np.ndarray) -> TTest:
    """The same test of one gap, after each unit above T*'s cap is shrunk to it with its seeds."""
    assert entrants.seeds is not None
    parts, shares = entrants.gap_parts(first, second, margin), entrants.shares_at(first)
    unit = max(-parts.min(), parts[parts > 0].min())
    cap = unit * capping.best_cap(np.sort(parts / unit)[None])[0][0]
    shrinkage = np.where(parts > cap, cap / parts, 1.0)

    column, runs = first[0], [first[1], second[1]]
    between, within, n_seeds = (values[[column]] for values in entrants.seed_spread)
    for estimate, run in (first, second):
        seeds = entrants.seeds.of_runs([run])
        shrunk = seeds._replace(deviations=seeds.deviations[[estimate]] * shrinkage)
        spread = spread_of_parts(shrunk, shares)
        between[0, run], within[0, run] = spread.between.item(), spread.within.item()
    pooled = PooledSeeds.of(SeedSpread(between, within, n_seeds), entrants.in_pool)
    sums = Differences.of(parts * shrinkage, shares)
    ahead, behind = (pooled.select((0, run)) for run in runs)
    variance, freedom = pair_variance(ahead, behind, sums.standard_error**2, sums.n_units - 1)
    price = capping.CAPPED_PRICE * skew_price(ahead, behind)
    return TTest(sums.total, np.sqrt(variance), freedom, price)


def _without_worst_seed(gaps: Gaps, hidden: np.ndarray) -> TTest:
    """Student's t on the seeds' own scores, without a diverged training of the run behind."""
    entrants = gaps.entrants
    assert entrants.seeds is not None
    trainings, _, scores, overlaps = entrants.seeds
    by_seed = trainings.side_by_side(np.where(overlaps, scores, np.nan)[..., None])[..., 0]
    ordered = np.sort(by_seed, axis=-1)
    worst, rest = ordered[..., 0], ordered[..., 1:]
    n_rest = np.count_nonzero(~np.isnan(rest), axis=-1)
    mean = np.nansum(rest, axis=-1) / n_rest
    squares = np.nansum((rest - mean[..., None]) ** 2, axis=-1)
    worst, mean, squares, n_rest = (each[gaps.second] for each in (worst, mean, squares, n_rest))

    between, _, n_seeds = (values[gaps.first] for values in entrants.seed_spread)
    freedom = n_rest - 1 + n_seeds - 1
    deviation = np.sqrt((squares + between**2 * n_seeds * (n_seeds - 1)) / freedom)
    has_diverged = hidden & (mean - worst > DIVERGED_SEED * deviation)
    gap = entrants.values.sum(axis=-1)[gaps.first] - mean - gaps.margin
    error = deviation * np.sqrt(1 / n_rest + 1 / n_seeds)
    return TTest(np.where(has_diverged, gap, np.nan), error, freedom, capping.CAPPED_PRICE)
