"""One task's data: its values, windows and units, which is all that a statistic sees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from rpx_xr.cube.schema import in_order
from rpx_xr.errors import RpxError
from rpx_xr.kernels.caching import cached_property
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.jedi import Windows
from rpx_xr.kernels.runs import Runs, by_phase, mid_ranks
from rpx_xr.protocol import UNIT_SLACK
from rpx_xr.protocol.labels import phase_positions

JEDI = "jedi"  # stands for a metric, in the statistics that take one
USUAL_BASELINE = "clean"
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class Axis:
    """Some labels of one of the cube's dimensions, in the task's order."""

    positions: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, mask: np.ndarray) -> Self:
        return type(self)(self.positions[mask], self.labels[mask])

    def names(self, chosen: Any = slice(None)) -> list[str]:
        """The labels in a mask or at some places, as text."""
        return [str(label) for label in np.atleast_1d(self.labels[chosen])]

    @cached_property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.names())}

    def is_all(self, size: int) -> bool:
        """Whether it is the whole of a dimension of this size, in the same order."""
        return np.array_equal(self.positions, np.arange(size))

    def take(self, values: np.ndarray, axis: int) -> np.ndarray:
        return values if self.is_all(values.shape[axis]) else values.take(self.positions, axis)


@dataclass(frozen=True, eq=False)
class Layout:
    """What a task says of itself. Tasks that are laid out alike share one, and one kernel call."""

    scene: Axis  # sorted by label
    phase: Axis
    metric: Axis
    scored: np.ndarray  # (P,) the phases that enter Φ and JEDI
    windows: Windows
    theoretical: np.ndarray  # (K,), like the next two
    direction: np.ndarray  # 1 where higher is better, −1 where lower is, else NaN
    log: np.ndarray
    baseline: str  # "" for none, like the next
    relative_to: str
    condition_warning: float
    condition_limit: float
    tiers: np.ndarray | None  # (N,) places on the results' `tier` dimension, or −1
    clusters: np.ndarray | None  # (N,) numbered from 0

    @classmethod
    def of(
        cls, row: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray], scenes: np.ndarray
    ) -> Self:
        """From a task's row of each of `schema.tables_of`, with its tiers as places."""
        phases, metrics = in_order(row["phase_order"]), in_order(row["metric_order"])
        theoretical = row["theoretical"][metrics]
        tiers, clusters = row["scene_tier"][scenes], row["scene_cluster"][scenes]
        rare = row["phase_rare"][phases]
        return cls(
            Axis(scenes, labels["scene"][scenes]),
            Axis(phases, labels["phase"][phases]),
            Axis(metrics, labels["metric"][metrics]),
            ~rare | rare.all(),
            Windows(
                **{name: row[name][metrics] for name in ("best", "worst", "weight")},
                ceiling=np.where(theoretical, 1 + UNIT_SLACK, np.inf),
                floor=row["jedi_floor"].item(),
            ),
            theoretical,
            row["direction"][metrics],
            row["log"][metrics],
            row["baseline"].item(),
            row["relative_to"].item(),
            row["condition_warning"].item(),
            row["condition_limit"].item(),
            tiers if (tiers >= 0).any() else None,
            _numbered(clusters) if (clusters != "").any() else None,
        )

    def narrowed(self, phases: np.ndarray, metrics: np.ndarray) -> Self:
        """With only the phases and metrics in these masks over its own."""
        return replace(
            self,
            phase=self.phase.where(phases),
            scored=self.scored[phases],
            metric=self.metric.where(metrics),
            windows=self.windows.where(metrics),
            theoretical=self.theoretical[metrics],
            direction=self.direction[metrics],
            log=self.log[metrics],
        )

    @cached_property
    def scored_phase(self) -> Axis:
        return self.phase.where(self.scored)

    @property
    def has_windows(self) -> bool:
        return not np.isnan(self.windows.best).any()

    @cached_property
    def baseline_place(self) -> int | None:
        """Among the phases, in any spelling that reading takes; None if the task has none."""
        name, places = self.baseline or USUAL_BASELINE, self.phase.places
        return places[name] if name in places else phase_positions([name], [*places], (), {})[name]

    @property
    def baseline_phase(self) -> str:
        return "" if self.baseline_place is None else self.phase.names(self.baseline_place)[0]

    def cells(self, values: np.ndarray) -> np.ndarray:
        """The task's (..., N, P, K) cells, from values on the cube's own dimensions."""
        values = self.metric.take(self.phase.take(values, -2), -1)
        cells = self.scene.take(values, -3).astype(float, copy=False)
        if cells.shape != values.shape and _n_present(cells) < _n_present(values):
            raise RpxError(
                "The cube has values for scenes where its `scene_in_task` coordinate is False. "
                "Join cubes with rpx_xr.combine, or drop that coordinate."
            )
        self.refuse(
            np.isinf(cells),
            "The cube has an infinite value",
            "Correct it, or leave such cells out with cube.where(np.isfinite(cube)).",
        )
        return cells

    def refuse(self, cells: np.ndarray, fault: str, remedy: str) -> None:
        """Raise an error that names the first cell in a (..., N, P, K) mask, if there is one."""
        if cells.any():
            *_, scene, phase, metric = np.unravel_index(cells.argmax(), cells.shape)
            raise RpxError(
                f"{fault} of metric {self.metric.names(metric)[0]!r} in scene "
                f"{self.scene.names(scene)[0]!r}, phase {self.phase.names(phase)[0]!r}. {remedy}"
            )

    def test_clusters(self, by: str | None) -> np.ndarray | None:
        """The clusters whose means a test takes as its scenes, if any."""
        return None if by == "scene" else self.clusters

    def splits_clusters(self, by: str | None) -> bool:
        """Whether resampling within tiers takes a cluster's scenes as independent."""
        return by == "tier" and len(self.units(None)) < len(self.units(by))

    def units(self, by: str | None) -> Units:
        """What to resample. A task without the tiers or clusters asked for takes its default."""
        if by == "tier" and self.tiers is not None:
            return Units.within(self.tiers)
        clusters = self.test_clusters(by)
        return Units.scenes(len(self.scene)) if clusters is None else Units.clusters(clusters)


@dataclass(frozen=True, eq=False)
class TaskData:
    """Some runs of one task. What is derived from their cells is computed once, on first use."""

    layout: Layout
    cells: np.ndarray  # (R, N, P, K) as read; NaN where there is no cell
    reference: np.ndarray | None = None  # (N, P, K) of the model that they are relative to
    models: np.ndarray | None = None  # (R,) labels, where the runs are one board's
    _whole: "tuple[TaskData, slice] | None" = None
    _found: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.cells)

    def batch(self, runs: slice) -> "TaskData":
        """Some of the runs, with all of them still as their rivals."""
        return TaskData(self.layout, self.cells[runs], self.reference, None, (self, runs))

    def only(self, runs: Any, cells: np.ndarray | None = None) -> "TaskData":
        """Some runs alone, and of those only the cells in a mask that broadcasts against them."""
        own = self.cells[runs] if cells is None else np.where(cells, self.cells[runs], np.nan)
        models = None if self.models is None else self.models[runs]
        return TaskData(self.layout, own, self.reference, models)

    def shared(self, function: Callable[..., Found], *arguments: Any) -> Found:
        """`function(self, *arguments)`, computed once for all that ask."""
        key = (function, *arguments)
        if key not in self._found:
            self._found[key] = function(self, *arguments)
        return self._found[key]

    @cached_property
    def present(self) -> np.ndarray:
        """(R,) the runs that have a cell. Only a whole board holds any others."""
        return ~np.isnan(self.cells).all(axis=(1, 2, 3))

    @cached_property
    def scaled(self) -> np.ndarray:
        """(R, N, P, K) what Φ and the means work on: divided by the reference, and logged."""
        layout, values = self.layout, self.cells
        if self.reference is not None:
            layout.refuse(
                self.reference <= 0,
                f"relative_to: {layout.relative_to!r} has a value that is not positive",
                "Nothing can be divided by it: choose another model, or leave the cell out.",
            )
            values = values / self.reference
        if layout.log.any():
            layout.refuse(
                (values <= 0) & layout.log,
                "log: the cube has a value that is not positive",
                "It has no logarithm: leave the cell out, or do not log the metric.",
            )
            values = np.log(values, out=values.copy(), where=layout.log)
        return values

    @cached_property
    def complete_scaled(self) -> np.ndarray:
        """(P, K, R, N) `scaled` in the scored phases, with incomplete scenes all NaN."""
        return by_phase(self._in_scored_phases(self.scaled))

    @cached_property
    def complete(self) -> np.ndarray:
        """The same of the values as read, which JEDI takes: it needs no reference."""
        if self.reference is None and not self.layout.log.any():
            return self.complete_scaled
        return by_phase(self._in_scored_phases(self.cells))

    def _in_scored_phases(self, cells: np.ndarray) -> np.ndarray:
        return cells if self.layout.scored.all() else cells[:, :, self.layout.scored]

    @cached_property
    def kept(self) -> np.ndarray:
        """(R, N) the scenes of `complete_scaled`."""
        return ~np.isnan(self.complete_scaled[0, 0])

    @cached_property
    def kept_as_read(self) -> np.ndarray:
        """(R, N) the scenes of `complete`."""
        return ~np.isnan(self.complete[0, 0])

    @cached_property
    def runs(self) -> Runs:
        return Runs.of(self.complete_scaled)

    def measure(self, metric: str) -> np.ndarray:
        """(P, R, N) every cell of a metric, scaled, or every cell's JEDI."""
        if metric == JEDI and metric not in self.layout.metric.places:
            return self.shared(_cell_jedi)
        return self.scaled[..., self.layout.metric.places[metric]].transpose(2, 0, 1)

    def wins(self, metric: str, direction: float) -> np.ndarray:
        """(P, R, N) in each cell, the share of its rivals that a run beats; a tie is half."""
        whole, runs = self._whole or (self, slice(None))
        return whole.shared(_wins, metric, direction)[:, runs]


def _cell_jedi(data: TaskData) -> np.ndarray:
    return data.layout.windows.jedi(data.cells.transpose(2, 3, 0, 1))


def _wins(data: TaskData, metric: str, direction: float) -> np.ndarray:
    ranks = mid_ranks(data.measure(metric).swapaxes(1, 2) * direction)
    n_rivals = np.count_nonzero(~np.isnan(ranks), axis=-1, keepdims=True) - 1
    return ((ranks - 1) / n_rivals).swapaxes(1, 2)


def _n_present(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isnan(values)))


def _numbered(clusters: np.ndarray) -> np.ndarray:
    """Clusters numbered by label, with each scene that has none as a cluster of its own."""
    codes = np.unique(clusters, return_inverse=True)[1]
    codes = np.where(clusters == "", len(codes) + np.arange(len(codes)), codes)
    return np.unique(codes, return_inverse=True)[1]
