"""`compare` beside `means`, and `permutation_test` beside scipy's. All data are synthetic."""

import sys
from functools import partial

import dask
import numpy as np
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks import peers
from benchmarks.timing import best_time, print_table, run_process
from rpx_xr.cube.schema import DIMS

COMPARE = """
import sys, rpx_xr as rx
rx.compare(rx.from_records(rx.simulate(n_models=200, rng=0)), n_resamples=int(sys.argv[1]), rng=0)
"""


def right_or_wrong(n_models, n_items, n_phases, prefix="item", seed=0):
    rng = np.random.default_rng(seed)
    accuracy = rng.uniform(0.5, 0.9, (n_models, 1, 1, n_phases, 1))
    values = rng.random((n_models, 1, n_items, n_phases, 1)) < accuracy
    sizes = {"model": n_models, "phase": n_phases}
    coords = {dim: [f"{dim}{at}" for at in range(size)] for dim, size in sizes.items()}
    coords |= {"scene": [f"{prefix}{at}" for at in range(n_items)], "metric": ["correct"]}
    coords |= {"task": ["task"], "best": ("metric", [1.0]), "worst": ("metric", [0.0])}
    return xr.DataArray(values.astype(float), coords, DIMS)


def mmlu(n_models=100, n_phases=3):
    """57 tasks of 246 items each, which is about MMLU's size."""
    names = [f"subject{number}" for number in range(57)]
    return rx.Tasks.of(
        {
            name: right_or_wrong(n_models, 246, n_phases, f"{name}-", seed)
            for seed, name in enumerate(names)
        }
    )


def workers_and_memory():
    call = partial(rx.compare, peers.synthetic_cube(1000), rng=0)
    with dask.config.set(num_workers=1):
        alone = best_time(call, 2)
    seconds = best_time(call, 2)
    yield "1,000 models, all workers", f"{seconds:.2f} s", f"{alone / seconds:.1f}× one worker"
    few, many = (
        run_process([sys.executable, "-c", COMPARE, n_flips]) for n_flips in (10_000, 200_000)
    )
    ratio = f"{many.megabytes / few.megabytes:.2f}× the memory of 10,000"
    yield "200 models, 200,000 flips", f"{many.megabytes:.0f} MB", ratio


def large_boards():
    boards = {
        "100 models × 14,000 items × 5 phases": partial(right_or_wrong, 100, 14_000, 5),
        "100 models × 57 tasks × 246 items × 3 phases": mmlu,
        "4 models × 50,000 images × 76 phases": partial(right_or_wrong, 4, 50_000, 76),
    }
    for job, make in boards.items():
        board = make()
        ours = best_time(partial(rx.compare, board, rng=0), 2)
        means = best_time(partial(rx.means, board), 2)
        yield job, f"{ours:.2f} s", f"{ours / means:.1f}× the time of `means`"


def permutations():
    cube, n_flips = peers.synthetic_cube(65), 10_000

    def with_scipy(run):
        changes = run - run.mean(axis=1, keepdims=True)
        whitening = np.linalg.inv(np.linalg.cholesky(np.einsum("npk,npl->kl", changes, changes)))
        whitened = (changes @ whitening.T).reshape(len(run), -1)
        stats.permutation_test(
            [np.ones(len(run))],
            lambda signs, axis: np.square(signs @ whitened).sum(axis),
            permutation_type="samples",
            alternative="greater",
            n_resamples=n_flips,
            batch=1000,
        )

    runs = peers.runs_of(cube)
    ours = best_time(partial(rx.permutation_test, cube, n_resamples=n_flips), 5)
    theirs = best_time(partial(with_scipy, runs[0])) * len(runs)
    job = f"`permutation_test`, 65 models, {n_flips:,} flips"
    yield job, f"{ours:.3f} s", f"{theirs / ours:.0f}× as fast as scipy"


JOBS = (workers_and_memory, large_boards, permutations)

if __name__ == "__main__":
    print_table(["job", "cost", "ratio"], (row for job in JOBS for row in job()))
