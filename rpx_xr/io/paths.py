"""From what the user points at to a list of files, each with the labels that its path holds."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rpx_xr.errors import RpxError, nearest
from rpx_xr.files import PathLike
from rpx_xr.io.template import Template

STANDARD_INPUT = Path("-")
RECORD_SUFFIXES = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".json",
    ".parquet",
    ".pq",
    ".xlsx",
    ".eval",
)

_WILDCARDS = re.compile(r"((?:^|(?<=/))\*\*(?:/|$)|\*|\?|\[!?\]?[^]/]*\])")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?")


class InputFile(NamedTuple):
    """A file to read. Each of `fields` is a column that replaces the file's own of that name."""

    path: Path
    fields: Mapping[str, str]
    in_folder: bool = False  # Only its folder was named, so it is skipped if it has no records.
    pattern: Path | None = None  # The template, glob or folder that found it.


def find_files(paths: PathLike | Iterable[PathLike]) -> list[InputFile]:
    """The files that names, templates, globs and folders stand for; "-" is standard input.

    A name that exists is literal. A folder gives its tables at any depth, but no archives.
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
        for file in [InputFile(path, folder_fields(path))] if is_file else _expand(path):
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
    return list(files.values())


def record_suffix(path: Path) -> str:
    """The suffix that tells a file's format, in lower case and under any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _numbered_parts(parts: Sequence[Sequence[str]]) -> list[str]:
    return [f"part{number + 1}" for number in range(len(parts))]


def template_for(
    paths: Sequence[Path],
    names_for: Callable[[Sequence[Sequence[str]]], list[str] | None] = _numbered_parts,
) -> tuple[str, dict[str, list[str]]] | None:
    """A template that matches `paths`, and the values of its fields; None if they have no such.

    `names_for` takes the values of each part that differs, and names the fields. A timestamp
    becomes `*`.
    """
    if len({len(path.parts) for path in paths}) != 1:
        return None
    # In these pieces, NUL stands for a timestamp and SOH for a field.
    pieces: list[str] = []
    fields: list[list[str]] = []
    columns = list(zip(*(path.parts for path in paths), strict=True))
    for depth, column in enumerate(columns, 1):
        if len(set(column)) == 1:
            # The folders above the first wildcard are taken literally.
            is_literal = not fields and "*" not in "".join(pieces) and depth < len(columns)
            pieces.append(column[0] if is_literal else _escaped(column[0]))
            continue
        parts = [_TIMESTAMP.sub("\0", part) for part in column]
        before, after = _common_ends(parts) if depth == len(columns) else ("", "")
        if len(set(parts)) == 1:
            piece = _escaped(parts[0])
        else:
            values = (part[len(before) : len(part) - len(after)] for part in parts)
            fields.append(list(dict.fromkeys(value.replace("\0", "*") for value in values)))
            piece = f"{_escaped(before)}\1{_escaped(after)}"
        pieces.append(piece.replace("\0", "*"))
    if not fields or (names := names_for(fields)) is None:
        return None
    template = Path(*pieces).as_posix()
    for name in names:
        template = template.replace("\1", f"{{{name}}}", 1)
    return template, dict(zip(names, fields, strict=True))


def _common_ends(names: list[str]) -> tuple[str, str]:
    """The whole words that all the files' names start and end with, with some left between."""
    pieces = [re.split(r"([-_ ]|\.(?=[A-Za-z]))", name) for name in names]
    start = _common_start([name[:-3] for name in pieces])
    # A number says nothing without the word before it, as in seed_1.
    if all(name[len(start)].isdigit() for name in pieces):
        start = start[:-2]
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


def folder_fields(file: Path) -> dict[str, str]:
    """Folders named `key=value`, as Hive and Arrow write them, or `a=1,b=2`, as Hydra does."""
    folders = (folder for folder in file.parts[:-1] if "=" in folder)
    pairs = (pair.partition("=") for name in folders for pair in re.split(r",(?=[^,=]+=)", name))
    null = "__HIVE_DEFAULT_PARTITION__"
    return {unquote(key): "" if value == null else unquote(value) for key, _, value in pairs if key}


def _expand(pattern: Path) -> list[InputFile]:
    matches = _matches(pattern)
    files: dict[Path, InputFile] = {}
    for match, fields in matches.items():
        in_folder = match.is_dir()
        for path in _walk(match) if in_folder else [match]:
            file = InputFile(path, folder_fields(path) | fields, in_folder, pattern)
            files.setdefault(path, file)
    if not files:
        raise RpxError(
            f"The folder {next(iter(matches))} has no files of records "
            f"({', '.join(RECORD_SUFFIXES)}). Name an archive, or a file with another suffix, "
            "directly."
        )
    return list(files.values())


def _matches(pattern: Path) -> dict[Path, dict[str, str]]:
    """The files and folders that fit a glob or template, each with its fields."""
    if os.path.isdir(pattern):  # noqa: PTH112 (Path's raises in a closed folder)
        return {pattern: {}}
    # Folders that exist are literal too, so "runs [v2]/*.csv" works.
    if (root := next(filter(os.path.isdir, pattern.parents), None)) is None:
        raise RpxError(f"{pattern}: there is no drive or folder {pattern.anchor or '.'}.")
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
    """Not hidden, not a spreadsheet's lock file, and not what macOS adds to a zip."""
    return not name.startswith((".", "~$", "__MACOSX"))
