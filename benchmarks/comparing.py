"""`compare` beside `bootstrap`, and `permutation_test` beside scipy's."""

from functools import partial

import numpy as np
from scipy import stats

import rpx_xr as rx
from benchmarks import peers
from benchmarks.timing import best_time, print_table

N_MODELS, N_RESAMPLES = 65, 10_000


def paired_lambda(*phases, axis):
    """Wilks' Λ within scenes, from each phase's (..., K, N) values."""
    x = np.stack(phases, axis=-2)
    changes = x - x.mean(axis=-2, keepdims=True)
    means = changes.mean(axis=-1)
    flat = changes.reshape(*changes.shape[:-2], -1)
    total = flat @ flat.mT
    return np.linalg.det(total - x.shape[-1] * means @ means.mT) / np.linalg.det(total)


def scipy_permutation_seconds(runs):
    """Seconds for a loop over (R, N, P, K) runs, from the first at scipy's best batch size.

    scipy shuffles cell numbers, which then pick each cell's metrics.
    """
    n_runs, n_scenes, n_phases, n_metrics = runs.shape
    cells = runs.transpose(0, 3, 2, 1).reshape(n_runs, n_metrics, -1)
    numbers = np.arange(n_phases * n_scenes).reshape(n_phases, n_scenes)
    n_timed = 1000

    def shuffle(run, batch):
        def statistic(*picks, axis):
            return paired_lambda(*(np.moveaxis(run[:, at], 0, -2) for at in picks), axis=axis)

        options = {"permutation_type": "samples", "alternative": "less", "vectorized": True}
        stats.permutation_test(numbers, statistic, n_resamples=n_timed, batch=batch, **options)

    one = min(best_time(partial(shuffle, cells[0], batch)) for batch in (50, 200, 1000))
    return one * n_runs * N_RESAMPLES / n_timed


def rows():
    cube = peers.synthetic_cube(N_MODELS)

    def seconds(analysis, **options):
        return best_time(partial(analysis, cube, n_resamples=N_RESAMPLES, **options), 9)

    intervals = seconds(rx.bootstrap)
    for statistic in ("j_min", "phi"):
        ours = seconds(rx.compare, statistic=statistic)
        yield f"`compare`, `{statistic}`", f"{ours:.2f} s", f"{ours / intervals:.1f}× `bootstrap`"
    ours = seconds(rx.permutation_test)
    theirs = scipy_permutation_seconds(peers.runs_of(cube))
    yield "`permutation_test`", f"{ours:.2f} s", f"{theirs / ours:.0f}× faster than scipy"


if __name__ == "__main__":
    print_table([f"{N_MODELS} models, {N_RESAMPLES:,} resamples", "time", "ratio"], rows())
