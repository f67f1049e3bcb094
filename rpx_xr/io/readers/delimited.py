"""CSV and TSV, with a comma, a semicolon, a tab or a bar between the fields.

Polars parses each block. It pads short rows, knows no line numbers and refuses a quote inside a
field, so a block that it cannot vouch for goes to Python's `csv`, which reads it or names the line.
"""

import csv
import io
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.blocks import Block, count_byte, decode, too_long
from rpx_xr.io.readers.header import HEADER_SEARCH_LINES, find_header, without_headers
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.limits import MAX_LINE_BYTES
from rpx_xr.io.records.source import Batch, Record, Unreadable

_SEPARATORS = ",;\t|"
_HEADER_LINES = 20


class _OpenQuote(Unreadable):
    """The block ends inside a quoted field."""


@dataclass(frozen=True)
class _Table:
    """`width` is each row's number of fields. Trailing separators may set it off the header's."""

    separator: str
    header: list[str]
    positions: list[int]
    width: int


def read_delimited(blocks: Iterator[Block], layout: Layout) -> Iterator[Batch]:
    table, block = _split_header(next(blocks), layout)
    while True:
        try:
            frame = _parse_regular(block, table)
            if frame is None:
                frame = _parse_irregular(block, table)
        except _OpenQuote:
            if (more := next(blocks, None)) is None:
                raise
            if len(block.data) > MAX_LINE_BYTES:
                raise too_long(block.line) from None
            block = Block(
                block.data + more.data, block.line, block.n_lines + more.n_lines, more.share
            )
            continue
        record = partial(_record, block, table)
        frame = without_headers(frame)
        yield Batch(frame, table.header, record, block.share, table.separator == ";")
        if (more := next(blocks, None)) is None:
            return
        block = more


def _split_header(block: Block, layout: Layout) -> tuple[_Table, Block]:
    """The table that the header describes, and the rest of the block."""
    lines = list(itertools.islice(io.BytesIO(block.data), HEADER_SEARCH_LINES))

    def row_at(start: int, separator: str) -> tuple[int, list[str]]:
        """The index of the line after a row, and its fields. A quoted field may span lines."""
        texts = (decode(line).replace("\r", "") for line in lines[start : start + _HEADER_LINES])
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
        try:
            fields = next(reader, [])
        except csv.Error:  # A field of over 128 kB.
            fields = [decode(lines[start])[:60]]
        return start + reader.line_num, fields

    def candidates() -> Iterator[tuple[tuple[int, str], list[str]]]:
        for start, separator in itertools.product(range(len(lines)), _SEPARATORS):
            end, fields = row_at(start, separator)
            if fields and not layout.wants(fields[0]):
                # numpy's savetxt writes the header as a comment.
                fields[0] = fields[0].removeprefix("#").lstrip()
            yield (end, separator), fields

    (end, separator), header = find_header(candidates(), layout)
    try:
        positions = layout.select(header)
    except RpxError as error:
        raise Unreadable(f"line {end}", str(error)) from None
    rows = (row_at(start, separator)[1] for start in range(end, len(lines)))
    first = next((row for row in rows if not _blank(row)), header)
    trailing = _blank(header[len(first) :] + first[len(header) :])
    table = _Table(separator, header, positions, len(first if trailing else header))
    body = block.data[sum(map(len, lines[:end])) :]
    return table, Block(body, end + 1, block.n_lines - end, block.share)


def _blank(fields: list[str]) -> bool:
    return not "".join(fields).strip()


def _parse_regular(block: Block, table: _Table) -> pl.DataFrame | None:
    """The block's columns, if each of its lines is empty or a row of the table's width."""
    data = block.data
    quoted = b'"' in data
    if quoted and f'{table.separator} "'.encode() in data:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=table.separator,
            schema={str(at): pl.String for at in range(table.width)},
        )
    except pl.exceptions.PolarsError:
        return None
    surplus = frame.get_columns()[len(table.header) :]
    if frame.height != block.n_lines or any(column.count() for column in surplus):
        return None
    if frame[:, -1].has_nulls():
        # A short row leaves its last field null too. No row is long, so the total tells.
        separators = count_byte(data, table.separator.encode())
        if quoted:
            inside = pl.all().str.count_matches(table.separator, literal=True).sum()
            separators -= sum(frame.select(inside).row(0))
        n_empty = (pl.read_lines(data).to_series() == "").sum()
        if separators != (frame.height - n_empty) * (table.width - 1):
            return None
    return pl.DataFrame({table.header[at]: frame[:, at] for at in table.positions})


def _parse_irregular(block: Block, table: _Table) -> pl.DataFrame:
    rows = []
    for line, fields in _rows(block, table):
        if len(fields) != table.width or not _blank(fields[len(table.header) :]):
            if not _blank(fields) and fields != table.header:
                raise Unreadable(f"line {line}", _ragged(fields, table, block, line))
            fields = [""] * table.width
        rows.append([fields[at] for at in table.positions])
    schema = {table.header[at]: pl.String for at in table.positions}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _ragged(fields: list[str], table: _Table, block: Block, line: int) -> str:
    if len(fields) >= table.width:
        remedy = f"Put quotes around any value that holds {table.separator!r}."
        if len(fields) == len(table.header) + 1:
            remedy += " If every row starts with its name, as in R, give that column a header."
    elif line == block.line + block.n_lines - 1 and block.share >= 1:
        remedy = "The file looks cut off: write it again, or remove this line."
    else:
        remedy = "Give it a field for each column, or remove it."
    count = f"{len(fields)} field{'s' * (len(fields) != 1)}"
    expected = f"the header has {len(table.header)}"
    if len(fields) != table.width != len(table.header):
        expected += f" and the first row {table.width}"
    return f"the row is ragged: it has {count}, where {expected}. {remedy}"


def _rows(block: Block, table: _Table) -> Generator[tuple[int, list[str]], None, None]:
    """Each row's first line and fields."""
    text = io.StringIO(decode(block.data), newline="\n")
    reader = csv.reader(text, delimiter=table.separator, skipinitialspace=True, strict=True)
    line = block.line
    previous_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        for fields in reader:
            yield line, fields
            line = block.line + reader.line_num
    except csv.Error as error:
        if "unexpected end of data" in str(error):
            raise _OpenQuote(
                f"line {line}",
                "a quote opens here and is not closed. The file may be cut off; if not, close it.",
            ) from None
        raise Unreadable(
            f"line {line}",
            f"the row is not valid CSV ({error}). Quote whole fields, and double any quote inside.",
        ) from None
    finally:
        csv.field_size_limit(previous_limit)


def _record(block: Block, table: _Table, row: int) -> Record:
    with closing(_rows(block, table)) as rows:
        line, fields = next(itertools.islice(rows, row, None))
    padded = itertools.chain(fields, itertools.repeat(""))
    return Record(f"line {line}", dict(zip(table.header, padded, strict=False)))
