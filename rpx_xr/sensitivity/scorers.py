"""Runs of one task, scored under other windows, weights and scales, with the derivatives.

Axes: S samples, R runs, N scenes, P phases, K metrics.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from rpx_xr.analysis.chunks import slices
from rpx_xr.cube.task_data import Layout, TaskData
from rpx_xr.kernels import derivatives, rescoring
from rpx_xr.kernels.jedi import log_desirability
from rpx_xr.kernels.means import ChangeTerms, MeanTerms
from rpx_xr.kernels.phi import combine_phases
from rpx_xr.kernels.phi_terms import PhiTerms
from rpx_xr.kernels.rescoring import TILE, Protocols
from rpx_xr.kernels.sobol import ROUNDING
from rpx_xr.statistics import Statistic


class Settings(NamedTuple):
    """A task's parameters in S samples. A derivative by them has an axis of runs after those."""

    best: np.ndarray  # (S, K), like the next two
    worst: np.ndarray
    weight: np.ndarray
    scale: np.ndarray  # (S, P, K)

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """A task's own."""
        own, scale = layout.windows, np.ones((len(layout.phase), len(layout.metric)))
        return cls._make(each[None] for each in (own.best, own.worst, own.weight, scale))

    @property
    def protocols(self) -> Protocols:
        return Protocols(self.best, self.worst, self.weight)


class Scorer(ABC):
    """Runs whose statistic is available. The model that they are relative to never changes."""

    def __init__(self, statistic: Statistic, data: TaskData) -> None:
        self.statistic, self.data, self.layout = statistic, data, data.layout
        self.reported = statistic.scale(data.layout).reported
        self.gradient: Any = statistic.definition.gradient
        # The places of the phases that its terms are made from.
        self.phases = np.array([self.layout.phase.places[each] for each in statistic.phases], int)
        if not statistic.phases:
            is_scored = self.layout.scored | (not statistic.needs("complete scenes"))
            self.phases = np.flatnonzero(is_scored)

    @abstractmethod
    def scores(self, settings: Settings) -> np.ndarray:
        """(S, R) the statistic, or (1, R) if the samples do not move it."""

    @abstractmethod
    def slopes(self, settings: Settings) -> Settings:
        """Its derivatives."""

    @abstractmethod
    def gains(self, improved: np.ndarray) -> np.ndarray:
        """(R, P, K) its change when those cells alone take their (R, N, P, K) `improved` values."""

    def _no_slopes(self, settings: Settings) -> Settings:
        shape = (len(settings.scale), len(self.data))
        return Settings._make(np.zeros(shape + each.shape[1:]) for each in settings)

    def _with_cells(self, cells: np.ndarray) -> TaskData:
        # The guard has judged the data themselves. A small change must not flip its verdict.
        return TaskData(replace(self.layout, condition_limit=math.inf), cells, self.data.reference)


def scorer_of(statistic: Statistic, data: TaskData) -> Scorer:
    if isinstance(statistic.terms(data), PhiTerms):
        return PhiScorer(statistic, data)
    is_of_metric = statistic.metric in data.layout.metric.places
    return (MetricScorer if is_of_metric else JediScorer)(statistic, data)


class PhiScorer(Scorer):
    """Any Φ, which only the scales move."""

    def scores(self, settings: Settings) -> np.ndarray:
        scale = (
            settings.scale[:1] if (settings.scale == settings.scale[0]).all() else settings.scale
        )
        found = [self.statistic.estimate(data) for _, data in self._scaled(scale)]
        return np.concatenate(found).reshape(-1, len(self.data))

    def slopes(self, settings: Settings) -> Settings:
        slopes = self._no_slopes(settings)
        for samples, data in self._scaled(settings.scale):
            terms: Any = self.statistic.terms(data)
            by_value = combine_phases(
                derivatives.contrast_basis(terms.contrasts).T, self.gradient(terms, terms.observed)
            )
            # A scale multiplies a value, and so adds to its logarithm.
            rates = np.where(self.layout.log[:, None, None], 1.0, self._in_phases(data.scaled))
            rates = np.where(data.kept, rates * _kernel_units(data), 0.0)
            relative = np.vecdot(by_value, rates).transpose(2, 0, 1)
            shape = (-1, len(self.data), *relative.shape[1:])
            slopes.scale[samples, :, np.sort(self.phases)] = relative.reshape(shape)
        return slopes._replace(scale=slopes.scale / settings.scale[:, None])

    def gains(self, improved: np.ndarray) -> np.ndarray:
        data, phases = self.data, np.sort(self.phases)
        terms: Any = self.statistic.terms(data)
        shifts = self._in_phases(self._with_cells(improved).scaled - data.scaled)
        shifts = np.where(data.kept, shifts * _kernel_units(data), 0.0)
        ratios = rescoring.shifted_ratios(
            terms.contrasts, data.kept, derivatives.contrast_basis(terms.contrasts), shifts
        )
        after = self.statistic.value(data, ratios.reshape(*ratios.shape[:2], -1).swapaxes(0, 1))
        after, before = after.reshape(ratios.shape[1:]), self.statistic.estimate(data)
        moves = np.moveaxis(np.any(shifts, axis=-1), -1, 0)
        # Where a metric joins or leaves those that vary, more than its row of the sums changes.
        for run, p, k in np.argwhere(moves & (np.isnan(after) | ~terms.contrasts.used.T[:, None])):
            cells = data.cells[[run]]
            cells[0, :, phases[p], k] = improved[run, :, phases[p], k]
            (after[run, p, k],) = self.statistic.estimate(self._with_cells(cells))
        gains = np.zeros((len(data), *data.cells.shape[2:]))
        gains[:, phases] = np.where(moves, after - before[:, None, None], 0.0)
        return gains

    def _scaled(self, scale: np.ndarray) -> Iterator[tuple[slice, TaskData]]:
        """A few samples at a time, with each sample's runs as further runs."""
        cells = self.data.cells
        for samples in slices(len(scale), TILE // cells.size):
            if len(scale) == 1 and (scale == 1).all():
                yield samples, self.data
            else:
                scaled = cells * scale[samples, None, None]
                yield samples, self._with_cells(scaled.reshape(-1, *cells.shape[1:]))

    def _in_phases(self, cells: np.ndarray) -> np.ndarray:
        """(P, K, R, N) from (R, N, P, K)."""
        return cells.transpose(2, 3, 0, 1)[np.sort(self.phases)]


def _kernel_units(data: TaskData) -> np.ndarray:
    """(K, R, 1) the power of two by which Φ's kernels have multiplied each metric."""
    after, before = (
        np.fmax.reduce(np.abs(each), axis=(0, 3))
        for each in (data.runs.values, data.complete_scaled)
    )
    return np.where(before > 0, after / before, 1.0)[..., None]


class MeanScorer(Scorer):
    """A statistic of means, whose columns are made from the totals of G groups of cells.

    A group lies in one phase. It adds to a column, or for a paired change is taken from it.
    """

    def __init__(self, statistic: Statistic, data: TaskData) -> None:
        super().__init__(statistic, data)
        self.terms = cast(MeanTerms, statistic.terms(data))
        terms, phases, signs = statistic.terms(data), self.phases, np.ones(())
        if isinstance(terms, ChangeTerms):
            baseline = self.layout.baseline_place or 0
            phases = np.insert(phases, 0, baseline) if statistic.phases else phases
            paired = np.broadcast_to(~np.asarray(terms.unpaired), terms.sizes.shape).copy()
            paired[terms.baseline] = False
            self.phases = np.concatenate([phases, np.full_like(phases, baseline)])
            signs = np.concatenate([np.ones(paired.shape), -1.0 * paired])
            own = np.broadcast_to(terms.counts, terms.totals.shape)
            self.counts = np.concatenate([own, own & paired[..., None]])
        else:
            self.counts = statistic.cells(data).transpose(2, 0, 1)[phases]
        # (G, R) what a group's total adds to its column's mean.
        sizes = np.tile(self.terms.sizes, (len(self.phases) // len(self.terms.sizes), 1))
        self.factors = np.where(sizes > 0, signs / sizes, 0.0)

    def value(self, totals: np.ndarray) -> np.ndarray:
        """(S, R) from the groups' (S, G, R) totals."""
        return self.reported(self.statistic.definition.value(self.terms, self._state(totals))).T

    def _state(self, totals: np.ndarray) -> np.ndarray:
        added = (totals * self.factors).reshape(len(totals), -1, *self.terms.sizes.shape)
        state = added.sum(axis=1)
        # What rounding leaves of a change that cancels has no variance to share out.
        return np.where(abs(state) < ROUNDING * abs(added[:, 0]), 0.0, state).T

    def _by_total(self, totals: np.ndarray) -> np.ndarray:
        """(S, G, R) the derivative of `value`."""
        shares = self.gradient(self.terms, self._state(totals)).T
        shares = np.tile(shares, (1, len(self.phases) // shares.shape[1], 1)) * self.factors
        is_ratio = self.statistic.scale(self.layout).log
        return shares * self.value(totals)[:, None] if is_ratio else shares

    def _groups(self, cells: np.ndarray, otherwise: Any) -> np.ndarray:
        """(K, G, R, N) from (R, N, P, K) cells, with `otherwise` for those outside their group."""
        return np.where(self.counts, cells.transpose(3, 2, 0, 1)[:, self.phases], otherwise)

    @property
    def _in_phase(self) -> np.ndarray:
        """(P, G) which groups lie in each phase."""
        return self.phases == np.arange(len(self.layout.phase))[:, None]

    def _gains(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """(R, P) from (G, R) totals, when one phase at a time has those from `after`."""
        found = self.value(
            np.concatenate([[before], np.where(self._in_phase[..., None], after, before)])
        )
        return (found[1:] - found[0]).T


class MetricScorer(MeanScorer):
    """A mean of one metric, which only that metric's scales move."""

    @cached_property
    def _metric(self) -> int:
        return self.layout.metric.places[self.statistic.metric or ""]

    def _totals(self, data: TaskData) -> np.ndarray:
        return self._groups(data.scaled[..., [self._metric]], 0.0)[0].sum(axis=-1)

    def _scaled(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        """(S, G, R) the totals, and their derivatives by their own scale."""
        scale, totals = settings.scale[:, self.phases, self._metric, None], self._totals(self.data)
        if self.layout.log[self._metric]:
            n = self.counts.sum(axis=-1)
            return totals + n * np.log(scale), n / scale
        return totals * scale, totals

    def scores(self, settings: Settings) -> np.ndarray:
        return self.value(self._scaled(settings)[0])

    def slopes(self, settings: Settings) -> Settings:
        slopes, (totals, rates) = self._no_slopes(settings), self._scaled(settings)
        by_phase = self._in_phase @ (self._by_total(totals) * rates)
        slopes.scale[..., self._metric] = by_phase.swapaxes(1, 2)
        return slopes

    def gains(self, improved: np.ndarray) -> np.ndarray:
        gains = np.zeros((len(self.data), *improved.shape[2:]))
        before, after = self._totals(self.data), self._totals(self._with_cells(improved))
        gains[..., self._metric] = self._gains(before, after)
        return gains


class JediScorer(MeanScorer):
    """A mean of cells' JEDI."""

    def __init__(self, statistic: Statistic, data: TaskData) -> None:
        super().__init__(statistic, data)
        self.windows = self.layout.windows
        self.values = self._groups(data.cells, self.windows.best[:, None, None, None])

    def scores(self, settings: Settings) -> np.ndarray:
        return self.value(self._totals(settings))

    def _totals(self, settings: Settings) -> np.ndarray:
        n_metrics, _, n_runs, n_scenes = self.values.shape
        values, scale = self.values.reshape(n_metrics, -1, n_scenes), None
        if (settings.scale != 1).any():
            scale = settings.scale[:, self.phases].repeat(n_runs, axis=1).transpose(2, 0, 1)
        counts, floor = self.counts.reshape(-1, n_scenes), self.windows.floor
        (sums,) = rescoring.jedi_sums(values, counts, floor, settings.protocols, scale=scale)
        return sums.reshape(len(sums), -1, n_runs)

    def slopes(self, settings: Settings) -> Settings:
        slopes, by_total = self._no_slopes(settings), self._by_total(self._totals(settings))
        for samples in slices(len(by_total), TILE // self.values.size):
            scale = settings.scale[samples, self.phases].swapaxes(1, 2)[..., None, None]
            best, worst, weight = (
                each[samples, :, None, None, None] for each in settings.protocols
            )
            found = derivatives.jedi_slopes(
                self.values * scale, self.counts, best, worst, weight, self.windows.floor
            )
            *by_window, relative = (each * by_total[samples, None] for each in found)
            for target, own in zip(slopes, by_window, strict=False):
                target[samples] = own.sum(axis=2).swapaxes(1, 2)
            slopes.scale[samples] = (self._in_phase @ relative).transpose(0, 3, 2, 1)
        return slopes._replace(scale=slopes.scale / settings.scale[:, None])

    def gains(self, improved: np.ndarray) -> np.ndarray:
        own = Settings.of(self.layout).protocols
        best, worst, shares = (each[0, :, None, None, None] for each in (*own[:2], own.shares))
        lowest = rescoring.log_of_zero(shares, shares.dtype)
        old, new = (
            log_desirability(values, best, worst, self.windows.floor).clip(lowest, 0)
            for values in (self.values, self._groups(improved, best))
        )
        total = (old * shares).sum(axis=0)
        cells, swapped = np.exp(total), np.exp(rescoring.swap_metrics(total, old, new, shares))
        before, changes = np.vecdot(cells, self.counts), np.vecdot(swapped - cells, self.counts)
        return np.stack([self._gains(before, before + each) for each in changes], axis=-1)
