"""Parquet, streamed and with only the columns that matter."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.memory import first_line, read_lazy
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.source import Batch


def read_parquet(file: Path, layout: Layout) -> Iterator[Batch]:
    try:
        table = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
        yield from read_lazy(table, layout)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise RpxError(
            f"cannot read it as Parquet ({first_line(error)}). It may be cut off: write it again."
        ) from None
