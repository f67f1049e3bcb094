"""A selection of a result's runs, such as one task's, and what tables and figures ask of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.task_data import JEDI
from rpx_xr.notes import Note
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import formatting
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import (
    ANALYSES,
    RunArrays,
)
from rpx_xr.report.rules import Rules

if TYPE_CHECKING:
    from rpx_xr.report.results import Results

UNNAMED_TASK = DEFAULT_LABELS["task"]
# Without JEDI to sum the metrics up, a leaderboard shows this many, which fit across a page.
MOST_METRICS = 3

Columns = dict[str, Any]  # arrays, and indexes for the labels


@dataclass(frozen=True, eq=False)
class Runs:
    """Some of the runs, in order. Whatever speaks of a task is that of the first."""

    results: "Results"
    places: np.ndarray
    columns: Columns
    comparison: str = "comparison"  # the analysis that its ranks are from

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Any:
        """A column of `rx.table`, which is all NaN if the results lack it."""
        return self.columns[name][self.places] if name in self else np.full(len(self), np.nan)

    def common(self, name: str) -> Any:
        """The value of a column that is the same for all of them."""
        return self.columns[name][self.places[0]] if name in self else None

    def variable(self, analysis: str, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of an analysis."""
        return self.results.analyses[analysis].get(name, *dims)[self.places]

    # Selections

    def take(self, chosen: Any) -> Self:
        return replace(self, places=self.places[chosen])

    def split(self, dims: Sequence[str]) -> list[Self]:
        """The runs for each set of labels along those of `dims` that the results have."""
        codes = self.results.label_codes(dims)[self.places]
        return [self.take(codes == code) for code in dict.fromkeys(codes.tolist())]

    def boards(self) -> list[Self]:
        """The sets of models that are ranked against each other."""
        return self.split([dim for dim in self.results.labels if dim != "model"])

    def ranked(self) -> Self:
        """Those that are in the comparison, best first."""
        ranks = self["rank_estimate"]
        return self.take(np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()])

    def entered(self) -> Self:
        """All but those that a ranking left out."""
        return self.take(~self.is_left_out)

    def left_out(self) -> Self:
        return self.take(self.is_left_out)

    def with_ranks_of(self, comparison: str) -> Self:
        columns = self.columns | self.results.ranking(comparison)
        return replace(self, columns=columns, comparison=comparison)

    # Their task

    @cached_property
    def task(self) -> Any:
        return self["task"][:1].tolist()[0] if "task" in self else None

    @property
    def rules(self) -> Rules:
        return self.results.rules[self.task]

    @property
    def is_group(self) -> bool:
        return bool(self.results.is_group[self.places[0]])

    @property
    def interval_over(self) -> str:
        """What its intervals draw on: "scenes", "tasks" (of one score each) or "seeds"."""
        return str(self.results.interval_over[self.places[0]])

    @cached_property
    def cube(self) -> xr.DataArray | None:
        """Its task's cells, with a row for each seed of a model, which takes no padding.

        None for a group, if the results have no cube, or if a selection has left it no cell.
        """
        if (tasks := self.results.cubes) is None:
            return None
        label = str(next(iter(tasks)) if self.task is None else self.task)
        for cube in tasks.cubes:
            # Beside groups, the results label their tasks by text.
            if (is_task := cube["task"].values.astype(str) == label).any():
                of_task = cube.isel(task=is_task).assign_attrs(tasks.attrs)
                return None if np.isnan(of_task.data).all() else of_task
        return None

    @property
    def has_changes(self) -> bool:
        return self.results.has_means and self.rules.baseline != "" and len(self.rules.phases) > 1

    @property
    def read_tasks(self) -> list[Any] | None:
        """The tasks whose records it draws on: a group's, or itself. None where it has no label."""
        if self.is_group:
            return self.results.group_options.get("group_tasks", {}).get(self.task)
        return None if self.task is None else [self.task]

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The records of the input files, with only the runs of `read_tasks`."""
        if (tasks := self.read_tasks) is None:
            return self.results.inputs
        return [file for task in tasks for file in self.results.inputs_by_task.get(task, ())]

    @property
    def is_cut(self) -> bool:
        """Whether some of these runs have cells that are set aside, as others lack them."""
        all_cells = self.results.on_all_cells.means.get("n_cells", "metric", "phase")[self.places]
        return bool((all_cells > self.variable("means", "n_cells", "metric", "phase")).any())

    @property
    def first_metric_place(self) -> int | None:
        return next(iter(self.rules.metrics.values()), None)

    # Each run

    def n_cells(self, spec: MetricSpec) -> np.ndarray:
        """Of a metric, in all the phases."""
        return self.variable("means", "n_cells", "metric", "phase")[
            :, self.rules.metrics[spec]
        ].sum(1)

    @property
    def n_seeds(self) -> np.ndarray:
        return self.results.n_seeds[self.places]

    @property
    def is_left_out(self) -> np.ndarray:
        return self.results.is_left_out[self.places]

    @property
    def is_partial(self) -> np.ndarray:
        return self.results.is_partial[self.places]

    @property
    def rank_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The one range that reports show, since it agrees with the pairs' verdicts.

        It holds for all models at once. With a reference it is each model's own range, as only
        the reference's pairs are reported.
        """
        is_marginal = self.results.reference is not None and "own_rank_low" in self
        name = "own_rank" if is_marginal else "rank"
        return self[f"{name}_low"], self[f"{name}_high"]

    @property
    def is_contender(self) -> np.ndarray:
        """Whether a model could be first: it was tested, and its range starts at 1."""
        return (self.rank_range[0] == 1) & self.is_tested

    @property
    def is_tested(self) -> np.ndarray:
        """Whether there is any spread, between scenes or seeds, to judge its gaps by."""
        return (self["n_shared_units"] > 1) | (self.n_seeds > 1).any()

    @property
    def has_rivals(self) -> bool:
        """Whether these ranked models were tested against others, whom a selection may lack."""
        return bool(self.is_tested.any()) and (len(self) > 1 or self["rank_high"].max() > 1)

    @property
    def is_blocked(self) -> np.ndarray:
        """Whether `p_blocked` stands in for `p_value`."""
        return np.isnan(self["p_value"]) & ~np.isnan(self["p_blocked"])

    @property
    def p_values(self) -> np.ndarray:
        """Of the phase effect, as tables show them."""
        return np.where(self.is_blocked, self["p_blocked"], self["p_value"])

    def names(self) -> list[str]:
        """As they are shown within a task."""
        return names_of(self, self.results.within_task, self.results.appearance)

    def full_names(self) -> list[str]:
        """As they are shown among all the results' runs."""
        if len(self.results.labels.get("task", ())) < 2:
            return self.names()
        tasks = map(self.results.appearance.label, self["task"].tolist())
        pairs = zip(self.names(), tasks, strict=True)
        return [f"{name} in {task}" if name else task for name, task in pairs]

    def notes(self, analyses: Iterable[str] = ANALYSES) -> list[list[Note]]:
        """Each run's notes from these analyses, each once."""
        sources = [self.results.notes[name] for name in analyses]
        return [
            list({note.text: note for notes in sources for note in notes[place]}.values())
            for place in self.places.tolist()
        ]

    def dropped_scenes(self) -> list[list[str]]:
        """The scenes that each run has, and that Φ and JEDI leave out."""
        summary = self.results.summary
        if "dropped" not in summary:
            return [[]] * len(self)
        scenes, scene_tasks = summary.labels("scene").astype(str), summary.labels("scene_task")
        # Where tasks have scenes of their own, `scene_task` tells whose each is, and `dropped` has
        # no `task` dimension. With one it would not fit in memory.
        dims = self.results.within_task if len(scene_tasks) else list(summary.runs)
        arrays = RunArrays(summary.dataset, {dim: summary.runs[dim] for dim in dims})
        rows, found = self.results.label_codes(dims)[self.places], []
        for row, task in zip(rows, self["task"].tolist(), strict=True):
            is_dropped = arrays.get("dropped", "scene")[row]
            if len(scene_tasks) and is_dropped.any():
                is_dropped = is_dropped & (scene_tasks == task)
            found.append(scenes[is_dropped].tolist())
        return found

    def share_cells(self, metric: int | None = None, phase: int | None = None) -> bool:
        """Whether those that have any cells have the same, so that one may be called the best.

        `metric` and `phase` are places along those dimensions, by default all.
        """
        means = self.results.means
        if "n_cells" not in means:
            # Without means, only the number of scenes is on record.
            n_scenes = self["n_eff"]
            return len(set(n_scenes[n_scenes > 0].tolist())) < 2
        # Results from before `cell_set` have only the number of cells, too.
        names = ("n_cells", "cell_set" if "cell_set" in means else "n_cells")
        part = [slice(None) if place is None else [place] for place in (metric, phase)]
        n_cells, cell_sets = (
            self.variable("means", name, "metric", "phase")[:, part[0]][:, :, part[1]]
            for name in names
        )
        has_value = ~np.isnan(self.variable("means", "overall_mean", "metric")[:, part[0]]).all(
            axis=1
        )
        cell_sets = cell_sets[n_cells.any(axis=(1, 2)) & has_value]
        return bool((cell_sets == cell_sets[:1]).all())

    def has_uneven_phases(self, metric: int) -> bool:
        """Whether some run has other scenes in one phase than in another, for a metric's place."""
        n_cells = self.variable("means", "n_cells", "metric", "phase")[:, metric]
        # Results from before `cell_set` have only the number of cells.
        name = "cell_set" if "cell_set" in self.results.means else "n_cells"
        cell_sets = self.variable("means", name, "metric", "phase")[:, metric]
        rows = zip(cell_sets, n_cells > 0, strict=True)
        return any(len(set(row[has_cells].tolist())) > 1 for row, has_cells in rows)

    # Their statistics

    def known(self, statistics: Iterable[str]) -> list[str]:
        """Those of the statistics that some run has."""
        return [name for name in statistics if not np.isnan(self[name]).all()]

    def title_of(self, statistic: str) -> str:
        """Its name for a reader."""
        if statistic == "j_min" and self.rules.has_one_phase and not self.known(["phi"]):
            statistic = JEDI  # the only phase is also the worst
        return self.results.appearance.title(statistic, self.results.metric_names)

    def metric_in(self, statistic: str) -> MetricSpec | None:
        """The metric whose units a statistic has. None for a score such as Φ or JEDI."""
        definition = formatting.definition_of(statistic)
        if definition is None or not definition.in_metric_units:
            return None
        specs = {spec.name: spec for spec in self.results.metrics_of(self.task)}
        name = formatting.labels_in(statistic, specs)[0]
        return specs.get(name, None if name == JEDI else MetricSpec(name))

    def levels_of(self, metric: str) -> np.ndarray:
        """The means of a metric that the results hold for these runs. They tell its usual size."""
        if self.results.has_means and f"mean[{metric}]" in self:
            return self[f"mean[{metric}]"]
        estimates = {name: self[name] for name in self.results.resampled}
        estimates[self.common("ranked_by") or ""] = self["shared_estimate"]
        levels = [
            values
            for name, values in estimates.items()
            if (spec := self.metric_in(name)) and spec.name == metric
            if not formatting.is_change(name)
        ]
        return np.concatenate([[], *levels])

    def factor(self, statistic: str) -> int:
        """100 where a statistic is shown in percent, else 1.

        Φ never is: it is no share of anything, and its labels and thresholds are from 0 to 1.
        """
        is_known = formatting.definition_of(statistic) is not None
        if not self.results.appearance.percent or not is_known or formatting.is_phi(statistic):
            return 1
        spec = self.metric_in(statistic)
        return 100 if spec is None or spec.name in self.results.in_percent else 1

    def of_metrics(self, n_metrics: int) -> list[str]:
        """The mean of each of the task's first metrics, and its change if it has one."""
        kinds = ["mean", "change"] if self.has_changes else ["mean"]
        specs = list(self.rules.metrics)[:n_metrics]
        return [f"{kind}[{spec.name}]" for spec in specs for kind in kinds]

    def headline(self) -> list[str]:
        """The statistics that every leaderboard shows, of those that apply to the task."""
        rules = self.rules
        has_jedi = rules.has_windows or not rules.metrics
        # The JEDI of one metric in one phase only says its mean again.
        if rules.has_one_phase and len(rules.metrics) == 1 and not self.known(["phi"]):
            has_jedi &= not self.results.has_means
        scores = [name for name in ("j_min", "jedi") if has_jedi and name in self]
        names = (self.known(scores) if self.is_group else scores)[:1]
        names += self.of_metrics(1 if names else MOST_METRICS)
        # A selection of one phase still has the Φ of them all.
        if self.known(["phi"]) or not (rules.has_one_phase or self.is_group):
            names.append("phi")
        return [name for name in names if name in self]

    def leading(self) -> str | None:
        """The first statistic of a leaderboard that says how good some run is."""
        names = self.known(self.headline())
        return next((name for name in names if name.startswith(("j_min", "jedi", "mean["))), None)

    @property
    def is_led_by_mean(self) -> bool:
        """Whether the first metric's mean, rather than JEDI, says how good the runs are."""
        return self.leading() == f"mean[{self.rules.first_metric.name}]"


def names_of(
    runs: Runs | pd.DataFrame, dims: Iterable[str], appearance: Appearance | None = None
) -> list[str]:
    """Each run's labels along `dims`, as `depth-net, trial 3`. Empty if they tell nothing."""
    rename = (appearance or Appearance()).label

    def part(dim: str, label: Any) -> str:
        if dim == "model":
            return rename(label)
        shown = rename(label) if dim == "task" else label
        return "" if (dim, shown) == ("task", UNNAMED_TASK) else f"{dim} {shown}"

    parts = ([part(dim, label) for label in runs[dim].tolist()] for dim in dims)
    return [", ".join(filter(None, row)) for row in zip([""] * len(runs), *parts, strict=True)]


def task_names(tasks: Sequence[Runs], most: int = formatting.MOST_LABELS) -> str:
    return formatting.listed([runs.results.appearance.label(runs.task) for runs in tasks], most)
