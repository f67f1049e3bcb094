"""Each run's score in every phase, its changes, and the transitions between phases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from rpx_xr.errors import check_choice, check_fraction
from rpx_xr.report.figures.canvas import (
    COLOURS,
    DIVERGING,
    GREY,
    ROW_HEIGHT,
    Canvas,
    Estimates,
    colour_scale,
    key,
    series_style,
)
from rpx_xr.report.figures.rows import TOP, Labels, Rows, better, board, level_of, required
from rpx_xr.report.figures.text import LITERAL, short, shortened
from rpx_xr.report.results import Results
from rpx_xr.report.scenes import of_runs

MOST_SERIES = len(COLOURS)
MOST_MARKS = 600  # with intervals; more would not fit on two pages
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
    jedi = required(found, "summary", "jedi_phase", "jedi_by_phase")["jedi_phase"]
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
        With a row of marks for each run. More than seven transitions make a map of phase against
        phase, of one run or the median of a task's runs.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.plot.transitions(rx.summarize(rx.from_records(rx.simulate(rng=0)))).get_xlabel()
    'Paired Φ of the transition'
    """
    check_fraction("alpha", alpha)
    found, rows = board(results, task, models)
    summary = required(found, "summary", "transition_phi", "transitions")
    every_phi = found.flat(summary["transition_phi"], "transition")
    many = np.isfinite(every_phi[rows.runs.index]).any(axis=0).sum() > MOST_SERIES
    rows = rows.alike(str, "a map is of one task")[0] if many else rows.first(top)
    used = np.isfinite(every_phi[rows.runs.index]).any(axis=0)
    canvas = Canvas(ax)
    if not used.any():
        return canvas.nothing("No run has a Φ for any transition: see the runs' notes.")
    own = np.ix_(rows.runs.index, used)
    phi, sure = every_phi[own], found.flat(summary["transition_p_holm"], "transition")[own] < alpha
    phases, scores, score = _scores(found, rows)
    pairs = [_pair(str(label), phases) for label in summary["transition"].values[used]]
    phases = list(dict.fromkeys([*phases, *(phase for pair in pairs for phase in pair)]))
    start, end = pd.Index(phases).get_indexer(np.ravel(pairs)).reshape(-1, 2).T
    signs = np.sign(scores[:, end] - scores[:, start]) if score else np.zeros_like(phi)
    test = f"Holm-adjusted p < {alpha:g}"
    if many:
        effects = (1 - phi) * np.where(signs == 0, 1, signs)
        return _pair_map(canvas, rows, phases, (start, end), effects, sure, score, test)
    unknown = np.full_like(phi, np.nan)
    grid = _Grid(
        rows,
        [" → ".join(pair) for pair in pairs],
        Estimates(phi, unknown, unknown),
        "Paired Φ of the transition",
        sure=sure,
        test=test,
        remark=f"▼ {score} falls, ▲ it rises." if score else "",
    )
    return grid.marks(canvas, np.select([signs < 0, signs > 0], ["v", "^"], "o"))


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
    group = required(results, "means", variable, "This figure")
    metrics, is_change = list(map(str, group["metric"].values)), variable != "phase_mean"
    metric = results.rules(rows.tasks[0]).metrics[0].name if metric is None else str(metric)
    check_choice("metric", metric, metrics)

    def kind_of(task: Any) -> tuple[bool, str | None, str, str] | None:
        rules = results.rules(task)
        spec = next((spec for spec in rules.metrics if spec.name == metric), None)
        baseline = str(rules.baseline) * is_change
        return spec and (spec.log, spec.direction, baseline, rules.relative_to)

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
    if min(found.value.shape) > MOST_SERIES or found.value.size > MOST_MARKS:
        return grid.map(canvas)
    return grid.marks(canvas)


@dataclass(frozen=True)
class _Grid:
    """A number for each (run, column), and the three ways to draw them."""

    rows: Rows
    columns: Sequence[str]
    found: Estimates
    title: str
    log: bool = False
    lower_is_better: bool = False
    origin: float | None = None  # the value that means "no change"
    sure: np.ndarray | None = None  # which pass the `test`
    test: str = ""
    interval: str = ""
    remark: str = ""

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
        size, entries = min(3.3, 0.45 * canvas.pitch), list[tuple[Artist, str]]()
        for number, (name, step) in enumerate(zip(names, steps, strict=True)):
            style = series_style(number, size)
            shapes = np.full(len(y), style["marker"]) if markers is None else markers[:, number]
            for shape in np.unique(shapes):
                own = shapes == shape
                hollow = ~sure[own, number]
                canvas.marks(
                    y[own] + step, found.at(own, number), hollow, style | {"marker": shape}
                )
            entries.append(
                (
                    key(
                        **series_style(number if markers is None else 1) | {"color": style["color"]}
                    ),
                    name,
                )
            )
        canvas.legend(entries)
        self._explain(canvas, "Bars", "Filled")
        return canvas.finish(self.title)

    def map(self, canvas: Canvas) -> Axes:
        n_runs, n_columns = self.found.value.shape
        y, names, found, sure = self._named_rows(
            canvas, n_runs <= MOST_NUMBERED_COLUMNS < n_columns
        )
        centred = self.origin is not None
        scale = colour_scale(found.value, log=self.log, centred=centred)
        colours = (DIVERGING if centred else "viridis") + "_r" * self.lower_is_better
        marked = None if self.sure is None else sure
        self._explain(
            canvas, "", canvas.cells(found.value, y, names, self.title, colours, scale, sure=marked)
        )
        return canvas.finish()

    def lines(self, canvas: Canvas, phases: np.ndarray) -> Axes:
        ax, order, entries = canvas.ax, np.argsort(phases), list[tuple[Artist, str]]()
        self.rows.introduce(canvas)
        x, found = phases[order], self.found.at(slice(None), order)
        ends = np.array(x[[0, -1]])
        canvas.span("x", Estimates(ends, ends, ends), log=0 < 20 * x[0] <= x[-1])
        if (
            np.diff(ax.transLimits.transform(ax.transScale.transform(np.c_[x, x]))[:, 0]).min()
            > 0.1
        ):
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
            canvas.notes.append(f"The best {MOST_SERIES} runs are in colour; models= picks others.")
        self._explain(canvas, "Bands", "")
        return canvas.finish("Phase", self.title)


def _scores(results: Results, rows: Rows) -> tuple[list[str], np.ndarray, str]:
    """The phases, a (run, phase) score that gives a transition its sign, and the score's name.

    Like Φ, the score is of the complete scenes.
    """
    summary, rules = results.groups["summary"], results.rules(rows.tasks[0])
    if "jedi_phase" in summary and rules.has_windows:
        phases, (scores,) = _by_phase(results, rows, [summary["jedi_phase"]])
        return phases, scores, "JEDI"
    if "metric_mean" not in summary:
        return [], np.empty(0), ""
    spec = rules.metrics[0]
    place = summary["metric"].values.astype(str).tolist().index(spec.name)
    phases, (scores,) = _by_phase(results, rows, [summary["metric_mean"].isel(metric=place)])
    if spec.log or rules.relative_to:  # those means are of the values as read
        cube = results.cube_of(rows.tasks[0])
        if cube is None or len(rows.tasks) > 1:
            return phases, scores, ""
        for run, own in enumerate(of_runs(cube, rows.runs.to_dict("records"), spec.name, None)):
            cells = pd.DataFrame(own.values, columns=own.phases.astype(str))[phases].dropna()
            scores[run] = (np.log(cells) if spec.log else cells).mean()
    return phases, scores, short(spec.name)


def _pair(label: str, phases: Sequence[str]) -> tuple[str, str]:
    """A transition's phases, whose own names may hold an arrow."""
    parts = label.split("->")
    cuts = [("->".join(parts[:at]), "->".join(parts[at:])) for at in range(1, len(parts))]
    return max(cuts, key=lambda cut: len(cuts) > 1 and cut[0] in phases and cut[1] in phases)


def _pair_map(
    canvas: Canvas,
    rows: Rows,
    phases: Sequence[str],
    pairs: tuple[np.ndarray, np.ndarray],
    effects: np.ndarray,
    sure: np.ndarray,
    score: str,
    test: str,
) -> Axes:
    """The (run, transition) `effects`, as the median over runs, from each row to each column."""
    known = np.isfinite(effects)
    grid, marked = np.full((len(phases),) * 2, np.nan), np.zeros((len(phases),) * 2, dtype=bool)
    grid[pairs[::-1]] = np.nanmedian(effects, axis=0) * (-1 if score else 1)
    grid[pairs] = np.nanmedian(effects, axis=0)
    marked[pairs] = marked[pairs[::-1]] = 2 * sure.sum(axis=0) > known.sum(axis=0)
    n_runs, names = known.any(axis=1).sum(), shortened(phases, 70)
    rows.introduce(canvas)
    y = canvas.rows(names, pitch=min(max(150 / len(names), ROW_HEIGHT), 600 / len(names)))
    title = "1 − paired Φ of the transition" + f"; negative where {score} falls" * bool(score)
    scale = colour_scale(grid, centred=bool(score))
    colours = DIVERGING if score else "Blues"
    stand_out = canvas.cells(grid, y, names, title, colours, scale, sure=marked)
    if n_runs > 1:
        canvas.notes.append(f"The median of {n_runs:,} runs; models= picks one.")
    else:
        canvas.notes.append(f"Run: {rows.names(200)[known.any(axis=1).argmax()]}.")
    canvas.notes.append(f"{stand_out}: {test}{' in most runs' * int(n_runs > 1)}.")
    return canvas.finish("To", "From")
