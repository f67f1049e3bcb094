"""The paired effect between two phases, for thousands of pairs at once.

With the mean d and the error matrix E of N scenes' changes from phase a to phase b, Hotelling's
T² = N(N − 1)·dᵀE⁻¹d. Φ's ratio is then the single number 1 + T²/(N − 1).

Axes: I pairs of phases, and the rest as in `runs.py`.
"""

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import Contrasts
from rpx_xr.kernels.runs import TOP_EXPONENT, VALUE_ROUNDING, ScaledRuns

# An E that keeps less than this share of its phases' squares has lost 5 of its 16 digits in the
# subtraction. It is then computed scene by scene.
CANCELLED = 1e-5
# Pairs go a block at a time, which holds an array to about this many values (4 MB).
BLOCK_VALUES = 2**19


def pair_ratios(
    runs: ScaledRuns, pairs: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(I, R) each, for (I, 2) pairs of phases: the ratio, and how many metrics change.

    The ratio is NaN for runs that are not in the (R,) mask `wanted`.
    """
    ratio = _ratios_from_phase_products(runs, pairs)
    n_changing = np.tile(runs.varies.sum(axis=0), (len(pairs), 1))

    # What those could not give is computed from each scene's change, as any paired Φ is.
    unsettled = np.argwhere(np.isnan(ratio) & wanted)
    _, n_metrics, _, n_scenes = runs.values.shape
    step = max(1, BLOCK_VALUES // (n_metrics * n_scenes))
    for first in range(0, len(unsettled), step):
        pair, run = unsettled[first : first + step].T
        two_phases = runs.phase_pairs(pairs[pair], run)
        changes = Contrasts.paired(two_phases)
        ratio[pair, run] = changes.estimate(two_phases.n)[0]
        n_changing[pair, run] = changes.used.sum(axis=0)
    return np.where(wanted, ratio, np.nan), n_changing


def _ratios_from_phase_products(runs: ScaledRuns, pairs: np.ndarray) -> np.ndarray:
    """(I, R) the ratios, from one pass over the scenes; NaN where too many digits cancel.

    With S_ab = Σ x_a·x_bᵀ over the scenes, and c = Σ (x_b − x_a),

        E = S_aa + S_bb − S_ab − S_ba − ccᵀ/N

    That makes `transitions` 28 times as fast as taking each pair's changes, on 20 runs × 5,000
    scenes × 76 phases × 2 metrics (0.4 s against 11 s).
    """
    phases, places = np.unique(pairs, return_inverse=True)
    n_metrics, n_runs, n_scenes = runs.values.shape[1:]
    deviations = runs.centred.deviations[phases]
    deviations[:, ~runs.varies] = 0
    columns = deviations.reshape(-1, n_runs, n_scenes).swapaxes(0, 1)
    products = (columns @ columns.swapaxes(1, 2)).reshape(n_runs, *[len(phases), n_metrics] * 2)
    products = products.transpose(1, 3, 2, 4, 0)  # (phase, phase, K, K, R)
    sums, medians = deviations.sum(axis=-1), runs.centred.median[phases] * runs.varies
    # A change may be nothing but the rounding of the largest values, which then counts as
    # cancelled.
    rounding_squares = (VALUE_ROUNDING * 2.0**TOP_EXPONENT) ** 2 * runs.n

    ratio = np.empty((len(pairs), n_runs))
    step = max(1, BLOCK_VALUES // products[0, 0].size)
    for first in range(0, len(pairs), step):
        a, b = places[first : first + step].T
        within_phases = products[a, a] + products[b, b]
        change = sums[b] - sums[a]
        centring = change[:, None] * change[:, :, None] / runs.n
        error = within_phases - products[a, b] - products[b, a] - centring
        effect = (medians[b] - medians[a] + change / runs.n) * np.sqrt(runs.n)

        matrix = np.moveaxis(np.concatenate([error, effect[:, :, None]], axis=2), 0, 2).copy()
        squares = np.einsum("ikkr->kir", within_phases) + rounding_squares
        for metric, run in zip(*np.nonzero(~runs.varies), strict=True):
            matrix[metric, metric, :, run] = squares[metric, :, run] = 1  # it is left out
        keeps_digits = (linalg.factor(matrix) > CANCELLED * squares).all(axis=0)
        whitened_effect = matrix[:, -1]
        ratio[first : first + step] = np.where(
            keeps_digits, 1 + (whitened_effect**2).sum(axis=0), np.nan
        )
    return ratio
