"""The paired effect between two phases, for thousands of pairs at once."""

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import Contrasts
from rpx_xr.kernels.runs import CONSTANT, TOP_EXPONENT, ScaledRuns
from rpx_xr.kernels.sums import total

# A change that keeps less than this share of its phases' squares has lost too many digits.
CANCELLED = 1e-5
BLOCK = 2**19


def pair_ratios(
    runs: ScaledRuns, pairs: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(I, R) each, for (I, 2) pairs of phases: 1 + T²/(N − 1), and the metrics that change.

    The products of each pair's changes follow from those of the phases, so the scenes are gone
    over once. Where that cancels, the pair's changes are taken scene by scene. ScaledRuns that are not
    in the (R,) mask `wanted` are NaN.
    """
    phases, places = np.unique(pairs, return_inverse=True)
    n_metrics, n_runs, n_scenes = runs.values.shape[1:]
    deviations = runs.centred.deviations[phases]
    deviations[:, ~runs.varies] = 0
    columns = deviations.reshape(-1, n_runs, n_scenes).swapaxes(0, 1)
    products = (columns @ columns.swapaxes(1, 2)).reshape(n_runs, *[len(phases), n_metrics] * 2)
    products = products.transpose(1, 3, 2, 4, 0)
    sums, medians = total(deviations), runs.centred.median[phases] * runs.varies

    ratio = np.empty((len(pairs), n_runs))
    step = max(1, BLOCK // products[0, 0].size)
    for first in range(0, len(pairs), step):
        a, b = places[first : first + step].T
        own = products[a, a] + products[b, b]
        change = sums[b] - sums[a]
        error = (
            own - products[a, b] - products[b, a] - change[:, None] * change[:, :, None] / runs.n
        )
        effect = (medians[b] - medians[a] + change / runs.n) * np.sqrt(runs.n)
        matrix = np.moveaxis(np.concatenate([error, effect[:, :, None]], axis=2), 0, 2).copy()
        squares = np.einsum("ikkr->kir", own) + (CONSTANT * 2.0**TOP_EXPONENT) ** 2 * runs.n
        for metric, run in zip(*np.nonzero(~runs.varies), strict=True):
            matrix[metric, metric, :, run] = squares[metric, :, run] = 1
        sound = (linalg.factor(matrix) > CANCELLED * squares).all(axis=0)
        ratio[first : first + step] = np.where(sound, 1 + (matrix[:, -1] ** 2).sum(axis=0), np.nan)

    n_changing = np.tile(runs.varies.sum(axis=0), (len(pairs), 1))
    doubtful = np.argwhere(np.isnan(ratio) & wanted)
    step = max(1, BLOCK // (n_metrics * n_scenes))
    for first in range(0, len(doubtful), step):
        pair, run = doubtful[first : first + step].T
        two = runs.phase_pairs(pairs[pair], run)
        changes = Contrasts.paired(two)
        ratio[pair, run], n_changing[pair, run] = changes.estimate(two.n)[0], changes.used.sum(0)
    return np.where(wanted, ratio, np.nan), n_changing
