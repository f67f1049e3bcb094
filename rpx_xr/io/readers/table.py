"""What every reader delivers: a table whose rows come in batches, and errors that say where."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.protocol import MetricSpec

EMPTY_FILE = "the file is empty. It needs a row for each scene and phase."


class Batch(NamedTuple):
    """Consecutive rows of a table, without empty lines.

    `frame` has the columns that the layout wants, under the table's names and in any types.
    `header` names the other columns too. `place` words where a row is, as "line 12"; it may be
    slow, since only an error calls it.
    """

    frame: pl.DataFrame
    header: tuple[str, ...]
    place: Callable[[int], str]
    share_read: float = 1.0
    has_semicolons: bool = False
    has_decimal_commas: bool = False


class Unreadable(RpxError):
    """A reader's error: its place, and the problem. The table adds its own name."""


class NoRecords(RpxError):
    """A sound file that holds something else, such as settings. In a folder it is skipped."""


class Conventions(NamedTuple):
    """What an evaluation harness means by its columns. Other tables have the defaults."""

    metrics: tuple[MetricSpec, ...] = ()  # Its scores, with the headline one first.
    repeats: tuple[str, ...] = ()  # Columns that number a scene's repeats.
    variants: tuple[str, ...] = ()  # Columns whose values must never be averaged.
    reducer: str = "mean"  # What its rows have made of the repeats, unless `reduce` is given.
    reduce: str | None = None  # The value of that option which gives the harness's figures, if any.
    n_excluded: int = 0  # The rows that it leaves out unless the user asks for them.


@dataclass(frozen=True, eq=False)
class InputTable:
    """A file, or records in memory. `read` may be called several times, with other layouts.

    Each of `fields` is a column with one value, from the path or from a harness's header.
    """

    name: str
    read: Callable[[RecordLayout], Iterator[Batch]]
    file: InputFile | None = None
    size: int = 1
    fields: Mapping[str, str] = field(default_factory=dict)
    sha256: Callable[[], str | None] = lambda: None
    conventions: Conventions = field(default_factory=Conventions)

    def batches(self, layout: RecordLayout) -> Iterator[Batch]:
        """Those that have rows. An error gets the table's name."""
        header: dict[str, None] = {}
        wanted: dict[str, None] = {}
        try:
            for batch in self.read(layout.beside(self.fields)):
                if batch.frame.height:
                    # In JSON, a whole batch may lack a key that earlier rows had.
                    header |= dict.fromkeys(batch.header)
                    frame = batch.frame
                    if absent := [name for name in wanted if name not in frame.columns]:
                        frame = frame.with_columns(**dict.fromkeys(absent, pl.lit(None, pl.String)))
                    wanted |= dict.fromkeys(frame.columns)
                    yield batch._replace(frame=frame, header=tuple(header))
        except Unreadable as error:
            raise RpxError("{}, {}: {}".format(self.name, *error.args)) from None
        except RpxError as error:
            raise type(error)(f"{self.name}: {error}") from None
        except OSError as error:
            raise RpxError(f"{self.name}: cannot read it: {error.strerror or error}.") from None
