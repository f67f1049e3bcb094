"""Why a run's statistic is unavailable. Every analysis gives the same reasons."""

import numpy as np

from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import TaskData
from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.kernels.guards import DIVERGED, Fit, Status, distance, scenes_causing_collinearity
from rpx_xr.notes import Notes


def pooled_fit(data: TaskData) -> Fit:
    return Fit.of(data.runs, data.layout.condition_limit)


def rank_fit(data: TaskData) -> Fit:
    return Fit.of(data.runs.ranked(data.phi_values), data.layout.condition_limit)


def explain_left_out(notes: Notes, data: TaskData) -> None:
    """The cells that a run has and that Φ and the means cannot use."""
    if data.reference is not None:
        lost = np.count_nonzero(np.isnan(data.reference) & ~np.isnan(data.cells), axis=(1, 2, 3))
        model = data.layout.relative_to
        notes.add(lost > 0, "no_reference_cell", n=lost.__getitem__, model=model)


def _explain_no_scenes(notes: Notes, layout: Layout, cells: np.ndarray, kept: np.ndarray) -> None:
    """Why runs have no complete scene: a whole phase or metric is missing, or gaps add up."""
    runs = ~kept.any(axis=-1)
    if not runs.any():
        return
    empty, phases = np.isnan(cells[:, :, layout.scored]), layout.scored_phase
    for dimension, axis, others in (("phase", phases, (1, 3)), ("metric", layout.metric, (1, 2))):
        lacking = empty.all(axis=others)
        names = [axis.names(each) for each in lacking]
        notes.add(
            runs & lacking.any(axis=1), "no_values", dimension=dimension, labels=names.__getitem__
        )
        runs = runs & ~lacking.any(axis=1)
    gaps = (empty.any(axis=3) & ~empty.all(axis=(2, 3))[..., None]).any(axis=1)
    notes.add(runs, "no_complete_scene", phases=lambda run: phases.names(gaps[run]))


def explain_windows(notes: Notes, data: TaskData, values: np.ndarray) -> None:
    """Why trainings' (P, K, T, N) values have no JEDI."""
    windows, metric = data.layout.windows, data.layout.metric
    unbounded = np.isnan(windows.best)
    notes.add(unbounded.any(), "no_window", metrics=metric.names(unbounded))
    notes.add(not windows.weight.any(), "no_weight")
    wrong = np.any(data.wrong_unit(values), axis=-1)
    notes.add(wrong.any(axis=0), "wrong_unit", metrics=lambda run: metric.names(wrong[:, run]))


def explain_jedi(notes: Notes, data: TaskData) -> None:
    _explain_no_scenes(notes, data.layout, data.cells, data.kept_as_read)
    explain_windows(notes, data, data.trained_complete)


def explain_phi(notes: Notes, data: TaskData) -> None:
    """Why runs have no Φ, and the warnings for those that have one."""
    _explain_no_scenes(notes, data.layout, data.scaled, data.kept)
    if len(data.layout.scored_phase) < 2:
        notes.add(True, "too_few_phases")
        return
    fit, runs, metric = data.shared(pooled_fit), data.runs, data.layout.metric
    status, n, n_used = fit.status[:, 0], runs.n, runs.varies.sum(axis=0)
    notes.add(
        (status == Status.too_few_scenes) & (n > 0),
        "too_few_scenes",
        needed=lambda run: max(n_used[run], 1) + 1,
        n=n.__getitem__,
    )
    flat, between = status == Status.no_variation, runs.only_between
    notes.add(flat & (n_used == 0), "all_constant")
    notes.add(
        flat & (n_used > 0), "no_scene_variation", metrics=lambda run: metric.names(between[:, run])
    )
    notes.add(
        (n_used > 0) & (n_used < len(metric)),
        "constant_metric",
        metrics=lambda run: metric.names(~runs.varies[:, run]),
    )
    _explain_collinearity(notes, data, fit)


def _explain_collinearity(notes: Notes, data: TaskData, fit: Fit) -> None:
    """Note the runs above the warning or the limit, with the metrics and scenes that cause it."""
    layout, condition = data.layout, fit.condition[:, 0]
    refused = fit.status[:, 0] == Status.collinear
    warned = fit.ok[:, 0] & (condition > layout.condition_warning)
    if len(layout.metric) < 2 or not (refused | warned).any():
        return
    first, second, correlation = (each[:, 0] for each in fit.closest_pair())
    within = fit.variances[..., 0]
    # The condition number is also large where one metric hardly varies within phases. That metric
    # is named if the variances account for over half of it, on the log scale.
    has_steady_metric = within.max(axis=0) / within.min(axis=0) > np.sqrt(condition)

    def steady_metric(run: int) -> list[str]:
        return layout.metric.names(within[:, run].argmin()) if has_steady_metric[run] else []

    evidence = {
        "condition": condition.__getitem__,
        "first": lambda run: layout.metric.names(first[run])[0],
        "second": lambda run: layout.metric.names(second[run])[0],
        "r": correlation.__getitem__,
        "steady": steady_metric,
    }
    notes.add(warned, "nearly_collinear", **evidence)
    if refused.any():
        scenes = np.zeros_like(data.kept)
        scenes[refused] = data.in_any_seed(
            scenes_causing_collinearity(fit.runs.values[:, :, refused], fit.limit)
        )
        evidence["scenes"] = lambda run: layout.scene.names(scenes[run])
        notes.add(refused, "collinear", limit=fit.limit, **evidence)


def scene_distance(data: TaskData) -> np.ndarray:
    """(R, N) each scene's `distance` from its run's medians, in the seed where that is largest."""
    return np.fmax.reduce(distance(data.runs).reshape(len(data), data.most_seeds, -1), axis=1)


def explain_diverged(notes: Notes, data: TaskData, distances: np.ndarray) -> None:
    """Name the diverged scenes, farthest first, from each scene's (R, N) `distance`."""
    n_diverged = (distances > DIVERGED).sum(axis=-1)
    notes.add(
        n_diverged > 0,
        "diverged",
        scenes=lambda run: data.layout.scene.names(np.argsort(-distances[run])[: n_diverged[run]]),
    )


def explain_units(
    notes: Notes, data: TaskData, runs: np.ndarray, n_units: np.ndarray, by: str | None
) -> None:
    """Where the intervals of `runs`, from their (R,) units, are less sure than they look."""
    layout = data.layout
    split = layout.splits_clusters(by)
    unit = "scene" if split or layout.test_clusters(by) is None else "cluster"
    notes.add(runs & (n_units < FEW_UNITS), "few_units", n=lambda run: int(n_units[run]), unit=unit)
    notes.add(runs & split, "tiers_ignore_clusters")
