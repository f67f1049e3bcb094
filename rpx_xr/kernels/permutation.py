"""The test of the phase effect by flipping the signs of whole scenes, by a curve or by counting.

Scene n's (P − 1) × K contrasts cₙ are whitened by Σ cₙᵀcₙ and flattened to zₙ, of length D. Under
the null hypothesis, zₙ and −zₙ are equally likely. The statistic is

    Q = ‖Σ sₙzₙ‖² = Σ ‖zₙ‖² + sᵀGs

at s = 1, against random signs sₙ = ±1. G is ZZᵀ with a diagonal of zero. The first term does not
depend on the signs, so the test is of sᵀGs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import all_signs, draw_signs
from rpx_xr.kernels.linalg import SINGULAR_CONDITION
from rpx_xr.kernels.phi import Contrasts

# A sum of products this small beside its terms is rounding. Whitening at SINGULAR_CONDITION can
# magnify the 1e-16 of double precision 1e5 times, and this is ten times that.
PRODUCT_ROUNDING = 1e-10
# Below this skewness the normal curve stands in for Pearson's, whose shape 4/γ² grows without
# bound. Their tails differ there by less than 1e-6.
NEGLIGIBLE_SKEWNESS = 1e-5
# Up to here all signs are counted: the curve rejects 7.5% of true nulls at 6 scenes, and 6.5% at 8.
FEW_SCENES = 10
# Flips are counted a tile at a time, so that memory does not grow with their number. A tile has
# about this many values (2 MB), and between so many rows of signs.
TILE_VALUES = 2**18
FEWEST_TILE_ROWS, MOST_TILE_ROWS = 64, 512


class CountedFlips(NamedTuple):
    p: np.ndarray  # (R,), like the others
    exact: np.ndarray
    n_flips: np.ndarray


def blocked_p(paired: Contrasts, kept: np.ndarray) -> np.ndarray:
    """(R,) p without draws: by a curve, or exact where few scenes change. NaN under 2 scenes."""
    whitened = _whitened(paired, kept)
    changes = np.any(whitened != 0, axis=1)
    n_changing = changes.sum(axis=-1)
    p = np.ldexp(1.0, 1 - n_changing)  # the least that the signs themselves can give
    few = n_changing <= FEW_SCENES
    if not few.all():
        p = np.maximum(_curve_p(whitened), p)
    if few.any():
        p[few] = _exact_p(whitened[few], changes[few])
    return np.where(kept.sum(axis=-1) > 1, p, np.nan)


def count_flips(paired: Contrasts, kept: np.ndarray, n_draws: int, seed: int) -> CountedFlips:
    """p from all of a run's flips if they are at most `n_draws`, else from that many drawn ones.

    Flipping every scene changes nothing, so n scenes have 2**(n − 1) flips. Drawn flips give
    p = (1 + hits)/(1 + n_draws), which counts the data as one more (Phipson and Smyth, 2010). NaN
    under 2 scenes.
    """
    whitened, n = _whitened(paired, kept), kept.sum(axis=-1)
    exact = (n > 1) & (n <= n_draws.bit_length())
    drawn = (n > 1) & ~exact
    p, n_flips = np.full(len(n), np.nan), np.zeros(len(n), dtype=int)
    if exact.any():
        p[exact], n_flips[exact] = _exact_p(whitened[exact], kept[exact]), 2 ** (n[exact] - 1)
    if drawn.any():
        hits = _count_hits(whitened[drawn], partial(draw_signs, seed), n_draws)
        p[drawn], n_flips[drawn] = (1 + hits) / (1 + n_draws), n_draws
    return CountedFlips(p, exact, n_flips)


def _curve_p(whitened: np.ndarray) -> np.ndarray:
    """(R,) p from the Pearson III curve that has the first three moments of sᵀGs.

    Over random signs, a product of them has the mean 0 unless each sign appears an even number of
    times. So sᵀGs has the mean 0, the variance 2·tr G² and the third moment 8·tr G³, exactly.
    Kazi-Aoual, Hitier, Sabatier and Lebreton (1995) fit the same curve to permutation statistics.
    """
    products = _SceneProducts.of(whitened)
    trace_g2, trace_g3 = products.traces()
    varies = trace_g2 > 0
    deviation = np.sqrt(np.where(varies, 2 * trace_g2, 1.0))
    skewness = 8 * trace_g3 / deviation**3
    observed = products.observed() - products.light_norms.sum(axis=-1)
    return np.where(varies, _pearson_tail(observed / deviation, skewness), 1.0)


def _exact_p(whitened: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    """(R,) from all signs of the (R, N) `flipped` scenes. The others are zero, so they can pad."""
    size = max(int(flipped.sum(axis=-1).max()), 1)
    scenes = np.argsort(~flipped, axis=-1, kind="stable")[:, None, :size]
    n_flips = 2 ** (size - 1)
    return _count_hits(np.take_along_axis(whitened, scenes, axis=-1), all_signs, n_flips) / n_flips


def _count_hits(
    whitened: np.ndarray, signs: Callable[[int, int, int], np.ndarray], n_flips: int
) -> np.ndarray:
    """(R,) how many of the first `n_flips` rows of `signs` reach the observed statistic."""
    n_runs, n_variables, n_scenes = whitened.shape
    n_rows = int(np.clip(TILE_VALUES // n_scenes, FEWEST_TILE_ROWS, MOST_TILE_ROWS))
    step = max(1, TILE_VALUES // (n_rows * min(n_variables, n_scenes)))
    groups = [_SceneProducts.of(whitened[first : first + step]) for first in range(0, n_runs, step)]
    observed = np.concatenate([products.observed() for products in groups])[:, None]
    # Flips that tie with the data must count, whichever way they round.
    reached = observed - PRODUCT_ROUNDING * (1 + np.abs(observed))
    hits = np.zeros(n_runs, dtype=int)
    for start in range(0, n_flips, n_rows):
        rows = signs(start, min(start + n_rows, n_flips), n_scenes)
        flipped = np.concatenate([products.flipped(rows) for products in groups])
        hits += (flipped >= reached).sum(axis=-1)
    return hits


def _whitened(paired: Contrasts, kept: np.ndarray) -> np.ndarray:
    """(R, D, N) Zᵀ, without the metrics that the others determine.

    Gram–Schmidt keeps the other scenes' digits beside a diverged one, which a rotation would not,
    and those of nearly collinear metrics, which a factor of their products would not.
    """
    contrasts = np.add(
        np.moveaxis(paired.deviations, 0, 2), np.moveaxis(paired.offset, 0, 2)[..., None], order="C"
    )
    contrasts.transpose(1, 3, 0, 2)[~kept] = 0
    metrics = contrasts.reshape(*contrasts.shape[:2], -1)
    for k, (metric, total) in enumerate(zip(metrics, np.vecdot(metrics, metrics), strict=True)):
        for earlier in metrics[:k]:
            metric -= np.vecdot(metric, earlier)[:, None] * earlier
        # A metric of which hardly anything remains is determined by the others, and becomes 0.
        remaining = np.vecdot(metric, metric)
        metric *= (
            np.where(remaining * SINGULAR_CONDITION > total, remaining, np.inf)[:, None] ** -0.5
        )
    return metrics.swapaxes(0, 1).reshape(len(kept), -1, kept.shape[1])


@dataclass(frozen=True)
class _SceneProducts:
    """The matrix G of products between scenes, without holding all N × N of them.

    The D + 1 scenes with the largest entries are *heavy*, and their block of G is written out. The
    other, *light* scenes are kept as rows of Z, so that the cost is linear in the larger of N and
    D.

    Sums over Z include G's diagonal, which has to be subtracted. For a diverged scene that would
    leave no digit, which is why the heavy ones are apart. For the light ones it is harmless: D + 1
    vectors cannot all be orthogonal, so some entry of G among the heavy is about as large.
    """

    places: np.ndarray  # (R, H): which scenes are heavy
    among_heavy: np.ndarray  # (R, H, H), scaled to a largest entry of 1
    heavy: np.ndarray  # (R, D, H)
    light: np.ndarray  # (R, D, N), zero at the heavy scenes

    @classmethod
    def of(cls, whitened: np.ndarray) -> Self:
        n_heavy = min(whitened.shape[1] + 1, whitened.shape[2])
        places = np.argpartition(np.abs(whitened).max(axis=1), -n_heavy)[:, -n_heavy:]
        heavy = np.take_along_axis(whitened, places[:, None], axis=-1)
        among = _gram(heavy)
        among[np.abs(among) <= PRODUCT_ROUNDING * _gram(np.abs(heavy))] = 0
        np.einsum("rhh->rh", among)[...] = 0
        largest = np.abs(among).max(axis=(1, 2), keepdims=True)
        largest[largest == 0] = 1
        if n_heavy == whitened.shape[2]:
            return cls(places, among / largest, heavy[:, :0], whitened[:, :0])
        light = whitened * largest**-0.5
        np.put_along_axis(light, places[:, None], 0.0, axis=-1)
        return cls(places, among / largest, heavy * largest**-0.5, light)

    @cached_property
    def light_norms(self) -> np.ndarray:
        """(R, N) the squared lengths of the light scenes."""
        return np.einsum("rdn,rdn->rn", self.light, self.light)

    def flipped(self, signs: np.ndarray) -> np.ndarray:
        """(R, B) sᵀGs plus the sum of `light_norms`, for (B, N) signs."""
        n_runs, n_variables, n_scenes = self.light.shape
        heavy_signs = signs.T[self.places]
        light_sums = (self.light.reshape(-1, n_scenes) @ signs.T).reshape(
            n_runs, n_variables, len(signs)
        )
        among_heavy = np.einsum("rhb,rhb->rb", heavy_signs, self.among_heavy @ heavy_signs)
        return among_heavy + np.einsum(
            "rdb,rdb->rb", light_sums, light_sums + 2 * self.heavy @ heavy_signs
        )

    def observed(self) -> np.ndarray:
        return self.flipped(np.ones((1, self.light.shape[-1])))[:, 0]

    def traces(self) -> tuple[np.ndarray, np.ndarray]:
        """(R,) tr G² and tr G³, which are sums over pairs and over triples of distinct scenes.

        The terms are split by how many of those scenes are light. With L the light scenes as
        columns, LLᵀ gives sums over all of them, and `norms` take out those in which a scene meets
        itself.
        """
        among, heavy, norms, trace = (
            self.among_heavy,
            self.heavy,
            self.light_norms,
            _trace_of_product,
        )
        scatter = _gram(self.light.swapaxes(1, 2))  # LLᵀ
        weighted_scatter = (self.light * norms[:, None]) @ self.light.mT
        through_light = scatter @ heavy

        trace_g2 = trace(among, among) + 2 * trace(heavy, through_light)  # none or one is light
        trace_g2 += trace(scatter, scatter) - np.vecdot(norms, norms)  # both are

        # None or one is light, then two are, then all three.
        trace_g3 = trace(among, _gram(among)) + 3 * trace(heavy @ among, through_light)
        trace_g3 += 3 * (
            trace(through_light, through_light) - trace(heavy, weighted_scatter @ heavy)
        )
        trace_g3 += trace(scatter, _gram(scatter) - 3 * weighted_scatter) + 2 * np.vecdot(
            norms**2, norms
        )
        return trace_g2, trace_g3


def _gram(columns: np.ndarray) -> np.ndarray:
    return columns.swapaxes(1, 2) @ columns


def _trace_of_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(R,) tr(leftᵀ·right)."""
    return np.einsum("rij,rij->r", left, right)


def _pearson_tail(score: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The share above `score` of the Pearson III curve with mean 0, variance 1 and skewness γ.

    That is the distribution of (X − a)·γ/2, where X is gamma with the shape a = 4/γ².
    """
    symmetric = np.abs(skewness) < NEGLIGIBLE_SKEWNESS
    root = 2 / np.where(symmetric, 1.0, skewness)
    shape, x = root * root, np.maximum(root * (root + score), 0)
    tail = np.where(root > 0, special.gammaincc(shape, x), special.gammainc(shape, x))
    return np.where(symmetric, special.ndtr(-score), tail)
