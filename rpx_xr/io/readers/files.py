"""Open a file of records, and hand it to the reader of its format."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import STANDARD_INPUT, InputFile, record_suffix
from rpx_xr.io.readers.delimited import read_table
from rpx_xr.io.readers.json_document import read_document
from rpx_xr.io.readers.json_lines import read_lines
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.marks import with_decimal_marks
from rpx_xr.io.readers.memory import read_parquet
from rpx_xr.io.readers.table import EMPTY_FILE, Batch, InputTable
from rpx_xr.io.readers.text import read_bytes
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.readers.workbook import read_workbook

PARQUET_MAGIC, ZIP_MAGIC = b"PAR1", b"PK\x03\x04"
# How much of a file is looked at to tell its format. A line with a long prompt fits.
HEAD_BYTES = 2**20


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


def file_table(file: InputFile, content: Path) -> InputTable:
    """The table of a file whose bytes are at `content`."""
    return InputTable(
        name="standard input" if file.path == STANDARD_INPUT else str(file.path),
        read=lambda layout: with_decimal_marks(
            _read(content, record_suffix(file.path), layout), layout
        ),
        file=file,
        size=content.stat().st_size,
        fields={encodable(key): encodable(value) for key, value in file.fields.items()},
        sha256=partial(_sha256, content),
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read(path: Path, suffix: str, layout: RecordLayout) -> Iterator[Batch]:
    head = read_bytes(path, HEAD_BYTES)
    if head.startswith(PARQUET_MAGIC) or (head and suffix in (".parquet", ".pq")):
        return read_parquet(path, layout)
    if head.startswith(ZIP_MAGIC) or (head and suffix == ".xlsx"):
        return read_workbook(path, layout)
    if not (head := head.lstrip()):
        raise RpxError(EMPTY_FILE)
    is_json = suffix in (".json", ".jsonl", ".ndjson") or head.startswith((b"{", b"["))
    if suffix in (".csv", ".tsv") or not is_json:
        return read_table(path, layout)
    # Either suffix gets used for either kind of JSON, so the first line decides.
    line, _, rest = map(bytes.strip, head.partition(b"\n"))
    is_document = line[:1] == b"[" or line == b"{"
    if not is_document and (suffix in (".jsonl", ".ndjson") or (line.endswith(b"}") and rest)):
        return read_lines(path, layout)
    return read_document(path, layout)
