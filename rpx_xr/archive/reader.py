"""Reading an archive, with every block checked against the sum that was stored for it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.archive import layout
from rpx_xr.archive.seal import seal_is_broken
from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path

LAZY_ARCHIVE_BYTES = 32 * 2**20
LAZY_VARIABLE_BYTES = 2**20

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def load(path: PathLike, *, lazy: bool | None = None) -> Any:
    """The DataTree, Dataset or DataArray that `save` wrote to `path`.

    An archive with more than 32 MiB of values opens lazily: its large variables are dask arrays.
    `lazy=False` reads and checks everything now, and `lazy=True` defers every numeric variable.
    """
    if not isinstance(lazy, bool | None):
        raise RpxError(f"lazy must be True, False or None, not {lazy!r}.")
    archive = _Archive(as_path(path))
    try:
        return _read(archive, lazy)
    finally:
        if not archive.has_lazy_readers:
            archive.close()


def _read(archive: "_Archive", lazy: bool | None) -> Any:
    contents = archive.contents()
    entries = [
        entry for group in contents["groups"].values() for entry in group["variables"].values()
    ]
    is_large = lazy is None and sum(map(_byte_size, entries)) > LAZY_ARCHIVE_BYTES
    lazy_from = 1 if lazy else LAZY_VARIABLE_BYTES if is_large else math.inf
    groups = {
        name: _read_group(archive, name, group, lazy_from)
        for name, group in contents["groups"].items()
    }
    archive.has_lazy_readers = any(
        variable.chunks is not None
        for group in groups.values()
        for variable in group.variables.values()
    )
    if contents["kind"] == "DataTree":
        return xr.DataTree.from_dict(groups, name=contents["name"])
    if contents["kind"] == "Dataset":
        return groups["/"]
    (array,) = groups["/"].data_vars.values()
    array.name = contents["name"]
    return array


class _Archive:
    """An open archive. It holds on to its file, so saving over the path does not disturb it.

    A copy sent to another process opens the path anew, and refuses any other archive found there.
    """

    def __init__(self, path: Path) -> None:
        self.shown, self.path = path, path.absolute()
        self.checksum: int | None = None
        self.has_lazy_readers = False
        self._file: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None}

    def close(self) -> None:
        with layout.LIBRARY_LOCK:
            if self._file is not None:
                self._file.close()

    @contextmanager
    def file(self) -> Iterator[Any]:
        with layout.LIBRARY_LOCK:
            try:
                if self._file is None:
                    self._file = self._open()
                yield self._file
            except RpxError:
                raise
            except (OSError, RuntimeError, AttributeError, LookupError, ValueError) as error:
                raise self.damaged(getattr(error, "strerror", None) or str(error)) from error

    def _open(self) -> Any:
        try:
            with self.path.open("rb") as raw:
                signature = raw.read(len(_HDF5_SIGNATURE))
                if seal_is_broken(raw):
                    raise self.damaged("its bytes do not match their checksum")
        except OSError as error:
            remedy = "Check the path."
            if self.checksum is not None:
                remedy = "Workers that cannot see it need load(path, lazy=False)."
            raise RpxError(f"Cannot read {self.shown}: {error.strerror}. {remedy}") from error
        if not signature:
            raise self.damaged("it is empty")
        if not _HDF5_SIGNATURE.startswith(signature):
            raise self.foreign("it is not a NetCDF-4 file")
        file = layout.open_netcdf(self.path, "r")
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        if self.checksum not in (None, file.__dict__.get(layout.CHECKSUM_ATTRIBUTE, -1)):
            file.close()
            raise RpxError(f"{self.shown} has been replaced since it was loaded. Load it again.")
        return file

    def contents(self) -> dict[str, Any]:
        with self.file() as file:
            attributes = file.__dict__
            version = attributes.get(layout.VERSION_ATTRIBUTE)
            if version is None and layout.CONTENTS_ATTRIBUTE not in attributes:
                raise self.foreign("it is a NetCDF file from another program")
            if str(version).isdecimal() and int(version) > layout.FORMAT_VERSION:
                raise RpxError(
                    f"{self.shown} is in a newer format: version {version}, and this rpx-xr reads "
                    f"up to version {layout.FORMAT_VERSION}. Upgrade rpx-xr to read it."
                )
            if not isinstance(version, Integral) or version < 1:
                raise self.damaged("it has no valid format version")
            text = attributes[layout.CONTENTS_ATTRIBUTE]
            self.checksum = layout.header_checksum(file, text)
            if self.checksum != attributes[layout.CHECKSUM_ATTRIBUTE]:
                raise self.damaged("its attributes do not match their checksum")
            return json.loads(text)

    def attributes(self, group: str, name: str | None, kinds: dict[str, str]) -> dict[str, Any]:
        with self.file() as file:
            node = layout.find_group(file, group)
            owner = node if name is None else node.variables[name]
            return {
                key: layout.decode_attribute(kind, owner.getncattr(key))
                for key, kind in kinds.items()
            }

    def block(self, group: str, name: str, region: layout.Region, checksum: int) -> np.ndarray:
        with self.file() as file:
            variable = layout.find_group(file, group).variables[name]
            variable.set_var_chunk_cache(layout.NO_CACHE)
            stored = np.asarray(variable[region or ...])
        if layout.block_checksum(stored) != checksum:
            raise self.damaged(f"the values of {name!r} do not match their checksum")
        return stored

    def damaged(self, reason: str) -> RpxError:
        return RpxError(
            f"{self.shown} is damaged: it was cut short, corrupted or edited ({reason}). "
            "Restore it from a copy, or make it again from the records."
        )

    def foreign(self, reason: str) -> RpxError:
        return RpxError(
            f"{self.shown} is not an rpx-xr archive: {reason}. "
            "Give a file that rpx_xr.save or `rpx-xr --output NAME.nc` wrote."
        )


def _read_group(archive: _Archive, path: str, group: dict[str, Any], lazy_from: float) -> Any:
    entries = group["variables"]
    variables = {}
    for name, entry in entries.items():
        is_number = np.dtype(entry["dtype"]).kind not in layout.TEXT_KINDS
        is_lazy = entry["role"] == "data" and is_number and _byte_size(entry) >= lazy_from
        values = (_deferred if is_lazy else _values)(archive, path, name, entry)
        attributes = archive.attributes(path, name, entry["attrs"])
        variables[name] = xr.Variable(entry["dims"], values, attributes)
    coordinates = {name: variables.pop(name) for name in entries if entries[name]["role"] != "data"}
    dataset = xr.Dataset(
        variables,
        xr.Coordinates(coordinates, indexes={}),
        archive.attributes(path, None, group["attrs"]),
    )
    for name, entry in entries.items():
        if entry["role"] == "index":
            dataset = dataset.set_xindex(name)
    return dataset


def _values(archive: _Archive, group: str, name: str, entry: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(entry["dtype"])
    is_text = dtype.kind in layout.TEXT_KINDS
    values = np.empty(entry["shape"], "S1" if is_text else dtype)
    for region, checksum in _blocks(entry):
        values[region] = archive.block(group, name, region, checksum).astype(values.dtype)
    return layout.characters_to_text(values, dtype) if is_text else values


def _deferred(archive: _Archive, group: str, name: str, entry: dict[str, Any]) -> Any:
    import dask.array
    from dask.base import tokenize
    from dask.task_spec import Task

    dtype = np.dtype(entry["dtype"])
    chunks = dask.array.core.normalize_chunks(tuple(entry["block"]), tuple(entry["shape"]))
    layer = "load-" + tokenize(str(archive.path), archive.checksum, group, name, entry)
    keys = [(layer, *index) for index in np.ndindex(*map(len, chunks))]
    tasks = {
        key: Task(key, _decoded_block, archive, dtype, group, name, region, checksum)
        for key, (region, checksum) in zip(keys, _blocks(entry), strict=True)
    }
    return dask.array.Array(tasks, layer, chunks, dtype=dtype)


def _decoded_block(archive: _Archive, dtype: np.dtype, *place: Any) -> np.ndarray:
    return archive.block(*place).astype(dtype, copy=False)


def _blocks(entry: dict[str, Any]) -> Iterator[tuple[layout.Region, int]]:
    return zip(layout.regions(entry["shape"], entry["block"]), entry["crc32"], strict=True)


def _byte_size(entry: dict[str, Any]) -> int:
    dtype = np.dtype(entry["dtype"])
    return layout.byte_size(
        entry["shape"], np.dtype("S1") if dtype.kind in layout.TEXT_KINDS else dtype
    )
