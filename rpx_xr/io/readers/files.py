"""Open a file of records, and hand it to the reader of its format."""

import codecs
import gzip
import hashlib
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import (
    DELIMITED_SUFFIXES,
    LINES_SUFFIXES,
    STANDARD_INPUT,
    record_suffix,
)
from rpx_xr.io.readers.blocks import read_blocks
from rpx_xr.io.readers.delimited import read_delimited
from rpx_xr.io.readers.json_document import read_json_document
from rpx_xr.io.readers.json_lines import read_json_lines
from rpx_xr.io.readers.parquet import read_parquet
from rpx_xr.io.readers.workbook import read_workbook
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.source import Batch, Source, empty_file

_GZIP, _PARQUET, _ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"
_HEAD_BYTES = 2**20


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """A regular file with the content of `path`. A pipe is copied, since it reads only once."""
    if path != STANDARD_INPUT and path.is_file():
        yield path
        return
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise RpxError("Nothing is piped to standard input. Pipe records in, or name a file.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "records"
        try:
            with copy.open("wb") as target:
                if path != STANDARD_INPUT:
                    with path.open("rb") as stream:
                        shutil.copyfileobj(stream, target)
                elif hasattr(sys.stdin, "buffer"):
                    shutil.copyfileobj(sys.stdin.buffer, target)
                else:
                    target.write(sys.stdin.read().encode())
        except OSError as error:
            raise RpxError(f"{path}: cannot read it: {error.strerror or error}.") from None
        yield copy


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        # Large pieces, because this thread waits for the interpreter lock after each.
        while piece := stream.read(2**22):
            digest.update(piece)
    return digest.hexdigest()


def file_source(path: Path, file: Path) -> Source:
    """The source that the user calls `path`, whose content is in `file`."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    return Source(name, partial(_read, file, record_suffix(path)))


def _read(file: Path, suffix: str, layout: Layout) -> Iterator[Batch]:
    try:
        with file.open("rb") as raw:
            magic = raw.peek(4)
            if magic.startswith(_PARQUET) or (magic and suffix in (".parquet", ".pq")):
                yield from read_parquet(file, layout)
                return
            if magic.startswith(_ZIP) or (magic and suffix == ".xlsx"):
                yield from read_workbook(file, layout)
                return
            stream = gzip.GzipFile(fileobj=raw) if magic.startswith(_GZIP) else raw
            head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
            if not head:
                raise empty_file()
            stream.seek(0)
            size = file.stat().st_size
            blocks = read_blocks(stream, lambda: raw.tell() / size)
            if suffix in DELIMITED_SUFFIXES or not _is_json(head, suffix):
                yield from read_delimited(blocks, layout)
            elif _is_json_lines(head, suffix):
                yield from read_json_lines(blocks, layout)
            else:
                yield from read_json_document(stream.read(), layout)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise RpxError(f"the gzip file is cut off or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise RpxError(f"cannot read it: {error.strerror or error}.") from None


def _is_json(head: bytes, suffix: str) -> bool:
    return suffix in (".json", *LINES_SUFFIXES) or head.startswith((b"{", b"["))


def _is_json_lines(head: bytes, suffix: str) -> bool:
    """Either suffix gets used for either kind, so the first line decides."""
    line, _, rest = map(bytes.strip, head.partition(b"\n"))
    if line.startswith(b"[") or b'"per_sample"' in line or line == b"{":
        return False
    return suffix in LINES_SUFFIXES or (line.endswith(b"}") and bool(rest))
