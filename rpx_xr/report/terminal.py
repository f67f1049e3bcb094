"""What the command prints: tables and the reasons for n/a on stdout, other notes on stderr."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence

from rpx_xr.errors import RpxError
from rpx_xr.report import captions, columns, formatting
from rpx_xr.report.columns import Column, Row
from rpx_xr.report.grid import Line, grid, paragraph, show
from rpx_xr.report.remarks import Remarks, listed, rows_left_out
from rpx_xr.report.results import Results

BLANK: Line = ("", "")
BAR_WIDTH = 20
MOST_CONTENDERS = 12


def print_summary(results: object) -> None:
    """A table for each task: a row a run, with the best `j_min` first."""
    found = Results.of(results)
    if not found.has_scores:
        return print_comparison(found)
    by = [dim for dim in found.run_dims if dim == "task"]
    within = [dim for dim in found.run_dims if dim != "task"]
    remarks, tables = Remarks(found), columns.grouped(found, by)
    lines: list[Line] = []
    for rows in tables:
        lines += paragraph(columns.name_of(rows[0], by), "bold")
        lines += grid(columns.names(rows, within), _summary_columns(found, rows))
        lines += [*_sentences(remarks.reasons(rows, within)), BLANK]
    lines += paragraph(captions.joined(captions.intervals(found), captions.test(found)), "dim")
    show(lines)
    every_row = [row for rows in tables for row in rows]
    _print_notes(found, remarks.warnings(every_row, within + by if len(tables) > 1 else within))


def print_comparison(results: object) -> None:
    """A leaderboard for each task, which shows the ranks that each model may hold."""
    found = Results.of(results)
    if found.comparison is None:
        empty = getattr(results, "children", {}).get("comparison")
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(reason if empty is None else empty.attrs.get("notes", reason))
    by = [dim for dim in found.run_dims if dim != "model"]
    remarks = Remarks(found)
    lines: list[Line] = []
    for rows in columns.grouped(found, by):
        title, basis = columns.name_of(rows[0], by), captions.basis(rows)
        lines += paragraph(f"{title}: {basis}" if title else basis, "bold")
        if ranked := columns.ranked(rows):
            lines += grid(columns.names(ranked, ["model"]), _comparison_columns(found, ranked))
        lines += [*_sentences([_verdict(ranked), *remarks.on_ranks(rows, ["model"])]), BLANK]
    bars = "A bar spans the ranks that the data leave open, and # is the estimate."
    legend = captions.ranks(found, in_full=True), captions.differences(found) or bars
    lines += paragraph(captions.joined(*legend, captions.P_BEST), "dim")
    show(lines)
    _print_notes(found, [])


def _summary_columns(results: Results, rows: Sequence[Row]) -> list[Column]:
    def pair(*names: str) -> Column:
        first, second = (columns.plain(rows, name) for name in names)
        return first._replace(detail_title=second.title, details=second.values)

    scores = columns.scores(results, rows, formatting.span).values()
    return [*scores, pair("effect", "p_value"), pair("n_eff", "n_dropped")]


def _comparison_columns(results: Results, rows: Sequence[Row]) -> list[Column]:
    rank = columns.ranks(rows, formatting.rank_range)
    return [
        columns.shared_score(results, rows),
        Column(rank.title, rank.values),
        Column(rank.detail_title, rank.details, flush_left=True),
        *(columns.differences(results, rows) or [_bars(rows)]),
        columns.plain(rows, "p_best"),
    ]


def _bars(rows: Sequence[Row]) -> Column:
    """Each model's range on a scale from rank 1 to the last, with its own rank marked."""
    n_ranks = int(max(row["rank_high"] for row in rows))
    last = min(n_ranks, BAR_WIDTH) - 1

    def bar(row: Row) -> str:
        low, at, high = (
            round((row[name] - 1) * last / max(n_ranks - 1, 1))
            for name in ("rank_low", "rank_estimate", "rank_high")
        )
        return "." * low + "=" * (at - low) + "#" + "=" * (high - at) + "." * (last - high)

    scale = f"1{n_ranks:>{last}}" if n_ranks > 2 else ""
    return Column(scale, [bar(row) for row in rows], flush_left=True)


def _verdict(ranked: Sequence[Row]) -> str:
    contenders = [str(row["model"]) for row in ranked if row["rank_low"] == 1]
    if len(ranked) < 2 or math.isnan(ranked[0]["p_best"]) or not contenders:
        return ""
    if ranked[0]["rank_high"] == 1:
        return f"{contenders[0]} is better than every other ranked model."
    return f"Not shown to be worse than any other: {listed(contenders, MOST_CONTENDERS)}."


def _sentences(sentences: Iterable[str]) -> Iterator[Line]:
    for sentence in sentences:
        yield from paragraph(sentence, indent="  ")


def _print_notes(results: Results, notes: list[str]) -> None:
    show(_sentences(f"note: {note}" for note in rows_left_out(results) + notes), sys.stderr)
