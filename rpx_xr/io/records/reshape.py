"""From a chunk's columns to labels and metrics: `split`, `where`, and wide and long tables."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.header import are_blank
from rpx_xr.io.readers.layout import SPREAD, RecordLayout, Source, column_key, source_keys
from rpx_xr.io.readers.values import as_label, excerpt, label_identity
from rpx_xr.io.records.chunks import ROW, TABLE, Chunk, Columns, Locate
from rpx_xr.io.records.filters import Filters, no_column
from rpx_xr.io.template import Template
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import METRIC_PREFIX
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES
from rpx_xr.protocol.values import fold

MAX_METRICS = 128
# What a wide table's one metric is called, if neither its template nor an option says.
_UNNAMED_METRIC = "value"

Roles = Mapping[str, list[Source]]
Sources = Mapping[str, list[str]]  # For each metric, the keys of its columns.


class LabelledRows(NamedTuple):
    """Rows with each role's label, and the `sources` of each metric.

    Where `columns` gives a metric several alternatives, `ranks` says which one each source is.
    """

    columns: Columns
    labels: Columns
    sources: Sources
    ranks: Mapping[str, list[int]]
    is_long: bool


class Reshaper:
    """Applies the options to one chunk after another, and remembers what they met.

    `found` has the spelling of the metrics that only a wide or long table names, and `passed_over`
    the names that are not among those chosen. `n_excluded` counts each table's rows left out.
    """

    def __init__(
        self, layout: RecordLayout, required: Collection[tuple[str, str]], locate: Locate
    ) -> None:
        self._layout, self._locate, protocol = layout, locate, layout.protocol
        self.filters = Filters(protocol, required)
        self._named = [spec.name for spec in protocol.metrics] or list(protocol.named_metrics)
        self.found: dict[str, str] = {}
        self.passed_over: dict[str, None] = {}
        self.n_excluded: Counter[int] = Counter()
        self.n_parent_runs = 0

    def apply(self, chunk: Chunk) -> Iterator[LabelledRows]:
        layout, roles = chunk.layout, chunk.layout.roles(chunk.header)
        columns, is_long = self._records_of(chunk), "metric" in roles
        # The metric's name in each column of a wide table.
        field = layout.wide_metric or ""
        names = {
            column_key(n): found[field]
            for n in chunk.header
            if field in (found := layout.wide_fields(n) or {})
        }
        for labels, wide in self._wide_sets(chunk.header, is_long) or [({}, {})]:
            height = len(columns[ROW])
            added = {key: pl.repeat(text, height, eager=True) for key, text in labels.items()}
            rows = self._selected(columns | added, roles, chunk.header)
            if not len(rows[ROW]):
                continue
            if is_long and not (wide and layout.wide_metric):
                values = wide["value"] if wide else source_keys(roles["value"][0])
                yield from self._by_metric(rows, chunk, values)
            else:
                yield self._labelled(rows, chunk, wide or layout.metric_columns(rows), names)

    def _records_of(self, chunk: Chunk) -> Columns:
        """The chunk without the rows that have no label at all, and are no results."""
        columns, layout = chunk.columns, chunk.layout
        keys = layout.keys_of_roles(chunk.header, ROLES).union(layout.splits) - layout.supplied
        labels = [columns[key] for key in keys if key in columns]
        # Where the path names the scene, a row without labels or values is a failure.
        if not labels or layout.supplied & layout.keys_of_roles(chunk.header, ["scene"]):
            return columns
        is_other = are_blank(labels, len(columns[ROW]))
        if is_other.any() and all(key.startswith("params.") for key in keys):
            # MLflow's parent runs have no parameters, and at most a summary of their children.
            self.n_parent_runs += int(is_other.sum())
            self._count_excluded(columns, pl.Series(is_other))
        elif is_other.any():
            values = [
                columns[key]
                for key in {*map(column_key, filter(layout.is_metric, chunk.header))}
                if key in columns
            ]
            is_other &= are_blank(values, len(is_other))
        return _kept(columns, pl.Series(~is_other))

    def _labelled(
        self,
        rows: Columns,
        chunk: Chunk,
        sources: Sources,
        names: Mapping[str, str],
        is_long: bool = False,
    ) -> LabelledRows:
        """`names` has the metric's name in a wide or long table, for the key of its column."""
        roles, ranks, sources = chunk.layout.roles(chunk.header), {}, dict(sources)
        for metric, keys in sources.items():
            alternatives = self._layout.alternatives(metric)
            spellings = {key: column_key(names.get(key, key)) for key in keys}
            if len(alternatives) > 1 and set(alternatives).issuperset(spellings.values()):
                ranked = sorted((alternatives.index(spellings[key]), key) for key in keys)
                ranks[metric], sources[metric] = map(list, zip(*ranked, strict=True))
        labels = {role: _label(rows, roles[role]) for role in roles if role not in LONG_ROLES}
        if chunk.has_decimal_commas and "phase" in labels:
            labels["phase"] = as_label(labels["phase"]).str.replace(r"^(-?\d+),(\d+)$", "$1.$2")
        if rest := self._task_without_phase(chunk):
            labels["task"] = (
                _joined(rows, rest)
                if rest.names
                else pl.repeat(rest.text, len(rows[ROW]), eager=True)
            )
        return LabelledRows(rows, labels, sources, ranks, is_long)

    def _task_without_phase(self, chunk: Chunk) -> Template | None:
        """A task that is split by mgsm_{phase} is mgsm, or each phase would be a task apart."""
        task, phase = (chunk.layout.keys_of_roles(chunk.header, [r]) for r in ("task", "phase"))
        for key in task & self._layout.splits.keys():
            template = self._layout.splits[key]
            if key not in source_keys(template):
                for name in (name for name in template.names if column_key(name) in phase):
                    field = re.escape(f"{{{name}}}")
                    return Template.parse(
                        re.sub(rf"[-_/:. ]{field}|{field}[-_/:. ]?", "", template.text)
                    )
        return None

    def _selected(self, rows: Columns, roles: Roles, header: Sequence[str]) -> Columns:
        """The rows that pass the filters, with the columns that `split` makes."""
        # A row that is left out need not fit the template that splits the others.
        made = {key for template in self._layout.splits.values() for key in source_keys(template)}
        early = {key: rows[key] for key in rows.keys() - made}
        rows, late = self._with_splits(self._passing(rows, early)), {}
        for option, key in self.filters.values:
            if key in rows or key in roles:
                late[key] = rows[key] if key in rows else _label(rows, roles[key])
            elif option == "where" and (option, key) in self.filters.required and len(rows[ROW]):
                raise no_column(self._locate(rows[TABLE][0], rows[ROW][0]), key, "by where", header)
        return self._passing(rows, {key: late[key] for key in late.keys() - early})

    def _passing(self, rows: Columns, columns: Columns) -> Columns:
        if (fails := self.filters.reject(columns)).any():
            self._count_excluded(rows, fails)
        return _kept(rows, ~fails)

    def _count_excluded(self, rows: Columns, which: pl.Series) -> None:
        self.n_excluded.update(dict(rows[TABLE].filter(which).value_counts().rows()))

    def _with_splits(self, rows: Columns) -> Columns:
        for key, template in self._layout.splits.items():
            if key not in rows:
                continue
            texts = as_label(rows[key])
            distinct = texts.unique(maintain_order=True)
            regex = template.pattern(literal=pl.escape_regex).pattern
            fields = distinct.str.extract_groups(f"(?s)^{regex}$").struct.unnest()
            if len(misfits := distinct.filter(fields[:, 0].is_null())):
                row = (texts == misfits[0]).arg_true()[0]
                raise RpxError(
                    f"{self._locate(rows[TABLE][row], rows[ROW][row])}, column {key!r}: "
                    f"{excerpt(misfits[0])} does not match {template.text!r}. Correct the "
                    "template, or leave out such rows with "
                    f"{spelled('exclude', {key: list(misfits[:20])})}."
                )
            made = (
                texts.replace_strict(distinct, field, return_dtype=pl.String) for field in fields
            )
            rows = rows | dict(zip(source_keys(template), made, strict=True))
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
        """The columns of the metrics that are named, where a label may hold the separator too.

        With the metric acc, the column acc_zh_cn is in the phase zh_cn. But acc_norm_en is another
        metric if there is an acc_en, and so is acc_en_std, as its ending is no part of a phase.
        """

        def others(fields: Mapping[str, str]) -> tuple[str, ...]:
            return tuple(text for key, text in fields.items() if key != field)

        plain = {name: found for name, found in matches.items() if self._metric_keys(found[field])}
        labels = {("std",), ("sem",), *map(others, plain.values())}
        endings = Counter(others(found) for found in matches.values() if found[field] in plain)
        labels.update(ending for ending, n in endings.items() if n >= min(2, len(plain)))
        columns = (key for metric in self._named for key in self._layout.alternatives(fold(metric)))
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
            self.passed_over |= {} if known else {name: None}
            return known
        self.found.setdefault(column_key(name), name.strip())
        if len(self.found) > MAX_METRICS:
            raise RpxError(
                f"The records name more than the limit of {MAX_METRICS} metrics: "
                f"{listing(self.found.values())}. Choose some with {spelled('metrics')}."
            )
        return [column_key(name)]

    def _by_metric(self, rows: Columns, chunk: Chunk, values: list[str]) -> Iterator[LabelledRows]:
        """A long table's rows, one name of a metric after another."""
        names = as_label(_label(rows, chunk.layout.roles(chunk.header)["metric"]))
        for name in names.unique(maintain_order=True):
            # A row that names no metric lacks its value, like any row without a metric's column.
            sources = dict.fromkeys(self._metric_keys(name) if name else (), values)
            if sources or not name:
                named = _kept(rows, names == name)
                yield self._labelled(named, chunk, sources, dict.fromkeys(values, name), bool(name))
            else:
                self._count_excluded(rows, names == name)


def _kept(rows: Columns, keep: pl.Series) -> Columns:
    return rows if keep.all() else {key: column.filter(keep) for key, column in rows.items()}


def _label(columns: Columns, sources: Sequence[Source]) -> pl.Series:
    """The first of the `sources` that is not empty."""
    found = [columns[s] if isinstance(s, str) else _joined(columns, s) for s in sources]
    if len(found) == 1:
        return found[0]
    return pl.select(pl.coalesce(pl.lit(as_label(c)).replace("", None) for c in found)).to_series()


def _joined(columns: Columns, template: Template) -> pl.Series:
    """Null where a part is empty."""
    texts = {}
    for name, key in zip(template.names, source_keys(template), strict=True):
        labels = as_label(columns[key])
        distinct = labels.unique()
        texts[name] = labels.replace_strict(distinct, label_identity(distinct).replace("", None))
    pieces = [pl.lit(template.literals[0])]
    for name, literal in zip(template.fields, template.literals[1:], strict=True):
        pieces += [pl.lit(texts[name]), pl.lit(literal)]
    return pl.select(pl.concat_str(pieces)).to_series()
