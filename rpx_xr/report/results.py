"""An analysis's results as columns with a row for each run."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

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
from rpx_xr.report import data, formatting
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import (
    OF_TASK,
    RunArrays,
    analyses_of,
    compared_nodes,
    never_read,
)
from rpx_xr.report.labels import report_order
from rpx_xr.report.percent import metrics_in_percent
from rpx_xr.report.quality import Quality, flattered
from rpx_xr.report.rules import Rules, settings_of
from rpx_xr.report.runs import Columns, Runs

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
# A run is partial below this share of the median run's cells. It is `compare`'s `min_coverage`.
FULL_ENTRY = 0.9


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

    def label_codes(self, dims: Sequence[str]) -> np.ndarray:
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
        tasks = self.label_codes(["task"])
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
        _, first_runs = np.unique(self.label_codes(["task"]), return_index=True)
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
        return values[
            np.arange(len(values)), np.array(first, dtype=int)[self.label_codes(["task"])]
        ]

    @cached_property
    def columns(self) -> Columns:
        """Those of `rx.table`, but for the notes."""
        found = {dim: labels[self.label_codes([dim])] for dim, labels in self.labels.items()}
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
    def everyone(self) -> Runs:
        """Every combination of labels, also a model on a task that it has no records for."""
        return Runs(self, np.arange(len(self.is_group)), self.columns)

    @cached_property
    def runs(self) -> Runs:
        """All that are not absent: task by task, with the best first."""
        columns, tasks = self.columns, self.label_codes(["task"])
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
    def by_task(self) -> dict[Any, Runs]:
        """The runs of each task that has any. Groups come after the tasks."""
        return {runs.task: runs for runs in self.runs.split(["task"])}

    @cached_property
    def groups_first(self) -> list[Runs]:
        """Each task's runs in the order of a report: `overall`, other groups, and the tasks."""
        tasks = self.by_task.values()
        return sorted(tasks, key=lambda runs: report_order(runs.task, runs.is_group))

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
        # `analyze` resamples Φ and JEDI unasked, so a group need not say why it has none.
        for place in np.flatnonzero(self.is_group) if self.summary else ():
            notes = found["bootstrap"][place]
            found["bootstrap"][place] = [note for note in notes if not _is_lack_of_score(note)]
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
        boards = self.label_codes([dim for dim in self.labels if dim != "model"])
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


def _is_lack_of_score(note: Note) -> bool:
    if note.code in ("not_of_groups", "group_lacks_statistic"):
        return note.arguments["statistic"] in SCORES
    return note.code == "no_window"


def _columns(arrays: RunArrays, names: Iterable[str]) -> Columns:
    return {name: arrays.get(name) for name in names if name in arrays}
