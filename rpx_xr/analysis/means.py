"""Each phase's mean and its change from the baseline, in the metric's own units."""

from functools import partial

import numpy as np
import xarray as xr

from rpx_xr import diagnosis, statistics
from rpx_xr.analysis.apply import NOTES, Analysis, Output, apply, in_batches
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_fraction
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.intervals import tail_shares
from rpx_xr.notes import Notes

BY_PHASE, OVERALL = ("phase", "metric"), ("metric",)
ESTIMATES = {
    "phase_mean": Output("mean of the phase's cells", BY_PHASE),
    "change": Output("the phase less the baseline, or their ratio for a log metric", BY_PHASE),
    "overall_mean": Output("mean of all cells", OVERALL),
    "overall_change": Output("mean change of the phases other than the baseline", OVERALL),
}
ENDS = {"": "{}", "_low": "lower limit of the {}", "_high": "upper limit of the {}"}
OUTPUTS = {
    **{
        name + end: Output(wording.format(name if end else out.long_name), out.dims)
        for name, out in ESTIMATES.items()
        for end, wording in ENDS.items()
    },
    "n_cells": Output("cells of the phase", BY_PHASE, 0),
    "paired": Output("whether the change is on the scenes that both phases have", BY_PHASE, False),
    "worst_phase": Output("phase with the worst mean", OVERALL, ""),
    **NOTES,
}


def means(
    cube: Cubes,
    *,
    baseline: str | None = None,
    by: str | None = None,
    confidence_level: float = 0.95,
) -> xr.Dataset:
    """How good each run is in each phase, and how much it loses, on every cell that it has.

    No window, complete scene or second phase is needed. A change is the mean of
    ``x[phase] − x[baseline]`` over the scenes that have both, if those are at least half of the
    smaller phase's, and otherwise the difference of the two means.

    The limits are ``estimate ± t · se``, with the jackknife's standard error over units. Where
    every cell is 0 or 1 (or 0 or 100), a mean takes Wilson's interval, and a change Agresti and
    Min's. For a `log` metric, means are geometric and changes are ratios.

    Parameters
    ----------
    cube
        As for `summarize`.
    baseline
        The phase that changes are from. The default is the protocol's, else "clean" if the task
        has it. Without one there is no change.
    by
        The unit: "scene", scenes within each "tier", or "cluster". The default is clusters where a
        task has them.
    confidence_level
        Of each two-sided interval.

    Returns
    -------
    xarray.Dataset
        `phase_mean` and `change` along `phase` and `metric`, and `overall_mean` and
        `overall_change` along `metric`, each with its `_low` and `_high` limit. Also `n_cells`,
        whether a change is `paired`, each metric's `worst_phase`, `notes` and `note_codes`.

    References
    ----------
    Wilson (1927), Probable inference, the law of succession, and statistical inference.
    JASA 22, 209–212.
    Agresti and Min (2005), Simple improved confidence intervals for comparing matched
    proportions. Statistics in Medicine 24, 729–740.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> records = {"scene": [1, 2, 1, 2], "phase": ["en", "en", "sw", "sw"], "f1": [9, 7, 5, 4]}
    >>> found = rx.means(rx.from_records(records, maximize=["f1"]), baseline="en").squeeze()
    >>> found.phase_mean.values.tolist(), found.overall_change.item()
    ([8.0, 4.5], -3.5)
    """
    check_fraction("confidence_level", confidence_level)
    sweep = Sweep.of(cube, baseline=baseline)
    sweep.check_by(by)
    kernel = partial(in_batches, partial(_means, by, tail_shares(float(confidence_level))))
    options = {"by": sweep.applied(by), "confidence_level": confidence_level}
    coords = {
        "baseline": sweep.by_task(lambda layout: layout.baseline_phase),
        "relative_to": sweep.by_task(lambda layout: layout.relative_to),
    }
    return apply(sweep, Analysis("Averaging", kernel, OUTPUTS, {}, options, coords, passes=100))


def _means(by: str | None, tails: np.ndarray, data: TaskData) -> dict[str, np.ndarray]:
    layout, units, notes = data.layout, data.layout.units(by), Notes(len(data))
    each = [_of_metric(data, metric, units, tails) for metric in layout.metric.places]
    found = {name: np.stack([own[name].T for own in each], axis=-1) for name in each[0]}

    diagnosis.explain_left_out(notes, data)
    there = found["n_cells"] > 0
    lacking = ~there.any(axis=2) & layout.scored
    notes.add(
        lacking.any(axis=1), "lacks_phase", phases=lambda run: layout.phase.names(lacking[run])
    )
    if layout.baseline_place is None:
        notes.add(len(layout.phase) > 1, "no_baseline")
    else:
        without = there.any(axis=1) & ~there[:, layout.baseline_place]
        notes.add(
            without.any(axis=1),
            "lacks_baseline",
            metrics=lambda run: layout.metric.names(without[run]),
            baseline=layout.baseline_phase,
        )
        unpaired = (~found["paired"] & ~np.isnan(found["change"])).any(axis=2)
        notes.add(
            unpaired.any(axis=1), "unpaired", phases=lambda run: layout.phase.names(unpaired[run])
        )
    for name in ESTIMATES.keys() & found.keys():
        alone = ~np.isnan(found[name]) & np.isnan(found[f"{name}_low"])
        notes.add(alone.reshape(len(data), -1).any(axis=1), "one_unit")
    notes.add(layout.splits_clusters(by), "tiers_ignore_clusters")
    return found | notes.variables()


def _of_metric(
    data: TaskData, metric: str, units: Units, tails: np.ndarray
) -> dict[str, np.ndarray]:
    """Arrays of (P, R) or (R,)."""
    layout = data.layout
    scale = statistics.named(statistics.MEAN, metric).scale(layout)
    phases = data.shared(statistics.phase_means, metric)
    overall = phases.pooled()
    estimates = {
        "phase_mean": (phases.means, phases.column_limits(units, tails)),
        "overall_mean": (overall.means[0], overall.column_limits(units, tails)[0]),
    }
    found = {"n_cells": phases.sizes}
    if layout.baseline_place is not None:
        changes = statistics.changes(data, metric)
        errors = changes.estimates(units)
        estimates["change"] = changes.changes, changes.change_limits(errors, tails)
        estimates["overall_change"] = changes.average, changes.average_limits(errors, tails)
        found["paired"] = ~np.isnan(changes.changes) & ~np.asarray(changes.unpaired)
    for name, (values, limits) in estimates.items():
        for end, own in zip(ENDS, (values, limits[..., 0], limits[..., 1]), strict=True):
            found[name + end] = scale.reported(own)
    labels = np.array(layout.phase.names(), dtype=object)
    has_worst = phases.sizes.any(axis=0) & ~np.isnan(phases.direction)
    return found | {"worst_phase": np.where(has_worst, labels[phases.worst_column], "")}
