"""A comparison's ranks and differences."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rpx_xr.report import formatting
from rpx_xr.report.columns import score_text
from rpx_xr.report.figures.board import TOP, Labels, Rows, board, chosen, required, some
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    INK,
    Canvas,
    round_ticks,
    series_style,
)
from rpx_xr.report.figures.text import SMALL, literal, shortened
from rpx_xr.report.results import Results

LEFT_OUT = "left out"


def leaderboard(
    results: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Each model's rank with its interval, beside the score that it is ranked by.

    Args:
        results: From `analyze` or `compare`.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most rows for a task, or None for all.
    """
    found, rows = _ranked(results, task, models, top, "leaderboard")
    canvas, score = Canvas(ax), formatting.title(found.ranked_by)
    ax, y = canvas.ax, rows.draw(canvas)
    rank, low, high = (rows.column(f"rank_{end}") for end in ("estimate", "low", "high"))
    _intervals(canvas, y, rank, low, high)
    left_out = np.isnan(rank)
    canvas.remark(y[left_out], [LEFT_OUT] * left_out.sum())
    worst = np.nanmax([1, *rank, *high])
    margin = max(0.5, 0.03 * worst)
    ax.set_xlim(1 - margin, worst + margin)
    ticks = round_ticks(integer=True).tick_values(0, worst)
    ax.set_xticks([1, *(tick for tick in ticks if max(1, 0.15 * worst) < tick <= worst)])
    for place, value in zip(y, rows.column("shared_estimate"), strict=True):
        if place in canvas.named_rows:
            ax.text(
                1.02,
                place,
                score_text(found, found.ranked_by)(value),
                transform=ax.get_yaxis_transform(),
                va="center_baseline",
                color=INK,
                **literal(size=min(SMALL, canvas.row_font)),
            )
    canvas.notes.append(f"Right: {score} on the scenes that all ranked models kept.")
    if np.isfinite(low).any():
        canvas.notes.append(f"Bars are {_level(found)}rank intervals that all hold at once.")
    return canvas.finish(f"Rank by {score} (1 is best)")


def differences(
    results: object,
    *,
    reference: Any = None,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Every pair's difference as a map, or each model's from one reference with its interval.

    Args:
        results: From `analyze` or `compare`. If that had a `reference`, it is the one here.
        reference: A model to show the differences from. Their intervals stay those of `results`.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most rows for a task, or None for all.
    """
    found, rows = _ranked(results, task, models, top, "differences")
    comparison = required(found, "comparison", "difference", "differences")
    others = comparison.get_index("other")
    fields = np.array(
        [
            found.flat(comparison[name], "other")[rows.runs.index]
            for name in ("difference", "ci_low", "ci_high")
        ]
    )
    reference = found.reference if reference is None else reference
    if reference is None:
        return _pairs(Canvas(ax), found, rows, fields)
    chosen(others.to_frame(name="reference"), {"reference": [reference]})
    value, low, high = fields[..., others.get_loc(reference)]
    canvas = Canvas(ax)
    y = rows.draw(canvas)
    itself = (rows.runs["model"] == reference).to_numpy()
    missing = np.isnan(value) & ~itself
    value, low, high = np.where(itself, np.nan, [value, low, high])
    _intervals(canvas, y, value, low, high, hollow=~((low > 0) | (high < 0)))
    canvas.ax.axvline(0, color=GREY, linewidth=0.6, zorder=1)
    canvas.remark(y[itself], ["reference"] * itself.sum())
    canvas.remark(y[missing], ["not compared"] * missing.sum())
    canvas.notes.append(
        f"Bars are {_level(found)}intervals that all hold at once. A filled point's excludes 0."
    )
    score = formatting.title(found.ranked_by)
    return canvas.finish(f"{score} minus that of {shortened([reference])[0]}")


def _ranked(
    results: object, task: Labels, models: Labels, top: int | None, figure: str
) -> tuple[Results, Rows]:
    found, rows = board(results, task, models)
    required(found, "comparison", "rank_estimate", figure)
    order = np.lexsort([rows.column("rank_estimate"), rows.task_numbers])
    return found, replace(rows, runs=rows.runs.iloc[order]).first(top, "rank")


def _level(results: Results) -> str:
    confidence = results.options("comparison").get("confidence_level")
    return f"{formatting.level(confidence)} " if confidence else ""


def _intervals(
    canvas: Canvas,
    y: np.ndarray,
    value: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    hollow: np.ndarray | bool = False,
) -> None:
    canvas.guides(y)
    bounded, size = np.isfinite(low), min(3.5, 0.5 * canvas.row_font / canvas.row_step)
    canvas.ax.hlines(y[bounded], low[bounded], high[bounded], color=COLOURS[0], linewidth=size / 4)
    hollow = np.broadcast_to(hollow, y.shape)
    for own, face in ((~hollow, COLOURS[0]), (hollow, "white")):
        canvas.ax.plot(value[own], y[own], markerfacecolor=face, **series_style(0, size))


def _pairs(canvas: Canvas, results: Results, rows: Rows, fields: np.ndarray) -> Axes:
    """Rows are numbered within their task, and column n is the model of that task's row n."""
    compared = np.isfinite(rows.column("rank_estimate"))
    if compared.sum() < 2:
        return canvas.nothing("There are no two models to compare.")
    left_out = np.array(rows.names(), dtype=object)[~compared]
    rows, fields = replace(rows, runs=rows.runs[compared]), fields[:, compared]
    others = results.groups["comparison"].get_index("other")
    boards = [rows.runs[dim] for dim in rows.dims if dim != "model"] or rows.task_numbers
    grouped = rows.runs["model"].groupby(boards, sort=False)
    numbers = grouped.cumcount().to_numpy() + 1
    grid = np.full((3, len(numbers), numbers.max()), np.nan)
    for members in grouped.indices.values():
        places = others.get_indexer(rows.runs["model"].iloc[members])
        grid[:, members, : len(members)] = np.where(
            places < 0, np.nan, fields[:, members][..., places]
        )
    value, low, high = grid
    y = rows.draw(
        canvas, [f"{name} ({n})" for name, n in zip(rows.names(80), numbers, strict=True)]
    )
    largest = np.nanmax(np.abs(value), initial=0) or 0.01
    canvas.cells(
        value,
        y,
        [str(number + 1) for number in range(numbers.max())],
        f"{formatting.title(results.ranked_by)}: row minus column",
        DIVERGING,
        (-largest, largest),
    )
    row, column = np.nonzero((low > 0) | (high < 0))
    dark = np.abs(value[row, column]) > 0.65 * largest
    size = min(2.5, 0.5 * canvas.room / numbers.max())
    for own, colour in ((dark, "white"), (~dark, INK)):
        style = series_style(0, size, color=colour, markeredgewidth=0)
        canvas.ax.plot(column[own], y[row[own]], rasterized=len(row) > 1000, **style)
    canvas.notes.append(
        f"A dot marks a difference whose {_level(results)}interval excludes 0; the intervals all "
        "hold at once."
        if np.isfinite(low).any()
        else "The differences have no intervals."
    )
    if len(left_out):
        canvas.notes.append(f"Left out: {some(dict.fromkeys(left_out))}.")
    return canvas.finish("Model, numbered as in the rows")
