"""The command's arguments. Nothing heavy is imported here, so `--help` is instant."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from rpx_xr._version import __version__
from rpx_xr.errors import RpxError, nearest
from rpx_xr.files import as_path

EXAMPLES = """\
examples:
  rpx-xr summarize runs/*.jsonl --output report.html
  rpx-xr summarize records.csv --protocol protocol.toml --output board.nc
  rpx-xr compare board.nc new-model.csv --output board.nc
  rpx-xr sensitivity board.nc
"""
REPORTS = (".nc", ".json", ".csv", ".md", ".tex", ".html")
FORMATS = {"summarize": REPORTS, "compare": REPORTS, "sensitivity": (".nc", ".json", ".csv")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RpxError(f"{message}. See `{self.prog} --help`.")


class _Assignments(argparse.Action):
    """Collects NAME=VALUE words into a dict. A word without `=` after them is an input."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        options: argparse.Namespace,
        words: Any,
        flag: Any = None,
    ) -> None:
        found = dict(getattr(options, self.dest, None) or {})
        for place, word in enumerate(words):
            if place and "=" not in word:
                options.inputs = [*options.inputs, word]
                continue
            try:
                name, value = self.split(word)
            except ValueError:
                parser.error(f"{flag} takes {self.metavar}, not {word!r}")
            if name in found:
                parser.error(f"{flag} names {name!r} twice")
            found[name] = value
        setattr(options, self.dest, found)

    def split(self, word: str) -> tuple[str, Any]:
        name, value = word.split("=", 1)
        return name, value


class _Windows(_Assignments):
    def split(self, word: str) -> tuple[str, Any]:
        name, window = word.rsplit("=", 1)
        best, worst = window.split(":")
        return name, (float(best), float(worst))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="rpx-xr",
        description="Each model's robustness to the phase (Φ) and quality (JEDI), with error bars.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in {
        "summarize": "Φ, paired Φ and j_min for each run, with intervals",
        "compare": "a leaderboard for each task, with rank intervals",
        "sensitivity": "what the scores and ranks hang on",
    }.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        _add_reading(command)
        if name == "sensitivity":
            _add_sensitivity(command)
        else:
            _add_statistics(command)
        _add_running(command)
        _add_writing(command, FORMATS[name])

    options, rest = parser.parse_known_args(argv)
    _take_inputs(commands.choices[options.command], options, rest)
    return options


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
        if options.outputs and _is_new_file(word, FORMATS[options.command]):
            command.error(f"there is no input {word}. If it is an output, give it its own --output")
    options.inputs = [*options.inputs, *words[:end], *words[end + 1 :]]
    if not options.inputs:
        command.error("name at least one input, before the options")


def _is_new_file(word: str, suffixes: Sequence[str]) -> bool:
    """Whether it has one of these suffixes, and is neither a file nor a glob."""
    if Path(word).suffix.lower() not in suffixes or re.search(r"[*?[]", word):
        return False
    return not os.path.exists(as_path(word))  # noqa: PTH110 (Path's raises in a closed folder)


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading").add_argument
    files = "records files, folders, globs or archives; - is standard input"
    add("inputs", nargs="*", action="extend", default=[], metavar="INPUT", help=files)
    add("--input", dest="inputs", nargs="+", action="extend", metavar="INPUT", help="the same")
    add("--protocol", metavar="TOML", help="phases, metrics and windows (default: RPX's)")
    add("--metrics", nargs="+", action="extend", metavar="NAME", help="the metric columns to use")
    add("--phases", nargs="+", action="extend", metavar="NAME", help="the phases, in order")
    add(
        "--column",
        "--columns",
        dest="columns",
        nargs="+",
        action=_Assignments,
        metavar="ROLE=NAME",
        help="the column of the scene, phase, model, task, tier or cluster, as scene=dataset",
    )
    add(
        "--bounds",
        nargs="+",
        action=_Windows,
        metavar="METRIC=BEST:WORST",
        help="a metric's window for JEDI, as smape=0:200",
    )
    add(
        "--missing",
        choices=("raise", "drop"),
        default="raise",
        help="stop at an empty or non-finite value (default), or drop and count its row",
    )
    add("--shards", action="store_true", help="the files are parts of the same runs")
    add("--replace", action="store_true", help="a new run replaces the same run in an archive")


def _add_statistics(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("statistics", argument_default=argparse.SUPPRESS).add_argument
    add("--n-resamples", "--resamples", type=int, metavar="N", help="default: 2000")
    add("--confidence-level", type=float, metavar="LEVEL", help="default: 0.95")
    add(
        "--method",
        type=str.lower,
        choices=("inversion", "percentile", "basic", "bca"),
        help="of the intervals (default: inversion)",
    )
    add(
        "--by",
        choices=("scene", "tier", "cluster"),
        help="what to resample (default: clusters if there are any, else scenes)",
    )
    add("--statistic", metavar="NAME", help="to rank by: j_min (default), jedi, phi, phi_paired")
    add("--reference", metavar="MODEL", help="take differences from this model alone")
    _add_coverage(add)
    add(
        "--floor",
        type=float,
        metavar="NUMBER",
        help="the least desirability in JEDI (default: the protocol's)",
    )
    add(
        "--condition-limit",
        type=float,
        metavar="NUMBER",
        help="above which metrics are collinear (default: the protocol's)",
    )


def _add_sensitivity(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("statistics", argument_default=argparse.SUPPRESS).add_argument
    add("--statistic", metavar="NAME", help="j_min (default), jedi, phi or phi_paired")
    add(
        "--spread",
        type=float,
        metavar="SHARE",
        help="of its window by which each bound varies (default: 0.2)",
    )
    add(
        "--windows",
        "--window",
        nargs="+",
        action=_Windows,
        metavar="METRIC=BEST:WORST",
        help="also show the leaderboard under these windows",
    )
    add("--n-samples", "--samples", type=int, metavar="N", help="other protocols (default: 1024)")
    _add_coverage(add)


def _add_coverage(add: Callable[..., object]) -> None:
    add(
        "--min-coverage",
        type=float,
        metavar="SHARE",
        help="of the best-covered model's scenes that a ranked model needs (default: 0.9)",
    )


def _add_running(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("running")
    group.add_argument(
        "--seed", "--rng", dest="rng", type=int, default=0, metavar="N", help="default: 0"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="threads to use (default: one a core)")
    add("--scheduler", metavar="ADDRESS", help="a running dask scheduler, as tcp://host:8786")


def _add_writing(command: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    add = command.add_argument_group("writing").add_argument
    add(
        "-o",
        "--output",
        dest="outputs",
        action="append",
        default=[],
        metavar="FILE",
        help=f"{', '.join(formats)}; may be given more than once",
    )
    add("--figures", metavar="DIR", help="write the figures into this folder")
    add("--figure-format", choices=("pdf", "png"), default="pdf", help="default: pdf")
