"""An open archive, which checks all that is read from it and says what is wrong with a bad one."""

import functools
import json
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.archive import layout
from rpx_xr.io.archive.seal import seal_is_broken

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_abandoned: list[Any] = []


class Archive:
    """An open archive. It holds on to its file, so saving over the path does not disturb it.

    A copy sent to another process opens the path anew, and refuses any other archive found there.
    """

    def __init__(self, path: Path, checksum: int | None = None) -> None:
        self.shown, self.path, self.checksum = path, path.absolute(), checksum
        self._file: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of, (self.path, self.checksum)

    def close(self) -> None:
        with layout.LIBRARY_LOCK:
            if self._file is not None and self._finalizer.detach():
                self._file.close()

    @contextmanager
    def file(self) -> Iterator[Any]:
        with layout.LIBRARY_LOCK:
            try:
                if self._file is None:
                    self._file = self._open()
                    self._finalizer = weakref.finalize(self, _close_when_safe, self._file)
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


@functools.lru_cache(maxsize=8)
def _copy_of(path: Path, checksum: int) -> Archive:
    """One copy for each worker, so that its tasks do not each open the file."""
    return Archive(path, checksum)


def _close_when_safe(file: Any) -> None:
    """Close a file under the library's lock, which garbage collection must not wait for."""
    _abandoned.append(file)
    if not layout.LIBRARY_LOCK.locked():
        with layout.LIBRARY_LOCK:
            while _abandoned:
                _abandoned.pop().close()
