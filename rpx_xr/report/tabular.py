"""A table for any format. Its cells are rounded text, which the format escapes and lays out."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rpx_xr.notes import Note

NOT_AVAILABLE = "n/a"
TIMES = "×"
# The marks, which set a number in another style. The first two are both bold.
FIRST, BEST, CONTENDER = "first", "best", "contender"
# The signs, which follow a number in every format.
REAL_CHANGE, WORST_PHASE = "*", "▽"


class Cell(NamedTuple):
    text: str
    limits: tuple[str, ...] = ()  # the ends of its interval, or one word in their place
    mark: str = ""
    spread: str = ""  # the standard deviation over seeds
    signs: str = ""
    order: tuple[int, ...] = ()  # what a word sorts by, where the alphabet would be wrong

    @property
    def suffix(self) -> str:
        """What follows the estimate, as ` ± 0.012▽`."""
        return f" ± {self.spread}{self.signs}" if self.spread else self.signs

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
        """Bare numbers line up on the right. With anything after them, they do on the left."""
        return self.is_text or any(cell.limits or cell.spread or cell.signs for cell in self.cells)

    def marked(self, mark: str, is_marked: Iterable[bool]) -> "Column":
        """With the mark on each of these cells that has none yet."""
        cells = [
            cell._replace(mark=mark) if wanted and not cell.mark else cell
            for cell, wanted in zip(self.cells, is_marked, strict=True)
        ]
        return self._replace(cells=cells)

    def signed(self, sign: str, is_signed: Iterable[bool]) -> "Column":
        """With the sign after each of these cells."""
        cells = [
            cell._replace(signs=cell.signs + sign) if wanted else cell
            for cell, wanted in zip(self.cells, is_signed, strict=True)
        ]
        return self._replace(cells=cells)


class Table(NamedTuple):
    """The first column names the rows. A table with no column is only its sentences.

    A paper shows the title, the subject and the reasons. The method and the protocol go into a
    comment of its source.
    """

    key: tuple[str, ...]  # its kind and labels, which no other table of a report has
    title: str
    columns: Sequence[Column]
    finding: str = ""  # what it shows, in a sentence
    subject: str = ""  # what the numbers are, for a reader who has not seen the command
    method: str = ""  # how they were computed
    reasons: Sequence[str] = ()  # the notes that explain an n/a or a missing row
    warnings: Sequence[str] = ()
    run_notes: Sequence[tuple[str, Sequence[Note]]] = ()  # what `warnings` sums up, run by run
    limits_title: str = "interval"
    protocol: str = ""  # the task's phases, metrics and windows
    opens_with_label: bool = False  # whether the title's first word is the user's

    @property
    def heading(self) -> str:
        if self.opens_with_label or self.title.startswith("j_min"):
            return self.title
        return self.title[:1].upper() + self.title[1:]

    @property
    def full_method(self) -> str:
        return " ".join(filter(None, [self.method, self.protocol]))

    def caption(self, contender_style: str | None) -> str:
        """The subject, and a key to the marks and signs that the cells have.

        `contender_style` is what a format calls its second mark, after bold. None is for a format
        that shows no marks.
        """
        cells = [cell for column in self.columns for cell in column.cells]
        marks = {cell.mark for cell in cells} if contender_style else set()
        is_ratio = {cell.text.startswith(TIMES) for cell in cells if REAL_CHANGE in cell.signs}
        no_change = " or ".join("×1" if ratio else "0" for ratio in sorted(is_ratio))
        key = {
            "bold: first": FIRST in marks and BEST not in marks,
            "bold: best": BEST in marks,
            f"{contender_style}: could be first": CONTENDER in marks,
            f"{WORST_PHASE}: worst phase": any(WORST_PHASE in cell.signs for cell in cells),
            f"{REAL_CHANGE}: interval excludes {no_change}": bool(is_ratio),
        }
        legend = "; ".join(entry for entry, is_used in key.items() if is_used)
        legend = legend and f"{legend[0].upper()}{legend[1:]}."
        return " ".join(filter(None, [self.subject, legend]))


def as_details(columns: Iterable[Column]) -> list[Column]:
    return [column._replace(is_detail=True) for column in columns]
