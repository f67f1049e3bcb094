"""A Dataset as an archive stores it. What would not come back as it is, is refused."""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import DIMS
from rpx_xr.errors import RpxError
from rpx_xr.io.archive import header

BLOCK_BYTES = 4 * 2**20
# Below this, a compressed variable's index takes more room than compression saves.
COMPRESS_FROM_BYTES = 4096

_NAME = re.compile(r"(\w|[^\x00-\x7f])[^\x00-\x1f\x7f/]*(?<! )")
_MAX_NAME_BYTES = 240
# HDF5's own, and those on which other readers would act, to show values that were never saved.
_RESERVED = {"CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST", "least_significant_digit"}
_RESERVED |= {"add_offset", "coordinates", "dtype", "missing_value", "scale_factor"}
_NUMBER_TYPES = "fd" + np.typecodes["AllInteger"]
_DECODERS: dict[str, Any] = {"json": json.loads, "number": np.generic.item, "array": np.atleast_1d}
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

# For other programs' eyes, where the object has no description of its own.
_LONG_NAMES = {name: name for name in (*DIMS, "statistic")} | {
    "value": "mean of the metric over the cell's rows",
    "other": "model that the difference is taken from",
    "transition": "pair of phases",
    "tier": "difficulty tier",
    "term": "term of the mixed design",
    "draw": "index of the resample",
    "resampled": "value of the statistic in the resample",
    "phase_order": "position of the phase in the task",
    "metric_order": "position of the metric in the task",
    "best": "metric value with desirability 1",
    "worst": "metric value with desirability 0",
    "weight": "weight of the metric in JEDI",
    "theoretical": "whether the best value is a theoretical limit",
    "direction": "1 where higher is better, -1 where lower is",
    "log": "whether the metric is compared by ratios",
    "phase_rare": "whether under half of the task's models have the phase",
    "phases_inferred": "whether the task's phases were found from the records",
    "baseline": "phase from which changes are measured",
    "relative_to": "model by whose value each cell is divided",
    "scene_task": "task of the scene",
    "models": "model",
    "scene_tier": "difficulty tier of the scene",
    "scene_cluster": "cluster of the scene",
    "scene_in_task": "whether the scene belongs to the task",
    "jedi_floor": "lowest desirability",
    "condition_warning": "condition number above which a run gets a note",
    "condition_limit": "condition number above which a run is collinear",
}


class Group(NamedTuple):
    variables: dict[Any, xr.Variable]
    attrs: dict[str, Any]
    listed: dict[str, Any]  # Its part of the contents: what NetCDF does not keep.


def group_of(path: str, dataset: xr.Dataset) -> Group:
    """With attributes in NetCDF's types, and with those that other programs look for."""
    for name in (*filter(None, path.split("/")), *dataset.variables, *dataset.dims):
        if not is_name(name):
            raise RpxError(
                f"Cannot save a variable, dimension or group named {name!r}. Rename it: in NetCDF "
                f"a name is NFC text of at most {_MAX_NAME_BYTES} bytes that starts with a letter, "
                "digit or '_', and has no '/', control character or final space."
            )
    for name, index in dataset.xindexes.items():
        if type(index) is not xr.indexes.PandasIndex:
            raise RpxError(
                f"Cannot save the {type(index).__name__} on {name!r}. "
                f"Remove it first, with reset_index({name!r}) or unstack()."
            )
    roles = dict.fromkeys(dataset.coords, "coordinate") | dict.fromkeys(dataset.xindexes, "index")
    # CF lists coordinates with spaces between them, so such a name cannot be listed.
    auxiliary = [str(n) for n in roles if n not in dataset.dims and len(str(n).split()) == 1]

    @functools.cache
    def coordinates(dims: tuple[Any, ...]) -> dict[str, str]:
        names = [name for name in auxiliary if set(dataset.variables[name].dims).issubset(dims)]
        return {"coordinates": " ".join(names)} if names else {}

    variables, entries = {}, {}
    for name, variable in dataset.variables.items():
        taken = {"M": ("units", "calendar"), "m": ("units",)}.get(variable.dtype.kind, ())
        kinds, attrs = _attributes(variable.attrs, repr(name), taken)
        entries[name] = {
            "dtype": _dtype_name(name, variable.dtype),
            "dims": variable.dims,
            "role": roles.get(name, "data"),
            "attrs": kinds,
        }
        if name in _LONG_NAMES:
            attrs.setdefault("long_name", _LONG_NAMES[name])
        attrs |= {} if name in roles else coordinates(variable.dims)
        values = variable.data if is_lazy(variable.data) else variable.values
        variables[name] = xr.Variable(variable.dims, values, attrs, fastpath=True)
    kinds, attrs = _attributes(dataset.attrs, f"the group {path!r}")
    listed = {"attrs": kinds, "variables": entries}
    return Group(variables, attrs | coordinates(tuple(dataset.dims)), listed)


def encoded(name: str, variable: xr.Variable) -> xr.Variable:
    """With the encoding from which xarray stores it. Text must be in memory."""
    values, attrs = variable.data, variable.attrs
    encoding: dict[str, Any] = {"_FillValue": None}
    if values.dtype.kind in "OUT":  # NetCDF's own strings could not be compressed.
        values, attrs = _utf8(name, values), attrs | {"_Encoding": "utf-8"}
    elif values.dtype.kind in "mM":
        encoding |= {"dtype": "int64", "units": _TIME_UNITS[np.datetime_data(values.dtype)[0]]}
        if values.dtype.kind == "M":
            encoding["units"] += " since 1970-01-01"
            encoding["calendar"] = "proleptic_gregorian"
    if values.nbytes >= COMPRESS_FROM_BYTES:
        block = list(getattr(values, "chunksize", values.shape))
        while math.prod(block) > 1 and math.prod(block) * values.itemsize > BLOCK_BYTES:
            axis = next(axis for axis, size in enumerate(block) if size > 1)
            block[axis] = -(-block[axis] // 2)
        characters = [values.itemsize] if values.dtype.kind == "S" else []
        encoding |= {"zlib": True, "complevel": 1, "chunksizes": block + characters}
    return xr.Variable(variable.dims, values, attrs, encoding, fastpath=True)


def is_lazy(values: Any) -> bool:
    return hasattr(values, "dask") and values.size > 0


def _dtype_name(name: Any, dtype: Any) -> str:
    if isinstance(dtype, pd.StringDtype):
        return f"pandas:{dtype.name}"
    if dtype.kind == "T":
        return "T:nan" if hasattr(dtype, "na_object") else "T"
    if not isinstance(dtype, np.dtype) or dtype.char not in "?mMOU" + _NUMBER_TYPES:
        raise RpxError(
            f"Cannot save {name!r}: NetCDF has no type for {dtype}. "
            "Convert it with astype to float, int, bool or str."
        )
    return dtype.str


def dtype_named(name: str) -> Any:
    if name.startswith("pandas:"):
        return pd.api.types.pandas_dtype(name.removeprefix("pandas:"))
    return np.dtypes.StringDType(na_object=np.nan) if name == "T:nan" else np.dtype(name)


def _utf8(name: str, text: np.ndarray) -> np.ndarray:
    items = text.ravel().tolist()
    with suppress(TypeError):
        if _is_plain_text("".join(items)):
            return np.array([item.encode() for item in items], "S").reshape(text.shape)
    odd = next(item for item in items if not _is_plain_text(item))
    raise RpxError(
        f"Cannot save {name!r}: it holds {odd!r}, which is not text that NetCDF can hold. "
        'Give it one type, as with fillna("") or astype(float), and no NUL characters.'
    )


def _is_plain_text(value: object) -> bool:
    """Whether NetCDF gives this string back: it drops NULs, and UTF-8 has no lone surrogates."""
    if not isinstance(value, str) or "\0" in value:
        return False
    return value.isascii() or not re.search("[\ud800-\udfff]", value)


def is_name(name: Any) -> bool:
    return (
        _is_plain_text(name)
        and _NAME.fullmatch(name) is not None
        and len(name.encode()) <= _MAX_NAME_BYTES
        and unicodedata.is_normalized("NFC", name)
    )


def _attributes(
    attributes: Mapping[Any, Any], owner: str, taken: Collection[str] = ()
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each attribute's kind, and its stored form. `taken` are names that the encoding needs."""
    kinds, forms = {}, {}
    for name, value in attributes.items():
        if name in header.ATTRIBUTES:  # An archive that plain xarray opened still carries these.
            continue
        if not is_name(name) or name in _RESERVED or name in taken or name.startswith("_"):
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: NetCDF reserves or forbids that "
                "name. Rename the attribute."
            )
        try:
            kinds[name], forms[name] = _attribute(value)
        except ValueError as error:
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: this {error} would not come back "
                "as it is. Use text, a number, a boolean, None, or lists and str-keyed dicts."
            ) from None
    return kinds, forms


def saved_attributes(owner: Any, listed: dict[str, Any]) -> dict[str, Any]:
    """Those that the object had, with their types. The others are for other programs."""
    return {
        name: _DECODERS.get(kind, lambda value: value)(owner.getncattr(name))
        for name, kind in listed["attrs"].items()
    }


def _attribute(value: Any) -> tuple[str, Any]:
    if _is_plain_text(value):
        return "text", str(value)
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return "number", value
    is_numpy = isinstance(value, np.ndarray | np.number) and value.dtype.isnative
    if is_numpy and value.dtype.char in _NUMBER_TYPES and value.size and value.ndim <= 1:
        return ("array" if value.ndim else "scalar"), value
    return "json", json.dumps(_json_value(value))


def _json_value(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _json_value(item) for key, item in value.items()}
    raise ValueError(type(value).__name__)
