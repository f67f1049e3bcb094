"""Whether a run's Φ can be trusted, and which metrics or scenes are the cause if not.

Φ divides by det E, so it is refused where the pooled error matrix E is nearly singular. Axes are
as in `runs.py`.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import Contrasts, ratio_of
from rpx_xr.kernels.runs import ScaledRuns
from rpx_xr.kernels.terms import sums_without_each
from rpx_xr.kernels.trainings import sum_over_seeds

# The `distance` past which a value has diverged. Published heavy-tailed scores stay below 300.
DIVERGED = 1e4
# A `distance` is in units of this percentile of the deviations. It is a judgement: up to a tenth of
# the scenes may diverge without moving it, and unlike the median it is seldom 0 for coarse scores.
TYPICAL_PERCENTILE = 90
# A scene dominates a metric if it holds more of its squared deviations than all the others do.
DOMINANT_SHARE = 0.5


class Status(IntEnum):
    """Why a run has no Φ. The names are the values of a result's `status`."""

    ok = 0
    absent = 1
    too_few_phases = 2
    too_few_scenes = 3
    no_variation = 4
    collinear = 5


@dataclass(frozen=True)
class Fit:
    """The pooled fit of B weightings of R runs, with its guards."""

    runs: ScaledRuns
    limit: float  # of the condition number
    pooled: Contrasts
    status: np.ndarray  # (R, B)
    ratio: np.ndarray  # (·, R, B), NaN unless the status is ok
    error: np.ndarray  # (·, R, B) packed and standardised
    scale: np.ndarray  # (K, R, B): the standardisation

    @classmethod
    def of(
        cls,
        runs: ScaledRuns,
        limit: float,
        *,
        pooled: Contrasts | None = None,
        sums: tuple[np.ndarray, np.ndarray] | None = None,
        scale: np.ndarray | None = None,
    ) -> Self:
        """Check the runs themselves, or weighted `sums` of their terms with the scene counts.

        A run needs more scenes than metrics, some variation within phases in each metric that
        varies at all, and a condition number of at most `limit`. That is the condition number of
        E with each metric divided by the root of its total sum of squares, the diagonal of H + E.

        `scale` is a whole run's standardisation, for checking a part of it.
        """
        pooled = Contrasts.pooled(runs) if pooled is None else pooled
        totals, n = pooled.totals(runs.n) if sums is None else sums
        matrix, squares = pooled.error_and_effect(totals, n)
        used, n_used = pooled.used[..., None], pooled.used.sum(axis=0)[:, None]
        order = len(matrix)
        rows, columns = linalg.packed_places(order)
        diagonal = linalg.packed_diagonal(order)
        error = matrix[rows, columns]
        if scale is None:
            scale = np.sqrt(error[diagonal] + np.square(matrix[:, order:]).sum(axis=1))
        error /= scale[rows]
        error /= scale[columns]
        # The mean eigenvalue stands in for a constant metric, which leaves the condition as it is.
        mean_eigenvalue = np.where(used, error[diagonal], 0.0).sum(axis=0) / n_used
        error[diagonal] = np.where(used, error[diagonal], mean_eigenvalue)

        ratio = ratio_of(linalg.whiten(matrix, squares))
        status = np.select(
            [
                (n <= n_used) | (n < 2),
                (n_used == 0) | runs.only_between[..., None].any(axis=0),
                linalg.is_ill_conditioned(error, limit) | np.isnan(ratio[0]),
            ],
            np.array([Status.too_few_scenes, Status.no_variation, Status.collinear]),
            Status.ok.value,
        )
        ratio[:, status != Status.ok] = np.nan
        return cls(runs, limit, pooled, status, ratio, error, scale)

    def without_each_scene(self, n_seeds: int) -> "Fit":
        """The same runs, with a weighting for each scene that is left out with all its seeds."""
        n = self.runs.n[:, None] - sum_over_seeds(self.runs.kept, n_seeds)
        sums = sums_without_each(sum_over_seeds(self.pooled.terms(), n_seeds))
        return self.of(self.runs, self.limit, pooled=self.pooled, sums=(sums, n))

    @cached_property
    def condition(self) -> np.ndarray:
        """(R, B), of the standardised error matrix."""
        return linalg.condition_number(self.error)

    @property
    def variances(self) -> np.ndarray:
        """(K, R, B) the share of each metric's variation that lies within phases."""
        return self.error[linalg.packed_diagonal(len(self.scale))]

    @property
    def ok(self) -> np.ndarray:
        return self.status == Status.ok

    def closest_pair(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(R, B) each: the two metrics most correlated within phases, and their correlation."""
        first, second = np.triu_indices(len(self.scale), 1)
        deviation, products = np.sqrt(self.variances), linalg.unpack(self.error)[first, second]
        correlation = np.nan_to_num(products / deviation[first] / deviation[second])
        pair = np.abs(correlation).argmax(axis=0)
        return first[pair], second[pair], np.take_along_axis(correlation, pair[None], 0)[0]


def share_of_squares(contrasts: Contrasts) -> np.ndarray:
    """(K, R, N) each scene's share of each metric's squared deviations from its medians."""
    squares = np.square(contrasts.deviations).sum(axis=0)
    return np.nan_to_num(squares / squares.sum(axis=-1, keepdims=True))


def scenes_causing_collinearity(values: np.ndarray, limit: float) -> np.ndarray:
    """(R, N) the scenes whose extreme values make each (P, K, R, N) run collinear, if any do.

    Extreme scenes are named only if the run's condition number is within `limit` without them.
    """
    runs = ScaledRuns.of(values)
    # It takes two metrics to be collinear, so one scene must dominate two, or several diverge.
    second_largest_share = np.sort(share_of_squares(Contrasts.pooled(runs)), axis=0)[-2]
    extreme = (second_largest_share > DOMINANT_SHARE) | (distance(runs) > DIVERGED)
    without_them = Fit.of(ScaledRuns.of(np.where(extreme, np.nan, values)), limit)
    return extreme & (without_them.condition <= limit)


def distance(runs: ScaledRuns) -> np.ndarray:
    """(R, N) how far each scene lies from the others; NaN on dropped scenes.

        d(n, k) = maxₚ |x(n, p, k) − median(p, k)|
        distance(n) = maxₖ d(n, k) / (the 90th percentile of d(·, k))

    A metric that is nearly always the same, like a rare count, has a percentile of 0 and is passed
    over.
    """
    deviations = np.abs(runs.centred.deviations).max(axis=0)
    # A dropped scene's deviation is 0 and sorts first, so the place is counted from the end.
    place = np.maximum(runs.n - 1, 0) * TYPICAL_PERCENTILE // 100 - runs.n
    typical = np.sort(deviations, axis=-1)[:, np.arange(len(runs.kept)), place]
    deviations /= np.where(runs.varies & (typical > 0), typical, np.inf)[..., None]
    return np.where(runs.kept, deviations.max(axis=0), np.nan)
