"""How Φ changes when values do.

With the error matrix E = UᵀU and the effect B = √N·Mᵀ, as in `kernels.phi`, Φ is a function of
G = I + BᵀE⁻¹B and of s = min(K, P − 1).

Axes: P phases, K metrics, R runs, N scenes, and J rows of Φ's contrasts.
"""

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import Contrasts, combine_phases, helmert, ratio_of
from rpx_xr.kernels.phi_terms import PhiTerms, wilks


def wilks_slopes(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    """(P, K, R, N) the derivative of Φ = det(G)^(−1/s) by each value.

    By Jacobi's formula, d log det G = tr(G⁻¹dG). So dΦ = −Φ·tr(G⁻¹dG)/s.
    """
    return _trace_slopes(terms, power=1) * wilks(terms, state)


def pillai_slopes(terms: PhiTerms, _: np.ndarray) -> np.ndarray:
    """The same of Pillai's Φ = 1 − tr(I − G⁻¹)/s. As dG⁻¹ = −G⁻¹dG·G⁻¹, dΦ = −tr(G⁻²dG)/s."""
    return _trace_slopes(terms, power=2)


def _trace_slopes(terms: PhiTerms, power: int) -> np.ndarray:
    """(P, K, R, N) the derivative of −tr(G^(−power)·dG)/s by each value.

    With W = E⁻¹B, dG = dBᵀW + WᵀdB − WᵀdE·W. So with A = −2·W·G^(−power)/s, the derivative is A by
    the effect B, and −A·Wᵀe by a scene's residual e, since E = Σ eeᵀ.
    """
    contrasts, kept = terms.contrasts, terms.fit.runs.kept
    n_scenes = kept.sum(axis=-1)
    matrix, squares = contrasts.error_and_effect(*contrasts.totals(n_scenes))
    # (R, K, P − 1) Z = U⁻ᵀB. `whiten` leaves U in the matrix.
    whitened = np.moveaxis(linalg.whiten(matrix, squares)[..., 0], -1, 0)
    upper = np.triu(np.moveaxis(matrix[:, : len(matrix), :, 0], -1, 0))
    # LAPACK refuses NaN, so a run without a Φ gets stand-ins.
    failed = ~np.isfinite(whitened).all(axis=(1, 2))
    upper[failed], whitened[failed] = np.eye(len(matrix)), 0

    # With Z = L·diag(σ)·Vᵀ, G is 1 + σ² along V, which keeps the digits of a huge effect.
    left, sigma, right = np.linalg.svd(whitened, full_matrices=False)
    sigma, s = sigma[:, None], np.maximum(contrasts.rank, 1)[:, None, None]
    w = np.linalg.solve(upper, left) * sigma  # W·V, and next A·V
    a = -2 * w * (1 / (1 + sigma**2)) ** power / s

    deviations = contrasts.deviations
    residuals = deviations - deviations.sum(axis=-1, keepdims=True) / n_scenes[:, None]
    slopes = (-a @ w.mT @ residuals.swapaxes(1, 2)).swapaxes(1, 2)
    # A scene moves the effect B = √N·Mᵀ by 1/√N of its own contrasts, which are the last rows.
    slopes[-len(contrasts.offset) :] += (a @ right).T[..., None] / np.sqrt(n_scenes)[:, None]
    slopes = np.where(kept & contrasts.used[..., None], slopes, 0.0)
    return combine_phases(_basis(contrasts).T, slopes)


def shifted_ratios(contrasts: Contrasts, kept: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(·, R, P, K) Φ's packed ratio G when one metric's values in one phase move by their shifts.

    `shifts` is (P, K, R, N), and 0 on dropped scenes. Shifting metric k by δ adds δ's mean to row k
    of the effect. If δ less its mean is c, and the scenes' residuals are e, it adds Σ c·e to row
    and column k of E, and Σ c² to their corner. The ratio is NaN where E becomes singular.

    Updating the sums is 170 times as fast as scoring afresh, on 4 models × 2,000 scenes × 76 phases
    × 4 metrics (0.08 s against 14 s).
    """
    n_scenes, basis = kept.sum(axis=-1), _basis(contrasts)
    (n_phases, n_metrics), n_contrasts = shifts.shape[:2], len(contrasts.offset)
    means = shifts.sum(axis=-1) / n_scenes
    centred = (shifts - means[..., None]) * kept

    # (K moved, K, R, P). Beside centred shifts, the deviations are as good as the residuals.
    by_phase = combine_phases(basis.T, contrasts.deviations)
    products = (by_phase.swapaxes(1, 2) @ centred.transpose(0, 2, 3, 1)).transpose(3, 2, 1, 0)
    # (K moved, R, P), and (K moved, P − 1, R, P)
    corners = np.vecdot(centred, centred).transpose(1, 2, 0) * np.square(basis).sum(axis=0)
    effects = np.einsum("jp,pkr->kjrp", basis[-n_contrasts:], means * np.sqrt(n_scenes))

    unmoved = contrasts.error_and_effect(*contrasts.totals(n_scenes))
    ratios = []
    for k in range(n_metrics):
        # [E | B], of which only the upper triangle counts, with a copy for each phase that moves.
        matrix, squares = (array.repeat(n_phases, axis=-1) for array in unmoved)
        matrix[: k + 1, k] += products[k, : k + 1]
        matrix[k, k:n_metrics] += products[k, k:]
        matrix[k, k] += corners[k]
        squares[k] += corners[k]
        matrix[k, n_metrics:] += effects[k]
        ratios.append(ratio_of(linalg.whiten(matrix, squares)))
    return np.stack(ratios, axis=-1)


def _basis(contrasts: Contrasts) -> np.ndarray:
    """(J, P) its rows as combinations of its phases. Only a pooled Φ has their mean as a row."""
    return helmert(len(contrasts.offset) + 1)[-len(contrasts.deviations) :]
