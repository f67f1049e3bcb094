"""What a joined board records: all the inputs, and one protocol that reads more like them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rpx_xr._version import __version__
from rpx_xr.cube.recorded import (
    GROUP_OPTIONS,
    ROW_OPTIONS,
    cell_meaning,
    known_columns,
    protocol_of,
    recorded,
)
from rpx_xr.cube.seeds import seed_labels
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io.combine.orders import SAME_PROTOCOL
from rpx_xr.io.combine.sources import Source
from rpx_xr.io.records.inputs import check_reducers
from rpx_xr.protocol import Protocol
from rpx_xr.provenance import to_json

# The keys of a protocol that add up over the boards. Any other stays only if they all agree on it.
_ADDED_UP = ("aliases", "thresholds", "tasks", *GROUP_OPTIONS, *ROW_OPTIONS)


def without_runs(attributes: Mapping[Any, Any], gone: Collection[Any]) -> dict[Any, Any]:
    """With `inputs` less these (model, task), and less the inputs that held only those."""
    inputs = []
    for entry in recorded(attributes, "inputs", list):
        kept = [run for run in entry["runs"] if (run["model"], run["task"]) not in gone]
        if kept or not entry["runs"]:
            inputs.append(entry | {"runs": kept})
    attributes = {**attributes, "inputs": to_json(inputs)}
    return without_lost_seeds(attributes, lambda model, task, seed: (model, task) in gone)


def without_lost_seeds(
    attributes: Mapping[Any, Any], is_settled: Callable[[str, str, str], bool]
) -> dict[Any, Any]:
    """With `inputs` less its record of each lost (model, task, seed) that passes the test."""
    inputs = recorded(attributes, "inputs", list)
    for entry in inputs:
        lost = entry.pop("lost_seeds", ())
        if left := [s for s in lost if not is_settled(s["model"], s["task"], s["seed"])]:
            entry["lost_seeds"] = left
    return {**attributes, "inputs": to_json(inputs)}


def joint_attributes(
    sources: Sequence[Source], joined: Tasks, has_replaced: bool
) -> dict[Any, Any]:
    """The attributes of `joined`. Of the user's own, those on which no two boards differ stay."""
    given = [source.board.attrs for source in sources]
    attributes = _agreed(given)
    attributes["inputs"] = to_json(inputs := _joint_inputs(given))
    # A seed that one board had lost may have been trained again for another.
    attributes = without_lost_seeds(attributes, partial(_has_seed, joined))
    with_protocols = [source for source in sources if "protocol" in source.board.attrs]
    # A protocol on which they all agree still holds, unless a replaced run took a phase with it.
    if with_protocols and (has_replaced or "protocol" not in attributes):
        base = _joint_protocol(with_protocols)
        attributes["protocol"] = to_json(protocol_of(joined, base).to_dict())
    check_reducers(inputs)
    attributes["read_options"] = to_json(_joint_read_options(given))
    return attributes | {"rpx_xr_version": __version__}


def _has_seed(board: Tasks, model: str, task: str, seed: str) -> bool:
    for cube in (cube for cube in board.cubes if task in cube.indexes["task"]):
        rows = (cube["model"].values == model) & (seed_labels(cube) == seed)
        if cube.sel(task=task).isel(model=rows).notnull().any():
            return True
    return False


def _joint_inputs(given: Sequence[Mapping[Any, Any]]) -> list[dict[str, Any]]:
    """Each input once, though selections of one cube all list it."""
    inputs: dict[str, dict[str, Any]] = {}
    for entry in (entry for attrs in given for entry in recorded(attrs, "inputs", list)):
        # A table in memory has no digest, so its runs have to tell it from others.
        identity = to_json(entry | {"runs": None} if entry["sha256"] else entry)
        runs = inputs.setdefault(identity, entry | {"runs": {}})["runs"]
        runs |= {(run["model"], run["task"]): run for run in entry["runs"]}
    return [entry | {"runs": list(entry["runs"].values())} for entry in inputs.values()]


def _joint_read_options(given: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """Those that the reads share and, if the reads differ, each one's under "combined"."""
    reads: dict[str, Any] = {}
    for options in filter(None, (recorded(attrs, "read_options", dict) for attrs in given)):
        reads |= {to_json(read): read for read in options.get("combined", [options])}
    distinct = list(reads.values())
    return _agreed(distinct) | ({"combined": distinct} if len(distinct) > 1 else {})


def _agreed(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The items for which no mapping has another value."""
    return {
        key: value
        for key, value in _first_values(mappings).items()
        if all(repr(mapping.get(key, value)) == repr(value) for mapping in mappings)
    }


def _first_values(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Every key, with its value in the first mapping that has it."""
    found: dict[Any, Any] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            found.setdefault(key, value)
    return found


def _joint_protocol(sources: Sequence[Source]) -> Protocol:
    """What the protocols share, and how any of them reads rows; a task's rules from its first."""
    protocols = [protocol_of(source.board) for source in sources]
    _check_compatible([source.name for source in sources], protocols)
    contents = [protocol.to_dict() for protocol in protocols]
    names = dict.fromkeys(name for protocol in protocols for name in protocol.name.split(" + "))
    names.pop(Protocol.name, None)
    joint: dict[str, Any] = {}
    for key, first in _first_values(contents).items():
        given = [content[key] for content in contents if key in content]
        if key in _ADDED_UP and isinstance(first, list):
            joint[key] = list(dict.fromkeys(item for items in given for item in items))
        elif key in _ADDED_UP:
            joint[key] = _first_values(given) if isinstance(first, dict) else first
        # Records that were not RPX's alone are so beside RPX's, and then have its baseline.
        elif given == [first] * len(contents) or (key, *names) == ("baseline", "rpx"):
            joint[key] = first
    columns = joint.pop("columns", {})
    base = Protocol.from_dict(joint | {"name": " + ".join(names) or Protocol.name})

    tasks = dict(base.tasks)
    for source, protocol in zip(sources[::-1], protocols[::-1], strict=True):
        for label in map(str, source.board):
            rules = replace(protocol.for_task(label), aliases=base.for_task(label).aliases)
            # The joined cube says which phases there are: one that only a replaced run had is gone.
            tasks[base.task_name(label) or label] = replace(rules, phases=())
    base = replace(base, tasks=tasks)
    return replace(base, columns=known_columns(columns, base))


def _check_compatible(names: Sequence[str], protocols: Sequence[Protocol]) -> None:
    """Refuse two values of a setting that holds for a whole board, and so cannot have both."""
    first: dict[str, tuple[str, Any]] = {}
    for name, protocol in zip(names, protocols, strict=True):
        settings: dict[str, Any] = {"reduce": cell_meaning(protocol)}
        settings |= {f"thresholds.{key}": value for key, value in protocol.thresholds.items()}
        settings |= {f"the group {key!r}": sorted(globs) for key, globs in protocol.groups.items()}
        if protocol.groups or protocol.overall or protocol.weighting != Protocol.weighting:
            settings["weighting"] = protocol.weighting
        for setting, value in settings.items():
            earlier_name, earlier = first.setdefault(setting, (name, value))
            if earlier != value:
                raise RpxError(
                    f"Conflicting protocols: for {setting}, {earlier_name} has {earlier!r} and "
                    f"{name} has {value!r}. {SAME_PROTOCOL}"
                )
