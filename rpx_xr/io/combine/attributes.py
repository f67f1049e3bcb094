"""Merging the provenance of cubes: their input files, protocols and options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rpx_xr._version import __version__
from rpx_xr.cube.tasks import Tasks
from rpx_xr.cube.with_protocol import CELL_OPTIONS, known_columns, protocol_of, recorded
from rpx_xr.errors import RpxError
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import OPTIONS
from rpx_xr.provenance import to_json

SAME_PROTOCOL = "Read them with the same protocol and options."

Run = tuple[str, str]


def merged_attributes(
    boards: Sequence[tuple[str, Tasks]], replaced: Sequence[Collection[Run]], joined: Tasks
) -> dict[Any, Any]:
    """The attributes of `joined`. Of the user's own, those on which no two boards differ stay."""
    each = [board.attrs for _, board in boards]
    attributes = _agreed(each)
    attributes["inputs"] = to_json(_inputs(each, replaced))
    is_stale = "protocol" not in attributes or any(replaced)
    if is_stale and any("protocol" in own for own in each):
        base = _protocol([(name, board) for name, board in boards if "protocol" in board.attrs])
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


def _first_of_each(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for mapping in mappings:
        merged |= {key: value for key, value in mapping.items() if key not in merged}
    return merged


def _inputs(
    attributes: Sequence[Mapping[Any, Any]], replaced: Sequence[Collection[Run]]
) -> list[dict[str, Any]]:
    """Every input once, less the runs that were replaced and the inputs that held only those."""
    merged: dict[str, dict[str, Any]] = {}
    for own, lost in zip(attributes, replaced, strict=True):
        for entry in recorded(own, "inputs", list):
            listed = {(run["model"], run["task"]): run for run in entry["runs"]}
            kept = {key: run for key, run in listed.items() if key not in lost}
            if kept or not listed:
                # A table in memory has no digest, so its runs have to tell it from others.
                identity = to_json(entry | {"runs": None} if entry["sha256"] else entry)
                merged.setdefault(identity, entry | {"runs": {}})["runs"] |= kept
    return [entry | {"runs": list(entry["runs"].values())} for entry in merged.values()]


def _protocol(boards: Sequence[tuple[str, Tasks]]) -> Protocol:
    """What the protocols share, and how any of them reads rows; a task's rules from its first."""
    protocols = [protocol_of(board) for _, board in boards]
    contents = [protocol.to_dict() for protocol in protocols]
    names = dict.fromkeys(name for own in protocols for name in own.name.split(" + "))
    names.pop(Protocol.name, None)
    merged: dict[str, Any] = {}
    for key, first in _first_of_each(contents).items():
        given = [content[key] for content in contents if key in content]
        if key in ("aliases", "thresholds", "tasks") or (
            key in OPTIONS and key not in CELL_OPTIONS
        ):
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
                f"and an earlier cube has {merged['thresholds']}. {SAME_PROTOCOL}"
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
