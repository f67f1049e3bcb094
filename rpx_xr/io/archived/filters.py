"""`where` and `exclude` on an archive, whose cells have labels and no other columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import recorded_protocol, with_recorded_options
from rpx_xr.cube.schema import dims_of, mark_rare_phases, present
from rpx_xr.cube.seeds import SEED, SEED_LABEL, seed_labels
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import NEEDS_RECORDS
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.archived.seeds import averaged_runs, seed_columns
from rpx_xr.io.combine.attributes import without_lost_seeds
from rpx_xr.io.combine.trainings import unlabel_plain_repeats, without_blank_labels
from rpx_xr.io.records.filters import FILTERS
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import phase_positions
from rpx_xr.protocol.options import OPTIONS, spelled
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold, whole_number

Options = Mapping[str, Any]
# The roles whose labels are in a coordinate of another name.
_COORDINATES = {"tier": "scene_tier", "cluster": "scene_cluster", SEED: SEED_LABEL}


def filtered(board: Tasks, asked: Protocol, has_records: bool) -> Tasks:
    """The board without the cells that `where` and `exclude` leave out.

    A filter on a column that gave no labels is left to the records, if there are any.
    """
    protocol, cubes, attrs = recorded_protocol(board.attrs), board.cubes, board.attrs
    applied: dict[str, dict[str, Any]] = {}
    for option in FILTERS:
        for column, values in getattr(asked, option).items():
            if values == getattr(protocol, option).get(column):
                continue
            if (name := _coordinate_from(column, board)) is None:
                _check_names_no_seed(option, column, values, board)
                if has_records:
                    continue
                roles = [role for role in ROLES if _coordinate_from(role, board)]
                raise RpxError(
                    f"{option} names the column {column!r}, but its cells have only the labels "
                    f"{listing(roles)}. {NEEDS_RECORDS}"
                )
            if name == SEED_LABEL and (runs := averaged_runs(board)):
                raise RpxError(
                    f"{option} chooses seeds, but it has only their average for model "
                    f"{listing(sorted({model for model, _ in runs}))}. {NEEDS_RECORDS}"
                )
            is_kept = option == "where"
            cubes = [c.where(_matches(c, name, values, protocol) == is_kept) for c in cubes]
            if name == SEED_LABEL:
                attrs = _with_lost_seeds_filtered(attrs, values, is_kept)
            earlier = () if is_kept else protocol.exclude.get(column, ())
            applied.setdefault(option, {})[column] = (*earlier, *values)
    if not applied:
        return board
    cubes = [mark_rare_phases(cube) for cube in map(_without_gaps, cubes) if cube.size]
    if not cubes:
        raise RpxError("where and exclude leave none of its cells. Check their values.")
    models = board.models[np.isin(board.models, Tasks(cubes).models)]
    rest = Tasks(cubes, models=models, attrs=with_recorded_options(attrs, applied))
    unlabel_plain_repeats([rest])
    return rest


def _with_lost_seeds_filtered(
    attrs: Options, seeds: Sequence[str], is_kept: bool
) -> dict[Any, Any]:
    return without_lost_seeds(attrs, lambda model, task, seed: (seed in seeds) != is_kept)


def _check_names_no_seed(option: str, column: str, values: Sequence[str], board: Tasks) -> None:
    """Seeds come from a column `run` where there is none called `seed`, and no archive says so."""
    seeds = {seed for _, seed in board.trainings()} - {""}
    if fold(column) in seed_columns(recorded_protocol(board.attrs)) and seeds.intersection(values):
        raise RpxError(
            f"{option} names the column {column!r}, which may or may not have held its seeds. To "
            f"choose among those, give the archive alone with {spelled(option, {SEED: values})}."
        )


def _coordinate_from(column: str, board: Tasks) -> str | None:
    """The coordinate that holds the labels of a column of the board's records, if one does."""
    named = recorded_protocol(board.attrs).columns
    # A column that `columns` gives a role has that one, whatever its own name suggests.
    for role, columns in (*named.items(), *ROLES.items()):
        if role in ROLES and fold(column) in map(fold, np.atleast_1d(columns)):
            has_seeds = any(SEED_LABEL in cube.coords for cube in board.cubes)
            return _COORDINATES.get(role, role) if role != SEED or has_seeds else None
    return None


def _labels(cube: xr.DataArray, name: str) -> xr.Variable:
    if name == SEED_LABEL:  # Another of the board's cubes may be the one with seeds.
        return xr.Variable("model", seed_labels(cube))
    return cube[name].variable.to_base_variable()


def _matches(cube: xr.DataArray, name: str, values: Sequence[str], rules: Protocol) -> xr.Variable:
    """Where the labels of the coordinate `name` are among the values of `where` or `exclude`."""
    labels = _labels(cube, name)
    texts = list(map(str, labels.values.flat))
    distinct = list(dict.fromkeys(texts))
    if name == "phase":
        places = phase_positions(values, distinct, (), rules.aliases).values()
        found = {distinct[place] for place in places if place is not None}
    else:
        keys = set(map(whole_number, values))
        found = {label for label in distinct if whole_number(label) in keys}
    return xr.Variable(labels.dims, np.reshape([text in found for text in texts], labels.shape))


def _without_gaps(cube: xr.DataArray) -> xr.DataArray:
    """Less the trainings, tasks, scenes and inferred phases that have no cell."""
    has = {dim: present(cube.variable, dim) for dim in ("model", "scene", "phase")}
    keeps_phase = has["phase"] | ~cube["phases_inferred"].variable
    tables = {
        name: np.where(has["scene"], cube[name], "") for name in ("scene_tier", "scene_cluster")
    }
    tables["scene_in_task"] = has["scene"].values
    tables["phase_order"] = np.where(keeps_phase, cube["phase_order"], np.nan)
    coords = {name: (dims_of(name), table) for name, table in tables.items()}
    used = {dim: has[dim].any("task") for dim in ("model", "scene")}
    used |= {"task": has["scene"].any("scene"), "phase": keeps_phase.any("task")}
    return without_blank_labels(cube.assign_coords(coords).isel(used))


class _Filter(NamedTuple):
    option: str
    column: str
    values: Sequence[str]
    unmatched: Sequence[str]  # The values that no board has, or was read without.


def _filters(boards: Sequence[Tasks], options: Options) -> Iterator[_Filter]:
    for option in (option for option in FILTERS if option in options):
        for column, values in OPTIONS[option].check(option, options[option]).items():
            left = values
            for board in boards:
                rules, name = recorded_protocol(board.attrs), _coordinate_from(column, board)
                left = [value for value in left if value not in rules.exclude.get(column, ())]
                if name:
                    for cube in board.cubes:
                        left = [v for v in left if not _matches(cube, name, [v], rules).any()]
            yield _Filter(option, column, values, left)


def for_records(boards: Sequence[Tasks], options: Options) -> dict[str, Any]:
    """The options, less the filters that a board has matched.

    The records inherit those from the board, and so need not match them too.
    """
    given: dict[str, Any] = {k: {} if k in FILTERS else value for k, value in options.items()}
    for option, column, values, unmatched in _filters(boards, options):
        if len(unmatched) == len(values):
            given[option][column] = values
    return given


def check_filters_match(boards: Sequence[Tasks], options: Options) -> None:
    """Refuse a label that none of the boards has: it is most likely mistyped."""
    for option, column, _, unmatched in _filters(boards, options):
        if unmatched and (name := _coordinate_from(column, boards[0])):
            labels = (x for cube in boards[0].cubes for x in _labels(cube, name).values.flat)
            known = sorted(set(map(str, labels)) - {""})
            raise RpxError(
                f"{option}: no cell has the {column} {unmatched[0]!r}."
                f"{nearest(unmatched[0], known)} There are {listing(known)}."
            )
