"""One task's new runs beside their old ones, on the cells that both have."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr import statistics
from rpx_xr.cube.layout import Axis, Layout
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.task_data import SeedCells, TaskData
from rpx_xr.errors import RpxError
from rpx_xr.inference.entrants import Entrants
from rpx_xr.kernels.means import MeanTerms
from rpx_xr.kernels.ranges import grid_step
from rpx_xr.kernels.runs import SINGLE_PRECISION
from rpx_xr.kernels.trainings import Trainings
from rpx_xr.notes import Note

# Scores that were printed with this many decimals may be the others, rounded. With fewer, 0.25
# beside 0.254 is as likely a real change; with more, single precision covers it.
PRINTED_DECIMALS = range(3, 10)


class Loss(NamedTuple):
    """One of the means that a check tests."""

    metric: str
    phase: str  # "" for all phases
    direction: float
    log: bool
    relative_to: str

    @property
    def name(self) -> str:
        if not self.phase:
            return statistics.named(statistics.MEAN, self.metric).name
        return statistics.named(statistics.PHASE_MEAN, self.metric, self.phase).name


@dataclass(frozen=True, eq=False)
class MatchedRuns:
    """R pairs of runs. Arrays of 2R hold the new runs, and then their old ones."""

    layout: Layout  # the old task's
    models: np.ndarray  # (R,) each pair's place among the new models
    counterparts: np.ndarray  # (R,) and among the old task's, which several pairs may share
    scaled: TaskData  # 2R runs, divided and logged, with NaN unless both sides have the cell
    missing: np.ndarray  # (R, N, P, K) cells of the old run that the new one lacks
    entered: np.ndarray  # (R, N, P, K) cells of the old run that the new one has
    new_metrics: list[list[str]]  # those that each old run lacks

    @classmethod
    def of(
        cls,
        new: TaskData | None,
        old: TaskData,
        models: np.ndarray,
        new_runs: np.ndarray,
        old_runs: np.ndarray,
    ) -> Self:
        """Of the pairs at these places on two boards. A new place is −1 where there is no run."""
        old = old.only(old_runs)
        aligned, new_metrics = _on_old_labels(new, old, new_runs)
        layout, has, had = aligned.layout, ~np.isnan(aligned.cells), ~np.isnan(old.cells)
        shared = has & had
        for metric in layout.metric.names(shared.any(axis=(0, 1, 2)) & np.isnan(layout.direction)):
            raise RpxError(Note.of("no_direction", statistic="The check", metric=metric).text)
        missing = had & ~has | _lost_by_a_seed(aligned, old)
        return cls(
            layout, models, old_runs, _scaled(aligned, old, shared), missing, shared, new_metrics
        )

    def __len__(self) -> int:
        return len(self.models)

    def only(self, pairs: np.ndarray) -> "MatchedRuns":
        if len(pairs) == len(self):
            return self
        return replace(
            self,
            models=self.models[pairs],
            counterparts=self.counterparts[pairs],
            scaled=self.scaled.only(np.concatenate([pairs, pairs + len(self)])),
            missing=self.missing[pairs],
            entered=self.entered[pairs],
            new_metrics=[self.new_metrics[pair] for pair in pairs],
        )

    @cached_property
    def losses(self) -> list[Loss]:
        """Each metric over all phases, and then in each phase if there are several."""
        layout = self.layout
        phases = ["", *layout.phase.names()] if len(layout.phase) > 1 else [""]
        return [
            Loss(metric, phase, float(layout.direction[k]), bool(layout.log[k]), layout.relative_to)
            for metric, k in layout.metric.places.items()
            for phase in phases
        ]

    def by_loss(self, cells: np.ndarray) -> np.ndarray:
        """(H, R, N) the sum of each loss's (R, N, P, K) values in each scene."""
        phases = cells.transpose(3, 2, 0, 1)
        if phases.shape[1] > 1:
            phases = np.concatenate([phases.sum(axis=1, keepdims=True), phases], axis=1)
        return phases.reshape(-1, *phases.shape[2:])

    @property
    def n_shared_scenes(self) -> np.ndarray:
        return np.sum(self.entered.any(axis=(2, 3)), axis=1)

    @property
    def is_first_of_its_counterpart(self) -> np.ndarray:
        """(2R,) False for each further copy of an old run."""
        firsts = np.unique(self.counterparts, return_index=True)[1]
        return np.concatenate([np.ones(len(self), bool), np.isin(np.arange(len(self)), firsts)])

    def entrants(self, by: str | None) -> Entrants:
        """(H, 2R) the means behind the `losses`."""
        data, units, columns = self.scaled.only(slice(None)), self.layout.units(by), []
        for metric, place in self.layout.metric.places.items():
            phases: MeanTerms = statistics.phase_means(data, metric)
            is_ratio = self.layout.log[place] or self.layout.relative_to
            step = 0.0 if is_ratio else grid_step(phases.totals)
            all_terms = [phases.pooled(), phases] if len(self.layout.phase) > 1 else [phases]
            columns += [Entrants.of(terms.column_parts(units), step) for terms in all_terms]
        return replace(Entrants.concatenate(columns), in_pool=self.is_first_of_its_counterpart)


def _on_old_labels(
    new: TaskData | None, old: TaskData, runs: np.ndarray
) -> tuple[TaskData, list[list[str]]]:
    """The new runs on the old ones' scenes, phases and metrics, and the metrics that those lack."""
    if new is None:
        return TaskData(old.layout, np.full_like(old.cells, np.nan)), [[] for _ in runs]
    new, is_absent = new.only(np.maximum(runs, 0)), runs < 0
    places = [_places(getattr(old.layout, dim), getattr(new.layout, dim)) for dim in CORE]

    def moved(cells: np.ndarray, absent: np.ndarray) -> np.ndarray:
        for axis, along in enumerate(places, 1):
            if not np.array_equal(along, np.arange(cells.shape[axis])):
                cells = cells.take(along, axis)
                cells[(slice(None),) * axis + (along < 0,)] = np.nan
        cells[absent] = np.nan  # `only` has made a copy
        return cells

    in_new, in_old = (~np.isnan(side.cells).all(axis=(1, 2)) for side in (new, old))
    new_metrics = [
        [name for name in new.layout.metric.names(has) if name not in old.layout.metric.names(had)]
        for has, had in zip(in_new & ~is_absent[:, None], in_old, strict=True)
    ]
    seeds = new.seeds and new.seeds._replace(
        cells=moved(new.seeds.cells, is_absent[new.seeds.trainings.run])
    )
    extremes = None
    if new.extremes is not None:
        extremes = np.where(places[2] < 0, np.nan, new.extremes[..., places[2]])
    layout = _completed_by(old.layout, new.layout, places[0], places[2])
    return TaskData(
        layout, moved(new.cells, is_absent), seeds=seeds, extremes=extremes
    ), new_metrics


def _places(old: Axis, new: Axis) -> np.ndarray:
    """Where each old label is among the new ones, or −1."""
    return np.array([new.places.get(label, -1) for label in old.places])


def _completed_by(old: Layout, new: Layout, scenes: np.ndarray, metrics: np.ndarray) -> Layout:
    """The old layout, with what only the new one says. The places are of old labels in it."""
    direction = np.where(metrics >= 0, new.direction[metrics], np.nan)
    for metric in old.metric.names(direction == -old.direction):
        raise RpxError(
            f"The new and the old runs give {metric!r} opposite directions. Read both with the "
            "same protocol."
        )
    if old.clusters is None and new.clusters is not None:
        codes = np.where(scenes >= 0, new.clusters[scenes], -1)
        labels = np.where(scenes >= 0, new.cluster_labels[scenes], "")
        old = replace(old, clusters=np.unique(codes, return_inverse=True)[1], cluster_labels=labels)
    direction = np.where(np.isnan(old.direction), direction, old.direction)
    return replace(old, direction=direction, log=old.log | ((metrics >= 0) & new.log[metrics]))


def _lost_by_a_seed(new: TaskData, old: TaskData) -> np.ndarray | bool:
    """(R, N, P, K) cells that a new seed lacks, where every old seed has all its run's cells.

    The other seeds would fill such a gap, so that losing a seed's bad cells could pass the check.
    """
    if new.seeds is None:
        return False

    def gaps(data: TaskData) -> np.ndarray:
        if data.seeds is None:
            return np.zeros(data.cells.shape, dtype=bool)
        lacking = data.seeds.trainings.sum(np.isnan(data.seeds.cells), axis=0) > 0
        return lacking & ~np.isnan(old.cells)

    return gaps(new) & ~gaps(old).any(axis=(1, 2, 3), keepdims=True)


def _scaled(new: TaskData, old: TaskData, shared: np.ndarray) -> TaskData:
    """Both sides on their shared cells, as the values that the tests take."""
    layout, n_pairs = new.layout, len(new)
    single = Trainings(np.arange(n_pairs), np.zeros(n_pairs, dtype=int))
    sides = [side.trainings or single for side in (new, old)]
    counts, numbers = [side.counts for side in sides], [side.number for side in sides]
    run = np.repeat(np.arange(2 * n_pairs), np.concatenate(counts))
    trainings, pair = Trainings(run, np.concatenate(numbers)), run % n_pairs
    rows = np.concatenate([side.trained.cells for side in (new, old)])
    if not shared.all():
        np.copyto(rows, np.nan, where=~shared[pair])

    # The old board's divisor serves both sides, so that a rerun of it moves no other model. Where
    # it lacks a cell, the old run's own value stands in, or that cell would go unchecked.
    if old.reference is not None:
        gaps = np.isnan(old.reference)
        rows = TaskData(
            replace(layout, log=layout.log & False), rows, np.where(gaps, 1, old.reference)
        ).scaled
        rows = rows / np.where(gaps & (old.cells > 0), old.cells, 1)[pair]
    rows = TaskData(layout, rows).scaled

    has_seeds = len(run) > 2 * n_pairs
    means = trainings.mean(rows, axis=0) if has_seeds else rows
    is_rounding = _differ_by_rounding(new.cells, old.cells)
    if is_rounding.any():
        shift = np.where(is_rounding, means[n_pairs:] - means[:n_pairs], 0.0)
        rows[run < n_pairs] += shift[pair[run < n_pairs]]
        means = trainings.mean(rows, axis=0) if has_seeds else rows

    # A ratio or a logarithm has no range.
    ends = [side.extremes for side in (new, old) if side.extremes is not None]
    extremes = np.stack([np.fmin.reduce(ends)[:, 0], np.fmax.reduce(ends)[:, 1]], axis=1)
    extremes[..., layout.log | bool(layout.relative_to)] = np.nan
    return TaskData(
        replace(layout, log=layout.log & False, relative_to=""),
        means,
        seeds=SeedCells(trainings, rows) if has_seeds else None,
        extremes=np.concatenate([extremes, extremes]),
    )


def _differ_by_rounding(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Of (R, N, P, K) cells: those that are not equal, but are one score stored in two ways.

    Rounding errors of repeated scores all go one way, so a test would take them for a loss. A cell
    may have passed through single precision. Or all of a run's scores may have been printed with a
    few decimals.
    """
    gap = np.abs(new - old)
    is_rounding = gap <= SINGLE_PRECISION * np.abs(old)
    largest = np.fmax.reduce(np.where(is_rounding, 0, gap), axis=(1, 2))
    for run, metric in np.argwhere((largest > 0) & (largest <= 0.5 * 10.0 ** -PRINTED_DECIMALS[0])):
        cells: Any = np.s_[run, ..., metric]
        for exact, printed in ((new[cells], old[cells]), (old[cells], new[cells])):
            errors = [np.abs(exact.round(decimals) - printed) for decimals in PRINTED_DECIMALS]
            if not (np.min(errors, axis=0) > SINGLE_PRECISION * np.abs(printed)).any():
                is_rounding[cells] = True
    return is_rounding & (gap > 0)
