"""Whether any of a run's H losses is above its margin, by the sign-flip test, one-sided."""

import math
from typing import NamedTuple

import numpy as np

from rpx_xr.kernels.flips import (
    ROUNDING,
    Differences,
    Flips,
    Maxima,
    agreeing,
    inverse_norm,
    normal_score,
    safe_unit,
    squared_statistic,
    t_critical,
    t_tail,
    too_few_units,
)

# A p-value is settled once this many flips reach the statistic; fewer cost power.
ENOUGH_HITS = 40
# A level that needs more flips than this takes Student's t.
MAX_FLIPS = 200_000


class Losses(NamedTuple):
    """Row by row, what the units add to each loss. Higher is worse."""

    parts: np.ndarray  # (H, U)
    weights: np.ndarray  # (H, U)
    margin: np.ndarray  # (H,), like the rest
    n_cells: np.ndarray
    full: np.ndarray  # the cells' `full_marks`
    coarse: np.ndarray  # the cells are whole numbers, so equal differences can be chance
    same: np.ndarray  # no cell of the metric differs


class Judged(NamedTuple):
    outcome: np.ndarray  # (H,), like the rest
    p_adjusted: np.ndarray
    loss: np.ndarray
    loss_low: np.ndarray  # simultaneous, and above the margin exactly where p is significant
    loss_high: np.ndarray
    detectable_loss: np.ndarray  # the smallest loss that would have been significant


def judge(losses: Losses, level: float, n_runs: int, seed: int, n_flips: int) -> Judged:
    """Test the losses of one of `n_runs` runs, which share `level`.

    An upper limit is that of the loss's own two-sided interval. It needs no adjustment, because
    "no worse" is a claim about every loss and fails if any one of them does.
    """
    zero_one, used = ~np.isnan(losses.full), losses.weights.any(axis=0)
    unit = safe_unit(np.maximum(np.abs(losses.parts).max(axis=1), losses.margin))
    unit = np.where(zero_one, losses.full, unit)
    parts, weights = losses.parts[:, used] / unit[:, None], losses.weights[:, used]
    margin, share, n_tests = losses.margin / unit, level / n_runs, len(parts)
    own = Differences.of(parts, weights)
    own = own._replace(absolute=np.where(zero_one, np.abs(parts).sum(axis=1), np.nan))
    excess = own._replace(total=_at_margin(own.total, margin) - margin)

    # Equal differences have no spread to judge them by: where that can be chance, only signs count.
    by_signs = losses.coarse & excess.is_steady() & (excess.total > 0)
    p = n_tests * np.maximum(t_tail(excess.score(), own.n_units), by_signs * 0.5**own.n_units)
    critical = t_critical(share / n_tests, own.n_units)
    # Real losses on other units take up patterns of signs, so each set of units needs its share.
    n_sets = len({np.packbits(row).tobytes() for row in weights > 0})
    flipped = ~too_few_units(own.n_units, share / n_sets)
    if flipped.any() and share * flipped.mean() * max(MAX_FLIPS, n_flips) >= ENOUGH_HITS:
        residuals = (parts - own.total[:, None] * weights)[flipped]
        families = np.stack([residuals + (excess.total[:, None] * weights)[flipped], residuals])
        scores, n_units = excess.score()[flipped], own.n_units[flipped]
        found, reach = _flip(families, scores, n_units, share * flipped.mean(), seed, n_flips)
        p[flipped] = found / flipped.mean()
        if reach is not None:
            critical[flipped] = reach
    p = np.where((own.n_units > 1) & (excess.total > 0), np.minimum(p * n_runs, 1), 1)

    below = np.where(by_signs & (p > level), np.inf, own.total - own.low(critical, share, n_tests))
    low = margin + agreeing(excess.total - below, excess.total, p <= level)
    high = -own.negated().low(t_critical(level / 2, own.n_units), level / 2)
    # A few items that agree cannot show a loss to be within a margin, but identical runs pass.
    identical = losses.same & ~(zero_one & (margin > 0))
    low, high = np.where(identical, 0, [low, _at_margin(high, margin)])
    # However small their spread, it takes this many lost cells, and none gained, to beat chance.
    fewest = zero_one * math.ceil(math.log2(1 / share)) / losses.n_cells
    detectable = np.maximum(margin + below, np.where(fewest > 1, np.inf, fewest))
    outcome = np.select([p <= level, high <= margin], ["worse", "no worse"], "inconclusive")
    return Judged(outcome, p, *(each * unit for each in (own.total, low, high, detectable)))


def _at_margin(loss: np.ndarray, margin: np.ndarray) -> np.ndarray:
    return np.where(np.abs(loss - margin) <= ROUNDING * margin, margin, loss)


def _flip(
    families: np.ndarray,
    scores: np.ndarray,
    n_units: np.ndarray,
    level: float,
    seed: int,
    n_flips: int,
) -> tuple[np.ndarray, float | None]:
    """The p-values, and the critical score if the flips reach as far as the level.

    `families` is (2, H, U): the parts less the margin, and centred. More than `n_flips` are made
    only where they could change an outcome, as in Besag and Clifford (1991).
    """
    first, enough = (
        Flips(seed, families.shape[-1], count, two_sided=False)
        for count in (n_flips, max(n_flips, math.ceil(ENOUGH_HITS / level)))
    )
    if len(first) < len(enough):
        p = _maxima(families[:1], n_units, first)[0].p_value(scores)
        # Hoeffding: at most exp(−T²/2) of all patterns of signs reach T.
        squared = squared_statistic(scores.clip(0)[:, None], np.unique(n_units)).min(axis=1)
        bound = len(scores) * np.exp(-squared / 2)
        if ((bound <= level) | (p > max(ENOUGH_HITS / n_flips, 2 * level))).all():
            return np.minimum(p, bound), None
    maxima = _maxima(families, n_units, enough)
    return maxima[0].p_value(scores), max(each.critical(level) for each in maxima)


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
