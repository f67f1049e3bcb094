"""Every statistic is a function of weighted sums of per-scene terms.

A mean's terms are a scene's total and its number of cells. A Φ's are the scene's values and their
products. Weights of 1 give the estimate, a resample's counts give its value in that resample, and
weights of 1 with a single 0 give the jackknife. So a block of resamples is one matrix product.

A *state* is what those sums are reduced to before a statistic is read off: the phases' means, or
Φ's ratio matrix. Its shape is (R, rows, B). Statistics with the same terms share their states.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from rpx_xr.kernels.draws import Counts, Units
from rpx_xr.kernels.linalg import varying_rows, weighted_sums
from rpx_xr.kernels.parts import Parts
from rpx_xr.kernels.trainings import SeedParts

# Resamples go a tile at a time, which bounds the memory and changes no number. A tile has at most
# this many runs × resamples, this many sums of terms (16 MB), and this many counts (4 MB).
TILE, TILE_SUMS, MOST_COUNTS = 2**15, 2**21, 2**22
# But it has at least this many resamples, since each tile reads all the terms again.
FEWEST_RESAMPLES = 96


class Resampler(NamedTuple):
    """How counts become a state of `n_rows` rows, through sums of `n_terms` terms."""

    n_terms: int
    n_rows: int
    fill: Callable[[np.ndarray, np.ndarray], None]  # from (B, U) counts, into a state


class Resamplable(Protocol):
    """What `resample` takes: `Terms`, or the `Inversion` that stands in for those of a Φ."""

    @property
    def kept(self) -> np.ndarray: ...

    def resampler(self, units: Units) -> Resampler: ...


class Terms(ABC):
    """A batch of R runs of N scenes, as terms."""

    kept: np.ndarray  # (R, N) the scenes that have any

    @property
    @abstractmethod
    def per_scene(self) -> np.ndarray:
        """(T, R, N)"""

    @abstractmethod
    def state(self, sums: np.ndarray) -> np.ndarray:
        """From (T, R, B) sums of `per_scene`, which it may overwrite; NaN for no value."""

    @abstractmethod
    def seed_parts(self, value: "Value", units: Units) -> SeedParts | None:
        """How far each training moves a statistic of these terms; None without seeds."""

    @cached_property
    def observed(self) -> np.ndarray:
        """The state with every scene counted once."""
        return self.state(self.per_scene.sum(axis=-1, keepdims=True))

    def for_interval(self, value: "Value", units: Units) -> Resamplable:
        """What to resample for the default interval of a statistic of these terms."""
        return self

    def resampler(self, units: Units) -> Resampler:
        """How counts become a state."""
        terms = np.ascontiguousarray(units.sum(self.per_scene))
        rows = varying_rows(terms)

        def fill(counts: np.ndarray, state: np.ndarray) -> None:
            state[...] = self.state(weighted_sums(terms, counts, rows))

        return Resampler(len(terms), self.observed.shape[1], fill)

    def left_out(self, units: Units) -> np.ndarray:
        """The state without each unit in turn."""
        return self.state(sums_without_each(units.sum(self.per_scene)))

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """As if each scene had never been there: the state, and (R, N) where sums cannot tell."""
        return self.left_out(Units.scenes(self.kept.shape[1])), np.zeros_like(self.kept)


Value = Callable[[Terms, np.ndarray], np.ndarray]  # (R, B) from a state


def sums_without_each(terms: np.ndarray) -> np.ndarray:
    """For each place along the last axis, the sum of the terms at all the others."""
    # The terms before and after it are added. Subtracting an extreme scene from the total would
    # leave none of the others' digits.
    sums = np.zeros_like(terms)
    np.cumsum(terms[..., :-1], axis=-1, out=sums[..., 1:])
    sums[..., :-1] += np.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]
    return sums


def resample(all_terms: Sequence[Resamplable], counts: Counts) -> list[np.ndarray]:
    """The state of each of one batch's terms under every resample."""
    resamplers = [terms.resampler(counts.units) for terms in all_terms]
    n_runs = len(all_terms[0].kept)
    states = [np.empty((each.n_rows, n_runs, len(counts))).swapaxes(0, 1) for each in resamplers]
    tile = min(TILE, TILE_SUMS // max(each.n_terms for each in resamplers))
    step = max(min(tile // n_runs, MOST_COUNTS // len(counts.units)), FEWEST_RESAMPLES)
    for first in range(0, len(counts), step):
        block = counts.block(first, min(first + step, len(counts)))
        for resampler, state in zip(resamplers, states, strict=True):
            resampler.fill(block, state[..., first : first + step])
    return states


def pseudo_values(terms: Terms, value: Value, units: Units) -> np.ndarray:
    """(R, U) Tukey's (1958) pseudo-values over n, centred so that they sum to the estimate θ.

    With θ₋ᵤ the statistic without unit u, that is (θ + (n − 1)(mean θ₋ − θ₋ᵤ))/n.
    """
    present = units.sum(terms.kept) > 0
    n = present.sum(axis=-1, keepdims=True)
    estimate = value(terms, terms.observed)
    shifts = np.where(present & (n > 1), value(terms, terms.left_out(units)) - estimate, 0.0)
    mean_shift = shifts.sum(axis=-1, keepdims=True) / n
    return (estimate + (n - 1) * (mean_shift - shifts)) * present / n


def jackknife_parts(terms: Terms, value: Value, units: Units) -> Parts:
    """The parts of any statistic. Every unit has the same share."""
    present = units.sum(terms.kept)[None] > 0
    return Parts(
        value(terms, terms.observed).T,
        pseudo_values(terms, value, units)[None],
        present / np.maximum(present.sum(axis=-1, keepdims=True), 1),
        terms.kept.sum(axis=-1)[None],
        stratum=units.stratum if len(units.strata) > 1 else None,
        has_scenes=terms.kept.shape[-1] > 1,
        is_jackknifed=True,
        seeds=terms.seed_parts(value, units),
    )
