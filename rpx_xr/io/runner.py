"""The folders that RPX's runner and paper scripts write, which hold each run several times."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

# The same run, the most telling first: result.json names the run and has each frame.
RUN_FILES = (
    "result.json",
    "cells.parquet",
    "cells.csv",
    "cells.jsonl",
    "per_sample_metrics.parquet",
)
# The cells of all the splits' folders again.
_COMBINED_FILES = ("combined_cells.parquet", "fast_combined_cells.parquet")
_BY_PRODUCTS = re.compile(
    r"(run_config|run_metadata|pairs_manifest|phi_jedi|rcpe_metrics|\w*comprehensive_metrics)\.json"
    r"|(predictions|paper_analysis|paper_table|fast_phase_metrics)\.\w+|summary\.md|\w+\.log"
)
_FIRST_ROW = re.compile(r'^\s*\[\s*(?=\{)|"per_sample"\s*:\s*\[\s*(?=\{)')


def each_run_once(files: Sequence[Path], metrics: Collection[str]) -> list[Path]:
    """`files` without RPX's by-products, and of a run's copies the one that has the `metrics`."""
    copies: dict[Path, list[Path]] = {}
    for file in files:
        if file.name in RUN_FILES:
            copies.setdefault(file.parent, []).append(file)
    chosen = {_best_copy(run, metrics) for run in copies.values()}
    above_splits = {folder.parent for folder in copies}

    def is_kept(file: Path) -> bool:
        if file.name in RUN_FILES:
            return file in chosen
        if file.name in _COMBINED_FILES:
            folder = file.parent.parent if file.parent.name == "paper" else file.parent
            return folder not in above_splits
        return not _BY_PRODUCTS.fullmatch(file.name) or not any(
            file.with_name(name).exists() for name in (RUN_FILES[0], *_COMBINED_FILES)
        )

    return list(filter(is_kept, files))


def _best_copy(copies: list[Path], metrics: Collection[str]) -> Path:
    """Where no metric is named, the cells say which the task has: theirs are `metric:NAME`."""
    if len(copies) == 1:
        return copies[0]
    columns = {
        file: _columns(file) for file in sorted(copies, key=lambda f: RUN_FILES.index(f.name))
    }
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
