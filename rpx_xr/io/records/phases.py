"""A task's phases, and which of them each label in the records stands for."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.records import spelling
from rpx_xr.io.records.grouping import too_many_phases
from rpx_xr.io.records.groups import Groups, Index, first_of_each
from rpx_xr.io.records.limits import MAX_PHASES
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import RPX_PHASES
from rpx_xr.protocol.values import fold, whole_number

IGNORED = -1
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
# difflib's ratio from which two labels look like one: "cleen" has 0.8 with "clean", "clear" too.
_LOOKALIKE = 0.75


class TaskPhases(NamedTuple):
    """The phases in order, and for each of the task's groups its position or IGNORED."""

    names: tuple[str, ...]
    positions: Index


def resolve_phases(groups: Groups, members: Index, protocol: Protocol, task: str) -> TaskPhases:
    labels = groups.labels["phase"]
    firsts = {labels.of(group): group for group in members[first_of_each(labels.codes[members])]}
    rules = protocol.for_task(task)
    aliases = {fold(alias): fold(phase) for alias, phase in protocol.aliases.items()}
    ignored = set(map(fold, rules.ignore_phases or ()))

    names = rules.phases or ()
    if rules.full_phases and not protocol.tasks[protocol.task_name(task) or task].metrics:
        present = {aliases.get(fold(label), fold(label)) for label in firsts}
        if present >= set(map(fold, rules.full_phases)):
            names = rules.full_phases
    if not names:
        wanted = {
            label: group
            for label, group in firsts.items()
            if aliases.get(fold(label), fold(label)) not in ignored
        }
        names = _infer(groups, members, wanted, protocol, task)
    if len(names) > MAX_PHASES:
        raise RpxError(f"Task {task!r} has {len(names):,} phases, above the limit of {MAX_PHASES}.")

    if [name for name in RPX_PHASES if name in map(fold, names)] == list(map(fold, names)):
        aliases = _rpx_aliases() | aliases
    meanings = dict.fromkeys(ignored, IGNORED) | {fold(name): at for at, name in enumerate(names)}
    meanings = {alias: meanings[to] for alias, to in aliases.items() if to in meanings} | meanings
    by_code = np.zeros(len(labels.names), dtype=np.intp)
    for label, group in firsts.items():
        position = meanings.get(fold(label), _same_number(label, names))
        if position is None:
            raise RpxError(
                f"{groups.record(group).place}: the phase {spelling.excerpt(label)} is not one of "
                f"{listing(names)}, the phases of task {task!r}.{nearest(label, names)} Correct "
                f"it, list the phases with {spelling.PHASES}, or add it to the protocol's "
                "aliases or ignore_phases."
                + (_index_hint(len(firsts)) if len(firsts) > MAX_PHASES else "")
            )
        by_code[labels.codes[group]] = position
    return TaskPhases(names, by_code[labels.codes[members]])


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each folded label, the spelling that most rows have; of equals, the lower-case one."""
    ranked = sorted(counts, key=lambda label: (counts[label], label))
    return {fold(label): " ".join(whole_number(label).split()) for label in ranked}


@cache
def _rpx_aliases() -> dict[str, str]:
    return dict(Protocol.rpx().aliases)


def _index_hint(count: int) -> str:
    return (
        f" The column has {count:,} labels, above the limit of {MAX_PHASES} phases: if it is a "
        f"frame index, name the column of phases with {spelling.column('phase')}."
    )


def _number(label: str) -> float | None:
    return float(label) if _NUMBER.fullmatch(label.lower()) else None


def _same_number(label: str, names: Sequence[str]) -> int | None:
    """The position of the one phase that is the same number, as 0.1 is for "0.10"."""
    number = _number(label)
    equal = [at for at, name in enumerate(names) if number is not None and _number(name) == number]
    return equal[0] if len(equal) == 1 else None


def _infer(
    groups: Groups, members: Index, firsts: Mapping[str, int], protocol: Protocol, task: str
) -> tuple[str, ...]:
    """The phases of a task that declares none, from its labels and their first groups."""
    rpx = _rpx_aliases()
    # RPX's aliases hold only among RPX's phases: in 0, 1, 2, 3 the labels are just numbers.
    own = {fold(alias): to for alias, to in protocol.aliases.items() if rpx.get(alias) != to}
    meant = {label: own.get(fold(label), label) for label in firsts}
    if all(rpx.get(fold(name), fold(name)) in RPX_PHASES for name in meant.values()):
        return RPX_PHASES

    labels = groups.labels["phase"]
    rows = np.bincount(labels.codes[members], groups.count[members])
    counts: Counter[str] = Counter()
    for label, group in firsts.items():
        counts[meant[label]] += int(rows[labels.codes[group]])
    spellings = commonest_spellings(counts)
    first = {spellings[fold(meant[label])]: firsts[label] for label in reversed(list(firsts))}
    names = sorted(first, key=first.__getitem__)
    source = groups.sources[groups.source[members[0]]].name
    if len(names) > MAX_PHASES:
        raise too_many_phases(source, f"{len(names):,}")
    if len(names) < 2:
        raise RpxError(
            f"{source}: task {task!r} has only the phase {names[0]!r}, and Φ compares at least "
            f"two. Read the other phases' records with it, or list all with {spelling.PHASES}."
        )

    totals: Counter[str] = Counter()
    for name, count in counts.items():
        totals[spellings[fold(name)]] += count
    for name in reversed(names):
        if original := _mistyped(name, totals):
            raise RpxError(
                f"{groups.record(first[name]).place}: the phase {name!r} of task {task!r} looks "
                f"mistyped. Did you mean {original!r}? Correct it, or if it is a phase of its "
                f"own, list all the phases with {spelling.PHASES}."
            )
    if all(_number(name) is not None for name in names):
        names.sort(key=float)
    return tuple(names)


def _mistyped(name: str, rows: Mapping[str, int]) -> str | None:
    """The phase that `name` is most likely a slip for, given each label's number of rows."""
    rpx, key = _rpx_aliases(), fold(name)
    others = [other for other in rows if other != name]
    if (number := _number(name)) is not None:
        if twin := next((other for other in others if _number(other) == number), None):
            return twin
    elif key in RPX_PHASES or key in rpx:
        return None

    words = {rpx.get(fold(other), fold(other)) for other in others if _number(other) is None}
    if len(words & set(RPX_PHASES)) >= 2:
        if key in rpx:
            return rpx[key]
        short = [alias for alias in rpx if alias in map(fold, others) and alias.isalpha()]
        close = difflib.get_close_matches(key, RPX_PHASES, n=1, cutoff=0.6)
        close = close or difflib.get_close_matches(key, short, n=1, cutoff=0.6)
        if close and not any(key.startswith(f"{word}{gap}") for word in words for gap in "_- +"):
            return close[0]

    # Elsewhere a slip shows by being rare. Labels that differ in their digits are a series.
    common = [
        other
        for other in others
        if rows[other] >= 4 * rows[name] and re.findall(r"\d", other) == re.findall(r"\d", name)
    ]
    by_key = {fold(other): other for other in common}
    close = difflib.get_close_matches(key, by_key, n=1, cutoff=_LOOKALIKE)
    return by_key[close[0]] if close else None
