"""An archive's version, contents and checksum, which tell whether it can be trusted."""

import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import netCDF4
import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.files import HDF5_SIGNATURE

FORMAT_VERSION = 2
VERSION, CONTENTS, CHECKSUM = "rpx_xr_format_version", "rpx_xr_contents", "rpx_xr_checksum"
ATTRIBUTES = (VERSION, CONTENTS, CHECKSUM)

# HDF5 has its own checksum of these first bytes, and changes them while a writer has the file open.
_SUPERBLOCK_BYTES = 48
# The checksum is the first variable-length attribute, and so lies near the start, in a heap whose
# bytes can be set and tested without the library. Its length tells it from text that looks like it.
_STORED_CHECKSUM = re.compile(rb"\x1c\0{7}CRC-32 of the file: ([0-9a-f]{8})")
# In HDF5 an attribute's name is followed by its type (0x10: an integer), its shape and its value.
_STORED_VERSION = re.compile(VERSION.encode() + rb"\0\x10.{31}(.)", re.DOTALL)


def write(file: netCDF4.Dataset, contents: Mapping[str, Any]) -> None:
    """Begin a new file. Once it is closed, `fill_in_checksum` ends it."""
    file.setncattr_string(CHECKSUM, "CRC-32 of the file: 00000000")
    file.setncatts({VERSION: np.int32(FORMAT_VERSION), "Conventions": "CF-1.11"})
    file.sync()  # This puts the checksum near the start.
    file.setncattr(CONTENTS, json.dumps(contents, separators=(",", ":")))


def fill_in_checksum(path: Path) -> None:
    with path.open("rb+") as raw:
        blank = _STORED_CHECKSUM.search(raw.read(2**16))
        assert blank is not None
        digits = _checksum(raw, blank)
        raw.seek(blank.start(1))
        raw.write(digits)


def _checksum(raw: BinaryIO, stored: re.Match[bytes]) -> bytes:
    """What the stored digits should be: the CRC-32 of all else after the superblock."""
    crc = zlib.crc32(stored.string[_SUPERBLOCK_BYTES : stored.start(1)])
    raw.seek(stored.end(1))
    while piece := raw.read(2**18):
        crc = zlib.crc32(piece, crc)
    return b"%08x" % crc


def check_bytes(path: Path, raw: BinaryIO, image: Any) -> bool:
    """Whether it has format 2's checksum. Damage is refused here: some would crash the library."""
    if not HDF5_SIGNATURE.startswith(image[: len(HDF5_SIGNATURE)]):
        raise _foreign(path, "it is not a NetCDF-4 file")
    if len(image) < _SUPERBLOCK_BYTES:
        raise damaged(path, "it is all but empty")
    stored = _STORED_CHECKSUM.search(image[: 2**16])
    is_whole = stored[1] == _checksum(raw, stored) if stored else _format_1_seal_holds(raw)
    if not is_whole:
        version = max(map(ord, _STORED_VERSION.findall(image)), default=0)
        if version > FORMAT_VERSION:  # It may sum its bytes otherwise.
            raise _unknown_version(path, version)
        if is_whole is not None or version > 1:
            raise damaged(path, "its bytes do not match their checksum")
    return stored is not None


def _format_1_seal_holds(raw: BinaryIO) -> bool | None:
    """Format 1 ends with the CRC-32 of its first and last 16 MiB. None if a writer opened it."""
    mark, reach = b"\nrpx_xr seal ", 16 * 2**20
    raw.seek(11)
    is_open_for_writing = raw.read(1) == b"\1"
    raw.seek(-len(mark) - 8, os.SEEK_END)
    _, is_sealed, digits = raw.read().partition(mark)
    if is_open_for_writing or not is_sealed:
        return None
    size = raw.tell() - len(mark) - len(digits)
    raw.seek(0)
    crc = zlib.crc32(raw.read(min(size, reach)))
    tail = raw.seek(max(raw.tell(), size - reach))
    return digits == b"%08x" % zlib.crc32(raw.read(size - tail), crc)


def read(path: Path, file: netCDF4.Dataset, is_summed: bool) -> tuple[int, dict[str, Any], str]:
    """The version, contents and checksum of a file that has passed `check_bytes`."""
    found = file.__dict__
    if found.keys().isdisjoint(ATTRIBUTES):
        raise _foreign(path, "it is a NetCDF file from another program")
    version, text, checksum = (found[name] for name in ATTRIBUTES)
    if version not in range(1, FORMAT_VERSION + 1):
        raise _unknown_version(path, version)
    if version > 1 and not is_summed:
        raise damaged(path, "it has no checksum")
    contents = json.loads(text)
    if version == 1:  # Its checksum is of the contents and of every attribute that they list.
        values = [text]
        for name, listed in contents["groups"].items():
            group = file if name == "/" else file[name]
            values += map(group.getncattr, listed["attrs"])
            for variable, entry in listed["variables"].items():
                values += map(group.variables[variable].getncattr, entry["attrs"])
        summed = json.dumps(values, ensure_ascii=False, default=lambda item: item.tolist())
        if zlib.crc32(summed.encode()) != checksum:
            raise damaged(path, "its attributes do not match their checksum")
    return int(version), contents, str(checksum)


def _unknown_version(path: Path, version: object) -> RpxError:
    if not str(version).isdecimal() or version == 0:
        return damaged(path, "it has no valid format version")
    return RpxError(
        f"{path} is in a newer format: version {version}, and this rpx-xr reads up to "
        f"version {FORMAT_VERSION}. Upgrade rpx-xr to read it."
    )


def damaged(path: Path, reason: str) -> RpxError:
    return RpxError(
        f"{path} is damaged: it was cut short, corrupted or edited ({reason}). "
        "Restore it from a copy, or make it again from the records."
    )


def _foreign(path: Path, reason: str) -> RpxError:
    return RpxError(
        f"{path} is not an rpx-xr archive: {reason}. "
        "Give a file that rpx_xr.save or `rpx-xr --output NAME.nc` wrote."
    )
