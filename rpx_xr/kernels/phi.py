"""Φ from weighted sums over scenes: the one kernel behind estimates and resamples.

H is the scatter between the phases' means, and E that of the residuals. With s = min(K, P − 1),

    Λ = det E / det(H + E)        Φ = Λ^(1/s)

Let M be the (P − 1, K) orthonormal contrasts of the phase means, so that H = N·MᵀM. With E = UᵀU,
let Z = √N·U⁻ᵀMᵀ. Then I + ZᵀZ has the eigenvalues of (H + E)E⁻¹, but for some that are 1, and Λ is
1 over its determinant. That matrix, packed and of order s, is called the *ratio* here.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.runs import VALUE_ROUNDING, ScaledRuns

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Φ from a packed ratio and the rank


@functools.cache
def helmert(n_phases: int) -> np.ndarray:
    """Helmert's orthonormal (P, P) matrix: the mean first, then P − 1 contrasts.

    Row j sets phase j against those before it: (1, …, 1, −j, 0, …, 0)/√(j(j + 1)).
    """
    rows = np.tri(n_phases, k=-1) - np.diag(np.arange(n_phases))
    rows[0] = 1
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def combine_phases(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(J, P) weights applied to the first axis of (P, ...) values."""
    return (weights @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class Contrasts:
    """What a Φ needs of each scene: its phases in Helmert's basis, less their medians.

    The *pooled* Φ has all P rows in its E, so the differences between scenes count as error. The
    *paired* Φ has only the P − 1 contrasts, which leaves those differences out.
    """

    deviations: np.ndarray  # (J, K, R, N); the last P − 1 rows are phase contrasts
    offset: np.ndarray  # (P − 1, K, R): the contrasts of what was subtracted
    used: np.ndarray  # (K, R): the other metrics are all zero here

    @classmethod
    def pooled(cls, runs: ScaledRuns) -> Self:
        """Residuals from the phase means: x(n, p) − m(p)."""
        basis, median = helmert(len(runs.values)), runs.centred.median
        deviations = combine_phases(basis, runs.centred.deviations)
        deviations[:, ~runs.varies] = 0
        offset = np.where(runs.varies, combine_phases(basis[1:], median - median[0]), 0.0)
        return cls(deviations, offset, runs.varies)

    @classmethod
    def paired(cls, runs: ScaledRuns, phases: Sequence[int] | None = None) -> Self:
        """Residuals within scenes, over all phases or over some: two of them are a transition."""
        first, *others = range(len(runs.values)) if phases is None else phases
        change, used = runs.differences(runs.values[first], runs.values[others])
        basis = helmert(1 + len(others))[1:, 1:]
        return cls(
            combine_phases(basis, change.deviations), combine_phases(basis, change.median), used
        )

    def take(self, runs: np.ndarray) -> Self:
        """Some of the runs, by their places in rising order. All of them take no copy."""
        if len(runs) == self.used.shape[1]:
            return self
        return type(self)(self.deviations[:, :, runs], self.offset[..., runs], self.used[:, runs])

    @property
    def rank(self) -> np.ndarray:
        """(R,) s = min(K, P − 1), with K the metrics in use."""
        return np.minimum(self.used.sum(axis=0), len(self.offset))

    def terms(self) -> np.ndarray:
        """(T, R, N): each scene's values and their products. Φ depends on weighted sums of them."""
        n_rows, n_metrics, *batch = self.deviations.shape
        terms = np.empty((n_rows * n_metrics + linalg.packed_size(n_metrics), *batch))
        terms[: n_rows * n_metrics] = self.deviations.reshape(-1, *batch)
        linalg.gram(self.deviations, self.deviations, out=terms[n_rows * n_metrics :])
        return terms

    def error_and_effect(self, sums: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[E | √N·Mᵀ] from (T, R, B) sums of terms over (R, B) scenes, which it overwrites.

        `n` may be (R, 1). Also returns the (K, R, B) sums of squares that `linalg.whiten` takes.
        """
        n_rows, n_metrics = self.deviations.shape[:2]
        n_contrasts = len(self.offset)
        root_n, batch = np.sqrt(n), sums.shape[1:]
        scaled_sums = sums[: n_rows * n_metrics].reshape(n_rows, n_metrics, *batch)
        scaled_sums *= 1 / root_n
        products = sums[n_rows * n_metrics :]
        matrix = np.empty((n_metrics, n_metrics + n_contrasts, *batch))
        # E = Σ xxᵀ − (Σx)(Σx)ᵀ/N
        linalg.centre_products(products, scaled_sums, matrix)
        squares = products[linalg.packed_diagonal(n_metrics)]
        if n_rows == n_contrasts:
            # Changes that differ by rounding alone, as 0.3 − 0.2 and 0.2 − 0.1 do, have no spread.
            # So the squares grow until a pivot of that size counts as rounding.
            rounding = np.square(VALUE_ROUNDING * self.offset).sum(axis=0)[..., None]
            squares += rounding / linalg.PIVOT_ROUNDING * n
        # A metric that is left out gets an error of 1 and no effect, which leaves Λ as it is.
        for k, run in zip(*np.nonzero(~self.used), strict=True):
            matrix[k, k, run] = squares[k, run] = 1
        effect = matrix[:, n_metrics:].swapaxes(0, 1)
        np.add(self.offset[..., None] * root_n, scaled_sums[-n_contrasts:], out=effect)
        return matrix, squares

    def ratio(self, sums: np.ndarray, n: np.ndarray) -> np.ndarray:
        """The packed (·, R, B) ratio; NaN where E is singular."""
        return ratio_of(linalg.whiten(*self.error_and_effect(sums, n)))

    def means(self, n: np.ndarray) -> np.ndarray:
        """(P − 1, K, R) contrasts of the phase means, over the (R,) kept scenes."""
        return self.offset + self.deviations[-len(self.offset) :].sum(axis=-1) / n

    def totals(self, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`sums` and `n` with every scene counted once, which give the estimate.

        These are the sums of `terms`, without holding every scene's K(K + 1)/2 products.
        """
        rows = self.deviations
        products = [np.vecdot(rows[:, k, None], rows[:, k:]).sum(0) for k in range(rows.shape[1])]
        return np.concatenate([*rows.sum(axis=-1), *products])[..., None], n[:, None]

    def estimate(self, n: np.ndarray) -> np.ndarray:
        """The packed (·, R) ratio of the data themselves."""
        return self.ratio(*self.totals(n))[..., 0]


def ratio_of(whitened: np.ndarray) -> np.ndarray:
    """The packed I + ZᵀZ, or I + ZZᵀ if that is smaller: their eigenvalues above 1 are the same."""
    columns = whitened if len(whitened) >= whitened.shape[1] else whitened.swapaxes(0, 1)
    return linalg.add_identity(linalg.gram(columns, columns))


def wilks_lambda(ratio: np.ndarray) -> np.ndarray:
    """Wilks' (1932) Λ = det E / det(H + E) = 1/det(ratio)."""
    return 1 / linalg.determinant(ratio)


def pillai_trace(ratio: np.ndarray) -> np.ndarray:
    """Pillai's (1955) V = tr(H(H + E)⁻¹) = order − tr(ratio⁻¹)."""
    order = linalg.order_of(ratio)
    trace = order - linalg.inverse_trace(ratio, floor=1)
    # V ≥ 1 − 1/(the largest eigenvalue), and no diagonal entry is above that eigenvalue. This bound
    # takes over where a huge effect has cost the inverse its digits.
    largest = ratio[linalg.packed_diagonal(order)].max(axis=0)
    return np.maximum(trace, 1 - 1 / largest)


def phi_wilks(ratio: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Φ = Λ^(1/s), which is 1 if no metric is in use. It is 1 less the multivariate η²."""
    if linalg.order_of(ratio) == 1:
        return wilks_lambda(ratio)
    return wilks_lambda(ratio) ** (1 / np.maximum(rank, 1))


def phi_pillai(ratio: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Pillai's Φ = 1 − V/s: the arithmetic mean of the ratio's inverse eigenvalues.

    Φ is their geometric mean, and so is never above this one.
    """
    return 1 - pillai_trace(ratio) / np.maximum(rank, 1)
