"""Whatever a user passes as `results`, in the one shape that every report reads."""

import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.protocol import Protocol

# Each group, and the variables along the runs by which a lone Dataset is known as that group.
GROUPS = {
    "summary": ("status", "phi", "phi_paired", "jedi", "j_min"),
    "bootstrap": ("n_failed",),
    "comparison": ("rank_estimate",),
}
OWN_DIMS = ("statistic", "other", "scene", "phase", "metric", "transition", "tier", "term")
SCORES = ("phi", "phi_paired", "jedi", "j_min")
DETAILS = ("worst_phase", "effect", "p_value", "n_eff", "n_dropped", "status")
RANKS = ("rank_estimate", "rank_low", "rank_high", "p_best")
PAIRED = ("difference", "ci_low", "ci_high", "p_adjusted")
_NOT_LABELS = (*OWN_DIMS, "phase_order", "metric_order", "best", "worst", "weight")


def table(results: object) -> pd.DataFrame:
    """One row a run, task by task, with the best `j_min` first. Absent runs are left out.

    Args:
        results: The tree from `analyze` or `load`, or a Dataset from `summarize`, `bootstrap` or
            `compare`; also a selection of one. Lazy results are computed. A result of
            `sensitivity` gives `sensitivity.table`.

    Returns:
        The runs' labels, each score with its `_low` and `_high` limits, the tests, the ranks and
        the notes, as far as `results` holds them. Numbers that are unavailable are NaN.
    """
    if is_sensitivity(results):
        from rpx_xr.sensitivity import tables

        return tables.table(tables.as_result(results))
    return Results.of(results).runs.reset_index(drop=True)


def is_sensitivity(results: object) -> bool:
    return "analysis" in getattr(results, "attrs", ())


def recorded_options(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    seed = {"seed": attrs["seed"]} if "seed" in attrs else {}
    return json.loads(attrs.get("options", "{}")) | seed


def sentences(notes: Iterable[str]) -> list[str]:
    """The lines of one run's notes from several groups, which may give the same reason."""
    return list(dict.fromkeys(line for note in notes for line in note.splitlines()))


@dataclass(frozen=True, eq=False)
class Results:
    """Computed groups, of which at least one is not None. All have every one of `run_dims`.

    A run's label, `statistic` or `other` that `sel` made scalar is a dimension of length 1 again.
    The cube stays as it came.
    """

    run_dims: tuple[str, ...]
    attrs: Mapping[Any, Any]
    summary: xr.Dataset | None = None
    bootstrap: xr.Dataset | None = None
    comparison: xr.Dataset | None = None
    cube: xr.DataArray | None = None

    @classmethod
    def of(cls, results: object) -> "Results":
        if isinstance(results, cls):
            return results
        groups, cube = _groups(results)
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
        return cls(tuple(dims), first.attrs, cube=cube, **dict(zip(groups, aligned, strict=True)))

    @cached_property
    def groups(self) -> dict[str, xr.Dataset]:
        return {name: group for name in GROUPS if (group := getattr(self, name)) is not None}

    @cached_property
    def labels(self) -> dict[str, pd.Index]:
        first = next(iter(self.groups.values()))
        return {dim: first.get_index(dim).to_flat_index() for dim in self.run_dims}

    @property
    def has_scores(self) -> bool:
        return self.summary is not None or self.bootstrap is not None

    @property
    def tasks(self) -> list[Any]:
        """The tasks that have a run, or [None] without a `task` dimension."""
        return self.runs["task"].unique().tolist() if "task" in self.run_dims else [None]

    def select(self, **labels: Hashable) -> "Results":
        """The runs with these labels, keeping every dimension. None selects all."""
        places = {
            dim: [self.labels[dim].get_loc(label)]
            for dim, label in labels.items()
            if label is not None
        }
        groups: dict[str, Any] = {name: group.isel(places) for name, group in self.groups.items()}
        cube = self.cube if self.cube is None else self.cube.isel(places, missing_dims="ignore")
        return replace(self, cube=cube, **groups)

    def flat(self, variable: xr.DataArray, *dims: str) -> np.ndarray:
        """A variable as (run, *dims). The index of `runs` gives each run's place in it."""
        own = {dim: variable.sizes[dim] for dim in dims}
        sizes = {dim: len(labels) for dim, labels in self.labels.items()}
        values = variable.variable.set_dims(sizes | own).values
        return values.reshape(np.prod(list(sizes.values()), dtype=int), *own.values())

    def options(self, group: str) -> dict[str, Any]:
        """The options that made a group, with its `seed`; empty if they were not kept."""
        return recorded_options(self.groups[group].attrs) if group in self.groups else {}

    @cached_property
    def protocol(self) -> Protocol | None:
        """None for a cube that was built by hand."""
        text = self.attrs.get("protocol")
        return Protocol.from_dict(json.loads(text)) if text else None

    @cached_property
    def inputs(self) -> list[dict[str, Any]]:
        return json.loads(self.attrs.get("inputs", "[]"))

    @property
    def ranked_by(self) -> str:
        return self.options("comparison").get("statistic", "estimate")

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
        columns = {dim: self.labels[dim][at[dim]] for dim in self.run_dims}
        runs = pd.DataFrame(columns | self._scores() | self._details() | self._ranks())
        runs["notes"] = [
            "\n".join(sentences(notes)) for notes in zip(*map(self.notes, self.groups), strict=True)
        ]
        by = [runs[name] for name in ("j_min", "jedi", "phi") if name in runs]
        keys = [-score for score in by] + ([runs["rank_estimate"]] if self.comparison else [])
        order = np.lexsort([runs.index, *reversed(keys), at.get("task", np.zeros(len(runs)))])
        return runs.iloc[order[~self._absent(runs)[order]]]

    def notes(self, group: str) -> np.ndarray:
        """(run,) the notes of one group."""
        return self.flat(self.groups[group].get("notes", xr.DataArray("")))

    def _scores(self) -> dict[str, np.ndarray]:
        intervals = {}
        if self.bootstrap is not None:
            fields = [
                self.flat(self.bootstrap[field], "statistic").T
                for field in ("estimate", "ci_low", "ci_high")
            ]
            for name, *values in zip(self.bootstrap["statistic"].values, *fields, strict=True):
                names = (str(name), f"{name}_low", f"{name}_high")
                intervals[str(name)] = dict(zip(names, values, strict=True))
        columns: dict[str, np.ndarray] = {}
        for name in dict.fromkeys([*SCORES, *intervals]):
            columns |= intervals.get(name, {}) | self._columns(self.summary, [name])
        return columns

    def _details(self) -> dict[str, np.ndarray]:
        return self._columns(self.summary or self.comparison, DETAILS)

    def _ranks(self) -> dict[str, np.ndarray]:
        if self.comparison is None:
            return {}
        columns = {"shared_estimate": self.flat(self.comparison["estimate"])}
        columns |= self._columns(self.comparison, [*RANKS, "n_shared"])
        columns["n_shared_units"] = self.flat(self.comparison["n_units"])
        if self.reference is not None:
            against = self._columns(self.comparison.isel(other=0), PAIRED)
            columns |= {name.replace("ci_", "difference_"): at for name, at in against.items()}
        return columns

    def _columns(self, group: xr.Dataset | None, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.flat(group[name]) for name in names if group and name in group}

    def _absent(self, runs: pd.DataFrame) -> np.ndarray:
        if "status" in runs:
            return (runs["status"] == "absent").to_numpy()
        # Only a summary has a status. Elsewhere, it is a run with no number and no records.
        if not self.inputs or not {"model", "task"} <= set(self.run_dims):
            return np.zeros(len(runs), dtype=bool)
        read = [(run["model"], run["task"]) for file in self.inputs for run in file["runs"]]
        empty = runs.drop(columns=list(self.run_dims)).select_dtypes(float).isna().all(axis=1)
        return empty.to_numpy() & ~pd.MultiIndex.from_frame(runs[["model", "task"]]).isin(read)


def _groups(results: object) -> tuple[dict[str, xr.Dataset], xr.DataArray | None]:
    cube = None
    if is_sensitivity(results):  # its ranks would pass for a comparison's
        candidates = []
    elif isinstance(results, xr.DataTree) and results.children:
        candidates = [(name, results[name].to_dataset()) for name in GROUPS if name in results]
        if "cube" in results:
            cube = results["cube"].to_dataset().get("value")
    elif isinstance(results, xr.DataTree | xr.Dataset):
        lone = results.to_dataset() if isinstance(results, xr.DataTree) else results
        candidates = [(name, lone) for name in GROUPS]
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
            str: " For an archive, call rpx_xr.load(path) first.",
        }.get(type(results), "")
        raise RpxError(
            "results must come from analyze, summarize, bootstrap or compare, with their "
            f"variables, and this {type(results).__name__} does not.{remedy}"
        )
    return groups, cube


def _without_scalar_labels(group: xr.Dataset) -> xr.Dataset:
    for name in [name for name, coord in group.coords.items() if not coord.ndim]:
        if name in ("statistic", "other"):
            along = list(PAIRED if name == "other" else set(group.data_vars) - {"notes"})
            group = group.drop_vars([name, *along]).merge(group[along].expand_dims(name))
        elif name not in _NOT_LABELS:
            group = group.expand_dims(name)
    return group
