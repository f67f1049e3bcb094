"""A Φ's terms in the coordinates where the data's E is the identity and the effect is diagonal.

Φ does not change under a linear map of the metrics, or a rotation of the phase contrasts. So the
test inversion is free to choose these coordinates, which have three uses:

- Every resample's E* is near the identity, so single precision is enough for the sums.
- Scaling the effect by λ touches only its s diagonal entries.
- Each unit's leverage and influence can be read off its terms.

The notation is that of `phi.py` and `inversion.py`, which also gives the gain from the shortcuts. U
counts the units, and T a unit's terms.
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
from rpx_xr.kernels.runs import VALUE_ROUNDING

# A unit that carries no more than this share of E, in any direction, is not damped. It agrees with
# the rule of thumb for regression that a leverage up to 0.2 is safe (Huber, 1981, Robust
# Statistics). The calibration study `phi` gives the coverage that results.
ORDINARY_LEVERAGE = 0.2
# Below this pivot of E*, single precision leaves a resample's Φ under five digits. Such a resample
# is computed again in double precision.
LEAST_PIVOT = 0.05
# The least pivot is only an upper bound on the least eigenvalue. So a resample is also computed
# again if its pivot is within this factor of what would make it singular.
PIVOT_MARGIN = 100
# A resample's sum is exact while it stays within this many of its standard deviations, about 16.
# The number is irrational for the sake of `_on_exact_grid`, which says why.
HEADROOM = 5 * math.pi
# The bits of a float32's significand.
FLOAT32_BITS = 24
# Whitened terms are of the order of 1, so any that are all below this are rounding error.
LEAST_TERM = 1e-9
# An effect is cut to this many times the root of E. Single precision cannot see the noise beside
# it, and a far larger one would overflow. `Inversion` scales the limits back.
MAX_EFFECT = 1e6
# A null effect would need an infinite λ to reach the size of the noise, so λ stops here.
MAX_SCALE = 1e6
# With more metrics or contrasts than this, choosing their axes would take longer than resampling.
MAX_CANONICAL_AXES = 64


@dataclass(frozen=True)
class Whitened:
    """R runs whose Φ is available, ready to be resampled.

    A unit's T terms are, in order: its number of scenes, its residuals over √N, and the packed
    products of its residuals. Over all units those add up to N, to 0 and to the identity.
    """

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
        n = kept.sum(axis=-1)
        residuals, effect, least_eigenvalue = _whiten(contrasts, kept)
        effect = _rotate(residuals, effect).clip(-MAX_EFFECT, MAX_EFFECT)
        n_runs, n_rows, n_metrics, n_scenes = residuals.shape
        residuals = residuals.transpose(1, 2, 0, 3)

        first_product = 1 + n_rows * n_metrics
        terms = np.empty((first_product + linalg.packed_size(n_metrics), n_runs, n_scenes))
        terms[0] = kept
        np.divide(
            residuals, np.sqrt(n)[:, None], out=terms[1:first_product].reshape(residuals.shape)
        )
        linalg.gram(residuals, residuals, out=terms[first_product:])
        terms = units.sum(terms)
        n_in_unit, sums, products = terms[0], terms[1:first_product], terms[first_product:]

        # What one more copy of a unit adds to the effect and to E, along the effect's s axes.
        s = len(effect)
        axes = np.arange(-s, 0)
        to_effect = sums.reshape(n_rows, n_metrics, n_runs, len(units))[axes, axes]
        to_error = products[linalg.packed_diagonal(n_metrics)[-s:]] - n_in_unit / n[:, None]

        singular_pivot = PIVOT_MARGIN * n_metrics / (linalg.SINGULAR_CONDITION * least_eigenvalue)
        return cls(
            damping=_damping(_leverage(products)),
            skewness=_influence_skewness(effect, to_effect, to_error),
            terms=_on_exact_grid(terms),
            n=n,
            rank=contrasts.rank[:, None],
            effect=effect,
            least_pivot=np.maximum(singular_pivot, LEAST_PIVOT),
            shape=(n_rows, len(contrasts.offset), n_metrics),
        )

    def take(self, runs: np.ndarray) -> Self:
        """Some of the runs, by their places in rising order."""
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
        """(3, R, 1) the λ at which a resample's parabola is fitted: 0, 1 and 2.

        Where the effect is small beside its noise, 1/√N, the last λ is large enough to match that.
        """
        step = np.clip(1 / (np.sqrt(self.n) * np.abs(self.effect[-1])), 1, MAX_SCALE)
        return np.array([np.zeros_like(step), np.ones_like(step), 1 + step])[..., None]

    @cached_property
    def observed(self) -> np.ndarray:
        """The packed (·, R, 2) ratio of the data at the last two `scales`."""
        ratio = np.zeros((linalg.packed_size(len(self.effect)), len(self.n), 2))
        effect = self.effect[..., None] * self.scales[1:, :, 0].T
        ratio[linalg.packed_diagonal(len(self.effect))] = 1 + np.square(effect)
        return ratio

    @cached_property
    def _varying(self) -> slice:
        return linalg.varying_rows(self.terms)

    @cached_property
    def _ignored(self) -> tuple[np.ndarray, np.ndarray]:
        """The units that any run damps, and the part of their terms that it ignores."""
        damped = np.flatnonzero(self.damping.any(axis=0))
        return damped, _on_exact_grid(self.terms.take(damped, axis=-1) * self.damping[:, damped])

    def moments(self, count_changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(T − 1, R, B) each resample's sums of residuals and products, from (B, U) counts less 1.

        The first are under the plain counts c, and the second under the damped counts
        1 + (c − 1)(1 − damping). If no unit is damped, they are one array.
        """
        # The data's own sums are known to be 0 and the identity, so only the changes are summed.
        plain = linalg.weighted_sums(self.terms, count_changes, self._varying)
        linalg.add_identity(plain[-linalg.packed_size(self.shape[2]) :])
        damped_units, ignored_terms = self._ignored
        if not len(damped_units):
            sums = self._per_n_scenes(plain)
            return sums, sums
        ignored = linalg.weighted_sums(ignored_terms, count_changes[:, damped_units])
        damped = np.subtract(plain, ignored, out=ignored)
        return self._per_n_scenes(plain), self._per_n_scenes(damped)

    def _per_n_scenes(self, sums: np.ndarray) -> np.ndarray:
        """Scale, in place, the sums of resamples that have more or fewer scenes than the data."""
        extra_scenes, moments = sums[0], sums[1:]
        if extra_scenes.any():
            n = self.n[:, None].astype(sums.dtype)
            moments *= n / (extra_scenes + n)
        return moments

    def factored(self, error: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[U | U⁻ᵀD*ᵀ | U⁻ᵀMᵀ] with UᵀU = E*, and the (R, B) least pivot of E*.

        E* comes from the `moments` that are given as `error`, and D* = M* − M from those given as
        `noise`. With the noise and the effect whitened apart, one factorisation serves every λ.
        """
        n_rows, n_contrasts, n_metrics = self.shape
        first_product, s, batch = n_rows * n_metrics, len(self.effect), error.shape[1:]
        matrix = np.empty((n_metrics, n_metrics + n_contrasts + s, *batch), error.dtype)
        linalg.centre_products(
            error[first_product:], error[:first_product].reshape(n_rows, n_metrics, *batch), matrix
        )
        contrasts = noise[:first_product].reshape(n_rows, n_metrics, *batch)[-n_contrasts:]
        matrix[:, n_metrics:-s] = contrasts.swapaxes(0, 1)
        matrix[:-s, -s:] = 0
        matrix[-s:, -s:] = (np.eye(s)[..., None] * self.effect).astype(error.dtype)[..., None]
        pivots = linalg.factor(matrix)
        return matrix, pivots.min(axis=0)

    def ratios(self, matrix: np.ndarray, scales: np.ndarray) -> Iterator[np.ndarray]:
        """The packed ratio I + ZᵀZ at each (R, 1) λ, where Z = U⁻ᵀ(λM + D*)ᵀ from `factored`."""
        _, n_contrasts, n_metrics = self.shape
        s = len(self.effect)
        # In double precision from here, or adding the identity would round a small effect away.
        noise, effect = matrix[:, n_metrics:-s].astype(float), matrix[-s:, -s:].astype(float)
        if n_metrics < n_contrasts:
            noise, effect = noise.swapaxes(0, 1), effect.swapaxes(0, 1)
        # λ reaches only the last s rows of Z.
        fixed = linalg.gram(noise[:-s], noise[:-s])
        for scale in scales:
            moving = effect * scale + noise[-s:] if scale.any() else noise[-s:]
            gram = linalg.gram(moving, moving)
            gram += fixed
            yield linalg.add_identity(gram)


def _whiten(contrasts: Contrasts, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(R, rows, K, N) residuals and (R, P − 1, K) √N·M, in coordinates where E is the identity.

    With E = diag(σ)·VΛVᵀ·diag(σ), the map is Λ^(−½)·Vᵀ·diag(1/σ). Also gives the (R,) least of
    those eigenvalues.
    """
    n = kept.sum(axis=-1)
    residuals = contrasts.deviations.transpose(2, 0, 1, 3).copy()
    means = residuals.sum(axis=-1, keepdims=True) / n[:, None, None, None]
    np.subtract(residuals, means, out=residuals, where=kept[:, None, None])
    error = (residuals @ residuals.mT).sum(axis=1)
    metric, run = np.nonzero(~contrasts.used)  # a metric that is left out has only zeros
    error[run, metric, metric] = 1
    sigma = np.sqrt(error.diagonal(axis1=1, axis2=2))[:, None]
    eigenvalues, axes = np.linalg.eigh(error / sigma / sigma.mT)
    whitening = axes.mT / sigma / np.sqrt(eigenvalues)[..., None]
    effect = (contrasts.means(n) * np.sqrt(n)).transpose(2, 0, 1) @ whitening.mT
    return whitening[:, None] @ residuals, effect, eigenvalues[:, 0]


def _rotate(residuals: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """Turn the residuals, in place, to the effect's singular vectors. Returns its (s, R) values."""
    n_runs, n_contrasts, n_metrics = effect.shape
    left, values, right = np.linalg.svd(effect)
    n_effects = (values > VALUE_ROUNDING * values[:, :1]).sum(axis=1)
    contrasts = residuals[:, -n_contrasts:]
    # The axes are reversed, so that the effect rises along them and ends in the last s.
    right = _canonical_axes(right[:, ::-1], n_effects, residuals)
    left = _canonical_axes(left.mT[:, ::-1], n_effects, contrasts.swapaxes(1, 2))
    residuals[...] = right[:, None] @ residuals
    turned = left @ contrasts.reshape(n_runs, n_contrasts, n_metrics * residuals.shape[-1])
    contrasts[...] = turned.reshape(contrasts.shape)
    s = values.shape[1]
    return np.vecdot(left[:, -s:] @ effect, right[:, -s:]).T


def _canonical_axes(axes: np.ndarray, n_effects: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(R, A, A) axes, of which those that hold no effect are chosen by the (R, ·, A, N) residuals.

    The SVD leaves those axes arbitrary. Any would do, but single precision rounds differently on
    each, and the order of the metrics or the phases should not show in the seventh digit. So they
    become the eigenvectors of the residuals' scatter. The plain scatter is the identity and singles
    out no direction, which is why the scenes get unequal weights.
    """
    order = axes.shape[1]
    arbitrary = np.arange(order) < order - n_effects[:, None]
    if order > MAX_CANONICAL_AXES or not arbitrary[:, 1:].any():
        return axes
    weighted = residuals * np.linspace(1, 2, residuals.shape[-1])
    scatter = axes @ (weighted @ residuals.mT).sum(axis=1) @ axes.mT
    # `eigh` sorts eigenvalues. Negative ones put the arbitrary axes first, and a rising diagonal
    # leaves the others as they are.
    in_block = arbitrary[:, None] & arbitrary[..., None]
    matrix = np.where(in_block, -scatter, np.diag(1.0 + np.arange(order)))
    return np.linalg.eigh(matrix)[1].mT @ axes


def _leverage(products: np.ndarray) -> np.ndarray:
    """(R, U) each unit's h: the largest eigenvalue of E⁻¹Eᵤ, for its share Eᵤ of E.

    E is the identity here, so Eᵤ is just the unit's packed `products`. A leverage that cannot be
    above ORDINARY_LEVERAGE is given as 0.
    """
    # The squared Frobenius norm is the sum of the squared eigenvalues, and so bounds the largest.
    diagonal = products[linalg.packed_diagonal(linalg.order_of(products))]
    squared_norm = 2 * np.square(products).sum(axis=0) - np.square(diagonal).sum(axis=0)
    may_be_high = squared_norm > ORDINARY_LEVERAGE**2

    leverage = np.zeros(products.shape[1:])
    shares = np.moveaxis(linalg.unpack(products[:, may_be_high]), -1, 0)
    leverage[may_be_high] = np.linalg.eigvalsh(shares, UPLO="U")[:, -1]
    return leverage


def _damping(leverage: np.ndarray) -> np.ndarray:
    """d = max(h − 0.2, 0)/0.8: 0 for an ordinary unit, and 1 for one that is all of E somewhere.

    This rule is our own. A unit that was drawn c times counts 1 + (c − 1)(1 − d) times in E*.
    """
    return np.maximum(leverage - ORDINARY_LEVERAGE, 0) / (1 - ORDINARY_LEVERAGE)


def _influence_skewness(
    effect: np.ndarray, to_effect: np.ndarray, to_error: np.ndarray
) -> np.ndarray:
    """(2, R) the skewness γ of the units' influence, towards a larger effect and a smaller one.

    With the effect mᵢ and the error eᵢ = 1 along axis i, −log Λ = Σ log(1 + mᵢ²/eᵢ). A unit moves
    them by its (s, R, U) δm and δe, so its influence is a − b, where

        a = Σ 2mᵢ·δmᵢ/(1 + mᵢ²)        b = Σ mᵢ²·δeᵢ/(1 + mᵢ²)
        γ_larger = Σ a³ / (Σ (a − b)²)^1.5        γ_smaller = −Σ (a − b)³ / (Σ (a − b)²)^1.5

    The first leaves b out, since the resamples' E* already allows for units that inflate E.
    """
    weight = effect / (1 + np.square(effect))
    through_effect = 2 * np.einsum("ir,iru->ru", weight, to_effect)
    influence = through_effect - np.einsum("ir,iru->ru", weight * effect, to_error)
    cubes = [np.vecdot(np.square(each), each) for each in (through_effect, -influence)]
    return np.nan_to_num(cubes / np.vecdot(influence, influence) ** 1.5)


def _on_exact_grid(terms: np.ndarray) -> np.ndarray:
    """(T, R, U) terms as float32, on a grid on which their sums under counts less 1 are exact.

    An exact sum does not depend on the order in which BLAS adds, and so not on chunks or workers.
    Such a sum has a standard deviation of about √(Σ term²). The grid's step is the power of two at
    which 24 bits reach HEADROOM times that. The argument is overwritten.

    Ranks and 0/1 scores often make that root a round number. Times a round HEADROOM it could land
    on a power of two, where rounding error would decide between two grids. Times 5π it does not.
    """
    largest_sum = HEADROOM * np.sqrt(np.vecdot(terms, terms))[..., None]
    _, exponent = np.frexp(np.maximum(largest_sum, LEAST_TERM))
    step = np.ldexp(1.0, exponent - FLOAT32_BITS)
    terms /= step
    np.rint(terms, out=terms)
    terms *= step
    return terms.astype(np.float32, order="C")
