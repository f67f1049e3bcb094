"""Writing an archive with xarray, after refusing what would not come back as it is."""

import json
import math
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import NetCDF4DataStore

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import Fingerprint, PathLike, replacing
from rpx_xr.io.archive import netcdf

Archivable = xr.DataTree | xr.Dataset | xr.DataArray | Tasks

# Below this, a compressed variable's index takes more room than compression saves.
COMPRESS_FROM_BYTES = 2048

_NAME = re.compile(r"(\w|[^\x00-\x7f])[^\x00-\x1f\x7f/]*(?<! )")
_MAX_NAME_BYTES = 240
# HDF5's own, and those on which other readers would act, to show values that were never saved.
_RESERVED = {"CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST", "least_significant_digit"}
_RESERVED |= {"add_offset", "coordinates", "dtype", "missing_value", "scale_factor"}
# An archive that was opened with plain xarray still carries these.
_OF_THE_FORMAT = (netcdf.VERSION, netcdf.CONTENTS, netcdf.CHECKSUM)
_NUMBER_TYPES = "fd" + np.typecodes["AllInteger"]
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

# For other programs' eyes, where the object has no description of its own.
LONG_NAMES = {
    "value": "mean of the metric over the cell's rows",
    "model": "model",
    "task": "task",
    "scene": "scene",
    "phase": "phase",
    "metric": "metric",
    "other": "model that the difference is taken from",
    "statistic": "statistic",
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


def save(results: Archivable, path: PathLike) -> None:
    """Write a compressed NetCDF-4 archive, from which `load` gives the identical object.

    Parameters
    ----------
    results
        A DataTree, Dataset, DataArray or `Tasks`. Lazy results are computed once and written block
        by block, by this process alone.
    path
        The file. One that is already there is replaced, and stays as it was if the write fails.

    Examples
    --------
    >>> import pathlib, tempfile, rpx_xr as rx
    >>> summary = rx.summarize(rx.from_records(rx.simulate(n_models=2, rng=0)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.save(summary, pathlib.Path(folder, "summary.nc"))
    ...     rx.load(pathlib.Path(folder, "summary.nc")).identical(summary)
    True
    """
    save_over(results, path, None)


def save_over(results: Archivable, path: PathLike, seen: Fingerprint | None) -> None:
    """`save`, which is refused if `path` has changed since it had the fingerprint `seen`."""
    contents, groups = _split(results)
    contents["groups"] = {name: _listed(name, group) for name, group in groups.items()}
    with replacing(path, seen) as temporary:
        with _plainly_named(temporary) as plain, _new_file(plain, contents) as file:
            _write_groups(file, groups)
        with temporary.open("rb+") as raw:
            blank = netcdf.find_checksum(raw)
            assert blank is not None
            digits = netcdf.checksum(raw, blank)
            raw.seek(blank.start(1))
            raw.write(digits)


def _split(results: Archivable) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """What kind of object `results` is, and its Datasets by group path."""
    if isinstance(results, Tasks):
        groups = {f"/{path}": group for path, group in results.to_groups().items()}
        return {"kind": "Tasks", "name": None}, {"/": xr.Dataset()} | groups
    if isinstance(results, xr.DataTree):
        groups = {"/": results.to_dataset()} | {
            f"/{node.relative_to(results)}": node.to_dataset(inherit=False)
            for node in results.descendants
        }
        return {"kind": "DataTree", "name": results.name}, groups
    if isinstance(results, xr.Dataset):
        return {"kind": "Dataset", "name": None}, {"/": results}
    if not isinstance(results, xr.DataArray):
        raise RpxError(
            "results must be a DataTree, Dataset, DataArray or Tasks, not a "
            f"{type(results).__name__}. The call is save(results, path)."
        )
    name = results.name
    if not isinstance(name, str | None):
        raise RpxError(f"Cannot save an array named {name!r}. Rename it with a string.")
    is_free = _is_name(name) and name not in (*results.coords, *results.dims)
    dataset = results.to_dataset(name=name if is_free else "unnamed_values")
    return {"kind": "DataArray", "name": name}, {"/": dataset}


@contextmanager
def _plainly_named(file: Path) -> Iterator[Path]:
    """Where the library can write `file`: itself, or a file elsewhere that is then copied to it.

    The library takes a backslash for a "/", and on Windows fails in a folder whose name is not
    ASCII (netcdf4-python #1482), as the user's temporary folder may be too.
    """

    def is_plain(path: object) -> bool:
        return str(path).isascii() and "\\" not in str(path).replace(os.sep, "/")

    if is_plain(file):
        yield file
        return
    folders = filter(is_plain, (tempfile.gettempdir(), os.environ.get("PUBLIC", "/tmp")))
    with tempfile.TemporaryDirectory(dir=next(folders, None)) as folder:
        yield (plain := Path(folder, "archive.tmp"))
        shutil.copyfile(plain, file)


@contextmanager
def _writing() -> Iterator[None]:
    """Enter the library, and report its failures, such as a full disk, as the system's."""
    try:
        with netcdf.library():
            yield
    except (RuntimeError, AttributeError) as error:
        raise OSError(str(error)) from error


@contextmanager
def _new_file(path: Path, contents: Mapping[str, Any]) -> Iterator[netCDF4.Dataset]:
    file = None
    try:
        with _writing():
            file = netCDF4.Dataset(path, "w")
            file.setncattr_string(netcdf.CHECKSUM, netcdf.BLANK_CHECKSUM)
            file.setncattr(netcdf.VERSION, np.int32(netcdf.FORMAT_VERSION))
            file.setncattr("Conventions", "CF-1.11")
            file.sync()  # This puts the checksum near the start.
            file.setncattr(netcdf.CONTENTS, json.dumps(contents, separators=(",", ":")))
        yield file
        with _writing():
            file.close()
    finally:
        with suppress(OSError), _writing():
            if file is not None and file.isopen():
                file.close()


class _Write(NamedTuple):
    values: Any
    target: Any
    block: Sequence[int]


def _write_groups(file: netCDF4.Dataset, groups: Mapping[str, xr.Dataset]) -> None:
    """`to_netcdf` in two steps: xarray's store declares the variables, and their values follow.

    `to_netcdf` would write them in calls too long to hold a signal for, and lazy ones from dask's
    workers.
    """
    writes: list[_Write] = []
    late: dict[str, dict[Any, xr.Variable]] = {}
    for path, dataset in groups.items():
        variables, attributes = _with_cf_attributes(dataset)
        # The longest string sets the stored width, so lazy text is declared once it is whole.
        for name in [k for k, v in variables.items() if _is_text(v.dtype) and _is_lazy(v.data)]:
            lazy = variables.pop(name)
            whole = np.empty(lazy.shape, lazy.dtype)
            late.setdefault(path, {})[name] = lazy.copy(data=whole)
            writes.append(_Write(lazy.data, whole, lazy.data.chunksize))
        writes += _declare(file, path, variables, attributes)
    _write(writes)
    for path, variables in late.items():
        _write(_declare(file, path, variables, {}))


def _with_cf_attributes(dataset: xr.Dataset) -> tuple[dict[Any, xr.Variable], dict[str, Any]]:
    """The variables and the group's attributes as stored, with what other programs look for."""
    # CF lists coordinates with spaces between them, so such a name cannot be listed.
    auxiliary = {
        str(name): set(dataset.variables[name].dims)
        for name in dataset.coords
        if name not in dataset.dims and len(str(name).split()) == 1
    }

    def stored(attributes: Mapping[Any, Any], coordinates: Collection[str]) -> dict[str, Any]:
        forms = {k: _attribute(v)[1] for k, v in attributes.items() if k not in _OF_THE_FORMAT}
        return forms | ({"coordinates": " ".join(coordinates)} if coordinates else {})

    variables = {}
    for name, variable in dataset.variables.items():
        beside = [other for other, dims in auxiliary.items() if dims.issubset(variable.dims)]
        attributes = {"long_name": LONG_NAMES[name]} if name in LONG_NAMES else {}
        attributes |= stored(variable.attrs, () if name in dataset.coords else beside)
        values = variable.data if _is_lazy(variable.data) else variable.values
        variables[name] = xr.Variable(variable.dims, values, attributes, fastpath=True)
    return variables, stored(dataset.attrs, auxiliary)


def _declare(
    file: netCDF4.Dataset, path: str, variables: Mapping[Any, xr.Variable], attributes: Any
) -> list[_Write]:
    encoded = {name: _encoded(name, variable) for name, variable in variables.items()}
    writes = []

    def add(values: Any, target: Any) -> None:
        block = encoded[target.variable_name].encoding.get("chunksizes", values.shape)
        writes.append(_Write(values, target, block))

    with _writing():
        store = NetCDF4DataStore(file if path == "/" else file.createGroup(path), mode="w")
        store.store(encoded, attributes, writer=SimpleNamespace(add=add))
    return [write for write in writes if write.values.size]


def _write(writes: Sequence[_Write]) -> None:
    """Write block by block. The lazy values share a graph, so nothing is computed twice."""

    def put(target: Any, region: netcdf.Region, block: Any) -> None:
        with _writing():
            target[region or ...] = np.asarray(block)

    lazy, large = [], []
    with _writing():  # Entering the library takes longer than a small write.
        for write in writes:
            if _is_lazy(write.values):
                lazy.append(write)
            elif write.values.nbytes > 2**16:
                large.append(write)
            else:
                write.target[...] = write.values
    for values, target, block in large:
        for region in netcdf.regions(values.shape, block):
            put(target, region, values[region])
    if lazy:
        from rpx_xr.io.archive.stream import stream

        arrays = [values.rechunk(tuple(block), method="tasks") for values, _, block in lazy]
        places = [netcdf.regions(values.shape, block) for values, _, block in lazy]
        stream(arrays, lambda array, at, block: put(lazy[array].target, places[array][at], block))


def _encoded(name: str, variable: xr.Variable) -> xr.Variable:
    """With the encoding from which xarray stores it."""
    values, attributes = variable.data, variable.attrs
    shape = values.shape
    block = list(getattr(values, "chunksize", shape))
    encoding: dict[str, Any] = {"_FillValue": None}
    if _is_text(values.dtype):
        # NetCDF's own strings could not be compressed.
        values, attributes = _utf8(name, values), attributes | {"_Encoding": "utf-8"}
    elif values.dtype.kind in "mM":
        encoding |= {"dtype": "int64", "units": _TIME_UNITS[np.datetime_data(values.dtype)[0]]}
        if values.dtype.kind == "M":
            encoding["units"] += " since 1970-01-01"
            encoding["calendar"] = "proleptic_gregorian"
    if values.nbytes >= COMPRESS_FROM_BYTES:
        while math.prod(block) > 1 and math.prod(block) * values.itemsize > netcdf.BLOCK_BYTES:
            axis = next(axis for axis, size in enumerate(block) if size > 1)
            block[axis] = -(-block[axis] // 2)
        characters = [values.itemsize] if values.dtype.kind == "S" else []
        encoding |= {"zlib": True, "complevel": 1, "chunksizes": block + characters}
    return xr.Variable(variable.dims, values, attributes, encoding, fastpath=True)


def _is_lazy(values: Any) -> bool:
    return hasattr(values, "dask") and values.size > 0


def _is_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "OUT"
    )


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
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def _is_name(name: Any) -> bool:
    return (
        _is_plain_text(name)
        and _NAME.fullmatch(name) is not None
        and len(name.encode()) <= _MAX_NAME_BYTES
        and unicodedata.is_normalized("NFC", name)
    )


def _listed(path: str, dataset: xr.Dataset) -> dict[str, Any]:
    """A group's part of the contents: what NetCDF does not keep. It refuses what cannot be kept."""
    for name in (*filter(None, path.split("/")), *dataset.variables, *dataset.dims):
        if not _is_name(name):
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
    variables = {}
    for name, variable in dataset.variables.items():
        taken = {"M": ("units", "calendar"), "m": ("units",)}.get(variable.dtype.kind, ())
        variables[name] = {
            "dtype": _dtype_name(name, variable.dtype),
            "dims": variable.dims,
            "role": roles.get(name, "data"),
            "attrs": _attribute_kinds(variable.attrs, repr(name), taken),
        }
    return {"attrs": _attribute_kinds(dataset.attrs, f"the group {path!r}"), "variables": variables}


def _attribute_kinds(
    attributes: Mapping[Any, Any], owner: str, taken: Collection[str] = ()
) -> dict[str, str]:
    """How each attribute is stored. `taken` are names that the encoding needs."""
    kinds = {}
    for name in (name for name in attributes if name not in _OF_THE_FORMAT):
        if not _is_name(name) or name in (*_RESERVED, *taken) or name.startswith("_"):
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: NetCDF reserves or forbids that "
                "name. Rename the attribute."
            )
        try:
            kinds[name] = _attribute(attributes[name])[0]
        except ValueError as error:
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: this {error} would not come back "
                "as it is. Use text, a number, a boolean, None, or lists and str-keyed dicts."
            ) from None
    return kinds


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
