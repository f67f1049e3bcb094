"""Statistics made of means of cells, and their intervals without resampling.

A *column* is one mean: of a phase's cells, of its paired changes, or of all cells. C counts them.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from rpx_xr.kernels.caching import cached_property
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.runs import CONSTANT, group_sums, unit_for
from rpx_xr.kernels.terms import Parts, Terms

# Where a few units hold most cells, their variance is known far less well than their number says.
# So at most this multiple of Kish's effective number count; his alone makes intervals too wide.
UNEVEN = 1.5
PERCENT = 100.0


@dataclass(frozen=True, eq=False)
class MeanTerms(Terms):
    """A state is the columns' means. A column that a run lacks is 0 there, and is never used."""

    totals: np.ndarray  # (C, R, N) 0 where a scene has no cell
    counts: np.ndarray  # (C, R, N) its cells, or (1, R, N) if the columns agree
    marks: np.ndarray  # (C, R) what a right answer scores if all are right or wrong, else 0
    direction: float = 1.0  # −1 where lower is better
    decisive: np.ndarray | None = None  # (R, N) the scenes that make the run unavailable

    @classmethod
    def of(cls, cells: np.ndarray, *, scores: bool = True, direction: float = 1.0) -> Self:
        """From (C, R, N) cells with NaN. Only `scores`, unlike ratios, can be right or wrong."""
        totals, gaps = np.ascontiguousarray(cells), np.isnan(cells, order="C")
        if gaps.any():
            totals = np.where(gaps, 0.0, totals)
        counts = ~(gaps[:1] if (gaps == gaps[0]).all() else gaps)
        return cls(totals, counts, _marks(totals) * scores, direction)

    def pooled(self) -> "MeanTerms":
        """One column of all the cells."""
        counts = np.broadcast_to(self.counts, self.totals.shape).sum(axis=0, keepdims=True)
        totals, marks = self.totals.sum(axis=0, keepdims=True), self.marks.min(axis=0)[None]
        return replace(self, totals=totals, counts=counts, marks=marks)

    @property
    def binary(self) -> np.ndarray:
        """(C, R) the columns whose cells are all right or wrong."""
        return self.marks > 0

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
        return np.nan_to_num(worst_slopes(self, self.observed)[..., 0]).argmax(axis=1)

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
        """Sums cannot tell if the scene was all of a column."""
        whole = ((self.counts == self.sizes[..., None]) & (self.counts > 0)).any(axis=0)
        state, _ = super().without_each_scene()
        return state, whole if self.decisive is None else whole | self.decisive

    def estimates(self, units: Units) -> "Estimates":
        """Each column's mean, with its jackknife errors."""
        counts, sizes = units.sum(self.counts), self.sizes[: len(self.counts), :, None]
        present, stratum = counts > 0, units.stratum if len(units.strata) > 1 else None
        in_stratum = group_sums(present, stratum)
        n_units = in_stratum.sum(axis=-1, keepdims=True)

        def each_unit(of_stratum: np.ndarray) -> np.ndarray:
            return of_stratum if stratum is None else of_stratum[..., stratum]

        # Leaving a unit out moves the mean by its residual over the other units' cells.
        errors = counts * -np.nan_to_num(self.means)[..., None]
        errors += units.sum(self.totals)
        errors /= np.maximum(sizes - counts, 1)
        errors -= each_unit(group_sums(errors, stratum) / np.maximum(in_stratum, 1))
        factor = np.sqrt(in_stratum / np.maximum(in_stratum - 1, 1)) * (n_units - 1)
        errors *= each_unit(factor / np.maximum(n_units, 1)) * present
        freedom = np.maximum(in_stratum - 1, 0).sum(axis=-1)
        if counts.dtype != bool:
            effective = sizes[..., 0] ** 2 / np.vecdot(counts, counts, dtype=float)
            freedom = np.fmin(freedom, np.maximum(UNEVEN * effective - 1, 1))
        freedom = np.broadcast_to(freedom, self.means.shape)
        largest = np.maximum(errors.max(axis=(0, 2)), -errors.min(axis=(0, 2)))
        scale = np.where(self.binary.any(axis=0), self.marks.max(axis=0), unit_for(largest))
        if (scale != 1).any():
            errors /= scale[:, None]
        zero = np.zeros_like(self.means)
        return Estimates(self.means, errors, scale, present, len(units.strata), freedom, zero, zero)

    def column_limits(self, units: Units, shares: np.ndarray) -> np.ndarray:
        """(C, R, 2) each column's limits at two tail shares."""
        return self.estimates(units).limits(shares, wilson=self.binary)

    def average_limits(self, estimates: "Estimates", shares: np.ndarray) -> np.ndarray:
        """(R, 2) from its own `estimates`."""
        return estimates.weighted(self.weights).limits(shares, self.binary.all(axis=0))[0]

    def column_parts(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        """(C, R, U) each: what a unit's cells add to each column's mean, and their share of it."""
        sizes = np.maximum(self.sizes, 1)[..., None]
        values = units.sum(self.totals) / sizes
        shares = units.sum(self.counts) / sizes[: len(self.counts)]
        return values, np.broadcast_to(shares, values.shape)


@dataclass(frozen=True, eq=False)
class ChangeTerms(MeanTerms):
    """Each phase less the baseline.

    A phase's column holds its paired changes, or its own cells where it is unpaired. The baseline's
    holds its own cells, for those.
    """

    baseline: int = 0
    unpaired: np.ndarray | bool = False  # (C, R)

    @classmethod
    def between(cls, phases: MeanTerms, baseline: int) -> Self:
        """A change is paired if the scenes with both are half of the smaller phase's, or more."""
        both = phases.counts & phases.counts[baseline % len(phases.counts)]
        smaller = np.minimum(phases.sizes, phases.sizes[baseline])
        unpaired = 2 * both.sum(axis=-1) < smaller
        totals = phases.totals - phases.totals[baseline]
        if not both.all():
            totals *= both
        counts = both
        if unpaired.any():
            counts = np.where(unpaired[..., None], phases.counts, both)
            totals[unpaired] = phases.totals[unpaired]
        totals[baseline] = phases.totals[baseline]
        marks = np.minimum(phases.marks, phases.marks[baseline])
        marks[baseline] *= ((marks > 0) | ~unpaired).all(axis=0)
        return cls(totals, counts, marks, phases.direction, None, baseline, unpaired)

    @cached_property
    def weights(self) -> np.ndarray:
        changed = self.sizes > 0
        changed[self.baseline] = False
        weights = changed / changed.sum(axis=0)
        weights[self.baseline] = -(weights * self.unpaired).sum(axis=0)
        return weights

    @cached_property
    def kept(self) -> np.ndarray:  # type: ignore[override]
        return (self.counts & (self.weights != 0)[..., None]).any(axis=0)

    def estimates(self, units: Units) -> "Estimates":
        """Right-or-wrong cells get two more: Agresti and Min's, or Agresti and Caffo's unpaired."""
        plain = super().estimates(units)
        if not self.binary.any():
            return plain
        centre = np.where(self.unpaired, 0.5, 0.0)
        centre[self.baseline] = 0.5
        added = np.where(self.binary, 2 / (self.sizes + 2), 0.0)
        gap = np.nan_to_num(centre - self.means / plain.scale)
        squares = 2 * (0.5 - centre**2) + self.sizes * added * gap**2
        return replace(
            plain,
            errors=plain.errors * (1 - added[..., None]),
            shift=added * gap,
            added_variance=squares * (added / 2) ** 2,
        )

    def change_limits(self, estimates: "Estimates", shares: np.ndarray) -> np.ndarray:
        """(C, R, 2) of each phase's change, from its own `estimates`."""
        if np.any(self.unpaired):
            estimates = estimates.less(self.baseline, np.asarray(self.unpaired))
        limits = _within(estimates.limits(shares), self.marks)
        limits[self.baseline] = self.changes[self.baseline, :, None]
        return limits

    def average_limits(self, estimates: "Estimates", shares: np.ndarray) -> np.ndarray:
        return _within(estimates.weighted(self.weights).limits(shares)[0], self.marks.min(axis=0))

    @property
    def changes(self) -> np.ndarray:
        """(C, R), with 0 for the baseline."""
        changes = self.means - np.where(self.unpaired, self.means[self.baseline], 0.0)
        changes[self.baseline] -= changes[self.baseline]
        return changes


@dataclass(frozen=True)
class Estimates:
    """(J, R) means or sums of means, with what their t intervals need."""

    value: np.ndarray
    errors: np.ndarray  # (J, R, U), whose sum of squares is the variance, in units of `scale`
    scale: np.ndarray  # (R,) a right answer's marks, or what keeps squares of 1e200 in range
    present: np.ndarray  # (J or 1, R, U) the units with cells
    n_strata: int
    freedom: np.ndarray
    shift: np.ndarray  # of the interval's centre, and the next of its variance, for binary cells
    added_variance: np.ndarray

    @cached_property
    def variance(self) -> np.ndarray:
        return np.vecdot(self.errors, self.errors)

    def weighted(self, weights: np.ndarray) -> Self:
        """Their one sum under (J, R) weights."""
        used = weights != 0
        present = self.present if len(self.present) == 1 else self.present & used[..., None]

        def total(values: np.ndarray, factors: np.ndarray = weights) -> np.ndarray:
            return np.where(used, values * factors, 0.0).sum(axis=0, keepdims=True)

        present = np.any(present, axis=0, keepdims=True)
        variances = np.where(used, self.variance * weights**2, 0.0)
        return replace(
            self,
            value=total(self.value),
            errors=np.einsum("jr,jru->ru", weights, self.errors)[None],
            present=present,
            freedom=self._freedom(variances, np.where(used, self.freedom, np.inf), present),
            shift=total(self.shift),
            added_variance=total(self.added_variance, np.abs(weights)),
        )

    def less(self, other: int, where: np.ndarray) -> Self:
        """Those in a (J, R) mask, less one of them."""

        def both(values: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
            return np.array([values, np.where(where, values[other], otherwise)])

        present = self.present | (self.present[other] & where[..., None])
        return replace(
            self,
            value=np.subtract(*both(self.value)),
            errors=self.errors - self.errors[other] * where[..., None],
            present=present,
            freedom=self._freedom(both(self.variance), both(self.freedom, np.inf), present),
            shift=np.subtract(*both(self.shift)),
            added_variance=np.add(*both(self.added_variance)),
        )

    def _freedom(
        self, variances: np.ndarray, freedoms: np.ndarray, present: np.ndarray
    ) -> np.ndarray:
        """Welch and Satterthwaite's over axis 0, which the units that there are cap."""
        shares = variances / variances.sum(axis=0)
        welch = 1 / (shares**2 / freedoms).sum(axis=0)
        least = freedoms.min(axis=0)
        evenness = self.freedom / np.maximum(self.present.sum(axis=-1) - self.n_strata, 1)
        most = (present.sum(axis=-1) - self.n_strata) * np.minimum(evenness.max(axis=0), 1)
        return np.where(least > 0, np.fmin(welch, np.maximum(most, least)), 0.0)

    def limits(self, shares: np.ndarray, wilson: Any = False) -> np.ndarray:
        """(J, R, 2) at a lower and an upper tail share; Wilson's for those in a mask."""
        t = special.stdtrit(np.where(self.freedom > 0, self.freedom, np.nan)[..., None], shares)
        value, scale = self.value[..., None], self.scale[:, None]
        variance = (self.variance + self.added_variance)[..., None]
        limits = value + (self.shift[..., None] + t * np.sqrt(variance)) * scale
        if np.any(wilson):
            n_units = self.present.sum(axis=-1, keepdims=True)
            p = value / scale
            size = np.where(variance > CONSTANT**2, p * (1 - p) / variance, n_units)
            spread = np.sqrt(p * (1 - p) / size + (t / (2 * size)) ** 2)
            score = (p + t**2 / (2 * size) + t * spread) / (1 + t**2 / size)
            limits = np.where(np.expand_dims(wilson, -1), score.clip(0, 1) * scale, limits)
        return np.stack(
            [np.minimum(limits[..., 0], self.value), np.maximum(limits[..., 1], self.value)], -1
        )


def _marks(totals: np.ndarray) -> np.ndarray:
    """(C, R) 1 where a column's cells are all 0 or 1, 100 where they are in percent, else 0."""
    # A few scenes rule out nearly all other data.
    few = totals[..., :16]
    if not ((few == 0) | (few == 1) | (few == PERCENT)).all(axis=-1).any():
        return np.zeros(totals.shape[:2])
    marks = np.where(totals.max(axis=(0, 2)) == PERCENT, PERCENT, 1.0)
    return marks * ((totals == 0) | (totals == marks[:, None])).all(axis=-1)


def full_marks(cells: np.ndarray) -> float:
    """The `marks` of all these cells together, which may be NaN; or NaN if they have none."""
    return _marks(np.nan_to_num(cells).reshape(1, 1, -1)).item() or np.nan


def _within(limits: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """No more than a right answer can be lost or gained."""
    most = np.where(marks > 0, marks, np.inf)[..., None]
    return limits.clip(-most, most)


def average(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    return np.einsum("cr,rcb->rb", terms.weights, state)


def worst(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    lacking = terms.weights.T[..., None] == 0
    if lacking.any():
        state = np.where(lacking, np.inf * terms.direction, state)
    return state.min(axis=1) if terms.direction > 0 else state.max(axis=1)


def average_slopes(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    """The derivative of `average` by the state."""
    return np.broadcast_to(terms.weights.T[..., None], state.shape)


def worst_slopes(terms: MeanTerms, state: np.ndarray) -> np.ndarray:
    """The derivative of `worst` by the state. Tied columns share it."""
    lowest = worst(terms, state)[:, None]
    tied = (np.abs(state - lowest) <= CONSTANT * np.abs(lowest)) & (terms.weights.T[..., None] != 0)
    return tied / tied.sum(axis=1, keepdims=True)


def average_parts(terms: MeanTerms, _: object, units: Units) -> Parts:
    """What each unit's own cells add. That will not do for a change that is not paired."""
    values, shares = terms.column_parts(units)
    own, weights = (np.einsum("cr,cru->ru", terms.weights, each) for each in (values, shares))
    return Parts(own[None], weights[None])


def worst_parts(terms: MeanTerms, _: object, units: Units) -> Parts:
    return Parts(*terms.column_parts(units))
