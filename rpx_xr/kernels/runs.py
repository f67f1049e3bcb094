"""A batch of runs of one shape, scaled and centred so that sums of products keep their digits.

Axes throughout the kernels: P phases, K metrics, R runs, N scenes, B resamples.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels.mid_ranks import mid_ranks
from rpx_xr.kernels.sums import group_sums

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


def by_phase(cells: np.ndarray) -> np.ndarray:
    """(R, N, P, K) cells as a new (P, K, R, N) array, with incomplete scenes all NaN."""
    values = cells.transpose(2, 3, 0, 1).copy()
    incomplete = np.isnan(values).any(axis=(0, 1))
    if incomplete.any():
        np.copyto(values, np.nan, where=incomplete)
    return values


@dataclass(frozen=True)
class ScaledRuns:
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
