"""Each run's score in every phase, its changes, and the transitions between phases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    ROW_HEIGHT,
    Canvas,
    Entry,
    Estimates,
    colour_scale,
    legend_mark,
    series_style,
)
from rpx_xr.report.figures.rows import (
    TOP,
    Labels,
    Rows,
    better,
    board,
    level_of,
    phase_scores,
    required,
    short_list,
)
from rpx_xr.report.figures.text import LITERAL, short, shortened
from rpx_xr.report.groups import transitions_of
from rpx_xr.report.results import Results

MOST_SERIES = len(COLOURS)
MOST_NUMBERED_COLUMNS = 24  # across a page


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
    found, rows = board(results, task, models)
    jedi = required(found, "summary", "jedi_phase", "phase")["jedi_phase"]
    rows = rows.first(top)
    phases, (values,) = _by_phase(found, rows, [jedi])
    canvas = Canvas(ax)
    if not phases:
        return canvas.nothing("No run has a JEDI: see their notes. plot.means needs no windows.")
    unknown = np.full_like(values, np.nan)
    grid = _Grid(rows, phases, Estimates(values, unknown, unknown), "JEDI")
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
    found, rows = board(results, task, models)
    return _of_metric(found, rows, metric, "phase_mean", top, ax)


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
    found, rows = board(results, task, models)
    return _of_metric(found, rows, metric, "overall_change" if overall else "change", top, ax)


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
    found, rows = board(results, task, models)
    summary = required(found, "summary", "transition_phi", "transition")
    every_phi = found.flat(summary["transition_phi"], "transition")
    n_pairs = np.isfinite(every_phi[rows.runs.index]).any(axis=0).sum()
    most_phases = max(len(found.rules(task).phases) for task in rows.tasks)
    is_square = n_pairs > MOST_SERIES and 4 * n_pairs >= most_phases**2 - most_phases
    rows = rows.alike(str, "this map is of one task")[0] if is_square else rows.first(top)
    used = np.isfinite(every_phi[rows.runs.index]).any(axis=0)
    canvas = Canvas(ax)
    if not used.any():
        return canvas.nothing("No run has a Φ for any transition: see the runs' notes.")
    own = np.ix_(rows.runs.index, used)
    phi, sure = every_phi[own], found.flat(summary["transition_p_holm"], "transition")[own] < alpha
    phases = [str(phase) for task in rows.tasks for phase in found.rules(task).phases]
    known = transitions_of(dict.fromkeys(phases))
    pairs = [
        known.get(label) or label.split("->", 1) for label in summary["transition"].values[used]
    ]
    starts, ends = np.transpose(pairs)
    signs, score = _signs(found, rows, starts, ends)
    test = f"Holm-adjusted p < {alpha:g}"
    labels, unknown = [" → ".join(pair) for pair in pairs], np.full_like(phi, np.nan)
    if n_pairs <= MOST_SERIES:
        title, remark = "Paired Φ of the transition", f"▼ {score} falls, ▲ it rises." * bool(score)
        grid = _Grid(rows, labels, Estimates(phi, unknown, unknown), title, sure, test, remark)
        return grid.marks(canvas, np.select([signs < 0, signs > 0], ["v", "^"], "o"))
    title = "1 − paired Φ of the transition" + f"; negative where {score} falls" * bool(score)
    effects = Estimates((1 - phi) * np.where(signs < 0, -1, 1), unknown, unknown)
    grid = _Grid(rows, labels, effects, title, sure, test, origin=0 if score else None)
    return grid.square(canvas, phases, starts, ends) if is_square else grid.map(canvas)


def _signs(
    results: Results, rows: Rows, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, str]:
    """(run, transition) which way each task's score moves, or 0; and the scores' names."""
    signs, names = np.zeros((len(rows.runs), len(starts))), []
    for number, task in enumerate(rows.tasks):
        runs = rows.task_numbers == number
        scores, name = phase_scores(results, rows.runs[runs], task)
        before, after = (scores.reindex(columns=at).to_numpy(float) for at in (starts, ends))
        signs[runs] = np.nan_to_num(np.sign(after - before))
        names += [name] if name else []
    return signs, short_list(names, 3) if names else ""


def _by_phase(
    results: Results, rows: Rows, variables: Sequence[xr.DataArray]
) -> tuple[list[str], np.ndarray]:
    """The phases where the first variable has a value, in order, and (variable, run, phase)."""
    index = variables[0].get_index("phase")
    in_order = [phase for task in rows.tasks for phase in results.rules(task).phases]
    places = index.get_indexer(list(dict.fromkeys([*in_order, *index])))
    values = np.array([results.flat(each, "phase")[rows.runs.index] for each in variables])
    shown = np.isfinite(values[0]).any(axis=0)
    places = places[(places >= 0) & shown[places]]
    return list(map(str, index[places])), values[..., places]


def _of_metric(
    results: Results,
    rows: Rows,
    metric: str | None,
    variable: str,
    top: int | None,
    ax: Axes | None,
) -> Axes:
    group = required(results, "means", variable.removeprefix("overall_"), "phase", "metric")
    metrics, is_change = list(map(str, group["metric"].values)), variable != "phase_mean"
    metric = results.rules(rows.tasks[0]).metrics[0].name if metric is None else str(metric)
    check_choice("metric", metric, metrics)

    def kind_of(task: Any) -> tuple[bool, str | None, str, str] | None:
        rules = results.rules(task)
        spec = next((spec for spec in rules.metrics if spec.name == metric), None)
        baseline = str(rules.baseline) * is_change
        return (spec.log, spec.direction, baseline, rules.relative_to) if spec else None

    name, canvas = short(metric), Canvas(ax)
    rows, kind = rows.alike(kind_of, f"they lack {name}, or measure it otherwise")
    rows, (log, direction, baseline, relative_to) = rows.first(top), kind or (False, None, "", "")
    group = group.isel(metric=metrics.index(metric))
    fields = [group[variable + end] for end in ("", "_low", "_high")]
    title = f"{'Geometric mean' if log else 'Mean'} {name}"
    if is_change:
        title = (f"Ratio of {name} to " if log else f"Change in {name} from ") + short(baseline)
    if variable == "overall_change":
        fields = [each.expand_dims(phase=["mean over the phases"]) for each in fields]
    phases, values = _by_phase(results, rows, fields)
    numbers = pd.to_numeric(np.array(phases, dtype=object), errors="coerce").astype(float)
    others = (np.array(phases) != baseline) | (variable != "change")
    is_line = len(rows.tasks) == 1 and others.sum() > 1 and np.isfinite(numbers[others]).all()
    shown = np.isfinite(numbers) if is_line else others
    phases, values = np.array(phases)[shown].tolist(), values[..., shown]
    if not phases:
        what = "a change from a baseline phase, which baseline= names" if is_change else "a value"
        return canvas.nothing(f"No run has {what}, for {name}.")
    found, interval = Estimates(*values), f"{level_of(results, 'means')}interval"
    grid = _Grid(
        rows,
        phases,
        found,
        title + better(direction),
        log=log,
        lower_is_better=direction == "lower",
        origin=float(log) if is_change else None,
        sure=found.exclude(float(log)) if is_change else None,
        test=f"the {interval} leaves out {log:d}",
        interval=interval,
        remark=f"Each cell is divided by that of {short(relative_to)}." if relative_to else "",
    )
    if is_line:
        return grid.lines(canvas, numbers[shown])
    if min(found.value.shape) > MOST_SERIES or len(phases) > TOP:
        return grid.map(canvas)
    return grid.marks(canvas)


@dataclass(frozen=True)
class _Grid:
    """A number for each (run, column), and the ways to draw them."""

    rows: Rows
    columns: Sequence[str]
    found: Estimates
    title: str
    sure: np.ndarray | None = None  # which pass the `test`
    test: str = ""
    remark: str = ""
    interval: str = ""
    log: bool = False
    lower_is_better: bool = False
    origin: float | None = None  # the value that means "no change"

    def _named_rows(
        self, canvas: Canvas, turned: bool, pitch: float = ROW_HEIGHT
    ) -> tuple[np.ndarray, list[str], Estimates, np.ndarray]:
        """The rows' y, the other labels, and the numbers: by run, or if `turned` by column."""
        sure = np.ones(self.found.value.shape, dtype=bool) if self.sure is None else self.sure
        if turned:
            self.rows.introduce(canvas)
            y = canvas.rows(shortened(self.columns), pitch=pitch)
            return y, self.rows.names(with_task=True), Estimates(*(a.T for a in self.found)), sure.T
        y = self.rows.draw(canvas, pitch=pitch)
        empty = np.isnan(self.found.value).all(axis=1)
        canvas.remark(y[empty], ["unavailable"] * empty.sum())
        return y, shortened(self.columns, 110), self.found, sure

    def _span(self, canvas: Canvas, axis: str) -> None:
        canvas.span(axis, self.found, self.log, *([] if self.origin is None else [self.origin]))
        if self.origin is not None:
            line = canvas.ax.axvline if axis == "x" else canvas.ax.axhline
            line(self.origin, color=GREY, linewidth=0.6, zorder=1)

    def _explain(self, canvas: Canvas, intervals: str, stand_out: str) -> None:
        canvas.notes += [self.remark] if self.remark else []
        if intervals and np.isfinite(self.found.low).any():
            canvas.notes.append(f"{intervals} are {self.interval}s.")
        if stand_out and self.sure is not None:
            canvas.notes.append(f"{stand_out}: {self.test}.")

    def marks(self, canvas: Canvas, markers: np.ndarray | None = None) -> Axes:
        turned = len(self.columns) > MOST_SERIES
        n_series = self.found.value.shape[not turned]
        bounded = np.isfinite(self.found.low).any()
        pitch = max(ROW_HEIGHT, (3.0 if bounded else 1.5) * n_series + 3)
        y, names, found, sure = self._named_rows(canvas, turned, pitch)
        canvas.guides(y)
        self._span(canvas, "x")
        # Each series stands a step lower, so that equal values do not hide each other.
        steps = (np.arange(n_series) - (n_series - 1) / 2) * (0.75 if bounded else 0.5) / n_series
        size, entries = min(3.3, 0.45 * canvas.pitch), list[Entry]()
        for number, (name, step) in enumerate(zip(names, steps, strict=True)):
            style = series_style(number, size)
            shapes = np.full(len(y), style["marker"]) if markers is None else markers[:, number]
            for shape in np.unique(shapes):
                own = shapes == shape
                hollow = ~sure[own, number]
                canvas.marks(
                    y[own] + step, found.at(own, number), hollow, style | {"marker": shape}
                )
            shape = style["marker"] if markers is None else "s"
            entries.append((legend_mark(**series_style(number, marker=shape)), name))
        canvas.legend(entries)
        self._explain(canvas, "Bars", "Filled")
        return canvas.finish(self.title)

    def map(self, canvas: Canvas) -> Axes:
        n_runs, n_columns = self.found.value.shape
        turned = n_runs <= MOST_NUMBERED_COLUMNS < n_columns <= TOP
        y, names, found, sure = self._named_rows(canvas, turned)
        self._explain(canvas, "", self._cells(canvas, found.value, y, names, sure))
        return canvas.finish()

    def square(
        self, canvas: Canvas, phases: Sequence[str], starts: np.ndarray, ends: np.ndarray
    ) -> Axes:
        """Columns that lead from one phase to another, as the median over the runs."""
        order = pd.Index([*phases, *starts, *ends]).unique()
        pairs, size = (order.get_indexer(starts), order.get_indexer(ends)), len(order)
        known, median = np.isfinite(self.found.value), np.nanmedian(self.found.value, axis=0)
        values, sure = np.full((size, size), np.nan), np.zeros((size, size), dtype=bool)
        values[pairs[::-1]], values[pairs] = median if self.origin is None else -median, median
        sure[pairs] = sure[pairs[::-1]] = 2 * np.asarray(self.sure).sum(axis=0) > known.sum(axis=0)
        self.rows.introduce(canvas)
        names, runs = shortened(order, 70), np.array(self.rows.names(200))[known.any(axis=1)]
        y = canvas.rows(names, pitch=min(max(150 / size, ROW_HEIGHT), 600 / size))
        stand_out = self._cells(canvas, values, y, names, sure)
        canvas.notes.append(
            f"The median of {len(runs):,} runs. {stand_out}: {self.test} in most of them."
            if len(runs) > 1
            else f"Run: {runs[0]}. {stand_out}: {self.test}."
        )
        return canvas.finish("To", "From")

    def _cells(
        self, canvas: Canvas, values: np.ndarray, y: np.ndarray, names: list[str], sure: np.ndarray
    ) -> str:
        centred = self.origin is not None
        scale = colour_scale(values, log=self.log, centred=centred)
        colours = (DIVERGING if centred else "viridis") + "_r" * self.lower_is_better
        marked = None if self.sure is None else sure
        return canvas.cells(values, y, names, self.title, colours, scale, sure=marked)

    def lines(self, canvas: Canvas, phases: np.ndarray) -> Axes:
        ax, order, entries = canvas.ax, np.argsort(phases), list[Entry]()
        self.rows.introduce(canvas)
        x, found = phases[order], self.found.at(slice(None), order)
        ends = np.array(x[[0, -1]])
        canvas.span("x", Estimates(ends, ends, ends), log=0 < 20 * x[0] <= x[-1])
        along_axis = (ax.transScale + ax.transLimits).transform(np.c_[x, x])[:, 0]
        if np.diff(along_axis).min() > 0.1:
            ax.set_xticks(x, [f"{each:g}" for each in x], **LITERAL)
        self._span(canvas, "y")
        faintness = max(0.25 / len(found.value), 0.07)
        for run, name in enumerate(self.rows.names()):
            known = np.isfinite(found.value[run])
            value, low, high = found.at(run, known)
            if run >= MOST_SERIES:
                ax.plot(x[known], value, color=GREY, linewidth=0.4, alpha=0.4, zorder=1)
                continue
            style = series_style(run, 2.5 * (len(x) < 30), linestyle="-", linewidth=0.9)
            ax.fill_between(x[known], low, high, color=style["color"], alpha=faintness, linewidth=0)
            entries.append((ax.plot(x[known], value, **style)[0], name))
        canvas.height += 150
        canvas.legend(entries)
        if len(found.value) > MOST_SERIES:
            canvas.notes.append(f"The best {MOST_SERIES} runs are in colour.")
        self._explain(canvas, "Bands", "")
        return canvas.finish("Phase", self.title)
