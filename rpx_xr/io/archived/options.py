"""An archive's cells under the options of a read. What would need its rows is refused."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rpx_xr.cube.recorded import (
    CELL_OPTIONS,
    ROW_OPTIONS,
    cell_meaning,
    protocol_of,
    recorded,
    recorded_protocol,
)
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import NEEDS_RECORDS, with_protocol
from rpx_xr.errors import RpxError
from rpx_xr.io.archived.filters import Options, filtered
from rpx_xr.io.archived.seeds import seed_columns, with_seeds_averaged
from rpx_xr.io.records.filters import FILTERS
from rpx_xr.io.records.value_doubts import CellValues, check_values
from rpx_xr.protocol import Protocol, load_protocol
from rpx_xr.protocol.metrics import by_name
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import with_options
from rpx_xr.protocol.protocol import ROLES
from rpx_xr.protocol.values import fold, within

# These only let rows through that would be refused, so they cannot change an archive's cells.
_PERMISSIONS = ("shards", "accept")
# The row options that have a test of their own here.
_TESTED_APART = (*FILTERS, "columns", "missing", "reduce")


def under_options(
    name: str,
    board: Tasks,
    protocol: Any,
    options: Options,
    *,
    has_records: bool = True,
    has_cells: bool = True,
) -> Tasks:
    """An archive's board as if it had been read with these options.

    Options about rows are left to the records beside it, and refused unless it `has_records`.
    Without `has_cells` its values are placeholders, which are not tested.
    """
    if protocol is None and not options:
        return board
    stored = recorded_protocol(board.attrs)
    rules = None if protocol is None else load_protocol(protocol)
    # With the archive's metrics, which `columns` may name.
    asked = with_options(rules or Protocol(tasks=stored.tasks), options)
    for_cells = {option: options[option] for option in CELL_OPTIONS if option in options}
    of_seeds = [column for column in asked.average if fold(column) in seed_columns(stored)]
    with within(f"The options do not fit the archive {name}"):
        if asked.reduce:
            _check_reduce(asked, board)
        if not has_records:
            others = tuple(column for column in asked.average if column not in of_seeds)
            _check_row_options(replace(asked, average=others), board)
        result = filtered(board, asked, has_records)
        if of_seeds:
            result = with_seeds_averaged(result, of_seeds)
        if rules is None and not for_cells and result is board:
            return board
        result = with_protocol(result, rules, **for_cells)
        _check_rules_fit_rows(board, result)
        if has_cells:
            _check_rules_fit_cells(board, result, (*stored.accept, *asked.accept))
    return result


def _check_reduce(asked: Protocol, board: Tasks) -> None:
    """Refuse a `reduce` that means something else than the cells do."""
    inputs, stored = recorded(board.attrs, "inputs", list), recorded_protocol(board.attrs)
    # A harness may have reduced the repeats in a way that is no option, such as their maximum.
    of_harness = {entry.get("reduce", "mean") for entry in inputs if entry["runs"]}
    of_harness -= {"mean", "last", stored.reduce}
    if of_harness or cell_meaning(asked) != cell_meaning(stored):
        raise RpxError(
            f"{spelled('reduce')} asks for {cell_meaning(asked)}, and its cells hold "
            f"{' or '.join(sorted(of_harness)) or cell_meaning(stored)}. {NEEDS_RECORDS}"
        )


def _check_row_options(asked: Protocol, board: Tasks) -> None:
    """With no records to read, refuse any way of reading but the one that was used."""
    stored = recorded_protocol(board.attrs)
    used: dict[str, Any] = ROLES | {key: m.names for key, m in by_name(stored.declared).items()}
    used |= {fold(key): np.atleast_1d(column) for key, column in stored.columns.items()}
    for key, column in asked.columns.items():
        if set(map(fold, np.atleast_1d(column))).isdisjoint(map(fold, used.get(fold(key), ()))):
            raise RpxError(
                f"it did not take its {key} from a column {column!r}, and has no columns to choose "
                f"from. {NEEDS_RECORDS}"
            )

    differing = []
    for option in (name for name in ROW_OPTIONS if name not in (*_TESTED_APART, *_PERMISSIONS)):
        given = {option: value} if (value := getattr(asked, option)) else {}
        if getattr(with_options(stored, given, inherited=True), option) != getattr(stored, option):
            differing.append(option)
    # Where no value was missing, or all met the fate that is asked for, `missing` changes nothing.
    other_fate = {"drop": "n_worst", "worst": "n_missing"}.get(asked.missing)
    if any(entry.get(other_fate) for entry in recorded(board.attrs, "inputs", list)):
        differing.append("missing")
    if asked.reduce not in (None, stored.reduce or "mean"):
        differing.append("reduce")
    if differing:
        raise RpxError(f"{spelled(differing[0])} is about rows, and it has cells. {NEEDS_RECORDS}")


def _check_rules_fit_rows(board: Tasks, result: Tasks) -> None:
    """Refuse rules under which the records would have left other rows out, or scored them anew."""
    before, after = protocol_of(board), protocol_of(result)
    inputs = recorded(board.attrs, "inputs", list)
    has_ablations, has_worst = (
        any(e.get(key) for e in inputs) for key in ("n_ablation", "n_worst")
    )
    # Formats 1 and 2 dropped a whole row for one missing value.
    lost_rows = any(entry.get("n_missing") and entry.get("drops") != "values" for entry in inputs)
    if after.ablation_column != before.ablation_column and (after.ablation_column or has_ablations):
        raise RpxError(f"they mark ablations in another way. {NEEDS_RECORDS}")
    for task in map(str, result):
        old, new = before.for_task(task).metrics, after.for_task(task).metrics
        if lost_rows and len(new) < len(old):
            raise RpxError(
                "some of its rows were dropped for missing values, perhaps of the metrics left "
                f"out. {NEEDS_RECORDS}"
            )
        old_worsts, new_worsts = ({(fold(m.name), m.worst) for m in v} for v in (old, new))
        if has_worst and not new_worsts <= old_worsts:
            raise RpxError(
                f"its missing values were scored as a worst bound that they change. {NEEDS_RECORDS}"
            )


def _check_rules_fit_cells(board: Tasks, result: Tasks, accepted: Sequence[str]) -> None:
    """Raise the doubts that the records would raise about a metric whose rules have changed."""
    before, after = protocol_of(board), protocol_of(result)
    for cube in result.cubes:
        for place, task in enumerate(map(str, cube["task"].values)):
            unchanged = before.for_task(task).metrics
            for spec in (spec for spec in after.for_task(task).metrics if spec not in unchanged):
                cells = cube.isel(task=place).sel(metric=spec.name).transpose("model", ...)
                runs = [f"model {str(model)!r}, task {task!r}" for model in cube["model"].values]
                check_values(CellValues(cells.values.reshape(len(runs), -1), runs), spec, accepted)
