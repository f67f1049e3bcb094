"""From a batch's columns to labels and metrics: `split`, `where`, and wide and long tables."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.layout import Layout, column_key, parts
from rpx_xr.io.readers.values import as_label, as_strings, excerpt, label_identity
from rpx_xr.io.template import Template
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX
from rpx_xr.protocol.values import fold

MAX_METRICS = 128
FILTERS = ("where", "exclude")
# What a wide table's one metric is called, if neither its template nor an option says.
_UNNAMED_METRIC = "value"
_VALUES_SHOWN = 20
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

Columns = dict[str, pl.Series]


class Rows(NamedTuple):
    """Some rows of a batch: their `positions` in it, and their columns by key."""

    positions: np.ndarray
    columns: Columns

    def filter(self, keep: pl.Series) -> "Rows":
        columns = {key: column.filter(keep) for key, column in self.columns.items()}
        return Rows(self.positions[keep.to_numpy()], columns)


class LabelledRows(NamedTuple):
    """Rows with each role's label, and in `sources` the keys of each metric's columns.

    `constants` are the labels that they got from the names of a wide table's columns.
    """

    positions: np.ndarray
    columns: Columns
    labels: Columns
    sources: Mapping[str, list[str]]
    constants: Mapping[str, str]
    is_long: bool


class Reshaper:
    """Applies the options to one batch after another, and remembers what they met.

    `required` are the filters, as (option, key), that must fit: those not inherited. `found`
    has the spelling of the metrics that only a wide or long table names.
    """

    def __init__(self, layout: Layout, required: Collection[tuple[str, str]]) -> None:
        self.layout, self.required = layout, required
        protocol = layout.protocol
        self.filters = {
            (option, column_key(name)): dict(
                zip(_comparable(as_label(pl.Series(values, dtype=pl.String))), values, strict=True)
            )
            for option in FILTERS
            for name, values in getattr(protocol, option).items()
        }
        self.named = [spec.name for spec in protocol.metrics] or list(protocol.named_metrics)
        self.found: dict[str, str] = {}
        self.unused: dict[str, None] = {}
        self._matched: dict[tuple[str, str], set[str]] = {name: set() for name in self.filters}
        self._seen: dict[str, dict[str, None]] = {}

    def apply(
        self,
        rows: Rows,
        header: Sequence[str],
        layout: Layout,
        place: Callable[[int], str],
        exclude: Callable[[np.ndarray], None],
    ) -> Iterator[LabelledRows]:
        """`place` words a position for an error, and `exclude` is told of the rows left out."""
        roles = layout.roles(header)
        is_long = "metric" in roles
        derived = {column_key(name) for each in layout.splits.values() for name in each.names}
        for constants, wide in self._wide_sets(header, is_long) or [({}, {})]:
            height = len(rows.positions)
            added = {key: pl.repeat(text, height, eager=True) for key, text in constants.items()}
            own = Rows(rows.positions, rows.columns | added)
            # A row that is left out need not fit the template that splits the others.
            early = [name for name in self.filters if name[1] in own.columns.keys() - derived]
            own = self._filter(own, {name: own.columns[name[1]] for name in early}, exclude)
            own = with_splits(own, layout, place)
            late = {}
            for option, key in self.filters.keys() - early:
                if key in own.columns or key in roles:
                    late[option, key] = _label(own.columns, roles.get(key, []), key)
                elif option == "where" and (option, key) in self.required and len(own.positions):
                    raise no_column(place(rows.positions[0]), key, "by where", header)
            own = self._filter(own, late, exclude)
            if not len(own.positions):
                continue
            if is_long and not (wide and layout.wide_metric):
                values = wide["value"] if wide else parts(roles["value"][0])
                yield from self._long_rows(own, roles, values, constants, exclude)
                continue
            sources = wide or layout.metric_columns(own.columns)
            yield LabelledRows(*own, _labels(own, roles), sources, constants, False)

    def _filter(
        self,
        rows: Rows,
        columns: Mapping[tuple[str, str], pl.Series],
        exclude: Callable[[np.ndarray], None],
    ) -> Rows:
        if not columns:
            return rows
        keep = pl.repeat(True, len(rows.positions), eager=True)
        for (option, key), column in columns.items():
            labels = as_label(column)
            distinct = labels.unique(maintain_order=True)
            meant = _comparable(distinct)
            hits = meant.is_in(list(self.filters[option, key]))
            self._matched[option, key].update(meant.filter(hits))
            self._seen.setdefault(key, {}).update(dict.fromkeys(distinct[:_VALUES_SHOWN]))
            keep &= labels.is_in(distinct.filter(hits).implode()) == (option == "where")
        exclude(rows.positions[~keep.to_numpy()])
        return rows if keep.all() else rows.filter(keep)

    def rules_out(self, fields: Mapping[str, str]) -> bool:
        """Whether the fields of a table's path leave none of its rows."""
        columns = {column_key(name): pl.Series([text]) for name, text in fields.items()}
        own = {name: columns[name[1]] for name in self.filters if name[1] in columns}
        return not len(self._filter(Rows(np.arange(1), {}), own, lambda rows: None).positions)

    def check_filters(self, header: Sequence[str]) -> None:
        """A value that matches no row is most likely mistyped."""
        for (option, key), values in self.filters.items():
            if (option, key) not in self.required:
                continue
            if key not in self._seen:
                raise no_column("the records", key, f"by {option}", header)
            for meant, value in values.items():
                if meant not in self._matched[option, key]:
                    raise RpxError(
                        f"{option}: no row has {value!r} in the column {key!r}."
                        f"{nearest(value, self._seen[key])} Its values include "
                        f"{listing(self._seen[key], _VALUES_SHOWN)}."
                    )

    def _wide_sets(
        self, header: Sequence[str], is_long: bool
    ) -> list[tuple[dict[str, str], dict[str, list[str]]]]:
        """The labels that the names of a wide table's columns hold, each with its metrics."""
        layout = self.layout
        matches = {name: found for name in header if (found := layout.wide_fields(name))}
        if not matches or layout.wide is None:
            return []
        field = layout.wide_metric
        if not (field or is_long) and len(self.named) > 1:
            raise RpxError(
                f"wide={layout.wide.text!r} has no field {{metric}}, so its columns hold one "
                f"metric, but {listing(self.named)} are named. Add the field, or name one."
            )
        if field and self.named:
            matches = self._of_named_metrics(matches, layout.wide, field)
        sets: dict[tuple[tuple[str, str], ...], dict[str, list[str]]] = {}
        for name, fields in matches.items():
            metric = fields[field] if field else [*self.named, _UNNAMED_METRIC][0]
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
        labels = set(map(others, plain.values()))
        endings = Counter(others(found) for found in matches.values() if found[field] in plain)
        labels.update(ending for ending, n in endings.items() if n >= min(2, len(plain)))
        names = [
            *self.named,
            *(str(k) for m in self.named for k in self.layout.named.get(fold(m), ())),
        ]
        choice = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = template.pattern(lambda name: f"(?i:{choice})" if name == field else ".+")
        kept = {}
        for name, fields in matches.items():
            narrow = pattern.fullmatch(name.strip().removeprefix(METRIC_PREFIX))
            if name in plain:
                kept[name] = fields
            elif narrow and others(fields) not in labels:
                kept[name] = dict(zip(template.names, narrow.groups(), strict=True))
        return kept

    def _metric_keys(self, name: str) -> list[str]:
        """The metrics that a wide or long table means by a name."""
        known = list(self.layout.metric_columns([column_key(name)]))
        if self.named and self.layout.wide:
            # Any column may match the template, so the catalogue does not add to those named.
            chosen = self.layout.metric_columns(list(map(column_key, self.named)))
            known = [key for key in known if key in chosen or key in map(fold, self.named)]
        if known or self.named:
            self.unused |= {} if known else {name: None}
            return known
        self.found.setdefault(column_key(name), name.strip())
        if len(self.found) > MAX_METRICS:
            raise RpxError(
                f"The records name more than the limit of {MAX_METRICS} metrics: "
                f"{listing(self.found.values())}. Choose some with {spelled('metrics')}."
            )
        return [column_key(name)]

    def _long_rows(
        self,
        rows: Rows,
        roles: Mapping[str, list[str | Template]],
        values: list[str],
        constants: Mapping[str, str],
        exclude: Callable[[np.ndarray], None],
    ) -> Iterator[LabelledRows]:
        names = as_label(_label(rows.columns, roles["metric"]))
        is_used = np.zeros(len(names), dtype=bool)
        for name in names.unique(maintain_order=True):
            # A row that names no metric lacks its value, like any row without a metric's column.
            keys = self._metric_keys(name) if name else []
            if keys or not name:
                is_own = names == name
                own = rows.filter(is_own)
                is_used |= is_own.to_numpy()
                sources = dict.fromkeys(keys, values)
                yield LabelledRows(*own, _labels(own, roles), sources, constants, bool(name))
        exclude(rows.positions[~is_used])


def _comparable(labels: pl.Series) -> pl.Series:
    """One spelling for True and true, and for 1e-4 and 0.00010. As versions, 3.1 is not 3.10."""
    is_number = labels.str.contains(r"^-?(0?\.\d+|[\d.]+[eE][-+]?\d+)$")
    numbers = as_strings(labels.cast(pl.Float64, strict=False)).fill_null(labels)
    return label_identity(numbers.zip_with(is_number, labels)).replace(_BOOLEANS)


def no_column(place: str, key: str, use: str, header: Sequence[str]) -> RpxError:
    return RpxError(
        f"{place}: there is no column {key!r}, which is named {use}.{nearest(key, header)} The "
        f"columns are {listing(header, 40)}."
    )


def with_splits(rows: Rows, layout: Layout, place: Callable[[int], str]) -> Rows:
    columns = dict(rows.columns)
    for key, template in layout.splits.items():
        if key not in columns:
            continue
        texts = as_label(columns[key])
        distinct = texts.unique(maintain_order=True)
        regex = template.pattern(literal=pl.escape_regex).pattern
        fields = distinct.str.extract_groups(f"(?s)^{regex}$").struct.unnest()
        if fields[:, 0].has_nulls():
            text = distinct.filter(fields[:, 0].is_null())[0]
            position = int(rows.positions[(texts == text).arg_true()[0]])
            raise RpxError(
                f"{place(position)}, column {key!r}: {excerpt(text)} "
                f"does not match {template.text!r}. Correct the template, or leave out such rows "
                f"with {spelled('exclude', {key: text})}."
            )
        for name, column in zip(template.names, fields, strict=True):
            columns[column_key(name)] = texts.replace_strict(
                distinct, column, return_dtype=pl.String
            )
    return Rows(rows.positions, columns)


def _labels(rows: Rows, roles: Mapping[str, list[str | Template]]) -> Columns:
    others = roles.keys() - {"metric", "value"}
    return {role: _label(rows.columns, roles[role]) for role in roles if role in others}


def _label(columns: Columns, sources: Sequence[str | Template], key: str = "") -> pl.Series:
    """The column `key` if there is one, else the first of the `sources` that is not empty."""
    if key in columns:
        return columns[key]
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
