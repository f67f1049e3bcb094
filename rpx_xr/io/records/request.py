"""The options of a read, checked and folded into the protocol."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.io.records.layout import METRIC_PREFIX, Layout
from rpx_xr.protocol import MetricSpec, Protocol, known_metrics, load_protocol, values
from rpx_xr.protocol.protocol import parse_columns
from rpx_xr.protocol.values import fold
from rpx_xr.protocol.vector import Vector, amend, by_name, parse_bounds, parse_vector


@dataclass(frozen=True)
class Request:
    """`protocol` has the caller's overrides in it. A task without a vector draws on `known`."""

    protocol: Protocol
    layout: Layout
    known: Vector
    options: dict[str, Any]
    amended: tuple[str, ...]
    metric_columns: dict[str, str]

    @property
    def drops_missing(self) -> bool:
        return self.options["missing"] == "drop"


def make_request(
    *,
    metrics: object,
    protocol: object,
    phases: object,
    columns: object,
    bounds: object,
    missing: str,
    shards: bool,
) -> Request:
    check_choice("missing", missing, ("raise", "drop"))
    if not isinstance(shards, bool | np.bool_):
        raise RpxError(f"shards must be True or False, not {shards!r}.")
    rules = load_protocol(protocol)
    if metrics is not None:
        rules = _with_metrics(rules, metrics)
    if phases is not None:
        rules = _with_phases(rules, phases)

    windows = parse_bounds({} if bounds is None else bounds)
    catalogue = by_name(known_metrics())
    additions = (name for name in windows if fold(name) not in catalogue)
    known = (*known_metrics(), *(MetricSpec(name, **windows[name]) for name in additions))
    changes: dict[str, dict[str, Any]] = {name: dict(window) for name, window in windows.items()}

    specs = by_name([*known, *_declared(rules)])
    _warn_of_reversal(windows, specs)
    mapping = values.table("columns", {} if columns is None else columns)
    metric_columns = {
        name: values.label(f"columns.{name}", mapping.pop(name))
        for name in list(mapping)
        if fold(str(name)) in specs
    }
    for name, column in metric_columns.items():
        if fold(column) != fold(name):
            changes.setdefault(name, {})["aliases"] = (column,)
    roles = parse_columns(mapping)

    rules = replace(
        rules,
        columns={**rules.columns, **roles},
        metrics=_amended(rules.metrics, changes),
        tasks={
            name: replace(task, metrics=_amended(task.metrics, changes))
            for name, task in rules.tasks.items()
        },
    )
    known = _amended(known, changes)
    candidates = [*_declared(rules), *(() if rules.metrics else known)]
    names = (name for spec in candidates for name in spec.names)
    options = {
        "metrics": None if metrics is None else [spec.name for spec in rules.metrics],
        "phases": None if phases is None else list(rules.phases),
        "columns": dict(roles),
        "bounds": {name: list(map(float, window.values())) for name, window in windows.items()},
        "missing": missing,
        "shards": bool(shards),
    }
    layout = Layout(rules.columns, names, rules.ablation_column)
    return Request(rules, layout, known, options, tuple(changes), metric_columns)


def _warn_of_reversal(windows: Mapping[str, Any], specs: Mapping[str, MetricSpec]) -> None:
    """`delta1=0:1` reads like a range, and would reward the worst values."""
    for name, window in windows.items():
        usual = specs[fold(name)].direction
        if usual not in (None, MetricSpec(name, **window).direction):
            warnings.warn(
                f"The bounds make {window['best']:g} the best {name!r} and {window['worst']:g} the "
                f"worst, but {usual} is usually better. If it is here too, JEDI is wrong: give the "
                "best value first.",
                stacklevel=2,
            )


def _declared(protocol: Protocol) -> list[MetricSpec]:
    return [*protocol.metrics, *(spec for task in protocol.tasks.values() for spec in task.metrics)]


def _amended(vector: Vector, changes: Mapping[str, Mapping[str, Any]]) -> Vector:
    for name, change in changes.items():
        vector = tuple(
            amend(spec, change) if fold(name) in map(fold, spec.names) else spec for spec in vector
        )
    return vector


def _with_metrics(protocol: Protocol, metrics: object) -> Protocol:
    """Give every task these metrics, each with the window that the task had for it."""
    if not isinstance(metrics, Mapping | MetricSpec):
        metrics = [
            name.removeprefix(METRIC_PREFIX) if isinstance(name, str) else name
            for name in values.items("metrics", metrics)
        ]
    shared = parse_vector(metrics, protocol.metrics)
    if not shared:
        raise RpxError("metrics is empty. Name at least one, or leave the option out.")
    tasks = {}
    for name, task in protocol.tasks.items():
        own = parse_vector(metrics, [*protocol.metrics, *task.metrics])
        tasks[name] = replace(task, metrics=() if own == shared else own)
    return replace(protocol, metrics=shared, tasks=tasks)


def _with_phases(protocol: Protocol, phases: object) -> Protocol:
    names = values.labels("phases", phases)
    if not names:
        raise RpxError("phases is empty. Name at least two, or leave the option out.")
    targets = {fold(name) for name in (*names, *protocol.ignore_phases)}
    for task in protocol.tasks.values():
        targets.update(map(fold, task.ignore_phases or ()))
    return replace(
        protocol,
        phases=names,
        aliases={alias: to for alias, to in protocol.aliases.items() if fold(to) in targets},
        tasks={
            name: replace(task, phases=None, full_phases=None)
            for name, task in protocol.tasks.items()
        },
    )
