"""A Dataset as an archive stores it, and back. What would not come back as it is, is refused.

NetCDF has fewer types than numpy and Python, and does not keep which variables are coordinates. So
each group has a *listing* in the archive's contents, which holds what NetCDF would lose.
"""

import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.cube.schema import DIMS
from rpx_xr.errors import RpxError
from rpx_xr.io.archive import header, netcdf

# Below this, a compressed variable's index takes more room than compression saves.
COMPRESS_FROM_BYTES = 4096
# Text is stored as characters, since NetCDF cannot compress its strings. But once a dimension's
# labels are characters, the library revisits every dimension of the file before each variable. So
# in a file with more variables than this, labels are strings: a board of 57 tasks that have scenes
# of their own, which has 1,500, is then written in 2.9 s in place of 6.4.
_MANY_VARIABLES = 400

# NetCDF's rule for names. Its limit of 256 bytes has to leave room for the prefixes that it adds.
_NAME = re.compile(r"(\w|[^\x00-\x7f])[^\x00-\x1f\x7f/]*(?<! )")
_MAX_NAME_BYTES = 240
# HDF5's attributes, and those on which other readers would act to show values that were not saved.
_RESERVED = {"CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST", "least_significant_digit"}
_RESERVED |= {"add_offset", "coordinates", "dtype", "missing_value", "scale_factor"}
# By the kind of a variable's type: the attributes in which xarray stores dates and durations.
_RESERVED_FOR_TIMES = {"M": ("units", "calendar"), "m": ("units",)}
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NUMBER_TYPES = "fd" + np.typecodes["AllInteger"]
_TEXT_KINDS = "OUT"
# By the kind of an attribute: how its stored form becomes its value again.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "text": str,
    "json": json.loads,
    "number": np.generic.item,
    "scalar": lambda number: number,
    "array": np.atleast_1d,
}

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
    "seed_label": "label of the training's seed",
    "is_group": "whether the task is a group of tasks",
    "n_tasks": "number of tasks in the group",
    "interval_over": "what the intervals take to be a sample",
    "scene_task": "task of the scene",
    "models": "model",
    "scene_tier": "difficulty tier of the scene",
    "scene_cluster": "cluster of the scene",
    "scene_in_task": "whether the scene belongs to the task",
    "jedi_floor": "lowest desirability",
    "condition_warning": "condition number above which a run gets a note",
    "condition_limit": "condition number above which a run is collinear",
}


def listing(path: str, dataset: xr.Dataset) -> dict[str, Any]:
    """Each variable's type, dimensions and role, and each attribute's kind. No value is read."""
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
    entries = {}
    for name, variable in dataset.variables.items():
        reserved = _RESERVED_FOR_TIMES.get(variable.dtype.kind, ())
        entries[name] = {
            "dtype": _dtype_name(name, variable.dtype),
            "dims": variable.dims,
            "role": roles.get(name, "data"),
            "attrs": _attribute_kinds(variable.attrs, repr(name), reserved),
        }
    return {"attrs": _attribute_kinds(dataset.attrs, f"the group {path!r}"), "variables": entries}


def encoded_groups(datasets: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The groups as `to_netcdf` should get them. They are in memory, and have passed `listing`."""
    names = {str(name) for group in datasets.values() for name in (*group.dims, *group.variables)}
    names.update(name for path in datasets for name in path.split("/"))
    # Text gets a last dimension for its characters, such as string12, which no user's name may be.
    prefix = "string"
    while any(re.fullmatch(rf"{prefix}\d+", name) for name in names):
        prefix += "_"
    n_variables = sum(len(group.variables) for group in datasets.values())

    groups = {}
    for path, dataset in datasets.items():
        variables = {
            name: _encoded(str(name), variable, prefix, n_variables > _MANY_VARIABLES)
            for name, variable in dataset.variables.items()
        }
        # CF lists coordinates with spaces between them, so such a name cannot be listed as one.
        coordinates = [
            name for name in dataset.coords if name in dataset.dims or len(str(name).split()) == 1
        ]
        coords = xr.Coordinates({name: variables.pop(name) for name in coordinates}, indexes={})
        groups[path] = xr.Dataset(variables, coords, _stored_attributes(dataset.attrs))
    return groups


def decoded_group(
    stored: xr.Dataset, listed: Mapping[str, Any], values: Mapping[str, Any]
) -> xr.Dataset:
    """The Dataset that was saved, from its stored form, its listing and each variable's values."""
    data_vars: dict[str, xr.Variable] = {}
    coords: dict[str, xr.Variable] = {}
    indexes = {}
    for name, entry in listed["variables"].items():
        attrs = _saved_attributes(stored.variables[name].attrs, entry["attrs"])
        variable = xr.Variable(entry["dims"], values[name], attrs)
        if entry["role"] == "index":
            index = xr.indexes.PandasIndex.from_variables({name: variable}, options={})
            indexes[name], variable = index, index.create_variables({name: variable})[name]
        (data_vars if entry["role"] == "data" else coords)[name] = variable
    attrs = _saved_attributes(stored.attrs, listed["attrs"])
    return xr.Dataset(data_vars, xr.Coordinates(coords, indexes), attrs)


def values_checksum(datasets: Iterable[xr.Dataset]) -> int:
    """The CRC-32 of what the groups hold, which a lossless copy of the file keeps."""
    crc = 0
    for dataset in datasets:
        attributes = [_stored_attributes(dataset.attrs)]
        for name, variable in sorted(dataset.variables.items(), key=lambda item: str(item[0])):
            attributes.append(_stored_attributes(variable.attrs) | {"_": [name, *variable.dims]})
            values = variable.values
            if values.dtype.kind in _TEXT_KINDS:
                crc = zlib.crc32("\0".join(values.ravel().tolist()).encode(), crc)
                continue
            for region in netcdf.regions(values.shape, netcdf.block_shape(values)):
                crc = zlib.crc32(np.asarray(values[region], values.dtype).tobytes(), crc)
        crc = zlib.crc32(json.dumps(attributes, default=lambda x: x.tolist()).encode(), crc)
    return crc


# Variables


def _encoded(
    name: str, variable: xr.Variable, text_prefix: str, labels_as_strings: bool
) -> xr.Variable:
    values, attrs = variable.values, _stored_attributes(variable.attrs)
    if name in _LONG_NAMES:
        attrs.setdefault("long_name", _LONG_NAMES[name])
    encoding: dict[str, Any] = {"_FillValue": None}
    if values.dtype.kind in _TEXT_KINDS:
        characters = _utf8(name, values)
        if labels_as_strings and variable.dims == (name,) and values.size:
            strings = np.array(values.tolist(), object)
            return xr.Variable(variable.dims, strings, attrs, encoding, fastpath=True)
        values, attrs["_Encoding"] = characters, "utf-8"
        encoding["char_dim_name"] = f"{text_prefix}{values.itemsize}"
    elif values.dtype.kind in "mM":
        # Whole numbers in the values' unit keep every digit.
        encoding |= {"dtype": "int64", "units": _TIME_UNITS[np.datetime_data(values.dtype)[0]]}
        if values.dtype.kind == "M":
            encoding["units"] += " since 1970-01-01"
            encoding["calendar"] = "proleptic_gregorian"
    if values.nbytes >= COMPRESS_FROM_BYTES:
        width = [values.itemsize] if values.dtype.kind == "S" else []
        block = (*netcdf.block_shape(values), *width)
        encoding |= {"zlib": True, "complevel": 1, "chunksizes": block}
    return xr.Variable(variable.dims, values, attrs, encoding, fastpath=True)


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


def dtype_of(entry: Mapping[str, Any]) -> Any:
    """The type that a variable's entry in a listing names."""
    name = entry["dtype"]
    if name.startswith("pandas:"):
        return pd.api.types.pandas_dtype(name.removeprefix("pandas:"))
    return np.dtypes.StringDType(na_object=np.nan) if name == "T:nan" else np.dtype(name)


def decoded_text(stored: np.ndarray, dtype: Any) -> Any:
    """Text of this type, from strings or from UTF-8 bytes along a last dimension."""
    if stored.dtype.kind == "S":
        *shape, width = stored.shape
        text = [item.decode() for item in stored.ravel().view(f"S{width}").tolist()]
    else:
        shape, text = list(stored.shape), stored.tolist()
    if isinstance(dtype, pd.StringDtype):
        return pd.array(text, dtype)
    return np.array(text, dtype).reshape(shape)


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


# Attributes


def _attribute_kinds(
    attributes: Mapping[Any, Any], owner: str, reserved: Collection[str] = ()
) -> dict[str, str]:
    """The kind of each attribute, as a key of _DECODERS. `reserved` adds to the usual names."""
    kinds = {}
    for name, value in _without_header(attributes).items():
        if not is_name(name) or name in _RESERVED or name in reserved or name.startswith("_"):
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: NetCDF reserves or forbids that "
                "name. Rename the attribute."
            )
        try:
            kinds[name], _ = _kind_and_form(value)
        except ValueError as error:
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: this {error} would not come back "
                "as it is. Use text, a number, a boolean, None, or lists and str-keyed dicts."
            ) from None
    return kinds


def _stored_attributes(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {name: _kind_and_form(value)[1] for name, value in _without_header(attributes).items()}


def _without_header(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """An archive that plain xarray has opened still carries its header."""
    return {name: value for name, value in attributes.items() if name not in header.ATTRIBUTES}


def _saved_attributes(stored: Mapping[str, Any], kinds: Mapping[str, str]) -> dict[str, Any]:
    """Those that the object had, with their types. The others are for other programs."""
    return {name: _DECODERS[kind](stored[name]) for name, kind in kinds.items()}


def _kind_and_form(value: Any) -> tuple[str, Any]:
    """An attribute's kind, and its value in a type that NetCDF has."""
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
