"""Average ranks, with bars that join the models which the comparison cannot tell apart.

The usual critical-difference diagram joins models whose average ranks lie within one
distance of each other, so each bar is a run of neighbours. Our tests are of each pair's statistic,
and a model may differ from its neighbour but not from one further off. So a bar here may skip a
model, as a letter does in a compact letter display.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rpx_xr.errors import RpxError
from rpx_xr.report import verdicts
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import GREY, INK, LEAST_PLOT_WIDTH, Canvas, series_style
from rpx_xr.report.figures.rankings import ranked_rows
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows
from rpx_xr.report.figures.scales import WithLimits, rank_ticks
from rpx_xr.report.figures.wording import coverage_of, ranked_by
from rpx_xr.report.runs import Runs

# From one bar to the next, in points; and as many bars as then fill a third of a page's width.
BAR_PITCH, MOST_BARS = 4.5, 40
# A bar reaches this far beyond its rows' middles, so that it shows in a single row too.
BAR_OVERHANG = 0.32


class _Bar(NamedTuple):
    column: int
    y: np.ndarray  # of its models' rows

    @property
    def has_gaps(self) -> bool:
        return bool((np.diff(self.y) > 1).any())


def mean_ranks(
    results: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each model's average rank over the cells, and which models cannot be told apart.

    It serves as a critical-difference diagram, with the tests of `compare`. Two models share a bar
    exactly when their `p_adjusted` is not significant. Those tests are of the statistic that ranks
    the models, so the rows are in its order: of two that share no bar, the upper one is better.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `compare`. With a `reference` only its pairs were tested, so there are
        no bars, and the models that differ from it are filled.
    top : int or None
        The most rows of a task. Fewer are shown if they would need over 40 bars. None shows all.
    task, models, names, percent, digits, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        A bar is dotted where it passes a model that it does not hold.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> ranks = rx.compare(rx.from_records(rx.simulate(rng=0)), rng=0)
    >>> rx.plot.mean_ranks(ranks).get_xlabel()
    'Average rank (1 is best)'
    """
    rows = ranked_rows(results, task, models, Appearance.of(names, percent, digits), "mean_rank")
    canvas, rows = Canvas(ax), rows.compared()
    is_ranked = np.isfinite(rows.runs["mean_rank"])
    if not is_ranked.any():
        return canvas.nothing("No model has an average rank: see the runs' notes.")
    rows = rows.only(is_ranked, "No average rank")
    # A bar joins the rows of one leaderboard, so those must stand together.
    boards = rows.runs.results.label_codes([dim for dim in rows.dims if dim != "model"])
    rows = rows.take(np.lexsort([boards[rows.runs.places], rows.task_codes])).first(top)
    reference = rows.runs.results.reference
    if reference is None and top is not None:
        rows = _within_most_bars(rows)

    runs, y = rows.runs, rows.draw(canvas)
    ranks = runs["mean_rank"]
    decimals = 2 if rows.appearance.digits is None else rows.appearance.digits
    canvas.stripes(y)
    canvas.write_beside_rows(y, [f"{rank:.{decimals}f}" for rank in ranks])
    bars = list(_bars(runs, y)) if reference is None else []
    _draw_bars(canvas, bars, _place_axis(canvas, ranks, bars))

    score = ranked_by(runs)
    if reference is None:
        canvas.marks(y, WithLimits.exact(ranks), series_style(0), filled=True)
        canvas.footnotes.append(
            f"Models that share a bar cannot be told apart by {score}. Of any other two in a "
            "leaderboard, the upper is better by it, whatever their average ranks."
        )
    else:
        differs = verdicts.differs(runs)
        canvas.marks(y, WithLimits.exact(ranks), series_style(0), filled=differs)
        canvas.footnotes.append(
            f"Filled: differs from {rows.label(reference)} in {score}. No other pair was tested."
        )
    if any(bar.has_gaps for bar in bars):
        canvas.footnotes.append("A bar is dotted where it skips a model.")
    if runs.is_tested.any():
        level = f"at the level {_level(runs):g}, adjusted,"
        canvas.footnotes.append(f"The tests are {level} and cover {coverage_of(runs)}.")
    else:
        canvas.footnotes.append("One score for each model is too little to test any pair.")
    ax = canvas.finish("Average rank (1 is best)")
    middle = np.mean(ax.spines["bottom"].get_bounds())
    ax.xaxis.label.set_x(ax.transLimits.transform(np.array([middle, 0]))[0])
    return ax


def cliques(is_alike: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of models that are all alike, such that each pair that is alike is in one of them.

    Finding the fewest is NP-hard, so this is greedy. Where models are alike only with their
    neighbours, it gives the bars of an ordinary critical-difference diagram.
    """
    is_alike = is_alike & ~np.eye(len(is_alike), dtype=bool)
    unjoined = is_alike.copy()
    for first in range(len(is_alike)):
        while unjoined[first].any():
            members = np.zeros(len(is_alike), dtype=bool)
            members[first] = True
            candidates, n_new_pairs = is_alike[first].copy(), unjoined[first].astype(int)
            # It starts with the farthest partner, and takes whichever model joins most new pairs.
            added = np.flatnonzero(unjoined[first])[-1]
            while candidates.any():
                members[added] = True
                candidates &= is_alike[added]
                n_new_pairs += unjoined[added]
                added = np.where(candidates, n_new_pairs, -1).argmax()
            unjoined[np.ix_(members, members)] = False
            yield members


def _level(runs: Runs) -> float:
    return round(1 - runs.results.comparison.options.get("confidence_level", 0.95), 12)


def _not_told_apart(board: Runs) -> np.ndarray:
    """(model, model) of one leaderboard. A pair too small to test is not shown to differ."""
    columns = pd.Index(board.results.comparison.labels("other")).get_indexer(board["model"])
    if (columns < 0).any():
        raise RpxError(
            "mean_ranks needs every pair's p-value, and a selection along 'other' has dropped "
            "some. Pass the whole result, and choose with models=."
        )
    return ~(board.variable("comparison", "p_adjusted", "other")[:, columns] <= _level(board))


def _bars(runs: Runs, y: np.ndarray) -> Iterator[_Bar]:
    for board in runs.boards():
        rows = y[np.isin(runs.places, board.places)]
        for column, members in enumerate(cliques(_not_told_apart(board))):
            yield _Bar(column, rows[members])


def _within_most_bars(rows: Rows) -> Rows:
    """The best rows of each task: as many as need no more than `MOST_BARS`."""
    boards = [_not_told_apart(board) for board in rows.runs.boards()]

    def has_too_many(n_rows: int) -> bool:
        beyond = (islice(cliques(alike[:n_rows, :n_rows]), MOST_BARS, None) for alike in boards)
        return any(next(bars, None) is not None for bars in beyond)

    n_rows = max(map(len, boards))
    if not has_too_many(n_rows):
        return rows
    return rows.first(bisect_left(range(1, n_rows + 1), True, key=has_too_many))


def _place_axis(canvas: Canvas, ranks: np.ndarray, bars: list[_Bar]) -> float:
    """Put the axis of ranks right of the bars. Returns their pitch, as a share of the width."""
    ax, n_columns = canvas.ax, max((bar.column + 1 for bar in bars), default=0)
    canvas.ask_width(LEAST_PLOT_WIDTH + BAR_PITCH * n_columns)
    # On a user's narrow axes the bars stand closer, so that the ranks keep a third of the width.
    pitch = min(BAR_PITCH / canvas.plot_width, 0.6 / max(n_columns, 1))
    start, end = pitch * (n_columns + 1) + 0.04, 0.96
    first = np.floor(ranks.min())
    last = max(np.ceil(ranks.max()), first + 1)
    span = (last - first) / (end - start)
    ax.set_xlim(first - start * span, last + (1 - end) * span)
    ax.set_xticks(rank_ticks(first, last, (end - start) * canvas.plot_width))
    ax.spines["bottom"].set_bounds(first, last)
    return pitch


def _draw_bars(canvas: Canvas, bars: list[_Bar], pitch: float) -> None:
    solid, dotted = [], []
    for bar in bars:
        x = pitch * (bar.column + 1)
        for stretch in np.split(bar.y, np.flatnonzero(np.diff(bar.y) > 1) + 1):
            solid.append((x, stretch[0] - BAR_OVERHANG, stretch[-1] + BAR_OVERHANG))
        if bar.has_gaps:
            dotted.append((x, bar.y[0], bar.y[-1]))
    across = canvas.ax.get_yaxis_transform()
    for segments, style in (
        (dotted, {"colors": GREY, "linewidth": 0.6, "linestyles": ":"}),
        (solid, {"colors": INK, "linewidth": 0.45 * pitch * canvas.plot_width}),
    ):
        if segments:
            canvas.ax.vlines(*np.transpose(segments), transform=across, **style)
