"""The rules under which a task's results were computed: its phases, metrics and baseline.

They come from the results' coordinates, and not from the recorded protocol, since a cube may be
selected or edited after it is read.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import DIRECTIONS, RULES, in_order
from rpx_xr.protocol import MetricSpec, Task, find_metric
from rpx_xr.protocol.metrics import amend
from rpx_xr.report.datasets import RunArrays


@dataclass(frozen=True)
class Rules:
    """Phases and metrics are in the task's order. Without a summary or means there are none."""

    phases: Mapping[Any, int]  # each with its place along the dimension
    metrics: Mapping[MetricSpec, int]
    weights: Sequence[float]  # of the metrics; unlike a protocol's, a cube's may be 0
    floor: float
    baseline: Any  # "" for none, like `relative_to`
    relative_to: Any

    @classmethod
    def of(cls, arrays: RunArrays, run: int, declared: Task, settings: dict[str, Any]) -> Self:
        """The rules of the task that has this run. `declared` is that task in the protocol."""
        declared_specs = {spec.name: spec for spec in declared.metrics}
        metrics = {}
        for label, place in _in_use(arrays, run, "metric").items():
            name = str(label)
            spec = declared_specs.get(name) or find_metric(name) or MetricSpec(name)
            changes = _metric_coordinates(arrays, run, place) | {"name": name, "aliases": ()}
            metrics[amend(spec, changes)] = place
        weights = arrays.get("weight", "metric", default=1.0)[run, list(metrics.values())].tolist()
        defaults: dict[str, Any] = {
            "floor": declared.floor or 0.0,
            "baseline": "",
            "relative_to": "",
        }
        return cls(_in_use(arrays, run, "phase"), metrics, weights, **defaults | settings)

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

    @property
    def has_one_phase(self) -> bool:
        return len(self.phases) == 1


def _in_use(arrays: RunArrays, run: int, dim: str) -> dict[Any, int]:
    """The phases or metrics of a run's task, in its order, each with its place."""
    labels = arrays.labels(dim).tolist()
    places = in_order(arrays.get(f"{dim}_order", dim, default=0)[run])
    return {labels[place]: place for place in places.tolist()}


def _metric_coordinates(arrays: RunArrays, run: int, place: int) -> dict[str, Any]:
    """As fields of a `MetricSpec`, which has None where a coordinate has NaN."""
    fields = {"direction": DIRECTIONS.get(arrays.get("direction", "metric")[run, place])}
    for name in ("best", "worst", "log"):
        if name in arrays:
            value = arrays.get(name, "metric")[run, place].item()
            fields[name] = None if np.isnan(value) else value
    return fields


def settings_of(datasets: Iterable[xr.Dataset]) -> dict[Any, dict[str, Any]]:
    """Each task's floor, baseline and `relative_to`, from the last dataset that has them."""
    settings: defaultdict[Any, dict[str, Any]] = defaultdict(dict)
    for dataset in datasets:
        by_task = RunArrays(dataset, {"task": dataset.sizes.get("task", 1)})
        tasks = by_task.labels("task").tolist() or [None]
        for name in {"jedi_floor", "baseline", "relative_to"} & dataset.variables.keys():
            for task, value in zip(tasks, by_task.get(name).tolist(), strict=False):
                settings[task][RULES[name]] = value
    return settings
