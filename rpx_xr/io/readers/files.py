"""Open a file of records, and hand it to the reader of its format."""

import codecs
import hashlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import (
    DELIMITED_SUFFIXES,
    LINES_SUFFIXES,
    STANDARD_INPUT,
    InputFile,
    record_suffix,
)
from rpx_xr.io.readers.delimited import read_delimited, read_delimited_together
from rpx_xr.io.readers.json_records import (
    ROWS_KEY,
    read_json_document,
    read_json_lines,
    read_json_lines_together,
)
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import read_parquet
from rpx_xr.io.readers.table import Batch, Table, empty_file
from rpx_xr.io.readers.text import Text, TextFiles
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.readers.workbook import read_workbook

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
_SMALL_BYTES, _FILES_TOGETHER = 2**18, 64

Batches = Iterable[tuple[Table, Iterable[Batch]]]


@contextmanager
def opened(files: Sequence[InputFile], layout: Layout) -> Iterator[tuple[list[Table], Batches]]:
    """The tables of some files, and their batches. Meanwhile their rows can be read again."""
    with ExitStack() as stack:
        shared = stack.enter_context(TextFiles())
        contents = [_on_disk(file.path, stack) for file in files]
        texts = [Text(path, path.stat().st_size, shared) for path in contents]
        hashing = ThreadPoolExecutor(1)
        stack.callback(hashing.shutdown, cancel_futures=True)
        tables = [_table(file, text, hashing) for file, text in zip(files, texts, strict=True)]
        yield tables, _batches(zip(tables, texts, strict=True), layout)


def _batches(files: Iterable[tuple[Table, Text]], layout: Layout) -> Batches:
    """Small files that are alike are parsed as one, which is six times as fast."""
    for kind, alike in itertools.groupby(files, lambda pair: _kind(*pair)):
        while few := list(itertools.islice(alike, _FILES_TOGETHER)):
            batches = None
            if kind and len(few) > 1:
                # Alone, a file that is at fault gets its error.
                with suppress(RpxError, OSError):
                    batches = kind[0]([text for _, text in few], layout.beside(kind[2]))
            for at, (table, _) in enumerate(few):
                yield table, [batches[at]] if batches else table.batches(layout)


def _kind(table: Table, text: Text) -> tuple[Callable[..., Any], bytes, frozenset[str]] | None:
    """What small files must share to be parsed as one: their reader, header and fields."""
    suffix = text.path.suffix.lower() if 0 < text.size < _SMALL_BYTES else ""
    if suffix in LINES_SUFFIXES:
        return read_json_lines_together, b"", frozenset(table.fields)
    if suffix in DELIMITED_SUFFIXES:
        with suppress(RpxError, OSError):
            header = text.read(0, 0, whole_lines=True)
            return read_delimited_together, header, frozenset(table.fields)
    return None


def _on_disk(path: Path, stack: ExitStack) -> Path:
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


def _sha256(text: Text) -> str:
    digest = hashlib.sha256()
    with text.path.open("rb", buffering=0) as stream:
        # Large pieces, because this thread waits for the interpreter lock after each.
        while piece := stream.read(min(text.size + 1, 2**22)):
            digest.update(piece)
    return digest.hexdigest()


def _table(file: InputFile, text: Text, hashing: ThreadPoolExecutor) -> Table:
    name = "standard input" if file.path == STANDARD_INPUT else str(file.path)
    fields = {encodable(key): encodable(value) for key, value in file.fields.items()}
    digest = partial(_sha256, text)
    sha256 = digest if text.size < _SMALL_BYTES else hashing.submit(digest).result
    read = partial(_read, text, record_suffix(file.path))
    return Table(name, read, file, text.size, fields, sha256)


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
