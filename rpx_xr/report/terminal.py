"""What the command prints: tables and the reasons for n/a on stdout, other notes on stderr."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from rpx_xr.analysis.notes import count
from rpx_xr.errors import RpxError
from rpx_xr.report import captions, formatting, remarks
from rpx_xr.report.columns import Column, Row, grouped, limits, name_of, score_names, scores, text
from rpx_xr.report.grid import Line, grid, paragraph, show
from rpx_xr.report.results import Results

BLANK: Line = ("", "")
# Of one kind of reason, under one table.
MOST_REASONS = 20
BAR_WIDTH = 20


def print_summary(results: object) -> None:
    """A table for each task: a row a run, with the best `j_min` first."""
    found = Results.of(results)
    groups = [name for name in ("summary", "bootstrap") if name in found.groups]
    if not groups:
        return print_comparison(found)
    by = [dim for dim in found.run_dims if dim == "task"]
    within = [dim for dim in found.run_dims if dim != "task"]
    notes = [found.notes(group) for group in groups]
    lines: list[Line] = []
    others: list[remarks.Note] = []
    tables = grouped(found, by)
    for rows in tables.values():
        lines += _heading(name_of(rows[0], by))
        lines += grid(_names(rows, within), _summary_columns(found, rows))
        own = remarks.notes_of(rows, within, notes)
        lines += _reasons([note for note in own if remarks.is_reason(note)])
        lines.append(BLANK)
        named = remarks.notes_of(rows, within + by if len(tables) > 1 else within, notes)
        others += [note for note in named if not remarks.is_reason(note)]
    lines += paragraph(f"{captions.intervals(found)} {captions.test(found)}".strip(), "dim")
    show(lines)
    _print_notes(found, others)


def print_comparison(results: object) -> None:
    """A leaderboard for each task, which shows the ranks that each model may hold."""
    found = Results.of(results)
    if found.comparison is None:
        tree = getattr(results, "children", {}).get("comparison")
        reason = "These results hold no comparison. Make them with analyze or compare."
        raise RpxError(reason if tree is None else tree.attrs.get("notes", reason))
    by = [dim for dim in found.run_dims if dim != "model"]
    notes = [[note.replace("\n", " ") for note in found.notes("comparison")]]
    n_units = found.flat(found.comparison["n_units"])
    lines: list[Line] = []
    for rows in grouped(found, by).values():
        ranked = [row for row in rows if not math.isnan(row["rank_estimate"])]
        ranked.sort(key=lambda row: row["rank_estimate"])
        units = n_units[rows[0]["_place"]]
        lines += _heading(": ".join(filter(None, [name_of(rows[0], by), _basis(ranked, units)])))
        if ranked:
            lines += grid(_names(ranked, ["model"]), _comparison_columns(found, ranked))
            lines += _verdict(ranked, len(ranked) == len(rows))
        lines += _reasons(remarks.notes_of(rows, ["model"], notes))
        lines.append(BLANK)
    lines += paragraph(_legend(found), "dim")
    show(lines)
    _print_notes(found, [])


def _heading(title: str) -> Iterator[Line]:
    if title:
        yield from paragraph(title, "bold")


def _names(rows: Sequence[Row], dims: Sequence[str]) -> Column:
    return Column(dims[0] if len(dims) == 1 else "run", [name_of(row, dims) for row in rows])


def _summary_columns(results: Results, rows: Sequence[Row]) -> list[Column]:
    level = results.options("bootstrap").get("confidence_level")
    interval = f"{formatting.level(level)} CI" if level else "interval"
    return [
        *(
            Column(
                formatting.title(name),
                scores(results, rows, name),
                interval,
                limits(rows, name, formatting.span),
                is_text=True,
            )
            for name in score_names(results)
        ),
        Column(
            "effect",
            text(rows, "effect", lambda effect: effect or formatting.NOT_AVAILABLE),
            "p",
            text(rows, "p_value", formatting.p_value),
            is_text=True,
        ),
        Column(
            "kept",
            text(rows, "n_eff", formatting.whole),
            "dropped",
            text(rows, "n_dropped", formatting.whole),
        ),
    ]


def _comparison_columns(results: Results, rows: Sequence[Row]) -> list[Column]:
    def beside_reference(cells: list[str], own: str = "") -> list[str]:
        pairs = zip(rows, cells, strict=False)
        return [own if row["model"] == results.reference else cell for row, cell in pairs]

    n_ranks = int(max(row["rank_high"] for row in rows))
    signed = partial(formatting.interval, signed=True)
    return [
        Column(
            formatting.title(results.ranked_by), text(rows, "shared_estimate", formatting.score)
        ),
        Column("rank", text(rows, "rank_estimate", formatting.whole)),
        Column(
            "range",
            limits(rows, "rank_estimate", formatting.rank_range),
            is_text=True,
        ),
        Column(
            f"1{n_ranks:>{min(n_ranks, BAR_WIDTH) - 1}}" if n_ranks > 2 else "",
            [_bar(row, n_ranks) for row in rows if results.reference is None],
            is_text=True,
        ),
        Column("P(best)", text(rows, "p_best", formatting.share)),
        Column(
            "difference",
            beside_reference(text(rows, "difference", formatting.difference), "reference"),
            "interval",
            beside_reference(limits(rows, "difference", signed)),
        ),
        Column("p adj.", beside_reference(text(rows, "p_adjusted", formatting.p_value))),
    ]


def _bar(row: Row, n_ranks: int) -> str:
    """The ranks from 1 to the last, with the model's range drawn and its own rank marked."""
    width = min(n_ranks, BAR_WIDTH)
    low, at, high = (
        round((row[name] - 1) * (width - 1) / max(n_ranks - 1, 1))
        for name in ("rank_low", "rank_estimate", "rank_high")
    )
    return "." * low + "=" * (at - low) + "#" + "=" * (high - at) + "." * (width - 1 - high)


def _basis(ranked: Sequence[Row], n_units: int) -> str:
    if not ranked:
        return "no model could be compared"
    n_shared = ranked[0]["n_shared"]
    clusters = f" in {count(n_units, 'cluster')}" if n_units < n_shared else ""
    return f"{count(len(ranked), 'model')} on {count(n_shared, 'shared scene')}{clusters}"


def _verdict(ranked: Sequence[Row], complete: bool) -> Iterator[Line]:
    contenders = [str(row["model"]) for row in ranked if row["rank_low"] == 1]
    if len(ranked) < 2 or math.isnan(ranked[0]["p_best"]) or not contenders:
        return
    if ranked[0]["rank_high"] == 1:
        sentence = (
            f"{contenders[0]} is better than every other{'' if complete else ' ranked'} model."
        )
    else:
        sentence = f"No model is shown to be better than: {remarks.names(contenders, 12)}."
    yield from paragraph(sentence, indent="  ")


def _legend(results: Results) -> str:
    sentences = [captions.ranks(results, in_full=True)]
    if results.reference is None:
        sentences.append("A bar spans the ranks that the data leave open, and # is the estimate.")
    else:
        sentences.append(
            f"Differences are from {results.reference}; their intervals and p allow for there "
            "being several."
        )
    return " ".join(filter(None, [*sentences, "P(best) is the share of resamples won."]))


def _reasons(notes: Sequence[remarks.Note]) -> Iterator[Line]:
    for line in remarks.once_each_kind(notes, MOST_REASONS):
        yield from paragraph(line, indent="  ")


def _print_notes(results: Results, notes: Sequence[remarks.Note]) -> None:
    sentences = remarks.rows_left_out(results) + remarks.once_each_kind(notes, 1)
    lines = (line for each in sentences for line in paragraph(f"note: {each}", indent="  "))
    show(lines, sys.stderr)
