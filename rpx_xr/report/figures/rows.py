"""The runs that a figure shows, and the ways to draw a grid of their numbers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rpx_xr.errors import RpxError, check_count, listing, nearest
from rpx_xr.report.datasets import RunArrays
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    ROW_HEIGHT,
    Canvas,
    Estimates,
    colour_scale,
    series_style,
)
from rpx_xr.report.figures.text import LITERAL, NAME_WIDTH, short, shortened
from rpx_xr.report.formatting import level, listed
from rpx_xr.report.results import UNNAMED_TASK, Results, Runs, names_of

TOP = 150
SHARED_ROWS = 400  # among many tasks
MOST_SERIES = len(COLOURS)
MOST_NUMBERED_COLUMNS = 24  # across a page
Labels = Any  # one label, several, or None for all


def chosen(runs: Any, wanted: Mapping[str, Labels]) -> Any:
    """Those of the `Runs`, or rows of a DataFrame, whose labels are among the wanted ones."""
    keep = np.ones(len(runs), dtype=bool)
    wanted = {dim: labels for dim, labels in wanted.items() if labels is not None}
    for dim, labels in wanted.items():
        if dim not in runs:
            raise RpxError(f"The results have no {dim!r} to choose from. Leave that argument out.")
        several = not isinstance(labels, str) and np.iterable(labels)
        labels = [np.asarray(each).item() for each in (labels if several else [labels])]
        known = runs[dim].unique().tolist()
        for label in (label for label in labels if label not in known):
            raise RpxError(
                f"There is no {dim} {label!r}.{nearest(label, known)} The results have "
                f"{listing(known)}."
            )
        keep &= np.asarray(runs[dim].isin(labels))
    if not keep.any():
        asked = ", ".join(f"{dim} {labels!r}" for dim, labels in wanted.items())
        raise RpxError(f"The results have no run{asked and ' with '}{asked}, so nothing to draw.")
    return runs.take(np.flatnonzero(keep))


def runs_along(data: xr.DataArray | xr.Dataset, dims: Sequence[str]) -> pd.DataFrame:
    """A row for each combination of labels along `dims`."""
    if not dims:
        return pd.DataFrame(index=[0])
    indexes = [data.get_index(dim) for dim in dims]
    return pd.MultiIndex.from_product(indexes, names=dims).to_frame(index=False)


def short_list(names: Iterable[object], most: int = 6) -> str:
    return listed(shortened(dict.fromkeys(names)), most)


def interval(group: RunArrays, kind: str = "interval") -> str:
    """As `95% interval`."""
    confidence = group.options.get("confidence_level")
    return f"{level(confidence)} {kind}" if confidence else kind


def better(direction: str | None) -> str:
    """A remark for an axis."""
    return f" ({direction} is better)" if direction else ""


@dataclass(frozen=True)
class Rows:
    """Runs in the order of a figure's rows, task by task, and what to say of those left out."""

    runs: Any  # `Runs`, or a DataFrame of their labels
    dims: Sequence[str]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, results: object, task: Labels, models: Labels, needs: str = "") -> Self:
        """The chosen runs of results that have what the figure `needs`, as `means/change`."""
        every = results if isinstance(results, Runs) else Results(results).runs
        found, runs = every.results, chosen(every, {"task": task, "model": models})
        group, _, variable = needs.partition("/")
        if needs and variable not in found.analyses[group]:
            source = {"summary": "summarize", "comparison": "compare"}.get(group, group)
            raise RpxError(
                f"This figure needs {variable!r}, which these results lack. Pass the result of "
                f"rpx_xr.{source} or rpx_xr.analyze."
            )
        return cls(runs, list(found.labels))

    def take(self, places: np.ndarray, *notes: str) -> Self:
        return replace(self, runs=self.runs.take(places), notes=[*self.notes, *notes])

    def first(self, top: int | None) -> Self:
        """At most `top` runs of each task."""
        if top is None:
            return self
        check_count("top", top, 1)
        share = min(top, max(max(top, SHARED_ROWS) // len(self.tasks), 1))
        kept = np.flatnonzero(
            pd.Series(self.task_numbers).groupby(self.task_numbers).cumcount() < share
        )
        note = f"Showing the best {len(kept):,} of {len(self.runs):,} runs."
        return self if len(kept) == len(self.runs) else self.take(kept, note)

    def alike(self, kind_of: Callable[[Any], Any], why: str) -> tuple[Self, Any]:
        """The tasks of the first kind that is not None, and that kind: they can share a scale."""
        kinds = list(map(kind_of, self.runs.split(["task"])))
        first = next((kind for kind in kinds if kind is not None), None)
        shown = np.array([kind == first for kind in kinds])
        others = short_list(task for task, own in zip(self.tasks, shown, strict=True) if not own)
        note = f"Not shown, as {why}: {others}. Choose with task=."
        return self if shown.all() else self.take(shown[self.task_numbers], note), first

    @cached_property
    def tasks(self) -> list[Any]:
        return self.runs["task"].unique().tolist() if "task" in self.dims else [None]

    @cached_property
    def task_numbers(self) -> np.ndarray:
        return pd.factorize(self.runs["task"] if "task" in self.dims else np.zeros(len(self.runs)))[
            0
        ]

    def names(self, room: float = NAME_WIDTH, *, with_task: bool = False) -> list[str]:
        """Each run's model, with whichever other labels tell the runs of a task apart."""
        varying = (dim for dim in self.dims if dim == "model" or self.runs[dim].nunique() > 1)
        names = names_of(self.runs, [dim for dim in varying if with_task or dim != "task"])
        return shortened((name or "run" for name in names), room)

    def introduce(self, canvas: Canvas) -> None:
        if len(self.tasks) == 1 and self.tasks[0] not in (None, UNNAMED_TASK):
            canvas.notes.append(f"Task {short(self.tasks[0], 200)}.")
        canvas.notes += self.notes

    def draw(
        self, canvas: Canvas, names: Sequence[str] | None = None, pitch: float = ROW_HEIGHT
    ) -> np.ndarray:
        """Give each run its row, under its task's heading if there are several. Gives their y."""
        self.introduce(canvas)
        tasks = shortened(self.tasks, 0.85 * NAME_WIDTH)
        groups = [tasks[number] for number in self.task_numbers] if len(tasks) > 1 else []
        return canvas.rows(names or self.names(), groups, pitch)


@dataclass(frozen=True)
class Grid:
    """A number for each (run, column)."""

    rows: Rows
    columns: Sequence[str]
    found: Estimates
    title: str
    sure: np.ndarray | None = None  # which pass the `test`
    test: str = ""
    remark: str = ""
    interval: str = ""
    log: bool = False
    lower_is_better: bool = False
    origin: float | None = None  # the value that means "no change"

    def _named_rows(
        self, canvas: Canvas, turned: bool, pitch: float = ROW_HEIGHT
    ) -> tuple[np.ndarray, list[str], Estimates, np.ndarray]:
        """The rows' y, the other labels, and the numbers: by run, or if `turned` by column."""
        sure = np.ones(self.found.value.shape, dtype=bool) if self.sure is None else self.sure
        if turned:
            self.rows.introduce(canvas)
            y = canvas.rows(shortened(self.columns), pitch=pitch)
            return y, self.rows.names(with_task=True), Estimates(*(a.T for a in self.found)), sure.T
        y = self.rows.draw(canvas, pitch=pitch)
        canvas.remark(y[np.isnan(self.found.value).all(axis=1)], "unavailable")
        return y, shortened(self.columns, 110), self.found, sure

    def _explain(self, canvas: Canvas, intervals: str, stand_out: str) -> None:
        canvas.notes.append(self.remark)
        if intervals and np.isfinite(self.found.low).any():
            canvas.notes.append(f"{intervals} are {self.interval}s.")
        if stand_out and self.sure is not None:
            canvas.notes.append(f"{stand_out}: {self.test}.")

    def marks(self, canvas: Canvas, markers: np.ndarray | None = None) -> Axes:
        turned = len(self.columns) > MOST_SERIES
        n_series, bounded = self.found.value.shape[not turned], np.isfinite(self.found.low).any()
        pitch = max(ROW_HEIGHT, (3.0 if bounded else 1.5) * n_series + 3)
        y, names, found, sure = self._named_rows(canvas, turned, pitch)
        canvas.guides(y)
        canvas.span("x", found, self.log, self.origin)
        # Each series stands a step lower, so that equal values do not hide each other.
        steps = (np.arange(n_series) - (n_series - 1) / 2) * (0.75 if bounded else 0.5) / n_series
        for number, step in enumerate(steps):
            own, shapes = found.at(..., number), None if markers is None else markers[:, number]
            canvas.marks(y + step, own, number, sure[:, number], shapes)
        shape: Any = {} if markers is None else {"marker": "s"}
        canvas.legend(
            [(Line2D([], [], **series_style(n, **shape)), at) for n, at in enumerate(names)]
        )
        self._explain(canvas, "Bars", "Filled")
        return canvas.finish(self.title)

    def map(self, canvas: Canvas) -> Axes:
        n_runs, n_columns = self.found.value.shape
        turned = n_runs <= MOST_NUMBERED_COLUMNS < n_columns <= TOP
        y, names, found, sure = self._named_rows(canvas, turned)
        self._explain(canvas, "", self.cells(canvas, found.value, y, names, sure))
        return canvas.finish()

    def cells(
        self, canvas: Canvas, values: np.ndarray, y: np.ndarray, names: list[str], sure: np.ndarray
    ) -> str:
        centred = self.origin is not None
        scale = colour_scale(values, log=self.log, centred=centred)
        colours = (DIVERGING if centred else "viridis") + "_r" * self.lower_is_better
        marked = None if self.sure is None else sure
        return canvas.cells(values, y, names, self.title, colours, scale, sure=marked)

    def lines(self, canvas: Canvas, phases: np.ndarray) -> Axes:
        ax, order, entries = canvas.ax, np.argsort(phases), []
        self.rows.introduce(canvas)
        x, found = phases[order], self.found.at(..., order)
        canvas.span("x", Estimates.exact(x[[0, -1]]), log=0 < 20 * x[0] <= x[-1])
        along_axis = (ax.transScale + ax.transLimits).transform(np.c_[x, x])[:, 0]
        if np.diff(along_axis).min() > 0.1:
            ax.set_xticks(x, [f"{each:g}" for each in x], **LITERAL)
        canvas.span("y", found, self.log, self.origin)
        faintness = max(0.25 / len(found.value), 0.07)
        for run, name in enumerate(self.rows.names()):
            known = np.isfinite(found.value[run])
            value, low, high = found.at(run, known)
            if run >= MOST_SERIES:
                ax.plot(x[known], value, color=GREY, linewidth=0.4, alpha=0.4, zorder=1)
                continue
            style = series_style(run, 2.5 * (len(x) < 30), linestyle="-", linewidth=0.9)
            ax.fill_between(x[known], low, high, color=style["color"], alpha=faintness, linewidth=0)
            entries.append((ax.plot(x[known], value, **style)[0], name))
        canvas.height += 150
        canvas.legend(entries)
        if len(found.value) > MOST_SERIES:
            canvas.notes.append(f"The best {MOST_SERIES} runs are in colour.")
        self._explain(canvas, "Bands", "")
        return canvas.finish("Phase", self.title)
