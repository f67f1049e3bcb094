"""Each run's phases, and the transitions between them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from rpx_xr.errors import check_fraction
from rpx_xr.report.figures.board import TOP, Labels, Rows, board, required, score_order
from rpx_xr.report.figures.canvas import COLOURS, GREY, Canvas, key, series_style
from rpx_xr.report.figures.text import shortened
from rpx_xr.report.rules import Rules


def jedi_by_phase(
    results: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Each run's JEDI in every phase. The leftmost mark of a row is its `j_min`.

    Args:
        results: From `analyze`, `summarize` or `jedi`.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most rows for a task, or None for all.
    """
    found, rows = board(results, task, models)
    summary = required(found, "summary", "jedi_phase", "jedi_by_phase")
    rows = rows.first(top, score_order(rows))
    in_order = [phase for own in rows.tasks for phase in Rules.of(found, own).phases]
    phases = summary.get_index("phase")
    places = phases.get_indexer(list(dict.fromkeys([*in_order, *phases])))
    values = found.flat(summary["jedi_phase"], "phase")[rows.runs.index][:, places]
    canvas = Canvas(ax)
    if np.isnan(values).all():
        return canvas.nothing("JEDI is unavailable for every run: see the runs' notes.")
    return _draw(canvas, rows, values, np.zeros_like(values, bool), list(phases[places]), "JEDI")


def transitions(
    results: object,
    *,
    alpha: float = 0.05,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Each run's Φ for every pair of phases, which is a paired Φ.

    Args:
        results: From `analyze`, `summarize` or `transitions`.
        alpha: A mark is filled where its Holm-adjusted p-value is below this.
        task: The task or tasks to show; all by default. `models` likewise.
        top: The most rows for a task, or None for all.
    """
    check_fraction("alpha", alpha)
    found, rows = board(results, task, models)
    summary = required(found, "summary", "transition_phi", "transitions")
    rows = rows.first(top, score_order(rows))
    values, p = (
        found.flat(summary[name], "transition")[rows.runs.index]
        for name in ("transition_phi", "transition_p_holm")
    )
    canvas = Canvas(ax)
    if np.isnan(values).all():
        return canvas.nothing("No run has a Φ for any transition: see the runs' notes.")
    labels = [
        label.replace("->", " → ") if label.count("->") == 1 else label
        for label in map(str, summary["transition"].values)
    ]
    test = f"Holm-adjusted p < {alpha:g}."
    return _draw(canvas, rows, values, ~(p < alpha), labels, "Paired Φ of the transition", test)


def _draw(
    canvas: Canvas,
    rows: Rows,
    values: np.ndarray,
    hollow: np.ndarray,
    labels: Sequence[object],
    title: str,
    test: str = "",
) -> Axes:
    """A mark for each (run, series), or a map where there are more series than colours."""
    used = np.isfinite(values).any(axis=0)
    values, hollow = values[:, used], hollow[:, used]
    names = shortened([label for label, use in zip(labels, used, strict=True) if use], 110)
    ax, y = canvas.ax, rows.draw(canvas)
    empty = np.isnan(values).all(axis=1)
    status = np.asarray(rows.runs.get("status", np.full(len(y), "ok")))[empty]
    canvas.remark(
        y[empty],
        [
            "unavailable" + (f": {each.replace('_', ' ')}" if test and each != "ok" else "")
            for each in status
        ],
    )
    if len(names) > len(COLOURS):
        canvas.cells(values, y, names, title, "viridis", (np.nanmin(values), np.nanmax(values)))
        if test:
            row, column = np.nonzero(~hollow)
            ax.plot(column, y[row], markerfacecolor="white", **series_style(0, 2, color="black"))
            canvas.notes.append(f"Dots: {test}")
        return canvas.finish()

    canvas.guides(y)
    ends = np.nanmin(values[~empty], axis=1), np.nanmax(values[~empty], axis=1)
    ax.hlines(y[~empty], *ends, color=GREY, linewidth=0.5, zorder=1)
    size = min(3.3, 0.5 * canvas.row_font / canvas.row_step)
    entries: list[tuple[Artist, str]] = []
    # A small step down for each series, so that equal values do not hide each other.
    steps = (np.arange(len(names)) - (len(names) - 1) / 2) * 0.4 / len(names)
    for number, (name, step) in enumerate(zip(names, steps, strict=True)):
        style = series_style(number, size)
        for own, face in ((~hollow[:, number], style["color"]), (hollow[:, number], "none")):
            ax.plot(values[own, number], y[own] + step, markerfacecolor=face, **style)
        entries.append((key(**series_style(number)), name))
    low, high = ends[0].min(), ends[1].max()
    margin = max(0.05 * (high - low), 0.005)
    ax.set_xlim(low - margin, high + margin)
    canvas.legend(entries)
    canvas.notes += [f"Filled marks: {test}"] if test else []
    return canvas.finish(title)
