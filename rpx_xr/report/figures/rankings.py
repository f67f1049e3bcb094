"""How the runs stand against each other: ranks, differences, and robustness against quality."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    INK,
    LIGHT,
    ROW_HEIGHT,
    Canvas,
    Entry,
    Estimates,
    colour_scale,
    round_ticks,
    series_style,
)
from rpx_xr.report.figures.rows import TOP, Labels, Rows, better, chosen, interval, short_list
from rpx_xr.report.figures.scenes import phase_scores
from rpx_xr.report.figures.text import LITERAL, SMALL, short
from rpx_xr.report.formatting import title
from rpx_xr.report.results import ENDS, Runs
from rpx_xr.report.tables import Notation

PHI_TITLES = {"phi": "pooled Φ", "phi_paired": "paired Φ", "phi_rank": "rank Φ"}
# Beyond this many points a column has no room for all names, and only the leaders get theirs.
MOST_NAMED, LEADERS = 32, 12
MOST_IN_LEGEND = 15
COMPACT_HEIGHT = 260


def leaderboard(
    results: object,
    *,
    compact: bool = False,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw each model's rank with its ranges, beside the score that it is ranked by.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `compare`.
    compact : bool
        Fit a board of any size into a third of a page, naming only some of its rows.
    task, models : label or list of labels, optional
        Which to show; all by default. Ranks and intervals stay those of `results`.
    top : int or None
        The most rows of a task, or None for all. Many tasks share 400 rows.
    ax : Axes, optional
        Where to draw. By default on a new figure, one column wide.

    Returns
    -------
    Axes
        The light ranges all hold at once; a dark one holds for its own model alone.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> ranks = rx.compare(rx.from_records(rx.simulate(rng=0)), rng=0)
    >>> rx.plot.leaderboard(ranks).get_xlabel()
    'Rank by j_min (1 is best)'
    """
    rows, canvas = _ranked(results, task, models, "rank_estimate").first(top), Canvas(ax)
    runs, found = rows.runs, rows.runs.results
    pitch = min(ROW_HEIGHT, COMPACT_HEIGHT / len(runs)) if compact else ROW_HEIGHT
    ax, y, rank = canvas.ax, rows.draw(canvas, pitch=pitch), runs["rank_estimate"]
    canvas.guides(y)
    ranges = {"rank": (LIGHT, 4.5, "all at once"), "own_rank": (COLOURS[0], 1.5, "one model")}
    if found.reference is not None and "own_rank_low" in runs:
        del ranges["rank"]  # only a model's own range agrees with its p-value
    entries, worst = [], np.nanmax([1, *rank])
    for name, (colour, thickness, scope) in ranges.items():
        low, high = runs[f"{name}_low"], runs[f"{name}_high"]
        if (known := np.isfinite(low)).any():
            ends = low[known] - 0.3, high[known] + 0.3
            ax.hlines(y[known], *ends, color=colour, lw=min(canvas.pitch, thickness), zorder=1)
            entries.append((Patch(color=colour), interval(found.comparison, f"range for {scope}")))
            worst = max(worst, high[known].max())
    canvas.legend(entries)
    ax.plot(rank, y, **series_style(0, min(3, canvas.pitch), color=INK, markeredgewidth=0))
    margin, ticks = max(0.5, 0.02 * worst), round_ticks(integer=True).tick_values(0, worst)
    ax.set_xlim(1 - margin, worst + margin)
    ax.set_xticks([1, *(tick for tick in ticks if max(1, 0.15 * worst) < tick <= worst)])
    scores: list[str] = []
    for own in runs.split(["task"]):
        scores += map(
            Notation.of(own, own.common("ranked_by")).show, own["shared_estimate"].tolist()
        )
    canvas.remark(y, scores, x=1.02)
    canvas.remark(y[np.isnan(rank)], "left out")
    score = short_list(map(title, filter(None, runs["ranked_by"].tolist())), 3)
    canvas.notes.append(f"Right: {score} on the data that all ranked models have.")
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
    """Draw every pair's difference as a map, or each model's from a reference with its interval.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `compare`. If that had a `reference`, it is the one here.
    reference : label, optional
        A model to show the differences from. Their intervals stay those of `results`.
    task, models, top, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        With ratios in place of differences for a statistic of a `log` metric.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> ranks = rx.compare(rx.from_records(rx.simulate(rng=0)), rng=0)
    >>> rx.plot.differences(ranks, reference="model-01").get_xlabel()
    'j_min minus that of model-01 (higher is better)'
    """

    def kind_of(runs: Runs) -> tuple[str, bool, bool] | None:
        statistic, is_ratio = runs.common("ranked_by"), runs.of("comparison", "is_ratio")[0] == 1
        return (statistic, runs.common("higher_is_better"), bool(is_ratio)) if statistic else None

    rows = _ranked(results, task, models, "difference")
    rows, kind = rows.alike(kind_of, "their statistic differs")
    rows, (statistic, higher, log) = rows.first(top), kind or ("", True, False)
    runs, found, canvas = rows.runs, rows.runs.results, Canvas(ax)
    names = ("ratio", "ratio_low", "ratio_high") if log else ("difference", "ci_low", "ci_high")
    gaps = Estimates(*(runs.of("comparison", name, "other") for name in names))
    others = pd.Index(found.comparison.labels("other"))
    score, minus = short(title(statistic), 150), "divided by" if log else "minus"
    hint = better("higher" if higher else "lower")
    test = f"the {interval(found.comparison)} leaves out {log:d}. The intervals all hold at once."
    if (reference := found.reference if reference is None else reference) is not None:
        chosen(others.to_frame(name="reference"), {"reference": [reference]})
        gaps = gaps.at(..., others.get_loc(reference))
    if np.isnan(gaps.value).all() or (reference is None and len(runs.ranked()) < 2):
        return canvas.nothing("There are no two models to compare.")
    if reference is None:
        y, grid = _pairs(canvas, rows, others, gaps)
        numbers = [str(number + 1) for number in range(grid.value.shape[1])]
        label, colours = f"{score}: row {minus} column{hint}", DIVERGING + "_r" * (not higher)
        scale, sure = colour_scale(grid.value, log=log, centred=True, fence=5), grid.exclude(log)
        canvas.cells(grid.value, y, numbers, label, colours, scale, numbered=False, sure=sure)
        canvas.notes.append(f"Dots: {test}")
        return canvas.finish("Model, numbered as in the rows")
    itself = runs["model"] == reference
    canvas.guides(y := rows.draw(canvas))
    canvas.span("x", gaps, log, int(log))
    canvas.marks(y[~itself], gaps.at(~itself), 0, gaps.exclude(log)[~itself], None)
    canvas.remark(y[itself], "reference")
    canvas.remark(y[np.isnan(gaps.value) & ~itself], "not compared")
    canvas.notes.append(f"Filled: {test}")
    return canvas.finish(f"{score} {minus} that of {short(reference)}{hint}")


def _ranked(results: object, task: Labels, models: Labels, variable: str) -> Rows:
    rows = Rows.of(results, task, models, f"comparison/{variable}")
    return rows.take(np.lexsort([rows.runs["rank_estimate"], rows.task_numbers]))


def _pairs(canvas: Canvas, rows: Rows, others: pd.Index, gaps: Estimates) -> tuple[Any, Estimates]:
    """Rows are numbered within their board, and column n is the model of that board's row n."""
    compared = np.isfinite(rows.runs["rank_estimate"])
    left_out = short_list(np.array(rows.names())[~compared])
    rows, fields = rows.take(compared), np.array(gaps.at(compared))
    boards = rows.runs.boards()
    grid = np.full((3, len(rows.runs), max(map(len, boards))), np.nan)
    numbers = np.zeros(len(rows.runs), dtype=int)
    for board in boards:
        own, places = np.isin(rows.runs.places, board.places), others.get_indexer(board["model"])
        grid[:, own, : len(board)] = np.where(places < 0, np.nan, fields[:, own][..., places])
        numbers[own] = np.arange(len(board)) + 1
    y = rows.draw(
        canvas, [f"{name} ({n})" for name, n in zip(rows.names(80), numbers, strict=True)]
    )
    canvas.notes.append(left_out and f"Left out: {left_out}.")
    return y, Estimates(*grid)


def robustness(
    results: object,
    *,
    statistic: str = "phi",
    task: Labels = None,
    models: Labels = None,
    named: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's Φ against its quality, with their intervals and the protocol's thresholds.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `bootstrap`, or without intervals from `summarize`.
    statistic : {"phi", "phi_paired", "phi_rank"}
        The protocol's threshold is for the first alone.
    task, models, ax
        As in `leaderboard`.
    named : label or list of labels, optional
        The models whose points get a name. By default all, or with more than 32 points the 12
        that the fewest others beat on both axes.

    Returns
    -------
    Axes
        Quality is `j_min`, or without windows the mean of the first metric.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.plot.robustness(rx.summarize(rx.from_records(rx.simulate(rng=0)))).get_ylabel()
    'Robustness: pooled Φ'
    """
    check_choice("statistic", statistic, PHI_TITLES)
    rows = Rows.of(results, task, models)
    rows, kind = rows.alike(quality_of, "their quality has another measure")
    runs, (quality, label, direction, log), phi = rows.runs, kind, PHI_TITLES[statistic]
    x, y = (Estimates(*(runs[name + end] for end in ENDS)) for name in (quality, statistic))
    lacking = [name for name in (statistic, quality) if name not in runs]
    if lacking == [quality] and quality != "j_min" and not log:
        x = Estimates.exact(phase_scores(runs)[0].mean(axis=1).to_numpy())
    elif lacking:
        raise RpxError(
            f"robustness needs {' and '.join(lacking)}, which these results lack. Pass the result "
            "of rpx_xr.analyze or rpx_xr.summarize."
        )
    canvas, drawn = Canvas(ax), np.isfinite(x.value + y.value)
    thresholds = runs.results.thresholds
    rows.introduce(canvas)
    if not drawn.any():
        return canvas.nothing(f"No run has both {phi} and {short(quality)}: see the runs' notes.")
    if absent := short_list(np.array(rows.names(with_task=True))[~drawn]):
        canvas.notes.append(f"Not drawn, as {phi} or {short(quality)} is unavailable: {absent}.")
    x, y, lines = x.at(drawn), y.at(drawn), []
    for axis, own, name, dashes in (("x", x, quality, ":"), ("y", y, statistic, "--")):
        at = thresholds.get(name)
        if line := canvas.span(axis, own, log and axis == "x", at, color=INK, ls=dashes, zorder=2):
            lines.append((line, f"threshold: {PHI_TITLES.get(name, name)} {at:g}"))
    canvas.legend(_crosses(canvas, x, y, rows.task_numbers[drawn], rows.tasks) + lines)
    if np.isfinite([x.low, y.low]).any():
        canvas.notes.append(f"Bars are {interval(runs.results.bootstrap)}s.")
    if statistic != "phi" and "phi" in thresholds:
        canvas.notes.append(f"The protocol's threshold for Φ is for pooled Φ, not {phi}.")
    wanted = np.arange(n_drawn := drawn.sum())
    if named is not None:
        places = chosen(runs, {"model": named}).places if np.size(named) else []
        wanted = wanted[np.isin(runs.places[drawn], places)]
    elif n_drawn > MOST_NAMED:
        merit = -x.value if direction == "lower" else x.value
        beaten = [np.sum((merit > merit[at]) & (y.value > y.value[at])) for at in wanted]
        wanted = np.lexsort([-merit, np.array(beaten)])[:LEADERS]
        canvas.notes.append(
            f"Of {n_drawn:,} runs, the {LEADERS} that the fewest others beat on both axes are "
            "named."
        )
    names = np.array(rows.names(70), dtype=object)[drawn]
    points = np.c_[np.clip(x.value, *canvas.ax.get_xlim()), y.value]
    _name_points(canvas, points[wanted], names[wanted])
    return canvas.finish(label, f"Robustness: {phi}")


def _crosses(canvas: Canvas, x: Estimates, y: Estimates, numbers: Any, tasks: Any) -> list[Entry]:
    """Points with both intervals, in each task's colour. `numbers` gives each one's task."""
    faint: Any = {"linewidth": 0.6, "alpha": np.clip(5 / len(numbers), 0.1, 0.6), "zorder": 1}
    entries, across = list[Entry](), Estimates(*np.clip(x, *canvas.ax.get_xlim()))
    for number, task in enumerate(tasks):
        style = series_style(number, 3.5 if len(numbers) <= MOST_NAMED else 2)
        (value, left, right), (up, low, high) = (at.at(numbers == number) for at in (across, y))
        canvas.ax.hlines(up, left, right, color=style["color"], **faint)
        canvas.ax.vlines(value, low, high, color=style["color"], **faint)
        canvas.points(x.value[numbers == number], up, style, filled=True)
        entries.append((Line2D([], [], **style), str(task)))
    return entries if 1 < len(entries) <= MOST_IN_LEGEND else []


def quality_of(runs: Runs) -> tuple[str, str, str | None, bool]:
    """The column that says how good a run is; its title, its direction, and whether it is `log`."""
    rules, spec = runs.rules, runs.rules.first_metric
    if rules.has_windows or not rules.metrics:
        return "j_min", "Quality: j_min, the JEDI of the worst phase", "higher", False
    label = f"Quality: {'geometric ' * spec.log}mean {short(spec.name)}"
    label += f" relative to {short(rules.relative_to)}" * bool(rules.relative_to)
    return f"mean[{spec.name}]", label + better(spec.direction), spec.direction, spec.log


def _name_points(canvas: Canvas, points: np.ndarray, names: np.ndarray) -> None:
    """Write the names in a column right of the axes, with a line to each point.

    From the top down, each place takes the point that it sees highest. All other points and
    places then lie below that line, so no two lines cross.
    """
    ax, n = canvas.ax, len(points)
    height = max(150, 1.25 * SMALL * n) if canvas.own_figure else canvas.given_height
    canvas.height += height
    step = min(1.25 * SMALL / height, 1 / max(n, 1))
    across, up = (ax.transScale + ax.transLimits).transform(points).T
    # Each place is level with a point, but for the room that the others need.
    stack = step * (np.arange(n) + 0.5)
    slack = np.sort(up) - stack
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    waiting = np.ones(n, dtype=bool)
    line = {"arrowstyle": "-", "color": "#999999", "lw": 0.3, "relpos": (0, 0.5), "patchA": None}
    style = {"va": "center", "fontsize": step * height / 1.25, "zorder": 0.5, **LITERAL}
    style |= {"annotation_clip": False, "arrowprops": line | {"shrinkA": 1, "shrinkB": 2}}
    for place in (np.clip(slack, 0, 1 - n * step) + stack)[::-1]:
        at = np.where(waiting, (up - place) / (1.04 - across), -np.inf).argmax()
        waiting[at] = False
        ax.annotate(names[at], tuple(points[at]), (1.04, place), textcoords=ax.transAxes, **style)
