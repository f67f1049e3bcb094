"""An archive's version, contents and checksum, which tell whether it can be trusted.

Some damage crashes the HDF5 library, so the file's bytes are tested before the library sees them.
That needs a few facts from the HDF5 file format specification, which are named where they are used.
"""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import netCDF4
import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.files import HDF5_SIGNATURE
from rpx_xr.io.archive import format_1

FORMAT_VERSION = 3
VERSION, CONTENTS = "rpx_xr_format_version", "rpx_xr_contents"
CHECKSUM, SIZE = "rpx_xr_checksum", "rpx_xr_size"
ATTRIBUTES = (VERSION, CONTENTS, CHECKSUM, SIZE)

# The superblock opens the file. It has a checksum of its own, and changes while a writer has the
# file open. In its version 2, which NetCDF writes, these bytes hold the address of the file's end.
_SUPERBLOCK_BYTES, _END_ADDRESS = 48, slice(28, 36)
# The checksum and the size are the first variable-length attributes. So they lie in this many
# first bytes, in a heap that can be read and changed without the library.
_HEAD_BYTES = 2**16
# In the heap a text follows its length (0x1c), which tells it from a user's text that looks alike.
_STORED_CHECKSUM = re.compile(rb"\x1c\0{7}CRC-32 of the file: ([0-9a-f]{8})")
_STORED_SIZE = re.compile(rb"Bytes that rpx-xr wrote: ([0-9]{15})")
# An attribute's name is followed by its type (0x10 is an integer), its shape and its value.
_STORED_VERSION = re.compile(VERSION.encode() + rb"\0\x10.{31}(.)", re.DOTALL)


class ForeignFileError(RpxError):
    """The file is no archive of ours, damaged or not."""

    @classmethod
    def of(cls, path: Path, reason: str) -> "ForeignFileError":
        return cls(
            f"{path} is not an rpx-xr archive: {reason}. "
            "Give a file that rpx_xr.save or `rpx-xr --output NAME.nc` wrote."
        )


def begin(path: Path, contents: Mapping[str, Any]) -> None:
    """Start a file with the header alone. Once the rest is written, `seal` completes it."""
    with netCDF4.Dataset(path, "w") as file:
        file.setncattr_string(CHECKSUM, "CRC-32 of the file: 00000000")
        file.setncattr_string(SIZE, f"Bytes that rpx-xr wrote: {0:015}")
        file.setncatts({VERSION: np.int32(FORMAT_VERSION), "Conventions": "CF-1.11"})
        file.sync()  # The contents can be long, and must not come before the heap.
        file.setncattr(CONTENTS, json.dumps(contents, separators=(",", ":")))


def seal(path: Path) -> None:
    """Fill in the size, and then the checksum, which covers it."""
    with path.open("rb+") as raw:
        for pattern in (_STORED_SIZE, _STORED_CHECKSUM):
            raw.seek(0)
            blank = pattern.search(raw.read(_HEAD_BYTES))
            assert blank is not None
            is_size = pattern is _STORED_SIZE
            digits = b"%015d" % path.stat().st_size if is_size else _checksum(raw, blank)
            raw.seek(blank.start(1))
            raw.write(digits)


def _checksum(raw: BinaryIO, stored: re.Match[bytes]) -> bytes:
    """What the stored digits should be: the CRC-32 of all else after the superblock."""
    crc = zlib.crc32(stored.string[_SUPERBLOCK_BYTES : stored.start(1)])
    raw.seek(stored.end(1))
    while piece := raw.read(2**18):
        crc = zlib.crc32(piece, crc)
    return b"%08x" % crc


def check_signature(path: Path, image: Any) -> None:
    if not HDF5_SIGNATURE.startswith(image[: len(HDF5_SIGNATURE)]):
        raise ForeignFileError.of(path, "it is not a NetCDF-4 file")
    if len(image) < _SUPERBLOCK_BYTES:
        raise damaged(path, "it is all but empty")


def check_bytes(path: Path, raw: BinaryIO, image: Any) -> bool:
    """Refuse bytes that differ from those written, and say whether the file has their checksum.

    `image` holds the bytes of the open file `raw`. Format 1 and other programs' files have no such
    checksum, so `read` judges them.
    """
    stored = _STORED_CHECKSUM.search(image[:_HEAD_BYTES])
    is_intact = stored[1] == _checksum(raw, stored) if stored else format_1.seal_holds(raw)
    if not is_intact:
        version = max(map(ord, _STORED_VERSION.findall(image)), default=0)
        if version > FORMAT_VERSION:  # It may sum its bytes in another way.
            raise _unknown_version(path, version)
        if stored or version > 1:
            raise _changed(path, image)
        if is_intact is not None:
            raise damaged(path, "its bytes do not match their checksum")
    return stored is not None


def read(path: Path, attributes: Mapping[str, Any], is_trusted: bool) -> tuple[int, dict[str, Any]]:
    """The version and the contents, from the attributes of the root group.

    Only format 1, which has other checksums, may be read without `is_trusted`.
    """
    if attributes.keys().isdisjoint(ATTRIBUTES):
        raise ForeignFileError.of(path, "it is a NetCDF file from another program")
    version = attributes[VERSION]
    if version not in range(1, FORMAT_VERSION + 1):
        raise _unknown_version(path, version)
    if version > 1 and not is_trusted:
        raise damaged(path, "it has no checksum")
    return int(version), json.loads(attributes[CONTENTS])


def _changed(path: Path, image: Any) -> RpxError:
    """What most likely happened to a file whose bytes do not match their checksum."""
    has_end_address = image[len(HDF5_SIGNATURE)] >= 2  # the superblock's version
    if has_end_address and int.from_bytes(image[_END_ADDRESS], "little") != len(image):
        return damaged(path, "it is not as long as it says")
    recovery = (
        f"recover it in Python with rpx_xr.save(rpx_xr.load({str(path)!r}, recover=True), "
        "'recovered.nc')"
    )
    # Only the library makes a file of another length that is consistent in itself.
    written = _STORED_SIZE.search(image)
    if written and int(written[1]) != len(image):
        return RpxError(
            f"{path} was rewritten or edited by another program, such as nccopy, so its bytes no "
            f"longer match their checksum. Use the original, or {recovery}, which works if its "
            "contents are still the same."
        )
    return RpxError(
        f"{path} is damaged or edited, or was rewritten by a program such as nccopy: its bytes do "
        "not match their checksum. Use the original, or make it again from the records. If you "
        f"know it to be a lossless copy, {recovery}."
    )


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
