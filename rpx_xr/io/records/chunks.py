"""The batches of one table after another, joined into chunks whose columns go by their keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.table import Batch, InputTable
from rpx_xr.io.readers.values import as_strings

# Each step on a chunk has a cost of about a millisecond that does not shrink with its rows.
# Joined into chunks, 600 files of 100 rows are read 6 times as fast.
_CHUNK_ROWS = 100_000

# Beside its columns, a row has the number of its table and its own number in that table.
TABLE, ROW = "\0table", "\0row"
# Before the name of a column that no option or role needs, and after one that a path replaces.
UNUSED, REPLACED = "\0unused ", " (in the file)"

Columns = dict[str, pl.Series]
# The words for where a row is, from its two numbers.
Locate = Callable[[int, int], str]
NumberedTables = Iterable[tuple[int, InputTable, Iterable[Batch]]]


class Chunk(NamedTuple):
    columns: Columns
    header: tuple[str, ...]
    layout: RecordLayout
    has_decimal_commas: bool


class _NumberedBatch(NamedTuple):
    number: int
    table: InputTable
    first_row: int
    batch: Batch

    @property
    def kind(self) -> object:
        """What pieces must share to be joined."""
        frame, fields = self.batch.frame, tuple(self.table.fields)
        return self.batch.header, self.batch.has_decimal_commas, fields, frame.columns, frame.dtypes


def chunks(tables: NumberedTables, layout: RecordLayout, locate: Locate) -> Iterator[Chunk]:
    waiting: list[_NumberedBatch] = []
    n_waiting = 0
    for number, table, batches in tables:
        first_row = 0
        for batch in batches:
            piece = _NumberedBatch(number, table, first_row, batch._replace(place=str))
            if waiting and (n_waiting >= _CHUNK_ROWS or piece.kind != waiting[0].kind):
                yield _joined(waiting, layout, locate)
                waiting, n_waiting = [], 0
            waiting.append(piece)
            first_row += batch.frame.height
            n_waiting += batch.frame.height
    if waiting:
        yield _joined(waiting, layout, locate)


def _joined(pieces: Sequence[_NumberedBatch], layout: RecordLayout, locate: Locate) -> Chunk:
    first, heights = pieces[0], [piece.batch.frame.height for piece in pieces]
    piece_of_row = np.repeat(np.arange(len(pieces)), heights)
    rows = [piece.first_row + np.arange(piece.batch.frame.height) for piece in pieces]
    columns = {
        TABLE: pl.Series([piece.number for piece in pieces], dtype=pl.UInt32).gather(piece_of_row),
        ROW: pl.Series(np.concatenate(rows)),
    }
    layout = layout.beside(first.table.fields)
    for named in pl.concat([piece.batch.frame for piece in pieces], rechunk=len(pieces) > 1):
        # Without its name, since polars takes one such as ^x$ for a pattern.
        key, column = column_key(named.name), named.alias("")
        if key in layout.supplied or not layout.needs(named.name):
            ending = REPLACED if key in layout.supplied else ""
            columns[UNUSED + named.name + ending] = column
            continue
        # The rows of JSON may spell one key in different ways.
        if (earlier := columns.get(key)) is not None:
            if (has_both := earlier.is_not_null() & column.is_not_null()).any():
                row = has_both.arg_true()[0]
                raise RpxError(
                    f"{locate(columns[TABLE][row], columns[ROW][row])}: the column {named.name!r} "
                    "is repeated in another spelling. Remove or rename one."
                )
            column = as_strings(earlier).fill_null(as_strings(column))
        is_plain = column.dtype.is_numeric() or column.dtype == pl.Boolean
        columns[key] = column if is_plain else as_strings(column)
    for name in filter(layout.wants, first.table.fields):
        texts = pl.Series([piece.table.fields[name] for piece in pieces])
        columns[column_key(name)] = texts.gather(piece_of_row)
    return Chunk(columns, first.batch.header, layout, first.batch.has_decimal_commas)
