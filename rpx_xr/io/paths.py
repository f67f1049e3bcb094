"""From what the user points at to a list of files."""

import glob
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.files import PathLike

STANDARD_INPUT = Path("-")
DELIMITED_SUFFIXES = (".csv", ".tsv")
LINES_SUFFIXES = (".jsonl", ".ndjson")
_RECORD_SUFFIXES = (*DELIMITED_SUFFIXES, *LINES_SUFFIXES, ".json", ".parquet", ".pq", ".xlsx")

# The same run several times, the most telling first: result.json names the run and has each frame.
_RUNNER_RECORDS = ("result.json", "cells.parquet", "cells.jsonl", "per_sample_metrics.parquet")
# What else the runner leaves beside them.
_RUNNER_EXTRAS = ("run_config.json", "run_metadata.json", "predictions.jsonl", "summary.md")


def expand_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """The files that names, globs and folders stand for; "-" is standard input.

    A name that exists is never taken for a glob. A folder gives its files of records at any depth,
    and one of the runner's folders gives one file. Archives come only by name or glob.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Iterable) or hasattr(given, "columns") or isinstance(given, dict):
        raise _not_a_path(paths)
    files: list[Path] = []
    found: set[Path] = set()
    named: set[Path] = set()
    for item in given:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item):
            raise _not_a_path(item)
        path = Path(os.path.expanduser(item))  # noqa: PTH111 (Path's raises for an unknown user)
        if path == STANDARD_INPUT or (os.path.exists(path) and not path.is_dir()):  # noqa: PTH110
            if path.resolve() in named:
                raise RpxError(
                    f"{path} is given twice, which would put each of its cells in two files. Give "
                    "it once; shards are different files."
                )
            named.add(path.resolve())
            matches = [path]
        else:
            matches = _folder(path) if os.path.isdir(path) else _glob(path)  # noqa: PTH112
        for match in matches:
            if match.resolve() not in found:
                found.add(match.resolve())
                files.append(match)
    if not files:
        raise RpxError("paths is empty. Name at least one file, glob or folder.")
    if repeats := [file for file in files if _repeats_run(file, found)]:
        raise RpxError(
            f"{repeats[0]} holds the same run as another of the runner's files beside it, which "
            "would put each cell in two files; they are not shards. Give one, or the folder."
        )
    return files


def record_suffix(path: Path) -> str:
    """The suffix that tells a file's format, in lower case and under any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _not_a_path(value: object) -> RpxError:
    shown = repr(value) if isinstance(value, str | int | None) else f"a {type(value).__name__}"
    return RpxError(
        f"paths must be a file, glob or folder, or a list of them, not {shown}. For a table or "
        "dicts in memory, use from_records."
    )


def _glob(pattern: Path) -> list[Path]:
    # Folders that exist are literal too, so "runs [v2]/*.csv" works.
    root = next(folder for folder in pattern.parents if os.path.isdir(folder))  # noqa: PTH112
    rest = pattern.relative_to(root)
    names = glob.glob(str(rest), root_dir=root, recursive=True)  # noqa: PTH207 (skips dot-files)
    matches = [root / name for name in sorted(names)]
    if not matches:
        if any(sign in str(rest) for sign in "*?"):
            raise RpxError(f"No file matches {str(pattern)!r}. Check the pattern and the folder.")
        hint = nearest(rest.parts[0], (entry.name for entry in root.glob("*")))
        raise RpxError(f"{pattern}: there is no such file or folder.{hint}")
    files = [match for match in matches if not match.is_dir()]
    files += [file for match in matches if match.is_dir() for file in _walk(match)]
    return _without_repeats(files) or _folder(matches[0])


def _folder(folder: Path) -> list[Path]:
    files = list(_walk(folder))
    if not files:
        # Reading a result.json without rows says best why there are none.
        files = sorted(folder.rglob(_RUNNER_RECORDS[0]))[:1]
    if not files:
        raise RpxError(
            f"The folder {folder} has no files of records ({', '.join(_RECORD_SUFFIXES)}). Name "
            "an archive, or a file with another suffix, directly."
        )
    return files


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise RpxError(f"{error.filename}: cannot list the folder: {error.strerror}.")

    visited: set[Path] = set()
    skipped = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        if here.resolve() in visited:
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(filter(_is_content, folders))
        files = [here / name for name in sorted(filter(_is_content, names))]
        files = [file for file in files if record_suffix(file) in _RECORD_SUFFIXES]
        for file in _without_repeats(files):
            if _has_no_records(file):
                skipped.append(file)
            else:
                yield file
    if skipped:
        warnings.warn(f"Skipped files that hold no records: {listing(skipped)}.", stacklevel=2)


def _is_content(name: str) -> bool:
    """Not hidden, not a spreadsheet's lock file, and not the inputs of the runner's samples."""
    return not name.startswith((".", "~$", "__MACOSX")) and name != "synthetic_inputs"


def _has_no_records(file: Path) -> bool:
    """Whether it is one of our own tables of results, or JSON of settings or of a report."""
    try:
        with file.open("rb") as stream:
            head = stream.read(4096).lstrip()
        if file.suffix.lower() == ".csv":
            header = set(head.partition(b"\n")[0].strip().split(b","))
            ours = {b"phi", b"j_min"} <= header or {b"hangs_on", b"top_total_order"} <= header
            return ours and b"phase" not in header
        if file.suffix.lower() != ".json" or not head.startswith(b"{"):
            return False
        content = file.read_bytes()
        return b'"per_sample"' not in content and "phase" not in json.loads(content)
    except (OSError, ValueError, RecursionError):
        return False


def _without_repeats(files: list[Path]) -> list[Path]:
    """Keep one of the runner's files from each folder, and none of its other outputs."""
    present = {file.resolve() for file in files}
    return [
        file
        for file in files
        if not _repeats_run(file, present)
        and not (file.name in _RUNNER_EXTRAS and file.with_name(_RUNNER_RECORDS[0]).exists())
    ]


def _repeats_run(file: Path, present: set[Path]) -> bool:
    """Whether a more telling one of the runner's files is present beside it."""
    if file.name not in _RUNNER_RECORDS:
        return False
    better = _RUNNER_RECORDS[: _RUNNER_RECORDS.index(file.name)]
    return any(file.with_name(name).resolve() in present for name in better)
