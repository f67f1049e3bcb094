"""CSV and TSV, with a comma, a semicolon, a tab or a bar between the fields.

Polars parses each block. It pads short rows, knows no line numbers and refuses a quote inside a
field, so a block that it cannot vouch for goes to Python's `csv`, which reads it or names the line.
"""

import csv
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.records.layout import Layout
from rpx_xr.records.limits import MAX_LINE_BYTES
from rpx_xr.records.readers.blocks import Block, count_byte, decode, too_long
from rpx_xr.records.readers.header import HEADER_SEARCH_LINES, find_header
from rpx_xr.records.source import Batch, Record, Unreadable

_SEPARATORS = ",;\t|"


class _OpenQuote(Unreadable):
    """The block ends inside a quoted field."""


@dataclass(frozen=True)
class _Table:
    separator: str
    header: list[str]
    positions: list[int]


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
        yield Batch(frame, record, block.share, comma_is_decimal=table.separator == ";")
        if (more := next(blocks, None)) is None:
            return
        block = more


def _split_header(block: Block, layout: Layout) -> tuple[_Table, Block]:
    """The table that the header describes, and the rest of the block."""
    stream = io.BytesIO(block.data)
    lines = list(itertools.islice(stream, HEADER_SEARCH_LINES))

    def candidates() -> Iterator[tuple[tuple[int, str], list[str]]]:
        for at, line in enumerate(lines):
            text = decode(line).rstrip("\r\n").replace("\r", " ")[: csv.field_size_limit()]
            for separator in _SEPARATORS:
                reader = csv.reader([text], delimiter=separator, skipinitialspace=True)
                yield (at, separator), next(reader, [])

    (at, separator), header = find_header(candidates(), layout)
    try:
        table = _Table(separator, header, layout.select(header))
    except RpxError as error:
        raise Unreadable(f"line {at + 1}", str(error)) from None
    body = block.data[sum(map(len, lines[: at + 1])) :]
    return table, Block(body, at + 2, block.n_lines - at - 1, block.share)


def _parse_regular(block: Block, table: _Table) -> pl.DataFrame | None:
    """The block's columns, if each of its lines is a row with the header's number of fields."""
    data, width = block.data, len(table.header)
    quoted = b'"' in data
    if quoted and f'{table.separator} "'.encode() in data:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=table.separator,
            schema={str(at): pl.String for at in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.height != block.n_lines:
        return None
    if frame[:, -1].has_nulls():
        # A short row leaves its last field null too. No row is long, so the total tells.
        separators = count_byte(data, table.separator.encode())
        if quoted:
            inside = pl.all().str.count_matches(table.separator, literal=True).sum()
            separators -= sum(frame.select(inside).row(0))
        blank = data.endswith((b"\n\n", b"\n\r\n"))
        if separators != (frame.height - blank) * (width - 1):
            return None
    return pl.DataFrame({table.header[at]: frame[:, at] for at in table.positions})


def _parse_irregular(block: Block, table: _Table) -> pl.DataFrame:
    width = len(table.header)
    # Separators at the end of the header make columns that a row need not have.
    named = max(at + 1 for at, name in enumerate(table.header) if name.strip())
    rows = []
    for line, fields in _rows(block, table):
        if not named <= len(fields) <= width:
            if "".join(fields).strip():
                raise Unreadable(f"line {line}", _ragged(fields, table, block, line))
            fields = [""] * width
        rows.append([fields[at] for at in table.positions])
    schema = {table.header[at]: pl.String for at in table.positions}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _ragged(fields: list[str], table: _Table, block: Block, line: int) -> str:
    if len(fields) > len(table.header):
        remedy = f"Put quotes around any value that holds {table.separator!r}."
    elif line == block.line + block.n_lines - 1 and block.share >= 1:
        remedy = "The file looks cut off: write it again, or remove this line."
    else:
        remedy = "Give it a field for each column, or remove it."
    count = f"{len(fields)} field{'s' * (len(fields) != 1)}"
    return f"the row is ragged: it has {count}, and the header has {len(table.header)}. {remedy}"


def _rows(block: Block, table: _Table) -> Iterator[tuple[int, list[str]]]:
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
            f'the row is not valid CSV ({error}). Quote whole fields, and write a quote in one as "".',
        ) from None
    finally:
        csv.field_size_limit(previous_limit)


def _record(block: Block, table: _Table, row: int) -> Record:
    line, fields = next(itertools.islice(_rows(block, table), row, None))
    padded = itertools.chain(fields, itertools.repeat(""))
    return Record(f"line {line}", dict(zip(table.header, padded, strict=False)))
