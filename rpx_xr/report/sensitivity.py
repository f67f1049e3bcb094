"""The results of a sensitivity analysis: in order of influence, and as flat tables."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report import data
from rpx_xr.report.results import is_sensitivity, never_read

Result = TypeVar("Result", xr.Dataset, xr.DataArray)

NOTES = ("notes", "note_codes")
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
    return with_codes(as_result(result)).drop(columns="note_codes", errors="ignore")


def with_codes(result: xr.Dataset) -> pd.DataFrame:
    """`table`, and the codes of the notes if the result has them."""
    frame = _runs(result) if result.attrs["analysis"] == "scores" else _flatten(result)
    if "note_codes" in frame:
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
    dims = result["score"].dims
    answers = [name for name in result if set(result[name].dims) == set(dims)]
    frame = _flatten(result[answers])
    columns = {name: frame[name] for name in run_columns(result)}
    columns["statistic"] = data.recorded_options(result.attrs)["statistic"]
    columns |= {name: frame[name] for name in answers if name not in NOTES}
    signs = np.where(frame.get("higher_is_better", True), 1, -1)
    details: dict[str, np.ndarray] = {}
    phases, metrics = (result[dim].values.astype(str) for dim in ("phase", "metric"))
    phase, metric = phases.repeat(len(metrics)), np.tile(metrics, len(phases))
    for prefix in ("", "phi_"):
        name = f"{prefix}gain"
        if name in result:
            gains = result[name].transpose(*dims, "phase", "metric").values.reshape(len(frame), -1)
            towards_better = np.reshape(1 if prefix else signs, (-1, 1))
            place, largest = _largest(gains * towards_better)
            columns[f"{prefix}top_gain"] = largest * towards_better[:, 0]
            columns[f"{prefix}improve_metric"] = np.append(metric, "")[place]
            columns[f"{prefix}improve_phase"] = np.append(phase, "")[place]
            details |= {
                f"{name}[{p},{m}]": values
                for p, m, values in zip(phase, metric, gains.T, strict=True)
                if not np.isnan(values).all()
            }
    factors = result["factor"].values.astype(str)
    totals, highs = (
        result[name].transpose(*dims, "factor").values.reshape(len(frame), -1)
        for name in ("total_order", "total_order_high")
    )
    place, share = _largest(totals)
    columns |= {"hangs_on": np.append(factors, "")[place], "top_total_order": share}
    # Equally weighted `best` bounds often matter equally, and then chance picks the largest.
    tied = (highs >= share[:, None]) & (place[:, None] >= 0)
    tied &= np.arange(len(factors)) != place[:, None]
    columns["tied_with"] = ["\n".join(factors[own]) for own in tied]
    details |= {f"total_order[{f}]": values for f, values in zip(factors, totals.T, strict=True)}
    return pd.DataFrame(columns | details | {name: frame[name] for name in NOTES if name in frame})


def _largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest value, after its place: −1 where none is above rounding error."""
    largest = np.fmax.reduce(values, axis=1)
    return np.where(largest > 1e-14, (values == largest[:, None]).argmax(axis=1), -1), largest
