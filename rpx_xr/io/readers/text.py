"""Text as blocks of whole lines, so that memory does not grow with the file."""

import codecs
import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.table import Unreadable

BLOCK_BYTES = 3 * 2**20
MAX_LINE_BYTES = 64 * 2**20
_KEPT_BLOCKS = 24


class Span(NamedTuple):
    """Whole lines of a file: where their bytes are, the number of the first, and how many."""

    start: int
    stop: int
    line: int
    n_lines: int


class TextFiles(ExitStack):
    """Holds one file open at a time, so that reading a gzipped one in order unpacks it once.

    It also keeps what is dear to get again: some `unpacked` blocks, each by where it stops, and the
    records of the last JSON document.
    """

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self.unpacked: dict[tuple[Path, int], bytes] = {}
        self.last_document: dict[Path, list[Any]] = {}

    def open(self, path: Path) -> tuple[IO[bytes], gzip.GzipFile | IO[bytes]]:
        """The file, and the stream of its text."""
        if path != self._path:
            self.close()
            self._path = None
            raw = self.enter_context(path.open("rb"))
            is_packed = raw.peek(2).startswith(b"\x1f\x8b")
            self._streams = raw, gzip.GzipFile(fileobj=raw) if is_packed else raw
            self._path = path
        return self._streams


class Text(NamedTuple):
    """A file of UTF-8, which may be gzipped."""

    path: Path
    size: int
    files: TextFiles

    def read(self, start: int, n_bytes: int = -1, *, whole_lines: bool = False) -> bytes:
        stream = self.files.open(self.path)[1]
        try:
            stream.seek(start)
            data = stream.read(n_bytes)
            return data + stream.readline(MAX_LINE_BYTES) if whole_lines else data
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RpxError(
                f"the gzip file is cut off or damaged ({error}). Copy it again."
            ) from None

    def share(self) -> float:
        return self.files.open(self.path)[0].tell() / self.size

    def again(self, span: Span) -> bytes:
        n_bytes = span.stop - span.start
        kept = self.files.unpacked.get((self.path, span.stop), b"")
        if len(kept) >= n_bytes:
            return kept[len(kept) - n_bytes :]
        return _with_line_feeds(self.read(span.start, n_bytes))

    def some_lines(self, span: Span, numbers: Sequence[int]) -> list[bytes]:
        """The lines with these numbers, which count from the span's first."""
        data = self.again(span)
        ends, at = np.r_[-1, find_byte(data, b"\n"), len(data)], np.asarray(numbers)
        return list(
            map(data.__getitem__, map(slice, (ends[at] + 1).tolist(), ends[at + 1].tolist()))
        )

    def blocks(self) -> Iterator[tuple[bytes, Span]]:
        start, line = 3 * (self.read(0, 3) == codecs.BOM_UTF8), 1
        # Asking for more than a small file has would allocate it all.
        n_bytes = min(BLOCK_BYTES, 2**18 + 64 * self.size)
        while data := _with_line_feeds(self.read(start, n_bytes, whole_lines=True)):
            span = span_of(data, start, line)
            if len(data) == n_bytes + MAX_LINE_BYTES:
                raise too_long(line + span.n_lines - 1)
            if b"\0" in data or not (data.isascii() or _is_utf8(data)):
                decode(data, line)
            is_packed = isinstance(self.files.open(self.path)[1], gzip.GzipFile)
            if is_packed and len(self.files.unpacked) < _KEPT_BLOCKS:
                self.files.unpacked[self.path, span.stop] = data
            yield data, span
            start, line = span.stop, line + span.n_lines


def _is_utf8(data: bytes) -> bool:
    """Polars tells ten times sooner than Python decodes."""
    try:
        pl.Series([data]).cast(pl.String)
    except pl.exceptions.PolarsError:
        return False
    return True


def span_of(data: bytes, start: int, line: int) -> Span:
    n_ends = sum(np.count_nonzero(piece == ord("\n")) for _, piece in _pieces(data))
    n_lines = int(n_ends) + (bool(data) and not data.endswith(b"\n"))
    return Span(start, start + len(data), line, n_lines)


def _with_line_feeds(data: bytes) -> bytes:
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def too_long(line: int) -> Unreadable:
    return Unreadable(
        f"line {line}",
        f"the row is longer than the limit of {MAX_LINE_BYTES // 2**20} MB. Check for a quote "
        "that is not closed, and that each row ends with a line feed.",
    )


def find_byte(data: bytes, byte: bytes) -> np.ndarray:
    return np.concatenate([(piece == byte[0]).nonzero()[0] + at for at, piece in _pieces(data)])


def _pieces(data: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces that fit the processor's cache, and so are searched several times faster."""
    array, step = np.frombuffer(data, dtype=np.uint8), 2**18
    return ((at, array[at : at + step]) for at in range(0, max(len(data), 1), step))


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
