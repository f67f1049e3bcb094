"""Whatever a user passes as an analysis's results, in the one shape that every report reads."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr import statistics
from rpx_xr.cube.schema import SCHEMA, SIGNS
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.notes import Note, parse
from rpx_xr.protocol import MetricSpec, Protocol, Task
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import data
from rpx_xr.report.remarks import flattered
from rpx_xr.report.rules import Rules, of_task, rules_of

# Each group, and the variables along the runs by which a lone Dataset is known as that group.
GROUPS = {
    "summary": ("status", "phi", "phi_paired", "jedi", "j_min"),
    "means": ("phase_mean", "overall_mean"),
    "bootstrap": ("n_failed",),
    "comparison": ("p_best",),
    "comparison_all_cells": ("p_best",),
}
OWN_DIMS = ("statistic", "other", "scene", "phase", "metric", "transition", "tier", "term")
SCORES = ("phi", "phi_paired", "jedi", "j_min")
DETAILS = ("worst_phase", "effect", "p_value", "n_eff", "n_dropped", "status")
RANKS = ("rank_estimate", "rank_low", "rank_high", "p_best", "n_shared", "n_scenes")
PAIRED = ("difference", "ci_low", "ci_high", "p_adjusted", "ratio", "ratio_low", "ratio_high")
SENSITIVITIES = ("scores", "local", "sobol", "expectation", "conditional_expectation")
# What the columns of the second ranking start with.
ALL_CELLS = "all_cells_"
ENDS = ("", "_low", "_high")
UNNAMED_TASK = DEFAULT_LABELS["task"]

# A row of `table`, and under `place` its place in `Results.flat`.
Row = Mapping[str, Any]
PLACE = "_place"


def name_of(row: Row, dims: Iterable[str]) -> str:
    """As `depth-net, seed 3`; empty if there is nothing to tell."""
    return ", ".join(
        str(row[dim]) if dim == "model" else f"{dim} {row[dim]}"
        for dim in dims
        if (dim, row[dim]) != ("task", UNNAMED_TASK)
    )


def is_sensitivity(result: object) -> bool:
    """A user's own attribute may be called `analysis` too, but it comes without these options."""
    attrs = getattr(result, "attrs", {})
    return str(attrs.get("analysis")) in SENSITIVITIES and bool(
        {"n_samples", "distributions"} & data.recorded_options(attrs).keys()
    )


def never_read(runs: pd.DataFrame, attrs: Mapping[Any, Any]) -> np.ndarray:
    """Which rows are of a run that has no number, and that no recorded input holds."""
    inputs = data.recorded_inputs(attrs)
    if not inputs or not {"model", "task"} <= set(runs):
        return np.zeros(len(runs), dtype=bool)
    read = [(run["model"], run["task"]) for file in inputs for run in file["runs"]]
    numbers = runs.select_dtypes(float).drop(columns=["parameter_value"], errors="ignore")
    is_read = pd.MultiIndex.from_frame(runs[["model", "task"]]).isin(read)
    return numbers.isna().all(axis=1).to_numpy() & ~is_read


@dataclass(frozen=True, eq=False)
class Results:
    """Computed groups, at least one. All have every one of `run_dims`.

    A run's label, `statistic` or `other` that `sel` made scalar is a dimension of length 1 again.
    """

    run_dims: tuple[str, ...]
    groups: Mapping[str, xr.Dataset]
    tree: xr.DataTree | None = None  # it is asked for the cube only by the reports that need one
    _rules: dict[Any, Rules] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, results: object) -> "Results":
        if isinstance(results, cls):
            return results
        groups = _groups(results)
        if any(group.chunks for group in groups.values()):
            import dask

            (groups,) = dask.compute(groups)
        groups = {name: _without_scalar_labels(group) for name, group in groups.items()}
        name, first = next(iter(groups.items()))
        anchor = next(first[each] for each in GROUPS[name] if each in first)
        dims = [str(dim) for dim in anchor.dims if dim not in OWN_DIMS]
        dims.sort(key=lambda dim: {"model": 0, "task": 1}.get(dim, 2))
        # A tree put together by hand may hold its groups' runs in different orders.
        aligned = xr.align(*groups.values(), join="inner", copy=False, exclude=OWN_DIMS)
        tree = results if isinstance(results, xr.DataTree) and "cube" in results.children else None
        return cls(tuple(dims), dict(zip(groups, aligned, strict=True)), tree)

    @property
    def summary(self) -> xr.Dataset | None:
        return self.groups.get("summary")

    @property
    def means(self) -> xr.Dataset | None:
        return self.groups.get("means")

    @property
    def bootstrap(self) -> xr.Dataset | None:
        return self.groups.get("bootstrap")

    @property
    def comparison(self) -> xr.Dataset | None:
        return self.groups.get("comparison")

    @property
    def has_means(self) -> bool:
        return self.means is not None and {"phase", "metric"} <= set(self.means.dims)

    @cached_property
    def n_cells(self) -> np.ndarray:
        """(run, phase, metric)"""
        return self.flat(self.required_means()["n_cells"], "phase", "metric")

    def required_means(self) -> xr.Dataset:
        if not self.has_means:
            raise RpxError(
                "These results hold no means along phase and metric. Make them with analyze or "
                "means, and select a phase or a metric in a list, as in sel(phase=['clean'])."
            )
        return self.groups["means"]

    @cached_property
    def cube(self) -> Tasks | None:
        return None if self.tree is None else Tasks.of(self.tree)

    def cube_of(self, task: Any) -> xr.DataArray | None:
        return (
            None
            if self.cube is None
            else self.cube[next(iter(self.cube)) if task is None else task]
        )

    @property
    def attrs(self) -> Mapping[Any, Any]:
        return next(iter(self.groups.values())).attrs

    @cached_property
    def labels(self) -> dict[str, pd.Index]:
        first = next(iter(self.groups.values()))
        return {dim: first.get_index(dim).to_flat_index() for dim in self.run_dims}

    @property
    def tasks(self) -> list[Any]:
        """The tasks that have a run, or [None] without a `task` dimension."""
        return self.runs["task"].unique().tolist() if "task" in self.run_dims else [None]

    @property
    def within_task(self) -> list[str]:
        """The dimensions that tell a task's runs apart."""
        return [dim for dim in self.run_dims if dim != "task"]

    def position(self, row: Row) -> tuple[int, ...]:
        """Of a run within its task, in the order of the results' labels."""
        return tuple(self.labels[dim].get_loc(row[dim]) for dim in self.within_task)

    def select(self, **labels: Hashable) -> "Results":
        """The runs with these labels, keeping every dimension. None selects all."""
        places = {
            dim: [self.labels[dim].get_loc(label)]
            for dim, label in labels.items()
            if label is not None
        }
        return replace(self, groups={name: each.isel(places) for name, each in self.groups.items()})

    def flat(self, variable: xr.DataArray | xr.Variable, *dims: str) -> np.ndarray:
        """A variable as (run, *dims). The index of `runs` gives each run's place in it."""
        own = {dim: variable.sizes[dim] for dim in dims}
        sizes = {dim: len(labels) for dim, labels in self.labels.items()}
        values = xr.Variable(variable.dims, variable.values).set_dims(sizes | own).values
        return values.reshape(np.prod(list(sizes.values()), dtype=int), *own.values())

    def _of_first_metric(self, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of the means, for the first metric of each run's task."""
        means = self.required_means()
        places = (
            means.get_index("metric")
            .astype(str)
            .get_indexer([spec.name for spec in self._first_metrics])
        )
        values = self.flat(means[name], "metric", *dims)
        return values[np.arange(len(values)), places[self._task_places]]

    @cached_property
    def _first_metrics(self) -> list[MetricSpec]:
        every = (self.rules(task).metrics for task in self.labels.get("task", [None]))
        return [metrics[0] if metrics else MetricSpec("none") for metrics in every]

    @cached_property
    def _directions(self) -> np.ndarray:
        """(run,) of the first metric."""
        return np.array([SIGNS[spec.direction] for spec in self._first_metrics])[self._task_places]

    @cached_property
    def _task_places(self) -> np.ndarray:
        if "task" not in self.labels:
            return self.flat(xr.Variable((), 0))
        return self.flat(xr.Variable("task", np.arange(len(self.labels["task"]))))

    def options(self, group: str) -> dict[str, Any]:
        """The options that made a group, with its `seed`; empty if they were not kept."""
        return data.recorded_options(self.groups[group].attrs) if group in self.groups else {}

    @cached_property
    def protocol(self) -> Protocol | None:
        """None for a cube that was built by hand."""
        text = self.attrs.get("protocol")
        return Protocol.from_dict(json.loads(text)) if text else None

    @property
    def thresholds(self) -> Mapping[str, float]:
        return self.protocol.thresholds if self.protocol else {}

    @cached_property
    def inputs(self) -> list[dict[str, Any]]:
        return data.recorded_inputs(self.attrs)

    def rules(self, task: Any) -> Rules:
        if task not in self._rules:
            declared = self.protocol.for_task(str(task)) if self.protocol else Task()
            self._rules[task] = rules_of(self.groups, self.tree, declared, task)
        return self._rules[task]

    def metric_of(self, statistic: str) -> str | None:
        """The metric that a statistic names, if the results have the labels to tell."""
        group = self.means or self.summary or xr.Dataset()
        labels = (np.ravel(group.coords.get(dim, [])).astype(str) for dim in ("metric", "phase"))
        try:
            return statistics.parse(statistic, *labels).metric
        except RpxError:
            return None

    def typical(self, metric: str | None, statistic: str, task: Any) -> float | None:
        """The size of a task's values of a metric, which sets the decimals of all its tables."""
        runs = self.runs if task is None else self.runs[self.runs["task"] == task]
        name = next(
            (key for key in (f"mean[{metric}]", statistic, "shared_estimate") if key in runs), None
        )
        return None if name is None else float(runs[name].abs().median())

    def has_clusters(self, task: Any) -> bool | None:
        """Whether the task's units are clusters. None if the results do not tell."""
        for name, scenes in (("summary", "n_eff"), ("comparison", "n_shared")):
            if name in self.groups and "n_units" in (group := self.groups[name]):
                units, every = (of_task(group, key, task) for key in ("n_units", scenes))
                if (units > 0).any():
                    return bool(((units > 0) & (units < every)).any())
        return None

    def ranked_by(self, task: Any) -> str:
        return next(row["ranked_by"] for row in self.rows if task in (None, row.get("task")))

    @cached_property
    def reference(self) -> Any:
        """The one model that the comparison's differences are from, else None."""
        if self.comparison is None or self.comparison.sizes.get("other") != 1:
            return None
        (other,) = self.comparison["other"].values.tolist()
        alone = self.labels["model"].tolist() == [other]
        return None if alone and self.options("comparison").get("reference") is None else other

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The rows of `table`, indexed by each run's place in `flat`."""
        places = np.indices([len(each) for each in self.labels.values()])
        at = {dim: place.ravel() for dim, place in zip(self.run_dims, places, strict=True)}
        columns = {dim: self.labels[dim][at[dim]] for dim in self.run_dims} | self._scores()
        columns |= self._columns(self.summary or self.comparison, DETAILS) | self._ranks()
        columns |= self._columns(self.summary, ["p_blocked"])
        means = self._means()
        columns |= {name: values for name, values in means.items() if name not in columns}
        if "worst_phase" in means:
            by_jedi = columns["worst_phase"]
            columns["worst_phase"] = np.where(by_jedi == "", means["worst_phase"], by_jedi)
        runs = pd.DataFrame(columns)
        runs["notes"] = [
            "\n".join(dict.fromkeys(note.text for notes in own for note in notes))
            for own in zip(*self._notes.values(), strict=True)
        ]
        keys = [-runs[name] for name in ("j_min", "jedi") if name in runs]
        if self.has_means:
            keys.append(-self._of_first_metric("overall_mean") * self._directions)
        keys += [-runs["phi"]] if "phi" in runs else []
        keys += [runs["rank_estimate"]] if self.comparison else []
        order = np.lexsort([runs.index, *reversed(keys), self._task_places])
        return runs.iloc[order[~self._absent(runs)[order]]]

    def rows_by(self, dims: Sequence[str]) -> list[list[Row]]:
        """The rows for each set of labels along those of `dims` that the runs have."""
        groups: dict[tuple[Any, ...], list[Row]] = {}
        for row in self.rows:
            groups.setdefault(tuple(row.get(dim) for dim in dims), []).append(row)
        return list(groups.values())

    def dropped_scenes(self, row: Row) -> list[str]:
        """The scenes that a run has, and that Φ and JEDI leave out."""
        if not row["n_dropped"]:
            return []
        summary = self.groups["summary"]
        places = {dim: self.labels[dim].get_loc(row[dim]) for dim in self.run_dims}
        dropped = summary.variables["dropped"].isel(places, missing_dims="ignore").values
        if "scene_task" in summary.coords:
            dropped = dropped & (summary["scene_task"].values == row["task"])
        return [str(scene) for scene in summary.get_index("scene")[dropped]]

    def notes(self, row: Row, groups: Iterable[str]) -> list[Note]:
        """A run's notes from those of `groups` that there are, each once."""
        found = (self._notes[name][row[PLACE]] for name in groups if name in self.groups)
        return list(dict.fromkeys(note for notes in found for note in notes))

    def _ranking(self, group: str) -> dict[str, np.ndarray]:
        """(run,) the columns that one of the comparisons gives."""
        ranks = self.groups[group]
        columns = {"shared_estimate": self.flat(ranks["estimate"])} | self._columns(ranks, RANKS)
        columns["n_shared_units"] = self.flat(ranks["n_units"])
        if self.reference is not None:
            against = self._columns(ranks.isel(other=0), PAIRED)
            columns |= {name.replace("ci_", "difference_"): at for name, at in against.items()}
        # Results of format 1 rank every task by one statistic, and have no verdict of their own.
        statistic = xr.DataArray(self.options(group).get("statistic") or "estimate")
        columns["ranked_by"] = self.flat(ranks.get("ranked_by", statistic))
        columns["unbeaten"] = self.flat(ranks.get("unbeaten", ranks["rank_low"] == 1))
        columns["higher_is_better"] = self.flat(ranks.get("higher_is_better", xr.DataArray(True)))
        return columns | self._columns(ranks, ["own_rank_low", "own_rank_high"])

    @cached_property
    def rows(self) -> list[Row]:
        columns = {str(name): values.tolist() for name, values in self.runs.items()}
        values = zip(self.runs.index.tolist(), *columns.values(), strict=True)
        return [dict(zip([PLACE, *columns], own, strict=True)) for own in values]

    @cached_property
    def _notes(self) -> dict[str, list[list[Note]]]:
        found = {}
        for name, group in self.groups.items():
            own = (self.flat(group.get(key, xr.DataArray(""))) for key in ("notes", "note_codes"))
            found[name] = list(map(parse, *own))
        for place, note in self._flattered().items():
            found["summary"][place].append(note)
        return found

    def _scores(self) -> dict[str, np.ndarray]:
        intervals = {}
        if self.bootstrap is not None:
            fields = [
                self.flat(self.bootstrap[name], "statistic").T
                for name in ("estimate", "ci_low", "ci_high")
            ]
            for name, *values in zip(self.bootstrap["statistic"].values, *fields, strict=True):
                names = (f"{name}{end}" for end in ENDS)
                intervals[str(name)] = dict(zip(names, values, strict=True))
        columns: dict[str, np.ndarray] = {}
        for name in dict.fromkeys([*SCORES, *intervals, "phi_rank"]):
            columns |= intervals.get(name, {}) | self._columns(self.summary, [name])
        return columns

    def _means(self) -> dict[str, np.ndarray]:
        if self.means is None or not self.has_means:
            return {}
        columns = {"worst_phase": self._of_first_metric("worst_phase")}
        fields = {
            (name, end): self.flat(self.means[f"overall_{name}{end}"], "metric")
            for name in ("mean", "change")
            for end in ENDS
        }
        for place, metric in enumerate(self.means["metric"].values.tolist()):
            columns |= {
                f"{name}[{metric}]{end}": at[:, place] for (name, end), at in fields.items()
            }
        return columns

    def _flattered(self) -> dict[int, Note]:
        """The runs whose Φ is high only because they are poor in every phase, by their place."""
        if self.summary is None or "phi" not in self.summary:
            return {}
        measures = []
        if "jedi_phase" in self.summary and "phase" in self.summary.dims:
            measures.append(("JEDI", self.flat(self.summary["jedi_phase"], "phase"), np.ones(1)))
        if self.has_means:
            by_phase = self._of_first_metric("phase_mean", "phase")
            measures.append(("mean", by_phase, self._directions))
        return flattered(self.flat(self.summary["phi"]), measures, self._task_places)

    def _ranks(self) -> dict[str, np.ndarray]:
        columns = {} if self.comparison is None else self._ranking("comparison")
        if "comparison_all_cells" in self.groups:
            second = self._ranking("comparison_all_cells")
            columns |= {ALL_CELLS + name: values for name, values in second.items()}
        return columns

    def _columns(self, group: xr.Dataset | None, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.flat(group[name]) for name in names if group and name in group}

    def _absent(self, runs: pd.DataFrame) -> np.ndarray:
        if "status" in runs:
            return (runs["status"] == "absent").to_numpy()
        if self.has_means:
            return ~self.n_cells.any(axis=(1, 2))
        return never_read(runs, self.attrs)


def _groups(results: object) -> dict[str, xr.Dataset]:
    if isinstance(results, xr.DataTree) and results.children:
        candidates = [(name, results[name].to_dataset()) for name in GROUPS if name in results]
    elif isinstance(results, xr.DataTree | xr.Dataset):
        lone = results.to_dataset() if isinstance(results, xr.DataTree) else results
        candidates = [(name, lone) for name in GROUPS if name != "comparison_all_cells"]
    else:
        candidates = []
    groups = {
        name: group
        for name, group in candidates
        if any(variable in group.data_vars for variable in GROUPS[name])
    }
    if not groups:
        remedy = {
            xr.DataArray: " For a cube, call rpx_xr.analyze(cube) first.",
            Tasks: " For a cube, call rpx_xr.analyze(cube) first.",
            str: " For an archive, call rpx_xr.load(path) first.",
        }.get(type(results), "")
        raise RpxError(
            "results must come from analyze, summarize, means, bootstrap or compare, with their "
            f"variables, and this {type(results).__name__} does not.{remedy}"
        )
    return groups


def _without_scalar_labels(group: xr.Dataset) -> xr.Dataset:
    for name in [name for name, coord in group.coords.items() if not coord.ndim]:
        if name in ("statistic", "other"):
            own = PAIRED if name == "other" else set(group.data_vars) - {"notes", "note_codes"}
            along = [key for key in own if key in group]
            group = group.drop_vars([name, *along]).merge(group[along].expand_dims(name))
        elif name not in (*OWN_DIMS, *SCHEMA):
            group = group.expand_dims(name)
    return group
