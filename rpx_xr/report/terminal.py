"""Tables for a terminal. Nothing is ever cut short.

rich's `Table` measures and wraps each cell on its own, which takes seconds for a large board.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len, chop_cells

from rpx_xr.display import visible
from rpx_xr.report.model import Cell, Column, Table, panels

# Text and its rich style.
Line = tuple[str, str]
# A heading and the cells below it, which stand side by side or share one place on two lines.
Strips = list[list[str]]
BLANK: Line = ("", "")
GAP = "  "
NARROWEST = 40


def screen_width() -> int:
    return max(shutil.get_terminal_size((80, 24)).columns, NARROWEST)


def lines(tables: Sequence[Table], width: int) -> Iterator[Line]:
    """A method that the next table shares is stated once, after the last of them."""
    for place, table in enumerate(tables):
        yield from [BLANK] if place else []
        yield from paragraph(table.title, width, "bold")
        yield from _grid(table, width) if table.columns else []
        for sentence in (table.finding, *table.reasons):
            yield from paragraph(sentence, width, indent="  ")
        if table.method and all(table.method != each.method for each in tables[place + 1 :][:1]):
            yield from [BLANK] if table.columns else []
            yield from paragraph(table.method, width, "dim")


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
    """A row is one line if that fits, else two. Columns that still do not fit continue below."""
    names, *columns = (column for column in table.columns if not column.is_prose)
    prose = [column for column in table.columns if column.is_prose]
    labels = _texts(names)
    longest = max(map(cell_len, labels))
    stacks: list[tuple[Column, Strips]] = []
    for column in columns:
        if column.may_go_below and stacks and len(stacks[-1][1]) == 1:
            stacks[-1][1].append(_texts(column))
        else:
            limits = [[table.limits_title, *_limits(column.cells)]] if column.has_limits else []
            stacks.append((column, [_texts(column), *limits]))
    places = [_padded([strip], column.flush_left) for column, stack in stacks for strip in stack]
    if longest + sum(map(_width, places)) > width:
        places = [_padded(stack, column.flush_left) for column, stack in stacks]
    for panel in panels(list(map(_width, places)), width - min(longest, width // 4)):
        yield from [BLANK] if panel.start else []
        for text, style in _panel(labels, places[panel], [] if panel.stop else prose, width):
            pieces = chop_cells(text, width) if cell_len(text) > width else [text]
            yield from ((piece, style) for piece in pieces)


def _panel(
    labels: Sequence[str], places: Sequence[Strips], prose: Sequence[Column], width: int
) -> Iterator[Line]:
    """A name that is too long for its column gets a line to itself, and prose follows its row."""
    used = sum(map(_width, places))
    room = max(width - used, cell_len(labels[0]))
    room = max(size for label in labels if (size := cell_len(label)) <= room)
    upper = zip(labels, *(place[0] for place in places), strict=True)
    lower = zip([" " * room] * len(labels), *(place[1] for place in places), strict=True)
    for row, ((label, *cells), below) in enumerate(zip(upper, lower, strict=True)):
        style = "" if row else "bold"
        if cell_len(label) > room:
            yield label, style
            label = ""
        yield GAP.join([label + " " * (room - cell_len(label)), *cells]).rstrip(), style
        if second := GAP.join(below).rstrip():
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


def _limits(cells: Sequence[Cell]) -> list[str]:
    """The narrower `0.920–0.998`, where no sign would run into the dash."""
    if any(end[0] in "+-" for cell in cells for end in cell.limits):
        return [cell.interval for cell in cells]
    return ["–".join(cell.limits) for cell in cells]


def _padded(stack: Strips, flush_left: bool) -> Strips:
    """Two strips whose cells are all of one width."""
    sizes = {text: cell_len(text) for strip in stack for text in set(strip)}
    size = max(sizes.values())
    fill = {text: " " * (size - own) for text, own in sizes.items()}
    strips = [[at + fill[at] if flush_left else fill[at] + at for at in strip] for strip in stack]
    return strips if len(strips) == 2 else [*strips, [" " * size] * len(strips[0])]


def _width(place: Strips) -> int:
    return len(GAP) + cell_len(place[0][0])
