"""An archive as an input: its cube, that cube under other rules, and its rules for new records."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, listing
from rpx_xr.io import records
from rpx_xr.io.combine import combine_named, protocol_of
from rpx_xr.io.combine.parts import recorded
from rpx_xr.io.readers.layout import column_key
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.protocol import ROLES, parse_columns
from rpx_xr.protocol.values import fold, table, within
from rpx_xr.provenance import to_json

NEEDS_RECORDS = "Leave the option out, or read the records that the archive was made from."


def stored_cube(path: Path) -> xr.DataArray:
    from rpx_xr.io.archive.reader import Archive

    group = Archive(path).load(False, ["/cube"])
    if isinstance(group, xr.DataTree):
        group = group["cube"].to_dataset() if "cube" in group else None
    cube = group.get("value") if isinstance(group, xr.Dataset) else group
    if cube is None or not {"scene", "phase", "metric"} <= {*cube.dims, *cube.coords}:
        raise RpxError(
            f"{path} holds results without their cube, so it cannot be an input. Open it with "
            "rpx_xr.load, or give an archive of a cube or of the results of analyze."
        )
    return cube


def protocol_for(board: xr.DataArray) -> Protocol:
    """The protocol under which records join a combined cube."""
    return protocol_of(board, _recorded_protocol(board))


def check_columns(name: str, cube: xr.DataArray, given: Protocol | None, columns: object) -> None:
    """With no records to read, refuse any column but those that the cube was read from."""
    own = _recorded_protocol(cube)
    used = ROLES | {role: (column,) for role, column in own.columns.items()}
    used |= {fold(spec.name): spec.names for task in own.tasks.values() for spec in task.metrics}
    roles, metrics = _split_columns(columns)
    for key, column in {**(given.columns if given else {}), **roles, **metrics}.items():
        if column_key(column) not in map(column_key, used.get(fold(str(key)), ())):
            raise RpxError(
                f"The archive {name} did not take its {key} from a column {column!r}, and has no "
                f"columns to choose from. {NEEDS_RECORDS}"
            )


def reread(
    name: str, cube: xr.DataArray, given: Protocol | None, rules: Mapping[str, Any]
) -> xr.DataArray:
    """The cube that its records would give with these options, or an error if that takes them.

    Its cells go through the reader as rows, so the options mean just what they mean for records.
    """
    cube = combine_named([(name, cube)], replace=False)
    with within(f"The options do not fit the archive {name}"):
        if extra := cube.dims[:-5]:
            raise RpxError(f"it has the dimension {listing(extra)}. Use load, and select from it.")
        own = protocol_of(cube, _recorded_protocol(cube))
        wanted = given or own
        # These names cannot be taken for a metric's.
        columns = {str(dim): f"{dim} of the cell" for dim in cube.dims[:-1]}
        cells = cube.reset_coords(drop=True).to_dataset("metric")
        cells = cells.assign(phase_order=cube["phase_order"].variable).to_dataframe()
        # A protocol that declares no phases takes them as they first appear.
        cells = cells.dropna(how="all", subset=cube["metric"].values).sort_values("phase_order")
        result = records.from_records(
            cells.drop(columns="phase_order").rename_axis(index=columns).reset_index(),
            protocol=replace(wanted, columns=columns, ablation_column=None),
            missing="drop",
            **rules,
        )
        _check_no_rows_needed(cube, result, own, wanted)

    used = _recorded_protocol(result)
    used = replace(used, columns=own.columns, ablation_column=wanted.ablation_column)
    options = json.loads(result.attrs["read_options"])
    applied = {key: options[key] for key, rule in rules.items() if rule is not None}
    result.attrs = cube.attrs | {
        "protocol": to_json(used.to_dict()),
        "read_options": to_json(json.loads(cube.attrs["read_options"]) | applied),
    }
    # The rows carried no tiers, clusters or coordinates of the user's.
    rest = cube.coords.to_dataset().drop_dims(["phase", "metric"])
    rest = rest.drop_vars(["jedi_floor", "condition_warning", "condition_limit"])
    return result.reindex_like(rest).assign_coords(rest.coords)


def _check_no_rows_needed(
    cube: xr.DataArray, result: xr.DataArray, own: Protocol, wanted: Protocol
) -> None:
    """Refuse what cell means cannot show: rows that were left out, or how many a cell had."""
    inputs = json.loads(cube.attrs["inputs"])

    def gain(dim: str) -> np.ndarray:
        return (result[f"{dim}_order"].count(dim) - cube[f"{dim}_order"].count(dim)).values

    (source,) = json.loads(result.attrs["inputs"])
    causes = {
        "some of its cells lack one of their metrics": source["n_missing"] > 0,
        "they have a phase that it lacks": (gain("phase") > 0).any(),
        "reading would change its labels": not all(
            result[dim].isin(cube[dim]).all() for dim in ("model", "task", "scene")
        ),
        "they join phases that it keeps apart": (
            source["n_used"] != result.notnull().any("metric").sum()
        ),
        "some of its rows were dropped for missing values, perhaps of the metrics left out": (
            any(entry["n_missing"] for entry in inputs) and (gain("metric") < 0).any()
        ),
        "they mark ablations in another way": (
            wanted.ablation_column != own.ablation_column
            and (wanted.ablation_column or any(entry["n_ablation"] for entry in inputs))
        ),
    }
    for cause, applies in causes.items():
        if applies:
            raise RpxError(f"{cause}. {NEEDS_RECORDS}")


def _recorded_protocol(cube: xr.DataArray) -> Protocol:
    content = recorded("the archive", cube.attrs, "protocol", dict)
    return Protocol.from_dict(content) if content else Protocol.rpx()


def _split_columns(columns: object) -> tuple[dict[str, str], dict[str, Any]]:
    """The `columns` option's entries for roles, and those for metrics."""
    given = table("columns", {} if columns is None else columns)
    roles = {name: given.pop(name) for names in ROLES.values() for name in names if name in given}
    return dict(parse_columns(roles)), given
