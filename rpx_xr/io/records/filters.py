"""The options `where` and `exclude`."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.layout import column_key
from rpx_xr.io.readers.values import as_label, as_strings, label_identity
from rpx_xr.protocol import Protocol

FILTERS = ("where", "exclude")
_VALUES_SHOWN = 20
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class Filters:
    """Tests rows, and remembers which of the filters' values have matched none.

    `values` has those of each (option, key). The `required` ones must match, as they are not
    inherited from an archive.
    """

    def __init__(self, protocol: Protocol, required: Collection[tuple[str, str]]) -> None:
        self.required = required
        self.values = {
            (option, column_key(name)): as_label(pl.Series(values, dtype=pl.String))
            for option in FILTERS
            for name, values in getattr(protocol, option).items()
        }
        self._unmatched = dict(self.values)
        self._seen: dict[str, dict[str, None]] = {}

    def reject(self, columns: Mapping[str, pl.Series]) -> pl.Series:
        """Which rows fail the filters on these of their columns."""
        fails = pl.Series([False])
        for (option, key), values in self.values.items():
            if key in columns:
                labels, unmatched = as_label(columns[key]), self._unmatched[option, key]
                distinct = labels.unique(maintain_order=True)
                self._seen.setdefault(key, {}).update(dict.fromkeys(distinct[:_VALUES_SHOWN]))
                self._unmatched[option, key] = unmatched.filter(~_is_among(unmatched, distinct))
                hits = distinct.filter(_is_among(distinct, values))
                fails |= labels.is_in(hits.implode()) == (option == "exclude")
        return fails

    def rule_out(self, fields: Mapping[str, str]) -> bool:
        """Whether the fields of a table's path leave none of its rows."""
        return self.reject({column_key(name): pl.Series([fields[name]]) for name in fields})[0]

    def check_matched(self, header: Sequence[str]) -> None:
        """A value that matches no row is most likely mistyped."""
        for (option, key), values in self._unmatched.items():
            if (option, key) in self.required and len(values):
                if (seen := self._seen.get(key)) is None:
                    raise no_column("the records", key, f"by {option}", header)
                raise RpxError(
                    f"{option}: no row has {values[0]!r} in the column {key!r}."
                    f"{nearest(values[0], seen)} Its values include {listing(seen, _VALUES_SHOWN)}."
                )


def _is_among(labels: pl.Series, others: pl.Series) -> pl.Series:
    """True is true, and 1e-4 is 0.00010. But as versions, 3.1 is not 3.10."""

    def comparable(texts: pl.Series) -> pl.Series:
        is_number = texts.str.contains(r"^-?(0?\.\d+|[\d.]+[eE][-+]?\d+)$")
        numbers = as_strings(texts.cast(pl.Float64, strict=False)).fill_null(texts)
        return label_identity(numbers.zip_with(is_number, texts)).replace(_BOOLEANS)

    return comparable(labels).is_in(comparable(others).implode())


def no_column(place: str, key: str, use: str, header: Sequence[str]) -> RpxError:
    return RpxError(
        f"{place}: there is no column {key!r}, which is named {use}.{nearest(key, header)} The "
        f"columns are {listing(header, 40)}."
    )
