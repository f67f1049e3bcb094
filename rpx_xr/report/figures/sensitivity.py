"""Sobol' indices and elasticities: bars for one run or output, and a map for several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from rpx_xr.errors import RpxError, check_count
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import RunArrays, never_read
from rpx_xr.report.figures.canvas import (
    COLOURS,
    GREY,
    INK,
    LIGHT_BLUE,
    ROW_HEIGHT,
    Canvas,
    LegendEntry,
)
from rpx_xr.report.figures.maps import DIVERGING, HeatMap
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows, chosen, runs_along
from rpx_xr.report.figures.text import short, short_list, shortened
from rpx_xr.report.figures.wording import interval
from rpx_xr.report.sensitivity import as_result

# As many upright names as fit across one column.
MOST_FACTORS = 20


def sobol(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw first-order and total Sobol' indices with intervals, or a map of several runs' total.

    Parameters
    ----------
    result : Dataset
        From `sensitivity.sobol` or `sensitivity.of_scores`.
    task, models, names, percent, digits, ax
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
    appearance = Appearance.of(names, percent, digits)
    factors = _Influences.of(result, "total_order", "factor", task, models, top, appearance)
    canvas = Canvas(ax)
    if not factors.labels:
        return factors.nothing(canvas, "No Sobol' indices.")
    if len(factors.rows.runs) > 1:
        total = factors.values("total_order")
        scale = Normalize(0, max(1, np.nanmax(total)))
        return factors.map(
            canvas, total, f"Total Sobol' index for {factors.output}", "Blues", scale
        )

    y, entries = factors.bar_rows(canvas, 1.5 * ROW_HEIGHT), list[LegendEntry]()
    for name, label, colour, offset in (
        ("first_order", "first order: alone", LIGHT_BLUE, -0.2),
        ("total_order", "total: with interactions", COLOURS[0], 0.2),
    ):
        value, low, high = (factors.values(name + end)[0] for end in ("", "_low", "_high"))
        canvas.ax.barh(y + offset, value, 0.38, color=colour)
        canvas.ax.hlines(y + offset, low, high, color=INK, linewidth=0.7)
        entries.append((Patch(color=colour), label))
    canvas.legend(entries)
    if "confidence_level" in factors.arrays.options:
        canvas.footnotes.append(f"Lines are {interval(factors.arrays)}s for the sampling error.")
    return canvas.finish(f"Share of the variance of {factors.output}")


def elasticities(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the % change in the output for a 1% rise in each parameter; for several runs, as a map.

    Parameters
    ----------
    result : Dataset
        From `sensitivity.local` or `sensitivity.of_scores`.
    task, models, names, percent, digits, ax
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
    appearance = Appearance.of(names, percent, digits)
    parameters = _Influences.of(result, "elasticity", "parameter", task, models, top, appearance)
    canvas = Canvas(ax)
    if not parameters.labels:
        return parameters.nothing(canvas, "No elasticities: the output or every parameter is zero.")
    values, title = parameters.values("elasticity"), f"Elasticity of {parameters.output}"
    canvas.footnotes.append("An elasticity is the % change for a 1% rise in the parameter.")
    if len(parameters.rows.runs) == 1:
        colours = np.where(values[0] < 0, COLOURS[1], COLOURS[0])
        canvas.ax.barh(parameters.bar_rows(canvas, ROW_HEIGHT), values[0], 0.7, color=colours)
        return canvas.finish(title)
    # A score near zero has huge elasticities, which must not wash out every other run's.
    peaks = np.nanmax(np.abs(values), axis=1, initial=0)
    reach = min(peaks.max(), 4 * np.median(peaks[peaks > 0])) if peaks.any() else 1
    return parameters.map(canvas, values, title, DIVERGING, Normalize(-reach, reach))


@dataclass(frozen=True)
class _Influences:
    """A result as (run, factor or parameter), with the best run and the largest influence first."""

    arrays: RunArrays
    rows: Rows
    dim: str
    places: np.ndarray  # along `dim`, of those that are shown
    footnotes: Sequence[str]

    @classmethod
    def of(
        cls,
        result: object,
        variable: str,
        dim: str,
        task: Labels,
        models: Labels,
        top: int | None,
        appearance: Appearance,
    ) -> Self:
        data = as_result(result)
        if variable not in data or dim not in data.dims:
            source = "sobol" if dim == "factor" else "local"
            raise RpxError(
                f"This figure needs {variable!r} along {dim!r}, which the result lacks. Pass the "
                f"result of sensitivity.{source} or sensitivity.of_scores."
            )
        if top is not None:
            check_count("top", top, 1)
        appearance.check_labels(data)
        scalars = {*data.coords} - {*data.dims}
        data = data.expand_dims([name for name in ("model", "task") if name in scalars])
        dims = [str(name) for name in data[variable].dims if name != dim]
        arrays = RunArrays(data, {name: data.sizes[name] for name in dims})

        runs, scores = runs_along(data, dims), arrays.get("score", default=0)
        losses = np.where(arrays.get("higher_is_better", default=True), -scores, scores)
        best_first = np.lexsort([losses, Rows(runs, dims, appearance).task_codes])
        is_absent = never_read(runs.assign(score=scores), data.attrs)
        runs = runs.iloc[best_first[~is_absent[best_first]]]
        rows = Rows(chosen(runs, {"task": task, "model": models}), dims, appearance).first(TOP)

        sizes = np.abs(_finite(arrays.get(variable, dim)[rows.runs.index]))
        known = np.flatnonzero(np.isfinite(sizes).any(axis=0))
        places = known[np.argsort(-np.nanmean(sizes[:, known], axis=0), kind="stable")][:top]
        footnotes = []
        if len(places) < len(known):
            footnotes.append(f"Showing the largest {len(places)} of {len(known):,} {dim}s.")
        is_zero = (arrays.get("parameter_value", "parameter")[rows.runs.index] == 0).any(axis=0)
        if dim == "parameter" and is_zero.any():
            zeros = short_list(
                (_renamed(name, appearance) for name in data[dim].values[is_zero]), 4
            )
            footnotes.append(f"Parameters at 0 have none: {zeros}.")
        return cls(arrays, rows, dim, places, footnotes)

    @property
    def labels(self) -> list[str]:
        labels = self.arrays.labels(self.dim)[self.places].tolist()
        return [_renamed(label, self.rows.appearance) for label in labels]

    @property
    def output(self) -> str:
        """What the factors or parameters move, in words."""
        options: dict[str, Any] = self.arrays.options
        title = self.rows.appearance.title
        if self.arrays.dataset.attrs["analysis"] == "scores":
            return short(title(options.get("statistic", "the score")))
        name = options.get("output") or "value"
        name = "the output" if name == "value" else short(title(name))
        summaries = {"mean": "the mean of ", "cdf": "the CDF of "}
        return summaries.get(options.get("statistic", ""), "") + name

    def values(self, variable: str) -> np.ndarray:
        return _finite(self.arrays.get(variable, self.dim)[self.rows.runs.index][:, self.places])

    def nothing(self, canvas: Canvas, reason: str) -> Axes:
        """Give the reason, and the run's first note."""
        notes = str(self.arrays.get("notes", default="")[self.rows.runs.index[0]]).splitlines()
        return canvas.nothing(" ".join([reason, *shortened(notes[:1], 200)]))

    def bar_rows(self, canvas: Canvas, pitch: float) -> np.ndarray:
        """Give each factor or parameter its row. Returns their y."""
        if "model" in self.rows.dims:
            canvas.footnotes.append(f"Model {self.rows.names()[0]}.")
        self.rows.introduce(canvas)
        canvas.footnotes += self.footnotes
        canvas.ax.axvline(0, color=GREY, linewidth=0.5)
        canvas.ax.spines["left"].set_visible(False)
        canvas.ax.use_sticky_edges = False
        return canvas.rows(shortened(self.labels, canvas.name_length), pitch=pitch)

    def map(
        self, canvas: Canvas, values: np.ndarray, title: str, colours: str, scale: Normalize
    ) -> Axes:
        columns = shortened(self.labels, canvas.name_length)
        HeatMap(values, columns, title, colours, scale).draw(canvas, self.rows.draw(canvas))
        canvas.footnotes += self.footnotes
        if np.isnan(values).any():
            canvas.footnotes.append("Hatched: unavailable.")
        return canvas.finish()


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _renamed(label: object, appearance: Appearance) -> str:
    """A factor or parameter such as `scale[clean,rmse]`, with its phase and metric renamed."""
    if not appearance.names:
        return str(label)
    old_names = "|".join(map(re.escape, appearance.names))
    in_brackets = rf"(?<=[\[,])({old_names})(?=[,\]])"
    return re.sub(in_brackets, lambda old: appearance.label(old[0]), str(label))
