"""Writing an archive with xarray, after refusing what would not come back as it is."""

import json
import math
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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
            contents["groups"] = _write_groups(file, groups)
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
            file.sync()
        yield file
        with _writing():
            file.close()
    finally:
        with suppress(OSError), _writing():
            if file is not None and file.isopen():
                file.close()


class _Writes(list[tuple[Any, Any, list[int]]]):
    """The values that xarray has declared, each with its place in the file and its block's shape.

    `to_netcdf` would write them at once, uninterruptibly, and lazy ones from dask's workers.
    """

    def declare(self, group: Any, dataset: xr.Dataset, entries: dict[str, Any]) -> None:
        """Have xarray encode a group's variables and make them, but for those that it has."""
        with _writing():
            self._made = set(group.variables)
            self._entries = entries
            dataset.dump_to_store(NetCDF4DataStore(group, mode="w"), writer=self)

    def add(self, values: Any, target: Any) -> None:
        if target.variable_name not in self._made:
            self.append((values, target, self._entries[target.variable_name]["block"]))

    def write(self, *unwritten: Any) -> list[np.ndarray]:
        """Write them all. Lazy ones share a graph with `unwritten`, whose values are returned."""
        gathered = [np.empty(array.shape, array.dtype) for array in unwritten]
        lazy = [(a, whole, a.chunksize) for a, whole in zip(unwritten, gathered, strict=True)]
        while self:
            values, target, block = self.pop(0)
            if _is_lazy(values):
                lazy.append((values, target, block))
            else:
                for region in netcdf.regions(values.shape, block):
                    _write_block(target, region, values[region])
        if lazy:
            from rpx_xr.io.archive.stream import stream

            arrays = [values.rechunk(tuple(block), method="tasks") for values, _, block in lazy]
            places = [netcdf.regions(values.shape, block) for values, _, block in lazy]
            stream(arrays, lambda a, b, block: _write_block(lazy[a][1], places[a][b], block))
        return gathered


def _write_block(target: Any, region: netcdf.Region, block: Any) -> None:
    block = np.asarray(block)
    with _writing():
        target[... if block.shape == target.shape else region] = block


def _write_groups(file: netCDF4.Dataset, groups: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """Write the groups, and return their entries in the contents."""
    listed: dict[str, Any] = {}
    writes = _Writes()
    # The longest string sets the stored width, so lazy text is declared once it is whole.
    late: dict[str, dict[str, xr.Variable]] = {}
    for path, dataset in groups.items():
        _check_group(path, dataset)
        late[path] = {
            str(name): variable
            for name, variable in dataset.variables.items()
            if _is_text(variable.dtype) and _is_lazy(variable.data)
        }
        kinds, attributes = _attributes(dataset.attrs, f"the group {path!r}")
        listed[path] = {"attrs": kinds, "variables": {name: {} for name in dataset.variables}}
        early = dataset.drop_vars(late[path]) if late[path] else dataset
        with _writing():
            group = file if path == "/" else file.createGroup(path)
        entries = listed[path]["variables"]
        writes.declare(group, _encoded(early, attributes, entries), entries)
    texts = iter(writes.write(*(text.data for own in late.values() for text in own.values())))
    for path, own in late.items():
        if own:
            dataset, entries = groups[path].copy(), listed[path]["variables"]
            for name in own:
                dataset.variables[name].data = next(texts)
            group = file if path == "/" else file[path]
            writes.declare(group, _encoded(dataset, {}, entries), entries)
    writes.write()
    return listed


def _encoded(dataset: xr.Dataset, attributes: Any, entries: dict[str, Any]) -> xr.Dataset:
    """The group as xarray should store it. This fills in each variable's entry in the contents."""
    variables: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for name, variable in dataset.variables.items():
        is_data = name not in dataset.coords
        role = "data" if is_data else "index" if name in dataset.xindexes else "coordinate"
        stored, entry = _encoded_variable(str(name), variable)
        entries[str(name)] = entries[str(name)] or entry | {"role": role}
        # CF lists coordinates with spaces between them, so such a name cannot be listed.
        (variables if is_data or " " in str(name) else coords)[name] = stored
    return xr.Dataset(variables, xr.Coordinates(coords, indexes={}), attributes)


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
