"""Every pair of M models at once: their differences' sums, and their sign flips."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels.flips import TIE, Differences, Flips, inverse_norm, normal_score
from rpx_xr.kernels.linalg import UNITS_AT_ONCE

# Pairs × flips worked on at once: few enough for the cache, enough for threads to run side by side.
TILE = 2**18
# Below this share of the two models' own scatter, a pair's has under 11 digits left.
NEARLY_THE_SAME = 1e-5
# Single precision keeps T to 1e-4 while no model's parts are this many times a pair's differences.
SINGLE_RATIO, SINGLE_SLACK = 200, 1e-4

CountWins = Callable[[np.ndarray, range], np.ndarray]


class Split(NamedTuple):
    """Estimates as (R,) totals, and the (R, U) residuals that are left of their parts."""

    total: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray, weights: np.ndarray) -> Self:
        total = parts.sum(axis=1)
        return cls(total, total[:, None] * -weights + parts)

    def select(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.total[rows], self.residuals[rows])

    def parts(self, weights: np.ndarray) -> np.ndarray:
        return self.total[:, None] * weights + self.residuals


def between(left: Split, right: Split, weights: np.ndarray) -> Differences:
    """Every difference left − right, from matrix products that never build the pairs' parts."""
    a, b = left.residuals, right.residuals
    # Squares are held for a block at a time, since a group's residuals are as large as the board.
    blocks = (
        slice(first, first + UNITS_AT_ONCE) for first in range(0, len(weights), UNITS_AT_ONCE)
    )
    sizes, scatter, cubes = reduce(np.add, (_powers(a[:, units], b[:, units]) for units in blocks))
    # The subtractions there leave no digits for two models that are nearly the same.
    close, step = np.argwhere(scatter < NEARLY_THE_SAME * sizes), 1 + TILE // len(weights)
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


def _powers(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(3, A, B) Σa² + Σb², Σ(a − b)² and Σ(a − b)³, for all pairs of (A, U) and (B, U) rows.

    Σ(a − b)² is Σa² − 2Σab + Σb², and Σ(a − b)³ is Σa³ − 3Σa²b + 3Σab² − Σb³.
    """
    a2, b2 = a**2, b**2
    sizes = np.add.outer(a2.sum(axis=1), b2.sum(axis=1))
    cubes = np.subtract.outer(np.vecdot(a2, a), np.vecdot(b2, b)) + 3 * (a @ b2.T - a2 @ b.T)
    return np.array([sizes, sizes - 2 * (a @ b.T), cubes])


class Tally(NamedTuple):
    """What some flips showed. Its size hardly grows with their number."""

    # (3, B) each flip's largest normal score: of every pair; of the reference's pairs, if there is
    # one; and of those again, from the residuals in place of the parts.
    maxima: np.ndarray
    hits: np.ndarray  # (M, M) flips in which some pair of the row's model reaches this pair's T
    wins: np.ndarray  # (M,) what `PairFlips.count_wins` gave, if anything

    @property
    def n_flips(self) -> int:
        return self.maxima.shape[1]

    @classmethod
    def join(cls, tallies: Iterable[Self]) -> Self:
        maxima, hits, wins = [], np.zeros((), dtype=int), np.zeros(())
        for tally in tallies:
            maxima.append(tally.maxima)
            hits, wins = hits + tally.hits, wins + tally.wins
        return cls(np.concatenate(maxima, axis=1), hits, wins)


class PairFlips:
    """All that a worker needs to flip the signs of a board's units.

    `pairs` are the (M, M) differences of the `estimates`, and `observed` is each one's |T|.
    Flipped residuals are a wild bootstrap (Wu, 1986): `count_wins` takes the (M, B) estimates that
    they give and the flips' numbers, and says how often each model won.
    """

    def __init__(
        self,
        flips: Flips,
        estimates: Split,
        weights: np.ndarray,
        pairs: Differences,
        observed: np.ndarray,
        reference: int | None,
        count_wins: CountWins | None,
    ) -> None:
        self._flips, self._observed, self._reference = flips, observed, reference
        self._count_wins, self._totals = count_wins, estimates.total
        # A row for each model's residuals, and the weights last. What all models have in common
        # would only cost digits.
        common = np.median(estimates.residuals, axis=0)
        self._rows = np.vstack([estimates.residuals, weights])
        self._rows[:-1] -= common
        self._leads = estimates.total - np.median(estimates.total)
        distinct = Split(self._leads, self._rows[:-1])
        self._of_parts = _FlippedPairs(distinct.parts(weights), pairs.squares, flips.exact)
        self._of_residuals = _FlippedPairs(distinct.residuals, pairs.scatter, flips.exact)

    def tally(self, which: range) -> Tally:
        """The largest statistics in the flips numbered `which`."""
        return Tally.join(self._tallies(which))

    def _tallies(self, which: range) -> Iterator[Tally]:
        has_reference = self._reference is not None
        family = slice(None) if self._reference is None else [self._reference]
        for signs in self._flips.blocks(which, len(self._rows)):
            sums, wins = self._rows @ signs.T, np.zeros(len(self._totals))
            numbers, which = which[: len(signs)], which[len(signs) :]
            if self._count_wins is not None:
                wins = self._count_wins(self._totals[:, None] + sums[:-1], numbers)
            largest = self._of_parts.largest(sums[:-1] + self._leads[:, None] * sums[-1])
            centred = self._of_residuals.largest(sums[:-1], by_model=has_reference)
            maxima = [each.max(axis=0) for each in (largest, largest[family], centred[family])]
            largest.sort(axis=1)
            below = [row.searchsorted(t) for row, t in zip(largest, self._observed, strict=True)]
            scores = normal_score(np.array(maxima), self._flips.n_units)
            yield Tally(scores, len(signs) - np.array(below), wins)


class _FlippedPairs:
    """|T| of pairs, from (M, B) flipped sums of (M, U) parts whose pairs have these Σ d_u².

    It is 2.7 times as fast as taking all M × M differences in double precision.
    """

    def __init__(self, parts: np.ndarray, squares: np.ndarray, exact: bool) -> None:
        sizes = np.sqrt(np.vecdot(parts, parts))
        self._unit = unit = sizes.max() or 1.0
        inverse = inverse_norm(squares) * unit
        # Single precision will do unless two models are nearly the same or differ vastly in size.
        # The slack makes it err on the side of a larger p.
        if not exact and (inverse * sizes).max() < SINGLE_RATIO * unit and inverse.max() < 1e30:
            inverse = (inverse * (1 + SINGLE_SLACK)).astype(np.float32)
        # With the models in a ring, each meets the one so many steps on, up to half way round.
        models, steps = np.arange(len(parts)), np.arange(1, len(parts) // 2 + 1)[:, None]
        self._inverse = inverse[models, (models + steps) % len(parts), None]

    def largest(self, sums: np.ndarray, by_model: bool = True) -> np.ndarray:
        """(M, B) the largest among each model's pairs; else each pair is in one row only."""
        n_models, found = len(sums), []
        for some in np.array_split(sums, -(-sums.size // TILE), axis=1):
            ring = np.empty((2 * n_models, some.shape[1]), self._inverse.dtype)
            ring[n_models:] = scaled = np.divide(some, self._unit, out=ring[:n_models])
            largest, tile = np.zeros_like(ring), np.empty_like(scaled)
            for step, inverse in enumerate(self._inverse, 1):
                np.subtract(ring[step : step + n_models], scaled, out=tile)
                tile *= inverse
                np.abs(tile, out=tile)
                for first in (0, step)[: 1 + by_model]:
                    rows = largest[first : first + n_models]
                    np.maximum(rows, tile, out=rows)
            found.append(np.maximum(largest[:n_models], largest[n_models:]))
        return np.concatenate(found, axis=1, dtype=float)
