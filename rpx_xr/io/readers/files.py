"""Open a file of records, and hand it to the reader of its format."""

import codecs
import hashlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import STANDARD_INPUT, InputFile, record_suffix
from rpx_xr.io.readers import delimited, json_records
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import read_parquet
from rpx_xr.io.readers.table import EMPTY_FILE, Batch, Table
from rpx_xr.io.readers.text import OpenFile, Text
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.readers.workbook import read_workbook

_DELIMITED, _LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
_SMALL_BYTES, _FILES_TOGETHER = 2**18, 64
_TOGETHER = dict.fromkeys(_DELIMITED, delimited.read_together)
_TOGETHER |= dict.fromkeys(_LINES, json_records.read_together)

Batches = Iterable[tuple[Table, Iterable[Batch]]]


@contextmanager
def opened(files: Sequence[InputFile], layout: Layout) -> Iterator[tuple[list[Table], Batches]]:
    """The tables of some files, and their batches. Meanwhile their rows can be read again."""
    with ExitStack() as stack:
        shared = stack.enter_context(OpenFile())
        contents = [_on_disk(file.path, stack) for file in files]
        hashing = ThreadPoolExecutor(1)
        stack.callback(hashing.shutdown, cancel_futures=True)
        texts = [Text(path, path.stat().st_size, shared) for path in contents]
        tables = {_table(f, text, hashing): text for f, text in zip(files, texts, strict=True)}
        yield list(tables), _batches(tables, layout)


def _batches(texts: dict[Table, Text], layout: Layout) -> Batches:
    """Small files that are alike are parsed as one, which is six times as fast."""

    def kind(table: Table) -> tuple[object, frozenset[str]]:
        suffix = texts[table].path.suffix.lower()
        return 0 < table.size < _SMALL_BYTES and _TOGETHER.get(suffix), frozenset(table.fields)

    for (read, fields), alike in itertools.groupby(texts, kind):
        while few := list(itertools.islice(alike, _FILES_TOGETHER)):
            batches: list[Batch] = []
            if callable(read) and len(few) > 1:
                # Alone, a file that is at fault gets its error.
                with suppress(ValueError, OSError):
                    blocks = [block for (block,) in (texts[table].blocks() for table in few)]
                    batches = read(blocks, layout.beside(fields))
            for table, batch in itertools.zip_longest(few, batches):
                yield table, [batch] if batch and batch.frame.height else table.batches(layout)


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
    digest = cache(partial(hashing.submit, _sha256, text))

    def read(layout: Layout) -> Iterator[Batch]:
        for batch in _read(text, record_suffix(file.path), layout):
            # Not sooner, since parsing the first batch takes all cores and what follows does not.
            if text.size >= _SMALL_BYTES:
                digest()
            yield batch

    def sha256() -> str:
        return _sha256(text) if text.size < _SMALL_BYTES else digest().result()

    return Table(name, read, file, text.size, fields, sha256)


def _read(text: Text, suffix: str, layout: Layout) -> Iterator[Batch]:
    magic = text.read(0, 4)
    if magic == _PARQUET or (magic and suffix in (".parquet", ".pq")):
        return read_parquet(text.path, text.size, layout)
    if magic == _ZIP or (magic and suffix == ".xlsx"):
        return read_workbook(text.path, layout)
    head = text.read(0, min(64 * text.size, 2**20)).removeprefix(codecs.BOM_UTF8).lstrip()
    if not head:
        raise RpxError(EMPTY_FILE)
    is_json = suffix in (".json", *_LINES) or head.startswith((b"{", b"["))
    if suffix in _DELIMITED or not is_json:
        return delimited.read_table(text, layout)
    # Either suffix gets used for either kind of JSON, so the first line decides.
    line, _, rest = map(bytes.strip, head.partition(b"\n"))
    is_document = line[:1] == b"[" or line == b"{" or b'"per_sample"' in line
    if not is_document and (suffix in _LINES or (line.endswith(b"}") and rest)):
        return json_records.read_lines(text, layout)
    return json_records.read_document(text, layout)
