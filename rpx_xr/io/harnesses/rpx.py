"""RPX's runner and paper scripts, which write each run several times into its split's folder."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.harnesses.log import Log
from rpx_xr.io.paths import InputFile
from rpx_xr.io.readers.json_document import parse_json, read_content, with_labels
from rpx_xr.io.readers.layout import RecordLayout, column_key
from rpx_xr.io.readers.memory import read_dicts
from rpx_xr.io.readers.table import Batch, NoRecords
from rpx_xr.io.readers.text import decode, read_bytes
from rpx_xr.protocol.overrides import METRIC_PREFIX

NAME = "RPX's runner"
# The copies of one run. The first names the run and has each frame.
_RUN_FILES = (
    "result.json",
    "cells.parquet",
    "cells.csv",
    "cells.jsonl",
    "per_sample_metrics.parquet",
)
# The cells of all the splits' folders again.
_COMBINED_FILES = ("combined_cells.parquet", "fast_combined_cells.parquet")
_REPORTS = re.compile(
    r"(run_config|run_metadata|pairs_manifest|phi_jedi|rcpe_metrics|\w*comprehensive_metrics)\.json"
    r"|(predictions|paper_analysis|paper_table|fast_phase_metrics)\.\w+|summary\.md|\w+\.log"
)
_FIRST_ROW = re.compile(r'^\s*\[\s*(?=\{)|"per_sample"\s*:\s*\[\s*(?=\{)')


def knows(head: bytes, file: InputFile) -> bool:
    first_line, _, rest = head.lstrip().partition(b"\n")
    is_lines = first_line.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{")
    return first_line.startswith(b"{") and not is_lines and b'"per_sample"' in head


def read(file: InputFile, content: Path, layout: RecordLayout) -> Log:
    """The file is parsed at each read, since a whole board's frames would fill the memory."""

    def rows(layout: RecordLayout) -> Iterator[Batch]:
        result = parse_json(decode(read_bytes(content)), layout)
        if (samples := result.get("per_sample")) == []:
            raise NoRecords("it has no rows in per_sample. A row is needed for each scene.")
        if not isinstance(samples, list):
            return read_content(result, layout)
        labels = {key: result[key] for key in ("model", "task") if isinstance(result.get(key), str)}
        return read_dicts(with_labels(samples, labels, layout), layout)

    return Log(rows)


def by_products(paths: Sequence[Path], metrics: Collection[str]) -> Iterator[Path]:
    """Its reports and sample inputs, and all copies of a run but the one that has the `metrics`."""
    copies: dict[Path, list[Path]] = {}
    for path in paths:
        if path.name in _RUN_FILES:
            copies.setdefault(path.parent, []).append(path)
    for run in copies.values():
        yield from set(run) - {_best_copy(run, metrics)}
    above_splits = {folder.parent for folder in copies}
    for path in paths:
        if path.name in _COMBINED_FILES:
            if (path.parent.parent if path.parent.name == "paper" else path.parent) in above_splits:
                yield path
        elif "synthetic_inputs" in path.parts[:-1] or (
            _REPORTS.fullmatch(path.name)
            and any(path.with_name(name).exists() for name in (_RUN_FILES[0], *_COMBINED_FILES))
        ):
            yield path


def refuse_copies(paths: Iterable[Path]) -> None:
    first: dict[str, Path] = {}
    for path in paths:
        if path.name in _RUN_FILES:
            other = first.setdefault(os.path.realpath(path.parent), path)
            if other.name != path.name:
                raise RpxError(
                    f"{path} holds the same run as {other}, which would put each cell in two "
                    "files; they are not shards. Give one, or the folder."
                )


def _best_copy(copies: list[Path], metrics: Collection[str]) -> Path:
    """Where no metric is named, the cells say which the task has: theirs are `metric:NAME`."""
    if len(copies) == 1:
        return copies[0]
    columns = {
        file: _columns(file) for file in sorted(copies, key=lambda f: _RUN_FILES.index(f.name))
    }
    marked = {
        name for names in columns.values() for name in names if name.startswith(METRIC_PREFIX)
    }
    wanted = set(map(column_key, metrics or marked))
    return max(
        columns, key=lambda f: (bool(columns[f]), len(wanted & {*map(column_key, columns[f])}))
    )


def _columns(file: Path) -> list[str]:
    """The names in the first row. A file that is damaged gets its error when it is read."""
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
