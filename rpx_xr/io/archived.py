"""An archive as an input: its board, under other options, and its rules for new records."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.cube.schema import CORE
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import (
    CELL_OPTIONS,
    FILTERS,
    NEEDS_RECORDS,
    labels_from,
    matches,
    open_phases,
    protocol_of,
    recorded,
    recorded_protocol,
    with_protocol,
)
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io import records
from rpx_xr.io.archive.reader import Archive
from rpx_xr.io.combine import combine_named, labels_by_task, spelled_alike
from rpx_xr.io.paths import InputFile
from rpx_xr.io.records.doubts import CellValues, check_values
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.labels import RPX_PHASES
from rpx_xr.protocol.metrics import by_name
from rpx_xr.protocol.options import OPTIONS, spelled
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold, within
from rpx_xr.provenance import to_json

# These say what to make of new rows, and nothing about the cells of an archive.
_FOR_NEW_ROWS = ("missing", "shards", "accept")


class NoCubeError(RpxError):
    """The archive holds results alone."""


class StoredBoard:
    """The cubes in an archive. Unless `lazy` is False, no value is read until it is asked for."""

    def __init__(self, path: Path, lazy: bool = True) -> None:
        self.name = str(path)
        with Archive(path) as archive:
            groups = archive.contents["groups"]
            top = "/cube" if "/cube" in groups else "/"
            own = [name for name in groups if re.fullmatch(rf"{top}(/?\d+)?", name)]
            loaded = archive.load(lazy, own)
        self._archive = archive
        self._models: Any = None
        if isinstance(loaded, xr.DataArray):
            self.cubes = [loaded]
        else:
            node = xr.DataTree(loaded) if isinstance(loaded, xr.Dataset) else loaded[top]
            self.cubes = [part.to_dataset()["value"] for part in node.subtree if "value" in part]
            self._models = node.get("models")
        if not self.cubes or not set(CORE) <= {*self.cubes[0].dims, *self.cubes[0].coords}:
            raise NoCubeError(
                f"{path} holds results without their cube, so it cannot be an input. Open it with "
                "rpx_xr.load, or give an archive of a cube or of the results of analyze."
            )
        self._attrs = self.cubes[0].attrs if self._models is None else node.attrs

    def whole(self) -> Tasks:
        return self._board(lambda cube: cube)

    def labels(self) -> Tasks:
        """The board with a placeholder of 1 in every cell."""
        return self._board(lambda cube: cube.copy(data=np.broadcast_to(1.0, cube.shape)))

    def of_models(self, models: Collection[str]) -> Tasks:
        def selected(cube: xr.DataArray) -> xr.DataArray:
            if "model" in cube.dims:
                cube = cube.isel(model=np.isin(cube["model"].astype(str), list(models)))
            return cube.compute(scheduler="synchronous")

        return self._board(selected)

    def absent_runs(self) -> set[tuple[str, str]] | None:
        """The (model, task) that have no cell, if the archive has a summary that says so."""
        summary = self._archive.contents["groups"].get("/summary", {}).get("variables", {})
        if summary.get("status", {}).get("dims") != ["model", "task"]:
            return None
        status, models, tasks = (
            self._archive.values("/summary", name) for name in ("status", "model", "task")
        )
        return {(str(models[m]), str(tasks[t])) for m, t in np.argwhere(status == "absent")}

    def _board(self, prepare: Callable[[xr.DataArray], xr.DataArray]) -> Tasks:
        with within(self.name):
            board = Tasks([c for c in map(prepare, self.cubes) if c.size], attrs=self._attrs)
        if self._models is not None:
            board.models = self._models.values[np.isin(self._models, board.models)]
        return _from_format_1(board) if self._archive.version == 1 else board


def _from_format_1(board: Tasks) -> Tasks:
    """With what format 1 left unsaid, and without RPX's name on another benchmark's records."""
    if "protocol" not in board.attrs:
        return board
    own, (cube,) = recorded_protocol(board.attrs), board.cubes
    options = recorded(board.attrs, "read_options", dict)
    own = replace(own, missing=options.get("missing", own.missing))
    cube = cube.assign_coords(phases_inferred=("task", np.isin(list(board), open_phases(board))))
    has_rpx_phases = len(set(RPX_PHASES).intersection(cube["phase"].values)) > 1
    if own.name == "rpx" and not has_rpx_phases and not any(map(Protocol.rpx().task_name, board)):
        tasks = {task: own.tasks[task] for task in board if task in own.tasks}
        own = replace(own, name=Protocol.name, thresholds={}, aliases={}, tasks=tasks)
    return Tasks([cube], attrs=board.attrs | {"protocol": to_json(own.to_dict())})


def read_beside(
    archives: Sequence[Path],
    tables: Sequence[InputFile],
    protocol: Any,
    replaces: bool,
    options: Mapping[str, Any],
) -> Tasks:
    """The archives under the options, joined with each other and with any records."""
    stored = [StoredBoard(path, lazy=False) for path in archives]
    wholes = [each.whole() for each in stored]
    if not tables:
        _check_filters_match(wholes, options)
    named = [
        (each.name, under_options(each.name, whole, protocol, options, bool(tables)))
        for each, whole in zip(stored, wholes, strict=True)
    ]
    board = named[0][1] if len(named) == 1 else combine_named(named, replace=replaces)
    if not tables:
        return board

    name = ", ".join(each.name for each in stored)
    added = read_under(board, name, tables, protocol, for_records(wholes, options))
    _check_filters_match([*wholes, added], options)
    if "spelling" not in recorded_protocol(added.attrs).accept:
        _check_spelling(board, added)
    source = str(tables[0].path) if len(tables) == 1 else "the records"
    return combine_named([(name, board), (source, added)], replace=replaces)


def for_records(boards: Sequence[Tasks], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, less the filters that a board has matched: the records inherit those."""
    left = dict(options)
    for option in options.keys() & FILTERS:
        given = OPTIONS[option].check(option, options[option]).items()
        left[option] = {c: own for c, own in given if _unmatched(boards, c, own) == list(own)}
    return left


def read_under(
    board: Tasks, name: str, tables: Sequence[InputFile], protocol: Any, options: Mapping[str, Any]
) -> Tasks:
    """Records under a board's protocol and reading options, and the caller's."""
    with within(f"Under the protocol of {name}"):
        return records.read_files(
            tables,
            options,
            protocol=protocol,
            inherited=protocol_of(board),
            open_phases=open_phases(board),
        )


def under_options(
    name: str, board: Tasks, protocol: Any, options: Mapping[str, Any], has_records: bool
) -> Tasks:
    """An archive's board as if read with these options. Those about rows are left to records."""
    own = recorded_protocol(board.attrs)
    rules = None if protocol is None else load_protocol(protocol)
    # With the archive's metrics, which `columns` may name.
    asked = with_options(rules or Protocol(tasks=own.tasks), options)
    for_cells = {option: options[option] for option in CELL_OPTIONS if option in options}
    for option in FILTERS:
        given = getattr(asked, option).items()
        if of_labels := {c: v for c, v in given if not has_records or labels_from(c, own)}:
            for_cells[option] = of_labels
    with within(f"The options do not fit the archive {name}"):
        if not has_records:
            _check_row_options(asked, own)
        if rules is None and not for_cells:
            return board
        result = with_protocol(board, rules and replace(rules, where={}, exclude={}), **for_cells)
        _check_no_rows_needed(board, result)
        _check_values(board, result, (*own.accept, *asked.accept))
    return result


def _check_row_options(asked: Protocol, own: Protocol) -> None:
    """With no records to read, refuse any way of reading but the one that was used."""
    used: dict[str, Any] = ROLES | {key: spec.names for key, spec in by_name(own.declared).items()}
    used |= {fold(key): np.atleast_1d(column) for key, column in own.columns.items()}
    for key, column in asked.columns.items():
        if set(map(fold, np.atleast_1d(column))).isdisjoint(map(fold, used.get(fold(key), ()))):
            raise RpxError(
                f"it did not take its {key} from a column {column!r}, and has no columns to choose "
                f"from. {NEEDS_RECORDS}"
            )
    for option in OPTIONS.keys() - {*CELL_OPTIONS, *FILTERS, *_FOR_NEW_ROWS, "columns"}:
        given = {option: value} if (value := getattr(asked, option)) else {}
        if getattr(with_options(own, given, inherited=True), option) != getattr(own, option):
            raise RpxError(f"{spelled(option)} is about rows, and it has cells. {NEEDS_RECORDS}")


def _check_no_rows_needed(board: Tasks, result: Tasks) -> None:
    """Refuse what cell means cannot show: rows that were left out, or given another value."""
    own, wanted = protocol_of(board), protocol_of(result)
    inputs = recorded(board.attrs, "inputs", list)
    had = {key for entry in inputs for key, n_rows in entry.items() if n_rows}
    worsts = [
        [
            {fold(spec.name): spec.worst for spec in p.for_task(str(task)).metrics}
            for p in (own, wanted)
        ]
        for task in result
    ]
    causes = {
        "some of its rows were dropped for missing values, perhaps of the metrics left out": (
            "n_missing" in had and any(len(after) < len(before) for before, after in worsts)
        ),
        "its missing values were scored as a worst bound that they change": (
            "n_worst" in had and any(after.items() - before.items() for before, after in worsts)
        ),
        "they mark ablations in another way": (
            wanted.ablation_column != own.ablation_column
            and (wanted.ablation_column or "n_ablation" in had)
        ),
    }
    for cause, applies in causes.items():
        if applies:
            raise RpxError(f"{cause}. {NEEDS_RECORDS}")


def _check_values(board: Tasks, result: Tasks, accepted: Sequence[str]) -> None:
    """Put the cells of each metric whose rules have changed to the tests that records pass."""
    own, wanted = protocol_of(board), protocol_of(result)
    for task in result:
        for spec in set(wanted.for_task(str(task)).metrics) - set(own.for_task(str(task)).metrics):
            cells = result[task].sel(metric=spec.name).transpose("model", ...)
            runs = [f"model {str(model)!r}, task {str(task)!r}" for model in cells["model"].values]
            check_values(CellValues(cells.values.reshape(len(runs), -1), runs), spec, accepted)


def _unmatched(boards: Sequence[Tasks], column: str, values: Sequence[str]) -> list[str]:
    """The values of `where` or `exclude` that no board has as a label, or was read with."""
    left = list(values)
    for board in boards:
        own = recorded_protocol(board.attrs)
        if name := labels_from(column, own):
            left = [
                v for v in left if not any(matches(c, name, [v], own).any() for c in board.cubes)
            ]
        left = [value for value in left if value not in own.exclude.get(column, ())]
    return left


def _check_filters_match(boards: Sequence[Tasks], options: Mapping[str, Any]) -> None:
    own = recorded_protocol(boards[0].attrs)
    for option in options.keys() & FILTERS:
        for column, values in OPTIONS[option].check(option, options[option]).items():
            if (name := labels_from(column, own)) and (left := _unmatched(boards, column, values)):
                known = np.unique(np.concatenate([c[name].values.ravel() for c in boards[0].cubes]))
                raise RpxError(
                    f"{option}: no cell has the {column} {left[0]!r}.{nearest(left[0], known)} "
                    f"There are {listing(known)}."
                )


def _check_spelling(board: Tasks, added: Tasks) -> None:
    """The doubt that one read of all the records would raise."""

    def labels(own: Tasks, name: str) -> set[tuple[str, str]]:
        if name in ("model", "task"):
            return {(str(label), "") for label in own.labels(name)}
        return _with_tasks(own, name)

    for name in ("model", "task", "scene", "scene_cluster"):
        old = labels(board, name)
        unknown = {(task, label.casefold()): label for label, task in labels(added, name) - old}
        for label, task in old if unknown else ():
            if twin := unknown.get((task, label.casefold())):
                raise RpxError(
                    f"The records' {name.removeprefix('scene_')} {twin!r} differs only in letter "
                    f"case from the archive's {label!r}. If they are one, spell it one way. If "
                    f"they are two, pass {spelled('accept', ['spelling'])}."
                )


def spelled_as(old: Tasks, new: Tasks) -> Tasks:
    """`new`, with "5.0" as "5" if that is how `old` has it."""
    return Tasks(spelled_alike([old.cubes, new.cubes])[1], attrs=new.attrs)


def models_to_check(new: Tasks, old: Tasks, reference: str | None) -> set[str]:
    """The old models that `check` needs."""
    known = list(map(str, old.models))
    wanted = list(map(str, new.models if reference is None else [reference]))
    if set(wanted).isdisjoint(known):
        raise RpxError(
            f"Nothing can be compared: the old runs have no model {listing(wanted)}, only "
            f"{listing(known)}.{nearest(wanted[0], known)} Name the old model to compare with in "
            "reference / --reference."
        )
    return {*wanted, *(str(name) for cube in old.cubes for name in cube["relative_to"].values)}


def lost_by_replacing(
    path: Path, new: xr.DataArray | Tasks | None
) -> dict[str, list[tuple[str, str]]]:
    """The "runs", "metrics" and "phases" of an archive that `new` lacks, each as (label, task).

    The labels tell. Only an archive without a summary does not say which of its runs are absent:
    there, the cells of the models that `new` may lose are read.
    """
    try:
        stored = StoredBoard(path)
    except NoCubeError:
        return {}
    old = stored.labels()
    lost = {dim: _with_tasks(old, dim) for dim in ("model", "metric", "phase")}
    if new is not None:
        kept = spelled_as(old, Tasks.of(new))
        lost = {dim: labels - _with_tasks(kept, dim) for dim, labels in lost.items()}
    runs = lost.pop("model")
    if runs and (absent := stored.absent_runs()) is not None:
        runs -= absent
    elif runs:
        runs &= _with_tasks(stored.of_models({model for model, _ in runs}), "model")
    kinds = {"runs": runs, "metrics": lost["metric"], "phases": lost["phase"]}
    return {kind: sorted(pairs) for kind, pairs in kinds.items() if pairs}


def _with_tasks(board: Tasks, name: str) -> set[tuple[str, str]]:
    """Each label of a coordinate with each task that uses it."""
    by_task = labels_by_task(board.cubes, name)
    return {(label, task) for task, labels in by_task.items() for label in labels}
