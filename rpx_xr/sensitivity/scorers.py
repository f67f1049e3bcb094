"""A cube's runs, scored under other settings, with the derivatives.

Axes: S samples, R runs, N scenes, P phases, K metrics, G groups of cells. A task's *settings* are
(S, 3 + P, K): the metrics' best, worst and weight, and then a scale on their values in each phase.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import JEDI, Layout, TaskData
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels import rescoring
from rpx_xr.kernels.jedi import cell_jedi
from rpx_xr.kernels.means import ChangeTerms
from rpx_xr.kernels.phi_terms import PhiTerms
from rpx_xr.kernels.rescoring import SCALES, TILE, WINDOWS
from rpx_xr.kernels.runs import CONSTANT
from rpx_xr.notes import Notes
from rpx_xr.sensitivity.model import check_dims
from rpx_xr.statistics import DEFINITIONS, Statistic

_BATCH_VALUES = 2**17


class Board(NamedTuple):
    """Models of one task, and their places in the results."""

    task: int
    runs: np.ndarray  # among the flattened runs
    data: TaskData
    cells: tuple[np.ndarray, np.ndarray]  # along `phase` and `metric`

    def only(self, runs: np.ndarray) -> "Board":
        return self._replace(runs=self.runs[runs], data=self.data.only(runs))


class ScoredRuns:
    """Every run of a cube under one statistic: with a scorer if it has it, or else with a reason.

    Arrays are by flattened run.
    """

    def __init__(self, cube: Cubes, name: str) -> None:
        if not isinstance(name, str):
            raise RpxError(f"statistic must be one name, such as 'j_min', not {name!r:.60}.")
        self.sweep = sweep = Sweep.of(cube.compute() if isinstance(cube, xr.DataArray) else cube)
        check_dims(list(sizes := sweep.run_sizes), "cube")
        self.statistic = statistic = sweep.statistic(name)
        if statistic.definition.gradient is None:
            kinds = dict.fromkeys(each.kind for each in DEFINITIONS if each.gradient)
            raise RpxError(
                f"statistic: {name!r} has no gradient, so it has no sensitivity. Choose from "
                f"{listing(kinds)}."
            )
        is_of_jedi = statistic.metric in {None, JEDI} - {*sweep.metrics}
        self.uses_windows = is_of_jedi and not statistic.needs("two phases")
        coords = sweep.result_coords(set(sizes))
        self.labels = xr.DataArray(np.zeros([*sizes.values()]), coords, [*sizes], statistic.name)
        self.layouts: list[Layout] = list(sweep.by_task(lambda layout: layout).values.flat)
        self.boards, self.notes = list(_boards(sweep)), Notes(self.labels.size)
        self.estimate, absent = np.full(self.labels.size, np.nan), np.full(self.labels.size, True)
        self.by_board: list[list[Scorer]] = []
        with working():
            for board in self.boards:
                absent[board.runs] = ~board.data.present
                self.by_board.append(list(scorers_of(board, statistic, self.notes)))
        self.notes.add(absent, "absent_run")
        self.scorers = [scorer for own in self.by_board for scorer in own]
        for scorer in self.scorers:
            self.estimate[scorer.board.runs] = scorer.estimate


def _boards(sweep: Sweep) -> Iterator[Board]:
    sizes = sweep.run_sizes
    flat = np.arange(math.prod(sizes.values())).reshape([*sizes.values()])
    for swept in sweep.cubes:
        places = np.ravel(flat[np.ix_(*(sweep.places(swept, dim) for dim in sizes))])
        for runs, data in swept.boards():
            phases = sweep.places(swept, "phase")[data.layout.phase.positions]
            metrics = sweep.places(swept, "metric")[data.layout.metric.positions]
            first = dict(zip(sizes, np.unravel_index(places[runs[0]], flat.shape), strict=True))
            yield Board(int(first.get("task", 0)), places[runs], data, (phases, metrics))


def own_settings(layout: Layout) -> np.ndarray:
    """(3 + P, K)"""
    own, scales = layout.windows, np.ones((len(layout.phase), len(layout.metric)))
    return np.vstack([own.best, own.worst, own.weight, scales])


def add_notes(notes: Notes, runs: np.ndarray, added: Notes) -> None:
    for run, own in added.of_run.items():
        notes.of_run[int(runs[run])] |= own


def scorers_of(board: Board, statistic: Statistic, notes: Notes) -> Iterator["Scorer"]:
    """For the runs that have the statistic, few enough at a time for the cache.

    The others get `notes`.
    """
    present, layout = np.flatnonzero(board.data.present), board.data.layout
    for some in slices(len(present), _BATCH_VALUES // board.data.cells[0].size):
        own = board.only(present[some])
        estimate, reasons = np.full(len(own.runs), np.nan), Notes(len(own.runs))
        if statistic.obstacle(layout) is None:
            estimate = statistic.scale(layout).reported(statistic.estimate(own.data))
        available = ~np.isnan(estimate)
        statistic.explain(reasons, own.data, ~available)
        add_notes(notes, own.runs, reasons)
        if available.any():
            kind: Any = MetricScorer if statistic.metric in layout.metric.places else JediScorer
            kind = PhiScorer if isinstance(statistic.terms(own.data), PhiTerms) else kind
            yield kind(statistic, own, estimate).only(available)


class Scorer(ABC):
    """Runs whose statistic is available. The model that they are relative to never changes."""

    def __init__(self, statistic: Statistic, board: Board, estimate: np.ndarray) -> None:
        self.statistic, self.board, self.estimate = statistic, board, estimate
        self.data, self.layout = board.data, board.data.layout
        self.terms: Any = statistic.terms(self.data)
        self.gradient: Any = statistic.definition.gradient
        self.values_per_sample = self.data.cells.size
        # The places of the phases that its terms are made from.
        self.phases = np.array([self.layout.phase.places[each] for each in statistic.phases], int)
        if not statistic.phases:
            is_scored = self.layout.scored | (not statistic.needs("complete scenes"))
            self.phases = np.flatnonzero(is_scored)

    def only(self, runs: np.ndarray) -> Self:
        """For the runs in a mask."""
        if runs.all():
            return self
        return type(self)(self.statistic, self.board.only(runs), self.estimate[runs])

    def scores(self, settings: np.ndarray) -> np.ndarray:
        """(S, R) the statistic, or (1, R) if the samples do not move it."""
        return np.concatenate([self._scores(some) for some in self._few_at_a_time(settings)])

    def slopes(self, settings: np.ndarray) -> np.ndarray:
        """(R, 3 + P, K) the derivatives of its sum over the samples."""
        total = np.zeros((len(self.data), *settings.shape[1:]))
        for some in self._few_at_a_time(settings):
            slopes = self._slopes(some)
            slopes[:, :, SCALES] /= some[:, None, SCALES]
            total += slopes.sum(axis=0)
        return total

    @abstractmethod
    def gains(self, improved: np.ndarray) -> np.ndarray:
        """(R, P, K) its change when those cells alone take their (R, N, P, K) `improved` values."""

    @abstractmethod
    def _scores(self, settings: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        """(S, R, 3 + P, K) by the windows, and by the scales' relative change."""

    def _few_at_a_time(self, settings: np.ndarray) -> list[np.ndarray]:
        return [settings[some] for some in slices(len(settings), TILE // self.values_per_sample)]

    def _with_cells(self, cells: np.ndarray) -> TaskData:
        # The guard has judged the data themselves. A small change must not flip its verdict.
        return TaskData(replace(self.layout, condition_limit=math.inf), cells, self.data.reference)


class PhiScorer(Scorer):
    """Any Φ, which only the scales move."""

    def scores(self, settings: np.ndarray) -> np.ndarray:
        is_moved = (settings[:, SCALES] != settings[0, SCALES]).any()
        return super().scores(settings if is_moved else settings[:1])

    def _scores(self, settings: np.ndarray) -> np.ndarray:
        return self.statistic.estimate(self._scaled(settings)).reshape(len(settings), -1)

    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        data = self._scaled(settings)
        terms = self.statistic.terms(data)
        # A scale multiplies a value, and so adds to its logarithm.
        rates = self._as_in_terms(data, np.where(self.layout.log, 1.0, data.scaled))
        slopes = np.zeros((len(data), *settings.shape[1:]))
        relative = np.vecdot(self.gradient(terms, terms.observed), rates)
        slopes[:, SCALES][:, np.sort(self.phases)] = np.moveaxis(relative, -1, 0)
        return slopes.reshape(len(settings), -1, *settings.shape[1:])

    def gains(self, improved: np.ndarray) -> np.ndarray:
        data, phases, contrasts = self.data, np.sort(self.phases), self.terms.contrasts
        shifts = self._as_in_terms(data, self._with_cells(improved).scaled - data.scaled)
        ratios = rescoring.shifted_ratios(contrasts, data.kept, shifts)
        after = self.statistic.value(data, ratios.reshape(*ratios.shape[:2], -1).swapaxes(0, 1))
        after, moves = after.reshape(ratios.shape[1:]), np.moveaxis(np.any(shifts, axis=-1), -1, 0)
        # Where a metric joins or leaves those that vary, more than its row of the sums changes.
        for run, p, k in np.argwhere(moves & (np.isnan(after) | ~contrasts.used.T[:, None])):
            cells = data.cells[[run]]
            cells[0, :, phases[p], k] = improved[run, :, phases[p], k]
            (after[run, p, k],) = self.statistic.estimate(self._with_cells(cells))
        gains = np.zeros((len(data), *data.cells.shape[2:]))
        gains[:, phases] = np.where(moves, after - self.estimate[:, None, None], 0.0)
        return gains

    def _scaled(self, settings: np.ndarray) -> TaskData:
        """With each sample's runs as further runs."""
        if len(settings) == 1 and (settings[:, SCALES] == 1).all():
            return self.data
        scaled = self.data.cells * settings[:, None, None, SCALES]
        return self._with_cells(scaled.reshape(-1, *scaled.shape[2:]))

    def _as_in_terms(self, data: TaskData, changes: np.ndarray) -> np.ndarray:
        """(P, K, R, N) from (R, N, P, K), times the power of two by which Φ scales each metric."""
        after, before = (
            np.fmax.reduce(np.abs(each), axis=(0, 3))
            for each in (data.runs.values, data.complete_scaled)
        )
        units = np.where(before > 0, after / before, 1.0)[..., None]
        return np.where(data.kept, changes.transpose(2, 3, 0, 1)[np.sort(self.phases)] * units, 0.0)


class MeanScorer(Scorer):
    """A statistic of means, whose columns are made from the totals of groups of cells.

    A group lies in one phase. It adds to a column, or for a paired change is taken from it.
    """

    def __init__(self, statistic: Statistic, board: Board, estimate: np.ndarray) -> None:
        super().__init__(statistic, board, estimate)
        terms, phases, signs = self.terms, self.phases, np.ones(())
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
            self.counts = statistic.cells(self.data).transpose(2, 0, 1)[phases]
        # (G, R) what a group's total adds to its column's mean.
        sizes = np.tile(terms.sizes, (len(self.phases) // len(terms.sizes), 1))
        self.factors = np.where(sizes > 0, signs / sizes, 0.0)
        self._in_phase = self.phases == np.arange(len(self.layout.phase))[:, None]  # (P, G)
        self._scale = statistic.scale(self.layout)

    @abstractmethod
    def _totals(self, settings: np.ndarray) -> np.ndarray:
        """(S, G, R)"""

    @abstractmethod
    def _rates(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those, and (4, S, K, G, R) their slopes by best, worst, weight and a relative change."""

    @abstractmethod
    def _changes(self, improved: np.ndarray) -> np.ndarray:
        """(K, G, R) in them, when one metric at a time has its `improved` values."""

    def _scores(self, settings: np.ndarray) -> np.ndarray:
        return self.value(self._totals(settings))

    def _slopes(self, settings: np.ndarray) -> np.ndarray:
        totals, rates = self._rates(settings)
        shares = self.gradient(self.terms, self._state(totals)).T
        by_total = np.tile(shares, (1, len(self.phases) // shares.shape[1], 1)) * self.factors
        if self._scale.log:
            by_total *= self.value(totals)[:, None]
        rates *= by_total[:, None]
        by_window = rates[WINDOWS].sum(axis=3).transpose(1, 3, 0, 2)
        return np.concatenate(
            [by_window, (self._in_phase @ rates[3]).transpose(0, 3, 2, 1)], axis=2
        )

    def gains(self, improved: np.ndarray) -> np.ndarray:
        before = self._totals(own_settings(self.layout)[None])
        gains = []
        for change in self._changes(improved):
            found = self.value(
                np.concatenate([before, before + self._in_phase[..., None] * change])
            )
            gains.append(found[1:] - found[0])
        return np.transpose(gains)

    def value(self, totals: np.ndarray) -> np.ndarray:
        """(S, R) from the groups' (S, G, R) totals."""
        return self._scale.reported(self.statistic.value(self.data, self._state(totals))).T

    def _state(self, totals: np.ndarray) -> np.ndarray:
        added = (totals * self.factors).reshape(len(totals), -1, *self.terms.sizes.shape)
        state = added.sum(axis=1)
        # What rounding leaves of a change that cancels has no variance to share out.
        return np.where(abs(state) < CONSTANT * abs(added[:, 0]), 0.0, state).T

    def _groups(self, cells: np.ndarray, otherwise: Any) -> np.ndarray:
        """(K, G, R, N) from (R, N, P, K) cells, with `otherwise` for those outside their group."""
        return np.where(self.counts, cells.transpose(3, 2, 0, 1)[:, self.phases], otherwise)


class MetricScorer(MeanScorer):
    """A mean of one metric, which only that metric's scales move."""

    def __init__(self, statistic: Statistic, board: Board, estimate: np.ndarray) -> None:
        super().__init__(statistic, board, estimate)
        self.values_per_sample = self.data.cells[:, 0].size
        self._metric = self.layout.metric.places[statistic.metric or ""]
        self._own, self._sizes = self._totals_of(self.data), self.counts.sum(axis=-1)

    def _totals_of(self, data: TaskData) -> np.ndarray:
        return self._groups(data.scaled[..., [self._metric]], 0.0)[0].sum(axis=-1)

    def _totals(self, settings: np.ndarray) -> np.ndarray:
        scale = settings[:, SCALES][:, self.phases, self._metric, None]
        return self._own + self._sizes * np.log(scale) if self._scale.log else self._own * scale

    def _rates(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = self._totals(settings)
        rates = np.zeros((4, len(settings), len(self.layout.metric), *self._own.shape))
        rates[3, :, self._metric] = self._sizes if self._scale.log else totals
        return totals, rates

    def _changes(self, improved: np.ndarray) -> np.ndarray:
        changes = np.zeros((len(self.layout.metric), *self._own.shape))
        changes[self._metric] = self._totals_of(self._with_cells(improved)) - self._own
        return changes


class JediScorer(MeanScorer):
    """A mean of cells' JEDI."""

    @cached_property
    def _values(self) -> np.ndarray:
        return self._groups(self.data.cells, self.layout.windows.best[:, None, None, None])

    def arguments(self, settings: np.ndarray) -> tuple[Any, ...]:
        """The (S, K, G, R, N) values, and the best, worst, weight and floor that score them."""
        scale = settings[:, SCALES][:, self.phases].mT[..., None, None]
        values = self._values[None] if (scale == 1).all() else self._values * scale
        windows = settings[:, WINDOWS, :, None, None, None].swapaxes(0, 1)
        return values, *windows, self.layout.windows.floor

    def _totals(self, settings: np.ndarray) -> np.ndarray:
        values, best, worst, weight, floor = self.arguments(settings)
        return np.vecdot(cell_jedi(values, best, worst, weight, floor, axis=1), self.counts)

    def _rates(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rescoring.jedi_slopes(self.counts, *self.arguments(settings))

    def _changes(self, improved: np.ndarray) -> np.ndarray:
        windows = self.layout.windows
        after = self._groups(improved, windows.best[:, None, None, None])
        return np.vecdot(rescoring.jedi_changes(self._values, after, windows), self.counts)
