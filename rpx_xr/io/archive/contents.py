"""What can be archived: an object split into groups, and checked before anything is written."""

import re
import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.io.archive import layout

Archivable = xr.DataTree | xr.Dataset | xr.DataArray

UNNAMED = "unnamed_values"

_NAME = re.compile(r"(\w|[^\x00-\x7f])[^\x00-\x1f\x7f/]*(?<! )")
# NetCDF allows 256, and a text variable's name is extended to name its last dimension.
_MAX_NAME_BYTES = 240

# Other readers would act on these, and show values that were never saved.
_DECODING_ATTRIBUTES = {"add_offset", "coordinates", "dtype", "missing_value", "scale_factor"}
_HDF5_ATTRIBUTES = {"CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST"}
_OWN_ATTRIBUTES = {layout.VERSION_ATTRIBUTE, layout.CONTENTS_ATTRIBUTE, layout.CHECKSUM_ATTRIBUTE}


def split(results: Archivable) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """What kind of object `results` is, and its Datasets by group path."""
    name: Hashable = None
    if isinstance(results, xr.DataTree):
        kind, name = "DataTree", results.name
        groups = {"/": results.to_dataset()} | {
            f"/{node.relative_to(results)}": node.to_dataset(inherit=False)
            for node in results.descendants
        }
    elif isinstance(results, xr.Dataset):
        kind, groups = "Dataset", {"/": results}
    elif isinstance(results, xr.DataArray):
        kind, name = "DataArray", results.name
        if not isinstance(name, str | None):
            raise RpxError(f"Cannot save an array named {name!r}. Rename it with a string.")
        is_free = _is_name(name) and name not in (*results.coords, *results.dims)
        groups = {"/": results.to_dataset(name=name if is_free else UNNAMED)}
    else:
        raise RpxError(
            f"results must be a DataTree, Dataset or DataArray, not a {type(results).__name__}. "
            "The call is save(results, path)."
        )
    for path, dataset in groups.items():
        _check_group(path, dataset)
    return {"kind": kind, "name": name}, groups


def _check_group(path: str, dataset: xr.Dataset) -> None:
    for name in (*filter(None, path.split("/")), *dataset.variables, *dataset.dims):
        _check_name(name)
    for name, index in dataset.xindexes.items():
        if type(index) is not xr.indexes.PandasIndex:
            raise RpxError(
                f"Cannot save the {type(index).__name__} on {name!r}. "
                f"Remove it first, with reset_index({name!r}) or unstack()."
            )
    for name, variable in dataset.variables.items():
        if layout.stored_dtype(variable.dtype) is None:
            raise RpxError(
                f"Cannot save {name!r}: NetCDF has no type for {variable.dtype}. "
                "Convert it with astype to float, int, bool or str."
            )


def check_text(name: Hashable, values: np.ndarray) -> None:
    for item in values.ravel().tolist():
        if not layout.is_plain_text(item):
            raise RpxError(
                f"Cannot save {name!r}: it holds {item!r}, which is not text that NetCDF can hold. "
                'Give it one type, as with fillna("") or astype(float), and no NUL characters.'
            )


def encode_attributes(
    attributes: Mapping[Any, Any], owner: str, taken: Mapping[str, str]
) -> dict[str, tuple[str, Any]]:
    """Each attribute's kind and stored form. `taken` are those that the format itself sets."""
    reserved = {*_DECODING_ATTRIBUTES, *_HDF5_ATTRIBUTES, *taken}
    encoded = {}
    for name, value in attributes.items():
        # An archive that was opened with plain xarray still carries these.
        if name in _OWN_ATTRIBUTES:
            continue
        if not _is_name(name) or name in reserved or name.startswith("_"):
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: NetCDF reserves or forbids that "
                "name. Rename the attribute."
            )
        try:
            encoded[name] = layout.encode_attribute(value)
        except ValueError as error:
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: this {error} would not come back "
                "as it is. Use text, a number, a boolean, None, or lists and str-keyed dicts."
            ) from None
    return encoded


def _is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and layout.is_plain_text(name)
        and _NAME.fullmatch(name) is not None
        and len(name.encode()) <= _MAX_NAME_BYTES
        and unicodedata.is_normalized("NFC", name)
    )


def _check_name(name: Hashable) -> None:
    if not _is_name(name):
        raise RpxError(
            f"Cannot save a variable, dimension or group named {name!r}. Rename it: in NetCDF a "
            f"name is NFC text of at most {_MAX_NAME_BYTES} bytes that starts with a letter, digit "
            "or '_', and has no '/', control character or final space."
        )
