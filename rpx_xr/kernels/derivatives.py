"""The backward passes of JEDI and Φ: every run's derivatives at once.

A derivative by the data comes as x·∂f/∂x for each value x, its effect per relative change. That
has no unit, so it neither overflows nor depends on how the kernels scale the data.
"""

from typing import NamedTuple

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.jedi import cell_jedi, position
from rpx_xr.kernels.phi import Contrasts, combine_phases, helmert, ratio_of
from rpx_xr.kernels.runs import CONSTANT, Runs
from rpx_xr.kernels.scores import POOLED, Statistic


class JediSlopes(NamedTuple):
    """Derivatives of each phase's mean JEDI."""

    values: np.ndarray  # (P, K, ..., N): x·∂/∂x, 0 on dropped scenes
    best: np.ndarray  # (P, K, ...), like the next two
    worst: np.ndarray
    weight: np.ndarray


def jedi_slopes(
    values: np.ndarray, best: np.ndarray, worst: np.ndarray, weight: np.ndarray, floor: float
) -> JediSlopes:
    """For (P, K, ..., N) values, NaN on dropped scenes; the windows broadcast against them.

    A clipped value has no slope, nor has any value of a cell whose JEDI is zero. A value exactly
    where clipping starts has the mean of the slopes on its two sides.
    """
    n = np.count_nonzero(~np.isnan(values[0, 0]), axis=-1)[..., None]
    cells = cell_jedi(values, best, worst, weight, floor, axis=1)[:, None]
    place = position(values, best, worst)
    desirability = np.clip(place, floor, 1)
    live = (cells > 0) & (desirability > 0)
    total = weight.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = cells / (n * total)
        by_weight = np.where(live, share * np.log(desirability / cells), 0.0)
        unclipped = (np.sign(place - floor) + np.sign(1 - place)) / 2
        by_place = np.where(live, share * weight * unclipped / desirability, 0.0)
    # Wherever there is a slope, the desirability is the place, and unlike the place it is bounded.
    place = np.where(live, desirability, 0.0)
    by_value = by_place / (best - worst)
    return JediSlopes(
        np.where(by_place != 0, by_value * values, 0.0),
        -(by_value * place).sum(axis=-1),
        (by_value * (place - 1)).sum(axis=-1),
        by_weight.sum(axis=-1),
    )


def phase_shares(statistic: Statistic, by_phase: np.ndarray) -> np.ndarray:
    """The derivative of a JEDI statistic by each phase's (P, ...) JEDI. Tied phases share it."""
    counts = np.ones_like(by_phase)
    if statistic.kind == "j_min":
        counts[by_phase > by_phase.min(axis=0) * (1 + CONSTANT)] = 0
    elif statistic.kind == "jedi_phase":
        counts[np.arange(len(counts)) != statistic.phases[0]] = 0
    return counts / counts.sum(axis=0)


def phi_slopes(runs: Runs, contrasts: Contrasts, statistic: Statistic) -> np.ndarray:
    """(P, K, R, N) x·∂Φ/∂x; 0 on dropped scenes and for a metric that is left out.

    With B = √N·Mᵀ, W = E⁻¹B and G = I + BᵀW, dG = dBᵀW + WᵀdB − WᵀdE·W. Wilks' Φ changes by
    −Φ/s·tr(G⁻¹dG) and Pillai's by −tr(G⁻²dG)/s.
    """
    matrix, squares = contrasts.error_and_effect(*contrasts.totals(runs.n))
    whitened = linalg.whiten(matrix, squares)[..., 0]
    phi = statistic.of(ratio_of(whitened), contrasts.rank)
    order, failed = len(matrix), np.isnan(phi)[:, None, None]
    upper = np.where(failed, np.eye(order), np.triu(np.moveaxis(matrix[:, :order, :, 0], -1, 0)))
    # In the singular vectors of Z = U⁻ᵀB, G is diagonal, which keeps a huge effect's digits.
    z = np.where(failed, 0.0, np.moveaxis(whitened, -1, 0))
    left, size, right = np.linalg.svd(z, full_matrices=False)
    size, directions = size[:, None], np.linalg.solve(upper, left)
    inverse = 1 / (1 + size**2)
    pull = inverse**2 if statistic.kind == "phi_pillai" else inverse * phi[:, None, None]
    pulled = directions * (pull * size * -2 / np.maximum(contrasts.rank, 1)[:, None, None])

    n = runs.n[:, None]
    residuals = contrasts.deviations - contrasts.deviations.sum(axis=-1, keepdims=True) / n
    along = np.einsum("rks,jkrn->jsrn", directions * size, residuals)
    slopes = -np.einsum("rks,jsrn->jkrn", pulled, along)
    slopes[-len(contrasts.offset) :] += (pulled @ right).T[..., None] / np.sqrt(n)
    slopes = combine_phases(_basis(statistic, len(runs.values)).T, slopes)
    return np.where(runs.kept & contrasts.used[..., None], slopes * runs.values, 0.0)


def _basis(statistic: Statistic, n_phases: int) -> np.ndarray:
    """(J, P): the rows of the statistic's `Contrasts` as combinations of the phases."""
    if statistic.source == POOLED:
        return helmert(n_phases)
    phases = sorted(statistic.phases or range(n_phases))
    return helmert(len(phases))[1:] @ np.eye(n_phases)[phases]
