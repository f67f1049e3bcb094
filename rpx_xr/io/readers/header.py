"""Find the header of a sheet or a text table under any title above it."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import Layout, column_key, parts
from rpx_xr.io.readers.table import Unreadable, empty_file

HEADER_SEARCH_LINES = 1000

Place = TypeVar("Place")


def find_header(
    candidates: Iterable[tuple[Place, list[str]]], layout: Layout
) -> tuple[Place, list[str]]:
    """The first candidate with every column that records need, else the one that comes closest."""
    closest, best = None, (False, False, 0, 0)
    for place, fields in candidates:
        n_wanted = sum(map(layout.wants, fields))
        n_names = sum(bool(field.strip()) and not is_number(field) for field in fields)
        # A path or a wide template may supply all that is needed, and a title is still no header.
        lacking = layout.lacking(fields) if n_wanted else ["scene"]
        is_whole = not lacking
        if is_whole and len(fields) > 1 and not all(map(is_number, fields)):
            return place, fields
        if (score := (is_whole, "scene" not in lacking, n_wanted, n_names)) > best or (
            not closest and not blank(fields)
        ):
            closest, best = (place, fields), score
    if closest is None:
        raise empty_file()
    return closest


def header_positions(
    header: Sequence[str], above: Sequence[str], below: Sequence[str], layout: Layout, place: str
) -> list[int]:
    """The positions of the columns that matter, in a header of one row between these two."""
    scene = {key for choice in layout.roles(header).get("scene", ()) for key in parts(choice)}
    under = list(zip(header, below, strict=False))
    words = [text for name, text in under if layout.is_metric(name) and text.strip()]
    continues = any(column_key(name) in scene and not text.strip() for name, text in under)
    continues &= bool(words) and not any(map(is_number, words))
    over = zip(above, header, below, strict=False)
    began = sum(bool(a.strip()) and not name.strip() and is_number(b) for a, name, b in over) > 0
    if continues or (began and layout.lacking(header)):
        raise Unreadable(
            place,
            "the header has several rows, as pandas writes columns of several levels. Give each "
            'column one name in one row, as with table.columns = table.columns.map("_".join).',
        )
    try:
        return layout.select(header)
    except RpxError as error:
        raise Unreadable(place, str(error)) from None


def blank(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def is_score(text: str) -> bool:
    return is_number(text) or text.strip().lower() in ("true", "false")


def distinct_names(header: Sequence[str]) -> list[str]:
    """The header with a number after each name that is empty or repeats another."""
    names: dict[str, None] = {}
    for at, name in enumerate(header, 1):
        is_new = name.strip() and name not in names
        names[name if is_new else f"{name} (column {at})".strip()] = None
    return list(names)


def without_headers(frame: pl.DataFrame) -> pl.DataFrame:
    """Empty the rows that repeat the header, as where files were joined end to end."""
    if set(frame.dtypes) != {pl.String}:
        return frame
    repeated = pl.repeat(True, frame.height, eager=True)
    for column in reversed(frame.get_columns()):
        # A byte-order mark may lead the line.
        repeated &= column.eq_missing(column.name) | column.eq_missing(f"\ufeff{column.name}")
        if not repeated.any():
            return frame
    return frame.select(pl.when(~repeated).then(pl.all()).name.keep())
