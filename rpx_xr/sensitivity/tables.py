"""Results as flat tables."""

import json
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.scored_runs import ABSENT

ANALYSES = ("scores", "local", "sobol", "expectation", "conditional_expectation")


def as_result(result: object) -> xr.Dataset:
    """A result of this package as a Dataset, however it was loaded."""
    if isinstance(result, xr.DataTree):
        result = result.to_dataset()
    if isinstance(result, xr.DataArray) and result.name is not None:
        result = result.to_dataset(promote_attrs=True)
    if not isinstance(result, xr.Dataset) or result.attrs.get("analysis") not in ANALYSES:
        raise RpxError(
            "Expected a result of of_scores, local, sobol, expectation or conditional_expectation, "
            f"with its attributes; this {type(result).__name__} is none."
        )
    return result


def table(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """A result as a DataFrame with a plain index. Absent runs are left out.

    A result of `of_scores` has one row a run: the answers first, then every gain and total-order
    index. Any other has a row for each parameter, factor or scenario of each output element.
    """
    dataset = as_result(result)
    frame = _runs(dataset) if dataset.attrs["analysis"] == "scores" else flatten(dataset)
    if "notes" in frame:
        frame = frame[frame["notes"] != ABSENT]
    return frame.reset_index(drop=True)


def flatten(dataset: xr.Dataset) -> pd.DataFrame:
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
    answers = [name for name in result if set(result[name].dims) == set(dims) and name != "notes"]
    frame = flatten(result[[*answers, "notes"]])
    notes = frame["notes"]
    columns = {name: frame[name] for name in run_columns(result)}
    columns["statistic"] = json.loads(result.attrs["options"])["statistic"]
    columns |= {name: frame[name] for name in answers}
    details: dict[str, np.ndarray] = {}
    phases, metrics = (result[dim].values.astype(str) for dim in ("phase", "metric"))
    phase, metric = phases.repeat(len(metrics)), np.tile(metrics, len(phases))
    for prefix in ("", "phi_"):
        name = f"{prefix}gain"
        if name in result:
            gains = result[name].transpose(*dims, "phase", "metric").values.reshape(len(frame), -1)
            place, columns[f"{prefix}top_gain"] = _largest(gains)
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
    return pd.DataFrame(columns | details | {"notes": notes})


def _largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest value, after its place: −1 where none is above rounding error."""
    largest = np.fmax.reduce(values, axis=1)
    return np.where(largest > 1e-14, (values == largest[:, None]).argmax(axis=1), -1), largest
