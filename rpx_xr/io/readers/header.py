"""The header of a text table or a sheet: finding it, and telling it from the rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import RecordLayout, column_key, source_keys
from rpx_xr.io.readers.table import EMPTY_FILE, Batch, NoRecords, Unreadable

# Titles and comments above a header are far shorter than this.
HEADER_SEARCH_LINES = 1000
SEVERAL_ROWS = (
    "the header has several rows, as pandas writes columns of several levels. Give each column one "
    'name in one row, as with table.columns = table.columns.map("_".join).'
)
_NO_HEADER = (
    "it has no header above its rows, such as {}. Add a first line that names each column, such "
    "as scene and the metric."
)

# Where a file repeats its header, this column numbers the parts. It lets the doubt about crossed
# columns see two runs that were joined end to end.
PART = "part of the file"

Position = TypeVar("Position")


def find_header(
    candidates: Iterable[tuple[Position, list[str]]], layout: RecordLayout
) -> tuple[Position, list[str]]:
    """The first candidate with every column that records need, else the one that comes closest."""
    scored = []
    for place, fields in candidates:
        n_needed = sum(map(layout.needs, fields))
        n_names = sum(bool(field.strip()) and not is_number(field) for field in fields)
        # A path or a wide template may supply all that is needed, and a title is still no header.
        lacking = layout.lacking(fields) if n_needed else ["scene"]
        if not lacking and len(fields) > 1 and not all(map(is_number, fields)):
            return place, fields
        if not is_blank(fields):
            merit = not lacking, "scene" not in lacking, n_needed, len(fields) > 1, n_names
            scored.append((merit, place, fields))
    if not scored:
        raise RpxError(EMPTY_FILE)
    return max(scored, key=lambda entry: entry[0])[1:]


def check_header(
    header: Sequence[str],
    above: Sequence[Sequence[str]],
    below: Sequence[str],
    layout: RecordLayout,
    place: str,
) -> None:
    """Refuse a header that is itself a row, lies below rows, has several rows or repeats a column.

    `above` are the rows above it, and `below` is the row below.
    """
    pairs = list(zip(header, below, strict=False))
    scene = {key for source in layout.roles(header).get("scene", ()) for key in source_keys(source)}
    under_metrics = [text for name, text in pairs if layout.is_metric(name) and text.strip()]
    # The header goes on if the row below has no scene, and has names in the place of scores.
    lacks_scene = any(column_key(name) in scene and not text.strip() for name, text in pairs)
    goes_on_below = lacks_scene and under_metrics and not any(map(is_number, under_metrics))
    # It began earlier if a column of numbers has its name only in the row above.
    began_above = any(
        upper.strip() and not name.strip() and is_number(text)
        for upper, (name, text) in zip(above[-1] if above else (), pairs, strict=False)
    )
    if goes_on_below or (began_above and layout.lacking(header)):
        raise Unreadable(place, SEVERAL_ROWS)

    def is_row(fields: Sequence[str]) -> bool:
        """Whether it has numbers just where the row below the header has."""
        numbers = list(map(is_number, fields))
        return len(fields) > 1 and any(numbers) and numbers == list(map(is_number, below))

    rows = [fields for fields in above if is_row(fields)]
    if not layout.can_read(header) and (rows or is_row(header)):
        raise NoRecords(_NO_HEADER.format(listing(map(str.strip, [*rows, header][0]), 4)))
    # One such line may be a setting, as in "seed,3".
    if len(rows) > 1:
        raise RpxError(_NO_HEADER.format(listing(map(str.strip, rows[0]), 4)))
    try:
        layout.select(header)
    except RpxError as error:
        raise Unreadable(place, str(error)) from None


class RowsBelowHeader:
    """Makes batches of a table's cells, without its empty rows and its repeated headers."""

    def __init__(self, header: Sequence[str], layout: RecordLayout) -> None:
        self._header, self._layout = header, layout
        self._n_headers = 1

    def batch(self, cells: pl.DataFrame, place: Callable[[int], str]) -> Batch:
        columns, names = cells.get_columns(), distinct_names(self._header)
        wanted = [columns[i].alias(names[i]) for i in self._layout.select(self._header)]
        is_header = np.zeros(cells.height, dtype=bool)
        # A header's text keeps a column of scores from being parsed as numbers.
        if set(cells.dtypes) == {pl.String}:
            is_header = _repeated_headers(cells, self._header, self._layout, place)
        if self._n_headers > 1 or is_header.any():
            names.append(PART)
            if self._layout.wants(PART):
                wanted.append(pl.Series(PART, self._n_headers + is_header.cumsum()))
            self._n_headers += int(is_header.sum())
        frame = pl.DataFrame(wanted or None, height=cells.height)
        is_kept = ~is_header & ~are_blank(columns, cells.height)
        return Batch(
            frame.filter(is_kept), tuple(names), lambda row: place(np.flatnonzero(is_kept)[row])
        )


def _repeated_headers(
    cells: pl.DataFrame, header: Sequence[str], layout: RecordLayout, place: Callable[[int], str]
) -> np.ndarray:
    """Files that were joined end to end repeat their header. A changed one is refused."""
    # A byte-order mark may lead the line.
    names = [mark + name for name in header if name.strip() for mark in ("", "\ufeff")]
    n_names = cells.select(pl.sum_horizontal(pl.all().is_in(names))).to_series()
    repeats = np.zeros(cells.height, dtype=bool)
    for row in (n_names >= min(2, len(header))).arg_true():
        fields = [(text or "").removeprefix("\ufeff") for text in cells.row(row)]
        needed = [pair for pair in zip(header, fields, strict=False) if layout.needs(pair[0])]
        if all(name == text for name, text in needed):
            repeats[row] = True
        elif is_second_header(fields, header):
            raise Unreadable(place(row), second_header(fields, header))
    return repeats


def is_second_header(fields: Sequence[str], header: Sequence[str]) -> bool:
    shared = {*map(column_key, fields)} & {*map(column_key, header)} - {""}
    return len(shared) > 1 and not any(map(is_number, set(fields) - set(header)))


def second_header(fields: Sequence[str], header: Sequence[str]) -> str:
    change = "the columns in another order" if sorted(fields) == sorted(header) else "other columns"
    return (
        f"this is a second header, with {change}: {listing(fields)}, where the first has "
        f"{listing(header)}. Save each table as a file of its own, and give both files."
    )


def are_blank(columns: Sequence[pl.Series], height: int) -> np.ndarray:
    """Which rows have nothing in any of these columns."""
    blank = np.ones(height, dtype=bool)
    # Mostly the first column of numbers settles it. Stopping there makes a read 1.5 times as fast.
    for column in sorted(columns, key=lambda column: column.dtype == pl.String):
        if column.dtype == pl.String:
            blank &= ~column.str.contains(r"\S").fill_null(False).to_numpy()
        else:
            blank &= column.has_nulls() and column.is_null().to_numpy()
        if not blank.any():
            break
    return blank


def is_blank(fields: Sequence[str]) -> bool:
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
    for number, name in enumerate(header, 1):
        is_new = name.strip() and name not in names
        names[name if is_new else f"{name} (column {number})".strip()] = None
    return list(names)
