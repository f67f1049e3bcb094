"""Tables for a terminal. Nothing is ever cut short.

rich's `Table` measures and wraps each cell on its own, which takes seconds for a large board.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len, chop_cells

from rpx_xr.display import visible
from rpx_xr.report.model import Column, Table, side_by_side

# Text and its rich style.
Line = tuple[str, str]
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

        segments = (
            segment
            for text, style in styled
            for segment in (Segment(text, Style.parse(style)), Segment.line())
        )
        Console(file=file).print(Segments(segments), crop=False)
    else:
        file.write("".join(f"{text}\n" for text, _ in styled))
    file.flush()


def _grid(table: Table, width: int) -> Iterator[Line]:
    """A row is one line if that fits, else two. Columns that still do not fit continue below.

    A detail that is then the same in every row is given once.
    """
    names, *columns = (column for column in table.columns if not column.is_prose)
    prose = [column for column in table.columns if column.is_prose]
    labels = _texts(names)
    longest = max(map(cell_len, labels))

    def stacked_width(column: Column) -> int:
        return len(GAP) + max(map(_widest, _strips(column, table.limits_title)))

    # Long names take a line of their own before the main columns are parted.
    main = sum(stacked_width(column) for column in columns if not column.is_detail)
    room = width - min(longest, width // 4)
    room = main if room < main <= width - cell_len(labels[0]) else room
    parts, constants = side_by_side(columns, stacked_width, room), []
    if len(parts) > 1 and len(labels) > 2:
        constants = [each for each in columns if each.is_detail and len(set(each.cells)) == 1]
        constants = [each for each in constants if not each.has_limits]
        varying = [each for each in columns if each not in constants]
        parts = side_by_side(varying, stacked_width, room)
    for part in parts:
        yield from [] if part is parts[0] else [BLANK]
        stacks = [(_strips(column, table.limits_title), column.flush_left) for column in part]
        singles = [([strip], flush_left) for stack, flush_left in stacks for strip in stack]
        fits = longest + sum(len(GAP) + _widest(strip) for (strip,), _ in singles) <= width
        fits &= len(parts) == 1 or part[0].is_detail  # the main ones all look alike
        places = [_padded(*stack) for stack in (singles if fits else stacks)]
        for text, style in _rows(labels, places, prose if part is parts[-1] else [], width):
            pieces = chop_cells(text, width) if cell_len(text) > width else [text]
            yield from ((piece, style) for piece in pieces)
    if constants:
        values = ", ".join(f"{each.title} {each.cells[0].text}" for each in constants)
        yield from paragraph(f"In every row: {values}.", width, indent=GAP)


def _rows(
    labels: Sequence[str],
    places: Sequence[Sequence[Sequence[str]]],
    prose: Sequence[Column],
    width: int,
) -> Iterator[Line]:
    """A name that is too long for its column gets a line to itself, and prose follows its row."""
    used = sum(len(GAP) + cell_len(upper[0]) for upper, _ in places)
    room = max(width - used, cell_len(labels[0]))
    room = max(size for label in labels if (size := cell_len(label)) <= room)
    for row, label in enumerate(labels):
        style = "" if row else "bold"
        if cell_len(label) > room:
            yield label, style
            label = ""
        padded = label + " " * (room - cell_len(label))
        yield GAP.join([padded, *(upper[row] for upper, _ in places)]).rstrip(), style
        if second := GAP.join([" " * room, *(lower[row] for _, lower in places)]).rstrip():
            yield second, "dim"
        if not row:
            yield "-" * min(room + used, width), "dim"
        for column in prose if row else ():
            if text := column.cells[row - 1].text:
                wrapped = paragraph(f"{column.title}: {text}", width - len(GAP), "dim", GAP)
                yield from ((GAP + line, style) for line, style in wrapped)


def _texts(column: Column) -> list[str]:
    texts = [cell.text for cell in column.cells]
    return [visible(column.title), *(map(visible, texts) if column.is_text else texts)]


def _strips(column: Column, limits_title: str) -> list[list[str]]:
    """Its heading and cells, and then any intervals: `0.920–0.998` where no sign is in the way."""
    if not column.has_limits:
        return [_texts(column)]
    is_signed = any(end[0] in "+-" for cell in column.cells for end in cell.limits)
    limits = (cell.interval if is_signed else "–".join(cell.limits) for cell in column.cells)
    return [_texts(column), [limits_title, *limits]]


def _padded(stack: Sequence[Sequence[str]], flush_left: bool) -> list[list[str]]:
    """The upper and the lower line of each row, all of one width."""
    size = max(map(_widest, stack))

    def pad(text: str) -> str:
        fill = " " * (size - cell_len(text))
        return text + fill if flush_left else fill + text

    return [list(map(pad, strip)) for strip in [*stack, [""] * len(stack[0])][:2]]


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts))
