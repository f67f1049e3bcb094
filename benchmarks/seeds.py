"""Analyses of five seeds, beside those of their average and beside a Multi-Bootstrap in numpy.

All data are synthetic.
"""

from functools import partial

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.timing import best_time, print_table

N_SEEDS, N_RESAMPLES = 5, 2000
# Models, items and phases.
SHAPES = [(10, 1000, 3), (20, 14_042, 3)]


def trained(n_models, n_items, n_phases):
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.5, 0.9, (n_models, 1, 1, n_phases, 1))
    chance = chance + rng.normal(0, 0.02, (n_models, N_SEEDS, 1, 1, 1))
    is_right = rng.random((n_models, N_SEEDS, n_items, n_phases, 1)) < chance
    coords = {"metric": ["correct"], "best": ("metric", [1.0]), "worst": ("metric", [0.0])}
    return xr.DataArray(1.0 * is_right, coords, ("model", "seed", "scene", "phase", "metric"))


def multi_bootstrap(scores, n_resamples):
    """Limits of (models, seeds, items) means and of all their gaps (Sellam and others, 2022)."""
    rng, (n_models, n_seeds, n_items) = np.random.default_rng(0), scores.shape
    means = np.empty((n_resamples, n_models))
    for row in means:
        seeds = rng.integers(n_seeds, size=(n_models, n_seeds))
        by_seed = scores[:, :, rng.integers(n_items, size=n_items)].mean(axis=-1)
        row[:] = np.take_along_axis(by_seed, seeds, axis=1).mean(axis=1)
    gaps = means[:, :, None] - means[:, None]
    return [np.quantile(values, [0.025, 0.975], axis=0) for values in (means, gaps)]


def check(cube):
    return rx.check(cube.isel(model=0), cube.isel(model=1), rng=0)


# Each analysis, and whether the Multi-Bootstrap answers the same question.
JOBS = {
    "`means`": (rx.means, True),
    "`compare` by the mean": (partial(rx.compare, statistic="mean[correct]", rng=0), True),
    "`compare` by `j_min`": (partial(rx.compare, rng=0), False),
    "`bootstrap` of Φ and JEDI": (partial(rx.bootstrap, rng=0), False),
    "`check`": (check, False),
    "`analyze`": (partial(rx.analyze, rng=0), False),
}


def rows():
    for shape in SHAPES:
        cube = trained(*shape)
        average, scores = cube.mean("seed"), cube.mean(["phase", "metric"]).values
        peer = best_time(partial(multi_bootstrap, scores, N_RESAMPLES // 10)) * 10
        for job, (analysis, has_peer) in JOBS.items():
            ours, of_average = (best_time(partial(analysis, each)) for each in (cube, average))
            yield (
                " × ".join(f"{size:,}" for size in shape),
                job,
                f"{ours * 1e3:,.0f} ms",
                f"{ours / of_average:.1f}×",
                f"{peer / ours:.1f}×" if has_peer else "",
            )


if __name__ == "__main__":
    ratios = ["time of the seeds' average", "speed of a Multi-Bootstrap"]
    print_table(["models × items × phases", "job", "time", *ratios], rows())
