"""A metric's column of any type as floats, with what is wrong with each entry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rpx_xr.io.readers.layout import Layout
from rpx_xr.io.readers.table import Batch
from rpx_xr.io.readers.values import as_strings
from rpx_xr.protocol.labels import number_in

# The state of an entry. NaN is EMPTY; an infinity or a value in `na` FAILED. A metric with two
# columns may CLASH, and one without any is ABSENT.
FINITE, EMPTY, FAILED, NOT_A_NUMBER, CLASH, ABSENT = range(6)

EMPTY_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"]
_COMMA_NUMBER = r"^\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2},\d{3}\s*$"


@dataclass
class DecimalMark:
    """A table has one decimal mark: the one that most values have, in the first batch with any."""

    mark: str | None = None

    def with_points(self, batch: Batch, layout: Layout) -> pl.DataFrame:
        frame = batch.frame
        names = [c.name for c in frame.get_columns() if c.dtype == pl.String]
        texts = [frame[name] for name in names if layout.is_metric(name)]
        if self.mark is None and texts:
            every = pl.concat(texts)
            with_comma = every.filter(every.str.contains(",", literal=True))
            points = int(every.str.contains(".", literal=True).sum())
            commas = len(with_comma) and int(with_comma.str.contains(_COMMA_NUMBER).sum())
            ambiguous = commas and int(with_comma.str.contains(_THOUSANDS).sum())
            if commas > points and (batch.comma_is_decimal or commas > ambiguous):
                self.mark = ","
            elif points:
                self.mark = "."
        if self.mark != ",":
            return frame
        # Swapped, a point no longer parses: here it would separate thousands.
        return frame.with_columns(text.str.replace_many([",", "."], [".", ","]) for text in texts)


def read_metric(
    columns: Sequence[pl.Series], na: Sequence[str], table: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, NaN unless FINITE, and their states, or None if all are FINITE.

    A row gives the first of the `columns` that is not empty. `table` says whose each row is.
    """
    values, states = _read(columns[0], na, table)
    for column in columns[1:]:
        more, more_states = _read(column, na, table)
        own, their = (
            np.full(len(table), FINITE) if s is None else s for s in (states, more_states)
        )
        clash = (own == FINITE) & (their == FINITE) & (values != more)
        values = np.where(own == EMPTY, more, values)
        states = np.where(clash, CLASH, np.where(own == EMPTY, their, own))
    return values, states


def _read(
    column: pl.Series, na: Sequence[str], table: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    words = None
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = column.cast(pl.Float64).to_numpy()
    else:
        text = as_strings(column)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            text = text.str.strip_chars().str.replace_all("−", "-", literal=True)
            numbers = text.cast(pl.Float64, strict=False)
            words = text.str.to_lowercase().fill_null("")
        values = numbers.to_numpy()

    failed = np.isinf(values)
    if marks := [float(mark) for mark in na if number_in(mark) is not None]:
        precision = np.float32 if column.dtype == pl.Float32 else np.float64
        failed |= np.isin(values, np.array(marks, dtype=precision))
    is_nan = np.isnan(values)
    if not (failed.any() or is_nan.any()):
        return values, None
    states = np.where(is_nan, np.uint8(EMPTY), np.uint8(FINITE))
    if words is not None:
        states[is_nan & ~words.is_in(EMPTY_WORDS).to_numpy()] = NOT_A_NUMBER
        failed |= is_nan & words.is_in([mark.lower() for mark in na if mark]).to_numpy()
        # A boolean is 1 or 0, but among other numbers it is a slip.
        measured = np.unique(table[~is_nan & ~failed & (values != 0) & (values != 1)])
        is_boolean = words.is_in(["true", "false"]).to_numpy() & ~np.isin(table, measured)
        values = np.where(is_boolean, (words == "true").to_numpy(), values)
        states[is_boolean] = FINITE
    states[failed] = FAILED
    return np.where(failed, np.nan, values), states
