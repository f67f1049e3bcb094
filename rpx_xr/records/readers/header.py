"""Find the header of a sheet or a text table under any title above it."""

from collections.abc import Iterable
from typing import TypeVar

from rpx_xr.errors import RpxError
from rpx_xr.records.layout import Layout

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
        raise RpxError("the file is empty. It needs a row for each scene and phase.")
    raise layout.header_error(closest)
