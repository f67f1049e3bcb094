"""How robust each run is to the change from one phase to another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rpx_xr.errors import check_fraction
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import ROW_HEIGHT, Canvas
from rpx_xr.report.figures.grid import MOST_SERIES, Grid
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows
from rpx_xr.report.figures.scales import WithLimits
from rpx_xr.report.figures.scenes import phase_scores
from rpx_xr.report.figures.text import short_list, shortened
from rpx_xr.report.figures.wording import column_name
from rpx_xr.report.labels import numeric_order, transitions_of
from rpx_xr.report.notation import Notation
from rpx_xr.report.runs import Runs

# In points: the least and the most height of a map of phase against phase.
LEAST_SQUARE, MOST_SQUARE = 150, 600


def transitions(
    results: object,
    *,
    alpha: float = 0.05,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the paired Φ of every pair of phases, and whether the score falls or rises.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `summarize`; or from `transitions`, which has no scores to give signs.
    alpha : float
        A transition stands out where its Holm-adjusted p-value is below this.
    task, models, top, names, percent, digits, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        With a row of marks for each run. More than seven transitions make a map: if they are
        most pairs, of phase against phase, for one run or the median of a task's runs.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.plot.transitions(rx.summarize(rx.from_records(rx.simulate(rng=0)))).get_xlabel()
    'Paired Φ of the transition'
    """
    check_fraction("alpha", alpha)
    appearance = Appearance.of(names, percent, digits)
    rows = Rows.of(results, task, models, appearance, "summary/transition_phi").without_groups("Φ")
    n_pairs = np.isfinite(_phi(rows.runs)).any(axis=0).sum()
    n_phases = max(len(runs.rules.phases) for runs in rows.runs.split(["task"]))
    is_square = n_pairs > MOST_SERIES and n_pairs >= n_phases * (n_phases - 1) / 4
    if is_square:
        rows, _ = rows.alike(lambda runs: str(runs.task), "this map is of one task")
        rows = rows.compared()
    else:
        rows = rows.first(top).flagging(lambda runs: pd.DataFrame(_phi(runs)).mean(axis=1).values)
    canvas, used = Canvas(ax), np.isfinite(_phi(rows.runs)).any(axis=0)
    if not used.any():
        return canvas.nothing("No run has a Φ for any transition: see the runs' notes.")

    tasks = rows.runs.split(["task"])
    phases = list(dict.fromkeys(str(phase) for runs in tasks for phase in runs.rules.phases))
    known, labels = transitions_of(phases), rows.runs.results.summary.labels("transition")[used]
    pairs = np.array([known.get(label) or label.split("->", 1) for label in labels])
    # Φ has no sign, so the score's means in the two phases say whether it falls or rises.
    scores, score_names = zip(*map(phase_scores, tasks), strict=True)
    before, after = (pd.concat(scores).reindex(columns=side).to_numpy(float) for side in pairs.T)
    score = short_list(map(rows.label, filter(None, score_names)), 3)
    phi = _phi(rows.runs)[:, used]
    grid = Grid(
        rows,
        [" → ".join(map(rows.appearance.label, pair)) for pair in pairs],
        WithLimits.exact(phi),
        "Paired Φ of the transition",
        column_name(rows.runs.results.protocol, "phase"),
        significant=rows.runs.variable("summary", "transition_p_holm", "transition")[:, used]
        < alpha,
        test=f"Holm-adjusted p < {alpha:g}",
        digits=None if rows.appearance.digits is None else Notation.of(rows.runs, "phi").decimals,
    )
    if n_pairs <= MOST_SERIES:
        grid = replace(grid, remark=f"▼ {score} falls, ▲ it rises." if score else "")
        return grid.marks(canvas, np.select([after < before, after > before], ["v", "^"], "o"))
    sign = f"; negative where {score} falls" if score else ""
    grid = replace(
        grid,
        estimates=WithLimits.exact((1 - phi) * np.where(after < before, -1, 1)),
        title=f"1 − paired Φ of the transition{sign}",
        origin=0 if score else None,
    )
    return _square(canvas, grid, phases, pairs) if is_square else grid.map(canvas)


def _phi(runs: Runs) -> np.ndarray:
    return runs.variable("summary", "transition_phi", "transition")


def _square(canvas: Canvas, grid: Grid, phases: Sequence[str], pairs: np.ndarray) -> Axes:
    """Transitions as a map of phase against phase, by their median over the runs."""
    order = pd.Index([*phases, *pairs.flat]).unique()
    order = order[numeric_order(order.tolist())]
    (first, second), size = map(order.get_indexer, pairs.T), len(order)
    known, median = np.isfinite(grid.estimates.value), np.nanmedian(grid.estimates.value, axis=0)
    values, significant = np.full((size, size), np.nan), np.zeros((size, size), dtype=bool)
    # The way back has the same size of effect, and the other sign.
    values[second, first] = median if grid.origin is None else -median
    values[first, second] = median
    in_most_runs = 2 * np.asarray(grid.significant).sum(axis=0) > known.sum(axis=0)
    significant[first, second] = significant[second, first] = in_most_runs

    grid.rows.introduce(canvas)
    names = shortened(map(grid.rows.appearance.label, order), canvas.name_length)
    height = np.clip(size * ROW_HEIGHT, LEAST_SQUARE, MOST_SQUARE)
    y = canvas.rows(names, pitch=height / size)
    canvas.label_y(f"From {grid.column_title}".strip())
    test = f"{grid.heat_map(values, names, significant).draw(canvas, y)}: {grid.test}"
    runs = np.array(grid.rows.names())[known.any(axis=1)]
    several = f"The median of {len(runs):,} runs. {test} in most of them."
    canvas.footnotes.append(several if len(runs) > 1 else f"Run: {runs[0]}. {test}.")
    return canvas.finish(f"To {grid.column_title}".strip())
