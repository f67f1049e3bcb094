"""The results of a sensitivity analysis as data: in order of influence, as a DataFrame, as JSON."""

from collections.abc import Hashable
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report import data
from rpx_xr.report.datasets import RunArrays, is_sensitivity, never_read
from rpx_xr.report.formatting import ROUNDING_ERROR

Result = TypeVar("Result", xr.Dataset, xr.DataArray)
Columns = dict[Hashable, Any]

NOTES = ("notes", "note_codes")
# The variable by which `ranked` orders each of these dimensions.
_DEFAULT_KEYS = {"parameter": "elasticity", "factor": "total_order"}


def as_result(result: object) -> xr.Dataset:
    """A result as a Dataset, however it was loaded."""
    if isinstance(result, xr.DataTree):
        result = result.to_dataset()
    if isinstance(result, xr.DataArray) and result.name is not None:
        result = result.to_dataset(promote_attrs=True)
    if not isinstance(result, xr.Dataset) or not is_sensitivity(result):
        raise RpxError(
            "Expected a result of of_scores, local, sobol, expectation or conditional_expectation, "
            f"with its attributes; this {type(result).__name__} is none."
        )
    return result


def ranked(result: Result, *, by: str | None = None) -> Result:
    """A result of `local` or `sobol`, or one variable of it, by falling magnitude with NaN last.

    If the output has dimensions of its own, each element has its own order: it runs along
    `position`, from 1, and `parameter` or `factor` becomes a coordinate that says what is there.

    Parameters
    ----------
    result
        A result of `local` or `sobol`, or one of its variables.
    by
        The variable to order by: `elasticity` or `total_order` unless given.

    Returns
    -------
    xarray.Dataset or xarray.DataArray

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, ranked
    >>> slopes = local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))
    >>> ranked(slopes).parameter.values.tolist()
    ['b', 'a']
    """
    is_labelled = isinstance(result, xr.Dataset | xr.DataArray)
    dim = next((dim for dim in _DEFAULT_KEYS if is_labelled and dim in result.dims), None)
    if dim is None:
        raise RpxError("ranked takes a result of local() or sobol(), or one variable of it.")
    key: xr.DataArray
    if isinstance(result, xr.DataArray):
        if by not in (None, result.name):
            raise RpxError(f"by={by!r} names another variable. Pass the whole result with it.")
        key = result
    else:
        by = _DEFAULT_KEYS[dim] if by is None else by
        check_choice("by", by, [str(name) for name in result if dim in result[name].dims])
        key = result[by]

    key = key.transpose(..., dim)
    order = np.argsort(-np.abs(key.values), axis=-1, kind="stable")
    if key.ndim == 1:
        return result.isel({dim: order})
    ordered = result.isel({dim: xr.Variable((*key.dims[:-1], "position"), order)})
    return ordered.assign_coords(position=np.arange(1, order.shape[-1] + 1))


def table(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """A result as a DataFrame with a plain index. Absent runs are left out.

    Parameters
    ----------
    result
        A result of any function of `rpx_xr.sensitivity`.

    Returns
    -------
    pandas.DataFrame
        For `of_scores`, one row a run: the answers first, then every gain and total-order index.
        Otherwise a row for each parameter, factor or scenario of each element of the output.

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, table
    >>> slopes = local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))
    >>> table(slopes)["gradient"].tolist()
    [9.0, 6.0]
    """
    return table_with_codes(as_result(result)).drop(columns="note_codes", errors="ignore")


def table_with_codes(result: xr.Dataset) -> pd.DataFrame:
    """`table`, and the codes of the notes if the result has them."""
    frame = _runs(result) if result.attrs["analysis"] == "scores" else _flatten(result)
    if "note_codes" in frame:  # archives of format 1 have none
        absent = frame["note_codes"].str.startswith("absent_run ").to_numpy()
    else:
        absent = never_read(frame, result.attrs)
    return frame[~absent].reset_index(drop=True)


def document(result: xr.Dataset) -> data.Json:
    return {
        "results": data.records(table(result), lists=("notes", "tied_with")),
        "provenance": data.provenance(result.attrs, data.recorded_options(result.attrs)),
    }


def _flatten(dataset: xr.Dataset) -> pd.DataFrame:
    """A row for each element, with the labels in the first columns."""
    widest = max((variable.dims for variable in dataset.data_vars.values()), key=len)
    dims = list(dict.fromkeys([*widest, *dataset.dims]))
    if not dims:
        return pd.DataFrame({name: [dataset[name].item()] for name in dataset.variables})
    frame = dataset.to_dataframe(dims).reset_index()
    return frame[list(dict.fromkeys([*dims, *dataset.coords, *dataset.data_vars]))]


def run_columns(result: xr.Dataset) -> list[Hashable]:
    """What names a run of `of_scores`, including labels that a selection has left as scalars."""
    named = [name for name in ("model", "task") if name in result.coords]
    return list(dict.fromkeys([*named, *result["score"].dims]))


def _runs(result: xr.Dataset) -> pd.DataFrame:
    """A row for each run of `of_scores`: its answers, then what they were chosen from."""
    runs = RunArrays(result, {str(dim): size for dim, size in result["score"].sizes.items()})
    answers = [name for name in result if set(result[name].dims) == set(runs.runs)]
    frame = _flatten(result[answers])
    columns = {name: frame[name] for name in run_columns(result)}
    columns["statistic"] = runs.options["statistic"]
    columns |= {name: frame[name] for name in answers if name not in NOTES}

    direction = np.where(runs.get("higher_is_better", default=True), 1, -1)
    parts = [_gain_columns(runs, "", direction)]
    if "phi_gain" in runs:
        parts.append(_gain_columns(runs, "phi_", np.ones_like(direction)))
    parts.append(_factor_columns(runs))
    for largest, _ in parts:
        columns |= largest
    for _, details in parts:
        columns |= details
    return pd.DataFrame(columns | {name: frame[name] for name in NOTES if name in frame})


def _gain_columns(runs: RunArrays, prefix: str, direction: np.ndarray) -> tuple[Columns, Columns]:
    """Each run's best gain with its metric and phase, and then all the gains."""
    phases, metrics = (runs.labels(dim).astype(str) for dim in ("phase", "metric"))
    cells = np.array([*product(phases, metrics), ("", "")])  # the last is for a run with no gain
    gains = runs.get(f"{prefix}gain", "phase", "metric").reshape(len(direction), -1)
    place, largest = _largest(gains * direction[:, None])
    best: Columns = {
        f"{prefix}top_gain": largest * direction,
        f"{prefix}improve_metric": cells[place, 1],
        f"{prefix}improve_phase": cells[place, 0],
    }
    known = np.flatnonzero(~np.isnan(gains).all(axis=0))
    return best, {f"{prefix}gain[{','.join(cells[cell])}]": gains[:, cell] for cell in known}


def _factor_columns(runs: RunArrays) -> tuple[Columns, Columns]:
    """The factor that each run hangs on, and then all the total-order indices."""
    factors, totals = runs.labels("factor").astype(str), runs.get("total_order", "factor")
    place, share = _largest(totals)
    # Equally weighted bounds often matter equally, and then chance picks the largest.
    tied = (runs.get("total_order_high", "factor") >= share[:, None]) & (place[:, None] >= 0)
    tied &= np.arange(len(factors)) != place[:, None]
    largest: Columns = {
        "hangs_on": np.append(factors, "")[place],
        "top_total_order": share,
        "tied_with": ["\n".join(factors[is_tied]) for is_tied in tied],
    }
    return largest, {f"total_order[{name}]": totals[:, i] for i, name in enumerate(factors)}


def _largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest value, after its place: −1 where none is above rounding error."""
    largest = np.fmax.reduce(values, axis=1)
    return np.where(
        largest > ROUNDING_ERROR, (values == largest[:, None]).argmax(axis=1), -1
    ), largest
