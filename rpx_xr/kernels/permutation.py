"""The permutation test of the phase effect: shuffle the phases within each scene.

H + E of the paired fit is the same under every shuffle. Once the scenes are whitened by it, a block
of shuffles is one matrix product, and Λ = |I − SᵀS| for the shuffled contrast sums S.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.draws import random_words
from rpx_xr.kernels.phi import Contrasts, combine_phases, helmert, tall

TILE_VALUES = 2**18

# From a range of shuffles to the (P, shuffles, N) phase that each cell is relabelled as.
Shuffles = Callable[[int, int], np.ndarray]


def whitened_cells(paired: Contrasts, kept: np.ndarray) -> np.ndarray:
    """(K, R, P, N) deviations from each scene's mean, scaled so that N·(H + E) is the identity."""
    contrasts = paired.deviations + paired.offset[..., None] * kept
    cells = combine_phases(helmert(len(contrasts) + 1)[1:].T, contrasts)
    n_phases, n_metrics, n_runs, n_scenes = cells.shape
    columns = cells.transpose(1, 0, 3, 2).reshape(n_metrics, -1, n_runs)
    total = np.einsum("icr,jcr->ijr", columns, columns) * kept.sum(axis=-1)
    metric, run = np.nonzero(~paired.used)
    total[metric, metric, run] = 1
    matrix = np.concatenate([total, columns], axis=1)
    linalg.factor(matrix)
    whitened = matrix[:, n_metrics:].reshape(n_metrics, n_phases, n_scenes, n_runs)
    return np.ascontiguousarray(whitened.transpose(0, 3, 1, 2))


def random_shuffles(seed: int, n_phases: int, n_scenes: int) -> Shuffles:
    def shuffles(start: int, stop: int) -> np.ndarray:
        keys = random_words(seed, start, stop, n_phases * n_scenes).reshape(-1, n_phases, n_scenes)
        keys = keys.swapaxes(0, 1)
        return (keys[:, None] > keys).sum(axis=1, dtype=np.uint16)

    return shuffles


def n_distinct(n_phases: int, n_scenes: int, limit: int) -> int | None:
    """How many shuffles differ, or None if more than `limit`.

    Relabelling every scene alike changes nothing, so the first scene stays as it is.
    """
    if (n_scenes - 1) * math.lgamma(n_phases + 1) > math.log(limit) + 1:
        return None
    total = math.factorial(n_phases) ** (n_scenes - 1)
    return total if total <= limit else None


def all_shuffles(n_phases: int, n_scenes: int) -> Shuffles:
    orders = np.array(list(itertools.permutations(range(n_phases)))).T
    place_values = orders.shape[1] ** np.arange(n_scenes)
    return lambda start, stop: orders[
        :, np.arange(start, stop)[:, None] // place_values % orders.shape[1]
    ]


def count_hits(cells: np.ndarray, shuffles: Shuffles, n_shuffles: int) -> np.ndarray:
    """(R,) how many shuffles give `whitened_cells` a Λ at most the observed one."""
    n_metrics, n_runs, n_phases, n_scenes = cells.shape
    flat, basis = cells.reshape(n_metrics * n_runs, -1), helmert(n_phases)[1:]

    def wilks(labels: np.ndarray) -> np.ndarray:
        weights = basis.take(labels.swapaxes(0, 1), axis=1).reshape(-1, flat.shape[1])
        sums = tall((flat @ weights.T).reshape(n_metrics, n_runs, len(basis), -1).swapaxes(1, 2))
        return linalg.determinant(linalg.add_identity(-linalg.gram(sums, sums)), floor=0)

    unshuffled = np.broadcast_to(np.arange(n_phases)[:, None, None], (n_phases, 1, n_scenes))
    # Shuffles that tie with the data must count, whichever way they round.
    observed = wilks(unshuffled) * (1 + 1e-10) + 1e-14
    step = max(16, TILE_VALUES // (n_phases * max(flat.shape)))
    hits = np.zeros(n_runs, dtype=int)
    for start in range(0, n_shuffles, step):
        hits += (wilks(shuffles(start, min(start + step, n_shuffles))) <= observed).sum(axis=1)
    return hits
