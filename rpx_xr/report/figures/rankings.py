"""How the models of a task stand against each other: their ranks, and their differences."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import COLOURS, INK, LIGHT_BLUE, ROW_HEIGHT, Canvas, series_style
from rpx_xr.report.figures.maps import DIVERGING, HeatMap
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows, chosen
from rpx_xr.report.figures.scales import WithLimits, colour_scale, rank_ticks
from rpx_xr.report.figures.wording import axis_note, coverage_of, interval, ranked_by
from rpx_xr.report.notation import Notation
from rpx_xr.report.runs import Runs

COMPACT_HEIGHT = 260  # points, a third of a page
# A range reaches this far beyond its two ranks, so that one of a single rank shows too.
RANGE_OVERHANG = 0.3
# A map of differences follows them to this many times their median size: most pairs are close.
DIFFERENCE_FENCE = 5


def leaderboard(
    results: object,
    *,
    compact: bool = False,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each model's rank with its range, beside the score that it is ranked by.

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
    names : mapping, optional
        The name to show for a model, task, phase or metric. Other arguments take the real labels.
    percent : bool
        Show scores from 0 to 1 as 0 to 100. A Φ stays as it is.
    digits : int, optional
        The decimal places of the estimates that are written out.
    ax : Axes, optional
        Where to draw. By default on a new figure, one column wide if its names leave room.

    Returns
    -------
    Axes
        The ranges are those of the tables. A dark one starts at 1: that model could be first.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> ranks = rx.compare(rx.from_records(rx.simulate(rng=0)), rng=0)
    >>> rx.plot.leaderboard(ranks).get_xlabel()
    'Rank by j_min (1 is best)'
    """
    appearance = Appearance.of(names, percent, digits)
    rows = ranked_rows(results, task, models, appearance, "rank_estimate").first(top)
    runs, canvas = rows.runs, Canvas(ax)
    pitch = min(ROW_HEIGHT, COMPACT_HEIGHT / len(runs)) if compact else ROW_HEIGHT
    y, rank, (low, high) = rows.draw(canvas, pitch=pitch), runs["rank_estimate"], runs.rank_range
    canvas.stripes(y)
    has_range, could_be_first = np.isfinite(low), runs.is_contender
    ends = low[has_range] - RANGE_OVERHANG, high[has_range] + RANGE_OVERHANG
    colours = np.where(could_be_first, COLOURS[0], LIGHT_BLUE)[has_range].tolist()
    canvas.ax.hlines(y[has_range], *ends, colors=colours, lw=min(canvas.pitch, 4.5), zorder=1)
    if could_be_first.any():
        canvas.legend([(Patch(color=COLOURS[0]), "could be first")])
    dots = series_style(0, min(3, canvas.pitch), color=INK, mfc="white", markeredgewidth=0.5)
    canvas.ax.plot(rank, y, **dots)
    canvas.write_beside_rows(y, _scores(runs))
    canvas.write_in_rows(y[np.isnan(rank)], "left out")
    canvas.ask_width()
    last = np.nanmax([1, *rank, *high])
    margin = max(0.5, 0.02 * last)
    canvas.ax.set(xlim=(1 - margin, last + margin), xticks=rank_ticks(1, last, canvas.plot_width))

    if (has_range & runs.is_tested).any():
        scope = "all hold at once" if runs.results.reference is None else "each hold for one model"
        ranges = interval(runs.results.comparison, "ranges")
        canvas.footnotes.append(f"The {ranges} {scope}, and cover {coverage_of(runs)}.")
    score = ranked_by(runs, with_unit=True)
    canvas.footnotes.append(f"Right: {score} on the data that all ranked models have.")
    return canvas.finish(f"Rank by {ranked_by(runs)} (1 is best)")


def _scores(runs: Runs) -> list[str]:
    """The statistic that ranks each run, as the tables write it."""
    scores = []
    for task in runs.split(["task"]):
        show = Notation.of(task, task.common("ranked_by")).show
        scores += [show(score) for score in task["shared_estimate"].tolist()]
    return scores


def differences(
    results: object,
    *,
    reference: Any = None,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every pair's difference as a map, or each model's from a reference with its interval.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `compare`. If that had a `reference`, it is the one here.
    reference : label, optional
        A model to show the differences from. Their intervals stay those of `results`.
    task, models, top, names, percent, digits, ax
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
    appearance = Appearance.of(names, percent, digits)
    rows = ranked_rows(results, task, models, appearance, "difference")
    rows, statistic = rows.alike(_RankedBy.of, "their statistic differs")
    rows, canvas = rows.first(top), Canvas(ax)
    runs, comparison = rows.runs, rows.runs.results.comparison
    statistic = statistic or _RankedBy("", True, False, 1)
    log = statistic.is_ratio
    variables = ("ratio", "ratio_low", "ratio_high") if log else ("difference", "ci_low", "ci_high")
    gaps = WithLimits(*(runs.variable("comparison", name, "other") for name in variables))
    gaps, others = gaps.times(statistic.factor), pd.Index(comparison.labels("other"))
    reference = runs.results.reference if reference is None else reference
    if reference is not None:
        chosen(others.to_frame(name="reference"), {"reference": [reference]})  # or an error
        gaps = gaps.take(..., others.get_loc(reference))
    if np.isnan(gaps.value).all() or (reference is None and len(runs.ranked()) < 2):
        return canvas.nothing("There are no two models to compare.")

    score, minus, no_gap = ranked_by(runs), "divided by" if log else "minus", float(log)
    direction = "higher" if statistic.higher_is_better else "lower"
    unit = axis_note(statistic.factor, direction, is_difference=True)
    test = (
        f"the {interval(comparison)} leaves out {no_gap:g}. The intervals all hold at once, and "
        f"cover {coverage_of(runs)}."
        if gaps.has_intervals
        else "none, as the models have too few scores to test a pair."
    )
    if reference is None:
        y, pairs = _pairs(canvas, rows, others, gaps)
        HeatMap(
            pairs.value,
            [str(number + 1) for number in range(pairs.value.shape[1])],
            f"{score}: row {minus} column{unit}",
            DIVERGING if statistic.higher_is_better else f"{DIVERGING}_r",
            colour_scale(pairs.value, log=log, centred=True, fence=DIFFERENCE_FENCE),
            significant=pairs.exclude(no_gap),
        ).draw(canvas, y)
        canvas.footnotes.append(f"Dots: {test}")
        return canvas.finish("Model, numbered as in the rows")
    y, is_other = rows.draw(canvas), runs["model"] != reference
    canvas.stripes(y)
    canvas.span("x", gaps, log, no_gap)
    canvas.marks(y[is_other], gaps.take(is_other), series_style(0), gaps.exclude(no_gap)[is_other])
    canvas.write_in_rows(y[~is_other], "reference")
    canvas.write_in_rows(y[np.isnan(gaps.value) & is_other], "not compared")
    canvas.footnotes.append(f"Filled: {test}")
    return canvas.finish(f"{score} {minus} that of {rows.label(reference)}{unit}")


class _RankedBy(NamedTuple):
    """Tasks that agree in all of this can share a scale of differences."""

    statistic: str
    higher_is_better: bool
    is_ratio: bool
    factor: int  # 100 for percent

    @classmethod
    def of(cls, runs: Runs) -> "_RankedBy | None":
        if not (statistic := runs.common("ranked_by")):
            return None
        is_ratio = bool(runs.variable("comparison", "is_ratio")[0] == 1)
        return cls(statistic, runs.common("higher_is_better"), is_ratio, runs.factor(statistic))


def ranked_rows(
    results: object, task: Labels, models: Labels, appearance: Appearance, variable: str
) -> Rows:
    """The runs of results whose comparison has `variable`: by task, and then by rank."""
    rows = Rows.of(results, task, models, appearance, f"comparison/{variable}")
    rows = replace(rows, tells_cells=False)  # a comparison is always on the shared cells
    return rows.take(np.lexsort([rows.runs["rank_estimate"], rows.task_codes]))


def _pairs(
    canvas: Canvas, rows: Rows, others: pd.Index, gaps: WithLimits
) -> tuple[np.ndarray, WithLimits]:
    """Name and number the compared rows. Returns their y, and their gaps as (row, column).

    Rows are numbered within their leaderboard, and column n is the model of its row n.
    """
    places, rows = rows.runs.places, rows.compared()
    rows = rows.only(np.isfinite(rows.runs["rank_estimate"]), "Not ranked")
    fields = np.array(gaps.take(np.isin(places, rows.runs.places)))
    boards = rows.runs.boards()
    grid = np.full((3, len(rows.runs), max(map(len, boards))), np.nan)
    numbers = np.zeros(len(rows.runs), dtype=int)
    for board in boards:
        in_board = np.isin(rows.runs.places, board.places)
        columns = others.get_indexer(board["model"])  # −1 where a selection has dropped one
        between = np.where(columns < 0, np.nan, fields[:, in_board][..., columns])
        grid[:, in_board, : len(board)] = between
        numbers[in_board] = np.arange(len(board)) + 1
    named = zip(rows.names(canvas.name_length), numbers, strict=True)
    return rows.draw(canvas, [f"{name} ({number})" for name, number in named]), WithLimits(*grid)
