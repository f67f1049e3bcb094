"""What the readers share: the batches that they deliver, their errors, and finding a header."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.layout import Layout, column_key, parts

HEADER_SEARCH_LINES = 1000
EMPTY_FILE = "the file is empty. It needs a row for each scene and phase."
SEVERAL_ROWS = (
    "the header has several rows, as pandas writes columns of several levels. Give each column one "
    'name in one row, as with table.columns = table.columns.map("_".join).'
)

Place = TypeVar("Place")
Take = Callable[[list[int], Collection[str]], pl.DataFrame]


class Batch(NamedTuple):
    """Consecutive rows of a table.

    `frame` has the columns that the layout wants, under the table's own names and in any types;
    `header` names the others too. `take` reads some rows again as text, without the columns named,
    and `place` words where a row is, as "line 12". These two outlive the frame, so they hold no
    part of a big file. `share` is how much of the table has been read, and `comma_is_decimal`
    whether "1,234" can be taken for a number below 2.
    """

    frame: pl.DataFrame
    header: tuple[str, ...]
    take: Take
    place: Callable[[int], str]
    share: float = 1.0
    comma_is_decimal: bool = False


class Unreadable(RpxError):
    """A reader's error: its place, and the problem. The table adds its own name."""


class NoRecords(RpxError):
    """A sound file that holds something else, such as settings. In a folder it is skipped."""


@dataclass(frozen=True, eq=False)
class Table:
    """A file, or records in memory."""

    name: str
    read: Callable[[Layout], Iterator[Batch]]
    file: InputFile | None = None
    size: int = 1
    fields: Mapping[str, str] = field(default_factory=dict)
    sha256: Callable[[], str | None] = lambda: None

    def batches(self, layout: Layout) -> Iterator[Batch]:
        """Those that have rows. An error gets the table's name."""
        try:
            for batch in self.read(layout.beside(frozenset(self.fields))):
                if batch.frame.height:
                    yield batch
        except Unreadable as error:
            raise RpxError("{}, {}: {}".format(self.name, *error.args)) from None
        except RpxError as error:
            raise type(error)(f"{self.name}: {error}") from None
        except OSError as error:
            raise RpxError(f"{self.name}: cannot read it: {error.strerror or error}.") from None


def find_header(
    candidates: Iterable[tuple[Place, list[str]]], layout: Layout
) -> tuple[Place, list[str]]:
    """The first candidate with every column that records need, else the one that comes closest."""
    scored = []
    for place, fields in candidates:
        n_wanted = sum(map(layout.needs, fields))
        n_names = sum(bool(field.strip()) and not is_number(field) for field in fields)
        # A path or a wide template may supply all that is needed, and a title is still no header.
        lacking = layout.lacking(fields) if n_wanted else ["scene"]
        if not lacking and len(fields) > 1 and not all(map(is_number, fields)):
            return place, fields
        if not blank(fields):
            scored.append(((not lacking, "scene" not in lacking, n_wanted, n_names), place, fields))
    if not scored:
        raise RpxError(EMPTY_FILE)
    return max(scored, key=lambda entry: entry[0])[1:]


def check_header(
    header: Sequence[str], above: Sequence[str], below: Sequence[str], layout: Layout, place: str
) -> None:
    """Refuse a header that goes on in the row above or below it, or repeats a column."""
    scene = {key for choice in layout.roles(header).get("scene", ()) for key in parts(choice)}
    under = list(zip(header, below, strict=False))
    words = [text for name, text in under if layout.is_metric(name) and text.strip()]
    goes_on = any(column_key(name) in scene and not text.strip() for name, text in under)
    goes_on &= bool(words) and not any(map(is_number, words))
    over = zip(above, header, below, strict=False)
    began = any(
        upper.strip() and not name.strip() and is_number(text) for upper, name, text in over
    )
    if goes_on or (began and layout.lacking(header)):
        raise Unreadable(place, SEVERAL_ROWS)
    try:
        layout.select(header)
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
    # A byte-order mark may lead the line.
    is_header = pl.Series([True])
    for name, column in frame.to_dict().items():
        is_header &= column.alias("").is_in([name, f"\ufeff{name}"]).fill_null(False)
    return (
        frame.select(pl.when(~is_header).then(pl.all()).name.keep()) if is_header.any() else frame
    )
