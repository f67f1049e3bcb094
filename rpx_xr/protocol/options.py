"""The options of reading, each declared once.

A field of `ReadOptions` is a keyword of the functions that read, a flag of the command and a key of
a protocol file. A cube records it with its protocol, from which later records inherit it.
"""

import functools
import inspect
import json
import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from rpx_xr.errors import RpxError, check_choice, listing, nearest
from rpx_xr.protocol.groups import WEIGHTINGS
from rpx_xr.protocol.metrics import MetricSpec, parse_vector
from rpx_xr.protocol.values import FrozenDict, entries, items, label, labels, number, switch, table

DOUBTS = ("totals", "impossible", "unit", "spelling", "multiline", "decimal")
MISSING = ("raise", "drop", "worst")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Option:
    """How an option is typed, checked and described.

    The flag `takes` no word ("switch"), "one", a "list", or "pairs" of the form NAME=VALUE, whose
    VALUE `parse` reads. `check` takes the option's name and a value, and returns the value as a
    protocol holds it.
    """

    takes: Literal["switch", "one", "list", "pairs"]
    metavar: str = "NAME"
    check: Callable[[str, Any], Any] = labels
    parse: Callable[[str], Any] = str
    flags: tuple[str, ...] = ()
    help: str = ""

    def means(self, help: str, default: Any = None) -> Any:
        """The field that declares it."""
        empty = {"switch": False, "one": default, "list": (), "pairs": FrozenDict()}[self.takes]
        return field(default=empty, metadata={"option": replace(self, help=help)})

    def from_words(self, words: Sequence[str]) -> Any:
        """The keyword's value, from the words after every use of the flag."""
        if self.takes != "pairs":
            return {"switch": True, "one": words and words[-1], "list": list(words)}[self.takes]
        pairs = {}
        for word in words:
            # Numbers hold no "=", so before them the name may.
            is_numeric = self.parse in (_ends, float)
            name, sign, text = word.rpartition("=") if is_numeric else word.partition("=")
            if name in pairs:
                raise RpxError(f"{self.flags[0]} names {name!r} twice.")
            try:
                if not sign:
                    raise ValueError(word)
                pairs[name] = self.parse(text)
            except ValueError:
                raise RpxError(f"{self.flags[0]} takes {self.metavar}, not {word!r}.") from None
        return pairs


def _commas(text: str) -> list[str]:
    """The items of a list. A template is one item, and a backslash keeps a comma in its item."""
    pieces = [text] if "{" in text else re.split(r"(?<!\\),", text)
    return [piece.replace("\\,", ",") for piece in pieces]


def _ends(text: str) -> tuple[float, float]:
    best, worst = text.split(":")
    return float(best), float(worst)


def _table(check: Callable[[str, Any], Any]) -> Callable[[str, Any], FrozenDict]:
    return lambda key, given: FrozenDict(
        (label(f"each key of {key}", name), check(f"{key}[{name!r}]", entry))
        for name, entry in table(key, given).items()
    )


def _window(key: str, ends: Any) -> tuple[float | None, float | None]:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise RpxError(f"{key} must be a pair (best, worst), not {ends!r}.")
    spec = MetricSpec(key, best=number(f"The best of {key}", ends[0]), worst=ends[1])
    return spec.best, spec.worst


def _alternatives(key: str, given: Any) -> str | tuple[str, ...]:
    names = labels(key, given)
    if not names:
        raise RpxError(f"{key} must name a column.")
    return names[0] if len(names) == 1 else names


def _template(key: str, given: Any) -> str:
    if not isinstance(given, str) or "{" not in given:
        raise RpxError(f"{key} must be a template with fields, such as {{phase}}, not {given!r}.")
    return given


def _doubts(key: str, given: Any) -> tuple[str, ...]:
    for name in (names := items(key, given)):
        check_choice(key, name, DOUBTS)
    return tuple(names)


def _one_of(choices: Sequence[str]) -> Callable[[str, Any], str]:
    def check(key: str, given: Any) -> str:
        check_choice(key, given, choices)
        return given

    return check


def _globs(key: str, given: Any) -> tuple[str, ...]:
    if not (patterns := labels(key, given)):
        raise RpxError(f"{key} must name at least one task or glob.")
    return patterns


def _scores_of_words(key: str, given: Any) -> FrozenDict:
    scores = _table(number)(key, given)
    # Words are matched in any letter case, so one of `a` and `A` would get the other's score.
    first: dict[str, str] = {}
    for word, score in scores.items():
        if scores[twin := first.setdefault(word.lower(), word)] != score:
            raise RpxError(
                f"{key} gives {twin!r} and {word!r} different scores, but letter case does not "
                "count. Rename one of them in the records."
            )
    return scores


def _reduction(key: str, given: Any) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"mean|last|pass[@^][1-9][0-9]*", given):
        raise RpxError(
            f"{key} must be mean, last, pass@K or pass^K, where K is a number of attempts such as "
            f"5, not {given!r}."
        )
    return given


def _json_path(key: str, given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise RpxError(f"{key} must be a path such as results/{{scene}}, not {given!r}.")
    return given


_GROUPS = Option("pairs", "NAME=GLOB,...", _table(_globs), _commas, ("--group", "--groups"))
_METRICS = Option("list", "METRIC")
_VECTOR = Option("list", check=lambda key, given: parse_vector(given))
_FILTER = Option("pairs", "COLUMN=VALUE,...", _table(entries), _commas)
_COLUMNS = Option("pairs", "ROLE=NAME", _table(_alternatives), _commas, ("--column", "--columns"))
_WINDOWS = Option("pairs", "METRIC=BEST:WORST", _table(_window), _ends)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The part of a `Protocol` that a caller can override."""

    metrics: tuple[MetricSpec, ...] = _VECTOR.means(
        "The metrics of every task. By default, the protocol's for each task, else the columns "
        "that another option names or the catalogue knows."
    )
    phases: tuple[str, ...] = Option("list").means(
        "The phases of every task, in order. By default, the protocol's."
    )
    columns: Mapping[str, str | tuple[str, ...]] = _COLUMNS.means(
        "The column of the scene, phase, model, task, seed, tier, cluster or a metric, or the "
        "metric and value of a long table. Of several, the first that a file or task has counts. "
        "doc.id is a nested field, and {corruption}/{severity} joins two columns."
    )
    records: str | None = Option("one", "PATH", _json_path).means(
        "Where the rows of a JSON file are, such as {model}/{scene}. Each step is a key, * or a "
        "field that takes each key and becomes a column."
    )
    split: Mapping[str, str] = Option("pairs", "COLUMN=TEMPLATE", _table(_template)).means(
        "New columns from the parts of one, by a template such as {scene}/{phase}."
    )
    wide: str | None = Option("one", "TEMPLATE", _template).means(
        "A template for the columns whose names hold labels, such as {metric}_{phase}."
    )
    where: Mapping[str, tuple[str, ...]] = _FILTER.means(
        "Keep only the rows with one of these values in each of these columns."
    )
    exclude: Mapping[str, tuple[str, ...]] = _FILTER.means(
        "Leave out the rows with one of these values in any of these columns."
    )
    last: tuple[str, ...] = Option("list", "COLUMN").means(
        "Of each cell's rows, keep those with the greatest value of this column, such as a step."
    )
    average: tuple[str, ...] = Option("list", "COLUMN").means(
        "Columns in which the repeats of a cell differ, such as a camera. They are averaged."
    )
    reduce: str | None = Option("one", "mean|last|pass@K|pass^K", _reduction).means(
        "What a cell's repeats become: their mean (the default), the last one, or the chance that "
        "any (pass@K) or all (pass^K) of K attempts are right."
    )
    values: Mapping[str, float] = Option("pairs", "WORD=NUMBER", _scores_of_words, float).means(
        "Scores that are written as words, such as C=1 I=0."
    )
    na: tuple[str, ...] = Option("list", "VALUE", entries).means(
        "Values of a metric that mark a failure, such as -1. They count as missing."
    )
    missing: str = Option("one", "|".join(MISSING), _one_of(MISSING)).means(
        "What becomes of an empty or non-finite value: raise an error (the default), drop the "
        "value, or score it as its metric's worst bound. Each is counted.",
        default="raise",
    )
    bounds: Mapping[str, tuple[float, float]] = _WINDOWS.means(
        "A metric's best and worst value: its window for JEDI."
    )
    maximize: tuple[str, ...] = _METRICS.means("Metrics for which higher is better.")
    minimize: tuple[str, ...] = _METRICS.means("Metrics for which lower is better.")
    log: tuple[str, ...] = _METRICS.means(
        "Positive metrics to compare by ratios and geometric means."
    )
    relative_to: str | None = Option("one", "MODEL", label).means(
        "A model by whose value each cell is divided."
    )
    baseline: str | None = Option("one", "PHASE", label).means(
        "The phase from which changes are measured. By default, clean if there is one."
    )
    groups: Mapping[str, tuple[str, ...]] = _GROUPS.means(
        "Named means over the tasks that match these globs, such as mmlu_*."
    )
    overall: bool = Option("switch", check=switch).means("Add the group overall, of every task.")
    weighting: str = Option("one", "|".join(WEIGHTINGS), _one_of(WEIGHTINGS)).means(
        "How a group weighs its tasks: each task alike (the default), or each cell alike.",
        default="task",
    )
    accept: tuple[str, ...] = Option("list", "DOUBT", _doubts).means(
        f"Doubts about the records that are unfounded: {', '.join(DOUBTS)}."
    )
    shards: bool = Option("switch", check=switch).means(
        "The files are parts of the same runs, so several may hold rows of one cell."
    )


DEFAULTS: dict[str, Any] = {entry.name: entry.default for entry in fields(ReadOptions)}
OPTIONS: dict[str, Option] = {
    entry.name: replace(option, flags=option.flags or (f"--{entry.name.replace('_', '-')}",))
    for entry in fields(ReadOptions)
    for option in entry.metadata.values()
}


def spelled(name: str, value: Any = None) -> str:
    """An option for a message, as both Python and the command take it."""
    blank = {"pairs": "{...}", "list": "[...]"}.get(OPTIONS[name].takes, "...")
    literal = repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
    return f"{name}={blank if value is None else literal} / {flag_words(name, value)}"


def flag_words(name: str, value: Any = None) -> str:
    """An option as it is typed in a shell."""
    option = OPTIONS[name]
    if value is None or option.takes == "switch":
        return option.flags[0]
    if option.takes == "pairs":
        mark = ":" if option.parse is _ends else ","
        words = [
            f"{key}=" + mark.join(_escaped(item) for item in entries(name, entry))
            for key, entry in value.items()
        ]
    else:
        words = list(entries(name, value))
    if any(word.startswith("-") for word in words):
        return " ".join(f"{option.flags[0]}={quoted(word)}" for word in words)
    return " ".join([option.flags[0], *map(quoted, words)])


def quoted(word: str) -> str:
    """A word of a command. Windows knows only double quotes, and other shells take them too."""
    if re.fullmatch(r"[\w+=:,./-][\w+=:,./@-]*", word):
        return word
    if not re.search(r'["$`!]|\\(\\|$)', word):
        return f'"{word}"'
    # No quoting of these characters suits every shell.
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)


def _escaped(item: str) -> str:
    return item if "{" in item else item.replace(",", "\\,")


def takes_read_options(function: Callable[..., Result]) -> Callable[..., Result]:
    """Spell out a function's `**options` in its signature and at `{options}` in its docstring.

    The function gets only the options that were given and are not None.
    """
    declared = inspect.signature(function)
    parameters = [
        entry for entry in declared.parameters.values() if entry.kind != entry.VAR_KEYWORD
    ]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default or None)
        for name, default in DEFAULTS.items()
    ]
    signature = declared.replace(parameters=parameters)

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Result:
        if name := min(keywords.keys() - signature.parameters.keys(), default=None):
            raise TypeError(
                f"{function.__name__}() got an unexpected keyword argument {name!r}."
                f"{nearest(name, signature.parameters)} It takes "
                f"{listing(signature.parameters, limit=40)}."
            )
        given = {k: value for k, value in keywords.items() if value is not None or k not in OPTIONS}
        return function(*arguments, **given)

    described = (
        f"{name}\n{textwrap.indent(textwrap.fill(option.help, 88), '    ')}"
        for name, option in OPTIONS.items()
    )
    checked.__signature__ = signature  # type: ignore[attr-defined]
    checked.__doc__ = (inspect.getdoc(function) or "").replace("{options}", "\n".join(described))
    return checked
