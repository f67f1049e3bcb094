"""The tables for a paper, as plain text that Markdown and LaTeX each escape and mark up."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rpx_xr.report import captions, columns, formatting
from rpx_xr.report.columns import Column, Row
from rpx_xr.report.remarks import Remarks
from rpx_xr.report.results import Results

BOLD = "Bold marks a column's highest estimate, whether or not its lead is significant."


class Table(NamedTuple):
    kind: str  # scores or comparison
    title: str
    caption: str
    names: Column
    columns: list[Column]
    best: dict[str, str]  # by a column's title, the value to put in bold
    reasons: list[str]
    warnings: list[str]


def tables(results: Results) -> Iterator[Table]:
    """Each task's scores. The comparison gets its own tables where a rank column is too little."""
    remarks = Remarks(results)
    by = [dim for dim in results.run_dims if dim == "task"]
    boards = [dim for dim in results.run_dims if dim != "model"]
    apart = not results.has_scores or results.reference is not None or boards != by
    if results.has_scores:
        for rows in columns.grouped(results, by):
            with_ranks = not apart and len(columns.ranked(rows)) > 1
            yield _scores(results, rows, remarks, with_ranks)
    if results.comparison is not None and apart:
        for rows in columns.grouped(results, boards):
            if len(rows) > 1 or not results.has_scores:
                yield _comparison(results, rows, remarks, boards)


def _scores(results: Results, rows: Sequence[Row], remarks: Remarks, with_ranks: bool) -> Table:
    task, within = rows[0].get("task"), [dim for dim in results.run_dims if dim != "task"]
    scores = columns.scores(results, rows, formatting.interval)
    plain = ["effect", "p_value", "n_eff"]
    plain += ["n_dropped"] if any(row.get("n_dropped") for row in rows) else []
    shown = [*scores.values(), *(columns.plain(rows, name) for name in plain)]
    best = {}
    for name, column in scores.items():
        pairs = zip((row[name] for row in rows), column.values, strict=True)
        available = [pair for pair in pairs if not math.isnan(pair[0])]
        if len({text for _, text in available}) > 1:
            best[column.title] = max(available)[1]
    sentences = [
        "Robustness to the phase (Φ) and quality (JEDI; j_min is that of the worst phase), from 0 "
        "to 1; higher is better.",
        captions.protocol(results, task),
        captions.intervals(results, task),
        captions.test(results, task),
        "Kept scenes have every phase and metric." if "n_eff" in rows[0] else "",
    ]
    reasons = remarks.reasons(rows, within)
    if with_ranks:
        shown.append(columns.ranks(rows, _rank_interval))
        sentences += [captions.ranks(results, task), f"They cover {captions.basis(rows)}."]
        reasons += remarks.on_ranks(rows, within)
    return Table(
        "scores",
        _title(rows[0], [] if task is None else ["task"]),
        captions.joined(*sentences, BOLD if best else ""),
        columns.names(rows, within),
        [column for column in shown if column.values],
        best,
        reasons,
        remarks.warnings(rows, within),
    )


def _comparison(
    results: Results, rows: Sequence[Row], remarks: Remarks, boards: Sequence[str]
) -> Table:
    task, ranked = rows[0].get("task"), columns.ranked(rows)
    in_order = ranked + [row for row in rows if math.isnan(row["rank_estimate"])]
    score = columns.shared_score(results, in_order)
    best = {score.title: score.values[0]} if len(set(score.values[: len(ranked)])) > 1 else {}
    caption = captions.joined(
        f"Comparison of {captions.basis(rows)}.",
        captions.protocol(results, task),
        captions.ranks(results, task, in_full=True),
        captions.differences(results),
        captions.P_BEST,
        BOLD if best else "",
    )
    shown = [
        score,
        columns.ranks(in_order, _rank_interval),
        *columns.differences(results, in_order),
        columns.plain(in_order, "p_best"),
    ]
    names, reasons = columns.names(in_order, ["model"]), remarks.on_ranks(rows, ["model"])
    return Table("comparison", _title(rows[0], boards), caption, names, shown, best, reasons, [])


def _title(row: Row, dims: Sequence[str]) -> str:
    name = columns.name_of(row, dims)
    return f"Task{name.removeprefix('task')}" if name.startswith("task ") else name


def _rank_interval(low: float, high: float) -> str:
    return f"[{low:.0f}, {high:.0f}]"
