"""The order of the values of a column of `last`."""

import re

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import LAST
from rpx_xr.io.records.labels import anywhere
from rpx_xr.io.records.tallies import Records
from rpx_xr.protocol.options import spelled

_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
# In 01/02/2026, nothing says which is the month.
_UNCLEAR_DATE = r"^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b"


def ranks(records: Records, column: str) -> np.ndarray:
    """For each context, the rank of its value from 1 on. It is 0 in a run without the column."""
    role = LAST + column
    labels = records.labels[role]
    is_empty = ~labels.among(bool)
    if (is_gap := is_empty & anywhere(records.runs, ~is_empty)).any():
        raise RpxError(
            f"{records.first_row(role, is_gap).place}, column {column!r}: the value is empty, so "
            f"last cannot tell whether this row is the last. Fill it in, or leave such rows out "
            f"with {spelled('exclude', {column: ''})}."
        )
    texts = pl.Series(labels.names).replace("", None)
    if (keys := _sort_keys(texts)) is None:
        raise RpxError(
            f"last: the values of the column {column!r} have no clear order: "
            f"{listing(texts.drop_nulls())}. It takes numbers, times such as 2026-01-31T09:30:00, "
            f"or names that differ only in a number. Choose a value with {spelled('where')}."
        )
    return keys.rank("dense").fill_null(0).to_numpy().astype(np.int64)[labels.codes]


def _sort_keys(texts: pl.Series) -> pl.Series | None:
    numbers = texts.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.null_count() == texts.null_count():
        # Nanoseconds since 1970 have more digits than a float.
        whole = texts.cast(pl.Int128, strict=False)
        return whole if whole.null_count() == texts.null_count() else numbers
    if texts.str.contains(_ISO_TIME).all():
        # A time without a zone is taken for UTC.
        zoned = texts.str.replace(" ", "T").str.replace(r"(:\d\d:\d\d(?:\.\d+)?)Z?$", "${1}+00:00")
        times = zoned.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_unit="ns")
        return times if times.null_count() == texts.null_count() else None
    # Digits are padded, so that checkpoint-900 comes before checkpoint-1000. A time in a file's
    # name may lack its fraction of a second.
    shapes = texts.str.replace(r"(T\d\d-\d\d-\d\d)\.\d+$", "$1").str.replace_all(r"\d+", "0")
    if shapes.drop_nulls().n_unique() > 1 or texts.str.contains(_UNCLEAR_DATE).any():
        return None
    padded = texts.str.replace_all(r"\d+", "0" * 20 + "$0").str.replace_all(r"0*(\d{20})", "$1")
    # v1.10 comes after v1.9, but epoch-0.10 before epoch-0.9, and nothing says which is meant.
    in_order = texts.gather(padded.arg_sort()).drop_nulls()
    decimals = [list(map(float, re.findall(r"\d+(?:\.\d+)?", text))) for text in in_order]
    return padded if decimals == sorted(decimals) else None
