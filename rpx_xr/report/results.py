"""The results of an analysis as rows: one for each run, or for each of its means."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import SIGNS
from rpx_xr.notes import Note, parse
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.labels import DEFAULT_LABELS
from rpx_xr.report import data
from rpx_xr.report.groups import ENDS, OF_METRIC, OF_PHASE, PAIRED, Groups
from rpx_xr.report.remarks import Quality, averaging, flattered

SCORES = ("phi", "phi_paired", "jedi", "j_min")
DETAILS = ("worst_phase", "effect", "p_value", "n_eff", "n_dropped", "status")
RANKS = ("rank_estimate", "rank_low", "rank_high", "p_best", "n_shared", "n_scenes")
# What the columns of the second ranking start with.
ALL_CELLS = "all_cells_"
NO_TEXT = xr.Variable((), "")
UNNAMED_TASK = DEFAULT_LABELS["task"]

# A row of `table`, and under `PLACE` its place in `Results.flat`.
Row = Mapping[str, Any]
PLACE = "_place"


def name_of(row: Row, dims: Iterable[str]) -> str:
    """As `depth-net, seed 3`; empty if there is nothing to tell."""
    return ", ".join(
        str(row[dim]) if dim == "model" else f"{dim} {row[dim]}"
        for dim in dims
        if (dim, row[dim]) != ("task", UNNAMED_TASK)
    )


def rows_by(rows: Iterable[Row], dims: Sequence[str]) -> list[list[Row]]:
    """The rows for each set of labels along those of `dims` that they have."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(dim) for dim in dims), []).append(row)
    return list(groups.values())


def never_read(runs: pd.DataFrame, attrs: Mapping[Any, Any]) -> np.ndarray:
    """Which rows are of a run that has no number, and that no recorded input holds."""
    inputs = data.recorded_inputs(attrs)
    if not inputs or not {"model", "task"} <= set(runs):
        return np.zeros(len(runs), dtype=bool)
    read = [(run["model"], run["task"]) for file in inputs for run in file["runs"]]
    numbers = runs.select_dtypes(float).drop(columns=["parameter_value"], errors="ignore")
    is_read = pd.MultiIndex.from_frame(runs[["model", "task"]]).isin(read)
    return numbers.isna().all(axis=1).to_numpy() & ~is_read


class Results(Groups):
    """The groups, and what they say of each run."""

    @cached_property
    def by_task(self) -> dict[Any, list[Row]]:
        """The rows of each task that has a run. Without a `task` dimension, its label is None."""
        return {rows[0].get("task"): rows for rows in rows_by(self.rows, ["task"])}

    @property
    def tasks(self) -> list[Any]:
        return list(self.by_task)

    def _of_first_metric(self, name: str, *dims: str) -> np.ndarray:
        """(run, *dims) a variable of the means, for the first metric of each run's task."""
        means = self.required_means()
        names = [spec.name for spec in self._first_metrics]
        places = means.get_index("metric").astype(str).get_indexer(names)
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

    def name(self, row: Row) -> str:
        """Of a run among all the results'."""
        parts = [name_of(row, self.within_task)]
        parts += [str(row["task"])] if len(self.labels.get("task", ())) > 1 else []
        return " in ".join(filter(None, parts))

    def ranked_by(self, task: Any) -> str:
        return self.by_task.get(task, self.rows)[0]["ranked_by"]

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
        found, parsed = {}, cache(parse)
        for name, group in self.groups.items():
            own = (self.flat(group.variables.get(key, NO_TEXT)) for key in ("notes", "note_codes"))
            found[name] = list(map(parsed, *own))
        if self.summary is not None and "phi" in self.summary:
            phi, own_notes = self.flat(self.summary["phi"]), found["summary"]
            for quality in self._qualities:
                for place, note in flattered(phi, quality).items():
                    own_notes[place] = [*own_notes[place], note]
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
            (name, end): self.flat(self.means.variables[f"overall_{name}{end}"], "metric")
            for name in ("mean", "change")
            for end in ENDS
        }
        for place, metric in enumerate(self.means["metric"].values.tolist()):
            columns |= {
                f"{name}[{metric}]{end}": at[:, place] for (name, end), at in fields.items()
            }
        return columns

    @cached_property
    def _qualities(self) -> list[Quality]:
        """Of each task that has JEDI or means."""
        measures = {}
        if self.has_means:
            _, low, high = (self._of_first_metric(f"overall_mean{end}") for end in ENDS)
            measures["mean"] = self._of_first_metric("phase_mean", "phase"), high - low
        if self.summary and "jedi_phase" in self.summary and "phase" in self.summary.dims:
            scores, jedi = self._scores(), self.flat(self.summary["jedi_phase"], "phase")
            unknown = np.full(len(jedi), np.nan)
            measures["JEDI"] = jedi, scores.get("jedi_high", unknown) - scores.get("jedi_low", 0)
        found = []
        for number, spec in enumerate(self._first_metrics):
            own = np.flatnonzero(self._task_places == number)
            parts = {name: [each[own] for each in arrays] for name, arrays in measures.items()}
            if "JEDI" in parts and np.isfinite(parts["JEDI"][0]).any():
                found.append(Quality(own, "JEDI", 1, *parts["JEDI"]))
            elif "mean" in parts:
                direction = SIGNS[spec.direction]
                found.append(Quality(own, f"mean {spec.name}", direction, *parts["mean"]))
        return found

    @cached_property
    def averaging(self) -> dict[Any, str]:
        return averaging(self.inputs)

    @cached_property
    def tied_phases(self) -> set[int]:
        """The places of the runs that score the same in all their phases, so none is worst."""
        return {
            int(place)
            for quality in self._qualities
            for place, own in zip(quality.places, quality.by_phase, strict=True)
            if len(known := own[~np.isnan(own)]) > 1 and known.min() == known.max()
        }

    def _ranks(self) -> dict[str, np.ndarray]:
        columns = {} if self.comparison is None else self._ranking("comparison")
        if "comparison_all_cells" in self.groups:
            second = self._ranking("comparison_all_cells")
            columns |= {ALL_CELLS + name: values for name, values in second.items()}
        return columns

    def _columns(self, group: xr.Dataset | None, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.flat(group.variables[name]) for name in names if group and name in group}

    def _absent(self, runs: pd.DataFrame) -> np.ndarray:
        if "status" in runs:
            return (runs["status"] == "absent").to_numpy()
        if self.has_means:
            return self.n_cells.sum(axis=(1, 2)) == 0
        return never_read(runs, self.attrs)


def means_frame(results: Results) -> pd.DataFrame:
    """A row for each run, and each metric and phase of its task, in their order."""
    means, runs = results.required_means(), results.runs
    indexes = {dim: means.get_index(dim).astype(str) for dim in ("metric", "phase")}
    grids = [np.empty((3, 0), dtype=int)]
    for task in results.tasks:
        rules = results.rules(task)
        own = np.flatnonzero(runs["task"] == task) if task is not None else np.arange(len(runs))
        metrics = indexes["metric"].get_indexer([spec.name for spec in rules.metrics])
        phases = indexes["phase"].get_indexer(list(map(str, rules.phases)))
        grids.append(np.reshape(np.meshgrid(own, metrics, phases, indexing="ij"), (3, -1)))
    row, metric, phase = np.concatenate(grids, axis=1)
    place = runs.index.to_numpy()[row]
    found = {dim: runs[dim].to_numpy()[row] for dim in results.run_dims}
    found |= {"metric": means["metric"].values[metric], "phase": means["phase"].values[phase]}
    found |= {
        key: results.flat(means[key], "metric", "phase")[place, metric, phase] for key in OF_PHASE
    }
    found |= {key: results.flat(means[key], "metric")[place, metric] for key in OF_METRIC}
    found |= {key: results.flat(means[key])[place] for key in ("baseline", "relative_to", "notes")}
    logs = results.flat(
        means.get("log", xr.DataArray(False)).broadcast_like(means["metric"]), "metric"
    )
    return pd.DataFrame(found | {"log": logs[place, metric]})
