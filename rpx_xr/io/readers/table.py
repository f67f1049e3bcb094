"""What every reader delivers: batches of the columns that matter, and a way back to each row."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.layout import Layout


class RowFinder(NamedTuple):
    """The way back to the rows of a batch. It outlives the batch, so it holds none of a big file.

    `take` gives some rows as text, without the columns named. `place` words where one is, as
    "line 12".
    """

    take: Callable[[Sequence[int], Collection[str]], pl.DataFrame]
    place: Callable[[int], str]


class Batch(NamedTuple):
    """Consecutive rows of a table.

    `frame` has the columns that the layout wants, under the table's own names and in any types;
    `header` names the others too. `share` is how much of the table has been read, and
    `comma_is_decimal` whether "1,234" can be taken for a number below 2.
    """

    frame: pl.DataFrame
    header: tuple[str, ...]
    finder: RowFinder
    share: float = 1.0
    comma_is_decimal: bool = False


def split_rows(frame: pl.DataFrame, heights: Sequence[int]) -> list[pl.DataFrame]:
    starts = itertools.accumulate(heights, initial=0)
    return [frame.slice(*rows) for rows in zip(starts, heights, strict=False)]


class Unreadable(RpxError):
    """A reader's error at a known place. The table adds its own name."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(place, problem)
        self.place, self.problem = place, problem


class NoRecords(RpxError):
    """A sound file that holds something else, such as settings. In a folder it is skipped."""


def empty_file() -> RpxError:
    return RpxError("the file is empty. It needs a row for each scene and phase.")


@dataclass(frozen=True)
class Table:
    """A file, or records in memory."""

    name: str
    read: Callable[[Layout], Iterator[Batch]]
    file: InputFile | None = None
    size: int = 1
    fields: Mapping[str, str] = field(default_factory=dict)
    sha256: Callable[[], str | None] = lambda: None

    @contextmanager
    def named(self) -> Iterator[None]:
        """Put the table's name before the message of any error raised inside."""
        try:
            yield
        except Unreadable as error:
            raise RpxError(f"{self.name}, {error.place}: {error.problem}") from None
        except RpxError as error:
            raise type(error)(f"{self.name}: {error}") from None
        except OSError as error:
            raise RpxError(f"{self.name}: cannot read it: {error.strerror or error}.") from None

    def batches(self, layout: Layout) -> Iterator[Batch]:
        with self.named():
            yield from self.read(layout.beside(frozenset(self.fields)))
