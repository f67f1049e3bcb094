"""The command's arguments."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, nearest
from rpx_xr.files import as_path
from rpx_xr.protocol.options import OPTIONS, Option

EXAMPLES = """\
examples:
  rpx-xr summarize --synthetic
  rpx-xr means 'results/{model}/{phase}.csv' --column scene=id --maximize acc -o board.nc
  rpx-xr compare board.nc new-model.csv -o board.nc -o report.html
  rpx-xr check nightly.csv --against board.nc --margin 0.02
  rpx-xr plan board.nc --difference 0.02
"""


class Command(NamedTuple):
    purpose: str
    suffixes: tuple[str, ...]
    settings: tuple[str, ...]  # keys of SETTINGS
    layouts: tuple[str, ...] = ()  # The first is printed by default.


_REPORTS = (".nc", ".json", ".csv", ".md", ".tex", ".html")
_RESAMPLING = ("n_resamples", "confidence_level", "by", "reference")
_ANALYSIS = (*_RESAMPLING, "method", "statistic", "min_coverage", "floor", "condition_limit")
COMMANDS = {
    "summarize": Command(
        "each run's robustness (Φ) and quality",
        _REPORTS,
        _ANALYSIS,
        ("scores", "comparison", "means", "tasks"),
    ),
    "means": Command(
        "each phase's mean and its change from the baseline",
        _REPORTS,
        ("confidence_level", "by"),
        ("means", "tasks"),
    ),
    "compare": Command(
        "a leaderboard for each task, with rank intervals",
        _REPORTS,
        _ANALYSIS,
        ("comparison", "scores", "means", "tasks"),
    ),
    "check": Command(
        "whether a model got worse; if so, the exit status is 1",
        (".md", ".json", ".xml", ".csv"),
        ("margin", "require", *_RESAMPLING),
    ),
    "plan": Command(
        "how many more scenes or seeds it takes to find a difference",
        (".md", ".json", ".csv", ".tex"),
        ("difference", "power", "confidence_level", "by", "reference", "statistic"),
    ),
    "sensitivity": Command(
        "what the scores and ranks hang on",
        (".nc", ".json", ".csv", ".md", ".tex"),
        ("statistic", "spread", "windows", "n_samples", "min_coverage"),
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RpxError(f"{message}. See `{self.prog} --help`.")


class _Pairs(argparse.Action):
    """Collects NAME=VALUE words. A word without `=` after them is an input."""

    def __call__(self, parser: Any, options: Any, words: Any, flag: Any = None) -> None:
        first, *rest = words
        pairs = [first, *(word for word in rest if "=" in word)]
        setattr(options, self.dest, [*getattr(options, self.dest, []), *pairs])
        options.inputs = [*options.inputs, *(word for word in rest if "=" not in word)]


class _Requirements(argparse.Action):
    """Collects requirements, apart or joined by commas. Any other word after them is an input."""

    CHOICES = ("no-worse", "all")

    def __call__(self, parser: Any, options: Any, words: Any, flag: Any = None) -> None:
        first, *rest = words
        given = [*first.split(","), *(word for word in rest if word in self.CHOICES)]
        for word in set(given).difference(self.CHOICES):
            parser.error(f"--require takes {' and '.join(self.CHOICES)}, not {word!r}")
        setattr(options, self.dest, [*getattr(options, self.dest, []), *given])
        options.inputs = [*options.inputs, *(word for word in rest if word not in self.CHOICES)]


_WINDOWS = replace(OPTIONS["bounds"], flags=("--windows",))
_NAMES = Option("pairs", "OLD=NEW", flags=("--rename",))
_COUNT, _NUMBER = {"type": int, "metavar": "N"}, {"type": float, "metavar": "NUMBER"}
_METHODS = ("inversion", "percentile", "basic", "bca")
# By the analyses' keywords. A flag that is not given is not passed, so the defaults are theirs.
SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "n_resamples": (_COUNT, "default: 2000"),
    "confidence_level": (_NUMBER, "default: 0.95"),
    "method": ({"type": str.lower, "choices": _METHODS}, "of the intervals (default: inversion)"),
    "by": (
        {"choices": ("scene", "tier", "cluster")},
        "the independent unit (default: clusters if there are any, else scenes)",
    ),
    "statistic": (
        {"metavar": "NAME"},
        "to rank by, such as jedi, phi, phi_rank, mean[acc] or change[acc] (default: j_min, or "
        "without windows the first metric's mean)",
    ),
    "reference": ({"metavar": "MODEL"}, "set each model beside this one alone"),
    "min_coverage": (_NUMBER, "the share of the cells that a ranked model needs (default: 0.9)"),
    "floor": (_NUMBER, "the least desirability in JEDI (default: the protocol's)"),
    "condition_limit": (_NUMBER, "above which metrics are collinear (default: the protocol's)"),
    "margin": (
        {"nargs": "+", "action": _Pairs, "metavar": "[METRIC=]LOSS"},
        "the tolerated loss, in the metric's units; a share for a --log metric (default: 0)",
    ),
    "require": (
        {"nargs": "+", "action": _Requirements, "metavar": "no-worse|all"},
        "no-worse also fails an inconclusive check, and a new model with no counterpart; all also "
        "fails if an old model has no new run",
    ),
    "difference": (
        {"nargs": "+", "action": _Pairs, "metavar": "[METRIC=]SIZE", "required": True},
        "the gap to find, in the statistic's units; a share for a --log metric",
    ),
    "power": (_NUMBER, "the chance of finding it (default: 0.8)"),
    "spread": (_NUMBER, "the share of its window by which each bound varies (default: 0.2)"),
    "windows": (
        {"nargs": "+", "action": _Pairs, "metavar": _WINDOWS.metavar},
        "also show the leaderboard under these windows",
    ),
    "n_samples": (_COUNT, "other protocols (default: 1024)"),
}
_OTHER_FLAGS = {
    "n_resamples": ["--resamples"],
    "n_samples": ["--samples"],
    "windows": ["--window"],
    "difference": ["--margin"],  # so that a check's arguments serve its plan
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments. `reading` and `settings` hold the keywords of the read and the analysis."""
    parser = _Parser(
        prog="rpx-xr",
        description="How good is each model, how much does it lose under other conditions,\n"
        "is the order real, and did a change make it worse?",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        inputs = "NEW... --against OLD..." if name == "check" else "INPUT..."
        usage = f"%(prog)s {inputs} [OPTIONS]"
        subparser = parsers.add_parser(
            name, help=command.purpose, description=command.purpose, usage=usage
        )
        _add_inputs(subparser, name)
        _add_reading(subparser)
        statistics = subparser.add_argument_group("statistics", argument_default=argparse.SUPPRESS)
        for key in command.settings:
            flags = [f"--{key.replace('_', '-')}", *_OTHER_FLAGS.get(key, ())]
            statistics.add_argument(*flags, **SETTINGS[key][0], help=SETTINGS[key][1])
        _add_running(subparser)
        _add_writing(subparser, name)

    options, rest = parser.parse_known_args(argv)
    _take_inputs(parsers.choices[options.command], options, rest)
    given = vars(options)
    options.reading = {
        name: option.from_words(given[name]) for name, option in OPTIONS.items() if name in given
    } | {name: given[name] for name in ("protocol", "replace") if name in given}
    options.settings = {name: given[name] for name in SETTINGS if name in given}
    if "windows" in given:
        options.settings["windows"] = _WINDOWS.from_words(given["windows"])
    for name in given.keys() & {"margin", "difference"}:
        options.settings[name] = _sizes(f"--{name}", given[name])
    # How labels and numbers are shown, as the keywords of the reports.
    options.display = {name: given[name] for name in ("percent", "digits") if name in given}
    if "names" in given:
        options.display["names"] = _NAMES.from_words(given["names"])
    return options


def _sizes(flag: str, words: list[str]) -> float | dict[str, float]:
    """One number for every metric, or one for each."""
    pair = "METRIC=LOSS" if flag == "--margin" else "METRIC=SIZE"
    if len(words) > 1 or "=" in words[0]:
        return Option("pairs", pair, parse=float, flags=(flag,)).from_words(words)
    try:
        return float(words[0])
    except ValueError:
        raise RpxError(
            f"{flag} takes a number, such as 0.02, or {pair}, not {words[0]!r}."
        ) from None


def _take_inputs(
    command: argparse.ArgumentParser, options: argparse.Namespace, words: list[str]
) -> None:
    """Add the words left over, since argparse takes only the first run of positional ones."""
    end = words.index("--") if "--" in words else len(words)
    for word in words[:end]:
        if word.startswith("-") and word != "-":
            flag = word.partition("=")[0]
            hint = nearest(flag, re.findall(r"--[a-z-]+", command.format_help()))
            raise RpxError(f"there is no option {flag}.{hint} See `{command.prog} --help`.")
        if options.outputs and _is_new_file(word, COMMANDS[options.command].suffixes):
            command.error(f"there is no input {word}. If it is an output, give it its own --output")
    options.inputs = [*options.inputs, *words[:end], *words[end + 1 :]]
    if options.synthetic and (options.inputs or "replace" in options):
        command.error("--synthetic takes the place of the inputs; give one or the other")
    if not options.synthetic and not options.inputs:
        command.error("name at least one input, before the options")


def _is_new_file(word: str, suffixes: Sequence[str]) -> bool:
    """Whether it has one of these suffixes, and is neither a file nor a pattern."""
    if Path(word).suffix.lower() not in suffixes or re.search(r"[*?[{]", word):
        return False
    return not os.path.exists(as_path(word))  # noqa: PTH110 (Path's raises in a closed folder)


def _add_inputs(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument_group("inputs").add_argument
    kinds = (
        "files of records, folders, globs, archives, or quoted templates such as "
        "'results/{model}/{phase}.csv'; - is standard input"
    )
    add("inputs", nargs="*", action="extend", default=[], metavar="INPUT", help=kinds)
    add("--input", dest="inputs", nargs="+", action="extend", metavar="INPUT", help="the same")
    if name in ("check", "plan"):
        command.set_defaults(synthetic=False)
        old = "the archive or records to check against; the inputs are read as they were"
        is_needed = name == "check"
        add("--against", nargs="+", action="extend", required=is_needed, metavar="OLD", help=old)
    else:
        add("--synthetic", action="store_true", help="try the command on synthetic records")
        new = "a new run replaces the same run in an archive"
        add("--replace", action="store_true", default=argparse.SUPPRESS, help=new)


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading", argument_default=argparse.SUPPRESS).add_argument
    add("--protocol", metavar="TOML", help="A file with these options and a benchmark's rules.")
    for name, option in OPTIONS.items():
        words: dict[str, Any] = {
            "switch": {"action": "store_const", "const": []},
            "one": {"action": "append"},
            "list": {"action": "extend", "nargs": "+"},
            "pairs": {"action": _Pairs, "nargs": "+"},
        }
        described = option.help.replace("%", "%%")
        add(*option.flags, dest=name, metavar=option.metavar, help=described, **words[option.takes])


def _add_running(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("running")
    seed = "the random generator's state, for any draws (default: 0)"
    group.add_argument("--seed", "--rng", dest="rng", type=int, default=0, metavar="N", help=seed)
    add = group.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="threads to use (default: one a core)")
    add("--scheduler", metavar="ADDRESS", help="a running dask scheduler, as tcp://host:8786")


def _add_writing(command: argparse.ArgumentParser, name: str) -> None:
    command.set_defaults(figures=None, layout=None)
    add = command.add_argument_group("writing").add_argument
    kinds = f"{', '.join(COMMANDS[name].suffixes)}; may be given more than once"
    add("-o", "--output", dest="outputs", action="append", default=[], metavar="FILE", help=kinds)
    add("--overwrite", action="store_true", help="even if other work or cells would be lost")
    if layouts := COMMANDS[name].layouts:
        add("--layout", choices=layouts, help="of the tables; tasks is models × tasks")
    if name not in ("check", "plan"):
        add("--figures", metavar="DIR", help="write the figures into this folder")
        add("--figure-format", choices=("pdf", "png"), default="pdf", help="default: pdf")
    show = command.add_argument_group("showing", argument_default=argparse.SUPPRESS).add_argument
    renamed = "show a model, task, phase or metric under another name"
    show("--rename", dest="names", nargs="+", action=_Pairs, metavar=_NAMES.metavar, help=renamed)
    show("--percent", action="store_true", help="show scores from 0 to 1 as 0 to 100")
    show("--digits", type=int, metavar="N", help="decimal places of estimates and their limits")
