"""Gaps between runs: claims that one run's estimate is above another's by more than a margin."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rpx_xr.inference import rates
from rpx_xr.inference.entrants import Entrants, Places
from rpx_xr.inference.student import TTest
from rpx_xr.kernels.flips import ROUNDING, Differences, student_t


@dataclass(frozen=True, eq=False)
class Gaps:
    """An array of gaps, `first` − `second`. Every array here broadcasts to the shape of `sums`."""

    entrants: Entrants
    first: Places
    second: Places
    sums: Differences
    largest: np.ndarray  # no part of the gap less its margin is above this; NaN if unpaired
    margin: np.ndarray | float = 0.0
    n_choices: np.ndarray | int = 1  # `second` was picked as the lowest of this many estimates

    def reversed(self) -> "Gaps":
        """`second` − `first`, whose lower limit is the negative of this one's upper limit."""
        unknown = np.full_like(self.largest, np.nan)
        return Gaps(self.entrants, self.second, self.first, self.sums.negated(), unknown)

    @cached_property
    def excess(self) -> Differences:
        """The gap less its margin. A gap that is the margin but for rounding has no excess."""
        excess = self.sums.total - self.margin
        return self.sums._replace(total=np.where(abs(excess) <= ROUNDING * self.margin, 0, excess))

    @cached_property
    def score(self) -> np.ndarray:
        """The normal score. Having picked one of K costs what Bonferroni's bound does: 2 log K."""
        score = self.excess.score()
        return np.sign(score) * np.sqrt(np.maximum(score**2 - 2 * np.log(self.n_choices), 0))

    def places(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Of the gaps in a mask: the two parts of `first`, those of `second`, and the margin."""
        return [masked(each, chosen) for each in (*self.first, *self.second, self.margin)]

    def larger(self, values: np.ndarray) -> np.ndarray:
        """The larger of the two sides' (J, R) values."""
        return np.fmax(values[self.first], values[self.second])

    def smaller(self, values: np.ndarray) -> np.ndarray:
        return np.fmin(values[self.first], values[self.second])

    @cached_property
    def pile(self) -> np.ndarray:
        """How far the cells are a rate's, from 0 to 1."""
        return self.larger(self.entrants.pile)

    @cached_property
    def n_cells(self) -> np.ndarray:
        """The independent values on a side: its cells, or without scenes its seeds."""
        entrants = self.entrants
        if entrants.has_scenes or entrants.pooled_seeds is None:
            return self.smaller(entrants.n_cells)
        return self.smaller(entrants.pooled_seeds.n_seeds)

    @property
    def unit_freedom(self) -> np.ndarray:
        return np.minimum(self.sums.n_units - 1, self.entrants.freedom)

    @cached_property
    def student_p(self) -> np.ndarray:
        """One-sided, of the paired t. It is no surer than chance allows for coarse scores."""
        t = np.fmin(student_t(self.score, self.sums.n_units), self.excess.total / self.least_error)
        return TTest(t, np.ones(()), self.unit_freedom).p

    @cached_property
    def least_error(self) -> np.ndarray:
        """What chance alone gives a gap between coarse scores; 0 for any others."""
        entrants, total = self.entrants, self.sums.total
        on_a_grid = rates.chance_error(total, self.smaller(entrants.step), self.n_cells)
        as_a_rate = rates.chance_error(total, self.larger(entrants.span), self.n_cells)
        return np.fmax(on_a_grid, as_a_rate * np.sqrt(self.pile))


def masked(values: ArrayLike, chosen: np.ndarray) -> np.ndarray:
    """The values in a mask, to whose shape they broadcast."""
    return np.broadcast_to(values, chosen.shape)[chosen]
