"""Open a file of records, and hand it to the reader of its format."""

import codecs
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import (
    DELIMITED_SUFFIXES,
    LINES_SUFFIXES,
    STANDARD_INPUT,
    InputFile,
    record_suffix,
)
from rpx_xr.io.readers.delimited import read_delimited
from rpx_xr.io.readers.json_records import ROWS_KEY, read_json_document, read_json_lines
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import read_parquet
from rpx_xr.io.readers.table import Batch, Table, empty_file
from rpx_xr.io.readers.text import Text, TextFiles
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.readers.workbook import read_workbook

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"


def on_disk(path: Path, stack: ExitStack) -> Path:
    """A regular file with the content of `path`. A pipe is copied, since it reads only once."""
    if path != STANDARD_INPUT and path.is_file():
        return path
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise RpxError("Nothing is piped to standard input. Pipe records in, or name a file.")
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "records"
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
    return copy


def sha256(file: Path, size: int) -> str:
    digest = hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        # Large pieces, because this thread waits for the interpreter lock after each.
        while piece := stream.read(min(size + 1, 2**22)):
            digest.update(piece)
    return digest.hexdigest()


def file_table(file: InputFile, content: Path, texts: TextFiles) -> Table:
    """The table of a file whose bytes are in `content`."""
    name = "standard input" if file.path == STANDARD_INPUT else str(file.path)
    text = Text(content, content.stat().st_size, texts)
    fields = {encodable(key): encodable(value) for key, value in file.fields.items()}
    return Table(name, partial(_read, text, record_suffix(file.path)), file, text.size, fields)


def _read(text: Text, suffix: str, layout: Layout) -> Iterator[Batch]:
    magic = text.read(0, 4)
    if not magic:
        raise empty_file()
    if magic == _PARQUET or suffix in (".parquet", ".pq"):
        return read_parquet(text.path, text.size, layout)
    if magic == _ZIP or suffix == ".xlsx":
        return read_workbook(text.path, layout)
    if suffix in DELIMITED_SUFFIXES:
        return read_delimited(text, layout)
    head = text.read(0, min(64 * text.size, 2**20))
    if not (head := head.removeprefix(codecs.BOM_UTF8).lstrip()):
        raise empty_file()
    if suffix not in (".json", *LINES_SUFFIXES) and not head.startswith((b"{", b"[")):
        return read_delimited(text, layout)
    return (read_json_lines if _is_json_lines(head, suffix) else read_json_document)(text, layout)


def _is_json_lines(head: bytes, suffix: str) -> bool:
    """Either suffix gets used for either kind, so the first line decides."""
    line, _, rest = map(bytes.strip, head.partition(b"\n"))
    if line.startswith(b"[") or f'"{ROWS_KEY}"'.encode() in line or line == b"{":
        return False
    return suffix in LINES_SUFFIXES or (line.endswith(b"}") and bool(rest))
