"""Writing an archive with xarray, after refusing what would not come back as it is."""

import json
import math
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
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
    with replacing(path, seen) as temporary:
        with _plainly_named(temporary) as plain, _new_file(plain) as file:
            # All are declared first, since NetCDF flushes at each turn from that to writing.
            writers = {name: _GroupWriter(file, name, group) for name, group in groups.items()}
            _write([write for each in writers.values() for write in each.writes])
            for each in writers.values():
                each.declare_lazy_text()
                _write(each.writes)
            contents["groups"] = {name: each.listed for name, each in writers.items()}
            with _writing():
                file.setncattr(netcdf.CONTENTS, json.dumps(contents, separators=(",", ":")))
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
def _new_file(path: Path) -> Iterator[netCDF4.Dataset]:
    file = None
    try:
        with _writing():
            file = netCDF4.Dataset(path, "w")
            file.setncattr_string(netcdf.CHECKSUM, netcdf.BLANK_CHECKSUM)
            file.setncatts({netcdf.VERSION: np.int32(netcdf.FORMAT_VERSION)})
            file.setncatts({"Conventions": "CF-1.11"})
            file.sync()  # This puts the checksum near the start.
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


class _GroupWriter:
    """A group on its way into the file. `listed` is its part of the contents.

    This is `to_netcdf` in two steps: xarray's store encodes and declares the variables, and their
    values wait in `writes`. `to_netcdf` would write them in calls too long to hold a signal for,
    and lazy ones from dask's workers.
    """

    def __init__(self, file: netCDF4.Dataset, path: str, dataset: xr.Dataset) -> None:
        _check_group(path, dataset)
        kinds, attributes = _attributes(dataset.attrs, f"the group {path!r}")
        self.listed: dict[str, Any] = {
            "attrs": kinds,
            "variables": dict.fromkeys(dataset.variables),
        }
        self.writes: list[_Write] = []
        self._roles = dict.fromkeys(dataset.coords, "coordinate")
        self._roles |= dict.fromkeys(dataset.xindexes, "index")
        # CF lists coordinates with spaces between them, so such a name cannot be listed.
        self._auxiliary = {
            str(name): set(dataset.variables[name].dims)
            for name in self._roles
            if name not in dataset.dims and len(str(name).split()) == 1
        }
        listed = {name for v in dataset.data_vars.variables.values() for name in self._beside(v)}
        if unlisted := [name for name in self._auxiliary if name not in listed]:
            attributes["coordinates"] = " ".join(unlisted)
        # The longest string sets the stored width, so lazy text is declared once it is whole.
        self._late: dict[Any, tuple[xr.Variable, np.ndarray]] = {}
        for name, variable in dataset.variables.items():
            if _is_text(variable.dtype) and _is_lazy(variable.data):
                self._late[name] = variable, np.empty(variable.shape, variable.dtype)
                self.writes.append(
                    _Write(variable.data, self._late[name][1], variable.data.chunksize)
                )
        with _writing():
            self._store = NetCDF4DataStore(
                file if path == "/" else file.createGroup(path), mode="w"
            )
        self._declare(
            {k: v for k, v in dataset.variables.items() if k not in self._late}, attributes
        )

    def declare_lazy_text(self) -> None:
        """Follows the first `writes`, which have gathered it."""
        self.writes = []
        if self._late:
            self._declare({k: v.copy(data=whole) for k, (v, whole) in self._late.items()}, {})

    def add(self, values: Any, target: Any) -> None:
        """The store calls this for each variable that it has declared."""
        block = self.listed["variables"][target.variable_name]["block"]
        self.writes.append(_Write(values, target, block))

    def _declare(self, variables: Mapping[Any, xr.Variable], attributes: Mapping[str, Any]) -> None:
        stored = {}
        for name, variable in variables.items():
            stored[name], entry = _encoded_variable(name, variable)
            self.listed["variables"][name] = entry | {"role": self._roles.get(name, "data")}
            if name not in self._roles and (beside := self._beside(variable)):
                stored[name].attrs["coordinates"] = " ".join(beside)
        with _writing():
            self._store.store(stored, attributes, writer=self)

    def _beside(self, variable: xr.Variable) -> list[str]:
        return [name for name, dims in self._auxiliary.items() if dims.issubset(variable.dims)]


def _write(writes: Sequence[_Write]) -> None:
    """Write the small values at once and the rest block by block. Lazy ones share a graph."""

    def put(target: Any, region: netcdf.Region, block: Any) -> None:
        with _writing():
            target[region or ...] = np.asarray(block)

    lazy, large = [], []
    with _writing():
        for write in writes:
            if _is_lazy(write.values):
                lazy.append(write)
            elif write.values.nbytes > 2**16:
                large.append(write)
            elif write.values.size:
                write.target[...] = write.values
    for values, target, block in large:
        for region in netcdf.regions(values.shape, block):
            put(target, region, values[region])
    if lazy:
        from rpx_xr.io.archive.stream import stream

        arrays = [values.rechunk(tuple(block), method="tasks") for values, _, block in lazy]
        places = [netcdf.regions(values.shape, block) for values, _, block in lazy]
        stream(arrays, lambda array, at, block: put(lazy[array].target, places[array][at], block))


def _encoded_variable(name: str, variable: xr.Variable) -> tuple[xr.Variable, dict[str, Any]]:
    dtype: Any = variable.dtype
    values = variable.data if _is_lazy(variable.data) else variable.values
    shape, block = variable.shape, getattr(values, "chunksize", variable.shape)
    encoding: dict[str, Any] = {"_FillValue": None}
    hints = {"long_name": LONG_NAMES[name]} if name in LONG_NAMES else {}
    if _is_text(dtype):
        # NetCDF's own strings could not be compressed.
        values = _utf8(name, values)
        shape = block = (*shape, values.itemsize)
        hints["_Encoding"] = "utf-8"
    elif not isinstance(dtype, np.dtype) or dtype.char not in "?mM" + _NUMBER_TYPES:
        raise RpxError(
            f"Cannot save {name!r}: NetCDF has no type for {dtype}. "
            "Convert it with astype to float, int, bool or str."
        )
    elif dtype.kind in "mM":
        encoding |= {"dtype": "int64", "units": _TIME_UNITS[np.datetime_data(dtype)[0]]}
        if dtype.kind == "M":
            encoding["units"] += " since 1970-01-01"
            encoding["calendar"] = "proleptic_gregorian"
    item_bytes = 1 if _is_text(dtype) else dtype.itemsize
    sizes = [max(size, 1) for size in block]
    while math.prod(sizes) * item_bytes > netcdf.BLOCK_BYTES:
        axis = next(axis for axis, size in enumerate(sizes) if size > 1)
        sizes[axis] = -(-sizes[axis] // 2)
    if math.prod(shape) * item_bytes >= COMPRESS_FROM_BYTES:
        encoding |= {"zlib": True, "complevel": 1, "chunksizes": sizes}
    kinds, attributes = _attributes(
        variable.attrs, repr(name), *encoding.keys() & {"units", "calendar"}
    )
    entry = {"dtype": _dtype_name(dtype), "dims": variable.dims, "block": sizes, "attrs": kinds}
    return xr.Variable(variable.dims, values, hints | attributes, encoding), entry


def _is_lazy(values: Any) -> bool:
    return hasattr(values, "dask") and values.size > 0


def _is_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "OUT"
    )


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, pd.StringDtype):
        return f"pandas:{dtype.name}"
    if dtype.kind == "T":
        return "T:nan" if hasattr(dtype, "na_object") else "T"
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


def _check_group(path: str, dataset: xr.Dataset) -> None:
    name: Hashable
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


def _attributes(
    attributes: Mapping[Any, Any], owner: str, *taken: str
) -> tuple[dict[str, str], dict[str, Any]]:
    """The attributes' kinds and their stored forms. `taken` are names that the encoding needs."""
    kinds, stored = {}, {}
    for name, value in attributes.items():
        # An archive that was opened with plain xarray still carries these.
        if name in (netcdf.VERSION, netcdf.CONTENTS, netcdf.CHECKSUM):
            continue
        if not _is_name(name) or name in (*_RESERVED, *taken) or name.startswith("_"):
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: NetCDF reserves or forbids that "
                "name. Rename the attribute."
            )
        try:
            kinds[name], stored[name] = _attribute(value)
        except ValueError as error:
            raise RpxError(
                f"Cannot save the attribute {name!r} of {owner}: this {error} would not come back "
                "as it is. Use text, a number, a boolean, None, or lists and str-keyed dicts."
            ) from None
    return kinds, stored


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
