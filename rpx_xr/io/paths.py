"""From what the user points at to a list of files, each with the labels that its path holds."""

import fnmatch
import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rpx_xr.errors import RpxError, nearest
from rpx_xr.files import PathLike
from rpx_xr.io.template import Template

STANDARD_INPUT = Path("-")
RECORD_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx")

_WILDCARDS = re.compile(r"((?:^|(?<=/))\*\*(?:/|$)|\*|\?|\[!?\]?[^]/]*\])")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?")

# RPX writes each run several times. The first names the run and has each frame.
_CELLS_FILES = ("cells.parquet", "cells.csv", "cells.jsonl")
_RUN_FILES = ("result.json", *_CELLS_FILES, "per_sample_metrics.parquet")
# The cells of all the splits' folders again.
_COMBINED_FILES = ("combined_cells.parquet", "fast_combined_cells.parquet")
_BY_PRODUCTS = re.compile(
    r"(run_config|run_metadata|pairs_manifest|phi_jedi|rcpe_metrics|\w*comprehensive_metrics)\.json"
    r"|(predictions|paper_analysis|paper_table|fast_phase_metrics)\.\w+|summary\.md|\w+\.log"
)
_FIRST_ROW = re.compile(r'^\s*\[\s*(?=\{)|"per_sample"\s*:\s*\[\s*(?=\{)')


class InputFile(NamedTuple):
    """A file to read. Each of `fields` is a column that replaces the file's own of that name."""

    path: Path
    fields: Mapping[str, str]
    in_folder: bool = False  # Only its folder was named, so it is skipped if it has no records.
    pattern: Path | None = None  # The template, glob or folder that found it.


def find_files(
    paths: PathLike | Iterable[PathLike], metrics: Collection[str] = ()
) -> list[InputFile]:
    """The files that names, templates, globs and folders stand for; "-" is standard input.

    A name that exists is literal. A folder gives its tables at any depth, but no archives. Where
    RPX wrote a run several times, the copy that has the `metrics` (else the task's own) is taken.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Iterable) or hasattr(given, "columns") or isinstance(given, dict):
        raise _not_a_path(paths)
    files: dict[object, InputFile] = {}
    for item in given:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item):
            raise _not_a_path(item)
        path = Path(os.path.expanduser(item))  # noqa: PTH111 (Path's raises for an unknown user)
        is_file = path == STANDARD_INPUT or (os.path.exists(path) and not path.is_dir())  # noqa: PTH110
        for file in [InputFile(path, _folder_fields(path))] if is_file else _expand(path, metrics):
            # A link under another label, such as `latest`, is another input.
            key = os.path.realpath(file.path), frozenset(file.fields.items())
            if is_file and key in files and not files[key].pattern:
                raise RpxError(
                    f"{path} is given twice, which would put each of its cells in two files. Give "
                    "it once; shards are different files."
                )
            if is_file or key not in files:
                files[key] = file
    if not files:
        raise RpxError("paths is empty. Name at least one file, glob or folder.")
    _refuse_copies(file.path for file in files.values())
    return list(files.values())


def record_suffix(path: Path) -> str:
    """The suffix that tells a file's format, in lower case and under any ".gz"."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122 (faster)


def template_for(
    paths: Sequence[Path], names: Sequence[str] = ("model",)
) -> tuple[str, dict[str, list[str]]] | None:
    """A template that matches `paths`, and the values of its fields; None if they have no such.

    The parts that differ take `names` in order, and after those `part2`, `part3` and so on. A
    timestamp becomes `*`.
    """
    if len({len(path.parts) for path in paths}) != 1:
        return None
    pieces: list[str] = []
    fields: dict[str, list[str]] = {}
    columns = list(zip(*(path.parts for path in paths), strict=True))
    for place, column in enumerate(columns, 1):
        if len(set(column)) == 1:
            literal = not fields and "*" not in "".join(pieces) and place < len(columns)
            pieces.append(column[0] if literal else _escaped(column[0]))
            continue
        parts = [_TIMESTAMP.sub("\0", part) for part in column]
        before, after = _common_ends(parts) if place == len(columns) else ("", "")
        if len(set(parts)) == 1:
            piece = _escaped(parts[0])
        else:
            values = [part[len(before) : len(part) - len(after)] for part in parts]
            name = names[len(fields)] if len(fields) < len(names) else f"part{len(fields) + 1}"
            fields[name] = list(dict.fromkeys(value.replace("\0", "*") for value in values))
            piece = f"{_escaped(before)}{{{name}}}{_escaped(after)}"
        pieces.append(piece.replace("\0", "*"))
    return (Path(*pieces).as_posix(), fields) if fields else None


def _common_ends(names: list[str]) -> tuple[str, str]:
    """The whole words that all the files' names start and end with, with some left between."""
    pieces = [re.split(r"([-_ ]|\.(?=[A-Za-z]))", name) for name in names]
    start = _common_start([name[:-3] for name in pieces])
    end = _common_start([name[: len(start) : -1] for name in pieces])
    return "".join(start), "".join(reversed(end))


def _common_start(names: list[list[str]]) -> list[str]:
    """Words alternate with separators, and the start ends in a separator."""
    common = list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False)))
    return names[0][: len(common) // 2 * 2]


def _escaped(text: str) -> str:
    return glob.escape(text).replace("{", "{{").replace("}", "}}")


def _not_a_path(value: object) -> RpxError:
    shown = repr(value) if isinstance(value, str | int | None) else f"a {type(value).__name__}"
    return RpxError(
        f"paths must be a file, glob or folder, or a list of them, not {shown}. For a table or "
        "dicts in memory, use from_records."
    )


def _refuse_copies(paths: Iterable[Path]) -> None:
    first: dict[str, Path] = {}
    for path in paths:
        if path.name in _RUN_FILES:
            other = first.setdefault(os.path.realpath(path.parent), path)
            if other.name != path.name:
                raise RpxError(
                    f"{path} holds the same run as {other}, which would put each cell in two "
                    "files; they are not shards. Give one, or the folder."
                )


def _folder_fields(file: Path) -> dict[str, str]:
    """Folders named `key=value`, as Hive and Arrow write them, or `a=1,b=2`, as Hydra does."""
    folders = (folder for folder in file.parts[:-1] if "=" in folder)
    pairs = (pair.partition("=") for own in folders for pair in re.split(r",(?=[^,=]+=)", own))
    null = "__HIVE_DEFAULT_PARTITION__"
    return {unquote(key): "" if value == null else unquote(value) for key, _, value in pairs if key}


def _expand(pattern: Path, metrics: Collection[str]) -> list[InputFile]:
    matches = _matches(pattern)
    files: dict[Path, InputFile] = {}
    for match, fields in matches.items():
        in_folder = match.is_dir()
        for path in _walk(match) if in_folder else [match]:
            file = InputFile(path, _folder_fields(path) | fields, in_folder, pattern)
            files.setdefault(path, file)
    kept = _each_run_once(list(files), metrics) or list(files)
    if not kept:
        raise RpxError(
            f"The folder {next(iter(matches))} has no files of records "
            f"({', '.join(RECORD_SUFFIXES)}). Name an archive, or a file with another suffix, "
            "directly."
        )
    return [files[path] for path in kept]


def _matches(pattern: Path) -> dict[Path, dict[str, str]]:
    """The files and folders that fit a glob or template, each with its fields."""
    if os.path.isdir(pattern):  # noqa: PTH112 (Path's raises in a closed folder)
        return {pattern: {}}
    # Folders that exist are literal too, so "runs [v2]/*.csv" works.
    root = next(folder for folder in pattern.parents if os.path.isdir(folder))  # noqa: PTH112
    template = Template.parse(pattern.relative_to(root).as_posix())
    if choices := [name for name in template.names if "," in name]:
        raise RpxError(
            f"{pattern}: {{{choices[0]}}} would be one field that matches anything, not a choice "
            "of names. Give each path, or name a field and choose its values with --where."
        )
    # A "*" beside a field must not become "**". No path holds a NUL.
    wildcard = re.sub(r"\**\0[*\0]*", "?*", "\0".join(template.literals))
    regex = template.pattern(lambda name: "[^/]+", _glob_regex)
    matches: dict[Path, dict[str, str]] = {}
    for name in sorted(glob.glob(wildcard, root_dir=root, recursive=True)):  # noqa: PTH207
        path = root / name
        if path.name.startswith("~$"):
            continue
        if not template.names:
            matches[path] = {}
        elif found := regex.fullmatch(name.replace(os.sep, "/")):
            matches[path] = dict(zip(template.names, found.groups(), strict=True))
    if matches:
        return matches
    if any(sign in wildcard for sign in "*?"):
        raise RpxError(f"No file matches {str(pattern)!r}. Check the pattern and the folder.")
    hint = nearest(wildcard.partition("/")[0], (entry.name for entry in root.glob("*")))
    raise RpxError(f"{pattern}: there is no such file or folder.{hint}")


def _glob_regex(text: str) -> str:
    """`fnmatch.translate` lets `*` cross folders and never backtrack into a field beside it."""
    known = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    return "".join(
        known.get(piece) or fnmatch.translate(piece)[:-2] for piece in _WILDCARDS.split(text)
    )


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise RpxError(f"{error.filename}: cannot list the folder: {error.strerror}.")

    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(_is_content, folders))
        files = (Path(parent, name) for name in sorted(filter(_is_content, names)))
        yield from (file for file in files if record_suffix(file) in RECORD_SUFFIXES)


def _is_content(name: str) -> bool:
    """Not hidden, not a spreadsheet's lock file, and not the inputs of the runner's samples."""
    return not name.startswith((".", "~$", "__MACOSX")) and name != "synthetic_inputs"


def _each_run_once(files: Sequence[Path], metrics: Collection[str]) -> list[Path]:
    """`files` without RPX's by-products, and of a run's copies the one that has the `metrics`."""
    copies: dict[Path, list[Path]] = {}
    for file in files:
        if file.name in _RUN_FILES:
            copies.setdefault(file.parent, []).append(file)
    chosen = {_best_copy(run, metrics) for run in copies.values()}
    above_splits = {folder.parent for folder in copies}

    def is_kept(file: Path) -> bool:
        if file.name in _RUN_FILES:
            return file in chosen
        if file.name in _COMBINED_FILES:
            folder = file.parent.parent if file.parent.name == "paper" else file.parent
            return folder not in above_splits
        return not _BY_PRODUCTS.fullmatch(file.name) or not any(
            file.with_name(name).exists() for name in (_RUN_FILES[0], *_COMBINED_FILES)
        )

    return list(filter(is_kept, files))


def _best_copy(copies: list[Path], metrics: Collection[str]) -> Path:
    """Where no metric is named, the cells say which the task has: theirs are `metric:NAME`."""
    if len(copies) == 1:
        return copies[0]
    copies.sort(key=lambda file: _RUN_FILES.index(file.name))
    columns = {file: _columns(file) for file in copies}
    marked = {name for names in columns.values() for name in names if name.startswith("metric:")}
    wanted = _bare(metrics or marked)
    return max(columns, key=lambda file: (bool(columns[file]), len(wanted & _bare(columns[file]))))


def _bare(names: Collection[str]) -> set[str]:
    return {name.removeprefix("metric:").casefold() for name in names}


def _columns(file: Path) -> list[str]:
    """The names in the first row. A file that is damaged gets its error when it is read."""
    import polars as pl

    try:
        if file.suffix == ".parquet":
            with file.open("rb") as stream:
                return list(pl.read_parquet_schema(stream))
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix == ".csv":
            return text.partition("\n")[0].split(",")
        row = re.match("", text) if file.suffix == ".jsonl" else _FIRST_ROW.search(text)
        return [] if row is None else list(json.JSONDecoder().raw_decode(text, row.end())[0])
    except (OSError, ValueError, TypeError, RecursionError, pl.exceptions.PolarsError):
        return []
