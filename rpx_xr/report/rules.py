"""The part of the protocol that a task's results were computed with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.protocol import MetricSpec, Task, find_metric
from rpx_xr.report.data import recorded_options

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
    def has_windows(self) -> bool:
        return bool(self.metrics) and all(spec.best is not None for spec in self.metrics)


def of_task(owner: xr.Dataset, name: str, task: Any) -> xr.Variable:
    variable = owner.variables[name].to_base_variable()
    if task is None or "task" not in variable.dims:
        return variable
    return variable.isel(task=owner.get_index("task").get_loc(task))


def rules_of(
    groups: Mapping[str, xr.Dataset], tree: xr.DataTree | None, declared: Task, task: Any
) -> Rules:
    owners = list(groups.values())
    if tree is not None:
        parts = (node.to_dataset() for node in tree["cube"].leaves)
        owners += [part for part in parts if "task" not in part.dims or task in part["task"]]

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
        values = of_task(group, name, task).transpose(..., dim).values.reshape(-1, group.sizes[dim])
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
