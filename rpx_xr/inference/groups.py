"""A group's statistic: the weighted mean of its tasks', with their parts joined by unit.

Parts with the same unit label are added. That is right where tasks share scenes, and still valid
where they only reuse ids. Tasks are added one at a time, so only one is in memory.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.student import norm, satterthwaite
from rpx_xr.inference.uncertainty import Errors, SeedErrors, Uncertainty
from rpx_xr.kernels.trainings import SeedParts, Trainings


class Placement(NamedTuple):
    """Where one task's runs and units lie among its group's."""

    runs: np.ndarray
    units: np.ndarray  # those that several tasks have are numbered first


class GroupShape(NamedTuple):
    n_runs: int
    n_units: int
    n_shared_units: int
    trainings: Trainings | None  # of all its runs; a task's have their places as their `number`
    has_scenes: bool  # False where each task has one score, which is no rate even if it is 0 or 1
    by_cells: bool  # whether a task weighs as its number of cells, or all tasks alike


class WeightedMean:
    """The weighted mean over tasks of some (J, R) values, each of which a task may lack."""

    def __init__(self, n_estimates: int, n_rows: int) -> None:
        self.weight, self._sum = np.zeros((2, n_estimates, n_rows))
        self.n_tasks = np.zeros((n_estimates, n_rows), dtype=int)

    def add(self, places: Any, values: np.ndarray, weights: np.ndarray) -> None:
        self._sum[places] += np.where(weights > 0, weights * values, 0.0)
        self.weight[places] += weights
        self.n_tasks[places] += weights > 0

    @property
    def value(self) -> np.ndarray:
        return self._sum / self.weight


class _SeedScores:
    """Each training's score in the group, and the weight of the tasks that show its effect."""

    def __init__(self, n_estimates: int, trainings: Trainings) -> None:
        self.trainings = trainings
        self._scores = WeightedMean(n_estimates, len(trainings))
        self._shown = np.zeros((n_estimates, len(trainings.counts)))
        self.overlaps = np.zeros(len(trainings), dtype=bool)

    def add(
        self, seeds: SeedParts | SeedErrors, places: Any, scores: np.ndarray, weights: np.ndarray
    ) -> None:
        """`places` and `weights` are those of the task's runs."""
        run, number = seeds.trainings.run, seeds.trainings.number
        known = np.where(np.isnan(scores), 0.0, weights[:, run])
        self._scores.add((places[0], number), scores, known)
        self._shown[places] += weights * (seeds.trainings.sum(seeds.overlaps, axis=0) > 0)
        self.overlaps[number] |= seeds.overlaps & known.any(axis=0)

    def scores(self, n_tasks: np.ndarray) -> np.ndarray:
        """(J, T); NaN for a training that lacks one of its run's (J, R) tasks."""
        complete = self._scores.n_tasks == n_tasks[:, self.trainings.run]
        return np.where(complete, self._scores.value, np.nan)

    @property
    def scale(self) -> np.ndarray:
        """(J, T) what turns sums of effects into means. Tasks that show none follow the rest."""
        return np.where(self._shown > 0, 1 / self._shown, 0.0)[:, self.trainings.run]


def task_weights(value: np.ndarray, n_cells: np.ndarray, shape: GroupShape) -> np.ndarray:
    """(J, R) a task's weight before it is divided by that of all; 0 where it has no value."""
    return np.where(np.isnan(value) | (n_cells == 0), 0.0, n_cells if shape.by_cells else 1.0)


class _JoinedErrors:
    """Adds up tasks' weighted `Errors`. Only the units that tasks share are kept one by one."""

    def __init__(self, n_estimates: int, n_rows: int, n_shared: int) -> None:
        self._shared = np.zeros((n_estimates, n_rows, n_shared))
        self._others, self._sum = np.zeros((2, n_estimates, n_rows))
        self._lone: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(
        self,
        errors: Errors,
        weights: np.ndarray,
        is_lone: np.ndarray,
        rows: np.ndarray,
        units: np.ndarray,
    ) -> None:
        """`is_lone` marks where the task is one unit, and so has no spread of its own."""
        is_shared, others = units < self._shared.shape[-1], errors.standard_error
        if is_shared.any():
            by_unit = errors.by_unit if is_shared.all() else errors.by_unit[..., is_shared]
            _add_at(self._shared, slice(None), rows, units[is_shared], weights[..., None] * by_unit)
            others = norm(errors.by_unit[..., ~is_shared])
        self._others[:, rows] = np.hypot(self._others[:, rows], weights * others)
        values = np.where(weights > 0, errors.value, 0.0)
        self._sum[:, rows] += weights * values
        if is_lone.any():
            self._lone.append((rows, weights * is_lone, values))

    def mean(self, scale: np.ndarray, n_tasks: np.ndarray) -> tuple[Errors, np.ndarray]:
        """The errors of the sum times `scale`, and the standard error that lone tasks add to it.

        A lone task is a unit of its own, with the jackknife's error among the tasks.
        """
        value, between = self._sum * scale, np.zeros_like(self._sum)
        for rows, weights, values in self._lone:
            share = weights * scale[:, rows]
            move = np.where((share > 0) & (share < 1), share / (1 - share), 0.0)
            between[:, rows] = np.hypot(between[:, rows], move * (values - value[:, rows]))
        between *= np.sqrt(np.maximum(n_tasks - 1, 0) / np.maximum(n_tasks, 1))
        error = np.hypot(np.hypot(norm(self._shared), self._others) * scale, between)
        return Errors(value, self._shared[..., :0], error), between


class JoinedUncertainty:
    """The `Uncertainty` of a group's J estimates. It covers the choice of scenes within tasks."""

    def __init__(self, n_estimates: int, shape: GroupShape) -> None:
        self._shape, size = shape, (n_estimates, shape.n_runs)
        self._errors = _JoinedErrors(*size, shape.n_shared_units)
        self._bounds = WeightedMean(*size), WeightedMean(*size)
        self._n_lone, self._for_rates = np.zeros((2, *size))
        # For Satterthwaite's formula: each task's weighted standard error and degrees of freedom.
        self._terms: list[np.ndarray] = []
        self._seeds = shape.trainings and _SeedScores(n_estimates, shape.trainings)
        self._effects = _JoinedErrors(n_estimates, len(shape.trainings or ()), shape.n_shared_units)

    def add(self, task: Uncertainty, placement: Placement) -> None:
        runs, units = placement
        weights, error = (
            task_weights(task.value, task.n_cells, self._shape),
            task.errors.standard_error,
        )
        is_rate = np.zeros(weights.shape, dtype=bool)
        if task.padding is not None and self._shape.has_scenes:
            # A rate's variance is that of its padded sample, over the real number of units.
            is_rate = (task.padding.pile > 0) & (weights > 0)
            variance = np.where(is_rate, task.padding.variance(error, task.size) / task.size, 0.0)
            self._for_rates[:, runs] += weights**2 * (variance - np.where(is_rate, error, 0.0) ** 2)
            error = np.where(is_rate, np.sqrt(variance), error)
        is_lone = (task.freedom == 0) & ~is_rate & (weights > 0)
        self._errors.add(task.errors, weights, is_lone, runs, units)
        self._n_lone[:, runs] += is_lone
        for mean, bound in zip(self._bounds, task.bounds, strict=True):
            mean.add(np.s_[:, runs], bound, weights)
        terms = np.zeros((2, *self._n_lone.shape))
        terms[:, :, runs] = weights * error, task.freedom
        self._terms.append(terms)
        if self._seeds and (seeds := task.seeds):
            run, number = seeds.trainings.run, seeds.trainings.number
            self._effects.add(seeds.effects, weights[:, run], is_lone[:, run], number, units)
            self._seeds.add(seeds, np.s_[:, runs], seeds.scores, weights)

    def result(self, n_tasks: int) -> Uncertainty:
        """NaN for a run that lacks one of the group's tasks."""
        totals = self._bounds[0]
        scale = np.where(totals.n_tasks == n_tasks, 1 / totals.weight, np.nan)
        errors, between = self._errors.mean(scale, totals.n_tasks)
        error, for_rates = errors.standard_error, self._for_rates * scale**2
        error = np.where(for_rates == 0, error, np.sqrt(np.maximum(error**2 + for_rates, 0)))

        within, freedoms = np.stack(self._terms, axis=1)
        terms = np.concatenate([within * scale, between[None]])
        freedoms = np.maximum(np.concatenate([freedoms, self._n_lone[None] - 1]), 1)
        # That formula takes the tasks as independent, so the units that there are cap it.
        freedom = np.fmin(satterthwaite(terms, freedoms), self._shape.n_units - 1)
        freedom = np.where(np.isnan(scale) | (n_tasks == 1) & (self._n_lone > 0), 0.0, freedom)

        seeds = None
        if self._seeds:
            trainings = self._seeds.trainings
            effects, _ = self._effects.mean(self._seeds.scale, totals.n_tasks[:, trainings.run])
            scores = self._seeds.scores(np.full(scale.shape, n_tasks))
            seeds = SeedErrors(trainings, effects, scores, self._seeds.overlaps)
        return Uncertainty(
            errors._replace(standard_error=error),
            freedom,
            size=freedom + 1,
            n_cells=totals.weight,
            present=errors.by_unit > 0,
            bounds=(self._bounds[0].value, self._bounds[1].value),
            seeds=seeds,
        )


class JoinedEntrants:
    """The `Entrants` of a group. Tests flip the parts as they are, not centred within tasks."""

    def __init__(self, n_estimates: int, shape: GroupShape) -> None:
        self._shape, size = shape, (n_estimates, shape.n_runs)
        self._values = np.zeros((*size, shape.n_units))
        self._shares = np.zeros((n_estimates, 1, shape.n_units))  # until runs turn out to differ
        self._pile, self._widest_gap = WeightedMean(*size), WeightedMean(*size)
        self._step, self._span = np.full(size, np.inf), np.zeros(size)
        self._unseen, self._per_cell = np.zeros((2, *size))
        self._freedoms: list[float] = []
        self._is_jackknifed = self._has_scenes = False
        self._seeds = shape.trainings and _SeedScores(n_estimates, shape.trainings)
        self._deviations = np.zeros((n_estimates, len(shape.trainings or ()), shape.n_units))

    def add(self, task: Entrants, placement: Placement, estimates: Sequence[int]) -> None:
        """`estimates` says which of the group's each of the task's is."""
        (runs, units), columns = placement, np.asarray(estimates)
        places = columns[:, None], runs
        weights = task_weights(task.values.sum(axis=-1), task.n_cells, self._shape)
        _add_at(self._values, columns, runs, units, weights[..., None] * np.nan_to_num(task.values))
        alike = task.shares.shape[1] == 1 and (weights == weights[:, :1]).all()
        if alike and len(runs) == self._shape.n_runs and self._shares.shape[1] == 1:
            shares = weights[:, :1, None] * task.shares
            _add_at(self._shares, columns, np.arange(1), units, shares)
        else:
            if self._shares.shape[1] == 1:
                self._shares = self._shares.repeat(self._shape.n_runs, axis=1)
            _add_at(self._shares, columns, runs, units, weights[..., None] * task.shares)

        used, is_rate = weights > 0, (weights > 0) & self._shape.has_scenes
        self._pile.add(places, task.pile * is_rate, weights)
        self._widest_gap.add(places, task.widest_gap, weights)
        self._step[places] = np.minimum(self._step[places], np.where(used, task.step, np.inf))
        self._span[places] = np.maximum(self._span[places], task.span * is_rate)
        self._unseen[places] += weights**2 * task.unseen * is_rate
        self._per_cell[places] += weights**2 / np.maximum(task.n_cells, 1)
        self._freedoms.append(min(task.freedom, len(units)))
        self._is_jackknifed |= task.freedom < np.inf
        self._has_scenes |= task.has_scenes or len(self._freedoms) > 1
        if self._seeds and (seeds := task.seeds):
            deviations = weights[:, seeds.trainings.run, None] * seeds.deviations
            _add_at(self._deviations, columns, seeds.trainings.number, units, deviations)
            self._seeds.add(seeds, places, seeds.scores, weights)

    def result(self, fewest_tasks: int = 1) -> Entrants:
        """Each estimate is over the tasks that have it, if those are enough. Call this once."""
        n_tasks = self._pile.n_tasks
        scale = np.where(n_tasks >= fewest_tasks, 1 / self._pile.weight, 0.0)
        self._values *= scale[..., None]
        self._shares *= scale[:, : self._shares.shape[1], None]
        seeds = None
        if self._seeds:
            self._deviations *= self._seeds.scale[..., None]
            scores = self._seeds.scores(n_tasks)
            seeds = SeedParts(self._seeds.trainings, self._deviations, scores, self._seeds.overlaps)
        freedom = min(sum(self._freedoms), self._shape.n_units - 1)
        return Entrants(
            self._values,
            self._shares,
            n_cells=np.nan_to_num(self._pile.weight**2 / self._per_cell),  # Kish's effective number
            widest_gap=self._widest_gap.value,
            step=np.nan_to_num(self._step, posinf=0.0),
            span=self._span,
            pile=np.nan_to_num(self._pile.value),
            unseen=self._unseen * scale**2,
            freedom=freedom if self._is_jackknifed else np.inf,
            has_scenes=self._has_scenes,
            seeds=seeds,
        )


def _add_at(
    sums: np.ndarray, estimates: Any, rows: np.ndarray, units: np.ndarray, values: np.ndarray
) -> None:
    """Add (J, R, U) values at these places along each axis."""
    places = [np.arange(len(sums))[estimates], rows, units]
    # Tasks' places are nearly always consecutive, and slices are ten times as fast as lists.
    if all(len(along) and (np.diff(along) == 1).all() for along in places):
        sums[tuple(slice(along[0], along[-1] + 1) for along in places)] += values
    else:
        sums[np.ix_(*places)] += values
