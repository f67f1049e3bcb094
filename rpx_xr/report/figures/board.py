"""The runs that a figure shows, and what it calls them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing, nearest
from rpx_xr.report.columns import UNNAMED_TASK, name_of
from rpx_xr.report.figures.canvas import Canvas
from rpx_xr.report.figures.text import NAME_WIDTH, shortened
from rpx_xr.report.formatting import title
from rpx_xr.report.remarks import listed
from rpx_xr.report.results import Results

TOP = 150
Labels = Any  # one label, several, or None for all


def chosen(runs: pd.DataFrame, wanted: Mapping[str, Labels]) -> pd.DataFrame:
    """The rows whose label in each column is among the wanted ones."""
    keep = np.ones(len(runs), dtype=bool)
    for dim, labels in wanted.items():
        if labels is None:
            continue
        if dim not in runs:
            raise RpxError(f"The results have no {dim!r} to choose from. Leave that argument out.")
        several = not isinstance(labels, str) and np.iterable(labels)
        labels = [np.asarray(each).item() for each in (labels if several else [labels])]
        known = runs[dim].unique().tolist()
        for label in labels:
            if label not in known:
                raise RpxError(
                    f"There is no {dim} {label!r}.{nearest(label, known)} The results have "
                    f"{listing(known)}."
                )
        keep &= runs[dim].isin(labels).to_numpy()
    if not keep.any():
        asked = ", ".join(f"{dim} {each!r}" for dim, each in wanted.items() if each is not None)
        raise RpxError(f"The results have no run{asked and ' with '}{asked}, so nothing to draw.")
    return runs[keep]


def run_names(runs: pd.DataFrame, dims: Sequence[str]) -> list[str]:
    """Each run's model, with whichever other labels tell the runs of a task apart."""
    own = [dim for dim in dims if dim == "model" or (dim != "task" and runs[dim].nunique() > 1)]
    return [name_of(row, own) for row in runs[own].to_dict("records")] or ["run"] * len(runs)


def about_task(task: Any) -> list[str]:
    return [] if task in (None, UNNAMED_TASK) else [f"Task {shortened([task], 200)[0]}."]


def some(names: Iterable[str], limit: int = 6) -> str:
    return listed(list(names), limit)


@dataclass(frozen=True)
class Rows:
    """Runs in the order of a figure's rows, task by task."""

    runs: pd.DataFrame
    dims: Sequence[str]
    notes: Sequence[str] = ()

    def first(self, top: int | None, order: str) -> "Rows":
        """At most `top` runs of each task."""
        if top is None:
            return self
        check_count("top", top, 1)
        runs = self.runs.groupby(self.task_numbers, sort=False).head(top)
        if len(runs) == len(self.runs):
            return self
        note = f"Showing {len(runs):,} of {len(self.runs):,} runs: the best by {order}."
        return Rows(runs, self.dims, [*self.notes, note])

    @cached_property
    def tasks(self) -> list[Any]:
        return self.runs["task"].unique().tolist() if "task" in self.dims else [None]

    @cached_property
    def task_numbers(self) -> np.ndarray:
        if "task" not in self.dims:
            return np.zeros(len(self.runs), dtype=int)
        return pd.factorize(self.runs["task"])[0]

    def names(self, room: float = NAME_WIDTH) -> list[str]:
        return shortened(run_names(self.runs, self.dims), room)

    def column(self, name: str) -> np.ndarray:
        """A column of numbers, which is all NaN if the results lack it."""
        return np.asarray(self.runs.get(name, np.full(len(self.runs), np.nan)), dtype=float)

    def introduce(self, canvas: Canvas) -> None:
        canvas.notes += [*(about_task(self.tasks[0]) if len(self.tasks) == 1 else []), *self.notes]

    def draw(self, canvas: Canvas, names: Sequence[str] | None = None) -> np.ndarray:
        """Give each run its row, under its task's heading if there are several. Gives their y."""
        self.introduce(canvas)
        tasks = shortened(self.tasks, 0.85 * NAME_WIDTH)
        groups = [tasks[number] for number in self.task_numbers] if len(tasks) > 1 else []
        return canvas.rows(names or self.names(), groups)


def board(results: object, task: Labels, models: Labels) -> tuple[Results, Rows]:
    found = Results.of(results)
    return found, Rows(chosen(found.runs, {"task": task, "model": models}), found.run_dims)


def score_order(rows: Rows) -> str:
    """The score that `Results.runs` is sorted by."""
    present = (name for name in ("j_min", "jedi", "phi") if np.isfinite(rows.column(name)).any())
    return title(next(present, "name"))


def required(results: Results, group: str, variable: str, figure: str) -> xr.Dataset:
    dataset = results.groups.get(group)
    if dataset is None or variable not in dataset:
        source = {"summary": "summarize", "comparison": "compare"}[group]
        raise RpxError(
            f"{figure} needs the {group}'s {variable!r}, which these results lack. Pass the result "
            f"of rpx_xr.{source} or rpx_xr.analyze."
        )
    return dataset
