"""Single scenes: how runs score on them, and where one run fails."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.task_data import JEDI
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.report.figures.canvas import Canvas, colour_scale
from rpx_xr.report.figures.rows import TOP, Labels, Rows, chosen, runs_along, short_list
from rpx_xr.report.figures.text import short, shortened
from rpx_xr.report.results import Runs


class SceneScores(NamedTuple):
    values: np.ndarray  # (scene, phase), NaN where the run has no cell; logarithms if `is_log`
    scenes: np.ndarray
    phases: np.ndarray
    name: str
    statistic: str  # the mean of these values
    direction: float  # NaN where it is not known whether higher is better
    is_log: bool

    def reported(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values) if self.is_log else values

    def weakest_first(self) -> np.ndarray:
        """The scenes that have a cell: by their worst, then by their mean."""
        rows = np.flatnonzero(~np.isnan(self.values).all(axis=1))
        merits = -self.values[rows] if self.direction < 0 else self.values[rows]
        return rows[np.lexsort([np.nanmean(merits, axis=1), np.nanmin(merits, axis=1)])]


def scene_scores(
    cube: xr.DataArray, runs: Any, metric: str | None, floor: float | None
) -> Iterator[SceneScores]:
    """Each run's cells in a metric: by default JEDI, or without windows the task's first.

    `cube` is of one task, with any model that the values are relative to.
    """
    (swept,) = Sweep.of(cube, floor=floor).cubes
    boards = swept.boards()
    found = {place: (data, row) for places, data in boards for row, place in enumerate(places)}
    places = np.zeros(len(runs), dtype=int)
    for dim, size in swept.run_sizes.items():
        places = places * size + (cube.get_index(dim).get_indexer(runs[dim]) if size > 1 else 0)
    for data, row in (found[place] for place in places):
        layout, known = data.layout, data.layout.metric.names()
        if metric is not None:
            check_choice("metric", str(metric), known)
        name = str(metric or (JEDI if layout.has_windows and JEDI not in known else known[0]))
        place = layout.metric.places.get(name)
        with np.errstate(all="ignore"):
            values = data.batch(slice(row, row + 1)).measure(name)[:, 0].T
        kind = (1.0, False) if place is None else (layout.direction[place], layout.log[place])
        labels, title = (
            (layout.scene.labels, layout.phase.labels),
            "JEDI" if place is None else name,
        )
        yield SceneScores(values, *labels, title, f"mean[{name}]", *kind)


def phase_scores(runs: Runs) -> tuple[pd.DataFrame, str]:
    """A task's (run, phase) JEDI or first metric on Φ's scenes, with its name; else it is empty."""
    results, rules, spec = runs.results, runs.rules, runs.rules.first_metric
    phases, metrics = (results.summary.labels(dim).astype(str) for dim in ("phase", "metric"))
    if "metric_mean" in results.summary and rules.has_windows:
        return pd.DataFrame(runs.of("summary", "jedi_phase", "phase"), columns=phases), "JEDI"
    if "metric_mean" in results.summary and rules.metrics and not (spec.log or rules.relative_to):
        means = runs.of("summary", "metric_mean", "metric", "phase")
        return pd.DataFrame(means[:, metrics.tolist().index(spec.name)], columns=phases), spec.name
    if runs.cube is None:  # which is needed, since `metric_mean` is of the values as read
        return pd.DataFrame(index=range(len(runs))), ""
    cells = (
        pd.DataFrame(own.values, columns=own.phases.astype(str)).dropna(axis=1, how="all").dropna()
        for own in scene_scores(runs.cube, runs, spec.name, None)
    )
    return pd.DataFrame([each.mean() for each in cells]), spec.name


def scene_map(
    results: object,
    *,
    model: Labels = None,
    task: Labels = None,
    metric: str | None = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw one run's score in each scene and phase, with the weakest scene first. Dark is bad.

    Parameters
    ----------
    results : DataTree, DataArray or Tasks
        From `analyze`, or a cube.
    model, task : label, optional
        They pick the run. Either can be left out where there is only one.
    metric : str, optional
        By default JEDI, or without windows the first metric.
    top : int or None
        The most scenes to show, or None for all.
    ax : Axes, optional
        As in `leaderboard`.

    Returns
    -------
    Axes
        Scenes are in the order of their worst phase, and then of their mean.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(rng=0))
    >>> len(rx.plot.scene_map(cube, model="model-01", top=12).get_yticks())
    12
    """
    if top is not None:
        check_count("top", top, 1)
    if isinstance(results, xr.DataArray | Tasks):
        tasks = Tasks.of(results)
        dims = [str(dim) for dim in tasks.cubes[0].dims if dim not in CORE]
        every = pd.concat([runs_along(cube, dims) for cube in tasks.cubes])
        run = Rows(chosen(every, {"model": model, "task": task}), dims)
        cube, floor = tasks[run.tasks[0]], None
    else:
        run = Rows.of(results, task, model)
        cube, floor = run.runs.cube, run.runs.rules.floor
        if cube is None:
            raise RpxError("scene_map needs the scenes' values. Pass a cube or an analyze tree.")
    if len(run.runs) > 1:
        varying = (dim for dim in run.dims if run.runs[dim].nunique() > 1)
        choices = "; ".join(f"{dim}: {short_list(run.runs[dim])}" for dim in varying)
        raise RpxError(
            f"scene_map shows one run, and {len(run.runs):,} match. Choose with model= and task=, "
            f"or with sel for other dimensions ({choices})."
        )
    (scores,), canvas = scene_scores(cube, run.runs, metric, floor), Canvas(ax)
    canvas.notes.append(f"Run: {run.names(200)[0]}.")
    run.introduce(canvas)
    if not len(order := scores.weakest_first()):
        return canvas.nothing(f"The run has no {short(scores.name)} in any scene.")
    every, shown = scores.reported(scores.values), order[:top]
    y, phases = canvas.rows(shortened(scores.scenes[shown], 110)), shortened(scores.phases, 70)
    scale = colour_scale(every, log=scores.is_log, fence=np.inf if scores.name == "JEDI" else 3)
    colours, worst = ("viridis_r", "highest") if scores.direction < 0 else ("viridis", "lowest")
    canvas.cells(every[shown], y, phases, short(scores.name), colours, scale, numbered=False)
    if len(shown) < len(order):
        canvas.notes.append(f"Showing {len(shown):,} of {len(order):,} scenes.")
    canvas.notes.append(f"Scenes go by their {worst} cell, and then by their mean.")
    canvas.notes += ["Hatched: no records."] if np.isnan(every[shown]).any() else []
    return canvas.finish("Phase")
