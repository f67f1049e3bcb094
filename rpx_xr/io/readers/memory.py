"""Tables that are already in memory: dicts, pandas, polars and anything with Arrow's interface."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.source import Batch, Record, Source, Unreadable
from rpx_xr.io.records.spelling import excerpt
from rpx_xr.io.records.text import to_column

BATCH_ROWS = 250_000


def memory_source(records: Any) -> Source:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(records, pandas.DataFrame):
        return Source("records", partial(_read_pandas, records))
    if isinstance(records, pl.DataFrame | pl.LazyFrame):
        return Source("records", partial(read_lazy, records.lazy()))
    if hasattr(records, "__arrow_c_stream__") or hasattr(records, "__arrow_c_array__"):
        try:
            return Source("records", partial(read_lazy, pl.DataFrame(records).lazy()))
        except pl.exceptions.PolarsError as error:
            raise RpxError(f"records: cannot read the Arrow table: {first_line(error)}") from None
    if isinstance(records, Mapping):
        records = _rows_of_columns(records)
    if isinstance(records, str | bytes | os.PathLike) or not isinstance(records, Iterable):
        raise RpxError(
            "records must be dicts or a pandas, polars or Arrow table, not "
            f"{excerpt(records)}. To read a file, use read."
        )
    return Source("records", partial(read_dicts, list(map(_as_mapping, records))))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def row_place(row: int) -> str:
    """Rows count from 1, as lines do; the position is what indexes a table."""
    return f"row {row + 1} (position {row})"


def read_lazy(table: pl.LazyFrame, layout: Layout) -> Iterator[Batch]:
    def record(start: int, row: int) -> Record:
        fields = table.slice(start + row, 1).collect().row(0, named=True)
        return Record(row_place(start + row), fields)

    header = table.collect_schema().names()
    layout.check_header(header)
    wanted = table.select(pl.nth(layout.select(header)))
    total, start = table.select(pl.len()).collect().item(), 0
    for frame in wanted.collect_batches(chunk_size=BATCH_ROWS):
        yield Batch(frame, header, partial(record, start), (start + frame.height) / max(total, 1))
        start += frame.height


def read_dicts(
    rows: Sequence[Any], layout: Layout, shared: Mapping[str, Any] | None = None
) -> Iterator[Batch]:
    """Rows with any keys. `shared` holds the values of rows that lack a key."""

    def record(start: int, row: int) -> Record:
        return Record(row_place(start + row), {**(shared or {}), **rows[start + row]})

    for row, entry in enumerate(rows):
        if not isinstance(entry, dict | Mapping):
            raise not_a_record(row_place(row), entry)
    for start in range(0, len(rows), BATCH_ROWS):
        chunk = rows[start : start + BATCH_ROWS]
        share = (start + len(chunk)) / len(rows)
        yield Batch(dicts_to_frame(chunk, layout, shared), chunk[0], partial(record, start), share)


def not_a_record(place: str, entry: object) -> Unreadable:
    return Unreadable(
        place, f"{excerpt(entry)} is not a record. Each row maps the names of columns to values."
    )


def dicts_to_frame(
    rows: Sequence[Mapping[Any, Any]], layout: Layout, shared: Mapping[str, Any] | None = None
) -> pl.DataFrame:
    shapes = dict.fromkeys(map(tuple, rows))
    names = dict.fromkeys(name for shape in shapes for name in shape)
    own = {key for keys in layout.roles(names).values() for key in keys}
    defaults = {
        name: value
        for name, value in (shared or {}).items()
        if name in names or not own.intersection(layout.defaults.get(name, ()))
    }
    columns = [
        to_column(str(name), [row.get(name, defaults.get(name)) for row in rows])
        for name in names | defaults
        if layout.wants(name)
    ]
    return pl.DataFrame(columns or None, height=len(rows))


def _as_mapping(row: Any) -> Any:
    if isinstance(row, dict):
        return row
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if names := getattr(getattr(row, "dtype", None), "names", None):
        return dict(zip(names, row, strict=True))
    return row._asdict() if hasattr(row, "_asdict") else row


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterable[Any]:
    lists = {
        name: list(column)
        for name, column in columns.items()
        if isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping)
    }
    if len(lists) != len(columns) or len(set(map(len, lists.values()))) > 1:
        raise RpxError(
            "records is one dict, so each of its values must be a column, all of one length. "
            "Otherwise pass a list of dicts, one for each row."
        )
    return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))


def _read_pandas(table: Any, layout: Layout) -> Iterator[Batch]:
    """Column by column, since polars' own conversion needs pyarrow and one type in a column."""
    import numpy as np

    present = set(map(layout.key, table.columns))
    levels = [name for name in table.index.names if name and layout.key(name) not in present]
    if any(map(layout.wants, levels)):
        table = table.reset_index(level=levels)

    def record(start: int, row: int) -> Record:
        fields = table.iloc[[start + row]].astype(object).iloc[0]
        return Record(row_place(start + row), dict(fields.items()))

    header = list(table.columns)
    layout.check_header(header)
    positions = layout.select(header)
    for start in range(0, len(table), BATCH_ROWS):
        columns = []
        for at in positions:
            column = table.iloc[start : start + BATCH_ROWS, at]
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
                native = column.dtype.newbyteorder("=") if column.dtype.itemsize <= 8 else float
                columns.append(pl.Series(str(header[at]), column.to_numpy(dtype=native)))
            else:
                columns.append(to_column(str(header[at]), column.tolist()))
        share = min(start + BATCH_ROWS, len(table)) / len(table)
        yield Batch(pl.DataFrame(columns), header, partial(record, start), share)
