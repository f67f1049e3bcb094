"""Saving, loading, growing and checking against archives of synthetic boards.

python -m benchmarks.archives
"""

import inspect
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import rpx_xr as rx
from benchmarks.released import released_python
from benchmarks.timing import COMMAND, best_time, print_table, run_process

ACCURACY = {"bounds": {"acc": (1, 0)}}


def write_records(path: Path, models: range, n_tasks: int, n_scenes: int, n_phases: int) -> Path:
    """Each scene belongs to one task."""
    model, scene, phase = np.indices((len(models), n_scenes, n_phases), np.int32).reshape(3, -1)
    columns = {"model": model + models.start, "task": scene % n_tasks, "scene": scene}
    accuracy = np.random.default_rng(models.start).random(len(model))
    pl.DataFrame(columns | {"phase": phase + 10, "acc": accuracy}).write_parquet(path)
    return path


def ordinary_board(folder: str) -> None:
    """Print the times for 20 models of RPX's size. It runs under both versions."""
    import json
    import timeit

    import rpx_xr as rx

    rows, board = rx.simulate(n_models=21, rng=0), f"{folder}/ordinary.nc"
    is_new = rows.model == rows.model.max()
    rows[is_new].to_csv(f"{folder}/new.csv")
    results = own = rx.analyze(rx.from_records(rows[~is_new]), rng=0)
    # The groups and variables that both versions have.
    if "means" in results:
        results = rx.load(f"{folder}/released.nc")
    else:
        rx.save(results, f"{folder}/released.nc")
    calls = {
        "save": lambda: rx.save(results, board),
        "load": lambda: rx.load(board),
        "grow": lambda: rx.read([board, f"{folder}/new.csv"]),
        "read with other bounds": lambda: rx.read(board, bounds={"rmse": (0, 3)}),
        "save all of its own results": lambda: rx.save(own, board),
        "load those": lambda: rx.load(board),
    }
    print(
        json.dumps({k: min(timeit.repeat(call, number=1, repeat=25)) for k, call in calls.items()})
    )


def against_released(folder: Path) -> None:
    code = f"{inspect.getsource(ordinary_board)}\nordinary_board({str(folder)!r})"
    before = json.loads(released_python(code))
    now = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    print_table(
        ["20 models × 100 scenes", "ms", "× released"],
        ([job, f"{1e3 * now[job]:.0f}", f"{now[job] / before[job]:.2f}"] for job in now),
    )


def large_board(folder: Path, name: str, n_models: int, *shape: int) -> list[str]:
    board = folder / "board.nc"
    tasks = rx.read_tasks(
        write_records(folder / "old.parquet", range(n_models), *shape), **ACCURACY
    )
    new = write_records(folder / "new.parquet", range(n_models, n_models + 1), *shape)
    calls = (
        lambda: rx.save(tasks, board),
        lambda: rx.load(board, lazy=False),
        lambda: rx.read_tasks([board, new]),
    )
    n_cells = n_models * shape[1] * shape[2]
    return [name, *(f"{1e9 * best_time(call, 1) / n_cells:.0f}" for call in calls)]


def check_of_one_model(folder: Path) -> None:
    shape, board = (1, 14_000, 5), folder / "board.nc"
    rx.save(rx.read(write_records(folder / "old.parquet", range(100), *shape), **ACCURACY), board)
    new = write_records(folder / "new.parquet", range(1), *shape)
    summary = run_process([*COMMAND, "summarize", new, "--bounds", "acc=1:0"], 3).seconds
    check = run_process([*COMMAND, "check", new, "--against", board], 3).seconds
    print_table(
        ["one model of 14,000 × 5", "s", "× its summary"],
        [["check against a board of 100", f"{check:.2f}", f"{check / summary:.2f}"]],
    )


def main() -> None:
    boards = {
        "100 models × 14,042 scenes × 3 phases": (100, 1, 14_042, 3),
        "the same in 57 tasks": (100, 57, 14_042, 3),
        "4 models × 50,000 scenes × 76 phases": (4, 1, 50_000, 76),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        against_released(folder)
        print_table(
            ["ns a cell", "save", "load", "grow by a model"],
            (large_board(folder, label, *shape) for label, shape in boards.items()),
        )
        check_of_one_model(folder)


if __name__ == "__main__":
    main()
