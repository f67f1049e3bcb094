"""The result of `scenes_needed(difference=)` for programs: a row for each run, and JSON."""

from typing import TypeGuard

import pandas as pd
import xarray as xr

from rpx_xr.notes import parse
from rpx_xr.report import data
from rpx_xr.report.data import recorded_options
from rpx_xr.report.datasets import RunArrays

VARIABLES = (
    *("against", "planned_for", "buy", "current_power"),
    *("n_eff", "scenes_needed", "n_seeds", "seeds_needed", "notes", "note_codes"),
)


def is_result(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and {"scenes_needed", "buy"} <= set(result)


def runs_of(result: xr.Dataset) -> tuple[list[str], pd.DataFrame]:
    """The dimensions that name a run, and a row for each run that has a plan or a note."""
    sizes = {str(dim): size for dim, size in result["buy"].sizes.items()}
    arrays = RunArrays(result.compute(), sizes)
    labels = [name for name in dict.fromkeys(["model", "task", *sizes]) if name in result]
    runs = pd.DataFrame({name: arrays.get(name) for name in (*labels, *VARIABLES)})
    runs["is_group"] = arrays.get("is_group", default=False)
    return labels, runs[(runs["buy"] != "") | (runs["notes"] != "")].reset_index(drop=True)


def frame(result: xr.Dataset) -> pd.DataFrame:
    return runs_of(result)[1]


def document(result: xr.Dataset) -> data.Json:
    rows = frame(result).to_dict("records")
    return {
        "results": [
            {str(name): data.plain(value) for name, value in row.items()}
            | {"note_codes": data.note_records(parse(row["notes"], row["note_codes"]))}
            for row in rows
        ],
        "provenance": data.provenance(result.attrs, recorded_options(result.attrs)),
    }
