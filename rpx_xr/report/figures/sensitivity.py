"""Sobol' indices and elasticities: bars for one run or output, and a map for several."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from rpx_xr.errors import RpxError, check_count
from rpx_xr.report.datasets import RunArrays, never_read
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    INK,
    LIGHT,
    ROW_HEIGHT,
    Canvas,
    Entry,
)
from rpx_xr.report.figures.rows import TOP, Labels, Rows, chosen, runs_along, short_list
from rpx_xr.report.figures.text import short, shortened
from rpx_xr.report.formatting import level, title
from rpx_xr.report.sensitivity import as_result

MOST_FACTORS = 20


def sobol(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    ax: Axes | None = None,
) -> Axes:
    """Draw first-order and total Sobol' indices with intervals, or a map of several runs' total.

    Parameters
    ----------
    result : Dataset
        From `sensitivity.sobol` or `sensitivity.of_scores`.
    task, models, ax
        As in `leaderboard`.
    top : int or None
        The most factors to show, or None for all.

    Returns
    -------
    Axes
        The largest factor comes first.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=1, rng=0))
    >>> rx.plot.sobol(rx.sensitivity.of_scores(cube, n_samples=64, rng=0)).get_xlabel()
    'Share of the variance of j_min'
    """
    found = _Influences(result, "total_order", "factor", task, models, top)
    canvas = Canvas(ax)
    if not found.labels:
        return found.nothing(canvas, "No Sobol' indices.")
    if len(found.rows.runs) > 1:
        total = found.values("total_order")
        scale = Normalize(0, max(1, np.nanmax(total)))
        return found.map(canvas, total, f"Total Sobol' index for {found.output}", "Blues", scale)

    y, entries = found.bars(canvas, 1.5 * ROW_HEIGHT), list[Entry]()
    for name, label, colour, step in (
        ("first_order", "first order: alone", LIGHT, -0.2),
        ("total_order", "total: with interactions", COLOURS[0], 0.2),
    ):
        value, low, high = (found.values(name + end)[0] for end in ("", "_low", "_high"))
        canvas.ax.barh(y + step, value, 0.38, color=colour)
        canvas.ax.hlines(y + step, low, high, color=INK, linewidth=0.7)
        entries.append((Patch(color=colour), label))
    canvas.legend(entries)
    if confidence := found.data.options.get("confidence_level"):
        canvas.notes.append(f"Lines are {level(confidence)} intervals.")
    return canvas.finish(f"Share of the variance of {found.output}")


def elasticities(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    ax: Axes | None = None,
) -> Axes:
    """Draw the % change in the output for a 1% rise in each parameter; for several runs, as a map.

    Parameters
    ----------
    result : Dataset
        From `sensitivity.local` or `sensitivity.of_scores`.
    task, models, ax
        As in `leaderboard`.
    top : int or None
        The most parameters to show, or None for all.

    Returns
    -------
    Axes
        The largest elasticity comes first.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=1, rng=0))
    >>> rx.plot.elasticities(rx.sensitivity.of_scores(cube, n_samples=64, rng=0)).get_xlabel()
    'Elasticity of j_min'
    """
    found = _Influences(result, "elasticity", "parameter", task, models, top)
    canvas = Canvas(ax)
    if not found.labels:
        return found.nothing(canvas, "No elasticities: the output or every parameter is zero.")
    values, label = found.values("elasticity"), f"Elasticity of {found.output}"
    found.notes.insert(0, "An elasticity is the % change for a 1% rise in the parameter.")
    if len(found.rows.runs) == 1:
        y = found.bars(canvas, ROW_HEIGHT)
        canvas.ax.barh(y, values[0], 0.7, color=[COLOURS[int(each < 0)] for each in values[0]])
        return canvas.finish(label)
    # A score near zero has huge elasticities, which must not wash out every other run's.
    peaks = np.nanmax(np.abs(values), axis=1, initial=0)
    reach = min(peaks.max(), 4 * np.median(peaks[peaks > 0])) if peaks.any() else 1
    return found.map(canvas, values, label, DIVERGING, Normalize(-reach, reach))


class _Influences:
    """A result as (run, factor or parameter), with the largest of those first."""

    def __init__(
        self, result: object, variable: str, dim: str, task: Labels, models: Labels, top: int | None
    ) -> None:
        data = as_result(result)
        if variable not in data or dim not in data.dims:
            source = "sobol" if dim == "factor" else "local"
            raise RpxError(
                f"This figure needs {variable!r} along {dim!r}, which the result lacks. Pass the "
                f"result of sensitivity.{source} or sensitivity.of_scores."
            )
        if top is not None:
            check_count("top", top, 1)
        scalars = {*data.coords} - {*data.dims}
        data = data.expand_dims([name for name in ("model", "task") if name in scalars])
        self.dim, self.dims = dim, [str(name) for name in data[variable].dims if name != dim]
        self.data = RunArrays(data, {name: data.sizes[name] for name in self.dims})
        self.output = _output(data.attrs["analysis"], self.data.options)
        runs, scores = runs_along(data, self.dims), self.data.get("score", default=0)
        losses = np.where(self.data.get("higher_is_better", default=True), -scores, scores)
        order = np.lexsort([losses, Rows(runs, self.dims).task_numbers])
        runs = runs.iloc[order[~never_read(runs.assign(score=scores), data.attrs)[order]]]
        self.rows = Rows(chosen(runs, {"task": task, "model": models}), self.dims).first(TOP)

        self.places: Any = slice(None)
        sizes = np.abs(self.values(variable))
        known = np.flatnonzero(np.isfinite(sizes).any(axis=0))
        order = np.argsort(-np.nanmean(sizes[:, known], axis=0), kind="stable")
        self.places = known[order][:top]
        labels = data[dim].values
        self.labels = shortened(labels[self.places], 110)
        self.notes = []
        if len(self.places) < len(known):
            self.notes.append(f"Showing the largest {len(self.places)} of {len(known):,} {dim}s.")
        at_zero = (self.data.get("parameter_value", "parameter")[self.rows.runs.index] == 0).any(0)
        if dim == "parameter" and at_zero.any():
            self.notes.append(f"Parameters at 0 have none: {short_list(labels[at_zero], 4)}.")

    def values(self, name: str) -> np.ndarray:
        values = self.data.get(name, self.dim)[self.rows.runs.index][:, self.places]
        return np.where(np.isfinite(values), values, np.nan)

    def nothing(self, canvas: Canvas, reason: str) -> Axes:
        note = str(self.data.get("notes")[self.rows.runs.index[0]])
        return canvas.nothing(" ".join([reason, *shortened(note.splitlines()[:1], 400)]))

    def bars(self, canvas: Canvas, pitch: float) -> np.ndarray:
        """Give each factor or parameter its row. Gives their y."""
        canvas.notes[:0] = [f"Model {self.rows.names(200)[0]}."] if "model" in self.dims else []
        self.rows.introduce(canvas)
        canvas.notes += self.notes
        canvas.ax.axvline(0, color=GREY, linewidth=0.5)
        canvas.ax.spines["left"].set_visible(False)
        canvas.ax.use_sticky_edges = False
        return canvas.rows(self.labels, pitch=pitch)

    def map(
        self, canvas: Canvas, values: np.ndarray, label: str, colours: str, scale: Normalize
    ) -> Axes:
        canvas.cells(
            values, self.rows.draw(canvas), self.labels, label, colours, scale, numbered=False
        )
        canvas.notes += self.notes + (["Hatched: unavailable."] if np.isnan(values).any() else [])
        return canvas.finish()


def _output(analysis: str, options: dict[str, Any]) -> str:
    if analysis == "scores":
        return short(title(options.get("statistic", "the score")))
    name = options.get("output") or "value"
    name = "the output" if name == "value" else short(title(name))
    wording = {"mean": "the mean of ", "cdf": "the CDF of "}
    return wording.get(options.get("statistic", ""), "") + name
