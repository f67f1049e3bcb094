"""Rebuilding the saved object from an archive, or saying what is wrong with the file."""

import functools
import json
import math
import mmap
import os
import pickle
import re
import weakref
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import NetCDF4DataStore

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import HDF5_SIGNATURE, PathLike, as_path, fingerprint
from rpx_xr.io.archive import netcdf

LAZY_ARCHIVE_BYTES = 32 * 2**20
LAZY_VARIABLE_BYTES = 2**20
_DECODERS: dict[str, Any] = {"json": json.loads, "number": np.generic.item, "array": np.atleast_1d}
# In HDF5 an attribute's name is followed by its type (0x10: an integer), its shape and its value.
_VERSION_BYTE = re.compile(netcdf.VERSION.encode() + rb"\0\x10.{31}(.)", re.DOTALL)


def load(path: PathLike, *, lazy: bool | None = None) -> Any:
    """The DataTree, Dataset, DataArray or `Tasks` that `save` wrote.

    Parameters
    ----------
    path
        The archive. One that is damaged, edited, from another program or in a newer format is
        refused.
    lazy
        By default the large variables of an archive with over 32 MiB of values are dask arrays.
        False reads everything now, and True defers every numeric variable. A `Tasks` is
        always in memory.

    Examples
    --------
    >>> import pathlib, tempfile, rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, rng=0))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rx.save(cube, pathlib.Path(folder, "board.nc"))
    ...     loaded = rx.load(pathlib.Path(folder, "board.nc"))
    >>> loaded.identical(cube)
    True
    """
    if not isinstance(lazy, bool | None):
        raise RpxError(f"lazy must be True, False or None, not {lazy!r}.")
    with Archive(as_path(path)) as archive:
        if archive.contents["kind"] == "Tasks":
            return Tasks.of(archive.load(lazy=False))
        return archive.load(lazy)


class _Stored(NamedTuple):
    """A variable that has not been read. Text has one more dimension, of its bytes."""

    in_file: netCDF4.Variable
    dtype: Any  # As it was saved.
    shape: tuple[int, ...]
    block: tuple[int, ...]
    n_bytes: int
    is_text: bool
    attrs: dict[str, Any]


class Archive:
    """An archive whose checksum has been tested. Saving over its path does not disturb it.

    A copy sent to another process opens the path anew, and refuses any other archive found there.
    """

    def __init__(self, path: Path, lock: Any = None) -> None:
        self.path, self._absolute = path, path.absolute()
        self._variables: dict[str, dict[str, _Stored]] = {}
        self._is_needed_later, self._lock = False, lock or nullcontext()
        try:
            with path.open("rb") as raw:
                self._fingerprint = fingerprint(raw.fileno())
                self._image = _image(raw)
                is_summed = self._check_bytes(raw)
        except OSError as error:
            raise RpxError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        with ExitStack() as undo:
            with self._reading():
                # By path, HDF5 would fail on another process's lock and on some folders' names.
                self._file = netCDF4.Dataset("archive", memory=self._image)
                self._closing = weakref.finalize(self, netcdf.close_when_free, self._file)
                self._closing.atexit = False
                undo.push(self)
                self.version, self.contents, self.checksum = self._header(is_summed)
                # A worker must read under the lock that `to_netcdf` sends it for its writes.
                shared = lock or NetCDF4DataStore(self._file, mode="r").lock
            self._lock = shared
            undo.pop_all()

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file, unless lazy variables need it: then it closes with the last of them."""
        if not self._is_needed_later:
            with netcdf.library():
                self._closing()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._absolute, self.checksum, pickle.dumps(self._lock))

    def load(self, lazy: bool | None, groups: Collection[str] | None = None) -> Any:
        """The saved object; of a tree only these `groups`, if they are given."""
        wanted = [g for g in self.contents["groups"] if groups is None or g in ("/", *groups)]
        size = sum(stored.n_bytes for group in wanted for stored in self._stored(group).values())
        is_large = lazy is None and size > LAZY_ARCHIVE_BYTES
        lazy_from = 1 if lazy else LAZY_VARIABLE_BYTES if is_large else math.inf
        datasets = {group: self._dataset(group, lazy_from) for group in wanted}
        kind, name = self.contents["kind"], self.contents["name"]
        if kind == "Dataset":
            return datasets["/"]
        if kind == "DataArray":
            (array,) = datasets["/"].data_vars.values()
            array.name = name
            return array
        return xr.DataTree.from_dict(datasets, name=name)

    def values(self, group: str, name: str) -> Any:
        """One variable's values, as they were saved."""
        stored = self._stored(group)[name]
        values = np.empty(stored.shape, "S1" if stored.is_text else stored.dtype)
        for number, region in enumerate(netcdf.regions(stored.shape, stored.block)):
            values[region] = self._block(group, name, number, region)
        if not stored.is_text:
            return values
        text = [item.decode() for item in values.ravel().view(f"S{values.shape[-1]}").tolist()]
        if isinstance(stored.dtype, pd.StringDtype):
            return pd.array(text, stored.dtype)
        return np.array(text, stored.dtype).reshape(values.shape[:-1])

    def _dataset(self, group: str, lazy_from: float) -> xr.Dataset:
        listed = self.contents["groups"][group]
        variables: dict[str, xr.Variable] = {}
        coords: dict[str, xr.Variable] = {}
        indexes = {}
        for name, entry in listed["variables"].items():
            stored, is_data = self._stored(group)[name], entry["role"] == "data"
            is_lazy = is_data and not stored.is_text and stored.n_bytes >= lazy_from
            values = (self._deferred if is_lazy else self.values)(group, name)
            variable = xr.Variable(entry["dims"], values, stored.attrs)
            if entry["role"] == "index":
                indexes[name] = xr.indexes.PandasIndex.from_variables({name: variable}, options={})
                variable = indexes[name].create_variables({name: variable})[name]
            (variables if is_data else coords)[name] = variable
        with self._reading():
            attributes = _attributes(self._group(group), listed)
        return xr.Dataset(variables, xr.Coordinates(coords, indexes), attributes)

    def _deferred(self, group: str, name: str) -> Any:
        import dask.array
        from dask.base import tokenize
        from dask.task_spec import Task

        self._is_needed_later = True
        stored = self._stored(group)[name]
        chunks = dask.array.core.normalize_chunks(stored.block, stored.shape)
        layer = "load-" + tokenize(str(self._absolute), self.checksum, group, name)
        keys = [(layer, *index) for index in np.ndindex(*map(len, chunks))]
        regions = netcdf.regions(stored.shape, stored.block)
        tasks = {
            key: Task(key, Archive._block, self, group, name, number, regions[number])
            for number, key in enumerate(keys)
        }
        return dask.array.Array(tasks, layer, chunks, dtype=stored.dtype)

    def _block(self, group: str, name: str, number: int, region: netcdf.Region) -> np.ndarray:
        stored = self._stored(group)[name]
        if isinstance(self._image, mmap.mmap):
            self._check_not_overwritten()
            self._image.madvise(mmap.MADV_DONTNEED)
        with self._reading():
            block = np.asarray(stored.in_file[region or ...])
        if crcs := self.contents["groups"][group]["variables"][name].get("crc32"):  # Format 1.
            little_endian = block.astype(block.dtype.newbyteorder("<"), "C")
            if crcs[number] != zlib.crc32(little_endian.data):
                raise self._damaged(f"the values of {name!r} do not match their checksum")
        return block if stored.is_text else block.astype(stored.dtype, copy=False)

    def _check_not_overwritten(self) -> None:
        """A map shows what is written into the file itself, as by `cp`, and may then crash."""
        now = fingerprint(self._absolute)
        if now[:1] == self._fingerprint[:1] and now != self._fingerprint:
            with Archive(self._absolute, self._lock) as found:
                if found.checksum != self.checksum:
                    raise _replaced(self.path)
            self._fingerprint = now

    def _group(self, group: str) -> Any:
        return self._file if group == "/" else self._file[group]

    def _stored(self, group: str) -> dict[str, _Stored]:
        if group not in self._variables:
            with self._reading():
                found, listed = self._group(group).variables, self.contents["groups"][group]
                self._variables[group] = {
                    name: _stored(found[name], entry) for name, entry in listed["variables"].items()
                }
        return self._variables[group]

    def _check_bytes(self, raw: BinaryIO) -> bool:
        """Whether the file has format 2's checksum. Some damage would crash the library."""
        signature = self._image[: len(HDF5_SIGNATURE)]
        if not HDF5_SIGNATURE.startswith(signature):
            raise self._foreign("it is not a NetCDF-4 file")
        if signature != HDF5_SIGNATURE:
            raise self._damaged("it is all but empty")
        stored = netcdf.find_checksum(raw)
        is_whole = (
            stored[1] == netcdf.checksum(raw, stored) if stored else _format_1_seal_holds(raw)
        )
        if not is_whole:
            # Only format 1 may have no checksum here, and a newer one may sum its bytes otherwise.
            version = max(map(ord, _VERSION_BYTE.findall(self._image)), default=0)
            self._refuse_newer(version)
            if is_whole is not None or version > 1:
                raise self._damaged("its bytes do not match their checksum")
        return stored is not None

    def _header(self, is_summed: bool) -> tuple[int, dict[str, Any], str]:
        attributes = self._file.__dict__
        version = attributes.get(netcdf.VERSION)
        if version is None and netcdf.CONTENTS not in attributes:
            raise self._foreign("it is a NetCDF file from another program")
        self._refuse_newer(int(str(version)) if str(version).isdecimal() else 0)
        if not isinstance(version, Integral) or version < 1:
            raise self._damaged("it has no valid format version")
        text, checksum = attributes[netcdf.CONTENTS], attributes[netcdf.CHECKSUM]
        if not (self._format_1_checksum(text) == checksum if version == 1 else is_summed):
            raise self._damaged("its attributes do not match their checksum")
        return int(version), json.loads(text), str(checksum)

    def _format_1_checksum(self, contents: str) -> int:
        """The CRC-32 of the contents and of every attribute that they list."""
        values = [contents]
        for path, listed in json.loads(contents)["groups"].items():
            group = self._group(path)
            values += map(group.getncattr, listed["attrs"])
            for name, entry in listed["variables"].items():
                values += map(group.variables[name].getncattr, entry["attrs"])
        text = json.dumps(values, ensure_ascii=False, default=lambda item: item.tolist())
        return zlib.crc32(text.encode())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with netcdf.library(), self._lock:
                yield
        except RpxError:
            raise
        except (OSError, RuntimeError, AttributeError, LookupError, ValueError) as error:
            raise self._damaged(getattr(error, "strerror", None) or str(error)) from error

    def _refuse_newer(self, version: int) -> None:
        if version > netcdf.FORMAT_VERSION:
            raise RpxError(
                f"{self.path} is in a newer format: version {version}, and this rpx-xr reads up to "
                f"version {netcdf.FORMAT_VERSION}. Upgrade rpx-xr to read it."
            )

    def _damaged(self, reason: str) -> RpxError:
        return RpxError(
            f"{self.path} is damaged: it was cut short, corrupted or edited ({reason}). "
            "Restore it from a copy, or make it again from the records."
        )

    def _foreign(self, reason: str) -> RpxError:
        return RpxError(
            f"{self.path} is not an rpx-xr archive: {reason}. "
            "Give a file that rpx_xr.save or `rpx-xr --output NAME.nc` wrote."
        )


def _image(raw: BinaryIO) -> bytes | mmap.mmap:
    """The file's bytes. Windows cannot replace a file that is mapped, so there they are read."""
    if raw.seek(0, os.SEEK_END) > LAZY_ARCHIVE_BYTES and os.name != "nt":
        return mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
    raw.seek(0)
    return raw.read()


def _format_1_seal_holds(raw: BinaryIO) -> bool | None:
    """Format 1 ends with the CRC-32 of its first and last 16 MiB. None if a writer opened it."""
    mark, reach = b"\nrpx_xr seal ", 16 * 2**20
    raw.seek(11)
    is_open_for_writing = raw.read(1) == b"\1"
    size = raw.seek(0, os.SEEK_END)
    raw.seek(max(size - len(mark) - 8, 0))
    _, is_sealed, digits = raw.read().partition(mark)
    if is_open_for_writing or not is_sealed:
        return None
    size -= len(mark) + len(digits)
    raw.seek(0)
    crc = zlib.crc32(raw.read(min(size, reach)))
    tail = raw.seek(max(raw.tell(), size - reach))
    return digits == b"%08x" % zlib.crc32(raw.read(size - tail), crc)


@functools.lru_cache(maxsize=8)
def _reopened(path: Path, checksum: str, lock: bytes) -> Archive:
    """One copy for each worker, so that its tasks do not each open the file."""
    if not path.exists():
        raise RpxError(f"A worker cannot see {path}. Open it with load(path, lazy=False).")
    archive = Archive(path, pickle.loads(lock))
    if archive.checksum != checksum:
        raise _replaced(path)
    return archive


def _replaced(path: Path) -> RpxError:
    return RpxError(f"{path} has been replaced since it was loaded. Load it again.")


def _stored(variable: netCDF4.Variable, entry: dict[str, Any]) -> _Stored:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    shape, chunks = variable.shape, variable.chunking()
    # Format 1 lists the blocks that it has summed.
    block = tuple(entry.get("block") or (shape if chunks == "contiguous" else chunks))
    n_bytes, is_text = math.prod(shape) * variable.dtype.itemsize, variable.dtype.kind == "S"
    attrs = _attributes(variable, entry)
    return _Stored(variable, _dtype(entry["dtype"]), shape, block, n_bytes, is_text, attrs)


def _dtype(name: str) -> Any:
    if name.startswith("pandas:"):
        return pd.api.types.pandas_dtype(name.removeprefix("pandas:"))
    return np.dtypes.StringDType(na_object=np.nan) if name == "T:nan" else np.dtype(name)


def _attributes(owner: Any, listed: dict[str, Any]) -> dict[str, Any]:
    """Those that the object had, with their types. The others are for other programs."""
    return {
        name: _DECODERS.get(kind, lambda value: value)(owner.getncattr(name))
        for name, kind in listed["attrs"].items()
    }
