"""Statistics made of means of cells: a mean, a change from the baseline, and the worst phase.

A *column* is one mean: of a phase's cells, of its paired changes, or of all cells. A statistic is
the `average` of its columns or the `worst` of them. C counts the columns, and T the trainings.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.parts import Combination, Parts, Rate
from rpx_xr.kernels.ranges import Range, pile
from rpx_xr.kernels.runs import VALUE_ROUNDING
from rpx_xr.kernels.terms import Terms, Value, pseudo_values
from rpx_xr.kernels.trainings import SeedParts, Trainings

# A judgement: below it, pairing would drop more of the smallest phase's cells than it keeps.
PAIRED_SHARE = 0.5


def has_enough_shared_scenes(n_shared: np.ndarray, n_in_smallest: np.ndarray) -> np.ndarray:
    """Whether phases are set side by side on the scenes that they share.

    Doing so takes out the differences between scenes, but drops the other cells. It is done if
    the shared scenes are at least PAIRED_SHARE of the smallest phase's.
    """
    return n_shared >= PAIRED_SHARE * n_in_smallest


@dataclass(frozen=True, eq=False)
class MeanTerms(Terms):
    """A scene's terms are its total and its number of cells in each column.

    A state is the columns' means, Σ totals / Σ counts. A column that a run lacks is 0 there, and is
    never used.
    """

    totals: np.ndarray  # (C, R, N) 0 where a scene has no cell
    counts: np.ndarray  # (C, R, N) its cells, or (1, R, N) if the columns agree
    direction: float = 1.0  # −1 where lower is better
    range: Range | None = None  # of a cell
    decisive: np.ndarray | None = None  # (R, N) the scenes that make the run unavailable
    by_seed: tuple[np.ndarray, Trainings] | None = None  # (C, T, N) the cells before averaging
    seed_effect_scale: float = 1.0  # multiplies the seeds' effects
    phases: "MeanTerms | None" = None  # the plain columns that these were made from

    @classmethod
    def of(
        cls,
        cells: np.ndarray,
        trainings: Trainings | None = None,
        *,
        direction: float = 1.0,
        range: Range | None = None,
    ) -> Self:
        """From (C, R, N) cells with NaN, or from (C, T, N) cells of these trainings."""
        cells = np.ascontiguousarray(cells)
        totals = cells if trainings is None else np.ascontiguousarray(trainings.mean(cells, axis=1))
        gaps = np.isnan(totals)
        if gaps.any():
            totals = np.where(gaps, 0.0, totals)
        # Where the columns have the same scenes, one row of counts serves them all.
        counts = ~(gaps[:1] if (gaps == gaps[0]).all() else gaps)
        by_seed = None if trainings is None else (cells, trainings)
        return cls(totals, counts, direction, range, by_seed=by_seed)

    def pooled(self) -> "MeanTerms":
        """One column of all the cells."""
        if len(self.totals) == 1:
            return self
        counts = np.broadcast_to(self.counts, self.totals.shape).sum(axis=0, keepdims=True)
        totals = self.totals.sum(axis=0, keepdims=True)
        return replace(self, totals=totals, counts=counts, phases=self)

    def on_shared_scenes(self) -> "MeanTerms":
        """Each column on the scenes that have every column, so that like is set beside like.

        A run keeps all its cells if those scenes are under half of its smallest column's.
        """
        if len(self.counts) == 1:
            return self
        has_column = self.sizes > 0
        shared = (self.counts | ~has_column[..., None]).all(axis=0)
        smallest = np.min(self.sizes, axis=0, where=has_column, initial=shared.shape[-1])
        kept = shared | ~has_enough_shared_scenes(shared.sum(axis=-1), smallest)[:, None]
        by_seed = None
        if self.by_seed:
            cells, trainings = self.by_seed
            by_seed = np.where(kept[trainings.run], cells, np.nan), trainings
        totals = np.where(kept, self.totals, 0.0)
        return replace(self, totals=totals, counts=self.counts & kept, by_seed=by_seed)

    @cached_property
    def kept(self) -> np.ndarray:  # type: ignore[override]
        return np.any(self.counts, axis=0)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(C, R) cells."""
        return np.broadcast_to(self.counts.sum(axis=-1), self.totals.shape[:2])

    @cached_property
    def means(self) -> np.ndarray:
        """(C, R); NaN without cells."""
        return self.totals.sum(axis=-1) / self.sizes

    @cached_property
    def weights(self) -> np.ndarray:
        """(C, R) with which the columns make the run's `average`; NaN if it has none."""
        return (self.sizes > 0) / np.count_nonzero(self.sizes, axis=0)

    @property
    def worst_column(self) -> np.ndarray:
        """(R,) the first of those that tie."""
        return first_worst(self.means, self.direction)

    @property
    def average(self) -> np.ndarray:
        """(R,)"""
        return average(self, self.observed)[:, 0]

    @cached_property
    def observed(self) -> np.ndarray:
        return self.state(np.concatenate([self.totals.sum(axis=-1), self.sizes])[..., None])

    @cached_property
    def per_scene(self) -> np.ndarray:
        return np.concatenate([self.totals, self.counts], dtype=float)

    def state(self, sums: np.ndarray) -> np.ndarray:
        n_columns = len(self.totals)
        means = np.divide(sums[:n_columns], sums[n_columns:], out=sums[:n_columns])
        means[self.weights == 0] = 0
        return means.swapaxes(0, 1)

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """A scene that is all of a column takes the column with it, which sums cannot tell."""
        is_whole_column = ((self.counts == self.sizes[..., None]) & (self.counts > 0)).any(axis=0)
        state, _ = super().without_each_scene()
        return state, is_whole_column if self.decisive is None else is_whole_column | self.decisive

    # The parts

    def column_parts(self, units: Units) -> Parts:
        """A unit's part is its total over the column's cells, and its share its count over them."""
        sizes = np.maximum(self.sizes, 1)[..., None]
        counts = self.counts
        if (counts == counts[:, :1]).all():  # the runs have the same cells, and so the same shares
            counts = counts[:, :1]
        shares = units.sum(counts) / sizes[: len(counts), : counts.shape[1]]
        if seeds := self.seeds:
            deviations = units.sum(seeds.deviations) * (
                self.seed_effect_scale / sizes[:, seeds.trainings.run]
            )
            seeds = seeds._replace(deviations=deviations)
        return Parts(
            self.means,
            units.sum(self.totals) / sizes,
            shares,
            self.sizes,
            stratum=units.stratum if len(units.strata) > 1 else None,
            has_scenes=self.totals.shape[-1] > 1,
            rate=self._rate(units),
            seeds=seeds,
        )

    def average_parts(self, units: Units) -> Parts:
        """For columns that have the same scenes, whose average is the mean of all cells."""
        return self.pooled().column_parts(units)

    @cached_property
    def seeds(self) -> SeedParts | None:
        """The trainings' deviations in each scene, in the units of `totals`."""
        if self.by_seed is None:
            return None
        cells, trainings = self.by_seed
        if self.phases is None or self.phases.seeds is None:
            return SeedParts.of(cells, self.totals, trainings)
        # The phases were pooled into one column, so their deviations add up.
        seeds, sizes = self.phases.seeds, np.count_nonzero(~np.isnan(cells), axis=-1)
        return seeds._replace(
            deviations=seeds.deviations.sum(axis=0, keepdims=True),
            scores=(np.nansum(seeds.scores * sizes, axis=0) / sizes.sum(axis=0))[None],
        )

    def seed_parts(self, value: Value, units: Units) -> SeedParts | None:
        """A training's deviation is added to the run's means, and the jackknife splits that."""
        if (seeds := self.seeds) is None:
            return None
        run = seeds.trainings.run
        moved = replace(self.of_runs(run), totals=self.totals[:, run] + seeds.deviations)
        estimate = value(self, self.observed)[run]
        effects = value(moved, moved.observed) - estimate
        before, after = (pseudo_values(terms, value, units) for terms in (self, moved))
        deviations = np.nan_to_num(after - before[run])
        n_seeds = seeds.n_seeds[run]
        # Undoing the deviations' scale of 1/√(S(S − 1)) gives each training's estimate.
        scores = estimate[:, 0] + effects[:, 0] * np.sqrt(n_seeds * (n_seeds - 1))
        return seeds._replace(deviations=deviations[None], scores=scores[None])

    def of_runs(self, runs: np.ndarray) -> Self:
        """The cells of some runs, without their range or seeds."""
        return type(self)(self.totals[:, runs], self.counts[:, runs], self.direction)

    @cached_property
    def _n_at_an_end(self) -> np.ndarray:
        """(C, R) the cells that lie at an end of the range."""
        assert self.range is not None
        if self.phases is not None:
            return self.phases._n_at_an_end.sum(axis=0, keepdims=True)
        return np.count_nonzero(self.range.is_at_an_end(self.totals) & self.counts, axis=-1)

    def _rate(self, units: Units) -> Rate | None:
        """The `pile` of the cells, and that of the units' means where a unit has several cells."""
        if self.range is None:
            return None
        of_units = of_cells = pile(self._n_at_an_end, self.sizes)
        if self.totals.shape[-1] == 1 and (seeds := self.seeds):  # no scenes, so seeds are units
            trainings, scores = seeds.trainings, seeds.scores
            at_an_end = self.range.of_runs(trainings.run).is_at_an_end(scores[..., None])[..., 0]
            n_scores = trainings.sum(~np.isnan(scores), axis=1)
            of_units = of_cells = pile(trainings.sum(at_an_end, axis=1), n_scores)
        elif of_cells.any() and (self.phases is not None or len(units) < self.totals.shape[-1]):
            counts = units.sum(self.counts)
            at_an_end = self.range.is_at_an_end(units.sum(self.totals) / counts)
            of_units = pile(np.count_nonzero(at_an_end, axis=-1), np.count_nonzero(counts, axis=-1))
        is_change = np.zeros(of_cells.shape, dtype=bool)
        return Rate(self.range.low, self.range.high, is_change, of_units, of_cells)


@dataclass(frozen=True, eq=False)
class ChangeTerms(MeanTerms):
    """Each phase less the baseline.

    A phase's column holds its paired changes, or its own cells where it is unpaired. The baseline's
    column holds its own cells, which the unpaired phases need.
    """

    baseline: int = 0
    unpaired: np.ndarray | bool = False  # (C, R)

    @classmethod
    def between(cls, phases: MeanTerms, baseline: int) -> Self:
        """A change is paired if the scenes with both are half of the smaller phase's, or more."""
        in_baseline = phases.counts[baseline if len(phases.counts) > 1 else 0]
        both = phases.counts & in_baseline
        smaller = np.minimum(phases.sizes, phases.sizes[baseline])
        unpaired = ~has_enough_shared_scenes(both.sum(axis=-1), smaller)
        counts = np.where(unpaired[..., None], phases.counts, both) if unpaired.any() else both
        totals = _less_baseline(phases.totals, baseline, both, unpaired)
        return cls(
            totals,
            counts,
            phases.direction,
            phases.range,
            phases=phases,
            baseline=baseline,
            unpaired=unpaired,
        )

    @cached_property
    def weights(self) -> np.ndarray:
        """(C, R) each other phase counts alike. The baseline is taken from the unpaired ones."""
        changed = self.sizes > 0
        changed[self.baseline] = False
        weights = changed / changed.sum(axis=0)
        weights[self.baseline] = -(weights * self.unpaired).sum(axis=0)
        return weights

    @cached_property
    def kept(self) -> np.ndarray:  # type: ignore[override]
        return (self.counts & (self.weights != 0)[..., None]).any(axis=0)

    @property
    def changes(self) -> np.ndarray:
        """(C, R), with 0 for the baseline."""
        changes = self.means - np.where(self.unpaired, self.means[self.baseline], 0.0)
        changes[self.baseline] -= changes[self.baseline]  # NaN stays, where the baseline is missing
        return changes

    @property
    def as_changes(self) -> Combination | None:
        """How the columns make each phase's change, unless they are just that."""
        if not np.any(self.unpaired):
            return None
        phases = np.arange(len(self.totals))
        weights = [np.ones(self.sizes.shape), -np.asarray(self.unpaired, dtype=float)]
        return Combination(
            np.array([phases, np.full_like(phases, self.baseline)]), np.array(weights)
        )

    @property
    def as_average(self) -> Combination:
        """How the columns make the mean change."""
        return Combination(np.arange(len(self.totals))[:, None], self.weights[:, None])

    def average_parts(self, units: Units) -> Parts:
        return replace(self.column_parts(units), combination=self.as_average)

    def of_runs(self, runs: np.ndarray) -> Self:
        unpaired = np.asarray(self.unpaired)[:, runs]
        return replace(super().of_runs(runs), baseline=self.baseline, unpaired=unpaired)

    @property
    def _is_change(self) -> np.ndarray:
        """(C, R) the columns that hold differences."""
        return ~np.asarray(self.unpaired) & (np.arange(len(self.totals)) != self.baseline)[:, None]

    @cached_property
    def seeds(self) -> SeedParts | None:
        assert self.phases is not None
        if (seeds := self.phases.seeds) is None:
            return None
        run, unpaired = seeds.trainings.run, np.asarray(self.unpaired)
        both = self.counts[:, run]
        return seeds._replace(
            deviations=_less_baseline(seeds.deviations, self.baseline, both, unpaired[:, run]),
            scores=seeds.scores - np.where(self._is_change[:, run], seeds.scores[self.baseline], 0),
        )

    def _rate(self, units: Units) -> Rate | None:
        """A difference takes the larger pile of its two sides."""
        assert self.phases is not None
        if (rate := self.phases._rate(units)) is None:
            return None
        of_units, of_cells = (
            np.where(self._is_change, np.maximum(piles, piles[self.baseline]), piles)
            for piles in (rate.of_units, rate.of_cells)
        )
        return rate._replace(is_change=self._is_change, of_units=of_units, of_cells=of_cells)


def _less_baseline(
    totals: np.ndarray, baseline: int, both: np.ndarray, unpaired: np.ndarray
) -> np.ndarray:
    """The columns of `ChangeTerms`, from those of the phases and the scenes that have `both`."""
    changes = totals - totals[baseline]
    changes *= both
    changes[unpaired] = totals[unpaired]
    changes[baseline] = totals[baseline]
    return changes


def first_worst(means: np.ndarray, direction: float) -> np.ndarray:
    """(R,) the place of the worst of (C, R) means that are not NaN; the first, if several tie."""
    scores = np.nan_to_num(direction * means, nan=np.inf)
    lowest = scores.min(axis=0)
    return (scores <= lowest + VALUE_ROUNDING * np.abs(lowest)).argmax(axis=0)


# A statistic's value from a state


def average(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    """(R, B) Σ weight × column."""
    return np.einsum("cr,rcb->rb", terms.weights, state)


def worst(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    """(R, B) the lowest of the columns that a run has, or the highest where lower is better."""
    lacking = terms.weights.T[..., None] == 0
    if lacking.any():
        state = np.where(lacking, np.inf * terms.direction, state)
    return state.min(axis=1) if terms.direction > 0 else state.max(axis=1)


# Its derivative by the state


def average_slopes(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    return np.broadcast_to(terms.weights.T[..., None], state.shape)


def worst_slopes(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    """1 for the worst column and 0 for the others. Columns that tie share the 1."""
    lowest = worst(terms, state)[:, None]
    tied = (np.abs(state - lowest) <= VALUE_ROUNDING * np.abs(lowest)) & (
        terms.weights.T[..., None] != 0
    )
    return tied / tied.sum(axis=1, keepdims=True)


# Its parts


def average_parts(terms: MeanTerms, _: Value, units: Units) -> Parts:
    return terms.average_parts(units)


def worst_parts(terms: MeanTerms, _: Value, units: Units) -> Parts:
    """A minimum has the parts of every column, since any of them may be the truly worst."""
    return terms.column_parts(units)
