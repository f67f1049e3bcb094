"""Whatever a user passes as results, as arrays with a row for each run."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.recorded import recorded
from rpx_xr.cube.schema import SCHEMA
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.report.data import recorded_options

# Each analysis by its name in the tree of `analyze`, with the variables by which a lone Dataset is
# known as its result.
ANALYSES = {
    "summary": ("status", "phi", "phi_paired", "jedi", "j_min"),
    "means": ("phase_mean", "overall_mean"),
    "bootstrap": ("n_failed",),
    "comparison": ("p_best",),
    "comparison_all_cells": ("p_best",),
}
# The dimensions within one run's results. Any other dimension tells runs apart.
INNER_DIMS = ("statistic", "other", "scene", "phase", "metric", "transition", "tier", "term")
# The coordinates that describe a task, or a group of tasks.
OF_TASK = ("is_group", "n_tasks", "interval_over")
SENSITIVITIES = ("scores", "local", "sobol", "expectation", "conditional_expectation")
# What stands for "nothing" in each kind of numpy type that has no NaN.
_BLANKS = {"b": False, "i": 0, "u": 0, "U": "", "O": "", "T": ""}


class RunArrays:
    """A Dataset whose variables are read as (run, *dims), however it was selected or transposed.

    `runs` has the size of each dimension that tells the runs apart.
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
        """The options that made it, and under `seed` its random state. Empty if none were kept."""
        return recorded_options(self.dataset.attrs)

    def labels(self, dim: str) -> np.ndarray:
        """The labels along a dimension, also where `sel` has made it a scalar."""
        if dim in self.dataset:
            return np.atleast_1d(self.dataset.variables[dim].values)
        return np.arange(self.dataset.sizes.get(dim, 0))

    def get(self, name: str, *dims: str, default: Any = np.nan) -> np.ndarray:
        """A variable as (run, *dims). It is full of `default` if the Dataset lacks it."""
        inner_sizes = [self.dataset.sizes.get(dim, int(dim in self)) for dim in dims]
        shape = (math.prod(self.runs.values()), *inner_sizes)
        if name not in self.dataset:
            return np.broadcast_to(default, shape)
        if (name, dims) not in self._arrays:
            sizes = dict(self.runs) | dict(zip(dims, inner_sizes, strict=True))
            variable = self.dataset.variables[name].to_base_variable()
            self._arrays[name, dims] = variable.set_dims(sizes).values.reshape(shape)
        return self._arrays[name, dims]


def analyses_of(results: object, *, on_compared_cells: bool) -> dict[str, RunArrays]:
    """Each of `ANALYSES`, computed and on the same runs. One that the results lack is empty."""
    datasets = _datasets(results)
    if on_compared_cells:
        datasets |= {name: node.to_dataset() for name, node in compared_nodes(results).items()}
    if any(dataset.chunks for dataset in datasets.values()):
        (datasets,) = dask.compute(datasets)
    # A tree put together by hand may hold its analyses' runs in different orders.
    aligned = xr.align(*_with_groups(datasets), join="inner", copy=False, exclude=INNER_DIMS)
    datasets = dict(zip(datasets, aligned, strict=True))
    runs = _run_sizes(*next(iter(datasets.items())))
    return {name: RunArrays(datasets.get(name, xr.Dataset()), runs) for name in ANALYSES}


def compared_nodes(results: object) -> dict[str, xr.DataTree]:
    """The analyses that `analyze` repeated on the compared cells, as some ranked model had more.

    A model that is not ranked has all its own cells in them.
    """
    nodes = results.children if isinstance(results, xr.DataTree) else {}
    repeated = [name for name in ANALYSES if {name, f"compared_{name}", "comparison"} <= set(nodes)]
    return {name: nodes[f"compared_{name}"] for name in repeated}


def _datasets(results: object) -> dict[str, xr.Dataset]:
    candidates = {}
    if isinstance(results, xr.DataTree) and (nodes := results.children):
        candidates = {name: nodes[name].to_dataset() for name in ANALYSES if name in nodes}
    # The Φ of a sensitivity analysis would pass for a summary's.
    elif isinstance(results, xr.DataTree | xr.Dataset) and not is_sensitivity(results):
        lone = results.to_dataset() if isinstance(results, xr.DataTree) else results
        candidates = {name: lone for name in ANALYSES if name != "comparison_all_cells"}
    found = {
        name: dataset
        for name, dataset in candidates.items()
        if any(variable in dataset for variable in ANALYSES[name])
    }
    if not found:
        remedy = ""
        if isinstance(results, xr.DataArray | Tasks):
            remedy = " For a cube, call rpx_xr.analyze(cube) first."
        elif isinstance(results, str):
            remedy = " For an archive, call rpx_xr.load(path) first."
        raise RpxError(
            "results must come from analyze, summarize, means, bootstrap or compare, with their "
            f"variables, and this {type(results).__name__} does not.{remedy}"
        )
    return found


def _with_groups(datasets: Mapping[str, xr.Dataset]) -> list[xr.Dataset]:
    """The datasets, with blank rows for the groups of tasks that only others of them have."""
    groups = dict.fromkeys(
        group
        for dataset in datasets.values()
        if "is_group" in dataset and "task" in dataset.indexes
        for group in dataset["task"].values[dataset["is_group"].values].tolist()
    )

    def widened(dataset: xr.Dataset) -> xr.Dataset:
        if not groups or "task" not in dataset.indexes:
            return dataset
        tasks = dict.fromkeys(dataset["task"].values.tolist()) | groups
        # Filled with NaN, counts, flags and words would lose their types.
        blanks = {
            name: _BLANKS[variable.dtype.kind]
            for name, variable in dataset.variables.items()
            if variable.dtype.kind in _BLANKS
        }
        return dataset.reindex(task=list(tasks), fill_value=blanks, copy=False)

    return [widened(dataset) for dataset in datasets.values()]


def _run_sizes(analysis: str, dataset: xr.Dataset) -> dict[str, int]:
    """The dimensions that tell runs apart: `model`, `task`, and any of the user's."""
    anchor = next(dataset.variables[name] for name in ANALYSES[analysis] if name in dataset)
    # A label that `sel` has made a scalar still names the runs.
    scalars = [name for name in dataset.coords if not dataset.variables[name].ndim]
    no_run_label = {*INNER_DIMS, *SCHEMA, *OF_TASK, "seed_label"}
    dims = [str(dim) for dim in (*scalars, *anchor.dims) if dim not in no_run_label]
    dims.sort(key=lambda dim: {"model": 0, "task": 1}.get(dim, 2))
    return {dim: anchor.sizes.get(dim, 1) for dim in dims}


def is_sensitivity(result: object) -> bool:
    """A user's attribute may be called `analysis` too, but it comes without these options."""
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
