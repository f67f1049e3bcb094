"""A task's layout: its labels in order, its windows, and its units."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rpx_xr.cube.schema import in_order
from rpx_xr.errors import RpxError
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.jedi import Windows
from rpx_xr.protocol import UNIT_SLACK, find_metric
from rpx_xr.protocol.labels import phase_positions

USUAL_BASELINE = "clean"  # RPX's, which also serves a task that names none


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

    @cached_property
    def hashes(self) -> np.ndarray:
        """A whole number for each label, whose sum over some labels tells that set from others."""
        return np.array([zlib.crc32(name.encode(errors="replace")) for name in self.names()], float)

    def is_all(self, size: int) -> bool:
        """Whether it is the whole of a dimension of this size, in the same order."""
        return np.array_equal(self.positions, np.arange(size))

    def take(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The task's part of values on the cube's dimension. It is no copy if that is all."""
        return values if self.is_all(values.shape[axis]) else values.take(self.positions, axis)


@dataclass(frozen=True, eq=False)
class Layout:
    """All of a task but its values.

    Tasks that are laid out alike share one, and one kernel call. N, P and K count its scenes,
    phases and metrics.
    """

    scene: Axis  # sorted by label
    phase: Axis
    metric: Axis
    scored: np.ndarray  # (P,) the phases that enter Φ and JEDI
    windows: Windows
    theoretical: np.ndarray  # (K,) the best is a value that the metric cannot pass
    declared: np.ndarray  # (K,) the window is the user's, and not the catalogue's
    direction: np.ndarray  # (K,) 1 where higher is better, −1 where lower is, else NaN
    log: np.ndarray  # (K,) Φ and the means take the metric's logarithm
    baseline: str  # the phase that changes are measured from, or ""
    relative_to: str  # the model that values are divided by, or ""
    condition_warning: float
    condition_limit: float
    tiers: np.ndarray | None  # (N,) places on the results' `tier` dimension, or −1
    clusters: np.ndarray | None  # (N,) numbered from 0
    cluster_labels: np.ndarray  # (N,) "" for a scene that has none

    @classmethod
    def of(
        cls, row: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray], scenes: np.ndarray
    ) -> Self:
        """From a task's row of each of `schema.tables_of`, with its tiers as places."""
        phases, metrics = in_order(row["phase_order"]), in_order(row["metric_order"])
        theoretical = row["theoretical"][metrics]
        tiers, clusters = row["scene_tier"][scenes], row["scene_cluster"][scenes]
        rare = row["phase_rare"][phases]
        names, best, worst = labels["metric"][metrics], row["best"][metrics], row["worst"][metrics]
        return cls(
            scene=Axis(scenes, labels["scene"][scenes]),
            phase=Axis(phases, labels["phase"][phases]),
            metric=Axis(metrics, names),
            scored=~rare | rare.all(),
            windows=Windows(
                best=best,
                worst=worst,
                weight=row["weight"][metrics],
                ceiling=np.where(theoretical, 1 + UNIT_SLACK, np.inf),
                floor=row["jedi_floor"].item(),
            ),
            theoretical=theoretical,
            declared=np.array(list(map(_is_declared, names, best, worst)), dtype=bool),
            direction=row["direction"][metrics],
            log=row["log"][metrics],
            baseline=row["baseline"].item(),
            relative_to=row["relative_to"].item(),
            condition_warning=row["condition_warning"].item(),
            condition_limit=row["condition_limit"].item(),
            tiers=tiers if (tiers >= 0).any() else None,
            clusters=_numbered(clusters) if (clusters != "").any() else None,
            cluster_labels=clusters,
        )

    def narrowed(self, phases: np.ndarray, metrics: np.ndarray) -> Self:
        """With only the phases and metrics in these (P,) and (K,) masks."""
        return replace(
            self,
            phase=self.phase.where(phases),
            scored=self.scored[phases],
            metric=self.metric.where(metrics),
            windows=self.windows.where(metrics),
            theoretical=self.theoretical[metrics],
            declared=self.declared[metrics],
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

    def unit_labels(self, by: str | None) -> list[object]:
        """A key for each of `units`, which is the same for that unit in another task."""
        scenes, units = self.scene.labels.tolist(), self.units(by)
        if units.of_scene is None:
            return scenes
        first_scenes = np.unique(units.of_scene, return_index=True)[1]
        clusters = [""] * len(scenes) if len(units.strata) > 1 else self.cluster_labels.tolist()
        return [
            ("cluster", clusters[first]) if clusters[first] else scenes[first]
            for first in first_scenes
        ]


def _is_declared(metric: object, best: float, worst: float) -> bool:
    known = find_metric(str(metric))
    return known is None or (known.best, known.worst) != (best, worst)


def _n_present(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isnan(values)))


def _numbered(clusters: np.ndarray) -> np.ndarray:
    """Clusters numbered by label, with each scene that has none as a cluster of its own."""
    codes = np.unique(clusters, return_inverse=True)[1]
    codes = np.where(clusters == "", len(codes) + np.arange(len(codes)), codes)
    return np.unique(codes, return_inverse=True)[1]
