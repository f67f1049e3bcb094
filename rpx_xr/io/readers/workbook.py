"""Excel workbooks. Needs the `xlsx` extra."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, import_extra, listing
from rpx_xr.io.readers import header as headers
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.memory import first_line
from rpx_xr.io.readers.table import Batch
from rpx_xr.io.readers.values import MIDNIGHT

# Each cell is held as text and as a number, so this is about 1 GB.
MAX_SHEET_CELLS = 50_000_000
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(file: Path, layout: RecordLayout) -> Iterator[Batch]:
    fastexcel = import_extra("fastexcel", "xlsx", "Reading a workbook")
    try:
        book = fastexcel.read_excel(_with_errors_as_text(file))
        sheets, floats = _sheets(book, "string"), _sheets(book, "float")
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise RpxError(
            f"cannot read it as a workbook ({first_line(error)}). It may be cut off, encrypted or "
            "another kind of file: save it again as xlsx."
        ) from None
    name = _sheet_of_records(sheets, layout)
    texts, numbers, top = sheets[name], floats[name], _top_rows(sheets[name])
    row, header = headers.find_header(enumerate(top), layout)
    below = next((fields for fields in top[row + 1 :] if not headers.is_blank(fields)), [])
    headers.check_header(header, top[:row], below, layout, f"sheet {name!r}, row {row + 1}")
    cells = pl.DataFrame({str(i): _exact(texts[:, i], numbers[:, i]) for i in range(texts.width)})
    yield headers.RowsBelowHeader(header, layout).batch(
        cells[row + 1 :], lambda number: f"sheet {name!r}, row {row + 2 + number}"
    )


def _with_errors_as_text(file: Path) -> bytes:
    """The parser takes #DIV/0! for an empty cell, and gives up at an error as new as #SPILL!."""
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(copy := io.BytesIO(), "w") as stored:
        for name in dict.fromkeys(archive.namelist()):
            with archive.open(name) as member:
                _check_size(data := member.read(4096))
                data += member.read()
            is_sheet = "worksheets/" in name
            stored.writestr(name, data.replace(b' t="e"', b' t="str"') if is_sheet else data)
    return copy.getvalue()


def _check_size(start: bytes) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away would take all memory."""
    if last := _LAST_CELL.search(start):
        width = sum((letter - 64) * 26**k for k, letter in enumerate(reversed(last[1])))
        if width * int(last[2]) > MAX_SHEET_CELLS:
            raise RpxError(
                f"a sheet reaches to the cell {(last[1] + last[2]).decode()}, above the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save it as CSV."
            )


def _sheets(book: Any, dtype: str) -> dict[str, pl.DataFrame]:
    load = partial(book.load_sheet, header_row=None, skip_rows=0, dtypes=dtype)
    return {name: pl.DataFrame(load(name)) for name in book.sheet_names}


def _top_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [
        [text or "" for text in row] for row in cells.head(headers.HEADER_SEARCH_LINES).iter_rows()
    ]


def _sheet_of_records(sheets: dict[str, pl.DataFrame], layout: RecordLayout) -> str:
    """The one sheet with a header. Without any, the largest, whose error says the most."""
    names = [
        name
        for name, cells in sheets.items()
        if any(any(map(layout.needs, row)) and layout.can_read(row) for row in _top_rows(cells))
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
