"""Each run's score in every phase, its changes, and the transitions between phases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.report.figures.canvas import ROW_HEIGHT, Canvas, Estimates
from rpx_xr.report.figures.rows import (
    MOST_SERIES,
    TOP,
    Grid,
    Labels,
    Rows,
    better,
    interval,
    short_list,
)
from rpx_xr.report.figures.scenes import phase_scores
from rpx_xr.report.figures.text import short, shortened
from rpx_xr.report.results import ENDS, Runs, transitions_of


def jedi_by_phase(
    results: object,
    *,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's JEDI in every phase. The leftmost mark of a row is its `j_min`.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze`, `summarize` or `jedi`.
    task, models, top, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        With marks, or for more than seven phases a map with numbers.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.plot.jedi_by_phase(rx.jedi(rx.from_records(rx.simulate(rng=0)))).get_xlabel()
    'JEDI'
    """
    rows = Rows.of(results, task, models, "summary/jedi_phase").first(top)
    phases, places = _phases(
        rows.runs, "summary", jedi := rows.runs.of("summary", "jedi_phase", "phase")
    )
    canvas = Canvas(ax)
    if not phases:
        return canvas.nothing("No run has a JEDI: see their notes. plot.means needs no windows.")
    grid = Grid(rows, phases, Estimates.exact(jedi[:, places]), "JEDI")
    return grid.map(canvas) if len(phases) > MOST_SERIES else grid.marks(canvas)


def means(
    results: object,
    *,
    metric: str | None = None,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's mean of one metric in every phase, with its interval.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `means`.
    metric : str, optional
        By default the first task's first metric.
    task, models, top, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        With lines where the phases are numbers, else marks; or a map, if both runs and phases
        are many.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> means = rx.means(rx.from_records(rx.simulate(rng=0)))
    >>> rx.plot.means(means, metric="rmse").get_xlabel()
    'Mean rmse (lower is better)'
    """
    rows = Rows.of(results, task, models, "means/phase_mean")
    return _of_metric(rows, metric, "phase_mean", top, ax)


def changes(
    results: object,
    *,
    metric: str | None = None,
    overall: bool = False,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw each phase's change of one metric from the baseline, with its interval.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `means`.
    metric : str, optional
        By default the first task's first metric. A `log` metric's changes are ratios.
    overall : bool
        Draw only the mean change over the phases.
    task, models, top, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        Laid out as in `means`. A change whose interval leaves out "no change" stands out.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> means = rx.means(rx.from_records(rx.simulate(rng=0)))
    >>> rx.plot.changes(means, metric="rmse").get_xlabel()
    'Change in rmse from clean (lower is better)'
    """
    rows = Rows.of(results, task, models, "means/change")
    return _of_metric(rows, metric, "overall_change" if overall else "change", top, ax)


def transitions(
    results: object,
    *,
    alpha: float = 0.05,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    ax: Axes | None = None,
) -> Axes:
    """Draw the paired Φ of every pair of phases, and whether the score falls or rises.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `summarize`; or from `transitions`, which has no scores to give signs.
    alpha : float
        A transition stands out where its Holm-adjusted p-value is below this.
    task, models, top, ax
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
    rows = Rows.of(results, task, models, "summary/transition_phi")
    n_pairs = np.isfinite(rows.runs.of("summary", "transition_phi", "transition")).any(axis=0).sum()
    n_phases = max(len(own.rules.phases) for own in rows.runs.split(["task"]))
    is_square = n_pairs > MOST_SERIES and 4 * n_pairs >= n_phases**2 - n_phases
    if is_square:
        rows, _ = rows.alike(lambda runs: str(runs.task), "this map is of one task")
    rows, canvas = rows if is_square else rows.first(top), Canvas(ax)
    phi, p = (rows.runs.of("summary", f"transition_{at}", "transition") for at in ("phi", "p_holm"))
    if not (used := np.isfinite(phi).any(axis=0)).any():
        return canvas.nothing("No run has a Φ for any transition: see the runs' notes.")
    phi, sure, test = phi[:, used], p[:, used] < alpha, f"Holm-adjusted p < {alpha:g}"
    tasks = rows.runs.split(["task"])
    phases = list(dict.fromkeys(str(phase) for own in tasks for phase in own.rules.phases))
    known, labels = transitions_of(phases), rows.runs.results.summary.labels("transition")[used]
    pairs = np.array([known.get(label) or label.split("->", 1) for label in labels])
    scores, names = zip(*map(phase_scores, tasks), strict=True)
    before, after = (pd.concat(scores).reindex(columns=at).to_numpy(float) for at in pairs.T)
    score, columns = short_list(filter(None, names), 3), [" → ".join(pair) for pair in pairs]
    if n_pairs <= MOST_SERIES:
        title, remark = "Paired Φ of the transition", f"▼ {score} falls, ▲ it rises." * bool(score)
        grid = Grid(rows, columns, Estimates.exact(phi), title, sure, test, remark)
        return grid.marks(canvas, np.select([after < before, after > before], ["v", "^"], "o"))
    title = "1 − paired Φ of the transition" + f"; negative where {score} falls" * bool(score)
    effects = Estimates.exact((1 - phi) * np.where(after < before, -1, 1))
    grid = Grid(rows, columns, effects, title, sure, test, origin=0 if score else None)
    return _square(canvas, grid, phases, pairs) if is_square else grid.map(canvas)


def _square(canvas: Canvas, grid: Grid, phases: Sequence[str], pairs: np.ndarray) -> Axes:
    """Transitions as a map of phase against phase, by their median over the runs."""
    order = pd.Index([*phases, *pairs.flat]).unique()
    at, size = tuple(map(order.get_indexer, pairs.T)), len(order)
    known, median = np.isfinite(grid.found.value), np.nanmedian(grid.found.value, axis=0)
    values, sure = np.full((size, size), np.nan), np.zeros((size, size), dtype=bool)
    values[at[::-1]], values[at] = median if grid.origin is None else -median, median
    sure[at] = sure[at[::-1]] = 2 * np.asarray(grid.sure).sum(axis=0) > known.sum(axis=0)
    grid.rows.introduce(canvas)
    names, runs = shortened(order, 70), np.array(grid.rows.names(200))[known.any(axis=1)]
    y = canvas.rows(names, pitch=min(max(150 / size, ROW_HEIGHT), 600 / size))
    test = f"{grid.cells(canvas, values, y, names, sure)}: {grid.test}"
    several = f"The median of {len(runs):,} runs. {test} in most of them."
    canvas.notes.append(several if len(runs) > 1 else f"Run: {runs[0]}. {test}.")
    return canvas.finish("To", "From")


def _phases(runs: Runs, group: str, values: np.ndarray) -> tuple[list[str], list[Any]]:
    """Those that have a (run, phase) value, in the tasks' order, and their places."""
    labels = runs.results.analyses[group].labels("phase").tolist()
    places = {labels[at]: at for at in np.flatnonzero(np.isfinite(values).any(axis=0))}
    in_order = [phase for own in runs.split(["task"]) for phase in own.rules.phases]
    shown = [phase for phase in dict.fromkeys([*in_order, *places]) if phase in places]
    return list(map(str, shown)), [places[phase] for phase in shown]


def _of_metric(rows: Rows, metric: str | None, variable: str, top: int | None, ax: Any) -> Axes:
    group, is_change = rows.runs.results.means, variable != "phase_mean"
    metrics = group.labels("metric").astype(str).tolist()
    metric = rows.runs.rules.first_metric.name if metric is None else str(metric)
    check_choice("metric", metric, metrics)

    def kind_of(runs: Runs) -> tuple[bool, str | None, str, str] | None:
        spec = next((spec for spec in runs.rules.metrics if spec.name == metric), None)
        baseline = str(runs.rules.baseline) * is_change
        return (spec.log, spec.direction, baseline, runs.rules.relative_to) if spec else None

    name, canvas = short(metric), Canvas(ax)
    rows, kind = rows.alike(kind_of, f"they lack {name}, or measure it otherwise")
    rows, (log, direction, baseline, relative_to) = rows.first(top), kind or (False, None, "", "")
    title = f"{'Geometric mean' if log else 'Mean'} {name}"
    if is_change:
        title = (f"Ratio of {name} to " if log else f"Change in {name} from ") + short(baseline)
    fields = (rows.runs.of("means", variable + end, "metric", "phase") for end in ENDS)
    found = Estimates(*fields).at(slice(None), metrics.index(metric))
    phases, places = _phases(rows.runs, "means", found.value)
    if variable == "overall_change":
        phases, places = ["mean over the phases"] * bool(phases), places[:1]
    numbers = pd.to_numeric(np.array(phases, dtype=object), errors="coerce").astype(float)
    others = (np.array(phases) != baseline) | (variable != "change")
    is_line = len(rows.tasks) == 1 and others.sum() > 1 and np.isfinite(numbers[others]).all()
    if not (shown := np.isfinite(numbers) if is_line else others).any():
        what = "a change from a baseline phase, which baseline= names" if is_change else "a value"
        return canvas.nothing(f"No run has {what}, for {name}.")
    found = found.at(..., np.array(places)[shown])
    grid = Grid(
        rows,
        np.array(phases)[shown].tolist(),
        found,
        title + better(direction),
        log=log,
        lower_is_better=direction == "lower",
        origin=float(log) if is_change else None,
        sure=found.exclude(float(log)) if is_change else None,
        test=f"the {interval(group)} leaves out {log:d}",
        interval=interval(group),
        remark=f"Each cell is divided by that of {short(relative_to)}." if relative_to else "",
    )
    if is_line:
        return grid.lines(canvas, numbers[shown])
    is_large = min(found.value.shape) > MOST_SERIES or shown.sum() > TOP
    return grid.map(canvas) if is_large else grid.marks(canvas)
