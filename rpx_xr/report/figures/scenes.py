"""Single scenes: how runs score on them, and where one run fails."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.recorded import recorded_protocol
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.task_data import JEDI
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import Canvas
from rpx_xr.report.figures.maps import SEQUENTIAL, HeatMap
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows, chosen, runs_along
from rpx_xr.report.figures.scales import colour_scale
from rpx_xr.report.figures.text import short_list, shortened
from rpx_xr.report.figures.wording import axis_note, column_name
from rpx_xr.report.labels import numbers_in, numeric_order
from rpx_xr.report.runs import Runs

# Tukey's fence for far outliers. Single cells have more of them than means do.
CELL_FENCE = 3


class SceneScores(NamedTuple):
    """One run's cells in one metric."""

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

    `cube` is of one task, with any model that the values are relative to. Seeds are averaged.
    """
    (swept,) = Sweep.of(cube, floor=floor).cubes
    # The sweep numbers the runs in the order of its dimensions, and hands them out in boards.
    boards = swept.boards()
    by_place = {place: (data, row) for places, data in boards for row, place in enumerate(places)}
    places = np.zeros(len(runs), dtype=int)
    for dim, size in swept.run_sizes.items():
        labels = cube.get_index(dim).unique()  # a model may have a row for each of its seeds
        places = places * size + (labels.get_indexer(runs[dim]) if size > 1 else 0)
    for data, row in (by_place[place] for place in places):
        layout, known = data.layout, data.layout.metric.names()
        if metric is not None:
            check_choice("metric", str(metric), known)
        name = str(metric or (JEDI if layout.has_windows and JEDI not in known else known[0]))
        place = layout.metric.places.get(name)
        with np.errstate(all="ignore"):
            values = data.batch(slice(row, row + 1)).measure(name)[:, 0].T
        axes, statistic = (layout.scene.labels, layout.phase.labels), f"mean[{name}]"
        if place is None:
            yield SceneScores(values, *axes, "JEDI", statistic, 1.0, False)
        else:
            direction, is_log = layout.direction[place], layout.log[place]
            yield SceneScores(values, *axes, name, statistic, direction, is_log)


def phase_scores(runs: Runs) -> tuple[pd.DataFrame, str]:
    """A task's (run, phase) JEDI or first metric on Φ's scenes, and its name.

    Both are empty if the results cannot give them.
    """
    results, rules, spec = runs.results, runs.rules, runs.rules.first_metric
    phases, metrics = (results.summary.labels(dim).astype(str) for dim in ("phase", "metric"))
    if "metric_mean" in results.summary and rules.has_windows:
        return pd.DataFrame(runs.variable("summary", "jedi_phase", "phase"), columns=phases), "JEDI"
    if "metric_mean" in results.summary and rules.metrics and not (spec.log or rules.relative_to):
        place = metrics.tolist().index(spec.name)
        of_metric = runs.variable("summary", "metric_mean", "metric", "phase")[:, place]
        return pd.DataFrame(of_metric, columns=phases), spec.name
    # `metric_mean` is of the values as read, so logarithms and ratios need the cells.
    if runs.cube is None:
        return pd.DataFrame(index=range(len(runs))), ""
    means = []
    for run in scene_scores(runs.cube, runs, spec.name, None):
        cells = pd.DataFrame(run.values, columns=run.phases.astype(str))
        means.append(cells.dropna(axis=1, how="all").dropna().mean())
    return pd.DataFrame(means), spec.name


def scene_map(
    results: object,
    *,
    model: Labels = None,
    task: Labels = None,
    metric: str | None = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one run's score in each scene and phase, for its weakest scenes. Dark is bad.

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
    names, percent, digits, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        Scenes are in the order of their worst phase, and then of their mean. If their labels are
        numbers, the weakest are shown in numeric order.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(rng=0))
    >>> len(rx.plot.scene_map(cube, model="model-01", top=12).get_yticks())
    12
    """
    if top is not None:
        check_count("top", top, 1)
    run, cube, floor = _one_run(results, model, task, Appearance.of(names, percent, digits))
    (scores,), canvas = scene_scores(cube, run.runs, metric, floor), Canvas(ax)
    canvas.footnotes.append(f"Run: {run.names()[0]}.")
    run.introduce(canvas)
    if (n_seeds := _n_seeds(run, cube)) > 1:
        canvas.footnotes.append(f"A cell is the mean of up to {n_seeds:,} seeds.")
    weakest, name = scores.weakest_first(), run.label(scores.name)
    if not len(weakest):
        return canvas.nothing(f"The run has no {name} in any scene.")

    shown, worst = weakest[:top], "highest" if scores.direction < 0 else "lowest"
    numbers = numbers_in(scores.scenes[shown])
    if len(shown) < len(weakest):
        canvas.footnotes.append(f"Showing the weakest {len(shown):,} of {len(weakest):,} scenes.")
    if np.isnan(numbers).any():
        canvas.footnotes.append(f"Scenes go by their {worst} cell, and then by their mean.")
    else:
        shown = shown[np.argsort(numbers, kind="stable")]
    factor = _factor(run, cube, scores)
    phases = numeric_order(scores.phases.tolist())
    cells, protocol = (
        factor * scores.reported(scores.values[:, phases]),
        recorded_protocol(cube.attrs),
    )
    y = canvas.rows(shortened(scores.scenes[shown], canvas.name_length))
    canvas.label_y(column_name(protocol, "scene"))
    HeatMap(
        cells[shown],
        shortened(map(run.appearance.label, scores.phases[phases]), canvas.name_length),
        name + axis_note(factor),
        f"{SEQUENTIAL}_r" if scores.direction < 0 else SEQUENTIAL,
        colour_scale(cells, log=scores.is_log, fence=np.inf if name == "JEDI" else CELL_FENCE),
    ).draw(canvas, y)
    if np.isnan(cells[shown]).any():
        canvas.footnotes.append("Hatched: no records.")
    return canvas.finish(column_name(protocol, "phase") or "Phase")


def _one_run(
    results: object, model: Labels, task: Labels, appearance: Appearance
) -> tuple[Rows, xr.DataArray, float | None]:
    """The chosen run, its task's cube, and JEDI's floor if the analysis had one of its own."""
    if isinstance(results, xr.DataArray | Tasks):
        tasks = Tasks.of(results)
        appearance.check_labels(*(cube.coords.to_dataset() for cube in tasks.cubes))
        dims = [str(dim) for dim in tasks.cubes[0].dims if dim not in CORE]
        all_runs = pd.concat([runs_along(cube, dims) for cube in tasks.cubes])
        run = Rows(chosen(all_runs, {"model": model, "task": task}), dims, appearance)
        # Not `tasks[task]`, which would pad every model to the most seeds that any has.
        holder = next(cube for cube in tasks.cubes if run.tasks[0] in cube.indexes["task"])
        cube, floor = holder.sel(task=run.tasks[:1]).assign_attrs(tasks.attrs), None
    else:
        run = replace(Rows.of(results, task, model, appearance), tells_cells=False)
        run = run.without_groups("scenes")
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
    return run, cube, floor


def _n_seeds(run: Rows, cube: xr.DataArray) -> int:
    """The trainings of the run's model that have a cell in the task."""
    if isinstance(run.runs, Runs):
        return int(run.runs.n_seeds[0])
    trainings = cube.isel(model=cube["model"].values == run.runs["model"].iloc[0])
    return int(trainings.notnull().any(set(trainings.dims) - {"model"}).sum())


def _factor(run: Rows, cube: xr.DataArray, scores: SceneScores) -> int:
    """100 if the scores are shown in percent: with results, as their tables do."""
    if isinstance(run.runs, Runs):
        return run.runs.factor(scores.statistic)
    is_ratio = scores.is_log or (cube["relative_to"] != "").any()
    return 1 if is_ratio else run.appearance.factor(scores.values)
