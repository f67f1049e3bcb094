"""Which columns of a table matter, and what each is for."""

import copy
import graphlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache

from rpx_xr.errors import RpxError
from rpx_xr.io.template import Template
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.overrides import METRIC_PREFIX, candidate_metrics
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES
from rpx_xr.protocol.values import fold

# Columns with a use, which nobody needs to name.
ABLATION, VIEW, RUN = "ablation", "view", "run"
# The number of a row in its cell. It only shows where to look for a crossed column.
FRAME_COLUMNS = ("frame", "frame_id", "frame_idx", "frame_index", "sample_idx", "episode")
# Where RPX's tracking script says that a row is of the view "ego".
_RUNNER_VIEW = "dataset_protocol"
# The runner's table of cells may call the tier "split". Anywhere else that means train or test.
_RUNNER_TIER = "split"
# Columns that number the rows, or hold another's spread, have no scores whatever they match.
_COUNTERS = re.compile(
    r"unnamed: \d+|index|row name|(seed|frame|episode|run|trial|fold)(_id|_idx|_index)?"
    r"|sample_(id|idx|index)"
)
SPREAD = re.compile(r"(?i)(\b|_)std?[ _.]?(err|error|dev)(\b|_)")


@lru_cache(maxsize=2**16)
def column_key(name: str) -> str:
    """What a header is matched by: its folded text, without the runner's prefix for metrics."""
    return fold(name).removeprefix(METRIC_PREFIX).strip()


class Layout:
    """The columns that a protocol looks for, each by its key.

    `named` has the caller's choices for a role or a metric, `usual` the columns that fill a role
    otherwise, and `metrics` those of each metric that a task may have. `supplied` are the columns
    that a table gets from its path, and `measurements` all that are known to hold a metric.
    """

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.named = {fold(key): _choices(names) for key, names in protocol.columns.items()}
        self.splits = _splits(protocol.split)
        self.wide = Template.parse(protocol.wide) if protocol.wide else None
        fields = self.wide.names if self.wide else ()
        self.wide_metric = next((name for name in fields if fold(name) == "metric"), None)
        self.supplied: frozenset[str] = frozenset()

        usual = ROLES | {role: (role,) for role in LONG_ROLES}
        labelling = {key for role in usual for key in self.named.get(role, ()) if type(key) is str}
        specs = (*protocol.declared, *(() if protocol.metrics else candidate_metrics(protocol)))
        self.metrics: dict[str, list[str]] = {}
        for spec in specs:
            keys = self.metrics.setdefault(fold(spec.name), [])
            keys += (key for key in map(column_key, spec.names) if key not in (*keys, *labelling))
            for name in spec.aliases:
                if fold(name) in self.named:
                    self.named.setdefault(fold(spec.name), self.named[fold(name)])
        self.measurements = {key for keys in self.metrics.values() for key in keys}
        self.measurements.update(
            str(key) for name in self.metrics.keys() - usual for key in self.named.get(name, ())
        )

        taken = labelling | self.measurements
        implied = {
            ABLATION: [column_key(protocol.ablation_column)] if protocol.ablation_column else [],
            VIEW: [_RUNNER_VIEW] if protocol.ignore_phases else [],
            RUN: [RUN],
        }
        self.usual = {
            role: [key for key in keys if key not in taken]
            for role, keys in {**usual, **implied}.items()
        }
        seed_columns = {"seed", *map(str, self.named.get("seed", [RUN]))}
        self.averages_seeds = not seed_columns.isdisjoint(map(column_key, protocol.average))
        values = self.named.get("value", self.usual["value"])
        self._numbers = self.measurements.union(map(str, values))

        self.labels = {_RUNNER_TIER, *self.splits}.union(*self.usual.values())
        self.labels.update(map(column_key, (*protocol.where, *protocol.exclude, *protocol.average)))
        for role in usual:
            self.labels.update(key for choice in self.named.get(role, ()) for key in parts(choice))
        wanted = self.labels | self._numbers
        self.openings = {key[:at] for key in wanted for at, sign in enumerate(key) if sign == "."}
        self.is_metric, self.needs = cache(self._is_metric), cache(self._needs)
        self.beside = cache(self._beside)

    def _beside(self, fields: frozenset[str]) -> "Layout":
        """The layout of a table whose path has these fields."""
        layout = copy.copy(self)
        layout.supplied = frozenset(map(column_key, fields))
        return layout

    def _is_metric(self, name: str) -> bool:
        return column_key(name) in self._numbers or self.wide_fields(name) is not None

    def _needs(self, name: str) -> bool:
        return column_key(name) in self.labels or self.is_metric(name)

    def wants(self, name: str) -> bool:
        return self.needs(name) or name in FRAME_COLUMNS

    def opens(self, name: str) -> bool:
        """Whether a field that matters may be nested in this one."""
        return column_key(name) in self.openings

    def wide_fields(self, name: str) -> dict[str, str] | None:
        key = column_key(name)
        if self.wide is None or key in self.labels or _COUNTERS.fullmatch(key):
            return None
        found = self.wide.match(name.strip().removeprefix(METRIC_PREFIX)) or {}
        labels = (text for field, text in found.items() if field != self.wide_metric)
        return found if found and not any(map(SPREAD.search, labels)) else None

    def added(self, header: Iterable[str]) -> set[str]:
        """The keys of the columns that the path, `split` and `wide` give a table."""
        added, header = set(self.supplied), list(header)
        if self.wide and any(map(self.wide_fields, header)):
            added.update(map(column_key, self.wide.names))
        for key, template in self.splits.items():
            if key in added or key in map(column_key, header):
                added.update(map(column_key, template.names))
        return added

    def roles(self, header: Sequence[str]) -> dict[str, list[str | Template]]:
        """What fills each role that a table has. A row's label is the first that is not empty."""
        added = self.added(header)
        present = added.union(map(column_key, header))
        found: dict[str, list[str | Template]] = {}
        for role, names in self.usual.items():
            chosen = [each for each in self.named.get(role, ()) if present.issuperset(parts(each))]
            usual = [key for key in names if key in added] or [k for k in names if k in present]
            found[role] = chosen[:1] or list(usual)
        from_runner = any(name.startswith(METRIC_PREFIX) for name in header)
        if from_runner and _RUNNER_TIER in present and [_RUNNER_TIER] not in found.values():
            found["tier"].append(_RUNNER_TIER)

        others = [name for name in header if column_key(name) not in found["value"]]
        asked = not self.named.keys().isdisjoint(LONG_ROLES)
        has_values = found["value"] and (asked or not self.has_metric(others))
        # The columns of a wide table may be the values, with a row for each metric.
        has_values = has_values or (not self.wide_metric and any(map(self.wide_fields, header)))
        if not (found["metric"] and has_values):
            found["metric"], found["value"] = [], []
        return {role: sources for role, sources in found.items() if sources}

    def used(self, header: Sequence[str]) -> set[str]:
        """The keys of the columns that give the rows their labels."""
        roles = self.roles(header)
        labelling = roles.keys() - {VIEW, RUN, "seed"}
        return set(self.splits).union(*(parts(roles[role][0]) for role in labelling))

    def metric_columns(self, present: Collection[str]) -> dict[str, list[str]]:
        """The columns of each metric that has any among these, in their order."""
        order = {key: at for at, key in enumerate(present)}
        found = {}
        for metric, keys in self.metrics.items():
            named = [] if metric in self.usual else self.named.get(metric, ())
            chosen = [str(key) for key in named if key in order][:1]
            if columns := chosen or [key for key in keys if key in order]:
                found[metric] = columns
        return dict(sorted(found.items(), key=lambda item: order[item[1][0]]))

    def has_metric(self, header: Sequence[str]) -> bool:
        present = [*map(column_key, header), *self.added(header)]
        return bool(self.metric_columns(present)) or any(map(self.wide_fields, header))

    def lacking(self, header: Sequence[str]) -> list[str]:
        """Which of "scene" and "metric", which every table needs, this one has no column for."""
        roles = self.roles(header)
        has = {"scene": "scene" in roles, "metric": "metric" in roles or self.has_metric(header)}
        return [need for need, is_met in has.items() if not is_met]

    def can_read(self, header: Sequence[str]) -> bool:
        """Whether a table has a metric, and scenes or what may stand in for them."""
        lacking, roles = self.lacking(header), self.roles(header)
        has_groups = bool(self.protocol.groups or self.protocol.overall) and "task" in roles
        return not lacking or (
            lacking == ["scene"] and (has_groups or bool({"seed", RUN} & {*roles}))
        )

    def select(self, header: Sequence[str]) -> list[int]:
        """The positions of the columns that matter, in a header that must not repeat one."""
        positions: dict[str, int] = {}
        for position, name in enumerate(header):
            if not self.wants(name):
                continue
            if positions.setdefault(column_key(name), position) != position and self.needs(name):
                raise RpxError(
                    f"the column {name!r} is repeated, as columns "
                    f"{positions[column_key(name)] + 1} and {position + 1}. Remove or rename one."
                )
        return list(positions.values())


def parts(choice: str | Template) -> list[str]:
    """The keys of the columns that a label is made of."""
    return [choice] if isinstance(choice, str) else list(map(column_key, choice.names))


def _choices(names: str | Sequence[str]) -> list[str | Template]:
    # The command takes a comma to part alternatives, but a name may hold one too.
    listed = [names] if isinstance(names, str) else [",".join(names), *names]
    return [Template.parse(name) if "{" in name else column_key(name) for name in listed]


def _splits(texts: Mapping[str, str]) -> dict[str, Template]:
    """The templates by column, each after any other that makes its column."""
    splits = {column_key(name): Template.parse(text) for name, text in texts.items()}
    for each in splits.values():
        if not each.names or each.fields != each.names:
            raise RpxError(
                f"split: the template {each.text!r} needs fields, each with its own name."
            )
    makers = {key: [k for k in splits if k != key and key in parts(splits[k])] for key in splits}
    try:
        return {key: splits[key] for key in graphlib.TopologicalSorter(makers).static_order()}
    except graphlib.CycleError:
        raise RpxError("split: the templates make each other's columns. Rename a field.") from None
