"""`bootstrap` and `summarize` beside the calculator, scipy and the bare matrix product."""

import sys
import time
from functools import partial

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


def least(measures, rounds):
    """Each measure's least result. They take turns, so that a busy spell slows them all."""
    return np.min([[measure() for measure in measures] for _ in range(rounds)], axis=0)


def headline():
    for n_runs in (65, 1):
        cube = peers.synthetic_cube(n_runs)
        run = peers.runs_of(cube)[0]
        measures = [
            partial(our_seconds, cube, 5),
            partial(peers.calculator_seconds, run, 1000),
            partial(peers.scipy_seconds, run),
            partial(peers.floor_seconds, n_runs, *run.shape, N_RESAMPLES),
        ]
        ours, calculator, scipy, floor = least(measures, 10)
        ratios = f"{calculator / ours:,.0f}×", f"{scipy / ours:.0f}×", f"{ours / floor:.1f}×"
        yield f"{n_runs} × 100 scenes", f"{ours * 1e9:,.0f} ns", *ratios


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
        tasks = [peers.runs_of(each) for each in whole or [cube]]
        measures = [
            partial(our_seconds, cube, 2, **options),
            lambda: np.mean([peers.calculator_seconds(runs[0], 100) for runs in tasks]),
            lambda: np.mean([peers.floor_seconds(*runs.shape, 1000) for runs in tasks]),
        ]
        ours, calculator, floor = least(measures, 3)
        return name, f"{ours * 1e9:,.0f} ns", f"{calculator / ours:,.0f}×", f"{ours / floor:.1f}×"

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
        sample = peers.runs_of(cube)[:500]
        calls = partial(rx.summarize, cube), partial(loop, sample)
        ours, peer = least([partial(best_time, call) for call in calls], 5)
        yield f"{n_runs:,}", f"{ours * 1e3:,.1f} ms", f"{peer / len(sample) * n_runs / ours:.2g}×"


def scaling():
    from distributed import Client, LocalCluster

    cube = peers.synthetic_cube(1000)

    def on_threads(n):
        with dask.config.set(num_workers=n):
            return our_seconds(cube)

    def on_cluster(n, settings):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with (
            dask.config.set(settings),
            LocalCluster(n_workers=n, **options) as cluster,
            Client(cluster),
        ):
            return our_seconds(cube)

    # Untrimmed comes first: dask leaves its default in this process's environment.
    untrimmed = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    for name, seconds in {
        "threads": on_threads,
        "`LocalCluster`, memory not trimmed": partial(on_cluster, settings=untrimmed),
        "`LocalCluster`": partial(on_cluster, settings={}),
    }.items():
        one, two = seconds(1), seconds(2)
        yield name, f"{one * 1e9:,.0f} ns", f"{two * 1e9:.0f} ns", f"{one / two:.2f}×"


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
