"""The files that evaluation harnesses write, which need no options.

A harness is one module with three functions:

- `knows(head, file)` says from a file's first bytes whether the harness wrote it;
- `read(file, content, layout)` gives its `Log`;
- `by_products(paths, metrics)` names the files of a folder that only repeat or describe the logs.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from rpx_xr import notes
from rpx_xr.errors import RpxError
from rpx_xr.io.harnesses import helm, inspect_ai, lm_eval, rpx
from rpx_xr.io.harnesses.log import Log
from rpx_xr.io.paths import InputFile, record_suffix
from rpx_xr.io.readers.files import HEAD_BYTES, file_table
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.table import Batch, InputTable
from rpx_xr.io.readers.text import read_bytes
from rpx_xr.io.readers.values import encodable
from rpx_xr.progress import progress
from rpx_xr.protocol.labels import DEFAULT_LABELS

HARNESSES = (rpx, inspect_ai, lm_eval, helm)


def without_by_products(files: Sequence[InputFile], metrics: Collection[str]) -> list[InputFile]:
    """Less the by-products among the files that a folder or a pattern found, unless all are."""
    found: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        if file.pattern:
            found[file.pattern].append(file.path)
    dropped: set[Path] = set()
    for paths in found.values():
        others = {path for harness in HARNESSES for path in harness.by_products(paths, metrics)}
        if len(others) < len(set(paths)):
            dropped |= others
    kept = [file for file in files if not (file.pattern and file.path in dropped)]
    rpx.refuse_copies(file.path for file in kept)
    return kept


def harness_of(file: InputFile, content: Path, has_json_path: bool = False) -> ModuleType | None:
    """The harness that wrote a file. A user who says where the rows of JSON are needs none."""
    if record_suffix(file.path) in (".csv", ".tsv", ".parquet", ".pq", ".xlsx"):
        return None
    # A file that cannot be read gets its error from the reader of its format.
    with suppress(RpxError, OSError):
        head = read_bytes(content, HEAD_BYTES)
        if not (has_json_path and head.lstrip().startswith((b"{", b"["))):
            return next((harness for harness in HARNESSES if harness.knows(head, file)), None)
    return None


def open_tables(
    files: Sequence[InputFile],
    contents: Sequence[Path],
    harnesses: Sequence[ModuleType | None],
    layout: RecordLayout,
) -> list[InputTable]:
    """Each file's table, by way of its harness if it has one."""
    tables: list[InputTable] = []
    faulty: list[InputTable] = []
    remarks: dict[str, dict[str, None]] = defaultdict(dict)
    with progress("Reading logs") as report:
        for file, content, harness in zip(files, contents, harnesses, strict=True):
            table = file_table(file, content)
            if harness:
                log = _log(harness, file, content, layout)
                read = partial(_refuse, log.read) if isinstance(log.read, Exception) else log.read
                fields = _fields(log, table, layout)
                table = replace(table, read=read, fields=fields, conventions=log.conventions)
                if isinstance(log.read, Exception):
                    faulty.append(table)
                for code, names in log.notes.items():
                    remarks[code] |= dict.fromkeys(names)
            tables.append(table)
            report(len(tables) / len(files))
    for code, about in remarks.items():
        if about:
            notes.warn(code, names=list(about))
    # A fault that is known already comes before any that it may cause in the others.
    return list(dict.fromkeys([*faulty, *tables]))


def _log(harness: ModuleType, file: InputFile, content: Path, layout: RecordLayout) -> Log:
    try:
        return harness.read(file, content, layout)
    except (RpxError, OSError) as error:
        return Log(error)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        return Log(
            RpxError(
                f"it looks like a file of {harness.NAME}, but is not laid out as one ({error!r}). "
                "It may be damaged, or from a version that is not known here."
            )
        )


def _refuse(fault: Exception, layout: RecordLayout) -> Iterator[Batch]:
    raise fault


def _fields(log: Log, table: InputTable, layout: RecordLayout) -> dict[str, str]:
    """The harness's labels, under those of the path."""
    of_path = {key: text for key, text in table.fields.items() if key not in log.stale_fields}
    fields = {key: encodable(text) for key, text in log.fields.items()}
    if (task := fields.get("task")) and table.file:
        # A template that takes the phase from the task's name makes one task of all those files.
        word = rf"(?<![^\W_]){re.escape(of_path.get('phase', ''))}(?![^\W_])"
        is_cut = "{phase}" in (table.file.pattern or Path()).name and re.search(word, task)
        # An archive may hold these logs without their task's name.
        inherited = layout.protocol.tasks
        if is_cut or (DEFAULT_LABELS["task"] in inherited and task not in inherited):
            del fields["task"]
    return fields | of_path
