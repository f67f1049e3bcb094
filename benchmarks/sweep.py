"""`bootstrap` beside the calculator and the bare matrix product.

The data are synthetic. Name the tables to print, or none for all: `shapes summaries scaling`.
"""

import sys
import time
from functools import partial

import dask
import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks import peers
from benchmarks.timing import best_time, print_table

N_RESAMPLES = 10_000
# Runs, scenes, phases and metrics, and what differs from normal errors and the default options.
JOBS = [
    ((65, 100, 3, 4), ""),
    ((65, 100, 3, 4), "an extreme scene in each run"),
    ((65, 100, 3, 4), "dropped scenes"),
    ((65, 100, 3, 4), "by cluster"),
    ((65, 100, 3, 4), "percentile"),
    ((1, 100, 3, 4), ""),
    ((65, 20, 3, 4), ""),
    ((65, 100, 2, 1), ""),
    ((30, 500, 5, 3), ""),
    ((20, 100, 8, 12), ""),
    ((20, 200, 76, 1), ""),
    ((10, 5000, 3, 4), ""),
]


def cube_of(shape, variant=""):
    n_runs, n_scenes, n_phases, n_metrics = shape
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape) + rng.normal(size=(n_runs, n_scenes, 1, n_metrics))
    values += 0.3 * rng.normal(size=(n_runs, 1, n_phases, n_metrics))
    coords = {"best": ("metric", [8.0] * n_metrics), "worst": ("metric", [-8.0] * n_metrics)}
    if variant == "an extreme scene in each run":
        values[np.arange(n_runs), rng.integers(n_scenes, size=n_runs), 0, 0] = 40
    if variant == "dropped scenes":
        values[rng.random(shape) < 0.005] = np.nan
    if variant == "by cluster":
        coords["scene_cluster"] = ("scene", [f"site-{scene // 5}" for scene in range(n_scenes)])
    return xr.DataArray(values, coords, ("model", "scene", "phase", "metric"))


def seconds(shape, variant=""):
    """For one resample of one run."""
    method = "percentile" if variant == "percentile" else "inversion"
    call = partial(rx.bootstrap, cube_of(shape, variant), n_resamples=N_RESAMPLES, method=method)
    time.sleep(0.3)  # BLAS threads that a peer has used spin for a moment on the cores
    return best_time(call, 6) / (shape[0] * N_RESAMPLES)


def shapes():
    for shape, variant in JOBS:
        ours = seconds(shape, variant)
        calculator = peers.calculator_seconds(cube_of(shape).values[0], 300)
        product = peers.floor_seconds(*shape, 2000)
        name = ", ".join(filter(None, [" × ".join(f"{size:,}" for size in shape), variant]))
        ratios = f"{calculator / ours:,.0f}×", f"{ours / product:.1f}×"
        yield name, f"{ours * 1e9:,.0f} ns", *ratios


def summaries():
    def loop(runs):
        for run in runs:
            z = peers.calculator.standardise(run)
            peers.calculator.compute_phi_oneway(z)
            peers.calculator.compute_phi_per_transition(z)

    for n_runs in (1, 65, 10_000):
        sample = cube_of((min(n_runs, 500), 100, 3, 4)).values
        calculator = best_time(partial(loop, sample)) / len(sample) * n_runs
        ours = best_time(partial(rx.summarize, cube_of((n_runs, 100, 3, 4))))
        yield f"{n_runs:,}", f"{ours * 1e3:,.1f} ms", f"{calculator / ours:.2g}×"


def scaling():
    from distributed import Client, LocalCluster

    shape = (1000, 100, 3, 4)
    with dask.config.set(num_workers=1):
        alone = seconds(shape)
    threads = seconds(shape)
    with LocalCluster(host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        processes = seconds(shape)
    for name, each in {
        "one thread": alone,
        "threads": threads,
        "`LocalCluster`": processes,
    }.items():
        yield name, f"{each * 1e9:,.0f} ns", f"{each / threads:.2f}×"


TABLES = {
    shapes: [
        "runs × scenes × phases × metrics",
        "a resample",
        "faster than the calculator",
        "time of the bare product",
    ],
    summaries: ["`summarize`, runs", "time", "faster than the calculator"],
    scaling: ["1,000 runs on", "a resample", "time of threads"],
}

if __name__ == "__main__":
    for rows, header in TABLES.items():
        if rows.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(header, rows())
