"""Resamples as counts, and flips as signs.

Draw i depends only on the seed, the units and i. So chunks and workers change no result, and all
the models of a task get the same draws. U counts the units.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from rpx_xr.kernels.sums import group_sums

# A count takes one byte, but 12 while it is drawn. Drawing this many at a time bounds that memory.
COUNTS_AT_ONCE = 2**15
# With fewer units than this, resamples understate the noise badly. It is a rule of thumb.
FEW_UNITS = 10


def _stream(seed: int, start: int, width: int) -> np.random.BitGenerator:
    """At row `start` of the seed's endless (·, width) table of random 64-bit words.

    numpy promises never to change a bit generator's raw stream, so archives stay reproducible.
    """
    return np.random.PCG64(seed).advance(int(start) * int(width))


def draw_counts(seed: int, start: int, stop: int, strata: np.ndarray) -> np.ndarray:
    """(stop − start, U) how often each unit is drawn, within consecutive strata of these sizes.

    A stratum of n units gets n draws with replacement. A random 32-bit number r picks its unit
    ⌊r·n/2³²⌋, which is uniform to within n/2³². Unlike numpy's `integers` that rejects no number,
    so each resample has a fixed place in the stream.
    """
    n_units = int(strata.sum())
    n_words = (n_units + 1) // 2  # a word makes two draws
    n_rows = max(1, min(COUNTS_AT_ONCE // n_units, stop - start))
    stratum_size = np.repeat(strata, strata)
    stratum_start = np.repeat(np.cumsum(strata) - strata, strata)
    offsets = stratum_start + n_units * np.arange(n_rows)[:, None]  # in a flattened block
    stream = _stream(seed, start, n_words)

    # A byte holds a count, which is near Poisson(1): reaching 128 has a chance below 1e-200.
    counts = np.zeros((stop - start, n_units), dtype=np.uint8)
    for first in range(0, len(counts), n_rows):
        block = counts[first : first + n_rows]
        words = stream.random_raw((len(block), n_words)).astype("<u8", copy=False)
        picks = words.view("<u4")[:, :n_units] * stratum_size
        picks >>= 32
        picks += offsets[: len(picks)]
        np.add.at(block.ravel(), picks.ravel(), np.uint8(1))
    return counts


def draw_signs(seed: int, start: int, stop: int, n_units: int) -> np.ndarray:
    """(stop − start, U) independent signs, as the floats ±1."""
    width = math.ceil(n_units / 64)  # a bit for each unit
    return _signs_of(_stream(seed, start, width).random_raw((stop - start, width)), n_units)


def draw_normals(seed: int, name: str, start: int, stop: int) -> np.ndarray:
    """(stop − start,) standard normal draws of a stream that belongs to a name."""
    words = np.random.PCG64([seed, zlib.crc32(name.encode(errors="replace"))]).advance(start)
    # A word's top 52 bits choose one of 2⁵² equal steps, whose middles are never 0 or 1.
    uniform = ((words.random_raw(stop - start) >> 12) + 0.5) / 2**52
    return special.ndtri(uniform)


def all_signs(start: int, stop: int, n_units: int) -> np.ndarray:
    """Rows `start` to `stop` of all 2**U patterns of signs, for at most 64 units.

    Row 0 flips nothing. The second half negates the first, so a two-sided test needs one half.
    """
    return _signs_of(np.arange(start, stop, dtype=np.uint64)[:, None], n_units)


def _signs_of(words: np.ndarray, n_units: int) -> np.ndarray:
    """Bit u of a row of words flips unit u."""
    octets = words.astype("<u8", copy=False).view(np.uint8)
    bits = np.unpackbits(octets, axis=1, count=n_units, bitorder="little").view(np.int8)
    return (1 - 2 * bits).astype(float)


@dataclass(frozen=True)
class Units:
    """What a resample draws: scenes, scenes within tiers, or whole clusters."""

    of_scene: np.ndarray | None  # (N,) each scene's unit; None if they are the scenes in order
    strata: np.ndarray  # the sizes of the consecutive strata of units

    @classmethod
    def scenes(cls, n_scenes: int) -> Self:
        return cls(None, np.array([n_scenes]))

    @classmethod
    def within(cls, tiers: np.ndarray) -> Self:
        """Scenes that are drawn within their (N,) tiers."""
        place = np.argsort(np.argsort(tiers, kind="stable"))
        return cls(place, np.unique(tiers, return_counts=True)[1])

    @classmethod
    def clusters(cls, clusters: np.ndarray) -> Self:
        """Whole clusters, from each scene's (N,) number of its cluster."""
        return cls(clusters, np.array([clusters.max() + 1]))

    def __len__(self) -> int:
        return int(self.strata.sum())

    def for_each_seed(self, n_seeds: int) -> "Units":
        """The same units, of scenes that are listed once for each seed."""
        if n_seeds == 1:
            return self
        of_scene = np.arange(len(self)) if self.of_scene is None else self.of_scene
        return Units(np.tile(of_scene, n_seeds), self.strata)

    @property
    def stratum(self) -> np.ndarray:
        """(U,) each unit's stratum."""
        return np.repeat(np.arange(len(self.strata)), self.strata)

    def sum(self, terms: np.ndarray) -> np.ndarray:
        """(..., N) terms of scenes as (..., U) terms of units."""
        return terms if self.of_scene is None else group_sums(terms, self.of_scene)

    def in_strata(self, kept: np.ndarray) -> np.ndarray:
        """(..., strata) how many units have one of the (..., N) kept scenes."""
        return group_sums(self.sum(kept) > 0, self.stratum)

    def freedom(self, kept: np.ndarray) -> np.ndarray:
        """The degrees of freedom Σ (n − 1) over strata. At 0, every resample repeats the data."""
        return np.maximum(self.in_strata(kept) - 1, 0).sum(axis=-1)


class Counts:
    """Resamples `start` to `stop`. The first `n_kept` are drawn once for all batches of runs.

    Keeping them makes 2,000 resamples of 40 runs × 50,000 scenes × 3 phases 1.5 times as fast
    (2.1 s against 3.1 s).
    """

    def __init__(self, seed: int, units: Units, start: int, stop: int, n_kept: int = 0) -> None:
        self.units = units
        self._seed, self._start, self._length = seed, start, stop - start
        self._n_kept = min(n_kept, stop - start)

    def __len__(self) -> int:
        return self._length

    def block(self, first: int, last: int) -> np.ndarray:
        """(last − first, U), counted from `start`."""
        return self._kept[first:last] if last <= self._n_kept else self._draw(first, last)

    @cached_property
    def _kept(self) -> np.ndarray:
        return self._draw(0, self._n_kept)

    def _draw(self, first: int, last: int) -> np.ndarray:
        return draw_counts(self._seed, self._start + first, self._start + last, self.units.strata)
