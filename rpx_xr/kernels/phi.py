"""Φ from weighted sums over scenes: the one kernel behind estimates and resamples.

With contrasts M of the phase means and an error matrix E = UᵀU, let Z = √N·U⁻ᵀMᵀ. The eigenvalues
of I + ZᵀZ are those of (H + E)E⁻¹, so Λ is 1 over its determinant. That matrix, packed and of
order min(K, P − 1), is called the *ratio* here.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.runs import CONSTANT, ScaledRuns
from rpx_xr.kernels.sums import total

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Φ from a packed ratio and the rank


@functools.cache
def helmert(n_phases: int) -> np.ndarray:
    """An orthonormal (P, P) matrix: the mean first, then P − 1 contrasts."""
    rows = np.tri(n_phases, k=-1) - np.diag(np.arange(n_phases))
    rows[0] = 1
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def combine_phases(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(J, P) weights applied to the first axis of (P, ...) values."""
    return (weights @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class Contrasts:
    """What one Φ needs of each scene. Pooled and paired differ only in the rows that enter E."""

    deviations: np.ndarray  # (J, K, R, N); the last P − 1 rows are phase contrasts
    offset: np.ndarray  # (P − 1, K, R): the contrasts of what was subtracted
    used: np.ndarray  # (K, R): the other metrics are all zero here

    @classmethod
    def pooled(cls, runs: ScaledRuns) -> Self:
        basis, median = helmert(len(runs.values)), runs.centred.median
        deviations = combine_phases(basis, runs.centred.deviations)
        deviations[:, ~runs.varies] = 0
        offset = np.where(runs.varies, combine_phases(basis[1:], median - median[0]), 0.0)
        return cls(deviations, offset, runs.varies)

    @classmethod
    def paired(cls, runs: ScaledRuns, phases: Sequence[int] | None = None) -> Self:
        """Within scenes, over all phases or over some: two of them are a transition."""
        first, *others = range(len(runs.values)) if phases is None else phases
        change, used = runs.differences(runs.values[first], runs.values[others])
        basis = helmert(1 + len(others))[1:, 1:]
        return cls(
            combine_phases(basis, change.deviations), combine_phases(basis, change.median), used
        )

    def take(self, runs: np.ndarray) -> Self:
        """Some of the runs, by their places in rising order."""
        if len(runs) == self.used.shape[1]:
            return self
        return type(self)(self.deviations[:, :, runs], self.offset[..., runs], self.used[:, runs])

    @property
    def rank(self) -> np.ndarray:
        """(R,) s = min(K, P − 1), with K the metrics in use."""
        return np.minimum(self.used.sum(axis=0), len(self.offset))

    def terms(self) -> np.ndarray:
        """(T, R, N): each scene's values and their products. Φ depends on weighted sums of them."""
        rows, n_metrics, *batch = self.deviations.shape
        terms = np.empty((rows * n_metrics + linalg.packed_size(n_metrics), *batch))
        terms[: rows * n_metrics] = self.deviations.reshape(-1, *batch)
        linalg.gram(self.deviations, self.deviations, out=terms[rows * n_metrics :])
        return terms

    def error_and_effect(self, sums: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[E | √N·Mᵀ] from (T, R, B) sums of terms over (R, B) scenes, which it overwrites.

        `n` may be (R, 1). Also returns the (K, R, B) sums of squares that `linalg.whiten` takes.
        """
        rows, n_metrics = self.deviations.shape[:2]
        n_contrasts = len(self.offset)
        root, batch = np.sqrt(n), sums.shape[1:]
        means = sums[: rows * n_metrics].reshape(rows, n_metrics, *batch)
        means *= 1 / root
        products = sums[rows * n_metrics :]
        matrix = np.empty((n_metrics, n_metrics + n_contrasts, *batch))
        linalg.centre(products, means, matrix)
        squares = products[linalg.packed_diagonal(n_metrics)]
        if rows == n_contrasts:
            # Changes that differ by rounding alone, as 0.3 − 0.2 and 0.2 − 0.1 do, have no spread.
            squares += (
                np.square(CONSTANT * self.offset).sum(axis=0)[..., None] / linalg.ROUNDING * n
            )
        for k, run in zip(*np.nonzero(~self.used), strict=True):
            matrix[k, k, run] = squares[k, run] = 1
        effect = matrix[:, n_metrics:].swapaxes(0, 1)
        np.add(self.offset[..., None] * root, means[-n_contrasts:], out=effect)
        return matrix, squares

    def ratio(self, sums: np.ndarray, n: np.ndarray) -> np.ndarray:
        """The packed (·, R, B) ratio; NaN where E is singular."""
        return ratio_of(linalg.whiten(*self.error_and_effect(sums, n)))

    def means(self, n: np.ndarray) -> np.ndarray:
        """(P − 1, K, R) contrasts of the phase means, over the (R,) kept scenes."""
        return self.offset + self.deviations[-len(self.offset) :].sum(axis=-1) / n

    def totals(self, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`sums` and `n` with every scene counted once, which give the estimate."""
        rows = self.deviations
        products = [np.vecdot(rows[:, k, None], rows[:, k:]).sum(0) for k in range(rows.shape[1])]
        return np.concatenate([*total(rows), *products])[..., None], n[:, None]

    def estimate(self, n: np.ndarray) -> np.ndarray:
        """The packed (·, R) ratio of the data themselves."""
        return self.ratio(*self.totals(n))[..., 0]


def tall(whitened: np.ndarray) -> np.ndarray:
    """ZᵀZ and ZZᵀ have the same nonzero eigenvalues, so take the smaller."""
    return whitened if len(whitened) >= whitened.shape[1] else whitened.swapaxes(0, 1)


def ratio_of(whitened: np.ndarray) -> np.ndarray:
    columns = tall(whitened)
    return linalg.add_identity(linalg.gram(columns, columns))


def wilks_lambda(ratio: np.ndarray) -> np.ndarray:
    return 1 / linalg.determinant(ratio)


def pillai_trace(ratio: np.ndarray) -> np.ndarray:
    # The second bound holds always, and takes over where a huge effect has cost the first's digits.
    largest = ratio[linalg.packed_diagonal(linalg.order_of(ratio))].max(axis=0)
    return np.maximum(
        linalg.order_of(ratio) - linalg.inverse_trace(ratio, floor=1), 1 - 1 / largest
    )


def phi_wilks(ratio: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Λ^(1/s), which is 1 if no metric is in use."""
    if len(ratio) == 1:
        return 1 / ratio[0]  # a power would take a tenth of such a sweep
    roots, order = np.maximum(rank, 1), linalg.order_of(ratio)
    # For one exponent of ½, numpy has a much quicker loop.
    return wilks_lambda(ratio) ** (1 / (order if (roots == order).all() else roots))


def phi_pillai(ratio: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """1 − V/s."""
    return 1 - pillai_trace(ratio) / np.maximum(rank, 1)
