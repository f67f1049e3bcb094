"""Whatever a user passes as an analysis's results, in one shape, with the rules that made them."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import SCHEMA
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec, Protocol, Task, find_metric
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
ENDS = ("", "_low", "_high")
# The variables of the means.
OF_PHASE = [*(name + end for name in ("phase_mean", "change") for end in ENDS), "n_cells", "paired"]
OF_METRIC = [
    *(f"overall_{name}{end}" for name in ("mean", "change") for end in ENDS),
    "worst_phase",
]
SENSITIVITIES = ("scores", "local", "sobol", "expectation", "conditional_expectation")
PAIRED = ("difference", "ci_low", "ci_high", "p_adjusted", "ratio", "ratio_low", "ratio_high")

DIRECTIONS: dict[float, Any] = {1: "higher", -1: "lower"}


@dataclass(frozen=True)
class Rules:
    """Phases and metrics are in the task's order, and empty without a summary or means.

    They come from the coordinates, since a cube may be selected or edited after it is read.
    """

    phases: tuple[Any, ...]
    metrics: tuple[MetricSpec, ...]
    floor: float
    baseline: Any  # "" for none, like `relative_to`
    relative_to: Any

    @property
    def lacks_direction(self) -> bool:
        """Whether the first metric has none, so that no run or phase is known to be the better."""
        return any(spec.direction is None for spec in self.metrics[:1])

    @property
    def has_windows(self) -> bool:
        return bool(self.metrics) and all(spec.best is not None for spec in self.metrics)


def transitions_of(phases: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """The two phases of each label that a transition can have, since a phase may hold an arrow."""
    return {f"{one}->{other}": (one, other) for one, other in permutations(map(str, phases), 2)}


def flattened(
    variable: xr.DataArray | xr.Variable, runs: Mapping[str, int], *dims: str
) -> np.ndarray:
    """A variable as (run, *dims). `runs` has the size of each dimension along the runs."""
    sizes = {**runs, **{dim: variable.sizes[dim] for dim in dims}}
    # In numpy, since a report asks this hundreds of times and `set_dims` is slow.
    missing = [dim for dim in sizes if dim not in variable.dims]
    values = np.reshape(variable.values, (1,) * len(missing) + variable.shape)
    values = values.transpose([[*missing, *variable.dims].index(dim) for dim in sizes])
    shape = tuple(sizes.values())
    return np.broadcast_to(values, shape).reshape(math.prod(runs.values()), *shape[len(runs) :])


def of_task(owner: xr.Dataset, name: str, task: Any) -> xr.Variable:
    variable = owner.variables[name].to_base_variable()
    if task is None or "task" not in variable.dims:
        return variable
    return variable.isel(task=owner.get_index("task").get_loc(task))


@dataclass(frozen=True, eq=False)
class Groups:
    """Computed groups, at least one. All have every one of `run_dims`.

    A label of the runs, or of what tables run along, that `sel` made scalar is a dimension again.
    """

    run_dims: tuple[str, ...]
    groups: Mapping[str, xr.Dataset]
    tree: xr.DataTree | None = None  # it is asked for the cube only by the reports that need one
    _rules: dict[Any, Rules] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, results: object) -> Self:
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

    @cached_property
    def resampled(self) -> list[str]:
        """The statistics that the bootstrap has."""
        return [] if self.bootstrap is None else self.bootstrap["statistic"].values.tolist()

    @property
    def has_scores(self) -> bool:
        return self.summary is not None or self.bootstrap is not None

    @property
    def has_means(self) -> bool:
        """Whether they are whole, so that tables can be made of them."""
        return self.means is not None and {*OF_PHASE, *OF_METRIC} <= set(self.means)

    @cached_property
    def n_cells(self) -> np.ndarray:
        """(run, phase, metric)"""
        return self.flat(self.required_means()["n_cells"], "phase", "metric")

    def required_means(self) -> xr.Dataset:
        if not self.has_means:
            raise RpxError(
                "These results hold no means, or only some of their variables. Make them with "
                "analyze or means."
            )
        return self.groups["means"]

    @cached_property
    def cube(self) -> Tasks | None:
        return None if self.tree is None else Tasks.of(self.tree)

    def cube_of(self, task: Any) -> xr.DataArray | None:
        if self.cube is None:
            return None
        return self.cube[next(iter(self.cube)) if task is None else task]

    @property
    def attrs(self) -> Mapping[Any, Any]:
        return next(iter(self.groups.values())).attrs

    @cached_property
    def labels(self) -> dict[str, pd.Index]:
        first = next(iter(self.groups.values()))
        return {dim: first.get_index(dim).to_flat_index() for dim in self.run_dims}

    @property
    def within_task(self) -> list[str]:
        """The dimensions that tell a task's runs apart."""
        return [dim for dim in self.run_dims if dim != "task"]

    @property
    def boards(self) -> list[str]:
        """The dimensions that tell apart the boards on which models are ranked."""
        return [dim for dim in self.run_dims if dim != "model"]

    def position(self, row: Mapping[str, Any]) -> tuple[int, ...]:
        """Of a run within its task, in the order of the results' labels."""
        return tuple(self.labels[dim].get_loc(row[dim]) for dim in self.within_task)

    def select(self, **labels: Hashable) -> Self:
        """The runs with these labels, keeping every dimension. None selects all."""
        places = {
            dim: [self.labels[dim].get_loc(label)]
            for dim, label in labels.items()
            if label is not None
        }
        return replace(self, groups={name: each.isel(places) for name, each in self.groups.items()})

    def flat(self, variable: xr.DataArray | xr.Variable, *dims: str) -> np.ndarray:
        """A variable as (run, *dims). The index of `runs` gives each run's place in it."""
        return flattened(variable, {dim: len(at) for dim, at in self.labels.items()}, *dims)

    def options(self, group: str) -> dict[str, Any]:
        """The options that made a group, with its `seed`; empty if they were not kept."""
        return recorded_options(self.groups[group].attrs) if group in self.groups else {}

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
        return recorded_inputs(self.attrs)

    def declared(self, task: Any) -> Task:
        return self.protocol.for_task(str(task)) if self.protocol else Task()

    def rules(self, task: Any) -> Rules:
        if task not in self._rules:
            cube = self._cube_groups.get(task, self._cube_groups.get(None))
            self._rules[task] = _rules_of(self.groups, cube, self.declared(task), task)
        return self._rules[task]

    @cached_property
    def _cube_groups(self) -> dict[Any, xr.Dataset]:
        """The tree's group that holds each task's cube; under None if that has no tasks."""
        leaves = () if self.tree is None else self.tree["cube"].leaves
        parts = (node.to_dataset() for node in leaves)
        return {task: part for part in parts for task in part.indexes.get("task", [None])}

    def has_clusters(self, task: Any) -> bool | None:
        """Whether the task's units are clusters. None if the results do not tell."""
        for name, scenes in (("summary", "n_eff"), ("comparison", "n_shared")):
            if name in self.groups and "n_units" in (group := self.groups[name]):
                units, every = (of_task(group, key, task) for key in ("n_units", scenes))
                if (units > 0).any():
                    return bool(((units > 0) & (units < every)).any())
        return None

    @cached_property
    def reference(self) -> Any:
        """The one model that the comparison's differences are from, else None."""
        if self.comparison is None or self.comparison.sizes.get("other") != 1:
            return None
        (other,) = self.comparison["other"].values.tolist()
        alone = self.labels["model"].tolist() == [other]
        return None if alone and self.options("comparison").get("reference") is None else other


def is_sensitivity(result: object) -> bool:
    """A user's own attribute may be called `analysis` too, but it comes without these options."""
    attrs = getattr(result, "attrs", {})
    return str(attrs.get("analysis")) in SENSITIVITIES and bool(
        {"n_samples", "distributions"} & recorded_options(attrs).keys()
    )


def _groups(results: object) -> dict[str, xr.Dataset]:
    if is_sensitivity(results):  # its Φ would pass for a summary's
        candidates = []
    elif isinstance(results, xr.DataTree) and results.children:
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
    numbers = set(group.data_vars) - {"notes", "note_codes"}
    along: dict[Hashable, Iterable[Hashable]] = {"statistic": numbers, "other": PAIRED}
    if "phase_mean" in group:
        along |= {"phase": OF_PHASE, "metric": numbers}
    for name in [name for name, coord in group.coords.variables.items() if not coord.ndim]:
        if name in along:
            own = [key for key in along[name] if key in group]
            group = group.drop_vars([name, *own]).merge(group[own].expand_dims(name))
        elif name not in (*OWN_DIMS, *SCHEMA):
            group = group.expand_dims(name)
    return group


def _rules_of(
    groups: Mapping[str, xr.Dataset], cube: xr.Dataset | None, declared: Task, task: Any
) -> Rules:
    owners = [*groups.values(), *([] if cube is None else [cube])]

    def setting(name: str, default: Any) -> Any:
        found = (
            of_task(owner, name, task).values.flat[0] for owner in owners if name in owner.coords
        )
        return next(found, default)

    floor = recorded_options(owners[0].attrs).get("floor")
    floor = float(setting("jedi_floor", declared.floor or 0) if floor is None else floor)
    settings = floor, setting("baseline", ""), setting("relative_to", "")
    group = groups.get("means") or groups.get("summary")
    if group is None or not {"phase", "metric"} <= set(group.dims):
        return Rules((), (), *settings)

    def along(dim: str, name: str) -> np.ndarray:
        variable = of_task(group, name, task)
        variable = variable.set_dims({**variable.sizes, dim: group.sizes[dim]})
        values = variable.transpose(..., dim).values.reshape(-1, group.sizes[dim])
        return np.fmax.reduce(values.astype(float), axis=0)

    def in_use(dim: str) -> dict[Any, int]:
        if f"{dim}_order" in group.coords:
            order = along(dim, f"{dim}_order")
        else:
            means = along(dim, "phase_mean" if "phase_mean" in group else "metric_mean")
            order = np.where(np.isnan(means), np.nan, 0)
        places = np.argsort(order, kind="stable")[: np.isfinite(order).sum()]
        return dict(zip(group[dim].values[places].tolist(), places, strict=True))

    names = [
        name for name in ("best", "worst", "weight", "direction", "log") if name in group.coords
    ]
    recorded = {name: along("metric", name) for name in names}
    known = {spec.name: spec for spec in declared.metrics}
    metrics = [
        _spec(str(name), known, {key: values[place] for key, values in recorded.items()})
        for name, place in in_use("metric").items()
    ]
    return Rules(tuple(in_use("phase")), tuple(metrics), *settings)


def _spec(name: str, known: Mapping[str, MetricSpec], recorded: Mapping[str, float]) -> MetricSpec:
    spec = known.get(name) or find_metric(name) or MetricSpec(name)
    bounds = [recorded.get(key, getattr(spec, key)) for key in ("best", "worst")]
    best, worst = (None if bound is None or np.isnan(bound) else bound for bound in bounds)
    if (best, worst) != (spec.best, spec.worst):
        spec = MetricSpec(name, best=best, worst=worst)
    weight = recorded.get("weight", spec.weight)
    return replace(
        spec,
        name=name,
        aliases=(),
        weight=weight if weight > 0 else spec.weight,
        direction=DIRECTIONS.get(recorded.get("direction", 0), spec.direction),
        log=bool(recorded.get("log", spec.log)),
    )
