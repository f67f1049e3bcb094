"""Scorers: some runs' statistic under other settings, with its derivatives and its gains.

Axes: S samples, R runs, N scenes, P phases, K metrics, G groups of cells. A task's *settings* are
(S, 3 + P, K): the metrics' best, worst and weight, and then a scale on their values in each phase.

The runs of a scorer have equally many seeds, and its N scenes are listed once for each seed.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rpx_xr.analysis.chunks import slices
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import SeedCells, TaskData
from rpx_xr.kernels import jedi_rescoring, phi_rescoring
from rpx_xr.kernels.jedi import cell_jedi
from rpx_xr.kernels.jedi_rescoring import SCALES, WINDOWS
from rpx_xr.kernels.means import ChangeTerms
from rpx_xr.kernels.phi_terms import PhiTerms
from rpx_xr.kernels.runs import VALUE_ROUNDING
from rpx_xr.kernels.trainings import Trainings
from rpx_xr.statistics import Statistic

# The values worked on at once (1 MB), so that memory does not grow with the samples or the runs.
TILE_VALUES = 2**17


def protocol_settings(layout: Layout) -> np.ndarray:
    """(3 + P, K) the settings that a task's protocol gives."""
    windows, scales = layout.windows, np.ones((len(layout.phase), len(layout.metric)))
    return np.vstack([windows.best, windows.worst, windows.weight, scales])


def make_scorer(statistic: Statistic, data: TaskData, runs: np.ndarray) -> "Scorer":
    """The scorer that suits a statistic."""
    if isinstance(statistic.terms(data), PhiTerms):
        return PhiScorer(statistic, data, runs)
    if statistic.metric in data.layout.metric.places:
        return MetricScorer(statistic, data, runs)
    return JediScorer(statistic, data, runs)


class Scorer(ABC):
    """Runs of one task that have the statistic. The model that they are relative to stays fixed."""

    def __init__(self, statistic: Statistic, data: TaskData, runs: np.ndarray) -> None:
        self.statistic, self.data, self.layout = statistic, data, data.layout
        self.runs = runs  # their places among all of the cube's runs
        self.terms: Any = statistic.terms(data)
        self.gradient: Any = statistic.definition.gradient
        self.scale = statistic.scale(self.layout)
        self.estimate = self.scale.reported(statistic.estimate(data))
        # (R, N, P, K) as read
        self.cells = data.trained.cells.reshape(len(data), -1, *data.cells.shape[2:])
        self.values_per_sample = self.cells.size

    def scores(self, settings: np.ndarray) -> np.ndarray:
        """(S, R) the statistic, or (1, R) if the samples do not move it."""
        return np.concatenate([self._scores(tile) for tile in self._tiles(settings)])

    def slopes(self, settings: np.ndarray) -> np.ndarray:
        """(R, 3 + P, K) the derivatives of its sum over the samples."""
        total = np.zeros((len(self.runs), *settings.shape[1:]))
        for tile in self._tiles(settings):
            slopes = self._slopes(tile)
            slopes[:, :, SCALES] /= tile[:, None, SCALES]
            total += slopes.sum(axis=0)
        return total

    @abstractmethod
    def gains(self, improved: np.ndarray) -> np.ndarray:
        """(R, P, K) its change when one phase and metric takes its `improved` cells."""

    @abstractmethod
    def _scores(self, settings: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        """(S, R, 3 + P, K) by the windows and weights, and by the logarithms of the scales."""

    def _tiles(self, settings: np.ndarray) -> list[np.ndarray]:
        n_samples = TILE_VALUES // self.values_per_sample
        return [settings[samples] for samples in slices(len(settings), n_samples)]

    def _phase_places(self) -> np.ndarray:
        """The phases that the statistic's terms are made from."""
        layout, statistic = self.layout, self.statistic
        if statistic.phases:
            return np.array([layout.phase.places[phase] for phase in statistic.phases])
        return np.flatnonzero(layout.scored | (not statistic.needs("complete scenes")))

    def _with_cells(self, cells: np.ndarray) -> TaskData:
        """Any number of runs of this task, from an array that is laid out as `cells` is."""
        # The guard has judged the data themselves. A small change must not flip its verdict.
        layout, reference = replace(self.layout, condition_limit=math.inf), self.data.reference
        if self.data.seeds is None:
            return TaskData(layout, cells, reference)
        by_training = cells.reshape(-1, *self.data.cells.shape[1:])
        rows = np.arange(len(by_training))
        seeds = SeedCells(Trainings(rows // self.data.most_seeds, rows), by_training)
        return TaskData(layout, seeds.trainings.mean(by_training, axis=0), reference, seeds=seeds)


class PhiScorer(Scorer):
    """Any Φ. Only the scales move it."""

    @cached_property
    def _phases(self) -> np.ndarray:
        return np.sort(self._phase_places())

    def scores(self, settings: np.ndarray) -> np.ndarray:
        scales_vary = (settings[:, SCALES] != settings[0, SCALES]).any()
        return super().scores(settings if scales_vary else settings[:1])

    def _scores(self, settings: np.ndarray) -> np.ndarray:
        return self.statistic.estimate(self._scaled(settings)).reshape(len(settings), -1)

    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        data = self._scaled(settings)
        terms = self.statistic.terms(data)
        # By the logarithm of its scale, a value x has the derivative x, and log x has 1.
        rates = self._in_kernel_units(
            data, np.where(self.layout.log[:, None, None], 1.0, data.phi_values)
        )
        by_scale = np.vecdot(self.gradient(terms, terms.observed), rates)
        slopes = np.zeros((len(data), *settings.shape[1:]))
        slopes[:, SCALES][:, self._phases] = np.moveaxis(by_scale, -1, 0)
        return slopes.reshape(len(settings), -1, *settings.shape[1:])

    def gains(self, improved: np.ndarray) -> np.ndarray:
        data, phases, contrasts = self.data, self._phases, self.terms.contrasts
        shifts = self._in_kernel_units(
            data, self._with_cells(improved).phi_values - data.phi_values
        )
        ratios = phi_rescoring.shifted_ratios(contrasts, data.runs.kept, shifts)
        state = ratios.reshape(*ratios.shape[:2], -1).swapaxes(0, 1)
        after = self.statistic.value(data, state).reshape(ratios.shape[1:])

        # Φ leaves out a constant metric. Where one starts or stops varying, score the run afresh.
        moves = np.moveaxis(np.any(shifts, axis=-1), -1, 0)
        for run, p, k in np.argwhere(moves & (np.isnan(after) | ~contrasts.used.T[:, None])):
            cells = self.cells[[run]]
            cells[0, :, phases[p], k] = improved[run, :, phases[p], k]
            (after[run, p, k],) = self.statistic.estimate(self._with_cells(cells))

        gains = np.zeros((len(data), *data.cells.shape[2:]))
        gains[:, phases] = np.where(moves, after - self.estimate[:, None, None], 0.0)
        return gains

    def _scaled(self, settings: np.ndarray) -> TaskData:
        """The runs under each sample's scales, as S·R runs."""
        scaled = self.cells * settings[:, None, None, SCALES]
        return self._with_cells(scaled.reshape(-1, *scaled.shape[2:]))

    def _in_kernel_units(self, data: TaskData, changes: np.ndarray) -> np.ndarray:
        """Changes in `phi_values`, in the statistic's phases and the unit that Φ gives a metric."""
        in_kernel = np.fmax.reduce(np.abs(data.runs.values), axis=(0, 3))
        as_given = np.fmax.reduce(np.abs(data.phi_values), axis=(0, 3))
        units = np.where(as_given > 0, in_kernel / as_given, 1.0)[..., None]
        phases = np.isin(np.flatnonzero(self.layout.scored), self._phases)
        return np.where(data.runs.kept, changes[phases] * units, 0.0)


class MeanScorer(Scorer):
    """A statistic that is made of means of cells: a mean, a change, or the worst phase.

    The statistic's terms have *columns*, each of them one mean. Here a column is a sum over
    *groups* of cells, each of which lies in one phase: the overall mean has a group for every
    phase, and a paired change has the phase's cells less the baseline's in the same scenes.
    """

    def __init__(self, statistic: Statistic, data: TaskData, runs: np.ndarray) -> None:
        super().__init__(statistic, data, runs)
        # (G,) each group's phase, (G, R, N) what each cell counts, and whether the group is added.
        self.phases, self.counts, signs = self._groups()
        # Group g belongs to column g modulo the number of columns.
        sizes = np.tile(self.terms.sizes, (len(self.phases) // len(self.terms.sizes), 1))
        self._factors = np.where(sizes > 0, signs / sizes, 0.0)
        self._in_phase = self.phases == np.arange(len(self.layout.phase))[:, None]  # (P, G)

    def _groups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (G,) phase of each group, its (G, R, N) counts, and its sign in its column."""
        terms, phases = self.terms, self._phase_places()
        if not isinstance(terms, ChangeTerms):
            return phases, self.statistic.cells(self.data).transpose(2, 0, 1)[phases], np.ones(())

        baseline = self.layout.baseline_place or 0
        if self.statistic.phases:
            phases = np.insert(phases, 0, baseline)
        paired = np.broadcast_to(~np.asarray(terms.unpaired), terms.sizes.shape).copy()
        paired[terms.baseline] = False
        counts = np.broadcast_to(terms.counts, terms.totals.shape)
        return (
            np.concatenate([phases, np.full_like(phases, baseline)]),
            np.concatenate([counts, counts & paired[..., None]]),
            np.concatenate([np.ones(paired.shape), -1.0 * paired]),
        )

    @abstractmethod
    def _totals(self, settings: np.ndarray) -> np.ndarray:
        """(S, G, R) the sum of each group's cells."""

    @abstractmethod
    def _total_slopes(self, settings: np.ndarray) -> np.ndarray:
        """(4, S, K, G, R) their derivatives by best, worst, weight and the log of a scale."""

    @abstractmethod
    def _total_changes(self, improved: np.ndarray) -> np.ndarray:
        """(K, G, R) their change when one metric at a time takes its `improved` cells."""

    def value(self, totals: np.ndarray) -> np.ndarray:
        """(S, R) the statistic from the groups' (S, G, R) totals."""
        return self.scale.reported(self.statistic.value(self.data, self._columns(totals))).T

    def _columns(self, totals: np.ndarray) -> np.ndarray:
        """(R, column, S), which is a state of the statistic's terms."""
        parts = (totals * self._factors).reshape(len(totals), -1, *self.terms.sizes.shape)
        columns = parts.sum(axis=1)
        # What rounding leaves of a change that cancels has no variance to share out.
        return np.where(abs(columns) < VALUE_ROUNDING * abs(parts[:, 0]), 0.0, columns).T

    def _scores(self, settings: np.ndarray) -> np.ndarray:
        return self.value(self._totals(settings))

    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        # The chain rule, from the statistic through its columns and their totals to the settings.
        totals = self._totals(settings)
        by_column = self.gradient(self.terms, self._columns(totals)).T
        by_total = (
            np.tile(by_column, (1, len(self.phases) // by_column.shape[1], 1)) * self._factors
        )
        if self.scale.log:
            by_total *= self.value(totals)[:, None]
        slopes = self._total_slopes(settings) * by_total[:, None]
        by_window = slopes[WINDOWS].sum(axis=3).transpose(1, 3, 0, 2)
        by_scale = (self._in_phase @ slopes[-1]).transpose(0, 3, 2, 1)
        return np.concatenate([by_window, by_scale], axis=2)

    def gains(self, improved: np.ndarray) -> np.ndarray:
        before = self._totals(protocol_settings(self.layout)[None])
        gains = []
        for change in self._total_changes(improved):
            after = before + self._in_phase[..., None] * change  # for each phase in turn
            scores = self.value(np.concatenate([before, after]))
            gains.append(scores[1:] - scores[0])
        return np.transpose(gains)

    def _by_group(self, cells: np.ndarray, fill: Any) -> np.ndarray:
        """(K, G, R, N) from (R, N, P, K) cells, with `fill` for those outside the group."""
        return np.where(self.counts, cells.transpose(3, 2, 0, 1)[:, self.phases], fill)


class MetricScorer(MeanScorer):
    """A mean of one metric. A scale c multiplies a total, or adds log c to each logged cell.

    Either passes through a mean over seeds, so this scorer's groups hold those means.
    """

    def __init__(self, statistic: Statistic, data: TaskData, runs: np.ndarray) -> None:
        super().__init__(statistic, data, runs)
        self.values_per_sample = data.cells[:, 0].size
        self._metric = self.layout.metric.places[statistic.metric or ""]
        self._unscaled, self._sizes = self._totals_of(data), self.counts.sum(axis=-1)

    def _totals_of(self, data: TaskData) -> np.ndarray:
        return np.vecdot(self._by_group(data.scaled[..., [self._metric]], 0.0)[0], self.counts)

    def _totals(self, settings: np.ndarray) -> np.ndarray:
        scales = settings[:, SCALES][:, self.phases, self._metric, None]
        if self.scale.log:
            return self._unscaled + self._sizes * np.log(scales)
        return self._unscaled * scales

    def _total_slopes(self, settings: np.ndarray) -> np.ndarray:
        slopes = np.zeros((4, len(settings), len(self.layout.metric), *self._sizes.shape))
        slopes[-1, :, self._metric] = self._sizes if self.scale.log else self._totals(settings)
        return slopes

    def _total_changes(self, improved: np.ndarray) -> np.ndarray:
        changes = np.zeros((len(self.layout.metric), *self._sizes.shape))
        changes[self._metric] = self._totals_of(self._with_cells(improved)) - self._unscaled
        return changes


class JediScorer(MeanScorer):
    """A mean of cells' JEDI, which is taken for each seed and then averaged."""

    def __init__(self, statistic: Statistic, data: TaskData, runs: np.ndarray) -> None:
        super().__init__(statistic, data, runs)
        # The seeds that have a cell share its count. (G, R, seed, scene)
        has_cell = ~np.isnan(self.cells).any(axis=3).transpose(2, 0, 1)[self.phases]
        has_cell = has_cell.reshape(*self.counts.shape[:2], data.most_seeds, -1)
        shares = has_cell / np.maximum(has_cell.sum(axis=2, keepdims=True), 1)
        self.counts = (self.counts[:, :, None] * shares).reshape(*shares.shape[:2], -1)

    @cached_property
    def values(self) -> np.ndarray:
        """(K, G, R, N) as read."""
        return self._values_of(self.cells)

    def _values_of(self, cells: np.ndarray) -> np.ndarray:
        # Any finite value will do for a cell that is not counted.
        return self._by_group(cells, self.layout.windows.best[:, None, None, None])

    def _arguments(self, values: np.ndarray, settings: np.ndarray) -> tuple[Any, ...]:
        """The (S, K, G, R, N) scaled values, and the best, worst, weight and floor to score by."""
        scales = settings[:, SCALES][:, self.phases].mT[..., None, None]
        best, worst, weight = settings[:, WINDOWS, :, None, None, None].swapaxes(0, 1)
        return values * scales, best, worst, weight, self.layout.windows.floor

    def _totals_of(self, values: np.ndarray, settings: np.ndarray) -> np.ndarray:
        values, best, worst, weight, floor = self._arguments(values, settings)
        return np.vecdot(cell_jedi(values, best, worst, weight, floor, axis=1), self.counts)

    def _totals(self, settings: np.ndarray) -> np.ndarray:
        return self._totals_of(self.values, settings)

    def _total_slopes(self, settings: np.ndarray) -> np.ndarray:
        slopes = jedi_rescoring.jedi_slopes(*self._arguments(self.values, settings))
        return np.vecdot(slopes, self.counts)

    def _total_changes(self, improved: np.ndarray) -> np.ndarray:
        settings, after = protocol_settings(self.layout)[None], self._values_of(improved)
        one_metric = np.eye(len(after), dtype=bool)[..., None, None, None]
        totals = [self._totals_of(np.where(k, after, self.values), settings) for k in one_metric]
        return np.concatenate(totals) - self._totals(settings)
