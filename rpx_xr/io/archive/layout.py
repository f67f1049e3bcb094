"""Version 1 of the format: how values and attributes are stored, and how they are checked."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import netCDF4
import numpy as np
import pandas as pd
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from rpx_xr.errors import RpxError
from rpx_xr.provenance import to_json

FORMAT_VERSION = 1

VERSION_ATTRIBUTE = "rpx_xr_format_version"
CONTENTS_ATTRIBUTE = "rpx_xr_contents"
CHECKSUM_ATTRIBUTE = "rpx_xr_checksum"

# The C library is not thread-safe. This is xarray's lock, since a task may be reading through it.
LIBRARY_LOCK: Any = NETCDF4_PYTHON_LOCK

# Blocks are read and written whole, so a cache would only hold memory. Zero means the default.
NO_CACHE = 1

TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

Region = tuple[slice, ...]


def open_netcdf(path: Path, mode: Literal["r", "w"]) -> Any:
    if os.sep == "/" and "\\" in str(path):
        raise RpxError(
            f"The NetCDF library would take the backslash in {path} for a '/'. Use another name."
        )
    # Latin-1 carries the name's bytes through unchanged, whatever the locale.
    return netCDF4.Dataset(os.fsencode(path).decode("latin-1"), mode, encoding="latin-1")


def regions(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    """The blocks that tile an array, in row-major order."""
    return itertools.product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, block, strict=True)
        )
    )


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, pd.StringDtype):
        return f"pandas:{dtype.name}"
    if dtype.kind == "T":
        return "T:nan" if hasattr(dtype, "na_object") else "T"
    return dtype.str


def named_dtype(name: str) -> Any:
    if name.startswith("pandas:"):
        return pd.api.types.pandas_dtype(name.removeprefix("pandas:"))
    return np.dtypes.StringDType(na_object=np.nan) if name == "T:nan" else np.dtype(name)


def is_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "OUT"
    )


def stored_dtype(dtype: Any) -> Any:
    """The NetCDF type that holds `dtype`, or None if there is none."""
    if is_text(dtype):
        return np.dtype("S1")
    if not isinstance(dtype, np.dtype):
        return None
    if dtype.kind == "b":
        return np.dtype("i1")
    if dtype.kind in "mM":
        return np.dtype("i8")
    if dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize in (4, 8)):
        return dtype.newbyteorder("=")
    return None


def decoding_attributes(dtype: np.dtype) -> dict[str, str]:
    """What tells xarray and other CF readers how to decode the stored type."""
    if is_text(dtype):
        return {"_Encoding": "utf-8"}
    if dtype.kind == "b":
        return {"dtype": "bool"}
    if dtype.kind in "mM":
        unit = TIME_UNITS[np.datetime_data(dtype)[0]]
        if dtype.kind == "m":
            return {"units": unit, "dtype": str(dtype)}
        return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {}


def text_to_characters(text: np.ndarray) -> np.ndarray:
    """UTF-8 bytes along a new last axis. NetCDF's own strings could not be compressed."""
    encoded = np.array([item.encode() for item in text.ravel().tolist()], dtype="S")
    return encoded.view("S1").reshape(*text.shape, encoded.itemsize)


def characters_to_text(characters: np.ndarray, dtype: Any) -> Any:
    *shape, width = characters.shape
    encoded = characters.reshape(-1).view(f"S{width}")
    items = [item.decode() for item in encoded.tolist()]
    if isinstance(dtype, pd.StringDtype):
        return pd.array(items, dtype)
    return np.array(items, dtype).reshape(shape)


def block_checksum(stored: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(stored, stored.dtype.newbyteorder("<")).data)


def header_checksum(file: Any, contents: str) -> int:
    """A checksum of the table of contents and of every attribute that it lists."""
    values = [contents]
    for path, group in json.loads(contents)["groups"].items():
        node = find_group(file, path)
        values += [node.getncattr(name) for name in group["attrs"]]
        for name, variable in group["variables"].items():
            values += [node.variables[name].getncattr(key) for key in variable["attrs"]]
    return zlib.crc32(to_json(values).encode())


def find_group(file: Any, path: str) -> Any:
    return file if path == "/" else file[path]


def is_plain_text(value: object) -> bool:
    """Whether NetCDF gives this string back: it drops NULs, and UTF-8 has no lone surrogates."""
    return (
        isinstance(value, str)
        and "\0" not in value
        and value.encode(errors="replace").decode() == value
    )


def encode_attribute(value: Any) -> tuple[str, Any]:
    """The kind and stored form of an attribute. Raises ValueError if it would come back changed."""
    if is_plain_text(value):
        return "text", str(value)
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return "number", value
    if isinstance(value, np.ndarray | np.number) and value.dtype.kind in "iuf":
        is_vector = value.ndim == 1 and value.size > 0
        if stored_dtype(value.dtype) == value.dtype and (is_vector or value.ndim == 0):
            return ("array" if is_vector else "scalar"), value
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


def decode_attribute(kind: str, stored: Any) -> Any:
    if kind == "json":
        return json.loads(stored)
    if kind == "number":
        return stored.item()
    return np.atleast_1d(stored) if kind == "array" else stored


def byte_size(shape: Sequence[int], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize
