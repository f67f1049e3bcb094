"""Tables for a terminal. Nothing is ever cut short.

rich's `Table` measures and wraps each cell on its own, which takes seconds for a large board.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TextIO

from rich.cells import cell_len, chop_cells

from rpx_xr.display import visible
from rpx_xr.report.model import Column, Table, side_by_side

# Text and its rich style.
Line = tuple[str, str]
Strip = list[str]  # a heading, and a text for each row
BLANK: Line = ("", "")
GAP = "  "
NARROWEST, PROSE_WIDTH = 40, 100


def width_of(file: TextIO) -> int:
    """A file or a pipe has no edge, unless COLUMNS gives it one."""
    if not file.isatty() and not os.environ.get("COLUMNS"):
        return sys.maxsize
    return max(shutil.get_terminal_size().columns, NARROWEST)


def lines(tables: Sequence[Table], width: int) -> Iterator[Line]:
    """A method that the next table shares is stated once, after the last of them."""
    for place, table in enumerate(tables):
        yield from [BLANK] if place and (table.title or table.columns or table.reasons) else []
        yield from paragraph(table.title, width, "bold")
        yield from _grid(table, width) if table.columns else []
        for sentence in (table.finding, *table.reasons):
            yield from paragraph(sentence, width, indent=GAP)
        if table.method and all(table.method != each.method for each in tables[place + 1 :][:1]):
            yield from [BLANK] if table.columns else []
            yield from paragraph(table.method, min(width, PROSE_WIDTH), "dim")


def paragraph(text: str, width: int, style: str = "", indent: str = "") -> Iterator[Line]:
    """`text` wrapped between words. Unlike `textwrap`, this knows that 模 is two cells wide."""
    line = ""
    for word in visible(text).split(" "):
        for piece in chop_cells(word, width - len(indent)) if len(word) > width // 3 else [word]:
            if line and cell_len(line) + 1 + cell_len(piece) > width:
                yield line, style
                line = indent + piece
            else:
                line = f"{line} {piece}" if line else piece
    if line:
        yield line, style


def show(styled: Iterable[Line], file: TextIO) -> None:
    if file.isatty():
        from rich.console import Console
        from rich.segment import Segment, Segments
        from rich.style import Style

        pairs = ((Segment(text, Style.parse(style)), Segment.line()) for text, style in styled)
        Console(file=file).print(Segments(chain.from_iterable(pairs)), crop=False)
    else:
        file.write("".join(f"{text}\n" for text, _ in styled))
    file.flush()


def _grid(table: Table, width: int) -> Iterator[Line]:
    """A row is one line if that fits, else two. Columns that still do not fit continue below.

    A detail that is then the same in every row is given once.
    """
    names, *columns = (column for column in table.columns if not column.is_prose)
    prose = [column for column in table.columns if column.is_prose]
    labels = [visible(names.title), *(visible(cell.text) for cell in names.cells)]
    strips = [_strips(column, table.limits_title) for column in columns]
    sizes = [[len(GAP) + cell_len(strip[0]) for strip in own] for own in strips]
    stacked, longest = dict(enumerate(map(max, sizes))), max(map(cell_len, labels))
    # Long names take a line of their own before the main columns are parted.
    main = sum(size for at, size in stacked.items() if not columns[at].is_detail)
    room, constants = width - min(longest, width // 4), []
    room = main if room < main <= width - cell_len(labels[0]) else room
    for at, each in enumerate(columns) if sum(stacked.values()) > room and labels[2:] else ():
        if each.is_detail and not each.has_limits and len(set(each.cells)) == 1:
            constants.append(f"{each.title} {each.cells[0].text}")
            del stacked[at]
    parts = side_by_side(columns, stacked, room)
    for part in parts:
        yield from [] if part is parts[0] else [BLANK]
        fits = longest + sum(sum(sizes[at]) for at in part) <= width
        if fits and (len(parts) == 1 or columns[part[0]].is_detail):  # the main ones all look alike
            layers = [[strip for at in part for strip in strips[at]]]
        else:
            stacks = (_padded([*strips[at], [""] * len(labels)][:2]) for at in part)
            layers = list(map(list, zip(*stacks, strict=True)))
        for text, style in _rows(labels, layers, prose if part is parts[-1] else [], width):
            pieces = chop_cells(text, width) if 2 * len(text) > width else [text]
            yield from ((piece, style) for piece in pieces)
    if constants:
        yield from paragraph(f"In every row: {', '.join(constants)}.", width, indent=GAP)


def _rows(
    labels: Sequence[str], layers: Sequence[Sequence[Strip]], prose: Sequence[Column], width: int
) -> Iterator[Line]:
    """A name that is too long for its column gets a line to itself, and prose follows its row."""
    used = sum(len(GAP) + cell_len(strip[0]) for strip in layers[0])
    most = max(width - used, cell_len(labels[0]))
    room = max(size for label in labels if (size := cell_len(label)) <= most)
    for row, label in enumerate(labels):
        style = "" if row else "bold"
        if cell_len(label) > room:
            yield label, style
            label = ""
        for layer in layers:
            start = label + " " * (room - cell_len(label))
            if line := GAP.join([start, *(strip[row] for strip in layer)]).rstrip():
                yield line, style
            label, style = "", "dim"
        if not row:
            yield "-" * min(room + used, width), "dim"
        for column in prose if row else ():
            if text := column.cells[row - 1].text:
                wrapped = paragraph(f"{column.title}: {text}", width - len(GAP), "dim", GAP)
                yield from ((GAP + line, style) for line, style in wrapped)


def _strips(column: Column, limits_title: str) -> list[Strip]:
    """Its heading and cells, and then any intervals: `0.920–0.998` where no sign is in the way."""
    texts = [cell.text for cell in column.cells]
    strips = [[visible(column.title), *(map(visible, texts) if column.is_text else texts)]]
    if column.has_limits:
        is_signed = any(end[0] in "+-" for cell in column.cells for end in cell.limits)
        limits = (cell.interval if is_signed else "–".join(cell.limits) for cell in column.cells)
        strips.append([limits_title, *limits])
    return [_padded([strip], column.flush_left)[0] for strip in strips]


def _padded(strips: Sequence[Strip], flush_left: bool = True) -> list[Strip]:
    """All to one width."""
    widths = [[len(at) if at.isascii() else cell_len(at) for at in strip] for strip in strips]
    size, pad = max(map(max, widths)), str.ljust if flush_left else str.rjust
    return [
        [pad(text, len(text) + size - used) for text, used in zip(strip, own, strict=True)]
        for strip, own in zip(strips, widths, strict=True)
    ]
