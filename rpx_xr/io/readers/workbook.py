"""Excel workbooks. Needs the `xlsx` extra."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, import_extra, listing
from rpx_xr.io.readers.header import HEADER_SEARCH_LINES, find_header, without_headers
from rpx_xr.io.readers.memory import first_line
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.limits import MAX_SHEET_CELLS
from rpx_xr.io.records.source import Batch, Record
from rpx_xr.io.records.text import MIDNIGHT, as_strings

_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(file: Path, layout: Layout) -> Iterator[Batch]:
    fastexcel = import_extra("fastexcel", "xlsx", "Reading a workbook")
    try:
        _check_size(file)
        book = fastexcel.read_excel(file.read_bytes())
        sheets = {name: _cells(book, name, "string") for name in book.sheet_names}
        name = _sheet_of_records(sheets, layout)
        texts, numbers = sheets[name], _cells(book, name, "float")
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise RpxError(
            f"cannot read it as a workbook ({first_line(error)}). It may be cut off, encrypted or "
            "another kind of file: save it again as xlsx."
        ) from None
    at, header = find_header(_top_rows(texts), layout)
    columns = {header[k]: _exact(texts[:, k], numbers[:, k]) for k in layout.select(header)}

    def record(row: int) -> Record:
        fields = dict(zip(header, texts.row(at + 1 + row), strict=True))
        return Record(f"sheet {name!r}, row {at + 2 + row}", fields)

    yield Batch(without_headers(pl.DataFrame(columns).slice(at + 1)), header, record)


def _check_size(file: Path) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away would take all memory."""
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                last = _LAST_CELL.search(member.read(4096))
            if last:
                width = sum((letter - 64) * 26**k for k, letter in enumerate(reversed(last[1])))
                if width * int(last[2]) > MAX_SHEET_CELLS:
                    raise RpxError(
                        f"a sheet reaches to the cell {(last[1] + last[2]).decode()}, above the "
                        f"limit of {MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save it "
                        "as CSV."
                    )


def _cells(book: Any, name: str, dtype: str) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))


def _top_rows(cells: pl.DataFrame) -> Iterator[tuple[int, list[str]]]:
    for at, row in enumerate(cells.head(HEADER_SEARCH_LINES).iter_rows()):
        yield at, [text or "" for text in row]


def _sheet_of_records(sheets: dict[str, pl.DataFrame], layout: Layout) -> str:
    """The one sheet with a header. Without any, the largest, whose error says the most."""
    names = [
        name
        for name, cells in sheets.items()
        if not all(layout.lacking(fields) for _, fields in _top_rows(cells))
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
    exact = pl.when(rounded).then(as_strings(number)).otherwise(text.str.strip_suffix(MIDNIGHT))
    return pl.select(exact).to_series()
