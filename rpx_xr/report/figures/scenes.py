"""Where one run fails."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.report.cells import Cells
from rpx_xr.report.figures.board import TOP, Labels, about_task, chosen, run_names, some
from rpx_xr.report.figures.canvas import Canvas
from rpx_xr.report.figures.text import shortened
from rpx_xr.report.results import Results


def scene_map(
    results: object,
    *,
    model: Labels = None,
    task: Labels = None,
    metric: str | None = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """One run's JEDI in each scene and phase, with the worst scene first. Dark is bad.

    Args:
        results: A cube, or the tree from `analyze`.
        model: With `task`, picks the run. Either can be left out where there is only one.
        metric: Shows this metric's values in place of JEDI.
        top: The most scenes to show, or None for all.
    """
    if top is not None:
        check_count("top", top, 1)
    cells, name, task = _one_run(results, model, task)
    values, title, higher_is_better = cells.jedi()[0], "JEDI", True
    if metric is not None:
        metrics = cells.metrics.astype(str).tolist()
        check_choice("metric", metric, metrics)
        place = metrics.index(metric)
        values, title = cells.values[0, ..., place], shortened([metric])[0]
        higher_is_better = cells.higher_is_better[place]
    canvas, kept = Canvas(ax), np.flatnonzero(cells.kept[0])
    canvas.notes += [f"Run: {shortened([name], 200)[0]}.", *about_task(task)]
    if not len(kept):
        return canvas.nothing("The run has no scene with every phase and metric.")
    if np.isnan(values[kept]).all():
        return canvas.nothing("JEDI is unavailable for this run. Pass metric= to map one metric.")

    worst = (values[kept] if higher_is_better else -values[kept]).min(axis=1)
    shown = kept[np.argsort(worst, kind="stable")][:top]
    limits, extend = _limits(values[kept], fence=np.inf if metric is None else 3)
    y = canvas.rows(shortened(cells.scenes[shown], 110))
    colours = "viridis" if higher_is_better else "viridis_r"
    canvas.cells(values[shown], y, shortened(cells.phases, 70), title, colours, limits, extend)
    if len(shown) < len(kept):
        canvas.notes.append(f"Showing {len(shown):,} of {len(kept):,} scenes.")
    canvas.notes.append(
        f"Scenes with the {'lowest' if higher_is_better else 'highest'} cell first."
    )
    if dropped := np.count_nonzero(np.isfinite(cells.values[0]).any(axis=(1, 2))) - len(kept):
        canvas.notes.append(f"Dropped as incomplete, and not shown: {dropped:,}.")
    return canvas.finish("Phase")


def _one_run(results: object, model: Labels, task: Labels) -> tuple[Cells, str, object]:
    if isinstance(results, xr.DataArray):
        cube, floor = results, None
    else:
        found = Results.of(results)
        if found.cube is None:
            raise RpxError("scene_map needs the scenes' values. Pass a cube or an analyze tree.")
        cube, floor = found.cube, found.options("summary").get("floor")
    runs = Cells.runs_of(cube)
    dims = list(runs.columns)
    runs = chosen(runs, {"model": model, "task": task})
    if len(runs) > 1:
        open_dims = [dim for dim in dims if runs[dim].nunique() > 1]
        choices = "; ".join(
            f"{dim}: {some(map(repr, runs[dim].unique().tolist()))}" for dim in open_dims
        )
        raise RpxError(
            f"scene_map shows one run, and {len(runs):,} match. Choose with model= and task=, or "
            f"with sel for other dimensions ({choices})."
        )
    labels = {dim: runs[dim].iloc[0] for dim in dims}
    return Cells.of(cube, labels, floor), run_names(runs, dims)[0], labels.get("task")


def _limits(values: np.ndarray, fence: float) -> tuple[tuple[float, float], str]:
    """Colour limits, and the ends at which values pass them.

    They lie at most `fence` interquartile ranges out, so that one diverged value hides nothing.
    """
    first, third = np.percentile(values, [25, 75])
    reach = fence * (third - first) if third > first else np.inf
    low, high = max(values.min(), first - reach), min(values.max(), third + reach)
    if low == high:
        low, high = (0, 1) if 0 <= low <= 1 else sorted((0, 2 * low))
    passed = int(values.min() < low) + 2 * int(values.max() > high)
    return (low, high), ("neither", "min", "max", "both")[passed]
