"""What all figures share: their size, colours, rows, legend and footnote."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from rpx_xr.errors import RpxError
from rpx_xr.report.figures.text import FONT_SIZE, SMALL, literal, shortened, width, wrapped

# All lengths are in points.
COLUMN_WIDTH = 3.4 * 72
ROW_HEIGHT = 9.5
PAGE_ROWS = 60  # what fits on a page; more rows stand closer
SMALLEST_FONT = 5.0
# Okabe and Ito's colours, without the yellow. Each series has its own marker too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<")
INK, GREY, FAINT = "#1A1A1A", "#666666", "#E6E6E6"
DIVERGING = "PuOr"
# More cells than this go into a PDF or SVG as one image.
_VECTOR_CELLS = 150


class Column(Figure):
    """A figure one column wide, whose height follows what is drawn on it."""

    def __init__(self, **options: Any) -> None:
        options.update(figsize=(COLUMN_WIDTH / 72, 3), layout="constrained")
        super().__init__(**options)

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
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


def round_ticks(*, integer: bool = False) -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10], integer=integer)


def key(**style: Any) -> Line2D:
    """A legend's entry."""
    return Line2D([], [], **style)


class Canvas:
    """Axes being drawn on. A user's own figure keeps its size and its layout."""

    def __init__(self, ax: Axes | None) -> None:
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.figure(FigureClass=Column, dpi=150).add_subplot()
        if not isinstance(ax, Axes):
            raise RpxError(f"ax must be one matplotlib Axes or None, not a {type(ax).__name__}.")
        self.ax = ax
        self.column = ax.figure if isinstance(ax.figure, Column) else None
        self.height = 0.0  # of the axes and what stands above them
        self.room = COLUMN_WIDTH - 45 if self.column else self._points(ax.bbox.width)
        self.notes: list[str] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_linewidth(0.5)
        ax.tick_params(labelsize=FONT_SIZE, width=0.5, length=2, pad=2)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(round_ticks())
            axis.set_major_formatter(ScalarFormatter(useOffset=False))
        ax.set_axisbelow(True)

    def _points(self, pixels: float) -> float:
        return pixels * 72 / self.ax.figure.dpi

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
        if self.column:
            self.room = COLUMN_WIDTH - max(map(width, labels)) - 20
        else:
            pitch = 0.9 * self._points(self.ax.bbox.height) / len(labels)
        self.row_font, self.row_step = _fitting(pitch)
        if self.row_step > 1:
            self.notes.append(f"One row in {self.row_step} is named.")
        # A heading is never skipped, or its rows would pass for those of the one before.
        ticks = self.named_rows = [
            row
            for start, end in pairwise([*(headings or [0]), len(labels) + self.row_step])
            for row in range(start, max(end - self.row_step, start) + 1, self.row_step)
            if row < len(labels)
        ]
        shown = [labels[row] for row in ticks]
        self.ax.set_yticks(ticks, shown, **literal(*shown, size=self.row_font))
        self.ax.tick_params(axis="y", left=False)
        for tick, label in zip(ticks, self.ax.get_yticklabels(), strict=True):
            label.set_fontweight("bold" if tick in headings else "normal")
        return np.array(places)

    def guides(self, y: np.ndarray) -> None:
        """A faint line along each row."""
        along = self.ax.get_yaxis_transform()
        self.ax.hlines(y, 0, 1, transform=along, color=FAINT, linewidth=0.5, zorder=0)
        self.ax.spines["left"].set_visible(False)

    def remark(self, y: Sequence[float] | np.ndarray, texts: Sequence[str]) -> None:
        """Words in place of the marks of the rows at `y`."""
        for place, text in zip(y, texts, strict=True):
            if place not in self.named_rows:
                continue
            self.ax.text(
                0.02,
                place,
                text,
                transform=self.ax.get_yaxis_transform(),
                va="center_baseline",
                color=GREY,
                in_layout=False,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.3},
                **literal(text, size=min(SMALL, self.row_font)),
            )

    def cells(
        self,
        values: np.ndarray,
        y: np.ndarray,
        columns: Sequence[str],
        label: str,
        colours: str,
        limits: tuple[float, float],
        extend: Any = "neither",
    ) -> None:
        """A map of (row, column) values with its colour bar. NaN is left blank."""
        grid = np.full((y[-1] + 1, len(columns)), np.nan)
        grid[y] = values
        self.ax.patch.set(hatch="//////", edgecolor=FAINT)
        for heading in np.setdiff1d(np.arange(len(grid)), y):
            self.ax.axhspan(heading - 0.5, heading + 0.5, color="white", linewidth=0)
        mesh = self.ax.pcolormesh(
            np.arange(len(columns) + 1) - 0.5,
            np.arange(len(grid) + 1) - 0.5,
            grid,
            cmap=colours,
            norm=Normalize(*limits),
            rasterized=grid.size > _VECTOR_CELLS,
        )
        self.ax.grid(False)
        self.ax.spines[:].set_visible(False)
        self._columns(columns)
        pad: Any = {"pad": 3 / self.height} if self.column else {}
        bar = self.ax.figure.colorbar(mesh, location="top", aspect=30, extend=extend, **pad)
        bar.set_label(wrapped(label, self.room, FONT_SIZE), **literal(label))
        bar.ax.tick_params(labelsize=SMALL, width=0.5, length=2, pad=1)
        bar.set_ticks(round_ticks())
        bar.ax.spines[:].set_visible(False)
        self.height += 36

    def _columns(self, labels: Sequence[str]) -> None:
        """Name the columns: level if the names fit or are mere numbers, else upright."""
        pitch, longest = self.room / len(labels), max(map(width, labels))
        level = longest + 3 <= pitch or longest < width("0000")
        size, step = (FONT_SIZE, math.ceil((longest + 4) / pitch)) if level else _fitting(pitch)
        if step > 1 and not level:
            self.notes.append(f"One column in {step} is named.")
        shown = labels[::step]
        self.ax.set_xticks(
            range(0, len(labels), step),
            shown,
            rotation=0 if level else 90,
            **literal(*shown, size=size),
        )
        self.height += 0 if level else longest

    def legend(self, entries: Sequence[tuple[Artist, str]]) -> None:
        """A legend above the axes, where it hides nothing."""
        handles, labels = zip(*entries, strict=True)
        room = COLUMN_WIDTH - 12 if self.column else self.room
        labels = tuple(shortened(labels, room - 20))
        spans = [width(label, SMALL) + 3 * SMALL for label in labels]
        n_columns = len(labels) if sum(spans) <= room else max(int(room / max(spans)), 1)
        # The names are set afterwards, since a legend skips one that starts with an underscore.
        legend = self.ax.legend(
            handles,
            ["name"] * len(labels),
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=n_columns,
            fontsize=SMALL,
            frameon=False,
            borderaxespad=0.2,
            borderpad=0,
            columnspacing=1,
            handlelength=1.5,
            handletextpad=0.4,
            labelspacing=0.3,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **literal(label, size=SMALL))
        self.height += 8.5 * math.ceil(len(labels) / n_columns)

    def nothing(self, reason: str) -> Axes:
        """Say why there is nothing to draw."""
        text = wrapped(reason, self.room, FONT_SIZE)
        self.ax.text(
            0.5, 0.5, text, ha="center", va="center", transform=self.ax.transAxes, **literal(text)
        )
        self.ax.set(xticks=[], yticks=[])
        self.ax.spines[:].set_visible(False)
        self.height = 10 * (text.count("\n") + 1)
        return self.finish()

    def finish(self, xlabel: str = "") -> Axes:
        """Write the notes under the axes, and fit a figure of our own to its contents."""
        ax, room = self.ax, COLUMN_WIDTH - 8 if self.column else self.room
        xlabel = wrapped(xlabel, self.room, FONT_SIZE)
        ax.set_xlabel(xlabel, labelpad=2, **literal(xlabel))
        note = wrapped(" ".join(self.notes), room, SMALL)
        style = {"color": GREY, **literal(note, size=SMALL)}
        if self.column:
            self.column.supxlabel(note, x=0.015, ha="left", **style)
            below = 22 + 9 * len(xlabel.splitlines()) + 7.4 * len(note.splitlines())
            self.column.set_figheight((self.height + below) / 72)
        elif note:
            under: Any = (ax.transAxes, ax.xaxis.label)
            ax.annotate(note, (0, 0), (0, -3), under, "offset points", va="top", **style)
        return ax


def _fitting(pitch: float) -> tuple[float, int]:
    """The font size for names that lie `pitch` apart, and every how many can be shown."""
    step = math.ceil(1.15 * SMALLEST_FONT / pitch)
    return min(FONT_SIZE, step * pitch / 1.15), step
