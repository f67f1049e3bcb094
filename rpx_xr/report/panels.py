"""Fitting a table into the room that a format has: turning it, and parting its columns or rows."""

from collections.abc import Iterable, Mapping, Sequence

from rpx_xr.report.tabular import Column

# More columns of numbers than this fit on no page, even in two parts.
MOST_ACROSS = 16


def upright(columns: Sequence[Column], corner: str) -> Sequence[Column]:
    """Many columns of numbers for a few rows read better downwards. `corner` says what they are."""
    names, *others = columns
    if len(others) <= max(MOST_ACROSS, len(names.cells)):
        return columns
    rows = zip(*(column.cells for column in others), strict=True)
    return [
        Column.of_text(corner, (column.title for column in others)),
        *(Column(name.text, cells) for name, cells in zip(names.cells, rows, strict=True)),
    ]


def packed(sizes: Iterable[int], room: int) -> list[slice]:
    """Consecutive items in parts whose sizes add up to at most `room`, if each item's does."""
    starts, used = [0], 0
    for place, size in enumerate(sizes):
        if used and used + size > room:
            starts.append(place)
            used = 0
        used += size
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def panels(sizes: Sequence[int], room: int) -> list[slice]:
    """Columns or rows, `packed`. If that leaves only a few for the last part, it takes more."""
    parts = packed(sizes, room)
    while sum(sizes[parts[-1]]) < room / 2 and len(packed(sizes, room - 1)) == len(parts) > 1:
        room -= 1
        parts = packed(sizes, room)
    return parts


def side_by_side(
    columns: Sequence[Column], widths: Mapping[int, int], room: int
) -> list[list[int]]:
    """The columns that stand together, by their places, which are the keys of `widths`.

    If not all fit, the main columns come first and the details after them.
    """
    if sum(widths.values()) <= room:
        return [list(widths)]
    main = [place for place in widths if not columns[place].is_detail]
    details = [place for place in widths if columns[place].is_detail]
    return [
        places[part]
        for places in (main, details)
        if places
        for part in panels([widths[place] for place in places], room)
    ]
