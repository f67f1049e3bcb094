"""Whether any of a run's H losses is above its margin, by the sign-flip test, one-sided."""

import math
from typing import NamedTuple

import numpy as np

from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.gap_tests import GapTest, agreeing
from rpx_xr.inference.gaps import Gaps
from rpx_xr.kernels.flips import (
    ROUNDING,
    TIE,
    Differences,
    Flips,
    Maxima,
    inverse_norm,
    normal_score,
    squared_statistic,
    too_few_units,
)

# A p-value is settled once this many flips reach the statistic; it is then known to about 16%.
ENOUGH_HITS = 40
# A level that needs more flips than this, or more signs in all, takes Student's t. Either is about
# a second's work.
MAX_FLIPS, MAX_SIGNS = 200_000, 5 * 10**8
# The flips' p is hardly ever below that of a single t test, and never by this factor.
T_IS_WITHIN = 2


class Levels(NamedTuple):
    family: float  # the chance that any unchanged run fails
    run: float  # one run's share of that


class Judged(NamedTuple):
    """(H, R) each. A loss without cells has no meaning here."""

    outcome: np.ndarray
    p_adjusted: np.ndarray
    loss: np.ndarray
    loss_low: np.ndarray  # simultaneous, and above the margin exactly where p is significant
    loss_high: np.ndarray
    detectable_loss: np.ndarray  # the smallest loss that would have been significant


def losses_of(
    entrants: Entrants, direction: np.ndarray, margin: np.ndarray
) -> tuple[Gaps, np.ndarray]:
    """The (H, R) gaps old − new, of R new runs and then their old ones; and the (H, 1) unit."""
    entrants, unit = entrants.oriented(direction[:, None], margin[:, None])
    n_losses, n_runs = len(direction), entrants.values.shape[1] // 2
    size, rows, runs = np.abs(unit), np.arange(n_losses)[:, None], np.arange(n_runs)
    new, old = entrants.values[:, :n_runs], entrants.values[:, n_runs:]
    np.copyto(new, old, where=np.abs(new - old) <= TIE * np.abs(old))  # sums in another order
    parts = old - new
    shares, tolerated = entrants.shares[:, :n_runs], margin[:, None] / size
    largest = (parts - tolerated[..., None] * shares).max(axis=-1)
    sums = Differences(*np.broadcast_arrays(*Differences.of(parts, shares)))
    return Gaps(entrants, (rows, runs + n_runs), (rows, runs), sums, largest, tolerated), size


def judge(losses: Gaps, unit: np.ndarray, levels: Levels, seed: int, n_flips: int) -> Judged:
    """Test each run's losses. The results are multiplied by `unit`."""
    sums, margin, excess = losses.sums, losses.margin, losses.excess.total
    n_tests = np.maximum(np.count_nonzero(sums.n_units, axis=0), 1)
    flipped, flips_p, critical = _flip_each_run(losses, levels.run, seed, n_flips)
    test = GapTest.of(losses, levels.run, n_tests, flips_p, flipped)
    p = np.where(excess > 0, test.adjusted(n_tests, flips_p), 1.0)
    is_worse = p <= levels.run

    below = sums.total - test.low(levels.run, n_tests, critical)
    low = margin + agreeing(excess - below, excess, is_worse)
    high = upper_limit(losses, levels.family / 2)
    # An infinite limit says that nothing is known, whatever range the cells seem to have.
    widest_gap = losses.larger(losses.entrants.widest_gap)
    low, high = (np.where(np.isinf(at), at, at.clip(-widest_gap, widest_gap)) for at in (low, high))
    outcome = np.select([is_worse, high <= margin], ["worse", "no worse"], "inconclusive")
    detectable = np.maximum(margin + below, _fewest_lost(losses, levels.run))
    p_adjusted = np.minimum(p * (levels.family / levels.run), 1)
    return Judged(outcome, p_adjusted, *(at * unit for at in (sums.total, low, high, detectable)))


def upper_limit(losses: Gaps, level: float) -> np.ndarray:
    """Each loss's own limit, which does not depend on its margin.

    It needs no adjustment: "no worse" is a claim about every loss, and fails if any one does.
    """
    sums, test = losses.sums, GapTest.plain(losses.reversed())
    high = -test.low(level, 1)
    # A loss that is the same everywhere has no spread to set a limit by. Only the sign test can
    # then bound it, which takes six cells at a level of 2.5%.
    is_flat = sums.scatter <= ROUNDING * sums.squares
    if test.seeds is not None:
        is_flat &= test.seeds.error <= losses.least_error + np.sqrt(ROUNDING * sums.squares)
    high = np.where(is_flat & (0.5**losses.n_cells > level), np.inf, high)
    return np.where(np.abs(high - losses.margin) <= ROUNDING * losses.margin, losses.margin, high)


def _fewest_lost(losses: Gaps, level: float) -> np.ndarray:
    """However small the spread of 0/1 scores, it takes log₂(1/level) lost cells to beat chance."""
    share = (losses.pile == 1) * math.ceil(math.log2(1 / level)) / losses.n_cells
    return np.where(share > 1, np.inf, share * losses.larger(losses.entrants.span))


def _flip_each_run(
    losses: Gaps, level: float, seed: int, n_flips: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(H, R) each: which losses the flips judge, their p-values, and their critical score."""
    entrants, sums = losses.entrants, losses.sums
    flipped, (p, critical) = np.zeros(sums.total.shape, bool), np.zeros((2, *sums.total.shape))
    most_flips = max(min(MAX_FLIPS, MAX_SIGNS // entrants.values.shape[-1]), n_flips)
    # A level that is shared among runs needs more flips, which are made only if they could matter.
    wanted = ~_is_settled(losses, level).all(axis=0) | (level * n_flips >= ENOUGH_HITS)
    for run in np.flatnonzero(wanted & (level * most_flips >= ENOUGH_HITS)):
        shares, tested = entrants.shares_at(np.s_[:, run]), sums.n_units[:, run] > 0
        # Real losses on other units take up patterns of signs, so each set of units needs some.
        n_sets = max(len({np.packbits(row).tobytes() for row in shares[tested] > 0}), 1)
        rows = tested & ~too_few_units(sums.n_units[:, run], level / n_sets)
        portion = rows.sum() / max(tested.sum(), 1)
        if level * portion * most_flips < ENOUGH_HITS:
            continue
        used, old_run = shares.any(axis=0), run + entrants.values.shape[1] // 2
        parts = (entrants.values[rows, old_run] - entrants.values[rows, run])[:, used]
        shares = shares[rows][:, used]
        residuals = parts - sums.total[rows, run, None] * shares
        families = np.stack([residuals + losses.excess.total[rows, run, None] * shares, residuals])
        n_wanted = max(n_flips, math.ceil(ENOUGH_HITS / (level * portion)))
        flips = Flips(seed, int(used.sum()), n_wanted, two_sided=False)
        maxima = _maxima(families, sums.n_units[rows, run], flips)
        flipped[rows, run] = True
        p[rows, run] = maxima[0].p_value(losses.score[rows, run]) / portion
        # Limits must hold for other losses too, whose parts are more like the residuals.
        critical[rows, run] = max(each.critical(level * portion) for each in maxima)
    return flipped, p, critical


def _is_settled(losses: Gaps, level: float) -> np.ndarray:
    """(H, R) the losses whose outcome no flips could change.

    At most exp(−T²/2) of all patterns of signs reach T (Hoeffding, 1963), which settles a clear
    loss. Student's t settles one that is far from significant.
    """
    score, n_units = losses.score, losses.sums.n_units
    n_tests = np.count_nonzero(n_units, axis=0)
    is_clear = n_tests * np.exp(-squared_statistic(score.clip(0), n_units) / 2) <= level
    return is_clear | (n_units < 2) | (losses.student_p > T_IS_WITHIN * level)


def _maxima(families: np.ndarray, n_units: np.ndarray, flips: Flips) -> list[Maxima]:
    """For each family of (H, U) parts, its largest normal score in every flip."""
    order = np.argsort(n_units)
    sizes, starts = np.unique(n_units[order], return_index=True)
    families = (families * inverse_norm(np.vecdot(families, families))[..., None])[:, order]
    largest = []
    for signs in flips.blocks(range(len(flips)), 2 * len(order)):
        statistic = (families.reshape(-1, flips.n_units) @ signs.T).reshape(*families.shape[:2], -1)
        by_size = [each.max(axis=1) for each in np.split(statistic, starts[1:], axis=1)]
        largest.append(normal_score(np.array(by_size), sizes[:, None, None]).max(axis=0))
    return [Maxima(scores) for scores in np.concatenate(largest, axis=1)]
