"""Text as blocks of whole lines, so that memory does not grow with the file."""

import codecs
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np

from rpx_xr.io.records.limits import MAX_LINE_BYTES
from rpx_xr.io.records.source import Unreadable

BLOCK_BYTES = 16 * 2**20


class Block(NamedTuple):
    """Whole lines, the number of the first, how many there are, and the share of the file read."""

    data: bytes
    line: int
    n_lines: int
    share: float


def read_blocks(stream: BufferedIOBase, share: Callable[[], float]) -> Iterator[Block]:
    line = 1
    while data := stream.read(BLOCK_BYTES):
        if line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        rest = stream.readline(MAX_LINE_BYTES)
        data += rest
        if b"\n" not in data:
            data = data.replace(b"\r", b"\n")
        n_lines = count_byte(data, b"\n") + (not data.endswith(b"\n"))
        if len(rest) == MAX_LINE_BYTES:
            raise too_long(line + n_lines - 1)
        if not data.isascii() or b"\0" in data:
            decode(data, line)
        yield Block(data, line, n_lines, share())
        line += n_lines


def too_long(line: int) -> Unreadable:
    return Unreadable(
        f"line {line}",
        f"the row is longer than the limit of {MAX_LINE_BYTES // 2**20} MB. Check for a quote "
        "that is not closed, and that each row ends with a line feed.",
    )


def count_byte(data: bytes, byte: bytes) -> int:
    """As `bytes.count`, but several times faster and without holding the interpreter lock."""
    array, step = np.frombuffer(data, dtype=np.uint8), 2**22
    return sum(
        int(np.count_nonzero(array[at : at + step] == byte[0])) for at in range(0, len(data), step)
    )


def decode(data: bytes, line: int = 1) -> str:
    """The text of bytes that start on this line of the file."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        at, found = error.start, f"the byte 0x{error.object[error.start]:02x}"
    else:
        if "\0" not in text:
            return text
        at, found = data.index(b"\0"), "a zero byte"
    line += data.count(b"\n", 0, at)
    raise Unreadable(
        f"line {line}",
        f'this is not UTF-8 text: it has {found}. Save the file as UTF-8 (in Excel, "CSV UTF-8").',
    )
