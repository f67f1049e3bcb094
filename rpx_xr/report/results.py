"""An analysis's results as columns with a row for each run, and selections of those runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import recorded, recorded_protocol
from rpx_xr.cube.schema import SIGNS
from rpx_xr.cube.task_data import JEDI
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.notes import Note, parse
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.groups import OVERALL as OVERALL_GROUP
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import data, formatting
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import (
    ANALYSES,
    OF_TASK,
    RunArrays,
    analyses_of,
    compared_nodes,
    never_read,
)
from rpx_xr.report.percent import metrics_in_percent
from rpx_xr.report.quality import Quality, flattered
from rpx_xr.report.rules import Rules, settings_of

UNNAMED_TASK = DEFAULT_LABELS["task"]
# The endings of the names of an estimate and its two limits.
ENDS = ("", "_low", "_high")
# The variables of `summarize` that become columns.
SCORES = ("phi", "phi_paired", "jedi", "j_min")
DETAILS = ("worst_phase", "effect", "p_value", "n_eff", "n_dropped", "status")
# Those of `compare`, for a run and for a pair.
RANKS = ("rank_estimate", "rank_low", "rank_high", "p_best", "n_shared", "n_scenes")
PAIRED = ("difference", "ci_low", "ci_high", "p_adjusted", "ratio", "ratio_low", "ratio_high")
# Those that every result of `means` has, for a phase and for a metric over its phases.
OF_PHASE = [*(name + end for name in ("phase_mean", "change") for end in ENDS), "n_cells", "paired"]
OF_METRIC = [
    *(name + end for name in ("overall_mean", "overall_change") for end in ENDS),
    "worst_phase",
]
# Without JEDI to sum the metrics up, a leaderboard shows this many, which fit across a page.
MOST_METRICS = 3
# A run is partial below this share of the median run's cells. It is `compare`'s `min_coverage`.
FULL_ENTRY = 0.9

Columns = dict[str, Any]  # arrays, and indexes for the labels


class Results:
    """Arrays have a row for every combination of labels, which is a run's *place*.

    For tables and figures, a ranked run has its numbers on the cells that were compared. With
    `on_compared_cells=False` every run has those on all its cells, as CSV and JSON give them.
    """

    def __init__(
        self,
        results: object,
        appearance: Appearance | None = None,
        *,
        on_compared_cells: bool = True,
    ) -> None:
        self._source, self.appearance = results, appearance or Appearance()
        self._is_on_compared_cells = on_compared_cells and bool(compared_nodes(results))
        self.analyses = analyses_of(results, on_compared_cells=on_compared_cells)
        self.summary, self.means, self.bootstrap, self.comparison, _ = self.analyses.values()
        self.has_scores = bool(self.summary or self.bootstrap)
        self.has_means = all(name in self.means for name in (*OF_PHASE, *OF_METRIC))
        self.has_means &= all(len(self.means.labels(dim)) for dim in ("phase", "metric"))
        self.tree = results if isinstance(results, xr.DataTree) else xr.DataTree()
        first = next(filter(None, self.analyses.values()))
        self.attrs = first.dataset.attrs
        self.labels = {dim: pd.Index(first.labels(dim)) for dim in first.runs}
        self.within_task = [dim for dim in self.labels if dim != "task"]
        self.inputs = recorded(self.attrs, "inputs", list)
        self.protocol = recorded_protocol(self.attrs)
        self.thresholds = self.protocol.thresholds
        self.resampled: list[str] = self.bootstrap.labels("statistic").tolist()
        if self.appearance.names:
            datasets = (arrays.dataset for arrays in self.analyses.values())
            self.appearance.check_labels(*datasets, self._labels_in_statistics())

    def _labels_in_statistics(self) -> dict[str, list[str]]:
        """A lone comparison or bootstrap names its metrics and phases only there."""
        ranked_by = self.comparison.get("ranked_by", default="").tolist()
        found: dict[str, list[str]] = {"metric": [], "phase": []}
        for statistic in dict.fromkeys([*self.resampled, *ranked_by]):
            if definition := formatting.definition_of(statistic):
                labels = formatting.labels_in(statistic, self.metric_names)
                for dim, label in zip(definition.arguments, labels, strict=False):
                    found[dim].append(label)
        return found

    def provenance(self) -> data.Json:
        options = {name: arrays.options for name, arrays in self.analyses.items() if arrays}
        return data.provenance(self.attrs, options)

    def required_means(self) -> RunArrays:
        if not self.has_means:
            raise RpxError(
                "These results hold no means, or only some of their variables. Make them with "
                "analyze or means."
            )
        return self.means

    @cached_property
    def on_all_cells(self) -> "Results":
        """The same results, with every run's numbers on all the cells that it has."""
        if not self._is_on_compared_cells:
            return self
        return Results(self._source, self.appearance, on_compared_cells=False)

    def as_recorded(self) -> "Results":
        """The same results under their real labels, and on all the cells."""
        if self.appearance == Appearance():
            return self.on_all_cells
        return Results(self._source, on_compared_cells=False)

    @cached_property
    def inputs_by_task(self) -> dict[Any, list[dict[str, Any]]]:
        """For each task: the record of each file that has it, with only that task's runs."""
        found: dict[Any, list[dict[str, Any]]] = {}
        for file in self.inputs:
            runs_by_task: dict[Any, list[Any]] = {}
            for run in file["runs"]:
                runs_by_task.setdefault(run["task"], []).append(run)
            for task, runs in runs_by_task.items():
                found.setdefault(task, []).append(file | {"runs": runs})
        return found

    @cached_property
    def cubes(self) -> Tasks | None:
        return Tasks.of(self.tree) if "cube" in self.tree.children else None

    @cached_property
    def reference(self) -> Any:
        """The one model that the comparison's differences are from, else None."""
        others = self.comparison.labels("other").tolist()
        is_named = self.comparison.options.get("reference") is not None
        if len(others) == 1 and (is_named or self.labels["model"].tolist() != others):
            return others[0]
        return None

    def numbers(self, dims: Sequence[str]) -> np.ndarray:
        """(run,) in the labels' order: the same for runs that share their labels along `dims`."""
        shape = [len(labels) for labels in self.labels.values()]
        kept = [size if dim in dims else 1 for dim, size in zip(self.labels, shape, strict=True)]
        return np.broadcast_to(np.arange(np.prod(kept, dtype=int)).reshape(kept), shape).ravel()

    def _first_with(self, name: str, default: Any) -> np.ndarray:
        """(run,) a variable that several of the analyses may have."""
        sources = (self.means, self.comparison, self.bootstrap, self.summary)
        return next((s for s in sources if name in s), self.means).get(name, default=default)

    @cached_property
    def is_group(self) -> np.ndarray:
        """(run,) whether its task is a group of tasks."""
        return self._first_with("is_group", False)

    @cached_property
    def n_seeds(self) -> np.ndarray:
        """(run,) its trainings. Results that do not record them are of one."""
        return self._first_with("n_seeds", 1)

    @cached_property
    def interval_over(self) -> np.ndarray:
        """(run,) what its intervals draw on: "scenes", "tasks", or "seeds" without scenes."""
        n_scenes = np.fmax.reduce(
            [
                self.means.get("n_cells", "phase", "metric").max(axis=(1, 2), initial=0),
                self.summary.get("n_eff") + self.summary.get("n_dropped"),
                self.comparison.get("n_scenes"),
            ]
        )
        # Records without a column of scenes are read as one scene, so only their seeds can vary.
        tasks = self.numbers(["task"])
        has_one_scene = np.isin(tasks, tasks[n_scenes == 1]) & ~np.isin(tasks, tasks[n_scenes > 1])
        as_recorded = self._first_with("interval_over", "scenes")
        return np.where(has_one_scene & ~self.is_group, "seeds", as_recorded)

    @cached_property
    def group_options(self) -> dict[str, Any]:
        """The options of an analysis that has groups, with `group_tasks` and `weighting`."""
        options = (arrays.options for arrays in self.analyses.values())
        return next((found for found in options if "group_tasks" in found), {})

    @cached_property
    def rules(self) -> dict[Any, Rules]:
        """Each task's. Without a `task` dimension, its label is None."""
        tasks = self.labels["task"].tolist() if "task" in self.labels else [None]
        _, first_runs = np.unique(self.numbers(["task"]), return_index=True)
        cubes = self.tree["cube"].leaves if "cube" in self.tree.children else ()
        settings = settings_of([*(node.to_dataset() for node in cubes), self.means.dataset])
        floor = data.recorded_options(self.attrs).get("floor")
        given = {} if floor is None else {"floor": float(floor)}
        arrays = self.means or self.summary
        return {
            task: Rules.of(arrays, run, self.protocol.for_task(str(task)), settings[task] | given)
            for task, run in zip(tasks, first_runs, strict=False)
        }

    def metrics_of(self, task: Any) -> list[MetricSpec]:
        """A lone comparison or bootstrap has no metrics of its own, so the protocol tells them."""
        return list(self.rules[task].metrics or self.protocol.for_task(str(task)).metrics)

    @cached_property
    def metric_names(self) -> list[str]:
        return list({spec.name: None for task in self.rules for spec in self.metrics_of(task)})

    @cached_property
    def in_percent(self) -> set[str]:
        """The metrics that `percent` applies to."""
        return metrics_in_percent(self) if self.appearance.percent else set()

    def _of_first_metric(self, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of the means, for the first metric of each run's task."""
        first = [next(iter(rules.metrics.values()), 0) for rules in self.rules.values()]
        values = self.means.get(name, "metric", *dims)
        return values[np.arange(len(values)), np.array(first, dtype=int)[self.numbers(["task"])]]

    @cached_property
    def columns(self) -> Columns:
        """Those of `rx.table`, but for the notes."""
        found = {dim: labels[self.numbers([dim])] for dim, labels in self.labels.items()}
        found |= self._score_columns() | self._mean_columns()
        found |= _columns(self.summary or self.comparison, DETAILS)
        if self.has_means:
            by_jedi = self.summary.get("worst_phase", default="")
            by_mean = self._of_first_metric("worst_phase")
            found["worst_phase"] = np.where(by_jedi == "", by_mean, by_jedi)
        found |= self.ranking("comparison")
        second = self.ranking("comparison_all_cells")
        found |= {f"all_cells_{name}": values for name, values in second.items()}
        return found | _columns(self.summary, ["p_blocked"]) | self.descriptions()

    def descriptions(self) -> Columns:
        """Each run's number of seeds and the kind of its task, as far as the results tell."""
        return {
            name: self._first_with(name, None)
            for name in ("n_seeds", *OF_TASK)
            if any(name in arrays for arrays in self.analyses.values())
        }

    def _score_columns(self) -> Columns:
        found = {}
        for name in dict.fromkeys([*SCORES, *self.resampled, "phi_rank"]):
            if name in self.resampled:
                for end, variable in zip(ENDS, ("estimate", "ci_low", "ci_high"), strict=True):
                    values = self.bootstrap.get(variable, "statistic")
                    found[name + end] = values[:, self.resampled.index(name)]
            if name in self.summary:
                # A group of tasks has no summary, so its scores are the bootstrap's alone.
                of_groups = found.get(name, np.nan)
                found[name] = np.where(self.is_group, of_groups, self.summary.get(name))
        return found

    def _mean_columns(self) -> Columns:
        """As `mean[acc]` and `change[acc]_low`, unless the bootstrap has those statistics."""
        found = {}
        for place, metric in enumerate(self.means.labels("metric") if self.has_means else ()):
            variables = {
                f"{kind}[{metric}]{end}": f"overall_{kind}{end}"
                for kind in ("mean", "change")
                for end in ENDS
                if f"{kind}[{metric}]" not in self.resampled
            }
            variables |= {f"mean[{metric}]_se": "overall_mean_se", f"seed_sd[{metric}]": "seed_sd"}
            for name, variable in variables.items():
                if variable in self.means:
                    found[name] = self.means.get(variable, "metric")[:, place]
        return found

    def ranking(self, analysis: str) -> Columns:
        """The columns that one of the two comparisons gives."""
        if not (comparison := self.analyses[analysis]):
            return {}
        found = {"shared_estimate": comparison.get("estimate")} | _columns(comparison, RANKS)
        found["n_shared_units"] = comparison.get("n_units")
        for name in PAIRED if self.reference is not None else ():
            if name in comparison:
                found[name.replace("ci_", "difference_")] = comparison.get(name, "other")[:, 0]
        # Results of format 1 rank every task by one statistic, and have no `unbeaten`.
        statistic = comparison.options.get("statistic") or "estimate"
        found["ranked_by"] = comparison.get("ranked_by", default=statistic)
        found["unbeaten"] = comparison.get("unbeaten", default=found["rank_low"] == 1)
        found["higher_is_better"] = comparison.get("higher_is_better", default=True)
        return found | _columns(comparison, ["own_rank_low", "own_rank_high", "mean_rank"])

    @cached_property
    def everyone(self) -> "Runs":
        """Every combination of labels, also a model on a task that it has no records for."""
        return Runs(self, np.arange(len(self.is_group)), self.columns)

    @cached_property
    def runs(self) -> "Runs":
        """All that are not absent: task by task, with the best first."""
        columns, tasks = self.columns, self.numbers(["task"])
        # From the key that counts most. NaN sorts last.
        keys = [tasks, *([columns["rank_estimate"]] if self.comparison else [])]
        keys += [-columns[name] for name in ("j_min", "jedi") if name in columns]
        if self.has_means:
            signs = [SIGNS[rules.first_metric.direction] for rules in self.rules.values()]
            keys.append(-self._of_first_metric("overall_mean") * np.array(signs)[tasks])
        keys += [-columns["phi"]] if "phi" in columns else []
        order = np.lexsort(keys[::-1])
        return self.everyone.take(order[~self._is_absent()[order]])

    def _is_absent(self) -> np.ndarray:
        """(run,) whether the model has no records for the task."""
        if "status" in self.columns:
            absent = self.columns["status"] == "absent"
        elif self.has_means:
            absent = ~self.means.get("n_cells", "phase", "metric").any(axis=(1, 2))
        else:
            absent = never_read(pd.DataFrame(self.columns), self.attrs)
        # A model without a group's average keeps its row, whose note names the task that it lacks.
        return absent & ~self.is_group

    @cached_property
    def by_task(self) -> dict[Any, "Runs"]:
        """The runs of each task that has any. Groups come after the tasks."""
        return {runs.task: runs for runs in self.runs.split(["task"])}

    @cached_property
    def groups_first(self) -> list["Runs"]:
        """Each task's runs in the order of a report: `overall`, other groups, and the tasks."""
        return sorted(
            self.by_task.values(),
            key=lambda runs: (not runs.is_group, not runs.is_group or runs.task != OVERALL_GROUP),
        )

    @cached_property
    def qualities(self) -> dict[Any, Quality]:
        """How good each task's runs are in each phase: by JEDI, or else by its first metric."""
        jedi, found = self.summary.get("jedi_phase", "phase"), {}
        if self.has_means:
            means = self._of_first_metric("phase_mean", "phase")
            _, low, high = (self._of_first_metric(f"overall_mean{end}") for end in ENDS)
        for task, runs in self.by_task.items():
            places, spec = runs.places, runs.rules.first_metric
            if np.isfinite(jedi[places]).any():
                widths = runs["jedi_high"] - runs["jedi_low"]
                found[task] = Quality("JEDI", 1, jedi[places], widths, runs.factor(JEDI))
            elif self.has_means:
                mean, widths = f"mean[{spec.name}]", high[places] - low[places]
                name, factor = runs.title_of(mean), runs.factor(mean)
                found[task] = Quality(name, SIGNS[spec.direction], means[places], widths, factor)
        return found

    @cached_property
    def notes(self) -> dict[str, list[list[Note]]]:
        """Each analysis's notes, for each run."""
        found, parsed = {}, cache(parse)
        for name, arrays in self.analyses.items():
            texts, codes = (arrays.get(key, default="").tolist() for key in ("notes", "note_codes"))
            found[name] = list(map(parsed, texts, codes))
        for task, quality in self.qualities.items() if "phi" in self.summary else ():
            runs = self.by_task[task]
            for run, note in flattered(runs["phi"], quality).items():
                found["summary"][runs.places[run]] = [*found["summary"][runs.places[run]], note]
        return found

    @cached_property
    def is_flat(self) -> np.ndarray:
        """(run,) whether it scores the same in all its phases, so that none is the worst."""
        found = np.zeros(len(self.everyone), dtype=bool)
        for task, quality in self.qualities.items():
            found[self.by_task[task].places] = quality.is_flat()
        return found

    @cached_property
    def is_left_out(self) -> np.ndarray:
        """(run,) whether other models of its task are ranked, and it is not."""
        boards = self.numbers([dim for dim in self.labels if dim != "model"])
        is_ranked = np.isfinite(self.everyone["rank_estimate"])
        return ~is_ranked & np.isin(boards, boards[is_ranked])

    @cached_property
    def is_partial(self) -> np.ndarray:
        """(run,) whether it is left out, or has far fewer cells than most, and may look best."""
        found = self.is_left_out.copy()
        sizes = self.summary.get("n_eff", default=0)[:, None]
        if "n_cells" in self.means:
            sizes = self.means.get("n_cells", "phase", "metric").sum(axis=1)
        for places in (runs.places for runs in self.by_task.values()):
            is_short = (sizes[places] < FULL_ENTRY * np.median(sizes[places], axis=0)).any(axis=1)
            found[places] |= is_short & np.isnan(self.everyone["rank_estimate"][places])
        return found


@dataclass(frozen=True, eq=False)
class Runs:
    """Some of the runs, in order. Whatever speaks of a task is that of the first."""

    results: Results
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

    def of(self, analysis: str, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of an analysis."""
        return self.results.analyses[analysis].get(name, *dims)[self.places]

    # Selections

    def take(self, chosen: Any) -> Self:
        return replace(self, places=self.places[chosen])

    def split(self, dims: Sequence[str]) -> list[Self]:
        """The runs for each set of labels along those of `dims` that the results have."""
        numbers = self.results.numbers(dims)[self.places]
        return [self.take(numbers == number) for number in dict.fromkeys(numbers.tolist())]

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
        return bool((all_cells > self.of("means", "n_cells", "metric", "phase")).any())

    @property
    def first_metric_place(self) -> int | None:
        return next(iter(self.rules.metrics.values()), None)

    # Each run

    def n_cells(self, spec: MetricSpec) -> np.ndarray:
        """Of a metric, in all the phases."""
        return self.of("means", "n_cells", "metric", "phase")[:, self.rules.metrics[spec]].sum(1)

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
        is_own = self.results.reference is not None and "own_rank_low" in self
        name = "own_rank" if is_own else "rank"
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
        rows, found = self.results.numbers(dims)[self.places], []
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
            self.of("means", name, "metric", "phase")[:, part[0]][:, :, part[1]] for name in names
        )
        has_value = ~np.isnan(self.of("means", "overall_mean", "metric")[:, part[0]]).all(axis=1)
        cell_sets = cell_sets[n_cells.any(axis=(1, 2)) & has_value]
        return bool((cell_sets == cell_sets[:1]).all())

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
        if definition is None or not definition.own_units:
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


def transitions_of(phases: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """The two phases of each label that a transition can have, since a phase may hold an arrow."""
    return {f"{one}->{other}": (one, other) for one, other in permutations(map(str, phases), 2)}


def _columns(arrays: RunArrays, names: Iterable[str]) -> Columns:
    return {name: arrays.get(name) for name in names if name in arrays}
