"""Which columns of a table matter, and what each is for.

Columns are matched by their *key*: the name without letter case and stray spaces.
"""

import copy
import graphlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache

from rpx_xr.errors import RpxError
from rpx_xr.io.template import Template
from rpx_xr.protocol import MetricSpec, Protocol
from rpx_xr.protocol.overrides import METRIC_PREFIX, candidate_metrics
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES
from rpx_xr.protocol.values import fold

# Roles that nobody needs to name: the protocol's mark of an ablation, a camera view that it may
# ignore, and a column "run", which holds the seed if its labels count trainings.
ABLATION, VIEW, RUN = "ablation", "view", "run"
# Each column of the option `last` is a role too, under this prefix.
LAST = "last "
# Columns that number the rows, or hold another's spread, are no scores of a wide table.
_COUNTERS = re.compile(
    r"unnamed: \d+|\(column \d+\)|index|row name|sample_(id|idx|index)"
    r"|(seed|frame|episode|run|trial|fold)(_id|_idx|_index)?"
)
SPREAD = re.compile(r"(?i)(\b|_)std?[ _.]?(err|error|dev)(\b|_)")
# How many levels of unused objects are opened to see whether rows differ in their fields.
_UNUSED_DEPTH = 3

# Where a role's label comes from: a column's key, or a template that joins several columns.
Source = str | Template


@lru_cache(maxsize=2**16)
def column_key(name: str) -> str:
    return fold(name).removeprefix(METRIC_PREFIX).strip()


def source_keys(source: Source) -> list[str]:
    return [source] if isinstance(source, str) else list(map(column_key, source.names))


class RecordLayout:
    """The columns that a protocol looks for, and the scores that harnesses add to them.

    Attributes
    ----------
    named
        The caller's choices for a role or a metric, from the option `columns`.
    usual
        The keys that fill each role otherwise.
    metrics
        The keys of each metric that a task may have. `measurements` are all that hold a metric.
    mentioned
        The keys that an option names for a label or a filter. `keys` are all that matter, and
        `parents` the objects in which those may be nested.
    supplied
        The keys that a table gets from its path.
    """

    def __init__(self, protocol: Protocol, scores: Iterable[MetricSpec] = ()) -> None:
        self.protocol = protocol
        self.named = {fold(key): _sources(names) for key, names in protocol.columns.items()}
        self.splits = _splits(protocol.split)
        self.wide = Template.parse(protocol.wide) if protocol.wide else None
        fields = self.wide.names if self.wide else ()
        self.wide_metric = next((name for name in fields if fold(name) == "metric"), None)
        self.supplied: frozenset[str] = frozenset()
        self.wants_all, self.json_path = False, protocol.records

        roles = ROLES | {role: (role,) for role in LONG_ROLES}
        labelling = {key for role in roles for key in self.named.get(role, ()) if type(key) is str}
        candidates = () if protocol.metrics else (*candidate_metrics(protocol), *scores)
        self.metrics: dict[str, list[str]] = {}
        for spec in (*protocol.declared, *candidates):
            keys = self.metrics.setdefault(fold(spec.name), [])
            keys += (key for key in map(column_key, spec.names) if key not in (*keys, *labelling))
            for name in spec.aliases:
                if fold(name) in self.named:
                    self.named.setdefault(fold(spec.name), self.named[fold(name)])
        self.measurements = {key for keys in self.metrics.values() for key in keys}
        self.measurements.update(*map(self.alternatives, self.metrics))

        implied = {
            ABLATION: [column_key(protocol.ablation_column)] if protocol.ablation_column else [],
            VIEW: ["dataset_protocol"] if protocol.ignore_phases else [],
            RUN: [RUN],
        }
        taken = labelling | self.measurements
        self.usual = {
            role: [key for key in keys if key not in taken]
            for role, keys in {**roles, **implied}.items()
        }
        self.usual |= {LAST + name: [column_key(name)] for name in protocol.last}
        self._scores = self.measurements.union(
            map(str, self.named.get("value", self.usual["value"]))
        )

        filters = (*protocol.where, *protocol.exclude, *protocol.average, *protocol.last)
        self.mentioned = {*self.splits, *map(column_key, filters)}.union(
            *(source_keys(source) for role in roles for source in self.named.get(role, ()))
        )
        self._labels = self.mentioned.union(*self.usual.values(), ["split"])
        self.keys = self._labels | self._scores
        self.parents = {key[:i] for key in self.keys for i, sign in enumerate(key) if sign == "."}
        self.is_metric, self.needs = cache(self._is_metric), cache(self._needs)

    def beside(self, fields: Iterable[str]) -> "RecordLayout":
        """The layout of a table whose path has these fields."""
        layout = copy.copy(self)
        layout.supplied = frozenset(map(column_key, fields))
        return layout

    def with_unused(self) -> "RecordLayout":
        """The layout that reads the unused columns too."""
        layout = copy.copy(self)
        layout.wants_all = True
        return layout

    def for_harness(self, labels: Collection[str], scores: Collection[str] = ()) -> "RecordLayout":
        """The layout that also reads these columns of a harness's file, as it lays them out."""
        layout = copy.copy(self)
        layout.json_path = None
        layout.is_metric = cache(lambda name: name in scores or self.is_metric(name))
        layout.needs = cache(lambda name: name in labels or name in scores or self.needs(name))
        return layout

    def _is_metric(self, name: str) -> bool:
        return column_key(name) in self._scores or self.wide_fields(name) is not None

    def _needs(self, name: str) -> bool:
        return column_key(name) in self._labels or self.is_metric(name)

    def wants(self, name: str) -> bool:
        return self.wants_all or self.needs(name)

    def opens(self, name: str) -> bool:
        """Whether a wanted field may be nested in this one."""
        if self.wants_all and name.count(".") < _UNUSED_DEPTH and not self.needs(name):
            return True
        return column_key(name) in self.parents

    def alternatives(self, metric: str) -> list[str]:
        """The keys that `columns` gives a metric, in order."""
        is_role = metric in ROLES or metric in LONG_ROLES
        return [] if is_role else list(map(str, self.named.get(metric, ())))

    def wide_fields(self, name: str) -> dict[str, str] | None:
        """The labels in the name of a wide table's column, if it is one of scores."""
        key = column_key(name)
        if self.wide is None or key in self._labels or _COUNTERS.fullmatch(key):
            return None
        found = self.wide.match(name.strip().removeprefix(METRIC_PREFIX)) or {}
        labels = (text for field, text in found.items() if field != self.wide_metric)
        return found if found and not any(map(SPREAD.search, labels)) else None

    def added(self, header: Sequence[str]) -> set[str]:
        """The keys of the columns that the path, `split` and `wide` give a table."""
        added = set(self.supplied)
        if self.wide and any(map(self.wide_fields, header)):
            added.update(source_keys(self.wide))
        for key, template in self.splits.items():
            if key in added or key in map(column_key, header):
                added.update(source_keys(template))
        return added

    def roles(self, header: Sequence[str]) -> dict[str, list[Source]]:
        """What fills each role that a table has. A row's label is the first that is not empty."""
        added = self.added(header)
        present = added.union(map(column_key, header))
        found: dict[str, list[Source]] = {}
        for role, keys in self.usual.items():
            chosen = [s for s in self.named.get(role, ()) if present.issuperset(source_keys(s))]
            usual = [key for key in keys if key in added] or [key for key in keys if key in present]
            found[role] = chosen[:1] or list(usual)
        # Where metrics have RPX's prefix, "split" is the tier. Elsewhere it means train or test.
        has_prefix = any(name.startswith(METRIC_PREFIX) for name in header)
        if has_prefix and "split" in present and ["split"] not in found.values():
            found["tier"].append("split")

        others = [name for name in header if column_key(name) not in found["value"]]
        is_asked = not self.named.keys().isdisjoint(LONG_ROLES)
        has_values = found["value"] and (is_asked or not self.has_metric(others))
        # The columns of a wide table may be the values, with a row for each metric.
        has_values = has_values or (not self.wide_metric and any(map(self.wide_fields, header)))
        if not (found["metric"] and has_values):
            found["metric"], found["value"] = [], []
        return {role: sources for role, sources in found.items() if sources}

    def keys_of_roles(self, header: Sequence[str], roles: Iterable[str]) -> set[str]:
        """The keys of the columns that fill these roles in a table."""
        found = self.roles(header)
        return {key for role in roles if role in found for key in source_keys(found[role][0])}

    def metric_columns(self, present: Iterable[str]) -> dict[str, list[str]]:
        """The keys of each metric that has any among these, with the metrics in their order."""
        order = {key: position for position, key in enumerate(present)}
        found = {}
        for metric, keys in self.metrics.items():
            chosen = [key for key in self.alternatives(metric) if key in order]
            if columns := chosen or [key for key in keys if key in order]:
                found[metric] = columns
        return dict(sorted(found.items(), key=lambda item: order[item[1][0]]))

    def has_metric(self, header: Sequence[str]) -> bool:
        present = self.added(header).union(map(column_key, header))
        return not self.measurements.isdisjoint(present) or any(map(self.wide_fields, header))

    def lacking(self, header: Sequence[str]) -> list[str]:
        """Which of "scene" and "metric" a table has no column for."""
        roles = self.roles(header)
        has = {"scene": "scene" in roles, "metric": "metric" in roles or self.has_metric(header)}
        return [need for need, is_met in has.items() if not is_met]

    def can_read(self, header: Sequence[str]) -> bool:
        """Whether a table has a metric and scenes, or may have one score for each seed or task."""
        lacking, roles, protocol = self.lacking(header), self.roles(header), self.protocol
        if lacking != ["scene"]:
            return not lacking
        has_groups = "task" in roles and bool(protocol.groups or protocol.overall)
        joins_others = any(task.without_scenes for task in protocol.tasks.values())
        return "seed" in roles or RUN in roles or has_groups or joins_others

    def select(self, header: Sequence[str]) -> list[int]:
        """The positions of the wanted columns, in a header that must not repeat a needed one."""
        needed: dict[str, int] = {}
        for position, name in enumerate(header):
            if self.needs(name) and needed.setdefault(column_key(name), position) != position:
                raise RpxError(
                    f"the column {name!r} is repeated, as columns "
                    f"{needed[column_key(name)] + 1} and {position + 1}. Remove or rename one."
                )
        return list(range(len(header)) if self.wants_all else needed.values())


def _sources(names: str | Sequence[str]) -> list[Source]:
    # The command takes a comma to part alternatives, but a name may hold one too.
    listed = [names] if isinstance(names, str) else [",".join(names), *names]
    return [Template.parse(name) if "{" in name else column_key(name) for name in listed]


def _splits(texts: Mapping[str, str]) -> dict[str, Template]:
    """The templates by column, each after any other that makes its column."""
    splits = {column_key(name): Template.parse(text) for name, text in texts.items()}
    for template in splits.values():
        if not template.names or template.fields != template.names:
            raise RpxError(
                f"split: the template {template.text!r} needs fields, each with its own name."
            )
    makers = {
        key: [other for other in splits if other != key and key in source_keys(splits[other])]
        for key in splits
    }
    try:
        return {key: splits[key] for key in graphlib.TopologicalSorter(makers).static_order()}
    except graphlib.CycleError:
        raise RpxError("split: the templates make each other's columns. Rename a field.") from None
