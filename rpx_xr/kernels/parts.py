"""An estimate with its parts: all that `inference` needs of a statistic.

A statistic's *parts* d_u are what each unit adds to it, and a unit has a *share* w_u of the weight.
For a mean, the part is the sum of the unit's cells over the number of all cells. For any other
statistic it comes from the jackknife. Σ d_u is the estimate, and Σ w_u is 1.

Four scenes that score 1, 1, 1 and 0 have the parts ¼, ¼, ¼ and 0, and a share of ¼ each.

Axes: J estimates, R runs, U units.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.kernels.trainings import SeedParts


class Combination(NamedTuple):
    """I weighted sums of estimates, each of K terms.

    An unpaired change is one: a phase's mean with the weight 1, and the baseline's with −1.
    """

    columns: np.ndarray  # (K, I) the estimate that each term takes
    weights: np.ndarray  # (K, I, R)

    def terms(self, values: np.ndarray, runs: Any = slice(None)) -> np.ndarray:
        """(K, I, R) each term of (J, R) values; 0 where it has no weight."""
        weights = self.weights[:, :, runs]
        return np.where(weights == 0, 0.0, weights * values[self.columns])

    def sums(self, by_unit: np.ndarray, runs: Any = slice(None)) -> np.ndarray:
        """(I, R, U) from finite (J, R, U) values. `runs` is the run of each row."""
        weights = np.nan_to_num(self.weights[:, :, runs, None])
        total = weights[0] * by_unit[self.columns[0]]
        for columns, weight in zip(self.columns[1:], weights[1:], strict=True):
            total += weight * by_unit[columns]
        return total

    def n_cells(self, n_cells: np.ndarray) -> np.ndarray:
        """(I, R) the cells of the terms that are added, from the (J, R) cells of all."""
        return np.sum(n_cells[self.columns], axis=0, where=self.weights > 0)

    def largest(self, values: np.ndarray) -> np.ndarray:
        """(I, R) the largest of the (J, R) values that a sum takes, or 0."""
        return np.where(self.weights == 0, 0, values[self.columns]).max(axis=0)


class Rate(NamedTuple):
    """How far the cells behind (J, R) estimates pile up at the ends of their range."""

    low: np.ndarray  # (R,) the range of a cell, like the next; NaN where it has none
    high: np.ndarray
    is_change: np.ndarray  # (J, R) the estimate is a mean of differences between two cells
    of_units: np.ndarray  # (J, R) the `ranges.pile` of the units' means
    of_cells: np.ndarray  # (J, R) and that of the cells


@dataclass(frozen=True, eq=False)
class Parts:
    """J estimates of each of R runs, split among U units.

    A statistic is the worst of its estimates, after any `combination`. Only a minimum has several.
    """

    total: np.ndarray  # (J, R); NaN where a run lacks the estimate
    values: np.ndarray  # (J, R, U)
    shares: np.ndarray  # (J or 1, R or 1, U); 0 where a unit has no cell
    n_cells: np.ndarray  # (J, R)
    stratum: np.ndarray | None = None  # (U,) where units are drawn within tiers
    has_scenes: bool = True  # False for a table of one score for each seed
    is_jackknifed: bool = False
    combination: Combination | None = None
    rate: Rate | None = None
    seeds: SeedParts | None = None

    @property
    def n_units(self) -> np.ndarray:
        """(J, R) the units with a cell."""
        return np.broadcast_to(np.count_nonzero(self.shares, axis=-1), self.total.shape)

    @property
    def concentration(self) -> np.ndarray:
        """(J, R) Σ w_u², which is one over Kish's (1965) effective number of units."""
        return np.broadcast_to(np.vecdot(self.shares, self.shares), self.total.shape)

    def shares_of(self, runs: Any) -> np.ndarray:
        """The shares of some runs, or of the run of each training."""
        return self.shares if self.shares.shape[1] == 1 else self.shares[:, runs]

    def over_seeds(self) -> "Parts":
        """With each run's seeds as its units, for a table that has no scenes."""
        assert self.seeds is not None
        scores = self.seeds.trainings.side_by_side(self.seeds.scores[..., None])[..., 0]
        present = ~np.isnan(scores)
        shares = present / np.maximum(present.sum(axis=-1, keepdims=True), 1)
        return replace(self, values=np.nan_to_num(scores) * shares, shares=shares, seeds=None)

    @staticmethod
    def concatenate(blocks: "list[Parts]") -> "Parts":
        """The jackknife's parts of several batches of runs, in turn."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(block, name) for block in blocks], axis=1)
            for name in ("total", "values", "shares", "n_cells")
        }
        seeds = [block.seeds for block in blocks if block.seeds]
        return replace(blocks[0], **arrays, seeds=SeedParts.concatenate(seeds) if seeds else None)
