"""Laying out columns for a terminal. Nothing is ever cut short.

rich's `Table` measures and wraps each cell on its own, which takes seconds for a large sweep.
"""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len, chop_cells

from rpx_xr.display import visible
from rpx_xr.report.columns import Column

# Text and its rich style.
Line = tuple[str, str]
GAP = "  "
NARROWEST = 40


def screen_width() -> int:
    return max(shutil.get_terminal_size((80, 24)).columns, NARROWEST)


def grid(names: Column, columns: Sequence[Column]) -> Iterator[Line]:
    """A row is one line if that fits. Otherwise its details go under their values.

    A name that is too long for its column gets a line to itself.
    """
    width = screen_width()
    labels = [visible(name) for name in (names.title, *names.values)]
    tops = [(each, [visible(each.title), *each.values]) for each in columns if each.values]
    stacks = [
        (each.flush_left, [top, *([[each.detail_title, *each.details]] if each.details else [])])
        for each, top in tops
    ]
    longest = max(map(cell_len, labels))
    beside = [_padded([cells], flush_left) for flush_left, stack in stacks for cells in stack]
    blocks = beside
    if longest + _width(beside) > width:
        blocks = [_padded(stack, flush_left) for flush_left, stack in stacks]
    room = max(width - _width(blocks), cell_len(labels[0]))
    room = max(size for label in labels if (size := cell_len(label)) <= room)

    for place, label in enumerate(labels):
        style = "" if place else "bold"
        if cell_len(label) > room:
            yield from ((piece, style) for piece in chop_cells(label, width))
            label = ""
        yield GAP.join([_left(label, room), *(block[0][place] for block in blocks)]).rstrip(), style
        if blocks is not beside:
            below = GAP.join([" " * room, *(block[1][place] for block in blocks)]).rstrip()
            if below:
                yield below, "dim"
        if not place:
            yield "-" * (room + _width(blocks)), "dim"


def _padded(stack: Sequence[Sequence[str]], flush_left: bool) -> list[list[str]]:
    """Two lines of cells, all of one width."""
    size = max(max(map(cell_len, set(cells))) for cells in stack)
    lines = [
        [_left(cell, size) if flush_left else cell.rjust(size) for cell in cells] for cells in stack
    ]
    return lines if len(lines) == 2 else [*lines, [" " * size] * len(lines[0])]


def _width(blocks: Sequence[list[list[str]]]) -> int:
    return sum(len(GAP) + cell_len(block[0][0]) for block in blocks)


def _left(text: str, size: int) -> str:
    return text + " " * (size - cell_len(text))


def paragraph(text: str, style: str = "", indent: str = "") -> Iterator[Line]:
    """`text` wrapped between words. Unlike `textwrap`, this knows that 模 is two cells wide."""
    width, line = screen_width(), ""
    for word in visible(text).split(" "):
        for piece in chop_cells(word, width - len(indent)) if len(word) > width // 3 else [word]:
            if line and cell_len(line) + 1 + cell_len(piece) > width:
                yield line, style
                line = indent + piece
            else:
                line = f"{line} {piece}" if line else piece
    if line:
        yield line, style


def show(lines: Iterable[Line], file: TextIO | None = None) -> None:
    file = file or sys.stdout
    if file.isatty():
        from rich.console import Console
        from rich.segment import Segment, Segments
        from rich.style import Style

        segments = (
            segment
            for text, style in lines
            for segment in (Segment(text, Style.parse(style)), Segment.line())
        )
        Console(file=file).print(Segments(segments), crop=False)
    else:
        file.write("".join(f"{text}\n" for text, _ in lines))
    file.flush()
