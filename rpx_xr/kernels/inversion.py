"""The interval for Φ by test inversion.

The estimate is biased low and resampling doubles the bias, so percentiles miss. Instead, scale the
observed effect by λ, add each resample's noise, and let F(λ) be the share of resamples that look at
least as affected as the data did. The limits are Φ(λ) where F reaches α/2 and 1 − α/2.

Effects are measured by their *size*, √(1/Φ − 1). A resample's 1/Φ is a parabola in the size of the
scaled effect, exactly where s = 1 and otherwise to within the Monte Carlo error. So it is computed
at three λ, and the parabola's two roots say at which sizes that resample counts towards F.

A resample's E* is taken under damped counts. One that lacked an extreme scene would otherwise have
a huge noise and a tiny E*, and so look affected at any λ.
"""

from functools import cached_property

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.linalg import weighted_sums
from rpx_xr.kernels.phi import Contrasts, Formula
from rpx_xr.kernels.terms import Resampler
from rpx_xr.kernels.whitened import MAX_EFFECT, Whitened

# A smaller effect is rounding error, and a parabola can be no flatter than this.
LEAST_SIZE = 1e-6
LEAST_CURVATURE = 1e-3
# A damped E* that keeps less of E than this, in some direction, counts as singular.
SINGULAR_PIVOT = 1e-4
# Normal data need no stretch, yet 100 scenes of them ask for about this much by chance.
CHANCE_STRETCH = 0.05


class Inversion:
    """One Φ of a batch of runs, whose (R, 1) `estimate` is NaN where it is unavailable.

    A state's rows are a resample's plain Φ, the size from which it counts towards F, and the size
    up to which it does. Each is NaN where its E, plain or damped, is singular.
    """

    def __init__(
        self,
        contrasts: Contrasts,
        formula: Formula,
        estimate: np.ndarray,
        kept: np.ndarray,
        units: Units,
    ) -> None:
        self.kept, self.observed = kept, estimate[:, None]
        self._contrasts, self._formula, self._units = contrasts, formula, units
        self._available = ~np.isnan(estimate[:, 0])
        runs = np.flatnonzero(self._available)
        whitened = Whitened.of(contrasts.take(runs), kept[runs], units)
        self._n_terms, self._skewness = len(whitened.terms), whitened.skewness
        # Where an effect was cut to MAX_EFFECT, every Φ is too large by the same factor.
        cut = (np.abs(whitened.effect) == MAX_EFFECT).any(axis=0)
        self._factor = np.ones_like(estimate)
        when_cut = formula(whitened.observed, whitened.rank)[:, :1]
        self._factor[runs[cut]] = estimate[runs[cut]] / when_cut[cut]
        # Without damping, one factorisation gives both the plain Φ and the parabola.
        damped = whitened.damping.any(axis=-1)
        groups = np.flatnonzero(damped), np.flatnonzero(~damped)
        self._groups = [(runs[group], whitened.take(group)) for group in groups if len(group)]

    def value(self, state: np.ndarray, _: Formula) -> np.ndarray:
        return state[:, 0]

    def resampler(self, _: Units) -> Resampler:
        return Resampler(self._n_terms, 3, self._fill)

    def _fill(self, counts: np.ndarray, state: np.ndarray) -> None:
        changes = counts.view(np.int8) - 1
        state[~self._available] = np.nan
        for runs, whitened in self._groups:
            plain, damped = whitened.moments(changes)
            scaled, damped_pivot = self._phis(whitened, damped, plain, whitened.scales)
            values, pivot = scaled[1], damped_pivot
            if damped is not plain:
                (values,), pivot = self._phis(whitened, plain, plain, whitened.scales[1:2])
            rising, falling = _roots(scaled, self._formula(whitened.observed, whitened.rank))
            values *= self._factor[runs]

            doubtful = ~(pivot > whitened.least_pivot[:, None])
            if doubtful.any():
                rows, columns = doubtful.any(axis=1), doubtful.any(axis=0)
                exact = self._exact(runs[rows], counts[columns])
                values[doubtful] = exact[doubtful[rows][:, columns]]
                singular = ~(damped_pivot > SINGULAR_PIVOT)
                rising[singular] = falling[singular] = np.nan
            state[runs, 0], state[runs, 1], state[runs, 2] = values, rising, falling

    def _phis(
        self, whitened: Whitened, error: np.ndarray, noise: np.ndarray, scales: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Φ*(λ) at each scale, and the least pivot of E*."""
        matrix, pivot = whitened.factored(error, noise)
        ratios = whitened.ratios(matrix, scales)
        return [self._formula(ratio, whitened.rank) for ratio in ratios], pivot

    def _exact(self, runs: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The plain Φ of some runs from their data as they are, as for any other method."""
        contrasts = self._contrasts.take(runs)
        sums = weighted_sums(self._unit_terms[:, runs], counts)
        return self._formula(contrasts.ratio(sums[1:], sums[0]), contrasts.rank[:, None])

    @cached_property
    def _unit_terms(self) -> np.ndarray:
        return self._units.sum(np.concatenate([self.kept[None], self._contrasts.terms()]))

    def limits(self, state: np.ndarray, tail: float, widening: np.ndarray) -> np.ndarray:
        """(R, 3) the lower limit, the debiased Φ and the upper limit. Sorts the state's roots.

        Shifting the effect leaves its noise as it is, whereas an effect that few units carry
        grows noisier with its size, and so does a Φ whose E few units carry. So each side is
        stretched by 1 + γz/2, where γ is the skewness of those units' influence, as well as by
        the (R,) `widening`. The upper limit is stretched on the log scale, and so is 1 only if
        the test accepts no effect at all.
        """
        shares = (tail, 0.5, 1 - tail)
        small, middle, large = np.array([_crossings(run[1], run[2], shares) for run in state]).T
        skewness = np.zeros((2, len(state)))
        skewness[:, self._available] = self._skewness
        stretch = widening * (1 - special.ndtri(tail) / 2 * np.clip(skewness, 0, 1))
        up, down = np.maximum(stretch - CHANCE_STRETCH, 1)
        sizes = [
            middle + (large - middle) * up,
            middle,
            middle * np.fmin(small / middle, 1) ** down,
        ]
        return self._factor / (1 + np.square(np.column_stack(sizes)))


def _roots(scaled: list[np.ndarray], observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (R, B) larger and smaller size at which each resample's parabola is the observed 1/Φ.

    `scaled` is Φ*(λ) at three λ, and `observed` (R, 2) Φ(λ) at the last two. A parabola that stays
    above gets its vertex for both, and so counts at every size.
    """
    near, far = np.sqrt(np.maximum(1 / observed.T[..., None] - 1, 0))
    near = np.maximum(near, LEAST_SIZE)
    far = np.maximum(far, near + LEAST_SIZE)
    start, middle, end = (1 / each for each in scaled)
    slope = (middle - start) * (1 / near)
    curvature = ((end - start) * (1 / far) - slope) * (1 / (far - near))
    curvature.clip(LEAST_CURVATURE, np.inf, out=curvature)
    vertex = (near - slope / curvature) * 0.5
    reach = np.square(vertex) - (start - 1 / observed[:, :1]) / curvature
    np.sqrt(reach.clip(0, np.inf, out=reach), out=reach)
    return (vertex + reach).clip(0, np.inf), vertex - reach


def _crossings(rising: np.ndarray, falling: np.ndarray, shares: tuple[float, ...]) -> list[float]:
    """The size at which F reaches each share, from one run's larger and smaller roots.

    Where F is not monotone, this is the total length of the sizes at which F is below the share,
    which moves with the data and never jumps between crossings. It is 0 if F starts at the share.
    """
    rising.sort()
    n_valid = int(rising.searchsorted(np.nan))
    falling = np.sort(falling.compress(falling > 0))
    at_once = len(falling) + int(rising.searchsorted(0, "right"))
    sizes = []
    for share in shares:
        needed = min(max(round(share * (n_valid + 1)), 1), n_valid)
        size = rising[needed - 1]
        if at_once >= needed:
            size = 0.0
        elif len(falling):
            # Between two rises, F is at the share until one resample too many has fallen.
            ends = rising[needed - len(falling) - 1 : needed]
            size -= (np.minimum(falling, ends[1:]) - ends[:-1]).clip(0, np.inf).sum()
        sizes.append(size)
    return sizes
