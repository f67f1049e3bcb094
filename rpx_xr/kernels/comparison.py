"""Which of M models beats which, by the sign-flip test over all their pairs. Higher is better.

A score is the lowest of P values, one for each phase; most statistics have P = 1. Every (M, M)
array is about the claim that the row's model is better than the column's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.kernels.flips import (
    TIE,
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

# A phase could be a model's worst unless it is above the lowest by this normal score.
SURELY_ABOVE = 3.0
# A pair's limits allow for at least the scatter that this many units give the median pair.
UNSEEN_UNITS = 4
# Pairs × flips worked on at once: few enough for the cache, enough for threads to run side by side.
TILE = 2**18


def rank(scores: np.ndarray) -> np.ndarray:
    """1 for the highest of (..., M) scores; ties share the better rank."""
    order = np.argsort(-scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    is_lower = np.roll(ordered, 1, axis=-1) > ordered + TIE * np.abs(ordered)
    places = np.maximum.accumulate(is_lower * np.arange(scores.shape[-1]), axis=-1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, 1 + places, axis=-1)
    return ranks


def count_wins(resampled: np.ndarray) -> np.ndarray:
    """(M,) how often each model is the highest in (M, B) resamples, with ties split evenly.

    A resample in which some model has no value has no winner.
    """
    best = resampled.max(axis=0)
    wins = resampled >= best - TIE * np.abs(best)
    return np.einsum("mb,b->m", wins, 1 / np.maximum(wins.sum(axis=0), 1))


def _rank_range(name: str, beats: np.ndarray, beaten_by: np.ndarray) -> dict[str, np.ndarray]:
    """From 1 + the models that are surely better, to M − those that are surely worse."""
    return {
        f"{name}_low": 1 + beaten_by.sum(axis=1),
        f"{name}_high": len(beats) - beats.sum(axis=1),
    }


class Tally(NamedTuple):
    """What some flips showed. Its size hardly grows with their number."""

    # (3, B) each flip's largest normal score: of every pair; of the reference's pairs, if there is
    # one; and of those again, from parts that sum to 0.
    maxima: np.ndarray
    own_hits: np.ndarray  # (M, M) flips in which a pair of the row's model reaches this pair

    @property
    def n_flips(self) -> int:
        return self.maxima.shape[1]

    @classmethod
    def join(cls, tallies: Iterable[Self]) -> Self:
        maxima, own_hits = [], 0
        for tally in tallies:
            maxima.append(tally.maxima)
            own_hits = own_hits + tally.own_hits
        return cls(np.concatenate(maxima, axis=1), np.asarray(own_hits))


class Findings(NamedTuple):
    p_adjusted: np.ndarray  # (M, M), like the next; with a reference, only its pairs count
    low: np.ndarray  # the lower limit of row − column; the upper one is −low.T
    ranks: dict[str, np.ndarray]  # (M,) each: the ends of the ranges, and who is unbeaten


class _Split(NamedTuple):
    """Values as (R,) totals, and the (R, U) residuals that are left of their parts."""

    total: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray, weights: np.ndarray) -> Self:
        total = parts.sum(axis=1)
        return cls(total, parts - total[:, None] * weights)

    def parts(self, weights: np.ndarray) -> np.ndarray:
        return self.residuals + self.total[:, None] * weights


def _between(left: _Split, right: _Split, weights: np.ndarray) -> Differences:
    """Every difference left − right, from products that never build the pairs' parts."""
    a, b = left.residuals, right.residuals
    a2, b2 = a**2, b**2
    sizes = np.add.outer(a2.sum(axis=1), b2.sum(axis=1))
    scatter = sizes - 2 * (a @ b.T)
    cubes = np.subtract.outer(np.vecdot(a2, a), np.vecdot(b2, b)) + 3 * (a @ b2.T - a2 @ b.T)
    # Those subtractions leave no digits for two models that are nearly the same.
    close, step = np.argwhere(scatter < 1e-5 * sizes), 1 + TILE // len(weights)
    for first in range(0, len(close), step):
        rows, columns = close[first : first + step].T
        apart = a[rows] - b[columns]
        scatter[rows, columns] = np.vecdot(apart, apart)
        cubes[rows, columns] = np.vecdot(apart**2, apart)
    lean = np.subtract.outer(a @ weights, b @ weights)
    total, concentration = np.subtract.outer(left.total, right.total), weights @ weights
    rounding = TIE * np.maximum.outer(np.abs(left.total), np.abs(right.total))
    total[np.abs(total) <= rounding] = 0
    flat = scatter <= TIE**2 * sizes + concentration * rounding**2
    scatter[flat] = cubes[flat] = lean[flat] = 0
    return Differences(total, scatter, cubes, lean, concentration, (weights > 0).sum())


class _Contest(NamedTuple):
    """Some models' values in one phase, each against a value of every model."""

    rows: np.ndarray
    differences: Differences
    n_choices: np.ndarray | int = 1  # the phases of which that value is the lowest

    def score(self) -> np.ndarray:
        """Having chosen among K phases costs what Bonferroni's bound does: 2 log K on z²."""
        squared = self.differences.score().clip(0) ** 2 - 2 * np.log(self.n_choices)
        return np.sqrt(squared.clip(0))

    def low(
        self, critical: float, level: float, n_tests: int = 1, freedom: float = np.inf
    ) -> np.ndarray:
        raised = np.sqrt(critical**2 + 2 * np.log(self.n_choices))
        return self.differences.low(raised, level / 2 / self.n_choices, n_tests, freedom)


class _Phases:
    """Models' values in every phase, in multiples of `unit`, from each phase's (M, U) parts."""

    def __init__(
        self, parts: Sequence[np.ndarray], weights: np.ndarray, unit: float, zero_one: bool
    ) -> None:
        self._parts, self._weights, self._unit, self._zero_one = parts, weights, unit, zero_one
        self.worst = np.argmin([own.sum(axis=1) / unit for own in parts], axis=0)
        lowest = np.array([parts[phase][model] for model, phase in enumerate(self.worst)])
        self.lowest = _Split.of(lowest / unit, weights[self.worst])
        self._counts = np.count_nonzero(weights, axis=1), np.vecdot(weights, weights)
        kinds: dict[bytes, int] = {}
        self._kind = np.array([kinds.setdefault(each.tobytes(), len(kinds)) for each in weights])
        self.could_be_worst = np.array([self._could_be_worst(p) for p in range(len(weights))])

    def _split(self, phase: int) -> _Split:
        return _Split.of(self._parts[phase] / self._unit, self._weights[phase])

    def _could_be_worst(self, phase: int) -> np.ndarray:
        split = self._split(phase)
        gaps = _Split(split.total - self.lowest.total, split.residuals - self.lowest.residuals)
        gap = Differences.of(gaps.parts(self._weights[phase]), self._weights[phase])
        return self._on_fewer_units(gap, phase).score() < SURELY_ABOVE

    def _on_fewer_units(self, differences: Differences, phase: int) -> Differences:
        """Differences from models' worst phases. Where units differ, it is Welch's t at its
        safest: on the degrees of freedom of the phase that has fewer."""
        paired = self._kind[self.worst] == self._kind[phase]
        if paired.all():
            return differences
        n_units, concentration = self._counts
        return differences._replace(
            lean=np.where(paired, differences.lean, 0),
            concentration=np.maximum(concentration[phase], concentration[self.worst]),
            n_units=np.minimum(n_units[phase], n_units[self.worst]),
        )

    def contests(self, phase: int, rows: np.ndarray) -> list[_Contest]:
        """These models' phase against every model's same phase, and against its worst."""
        split, weights = self._split(phase), self._weights[phase]
        own = _Split(split.total[rows], split.residuals[rows])
        contests = [_Contest(rows, self._against(own, split, weights))]
        if (self.worst != phase).any():
            crossed = self._on_fewer_units(self._against(own, self.lowest, weights), phase)
            contests.append(_Contest(rows, crossed, self.could_be_worst.sum(axis=0)))
        return contests

    def _against(self, left: _Split, right: _Split, weights: np.ndarray) -> Differences:
        differences = _between(left, right, weights)
        if not self._zero_one:
            return differences
        from scipy.spatial.distance import cdist  # slow to import

        absolute = cdist(left.parts(weights), right.parts(weights), "cityblock")
        return differences._replace(absolute=absolute)


@dataclass(frozen=True)
class Board:
    """All that the flips and the findings need to know of the models' scores.

    One model's minimum is above another's if each phase that could be its worst beats the other's
    same phase, or the other's worst. Its lowest phase must do so at the level of the whole family.
    The rest need no adjustment, since the claim fails if any one of them does.
    """

    lowest: _Split  # each model's lowest phase, in multiples of `unit`
    weights: np.ndarray  # (U,)
    pairs: Differences  # of `lowest`
    leads: list[_Contest]  # of each model's lowest phase
    lead: np.ndarray  # (M, M) their normal score
    rest_p: np.ndarray  # (M, M) the largest p-value of its other phases that could be the worst
    rest_low: np.ndarray  # and their lowest limit
    unit: float
    level: float

    @classmethod
    def of(
        cls,
        parts: Sequence[np.ndarray],
        weights: np.ndarray,
        direction: float,
        level: float,
        full: float,
    ) -> Self:
        """From each phase's (M, U) parts, which sum to its values, and the (P, U) weights.

        `direction` is −1 where lower is better, and `full` is the cells' `full_marks`.
        """
        zero_one = not np.isnan(full)
        unit = full if zero_one else float(safe_unit(np.max([np.abs(own).max() for own in parts])))
        phases = _Phases(parts, weights, direction * unit, zero_one)
        shape = (len(parts[0]),) * 2
        leads, lead = [], np.zeros(shape)
        rest_p, rest_low = np.zeros(shape), np.full(shape, np.inf)
        for phase, could_be_worst in enumerate(phases.could_be_worst):
            if len(rows := np.flatnonzero(phases.worst == phase)):
                contests = phases.contests(phase, rows)
                leads += contests
                lead[rows] = np.max([contest.score() for contest in contests], axis=0)
            if len(rows := np.flatnonzero(could_be_worst & (phases.worst != phase))):
                contests, n_units = phases.contests(phase, rows), np.count_nonzero(weights[phase])
                critical = float(t_critical(level / 2, n_units))
                score = np.max([contest.score() for contest in contests], axis=0)
                low = np.max([contest.low(critical, level) for contest in contests], axis=0)
                rest_p[rows] = np.maximum(rest_p[rows], 2 * t_tail(score, n_units))
                rest_low[rows] = np.minimum(rest_low[rows], low)
        shared = weights[phases.worst].mean(axis=0)
        lowest = _Split(phases.lowest.total, phases.lowest.residuals[:, shared > 0])
        shared = shared[shared > 0]
        pairs = _between(lowest, lowest, shared)
        return cls(lowest, shared, pairs, leads, lead, rest_p, rest_low, unit, level)

    @property
    def n_units(self) -> int:
        return len(self.weights)

    @property
    def takes_flips(self) -> bool:
        return len(self.lead) > 1 and not too_few_units(self.n_units, self.level)

    def tally(self, flips: Flips, reference: int | None, which: range) -> Tally:
        """The largest statistics in the flips numbered `which`."""
        return Tally.join(self._tallies(flips, reference, which))

    def _tallies(self, flips: Flips, reference: int | None, which: range) -> Iterable[Tally]:
        # What all models have in common would only cost digits.
        distinct = _Split(*(each - np.median(each, axis=0) for each in self.lowest))
        pairs = _FlippedPairs(distinct.parts(self.weights), self.pairs.squares, flips.exact)
        centred_pairs = _FlippedPairs(distinct.residuals, self.pairs.scatter, flips.exact)
        rows = np.vstack([distinct.residuals, self.weights])
        observed = np.sqrt(squared_statistic(np.maximum(self.lead, self.lead.T), self.n_units))
        family = slice(None) if reference is None else [reference]
        for signs in flips.blocks(which, len(rows)):
            sums = rows @ signs.T
            own = pairs.largest(sums[:-1] + distinct.total[:, None] * sums[-1])
            centred = centred_pairs.largest(sums[:-1], each_own=reference is not None)
            maxima = [each.max(axis=0) for each in (own, own[family], centred[family])]
            own.sort(axis=1)
            below = [row.searchsorted(reach) for row, reach in zip(own, observed, strict=True)]
            yield Tally(normal_score(np.array(maxima), self.n_units), len(signs) - np.array(below))

    def findings(
        self, tally: Tally | None, reference: int | None, freedom: float, bounded: bool
    ) -> Findings:
        """The tests, limits and ranks, from all the flips, or from none unless it `takes_flips`.

        Flips of a jackknife's parts find too many differences among many models. So where they
        have a finite `freedom`, Bonferroni's t on that many degrees must agree.
        Only `bounded` scores borrow scatter from other pairs, which no diverged model can blow up.
        """
        n_others = len(self.lead) - 1
        n_pairs = n_others * (n_others + 1) // 2
        n_reported = n_pairs if reference is None else n_others
        every_p = reported_p = own_p = alone = np.zeros_like(self.lead)
        critical, either_lead = 0.0, np.maximum(self.lead, self.lead.T)
        if tally is not None:
            every_pair, reported, centred = map(Maxima, tally.maxima)
            every_p, reported_p = every_pair.p_value(either_lead), reported.p_value(either_lead)
            own_p = (1 + tally.own_hits) / (1 + tally.n_flips)
            critical = max(reported.critical(self.level), centred.critical(self.level))
        steady = self.pairs.is_steady()
        if tally is None or freedom < np.inf:
            alone = 2 * t_tail(either_lead, self.n_units, freedom)
            # A gap that has no spread to judge it by gets the sign test.
            alone[steady] = np.maximum(alone[steady], 2.0 ** (1 - self.n_units))
            bonferroni = t_critical(self.level / 2 / max(n_reported, 1), self.n_units, freedom)
            critical = float(np.maximum(critical, bonferroni))

        ahead = self.pairs.total > 0
        rest_p = np.where(ahead, self.rest_p, np.where(ahead.T, self.rest_p.T, 1))

        def adjusted(from_flips: np.ndarray, n_tests: int) -> np.ndarray:
            return np.maximum(from_flips, np.maximum(n_tests * alone, rest_p)).clip(max=1)

        p_adjusted = adjusted(reported_p, n_reported)
        surely = ahead & (p_adjusted <= self.level)
        beats = ahead & (adjusted(every_p, n_pairs) <= self.level)
        ranks = _rank_range("rank", beats, beats.T)
        own = adjusted(own_p, n_others) <= self.level
        if reference is not None:
            # The reference's pairs count in every model's own range as their p-values say.
            own[:, reference] = p_adjusted[:, reference] <= self.level

        low = np.full_like(self.lead, -np.inf)
        for contest in self.leads:
            own_low = contest.low(critical, self.level, max(n_reported, 1), freedom)
            low[contest.rows] = np.maximum(low[contest.rows], own_low)
        low = np.minimum(np.minimum(low, self.rest_low), self.pairs.total)
        if bounded and self.n_units >= FEW_UNITS and n_pairs > 1:
            unseen = self._with_unseen_units()
            low = np.minimum(low, unseen.low(critical, self.level / 2, n_reported, freedom))
        low[steady & (p_adjusted > self.level)] = -np.inf
        low = agreeing(low, self.pairs.total, surely) * self.unit
        np.fill_diagonal(low, 0)
        ranks |= _rank_range("own_rank", own & ahead, own & ahead.T)
        # The best model is left out of this set only if its own pairs err.
        ranks["unbeaten"] = ranks["own_rank_low"] == 1
        return Findings(p_adjusted, low, ranks)

    def _with_unseen_units(self) -> Differences:
        """Two models that are close in a small sample often differ widely in a scene that it lacks.

        The other pairs show by how much. Twins, and gaps that never vary, are left as they are.
        """
        scatter = self.pairs.scatter
        median = np.median(scatter[np.triu_indices_from(scatter, 1)])
        borrowed, zero = np.sign(scatter) * median * UNSEEN_UNITS / self.n_units, np.zeros(())
        return self.pairs._replace(scatter=borrowed, cubes=zero, lean=zero)


class _FlippedPairs:
    """|T| of pairs, from (M, B) flipped sums of (M, U) parts whose pairs have these Σ d_u²."""

    def __init__(self, parts: np.ndarray, squares: np.ndarray, exact: bool) -> None:
        sizes = np.sqrt(np.vecdot(parts, parts))
        self._unit = unit = sizes.max() or 1.0
        inverse = inverse_norm(squares) * unit
        # Single precision halves the time. It will do unless two models are nearly the same or
        # differ vastly in size, and it errs on the side of a larger p.
        if not exact and (inverse * sizes).max() < 200 * unit and inverse.max() < 1e30:
            inverse = (inverse * (1 + 1e-4)).astype(np.float32)
        # With the models in a ring, each meets the one so many steps on, up to half way round.
        models, steps = np.arange(len(parts)), np.arange(1, len(parts) // 2 + 1)[:, None]
        self._inverse = inverse[models, (models + steps) % len(parts), None]

    def largest(self, sums: np.ndarray, each_own: bool = True) -> np.ndarray:
        """(M, B) the largest among each model's own pairs; else each pair is in one row only."""
        n_models, found = len(sums), []
        for some in np.array_split(sums, -(-sums.size // TILE), axis=1):
            ring = np.empty((2 * n_models, some.shape[1]), self._inverse.dtype)
            ring[n_models:] = own = np.divide(some, self._unit, out=ring[:n_models])
            largest, tile = np.zeros_like(ring), np.empty_like(own)
            for step, inverse in enumerate(self._inverse, 1):
                np.subtract(ring[step : step + n_models], own, out=tile)
                tile *= inverse
                np.abs(tile, out=tile)
                for first in (0, step)[: 1 + each_own]:
                    rows = largest[first : first + n_models]
                    np.maximum(rows, tile, out=rows)
            found.append(np.maximum(largest[:n_models], largest[n_models:]))
        return np.concatenate(found, axis=1, dtype=float)
