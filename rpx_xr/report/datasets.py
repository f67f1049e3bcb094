"""Whatever a user passes as results, as arrays with a row for each run, and their rules."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import recorded
from rpx_xr.cube.schema import DIRECTIONS, RULES, SCHEMA, in_order
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec, Task, find_metric
from rpx_xr.protocol.metrics import amend
from rpx_xr.report.data import recorded_options

# Each group, and the variables along the runs by which a lone Dataset is known as that group.
GROUPS = {
    "summary": ("status", "phi", "phi_paired", "jedi", "j_min"),
    "means": ("phase_mean", "overall_mean"),
    "bootstrap": ("n_failed",),
    "comparison": ("p_best",),
    "comparison_all_cells": ("p_best",),
}
OWN_DIMS = ("statistic", "other", "scene", "phase", "metric", "transition", "tier", "term")
SENSITIVITIES = ("scores", "local", "sobol", "expectation", "conditional_expectation")


class RunArrays:
    """A Dataset whose variables are read as (run, *dims), however it was selected or transposed.

    `runs` has the size of each dimension along the runs.
    """

    def __init__(self, dataset: xr.Dataset, runs: Mapping[str, int]) -> None:
        self.dataset, self.runs = dataset, runs
        self._arrays: dict[tuple[Any, ...], np.ndarray] = {}

    def __bool__(self) -> bool:
        return bool(self.dataset)

    def __contains__(self, name: str) -> bool:
        return name in self.dataset

    @cached_property
    def options(self) -> dict[str, Any]:
        """Those that made it, with its `seed`; empty if they were not kept."""
        return recorded_options(self.dataset.attrs)

    def labels(self, dim: str) -> np.ndarray:
        """One that `sel` made scalar counts as a dimension."""
        if dim in self.dataset:
            return np.atleast_1d(self.dataset.variables[dim].values)
        return np.arange(self.dataset.sizes.get(dim, 0))

    def get(self, name: str, *dims: str, default: Any = np.nan) -> np.ndarray:
        """(run, *dims)"""
        own = [self.dataset.sizes.get(dim, int(dim in self)) for dim in dims]
        shape = (math.prod(self.runs.values()), *own)
        if name not in self.dataset:
            return np.full(shape, default)
        if (name, dims) not in self._arrays:
            # In numpy, since a report asks this hundreds of times and `set_dims` is slow.
            variable, wanted = self.dataset.variables[name], [*self.runs, *dims]
            has = [*(dim for dim in wanted if dim not in variable.dims), *variable.dims]
            values = np.array(variable.values, ndmin=len(has), copy=False)
            values = values.transpose([has.index(dim) for dim in wanted])
            values = np.broadcast_to(values, [*self.runs.values(), *own])
            self._arrays[name, dims] = values.reshape(shape)
        return self._arrays[name, dims]


@dataclass(frozen=True)
class Rules:
    """Phases and metrics are in the task's order, and empty without a summary or means.

    They come from the coordinates, since a cube may be selected or edited after it is read.
    """

    phases: Mapping[Any, int]  # each with its place along the dimension
    metrics: Mapping[MetricSpec, int]
    weights: Sequence[float]  # of the metrics; unlike a protocol's, a cube's may be 0
    floor: float
    baseline: Any  # "" for none, like `relative_to`
    relative_to: Any

    @classmethod
    def of(cls, group: RunArrays, place: int, declared: Task, settings: dict[str, Any]) -> Self:
        """Of the task that has the run at this place."""

        def in_use(dim: str) -> dict[Any, int]:
            labels = group.labels(dim).tolist()
            places = in_order(group.get(f"{dim}_order", dim, default=0)[place])
            return {labels[at]: at for at in places.tolist()}

        known, metrics = {spec.name: spec for spec in declared.metrics}, {}
        keys = [key for key in ("best", "worst", "log") if key in group]
        for name, at in in_use("metric").items():
            own = {key: group.get(key, "metric")[place, at].item() for key in keys}
            own = {key: None if np.isnan(value) else value for key, value in own.items()}
            own["direction"] = DIRECTIONS.get(group.get("direction", "metric")[place, at])
            spec = known.get(str(name)) or find_metric(str(name)) or MetricSpec(str(name))
            metrics[amend(spec, own | {"name": str(name), "aliases": ()})] = at
        usual: dict[str, Any] = {"floor": declared.floor or 0.0, "baseline": "", "relative_to": ""}
        weights = group.get("weight", "metric", default=1.0)[place, list(metrics.values())].tolist()
        return cls(in_use("phase"), metrics, weights, **usual | settings)

    @property
    def first_metric(self) -> MetricSpec:
        return next(iter(self.metrics), None) or MetricSpec("unknown")

    @property
    def lacks_direction(self) -> bool:
        """Whether no run or phase is known to be the better."""
        return bool(self.metrics) and self.first_metric.direction is None

    @property
    def has_windows(self) -> bool:
        return bool(self.metrics) and all(spec.best is not None for spec in self.metrics)


def settings_of(datasets: Iterable[xr.Dataset]) -> dict[Any, dict[str, Any]]:
    """Each task's floor, baseline and `relative_to`, from the last dataset that has them."""
    found: defaultdict[Any, dict[str, Any]] = defaultdict(dict)
    for dataset in datasets:
        group = RunArrays(dataset, {"task": dataset.sizes.get("task", 1)})
        tasks = group.labels("task").tolist() or [None]
        for name in {"jedi_floor", "baseline", "relative_to"} & dataset.variables.keys():
            for task, value in zip(tasks, group.get(name).tolist(), strict=False):
                found[task][RULES[name]] = value
    return found


def groups_of(results: object) -> dict[str, RunArrays]:
    """Each of `GROUPS`, computed and on the same runs. One that the results lack is empty."""
    datasets = _datasets(results)
    if any(dataset.chunks for dataset in datasets.values()):
        import dask

        (datasets,) = dask.compute(datasets)
    # A tree put together by hand may hold its groups' runs in different orders.
    aligned = xr.align(*datasets.values(), join="inner", copy=False, exclude=OWN_DIMS)
    datasets, variables = dict(zip(datasets, aligned, strict=True)), aligned[0].variables
    anchor = next(variables[key] for key in GROUPS[next(iter(datasets))] if key in variables)
    scalars = [name for name in aligned[0].coords if not variables[name].ndim]
    dims = [str(dim) for dim in (*scalars, *anchor.dims) if dim not in (*OWN_DIMS, *SCHEMA)]
    dims.sort(key=lambda dim: {"model": 0, "task": 1}.get(dim, 2))
    runs, empty = {dim: anchor.sizes.get(dim, 1) for dim in dims}, xr.Dataset()
    return {name: RunArrays(datasets.get(name, empty), runs) for name in GROUPS}


def _datasets(results: object) -> dict[str, xr.Dataset]:
    candidates = {}
    if isinstance(results, xr.DataTree) and (nodes := results.children):
        candidates = {name: nodes[name].to_dataset() for name in GROUPS if name in nodes}
    # The Φ of a sensitivity analysis would pass for a summary's.
    elif isinstance(results, xr.DataTree | xr.Dataset) and not is_sensitivity(results):
        lone = results.to_dataset() if isinstance(results, xr.DataTree) else results
        candidates = {name: lone for name in GROUPS if name != "comparison_all_cells"}
    found = {name: at for name, at in candidates.items() if any(key in at for key in GROUPS[name])}
    if not found:
        remedy = " For a cube, call rpx_xr.analyze(cube) first."
        remedies = {xr.DataArray: remedy, Tasks: remedy}
        remedies |= {str: " For an archive, call rpx_xr.load(path) first."}
        raise RpxError(
            "results must come from analyze, summarize, means, bootstrap or compare, with their "
            f"variables, and this {type(results).__name__} does not."
            + remedies.get(type(results), "")
        )
    return found


def is_sensitivity(result: object) -> bool:
    """A user's own attribute may be called `analysis` too, but it comes without these options."""
    attrs = getattr(result, "attrs", {})
    return str(attrs.get("analysis")) in SENSITIVITIES and bool(
        {"n_samples", "distributions"} & recorded_options(attrs).keys()
    )


def never_read(runs: pd.DataFrame, attrs: Mapping[Any, Any]) -> np.ndarray:
    """Which rows are of a run that has no number, and that no recorded input holds."""
    inputs = recorded(attrs, "inputs", list)
    if not inputs or not {"model", "task"} <= set(runs):
        return np.zeros(len(runs), dtype=bool)
    read = [(run["model"], run["task"]) for file in inputs for run in file["runs"]]
    numbers = runs.select_dtypes(float).drop(columns=["parameter_value"], errors="ignore")
    is_read = pd.MultiIndex.from_frame(runs[["model", "task"]]).isin(read)
    return numbers.isna().all(axis=1).to_numpy() & ~is_read
