"""The runs that a figure shows, and what it calls them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing, nearest
from rpx_xr.report.figures.canvas import ROW_HEIGHT, Canvas, Estimates
from rpx_xr.report.figures.text import NAME_WIDTH, short, shortened
from rpx_xr.report.formatting import level, listed
from rpx_xr.report.results import UNNAMED_TASK, Results, name_of
from rpx_xr.report.scenes import of_runs

TOP = 150
SHARED_ROWS = 400  # among many tasks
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


def runs_along(data: xr.DataArray | xr.Dataset, dims: Sequence[str]) -> pd.DataFrame:
    """A row for each combination of labels along `dims`."""
    if not dims:
        return pd.DataFrame(index=[0])
    indexes = [data.get_index(dim) for dim in dims]
    return pd.MultiIndex.from_product(indexes, names=dims).to_frame(index=False)


def short_list(names: Iterable[object], most: int = 6) -> str:
    return listed(shortened(dict.fromkeys(names)), most)


@dataclass(frozen=True)
class Rows:
    """Runs in the order of a figure's rows, task by task."""

    runs: pd.DataFrame
    dims: Sequence[str]
    notes: Sequence[str] = ()

    def first(self, top: int | None) -> Self:
        """At most `top` runs of each task."""
        if top is None:
            return self
        check_count("top", top, 1)
        share = max(max(top, SHARED_ROWS) // len(self.tasks), 1)
        runs = self.runs.groupby(self.task_numbers, sort=False).head(min(top, share))
        note = f"Showing the best {len(runs):,} of {len(self.runs):,} runs."
        return self if len(runs) == len(self.runs) else self._with(runs, note)

    def alike(self, kind_of: Callable[[Any], Any], why: str) -> tuple[Self, Any]:
        """The tasks of the first kind that is not None, and that kind: they can share a scale."""
        kinds = list(map(kind_of, self.tasks))
        first = next((kind for kind in kinds if kind is not None), None)
        shown = np.array([kind == first for kind in kinds])
        others = short_list(task for task, own in zip(self.tasks, shown, strict=True) if not own)
        note = f"Not shown, as {why}: {others}. Choose with task=."
        return self if shown.all() else self._with(self.runs[shown[self.task_numbers]], note), first

    def _with(self, runs: pd.DataFrame, note: str) -> Self:
        return replace(self, runs=runs, notes=[*self.notes, note])

    @cached_property
    def tasks(self) -> list[Any]:
        return self.runs["task"].unique().tolist() if "task" in self.dims else [None]

    @cached_property
    def task_numbers(self) -> np.ndarray:
        if "task" not in self.dims:
            return np.zeros(len(self.runs), dtype=int)
        return pd.factorize(self.runs["task"])[0]

    def names(self, room: float = NAME_WIDTH, *, with_task: bool = False) -> list[str]:
        """Each run's model, with whichever other labels tell the runs of a task apart."""
        varying = (dim for dim in self.dims if dim == "model" or self.runs[dim].nunique() > 1)
        own = [dim for dim in varying if with_task or dim != "task"]
        names = [name_of(row, own) for row in self.runs[own].to_dict("records")]
        return shortened(names or ["run"] * len(self.runs), room)

    def column(self, name: str) -> np.ndarray:
        """A column of numbers, which is all NaN if the results lack it."""
        return np.asarray(self.runs.get(name, np.full(len(self.runs), np.nan)), dtype=float)

    def estimates(self, name: str) -> Estimates:
        return Estimates(*(self.column(name + end) for end in ("", "_low", "_high")))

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


def board(results: object, task: Labels, models: Labels) -> tuple[Results, Rows]:
    found = Results.of(results)
    return found, Rows(chosen(found.runs, {"task": task, "model": models}), found.run_dims)


def required(results: Results, group: str, variable: str, *dims: str) -> xr.Dataset:
    """A group that has the variable along `dims`."""
    if not has(results, group, variable, *dims):
        source = {"summary": "summarize", "comparison": "compare"}.get(group, group)
        along = f" along {' and '.join(dims)}" if dims else ""
        raise RpxError(
            f"This figure needs {variable!r}{along}, which these results lack. Pass the result of "
            f"rpx_xr.{source} or rpx_xr.analyze, and select from it with lists."
        )
    return results.groups[group]


def has(results: Results, group: str, variable: str, *dims: str) -> bool:
    dataset = results.groups.get(group, xr.Dataset())
    return variable in dataset and set(dims) <= set(dataset[variable].dims)


def phase_scores(results: Results, runs: pd.DataFrame, task: Any) -> tuple[pd.DataFrame, str]:
    """A task's (run, phase) JEDI or first metric on Φ's scenes, with its name; else it is empty."""
    rules, summary = results.rules(task), results.groups.get("summary", xr.Dataset())
    if not has(results, "summary", "metric_mean", "phase", "metric"):
        return pd.DataFrame(index=runs.index), ""
    spec, phases = rules.metrics[0], summary["phase"].values.astype(str)
    if rules.has_windows or not (spec.log or rules.relative_to):
        first = summary["metric"].values.astype(str).tolist().index(spec.name)
        means = (
            summary["jedi_phase"]
            if rules.has_windows
            else summary["metric_mean"].isel(metric=first)
        )
        scores = pd.DataFrame(results.flat(means, "phase")[runs.index], runs.index, phases)
        return scores, "JEDI" if rules.has_windows else spec.name
    cube = results.cube_of(task)  # since `metric_mean` is of the values as read
    if cube is None:
        return pd.DataFrame(index=runs.index), ""
    cells = (
        pd.DataFrame(own.values, columns=own.phases.astype(str)).dropna(axis=1, how="all").dropna()
        for own in of_runs(cube, runs.to_dict("records"), spec.name, None)
    )
    rows = [np.exp(np.log(each).mean()) if spec.log else each.mean() for each in cells]
    return pd.DataFrame(rows, runs.index), spec.name


def level_of(results: Results, group: str) -> str:
    """The confidence level of a group's intervals, as a word to stand before "interval"."""
    confidence = results.options(group).get("confidence_level")
    return f"{level(confidence)} " if confidence else ""


def better(direction: str | None) -> str:
    """A remark for an axis."""
    return f" ({direction} is better)" if direction else ""
