"""An archive's seeds: which runs hold an average of them, and averaging those that are apart."""

from collections import defaultdict

import numpy as np

from rpx_xr.cube.recorded import recorded, recorded_protocol, with_recorded_options
from rpx_xr.cube.seeds import SEED, first_rows
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import NEEDS_RECORDS
from rpx_xr.errors import RpxError
from rpx_xr.io.combine.trainings import Run, averaged, seeds_by_run
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold
from rpx_xr.provenance import to_json


def seed_columns(protocol: Protocol) -> set[str]:
    """The names by which `average` means the seeds, as it does for records."""
    return {SEED, *map(fold, np.atleast_1d(protocol.columns.get(SEED, "run")))}


def averaged_runs(board: Tasks) -> set[Run]:
    """The runs whose unlabelled training is an average of seeds, or in format 1 may be one."""
    runs = {
        (run["model"], run["task"])
        for entry in recorded(board.attrs, "inputs", list)
        for run in entry["runs"]
        if entry.get("seeded", True)
    }
    seeds = seeds_by_run(board) if runs else {}
    return runs & {run[-2:] for run in seeds if "" in seeds[run]}


def with_seeds_averaged(board: Tasks, columns: list[str]) -> Tasks:
    """The board as if read with these columns, which name the seed, in `average`."""
    attrs = with_recorded_options(board.attrs, {"average": columns})
    seeds = seeds_by_run(board)
    if not any(map(any, seeds.values())):
        return Tasks(board.cubes, models=board.models, attrs=attrs)

    inputs = recorded(board.attrs, "inputs", list)
    several = {run[-2:] for run in seeds if len(seeds[run]) > 1}
    entries = [
        (entry, run)
        for entry in inputs
        for run in entry["runs"]
        if (run["model"], run["task"]) in several
    ]
    # The mean of the seeds' cells is the mean of the rows only if those cells had equally many.
    n_rows = defaultdict(set)
    for _, run in entries:
        n_rows[run["model"], run["task"]].update(run.get("rows_per_cell", (1, None)))
    reduction = recorded_protocol(board.attrs).reduce or "mean"
    for (model, _), counts in n_rows.items():
        if len(counts) > 1 or reduction != "mean":
            why = f"are the {reduction} of" if reduction != "mean" else "have unequal numbers of"
            raise RpxError(
                f"{spelled('average')} averages rows, but the cells of model {model!r} {why} rows. "
                + NEEDS_RECORDS
            )

    n_seeds = _seeds_per_cell(board)
    for entry, run in entries:
        entry |= {"seeded": True, "averaged": list(dict.fromkeys([*entry["averaged"], *columns]))}
        per_seed = run["rows_per_cell"][0]
        run["rows_per_cell"] = [per_seed * n for n in n_seeds[run["model"], run["task"]]]
    cubes = [averaged(cube, np.ones(cube.shape[:-3], bool)) for cube in board.cubes]
    return Tasks(cubes, models=board.models, attrs=attrs | {"inputs": to_json(inputs)})


def _seeds_per_cell(board: Tasks) -> dict[Run, tuple[int, int]]:
    """For each run, the least and the most seeds that have one of its cells."""
    found = {}
    for cube in board.cubes:
        has_cell, starts = cube.notnull().transpose("model", "task", ...).values, first_rows(cube)
        for model, of_model in zip(
            cube["model"].values[starts], np.split(has_cell, starts[1:]), strict=True
        ):
            for task, counts in zip(cube["task"].values, of_model.sum(axis=0), strict=True):
                if counts.any():
                    found[model, task] = int(counts[counts > 0].min()), int(counts.max())
    return found
