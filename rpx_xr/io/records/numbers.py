"""A metric's column of any type as floats, with what is wrong with each entry."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr.protocol.labels import number_in

# The state of an entry. NaN is EMPTY; an infinity or a value in `na` FAILED. A metric with two
# columns may CLASH, and one without any is ABSENT.
FINITE, EMPTY, FAILED, NO_NUMBER, CLASH, ABSENT = range(6)

EMPTY_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"]
_COMMA_NUMBER = r"^\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2},\d{3}\s*$"


def decimal_mark(columns: Sequence[pl.Series], comma_is_decimal: bool) -> str | None:
    """The mark that most of these texts have, if they tell. A table keeps the first that does."""
    if not columns:
        return None
    texts = pl.concat(columns)
    with_comma = texts.filter(texts.str.contains(",", literal=True))
    commas, ambiguous = (
        with_comma.str.contains(form).sum() for form in (_COMMA_NUMBER, _THOUSANDS)
    )
    points = texts.str.contains(".", literal=True).sum()
    if commas > points and (comma_is_decimal or commas > ambiguous):
        return ","
    return "." if points else None


def read_metric(
    columns: Sequence[pl.Series], na: Sequence[str], table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN unless FINITE, and their states.

    A row gives the first of the `columns` that is not empty. `table` says whose each row is.
    """
    values, states = _read(columns[0], na, table)
    for column in columns[1:]:
        more, their = _read(column, na, table)
        clash = (states == FINITE) & (their == FINITE) & (values != more)
        values = np.where(states == EMPTY, more, values)
        states = np.where(clash, CLASH, np.where(states == EMPTY, their, states))
    return values, states


def _read(column: pl.Series, na: Sequence[str], table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, words = column.cast(pl.Float64, strict=False), None
    if numbers.null_count() > column.null_count():
        text = column.str.strip_chars().str.replace_all("−", "-", literal=True)
        numbers, words = text.cast(pl.Float64, strict=False), text.str.to_lowercase().fill_null("")
    values = numbers.to_numpy()
    if np.isfinite(values).all() and not na:
        return values, np.zeros(len(values), np.uint8)
    marks = [float(mark) for mark in na if number_in(mark) is not None]
    marked = np.isin(values, np.array(marks, np.float32 if column.dtype == pl.Float32 else float))
    failed, is_nan = np.isinf(values) | marked, np.isnan(values)
    states = is_nan * np.uint8(EMPTY)
    if words is not None:
        states[is_nan & ~words.is_in(EMPTY_WORDS).to_numpy()] = NO_NUMBER
        failed |= is_nan & words.is_in([mark.lower() for mark in na if mark]).to_numpy()
        # A boolean is 1 or 0, but among other numbers it is a slip.
        measured = np.unique(table[~is_nan & ~failed & (values != 0) & (values != 1)])
        is_boolean = words.is_in(["true", "false"]).to_numpy() & ~np.isin(table, measured)
        values = np.where(is_boolean, (words == "true").to_numpy(), values)
        states[is_boolean] = FINITE
    states[failed] = FAILED
    return np.where(failed, np.nan, values), states
