"""The analyses beside the released code, on its own benchmarks' jobs and a few more.

Each version has a process, and they take turns, so that a busy spell slows both. The data are
synthetic. Give words to time only the jobs whose names hold one of them.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import rpx_xr as rx
from benchmarks.peers import synthetic_cube
from benchmarks.released import released_path
from benchmarks.timing import best_time, print_table

ROOT = Path(__file__).resolve().parents[1]
SECONDS_A_JOB, LEAST_TURNS = 2, 3
# Runs, scenes, phases and metrics.
USUAL = (65, 100, 3, 4)
SWEPT = [
    *(USUAL, (1, 100, 3, 4), (1000, 100, 3, 4), (65, 20, 3, 4), (65, 33, 3, 6), (65, 500, 3, 4)),
    *((20, 5000, 3, 4), (65, 100, 2, 1), (65, 100, 2, 12), (65, 100, 3, 12), (65, 100, 5, 3)),
    *((65, 100, 8, 1), (65, 100, 8, 4), (20, 100, 8, 12), (8, 5000, 8, 12)),
]
MANY, GROUPED = {"n_resamples": 10_000}, {"n_clusters": 20, "tiers": True}
ANALYSES = (
    *("analyze", "bootstrap", "compare", "influence", "jedi", "mixed_design", "permutation_test"),
    *("phi", "scenes_needed", "standardise", "summarize", "transitions"),
)
# The analysis, the cube's shape and options, and the analysis's options.
JOBS = [
    *(("bootstrap", shape, {}, MANY) for shape in SWEPT),
    *(("bootstrap", USUAL, {fault: 0.005}, MANY) for fault in ("gaps", "extremes")),
    *(("bootstrap", USUAL, GROUPED, MANY | {"by": by}) for by in ("cluster", "tier")),
    *(("bootstrap", USUAL, {}, MANY | {"method": at}) for at in ("percentile", "basic", "bca")),
    ("bootstrap", (1, 100, 3, 4), {}, {"n_resamples": 1_000_000}),
    ("bootstrap", (1, 100_000, 3, 4), {}, {}),
    *(("summarize", (n_runs, 100, 3, 4), {}, {}) for n_runs in (1, 65, 10_000)),
    *(("compare", USUAL, {}, MANY | {"statistic": name}) for name in ("j_min", "phi")),
    *(("jedi", (n_runs, 100, 3, 4), {}, {}) for n_runs in (65, 2000)),
    *(("compare", (n_runs, 100, 3, 4), {}, {}) for n_runs in (26, 1000)),
    ("compare", (500, 100, 3, 4), {}, MANY),
    *(("permutation_test", (n_runs, 100, 3, 4), {}, MANY) for n_runs in (65, 1000)),
    *(
        (analysis, shape, {"tiers": True}, {})
        for shape in ((3, 40, 3, 4), (120, 400, 3, 4))
        for analysis in ANALYSES
    ),
]


def name_of(analysis, shape, *options):
    given = (f"{name}={value}" for each in options for name, value in each.items())
    return ", ".join([f"`{analysis}`", " × ".join(map(str, shape)), *given])


def call_of(analysis, shape, of_cube, options):
    of_cube = dict(of_cube)
    gaps, extremes = (of_cube.pop(fault, 0) for fault in ("gaps", "extremes"))
    cube = synthetic_cube(*shape, **of_cube)
    chance = np.random.default_rng(0).random(cube.shape)
    cube.values[chance < gaps] = np.nan
    cube.values[(chance < extremes) & (cube["best"].values[0] == 0)] *= 10
    return partial(getattr(rx, analysis), cube, **options)


def serve():
    """Time the job whose number each line of the input gives."""
    number = call = None
    for line in sys.stdin:
        if number != int(line):
            number, call = int(line), call_of(*JOBS[int(line)])
        print(best_time(call, 2), flush=True)


def start(path):
    code = f"import sys, rpx_xr; sys.path.insert(0, {str(ROOT)!r}); import benchmarks.regression"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"{code}; benchmarks.regression.serve()"],
        env=os.environ | {"PYTHONPATH": str(path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def seconds(process, number):
    print(number, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def rows(words):
    with start(ROOT) as ours, start(released_path()) as theirs:
        for number, job in enumerate(JOBS):
            if words and not any(word in name_of(*job) for word in words):
                continue
            turns = []
            while len(turns) < LEAST_TURNS or 2 * np.sum(turns) < SECONDS_A_JOB:
                turns.append([seconds(ours, number), seconds(theirs, number)])
            now, released = np.min(turns, axis=0)
            yield name_of(*job), f"{now * 1e3:,.1f} ms", f"{released / now:.2f}×"


if __name__ == "__main__":
    print_table(["job", "time", "speed of released"], rows(sys.argv[1:]))
