"""What reading and writing share: safe calls into the NetCDF library, and the file's checksum."""

import itertools
import re
import signal
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import netCDF4

FORMAT_VERSION = 2
VERSION = "rpx_xr_format_version"
CONTENTS = "rpx_xr_contents"
CHECKSUM = "rpx_xr_checksum"
BLOCK_BYTES = 4 * 2**20

# HDF5 has its own checksum of these first bytes, and changes them while a writer has the file open.
SUPERBLOCK_BYTES = 48
# The checksum is the first variable-length attribute, and so lies near the start, in a heap whose
# bytes can be set and tested without the library. Damage to that heap can crash the library.
BLANK_CHECKSUM = "CRC-32 of the file: 00000000"
# There it follows its length, which tells it from any text that looks like it.
_STORED_CHECKSUM = re.compile(rb"\x1c\0{7}CRC-32 of the file: ([0-9a-f]{8})")

Region = tuple[slice, ...]

_lock = threading.RLock()
_abandoned: list[Any] = []


@contextmanager
def library() -> Iterator[None]:
    """Enter the library, which is not thread-safe, and which must not be interrupted.

    netCDF4 swallows a KeyboardInterrupt, and one inside xarray leaves its lock held for ever. So a
    signal waits for the end of the call, and no call handles more than a block of numbers.
    """
    with _lock, ExitStack() as stack:
        waiting = stack.enter_context(ExitStack())
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    stack.callback(signal.signal, number, handler)
                    signal.signal(
                        number, lambda number, _: waiting.callback(signal.raise_signal, number)
                    )
        # Blocks are read and written whole, so a cache would only hold a copy of each variable.
        stack.callback(netCDF4.set_chunk_cache, *netCDF4.get_chunk_cache())
        netCDF4.set_chunk_cache(1)
        yield


def close_when_free(file: netCDF4.Dataset) -> None:
    """Close a file from the garbage collector, which could deadlock if it waited for its turn."""
    _abandoned.append(file)
    if _lock.acquire(blocking=False):
        try:
            while _abandoned:
                _abandoned.pop().close()
        finally:
            _lock.release()


def regions(shape: Sequence[int], block: Sequence[int]) -> list[Region]:
    """The blocks that tile an array, in row-major order."""
    edges = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    )
    return list(itertools.product(*edges))


def find_checksum(file: BinaryIO) -> re.Match[bytes] | None:
    """The digits of the stored checksum, and their place."""
    file.seek(0)
    return _STORED_CHECKSUM.search(file.read(2**16))


def checksum(file: BinaryIO, stored: re.Match[bytes]) -> bytes:
    """What the digits should be: the CRC-32 of all else after the superblock."""
    crc = zlib.crc32(stored.string[SUPERBLOCK_BYTES : stored.start(1)])
    file.seek(stored.end(1))
    while piece := file.read(2**18):
        crc = zlib.crc32(piece, crc)
    return b"%08x" % crc
