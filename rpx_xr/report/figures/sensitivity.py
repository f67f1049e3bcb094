"""Sobol' indices and elasticities: bars for one run or output, and a map for several."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from rpx_xr.errors import RpxError, check_count
from rpx_xr.report.figures.board import TOP, Labels, Rows, chosen, some
from rpx_xr.report.figures.canvas import COLOURS, DIVERGING, GREY, INK, ROW_HEIGHT, Canvas
from rpx_xr.report.figures.text import shortened
from rpx_xr.report.formatting import level, title
from rpx_xr.sensitivity.scored_runs import ABSENT
from rpx_xr.sensitivity.tables import as_result

MOST_FACTORS = 20
_LIGHT = "#A9D6F2"


def sobol(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    ax: Axes | None = None,
) -> Axes:
    """First-order and total Sobol' indices with intervals; for several runs, a map of the total.

    Args:
        result: From `sensitivity.sobol` or `sensitivity.of_scores`.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most factors to show, largest first, or None for all.
    """
    view = _View(result, "total_order", "factor", task, models, top)
    canvas = Canvas(ax)
    if not view.labels:
        return view.nothing(canvas, "No Sobol' indices.")
    if len(view.rows.runs) > 1:
        total = view.values("total_order")
        limits = (0, max(1, np.nanmax(total)))
        return view.map(canvas, total, f"Total Sobol' index for {view.output}", "Blues", limits)

    y, entries = view.bars(canvas, 1.5 * ROW_HEIGHT), list[tuple[Artist, str]]()
    for name, label, colour, step in (
        ("first_order", "first order: alone", _LIGHT, -0.2),
        ("total_order", "total: with interactions", COLOURS[0], 0.2),
    ):
        value, low, high = (view.values(name + end)[0] for end in ("", "_low", "_high"))
        canvas.ax.barh(y + step, value, 0.38, color=colour)
        canvas.ax.hlines(y + step, low, high, color=INK, linewidth=0.7)
        entries.append((Patch(color=colour), label))
    canvas.legend(entries)
    if confidence := view.options.get("confidence_level"):
        canvas.notes.append(f"Lines are {level(confidence)} intervals.")
    return canvas.finish(f"Share of the variance of {view.output}")


def elasticities(
    result: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = MOST_FACTORS,
    ax: Axes | None = None,
) -> Axes:
    """The % change in the output for a 1% rise in each parameter; for several runs, as a map.

    Args:
        result: From `sensitivity.local` or `sensitivity.of_scores`.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most parameters to show, largest first, or None for all.
    """
    view = _View(result, "elasticity", "parameter", task, models, top)
    canvas = Canvas(ax)
    if not view.labels:
        return view.nothing(canvas, "No elasticities: the output or every parameter is zero.")
    values, label = view.values("elasticity"), f"Elasticity of {view.output}"
    view.notes.insert(0, "An elasticity is the % change for a 1% rise in the parameter.")
    if len(view.rows.runs) == 1:
        y = view.bars(canvas, ROW_HEIGHT)
        canvas.ax.barh(y, values[0], 0.7, color=[COLOURS[int(each < 0)] for each in values[0]])
        return canvas.finish(label)
    # A score near zero has huge elasticities, which must not wash out every other run's.
    peaks = np.nanmax(np.abs(values), axis=1, initial=0)
    reach = min(peaks.max(), 4 * np.median(peaks[peaks > 0])) if peaks.any() else 1
    extend = "both" if peaks.max() > reach else "neither"
    return view.map(canvas, values, label, DIVERGING, (-reach, reach), extend)


class _View:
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
        self.options = json.loads(data.attrs.get("options", "{}"))
        self.output = _output(data.attrs["analysis"], self.options)
        scalars = [
            name for name in ("model", "task") if name in data.coords and name not in data.dims
        ]
        self.data, self.dim = data.expand_dims(scalars), dim
        self.dims = [str(name) for name in self.data[variable].dims if name != dim]
        self.rows = self._rows(task, models)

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
        if dim == "parameter" and "parameter_value" in data:
            at_zero = (self._flat("parameter_value", dim)[self.rows.runs.index] == 0).any(axis=0)
            if at_zero.any():
                self.notes.append(
                    f"Parameters at 0 have none: {some(shortened(labels[at_zero]), 4)}."
                )

    def _flat(self, name: str, *dims: str) -> np.ndarray:
        variable: xr.Variable = self.data[name].variable
        values = variable.set_dims(
            {dim: self.data.sizes[dim] for dim in (*self.dims, *dims)}
        ).values
        return values.reshape(-1, *values.shape[len(self.dims) :])

    def _rows(self, task: Labels, models: Labels) -> Rows:
        runs = pd.DataFrame(index=[0])
        if self.dims:
            indexes = [self.data.get_index(dim) for dim in self.dims]
            runs = pd.MultiIndex.from_product(indexes, names=self.dims).to_frame(index=False)
        scores = self._flat("score") if "score" in self.data else np.zeros(len(runs))
        order = np.lexsort([-scores, Rows(runs, self.dims).task_numbers])
        runs = runs.iloc[order[self._flat("notes")[order] != ABSENT]]
        rows = Rows(chosen(runs, {"task": task, "model": models}), self.dims)
        return rows.first(TOP, self.output if "score" in self.data else "position")

    def values(self, name: str) -> np.ndarray:
        values = self._flat(name, self.dim)[self.rows.runs.index][:, self.places]
        return np.where(np.isfinite(values), values, np.nan)

    def nothing(self, canvas: Canvas, reason: str) -> Axes:
        note = str(self._flat("notes")[self.rows.runs.index[0]])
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
        self,
        canvas: Canvas,
        values: np.ndarray,
        label: str,
        colours: str,
        limits: tuple[float, float],
        extend: str = "neither",
    ) -> Axes:
        canvas.cells(values, self.rows.draw(canvas), self.labels, label, colours, limits, extend)
        canvas.notes += self.notes + (["Hatched: unavailable."] if np.isnan(values).any() else [])
        return canvas.finish()


def _output(analysis: str, options: dict[str, Any]) -> str:
    if analysis == "scores":
        return shortened([title(options.get("statistic", "the score"))])[0]
    name = options.get("output") or "value"
    name = "the output" if name == "value" else shortened([title(name)])[0]
    return {"mean": f"the mean of {name}", "cdf": f"the CDF of {name}"}.get(
        options.get("statistic", ""), name
    )
