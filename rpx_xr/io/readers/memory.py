"""Tables that need no parsing: dicts, pandas, polars, Arrow and Parquet."""

import dataclasses
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.header import SEVERAL_ROWS, distinct_names
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.table import Batch, Unreadable
from rpx_xr.io.readers.values import encodable, excerpt, to_column

# About 30 MB of a typical table: the cost of each batch does not show, nor does its memory.
BATCH_ROWS = 400_000
# A smaller Parquet file is not streamed, which reads 600 files of 100 rows 1.6 times as fast.
_STREAMED_BYTES = 2**19
_ZONE_SWITCH = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_zone_lock = threading.RLock()
_was_set: list[bool] = []  # for each reader that is using the switch


Place = Callable[[int], str]


def _row_number(row: int) -> str:
    """Rows count from 1, as lines do; the position is what indexes a table."""
    return f"row {row + 1} (position {row})"


def table_reader(records: Any) -> Callable[[RecordLayout], Iterator[Batch]]:
    """The function that reads a table in memory."""
    if isinstance(records, pd.DataFrame):
        return partial(_read_pandas, records)
    if isinstance(records, pl.DataFrame | pl.LazyFrame):
        return partial(read_polars, records)
    if hasattr(records, "__arrow_c_stream__") or hasattr(records, "__arrow_c_array__"):
        try:
            with _offsets_allowed():
                return table_reader(pl.DataFrame(records))
        except pl.exceptions.PolarsError as error:
            raise RpxError(f"records: cannot read the Arrow table: {first_line(error)}") from None
    if isinstance(records, Mapping):
        records = _rows_of_columns(records)
    if isinstance(records, str | bytes | os.PathLike) or not isinstance(records, Iterable):
        raise RpxError(
            "records must be dicts or a pandas, polars or Arrow table, not "
            f"{excerpt(records)}. To read a file, use read."
        )
    return partial(read_dicts, list(map(_as_mapping, records)))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def _offsets_allowed() -> Iterator[None]:
    """Polars has only this switch for a time zone such as +05:30, even in an unused column."""
    # The variable is the process's, so the last thread to leave takes it away.
    with _zone_lock:
        _was_set.append(_was_set[0] if _was_set else _ZONE_SWITCH in os.environ)
        os.environ.setdefault(_ZONE_SWITCH, "1")
    try:
        yield
    finally:
        with _zone_lock:
            if not _was_set.pop() and not _was_set:
                os.environ.pop(_ZONE_SWITCH, None)


def _batch(
    frame: pl.DataFrame, header: Iterable[str], start: int, total: int, place: Place = _row_number
) -> Batch:
    """`start` and `place` count rows from the table's first."""
    share_read = (start + frame.height) / max(total, 1)
    return Batch(frame, tuple(dict.fromkeys(header)), lambda row: place(start + row), share_read)


def read_parquet(file: Path, layout: RecordLayout) -> Iterator[Batch]:
    try:
        with _offsets_allowed():
            scan = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
            yield from read_polars(
                scan.collect() if file.stat().st_size < _STREAMED_BYTES else scan, layout
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise RpxError(
            f"cannot read it as Parquet ({first_line(error)}). It may be cut off: write it again."
        ) from None


def read_polars(
    table: pl.DataFrame | pl.LazyFrame, layout: RecordLayout, place: Place = _row_number
) -> Iterator[Batch]:
    frames: Iterable[pl.DataFrame]
    if isinstance(table, pl.DataFrame):
        names, total, frames = table.columns, table.height, table.iter_slices(BATCH_ROWS)
    else:
        names, total = table.collect_schema().names(), table.select(pl.len()).collect().item()
        needed = [i for i, name in enumerate(names) if layout.wants(name) or layout.opens(name)]
        frames = table.select(pl.nth(needed or [0])).collect_batches(chunk_size=BATCH_ROWS)
    start = 0
    for frame in frames:
        columns = unnested(frame.get_columns(), layout.opens)
        layout.select([column.name for column in columns])
        wanted = [column for column in columns if layout.wants(column.name)]
        header = [*names, *(column.name for column in columns)]
        yield _batch(pl.DataFrame(wanted or None, height=frame.height), header, start, total, place)
        start += frame.height


def unnested(columns: list[pl.Series], opens: Callable[[str], bool]) -> list[pl.Series]:
    """The columns, and those in structs as `outer.inner`. A column of that very name wins."""
    inner = [
        field.alias(f"{column.name}.{field.name}")
        for column in columns
        if opens(column.name) and column.dtype == pl.Struct
        for field in column.struct.unnest()
    ]
    if not inner:
        return columns
    outer = {c.name: c for c in columns if c.dtype != pl.Struct or not opens(c.name)}
    return [*outer.values(), *(c for c in unnested(inner, opens) if c.name not in outer)]


def flattened(row: Mapping[Any, Any], opens: Callable[[str], bool]) -> dict[str, Any]:
    """A record with the fields of its objects as `outer.inner`. A key of that very name wins."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict) and opens(str(name)):
            inner = flattened({f"{name}.{key}": entry for key, entry in value.items()}, opens)
            flat |= {key: entry for key, entry in inner.items() if key not in row}
        else:
            flat[str(name)] = value
    return flat


def read_dicts(
    rows: Sequence[Any], layout: RecordLayout, place: Place = _row_number
) -> Iterator[Batch]:
    """Rows with any keys."""
    for number, row in enumerate(rows):
        if not isinstance(row, dict | Mapping):
            raise not_a_record(place(number), row)
    for start in range(0, len(rows), BATCH_ROWS):
        frame, header = dicts_to_frame(rows[start : start + BATCH_ROWS], layout)
        yield _batch(frame, header, start, len(rows), place)


def not_a_record(place: str, entry: object) -> Unreadable:
    return Unreadable(
        place, f"{excerpt(entry)} is not a record. Each row maps the names of columns to values."
    )


def dicts_to_frame(
    rows: Sequence[Mapping[Any, Any]], layout: RecordLayout
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """The columns that matter, and the names of all."""
    if any(layout.opens(str(name)) for name in keys_of(rows)):
        rows = [flattened(row, layout.opens) for row in rows]
    names = {name: encodable(str(name)) for name in keys_of(rows)}
    columns = [
        to_column(text, [row.get(name) for row in rows])
        for name, text in names.items()
        if layout.wants(text)
    ]
    return pl.DataFrame(columns or None, height=len(rows)), tuple(names.values())


def keys_of(rows: Sequence[Mapping[Any, Any]]) -> Collection[Any]:
    """The keys that any row has, as they first appear."""
    return dict.fromkeys(name for shape in dict.fromkeys(map(tuple, rows)) for name in shape)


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


def _read_pandas(table: pd.DataFrame, layout: RecordLayout) -> Iterator[Batch]:
    """Column by column, since polars' own conversion needs pyarrow and one type in a column."""
    if table.columns.nlevels > 1:
        raise RpxError(SEVERAL_ROWS)
    present = {column_key(str(name)) for name in table.columns}
    if levels := [n for n in table.index.names if n and column_key(str(n)) not in present]:
        table = table.reset_index(level=levels)
    positions = layout.select(list(map(str, table.columns)))
    names = distinct_names(list(map(str, table.columns)))
    for start in range(0, len(table), BATCH_ROWS):
        rows = table.iloc[start : start + BATCH_ROWS]
        columns: dict[str, pl.Series] = {}
        for position, name in enumerate(names):
            column = rows.iloc[:, position]
            if layout.opens(name) and column.dtype == object and dict in set(map(type, column)):
                nested, _ = dicts_to_frame([{name: entry} for entry in column], layout)
                columns = nested.to_dict() | columns
            elif position in positions:
                columns[name] = _from_pandas(column)
        frame = pl.DataFrame(columns or None, height=len(rows))
        yield _batch(frame, [*names, *columns], start, len(table))


def _from_pandas(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        native = column.dtype.newbyteorder("=") if column.dtype.itemsize <= 8 else float
        return pl.Series(column.to_numpy(dtype=native))
    if column.dtype == object:
        return to_column("", column.tolist())
    codes, distinct = column.factorize()
    return to_column("", [*distinct.tolist(), None]).gather(codes % (len(distinct) + 1))
