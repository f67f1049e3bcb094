"""Runs in the coordinates where the observed E is the identity and the effect is diagonal.

Every resample's E is then near the identity, so single precision is enough, and scaling the effect
touches only s rows and columns. Each unit's leverage and influence can be read off its terms.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.phi import Contrasts

# A unit that carries no more than this share of E, in any direction, is not damped.
ORDINARY_LEVERAGE = 0.2
# Below this pivot, single precision leaves a resample's Φ under five digits.
LEAST_PIVOT = 0.05
# A sum may reach this many of its standard deviations and be exact. No data tie with a π.
HEADROOM = 5 * math.pi
# An effect of this many standard deviations has no noise left, and a far larger would overflow.
MAX_EFFECT = 1e6
# Settling more axes than this would take longer than resampling.
MAX_SETTLED = 64


@dataclass(frozen=True)
class Whitened:
    """A unit's terms are its scenes, its residuals over √N, and their packed products."""

    terms: np.ndarray  # (T, R, U) float32
    n: np.ndarray  # (R,) kept scenes
    rank: np.ndarray  # (R, 1)
    effect: np.ndarray  # (s, R): the last s diagonal entries of √N·M, rising
    damping: np.ndarray  # (R, U): the share of a change in a unit's count that E* ignores
    skewness: np.ndarray  # (2, R) of the units' influence: towards a larger effect, and a smaller
    least_pivot: np.ndarray  # (R,): above it, a resample's E is surely not singular
    shape: tuple[int, int, int]  # the rows that enter E, the contrasts among them, and the metrics

    @classmethod
    def of(cls, contrasts: Contrasts, kept: np.ndarray, units: Units) -> Self:
        """For runs whose Φ is available."""
        n = kept.sum(axis=-1)
        residuals, effect, least_eigenvalue = _whiten(contrasts, kept)
        effect = _rotate(residuals, effect).clip(-MAX_EFFECT, MAX_EFFECT)
        n_runs, rows, n_metrics, n_scenes = residuals.shape
        residuals = residuals.transpose(1, 2, 0, 3)
        split, s = 1 + rows * n_metrics, len(effect)

        terms = np.empty((split + linalg.packed_size(n_metrics), n_runs, n_scenes))
        terms[0] = kept
        np.divide(residuals, np.sqrt(n)[:, None], out=terms[1:split].reshape(residuals.shape))
        linalg.gram(residuals, residuals, out=terms[split:])
        terms = units.sum(terms)

        last = np.arange(-s, 0)
        along = terms[1:split].reshape(*residuals.shape[:3], len(units))[last, last]
        spread = terms[split:][linalg.packed_diagonal(n_metrics)[-s:]] - terms[0] / n[:, None]
        singular = 100 * n_metrics / (linalg.SINGULAR_CONDITION * least_eigenvalue)
        damping = np.maximum(_leverage(terms[split:]) - ORDINARY_LEVERAGE, 0)
        return cls(
            terms=_rounded(terms),
            n=n,
            rank=contrasts.rank[:, None],
            effect=effect,
            damping=damping / (1 - ORDINARY_LEVERAGE),
            skewness=_skewness(effect, along, spread),
            least_pivot=np.maximum(singular, LEAST_PIVOT),
            shape=(rows, len(contrasts.offset), n_metrics),
        )

    def take(self, runs: np.ndarray) -> Self:
        if len(runs) == len(self.n):
            return self
        return type(self)(
            self.terms.take(runs, axis=1),
            self.n[runs],
            self.rank[runs],
            self.effect[:, runs],
            self.damping[runs],
            self.skewness[:, runs],
            self.least_pivot[runs],
            self.shape,
        )

    @cached_property
    def scales(self) -> np.ndarray:
        """(3, R, 1) λ: 0, 1 and 2, or more where the effect is small beside the noise."""
        beyond = np.clip(1 / (np.sqrt(self.n) * np.abs(self.effect[-1])), 1, 1e6)
        return np.array([0 * beyond, np.ones_like(beyond), 1 + beyond])[..., None]

    @cached_property
    def observed(self) -> np.ndarray:
        """The packed (·, R, 2) ratio of the data at the last two `scales`."""
        ratio = np.zeros((linalg.packed_size(len(self.effect)), len(self.n), 2))
        effect = self.effect[..., None] * self.scales[1:, :, 0].T
        ratio[linalg.packed_diagonal(len(self.effect))] = 1 + np.square(effect)
        return ratio

    @cached_property
    def _varying(self) -> slice:
        return linalg.varying(self.terms)

    @cached_property
    def _ignored(self) -> tuple[np.ndarray, np.ndarray]:
        """The units that any run damps, and the part of their terms that it ignores."""
        heavy = np.flatnonzero(self.damping.any(axis=0))
        return heavy, _rounded(self.terms.take(heavy, axis=-1) * self.damping[:, heavy])

    def moments(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(T − 1, R, B) sums of terms for each N scenes, from (B, U) counts less 1.

        The second are under the damped counts; they are the first if no unit is damped.
        """
        plain = damped = linalg.weighted_sums(self.terms, changes, self._varying)
        linalg.add_identity(plain[-linalg.packed_size(self.shape[2]) :])
        heavy, ignored = self._ignored
        if len(heavy):
            damped = linalg.weighted_sums(ignored, changes[:, heavy])
            self._rescale(np.subtract(plain, damped, out=damped))
        self._rescale(plain)
        return (plain[1:], damped[1:]) if len(heavy) else (plain[1:],) * 2

    def _rescale(self, sums: np.ndarray) -> None:
        size = sums[0]
        if size.any():
            n = self.n[:, None].astype(size.dtype)
            size += n
            sums[1:] *= np.divide(n, size, out=size)

    def factored(self, error: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[U | U⁻ᵀD*ᵀ | U⁻ᵀMᵀ] and the (R, B) least pivot, for E* and D* from two `moments`."""
        rows, n_contrasts, n_metrics = self.shape
        split, s, batch = rows * n_metrics, len(self.effect), error.shape[1:]
        matrix = np.empty((n_metrics, n_metrics + n_contrasts + s, *batch), error.dtype)
        linalg.centre(error[split:], error[:split].reshape(rows, n_metrics, *batch), matrix)
        contrasts = noise[:split].reshape(rows, n_metrics, *batch)[-n_contrasts:]
        matrix[:, n_metrics:-s] = contrasts.swapaxes(0, 1)
        matrix[:-s, -s:] = 0
        matrix[-s:, -s:] = (np.eye(s)[..., None] * self.effect).astype(error.dtype)[..., None]
        pivots = linalg.factor(matrix, triangular=s)
        return matrix, pivots.min(axis=0)

    def ratios(self, matrix: np.ndarray, scales: np.ndarray) -> Iterator[np.ndarray]:
        """The packed ratio at each (R, 1) λ, from the result of `factored`."""
        _, n_contrasts, n_metrics = self.shape
        s = len(self.effect)
        # In double precision from here, or adding the identity would round a small effect away.
        noise, effect = matrix[:, n_metrics:-s].astype(float), matrix[-s:, -s:].astype(float)
        if n_metrics < n_contrasts:
            noise, effect = noise.swapaxes(0, 1), effect.swapaxes(0, 1)
        fixed = linalg.gram(noise[:-s], noise[:-s])
        for scale in scales:
            moving = effect * scale + noise[-s:] if scale.any() else noise[-s:]
            gram = linalg.gram(moving, moving)
            gram += fixed
            yield linalg.add_identity(gram)


def _whiten(contrasts: Contrasts, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(R, rows, K, N) residuals and (R, P − 1, K) √N·M, whitened by E.

    Also the (R,) least eigenvalue of E at a unit diagonal.
    """
    n = kept.sum(axis=-1)
    residuals = contrasts.deviations.transpose(2, 0, 1, 3).copy()
    means = residuals.sum(axis=-1, keepdims=True) / n[:, None, None, None]
    np.subtract(residuals, means, out=residuals, where=kept[:, None, None])
    error = (residuals @ residuals.mT).sum(axis=1)
    metric, run = np.nonzero(~contrasts.used)
    error[run, metric, metric] = 1
    spread = np.sqrt(error.diagonal(axis1=1, axis2=2))[:, None]
    eigenvalues, axes = np.linalg.eigh(error / spread / spread.mT)
    whitening = axes.mT / spread / np.sqrt(eigenvalues)[..., None]
    effect = (contrasts.means(n) * np.sqrt(n)).transpose(2, 0, 1) @ whitening.mT
    return whitening[:, None] @ residuals, effect, eigenvalues[:, 0]


def _rotate(residuals: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """Turn the residuals, in place, to the effect's singular vectors. Returns its (s, R) values."""
    n_runs, n_contrasts, n_metrics = effect.shape
    left, values, right = np.linalg.svd(effect)
    n_effects = (values > 1e-12 * values[:, :1]).sum(axis=1)
    contrasts = residuals[:, -n_contrasts:]
    right = _settled(right[:, ::-1], n_effects, residuals)
    left = _settled(left.mT[:, ::-1], n_effects, contrasts.swapaxes(1, 2))
    residuals[...] = right[:, None] @ residuals
    turned = left @ contrasts.reshape(n_runs, n_contrasts, n_metrics * residuals.shape[-1])
    contrasts[...] = turned.reshape(contrasts.shape)
    s = values.shape[1]
    return np.vecdot(left[:, -s:] @ effect, right[:, -s:]).T


def _settled(axes: np.ndarray, n_effects: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(R, A, A) axes, with those that hold no effect chosen by the (R, ·, A, N) residuals.

    Any would do, but rounding differs between them, and the order of the metrics or the phases
    should not show in the seventh digit.
    """
    order = axes.shape[1]
    free = np.arange(order) < order - n_effects[:, None]
    if order > MAX_SETTLED or not free[:, 1:].any():
        return axes
    weighted = residuals * np.linspace(1, 2, residuals.shape[-1])
    spread = axes @ (weighted @ residuals.mT).sum(axis=1) @ axes.mT
    spread = np.where(free[:, None] & free[..., None], -spread, np.diag(1.0 + np.arange(order)))
    return np.linalg.eigh(spread)[1].mT @ axes


def _leverage(products: np.ndarray) -> np.ndarray:
    """(R, U) the largest eigenvalue of each unit's packed share of E; 0 if surely ordinary."""
    leverage = np.zeros(products.shape[1:])
    # Twice the squares of the triangle, less those of the diagonal, sum the squared eigenvalues.
    diagonal = products[linalg.packed_diagonal(linalg.order_of(products))]
    bound = 2 * np.square(products).sum(axis=0) - np.square(diagonal).sum(axis=0)
    heavy = bound > ORDINARY_LEVERAGE**2
    shares = np.moveaxis(linalg.unpack(products[:, heavy]), -1, 0)
    leverage[heavy] = np.linalg.eigvalsh(shares, UPLO="U")[:, -1]
    return leverage


def _skewness(effect: np.ndarray, along: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(2, R) from each unit's (s, R, U) change to the effect and to E, along the effect's axes.

    A unit's influence on −log Λ is the sum of the two. The first skewness is that of the change
    to the effect alone, since the resamples' own E* already allows for units that inflate E.
    """
    weight = effect / (1 + np.square(effect))
    direct = 2 * np.einsum("ir,iru->ru", weight, along)
    influence = direct - np.einsum("ir,iru->ru", weight * effect, spread)
    cubes = [np.vecdot(np.square(each), each) for each in (direct, -influence)]
    return np.nan_to_num(cubes / np.vecdot(influence, influence) ** 1.5)


def _rounded(terms: np.ndarray) -> np.ndarray:
    """(T, R, U) terms as float32, on a grid on which their sums under counts less 1 are exact.

    An exact sum does not depend on the order in which BLAS adds, and so not on chunks or workers.
    """
    largest = HEADROOM * np.sqrt(np.vecdot(terms, terms))[..., None]
    step = np.ldexp(1.0, np.frexp(np.maximum(largest, 1e-9))[1] - 24)
    terms /= step
    return np.multiply(np.rint(terms, out=terms), step, out=terms).astype(np.float32, order="C")
