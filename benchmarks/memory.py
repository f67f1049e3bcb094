"""Peak memory of large jobs, each in a process of its own, beside one that only makes the cube."""

import sys

from benchmarks.timing import print_table, run_process

JOB = """
import numpy as np, xarray as xr, rpx_xr as rx
values = np.random.default_rng(0).random(({runs}, {scenes}, 3, 4))
windows = {{"best": ("metric", np.ones(4)), "worst": ("metric", np.zeros(4))}}
cube = xr.DataArray(values, windows, ("model", "scene", "phase", "metric"))
analysis = rx.{analysis}
"""
# The analysis, its runs, scenes and resamples.
JOBS = [
    ("bootstrap", 1000, 100, 50_000),
    ("bootstrap", 10_000, 100, 50_000),
    ("bootstrap", 1, 100, 1_000_000),
    ("bootstrap", 1, 100_000, 2000),
    ("compare", 500, 100, 10_000),
    ("permutation_test", 1000, 100, 10_000),
]


def rows():
    for analysis, runs, scenes, n_resamples in JOBS:
        setup = JOB.format(analysis=analysis, runs=runs, scenes=scenes)
        idle = run_process([sys.executable, "-c", setup])
        busy = run_process([sys.executable, "-c", f"{setup}analysis(cube, {n_resamples=})"])
        sizes = (f"{size:,}" for size in (runs, scenes, n_resamples))
        memory = f"{busy.megabytes:.0f} MB", f"{busy.megabytes / idle.megabytes:.1f}×"
        yield f"`{analysis}`", *sizes, f"{busy.seconds:.1f} s", *memory


if __name__ == "__main__":
    sizes = ["runs", "scenes", "resamples"]
    print_table(["analysis", *sizes, "time", "peak", "of imports and cube alone"], rows())
