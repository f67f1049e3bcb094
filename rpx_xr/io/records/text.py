"""Values of any type as the text that a CSV file would hold for them."""

import datetime
import enum
import sys
from collections.abc import Sequence
from numbers import Integral, Real

import polars as pl

from rpx_xr.protocol.values import whole_number

_SPELT_BY_PYTHON = (pl.Object, pl.Binary, pl.Duration, pl.Datetime)
MIDNIGHT = " 00:00:00"
# numpy drops a trailing NUL, which would leave the cube with one label twice.
_PADDING = r"[\s\x00\u200b\ufeff]+"


def as_strings(column: pl.Series) -> pl.Series:
    """A column as text. A whole float has no ".0", since a gap turns integers into floats."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_nested() or column.dtype in _SPELT_BY_PYTHON:
        return pl.Series(column.name, list(map(as_text, column.to_list())), dtype=pl.String)
    return column.cast(pl.String)


def as_label(column: pl.Series) -> pl.Series:
    """Text without the differences that do not show: padding, and how text is coded."""
    if column.dtype.is_float():
        # Polars and Python spell small numbers differently. Going by text keeps a float32 short.
        floats = as_strings(column).cast(pl.Float64)
        column = pl.Series(list(map(as_text, floats)), dtype=pl.String)
    texts = as_strings(column)
    typed = texts.drop_nulls().unique()
    clean = typed.str.replace_all(f"^{_PADDING}|{_PADDING}$", "").str.replace_all("\u00a0", " ")
    clean = clean.str.normalize("NFC")
    return texts if clean.equals(typed) else texts.replace(typed, clean)


def to_column(name: str, entries: Sequence[object]) -> pl.Series:
    """Python objects as a column, with no guess at a common type that could change one."""
    kinds = set(map(type, entries)) - {type(None)}
    if kinds == {float}:
        return pl.Series(name, entries, dtype=pl.Float64)
    texts = entries if kinds == {str} else list(map(as_text, entries))
    try:
        return pl.Series(name, texts, dtype=pl.String)
    except UnicodeEncodeError:
        # Half of a surrogate pair, which JSON's escapes can spell.
        escaped = [text and str(text).encode(errors="backslashreplace").decode() for text in texts]
        return pl.Series(name, escaped, dtype=pl.String)


def as_text(entry: object) -> str | None:
    if isinstance(entry, enum.Enum):
        entry = entry.value
    elif getattr(entry, "ndim", None) == 0:
        entry = entry.item()  # type: ignore[attr-defined]
    if entry is None or isinstance(entry, str):
        return entry
    if isinstance(entry, bool):
        return str(entry).lower()
    if isinstance(entry, int | Integral):
        return str(entry)
    if isinstance(entry, float | Real):
        return whole_number(repr(float(entry))) if entry == entry else None
    if isinstance(entry, bytes):
        return entry.decode(errors="backslashreplace")
    pandas = sys.modules.get("pandas")
    if pandas and (entry is pandas.NA or entry is pandas.NaT):
        return None
    if isinstance(entry, datetime.datetime):
        return str(entry).removesuffix(MIDNIGHT)
    return str(entry)
