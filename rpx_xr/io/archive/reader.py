"""Rebuilding the saved object from an archive."""

import functools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import dask.base
import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK, SerializableLock

from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.files import PathLike, as_path, fingerprint
from rpx_xr.io.archive import encoding, format_1, header, netcdf
from rpx_xr.protocol.values import switch

# An archive with less than the first is read in a fraction of a second. In a larger one, variables
# under the second are still read at once, since dask's bookkeeping would cost more than they do.
LAZY_ARCHIVE_BYTES, LAZY_VARIABLE_BYTES = 32 * 2**20, 2**20
# The contents say exactly what each variable was, where the CF conventions would guess.
_UNDECODED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords"),
    False,
)


def load(path: PathLike, *, lazy: bool | None = None, recover: bool = False) -> Any:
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
    recover
        Open a copy that another program, such as `nccopy`, has written. It is read whole, and its
        values and attributes are tested in place of its bytes. Format 2 has no such test.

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
    with Archive(as_path(path), recover=switch("recover", recover)) as archive:
        is_tasks = archive.contents["kind"] == "Tasks"
        lazy_from: float = math.inf
        if not (is_tasks or recover):
            is_large = lazy is None and archive.n_bytes > LAZY_ARCHIVE_BYTES
            lazy_from = 1 if lazy else LAZY_VARIABLE_BYTES if is_large else math.inf
        loaded = archive.load(archive.groups, lazy_from)
    return Tasks.of(loaded) if is_tasks else loaded


class Archive:
    """An open archive that has passed its checksum. Saving over its path does not disturb it.

    A copy sent to another process opens the path anew, and refuses any other archive found there.
    """

    def __init__(self, path: Path, *, recover: bool = False) -> None:
        self.path, self._absolute = path, path.absolute()
        self._has_lazy_variables = False
        self._senders_lock: Any = nullcontext()
        try:
            with path.open("rb") as raw:
                self._fingerprint = fingerprint(raw.fileno())
                # Windows cannot replace a file that is mapped.
                is_mapped = self._fingerprint[1] > LAZY_ARCHIVE_BYTES and os.name != "nt"
                self._image = (
                    mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else raw.read()
                )
                header.check_signature(path, self._image)
                is_trusted = recover or header.check_bytes(path, raw, self._image)
        except OSError as error:
            raise RpxError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        with ExitStack() as on_failure:
            with self._reading() as allow_signals:
                # This is open_datatree before it aligns the groups, which it cannot always do while
                # text is still characters. It gets the bytes that were tested: given the path, HDF5
                # would also fail on another process's lock, and on some folders' names.
                self._stored = xr.open_groups(
                    memoryview(self._image),  # type: ignore[arg-type]
                    engine="netcdf4",
                    create_default_indexes=False,
                    cache=False,
                    lock=False,  # Only closing goes without xarray's lock, and it has ours.
                    **_UNDECODED,
                )
                root = self._stored["/"]
                self._close = weakref.finalize(self, netcdf.close_when_free, root.close)
                self._close.atexit = False
                on_failure.push(self)
                allow_signals()
                self.version, self.contents = header.read(path, root.attrs, is_trusted)
                self.groups: dict[str, Any] = self.contents["groups"]
                self.checksum = root.attrs[header.CHECKSUM]
                if self.version == 1:
                    text = root.attrs[header.CONTENTS]
                    format_1.check_contents(self._stored, text, self.checksum)
            if recover and self.version > 2:
                self._check_values()
            on_failure.pop_all()

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file, unless lazy variables need it: then it closes with the last of them."""
        if not self._has_lazy_variables:
            with netcdf.library():
                self._close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._absolute, self.checksum, HDF5_LOCK.token)

    @property
    def n_bytes(self) -> int:
        """The size of its values, once they are read."""
        return sum(group.nbytes for group in self._stored.values())

    def load(self, groups: Iterable[str], lazy_from: float) -> Any:
        """The saved object. Of a tree, only these groups are read."""
        datasets = {group: self.dataset(group, lazy_from) for group in groups}
        kind, name = self.contents["kind"], self.contents["name"]
        if kind == "DataArray":
            (array,) = datasets["/"].data_vars.values()
            array.name = name
            return array
        return datasets["/"] if kind == "Dataset" else xr.DataTree.from_dict(datasets, name=name)

    def dataset(self, group: str, lazy_from: float) -> xr.Dataset:
        """A group, whose numeric data variables of `lazy_from` bytes or more are dask arrays."""
        listed, values = self.groups[group], {}
        with self._reading() as allow_signals:
            for name, entry in listed["variables"].items():
                stored, dtype = self._stored[group].variables[name], encoding.dtype_of(entry)
                if stored.dtype.kind in "SOUT":
                    values[name] = encoding.decoded_text(stored.values, dtype)
                elif entry["role"] == "data" and stored.nbytes >= lazy_from:
                    values[name] = self._deferred(group, name, dtype)
                else:
                    values[name] = np.empty(stored.shape, dtype)
                    for region in netcdf.regions(stored.shape, _block_shape(stored)):
                        values[name][region] = self._read(stored, region)
                        allow_signals()
            return encoding.decoded_group(self._stored[group], listed, values)

    def _check_values(self) -> None:
        datasets = (self.dataset(group, math.inf) for group in self.groups)
        if encoding.values_checksum(datasets) != self.contents["crc32"]:
            raise header.damaged(
                self.path, "its values or attributes are not those that were saved"
            )

    def _deferred(self, group: str, name: str, dtype: np.dtype) -> Any:
        self._has_lazy_variables = True
        stored = self._stored[group].variables[name]
        read = functools.partial(self._read_later, group, name, dtype)
        key = "load-" + dask.base.tokenize(str(self._absolute), self.checksum, group, name)
        return netcdf.BlockSource(read, stored.shape, dtype).to_dask(_block_shape(stored), key)

    def _read_later(self, group: str, name: str, dtype: np.dtype, region: Any) -> np.ndarray:
        # A map shows what is written into the file itself, as by `cp`, and may then crash.
        now = fingerprint(self._absolute) if isinstance(self._image, mmap.mmap) else ()
        if now[:1] == self._fingerprint[:1] and now != self._fingerprint:
            with Archive(self._absolute) as found:
                found._check_is(self.checksum)
            self._fingerprint = now
        with self._reading():
            block = self._read(self._stored[group].variables[name], region)
        return block.astype(dtype, copy=False)

    def _read(self, stored: xr.Variable, region: netcdf.Region) -> np.ndarray:
        block = stored[region].values
        if isinstance(self._image, mmap.mmap):
            # Otherwise the pages that were read would count as this process's memory.
            self._image.madvise(mmap.MADV_DONTNEED)
        return block

    def _check_is(self, checksum: Any) -> None:
        if self.checksum != checksum:
            raise RpxError(f"{self.path} has been replaced since it was loaded. Load it again.")

    @contextmanager
    def _reading(self) -> Iterator[Callable[[], None]]:
        """Enter the library, and report whatever it cannot make sense of as damage."""
        try:
            with netcdf.library() as allow_signals, self._senders_lock:
                yield allow_signals
        except RpxError:
            raise
        except (OSError, RuntimeError, AttributeError, LookupError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise header.damaged(self.path, reason) from error


@functools.lru_cache(maxsize=8)  # A worker seldom reads from more archives at a time.
def _reopened(path: Path, checksum: Any, lock_token: Any) -> Archive:
    """One copy for each worker, so that its tasks do not each open the file."""
    if not path.exists():
        raise RpxError(f"A worker cannot see {path}. Open it with load(path, lazy=False).")
    # If the user calls `to_netcdf`, workers write under the sender's lock and not under their own.
    senders_lock = nullcontext() if lock_token == HDF5_LOCK.token else SerializableLock(lock_token)
    with netcdf.library(), senders_lock:
        archive = Archive(path)
    archive._check_is(checksum)
    archive._senders_lock = senders_lock
    return archive


def _block_shape(stored: xr.Variable) -> tuple[int, ...]:
    """The shape that was compressed as one, and so is best read as one."""
    return stored.encoding.get("chunksizes") or stored.shape
