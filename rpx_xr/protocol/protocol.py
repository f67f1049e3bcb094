"""A benchmark's frozen rules, and their TOML form."""

import math
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.protocol import values
from rpx_xr.protocol.metrics import Vector, find_metric, known_metrics, parse_vector
from rpx_xr.protocol.options import DEFAULTS, OPTIONS, ReadOptions
from rpx_xr.protocol.values import FrozenDict, fold

# Each role, and the columns that fill it unless `columns` names another.
ROLES = {
    "scene": ("scene", "scene_id"),
    "phase": ("phase",),
    "model": ("model", "model_name"),
    "task": ("task",),
    "tier": ("difficulty", "tier"),
    "cluster": ("cluster",),
    "seed": ("seed",),
}
# The two columns of a long table, which has a row for each metric.
LONG_ROLES = ("metric", "value")
_SETTINGS = ("floor", "condition_warning", "condition_limit", "baseline", "relative_to")


@dataclass(frozen=True, kw_only=True)
class Task:
    """What one task overrides in its protocol. None and an empty vector inherit.

    `aliases` are other names of the task. `full_phases` replace `phases` where the task has no
    vector of its own, as when the caller names the metrics, and the records have them all.
    `phases_inferred` says that nobody declared the `phases`, so a rare one is left out of Φ.
    `without_scenes` says that its records have one score for each seed, or one in all.
    """

    aliases: tuple[str, ...] = ()
    metrics: Vector = ()
    phases: tuple[str, ...] | None = None
    phases_inferred: bool | None = field(default=None, compare=False)
    without_scenes: bool | None = None
    full_phases: tuple[str, ...] | None = None
    ignore_phases: tuple[str, ...] | None = None
    floor: float | None = None
    condition_warning: float | None = None
    condition_limit: float | None = None
    baseline: str | None = None
    relative_to: str | None = None

    def __post_init__(self) -> None:
        _check_fields(self, aliases=values.labels)


@dataclass(frozen=True, kw_only=True)
class Protocol(ReadOptions):
    """The phases, metrics and thresholds of a benchmark. The arguments are the keys of its TOML.

    Besides those below, every option of `from_records` is a key, such as `where` or `baseline`.

    Parameters
    ----------
    name
        What reports call the protocol.
    phases
        The phases in order. Without them, they are found from the records.
    aliases
        Other labels of phases, as ``{"clu": "clutter"}``.
    ignore_phases
        Labels whose rows are counted and left out.
    ablation_column
        Rows with a number above 0 in this column are counted and left out.
    metrics
        The vector of each task that has none of its own: names and `MetricSpec`s, or a mapping
        from names to tables. Bounds that are not given come from the catalogue.
    floor
        The least desirability.
    condition_warning, condition_limit
        The condition numbers above which a run gets a note, and has no Φ.
    thresholds
        The `phi` and `j_min` that mark a good run.
    tasks
        Overrides for single tasks: a mapping from names to tables or `Task`s.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> speech = rx.Protocol(name="speech", phases=["quiet", "street"], baseline="quiet")
    >>> speech.for_task("dictation").baseline
    'quiet'
    """

    name: str = "custom"
    aliases: Mapping[str, str] = field(default_factory=dict)
    ignore_phases: tuple[str, ...] = ()
    ablation_column: str | None = None
    floor: float = 0.0
    condition_warning: float = 30.0
    condition_limit: float = 1000.0
    thresholds: Mapping[str, float] = field(default_factory=dict)
    tasks: Mapping[str, Task] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for spec in fields(self):
            if getattr(self, spec.name) is None and spec.default is not None:
                raise RpxError(f"{spec.name} cannot be None. Leave it out to get the default.")
        _check_fields(self)
        for key, check in (("tasks", self._tasks), ("aliases", self._aliases)):
            object.__setattr__(self, key, check())
        self._check_metric_names()

    def _check_metric_names(self) -> None:
        values.check_distinct("maximize with minimize", (*self.maximize, *self.minimize))
        known = [*self.named_metrics, *(name for spec in self.declared for name in spec.names)]
        roles = [*ROLES, *LONG_ROLES]
        for key, column in self.columns.items():
            if key not in roles and fold(key) not in map(fold, known) and not find_metric(key):
                swapped = f" Did you mean {column}={key}?" if column in roles else ""
                raise RpxError(
                    f"columns has the unknown key {key!r}.{swapped or nearest(key, roles + known)} "
                    f"A key is one of the roles {listing(roles)}, or a metric that metrics, "
                    "bounds, maximize or minimize names."
                )

    @property
    def named_metrics(self) -> tuple[str, ...]:
        """The metrics that an option says something about, first those with a direction."""
        names = (*self.maximize, *self.minimize, *self.log, *self.bounds)
        return tuple({fold(name): name for name in names}.values())

    @property
    def declared(self) -> Vector:
        """The metrics of every vector."""
        return (*self.metrics, *(spec for task in self.tasks.values() for spec in task.metrics))

    def _tasks(self) -> FrozenDict:
        tasks = {}
        for name, entry in values.table("tasks", self.tasks).items():
            if not isinstance(entry, Task):
                entry = values.table(f"task {name!r}", entry, Task.__dataclass_fields__)
                with values.within(f"task {name!r}"):
                    vector = parse_vector(entry.pop("metrics", ()), self.metrics)
                    entry = Task(metrics=vector, **entry)
            tasks[values.label("A task's name", name)] = entry
        values.check_distinct("tasks", (name for task in tasks.values() for name in task.aliases))
        return FrozenDict(tasks)

    def _aliases(self) -> FrozenDict:
        aliases = {
            values.label("An alias", alias): values.label(f"The phase of alias {alias!r}", phase)
            for alias, phase in values.table("aliases", self.aliases).items()
        }
        values.check_distinct("aliases", aliases)
        declared = [*self.phases, *self.ignore_phases]
        for task in self.tasks.values():
            declared += [*(task.phases or ()), *(task.full_phases or ())]
            declared += task.ignore_phases or ()
        for alias, phase in aliases.items():
            if self.phases and fold(phase) not in map(fold, declared):
                raise RpxError(
                    f"The alias {alias!r} stands for {phase!r}, which is not one of the phases "
                    f'{listing(self.phases)}.{nearest(phase, declared)} Write alias = "phase".'
                )
        return FrozenDict(aliases)

    @classmethod
    def rpx(cls) -> "Protocol":
        """RPX's protocol. It is the default for records with its phases, tasks or metrics."""
        return _rpx_under(known_metrics())

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Protocol":
        """Read a protocol file. Without a `name`, it takes the file's."""
        file = Path(path).expanduser()
        with values.within(str(file)):
            try:
                content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            except OSError as error:
                raise RpxError(f"cannot read the protocol: {error.strerror}.") from None
            except UnicodeDecodeError:
                raise RpxError("the protocol is not UTF-8 text. Save it as UTF-8.") from None
            except (ValueError, RecursionError) as error:
                raise RpxError(f"the protocol is not valid TOML: {error}.") from None
            return cls.from_dict({"name": file.stem} | content)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Protocol":
        """The protocol from its TOML's content, or from `to_dict`."""
        return cls(**values.table("the protocol", content, cls.__dataclass_fields__))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON or TOML, with every metric's bounds written out."""
        content = _plain(self)
        if self.tasks:
            content["tasks"] = {name: _plain(task) for name, task in self.tasks.items()}
        return content

    def task_name(self, label: str) -> str | None:
        """The key in `tasks` that a label of the records stands for."""
        if label in self.tasks:
            return label
        names = {fold(alias): name for name, task in self.tasks.items() for alias in task.aliases}
        return (names | {fold(name): name for name in self.tasks}).get(fold(label))

    def for_task(self, label: str) -> Task:
        """The rules of a task, with all that it inherits filled in."""
        task = self.tasks.get(self.task_name(label) or label, Task())
        keys = ("phases", "ignore_phases", *_SETTINGS)
        inherited = {key: getattr(self, key) for key in keys if getattr(task, key) is None}
        return replace(task, metrics=task.metrics or self.metrics, **inherited)


def with_rules(protocol: Protocol, by_label: Mapping[str, Task]) -> Protocol:
    """The protocol with the rules that each task was read by, so it reads more records alike."""
    tasks = dict(protocol.tasks)
    written = set()
    # A task's own name comes first, so an alias with other rules gets an entry beside it.
    for label in sorted(by_label, key=lambda label: label not in protocol.tasks):
        name, rules = protocol.task_name(label) or label, by_label[label]
        if name in written and tasks[name] != rules:
            name, rules = label, replace(rules, aliases=())
        tasks[name] = rules
        written.add(name)
    return replace(protocol, tasks=tasks)


def load_protocol(protocol: object) -> Protocol:
    """The `protocol` option: a `Protocol`, the path of a TOML file, or "rpx" or None for RPX's."""
    if protocol is None or protocol == "rpx":
        return Protocol.rpx()
    if isinstance(protocol, Protocol):
        return protocol
    if isinstance(protocol, str | os.PathLike):
        return Protocol.from_toml(protocol)
    raise RpxError(
        f"protocol must be a Protocol or the path of a TOML file, not a {type(protocol).__name__}. "
        "Protocol.from_dict makes one from a dict."
    )


def parse_columns(columns: Mapping[str, Any]) -> FrozenDict:
    """`columns` with each role under its own name. A role may go by any of its usual columns'."""
    roles = {name: role for role, names in ROLES.items() for name in names}
    values.check_distinct("columns", (roles.get(key, key) for key in columns))
    mapping = {roles.get(key, key): column for key, column in columns.items()}
    columns_of = {role: fold(str(column)) for role, column in mapping.items()}
    others = [role for role in mapping if columns_of[role] == columns_of.get("phase")]
    if len(others) > 1:
        raise RpxError(f"columns gives {mapping['phase']!r} to both of {listing(others)}.")
    return FrozenDict(mapping)


@lru_cache(maxsize=1)
def _rpx_under(catalogue: Vector) -> Protocol:
    """Its windows are the catalogue's, which `register_metric` may change."""
    return Protocol.from_toml(Path(__file__).with_name("rpx.toml"))


def _floor(key: str, value: Any) -> float:
    check_fraction(key, value, zero=True)
    return float(value)


def _condition_number(key: str, value: Any) -> float:
    """It may be infinite, to switch it off."""
    if (number := math.inf if value == math.inf else values.number(key, value)) < 1:
        raise RpxError(f"{key} must be at least 1, not {value!r}.")
    return number


def _thresholds(key: str, thresholds: object) -> FrozenDict:
    given = values.table(key, thresholds, ("phi", "j_min"))
    for name, value in given.items():
        check_fraction(f"{key}.{name}", value, zero=True, one=True)
    return FrozenDict({name: float(value) for name, value in given.items()})


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **{key: option.check for key, option in OPTIONS.items()},
    **dict.fromkeys(("name", "ablation_column"), values.label),
    **dict.fromkeys(("ignore_phases", "full_phases"), values.labels),
    **dict.fromkeys(("condition_warning", "condition_limit"), _condition_number),
    "columns": lambda key, given: parse_columns(OPTIONS[key].check(key, given)),
    **dict.fromkeys(("phases_inferred", "without_scenes"), values.switch),
    "floor": _floor,
    "thresholds": _thresholds,
}


def _check_fields(rules: Protocol | Task, **checks: Callable[[str, Any], Any]) -> None:
    for key, check in (_CHECKS | checks).items():
        if (value := getattr(rules, key, None)) is not None:
            object.__setattr__(rules, key, check(key, value))


def _plain(rules: Protocol | Task) -> dict[str, Any]:
    """The keys of `rules` that say something, as lists and dicts."""
    content: dict[str, Any] = {}
    for spec in fields(rules):
        value = getattr(rules, spec.name)
        if value in (None, {}) or value == spec.default == DEFAULTS.get(spec.name, ()):
            continue
        if spec.name == "metrics":
            value = {metric.name: metric.to_dict() for metric in value}
        content[spec.name] = plain(value)
    return content


def plain(value: Any) -> Any:
    """A frozen value as lists and dicts."""
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    return list(value) if isinstance(value, tuple) else value
