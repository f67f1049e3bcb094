"""Archives joined with each other, and with the records that are named beside them."""

import itertools
from collections.abc import Collection, Sequence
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
from rpx_xr.io.combine.trainings import Run, seeds_by_run
from rpx_xr.io.paths import InputFile
from rpx_xr.io.records.boards import check_beside, check_spelling
from rpx_xr.io.records.label_doubts import spelling_key
from rpx_xr.protocol import load_protocol
from rpx_xr.protocol.overrides import checked_options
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
    accepted = (*checked_options(options).get("accept", ()), *load_protocol(protocol).accept)
    _check_spelling_between([board for _, board in named], accepted)
    board = named[0][1] if len(named) == 1 else _joined(named, replaces)
    if not tables:
        return board

    with within(f"Under the protocol of {', '.join(names)}"):
        added = records.read_files(
            tables,
            for_records(stored, options),
            protocol=protocol,
            inherited=protocol_of(board),
            open_phases=open_phases(board),
            known_seeds=board.trainings(),
        )
    check_filters_match([*stored, added], options)
    check_beside(board, added, recorded_protocol(added.attrs).accept, replaces)
    source = str(tables[0].path) if len(tables) == 1 else "the records"
    return _joined([(", ".join(names), board), (source, added)], replaces)


def _check_spelling_between(boards: Sequence[Tasks], accepted: Collection[str]) -> None:
    """Raise the doubt about two archives that spell one model or task in two ways."""
    first: dict[tuple[str, str], tuple[str, Tasks]] = {}
    for board in boards:
        accepted = (*accepted, *recorded_protocol(board.attrs).accept)
        for role in ("model", "task"):
            for label in map(str, board.labels(role)):
                twin, earlier = first.setdefault((role, spelling_key(label)), (label, board))
                if twin != label and earlier is not board:
                    check_spelling(earlier, board, accepted)


def _joined(named: Sequence[tuple[str, Tasks]], replaces: bool) -> Tasks:
    averaged = [averaged_runs(board) for _, board in named]
    if any(averaged) and not replaces:
        labelled = [
            {run[-2:] for run, seeds in seeds_by_run(board).items() if any(seeds)}
            for _, board in named
        ]
        for one, other in itertools.permutations(range(len(named)), 2):
            if runs := averaged[one] & labelled[other]:
                _check_seeds_are_new(*named[one], named[other][1], runs)
    return combine_named(named, replace=replaces)


def _check_seeds_are_new(name: str, board: Tasks, other: Tasks, runs: Collection[Run]) -> None:
    """For these runs `board` has an average of seeds, and `other` has seeds that may be the same.

    No cell can show that. The same file on both sides does, and otherwise only the user can know.
    """
    averaged, labelled = (
        {
            (entry["sha256"], run["model"], run["task"]): entry["path"]
            for entry in recorded(side.attrs, "inputs", list)
            for run in entry["runs"]
            if entry["sha256"] and (run["model"], run["task"]) in runs
        }
        for side in (board, other)
    )
    if key := min(averaged.keys() & labelled.keys(), default=None):
        raise RpxError(
            f"The rows of {labelled[key]} for model {key[1]!r} are already in {name}, averaged "
            "over their seeds. To put the seeds in the place of their average, pass replace=True / "
            "--replace."
        )
    notes.warn("beside_averaged_seeds", archive=name, model=sorted({m for m, _ in runs}))
