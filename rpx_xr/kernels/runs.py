"""A batch of runs of one shape, scaled and centred so that sums of products keep their digits.

Axes throughout the kernels: P phases, K metrics, R runs, N scenes, B resamples.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

# A range at most this share of the magnitude is rounding, not variation.
CONSTANT = 1e-12
# A number that was stored as a float32 is within this share of what it was.
SINGLE_PRECISION = 2.0**-23
# Each metric's largest value is scaled to 2**256: its square cannot overflow, and the squares of
# values 1e-200 times smaller do not vanish.
TOP_EXPONENT = 256


class Centred(NamedTuple):
    deviations: np.ndarray  # (..., R, N) from the median; 0 on dropped scenes
    median: np.ndarray  # (..., R), like the next two
    lowest: np.ndarray
    highest: np.ndarray


def _landmarks(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(3, ..., R) the median, the lowest and the highest of (..., R, N) values."""
    ordered = np.sort(values, axis=-1)
    run, last = np.arange(len(kept)), np.maximum(kept.sum(axis=-1) - 1, 0)
    return np.array([ordered[..., run, at] for at in (last // 2, 0, last)])


def centre(values: np.ndarray, kept: np.ndarray, landmarks: np.ndarray | None = None) -> Centred:
    """Centre (..., R, N) values, NaN on dropped scenes, on their medians.

    A mean would let one diverged value erase the digits of every other scene.
    """
    median, lowest, highest = _landmarks(values, kept) if landmarks is None else landmarks
    deviations = np.subtract(values, median[..., None], order="C")
    if not kept.all():
        np.copyto(deviations, 0.0, where=~kept)
    return Centred(deviations, median, lowest, highest)


def unit_for(largest: np.ndarray) -> np.ndarray:
    """What to divide by so that powers of 1e200 and 1e-200 stay in range; 1 for ordinary sizes."""
    return np.where((largest > 1e50) | ((largest > 0) & (largest < 1e-50)), largest, 1.0)


def total(values: np.ndarray) -> np.ndarray:
    """The sum of the last axis, as floats. On short rows it takes half the time of `sum`."""
    return np.einsum("...n->...", values, dtype=float)


def group_sums(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Sum the last axis by `groups`, which numbers them from 0 with none empty, or as one group."""
    if groups is None:
        return total(values)[..., None]
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1, dtype=float)


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1 along the last axis, with ties sharing their mean. NaN stays NaN."""
    rows = values.reshape(-1, values.shape[-1])
    gaps = np.flatnonzero(np.isnan(rows))
    if len(gaps):
        rows = np.fmin(rows, np.inf)
    order, ordered = _sorted(rows)
    starts = np.ones(rows.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:, 1:])
    ranks = np.empty(rows.size)
    if starts.all():
        ordered[:] = np.arange(1, rows.shape[1] + 1)
        ranks[order.ravel()] = ordered.ravel()
    else:
        first = np.flatnonzero(starts)
        lengths = np.diff(first, append=rows.size)
        ranks[order.ravel()] = np.repeat(first % rows.shape[1] + (lengths + 1) / 2, lengths)
    ranks[gaps] = np.nan
    return ranks.reshape(values.shape)


def _sorted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat places that sort each row of floats without NaN, and the values in that order.

    `sort` is three times as fast as `argsort`, so each value carries its place in its last bits.
    """
    bits = 2 ** (rows.shape[1] - 1).bit_length() - 1
    order = np.bitwise_and(rows.view(np.int64), ~bits, order="C")
    if rows.min() < 0:  # as integers, negative floats are in reverse
        order ^= (order >> 63) & (np.iinfo(np.int64).max ^ bits)
    order |= np.arange(rows.shape[1])
    order.sort(axis=-1)
    order &= bits
    order += np.arange(0, rows.size, rows.shape[1])[:, None]
    ordered = rows.take(order)
    # Values that differ in those bits alone may be out of order.
    mixed = np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=-1))
    order[mixed] = np.take_along_axis(order[mixed], ordered[mixed].argsort(axis=-1), -1)
    ordered[mixed] = rows.take(order[mixed])
    return order, ordered


def by_phase(cells: np.ndarray) -> np.ndarray:
    """(R, N, P, K) cells as a new (P, K, R, N) array, with incomplete scenes all NaN."""
    values = cells.transpose(2, 3, 0, 1).copy()
    incomplete = np.isnan(values).any(axis=(0, 1))
    if incomplete.any():
        np.copyto(values, np.nan, where=incomplete)
    return values


@dataclass(frozen=True)
class Runs:
    values: np.ndarray  # (P, K, R, N), each metric times a power of two; NaN on dropped scenes
    kept: np.ndarray  # (R, N)
    centred: Centred  # within each phase
    varies: np.ndarray  # (K, R): the metric is not constant

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From the result of `by_phase`."""
        kept = ~np.isnan(values[0, 0])
        landmarks = _landmarks(values, kept)
        magnitude = np.nan_to_num(np.abs(landmarks).max(axis=(0, 1)))
        scale = np.ldexp(1.0, np.minimum(TOP_EXPONENT - np.frexp(magnitude)[1], 1000))
        return cls._of_scaled(np.multiply(values, scale[..., None], order="C"), landmarks * scale)

    @classmethod
    def _of_scaled(cls, values: np.ndarray, landmarks: np.ndarray | None = None) -> Self:
        kept = ~np.isnan(values[0, 0])
        centred = centre(values, kept, landmarks)
        varies = _has_range(centred.lowest.min(axis=0), centred.highest.max(axis=0))
        return cls(values, kept, centred, varies)

    @cached_property
    def n(self) -> np.ndarray:
        """(R,) kept scenes."""
        return self.kept.sum(axis=-1)

    @property
    def only_between(self) -> np.ndarray:
        """(K, R): the metric varies between phases and not within them."""
        return self.varies & ~_has_range(self.centred.lowest, self.centred.highest).any(axis=0)

    def ranked(self, unscaled: np.ndarray) -> Self:
        """With each metric's mid-ranks over the kept cells. What was constant stays so.

        It takes the argument of `of` again, since scaling can turn the smallest values into ties.
        """
        by_metric = np.moveaxis(unscaled, 0, -2)
        ranks = mid_ranks(by_metric.reshape(*by_metric.shape[:2], -1)).reshape(by_metric.shape)
        ranks = np.moveaxis(ranks, -2, 0)
        landmarks = np.array(self.centred[1:])
        landmarks[0] = (len(ranks) * self.n + 1) / 2  # no rank is extreme, so one centre serves
        return replace(self, values=ranks, centred=centre(ranks, self.kept, landmarks))

    def on_scenes(self, scenes: np.ndarray) -> Self:
        """The same runs on some of their scenes, in the same units."""
        return self._of_scaled(np.ascontiguousarray(self.values[..., scenes]))

    def phase_pairs(self, pairs: np.ndarray, runs: np.ndarray) -> Self:
        """(I, 2) pairs of phases, each in its run of (I,), as I runs of two phases."""
        values = self.values[pairs.T, :, runs].swapaxes(1, 2)
        return replace(self._of_scaled(np.ascontiguousarray(values)), varies=self.varies[:, runs])

    def cluster_means(self, clusters: np.ndarray | None) -> Self:
        """Runs whose scenes are the clusters' means over their kept scenes."""
        if clusters is None:
            return self
        sums = group_sums(np.where(self.kept, self.values, 0.0), clusters)
        return self._of_scaled(sums / group_sums(self.kept, clusters))

    def standardised(self) -> np.ndarray:
        """(P, K, R, N) z-scores over each run's kept cells; 0 for a constant metric."""
        shifted = np.where(self.kept, self.values - self.centred.median[0, ..., None], 0.0)
        n_cells = len(self.values) * self.n[:, None]
        shifted -= shifted.sum(axis=(0, -1), keepdims=True) / n_cells * self.kept
        scores = shifted / np.sqrt(np.square(shifted).sum(axis=(0, -1), keepdims=True) / n_cells)
        return np.where(self.kept, np.where(self.varies[..., None], scores, 0.0), np.nan)

    def differences(self, before: np.ndarray, after: np.ndarray) -> tuple[Centred, np.ndarray]:
        """`after − before`, each (J, K, R, N), centred; and (K, R) whether any scene changes.

        What is only rounding becomes exactly zero, or a unit diagonal would magnify it to data.
        """
        change = after - before
        centred = centre(change, self.kept)

        def exceeds_rounding(gaps: np.ndarray, widest: np.ndarray) -> np.ndarray:
            # No value is above 2**TOP_EXPONENT, so the widest gap settles nearly every row.
            found = widest > CONSTANT * 2.0**TOP_EXPONENT
            doubt = ~found
            if doubt.any():
                sizes = (np.abs(np.broadcast_to(x, gaps.shape)[doubt]) for x in (before, after))
                found[doubt] = (np.abs(gaps[doubt]) > CONSTANT * np.maximum(*sizes)).any(axis=-1)
            return found

        _, median, lowest, highest = centred
        changes = exceeds_rounding(change, np.maximum(highest, -lowest)) & self.varies
        spreads = exceeds_rounding(
            centred.deviations, np.maximum(highest - median, median - lowest)
        )
        centred.deviations[~(spreads & changes)] = 0
        centred.median[~changes] = 0
        return centred, changes.any(axis=0)


def _has_range(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return highest - lowest > CONSTANT * np.maximum(np.abs(lowest), np.abs(highest))
