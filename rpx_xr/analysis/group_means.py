"""The variables of `means`, for a group of tasks."""

import numpy as np

from rpx_xr import statistics
from rpx_xr.analysis.groups import Attendance, TaskGroup, group_obstacle
from rpx_xr.analysis.task_means import (
    BY_PHASE,
    ESTIMATES,
    OUTPUTS,
    Arrays,
    Estimate,
    as_digests,
    cell_counts,
    estimates_of_metric,
    runs_first,
    variables,
    worst_phase,
)
from rpx_xr.cube.task_data import TaskData
from rpx_xr.inference.groups import JoinedUncertainty, Placement, WeightedMean, task_weights
from rpx_xr.inference.uncertainty import Uncertainty
from rpx_xr.notes import Notes

# Each task's `cell_set` is folded into the group's with this multiplier and modulus, two primes.
MIXER, MODULUS = 1_000_003, 2**31 - 1


def group_means(by: str | None, tails: np.ndarray, group: TaskGroup) -> Arrays:
    group, notes, joined = group.by_unit(by), Notes(len(group)), []
    for name in dict.fromkeys(name for layout in group.layouts for name in layout.metric.places):
        if obstacle := group_obstacle(statistics.named(statistics.MEAN, name), group):
            notes.add(True, obstacle.code, **obstacle.arguments)
        else:
            joined.append(_JoinedMetric(group, name))
    if not joined:
        return notes.variables()

    attendance = Attendance(group)
    for member, data, placement in group:
        has_task = [metric.add(data, placement) for metric in joined]
        attendance.add(member, np.all(has_task, axis=0), data.n_seeds)
    attendance.explain(notes)

    found: Arrays = {}
    sizes = {"phase": len(group.phases), "metric": len(group.metrics)}
    for metric in joined:
        column, phases = (
            group.metrics.index(metric.name),
            list(map(group.phases.index, metric.phases)),
        )
        for name, values in metric.variables(tails, notes).items():
            output = OUTPUTS[name]
            if name not in found:
                shape = (len(group), *(sizes[dim] for dim in output.dims))
                found[name] = np.full(shape, output.fill, output.dtype)
            place = (phases, column) if output.dims == BY_PHASE else (column,)
            found[name][:, *place] = runs_first(name, values)
    return found | {"n_seeds": attendance.n_seeds} | notes.variables()


class _JoinedMetric:
    """One metric's estimates, added up over the tasks, in the phases that all of them have."""

    def __init__(self, group: TaskGroup, metric: str) -> None:
        self.name, self.phases, self._group = metric, group.in_every_task("phase"), group
        self._no_change = group_obstacle(statistics.named(statistics.CHANGE, metric), group)
        self._joined = {
            name: JoinedUncertainty(n_estimates, group.shape)
            for name, output in ESTIMATES.items()
            if (n_estimates := len(self.phases) if output.dims == BY_PHASE else 1)
            and not (self._no_change and "change" in name)
        }
        size = (len(self.phases), len(group))
        self._comparable = WeightedMean(*size)
        self._n_cells, self._cell_set, self._n_paired = np.zeros((3, *size), dtype=int)

    def add(self, data: TaskData, placement: Placement) -> np.ndarray:
        """Returns which of the task's runs have the metric."""
        layout, group = data.layout, self._group
        phases, runs = [layout.phase.places[phase] for phase in self.phases], placement.runs
        estimates = estimates_of_metric(data, self.name, group.by, Uncertainty.over_units)
        for name, total in self._joined.items():
            of_task = estimates[name].uncertainty
            of_task = of_task.select(phases) if ESTIMATES[name].dims == BY_PHASE else of_task
            total.add(of_task, placement)

        comparable = statistics.comparable_phase_means(data, self.name)
        means, sizes = comparable.means[phases], comparable.sizes[phases]
        self._comparable.add(np.s_[:, runs], means, task_weights(means, sizes, group.shape))
        counts = {name: values[phases] for name, values in cell_counts(data, self.name).items()}
        self._n_cells[:, runs] += counts["n_cells"]
        self._n_paired[:, runs] += counts.get("paired", False)
        self._cell_set[:, runs] = (self._cell_set[:, runs] * MIXER + counts["cell_set"]) % MODULUS
        return ~np.isnan(estimates["overall_mean"].uncertainty.value[0])

    def variables(self, tails: np.ndarray, notes: Notes) -> Arrays:
        n_tasks, layout = len(self._group.members), self._group.layouts[0]
        scale = statistics.named(statistics.MEAN, self.name).scale(layout)
        results = {name: total.result(n_tasks) for name, total in self._joined.items()}
        estimates = {name: Estimate(result, result.seeds) for name, result in results.items()}
        baseline = None if self._no_change else self.phases.index(layout.baseline_phase)
        found = variables(estimates, tails, scale, baseline)
        if self._no_change and len(self.phases) > 1:
            notes.add(True, self._no_change.code, **self._no_change.arguments)
        if not self.phases:
            return found

        has_phase, names = ~np.isnan(found["phase_mean"]), np.array(self.phases, dtype=object)
        has_mean = ~np.isnan(found["overall_mean"][0])
        lacks_some = has_mean & ~has_phase.all(axis=0)
        notes.add(lacks_some, "lacks_phase", phases=lambda run: names[~has_phase[:, run]])
        comparable = np.where(has_phase, self._comparable.value, np.nan)
        return found | {
            "n_cells": self._n_cells * has_phase,
            "cell_set": as_digests(self._cell_set * has_phase),
            "paired": (self._n_paired == n_tasks) & (baseline is not None),
            "worst_phase": worst_phase(comparable, self.phases, scale),
        }
