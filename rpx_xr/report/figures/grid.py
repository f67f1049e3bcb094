"""A number for each run and phase, drawn as marks in rows, as a map, or as curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rpx_xr.report.figures.canvas import COLOURS, GREY, INK, PALE, ROW_HEIGHT, Canvas, series_style
from rpx_xr.report.figures.maps import DIVERGING, SEQUENTIAL, HeatMap
from rpx_xr.report.figures.rows import TOP, Rows
from rpx_xr.report.figures.scales import WithLimits, colour_scale
from rpx_xr.report.figures.text import LITERAL, shortened, width
from rpx_xr.report.formatting import listed

MOST_SERIES = len(COLOURS)
# Each colour serves one solid and one dashed curve.
MOST_CURVES = 2 * len(COLOURS)
# As many columns of numbers as fit across a page.
MOST_NUMBERED_COLUMNS = 24
# A plot of curves is this wide at least, in points, and as many levels can all be named on it.
CURVES_WIDTH, MOST_SPACED_LEVELS = 130, 12


@dataclass(frozen=True)
class Grid:
    """A number for each (run, column), and what the reader must be told about them."""

    rows: Rows
    columns: Sequence[str]  # as they are shown
    estimates: WithLimits
    title: str
    column_title: str = ""  # the user's word for a column, such as "severity"
    significant: np.ndarray | None = None  # which pass the `test`
    test: str = ""
    intervals: str = ""  # as "95% intervals over scenes"
    remark: str = ""
    asides: Sequence[str] = ()  # a few words for each run, which the `remark` explains
    log: bool = False
    lower_is_better: bool = False
    origin: float | None = None  # the value that means "no change"
    digits: int | None = None  # of the numbers in a map

    def marks(self, canvas: Canvas, markers: np.ndarray | None = None) -> Axes:
        """A row for each run and a colour for each column; with many columns, the other way."""
        by_column = len(self.columns) > MOST_SERIES
        n_series = len(self.rows.runs) if by_column else len(self.columns)
        # Each series stands a step lower in its row, so that equal values do not hide each other.
        has_bars = self.estimates.has_intervals
        step, share_of_row = (3.0, 0.75) if has_bars else (1.5, 0.5)
        offsets = (np.arange(n_series) - (n_series - 1) / 2) * share_of_row / n_series
        pitch = max(ROW_HEIGHT, step * n_series + 3)
        y, series, estimates, significant = self._name_rows(canvas, by_column, pitch)
        filled = np.ones_like(estimates.value, dtype=bool) if significant is None else significant
        canvas.stripes(y)
        canvas.span("x", estimates, self.log, self.origin)
        # Where markers have a meaning of their own, the legend shows the colours alone.
        in_legend: dict[str, Any] = {} if markers is None else {"marker": "s"}
        entries = []
        for number, offset in enumerate(offsets):
            style = series_style(number)
            if by_column and self.rows.is_flattered[number]:
                style["color"] = PALE
            entries.append((Line2D([], [], **style | in_legend), series[number]))
            if markers is not None:
                style["marker"] = markers[:, number]
            canvas.marks(y + offset, estimates.take(..., number), style, filled[:, number])
        if any(series):
            canvas.legend(entries, "" if by_column else self.column_title)
        self._explain(canvas, "Filled", has_bars=has_bars)
        return canvas.finish(self.title)

    def map(self, canvas: Canvas) -> Axes:
        """A row for each run; or for each column, if only then the numbers fit."""
        n_runs, n_columns = self.estimates.value.shape
        by_column = n_runs <= MOST_NUMBERED_COLUMNS < n_columns <= TOP
        y, columns, estimates, significant = self._name_rows(canvas, by_column)
        self._explain(canvas, self.heat_map(estimates.value, columns, significant).draw(canvas, y))
        return canvas.finish("" if by_column else self.column_title)

    def heat_map(
        self, values: np.ndarray, columns: Sequence[str], significant: np.ndarray | None
    ) -> HeatMap:
        is_change = self.origin is not None
        scale = colour_scale(values, log=self.log, centred=is_change)
        colours = (DIVERGING if is_change else SEQUENTIAL) + "_r" * self.lower_is_better
        return HeatMap(values, columns, self.title, colours, scale, True, self.digits, significant)

    def curves(self, canvas: Canvas, levels: np.ndarray) -> Axes:
        """A named curve for each run, over columns that are numbers. One level may be NaN."""
        ax, n_runs = canvas.ax, len(self.rows.runs)
        order = np.lexsort([levels, ~np.isnan(levels)])
        levels, estimates = levels[order], self.estimates.take(..., order)
        self.rows.introduce(canvas)
        x = _place_levels(canvas, levels)
        canvas.span("y", estimates, self.log, self.origin)
        # The curves stand a little apart, or their bars would hide each other.
        # Together they take at most a third of the way from one level to the next.
        least_gap = np.diff(_along_axis(canvas, x)).min() * max(CURVES_WIDTH, canvas.full_width / 2)
        shifts = (np.arange(n_runs) - (n_runs - 1) / 2) * min(1.5, least_gap / 3 / n_runs)
        ends, colours = np.full((n_runs, 2), np.nan), []
        for run in range(n_runs):
            known = np.isfinite(estimates.value[run])
            value, low, high = estimates.take(run, known)
            dashes = "-" if run < len(COLOURS) else (0, (3, 1.2))
            style = series_style(run, 2.5 if len(x) < 30 else 0, linestyle=dashes, linewidth=0.9)
            if self.rows.is_flattered[run]:
                style |= {"color": PALE, "linestyle": ":"}
            style["transform"] = canvas.shifted(ax.transData, shifts[run])
            bars: Any = {"colors": style["color"], "linewidth": 0.5, "alpha": 0.6}
            ax.vlines(x[known], low, high, transform=style["transform"], **bars)
            # A level that is a word has no place among the numbers, so no line leads from it.
            is_word = np.isnan(levels[known])
            for part in (~is_word, is_word) if is_word.any() else (~is_word,):
                ax.plot(x[known][part], value[part], **style)
            colours.append(GREY if self.rows.is_flattered[run] else style["color"])
            if known.any():
                ends[run] = x[known][-1], np.clip(value[-1], *ax.get_ylim())
        names, drawn = np.array(self._run_names(canvas)), ~np.isnan(ends[:, 0])
        canvas.name_points(ends[drawn], names[drawn].tolist(), np.array(colours)[drawn].tolist())
        if not drawn.all():
            canvas.footnotes.append(f"Unavailable: {listed(names[~drawn].tolist())}.")
        canvas.label_y(self.title)
        canvas.ask_width(CURVES_WIDTH)
        _name_levels(canvas, x, shortened(np.array(self.columns)[order], canvas.name_length))
        self._explain(canvas, "", has_bars=estimates.has_intervals)
        return canvas.finish(self.column_title)

    def _run_names(self, canvas: Canvas) -> list[str]:
        """For a figure in which runs have no rows, so that their asides must follow their names."""
        names = self.rows.names(canvas.name_length, with_task=True)
        if not self.asides:
            return names
        pairs = zip(names, self.asides, strict=True)
        return [f"{name}, {aside}" if aside else name for name, aside in pairs]

    def _name_rows(
        self, canvas: Canvas, by_column: bool, pitch: float = ROW_HEIGHT
    ) -> tuple[np.ndarray, list[str], WithLimits, np.ndarray | None]:
        """The rows' y, the names along the other side, and the numbers as (row, other)."""
        columns = shortened(self.columns, canvas.name_length)
        if by_column:
            self.rows.introduce(canvas)
            y = canvas.rows(columns, pitch=pitch)
            canvas.label_y(self.column_title)
            significant = None if self.significant is None else self.significant.T
            return y, self._run_names(canvas), self.estimates.transposed(), significant
        y = self.rows.draw(canvas, pitch=pitch)
        canvas.write_in_rows(y[np.isnan(self.estimates.value).all(axis=1)], "unavailable")
        if self.asides:
            canvas.write_beside_rows(y, self.asides)
        return y, columns, self.estimates, self.significant

    def _explain(self, canvas: Canvas, emphasis: str, *, has_bars: bool = False) -> None:
        canvas.footnotes.append(self.remark)
        if has_bars:
            canvas.footnotes.append(f"Bars are {self.intervals}.")
        if emphasis and self.significant is not None:
            canvas.footnotes.append(f"{emphasis}: {self.test}.")


def _place_levels(canvas: Canvas, levels: np.ndarray) -> np.ndarray:
    """Scale the x axis to the sorted levels, and return their x.

    The axis is linear, or logarithmic if the levels span a factor of 20. If a few levels would
    still crowd each other, as 0, 0.01, 0.1 and 1 do, or one is a word, they are evenly spaced.
    """
    is_log = bool(0 < 20 * levels[0] <= levels[-1])
    scaled = np.log(levels) if is_log else levels
    is_crowded = np.diff(scaled).min() < np.ptp(scaled) / (MOST_SPACED_LEVELS + 1)
    if np.isnan(levels).any() or (is_crowded and len(levels) <= MOST_SPACED_LEVELS):
        if np.ptp(np.diff(levels[~np.isnan(levels)])) > 1e-9 * np.nanmax(abs(levels)):
            canvas.footnotes.append("The levels are evenly spaced, not to scale.")
        levels = scaled = np.arange(len(levels), dtype=float)
        is_log = False
    margin = 0.07 * np.ptp(scaled)
    limits = np.array([scaled[0] - margin, scaled[-1] + margin])
    canvas.ax.set(xscale="log" if is_log else "linear", xlim=np.exp(limits) if is_log else limits)
    return levels


def _along_axis(canvas: Canvas, x: np.ndarray) -> np.ndarray:
    """In shares of the plot's width."""
    return (canvas.ax.transScale + canvas.ax.transLimits).transform(np.c_[x, np.ones(len(x))])[:, 0]


def _name_levels(canvas: Canvas, x: np.ndarray, names: Sequence[str]) -> None:
    """Give each tested level a tick, and its name if that clears the one before."""
    ax = canvas.ax
    centres = canvas.plot_width * _along_axis(canvas, x)
    halves = np.array([width(name) + 2 for name in names]) / 2
    is_level = len(x) > MOST_SPACED_LEVELS or (np.diff(centres) >= halves[1:] + halves[:-1]).all()
    named, free_from = [], -np.inf
    for place, (centre, half) in enumerate(zip(centres, halves, strict=True)):
        if not is_level or centre - half >= free_from:
            named.append(place)
            free_from = centre + half
    ax.set_xticks(
        x[named], [names[place] for place in named], rotation=90 * (not is_level), **LITERAL
    )
    ax.set_xticks(x if len(x) <= TOP else [], minor=True)
    ax.tick_params(axis="x", which="minor", width=0.4, length=1.2, labelbottom=False, color=INK)
