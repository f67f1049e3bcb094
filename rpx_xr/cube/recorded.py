"""What a board records of its protocol and its inputs, and what boards that are joined record."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from rpx_xr._version import __version__
from rpx_xr.cube.schema import DIRECTIONS, RULES, in_order
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.protocol import MetricSpec, Protocol, Task
from rpx_xr.protocol.metrics import amend, by_name
from rpx_xr.protocol.options import OPTIONS
from rpx_xr.protocol.overrides import METRIC_OPTIONS
from rpx_xr.protocol.protocol import LONG_ROLES, ROLES, with_rules
from rpx_xr.protocol.values import fold
from rpx_xr.provenance import to_json

# The options that say what cells mean. The others say how rows became cells.
CELL_OPTIONS = ("metrics", "phases", *METRIC_OPTIONS, "relative_to", "baseline")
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
    if recorded(attributes, "protocol", dict):
        return _parsed(attributes["protocol"])
    return replace(_RPX, name=Protocol.name, thresholds={}, baseline=None)


@lru_cache(maxsize=4)
def _parsed(text: str) -> Protocol:
    return Protocol.from_dict(json.loads(text))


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


def protocol_of(board: Tasks, base: Protocol | None = None) -> Protocol:
    """The protocol that reads more records like the board's.

    It is the recorded one, or `base`, with each task's rules taken from the coordinates, which
    follow selections and edits.
    """
    base = base or recorded_protocol(board.attrs)
    rules = {}
    for part in board.cubes:
        tables = {name: variable.values for name, variable in part.coords.variables.items()}
        tables |= {dim: np.arange(size) for dim, size in part.sizes.items() if dim not in tables}
        for number, label in enumerate(map(str, tables["task"])):
            rules[label] = _rules(tables, number, base.for_task(label))
    return with_rules(base, rules)


def _rules(tables: Mapping[Any, np.ndarray], task: int, base: Task) -> Task:
    def in_use(dim: str) -> dict[str, int]:
        return {str(tables[dim][at]): at for at in in_order(tables[f"{dim}_order"][task])}

    specs = {spec.name: spec for spec in base.metrics}
    vector = []
    for name, at in in_use("metric").items():
        own = {key: tables[key][task, at].item() for key in ("best", "worst", "weight", "log")}
        own = {key: None if np.isnan(value) else value for key, value in own.items()}
        own["theoretical"] = own["best"] is not None and bool(tables["theoretical"][task, at])
        own["direction"] = DIRECTIONS.get(tables["direction"][task, at])
        vector.append(amend(specs.get(name) or MetricSpec(name), own))
    phases = tuple(in_use("phase"))
    # A phase that a selection has dropped is not wanted from more records either.
    ignored = dict.fromkeys((*(base.ignore_phases or ()), *(base.phases or ())))
    given = {rule: tables[name][task].item() for name, rule in RULES.items()}
    settings: dict[str, Any] = {rule: None if v == "" else v for rule, v in given.items()}
    return replace(
        base,
        metrics=tuple(vector),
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


def without_runs(attributes: Mapping[Any, Any], gone: Collection[Any]) -> dict[Any, Any]:
    """With `inputs` less these (model, task), and less the inputs that held only those."""
    inputs = []
    for entry in recorded(attributes, "inputs", list):
        kept = [run for run in entry["runs"] if (run["model"], run["task"]) not in gone]
        if kept or not entry["runs"]:
            inputs.append(entry | {"runs": kept})
    return {**attributes, "inputs": to_json(inputs)}


def joint_attributes(
    boards: Sequence[tuple[str, Tasks]], joined: Tasks, has_replaced: bool
) -> dict[Any, Any]:
    """The attributes of `joined`. Of the user's own, those on which no two boards differ stay."""
    each = [board.attrs for _, board in boards]
    attributes = _agreed(each)
    inputs: dict[str, dict[str, Any]] = {}
    for entry in (entry for own in each for entry in recorded(own, "inputs", list)):
        # A table in memory has no digest, so its runs have to tell it from others.
        identity = to_json(entry | {"runs": None} if entry["sha256"] else entry)
        runs = inputs.setdefault(identity, entry | {"runs": {}})["runs"]
        runs |= {(run["model"], run["task"]): run for run in entry["runs"]}
    attributes["inputs"] = to_json([e | {"runs": [*e["runs"].values()]} for e in inputs.values()])
    with_protocols = [(name, board) for name, board in boards if "protocol" in board.attrs]
    if with_protocols and (has_replaced or "protocol" not in attributes):
        base = _joint_protocol(with_protocols)
        attributes["protocol"] = to_json(protocol_of(joined, base).to_dict())
    options = [recorded(own, "read_options", dict) for own in each]
    reads = {to_json(read): read for own in options if own for read in own.get("combined", [own])}
    distinct = list(reads.values())
    several = {"combined": distinct} if len(distinct) > 1 else {}
    attributes["read_options"] = to_json(_agreed(distinct) | several)
    return attributes | {"rpx_xr_version": __version__}


def _agreed(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in _first_of_each(mappings).items()
        if all(repr(mapping.get(key, value)) == repr(value) for mapping in mappings)
    }


def _first_of_each(mappings: Sequence[Mapping[Any, Any]]) -> Mapping[Any, Any]:
    return reduce(lambda earlier, later: {**earlier, **later, **earlier}, mappings, {})


def _joint_protocol(boards: Sequence[tuple[str, Tasks]]) -> Protocol:
    """What the protocols share, and how any of them reads rows; a task's rules from its first."""
    protocols = [protocol_of(board) for _, board in boards]
    contents = [protocol.to_dict() for protocol in protocols]
    names = dict.fromkeys(name for own in protocols for name in own.name.split(" + "))
    names.pop(Protocol.name, None)
    merged: dict[str, Any] = {}
    for key, first in _first_of_each(contents).items():
        given = [content[key] for content in contents if key in content]
        if key in ("aliases", "thresholds", "tasks", *ROW_OPTIONS):
            if isinstance(first, list):
                first = list(dict.fromkeys(item for own in given for item in own))
            merged[key] = _first_of_each(given) if isinstance(first, dict) else first
        # Records that were not RPX's alone are so beside RPX's, and then have its baseline.
        elif given == [first] * len(contents) or (key, *names) == ("baseline", "rpx"):
            merged[key] = first
    for (name, _), protocol in zip(boards, protocols, strict=True):
        if not protocol.thresholds.items() <= merged.get("thresholds", {}).items():
            raise RpxError(
                f"Conflicting protocols: {name} has the thresholds {dict(protocol.thresholds)}, "
                f"and an earlier cube has {merged['thresholds']}. Read them with the same protocol."
            )
    columns = merged.pop("columns", {})
    base = Protocol.from_dict(merged | {"name": " + ".join(names) or Protocol.name})

    tasks = dict(base.tasks)
    for (_, board), protocol in zip(boards[::-1], protocols[::-1], strict=True):
        for label in map(str, board):
            own = replace(protocol.for_task(label), aliases=base.for_task(label).aliases)
            # The joined cube says which phases there are: one that only a replaced run had is gone.
            tasks[base.task_name(label) or label] = replace(own, phases=())
    base = replace(base, tasks=tasks)
    return replace(base, columns=known_columns(columns, base))
