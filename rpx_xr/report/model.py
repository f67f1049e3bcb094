"""The one model of a table. Its cells are rounded text, which a format escapes and lays out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rpx_xr.notes import Note

BEST, UNBEATEN = "best", "unbeaten"
NOT_AVAILABLE = "n/a"
MOST_ACROSS = 16


class Cell(NamedTuple):
    text: str
    limits: tuple[str, ...] = ()  # the ends of its interval, or one word in their place
    mark: str = ""  # BEST or UNBEATEN

    @property
    def interval(self) -> str:
        """As `[0.920, 0.998]`."""
        return f"[{', '.join(self.limits)}]" if len(self.limits) == 2 else "".join(self.limits)

    @property
    def is_gap(self) -> bool:
        return NOT_AVAILABLE in (self.text, *self.limits)


class Column(NamedTuple):
    title: str
    cells: Sequence[Cell]
    is_text: bool = False  # words, such as a user's labels, rather than numbers
    is_detail: bool = False  # it makes way for the main columns, where not all fit side by side
    is_prose: bool = False  # text that is long enough to wrap

    @classmethod
    def of_text(cls, title: str, texts: Iterable[object]) -> "Column":
        return cls(title, [Cell(str(text)) for text in texts], is_text=True)

    @classmethod
    def of_prose(cls, title: str, texts: Iterable[object]) -> "Column":
        return cls.of_text(title, texts)._replace(is_prose=True)

    @classmethod
    def of_numbers(cls, title: str, values: Iterable[object], show: Callable[..., str]) -> "Column":
        return cls(title, [Cell(show(value)) for value in values])

    @property
    def has_limits(self) -> bool:
        return any(cell.limits for cell in self.cells)

    @property
    def flush_left(self) -> bool:
        return self.is_text or self.has_limits


class Table(NamedTuple):
    """The first column names the rows. A table with no column is only its sentences."""

    key: tuple[str, ...]  # its kind and labels, which no other table of a report has
    title: str
    columns: Sequence[Column]
    finding: str = ""  # what it shows, in a sentence
    subject: str = ""  # what the numbers are, for a reader who has not seen the command
    method: str = ""
    reasons: Sequence[str] = ()  # the notes that explain an n/a or a missing row
    warnings: Sequence[str] = ()
    run_notes: Sequence[tuple[str, Sequence[Note]]] = ()  # what `warnings` sums up, run by run
    limits_title: str = "interval"

    @property
    def heading(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    def caption(self, unbeaten_style: str) -> str:
        """`unbeaten_style` is what a format calls its second mark, after bold."""
        marks = {cell.mark for column in self.columns for cell in column.cells}
        legend = {
            BEST: "Bold: the best estimate.",
            UNBEATEN: f"{unbeaten_style}: not shown to be worse than any other.",
        }
        used = (sentence for mark, sentence in legend.items() if mark in marks)
        return " ".join(filter(None, [self.subject, self.method, *used]))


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
    """Consecutive items in groups whose sizes add up to at most `room`, if each item's does."""
    starts, used = [0], 0
    for place, size in enumerate(sizes):
        if used and used + size > room:
            starts.append(place)
            used = 0
        used += size
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def panels(sizes: Sequence[int], room: int) -> list[slice]:
    """Columns or rows, `packed`. A stray one or two at the end take their neighbours along."""
    found = packed(sizes, room)
    while sum(sizes[found[-1]]) < room / 2 and len(packed(sizes, room - 1)) == len(found) > 1:
        room -= 1
        found = packed(sizes, room)
    return found


def side_by_side(
    columns: Sequence[Column], widths: Mapping[int, int], room: int
) -> list[list[int]]:
    """The places in `widths`: together if they fit, else the main columns and then the details."""
    if sum(widths.values()) <= room:
        return [list(widths)]
    kinds = ([at for at in widths if columns[at].is_detail == kind] for kind in (False, True))
    return [own[part] for own in kinds if own for part in panels([widths[at] for at in own], room)]


def as_details(columns: Iterable[Column]) -> list[Column]:
    return [column._replace(is_detail=True) for column in columns]
