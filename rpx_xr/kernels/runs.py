"""A batch of runs of one shape, scaled and centred so that sums of products keep their digits.

Axes throughout the kernels: P phases, K metrics, R runs, N scenes, B resamples.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels.mid_ranks import mid_ranks
from rpx_xr.kernels.sums import group_sums

# Values that differ by at most this share of their magnitude are equal but for rounding. It is
# 4,500 times the precision of a float64, which allows for means over many rows.
VALUE_ROUNDING = 1e-12
# A number that was stored as a float32 is within this share of what it was.
SINGLE_PRECISION = 2.0**-23
# Each metric's largest value is scaled to 2**256: its square cannot overflow, and the squares of
# values 1e-200 times smaller do not vanish.
TOP_EXPONENT = 256
# The scale itself must be a float64, whose largest power of two is 2**1023.
MAX_SCALE_EXPONENT = 1000


class Centred(NamedTuple):
    deviations: np.ndarray  # (..., R, N) from the median; 0 on dropped scenes
    median: np.ndarray  # (..., R), like the next two
    lowest: np.ndarray
    highest: np.ndarray


def _order_statistics(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(3, ..., R) the lower median, the lowest and the highest of (..., R, N) values."""
    ordered = np.sort(values, axis=-1)
    run, last = np.arange(len(kept)), np.maximum(kept.sum(axis=-1) - 1, 0)
    return np.array([ordered[..., run, at] for at in (last // 2, 0, last)])


def centre(
    values: np.ndarray, kept: np.ndarray, order_statistics: np.ndarray | None = None
) -> Centred:
    """Centre (..., R, N) values, NaN on dropped scenes, on their medians.

    A mean would let one diverged value erase the digits of every other scene.
    """
    median, lowest, highest = (
        _order_statistics(values, kept) if order_statistics is None else order_statistics
    )
    deviations = np.subtract(values, median[..., None], order="C")
    np.copyto(deviations, 0.0, where=~kept)
    return Centred(deviations, median, lowest, highest)


def by_phase(cells: np.ndarray) -> np.ndarray:
    """(R, N, P, K) cells as a new (P, K, R, N) array, with incomplete scenes all NaN."""
    values = cells.transpose(2, 3, 0, 1).copy()
    incomplete = np.isnan(values).any(axis=(0, 1))
    np.copyto(values, np.nan, where=incomplete)
    return values


@dataclass(frozen=True)
class ScaledRuns:
    """R runs on their complete scenes. Φ ignores a metric's unit, and a power of two is exact."""

    values: np.ndarray  # (P, K, R, N), each metric times a power of two; NaN on dropped scenes
    kept: np.ndarray  # (R, N)
    centred: Centred  # within each phase
    varies: np.ndarray  # (K, R): the metric is not constant

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From the result of `by_phase`."""
        kept = ~np.isnan(values[0, 0])
        order_statistics = _order_statistics(values, kept)
        magnitude = np.nan_to_num(np.abs(order_statistics).max(axis=(0, 1)))
        _, exponent = np.frexp(magnitude)
        scale = np.ldexp(1.0, np.minimum(TOP_EXPONENT - exponent, MAX_SCALE_EXPONENT))
        return cls._of_scaled(
            np.multiply(values, scale[..., None], order="C"), order_statistics * scale
        )

    @classmethod
    def _of_scaled(cls, values: np.ndarray, order_statistics: np.ndarray | None = None) -> Self:
        kept = ~np.isnan(values[0, 0])
        centred = centre(values, kept, order_statistics)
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
        order_statistics = np.array(self.centred[1:])
        # No rank is extreme, so the mean of all serves as each phase's median.
        order_statistics[0] = (len(ranks) * self.n + 1) / 2
        return replace(self, values=ranks, centred=centre(ranks, self.kept, order_statistics))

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

        A change, or a spread of changes, that is only rounding in every scene becomes exactly zero.
        Otherwise scaling E to a unit diagonal would magnify it into data.
        """
        # Each of these arrays is as large as the runs, so they are made in turn and used again.
        rounding = np.maximum(np.abs(before), np.abs(after))
        rounding *= VALUE_ROUNDING
        change = after - before
        centred = centre(change, self.kept)
        changes = (np.abs(change, out=change) > rounding).any(axis=-1) & self.varies
        changes_differ = (np.abs(centred.deviations, out=change) > rounding).any(axis=-1)
        centred.deviations[~(changes_differ & changes)] = 0
        centred.median[~changes] = 0
        return centred, changes.any(axis=0)


def _has_range(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return highest - lowest > VALUE_ROUNDING * np.maximum(np.abs(lowest), np.abs(highest))
