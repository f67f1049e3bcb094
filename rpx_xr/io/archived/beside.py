"""Archives joined with each other, and with the records that are named beside them."""

import itertools
from collections.abc import Sequence
from typing import Any

from rpx_xr import notes
from rpx_xr.cube.recorded import open_phases, protocol_of, recorded, recorded_protocol
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io import records
from rpx_xr.io.archive.board import StoredBoard
from rpx_xr.io.archived.filters import Options, check_filters_match, for_records
from rpx_xr.io.archived.options import under_options
from rpx_xr.io.archived.seeds import averaged_runs
from rpx_xr.io.combine import combine_named
from rpx_xr.io.combine.trainings import seeds_by_run
from rpx_xr.io.paths import InputFile
from rpx_xr.io.records.boards import check_beside
from rpx_xr.protocol.values import within


def read_beside(
    archives: Sequence[InputFile],
    tables: Sequence[InputFile],
    protocol: Any,
    replaces: bool,
    options: Options,
) -> Tasks:
    """The archives under the options, joined with each other and with any records."""
    names = [str(file.path) for file in archives]
    stored = [StoredBoard(file.path, lazy=False).whole() for file in archives]
    if not tables:
        check_filters_match(stored, options)
    named = [
        (name, under_options(name, board, protocol, options, has_records=bool(tables)))
        for name, board in zip(names, stored, strict=True)
    ]
    board = named[0][1] if len(named) == 1 else _joined(named, replaces)
    if not tables:
        return board

    added = read_under(board, ", ".join(names), tables, protocol, for_records(stored, options))
    check_filters_match([*stored, added], options)
    check_beside(board, added, recorded_protocol(added.attrs).accept, replaces)
    source = str(tables[0].path) if len(tables) == 1 else "the records"
    return _joined([(", ".join(names), board), (source, added)], replaces)


def read_under(
    board: Tasks, name: str, tables: Sequence[InputFile], protocol: Any, options: Options
) -> Tasks:
    """Records under a board's protocol and reading options, and the caller's."""
    with within(f"Under the protocol of {name}"):
        return records.read_files(
            tables,
            options,
            protocol=protocol,
            inherited=protocol_of(board),
            open_phases=open_phases(board),
            known_seeds=board.trainings(),
        )


def _joined(named: Sequence[tuple[str, Tasks]], replaces: bool) -> Tasks:
    for (name, board), (_, other) in () if replaces else itertools.permutations(named, 2):
        _check_seeds_are_new(name, board, other)
    return combine_named(named, replace=replaces)


def _check_seeds_are_new(name: str, board: Tasks, other: Tasks) -> None:
    """An average has lost its seeds' labels, so no cell shows that the other board repeats them.

    The same file on both sides shows it. Otherwise only the user can know.
    """
    if not (averaged := averaged_runs(board)):
        return
    runs = averaged & {run[-2:] for run, seeds in seeds_by_run(other).items() if any(seeds)}
    ours, theirs = (
        {
            (entry["sha256"], run["model"], run["task"]): entry["path"]
            for entry in recorded(side.attrs, "inputs", list)
            for run in entry["runs"]
            if entry["sha256"] and (run["model"], run["task"]) in runs
        }
        for side in (board, other)
    )
    for key in sorted(ours.keys() & theirs.keys()):
        raise RpxError(
            f"The rows of {theirs[key]} for model {key[1]!r} are already in {name}, averaged over "
            "their seeds. To put the seeds in the place of their average, pass replace=True / "
            "--replace."
        )
    if runs:
        notes.warn("beside_averaged_seeds", archive=name, model=sorted({m for m, _ in runs}))
