"""The variables of `means`, for one task."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rpx_xr import diagnosis, statistics
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Output
from rpx_xr.cube.task_data import TaskData
from rpx_xr.inference.seeds import standard_deviation
from rpx_xr.inference.uncertainty import SeedErrors, Uncertainty
from rpx_xr.kernels.means import first_worst
from rpx_xr.kernels.parts import Parts
from rpx_xr.kernels.trainings import SeedParts
from rpx_xr.notes import Notes
from rpx_xr.statistics import Scale

Arrays = dict[str, np.ndarray]

BY_PHASE, OVERALL = ("phase", "metric"), ("metric",)
ESTIMATES = {
    "phase_mean": Output("mean of the phase's cells", BY_PHASE),
    "change": Output("the phase less the baseline, or their ratio for a log metric", BY_PHASE),
    "overall_mean": Output("mean of all cells", OVERALL),
    "overall_change": Output("mean change of the phases other than the baseline", OVERALL),
}
ENDS = {"": "{}", "_low": "lower limit of the {}", "_high": "upper limit of the {}"}
# The variable that holds each mean's standard deviation over seeds.
SEED_SD = {"phase_mean": "phase_seed_sd", "overall_mean": "seed_sd"}
OUTPUTS = {
    **{
        name + end: Output(wording.format(name if end else output.long_name), output.dims)
        for name, output in ESTIMATES.items()
        for end, wording in ENDS.items()
    },
    "phase_mean_se": Output("standard error of phase_mean, over scenes and seeds", BY_PHASE),
    "overall_mean_se": Output("standard error of overall_mean, over scenes and seeds", OVERALL),
    "phase_seed_sd": Output("standard deviation of the seeds' means in the phase", BY_PHASE),
    "seed_sd": Output("standard deviation of the seeds' overall means", OVERALL),
    "n_cells": Output("cells of the phase", BY_PHASE, 0),
    "cell_set": Output("a digest that is the same for runs with the same cells", BY_PHASE, ""),
    "paired": Output("whether the change is on the scenes that both phases have", BY_PHASE, False),
    "worst_phase": Output("phase with the worst mean, on the scenes that all have", OVERALL, ""),
    **N_SEEDS,
    **NOTES,
}


class Estimate(NamedTuple):
    """One of the `ESTIMATES` of one metric: (P, R) by phase, or (1, R) overall."""

    uncertainty: Uncertainty
    seeds: SeedParts | SeedErrors | None = None


def task_means(by: str | None, tails: np.ndarray, data: TaskData) -> Arrays:
    layout, by_metric = data.layout, []
    for metric in layout.metric.places:
        scale = statistics.named(statistics.MEAN, metric).scale(layout)
        estimates = estimates_of_metric(data, metric, by, Uncertainty.of)
        found = variables(estimates, tails, scale, layout.baseline_place) | cell_counts(
            data, metric
        )
        comparable = statistics.comparable_phase_means(data, metric).means
        found["cell_set"] = as_digests(found["cell_set"])
        found["worst_phase"] = worst_phase(comparable, layout.phase.names(), scale)
        by_metric.append(found)
    found = {
        name: np.stack([runs_first(name, each[name]) for each in by_metric], axis=-1)
        for name in by_metric[0]
    }
    notes = Notes(len(data))
    _explain(notes, data, found)
    notes.add(layout.splits_clusters(by), "tiers_ignore_clusters")
    return found | {"n_seeds": data.n_seeds} | notes.variables()


def estimates_of_metric(
    data: TaskData, metric: str, by: str | None, uncertainty: Callable[[Parts], Uncertainty]
) -> dict[str, Estimate]:
    """Each of the `ESTIMATES` that the task has."""
    layout, phases = data.layout, data.shared(statistics.phase_means, metric)
    units = layout.units(by)
    parts = phases.column_parts(units)
    found = dict.fromkeys(SEED_SD, Estimate(uncertainty(parts), parts.seeds))
    if len(layout.phase) > 1:
        parts = phases.average_parts(units)
        found["overall_mean"] = Estimate(uncertainty(parts), parts.seeds)
    if layout.baseline_place is not None:
        changes = data.shared(statistics.changes, metric)
        columns = uncertainty(changes.column_parts(units))
        found["change"] = Estimate(columns.combined(changes.as_changes))
        found["overall_change"] = Estimate(columns.combined(changes.as_average))
    return found


def variables(
    estimates: Mapping[str, Estimate], tails: np.ndarray, scale: Scale, baseline: int | None
) -> Arrays:
    """The estimates with their limits and errors, in the metric's own units."""
    found: Arrays = {}
    for name, (uncertainty, seeds) in estimates.items():
        located = np.array([uncertainty.value, *np.moveaxis(uncertainty.limits(tails), -1, 0)])
        if name == "change":
            # The baseline's own column holds its mean, and its change from itself is exactly 0.
            located[:, baseline] = 0 * uncertainty.value[baseline] + 0.0
        found |= dict(zip((name + end for end in ENDS), scale.reported(located), strict=True))
        if name in SEED_SD:
            found[f"{name}_se"] = scale.reported_error(located[0], uncertainty.standard_error)
            found[SEED_SD[name]] = np.full(uncertainty.value.shape, np.nan)
            if seeds is not None:
                scores = scale.reported(seeds.scores)
                found[SEED_SD[name]] = standard_deviation(scores, seeds.trainings)
    return found


def cell_counts(data: TaskData, metric: str) -> Arrays:
    """(P, R) how many cells there are, which they are, and whether a change is paired on them."""
    phases = data.shared(statistics.phase_means, metric)
    cell_set = np.broadcast_to(phases.counts @ data.layout.scene.hashes, phases.sizes.shape)
    found = {"n_cells": phases.sizes, "cell_set": cell_set.astype(int)}
    if data.layout.baseline_place is not None:
        changes = data.shared(statistics.changes, metric)
        found["paired"] = ~np.isnan(changes.changes) & ~np.asarray(changes.unpaired)
    return found


def as_digests(numbers: np.ndarray) -> np.ndarray:
    """In hexadecimal, with "" for no cells."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([f"{number:x}" if number else "" for number in distinct], dtype=object)[places]


def worst_phase(means: np.ndarray, phases: list[str], scale: Scale) -> np.ndarray:
    """(1, R) labels, from (P, R) means; "" for a run without any, or without a direction."""
    labels = np.array(phases, dtype=object)[first_worst(means, scale.direction)]
    return np.where(np.isnan(scale.direction * means).all(axis=0), "", labels)[None]


def runs_first(name: str, values: np.ndarray) -> np.ndarray:
    """A variable's (P or 1, R) values as (R, P) or (R,)."""
    return values.T if OUTPUTS[name].dims == BY_PHASE else values[0]


def _explain(notes: Notes, data: TaskData, found: Arrays) -> None:
    layout, has_cells = data.layout, found["n_cells"] > 0
    diagnosis.explain_left_out(notes, data)
    lacking = ~has_cells.any(axis=2) & layout.scored
    notes.add(
        lacking.any(axis=1), "lacks_phase", phases=lambda run: layout.phase.names(lacking[run])
    )
    if layout.baseline_place is None:
        notes.add(len(layout.phase) > 1, "no_baseline")
    else:
        without = np.any(has_cells, axis=1) & ~has_cells[:, layout.baseline_place]
        notes.add(
            without.any(axis=1),
            "lacks_baseline",
            metrics=lambda run: layout.metric.names(without[run]),
            baseline=layout.baseline_phase,
        )
        unpaired = np.any(~found["paired"] & ~np.isnan(found["change"]), axis=2)
        notes.add(
            unpaired.any(axis=1), "unpaired", phases=lambda run: layout.phase.names(unpaired[run])
        )
    for name in ESTIMATES.keys() & found.keys():
        unbounded = ~np.isnan(found[name]) & np.isnan(found[f"{name}_low"])
        notes.add(unbounded.reshape(len(data), -1).any(axis=1), "one_unit")
