"""`bootstrap` and `summarize` beside the calculator, scipy and the bare matrix product."""

import sys
import time

import dask
import numpy as np

import rpx_xr as rx
from benchmarks import peers
from benchmarks.timing import best_time, print_table

N_RESAMPLES = 10_000
# Runs, scenes, phases and metrics.
SHAPES = [
    (65, 20, 3, 4),
    (65, 33, 3, 6),
    (65, 500, 3, 4),
    (20, 5000, 3, 4),
    (65, 100, 2, 1),
    (65, 100, 2, 12),
    (65, 100, 3, 12),
    (65, 100, 5, 3),
    (65, 100, 8, 1),
    (65, 100, 8, 4),
    (20, 100, 8, 12),
    (8, 5000, 8, 12),
    (1000, 100, 3, 4),
]


def our_seconds(cube, repeats=3, **options):
    """Seconds for one resample of one run."""
    n_runs = int(cube.notnull().any(["scene", "phase", "metric"]).sum())
    time.sleep(0.3)  # BLAS threads that a peer has used spin for a moment on the cores
    seconds = best_time(lambda: rx.bootstrap(cube, n_resamples=N_RESAMPLES, **options), repeats)
    return seconds / (n_runs * N_RESAMPLES)


def headline():
    for n_runs in (65, 1):
        cube = peers.synthetic_cube(n_runs)
        ours, run = our_seconds(cube, 15), peers.runs_of(cube)[0]
        yield (
            f"{n_runs} × 100 scenes",
            f"{ours * 1e9:,.0f} ns",
            f"{peers.calculator_seconds(run, 2000) / ours:,.0f}×",
            f"{peers.scipy_seconds(run) / ours:,.0f}×",
            f"{ours / peers.floor_seconds(n_runs, *run.shape, N_RESAMPLES):.1f}×",
        )


def ragged_cube():
    shapes = {"a": (100, 3, 4), "b": (80, 3, 6), "c": (100, 2, 3), "d": (60, 3, 3)}
    cubes = [
        peers.synthetic_cube(16, *shape).assign_coords(task=[task])
        for task, shape in shapes.items()
    ]
    cube = rx.combine([cube.drop_attrs() for cube in cubes])
    return cube.where(np.random.default_rng(0).random(cube.shape) > 0.005), cubes


def other_jobs():
    def row(name, cube, whole=None, **options):
        peer = np.mean(
            [peers.calculator_seconds(peers.runs_of(c)[0], 100) for c in whole or [cube]]
        )
        ours = our_seconds(cube, **options)
        floor = np.mean(
            [peers.floor_seconds(*peers.runs_of(c).shape, 1000) for c in whole or [cube]]
        )
        return name, f"{ours * 1e9:,.0f} ns", f"{peer / ours:,.0f}×", f"{ours / floor:.1f}×"

    for shape in SHAPES:
        yield row(" × ".join(f"{size:,}" for size in shape), peers.synthetic_cube(*shape))
    yield row("4 ragged tasks, dropped scenes", *ragged_cube())
    cube = peers.synthetic_cube(65, n_clusters=20, tiers=True)
    for by in ("cluster", "tier"):
        yield row(f"by {by}", cube, by=by)
    for method in ("percentile", "basic", "bca"):
        yield row(method, cube, method=method, by="scene")


def summaries():
    def loop(runs):
        for run in runs:
            z = peers.calculator.standardise(run)
            peers.calculator.compute_phi_oneway(z)
            peers.calculator.compute_phi_per_transition(z)

    for n_runs in (1, 65, 10_000):
        cube = peers.synthetic_cube(n_runs)
        ours = best_time(lambda cube=cube: rx.summarize(cube), 5)
        sample = peers.runs_of(cube)[:500]
        peer = best_time(lambda sample=sample: loop(sample)) / len(sample) * n_runs
        yield f"{n_runs:,}", f"{ours * 1e3:,.1f} ms", f"{peer / ours:.2g}×"


def scaling():
    from distributed import Client, LocalCluster

    cube = peers.synthetic_cube(1000)
    times = {}
    for n in (1, 2):
        with dask.config.set(num_workers=n):
            times["threads", n] = our_seconds(cube)
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=n, **options) as cluster, Client(cluster):
            times["LocalCluster", n] = our_seconds(cube)
    for kind in ("threads", "LocalCluster"):
        one, two = times[kind, 1], times[kind, 2]
        yield kind, f"{one * 1e9:.0f} ns", f"{two * 1e9:.0f} ns", f"{one / two:.2f}×"


VERSUS = ["a resample", "faster than the calculator"]
TABLES = {
    headline: ["runs", *VERSUS, "faster than scipy", "slower than the floor"],
    other_jobs: ["runs × scenes × phases × metrics", *VERSUS, "slower than the floor"],
    summaries: ["`summarize`, runs", "time", "faster than the calculator"],
    scaling: ["1,000 runs on", "1 worker", "2 workers", "speed-up"],
}

if __name__ == "__main__":
    for rows, header in TABLES.items():
        if rows.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(header, rows())
