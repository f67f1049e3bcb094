"""The backward passes of JEDI and Φ: every run's derivatives at once."""

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.jedi import cell_jedi, position
from rpx_xr.kernels.phi import Contrasts, helmert
from rpx_xr.kernels.phi_terms import PhiTerms, wilks


def jedi_slopes(
    values: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
    worst: np.ndarray,
    weight: np.ndarray,
    floor: float,
) -> list[np.ndarray]:
    """The derivatives of Σ counts × JEDI over the scenes, for (S, K, ..., N) values.

    They are (S, K, ...): by best, worst and weight, which broadcast against the values, and by the
    values' relative change. A clipped value has no slope, nor has any value of a cell whose JEDI is
    zero. A value exactly where clipping starts has the mean of the slopes on its two sides.
    """
    cells = cell_jedi(values, best, worst, weight, floor, axis=1)[:, None]
    place = position(values, best, worst)
    sides = (place > floor).view(np.int8) - (place < floor) + (place < 1) - (place > 1)
    desirability = place.clip(floor, 1, out=place)
    share = cells * counts / weight.sum(axis=1, keepdims=True)
    # Where a desirability is 0, so is the cell's share or the metric's weight.
    cells[cells == 0] = 1
    np.copyto(desirability, cells, where=desirability == 0)
    by_value = share * sides / desirability
    logs = np.log(desirability / cells)
    rate = (weight / (best - worst) / 2)[..., 0]
    # Wherever there is a slope, the desirability is the place, and unlike the place it is bounded.
    by_best = -np.vecdot(by_value, desirability) * rate
    by_worst = -by_best - by_value.sum(axis=-1) * rate
    return [by_best, by_worst, np.vecdot(share, logs), np.vecdot(by_value, values) * rate]


def wilks_slopes(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    """(J, K, R, N) by each row of the contrasts. Φ changes by −Φ/s·tr(G⁻¹dG)."""
    return _trace_slopes(terms, power=1) * wilks(terms, state)


def pillai_slopes(terms: PhiTerms, _: np.ndarray) -> np.ndarray:
    """As `wilks_slopes`. Φ changes by −tr(G⁻²dG)/s."""
    return _trace_slopes(terms, power=2)


def _trace_slopes(terms: PhiTerms, power: int) -> np.ndarray:
    """With B = √N·Mᵀ, W = E⁻¹B and G = I + BᵀW, dG = dBᵀW + WᵀdB − WᵀdE·W."""
    contrasts, n = terms.contrasts, terms.kept.sum(axis=-1)
    matrix, squares = contrasts.error_and_effect(*contrasts.totals(n))
    z = np.moveaxis(linalg.whiten(matrix, squares)[..., 0], -1, 0)
    order, failed = len(matrix), ~np.isfinite(z).all(axis=(1, 2), keepdims=True)
    upper = np.where(failed, np.eye(order), np.triu(np.moveaxis(matrix[:, :order, :, 0], -1, 0)))
    # In the singular vectors of Z = U⁻ᵀB, G is diagonal, which keeps a huge effect's digits.
    left, size, right = np.linalg.svd(np.where(failed, 0.0, z), full_matrices=False)
    size, directions = size[:, None], np.linalg.solve(upper, left)
    pull = (1 / (1 + size**2)) ** power * size * -2 / np.maximum(contrasts.rank, 1)[:, None, None]
    pulled = directions * pull

    residuals = contrasts.deviations - contrasts.deviations.sum(axis=-1, keepdims=True) / n[:, None]
    slopes = (-pulled @ (directions * size).mT @ residuals.swapaxes(1, 2)).swapaxes(1, 2)
    slopes[-len(contrasts.offset) :] += (pulled @ right).T[..., None] / np.sqrt(n)[:, None]
    return np.where(terms.kept & contrasts.used[..., None], slopes, 0.0)


def contrast_basis(contrasts: Contrasts) -> np.ndarray:
    """(J, P): its rows as combinations of its phases. Only a pooled one has their mean."""
    return helmert(len(contrasts.offset) + 1)[-len(contrasts.deviations) :]
