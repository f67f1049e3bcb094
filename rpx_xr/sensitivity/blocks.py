"""A cube's runs in blocks of one task, scored under other windows, weights and scales.

Axes: P phases, K metrics, S samples, R runs, N scenes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rpx_xr.analysis.old.part import Part
from rpx_xr.kernels import derivatives
from rpx_xr.kernels.jedi import cell_jedi
from rpx_xr.kernels.scores import QUALITY, Job, Scores, Statistic

# The values worked on at once, few enough for the CPU's cache.
TILE = 2**16


class Settings(NamedTuple):
    """S may be 1, for a setting that all samples share."""

    best: np.ndarray  # (K, S), like the next two
    worst: np.ndarray
    weight: np.ndarray
    scale: np.ndarray  # (P, K, S)

    @classmethod
    def of(cls, part: Part) -> "Settings":
        """A task's own."""
        own, scale = part.windows, np.ones((len(part.phase), len(part.metric)))
        return cls._make(each[..., None] for each in (own.best, own.worst, own.weight, scale))

    @property
    def n_samples(self) -> int:
        return max(each.shape[-1] for each in self)

    def tiles(self, step: int) -> Iterator[tuple[slice, "Settings"]]:
        """`step` samples at a time, with axes added for the runs and scenes."""
        for start in range(0, self.n_samples, step):
            rows = slice(start, start + step)
            cut = [each[..., rows] if each.shape[-1] > 1 else each for each in self]
            yield rows, Settings(*(each[..., None, None] for each in cut))


@dataclass(frozen=True)
class Block:
    """Runs of one task whose statistic is available."""

    task: int
    runs: np.ndarray  # (R,) places among the cube's flattened runs
    part: Part
    statistic: Statistic
    values: np.ndarray  # (P, K, R, N), NaN on dropped scenes

    @property
    def is_quality(self) -> bool:
        return self.statistic.source == QUALITY

    @np.errstate(all="ignore")
    def scores(self, settings: Settings) -> np.ndarray:
        """(S, R) the statistic."""
        settings = self._relevant(settings)
        scores = np.empty((settings.n_samples, len(self.runs)))
        for rows, tile in settings.tiles(max(1, TILE // self.values.size)):
            values = self._scaled(tile)
            if self.is_quality:
                scores[rows] = self.statistic.of(self._by_phase(values, tile), np.empty(0))
            else:
                scores[rows] = self._fit(values).estimates().reshape(-1, len(self.runs))
        return scores

    @np.errstate(all="ignore")
    def slopes(self, settings: Settings) -> Settings:
        """The statistic's derivatives by each setting, with an axis of runs after the samples'."""
        settings = self._relevant(settings)
        shape = (settings.n_samples, len(self.runs))
        slopes = Settings(*(np.zeros(each.shape[:-1] + shape) for each in settings))
        for rows, tile in settings.tiles(max(1, TILE // self.values.size)):
            values = self._scaled(tile)
            if self.is_quality:
                best, worst, weight = (each[None] for each in tile[:3])
                own = derivatives.jedi_slopes(values, best, worst, weight, self.part.windows.floor)
                shares = derivatives.phase_shares(self.statistic, self._by_phase(values, tile))
                for target, by_phases in zip(slopes[:3], own[1:], strict=True):
                    target[:, rows] = (shares[:, None] * by_phases).sum(axis=0)
                relative = shares[:, None] * own.values.sum(axis=-1)
            else:
                fit = self._fit(values)
                (contrasts,) = fit.contrasts.values()
                relative = derivatives.phi_slopes(fit.runs, contrasts, self.statistic)
                relative = relative.sum(axis=-1).reshape(values.shape[:-1])
            slopes.scale[:, :, rows] = relative / tile.scale[..., 0]
        return slopes

    @np.errstate(all="ignore")
    def gains(self, share: float) -> np.ndarray:
        """(R, P, K) the change in the statistic when those values improve by `share` of their size.

        No value passes a theoretical best. The runs are scored again, since a slope would miss
        clipping, a change of the worst phase and the curvature of Φ, which can matter within 1%.
        """
        settings, windows = Settings.of(self.part), self.part.windows
        direction = np.sign(windows.best - windows.worst)
        after = np.full((len(self.runs), *self.values.shape[:2]), np.nan)
        for p, k in np.ndindex(self.values.shape[:2]):
            if not np.isnan(direction[k]):
                values = self.values.copy()
                step = share * np.abs(values[p, k])
                if self.part.theoretical[k]:
                    step = np.clip(direction[k] * (windows.best[k] - values[p, k]), 0, step)
                values[p, k] += direction[k] * step
                (after[:, p, k],) = replace(self, values=values).scores(settings)
        return after - self.scores(settings)[0, :, None, None]

    def _relevant(self, settings: Settings) -> Settings:
        if self.is_quality:
            return settings
        return Settings._make([*(each[:, :1] for each in settings[:3]), settings.scale])

    def _scaled(self, tile: Settings) -> np.ndarray:
        """(P, K, S, R, N) values."""
        scaled = self.values[:, :, None]
        scaled = scaled if (tile.scale == 1).all() else scaled * tile.scale
        n_samples = max(each.shape[-3] for each in tile)
        return np.broadcast_to(scaled, (*scaled.shape[:2], n_samples, *scaled.shape[3:]))

    def _by_phase(self, values: np.ndarray, tile: Settings) -> np.ndarray:
        """(P, S, R) each phase's JEDI."""
        best, worst, weight = (each[None] for each in tile[:3])
        cells = cell_jedi(values, best, worst, weight, self.part.windows.floor, axis=1)
        dropped = np.isnan(self.values[0, 0])
        np.copyto(cells, 0.0, where=dropped)
        return cells.sum(axis=-1) / (~dropped).sum(axis=-1)

    def _fit(self, values: np.ndarray) -> Scores:
        # The guard has judged the data themselves. A small change must not flip its verdict.
        job = Job([self.statistic], self.part.windows, math.inf)
        return Scores(values.reshape(*values.shape[:2], -1, values.shape[-1]), job)
