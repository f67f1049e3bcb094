"""The references that the engine is timed against, and synthetic cubes to time it on."""

import logging

import numpy as np
from rpx_benchmark import phi as calculator

import rpx_xr as rx
from benchmarks.timing import best_time

logging.getLogger("rpx_benchmark").setLevel(logging.ERROR)


def synthetic_cube(n_models, n_scenes=100, n_phases=3, n_metrics=4, rng=0, **options):
    """The cube of `rx.simulate`. Only one model goes through `from_records`, for its labels."""
    sizes = {"n_scenes": n_scenes, "n_phases": n_phases, "n_metrics": n_metrics}
    records = rx.simulate(n_models=n_models, **sizes, rng=rng, **options)
    metrics = list(records.select_dtypes(float).columns.drop("true_phi"))
    bounds = {name: (-8, 8) for name in metrics if name.startswith("metric")}
    n_rows = n_scenes * n_phases
    first = rx.from_records(records[:n_rows], metrics=metrics, bounds=bounds or None)
    cube = first.drop_attrs().reindex(model=list(records["model"][::n_rows]))
    return cube.copy(data=np.ascontiguousarray(records[metrics]).reshape(cube.shape))


def runs_of(cube):
    """(R, N, P, K) values of a cube with one task."""
    return cube.squeeze("task").transpose("model", "scene", "phase", "metric").values


def calculator_seconds(run, n_resamples=500):
    """Seconds a resample for `bootstrap_phi_oneway`."""
    z = calculator.standardise(run)
    return best_time(lambda: calculator.bootstrap_phi_oneway(z, n_boot=n_resamples)) / n_resamples


def floor_seconds(n_runs, n_scenes, n_phases, n_metrics, n_resamples):
    """Seconds a resample for the product of counts and scene sums alone, on every core."""
    n_terms = n_phases * n_metrics + n_metrics * (n_metrics + 1) // 2 + n_phases
    generator = np.random.default_rng(0)
    terms = generator.normal(size=(n_scenes, n_runs * n_terms))
    counts = generator.poisson(size=(n_resamples, n_scenes)).astype(float)
    sums = counts @ terms
    return best_time(lambda: np.matmul(counts, terms, out=sums), 5) / (n_runs * n_resamples)
