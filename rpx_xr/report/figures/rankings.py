"""How the runs stand against each other: ranks, differences, and robustness against quality."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report.columns import notation_of
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    INK,
    LIGHT,
    ROW_HEIGHT,
    Canvas,
    Entry,
    Estimates,
    colour_scale,
    legend_mark,
    round_ticks,
    series_style,
)
from rpx_xr.report.figures.rows import (
    TOP,
    Labels,
    Rows,
    better,
    board,
    chosen,
    level_of,
    phase_scores,
    required,
    short_list,
)
from rpx_xr.report.figures.text import LITERAL, SMALL, short
from rpx_xr.report.formatting import title
from rpx_xr.report.groups import of_task
from rpx_xr.report.results import Results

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
    found, rows = _ranked(results, task, models)
    rows, canvas = rows.first(top), Canvas(ax)
    pitch = min(ROW_HEIGHT, COMPACT_HEIGHT / len(rows.runs)) if compact else ROW_HEIGHT
    ax, y, rank = canvas.ax, rows.draw(canvas, pitch=pitch), rows.column("rank_estimate")
    canvas.guides(y)
    ranges = {"rank": (LIGHT, "for all at once"), "own_rank": (COLOURS[0], "for one model")}
    if found.reference is not None and "own_rank_low" in rows.runs:
        del ranges["rank"]  # only a model's own range agrees with its p-value
    entries, worst = list[Entry](), np.nanmax([1, *rank])
    for name, (colour, label) in ranges.items():
        _, low, high = rows.estimates(name)
        if (known := np.isfinite(low)).any():
            thickness = min(canvas.pitch, 4.5 if name == "rank" else 1.5)
            ends = low[known] - 0.3, high[known] + 0.3
            ax.hlines(y[known], *ends, color=colour, linewidth=thickness, zorder=1)
            entries.append((Patch(color=colour), f"{level_of(found, 'comparison')}range {label}"))
            worst = max(worst, high[known].max())
    ax.plot(rank, y, **series_style(0, min(3, canvas.pitch), color=INK, markeredgewidth=0))
    margin = max(0.5, 0.02 * worst)
    ax.set_xlim(1 - margin, worst + margin)
    ticks = round_ticks(integer=True).tick_values(0, worst)
    ax.set_xticks([1, *(tick for tick in ticks if max(1, 0.15 * worst) < tick <= worst)])
    left_out = np.isnan(rank)
    canvas.remark(y[left_out], ["left out"] * left_out.sum())
    statistics = [found.ranked_by(task) for task in rows.tasks]
    formats = [notation_of(found, *each).show for each in zip(statistics, rows.tasks, strict=True)]
    scores = zip(rows.task_numbers, rows.column("shared_estimate"), strict=True)
    canvas.remark(y, [formats[task](value) for task, value in scores], x=1.02)
    if entries:
        canvas.legend(entries)
    score = short_list(map(title, filter(None, statistics)), 3)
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
    found, rows = _ranked(results, task, models)
    comparison = required(found, "comparison", "difference", "other")

    def kind_of(task: Any) -> tuple[str, bool, bool] | None:
        higher, log = (
            bool(of_task(comparison, name, task).any()) if name in comparison else default
            for name, default in (("higher_is_better", True), ("is_ratio", False))
        )
        return (statistic, higher, log) if (statistic := found.ranked_by(task)) else None

    rows, kind = rows.alike(kind_of, "their statistic differs")
    rows, (statistic, higher, log) = rows.first(top), kind or ("", True, False)
    names = ("ratio", "ratio_low", "ratio_high") if log else ("difference", "ci_low", "ci_high")
    gaps = Estimates(*(found.flat(comparison[name], "other")[rows.runs.index] for name in names))
    canvas, others = Canvas(ax), comparison.get_index("other")
    score, minus = short(title(statistic), 150), "divided by" if log else "minus"
    hint = better("higher" if higher else "lower")
    test = f"the {level_of(found, 'comparison')}interval leaves out {int(log)}"
    reference = found.reference if reference is None else reference
    if reference is None:
        if np.isfinite(rows.column("rank_estimate")).sum() < 2:
            return canvas.nothing("There are no two models to compare.")
        y, grid = _pairs(canvas, rows, others, gaps)
        canvas.cells(
            grid.value,
            y,
            [str(number + 1) for number in range(grid.value.shape[1])],
            f"{score}: row {minus} column{hint}",
            DIVERGING + "_r" * (not higher),
            colour_scale(grid.value, log=log, centred=True, fence=5),
            numbered=False,
            sure=grid.exclude(int(log)),
        )
        canvas.notes.append(f"Dots: {test}. The intervals all hold at once.")
        return canvas.finish("Model, numbered as in the rows")

    chosen(others.to_frame(name="reference"), {"reference": [reference]})
    itself = (rows.runs["model"] == reference).to_numpy()
    gaps = gaps.at(slice(None), others.get_loc(reference))
    missing, y = np.isnan(gaps.value) & ~itself, rows.draw(canvas)
    canvas.guides(y)
    canvas.span("x", gaps, log, int(log))
    canvas.ax.axvline(int(log), color=GREY, linewidth=0.6, zorder=1)
    style, gaps = series_style(0, min(3.5, 0.45 * canvas.pitch)), gaps.at(~itself)
    canvas.marks(y[~itself], gaps, ~gaps.exclude(int(log)), style)
    canvas.remark(y[itself], ["reference"] * itself.sum())
    canvas.remark(y[missing], ["not compared"] * missing.sum())
    canvas.notes.append(f"Filled: {test}. The intervals all hold at once.")
    return canvas.finish(f"{score} {minus} that of {short(reference)}{hint}")


def _ranked(results: object, task: Labels, models: Labels) -> tuple[Results, Rows]:
    found, rows = board(results, task, models)
    required(found, "comparison", "rank_estimate")
    order = np.lexsort([rows.column("rank_estimate"), rows.task_numbers])
    return found, replace(rows, runs=rows.runs.iloc[order])


def _pairs(
    canvas: Canvas, rows: Rows, others: Any, gaps: Estimates
) -> tuple[np.ndarray, Estimates]:
    """Rows are numbered within their task, and column n is the model of that task's row n."""
    compared = np.isfinite(rows.column("rank_estimate"))
    left_out = np.array(rows.names(), dtype=object)[~compared]
    rows, fields = replace(rows, runs=rows.runs[compared]), np.array(gaps.at(compared))
    boards = [rows.runs[dim] for dim in rows.dims if dim != "model"] or rows.task_numbers
    grouped = rows.runs["model"].groupby(boards, sort=False)
    numbers = grouped.cumcount().to_numpy() + 1
    grid = np.full((3, len(numbers), numbers.max()), np.nan)
    for members in grouped.indices.values():
        places = others.get_indexer(rows.runs["model"].iloc[members])
        grid[:, members, : len(members)] = np.where(
            places < 0, np.nan, fields[:, members][..., places]
        )
    names = [f"{name} ({number})" for name, number in zip(rows.names(80), numbers, strict=True)]
    y = rows.draw(canvas, names)
    canvas.notes += [f"Left out: {short_list(left_out)}."] if len(left_out) else []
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
    found, rows = board(results, task, models)
    rows, (quality, label, direction, log) = rows.alike(
        partial(quality_of, found), "their quality has another measure"
    )
    if quality not in rows.runs and quality != "j_min" and not log:
        means = phase_scores(found, rows.runs, rows.tasks[0])[0].mean(axis=1)
        rows = replace(rows, runs=rows.runs.assign(**{quality: means}))
    if lacking := [name for name in (statistic, quality) if name not in rows.runs]:
        raise RpxError(
            f"robustness needs {' and '.join(lacking)}, which these results lack. Pass the result "
            "of rpx_xr.analyze or rpx_xr.summarize."
        )
    canvas, phi = Canvas(ax), PHI_TITLES[statistic]
    rows.introduce(canvas)
    x, y = rows.estimates(quality), rows.estimates(statistic)
    drawn, wanted = np.isfinite(x.value + y.value), _wanted(rows, named)
    if not drawn.any():
        return canvas.nothing(f"No run has both {phi} and {short(quality)}: see the runs' notes.")
    names = np.array(rows.names(70), dtype=object)[drawn]
    if not drawn.all():
        absent = short_list(np.array(rows.names(with_task=True))[~drawn])
        canvas.notes.append(f"Not drawn, as {phi} or {short(quality)} is unavailable: {absent}.")
    x, y, wanted = x.at(drawn), y.at(drawn), wanted[drawn]
    thresholds = [
        *_axis(canvas, "x", x, log, quality, found.thresholds),
        *_axis(canvas, "y", y, False, statistic, found.thresholds),
    ]
    if entries := _points(canvas, x, y, rows.task_numbers[drawn], rows.tasks) + thresholds:
        canvas.legend(entries)
    if np.isfinite([x.low, y.low]).any():
        canvas.notes.append(f"Bars are {level_of(found, 'bootstrap')}intervals.")
    if statistic != "phi" and "phi" in found.thresholds:
        canvas.notes.append(f"The protocol's threshold for Φ is for pooled Φ, not {phi}.")
    if named is None and len(names) > MOST_NAMED:
        wanted = _leaders(-x.value if direction == "lower" else x.value, y.value)
        canvas.notes.append(
            f"Of {len(names):,} runs, the {LEADERS} that the fewest others beat on both axes are "
            "named."
        )
    points = np.c_[np.clip(x.value, *canvas.ax.get_xlim()), y.value]
    _name_points(canvas, points[wanted], names[wanted])
    return canvas.finish(label, f"Robustness: {phi}")


def _axis(
    canvas: Canvas,
    axis: str,
    found: Estimates,
    log: bool,
    name: str,
    thresholds: Mapping[str, float],
) -> list[Entry]:
    """Fit an axis to a statistic, and draw its threshold if it has one."""
    marked = [thresholds[name]] if name in thresholds else []
    canvas.span(axis, found, log, *marked)
    line, dashes = (canvas.ax.axvline, ":") if axis == "x" else (canvas.ax.axhline, "--")
    style: Any = {"color": INK, "linewidth": 0.6, "linestyle": dashes, "zorder": 2}
    return [(line(at, **style), f"threshold: {PHI_TITLES.get(name, name)} {at:g}") for at in marked]


def _points(
    canvas: Canvas, x: Estimates, y: Estimates, numbers: np.ndarray, tasks: Sequence[Any]
) -> list[Entry]:
    """Each task has its colour. A point off the scale is an arrow at its end."""
    ax, (low, high), entries = canvas.ax, canvas.ax.get_xlim(), list[Entry]()
    faint: Any = {"linewidth": 0.6, "alpha": np.clip(5 / len(numbers), 0.1, 0.6), "zorder": 1}
    for number, task in enumerate(tasks):
        style = series_style(number, 3.5 if len(numbers) <= MOST_NAMED else 2)
        across, (up, bottom, top) = x.at(numbers == number), y.at(numbers == number)
        shapes = np.select([across.value < low, across.value > high], ["<", ">"], style["marker"])
        value, left, right = np.clip(across, low, high)
        ax.hlines(up, left, right, color=style["color"], **faint)
        ax.vlines(value, bottom, top, color=style["color"], **faint)
        for shape in np.unique(shapes):
            own = shapes == shape
            ax.plot(value[own], up[own], zorder=3, clip_on=False, **style | {"marker": shape})
        entries.append((legend_mark(**style), str(task)))
    return entries if 1 < len(entries) <= MOST_IN_LEGEND else []


def quality_of(results: Results, task: Any) -> tuple[str, str, str | None, bool]:
    """The column that says how good a run is; its title, its direction, and whether it is `log`."""
    rules = results.rules(task)
    if rules.has_windows or not rules.metrics:
        return "j_min", "Quality: j_min, the JEDI of the worst phase", "higher", False
    spec = rules.metrics[0]
    label = f"Quality: {'geometric ' * spec.log}mean {short(spec.name)}"
    label += f" relative to {short(rules.relative_to)}" * bool(rules.relative_to)
    return f"mean[{spec.name}]", label + better(spec.direction), spec.direction, spec.log


def _wanted(rows: Rows, named: Labels) -> np.ndarray:
    if isinstance(named, list | tuple) and not named:
        return np.zeros(len(rows.runs), dtype=bool)
    return rows.runs.index.isin(chosen(rows.runs, {"model": named}).index)


def _leaders(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    beaten = [
        np.count_nonzero((x > own_x) & (y > own_y)) for own_x, own_y in zip(x, y, strict=True)
    ]
    return np.isin(np.arange(len(x)), np.lexsort([-x, np.array(beaten)])[:LEADERS])


def _name_points(canvas: Canvas, points: np.ndarray, names: np.ndarray) -> None:
    """Write the names in a column right of the axes, with a line to each point.

    From the top down, each place takes the point that it sees highest. All other points and
    places then lie below that line, so no two lines cross.
    """
    ax, n = canvas.ax, len(points)
    height = (
        max(150, 1.25 * SMALL * n) if canvas.own_figure else ax.bbox.height * 72 / ax.figure.dpi
    )
    canvas.height += height
    step = min(1.25 * SMALL / height, 1 / max(n, 1))
    across, up = (ax.transScale + ax.transLimits).transform(points).T
    # Each place is level with a point, but for the room that the others need.
    stack = step * (np.arange(n) + 0.5)
    slack = np.sort(up) - stack
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    waiting = np.ones(n, dtype=bool)
    line = {
        "arrowstyle": "-",
        "color": "#999999",
        "linewidth": 0.3,
        "relpos": (0, 0.5),
        "patchA": None,
    }
    for place in (np.clip(slack, 0, 1 - n * step) + stack)[::-1]:
        point = np.where(waiting, (up - place) / (1.04 - across), -np.inf).argmax()
        waiting[point] = False
        ax.annotate(
            names[point],
            tuple(points[point]),
            (1.04, place),
            textcoords="axes fraction",
            va="center",
            fontsize=step * height / 1.25,
            arrowprops=line | {"shrinkA": 1, "shrinkB": 2},
            annotation_clip=False,
            zorder=0.5,  # under the bars
            **LITERAL,
        )
