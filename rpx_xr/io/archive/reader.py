"""Rebuilding the saved object from an archive."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path
from rpx_xr.io.archive import layout
from rpx_xr.io.archive.handle import Archive

LAZY_ARCHIVE_BYTES = 32 * 2**20
LAZY_VARIABLE_BYTES = 2**20


def load(path: PathLike, *, lazy: bool | None = None) -> Any:
    """The DataTree, Dataset or DataArray that `save` wrote to `path`.

    An archive with more than 32 MiB of values opens lazily: its large variables are dask arrays.
    `lazy=False` reads and checks everything now, and `lazy=True` defers every numeric variable.
    """
    if not isinstance(lazy, bool | None):
        raise RpxError(f"lazy must be True, False or None, not {lazy!r}.")
    return _load(path, lazy, None)


def load_group(path: PathLike, group: str) -> Any:
    """One group of a saved DataTree, or None if it lacks that; any other saved object whole."""
    loaded = _load(path, False, group)
    if not isinstance(loaded, xr.DataTree):
        return loaded
    return loaded[group].to_dataset() if group in loaded.groups else None


def _load(path: PathLike, lazy: bool | None, only: str | None) -> Any:
    archive = Archive(as_path(path))
    try:
        # Lazy variables keep the archive open, and it closes with the last of them.
        return _read(archive, lazy, only)
    except BaseException:
        archive.close()
        raise


def _read(archive: Archive, lazy: bool | None, only: str | None) -> Any:
    contents = archive.contents()
    entries = [
        entry for group in contents["groups"].values() for entry in group["variables"].values()
    ]
    is_large = lazy is None and sum(map(_byte_size, entries)) > LAZY_ARCHIVE_BYTES
    lazy_from = 1 if lazy else LAZY_VARIABLE_BYTES if is_large else math.inf
    groups = {
        name: _read_group(archive, name, group, lazy_from)
        for name, group in contents["groups"].items()
        if only is None or name in ("/", only)
    }
    if contents["kind"] == "DataTree":
        return xr.DataTree.from_dict(groups, name=contents["name"])
    if contents["kind"] == "Dataset":
        return groups["/"]
    (array,) = groups["/"].data_vars.values()
    array.name = contents["name"]
    return array


def _read_group(archive: Archive, path: str, group: dict[str, Any], lazy_from: float) -> Any:
    entries = group["variables"]
    variables = {}
    for name, entry in entries.items():
        is_number = not layout.is_text(_dtype(entry))
        is_lazy = entry["role"] == "data" and is_number and _byte_size(entry) >= lazy_from
        values = (_deferred if is_lazy else _values)(archive, path, name, entry)
        attributes = archive.attributes(path, name, entry["attrs"])
        variables[name] = xr.Variable(entry["dims"], values, attributes)
    coordinates = {name: variables.pop(name) for name in entries if entries[name]["role"] != "data"}
    indexes = {}
    for name in [name for name in entries if entries[name]["role"] == "index"]:
        indexes[name] = xr.indexes.PandasIndex.from_variables({name: coordinates[name]}, options={})
        coordinates |= indexes[name].create_variables({name: coordinates[name]})
    attributes = archive.attributes(path, None, group["attrs"])
    return xr.Dataset(variables, xr.Coordinates(coordinates, indexes), attributes)


def _values(archive: Archive, group: str, name: str, entry: dict[str, Any]) -> np.ndarray:
    dtype = _dtype(entry)
    is_text = layout.is_text(dtype)
    values = np.empty(entry["shape"], "S1" if is_text else dtype)
    for region, checksum in _blocks(entry):
        values[region] = archive.block(group, name, region, checksum).astype(values.dtype)
    return layout.characters_to_text(values, dtype) if is_text else values


def _deferred(archive: Archive, group: str, name: str, entry: dict[str, Any]) -> Any:
    import dask.array
    from dask.base import tokenize
    from dask.task_spec import Task

    dtype = _dtype(entry)
    chunks = dask.array.core.normalize_chunks(tuple(entry["block"]), tuple(entry["shape"]))
    layer = "load-" + tokenize(str(archive.path), archive.checksum, group, name, entry)
    keys = [(layer, *index) for index in np.ndindex(*map(len, chunks))]
    tasks = {
        key: Task(key, _decoded_block, archive, dtype, group, name, region, checksum)
        for key, (region, checksum) in zip(keys, _blocks(entry), strict=True)
    }
    return dask.array.Array(tasks, layer, chunks, dtype=dtype)


def _decoded_block(archive: Archive, dtype: np.dtype, *place: Any) -> np.ndarray:
    return archive.block(*place).astype(dtype, copy=False)


def _blocks(entry: dict[str, Any]) -> Iterator[tuple[layout.Region, int]]:
    return zip(layout.regions(entry["shape"], entry["block"]), entry["crc32"], strict=True)


def _dtype(entry: dict[str, Any]) -> Any:
    return layout.named_dtype(entry["dtype"])


def _byte_size(entry: dict[str, Any]) -> int:
    return layout.byte_size(entry["shape"], layout.stored_dtype(_dtype(entry)))
