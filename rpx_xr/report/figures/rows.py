"""Which runs a figure shows, in which order, and under which names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_count, count, listing, nearest
from rpx_xr.report import verdicts
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import GREY, ROW_HEIGHT, Canvas
from rpx_xr.report.figures.text import MOST_CHARACTERS, short, short_list, shortened
from rpx_xr.report.formatting import listed
from rpx_xr.report.results import Results
from rpx_xr.report.runs import UNNAMED_TASK, Runs, names_of

# The most rows of one task, and of all tasks together. More make a figure slow, and several pages.
TOP, SHARED_ROWS = 150, 400
Labels = Any  # one label, several, or None for all
Names = Mapping[Any, Any] | None  # the name to show for a label


def chosen(runs: Any, wanted: Mapping[str, Labels]) -> Any:
    """Those of the `Runs`, or rows of a DataFrame, whose labels are among the wanted ones."""
    keep = np.ones(len(runs), dtype=bool)
    wanted = {dim: labels for dim, labels in wanted.items() if labels is not None}
    for dim, labels in wanted.items():
        if dim not in runs:
            raise RpxError(f"The results have no {dim!r} to choose from. Leave that argument out.")
        is_list = not isinstance(labels, str) and np.iterable(labels)
        labels = [np.asarray(label).item() for label in (labels if is_list else [labels])]
        known = runs[dim].unique().tolist()
        if unknown := [label for label in labels if label not in known]:
            raise RpxError(
                f"There is no {dim} {unknown[0]!r}.{nearest(unknown[0], known)} The results have "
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
    indexes = [data.get_index(dim).unique() for dim in dims]
    return pd.MultiIndex.from_product(indexes, names=dims).to_frame(index=False)


@dataclass(frozen=True)
class Rows:
    """Runs in the order of a figure's rows, task by task, and what to say of those left out."""

    runs: Any  # `Runs`, or a DataFrame of their labels
    dims: Sequence[str]
    appearance: Appearance
    footnotes: Sequence[str] = ()
    flattered_places: Sequence[int] = ()  # see `flagging`
    tells_cells: bool = True  # whether the reader must know which cells each run is on
    n_beyond_top: int = 0  # see `first`

    @classmethod
    def of(
        cls, results: object, task: Labels, models: Labels, appearance: Appearance, needs: str = ""
    ) -> Self:
        """The chosen runs of results that have what the figure `needs`, as `means/change`."""
        # The page and `write_figures` pass runs that already have their appearance.
        all_runs = results if isinstance(results, Runs) else Results(results, appearance).runs
        runs = chosen(all_runs, {"task": task, "model": models})
        analysis, _, variable = needs.partition("/")
        if needs and variable not in runs.results.analyses[analysis]:
            source = {"summary": "summarize", "comparison": "compare"}.get(analysis, analysis)
            raise RpxError(
                f"This figure needs {variable!r}, which these results lack. Pass the result of "
                f"rpx_xr.{source} or rpx_xr.analyze."
            )
        rows = cls(runs, list(runs.results.labels), runs.results.appearance)
        # A run on other cells may look best for it, so it never stands above a ranked one.
        return rows.take(np.lexsort([rows.is_left_out, rows.task_codes]))

    def label(self, label: object) -> str:
        """A model, task, phase or metric, as it is shown."""
        return short(self.appearance.label(label))

    def take(self, places: np.ndarray, *footnotes: str) -> Self:
        return replace(self, runs=self.runs.take(places), footnotes=[*self.footnotes, *footnotes])

    def only(self, is_shown: np.ndarray, reason: str) -> Self:
        """The runs in a mask. A footnote gives the `reason`, and names the others."""
        if is_shown.all():
            return self
        others = short_list(np.array(self.plain_names(with_task=True))[~is_shown])
        return self.take(is_shown, f"{reason}: {others}.")

    def compared(self) -> Self:
        """Without the runs that were left out of the comparison, unless only those were chosen."""
        if self.is_left_out.all() or not self.is_left_out.any():
            return self
        return self.take(~self.is_left_out, f"Not ranked or drawn: {self._left_out_and_why()}.")

    def _left_out_and_why(self) -> str:
        """As `small (has 12 of the 20 scenes)`."""
        names = compress(self.plain_names(with_task=True), self.is_left_out)
        reasons = verdicts.why_left_out(self.runs.take(self.is_left_out))
        return listed(
            [f"{name} ({short(why)})" for name, why in zip(names, reasons, strict=True)], 4
        )

    def without_groups(self, lacking: str) -> Self:
        """For a figure of something that a group of tasks is `lacking`, such as "Φ"."""
        is_group = self.runs.results.is_group[self.runs.places]
        if is_group.all():
            tasks = [task for task, runs in self.runs.results.by_task.items() if not runs.is_group]
            raise RpxError(
                f"{self.tasks[0]!r} is a group of tasks, which has no {lacking}. Choose a task: "
                f"{listing(tasks)}."
            )
        return self.take(~is_group)

    def first(self, top: int | None) -> Self:
        """At most `top` runs of each task."""
        if top is None:
            return self
        check_count("top", top, 1)
        per_task = min(top, max(max(top, SHARED_ROWS) // len(self.tasks), 1))
        place_in_task = pd.Series(self.task_codes).groupby(self.task_codes).cumcount()
        kept = np.flatnonzero(place_in_task < per_task)
        return replace(self.take(kept), n_beyond_top=self.n_beyond_top + len(self.runs) - len(kept))

    def alike(self, kind_of: Callable[[Any], Any], why: str) -> tuple[Self, Any]:
        """The tasks that can share a scale: those of the first kind that is not None.

        Returns them and that kind. `why` tells the reader what is wrong with the others.
        """
        kinds = list(map(kind_of, self.runs.split(["task"])))
        first = next((kind for kind in kinds if kind is not None), None)
        is_shown = np.array([kind == first for kind in kinds])
        if is_shown.all():
            return self, first
        others = short_list(map(self.label, compress(self.tasks, ~is_shown)))
        footnote = f"Not shown, as {why}: {others}. Choose with task=."
        return self.take(is_shown[self.task_codes], footnote), first

    def flagging(self, robustness: Callable[[Runs], np.ndarray]) -> Self:
        """With the runs flagged that look robust only because they are poor in every phase.

        A model that guesses loses nothing in any phase. `robustness` gives the figure's measure
        for some runs, where higher looks more robust. A poor run is flagged if it is above three
        quarters of its task's better runs, whichever of them are shown.
        """
        results, places = self.runs.results, []
        for task in results.qualities.keys() & set(self.tasks):
            peers = results.by_task[task]
            measure, is_poor = robustness(peers), results.qualities[task].is_poor()
            rivals = measure[np.isfinite(measure) & (~is_poor | is_poor.all())]
            if len(rivals):
                places += peers.places[is_poor & (measure > np.quantile(rivals, 0.75))].tolist()
        return replace(self, flattered_places=places)

    @cached_property
    def is_flattered(self) -> np.ndarray:
        if not self.flattered_places:
            return np.zeros(len(self.runs), dtype=bool)
        return np.isin(self.runs.places, self.flattered_places)

    @cached_property
    def is_left_out(self) -> np.ndarray:
        """Which runs were left out of a comparison, and so keep their own cells."""
        if not isinstance(self.runs, Runs):
            return np.zeros(len(self.runs), dtype=bool)
        return self.runs.is_left_out

    @cached_property
    def tasks(self) -> list[Any]:
        return self.runs["task"].unique().tolist() if "task" in self.dims else [None]

    @cached_property
    def task_codes(self) -> np.ndarray:
        """Each run's place in `tasks`."""
        if "task" not in self.dims:
            return np.zeros(len(self.runs), dtype=int)
        return pd.factorize(self.runs["task"])[0]

    def plain_names(self, most: int = MOST_CHARACTERS, *, with_task: bool = False) -> list[str]:
        """Each run's model, with whichever other labels tell the runs of a task apart."""
        varying = (dim for dim in self.dims if dim == "model" or self.runs[dim].nunique() > 1)
        dims = [dim for dim in varying if with_task or dim != "task"]
        names = names_of(self.runs, dims, self.appearance)
        return shortened((name or "run" for name in names), most)

    def names(self, most: int = MOST_CHARACTERS, *, with_task: bool = False) -> list[str]:
        """With the flags that `introduce` explains."""
        names = self.plain_names(most, with_task=with_task)
        for flag, is_flagged, _ in self._flags():
            for run in np.flatnonzero(is_flagged):
                names[run] += f" ({flag})"
        return names

    def task_names(self, most: int = MOST_CHARACTERS) -> list[str]:
        """As `gsm8k`, or for a group `mmlu (mean of 57 tasks)`."""
        names = shortened(map(self.appearance.label, self.tasks), most)
        for number, runs in enumerate(self.runs.split(["task"]) if "is_group" in self.runs else ()):
            if runs.is_group:
                names[number] += f" (mean of {count(runs.common('n_tasks'), 'task')})"
        return names

    def _of_cells(self) -> list[str]:
        """A footnote if the runs' numbers are not simply on all their cells, and on the same."""
        ranked = self.runs.take(~self.is_left_out)
        if ranked.is_cut:
            return ["Ranked models are on the cells that they all have."]
        if not all(runs.share_cells() for runs in ranked.split(["task"])):
            return ["The runs do not all have the same cells, which may explain their order."]
        return []

    def _flags(self) -> list[tuple[str, np.ndarray, str]]:
        """Each flag's words, the runs that have it, and its meaning."""
        return [
            ("little to lose", self.is_flattered, "looks robust, but is poor in every phase"),
            ("not ranked", self.is_left_out & self.tells_cells, "is not on the compared cells"),
        ]

    def introduce(self, canvas: Canvas) -> None:
        """Start the footnote: what the flags mean, the task, and what is not shown."""
        for flag, is_flagged, meaning in self._flags():
            if is_flagged.any():
                canvas.footnotes.append(f"A run marked “{flag}” {meaning}.")
        if len(self.tasks) == 1 and self.tasks[0] not in (None, UNNAMED_TASK):
            is_group = isinstance(self.runs, Runs) and self.runs.is_group
            canvas.footnotes.append(f"{'Group' if is_group else 'Task'} {self.task_names()[0]}.")
        if self.is_left_out.any():
            canvas.footnotes.append(f"Not ranked: {self._left_out_and_why()}.")
        if self.tells_cells and isinstance(self.runs, Runs):
            canvas.footnotes += self._of_cells()
        if self.n_beyond_top:
            n_shown, n_runs = len(self.runs), len(self.runs) + self.n_beyond_top
            canvas.footnotes.append(f"Showing the top {n_shown:,} of {n_runs:,} runs.")
        canvas.footnotes += self.footnotes

    def draw(
        self, canvas: Canvas, names: Sequence[str] | None = None, pitch: float = ROW_HEIGHT
    ) -> np.ndarray:
        """Give each run its row, under its task's heading if there are several. Returns their y."""
        self.introduce(canvas)
        tasks = self.task_names(canvas.name_length)
        headings = [tasks[number] for number in self.task_codes] if len(tasks) > 1 else []
        y = canvas.rows(names or self.names(canvas.name_length), headings, pitch)
        canvas.style_names(y[self.is_flattered | self.is_left_out], color=GREY)
        return y
