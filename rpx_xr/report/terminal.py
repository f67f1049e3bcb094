"""Tables for a terminal. Nothing is ever cut short.

They are laid out here, since rich's `Table` cannot continue columns in a second block, and takes
over 20 times as long: 1.1 s against 0.05 s for 57 leaderboards of 100 models.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from rpx_xr.display import visible
from rpx_xr.report.panels import side_by_side
from rpx_xr.report.tabular import Column, Table

# Text and its rich style.
Line = tuple[str, str]
# One column of the screen: a heading, and a text for each row. A table's column makes one strip
# for its estimates and another for any intervals.
Strip = list[str]
BLANK: Line = ("", "")
GAP = "  "
# The least width holds a name and an interval. The most fits a CI log and half a screen.
NARROWEST, WIDEST = 40, 100


def width_of(file: TextIO) -> int:
    """COLUMNS if it is set. Otherwise `WIDEST`, or a narrower terminal's width."""
    width = max(shutil.get_terminal_size().columns, NARROWEST)
    if os.environ.get("COLUMNS"):
        return width
    return min(width, WIDEST) if file.isatty() else WIDEST


def lines(tables: Sequence[Table], width: int) -> Iterator[Line]:
    """The finding comes before its table. What tables say alike is said once, after the last."""
    last_with_method = {table.method: place for place, table in enumerate(tables)}
    captions = [table.caption(None) for table in tables]
    for place, table in enumerate(tables):
        if place and (table.title or table.columns or table.reasons):
            yield BLANK
        yield from paragraph(table.title, width, "bold")
        yield from paragraph(table.finding, width, indent=GAP)
        if table.columns:
            yield from [BLANK] if table.finding else []
            yield from _grid(table, width)
        for reason in table.reasons:
            yield from paragraph(reason, width, indent=GAP)
        small_print = [] if captions[place] in captions[place + 1 :][:1] else [captions[place]]
        small_print += [table.method] if last_with_method[table.method] == place else []
        yield from [BLANK] if table.columns and any(small_print) else []
        for text in small_print:
            yield from paragraph(text, min(width, WIDEST), "dim")


def paragraph(text: str, width: int, style: str = "", indent: str = "") -> Iterator[Line]:
    """`text` wrapped between words. Unlike `textwrap`, this knows that 模 is two cells wide."""
    line = ""
    for word in visible(text).split(" "):
        for piece in chop_cells(word, width - len(indent)) or [""]:
            if line and cell_len(line) + 1 + cell_len(piece) > width:
                yield line, style
                line = indent + piece
            else:
                line = f"{line} {piece}" if line else piece
    if line:
        yield line, style


def show(styled: Iterable[Line], file: TextIO) -> None:
    if file.isatty():
        pairs = ((Segment(text, Style.parse(style)), Segment.line()) for text, style in styled)
        Console(file=file).print(Segments(chain.from_iterable(pairs)), crop=False)
    else:
        file.write("".join(f"{text}\n" for text, _ in styled))
    file.flush()


def _grid(table: Table, width: int) -> Iterator[Line]:
    """A row is one line if that fits. Else its intervals go on a second line.

    Columns that still do not fit continue in another block below.
    """
    names, *columns = (column for column in table.columns if not column.is_prose)
    prose = [column for column in table.columns if column.is_prose]
    labels = [visible(names.title), *(visible(cell.text) for cell in names.cells)]
    longest_label = max(map(cell_len, labels))
    strips = [_strips(column, table.limits_title) for column in columns]
    strip_widths = [[len(GAP) + cell_len(strip[0]) for strip in pair] for pair in strips]
    # Of each column by its place, with its intervals below its estimates.
    widths = dict(enumerate(map(max, strip_widths)))

    # Long names take a line of their own before the main columns are parted.
    room = width - min(longest_label, width // 3)
    main_width = sum(widths[place] for place in widths if not columns[place].is_detail)
    if room < main_width <= width - cell_len(labels[0]):
        room = main_width

    # Where space is short, a detail that is the same number in every row is given once.
    constants = []
    if sum(widths.values()) > room and len(names.cells) > 1:
        for place, column in enumerate(columns):
            if column.is_detail and not column.flush_left and len(set(column.cells)) == 1:
                constants.append(f"{column.title} {column.cells[0].text}")
                del widths[place]

    blocks = side_by_side(columns, widths, room)
    for block in blocks:
        yield from [] if block is blocks[0] else [BLANK]
        fits = longest_label + sum(sum(strip_widths[place]) for place in block) <= width
        # Blocks of main columns, such as a table's phases, all look alike.
        n_main_blocks = sum(not columns[other[0]].is_detail for other in blocks if other)
        if fits and (n_main_blocks < 2 or columns[block[0]].is_detail):
            layers = [[strip for place in block for strip in strips[place]]]
        else:
            stacks = (_padded([*strips[place], [""] * len(labels)][:2]) for place in block)
            layers = list(map(list, zip(*stacks, strict=True)))
        for text, style in _rows(labels, layers, prose if block is blocks[-1] else [], width):
            pieces = chop_cells(text, width) if cell_len(text) > width else [text]
            yield from ((piece, style) for piece in pieces)
    if constants:
        yield from paragraph(f"In every row: {', '.join(constants)}.", width, indent=GAP)


def _rows(
    labels: Sequence[str], layers: Sequence[Sequence[Strip]], prose: Sequence[Column], width: int
) -> Iterator[Line]:
    """Each row has a line for each layer of strips, and then its prose.

    A name that is too long for its column gets a line to itself.
    """
    used = sum(len(GAP) + cell_len(strip[0]) for strip in layers[0])
    room = max(width - used, cell_len(labels[0]))
    label_width = max(size for label in labels if (size := cell_len(label)) <= room)
    for row, label in enumerate(labels):
        style = "" if row else "bold"
        if cell_len(label) > label_width:
            yield label, style
            label = ""
        for layer in layers:
            start = label + " " * (label_width - cell_len(label))
            if line := GAP.join([start, *(strip[row] for strip in layer)]).rstrip():
                yield line, style
            label, style = "", "dim"
        if not row:
            yield "-" * min(label_width + used, width), "dim"
        for column in prose if row else ():
            if text := column.cells[row - 1].text:
                wrapped = paragraph(f"{column.title}: {text}", width - len(GAP), "dim", GAP)
                yield from ((GAP + line, style) for line, style in wrapped)


def _strips(column: Column, limits_title: str) -> list[Strip]:
    texts = [cell.text + cell.suffix for cell in column.cells]
    strips = [[visible(column.title), *(map(visible, texts) if column.is_text else texts)]]
    if column.has_limits:
        strips.append([limits_title, *(cell.interval for cell in column.cells)])
    return [_padded([strip], column.flush_left)[0] for strip in strips]


def _padded(strips: Sequence[Strip], flush_left: bool = True) -> list[Strip]:
    """All to one width."""
    width = max(cell_len(text) for strip in strips for text in strip)
    pad = str.ljust if flush_left else str.rjust
    return [[pad(text, len(text) + width - cell_len(text)) for text in strip] for strip in strips]
