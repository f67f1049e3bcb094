"""Rebuilding the saved object from an archive."""

import functools
import math
import mmap
import os
import pickle
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import NetCDF4DataStore

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path, fingerprint
from rpx_xr.io.archive import header, netcdf
from rpx_xr.io.archive.encoding import dtype_named, saved_attributes

LAZY_ARCHIVE_BYTES = 32 * 2**20
LAZY_VARIABLE_BYTES = 2**20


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
            return Tasks.of(archive.load(math.inf, archive.groups))
        is_large = lazy is None and archive.n_bytes() > LAZY_ARCHIVE_BYTES
        lazy_from = 1 if lazy else LAZY_VARIABLE_BYTES if is_large else math.inf
        return archive.load(lazy_from, archive.groups)


class Archive:
    """An archive whose checksum has been tested. Saving over its path does not disturb it.

    A copy sent to another process opens the path anew, and refuses any other archive found there.
    """

    def __init__(self, path: Path, lock: Any = None) -> None:
        self.path, self._absolute = path, path.absolute()
        self._is_needed_later, self._lock = False, lock or nullcontext()
        try:
            with path.open("rb") as raw:
                self._fingerprint = fingerprint(raw.fileno())
                # Windows cannot replace a file that is mapped.
                is_mapped = self._fingerprint[1] > LAZY_ARCHIVE_BYTES and os.name != "nt"
                self._image = (
                    mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else raw.read()
                )
                is_summed = header.check_bytes(path, raw, self._image)
        except OSError as error:
            raise RpxError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        with ExitStack() as undo:
            with self._reading():
                # By path, HDF5 would fail on another process's lock and on some folders' names.
                self._file = netCDF4.Dataset("archive", memory=self._image)
                self._closing = weakref.finalize(self, netcdf.close_when_free, self._file)
                self._closing.atexit = False
                undo.push(self)
                self._file.set_auto_maskandscale(False)
                self._file.set_auto_chartostring(False)
                self.version, self.contents, self.checksum = header.read(
                    path, self._file, is_summed
                )
                # A worker must read under the lock that `to_netcdf` sends it for its writes.
                self._lock = lock or NetCDF4DataStore(self._file, mode="r").lock
            undo.pop_all()
        self.groups: dict[str, Any] = self.contents["groups"]

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file, unless lazy variables need it: then it closes with the last of them."""
        if not self._is_needed_later:
            with netcdf.library():
                self._closing()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._absolute, self.checksum, pickle.dumps(self._lock))

    def check_is(self, checksum: str) -> None:
        if self.checksum != checksum:
            raise RpxError(f"{self.path} has been replaced since it was loaded. Load it again.")

    def n_bytes(self) -> int:
        with self._reading():
            return sum(
                _n_bytes(variable)
                for group in self.groups
                for variable in self._group(group).variables.values()
            )

    def load(self, lazy_from: float, groups: Iterable[str]) -> Any:
        """The saved object, of a tree only these groups."""
        datasets = {group: self.dataset(group, lazy_from) for group in groups}
        kind, name = self.contents["kind"], self.contents["name"]
        if kind == "DataArray":
            (array,) = datasets["/"].data_vars.values()
            array.name = name
            return array
        return datasets["/"] if kind == "Dataset" else xr.DataTree.from_dict(datasets, name=name)

    def dataset(self, group: str, lazy_from: float) -> xr.Dataset:
        """A group, whose numeric data variables of `lazy_from` bytes or more are dask arrays."""
        variables: dict[str, xr.Variable] = {}
        coords: dict[str, xr.Variable] = {}
        indexes = {}
        with self._reading() as allow_signals:
            node = self._group(group)
            for name, entry in self.groups[group]["variables"].items():
                stored, is_data = node.variables[name], entry["role"] == "data"
                if is_data and stored.dtype.kind != "S" and _n_bytes(stored) >= lazy_from:
                    values = self._deferred(group, stored, entry)
                else:
                    values = self._values(stored, entry, allow_signals)
                variable = xr.Variable(entry["dims"], values, saved_attributes(stored, entry))
                if entry["role"] == "index":
                    index = xr.indexes.PandasIndex.from_variables({name: variable}, options={})
                    indexes[name], variable = index, index.create_variables({name: variable})[name]
                (variables if is_data else coords)[name] = variable
            attributes = saved_attributes(node, self.groups[group])
        return xr.Dataset(variables, xr.Coordinates(coords, indexes), attributes)

    def _values(self, stored: Any, entry: dict[str, Any], allow_signals: Callable[[], None]) -> Any:
        """A variable's values as they were saved. In the file, text has a dimension of bytes."""
        dtype, is_text, shape = dtype_named(entry["dtype"]), stored.dtype.kind == "S", stored.shape
        values = np.empty(shape, "S1" if is_text else dtype)
        for number, region in enumerate(netcdf.regions(shape, _block(stored, entry))):
            values[region] = self._read(stored, entry, number, region)
            allow_signals()
        if not is_text:
            return values
        text = [item.decode() for item in values.ravel().view(f"S{shape[-1]}").tolist()]
        if isinstance(dtype, pd.StringDtype):
            return pd.array(text, dtype)
        return np.array(text, dtype).reshape(shape[:-1])

    def _deferred(self, group: str, stored: Any, entry: dict[str, Any]) -> Any:
        import dask.array
        from dask.task_spec import Task

        self._is_needed_later = True
        block, name = _block(stored, entry), stored.name
        chunks = dask.array.core.normalize_chunks(block, stored.shape)
        layer = "load-" + dask.base.tokenize(str(self._absolute), self.checksum, group, name)
        tasks: dict[Any, Any] = {}
        indices, regions = np.ndindex(*map(len, chunks)), netcdf.regions(stored.shape, block)
        for number, (index, region) in enumerate(zip(indices, regions, strict=True)):
            key = (layer, *index)
            tasks[key] = Task(key, Archive._read_later, self, group, name, number, region)
        return dask.array.Array(tasks, layer, chunks, dtype=dtype_named(entry["dtype"]))

    def _read_later(self, group: str, name: str, number: int, region: netcdf.Region) -> np.ndarray:
        # A map shows what is written into the file itself, as by `cp`, and may then crash.
        now = fingerprint(self._absolute) if isinstance(self._image, mmap.mmap) else ()
        if now[:1] == self._fingerprint[:1] and now != self._fingerprint:
            with Archive(self._absolute, self._lock) as found:
                found.check_is(self.checksum)
            self._fingerprint = now
        entry = self.groups[group]["variables"][name]
        with self._reading():
            block = self._read(self._group(group).variables[name], entry, number, region)
        return block.astype(dtype_named(entry["dtype"]), copy=False)

    def _read(self, stored: Any, entry: dict[str, Any], number: int, region: Any) -> np.ndarray:
        block = np.asarray(stored[region or ...])
        if isinstance(self._image, mmap.mmap):
            self._image.madvise(mmap.MADV_DONTNEED)
        if "crc32" in entry:  # Format 1 sums each block, and not all of the file.
            little_endian = block.astype(block.dtype.newbyteorder("<"), "C")
            if entry["crc32"][number] != zlib.crc32(little_endian.data):
                raise ValueError(f"the values of {stored.name!r} do not match their checksum")
        return block

    def _group(self, group: str) -> Any:
        return self._file if group == "/" else self._file[group]

    @contextmanager
    def _reading(self) -> Iterator[Callable[[], None]]:
        try:
            with netcdf.library() as allow_signals, self._lock:
                yield allow_signals
        except RpxError:
            raise
        except (OSError, RuntimeError, AttributeError, LookupError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise header.damaged(self.path, reason) from error


@functools.lru_cache(maxsize=8)
def _reopened(path: Path, checksum: str, lock: bytes) -> Archive:
    """One copy for each worker, so that its tasks do not each open the file."""
    if not path.exists():
        raise RpxError(f"A worker cannot see {path}. Open it with load(path, lazy=False).")
    archive = Archive(path, pickle.loads(lock))
    archive.check_is(checksum)
    return archive


def _n_bytes(stored: netCDF4.Variable) -> int:
    return math.prod(stored.shape) * stored.dtype.itemsize


def _block(stored: netCDF4.Variable, entry: dict[str, Any]) -> tuple[int, ...]:
    """The shape that is read at once. Format 1 lists the one that it has summed."""
    chunks = entry.get("block") or stored.chunking()
    return stored.shape if chunks == "contiguous" else tuple(chunks)
