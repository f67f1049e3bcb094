"""Excel workbooks. Needs the `xlsx` extra."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError, import_extra, listing
from rpx_xr.io.readers import table
from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.memory import first_line
from rpx_xr.io.readers.values import MIDNIGHT

MAX_SHEET_CELLS = 50_000_000
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook(file: Path, layout: Layout) -> Iterator[table.Batch]:
    fastexcel = import_extra("fastexcel", "xlsx", "Reading a workbook")
    try:
        open_book = partial(fastexcel.read_excel, _with_errors_as_text(file))
        with ThreadPoolExecutor(2) as pool:
            sheets, floats = pool.map(_sheets, (open_book(), open_book()), ("string", "float"))
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise RpxError(
            f"cannot read it as a workbook ({first_line(error)}). It may be cut off, encrypted or "
            "another kind of file: save it again as xlsx."
        ) from None
    name = _sheet_of_records(sheets, layout)
    texts, numbers, top = sheets[name], floats[name], _top_rows(sheets[name])
    at, header = table.find_header(enumerate(top), layout)
    below = next((row for row in top[at + 1 :] if not table.blank(row)), [])
    above = top[at - 1] if at else []
    table.check_header(header, above, below, layout, f"sheet {name!r}, row {at + 1}")
    columns = {header[k]: _exact(texts[:, k], numbers[:, k]) for k in layout.select(header)}
    body = pl.DataFrame(dict(zip(table.distinct_names(header), texts[at + 1 :], strict=True)))
    yield table.Batch(
        table.without_headers(pl.DataFrame(columns or None, height=texts.height)[at + 1 :]),
        tuple(header),
        lambda rows, without: body[rows].drop(without, strict=False).fill_null(""),
        lambda row: f"sheet {name!r}, row {at + 2 + row}",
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
        [text or "" for text in row] for row in cells.head(table.HEADER_SEARCH_LINES).iter_rows()
    ]


def _sheet_of_records(sheets: dict[str, pl.DataFrame], layout: Layout) -> str:
    """The one sheet with a header. Without any, the largest, whose error says the most."""
    names = [
        name
        for name, cells in sheets.items()
        if any(any(map(layout.needs, row)) and not layout.lacking(row) for row in _top_rows(cells))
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
