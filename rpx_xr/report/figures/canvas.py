"""What all figures share: their size, colours, rows, marks, legend and footnote.

A figure asks for the size of its plot. matplotlib's constrained layout places the text around it,
and a figure of our own grows to hold both. All lengths are in points.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation, Transform

from rpx_xr.errors import RpxError
from rpx_xr.report.figures.scales import WithLimits, axis_limits, plain_ticks, space_ticks
from rpx_xr.report.figures.text import (
    FONT_SIZE,
    LINE_HEIGHT,
    LITERAL,
    MOST_CHARACTERS,
    SMALL,
    SMALLEST,
    no_glyph_warnings,
    one_glyph_warning,
    width,
    wrapped,
)
from rpx_xr.report.formatting import joined, listed

INCH = 72
# One column and both columns of a two-column paper. The second also fills a printed page.
COLUMN_WIDTH, PAGE_WIDTH = 3.4 * INCH, 7 * INCH
# The narrowest plot in which six ticks and an interval can be read.
LEAST_PLOT_WIDTH = 100
# What constrained layout leaves free at each edge of a figure.
MARGIN = 3
# A layout engine gives a user's axes and their names the margins too, which by matplotlib's
# defaults are a quarter of the axes' width or more.
LAYOUT_GAIN = 1.2
ROW_HEIGHT = 9.5
PAGE_ROWS = 60  # as many as fit on a page; more rows stand closer
# Okabe and Ito's colours, without the yellow. Each series has its own marker too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
INK, GREY, PALE, FAINT, LIGHT_BLUE = "#1A1A1A", "#666666", "#999999", "#E6E6E6", "#A9D6F2"
# Journals refuse the default, Type 3. Without the second, a Φ makes a PDF embed its font twice.
TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
_LEGEND: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "frameon": False,
    "fontsize": SMALL,
    "borderaxespad": 0.2,
    "borderpad": 0,
    "columnspacing": 1,
    "handlelength": 1.5,
    "handletextpad": 0.4,
    "labelspacing": 0.3,
}

LegendEntry = tuple[Artist, str]


class FittedFigure(Figure):
    """A figure of our own, which is at least `width` wide and grows with what is drawn on it."""

    def __init__(self, width: float = COLUMN_WIDTH, **options: Any) -> None:
        options.update(figsize=(width / INCH, 3), layout="constrained")
        super().__init__(**options)

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context(TRUETYPE), one_glyph_warning():
            super().savefig(*args, **options)


def series_style(number: int, size: float = 3.5, **changes: Any) -> dict[str, Any]:
    """The properties of a Line2D for the marks of one series."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": size,
        "markeredgewidth": 0.7,
        "linestyle": "none",
        **changes,
    }


def font_for(pitch: float) -> tuple[float, int]:
    """The font size for names that lie `pitch` apart, and the step from one named to the next."""
    step = math.ceil(round(LINE_HEIGHT * SMALLEST / pitch, 6))
    return min(FONT_SIZE, step * pitch / LINE_HEIGHT), step


class Canvas:
    """Axes being drawn on. A user's own figure keeps its size and its layout."""

    def __init__(self, ax: Axes | None) -> None:
        if ax is None:
            # Only here, since importing pyplot picks a backend, which writing files does not need.
            from matplotlib import pyplot

            ax = pyplot.figure(FigureClass=FittedFigure, dpi=150).add_subplot()
        if not isinstance(ax, Axes):
            raise RpxError(f"ax must be one matplotlib Axes or None, not a {type(ax).__name__}.")
        self.ax = ax
        self.fitted = ax.figure if isinstance(ax.figure, FittedFigure) else None
        self._has_layout = ax.get_figure(root=True).get_layout_engine() is not None  # type: ignore[union-attr]
        self.plot_width, self.plot_height = self._points(np.array(ax.bbox.size))
        self.title_width = self.plot_width  # the room for a text that is centred on the plot
        # The room for the plot and the names at its sides, and so for the footnote.
        if self.fitted:
            self.full_width = self.fitted.get_figwidth() * INCH - 2 * MARGIN
        else:
            self.full_width = self.plot_width * (LAYOUT_GAIN if self._has_layout else 1)
        # On a user's axes, names get at most half of that. A character is about 4 points wide.
        most = MOST_CHARACTERS if self.fitted else self.full_width / 2 / 4
        self.name_length = int(np.clip(most, 16, MOST_CHARACTERS))
        self.footnotes: list[str] = []
        self._legend: Sequence[LegendEntry] = ()
        self._legend_title = ""
        self._left_of_plot = 0.0
        self._is_wide_enough = False
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_linewidth(0.5)
        ax.tick_params(labelsize=FONT_SIZE, width=0.5, length=2, pad=2)
        ax.set_axisbelow(True)
        plain_ticks(ax.xaxis, 0, 1, log=False)

    def _points(self, pixels: Any) -> Any:
        return pixels * INCH / self.ax.figure.dpi

    def shifted(self, transform: Transform, right: float) -> Transform:
        """`transform`, and then some points to the right."""
        return transform + ScaledTranslation(right / INCH, 0, self.ax.figure.dpi_scale_trans)

    def ask_height(self, height: float) -> None:
        """Give the plot this height, if the figure is our own."""
        if self.fitted:
            self.plot_height = height

    def ask_width(self, *wishes: float) -> None:
        """Find the plot's width, once the names at its sides are drawn.

        Our own figure grows for the first of the `wishes` that fits on a page. Names are never cut
        to make room.
        """
        self._is_wide_enough = True
        if not self._has_layout:  # then the names take nothing from the plot
            return
        with no_glyph_warnings():
            with_names: Any = self.ax.get_tightbbox(for_layout_only=True)
        names = self._points(with_names.width - self.ax.bbox.width)
        self._left_of_plot = self._points(self.ax.bbox.x0 - with_names.x0)
        if self.fitted:
            page = PAGE_WIDTH - 2 * MARGIN - names
            wish = next((wish for wish in wishes if wish <= page), page) if wishes else 0
            self.plot_width = max(self.full_width - names, wish, LEAST_PLOT_WIDTH)
            self.full_width = names + self.plot_width
        else:
            self.plot_width = max(self.full_width - names, self.full_width / 4)
        self.title_width = self.plot_width + 2 * min(self._left_of_plot, names - self._left_of_plot)

    def span(
        self, axis: str, estimates: WithLimits, log: bool, line: float | None = None, **style: Any
    ) -> Line2D | None:
        """Fit the "x" or "y" axis to the estimates, and draw a line across the plot at `line`."""
        low, high = axis_limits(estimates, log, line)
        self.ax.set(**{f"{axis}scale": "log" if log else "linear", f"{axis}lim": (low, high)})
        plain_ticks(getattr(self.ax, f"{axis}axis"), low, high, log)
        beyond = estimates.value[(estimates.value < low) | (estimates.value > high)]
        if len(beyond):
            self.footnotes.append(f"Off the scale: {listed([f'{x:.3g}' for x in beyond], 4)}.")
        if line is None:
            return None
        draw = self.ax.axvline if axis == "x" else self.ax.axhline
        faint: Any = {"color": GREY, "linewidth": 0.6, "zorder": 1}
        return draw(line, **faint | style)

    def rows(
        self, names: Sequence[str], headings: Sequence[str] = (), pitch: float = ROW_HEIGHT
    ) -> np.ndarray:
        """Name the rows from the top down, and return their y.

        `headings` has one for each row. Each gets a row of its own where it first appears.
        """
        labels: list[str] = []
        y, heading_rows = [], []
        for row, name in enumerate(names):
            if headings and (row == 0 or headings[row] != headings[row - 1]):
                heading_rows.append(len(labels))
                labels.append(headings[row])
            y.append(len(labels))
            labels.append(name)
        self.ax.set_ylim(len(labels) - 0.5, -0.5)
        pitch *= 0.8 if len(labels) > PAGE_ROWS else 1
        self.ask_height(max(len(labels), 2) * pitch)
        # A user's axes will lose some height to the legend and the footnote.
        self.pitch = pitch if self.fitted else 0.85 * self.plot_height / len(labels)
        self.row_font, step = font_for(self.pitch)
        if step > 1:
            self.footnotes.append(f"One row in {step} is named.")
        # A heading is never skipped, or its rows would pass for those of the one before.
        self.named_rows = [
            row
            for start, end in pairwise([*(heading_rows or [0]), len(labels) + step])
            for row in range(start, max(end - step, start) + 1, step)
            if row < len(labels)
        ]
        self.ax.tick_params(axis="y", left=False, labelsize=self.row_font)
        self.ax.set_yticks(self.named_rows, [labels[row] for row in self.named_rows], **LITERAL)
        self.style_names(heading_rows, fontweight="bold")
        return np.array(y)

    def style_names(self, y: Any, **style: Any) -> None:
        """Restyle the names of the rows at `y`."""
        rows = set(y)
        for row, tick in zip(self.named_rows, self.ax.yaxis.majorTicks, strict=False):
            if row in rows:
                tick.label1.set(**style)

    def stripes(self, y: np.ndarray) -> None:
        """A faint band along every other row, or along each named one if not all are."""
        y = y[::2] if set(y) <= set(self.named_rows) else np.intersect1d(y, self.named_rows)
        bands = [[(0, row - 0.5), (1, row - 0.5), (1, row + 0.5), (0, row + 0.5)] for row in y]
        style: Any = {"transform": self.ax.get_yaxis_transform(), "linewidth": 0, "zorder": 0}
        self.ax.add_collection(PolyCollection(bands, color="#F2F2F2", **style), autolim=False)
        self.ax.spines["left"].set_visible(False)

    def write_in_rows(self, y: np.ndarray, text: str) -> None:
        """Words in place of the marks of the rows at `y`."""
        backing = {"color": "white", "linewidth": 0, "pad": 0.3}
        self._write(0, y, [text] * len(y), color=GREY, bbox=backing, in_layout=False)

    def write_beside_rows(self, y: np.ndarray, texts: Sequence[str]) -> None:
        """A column of text right of the plot."""
        self._write(1, y, texts)

    def _write(self, x: float, y: np.ndarray, texts: Sequence[str], **style: Any) -> None:
        style |= {"fontsize": min(SMALL, self.row_font), "va": "center_baseline", **LITERAL}
        style["transform"] = self.shifted(self.ax.get_yaxis_transform(), 3)
        named = set(self.named_rows)
        for row, text in zip(y, texts, strict=True):
            if row in named:
                self.ax.text(x, row, text, **style)

    def marks(
        self, y: np.ndarray, estimates: WithLimits, style: dict[str, Any], filled: Any
    ) -> None:
        """Estimates along x, with their intervals."""
        size = min(3.3, 0.45 * self.pitch)
        _, low, high = np.clip(estimates, *self.ax.get_xlim())
        known = ~np.isnan(low + high)
        self.ax.hlines(y[known], low[known], high[known], color=style["color"], lw=size / 4)
        self.points(estimates.value, y, style | {"markersize": size}, filled)

    def points(self, x: np.ndarray, y: np.ndarray, style: dict[str, Any], filled: Any) -> None:
        """The style's marker may be an array. A point off the scale is an arrow at its end."""
        shown, known = np.clip(x, *self.ax.get_xlim()), ~np.isnan(x)
        markers = np.select([x < shown, x > shown], ["<", ">"], style["marker"])
        faces = np.where(filled | (x != shown), style["color"], "white")
        style = style | {"zorder": 3, "clip_on": False, "in_layout": False}
        for marker, face in dict.fromkeys(zip(markers[known], faces[known], strict=True)):
            alike = known & (markers == marker) & (faces == face)
            self.ax.plot(shown[alike], y[alike], **style | {"marker": marker, "mfc": face})

    def name_points(self, points: np.ndarray, names: Sequence[str], colours: Sequence[str]) -> None:
        """Write the names in a column right of the plot, with a line to each (x, y) point."""
        ax, n_points, column = self.ax, len(points), 1.04
        line_height = 1.3 * SMALL
        self.ask_height(max(110 + self.full_width / 5, line_height * n_points))
        # From here on, positions are shares of the plot's width and height.
        step = min(line_height / self.plot_height, 1 / max(n_points, 1))
        across, up = (ax.transScale + ax.transLimits).transform(points).T
        # Each name is level with a point, but for the room that the others need: the mean of
        # pushing crowded names up and of pushing them down.
        stack = step * (np.arange(n_points) + 0.5)
        gaps = np.sort(up) - stack
        gaps = (np.maximum.accumulate(gaps) + np.minimum.accumulate(gaps[::-1])[::-1]) / 2
        heights = np.clip(gaps, 0, 1 - n_points * step) + stack
        line = {"arrowstyle": "-", "color": PALE, "lw": 0.3, "relpos": (0, 0.5), "patchA": None}
        style = {"va": "center", "fontsize": step * self.plot_height / 1.3, "zorder": 0.5}
        style |= {"annotation_clip": False, "arrowprops": line | {"shrinkA": 1, "shrinkB": 2}}
        style |= {"textcoords": ax.transAxes, **LITERAL}
        # From the top down, each height takes the point that it sees at the steepest angle. All
        # other points and heights then lie below that line, so no two lines cross.
        unnamed = np.ones(n_points, dtype=bool)
        for height in heights[::-1]:
            point = int(np.where(unnamed, (up - height) / (column - across), -np.inf).argmax())
            unnamed[point] = False
            xy = tuple(points[point])
            ax.annotate(names[point], xy, (column, height), color=colours[point], **style)

    def legend(self, entries: Sequence[LegendEntry], title: str = "") -> None:
        """Ask for a legend above the plot, where it hides nothing."""
        self._legend, self._legend_title = entries, title

    def _draw_legend(self) -> None:
        handles, labels = zip(*self._legend, strict=True)
        # It ends where the plot does, and may begin over the names on the left.
        room = self.plot_width + self._left_of_plot
        widths = [width(label, SMALL) + 3 * SMALL for label in labels]  # with handle and spacing
        n_columns = len(labels) if sum(widths) <= room else max(int(room / max(widths)), 1)
        # The names are set afterwards, since a legend skips one that starts with an underscore.
        legend = self.ax.legend(handles, ["name"] * len(labels), ncols=n_columns, **_LEGEND)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=wrapped(label, room - 2 * SMALL, SMALL), **LITERAL)
        legend.set_title(self._legend_title)
        legend.get_title().set(fontsize=SMALL, **LITERAL)

    def nothing(self, reason: str) -> Axes:
        """Say why there is nothing to draw."""
        text = wrapped(reason, self.plot_width)
        centred = {"ha": "center", "va": "center", "transform": self.ax.transAxes, **LITERAL}
        self.ax.text(0.5, 0.5, text, fontsize=FONT_SIZE, **centred)
        self.ax.set(xticks=[], yticks=[])
        self.ax.spines[:].set_visible(False)
        self.ask_height(ROW_HEIGHT * (len(text.splitlines()) + 1))
        return self.finish()

    def label_y(self, text: str) -> None:
        """Call it once the plot has its height."""
        text = wrapped(text, max(self.plot_height, LEAST_PLOT_WIDTH))
        self.ax.set_ylabel(text, labelpad=2, fontsize=FONT_SIZE, **LITERAL)

    def finish(self, xlabel: str = "") -> Axes:
        """Add the legend, the x label and the footnote, and fit our own figure to its contents."""
        ax = self.ax
        if not self._is_wide_enough:
            self.ask_width()
        space_ticks(ax.xaxis, self.plot_width)
        if self._legend:
            self._draw_legend()
        ax.set_xlabel(wrapped(xlabel, self.title_width), labelpad=2, fontsize=FONT_SIZE, **LITERAL)
        # A user's panel may have to line up with others, and then gets less than its full width.
        room = self.full_width if self.fitted else self.full_width / LAYOUT_GAIN
        footnote = wrapped(joined(*self.footnotes), room, SMALL)
        style = {"color": GREY, "fontsize": SMALL, **LITERAL}
        if self.fitted:
            left = MARGIN / self.full_width
            self._fit(self.fitted, self.fitted.supxlabel(footnote, x=left, ha="left", **style))
        elif footnote:
            under_label: Any = (ax.transAxes, ax.xaxis.label)
            offset = (-self._left_of_plot, -MARGIN)
            ax.annotate(footnote, (0, 0), offset, under_label, "offset points", va="top", **style)
        return ax

    def _fit(self, figure: Figure, footnote: Text) -> None:
        """Make the figure as large as the plot and all that stands around it."""
        figure.set_figwidth((self.full_width + 2 * MARGIN) / INCH)
        colour_bars = [ax for ax in figure.axes if ax is not self.ax]
        around = filter(None, [*colour_bars, self.ax.get_legend(), self.ax.xaxis, footnote])
        with no_glyph_warnings():
            boxes = filter(None, [artist.get_tightbbox() for artist in around])
        height = sum(self._points(max(box.height, 0)) + 2 * MARGIN for box in boxes)
        figure.set_figheight((self.plot_height + height + MARGIN) / INCH)
