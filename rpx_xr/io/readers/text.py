"""Text as blocks of whole lines, so that memory does not grow with the file."""

import codecs
import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.table import Unreadable

BLOCK_BYTES = 3 * 2**20
MAX_LINE_BYTES = 64 * 2**20
_KEPT_BLOCKS = 24
# Pieces that fit the processor's cache are searched twice as fast.
_PIECE_BYTES = 2**18

Block = tuple[bytes, "Span"]


class OpenFile(ExitStack):
    """The one file of a read that is open, so that reading a gzipped one in order unpacks it once.

    It also keeps what is dear to get again: some `unpacked` blocks, each by where it stops, and the
    records of the last JSON `document`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.path: Path | None = None
        self.unpacked: dict[tuple[Path, int], bytes] = {}
        self.document: dict[Path, list[Any]] = {}

    def turn_to(self, path: Path) -> "OpenFile":
        if path != self.path:
            self.close()
            self.raw, self.path = self.enter_context(path.open("rb")), path
            self.is_packed = self.raw.peek(2).startswith(b"\x1f\x8b")
            self.stream = gzip.GzipFile(fileobj=self.raw) if self.is_packed else self.raw
        return self


class Text(NamedTuple):
    """A file of UTF-8, which may be gzipped."""

    path: Path
    size: int
    file: OpenFile

    def read(self, start: int, n_bytes: int = -1, *, whole_lines: bool = False) -> bytes:
        stream = self.file.turn_to(self.path).stream
        try:
            stream.seek(start)
            data = stream.read(n_bytes)
            return data + stream.readline(MAX_LINE_BYTES) if whole_lines else data
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RpxError(f"the gzip is cut off or damaged ({error}). Copy it again.") from None

    def share(self) -> float:
        return self.file.turn_to(self.path).raw.tell() / self.size

    def blocks(self) -> Iterator[Block]:
        start, line = 3 * (self.read(0, 3) == codecs.BOM_UTF8), 1
        # Asking for more than a small file has would allocate it all.
        n_bytes = min(BLOCK_BYTES, 2**18 + 64 * self.size)
        while data := _with_line_feeds(self.read(start, n_bytes, whole_lines=True)):
            span = self.span(data, start, line)
            if len(data) == n_bytes + MAX_LINE_BYTES:
                raise too_long(line + span.n_lines - 1)
            if b"\0" in data or not (data.isascii() or _is_utf8(data)):
                decode(data, line)
            if self.file.is_packed and len(self.file.unpacked) < _KEPT_BLOCKS:
                self.file.unpacked[self.path, span.stop] = data
            yield data, span
            start, line = span.stop, line + span.n_lines

    def span(self, data: bytes, start: int, line: int) -> "Span":
        n_lines = int(sum(map(np.count_nonzero, _matches(data, b"\n"))))
        return Span(self, start, start + len(data), line, n_lines + (not data.endswith(b"\n")))


class Span(NamedTuple):
    """Whole lines of a file: where their bytes are, the number of the first, and how many."""

    text: Text
    start: int
    stop: int
    line: int
    n_lines: int

    def read(self) -> bytes:
        n_bytes = self.stop - self.start
        kept = self.text.file.unpacked.get((self.text.path, self.stop), b"")
        if len(kept) >= n_bytes:
            return kept[len(kept) - n_bytes :]
        return _with_line_feeds(self.text.read(self.start, n_bytes))

    def lines(self, numbers: list[int]) -> list[bytes]:
        """The lines with these numbers, which count from the span's first."""
        data = self.read()
        ends = np.r_[-1, find_byte(data, b"\n"), len(data)]
        starts, stops = (ends[:-1] + 1)[numbers].tolist(), ends[1:][numbers].tolist()
        return [data[start:stop] for start, stop in zip(starts, stops, strict=True)]


def joined(blocks: Sequence[Block]) -> tuple[bytes, int]:
    """The lines of several blocks, and how many they are."""
    lines = b"".join(data if data.endswith(b"\n") else data + b"\n" for data, _ in blocks)
    return lines, sum(span.n_lines for _, span in blocks)


def parted(frame: pl.DataFrame, blocks: Sequence[Block]) -> Iterator[tuple[pl.DataFrame, Span]]:
    """Each block's own rows, from a frame with a row for each of the `joined` lines."""
    start = 0
    for _, span in blocks:
        yield frame.slice(start, span.n_lines), span
        start += span.n_lines


def find_byte(data: bytes, byte: bytes) -> np.ndarray:
    masks = enumerate(_matches(data, byte))
    return np.concatenate([mask.nonzero()[0] + at * _PIECE_BYTES for at, mask in masks])


def _matches(data: bytes, byte: bytes) -> Iterator[np.ndarray]:
    array = np.frombuffer(data, np.uint8)
    return (array[at : at + _PIECE_BYTES] == byte[0] for at in range(0, len(data), _PIECE_BYTES))


def _with_line_feeds(data: bytes) -> bytes:
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _is_utf8(data: bytes) -> bool:
    """Polars tells several times sooner than Python decodes."""
    with suppress(pl.exceptions.PolarsError):
        return len(pl.Series([data]).cast(pl.String)) == 1
    return False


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
        at, found = error.start, f"the byte 0x{error.object[error.start]:02x}"
    else:
        if b"\0" not in data:
            return text
        at, found = data.index(b"\0"), "a zero byte"
    line += data.count(b"\n", 0, at)
    raise Unreadable(
        f"line {line}",
        f'this is not UTF-8 text: it has {found}. Save the file as UTF-8 (in Excel, "CSV UTF-8").',
    )
