"""CSV and TSV, with a comma, a semicolon, a tab or a bar between the fields.

Polars parses each block, which makes a read 11 times as fast as with Python's `csv`. But it pads
short rows, knows no line numbers and refuses a quote inside a field. So a block that it cannot
vouch for goes to `csv`, which reads it or names the line.
"""

import csv
import io
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from rpx_xr.errors import count
from rpx_xr.io.readers import header as headers
from rpx_xr.io.readers.header import is_blank, is_number
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.memory import read_dicts
from rpx_xr.io.readers.table import Batch, Unreadable
from rpx_xr.io.readers.text import MAX_LINE_BYTES, Block, blocks, decode, too_long
from rpx_xr.protocol.options import spelled

_SEPARATORS = ",;\t|"
# A header's quoted names may hold line breaks, but not more than this.
_HEADER_LINES = 20


class _OpenQuote(Unreadable):
    """The block ends inside a quoted field."""


class _Dialect(NamedTuple):
    """How a file's rows are written."""

    separator: str
    header: tuple[str, ...]
    score_positions: list[int]  # of the columns that may be metrics
    width: int  # The fields of a row. Trailing separators may set it off the header's.


def read_table(path: Path, layout: RecordLayout) -> Iterator[Batch]:
    rest = blocks(path)
    top = _TopLines(first := next(rest))
    n_top_lines, dialect = _dialect(top, layout)
    if not layout.can_read(dialect.header):
        # These are no records, but a few rows help to say what they are.
        names = headers.distinct_names(dialect.header)
        rows = top.rows(n_top_lines, dialect.separator)
        sample = [dict(zip(names, row, strict=False)) for row in rows]
        yield from read_dicts(sample or [dict.fromkeys(names)], layout)
        return
    body = first.data[sum(map(len, top.lines[:n_top_lines])) :]
    block: Block | None = Block(body, 1 + n_top_lines, first.share_read)
    below_header = headers.RowsBelowHeader(dialect.header, layout)
    while block:
        try:
            cells, place = _parse_regular(block, dialect) or _parse_irregular(
                block, dialect, layout
            )
        except _OpenQuote:
            if not (more := next(rest, None)):
                raise
            if len(block.data) > MAX_LINE_BYTES:
                raise too_long(block.first_line) from None
            block = Block(block.data + more.data, block.first_line, more.share_read)
            continue
        batch = below_header.batch(cells, place)
        yield batch._replace(share_read=block.share_read, has_semicolons=dialect.separator == ";")
        block = next(rest, None)


class _TopLines:
    """The `lines` in which the header is looked for."""

    def __init__(self, block: Block) -> None:
        self.lines = list(itertools.islice(io.BytesIO(block.data), headers.HEADER_SEARCH_LINES))

    def row(self, start: int, separator: str) -> tuple[int, list[str]]:
        """The index of the line after a row, and its fields. A quoted field may span lines."""
        lines = enumerate(self.lines[start : start + _HEADER_LINES], start + 1)
        texts = (decode(line, number).replace("\r", "") for number, line in lines)
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
        try:
            fields = next(reader, [])
        except csv.Error:  # A field of over 128 kB, which no header has.
            fields = ["…"]
        return start + reader.line_num, fields

    def rows(self, start: int, separator: str) -> Iterator[list[str]]:
        while start < len(self.lines):
            start, fields = self.row(start, separator)
            if not is_blank(fields):
                yield fields

    def candidates(self, layout: RecordLayout) -> Iterator[tuple[tuple[int, int, str], list[str]]]:
        for start, separator in itertools.product(range(len(self.lines)), _SEPARATORS):
            end, fields = self.row(start, separator)
            if fields and not layout.needs(fields[0]):
                # numpy's savetxt writes the header as a comment.
                fields[0] = fields[0].removeprefix("#").lstrip()
            yield (start, end, separator), fields


def _dialect(top: _TopLines, layout: RecordLayout) -> tuple[int, _Dialect]:
    """The number of lines above the rows, and how the rows are written."""
    (start, end, separator), header = headers.find_header(top.candidates(layout), layout)
    first = next(top.rows(end, separator), header)
    above = [top.row(line, separator)[1] for line in range(start)]
    headers.check_header(header, above, first, layout, f"line {end}")

    def under(names: list[str]) -> _Dialect:
        scores = [position for position, name in enumerate(names) if layout.is_metric(name)]
        width = len(first if is_blank(names[len(first) :] + first[len(names) :]) else names)
        return _Dialect(separator, tuple(names), scores, width)

    is_named = len(first) == len(header) + 1 and _has_row_names(top, end, under(header))
    return end, under(["row name", *header] if is_named else header)


def _has_row_names(top: _TopLines, end: int, dialect: _Dialect) -> bool:
    """Whether the field that each row has over the header is its first: R's name for the row."""
    every_row = list(top.rows(end, dialect.separator))
    rows = [row for row in every_row if len(row) == len(dialect.header) + 1]
    names, scores = [row[0] for row in rows], dialect.score_positions
    if 2 * len(rows) <= len(every_row) or len(set(names)) < len(names) or not dialect.header[0]:
        return False
    is_quoted = top.lines[end].startswith(b'"')
    if not is_blank([row[-1] for row in rows]):
        # Between commas, a decimal comma gives each row a field too many as well.
        has_points = any("." in row[position + 1] for row in rows for position in scores)
        is_counted = has_points and all(map(str.isdecimal, names))
        return is_quoted or dialect.separator != "," or is_counted
    # Each row ends in an empty field, so the numbers must show whether the columns are shifted.
    unshifted, shifted = (
        sum(is_number(row[position + shift]) for row in rows for position in scores)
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


# A block's cells, and the words for where a row of them is.
_Parsed = tuple[pl.DataFrame, Callable[[int], str]]


def _parse_regular(block: Block, dialect: _Dialect) -> _Parsed | None:
    """The block's cells, if each of its lines is empty or a row of the table's width."""
    data, separator, width = block.data, dialect.separator, dialect.width
    has_quotes = b'"' in data
    if (
        width < len(dialect.header)
        or width == 1
        or (has_quotes and f'{separator} "'.encode() in data)
    ):
        return None
    # Scores stay text where they are no plain numbers, or may have a point between thousands.
    for numeric in [[]] if separator == ";" else [dialect.score_positions, []]:
        schema = {str(i): pl.Float64 if i in numeric else pl.String for i in range(width)}
        # Polars takes a leading "x^" for a zlib stream, which is an OSError.
        with suppress(pl.exceptions.PolarsError, OSError):
            cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
            break
    else:
        return None
    if has_quotes and cells.height != data.count(b"\n") + (not data.endswith(b"\n")):
        return None
    if any(column.count() for column in cells.get_columns()[len(dialect.header) :]):
        return None
    if cells.to_series(-1).has_nulls():
        # A short row leaves its last field null too. No row is long, so the total tells.
        n_separators = data.count(separator.encode())
        if has_quotes:
            inside = pl.col(pl.String).str.count_matches(separator, literal=True).sum()
            n_separators -= sum(cells.select(inside, none=0).row(0))
        n_empty_lines = (pl.read_lines(data).to_series() == "").sum()
        if n_separators != (cells.height - n_empty_lines) * (width - 1):
            return None
    return cells, partial(_line, range(block.first_line, block.first_line + cells.height))


def _parse_irregular(block: Block, dialect: _Dialect, layout: RecordLayout) -> _Parsed:
    rows, lines, n_columns = [], [], len(dialect.header)
    with closing(_csv_rows(block, dialect)) as parsed:
        for line, next_line, fields in parsed:
            # Pandas writes the gap of a lone column as "", which is no empty line.
            if fields == [""] and dialect.width == 1:
                fields = ["NA"]
            if is_blank(fields):
                continue
            is_ragged = len(fields) != dialect.width or not is_blank(fields[n_columns:])
            if is_ragged and tuple(fields) != dialect.header:
                last_line = block.first_line + block.data.count(b"\n")
                is_last = block.share_read >= 1 and next_line > last_line
                raise Unreadable(f"line {line}", _ragged(fields, dialect, is_last))
            if next_line > line + 1 and "multiline" not in layout.protocol.accept:
                _check_swallowed(fields, dialect, line, next_line)
            rows.append(fields[:n_columns] + [""] * (n_columns - len(fields)))
            lines.append(line)
    schema = dict.fromkeys(map(str, range(n_columns)), pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row"), partial(_line, lines)


def _line(lines: list[int] | range, row: int) -> str:
    return f"line {lines[row]}"


def _check_swallowed(fields: list[str], dialect: _Dialect, line: int, next_line: int) -> None:
    """Refuse a field between two stray quotes: several of its row's lines are rows themselves."""
    unquoted = (
        field if "\n" in field else field.replace(dialect.separator, "") for field in fields
    )
    lines = (text.split(dialect.separator) for text in dialect.separator.join(unquoted).split("\n"))
    whole = [row for row in lines if len(row) == dialect.width]
    if sum(any(headers.is_score(row[i]) for i in dialect.score_positions) for row in whole) > 1:
        column = next(
            name for name, text in zip(dialect.header, fields, strict=False) if "\n" in text
        )
        raise Unreadable(
            f"line {line}, column {column!r}",
            f"a quote opens here and closes on line {next_line - 1}, and the lines between look "
            f"like records, so {next_line - line - 1:,} rows would be lost in one field. Remove "
            "or double the stray quotes. If it is one text, pass "
            f"{spelled('accept', ['multiline'])}.",
        )


def _ragged(fields: list[str], dialect: _Dialect, is_last: bool) -> str:
    if headers.is_second_header(fields, dialect.header):
        return headers.second_header(fields, dialect.header)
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


def _csv_rows(block: Block, dialect: _Dialect) -> Generator[tuple[int, int, list[str]]]:
    """Each row's first line, the line after it, and its fields."""
    text = io.StringIO(decode(block.data, block.first_line), newline="\n")
    reader = csv.reader(text, delimiter=dialect.separator, skipinitialspace=True, strict=True)
    line = block.first_line
    previous_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        for fields in reader:
            yield line, block.first_line + reader.line_num, fields
            line = block.first_line + reader.line_num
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
