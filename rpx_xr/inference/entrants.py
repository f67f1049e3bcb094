"""Runs' parts as a test takes them: combined, and in a unit in which higher is better."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rpx_xr.inference.seeds import PooledSeeds, SeedSpread, spread_of_parts
from rpx_xr.inference.uncertainty import Uncertainty
from rpx_xr.kernels.flips import safe_unit
from rpx_xr.kernels.parts import Parts
from rpx_xr.kernels.trainings import SeedParts

# Of some estimates: which of a run's they are, and the runs. The two broadcast together.
Places = tuple[Any, Any]
BY_ESTIMATE = ("n_cells", "widest_gap", "step", "span", "pile", "unseen")


@dataclass(frozen=True, eq=False)
class Entrants:
    """J estimates of each of R runs that are to be set against each other."""

    values: np.ndarray  # (J, R, U) the parts
    shares: np.ndarray  # (J, R or 1, U)
    n_cells: np.ndarray  # (J, R), like the next five
    widest_gap: np.ndarray  # the most by which two runs can differ; infinite without a range
    step: np.ndarray  # of the grid that every cell lies on, or 0
    span: np.ndarray  # of a rate's range, or 0
    pile: np.ndarray  # how far the cells are a rate's
    unseen: np.ndarray  # the weight w/n of a unit at an end that the sample lacks
    freedom: float = np.inf  # a jackknife's degrees of freedom; infinite for the cells' own parts
    has_scenes: bool = True
    seeds: SeedParts | None = None
    in_pool: np.ndarray | bool = True  # (R,) False for a second copy of a run

    @classmethod
    def of(cls, parts: Parts, step: np.ndarray | float = 0.0) -> Self:
        """`step` is the cells' `grid_step`."""
        zero = np.zeros(parts.total.shape)
        span, pile, unseen, widest_gap = zero, zero, zero, zero + np.inf
        if rate := parts.rate:
            # A change can go either way, so its values lie up to two ranges apart.
            widest_gap = np.fmin(widest_gap, (1 + rate.is_change) * (rate.high - rate.low))
            pile = rate.of_cells
            span = np.where(pile > 0, rate.high - rate.low, 0.0)
            unseen = np.fmax(
                rate.of_units * parts.concentration, pile / np.maximum(parts.n_cells, 1)
            )
        shares = np.broadcast_to(parts.shares, (len(zero), *parts.shares.shape[1:]))
        freedom = max(parts.n_units.max() - 1.0, 0.0) if parts.is_jackknifed else np.inf
        found = cls(
            parts.values,
            shares,
            parts.n_cells,
            widest_gap,
            zero + step,
            span,
            pile,
            unseen,
            freedom,
            parts.has_scenes,
            parts.seeds,
        )
        return found if parts.combination is None else found._combined(parts)

    def _combined(self, parts: Parts) -> Self:
        combination, seeds = parts.combination, parts.seeds
        assert combination is not None
        values = combination.sums(self.values)
        shares = combination.sums(np.broadcast_to(self.shares, self.values.shape))
        freedom = self.freedom
        if (combination.weights < 0).any():
            # In an unpaired change a scene adds its level to one side alone, which is no error. So
            # the parts are the jackknife's, where each phase is centred on its own mean.
            errors = Uncertainty.over_units(replace(parts, stratum=None, seeds=None, rate=None))
            present = np.broadcast_to(errors.present, values.shape)
            n = np.maximum(present.sum(axis=-1, keepdims=True), 1)
            shares = present / n
            values = errors.value[..., None] * shares + errors.errors.by_unit * np.sqrt((n - 1) / n)
            freedom = float(np.median(errors.freedom))
        if seeds is not None:
            run = seeds.trainings.run
            seeds = seeds._replace(
                deviations=combination.sums(seeds.deviations, run),
                scores=combination.terms(seeds.scores, run).sum(axis=0),
            )
        n_cells = combination.n_cells(self.n_cells)
        largest: dict[str, Any] = {
            name: combination.largest(getattr(self, name))
            for name in ("step", "span", "pile", "unseen")
        }
        return replace(
            self,
            values=values,
            shares=shares,
            n_cells=n_cells,
            widest_gap=np.abs(combination.terms(self.widest_gap)).sum(axis=0),
            freedom=freedom,
            seeds=seeds,
            **largest,
        )

    @staticmethod
    def concatenate(columns: "list[Entrants]") -> "Entrants":
        """The estimates of each in turn, for the same runs."""
        n_rows = max(each.shares.shape[1] for each in columns)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in columns])
            for name in ("values", *BY_ESTIMATE)
        }
        shares = [each.shares.repeat(n_rows // each.shares.shape[1], axis=1) for each in columns]
        all_seeds, seeds = [each.seeds for each in columns if each.seeds], None
        if all_seeds:
            seeds = all_seeds[0]._replace(
                deviations=np.concatenate([each.deviations for each in all_seeds]),
                scores=np.concatenate([each.scores for each in all_seeds]),
                overlaps=np.any([each.overlaps for each in all_seeds], axis=0),
            )
        return replace(columns[0], **arrays, shares=np.concatenate(shares), seeds=seeds)

    def oriented(self, direction: Any, margin: Any = 0.0) -> tuple[Self, np.ndarray]:
        """Divided by a (J, 1) signed unit, which is returned too.

        The unit is a power of two, which keeps squares in range and rounds nothing. The parts are
        divided in place, since they can be as large as the cube.
        """
        largest = np.fmax(self.values.max(axis=(1, 2)), -self.values.min(axis=(1, 2)))
        largest = np.fmax(largest, self.span.max(axis=1))[:, None]
        if np.ndim(direction) == 0:  # the estimates are of one metric, and are set side by side
            largest = np.full_like(largest, largest.max())
        size = safe_unit(np.fmax(largest, margin))
        unit, seeds = direction * size, self.seeds
        if seeds is not None:
            seeds = seeds._replace(
                deviations=seeds.deviations / unit[..., None], scores=seeds.scores / unit
            )
        scaled = replace(
            self,
            values=np.divide(self.values, unit[..., None], out=self.values),
            widest_gap=self.widest_gap / size,
            step=self.step / size,
            span=self.span / size,
            seeds=seeds,
        )
        return scaled, unit

    def select(self, estimates: Any = slice(None), runs: Any = slice(None)) -> Self:
        """Some of the estimates, of some of the runs."""
        arrays: dict[str, Any] = {
            name: getattr(self, name)[estimates][:, runs] for name in ("values", *BY_ESTIMATE)
        }
        shares, seeds = self.shares[estimates], self.seeds and self.seeds.of_runs(runs)
        if seeds is not None:
            seeds = seeds._replace(
                deviations=seeds.deviations[estimates], scores=seeds.scores[estimates]
            )
        shares = shares if shares.shape[1] == 1 else shares[:, runs]
        return replace(self, **arrays, shares=shares, seeds=seeds)

    @property
    def rests_on_one_unit(self) -> bool:
        """Whether some estimate has nothing to judge its error by."""
        return self.freedom == 0 or 1 in np.count_nonzero(self.shares[:, 0], axis=1)

    def shares_at(self, places: Places) -> np.ndarray:
        return np.broadcast_to(self.shares, self.values.shape)[places]

    def gap_parts(self, first: Places, second: Places, margin: np.ndarray) -> np.ndarray:
        """(H, U) the parts of some gaps, less their (H,) margins."""
        parts = self.values[first] - self.values[second]
        return parts - margin[..., None] * self.shares_at(first) if np.any(margin) else parts

    @cached_property
    def seed_spread(self) -> SeedSpread:
        assert self.seeds is not None
        shares = (
            self.shares if self.shares.shape[1] == 1 else self.shares[:, self.seeds.trainings.run]
        )
        return spread_of_parts(self.seeds, shares)

    @cached_property
    def pooled_seeds(self) -> PooledSeeds | None:
        """None unless some run has several seeds."""
        if self.seeds is None or not self.seeds.overlaps.any():
            return None
        return PooledSeeds.of(self.seed_spread, self.in_pool)
