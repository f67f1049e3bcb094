"""Merging the provenance of cubes: their input files, protocols and options."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, listing
from rpx_xr.protocol import Protocol
from rpx_xr.provenance import to_json
from rpx_xr.records.combine.parts import Part
from rpx_xr.records.combine.rules import SAME_PROTOCOL

Run = tuple[str, str]


def runs_of(part: Part) -> set[Run]:
    models, tasks = np.nonzero(part.has_cells("model", "task"))
    return set(zip(part.labels["model"][models], part.labels["task"][tasks], strict=True))


def merge_attributes(parts: Sequence[Part], replaced: Sequence[set[Run]]) -> dict[Any, Any]:
    """The result's attributes. Of the user's own, those on which no two cubes differ are kept."""
    attributes = _agreed([part.attrs for part in parts])
    attributes["inputs"] = to_json(_merge_inputs(parts, replaced))
    if protocol := _merge_protocols([part for part in parts if "protocol" in part.attrs]):
        attributes["protocol"] = protocol
    options = [_parsed(part, "read_options", dict) for part in parts]
    attributes["read_options"] = to_json(_merge_options(options))
    return attributes | {"rpx_xr_version": __version__}


def _agreed(mappings: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    first = {key: value for mapping in reversed(mappings) for key, value in mapping.items()}
    return {
        key: value
        for key, value in first.items()
        if all(repr(mapping.get(key, value)) == repr(value) for mapping in mappings)
    }


def _parsed(part: Part, name: str, kind: type) -> Any:
    try:
        value = json.loads(part.attrs[name]) if name in part.attrs else kind()
    except (TypeError, ValueError):
        value = None
    if not isinstance(value, kind):
        raise RpxError(
            f"The attribute {name!r} of {part.name} is not the JSON that read records there. "
            "Rename or remove it."
        )
    return value


def _merge_options(options: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The options that the reads shared. Where they differ, `combined` lists each read's own."""
    reads = [read for option in options if option for read in option.get("combined", [option])]
    distinct = list({to_json(read): read for read in reads}.values())
    return _agreed(distinct) | ({"combined": distinct} if len(distinct) > 1 else {})


def _merge_inputs(parts: Sequence[Part], replaced: Sequence[set[Run]]) -> list[dict[str, Any]]:
    """Every input once, less the runs that were replaced and the inputs that held only those."""
    merged: dict[tuple[str, int], dict[str, Any]] = {}
    supplied: dict[str, set[Run]] = {}
    for number, (part, lost) in enumerate(zip(parts, replaced, strict=True)):
        own = runs_of(part)
        for entry in _parsed(part, "inputs", list):
            listed = {(run["model"], run["task"]): run for run in entry["runs"]}
            kept = {key: run for key, run in listed.items() if key not in lost}
            if listed and not kept:
                continue
            identity, copy = to_json(entry | {"runs": None} if entry["sha256"] else entry), 0
            if not entry["sha256"]:
                # Tables have no digest. Two that look alike and feed one run are two tables.
                earlier = supplied.setdefault(identity, set())
                copy = len(merged) + number if earlier & own else 0
                earlier |= own & kept.keys()
            merged.setdefault((identity, copy), entry | {"runs": {}})["runs"] |= kept
    return [entry | {"runs": list(entry["runs"].values())} for entry in merged.values()]


def _merge_protocols(parts: Sequence[Part]) -> str | None:
    """One protocol that gives every task the rules that it was read with."""
    texts = {part.attrs["protocol"]: part for part in reversed(parts)}
    if len(texts) <= 1:
        return next(iter(texts), None)
    by_text = {
        text: Protocol.from_dict(_parsed(part, "protocol", dict)) for text, part in texts.items()
    }
    protocols = [by_text[part.attrs["protocol"]] for part in parts]
    _check_thresholds(parts, protocols)

    shared = {
        key: value
        for key, value in protocols[0].to_dict().items()
        if key != "tasks" and all(other.to_dict().get(key) == value for other in by_text.values())
    }
    names = dict.fromkeys(name for protocol in protocols for name in protocol.name.split(" + "))
    base = Protocol.from_dict(shared | {"name": " + ".join(names), "aliases": {}})
    tasks = {key: task for protocol in reversed(protocols) for key, task in protocol.tasks.items()}
    tasks = {key: tasks[key] for protocol in protocols for key in protocol.tasks}
    claimed: set[str] = set()
    for key, task in tasks.items():
        tasks[key] = replace(task, aliases=tuple(a for a in task.aliases if a not in claimed))
        claimed.update(task.aliases)
    merged = replace(base, tasks=tasks)

    for label, rules in _task_rules(parts, protocols).items():
        if replace(merged.for_task(label), aliases=()) != rules:
            tasks[label] = replace(rules, aliases=tasks[label].aliases if label in tasks else ())
    aliases = _agreed([dict(protocol.aliases) for protocol in protocols])
    return to_json(replace(base, tasks=tasks, aliases=aliases).to_dict())


def _task_rules(parts: Sequence[Part], protocols: Sequence[Protocol]) -> dict[str, Any]:
    """Each task's rules, from the first cube that has the task. Declared phases must agree."""
    rules: dict[str, Any] = {}
    declared: dict[str, tuple[Part, tuple[str, ...]]] = {}
    for part, protocol in zip(parts, protocols, strict=True):
        for label in part.labels["task"]:
            task = replace(protocol.for_task(label), aliases=())
            first = rules.setdefault(label, task)
            known = {spec.name for spec in first.metrics}
            added = tuple(spec for spec in task.metrics if spec.name not in known)
            rules[label] = replace(
                first, metrics=first.metrics + added, phases=first.phases or task.phases
            )
            if task.phases:
                other, phases = declared.setdefault(label, (part, task.phases))
                if phases != task.phases:
                    raise RpxError(
                        f"Conflicting protocols for task {label!r}: {other.name} has the phases "
                        f"{listing(phases)} and {part.name} has {listing(task.phases)}. "
                        + SAME_PROTOCOL
                    )
    return rules


def _check_thresholds(parts: Sequence[Part], protocols: Sequence[Protocol]) -> None:
    seen: dict[str, tuple[Part, float]] = {}
    for part, protocol in zip(parts, protocols, strict=True):
        for key, value in protocol.thresholds.items():
            other, threshold = seen.setdefault(key, (part, value))
            if threshold != value:
                raise RpxError(
                    f"Conflicting protocols: the threshold for {key!r} is {threshold} in "
                    f"{other.name} and {value} in {part.name}. {SAME_PROTOCOL}"
                )
