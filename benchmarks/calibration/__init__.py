"""Do the intervals cover, and do the tests keep their level?

Each module is a study: `python -m benchmarks.calibration.NAME`. Here is what they share.
"""

import itertools

import numpy as np
import xarray as xr

from benchmarks.peers import synthetic_cube

TRIALS = 2000
ALPHA = 0.05
SEEDS = itertools.count()


def percent(hits):
    return f"{100 * float(np.mean(hits)):.1f}"


def trials(n_scenes, n_trials=TRIALS, **options):
    """A cube in which each model is an independent trial."""
    return synthetic_cube(n_trials, n_scenes, quality_spread=0, rng=next(SEEDS), **options)


def in_batches(analysis, cube, dim, **options):
    """Runs share their draws, so a fresh seed for each batch keeps the trials independent."""
    batches = np.array_split(np.arange(cube.sizes[dim]), 20)
    found = [analysis(cube.isel({dim: at}), rng=next(SEEDS), **options) for at in batches]
    return xr.concat(found, dim, data_vars="all", coords="minimal", compat="override")
