"""What a harness makes of one of its files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.memory import read_polars
from rpx_xr.io.readers.table import Batch, Conventions

Reader = Callable[[RecordLayout], Iterator[Batch]]


class Log(NamedTuple):
    """A harness's file as records.

    Attributes
    ----------
    read
        Gives the rows, in which each role has its usual column, such as `scene` and `phase`. Or it
        is the error that keeps them from being read, which counts unless a filter leaves them out.
    fields
        Columns with one value: the model and task, and the settings that tell two logs apart.
    conventions
        Its scores with their directions, and its columns of repeats.
    notes
        For the code of each note, the names that it is about.
    stale_fields
        Fields of the path that the harness knows better.
    """

    read: Reader | Exception
    fields: Mapping[str, str] = {}
    conventions: Conventions = Conventions()
    notes: Mapping[str, Sequence[str]] = {}
    stale_fields: Sequence[str] = ()


def frame_reader(
    frame: pl.DataFrame, place: Callable[[int], str], others: Sequence[str] = ()
) -> Reader:
    """The reader of rows that are held in memory. `others` are columns that were not kept."""

    def read(layout: RecordLayout) -> Iterator[Batch]:
        for batch in read_polars(frame, layout, place):
            yield batch._replace(header=tuple(dict.fromkeys([*batch.header, *others])))

    return read
