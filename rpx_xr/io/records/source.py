"""What every reader delivers: batches of the columns that matter, and a way back to each row."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.records.layout import Layout


class Record(NamedTuple):
    """One row for a message: where it is, such as "line 12", and all of its columns."""

    place: str
    fields: dict[Any, Any]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table.

    `frame` has the columns that the layout wants, under the table's own names and in any types;
    `header` names the others too. `record` is called only to word an error, so it may be slow.
    `share` is how much of the table has been read, and `comma_is_decimal` whether "1,234" can be
    taken for a number below 2.
    """

    frame: pl.DataFrame
    header: Collection[object]
    record: Callable[[int], Record]
    share: float = 1.0
    comma_is_decimal: bool = False


class Unreadable(RpxError):
    """A reader's error at a known place. The source adds its own name."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(place, problem)
        self.place, self.problem = place, problem


def empty_file() -> RpxError:
    return RpxError("the file is empty. It needs a row for each scene and phase.")


@dataclass(frozen=True)
class Source:
    """A file or a table in memory. It is read once, and again only to locate an error."""

    name: str
    read: Callable[[Layout], Iterator[Batch]]

    def batches(self, layout: Layout) -> Iterator[tuple[int, Batch]]:
        """Each batch, after the number of rows before it."""
        start = 0
        try:
            for batch in self.read(layout):
                yield start, batch
                start += batch.frame.height
        except Unreadable as error:
            raise RpxError(f"{self.name}, {error.place}: {error.problem}") from None
        except RpxError as error:
            raise RpxError(f"{self.name}: {error}") from None

    def record(self, layout: Layout, row: int) -> Record:
        """The row with this index, its place starting with the source's name."""
        for start, batch in self.batches(layout):
            if row < start + batch.frame.height:
                place, fields = batch.record(row - start)
                return Record(f"{self.name}, {place}", fields)
        raise RpxError(f"{self.name} changed while it was being read. Try again.")
