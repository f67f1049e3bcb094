"""A column of any type as floats, with what is wrong with each entry."""

from collections.abc import Iterable

import polars as pl

from rpx_xr.io.records.text import as_strings

# The state of an entry. A column that a batch does not have is ABSENT from its rows.
FINITE, EMPTY, NOT_FINITE, NOT_A_NUMBER, ABSENT = range(5)

EMPTY_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
_COMMA_NUMBER = r"^\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2},\d{3}\s*$"


class NumberReader:
    """Reads one table's numbers. The table has one decimal mark, and the other is refused."""

    def __init__(self) -> None:
        self.mark: str | None = None

    def learn_mark(self, columns: Iterable[pl.Series], *, comma_is_decimal: bool) -> None:
        """Settle on the mark that most values have, in the first batch that shows one."""
        if self.mark is not None:
            return
        points = commas = ambiguous = 0
        for column in columns:
            if column.dtype == pl.String:
                points += int(column.str.contains(".", literal=True).sum())
                with_comma = column.filter(column.str.contains(",", literal=True))
                if len(with_comma):
                    commas += int(with_comma.str.contains(_COMMA_NUMBER).sum())
                    ambiguous += int(with_comma.str.contains(_THOUSANDS).sum())
        if commas > points and (comma_is_decimal or commas > ambiguous):
            self.mark = ","
        elif points:
            self.mark = "."

    def read(self, column: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """The values, null unless finite; and their states, or None if all are finite."""
        text = None
        if column.dtype.is_numeric():
            numbers = column.cast(pl.Float64)
        else:
            text = as_strings(column)
            numbers = self._parse(text)
            if numbers.null_count() > text.null_count():
                text = text.str.strip_chars().str.replace_all("−", "-", literal=True)
                numbers = self._parse(text)
        finite = numbers.is_finite().fill_null(False)
        if finite.all():
            return numbers, None
        empty = column.is_null()
        if text is not None and numbers.null_count() > text.null_count():
            empty |= text.str.to_lowercase().is_in(EMPTY_WORDS)
        state = (
            pl.when(finite)
            .then(FINITE)
            .when(numbers.is_not_null())
            .then(NOT_FINITE)
            .when(empty)
            .then(EMPTY)
            .otherwise(NOT_A_NUMBER)
        )
        both = pl.select(value=pl.when(finite).then(numbers), state=state.cast(pl.UInt8))
        return both["value"], both["state"]

    def _parse(self, text: pl.Series) -> pl.Series:
        if self.mark == ",":
            # Swapped, a point no longer parses: here it would separate thousands.
            text = text.str.replace_many([",", "."], [".", ","])
        return text.cast(pl.Float64, strict=False)
