"""Saving, loading and growing archives of synthetic boards, each beside its floor.

python -m benchmarks.archives

The floor of a save is xarray's `to_netcdf` of the bare cells with the same compression, and that
of a load is reading that file back. Growing by a model cannot beat a load and a read of that
model's records.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr

import rpx_xr as rx
from benchmarks.timing import COMMAND, best_time, print_table, run_process

ACCURACY = {"bounds": {"acc": (1, 0)}}
# Models, seeds, tasks, scenes and phases. Each scene belongs to one task.
BOARDS = {
    "20 models × 100 scenes × 3 phases": (20, 1, 1, 100, 3),
    "100 × 14,042 × 3": (100, 1, 1, 14_042, 3),
    "the same in 57 tasks": (100, 1, 57, 14_042, 3),
    "20 × 14,042 × 3, 5 seeds each": (20, 5, 1, 14_042, 3),
    "4 × 50,000 × 76": (4, 1, 1, 50_000, 76),
}


def write_records(path: Path, models: range, n_seeds: int, n_tasks: int, *shape: int) -> Path:
    model, seed, scene, phase = np.indices((len(models), n_seeds, *shape), np.int32).reshape(4, -1)
    columns = {"model": model + models.start, "task": scene % n_tasks, "scene": scene}
    columns |= {"phase": phase + 10, "acc": np.random.default_rng(models.start).random(len(model))}
    pl.DataFrame(columns | ({"seed": seed} if n_seeds > 1 else {})).write_parquet(path)
    return path


def beside_floors(folder: Path, n_models: int, *shape: int) -> list[str]:
    archive, bare = folder / "board.nc", folder / "bare.nc"
    old = write_records(folder / "old.parquet", range(n_models), *shape)
    new = write_records(folder / "new.parquet", range(n_models, n_models + 1), *shape)
    board = rx.read_tasks(old, **ACCURACY)
    cells = xr.DataArray(np.concatenate([cube.values.ravel() for cube in board.cubes]), name="v")
    compression = {"v": {"zlib": True, "complevel": 1}}
    jobs = [
        (lambda: rx.save(board, archive), lambda: cells.to_netcdf(bare, encoding=compression)),
        (lambda: rx.load(archive), lambda: xr.load_dataarray(bare)),
        (
            lambda: rx.read_tasks([archive, new]),
            lambda: (xr.load_dataarray(bare), rx.read_tasks(new, **ACCURACY)),
        ),
    ]
    times = [(best_time(ours), best_time(floor)) for ours, floor in jobs]
    return [f"{ours * 1e3:,.0f} ms, {ours / floor:.1f}×" for ours, floor in times]


def check_of_one_model(folder: Path) -> None:
    shape, archive = (1, 1, 14_000, 5), folder / "board.nc"
    rx.save(rx.read(write_records(folder / "old.parquet", range(100), *shape), **ACCURACY), archive)
    new = write_records(folder / "new.parquet", range(1), *shape)
    summary = run_process([*COMMAND, "summarize", new, "--bounds", "acc=1:0"], 3).seconds
    check = run_process([*COMMAND, "check", new, "--against", archive], 3).seconds
    print_table(
        ["one model of 14,000 × 5", "s", "× its summary"],
        [["check against a board of 100", f"{check:.2f}", f"{check / summary:.2f}"]],
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["time, and × its floor", "save", "load", "grow by a model"],
            ([label, *beside_floors(Path(name), *shape)] for label, shape in BOARDS.items()),
        )
        check_of_one_model(Path(name))


if __name__ == "__main__":
    main()
