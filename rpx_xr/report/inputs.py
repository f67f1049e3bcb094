"""What the reading did to the rows, in sentences, from the record that it keeps of each input."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from rpx_xr.cube.seeds import seed_order
from rpx_xr.errors import count
from rpx_xr.report.formatting import joined, listed

# The record of one input file, or of one run in it.
Record = Mapping[str, Any]
ROWS_SET_ASIDE = {
    "n_excluded": "Left out {} that were not chosen.",
    "n_missing": "Left out an empty or non-finite value in {}.",
    "n_ignored": "Left out {} of a phase that the protocol ignores.",
    "n_ablation": "Left out {} as ablations.",
    "n_superseded": "Left out {} for a later one.",
    "n_worst": "Scored a missing value as its metric's worst in {}.",
}


def rows_set_aside(inputs: Sequence[Record]) -> list[str]:
    totals = {
        text: sum(file.get(key, 0) for file in inputs) for key, text in ROWS_SET_ASIDE.items()
    }
    return [text.format(count(total, "row")) for text, total in totals.items() if total]


def averaging(inputs: Sequence[Record]) -> str:
    """How many rows made a cell. "" where each had one."""
    runs = [(file, run) for file in inputs for run in file["runs"] if "rows_per_cell" in run]
    n_rows = [n for _, run in runs for n in run["rows_per_cell"]]
    if max(n_rows, default=1) == 1:
        return ""
    rows = count(max(n_rows), "row")
    rows = f"{min(n_rows):,} to {rows}" if min(n_rows) < max(n_rows) else rows
    if repeats := dict.fromkeys(name for file, _ in runs for name in file.get("averaged", ())):
        rows += f" (over {listed(list(repeats))})"
    is_mean = all(file.get("reduce", "mean") == "mean" for file, _ in runs)
    sentence = f"A cell is {'the mean of' if is_mean else 'from'} {rows}."
    if any(file.get("seeded") for file, _ in runs):
        sentence += " Seeds were averaged, so intervals do not cover another training run."
    return sentence


def reductions(inputs: Sequence[Record]) -> str:
    """Which `reduce` was used, unless it is the mean, and which values `last` kept."""
    kinds = dict.fromkeys(file.get("reduce", "mean") for file in inputs if file["runs"])
    kept: dict[str, dict[str, None]] = {}
    for run in (run for file in inputs for run in file["runs"]):
        for column, ends in run.get("last", {}).items():
            kept.setdefault(column, {}).update(dict.fromkeys(ends))
    words = {"mean": "the mean", "last": "the last repeat"}
    reduced = " or ".join(words.get(kind, kind) for kind in kinds)
    ranges = " and ".join(f"{column} ({_span(list(values))})" for column, values in kept.items())
    facts = [reduced if kinds.keys() - {"mean"} else "", f"from the last {ranges}" if kept else ""]
    return f"Scores are {joined(*facts)}." if any(facts) else ""


def _span(values: Sequence[str]) -> str:
    """As `500 to 1000`. They are text, which may hold a number after a prefix, or a date."""
    numbers = pd.to_numeric(pd.Series(values), errors="coerce")
    if numbers.notna().all():
        least, greatest = values[numbers.argmin()], values[numbers.argmax()]
    else:
        least, greatest = min(values, key=seed_order), max(values, key=seed_order)
    return least if least == greatest else f"{least} to {greatest}"
