"""Excel workbooks. Needs the `xlsx` extra."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from rpx_xr.errors import RpxError, import_extra, listing
from rpx_xr.records.layout import Layout
from rpx_xr.records.readers.header import HEADER_SEARCH_LINES, find_header
from rpx_xr.records.readers.memory import first_line
from rpx_xr.records.source import Batch, Record


def read_workbook(file: Path, layout: Layout) -> Iterator[Batch]:
    raise RpxError("xlsx")
