"""A task's own part of a cube, which is all that a kernel sees."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.jedi import Windows

CORE = ("scene", "phase", "metric")


@dataclass(frozen=True, eq=False)
class Axis:
    """Some labels of one of the cube's dimensions, in the task's order."""

    positions: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, mask: np.ndarray) -> Self:
        return type(self)(self.positions[mask], self.labels[mask])

    def names(self, mask: np.ndarray) -> str:
        """The chosen labels, quoted for a message."""
        return listing(self.labels[mask], limit=6)


@dataclass(frozen=True, eq=False)
class Part:
    """Tasks that are laid out alike share one Part, and so one call of a kernel."""

    scene: Axis  # sorted by label
    phase: Axis
    metric: Axis
    windows: Windows
    theoretical: np.ndarray  # (K,)
    condition_warning: float
    condition_limit: float
    tiers: np.ndarray | None  # (N,) places on the results' `tier` dimension, or −1
    clusters: np.ndarray | None  # (N,) numbered from 0

    def narrowed(self, phases: np.ndarray, metrics: np.ndarray) -> Self:
        """Without the phases and metrics that are False in these masks over the cube's own."""
        used = metrics[self.metric.positions]
        old = self.windows
        return replace(
            self,
            phase=self.phase.where(phases[self.phase.positions]),
            metric=self.metric.where(used),
            windows=Windows(
                old.best[used], old.worst[used], old.weight[used], old.ceiling[used], old.floor
            ),
            theoretical=self.theoretical[used],
        )

    def cells(self, values: np.ndarray) -> np.ndarray:
        """The task's (..., N, P, K) cells, from values on the cube's own dimensions."""
        for axis, own in ((-2, self.phase), (-1, self.metric)):
            values = _take(values, own.positions, axis)
        cells = _take(values, self.scene.positions, -3).astype(float, copy=False)
        if cells.shape != values.shape and _n_present(cells) < _n_present(values):
            raise RpxError(
                "The cube has values for scenes where its `scene_in_task` coordinate is False. "
                "Join cubes with rpx_xr.combine, or drop that coordinate."
            )
        if np.isinf(cells).any():
            *_, scene, phase, metric = np.argwhere(np.isinf(cells))[0]
            raise RpxError(
                f"The cube has an infinite value of metric {self.metric.names(metric[None])} in "
                f"scene {self.scene.names(scene[None])}, phase {self.phase.names(phase[None])}. "
                "Correct it, or leave such cells out with cube.where(np.isfinite(cube))."
            )
        return cells

    def test_clusters(self, by: str | None) -> np.ndarray | None:
        """The clusters whose means a test takes as its scenes, if any."""
        return None if by == "scene" else self.clusters

    def units(self, by: str | None) -> Units:
        """What to resample. A task without the tiers or clusters asked for takes its default."""
        if by == "tier" and self.tiers is not None:
            return Units.within(self.tiers)
        clusters = self.test_clusters(by)
        return Units.scenes(len(self.scene)) if clusters is None else Units.clusters(clusters)

    @cached_property
    def phase_places(self) -> dict[str, int]:
        return {str(label): place for place, label in enumerate(self.phase.labels)}


def _take(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    if np.array_equal(positions, np.arange(values.shape[axis])):
        return values
    return values.take(positions, axis)


def _n_present(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isnan(values)))
