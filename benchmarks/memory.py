"""Time and peak memory of large jobs on synthetic data, beside the size of their cells.

Each job has a process of its own. Memory is what it needs beyond the imports and the cube.
"""

import math
import sys

from benchmarks.timing import print_table, run_process

JOB = """
import numpy as np, xarray as xr, rpx_xr as rx
values = np.random.default_rng(0).random({shape})
windows = {{"best": ("metric", np.ones({shape}[-1])), "worst": ("metric", np.zeros({shape}[-1]))}}
cube = xr.DataArray(values, windows, ("model", "task", "scene", "phase", "metric"))
analysis = rx.{analysis}
"""
# The analysis; its models, tasks, scenes, phases and metrics; and its resamples.
JOBS = [
    ("bootstrap", (1000, 1, 100, 3, 4), 50_000),
    ("bootstrap", (1, 1, 100, 3, 4), 1_000_000),
    ("bootstrap", (1, 1, 100_000, 3, 4), 2000),
    ("bootstrap", (4, 1, 50_000, 76, 1), 2000),
    ("bootstrap", (100, 1, 14_000, 3, 1), 2000),
    ("bootstrap", (100, 57, 250, 3, 1), 2000),
    ("bootstrap", (10, 1, 100, 1000, 2), 2000),
    ("compare", (500, 1, 100, 3, 4), 10_000),
    ("compare", (4, 1, 50_000, 76, 1), 2000),
    ("permutation_test", (1000, 1, 100, 3, 4), 10_000),
]


def usage(analysis, shape, n_resamples):
    """Seconds and megabytes."""
    setup = JOB.format(analysis=analysis, shape=shape)
    idle = run_process([sys.executable, "-c", setup])
    busy = run_process([sys.executable, "-c", f"{setup}analysis(cube, {n_resamples=})"])
    return busy.seconds - idle.seconds, busy.megabytes - idle.megabytes


def rows():
    for analysis, shape, n_resamples in JOBS:
        seconds, megabytes = usage(analysis, shape, n_resamples)
        sizes = " × ".join(f"{size:,}" for size in shape), f"{n_resamples:,}"
        cells = 8 * math.prod(shape) / 1e6
        yield (
            f"`{analysis}`",
            *sizes,
            f"{seconds:.1f} s",
            f"{megabytes:,.0f} MB",
            f"{cells:,.1f} MB",
        )


if __name__ == "__main__":
    sizes = ["models × tasks × scenes × phases × metrics", "resamples"]
    print_table(["analysis", *sizes, "time", "memory", "the cells"], rows())
