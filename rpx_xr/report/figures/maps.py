"""A table of values as coloured cells, with a colour bar and, where they fit, the numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm, Normalize

from rpx_xr.report.figures.canvas import FAINT, INK, Canvas, font_for, series_style
from rpx_xr.report.figures.scales import plain_ticks, space_ticks
from rpx_xr.report.figures.text import (
    FONT_SIZE,
    LINE_HEIGHT,
    LITERAL,
    SMALL,
    SMALLEST,
    width,
    wrapped,
)
from rpx_xr.report.labels import numbers_in

SEQUENTIAL = "viridis"  # dark is low
DIVERGING = "PuOr"  # orange below the middle, purple above
# More cells go into a PDF or SVG as one image, which keeps the file small and quick to open.
MOST_VECTOR_CELLS = 150
# About a full page of numbers. Each is drawn separately, so more would be slow too.
MOST_NUMBERED_CELLS = 2500
# The brightness of red, green and blue (ITU-R BT.601).
LUMA = (0.299, 0.587, 0.114)
# In points: between neighbouring texts, and the thickness of the colour bar.
GAP, BAR_THICKNESS = 3, 6


@dataclass(frozen=True)
class HeatMap:
    """(row, column) values, with NaN for a cell that is hatched."""

    values: np.ndarray
    columns: Sequence[str]
    title: str
    colours: str
    scale: Normalize
    numbered: bool = False
    digits: int | None = None  # of the numbers; by default what the scale needs
    significant: np.ndarray | None = None  # the cells that stand out

    def draw(self, canvas: Canvas, y: np.ndarray) -> str:
        """Draw it in the rows at `y`. Returns how significant cells stand out: "Bold" or "Dots"."""
        n_columns = len(self.columns)
        numbers = self._numbers()
        # The width of a cell that holds any of the numbers, in bold and in the smallest font.
        needed = 1.15 * width(max(numbers.flat, key=len), SMALLEST) + 2 if numbers.size else np.inf
        upright_name = 0 if self._are_counted else LINE_HEIGHT * SMALLEST
        canvas.ask_width(n_columns * needed, n_columns * upright_name)
        mesh = self._mesh(canvas, y)
        self._name_columns(canvas)
        self._colour_bar(canvas, mesh)

        is_dark = mesh.to_rgba(self.values)[..., :3] @ LUMA < 0.5
        cell_width = canvas.plot_width / n_columns
        size = min(SMALL, SMALLEST * cell_width / needed, canvas.pitch / LINE_HEIGHT)
        if round(size, 6) >= SMALLEST:
            self._write_numbers(canvas, y, numbers, is_dark, size)
            return "Bold"
        if self.significant is not None:
            dot_size = float(np.clip(cell_width / 4, 0.8, 2))
            for cells, colour in ((is_dark, "white"), (~is_dark, INK)):
                rows, columns = np.nonzero(self.significant & cells)
                dots = series_style(0, dot_size, color=colour, markeredgewidth=0)
                canvas.ax.plot(columns, y[rows], rasterized=len(rows) > 1000, **dots)
        return "Dots"

    @property
    def _are_counted(self) -> bool:
        """Whether the columns count up by one. Then a reader can tell each from a few names."""
        return bool((np.diff(numbers_in(self.columns)) == 1).all()) and len(self.columns) > 1

    def _mesh(self, canvas: Canvas, y: np.ndarray) -> QuadMesh:
        ax, grid = canvas.ax, np.full((y[-1] + 1, len(self.columns)), np.nan)
        grid[y] = self.values
        if np.isnan(self.values).any():
            ax.patch.set(hatch="//////", edgecolor=FAINT)
        for heading in np.setdiff1d(np.arange(len(grid)), y):
            ax.axhspan(heading - 0.5, heading + 0.5, color="white", linewidth=0)
        ax.grid(False)
        ax.spines[:].set_visible(False)
        edges = (np.arange(size + 1) - 0.5 for size in grid.shape[::-1])
        is_image = grid.size > MOST_VECTOR_CELLS
        return ax.pcolormesh(*edges, grid, cmap=self.colours, norm=self.scale, rasterized=is_image)

    def _name_columns(self, canvas: Canvas) -> None:
        """Level if the names fit or merely count, else upright."""
        pitch = canvas.plot_width / len(self.columns)
        longest = max(map(width, self.columns)) + GAP
        is_level = longest <= pitch or self._are_counted
        size, step = (FONT_SIZE, math.ceil(longest / pitch)) if is_level else font_for(pitch)
        if step > 1 and not is_level:
            canvas.footnotes.append(f"One column in {step} is named.")
        canvas.ax.tick_params(axis="x", labelsize=size, labelrotation=0 if is_level else 90)
        canvas.ax.set_xticks(range(0, len(self.columns), step), self.columns[::step], **LITERAL)

    def _colour_bar(self, canvas: Canvas, mesh: Any) -> None:
        low, high = mesh.norm.vmin, mesh.norm.vmax
        # An arrow shows that values lie beyond an end, by more than rounding.
        slack = 1e-9 * (high - low)
        below, above = (self.values < low - slack).any(), (self.values > high + slack).any()
        options: Any = {"extend": ("neither", "min", "max", "both")[below + 2 * above]}
        if canvas.fitted:
            options |= {"pad": 0, "fraction": 0.3, "aspect": canvas.plot_width / BAR_THICKNESS}
        bar = canvas.ax.figure.colorbar(mesh, ax=canvas.ax, location="top", **options)
        bar.set_label(wrapped(self.title, canvas.title_width), fontsize=FONT_SIZE, **LITERAL)
        bar.ax.tick_params(labelsize=SMALL, width=0.5, length=2, pad=1)
        plain_ticks(bar.ax.xaxis, low, high, isinstance(mesh.norm, LogNorm))
        space_ticks(bar.ax.xaxis, canvas.plot_width)
        bar.ax.spines[:].set_visible(False)

    def _numbers(self) -> np.ndarray:
        """The values as text, or an empty array if they are not to be written."""
        if not self.numbered or self.values.size > MOST_NUMBERED_CELLS:
            return np.empty(0)
        scale: Any = self.scale
        sign = "+" if scale.vmin == -scale.vmax else ""
        # Enough to tell twenty steps of the scale apart, which is more than its colours do.
        decimals = max(math.ceil(-math.log10((scale.vmax - scale.vmin) / 20.5)), 0)
        spans_decades = scale.vmax > 5 * scale.vmin and isinstance(self.scale, LogNorm)

        def number(value: float) -> str:
            if abs(value) >= 1e5 or (spans_decades and self.digits is None):
                form = "#.3g"
            elif self.digits is not None:
                form = f"z.{self.digits}f"
            else:
                form = f"z.{decimals}f" if decimals <= 4 else ".1e"
            return f"{value:{sign}{form}}".replace("-", "−").rstrip(".")

        return np.vectorize(number, otypes=[object])(np.nan_to_num(self.values))

    def _write_numbers(
        self, canvas: Canvas, y: np.ndarray, numbers: np.ndarray, is_dark: np.ndarray, size: float
    ) -> None:
        style: Any = {"ha": "center", "va": "center_baseline", "in_layout": False, **LITERAL}
        for row, column in np.argwhere(np.isfinite(self.values)):
            is_bold = self.significant is not None and self.significant[row, column]
            style["color"] = "white" if is_dark[row, column] else INK
            style["weight"] = "bold" if is_bold else "normal"
            canvas.ax.text(column, y[row], numbers[row, column], fontsize=size, **style)
