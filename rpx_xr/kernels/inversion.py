"""The interval for Φ by test inversion (Carpenter, 1999, J. R. Statist. Soc. B 61, 159–172).

The estimate is biased low and resampling doubles the bias, so percentiles miss. This interval asks
instead which sizes of the effect could have given the estimate. M is the contrasts of the phase
means, E the error matrix, and a star marks a resample.

1. Scale the effect by λ and add a resample's noise: Φ*(λ) is the Φ of λM + M* − M and E*.
2. F(λ) is the share of resamples whose Φ*(λ) is at most the estimate.
3. The limits are the Φ of λM and E where F reaches α/2 and 1 − α/2. The debiased estimate is
   where it reaches ½.

Effects are measured by their *size*, √(1/Φ − 1), which is 0 for none. A resample's 1/Φ*(λ) is a
parabola in the size of the scaled effect: exactly where s = 1, and otherwise to within the Monte
Carlo error. So no search over λ is needed. Three values of λ give the parabola, and the resample
counts towards F at the sizes outside its two roots (`_roots`, `_crossings`).

Two steps are our own. E* is taken under damped counts (`whitened.py`), since a resample that lacked
an extreme scene would have a huge noise and a tiny E*, and so look affected at any λ. And the
limits are stretched for few units and for skewness (`_stretch`).

Several shortcuts skip work that ordinary data do not need: a second factorisation where no unit is
damped, the eigenvalues of a low leverage, the sums of constant terms, masks and scales that would
change nothing, and the factorisation of a ratio of order 1 or 2. None gains 1.5 times by
itself. Together they make the sweep 1.5 times as fast: 0.13 s against 0.19 s for 10,000 resamples
of 65 runs × 100 scenes × 3 phases × 4 metrics.
"""

from functools import cached_property

import numpy as np
from scipy import special

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.linalg import weighted_sums
from rpx_xr.kernels.phi import Contrasts, Formula
from rpx_xr.kernels.terms import Resampler
from rpx_xr.kernels.whitened import MAX_EFFECT, Whitened

# A smaller size is rounding error: it is a Φ within 1e-12 of 1.
LEAST_SIZE = 1e-6
# The data's own parabola, 1 + size², has the curvature 1. A resample's is held above this, so that
# rounding cannot turn it over.
LEAST_CURVATURE = 1e-3
# A damped E* that keeps less of E than this, in some direction, counts as singular. Single
# precision leaves such a pivot about three digits.
SINGULAR_PIVOT = 1e-4
# Normal data need no stretch, yet 100 scenes of them ask for about this much by chance.
CHANCE_STRETCH = 0.05
# The rows of a state.
PLAIN_PHI, LARGER_ROOT, SMALLER_ROOT = range(3)


class Inversion:
    """One Φ of a batch of runs, whose (R, 1) `estimate` is NaN where it is unavailable.

    It stands in for the Φ's terms while they are resampled. A state has three rows for each
    resample: its plain Φ, and the larger and smaller roots of its parabola. The first is NaN where
    the plain E* is singular, and the roots where the damped one is.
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
        is_cut = (np.abs(whitened.effect) == MAX_EFFECT).any(axis=0)
        self._correction_for_cut = np.ones_like(estimate)
        phi_of_cut_effect = formula(whitened.observed, whitened.rank)[:, :1]
        self._correction_for_cut[runs[is_cut]] = estimate[runs[is_cut]] / phi_of_cut_effect[is_cut]

        # Runs without damping go apart, as one factorisation gives their plain Φ and parabola.
        # With one damped run among 65, that is 1.4 times as fast (0.12 s against 0.17 s).
        damped = whitened.damping.any(axis=-1)
        groups = np.flatnonzero(damped), np.flatnonzero(~damped)
        self._groups = [(runs[group], whitened.take(group)) for group in groups if len(group)]

    def value(self, state: np.ndarray, _: Formula) -> np.ndarray:
        """(R, B) the plain Φ of each resample."""
        return state[:, PLAIN_PHI]

    def resampler(self, _: Units) -> Resampler:
        return Resampler(self._n_terms, n_rows=3, fill=self._fill)

    def _fill(self, counts: np.ndarray, state: np.ndarray) -> None:
        """Set the (R, 3, B) state of resamples with these (B, U) counts."""
        count_changes = counts.view(np.int8) - 1
        state[~self._available] = np.nan
        for runs, whitened in self._groups:
            plain, damped = whitened.moments(count_changes)
            at_scales, damped_pivot = self._phis(whitened, damped, plain, whitened.scales)
            larger, smaller = _roots(at_scales, self._formula(whitened.observed, whitened.rank))

            # The plain Φ is at λ = 1, under the plain E*.
            plain_phi, pivot = at_scales[1], damped_pivot
            if damped is not plain:
                (plain_phi,), pivot = self._phis(whitened, plain, plain, whitened.scales[1:2])
            plain_phi *= self._correction_for_cut[runs]

            imprecise = ~(pivot > whitened.least_pivot[:, None])
            if imprecise.any():
                rows, columns = imprecise.any(axis=1), imprecise.any(axis=0)
                precise = self._in_double_precision(runs[rows], counts[columns])
                plain_phi[imprecise] = precise[imprecise[rows][:, columns]]
                singular = ~(damped_pivot > SINGULAR_PIVOT)
                larger[singular] = smaller[singular] = np.nan
            state[runs, PLAIN_PHI] = plain_phi
            state[runs, LARGER_ROOT] = larger
            state[runs, SMALLER_ROOT] = smaller

    def _phis(
        self, whitened: Whitened, error: np.ndarray, noise: np.ndarray, scales: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Φ*(λ) at each scale, and the least pivot of E*."""
        matrix, pivot = whitened.factored(error, noise)
        ratios = whitened.ratios(matrix, scales)
        return [self._formula(ratio, whitened.rank) for ratio in ratios], pivot

    def _in_double_precision(self, runs: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The plain Φ of some runs from their data as they are, as for any other method."""
        contrasts = self._contrasts.take(runs)
        sums = weighted_sums(self._unit_terms[:, runs], counts)
        return self._formula(contrasts.ratio(sums[1:], sums[0]), contrasts.rank[:, None])

    @cached_property
    def _unit_terms(self) -> np.ndarray:
        return self._units.sum(np.concatenate([self.kept[None], self._contrasts.terms()]))

    def limits(self, state: np.ndarray, tail: float, widening: np.ndarray) -> np.ndarray:
        """(R, 3) the lower limit, the debiased Φ and the upper limit. Sorts the state's roots.

        `tail` is α/2, and `widening` the (R,) factor for few units.
        """
        shares = (tail, 0.5, 1 - tail)
        crossings = [_crossings(run[LARGER_ROOT], run[SMALLER_ROOT], shares) for run in state]
        small, middle, large = np.array(crossings).T
        skewness = np.zeros((2, len(state)))
        skewness[:, self._available] = self._skewness
        up, down = _stretch(skewness, tail, widening)
        # The small size is stretched on the log scale. So it is 0, and the upper limit 1, only if
        # the test accepts no effect at all.
        sizes = [
            middle + (large - middle) * up,
            middle,
            middle * np.fmin(small / middle, 1) ** down,
        ]
        return self._correction_for_cut / (1 + np.square(np.column_stack(sizes)))


def _stretch(skewness: np.ndarray, tail: float, widening: np.ndarray) -> np.ndarray:
    """The factor on a limit's distance from the debiased size: max(w·(1 + γz/2) − 0.05, 1).

    Shifting the effect leaves its noise as it is. But an effect that few units carry grows noisier
    with its size, and so does a Φ whose E few units carry. The skewness γ of the units' influence,
    held within 0 to 1, measures that. z is the normal quantile at 1 − α/2, and w the `widening`.
    """
    z = -special.ndtri(tail)
    return np.maximum(widening * (1 + z / 2 * np.clip(skewness, 0, 1)) - CHANCE_STRETCH, 1)


def _roots(at_scales: list[np.ndarray], observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (R, B) larger and smaller size at which each resample's parabola is the observed 1/Φ.

    `at_scales` is Φ*(λ) at three λ from 0, and `observed` the data's (R, 2) Φ(λ) at the last two.
    With y = 1/Φ* at the sizes 0, x₁ and x₂, Newton's divided differences give the parabola

        y(x) = y₀ + slope·x + curvature·x·(x − x₁)

    One that stays above the observed 1/Φ gets its vertex for both roots, and so always counts.
    """
    x1, x2 = np.sqrt(np.maximum(1 / observed.T[..., None] - 1, 0))
    x1 = np.maximum(x1, LEAST_SIZE)
    x2 = np.maximum(x2, x1 + LEAST_SIZE)
    y0, y1, y2 = (1 / phi for phi in at_scales)
    slope = (y1 - y0) * (1 / x1)
    curvature = ((y2 - y0) * (1 / x2) - slope) * (1 / (x2 - x1))
    curvature.clip(LEAST_CURVATURE, np.inf, out=curvature)

    vertex = (x1 - slope / curvature) * 0.5
    discriminant = np.square(vertex) - (y0 - 1 / observed[:, :1]) / curvature
    half_width = np.sqrt(discriminant.clip(0, np.inf))
    return (vertex + half_width).clip(0, np.inf), vertex - half_width


def _crossings(larger: np.ndarray, smaller: np.ndarray, shares: tuple[float, ...]) -> list[float]:
    """The size at which F reaches each share, from one run's larger and smaller roots.

    A resample counts towards F from its larger root on, so F reaches a share q at the q·(B + 1)-th
    of those. But one whose noise opposes the effect also counts below its smaller root, so F may
    fall before it rises. The size is then the total length over which F is below the share. That
    moves smoothly with the data, where the first or last crossing would jump. It is 0 if F starts
    at the share.
    """
    larger.sort()
    n_valid = int(larger.searchsorted(np.nan))
    smaller = np.sort(smaller.compress(smaller > 0))
    n_counting_at_zero = len(smaller) + int(larger.searchsorted(0, "right"))
    sizes = []
    for share in shares:
        n_needed = min(max(round(share * (n_valid + 1)), 1), n_valid)
        size = larger[n_needed - 1]
        if n_counting_at_zero >= n_needed:
            size = 0.0
        elif len(smaller):
            # Between two rises, F is at the share until one resample too many has stopped counting.
            rises = larger[n_needed - len(smaller) - 1 : n_needed]
            size -= (np.minimum(smaller, rises[1:]) - rises[:-1]).clip(0, np.inf).sum()
        sizes.append(size)
    return sizes
