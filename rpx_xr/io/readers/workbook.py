"""Excel workbooks. Needs the `xlsx` extra."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from rpx_xr.errors import RpxError, import_extra, listing
from rpx_xr.io.readers.header import (
    HEADER_SEARCH_LINES,
    blank,
    distinct_names,
    find_header,
    header_positions,
    without_headers,
)
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import first_line
from rpx_xr.io.readers.table import Batch, RowFinder
from rpx_xr.io.readers.values import MIDNIGHT

MAX_SHEET_CELLS = 50_000_000
# A cell's type, as its XML states it.
_ERROR, _TEXT = b' t="e"', b' t="str"'
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(file: Path, layout: Layout) -> Iterator[Batch]:
    fastexcel = import_extra("fastexcel", "xlsx", "Reading a workbook")
    try:
        book = fastexcel.read_excel(_with_errors_as_text(file))
        sheets = {name: _cells(book, name, "string") for name in book.sheet_names}
        name = _sheet_of_records(sheets, layout)
        texts, numbers = sheets[name], _cells(book, name, "float")
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise RpxError(
            f"cannot read it as a workbook ({first_line(error)}). It may be cut off, encrypted or "
            "another kind of file: save it again as xlsx."
        ) from None
    top = _top_rows(texts)
    at, header = find_header(enumerate(top), layout)
    below = next((row for row in top[at + 1 :] if not blank(row)), [])
    above = top[at - 1] if at else []
    positions = header_positions(header, above, below, layout, f"sheet {name!r}, row {at + 1}")
    columns = {header[k]: _exact(texts[:, k], numbers[:, k]) for k in positions}
    body = pl.DataFrame(dict(zip(distinct_names(header), texts.slice(at + 1), strict=True)))
    finder = RowFinder(
        lambda rows, without: body[rows].drop(without, strict=False),
        lambda row: f"sheet {name!r}, row {at + 2 + row}",
    )
    frame = pl.DataFrame(columns or None, height=texts.height).slice(at + 1)
    yield Batch(without_headers(frame), tuple(header), finder)


def _with_errors_as_text(file: Path) -> bytes:
    """The parser takes #DIV/0! for an empty cell, and gives up at an error as new as #SPILL!."""
    with zipfile.ZipFile(file) as archive:
        sheets = [name for name in archive.namelist() if "worksheets/" in name]
        with_errors = [name for name in sheets if _has_errors(archive.open(name))]
        if not with_errors:
            return file.read_bytes()
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as stored:
            for name in archive.namelist():
                data = archive.read(name)
                stored.writestr(name, data.replace(_ERROR, _TEXT) if name in with_errors else data)
    return copy.getvalue()


def _has_errors(sheet: IO[bytes]) -> bool:
    with sheet:
        _check_size(piece := sheet.read(4096))
        while _ERROR not in piece and (more := sheet.read(2**20)):
            piece = piece[-len(_ERROR) :] + more
    return _ERROR in piece


def _check_size(start: bytes) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away would take all memory."""
    if last := _LAST_CELL.search(start):
        width = sum((letter - 64) * 26**k for k, letter in enumerate(reversed(last[1])))
        if width * int(last[2]) > MAX_SHEET_CELLS:
            raise RpxError(
                f"a sheet reaches to the cell {(last[1] + last[2]).decode()}, above the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save it as CSV."
            )


def _cells(book: Any, name: str, dtype: str) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))


def _top_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [[text or "" for text in row] for row in cells.head(HEADER_SEARCH_LINES).iter_rows()]


def _sheet_of_records(sheets: dict[str, pl.DataFrame], layout: Layout) -> str:
    """The one sheet with a header. Without any, the largest, whose error says the most."""
    names = [
        name
        for name, cells in sheets.items()
        if any(any(map(layout.wants, row)) and not layout.lacking(row) for row in _top_rows(cells))
    ]
    if len(names) > 1:
        raise RpxError(
            f"the sheets {listing(names)} each hold records, and may be different runs or copies "
            "of one. Put the records on one sheet, or save each sheet as a file."
        )
    return names[0] if names else max(sheets, key=lambda name: sheets[name].height)


def _exact(text: pl.Series, number: pl.Series) -> pl.Series:
    """A column as text. The parser's text has nine decimals, and its numbers lose 007 and TRUE."""
    rounded = text.cast(pl.Float64, strict=False) != number
    exact = pl.when(rounded).then(number.cast(pl.String)).otherwise(text.str.strip_suffix(MIDNIGHT))
    return pl.select(exact).to_series()
