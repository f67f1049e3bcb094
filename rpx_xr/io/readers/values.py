"""Values of any type as the text that a CSV file would hold for them, and as labels."""

import datetime
import enum
import json
import uuid
from collections.abc import Callable, Sequence
from numbers import Integral, Real

import pandas as pd
import polars as pl

MIDNIGHT = " 00:00:00"
# numpy drops a trailing NUL, which would leave the cube with one label twice.
_PADDING = "\0\u200b\ufeff" + "".join(filter(str.isspace, map(chr, range(0x3001))))


def as_strings(column: pl.Series) -> pl.Series:
    """A column as text. Values that differ stay apart."""
    kind = column.dtype
    if kind == pl.String:
        return column
    if isinstance(kind, pl.BaseExtension):
        if kind.ext_name() != "pandas.period":
            return as_strings(column.ext.storage())
        frequency = json.loads(kind.ext_metadata() or "")["freq"]
        return _mapped(column.ext.storage(), lambda n: str(pd.Period(ordinal=n, freq=frequency)))
    if kind.is_float():
        # Polars and Python spell small numbers differently. Going by text keeps a float32 short.
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        odd = text.filter(text.str.contains(r"e|0\.0000")).unique()
        return text.replace(odd, [as_text(float(small)) for small in odd]) if len(odd) else text
    if isinstance(kind, pl.Datetime):
        if kind.time_zone and kind.time_zone[0] in "+-":
            column = column.to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))
        text = column.dt.to_string("%Y-%m-%d %H:%M:%S%.9f" + ("%:z" if kind.time_zone else ""))
        text = text.str.replace(r"\.0{9}|(\.\d{6})000", "$1")
        return text.str.strip_suffix(MIDNIGHT)
    if kind == pl.Duration:
        return _mapped(column.dt.total_nanoseconds(), _duration)
    if kind == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if kind.is_nested() or kind in (pl.Object, pl.Binary):
        return to_column(column.name, list(map(as_text, column.to_list())))
    return column.cast(pl.String)


def _mapped(column: pl.Series, spell: Callable[..., str | None]) -> pl.Series:
    distinct = column.drop_nulls().unique()
    texts = pl.Series(list(map(spell, distinct)), dtype=pl.String)
    return column.replace_strict(distinct, texts, default=None, return_dtype=pl.String)


def _duration(nanoseconds: int) -> str:
    micro, rest = divmod(nanoseconds, 1000)
    return str(datetime.timedelta(microseconds=micro)) + (f" {rest} ns" if rest else "")


def as_filled(column: pl.Series) -> pl.Series:
    """A column as text, with "" for a gap."""
    return as_strings(column).fill_null("")


def as_label(column: pl.Series) -> pl.Series:
    """Text without the differences that do not show: padding, and how text is coded."""
    texts = as_filled(column).str.strip_chars(_PADDING)
    return texts.str.replace_all("\u00a0", " ").str.normalize("NFC")


def label_identity(labels: pl.Series) -> pl.Series:
    """What two spellings of one label share: 5.0 is 5, but 007 is not 7."""
    return labels.str.replace(r"^(-?\d+)\.0+$", "$1")


def to_column(name: str, entries: Sequence[object]) -> pl.Series:
    """Python objects as a column, with no guess at a common type that could change one."""
    kinds = set(map(type, entries)) - {type(None)}
    if kinds == {float}:
        return pl.Series(name, entries, dtype=pl.Float64)
    texts = entries if kinds <= {str} else list(map(as_text, entries))
    try:
        return pl.Series(name, texts, dtype=pl.String)
    except UnicodeEncodeError:
        # Half of a surrogate pair, which JSON's escapes can spell.
        escaped = [text and encodable(str(text)) for text in texts]
        return pl.Series(encodable(name), escaped, dtype=pl.String)


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def as_text(entry: object) -> str | None:
    """A whole float has no ".0", since a gap turns a column of integers into floats."""
    if entry is None or type(entry) is str:
        return entry
    if type(entry) is int:
        return str(entry)
    if type(entry) is float:
        return repr(entry).removesuffix(".0") if entry == entry else None
    if isinstance(entry, enum.Enum):
        return as_text(entry.value)
    if getattr(entry, "ndim", None) == 0:
        return as_text(entry.item())  # type: ignore[attr-defined]
    if isinstance(entry, bool):
        return str(entry).lower()
    if isinstance(entry, float | Real) and not isinstance(entry, Integral):
        return as_text(float(entry))
    if isinstance(entry, bytes):
        text = entry.decode(errors="surrogateescape")
        if text.isprintable():
            return text
        return str(uuid.UUID(bytes=entry)) if len(entry) == 16 else entry.hex()
    if entry is pd.NA or entry is pd.NaT:
        return None
    if isinstance(entry, datetime.datetime):
        return str(entry).removesuffix(MIDNIGHT)
    return str(entry)


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}…"
