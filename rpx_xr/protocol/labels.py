"""The labels that have a meaning, and which of a task's phases a label stands for."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from rpx_xr.protocol.metrics import by_name
from rpx_xr.protocol.protocol import Protocol
from rpx_xr.protocol.values import fold, whole_number

RPX_PHASES = ("clutter", "interaction", "clean")
RPX_TIERS = ("easy", "medium", "hard")
DEFAULT_LABELS = {"model": "custom", "task": "unspecified"}
# The one phase of records that have no column of phases.
ONLY_PHASE = "all"
# The one scene of records that have a score for each seed or task, and none for single items.
ONLY_SCENE = "all"
# What `simulate` calls a task that is none of RPX's, and its numbered phases.
SYNTHETIC_TASK, SYNTHETIC_PHASE = "synthetic", "phase"

IGNORED = -1
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# difflib's ratio from which two labels look like one: "cleen" has 0.8 with "clean", "clear" too.
_LOOKALIKE = 0.75


def phase_positions(
    labels: Iterable[str], names: Sequence[str], ignored: Iterable[str], aliases: Mapping[str, str]
) -> dict[str, int | None]:
    """Each label's position in `names`, IGNORED, or None if it stands for no phase."""
    folded = list(map(fold, names))
    aliases = {fold(alias): fold(phase) for alias, phase in aliases.items()}
    if [name for name in RPX_PHASES if name in folded] == folded:
        aliases = _rpx_aliases() | aliases
    meanings = dict.fromkeys(map(fold, ignored), IGNORED)
    meanings |= {name: position for position, name in enumerate(folded)}
    meanings = {alias: meanings[to] for alias, to in aliases.items() if to in meanings} | meanings
    # The label 0.10 stands for the phase 0.1, unless two phases spell that number.
    counts = Counter(map(number_in, names))
    numbers = {n: position for position, n in enumerate(map(number_in, names)) if counts[n] == 1}
    numbers.pop(None, None)
    return {label: meanings.get(fold(label), numbers.get(number_in(label))) for label in labels}


def is_from_rpx(phases: Iterable[str], tasks: Iterable[str], columns: Iterable[str]) -> bool:
    """Whether any of these names is one that only RPX uses.

    Many benchmarks have a phase "clean", phases 0, 1 and 2, a task "T1" or a metric "rmse".
    """
    rules = Protocol.rpx()
    runner_tasks = {name for task in rules.tasks.values() for name in task.aliases}
    metrics = by_name(rules.declared).keys() - {"rmse"}
    return not (
        {"clutter", "interaction", "clu", "cln"}.isdisjoint(map(fold, phases))
        and runner_tasks.isdisjoint(map(fold, tasks))
        and metrics.isdisjoint(map(fold, columns))
    )


def infer_phases(
    rows: Mapping[str, int], aliases: Mapping[str, str], may_be_rpx: bool
) -> dict[str, int]:
    """The phases in order, each with its rows, from the rows of each label as they first appear."""
    rpx = _rpx_aliases()
    # RPX's aliases hold only among RPX's phases: in 0, 1, 2, 3 the labels are just numbers.
    users = {fold(alias): to for alias, to in aliases.items() if rpx.get(alias) != to}
    counts: Counter[str] = Counter()
    for label, count in rows.items():
        counts[users.get(fold(label), label)] += count
    is_rpx = may_be_rpx and all(rpx.get(fold(name), fold(name)) in RPX_PHASES for name in counts)
    phases = Counter(dict.fromkeys(RPX_PHASES if is_rpx else (), 0))
    spellings = commonest_spellings(counts)
    first: dict[object, str] = {}
    for name, count in counts.items():
        if is_rpx:
            phases[rpx.get(fold(name), fold(name))] += count
        elif (number := number_in(name)) is not None:
            # 0.1 and 0.10 are one phase, but 07 and 7 are two.
            same = fold(name) if re.match(r"0\d", name) else number
            phases[first.setdefault(same, name)] += count
        else:
            phases[spellings[fold(name)]] += count
    if all(number_in(name) is not None for name in phases):
        return dict(sorted(phases.items(), key=lambda item: float(item[0])))
    return dict(phases)


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each folded label, the spelling that most rows have; of equals, the lower-case one."""
    ranked = sorted(counts, key=lambda label: (counts[label], label))
    return {fold(label): " ".join(label.split()) for label in ranked}


def number_in(label: str) -> float | int | None:
    """The number that a label spells, if it is one."""
    if not _NUMBER.fullmatch(label):
        return None
    whole = whole_number(label)
    return int(whole) if whole.isdecimal() else float(label)


def find_slip(rows: Mapping[str, int]) -> tuple[str, str] | None:
    """A phase that is most likely a slip for another, and that other, given each one's rows."""
    rpx = _rpx_aliases()
    words = {rpx.get(fold(name), fold(name)) for name in rows if number_in(name) is None}
    short = [alias for alias in rpx if alias in map(fold, rows) and alias.isalpha()]
    folded = {fold(name): name for name in rows}
    # blur1 and blur2 are steps of a series, so only labels with the same digits are compared.
    series = defaultdict(list)
    for name in rows:
        series[re.sub(r"\D+", " ", name).strip()].append(name)
    for members in reversed(series.values()):
        for name in reversed(members):
            key, close = fold(name), []
            if (plain := unicodedata.normalize("NFKC", key)) != key and plain in folded:
                return name, folded[plain]
            if key in RPX_PHASES or key in short:
                continue
            if len(words & set(RPX_PHASES)) >= 2:
                if key in rpx:
                    return name, rpx[key]
                if not any(key.startswith(f"{word}{gap}") for word in words for gap in "_- +"):
                    close = difflib.get_close_matches(key, [*RPX_PHASES, *short], 1)
            # Away from RPX's phases, a slip shows by having under a quarter of its twin's rows.
            common = {fold(other): other for other in members if rows[other] >= 4 * rows[name]}
            if close := close or difflib.get_close_matches(key, common, 1, _LOOKALIKE):
                return name, common.get(close[0], close[0])
    return None


@cache
def _rpx_aliases() -> dict[str, str]:
    return dict(Protocol.rpx().aliases)
