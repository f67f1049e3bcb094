"""A text file as blocks of whole lines.

Polars is given one block at a time. Its scans of a whole file are no faster, and map or read so far
ahead that a file of 700 MB takes 350 MB more.
"""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.table import Unreadable

# Large enough that the cost of a call to polars does not show.
BLOCK_BYTES = 4 * 2**20
# No prompt is this long, so such a row is most likely a quote that was not closed.
MAX_LINE_BYTES = 64 * 2**20


class Block(NamedTuple):
    data: bytes
    first_line: int
    share_read: float


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
    """The file, and its content after any gzip and byte-order mark."""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield file, stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RpxError(f"the gzip is cut off or damaged ({error}). Copy it again.") from None


def read_bytes(path: Path, n_bytes: int = -1) -> bytes:
    with _opened(path) as (_, stream):
        return stream.read(n_bytes)


def blocks(path: Path) -> Iterator[Block]:
    line, size = 1, path.stat().st_size
    with _opened(path) as (file, stream):
        while data := stream.read(BLOCK_BYTES):
            rest_of_line = stream.readline(MAX_LINE_BYTES)
            if len(rest_of_line) == MAX_LINE_BYTES:
                raise too_long(line + data.count(b"\n"))
            data += rest_of_line
            if b"\n" not in data:
                data = data.replace(b"\r", b"\n")
            if b"\0" in data:
                decode(data, line)
            yield Block(data, line, file.tell() / size)
            line += data.count(b"\n")


def too_long(line: int) -> Unreadable:
    return Unreadable(
        f"line {line}",
        f"the row is longer than the limit of {MAX_LINE_BYTES // 2**20} MB. Check for a quote "
        "that is not closed, and that each row ends with a line feed.",
    )


def decode(data: bytes, line: int = 1) -> str:
    """The text of bytes that start on this line of the file."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        offset, found = error.start, f"the byte 0x{error.object[error.start]:02x}"
    else:
        if b"\0" not in data:
            return text
        offset, found = data.index(b"\0"), "a zero byte"
    line += data.count(b"\n", 0, offset)
    raise Unreadable(
        f"line {line}",
        f'this is not UTF-8 text: it has {found}. Save the file as UTF-8 (in Excel, "CSV UTF-8").',
    )
