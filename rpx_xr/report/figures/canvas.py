"""What all figures share: their size, colours, axes, rows, marks, maps, legend and footnote."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from rpx_xr.errors import RpxError
from rpx_xr.report.figures.text import (
    FONT_SIZE,
    LITERAL,
    SMALL,
    SMALLEST,
    one_glyph_warning,
    shortened,
    width,
    wrapped,
)
from rpx_xr.report.formatting import joined, listed

# All lengths are in points.
COLUMN_WIDTH, PAGE_WIDTH = 3.4 * 72, 7.2 * 72
ROW_HEIGHT = 9.5
PAGE_ROWS = 60  # what fits on a page; more rows stand closer
# Okabe and Ito's colours, without the yellow. Each series has its own marker too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
INK, GREY, FAINT, LIGHT = "#1A1A1A", "#666666", "#E6E6E6", "#A9D6F2"
DIVERGING = "PuOr"  # orange below the middle, purple above
VECTOR_CELLS = 150  # more go into a PDF or SVG as one image
NUMBERED_CELLS = 2500
# How many interquartile ranges an axis follows a value beyond the quartiles.
FENCE = 20
# Journals refuse the default, Type 3. Without the second, a Φ makes a PDF embed its font twice.
TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
LEGEND: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}
LEGEND |= {"fontsize": SMALL, "borderaxespad": 0.2, "borderpad": 0, "columnspacing": 1}
LEGEND |= {"handlelength": 1.5, "handletextpad": 0.4, "labelspacing": 0.3}

Entry = tuple[Artist, str]  # of a legend


class Estimates(NamedTuple):
    """Arrays of one shape, NaN where unavailable."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def exact(cls, values: np.ndarray) -> "Estimates":
        return cls(values, *np.full((2, *values.shape), np.nan))

    def at(self, *index: Any) -> "Estimates":
        return Estimates(*(each[index] for each in self))

    def exclude(self, point: float) -> np.ndarray:
        return (self.low > point) | (self.high < point)


class FittedFigure(Figure):
    """A figure whose size follows what is drawn on it: one column wide, but for a wide map."""

    def __init__(self, **options: Any) -> None:
        options.update(figsize=(COLUMN_WIDTH / 72, 3), layout="constrained")
        super().__init__(**options)

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context(TRUETYPE), one_glyph_warning():
            super().savefig(*args, **options)


def series_style(number: int, size: float = 3.5, **changes: Any) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": size,
        "markeredgewidth": 0.7,
        "linestyle": "none",
        **changes,
    }


def round_ticks(*, integer: bool = False) -> ticker.MaxNLocator:
    return ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=integer)


def fenced(values: np.ndarray, fence: float, least: float = 0.0) -> np.ndarray:
    """Which values lie within `fence` interquartile ranges (or `least`s) of the quartiles.

    Scales span those alone, so that one diverged value does not hide the rest.
    """
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    if not len(ordered):
        return known
    quarter = (len(ordered) + 1) // 4
    first, third = ordered[quarter], ordered[-1 - quarter]
    spread = max(third - first, least)
    reach = fence * spread if spread else np.inf
    return known & (values >= first - reach) & (values <= third + reach)


def colour_scale(
    values: np.ndarray, *, log: bool = False, centred: bool = False, fence: float = FENCE
) -> Normalize:
    """A scale over the `fenced` values; or if `centred` on "no change", `fence` typical sizes."""
    values = np.log(values) if log else values
    if centred:
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        high = min(sizes.max(), fence * np.median(sizes)) if len(sizes) else 0.01
        low = -high
    else:
        inside = values[fenced(values, fence)]
        low, high = inside.min(), inside.max()
    if low == high:
        low, high = (0, 1) if 0 <= low <= 1 else sorted((0, 2 * low))
    return LogNorm(np.exp(low), np.exp(high)) if log else Normalize(low, high)


def _plain_ticks(axis: Axis, low: float, high: float, log: bool) -> None:
    decades = math.log10(high / low) if log else 0
    steps = [1, 2, 5] if decades < 1.7 else [1, 3] if decades < 3 else [1]
    axis.set_major_locator(
        round_ticks() if decades < 0.8 else ticker.LogLocator(subs=steps, numticks=5)
    )
    axis.set_minor_locator(ticker.NullLocator())
    narrow = bool(high - low < 1e-5 * abs(high))
    axis.set_major_formatter("{x:g}" if log else ticker.ScalarFormatter(useOffset=narrow))
    axis.get_offset_text().set_fontsize(SMALL)


class Canvas:
    """Axes being drawn on. A user's own figure keeps its size and its layout."""

    def __init__(self, ax: Axes | None) -> None:
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.figure(FigureClass=FittedFigure, dpi=150).add_subplot()
        if not isinstance(ax, Axes):
            raise RpxError(f"ax must be one matplotlib Axes or None, not a {type(ax).__name__}.")
        self.ax = ax
        self.own_figure = ax.figure if isinstance(ax.figure, FittedFigure) else None
        given_width, self.given_height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
        self.width = COLUMN_WIDTH if self.own_figure else given_width
        self.room = self.width - 45 * bool(self.own_figure)  # the width of the axes
        self.height = 0.0  # of the axes and what stands above them
        self.notes: list[str] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_linewidth(0.5)
        ax.tick_params(labelsize=FONT_SIZE, width=0.5, length=2, pad=2)
        ax.set_axisbelow(True)
        _plain_ticks(ax.xaxis, 0, 1, log=False)

    def span(
        self, axis: str, found: Estimates, log: bool, line: float | None = None, **style: Any
    ) -> Any:
        """Fit the "x" or "y" axis to the `fenced` estimates, and to a `line` that this draws."""
        scaled = np.log if log else np.array
        (value, low, high), ends = scaled(found), scaled([] if line is None else [line])
        lengths = (high - low)[np.isfinite(high - low)]
        typical = np.nanquantile(np.abs(value), 0.5, method="lower")
        usual = np.quantile(lengths, 0.5, method="lower") if len(lengths) else 0
        fence, least = (5, 0.5) if log else (FENCE, max(usual, typical))
        inside = fenced(value, fence, least)
        every = np.concatenate([value[inside], low[inside], high[inside]])
        every = np.append(every[fenced(every, fence, least)], [*ends, *value[inside]])
        margin = 0.05 * (np.ptp(every) or typical or 1)
        limits = np.array([every.min() - margin, every.max() + margin])
        limits = np.exp(limits) if log else limits
        self.ax.set(**{f"{axis}scale": "log" if log else "linear", f"{axis}lim": limits})
        _plain_ticks(getattr(self.ax, f"{axis}axis"), limits[0], limits[1], log)
        beyond = found.value[(found.value < limits[0]) | (found.value > limits[1])]
        if len(beyond):
            self.notes.append(f"Off the scale: {listed([f'{each:.3g}' for each in beyond], 4)}.")
        draw = self.ax.axvline if axis == "x" else self.ax.axhline
        faint: Any = {"color": GREY, "linewidth": 0.6, "zorder": 1}
        return None if line is None else draw(line, **faint | style)

    def rows(
        self, names: Sequence[str], groups: Sequence[str] = (), pitch: float = ROW_HEIGHT
    ) -> np.ndarray:
        """Name the rows from the top down, with a heading where `groups` changes. Gives their y."""
        labels: list[str] = []
        places, headings = [], []
        for row, name in enumerate(names):
            if groups and (row == 0 or groups[row] != groups[row - 1]):
                headings.append(len(labels))
                labels.append(groups[row])
            places.append(len(labels))
            labels.append(name)
        self.ax.set_ylim(len(labels) - 0.5, -0.5)
        pitch *= 0.75 if len(labels) > PAGE_ROWS else 1
        self.height += max(len(labels) * pitch, 22)
        if self.own_figure:
            self.room = self.width - max(map(width, labels)) - 16
        else:
            pitch = 0.9 * self.given_height / len(labels)
        self.pitch = pitch
        self.row_font, step = _fitting(pitch)
        if step > 1:
            self.notes.append(f"One row in {step} is named.")
        # A heading is never skipped, or its rows would pass for those of the one before.
        ticks = self.named_rows = [
            row
            for start, end in pairwise([*(headings or [0]), len(labels) + step])
            for row in range(start, max(end - step, start) + 1, step)
            if row < len(labels)
        ]
        self.ax.tick_params(axis="y", left=False, labelsize=self.row_font)
        self.ax.set_yticks(ticks, [labels[row] for row in ticks], **LITERAL)
        # Measuring them all would take a quarter of the time, and tell the layout no more.
        measured = {*headings, *sorted(ticks, key=lambda row: width(labels[row]))[-3:]}
        for row, tick in zip(ticks, self.ax.yaxis.majorTicks, strict=False):
            tick.label1.set_fontweight("bold" if row in headings else "normal")
            tick.label1.set_in_layout(row in measured)
        return np.array(places)

    def guides(self, y: np.ndarray) -> None:
        """A faint band along every other row, or along each named one if not all are."""
        y = y[::2] if set(y) <= set(self.named_rows) else np.intersect1d(y, self.named_rows)
        bands = [[(0, at - 0.5), (1, at - 0.5), (1, at + 0.5), (0, at + 0.5)] for at in y]
        style: Any = {"transform": self.ax.get_yaxis_transform(), "linewidth": 0, "zorder": 0}
        self.ax.add_collection(PolyCollection(bands, color="#F2F2F2", **style), autolim=False)
        self.ax.spines["left"].set_visible(False)

    def remark(self, y: np.ndarray, texts: str | Sequence[str], x: float = 0.02) -> None:
        """Words in the rows at `y`: in place of their marks, or with `x` above 1, beside them."""
        style: Any = {"fontsize": min(SMALL, self.row_font), "va": "center_baseline", **LITERAL}
        style["transform"] = self.ax.get_yaxis_transform()
        if x < 1:
            style |= {"color": GREY, "bbox": {"color": "white", "linewidth": 0, "pad": 0.3}}
        pairs = zip(y, np.broadcast_to(texts, len(y)), strict=True)
        named = [(at, str(text)) for at, text in pairs if at in self.named_rows]
        for at, text in named:
            self.ax.text(x, at, text, in_layout=False, **style)
        if named and x > 1:
            max(self.ax.texts, key=lambda each: len(each.get_text())).set_in_layout(True)

    def marks(self, y: np.ndarray, found: Estimates, series: int, filled: Any, shapes: Any) -> None:
        """Estimates along x, with their intervals. `shapes` may replace the series' marker."""
        size = min(3.3, 0.45 * self.pitch)
        style, (_, low, high) = series_style(series, size), np.clip(found, *self.ax.get_xlim())
        known = ~np.isnan(low + high)
        self.ax.hlines(y[known], low[known], high[known], color=style["color"], lw=size / 4)
        self.points(found.value, y, style if shapes is None else style | {"marker": shapes}, filled)

    def points(self, x: np.ndarray, y: np.ndarray, style: dict[str, Any], filled: Any) -> None:
        """The style's marker may be an array. A point off the scale is an arrow at its end."""
        shown, known = np.clip(x, *self.ax.get_xlim()), ~np.isnan(x)
        shapes = np.select([x < shown, x > shown], ["<", ">"], style["marker"])
        faces = np.where(filled | (x != shown), style["color"], "white")
        style = style | {"zorder": 3, "clip_on": False, "in_layout": False}
        for shape, face in dict.fromkeys(zip(shapes[known], faces[known], strict=True)):
            own = known & (shapes == shape) & (faces == face)
            self.ax.plot(shown[own], y[own], **style | {"marker": shape, "markerfacecolor": face})

    def cells(
        self,
        values: np.ndarray,
        y: np.ndarray,
        columns: Sequence[str],
        label: str,
        colours: str,
        scale: Normalize,
        *,
        numbered: bool = True,
        sure: np.ndarray | None = None,
    ) -> str:
        """A map of (row, column) values with its colour bar, and their numbers where those fit.

        NaN is hatched. The cells that are `sure` stand out; the result says by what.
        """
        numbers = _numbers(values, scale) if numbered and values.size <= NUMBERED_CELLS else None
        needed = (
            np.inf if numbers is None else 1.15 * width(max(numbers.flat, key=len), SMALLEST) + 2
        )
        if self.own_figure:
            spare = PAGE_WIDTH - self.width + self.room
            least = 0 if all(map(str.isdecimal, columns)) else 1.2 * SMALLEST
            wanted = len(columns) * (needed if len(columns) * needed <= spare else least)
            grown = float(np.clip(wanted, self.room, spare)) - self.room
            self.width, self.room = self.width + grown, self.room + grown
        grid = np.full((y[-1] + 1, len(columns)), np.nan)
        grid[y] = values
        if np.isnan(values).any():
            self.ax.patch.set(hatch="//////", edgecolor=FAINT)
        for heading in np.setdiff1d(np.arange(len(grid)), y):
            self.ax.axhspan(heading - 0.5, heading + 0.5, color="white", linewidth=0)
        edges = (np.arange(size + 1) - 0.5 for size in grid.shape[::-1])
        mesh = self.ax.pcolormesh(
            *edges, grid, cmap=colours, norm=scale, rasterized=grid.size > VECTOR_CELLS
        )
        self.ax.grid(False)
        self.ax.spines[:].set_visible(False)
        self._name_columns(columns)
        self._colour_bar(mesh, values, label)

        dark = mesh.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
        fit = min(self.room / len(columns) / needed, self.pitch / (1.15 * SMALLEST))
        if numbers is not None and fit > 0.999:
            style: Any = {"ha": "center", "va": "center_baseline", "in_layout": False, **LITERAL}
            style["fontsize"] = min(SMALL, fit * SMALLEST)
            for row, column in np.argwhere(np.isfinite(values)):
                style["color"] = "white" if dark[row, column] else INK
                style["weight"] = "bold" if sure is not None and sure[row, column] else "normal"
                self.ax.text(column, y[row], numbers[row, column], **style)
            return "Bold"
        size = float(np.clip(0.25 * self.room / len(columns), 0.8, 2))
        for own, colour in () if sure is None else ((sure & dark, "white"), (sure & ~dark, INK)):
            row, column = np.nonzero(own)
            dots = series_style(0, size, color=colour, markeredgewidth=0)
            self.ax.plot(column, y[row], rasterized=len(row) > 1000, **dots)
        return "Dots"

    def _colour_bar(self, mesh: Any, values: np.ndarray, label: str) -> None:
        low, high = mesh.norm.vmin, mesh.norm.vmax
        slack = 1e-9 * (high - low)
        passed = int((values < low - slack).any()) + 2 * int((values > high + slack).any())
        options: Any = {"extend": ("neither", "min", "max", "both")[passed]}
        options |= {"pad": 3 / self.height, "aspect": self.room / 6} if self.own_figure else {}
        bar = self.ax.figure.colorbar(mesh, location="top", **options)
        label = wrapped(label, self.room, FONT_SIZE)
        bar.set_label(label, fontsize=FONT_SIZE, **LITERAL)
        bar.ax.tick_params(labelsize=SMALL, width=0.5, length=2, pad=1)
        _plain_ticks(bar.ax.xaxis, low, high, isinstance(mesh.norm, LogNorm))
        bar.ax.spines[:].set_visible(False)
        self.height += 27 + 9 * len(label.splitlines())

    def _name_columns(self, labels: Sequence[str]) -> None:
        """Level if the names fit or are mere numbers, else upright."""
        pitch, longest = self.room / len(labels), max(map(width, labels))
        level = longest + 3 <= pitch or all(map(str.isdecimal, labels))
        size, step = (FONT_SIZE, math.ceil((longest + 3) / pitch)) if level else _fitting(pitch)
        if step > 1 and not level:
            self.notes.append(f"One column in {step} is named.")
        self.ax.tick_params(axis="x", labelsize=size, labelrotation=0 if level else 90)
        self.ax.set_xticks(range(0, len(labels), step), labels[::step], **LITERAL)
        self.height += 0 if level else longest * size / FONT_SIZE

    def legend(self, entries: Sequence[Entry]) -> None:
        """A legend above the axes, where it hides nothing."""
        if not entries:
            return
        room = self.width - 12 * bool(self.own_figure)
        handles, labels = [at for at, _ in entries], shortened((at for _, at in entries), room - 20)
        spans = [width(label, SMALL) + 3 * SMALL for label in labels]
        n_columns = len(labels) if sum(spans) <= room else max(int(room / max(spans)), 1)
        # The names are set afterwards, since a legend skips one that starts with an underscore.
        legend = self.ax.legend(handles, ["name"] * len(labels), ncols=n_columns, **LEGEND)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **LITERAL)
        self.height += 8.5 * math.ceil(len(labels) / n_columns)

    def nothing(self, reason: str) -> Axes:
        """Say why there is nothing to draw."""
        text = wrapped(reason, self.room, FONT_SIZE)
        centred = {"ha": "center", "va": "center", "transform": self.ax.transAxes, **LITERAL}
        self.ax.text(0.5, 0.5, text, fontsize=FONT_SIZE, **centred)
        self.ax.set(xticks=[], yticks=[])
        self.ax.spines[:].set_visible(False)
        self.height = 10 * (text.count("\n") + 1)
        return self.finish()

    def finish(self, xlabel: str = "", ylabel: str = "") -> Axes:
        """Write the notes under the axes, and fit a figure of our own to its contents."""
        ax, style = self.ax, {"labelpad": 2, "fontsize": FONT_SIZE, **LITERAL}
        xlabel = wrapped(xlabel, self.room, FONT_SIZE)
        ax.set_xlabel(xlabel, **style)
        ax.set_ylabel(wrapped(ylabel, max(self.height - 20, 100), FONT_SIZE), **style)
        note = wrapped(joined(*self.notes), self.width - 8 * bool(self.own_figure), SMALL)
        style = {"color": GREY, "fontsize": SMALL, **LITERAL}
        if self.own_figure:
            self.own_figure.supxlabel(note, x=4 / self.width, ha="left", **style)
            below = 22 + 9 * len(xlabel.splitlines()) + 7.4 * len(note.splitlines())
            self.own_figure.set_size_inches(self.width / 72, (self.height + below) / 72)
        elif note:
            under: Any = (ax.transAxes, ax.xaxis.label)
            ax.annotate(note, (0, 0), (0, -3), under, "offset points", va="top", **style)
        return ax


def _fitting(pitch: float) -> tuple[float, int]:
    """The font size for names that lie `pitch` apart, and every how many can be shown."""
    step = math.ceil(1.15 * SMALLEST / pitch)
    return min(FONT_SIZE, step * pitch / 1.15), step


def _numbers(values: np.ndarray, scale: Any) -> np.ndarray:
    """The values as text, with the decimals that tell twenty steps of the scale apart."""
    decimals = max(math.ceil(-math.log10((scale.vmax - scale.vmin) / 20.5)), 0)
    sign = "+" if scale.vmin == -scale.vmax else ""
    plain = decimals <= 4 and not (scale.vmax > 5 * scale.vmin and isinstance(scale, LogNorm))

    def number(value: float) -> str:
        form = f"z.{decimals}f" if plain and abs(value) < 1e5 else "#.3g" if decimals < 5 else ".1e"
        return f"{value:{sign}{form}}".replace("-", "−").rstrip(".")

    return np.vectorize(number, otypes=[object])(np.nan_to_num(values))
