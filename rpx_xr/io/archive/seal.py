"""A checksum after the end of the NetCDF data, which is tested before the library sees the file.

One flipped byte in HDF5's global heap, which has no checksum of its own, crashes the library. The
heap and the other metadata lie at the two ends of an archive, so a large one is not read whole.
Other readers ignore the seal, and a program that edits the file removes it.
"""

import os
import zlib
from typing import BinaryIO

MARK = b"\nrpx_xr seal "
END_BYTES = 16 * 2**20

_SEAL_BYTES = len(MARK) + 8


def append_seal(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    seal = _seal(file, size)
    file.seek(size)
    file.write(seal)


def seal_is_broken(file: BinaryIO) -> bool:
    """Whether the file has a seal that does not match it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _SEAL_BYTES, 0))
    _, mark, checksum = file.read().partition(MARK)
    found = mark + checksum
    return bool(mark) and found != _seal(file, size - len(found))


def _seal(file: BinaryIO, size: int) -> bytes:
    head_stop = min(size, END_BYTES)
    checksum = 0
    for start, stop in ((0, head_stop), (max(head_stop, size - END_BYTES), size)):
        file.seek(start)
        checksum = zlib.crc32(file.read(stop - start), checksum)
    return MARK + b"%08x" % checksum
