"""Where one run fails."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from rpx_xr.cube.schema import CORE
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, check_count
from rpx_xr.report.figures.canvas import Canvas, colour_scale
from rpx_xr.report.figures.rows import TOP, Labels, Rows, chosen, runs_along, short_list
from rpx_xr.report.figures.text import short, shortened
from rpx_xr.report.results import Results
from rpx_xr.report.scenes import of_runs, weakest_first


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
    cube, run, floor = _one_run(results, model, task)
    (scores,), canvas = of_runs(cube, run.runs.to_dict("records"), metric, floor), Canvas(ax)
    canvas.notes.append(f"Run: {run.names(200)[0]}.")
    run.introduce(canvas)
    order = weakest_first(scores.values if scores.higher_is_better else -scores.values)
    if not len(order):
        return canvas.nothing(f"The run has no {short(scores.name)} in any scene.")
    values = scores.values[order[:top]]
    y = canvas.rows(shortened(np.asarray(scores.scenes)[order[:top]], 110))
    fence = np.inf if scores.name == "JEDI" else 3
    scale = colour_scale(scores.values, log=scores.is_log, fence=fence)
    colours = "viridis" if scores.higher_is_better else "viridis_r"
    phases = shortened(scores.phases, 70)
    canvas.cells(values, y, phases, short(scores.name), colours, scale, numbered=False)
    if len(values) < len(order):
        canvas.notes.append(f"Showing {len(values):,} of {len(order):,} scenes.")
    worst = "lowest" if scores.higher_is_better else "highest"
    canvas.notes.append(f"Scenes with the {worst} cell first, then by their mean.")
    canvas.notes += ["Hatched: no records."] if np.isnan(values).any() else []
    return canvas.finish("Phase")


def _one_run(
    results: object, model: Labels, task: Labels
) -> tuple[xr.DataArray, Rows, float | None]:
    """The cube of the run's task, its labels, and the floor of its JEDI if an option gave that."""
    if isinstance(results, xr.DataArray | Tasks):
        cubes, floor, selected = Tasks.of(results).cubes, None, {}
    else:
        found = Results.of(results)
        if found.cube is None:
            raise RpxError("scene_map needs the scenes' values. Pass a cube or an analyze tree.")
        cubes, floor = found.cube.cubes, found.options("summary").get("floor")
        selected = found.labels
    dims = [str(dim) for dim in cubes[0].dims if dim not in CORE]
    runs = pd.concat({place: runs_along(cube, dims) for place, cube in enumerate(cubes)})
    for dim, labels in selected.items():
        runs = runs[runs[dim].isin(labels)]
    runs = chosen(runs, {"model": model, "task": task})
    if len(runs) > 1:
        choices = (f"{dim}: {short_list(runs[dim])}" for dim in dims if runs[dim].nunique() > 1)
        raise RpxError(
            f"scene_map shows one run, and {len(runs):,} match. Choose with model= and task=, or "
            f"with sel for other dimensions ({'; '.join(choices)})."
        )
    cube = cubes[runs.index[0][0]].sel(task=[runs["task"].iloc[0]])
    return cube, Rows(runs, dims), floor
