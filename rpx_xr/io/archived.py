"""Archives as inputs: their cells under a read's options, and their rules for new records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import (
    CELL_OPTIONS,
    ROW_OPTIONS,
    open_phases,
    protocol_of,
    recorded,
    recorded_protocol,
)
from rpx_xr.cube.schema import dims_of, mark_rare_phases, present
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import NEEDS_RECORDS, with_protocol
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io import records
from rpx_xr.io.archive.board import StoredBoard, with_tasks
from rpx_xr.io.combine import combine_named
from rpx_xr.io.paths import InputFile
from rpx_xr.io.records.doubts import CellValues, check_values
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.labels import phase_positions
from rpx_xr.protocol.metrics import by_name
from rpx_xr.protocol.options import OPTIONS, spelled
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold, whole_number, within
from rpx_xr.provenance import to_json

Options = Mapping[str, Any]
FILTERS = ("where", "exclude")
# These say what to make of new rows, and nothing about the cells of an archive.
_FOR_NEW_ROWS = ("missing", "shards", "accept")


def read_beside(
    archives: Sequence[InputFile],
    tables: Sequence[InputFile],
    protocol: Any,
    replaces: bool,
    options: Options,
) -> Tasks:
    """The archives under the options, joined with each other and with any records."""
    names = [str(file.path) for file in archives]
    wholes = [StoredBoard(file.path, lazy=False).whole() for file in archives]
    if not tables:
        _check_filters_match(wholes, options)
    named = [
        (name, under_options(name, whole, protocol, options, has_records=bool(tables)))
        for name, whole in zip(names, wholes, strict=True)
    ]
    board = named[0][1] if len(named) == 1 else combine_named(named, replace=replaces)
    if not tables:
        return board

    added = read_under(board, ", ".join(names), tables, protocol, for_records(wholes, options))
    _check_filters_match([*wholes, added], options)
    if "spelling" not in recorded_protocol(added.attrs).accept:
        _check_spelling(board, added)
    source = str(tables[0].path) if len(tables) == 1 else "the records"
    return combine_named([(", ".join(names), board), (source, added)], replace=replaces)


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
        )


def under_options(
    name: str,
    board: Tasks,
    protocol: Any,
    options: Options,
    *,
    has_records: bool = True,
    has_cells: bool = True,
) -> Tasks:
    """An archive's board as if read with these options. Those about rows are left to records."""
    if protocol is None and not options:
        return board
    own = recorded_protocol(board.attrs)
    rules = None if protocol is None else load_protocol(protocol)
    # With the archive's metrics, which `columns` may name.
    asked = with_options(rules or Protocol(tasks=own.tasks), options)
    for_cells = {option: options[option] for option in CELL_OPTIONS if option in options}
    with within(f"The options do not fit the archive {name}"):
        if not has_records:
            _check_row_options(asked, own)
        kept = _filtered(board, asked, has_records)
        if rules is None and not for_cells and kept is board:
            return board
        result = with_protocol(kept, rules, **for_cells)
        _check_changes(board, result, (*own.accept, *asked.accept), has_cells)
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
    for option in set(ROW_OPTIONS) - {*FILTERS, *_FOR_NEW_ROWS, "columns"}:
        given = {option: value} if (value := getattr(asked, option)) else {}
        if getattr(with_options(own, given, inherited=True), option) != getattr(own, option):
            raise RpxError(f"{spelled(option)} is about rows, and it has cells. {NEEDS_RECORDS}")


def _check_changes(board: Tasks, result: Tasks, accepted: Sequence[str], has_cells: bool) -> None:
    """Refuse rules that would have left other rows out, or under which the records would fail."""
    own, wanted = protocol_of(board), protocol_of(result)
    inputs = recorded(board.attrs, "inputs", list)
    had = {key for entry in inputs for key, n_rows in entry.items() if n_rows}
    marker = wanted.ablation_column
    if marker != own.ablation_column and (marker or "n_ablation" in had):
        raise RpxError(f"they mark ablations in another way. {NEEDS_RECORDS}")
    for task in result:
        before, after = (rules.for_task(str(task)).metrics for rules in (own, wanted))
        if "n_missing" in had and len(after) < len(before):
            raise RpxError(
                "some of its rows were dropped for missing values, perhaps of the metrics left "
                f"out. {NEEDS_RECORDS}"
            )
        worsts = {fold(spec.name): spec.worst for spec in before}
        for spec in (spec for spec in after if spec not in before):
            if "n_worst" in had and (fold(spec.name), spec.worst) not in worsts.items():
                raise RpxError(
                    "its missing values were scored as a worst bound that they change. "
                    + NEEDS_RECORDS
                )
            if has_cells:
                cells = result[task].sel(metric=spec.name).transpose("model", ...)
                runs = [f"model {str(m)!r}, task {str(task)!r}" for m in cells["model"].values]
                check_values(CellValues(cells.values.reshape(len(runs), -1), runs), spec, accepted)


def _labels_from(column: str, protocol: Protocol) -> str | None:
    """The coordinate that a column of the records became, if it became one as it was."""
    named = {role: protocol.columns.get(role, usual) for role, usual in ROLES.items()}
    for names in (named, ROLES):
        for role, own in names.items():
            if fold(column) in map(fold, [own] if isinstance(own, str) else own):
                return f"scene_{role}" if role in ("tier", "cluster") else role
    return None


def _matches(cube: xr.DataArray, name: str, values: Sequence[str], own: Protocol) -> xr.Variable:
    """Where the labels of the coordinate `name` are among the values of `where` or `exclude`."""
    labels = cube[name].variable.to_base_variable().astype(str)
    distinct = np.unique(labels).tolist()
    if name == "phase":
        places = phase_positions(values, distinct, (), own.aliases).values()
        found = [distinct[place] for place in places if place is not None]
    else:
        keys = set(map(whole_number, values))
        found = [label for label in distinct if whole_number(label) in keys]
    return labels.copy(data=np.isin(labels, found))


def _filtered(board: Tasks, asked: Protocol, has_records: bool) -> Tasks:
    """The board without the cells that `where` and `exclude` leave out."""
    own, cubes = recorded_protocol(board.attrs), board.cubes
    applied: dict[str, dict[str, Any]] = {}
    for option in FILTERS:
        for column, values in getattr(asked, option).items():
            if values == getattr(own, option).get(column):
                continue
            if name := _labels_from(column, own):
                is_kept = option == "where"
                cubes = [c.where(_matches(c, name, values, own) == is_kept) for c in cubes]
                earlier = () if is_kept else own.exclude.get(column, ())
                applied.setdefault(option, {})[column] = (*earlier, *values)
            elif not has_records:
                raise RpxError(
                    f"{option} names the column {column!r}, but cells have only the labels "
                    f"{listing(ROLES)}. {NEEDS_RECORDS}"
                )
    if not applied:
        return board
    cubes = [mark_rare_phases(cube) for cube in map(_without_gaps, cubes) if cube.size]
    if not cubes:
        raise RpxError("where and exclude leave none of its cells. Check their values.")
    attrs = board.attrs | {
        "protocol": to_json(with_options(own, applied, inherited=True).to_dict()),
        "read_options": to_json(recorded(board.attrs, "read_options", dict) | applied),
    }
    left = board.models[np.isin(board.models, Tasks(cubes).models)]
    return Tasks(cubes, models=left, attrs=attrs)


def _without_gaps(cube: xr.DataArray) -> xr.DataArray:
    """Less the models, tasks, scenes and inferred phases that have no cell."""
    has = {dim: present(cube.variable, dim) for dim in ("model", "scene", "phase")}
    is_kept = has["phase"] | ~cube["phases_inferred"].variable
    tables = {
        name: np.where(has["scene"], cube[name], "") for name in ("scene_tier", "scene_cluster")
    }
    tables["scene_in_task"] = has["scene"].values
    tables["phase_order"] = np.where(is_kept, cube["phase_order"], np.nan)
    coords = {name: (dims_of(name), table) for name, table in tables.items()}
    used = {dim: has[dim].any("task") for dim in ("model", "scene")}
    used |= {"task": has["scene"].any("scene"), "phase": is_kept.any("task")}
    return cube.assign_coords(coords).isel(used)


def _unmatched(boards: Sequence[Tasks], options: Options) -> Iterator[tuple[str, str, Any, Any]]:
    """Each filter's option, column and values, and those that no board has or was read with."""
    for option in (option for option in FILTERS if option in options):
        for column, values in OPTIONS[option].check(option, options[option]).items():
            left = values
            for board in boards:
                own = recorded_protocol(board.attrs)
                left = [value for value in left if value not in own.exclude.get(column, ())]
                for cube in board.cubes if (name := _labels_from(column, own)) else ():
                    left = [v for v in left if not _matches(cube, str(name), [v], own).any()]
            yield option, column, values, left


def for_records(boards: Sequence[Tasks], options: Options) -> dict[str, Any]:
    """The options, less the filters that a board has matched: the records inherit those."""
    given: dict[str, Any] = {k: {} if k in FILTERS else value for k, value in options.items()}
    for option, column, values, left in _unmatched(boards, options):
        if len(left) == len(values):
            given[option][column] = values
    return given


def _check_filters_match(boards: Sequence[Tasks], options: Options) -> None:
    for option, column, _, left in _unmatched(boards, options):
        if left and (name := _labels_from(column, recorded_protocol(boards[0].attrs))):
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
        return with_tasks(own.cubes, name)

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
