"""What an average over tasks adds at MMLU's size, beside pandas and a stratified bootstrap.

All data are synthetic.
"""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rpx_xr as rx
from benchmarks.comparing import mmlu
from benchmarks.timing import COMMAND, best_time, print_table, run_process

N_RESAMPLES = 2000
JOBS = {
    "`means`": rx.means,
    "`compare` by the mean": partial(rx.compare, statistic="mean[correct]", rng=0),
    "`compare` by `j_min`": partial(rx.compare, rng=0),
    "`analyze`": partial(rx.analyze, rng=0),
}


def peak_bytes(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def added_costs(board):
    """Memory is that of the cells, and the peak of the arrays that the call makes."""
    cells = sum(cube.nbytes for cube in board.cubes)
    for job, analysis in JOBS.items():
        plain, grouped = partial(analysis, board), partial(analysis, board, overall=True)
        before, after = best_time(plain), best_time(grouped)
        memory = (cells + peak_bytes(grouped)) / (cells + peak_bytes(plain))
        yield job, f"{before:.2f} s", f"{after / before:.2f}×", f"{memory:.2f}×"


def by_command(board):
    """From an archive. Memory is the process's peak."""
    with tempfile.TemporaryDirectory() as folder:
        rx.save(board, archive := Path(folder) / "board.nc")
        for name in ("means", "compare"):
            before, after = (
                run_process([*COMMAND, name, archive, *flags], 2) for flags in ([], ["--overall"])
            )
            ratios = (
                f"{grouped / plain:.2f}×" for plain, grouped in zip(before, after, strict=True)
            )
            yield f"`rpx-xr {name}`", f"{before.seconds:.2f} s", *ratios


def by_pandas(records):
    """Each model's macro average in each phase, and its stratified standard error."""
    tasks = records.groupby(["model", "phase", "task"])["correct"].agg(["mean", "sem"])
    by_run = tasks.assign(variance=tasks["sem"] ** 2).groupby(["model", "phase"])
    return by_run["mean"].mean(), np.sqrt(by_run["variance"].sum()) / by_run.size()


def stratified_bootstrap(tasks, n_resamples):
    """rliable's method (Agarwal and others, 2021), on each task's (models, items) scores."""
    rng = np.random.default_rng(0)
    averages = [
        np.mean(
            [task[:, rng.integers(task.shape[1], size=task.shape[1])].mean(1) for task in tasks], 0
        )
        for _ in range(n_resamples)
    ]
    return np.quantile(averages, [0.025, 0.975], axis=0)


def beside_peers(board):
    tasks = [task for cube in board.cubes for task in cube.transpose("task", ...).values[..., 0]]
    cells = np.stack(tasks)
    labels = pd.MultiIndex.from_product(
        map(range, cells.shape), names=["task", "model", "item", "phase"]
    )
    records = pd.DataFrame({"correct": cells.ravel()}, labels).reset_index()
    found = rx.means(board, overall=True).sel(task="overall")["phase_mean"]
    np.testing.assert_allclose(found.values.ravel(), by_pandas(records)[0])

    ours = best_time(partial(rx.means, board, overall=True))
    resample = partial(stratified_bootstrap, list(cells.mean(axis=-1)), N_RESAMPLES // 10)
    yield "pandas, with no intervals", f"{best_time(partial(by_pandas, records)) / ours:.1f}×"
    yield "a stratified bootstrap of one mean", f"{10 * best_time(resample) / ours:.1f}×"


if __name__ == "__main__":
    board = mmlu()
    rows = [*added_costs(board), *by_command(board)]
    print_table(["job", "time", "time with `overall`", "memory with it"], rows)
    print_table(["peer", "speed of `means(overall=True)`"], beside_peers(board))
