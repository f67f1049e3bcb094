"""CSV and TSV, with a comma, a semicolon, a tab or a bar between the fields.

Polars parses each block. It pads short rows, knows no line numbers and refuses a quote inside a
field, so a block that it cannot vouch for goes to Python's `csv`, which reads it or names the line.
"""

import csv
import io
import itertools
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import polars as pl

from rpx_xr.errors import count
from rpx_xr.io.readers import table
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import read_dicts
from rpx_xr.io.readers.table import Batch, Unreadable, blank, distinct_names, is_number
from rpx_xr.io.readers.text import (
    MAX_LINE_BYTES,
    Block,
    Span,
    Text,
    decode,
    joined,
    parted,
    too_long,
)
from rpx_xr.protocol.options import spelled

_SEPARATORS = ",;\t|"
_HEADER_LINES = 20


class _OpenQuote(Unreadable):
    """The block ends inside a quoted field."""


class _Dialect(NamedTuple):
    """`width` is each row's number of fields. Trailing separators may set it off the header's.

    `positions` are the columns that matter, and `numeric` those of them that may be metrics.
    """

    separator: str
    header: tuple[str, ...]
    positions: list[int]
    numeric: list[int]
    width: int


def read_table(text: Text, layout: Layout) -> Iterator[Batch]:
    blocks = text.blocks()
    top = _TopLines(first := next(blocks))
    end, dialect = _dialect(top, layout)
    if not layout.can_read(dialect.header):
        # These are no records, but a few rows help to say what they are.
        names = distinct_names(dialect.header)
        rows = [dict(zip(names, row, strict=False)) for row in top.rows(end, dialect.separator)]
        yield from read_dicts(lambda: rows or [dict.fromkeys(names)], layout)
        return
    block: Block | None = _below(first, top.lines[:end])
    while block:
        data, span = block
        regular = _parse_regular(data, span.n_lines, dialect)
        try:
            frame = _parse_irregular(block, dialect, layout) if regular is None else regular
        except _OpenQuote:
            if not (more := next(blocks, None)):
                raise
            if len(data) > MAX_LINE_BYTES:
                raise too_long(span.line) from None
            block = data + more[0], text.span(data + more[0], span.start, span.line)
            continue
        yield _batch(table.without_headers(frame), span, dialect, frame is regular, text.share())
        block = next(blocks, None)


def read_together(blocks: Sequence[Block], layout: Layout) -> list[Batch]:
    """A batch for each small file from one parse, if all are regular under one header."""
    top = _TopLines(blocks[0])
    end, dialect = _dialect(top, layout)
    header = b"".join(top.lines[:end])
    if not layout.can_read(dialect.header) or not all(
        data.startswith(header) for data, _ in blocks
    ):
        return []
    bodies = [_below(block, top.lines[:end]) for block in blocks]
    if (frame := _parse_regular(*joined(bodies), dialect)) is None:
        return []
    return [_batch(*file, dialect) for file in parted(table.without_headers(frame), bodies)]


def _below(block: Block, top: Sequence[bytes]) -> Block:
    """A block without the lines at its top."""
    (data, span), n_bytes = block, sum(map(len, top))
    start, line, n_lines = span.start + n_bytes, span.line + len(top), span.n_lines - len(top)
    return data[n_bytes:], span._replace(start=start, line=line, n_lines=n_lines)


class _TopLines:
    """The `lines` in which the header is looked for."""

    def __init__(self, block: Block) -> None:
        self.lines = list(itertools.islice(io.BytesIO(block[0]), table.HEADER_SEARCH_LINES))

    def row(self, start: int, separator: str) -> tuple[int, list[str]]:
        """The index of the line after a row, and its fields. A quoted field may span lines."""
        lines = self.lines[start : start + _HEADER_LINES]
        texts = (decode(line).replace("\r", "") for line in lines)
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
        try:
            fields = next(reader, [])
        except csv.Error:  # A field of over 128 kB.
            fields = [decode(lines[0])[:60]]
        return start + reader.line_num, fields

    def rows(self, start: int, separator: str) -> Iterator[list[str]]:
        while start < len(self.lines):
            start, fields = self.row(start, separator)
            if not blank(fields):
                yield fields

    def candidates(self, layout: Layout) -> Iterator[tuple[tuple[int, int, str], list[str]]]:
        for start, separator in itertools.product(range(len(self.lines)), _SEPARATORS):
            end, fields = self.row(start, separator)
            if fields and not layout.needs(fields[0]):
                # numpy's savetxt writes the header as a comment.
                fields[0] = fields[0].removeprefix("#").lstrip()
            yield (start, end, separator), fields


def _dialect(top: _TopLines, layout: Layout) -> tuple[int, _Dialect]:
    """The number of lines above the rows, and how the rows are written."""
    (start, end, separator), header = table.find_header(top.candidates(layout), layout)
    first = next(top.rows(end, separator), header)
    above = top.row(start - 1, separator)[1] if start else []
    table.check_header(header, above, first, layout, f"line {end}")

    def under(names: list[str]) -> _Dialect:
        positions = layout.select(names)
        numeric = [at for at in positions if layout.is_metric(names[at])]
        width = len(first if blank(names[len(first) :] + first[len(names) :]) else names)
        return _Dialect(separator, tuple(names), positions, numeric, width)

    is_named = len(first) == len(header) + 1 and _has_row_names(top, end, under(header))
    return end, under(["row name", *header] if is_named else header)


def _has_row_names(top: _TopLines, end: int, dialect: _Dialect) -> bool:
    """Whether the field that each row has over the header is its first: R's name for the row."""
    width = len(dialect.header) + 1
    every = list(top.rows(end, dialect.separator))
    rows = [row for row in every if len(row) == width]
    names = [row[0] for row in rows]
    if 2 * len(rows) <= len(every) or len(set(names)) < len(names) or blank(dialect.header[:1]):
        return False
    is_quoted = top.lines[end].startswith(b'"')
    if not blank([row[-1] for row in rows]):
        # Between commas, a decimal comma gives each row a field too many as well.
        has_points = any("." in row[at + 1] for row in rows for at in dialect.numeric)
        is_counted = has_points and all(map(str.isdecimal, names))
        return is_quoted or dialect.separator != "," or is_counted
    unshifted, shifted = (
        sum(is_number(row[at + shift]) for row in rows for at in dialect.numeric)
        for shift in (0, 1)
    )
    if shifted != unshifted or not shifted:
        return shifted > unshifted
    if is_quoted and names == [str(n + 1) for n in range(len(rows))]:
        return True
    raise Unreadable(
        f"line {end + 1}",
        "each row has a field more than the header. It may be the row's name in front, as in R, "
        "or an empty one at the end. Give that column a header.",
    )


def _parse_regular(data: bytes, n_lines: int, dialect: _Dialect) -> pl.DataFrame | None:
    """The block's columns, if each of its lines is empty or a row of the table's width."""
    separator, quoted = dialect.separator, b'"' in data
    if quoted and f'{separator} "'.encode() in data:
        return None
    # Polars reads numbers sooner than text, but they may need more care.
    for numeric in (dialect.numeric, []):
        schema = {
            str(at): pl.Float64 if at in numeric else pl.String for at in range(dialect.width)
        }
        # It takes a leading "x^" for a zlib stream, which is an OSError.
        with suppress(pl.exceptions.PolarsError, OSError):
            frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
            break
    else:
        return None
    columns = frame.get_columns()
    if frame.height != n_lines or any(column.count() for column in columns[len(dialect.header) :]):
        return None
    if columns[-1].has_nulls():
        # A short row leaves its last field null too. No row is long, so the total tells.
        separators = data.count(separator.encode())
        if quoted:
            inside = pl.col(pl.String).str.count_matches(separator, literal=True).sum()
            separators -= sum(frame.select(inside, none=0).row(0))
        if separators != frame.height * (dialect.width - 1):
            n_empty = (pl.read_lines(data).to_series() == "").sum()
            if separators != (frame.height - n_empty) * (dialect.width - 1):
                return None
    wanted = [columns[at].alias(dialect.header[at]) for at in dialect.positions]
    return pl.DataFrame(wanted or None, height=frame.height)


def _parse_irregular(block: Block, dialect: _Dialect, layout: Layout) -> pl.DataFrame:
    (data, span), rows = block, []
    for line, next_line, fields in _rows(data, span, dialect):
        if len(fields) != dialect.width or not blank(fields[len(dialect.header) :]):
            if not blank(fields) and tuple(fields) != dialect.header:
                is_last = next_line == span.line + span.n_lines and span.text.share() >= 1
                raise Unreadable(f"line {line}", _ragged(fields, dialect, is_last))
            fields = [""] * dialect.width
        if next_line > line + 1 and "multiline" not in layout.protocol.accept:
            _check_swallowed(fields, dialect, line, next_line)
        rows.append([fields[at] for at in dialect.positions])
    schema = {dialect.header[at]: pl.String for at in dialect.positions}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _check_swallowed(fields: list[str], dialect: _Dialect, line: int, next_line: int) -> None:
    """Refuse a field between two stray quotes: several of its row's lines are rows themselves."""
    bare = (field if "\n" in field else field.replace(dialect.separator, "") for field in fields)
    lines = (text.split(dialect.separator) for text in dialect.separator.join(bare).split("\n"))
    whole = [row for row in lines if len(row) == dialect.width]
    if sum(any(table.is_score(row[at]) for at in dialect.numeric) for row in whole) > 1:
        at = next(at for at, field in enumerate(fields) if "\n" in field)
        raise Unreadable(
            f"line {line}, column {dialect.header[at]!r}",
            f"a quote opens here and closes on line {next_line - 1}, and the lines between look "
            f"like records, so {next_line - line - 1:,} rows would be lost in one field. Remove "
            "or double the stray quotes. If it is one text, pass "
            f"{spelled('accept', ['multiline'])}.",
        )


def _ragged(fields: list[str], dialect: _Dialect, is_last: bool) -> str:
    if len(fields) >= dialect.width:
        remedy = f"Put quotes around any value that holds {dialect.separator!r}."
        if len(fields) == len(dialect.header) + 1:
            remedy += " If every row starts with its name, as in R, give that column a header."
    elif is_last:
        remedy = "The file looks cut off: write it again, or remove this line."
    else:
        remedy = "Give it a field for each column, or remove it."
    expected = f"the header has {len(dialect.header)}"
    if len(fields) != dialect.width != len(dialect.header):
        expected += f" and the first row {dialect.width}"
    return f"the row is ragged: it has {count(len(fields), 'field')}, where {expected}. {remedy}"


def _rows(
    data: bytes, span: Span, dialect: _Dialect, strict: bool = True
) -> Generator[tuple[int, int, list[str]]]:
    """Each row's first line, the line after it, and its fields."""
    text = io.StringIO(decode(data), newline="\n")
    reader = csv.reader(text, delimiter=dialect.separator, skipinitialspace=True, strict=strict)
    line = span.line
    previous_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        for fields in reader:
            yield line, span.line + reader.line_num, fields
            line = span.line + reader.line_num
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


def _batch(
    frame: pl.DataFrame, span: Span, dialect: _Dialect, is_regular: bool = True, share: float = 1
) -> Batch:
    """In a regular block, each line is a row, even with a stray quote or carriage return."""

    def place(row: int) -> str:
        if is_regular:
            return f"line {span.line + row}"
        with closing(_rows(span.read(), span, dialect)) as rows:
            return f"line {next(itertools.islice(rows, row, None))[0]}"

    def take(rows: list[int], without: Collection[str]) -> pl.DataFrame:
        data = b"\n".join([*span.lines(rows), b""]) if is_regular else span.read()
        found = [row for _, _, row in _rows(data.replace(b"\r", b""), span, dialect, strict=False)]
        chosen: list[Any] = found if is_regular else [found[row] for row in rows]
        if dialect.width == 1:
            # Pandas writes a lone gap as "", which is no empty line.
            chosen = [[None] if fields == [""] else fields for fields in chosen]
        columns = itertools.zip_longest(distinct_names(dialect.header), *chosen, fillvalue="")
        return pl.DataFrame({name: own for name, *own in columns if name and name not in without})

    return Batch(frame, dialect.header, take, place, share, dialect.separator == ";")
