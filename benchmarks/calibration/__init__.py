"""Do the intervals cover, and do the tests keep their level?

Each module is a study: `python -m benchmarks.calibration.NAME`. Here is what they share.
"""

import itertools
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.peers import synthetic_cube

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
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


def as_cube(values, clusters=None, **of_metric):
    """From (trials, models, [seeds,] scenes, phases) scores of a metric `x`; higher is better."""
    coords = {name: ("metric", [value]) for name, value in ({"direction": 1.0} | of_metric).items()}
    coords["metric"] = ["x"]
    coords["phase"] = ["clean", *(f"p{number}" for number in range(1, values.shape[-1]))]
    if clusters is not None:
        coords["scene_cluster"] = ("scene", clusters.astype(str))
    dims = ("trial", "model", *["seed"] * (values.ndim == 5), "scene", "phase", "metric")
    return xr.DataArray(values[..., None], coords, dims)


def covers(means, name, truth):
    """Whether the limits of one of the variables of `means` hold the truth."""
    return (means[f"{name}_low"] <= truth) & (means[f"{name}_high"] >= truth)
