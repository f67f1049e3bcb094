"""Find the header of a sheet or a text table under any title above it."""

from collections.abc import Iterable
from typing import TypeVar

import polars as pl

from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.source import empty_file

HEADER_SEARCH_LINES = 1000

Place = TypeVar("Place")


def find_header(
    candidates: Iterable[tuple[Place, list[str]]], layout: Layout
) -> tuple[Place, list[str]]:
    """The first candidate that names a scene and a phase column."""
    closest: list[str] = []
    best = (0, 0)
    for place, fields in candidates:
        if not layout.lacking(fields):
            return place, fields
        score = (sum(map(layout.wants, fields)), sum(bool(field.strip()) for field in fields))
        if score > best:
            closest, best = fields, score
    if not closest:
        raise empty_file()
    raise layout.header_error(closest)


def without_headers(frame: pl.DataFrame) -> pl.DataFrame:
    """Empty the rows that repeat the header, as where files were joined end to end."""
    repeated = pl.repeat(True, frame.height, eager=True)
    for column in reversed(frame.get_columns()):
        # A byte-order mark may lead the line.
        repeated &= column.eq_missing(column.name) | column.eq_missing(f"\ufeff{column.name}")
        if not repeated.any():
            return frame
    return frame.select(pl.when(~repeated).then(pl.all()).name.keep())
