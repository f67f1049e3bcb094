"""From a batch's columns to labels and metrics: `split`, `where`, and wide and long tables."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.layout import SPREAD, Layout, column_key, parts
from rpx_xr.io.readers.values import as_label, as_strings, excerpt, label_identity
from rpx_xr.io.template import Template
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX
from rpx_xr.protocol.protocol import LONG_ROLES
from rpx_xr.protocol.values import fold

MAX_METRICS = 128
FILTERS = ("where", "exclude")
# What a wide table's one metric is called, if neither its template nor an option says.
_UNNAMED_METRIC = "value"
_VALUES_SHOWN = 20
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

# Rows are held as columns by key, and under these two are their numbers and their tables'.
ROW, TABLE = "\0row", "\0table"
Columns = dict[str, pl.Series]
Roles = Mapping[str, list[str | Template]]


class LabelledRows(NamedTuple):
    """Rows with each role's label, and in `sources` the keys of each metric's columns.

    `constants` are the labels that they got from the names of a wide table's columns.
    """

    columns: Columns
    labels: Columns
    sources: Mapping[str, list[str]]
    constants: Mapping[str, str]
    is_long: bool


class Reshaper:
    """Applies the options to one batch after another, and remembers what they met.

    `required` are the filters, as (option, key), that must fit: those not inherited. `place` words
    where a row is. `found` has the spelling of the metrics that only a wide or long table names,
    `unused` the names that are passed over, and `n_excluded` counts each table's rows left out.
    """

    def __init__(
        self, layout: Layout, required: Collection[tuple[str, str]], place: Callable[[int], str]
    ) -> None:
        self._layout, self._required, self._place = layout, required, place
        protocol = layout.protocol
        self._filters = {
            (option, column_key(name)): as_label(pl.Series(values, dtype=pl.String))
            for option in FILTERS
            for name, values in getattr(protocol, option).items()
        }
        self._unmatched = dict(self._filters)
        self._seen: dict[str, dict[str, None]] = {}
        self._named = [spec.name for spec in protocol.metrics] or list(protocol.named_metrics)
        self.found: dict[str, str] = {}
        self.unused: dict[str, None] = {}
        self.n_excluded: Counter[int] = Counter()

    def apply(
        self, columns: Columns, is_filled: pl.Series, header: Sequence[str], layout: Layout
    ) -> Iterator[LabelledRows]:
        roles, columns = layout.roles(header), _kept(columns, is_filled)
        is_long = "metric" in roles
        for constants, wide in self._wide_sets(header, is_long) or [({}, {})]:
            height = len(columns[ROW])
            added = {key: pl.repeat(text, height, eager=True) for key, text in constants.items()}
            rows = self._selected(columns | added, roles, header)
            if not len(rows[ROW]):
                continue
            if is_long and not (wide and layout.wide_metric):
                values = wide["value"] if wide else parts(roles["value"][0])
                yield from self._by_metric(rows, roles, values, constants)
            else:
                sources = wide or layout.metric_columns(rows)
                yield LabelledRows(rows, _labels(rows, roles), sources, constants, False)

    def _selected(self, rows: Columns, roles: Roles, header: Sequence[str]) -> Columns:
        """The rows that pass the filters, with the columns that `split` makes."""
        # A row that is left out need not fit the template that splits the others.
        made = {key for template in self._layout.splits.values() for key in parts(template)}
        early = {key: rows[key] for key in rows.keys() - made}
        rows, late = self.with_splits(self._passing(rows, early)), {}
        for option, key in self._filters:
            if key in rows or key in roles:
                late[key] = rows[key] if key in rows else _label(rows, roles[key])
            elif option == "where" and (option, key) in self._required and len(rows[ROW]):
                raise no_column(self._place(rows[ROW][0]), key, "by where", header)
        return self._passing(rows, {key: late[key] for key in late.keys() - early})

    def _passing(self, rows: Columns, columns: Columns) -> Columns:
        if (fails := self._fails(columns)).any():
            self._count_excluded(rows, fails)
        return _kept(rows, ~fails)

    def _count_excluded(self, rows: Columns, which: pl.Series) -> None:
        self.n_excluded.update(dict(rows[TABLE].filter(which).value_counts().rows()))

    def _fails(self, columns: Columns) -> pl.Series:
        """Which rows fail the filters on these of their columns."""
        fails = pl.Series([False])
        for (option, key), values in self._filters.items():
            if key in columns:
                labels, unmatched = as_label(columns[key]), self._unmatched[option, key]
                distinct = labels.unique(maintain_order=True)
                self._seen.setdefault(key, {}).update(dict.fromkeys(distinct[:_VALUES_SHOWN]))
                self._unmatched[option, key] = unmatched.filter(~_is_among(unmatched, distinct))
                hits = distinct.filter(_is_among(distinct, values))
                fails |= labels.is_in(hits.implode()) == (option == "exclude")
        return fails

    def rules_out(self, fields: Mapping[str, str]) -> bool:
        """Whether the fields of a table's path leave none of its rows."""
        return self._fails({column_key(name): pl.Series([fields[name]]) for name in fields})[0]

    def check_filters(self, header: Sequence[str]) -> None:
        """A value that matches no row is most likely mistyped."""
        for (option, key), values in self._unmatched.items():
            if (option, key) in self._required and len(values):
                if (seen := self._seen.get(key)) is None:
                    raise no_column("the records", key, f"by {option}", header)
                raise RpxError(
                    f"{option}: no row has {values[0]!r} in the column {key!r}."
                    f"{nearest(values[0], seen)} Its values include {listing(seen, _VALUES_SHOWN)}."
                )

    def with_splits(self, rows: Columns) -> Columns:
        for key, template in self._layout.splits.items():
            if key not in rows:
                continue
            texts = as_label(rows[key])
            distinct = texts.unique(maintain_order=True)
            regex = template.pattern(literal=pl.escape_regex).pattern
            fields = distinct.str.extract_groups(f"(?s)^{regex}$").struct.unnest()
            if fields[:, 0].has_nulls():
                text = distinct.filter(fields[:, 0].is_null())[0]
                raise RpxError(
                    f"{self._place(rows[ROW].filter(texts == text)[0])}, column {key!r}: "
                    f"{excerpt(text)} does not match {template.text!r}. Correct the template, or "
                    f"leave out such rows with {spelled('exclude', {key: text})}."
                )
            made = (texts.replace_strict(distinct, own, return_dtype=pl.String) for own in fields)
            rows = rows | dict(zip(parts(template), made, strict=True))
        return rows

    def _wide_sets(
        self, header: Sequence[str], is_long: bool
    ) -> list[tuple[dict[str, str], dict[str, list[str]]]]:
        """The labels that the names of a wide table's columns hold, each with its metrics."""
        layout = self._layout
        matches = {name: found for name in header if (found := layout.wide_fields(name))}
        if not matches or layout.wide is None:
            return []
        field = layout.wide_metric
        if not (field or is_long) and len(self._named) > 1:
            raise RpxError(
                f"wide={layout.wide.text!r} has no field {{metric}}, so its columns hold one "
                f"metric, but {listing(self._named)} are named. Add the field, or name one."
            )
        if field and self._named:
            matches = self._of_named_metrics(matches, layout.wide, field)
        sets: dict[tuple[tuple[str, str], ...], dict[str, list[str]]] = {}
        for name, fields in matches.items():
            metric = fields[field] if field else [*self._named, _UNNAMED_METRIC][0]
            labels = tuple((column_key(key), text) for key, text in fields.items() if key != field)
            for key in self._metric_keys(metric) if field or not is_long else ["value"]:
                sets.setdefault(labels, {}).setdefault(key, []).append(column_key(name))
        return [(dict(labels), metrics) for labels, metrics in sets.items()]

    def _of_named_metrics(
        self, matches: dict[str, dict[str, str]], template: Template, field: str
    ) -> dict[str, dict[str, str]]:
        """With the metric acc, acc_zh_cn is in the phase zh_cn.

        But acc_norm_en is not acc's beside acc_en, nor is acc_en_stderr beside acc_de_stderr.
        """

        def others(fields: Mapping[str, str]) -> tuple[str, ...]:
            return tuple(text for key, text in fields.items() if key != field)

        plain = {name: found for name, found in matches.items() if self._metric_keys(found[field])}
        labels = {("std",), ("sem",), *map(others, plain.values())}
        endings = Counter(others(found) for found in matches.values() if found[field] in plain)
        labels.update(ending for ending, n in endings.items() if n >= min(2, len(plain)))
        columns = (str(key) for m in self._named for key in self._layout.named.get(fold(m), ()))
        names = [*self._named, *columns]
        choice = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = template.pattern(lambda name: f"(?i:{choice})" if name == field else ".+")
        kept = {}
        for name, fields in matches.items():
            narrow = pattern.fullmatch(name.strip().removeprefix(METRIC_PREFIX))
            if name in plain:
                kept[name] = fields
            elif narrow and others(fields) not in labels and not SPREAD.search(name):
                kept[name] = dict(zip(template.names, narrow.groups(), strict=True))
        return kept

    def _metric_keys(self, name: str) -> list[str]:
        """The metrics that a wide or long table means by a name."""
        known = list(self._layout.metric_columns([column_key(name)]))
        if self._named and self._layout.wide:
            # Any column may match the template, so the catalogue does not add to those named.
            chosen = self._layout.metric_columns(list(map(column_key, self._named)))
            known = [key for key in known if key in chosen or key in map(fold, self._named)]
        if known or self._named:
            self.unused |= {} if known else {name: None}
            return known
        self.found.setdefault(column_key(name), name.strip())
        if len(self.found) > MAX_METRICS:
            raise RpxError(
                f"The records name more than the limit of {MAX_METRICS} metrics: "
                f"{listing(self.found.values())}. Choose some with {spelled('metrics')}."
            )
        return [column_key(name)]

    def _by_metric(
        self, rows: Columns, roles: Roles, values: list[str], constants: Mapping[str, str]
    ) -> Iterator[LabelledRows]:
        """A long table's rows, one name of a metric after another."""
        names = as_label(_label(rows, roles["metric"]))
        for name in names.unique(maintain_order=True):
            # A row that names no metric lacks its value, like any row without a metric's column.
            sources = dict.fromkeys(self._metric_keys(name) if name else (), values)
            if sources or not name:
                own = _kept(rows, names == name)
                yield LabelledRows(own, _labels(own, roles), sources, constants, bool(name))
            else:
                self._count_excluded(rows, names == name)


def _kept(rows: Columns, keep: pl.Series) -> Columns:
    return rows if keep.all() else {key: column.filter(keep) for key, column in rows.items()}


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


def _labels(rows: Columns, roles: Roles) -> Columns:
    return {role: _label(rows, roles[role]) for role in roles if role not in LONG_ROLES}


def _label(columns: Columns, sources: Sequence[str | Template]) -> pl.Series:
    """The first of the `sources` that is not empty."""
    found = [columns[each] if isinstance(each, str) else _joined(columns, each) for each in sources]
    if len(found) == 1:
        return found[0]
    return pl.select(pl.coalesce(pl.lit(as_label(c)).replace("", None) for c in found)).to_series()


def _joined(columns: Columns, template: Template) -> pl.Series:
    """Null where a part is empty."""
    texts = {}
    for name, key in zip(template.names, parts(template), strict=True):
        labels = as_label(columns[key])
        distinct = labels.unique()
        texts[name] = labels.replace_strict(distinct, label_identity(distinct).replace("", None))
    pieces = [pl.lit(template.literals[0])]
    for name, literal in zip(template.fields, template.literals[1:], strict=True):
        pieces += [pl.lit(texts[name]), pl.lit(literal)]
    return pl.select(pl.concat_str(pieces)).to_series()
