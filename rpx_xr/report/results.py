"""An analysis's results: the columns of `table`, and selections of the runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations, product
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import recorded, recorded_protocol
from rpx_xr.cube.schema import SIGNS
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.notes import Note, parse
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import data, formatting, remarks
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.datasets import GROUPS, Rules, RunArrays, groups_of, never_read, settings_of

UNNAMED_TASK = DEFAULT_LABELS["task"]
ENDS = ("", "_low", "_high")
SCORES = ("phi", "phi_paired", "jedi", "j_min")
DETAILS = ("worst_phase", "effect", "p_value", "n_eff", "n_dropped", "status")
RANKS = ("rank_estimate", "rank_low", "rank_high", "p_best", "n_shared", "n_scenes")
PAIRED = ("difference", "ci_low", "ci_high", "p_adjusted", "ratio", "ratio_low", "ratio_high")
# The variables of the means.
OF_PHASE = [*(name + end for name in ("phase_mean", "change") for end in ENDS), "n_cells", "paired"]
OVERALL = [name + end for name in ("overall_mean", "overall_change") for end in ENDS]
OF_METRIC = [*OVERALL, "worst_phase"]
# Without JEDI to sum the metrics up, a leaderboard shows this many of them.
MOST_METRICS = 3
# The share of the usual run's cells of each metric, or else kept scenes, that makes a full entry.
FULL_ENTRY = 0.9

Columns = dict[str, Any]  # of arrays, and of indexes for the labels


class Results:
    """Arrays have a row for every combination of labels, which is a run's *place*."""

    def __init__(self, results: object, appearance: Appearance | None = None) -> None:
        self.appearance = appearance or Appearance()
        self.analyses = groups_of(results)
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
        self.appearance.check_labels(*(arrays.dataset for arrays in self.analyses.values()))

    def provenance(self) -> data.Json:
        options = {name: group.options for name, group in self.analyses.items() if group}
        return data.provenance(self.attrs, options)

    def required_means(self) -> RunArrays:
        if not self.has_means:
            raise RpxError(
                "These results hold no means, or only some of their variables. Make them with "
                "analyze or means."
            )
        return self.means

    @cached_property
    def cubes(self) -> Mapping[Any, xr.DataArray]:
        """Each task's; empty if the results have none."""
        return Tasks.of(self.tree) if "cube" in self.tree.children else {}

    @cached_property
    def averaging(self) -> dict[Any, str]:
        return remarks.averaging(self.inputs)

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
        own = [size if dim in dims else 1 for dim, size in zip(self.labels, shape, strict=True)]
        return np.broadcast_to(np.arange(np.prod(own, dtype=int)).reshape(own), shape).ravel()

    @cached_property
    def rules(self) -> dict[Any, Rules]:
        """Each task's. Without a `task` dimension, its label is None."""
        tasks = self.labels["task"].tolist() if "task" in self.labels else [None]
        _, firsts = np.unique(self.numbers(["task"]), return_index=True)
        leaves = self.tree["cube"].leaves if "cube" in self.tree.children else ()
        settings = settings_of([*(node.to_dataset() for node in leaves), self.means.dataset])
        floor = data.recorded_options(self.attrs).get("floor")
        given = {} if floor is None else {"floor": float(floor)}
        group, declared = self.means or self.summary, self.protocol.for_task
        return {
            task: Rules.of(group, place, declared(str(task)), settings[task] | given)
            for task, place in zip(tasks, firsts, strict=False)
        }

    def _of_first_metric(self, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of the means, for the first metric of each run's task."""
        first = [next(iter(rules.metrics.values()), 0) for rules in self.rules.values()]
        values = self.means.get(name, "metric", *dims)
        return values[np.arange(len(values)), np.array(first, dtype=int)[self.numbers(["task"])]]

    @cached_property
    def columns(self) -> Columns:
        """Those of `table`, but for the notes."""
        found = {dim: labels[self.numbers([dim])] for dim, labels in self.labels.items()}
        for name in dict.fromkeys([*SCORES, *self.resampled, "phi_rank"]):
            if name in self.resampled:
                for end, key in zip(ENDS, ("estimate", "ci_low", "ci_high"), strict=True):
                    values = self.bootstrap.get(key, "statistic")
                    found[name + end] = values[:, self.resampled.index(name)]
            found |= _columns(self.summary, [name])
        found |= _columns(self.summary or self.comparison, DETAILS) | self.ranking("comparison")
        found |= {f"all_cells_{k}": at for k, at in self.ranking("comparison_all_cells").items()}
        found |= _columns(self.summary, ["p_blocked"])
        if self.has_means:
            by_jedi = self.summary.get("worst_phase", default="")
            by_mean = self._of_first_metric("worst_phase")
            found["worst_phase"] = np.where(by_jedi == "", by_mean, by_jedi)
            for place, metric in enumerate(self.means.labels("metric")):
                for kind, end in product(("mean", "change"), ENDS):
                    values = self.means.get(f"overall_{kind}{end}", "metric")
                    found.setdefault(f"{kind}[{metric}]{end}", values[:, place])
        return found

    def ranking(self, name: str) -> Columns:
        """The columns that one of the comparisons gives."""
        if not (group := self.analyses[name]):
            return {}
        found = {"shared_estimate": group.get("estimate")} | _columns(group, RANKS)
        found["n_shared_units"] = group.get("n_units")
        for key in PAIRED if self.reference is not None else ():
            if key in group:
                found[key.replace("ci_", "difference_")] = group.get(key, "other")[:, 0]
        # Results of format 1 rank every task by one statistic, and have no verdict of their own.
        statistic = group.options.get("statistic") or "estimate"
        found["ranked_by"] = group.get("ranked_by", default=statistic)
        found["unbeaten"] = group.get("unbeaten", default=found["rank_low"] == 1)
        found["higher_is_better"] = group.get("higher_is_better", default=True)
        return found | _columns(group, ["own_rank_low", "own_rank_high"])

    @cached_property
    def runs(self) -> "Runs":
        """All that are not absent: task by task, with the best first."""
        columns, tasks = self.columns, self.numbers(["task"])
        keys = [-columns[name] for name in ("j_min", "jedi") if name in columns]
        if self.has_means:
            signs = np.array([SIGNS[each.first_metric.direction] for each in self.rules.values()])
            keys.append(-self._of_first_metric("overall_mean") * signs[tasks])
        keys += [-columns["phi"]] if "phi" in columns else []
        keys += [columns["rank_estimate"]] if self.comparison else []
        order = np.lexsort([*reversed(keys), tasks])
        if "status" in columns:
            absent = columns["status"] == "absent"
        elif self.has_means:
            absent = ~self.means.get("n_cells", "phase", "metric").any(axis=(1, 2))
        else:
            absent = never_read(pd.DataFrame(columns), self.attrs)
        return Runs(self, order[~absent[order]], columns)

    @cached_property
    def by_task(self) -> dict[Any, "Runs"]:
        """The runs of each task that has any."""
        return {runs.task: runs for runs in self.runs.split(["task"])}

    @cached_property
    def qualities(self) -> dict[Any, remarks.Quality]:
        """How good each task's runs are in each phase: by JEDI, or else by its first metric."""
        jedi, found = self.summary.get("jedi_phase", "phase"), {}
        if self.has_means:
            means = self._of_first_metric("phase_mean", "phase")
            _, low, high = (self._of_first_metric(f"overall_mean{end}") for end in ENDS)
        for task, runs in self.by_task.items():
            at, spec = runs.places, runs.rules.first_metric
            if np.isfinite(jedi[at]).any():
                widths = runs["jedi_high"] - runs["jedi_low"]
                found[task] = remarks.Quality("JEDI", 1, jedi[at], widths)
            elif self.has_means:
                name, sign = f"mean {spec.name}", SIGNS[spec.direction]
                found[task] = remarks.Quality(name, sign, means[at], high[at] - low[at])
        return found

    @cached_property
    def notes(self) -> dict[str, list[list[Note]]]:
        """Each group's, for each run."""
        found, parsed = {}, cache(parse)
        for name, group in self.analyses.items():
            texts, codes = (group.get(key, default="").tolist() for key in ("notes", "note_codes"))
            found[name] = list(map(parsed, texts, codes))
        for task, quality in self.qualities.items() if "phi" in self.summary else ():
            runs = self.by_task[task]
            for at, note in remarks.flattered(runs["phi"], quality).items():
                found["summary"][runs.places[at]] = [*found["summary"][runs.places[at]], note]
        return found

    @cached_property
    def is_tied(self) -> np.ndarray:
        """(run,) whether it scores the same in all its phases, so that none is the worst."""
        found = np.zeros(len(self.numbers([])), dtype=bool)
        for task, (_, _, by_phase, _) in self.qualities.items():
            low, high = (pick.reduce(by_phase, axis=1) for pick in (np.fmin, np.fmax))
            found[self.by_task[task].places] = (low == high) & (np.isfinite(by_phase).sum(1) > 1)
        return found

    @cached_property
    def is_partial(self) -> np.ndarray:
        """(run,) whether it lacks much of the others' data, and may look best for it."""
        codes = {"low_coverage", "unusual_coverage"}
        left_out = (any(note.code in codes for note in own) for own in self.notes["comparison"])
        found = np.fromiter(left_out, bool)
        sizes = self.summary.get("n_eff", default=0)[:, None]
        if "n_cells" in self.means:
            sizes = self.means.get("n_cells", "phase", "metric").sum(axis=1)
        for at in (runs.places for runs in self.by_task.values()):
            found[at] |= (sizes[at] < FULL_ENTRY * np.median(sizes[at], axis=0)).any(axis=1)
        return found


@dataclass(frozen=True, eq=False)
class Runs:
    """Some of the runs, in order. Whatever speaks of a task is that of the first."""

    results: Results
    places: np.ndarray
    columns: Columns

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Any:
        """A column of `table`, which is all NaN if the results lack it."""
        return self.columns[name][self.places] if name in self else np.full(len(self), np.nan)

    def common(self, name: str) -> Any:
        """The value of a column that is the same for all of them."""
        return self.columns[name][self.places[0]] if name in self else None

    def of(self, group: str, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of a group."""
        return self.results.analyses[group].get(name, *dims)[self.places]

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

    @cached_property
    def task(self) -> Any:
        return self["task"][:1].tolist()[0] if "task" in self else None

    @property
    def rules(self) -> Rules:
        return self.results.rules[self.task]

    @cached_property
    def cube(self) -> xr.DataArray | None:
        """None if the results have no cube, or a selection has left the task no cell."""
        cubes = self.results.cubes
        cube = cubes.get(next(iter(cubes), None) if self.task is None else self.task)
        return None if cube is None or np.isnan(cube.data).all() else cube

    @property
    def is_partial(self) -> np.ndarray:
        return self.results.is_partial[self.places]

    @property
    def has_changes(self) -> bool:
        return self.results.has_means and self.rules.baseline != "" and len(self.rules.phases) > 1

    @property
    def is_contender(self) -> np.ndarray:
        """Whether a model was tested against others, and none is shown to be better."""
        return self["unbeaten"] & (self["n_shared_units"] > 1)

    @property
    def is_blocked(self) -> np.ndarray:
        """Whether `p_blocked` stands in for `p_value`."""
        return np.isnan(self["p_value"]) & ~np.isnan(self["p_blocked"])

    @property
    def p_values(self) -> np.ndarray:
        """Of the phase effect, as tables show them."""
        return np.where(self.is_blocked, self["p_blocked"], self["p_value"])

    def factor(self, statistic: str) -> int:
        """100 where a statistic is shown in percent, else 1."""
        definition = formatting.definition_of(statistic)
        if definition is None or "phi" in definition.kind:
            return 1
        metrics = self.results.means.labels("metric").astype(str).tolist()
        if not definition.own_units or not self.results.has_means:
            return self.results.appearance.factor(self[statistic])
        metric = formatting.labels_in(statistic, metrics)[0]
        means = self.results.means.get("phase_mean", "metric", "phase")
        return self.results.appearance.factor(
            means[:, metrics.index(metric)] if metric in metrics else 0
        )

    @property
    def rank_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The range that agrees with the pairs' verdicts: with a reference, the own range."""
        is_own = self.results.reference is not None and "own_rank_low" in self
        name = "own_rank" if is_own else "rank"
        return self[f"{name}_low"], self[f"{name}_high"]

    def names(self) -> list[str]:
        """Within a task."""
        return names_of(self, self.results.within_task, self.results.appearance)

    def full_names(self) -> list[str]:
        """Among all the results' runs."""
        if len(self.results.labels.get("task", ())) < 2:
            return self.names()
        pairs = zip(
            self.names(), map(self.results.appearance.label, self["task"].tolist()), strict=True
        )
        return [f"{name} in {task}" if name else str(task) for name, task in pairs]

    def notes(self, groups: Iterable[str] = GROUPS) -> list[list[Note]]:
        """Each run's notes from these groups, each once."""
        every = [self.results.notes[name] for name in groups]
        return [
            list({note.text: note for notes in every for note in notes[place]}.values())
            for place in self.places.tolist()
        ]

    def dropped_scenes(self) -> list[list[str]]:
        """The scenes that each run has, and that Φ and JEDI leave out."""
        summary = self.results.summary
        if "dropped" not in summary:
            return [[]] * len(self)
        # Where tasks have scenes of their own, it has no `task` dimension, and would not fit one.
        scenes, tasks = summary.labels("scene").astype(str), summary.labels("scene_task")
        dims = self.results.within_task if len(tasks) else list(summary.runs)
        dropped = RunArrays(summary.dataset, {dim: summary.runs[dim] for dim in dims})
        rows = zip(self.results.numbers(dims)[self.places], self["task"].tolist(), strict=True)
        masks = ((dropped.get("dropped", "scene")[row], task) for row, task in rows)
        return [
            scenes[own & (tasks == task) if len(tasks) and own.any() else own].tolist()
            for own, task in masks
        ]

    def known(self, names: Iterable[str]) -> list[str]:
        """Those of the statistics that some run has."""
        return [name for name in names if not np.isnan(self[name]).all()]

    def of_metrics(self, n: int) -> list[str]:
        """The mean of each of the task's first metrics, and its change if it has one."""
        kinds = ["mean", "change"] if self.has_changes else ["mean"]
        return [f"{kind}[{spec.name}]" for spec in list(self.rules.metrics)[:n] for kind in kinds]

    def headline(self) -> list[str]:
        """The statistics that every leaderboard shows, of those that the task can have."""
        has_jedi = self.rules.has_windows or not self.rules.metrics
        names = [name for name in ("j_min", "jedi") if has_jedi and name in self][:1]
        names += self.of_metrics(1 if names else MOST_METRICS)
        # A selection of one phase still has the Φ of them all.
        names += ["phi"] if self.known(["phi"]) or len(self.rules.phases) != 1 else []
        return [name for name in names if name in self]

    def leading(self) -> str | None:
        """The first statistic of a leaderboard that says how good some run is."""
        names = self.known(self.headline())
        return next((name for name in names if name.startswith(("j_min", "jedi", "mean["))), None)


def names_of(
    runs: Runs | pd.DataFrame, dims: Iterable[str], appearance: Appearance | None = None
) -> list[str]:
    """As `depth-net, trial 3`; empty if there is nothing to tell."""
    rename = (appearance or Appearance()).label

    def part(dim: str, label: Any) -> str:
        if dim == "model":
            return rename(label)
        shown = rename(label) if dim == "task" else label
        return "" if (dim, shown) == ("task", UNNAMED_TASK) else f"{dim} {shown}"

    parts = ([part(dim, label) for label in runs[dim].tolist()] for dim in dims)
    return [", ".join(filter(None, own)) for own in zip([""] * len(runs), *parts, strict=True)]


def transitions_of(phases: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """The two phases of each label that a transition can have, since a phase may hold an arrow."""
    return {f"{one}->{other}": (one, other) for one, other in permutations(map(str, phases), 2)}


def _columns(group: RunArrays, names: Iterable[str]) -> Columns:
    return {name: group.get(name) for name in names if name in group}
