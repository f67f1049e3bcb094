"""Whatever a user passes as results, as arrays with a row for each run."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import SCHEMA
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.report.data import recorded_inputs, recorded_options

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


class Group:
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
        own = [self.dataset.sizes.get(dim, 1) for dim in dims]
        shape = (math.prod(self.runs.values()), *own)
        if name not in self.dataset:
            return np.full(shape, default)
        if (name, dims) not in self._arrays:
            # In numpy, since a report asks this hundreds of times and `set_dims` is slow.
            variable, wanted = self.dataset.variables[name], [*self.runs, *dims]
            has = [*(dim for dim in wanted if dim not in variable.dims), *variable.dims]
            values = np.array(variable.values, ndmin=len(has), copy=False)
            values = values.transpose([has.index(dim) for dim in wanted])
            self._arrays[name, dims] = np.broadcast_to(values, [*self.runs.values(), *own]).reshape(
                shape
            )
        return self._arrays[name, dims]


def groups_of(results: object) -> dict[str, Group]:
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
    return {name: Group(datasets.get(name, empty), runs) for name in GROUPS}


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
    inputs = recorded_inputs(attrs)
    if not inputs or not {"model", "task"} <= set(runs):
        return np.zeros(len(runs), dtype=bool)
    read = [(run["model"], run["task"]) for file in inputs for run in file["runs"]]
    numbers = runs.select_dtypes(float).drop(columns=["parameter_value"], errors="ignore")
    is_read = pd.MultiIndex.from_frame(runs[["model", "task"]]).isin(read)
    return numbers.isna().all(axis=1).to_numpy() & ~is_read
