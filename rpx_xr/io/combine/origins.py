"""Merging the provenance of cubes: their input files, protocols and options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError
from rpx_xr.io.combine.orders import SAME_PROTOCOL
from rpx_xr.io.combine.parts import RULE_DIMS, Part
from rpx_xr.protocol import MetricSpec, Protocol, Task
from rpx_xr.protocol.protocol import with_rules
from rpx_xr.protocol.vector import amend
from rpx_xr.provenance import to_json

Run = tuple[str, str]


def runs_of(part: Part) -> set[Run]:
    models, tasks = np.nonzero(part.has_cells("model", "task"))
    return set(zip(part.labels["model"][models], part.labels["task"][tasks], strict=True))


def merge_attributes(replaced: Mapping[Part, set[Run]], cube: xr.DataArray) -> dict[Any, Any]:
    """The attributes of `cube`. Of the user's own, those on which no two parts differ are kept."""
    parts = list(replaced)
    attributes = _agreed([part.attrs for part in parts])
    attributes["inputs"] = to_json(_merge_inputs(replaced))
    if "protocol" not in attributes and any("protocol" in part.attrs for part in parts):
        attributes["protocol"] = to_json(protocol_of(cube, _merge_protocols(parts)).to_dict())
    options = [part.recorded("read_options", dict) for part in parts]
    reads = {to_json(read): read for own in options if own for read in own.get("combined", [own])}
    distinct = list(reads.values())
    each = {"combined": distinct} if len(distinct) > 1 else {}
    attributes["read_options"] = to_json(_agreed(distinct) | each)
    return attributes | {"rpx_xr_version": __version__}


def protocol_of(cube: xr.DataArray, recorded: Protocol) -> Protocol:
    """The protocol that reads more records like a combined cube's.

    It is `recorded`, with each task's rules taken from the coordinates, which follow selections.
    """
    tables = {name: cube[name].values for name in (*RULE_DIMS, "phase", "metric")}
    rules = {
        label: _task_rules(tables, number, recorded.for_task(label))
        for number, label in enumerate(cube["task"].values.tolist())
    }
    return with_rules(recorded, rules)


def _task_rules(tables: Mapping[str, np.ndarray], task: int, recorded: Task) -> Task:
    def in_use(dim: str) -> dict[str, int]:
        order = tables[f"{dim}_order"][task]
        return {str(tables[dim][at]): at for at in np.argsort(order) if not np.isnan(order[at])}

    specs = {spec.name: spec for spec in recorded.metrics}
    vector = []
    for name, at in in_use("metric").items():
        rules = {key: tables[key][task, at].item() for key in ("best", "worst", "weight")}
        rules = {key: None if np.isnan(value) else value for key, value in rules.items()}
        rules["theoretical"] = rules["best"] is not None and bool(tables["theoretical"][task, at])
        vector.append(amend(specs.get(name, MetricSpec(name, best=None, worst=None)), rules))
    phases = tuple(in_use("phase"))
    ignored = dict.fromkeys((*(recorded.ignore_phases or ()), *(recorded.phases or ())))
    return replace(
        recorded,
        metrics=tuple(vector),
        phases=phases,
        full_phases=None,
        ignore_phases=tuple(phase for phase in ignored if phase not in phases),
        floor=tables["jedi_floor"][task].item(),
        condition_warning=tables["condition_warning"][task].item(),
        condition_limit=tables["condition_limit"][task].item(),
    )


def _agreed(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    first = _first_of_each(mappings)
    return {
        key: value
        for key, value in first.items()
        if all(repr(mapping.get(key, value)) == repr(value) for mapping in mappings)
    }


def _first_of_each(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for mapping in mappings:
        merged |= {key: value for key, value in mapping.items() if key not in merged}
    return merged


def _merge_inputs(replaced: Mapping[Part, set[Run]]) -> list[dict[str, Any]]:
    """Every input once, less the runs that were replaced and the inputs that held only those."""
    merged: dict[str, dict[str, Any]] = {}
    for part, lost in replaced.items():
        for entry in part.recorded("inputs", list):
            listed = {(run["model"], run["task"]): run for run in entry["runs"]}
            kept = {key: run for key, run in listed.items() if key not in lost}
            if kept or not listed:
                # A table in memory has no digest, so its runs have to tell it from others.
                identity = to_json(entry | {"runs": None} if entry["sha256"] else entry)
                merged.setdefault(identity, entry | {"runs": {}})["runs"] |= kept
    return [entry | {"runs": list(entry["runs"].values())} for entry in merged.values()]


def _merge_protocols(parts: list[Part]) -> Protocol:
    """What the protocols share, with each task's rules from the first cube that has the task."""
    contents = {part: part.recorded("protocol", dict) for part in parts if "protocol" in part.attrs}
    first, *others = contents.values()
    shared = {key: v for key, v in first.items() if all(own.get(key) == v for own in others)}
    for key in ("aliases", "columns", "thresholds"):
        shared[key] = _first_of_each([content.get(key, {}) for content in contents.values()])
    for part, content in contents.items():
        if not content.get("thresholds", {}).items() <= shared["thresholds"].items():
            raise RpxError(
                f"Conflicting protocols: {part.name} has the thresholds {content['thresholds']}, "
                f"and an earlier cube has {shared['thresholds']}. {SAME_PROTOCOL}"
            )
    names = (name for content in contents.values() for name in content["name"].split(" + "))
    shared["name"] = " + ".join(dict.fromkeys(names))

    protocols = {part: Protocol.from_dict(content) for part, content in contents.items()}
    merged = Protocol.from_dict(shared | {"tasks": first.get("tasks", {})})
    tasks = dict(merged.tasks)
    for part, protocol in reversed(protocols.items()):
        for label in part.labels["task"]:
            name = merged.task_name(label) or label
            aliases = merged.for_task(label).aliases
            tasks[name] = replace(protocol.for_task(label), aliases=aliases)
    return replace(merged, tasks=tasks)
