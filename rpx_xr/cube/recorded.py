"""What a board records of the protocol and the options with which it was read."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rpx_xr.cube.schema import DIRECTIONS, RULES, in_order
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec, Protocol, Task
from rpx_xr.protocol.metrics import amend, by_name
from rpx_xr.protocol.options import OPTIONS
from rpx_xr.protocol.overrides import METRIC_OPTIONS, with_options
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES, with_rules
from rpx_xr.protocol.values import fold
from rpx_xr.provenance import to_json

# The options that say what cells mean. The others say how rows became cells.
GROUP_OPTIONS = ("groups", "overall", "weighting")
CELL_OPTIONS = ("metrics", "phases", *METRIC_OPTIONS, "relative_to", "baseline", *GROUP_OPTIONS)
ROW_OPTIONS = tuple(name for name in OPTIONS if name not in CELL_OPTIONS)

_RPX = Protocol.rpx()


def recorded(attributes: Mapping[Any, Any], key: str, kind: type) -> Any:
    """One of the provenance attributes, which a hand-built cube lacks."""
    try:
        value = json.loads(attributes[key]) if key in attributes else kind()
    except (TypeError, ValueError):
        value = None
    if not isinstance(value, kind):
        raise RpxError(
            f"The cube's attribute {key!r} is not the JSON that read records there. "
            "Rename or remove it."
        )
    return value


def recorded_protocol(attributes: Mapping[Any, Any]) -> Protocol:
    """The protocol in a board's attributes. A hand-built board reads records by the defaults."""
    if recorded(attributes, "protocol", dict):
        return Protocol.from_dict(json.loads(attributes["protocol"]))
    return replace(_RPX, name=Protocol.name, thresholds={}, baseline=None)


def open_phases(board: Tasks) -> list[str]:
    """The tasks whose phases nobody declared, so that more records may bring others."""
    content = recorded(board.attrs, "protocol", dict)
    # Where "clean" alone was taken for RPX's three phases, they do not count as inferred.
    is_default = content.get("name") == _RPX.name and "phases" not in content
    return [
        str(task)
        for cube in board.cubes
        for task, inferred in zip(cube["task"].values, cube["phases_inferred"].values, strict=True)
        if inferred or (is_default and _RPX.task_name(str(task)) is None)
    ]


def with_recorded_options(attributes: Mapping[Any, Any], options: Mapping[str, Any]) -> dict:
    """The attributes of a board to which these reading options have since been applied."""
    protocol = with_options(recorded_protocol(attributes), options, inherited=True)
    read_options = recorded(attributes, "read_options", dict) | dict(options)
    changed = {"protocol": to_json(protocol.to_dict()), "read_options": to_json(read_options)}
    return {**attributes, **changed}


def cell_meaning(protocol: Protocol) -> str:
    """What a cell holds. The mean and the last of its rows are both a score; pass@5 is not."""
    reduction = protocol.reduce or "mean"
    return reduction if reduction.startswith("pass") else "scores"


def protocol_of(board: Tasks, base: Protocol | None = None) -> Protocol:
    """The protocol that reads more records like the board's.

    It is the recorded one, or `base`, with each task's rules taken from the coordinates, which
    follow selections and edits.
    """
    base = base or recorded_protocol(board.attrs)
    rules = {}
    for cube in board.cubes:
        tables = {name: variable.values for name, variable in cube.coords.variables.items()}
        tables |= {dim: np.arange(size) for dim, size in cube.sizes.items() if dim not in tables}
        for number, label in enumerate(map(str, tables["task"])):
            rules[label] = _rules(tables, number, base.for_task(label))
    return with_rules(base, rules)


def _rules(tables: Mapping[Any, np.ndarray], task: int, base: Task) -> Task:
    """`base`, with what a cube's coordinates say of the task at this position."""

    def in_use(dim: str) -> dict[str, int]:
        return {str(tables[dim][place]): place for place in in_order(tables[f"{dim}_order"][task])}

    specs = {spec.name: spec for spec in base.metrics}
    metrics = []
    for name, place in in_use("metric").items():
        keys = ("best", "worst", "weight", "log")
        fields = {key: tables[key][task, place].item() for key in keys}
        fields = {key: None if np.isnan(value) else value for key, value in fields.items()}
        has_window = fields["best"] is not None
        fields["theoretical"] = has_window and bool(tables["theoretical"][task, place])
        fields["direction"] = DIRECTIONS.get(tables["direction"][task, place])
        metrics.append(amend(specs.get(name) or MetricSpec(name), fields))
    phases = tuple(in_use("phase"))
    # A phase that a selection has dropped is not wanted from more records either.
    ignored = dict.fromkeys((*(base.ignore_phases or ()), *(base.phases or ())))
    given = {rule: tables[name][task].item() for name, rule in RULES.items()}
    settings: dict[str, Any] = {
        rule: None if value == "" else value for rule, value in given.items()
    }
    return replace(
        base,
        metrics=tuple(metrics),
        phases=phases,
        full_phases=None,
        ignore_phases=tuple(phase for phase in ignored if phase not in phases),
        **settings,
    )


def known_columns(columns: Mapping[str, Any], protocol: Protocol) -> dict[str, Any]:
    """The `columns` of roles, and of the metrics that the protocol still has."""
    metrics = by_name(protocol.declared)
    return {
        key: column
        for key, column in columns.items()
        if key in (*ROLES, *LONG_ROLES) or fold(key) in metrics
    }
