"""The part of the protocol that a task's results were computed with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.protocol import MetricSpec, Task, find_metric
from rpx_xr.report.results import Results


@dataclass(frozen=True)
class Rules:
    """Phases and metrics are in the task's order, and empty without a summary to tell them.

    They come from the coordinates, since a cube may be selected or edited after it is read.
    """

    phases: tuple[Any, ...]
    metrics: tuple[MetricSpec, ...]
    floor: float

    @classmethod
    def of(cls, results: Results, task: Any = None) -> "Rules":
        declared = results.protocol.for_task(str(task)) if results.protocol else Task()
        floor = results.options(next(iter(results.groups))).get("floor")
        if floor is None and results.cube is not None and "jedi_floor" in results.cube.coords:
            floor = _of_task(results, results.cube["jedi_floor"].variable, task).values.max()
        floor = float((declared.floor or 0) if floor is None else floor)
        summary = results.summary
        if summary is None or not {"phase", "metric"} <= set(summary.dims):
            return cls((), (), floor)

        def along(dim: str, name: str) -> np.ndarray:
            variable = _of_task(results, summary.variables[name], task)
            values = variable.transpose(..., dim).values.reshape(-1, summary.sizes[dim])
            return np.fmax.reduce(values.astype(float), axis=0)

        def in_use(dim: str) -> dict[Any, int]:
            if f"{dim}_order" in summary.coords:
                order = along(dim, f"{dim}_order")
            else:
                order = np.where(np.isnan(along(dim, "metric_mean")), np.nan, 0)
            places = np.argsort(order, kind="stable")[: np.isfinite(order).sum()]
            return dict(zip(summary[dim].values[places].tolist(), places, strict=True))

        names = [name for name in ("best", "worst", "weight") if name in summary.coords]
        windows = {name: along("metric", name) for name in names}
        known = {spec.name: spec for spec in declared.metrics}
        metrics = [
            _spec(str(name), known, {key: values[place] for key, values in windows.items()})
            for name, place in in_use("metric").items()
        ]
        return cls(tuple(in_use("phase")), tuple(metrics), floor)


def _of_task(results: Results, variable: xr.Variable, task: Any) -> xr.Variable:
    if task is None or "task" not in variable.dims:
        return variable
    return variable.isel(task=results.labels["task"].get_loc(task))


def _spec(name: str, known: dict[str, MetricSpec], window: dict[str, float]) -> MetricSpec:
    spec = known.get(name) or find_metric(name) or MetricSpec(name, best=None, worst=None)
    bounds = [window.get(key, getattr(spec, key)) for key in ("best", "worst")]
    best, worst = (None if bound is None or np.isnan(bound) else bound for bound in bounds)
    if (best, worst) != (spec.best, spec.worst):
        spec = MetricSpec(name, best=best, worst=worst)
    weight = window.get("weight", spec.weight)
    return replace(spec, name=name, aliases=(), weight=weight if weight > 0 else spec.weight)
