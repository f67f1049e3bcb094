"""Each run's score in every phase, and its changes from the baseline phase."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from rpx_xr.cube.schema import SIGNS
from rpx_xr.errors import check_choice
from rpx_xr.protocol.labels import ONLY_PHASE, number_in
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import Canvas
from rpx_xr.report.figures.grid import MOST_CURVES, MOST_SERIES, Grid
from rpx_xr.report.figures.rows import TOP, Labels, Names, Rows
from rpx_xr.report.figures.scales import WithLimits
from rpx_xr.report.figures.wording import axis_note, column_name, interval, intervals_of
from rpx_xr.report.formatting import joined
from rpx_xr.report.labels import numbers_in, numeric_order
from rpx_xr.report.notation import Notation
from rpx_xr.report.results import ENDS
from rpx_xr.report.runs import Runs


def jedi_by_phase(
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
    """Draw each run's JEDI in every phase. The leftmost mark of a row is its `j_min`.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze`, `summarize` or `jedi`.
    task, models, top, names, percent, digits, ax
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
    appearance = Appearance.of(names, percent, digits)
    rows = Rows.of(results, task, models, appearance, "summary/jedi_phase")
    rows = rows.without_groups("JEDI for each phase").first(top)
    canvas, jedi = Canvas(ax), rows.runs.variable("summary", "jedi_phase", "phase")
    phases, places = _phases(rows.runs, "summary", jedi)
    if not phases:
        return canvas.nothing("No run has a JEDI: see their notes. plot.means needs no windows.")
    factor = rows.runs.factor("jedi")
    estimates = WithLimits.exact(factor * jedi[:, places])
    grid = _by_phase(rows, phases, estimates, "JEDI" + axis_note(factor))
    return grid.map(canvas) if len(phases) > MOST_SERIES else grid.marks(canvas)


def means(
    results: object,
    *,
    metric: str | None = None,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's mean of one metric in every phase, with its interval.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `means`.
    metric : str, optional
        By default the first task's first metric.
    task, models, top, names, percent, digits, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        With a named curve for each run where the phases are numbers, else marks; or a map, if
        there would be too many of those.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> means = rx.means(rx.from_records(rx.simulate(rng=0)))
    >>> rx.plot.means(means, metric="rmse").get_xlabel()
    'Mean rmse (lower is better)'
    """
    appearance = Appearance.of(names, percent, digits)
    rows = Rows.of(results, task, models, appearance, "means/phase_mean")
    rows, shown = _Metric.shared_by(rows, metric, with_baseline=False)
    canvas, rows = Canvas(ax), rows.first(top)
    estimates = shown.estimates(rows.runs, "phase_mean")
    phases, places = _phases(rows.runs, "means", estimates.value)
    name = rows.label(shown.name)
    if not phases:
        return canvas.nothing(f"No run has a value of {name}.")
    title = f"{'Geometric mean' if shown.log else 'Mean'} {name}"
    title += axis_note(shown.factor, shown.direction)
    grid = shown.grid(rows, phases, estimates.take(..., places), title)
    if shown.has_uneven_phases(rows.runs):
        remark = "The phases have different scenes, which may explain their order."
        grid = replace(grid, remark=joined(grid.remark, remark))
    return _draw(canvas, grid, _levels(rows, phases))


def changes(
    results: object,
    *,
    metric: str | None = None,
    overall: bool = False,
    task: Labels = None,
    models: Labels = None,
    top: int | None = TOP,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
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
    task, models, top, names, percent, digits, ax
        As in `leaderboard`.

    Returns
    -------
    Axes
        Laid out as in `means`. A change whose interval leaves out "no change" stands out.
        Each run's mean in the baseline stands beside it, since a poor run has little to lose.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> means = rx.means(rx.from_records(rx.simulate(rng=0)))
    >>> rx.plot.changes(means, metric="rmse").get_xlabel()
    'Change in rmse from clean (lower is better)'
    """
    appearance = Appearance.of(names, percent, digits)
    rows = Rows.of(results, task, models, appearance, "means/change")
    rows, shown = _Metric.shared_by(rows, metric, with_baseline=True)
    canvas, rows = Canvas(ax), rows.first(top).flagging(shown.gain)
    estimates = shown.estimates(rows.runs, "overall_change" if overall else "change")
    phases, places = _phases(rows.runs, "means", estimates.value)
    name, baseline = rows.label(shown.name), rows.label(shown.baseline)
    others = [number for number, phase in enumerate(phases) if phase != shown.baseline]
    if not others:
        return canvas.nothing(f"No run has a change in {name} from a phase that baseline= names.")
    levels = None if overall else _levels(rows, phases)
    # A curve starts at the baseline, if that is a number. Elsewhere its zeros say nothing.
    if levels is None or np.isnan(levels).any() or len(others) < 2:
        phases, places = [phases[n] for n in others], [places[n] for n in others]
        levels = None if overall else _levels(rows, phases)
    if number_in(baseline) is not None:  # "from 0" would read as a score
        baseline = f"{column_name(rows.runs.results.protocol, 'phase') or 'phase'} {baseline}"
    title = f"Ratio of {name} to {baseline}" if shown.log else f"Change in {name} from {baseline}"
    title += axis_note(shown.factor, shown.direction, is_difference=True)
    if overall:  # which is the same along the phases
        phases, places = phases[:1], places[:1]
    grid = shown.grid(rows, phases, estimates.take(..., places), title)
    no_change, starts = float(shown.log), shown.starting_points(rows.runs)
    of_starts = f"“from” gives the mean in {baseline}"
    if shown.has_uneven_phases(rows.runs):
        of_starts += ", whose scenes differ from those of the changes"
    grid = replace(
        grid,
        columns=["mean over the phases"] if overall else grid.columns,
        column_title="" if overall else grid.column_title,
        origin=no_change,
        significant=grid.estimates.exclude(no_change),
        test=f"the {interval(rows.runs.results.means)} leaves out {no_change:g}",
        asides=starts,
        remark=joined(grid.remark, f"{of_starts}." if starts else ""),
    )
    return _draw(canvas, grid, levels)


class _Metric(NamedTuple):
    """How some tasks measure a metric. Tasks that agree in all of this can share an axis."""

    name: str
    log: bool = False
    direction: str | None = None
    baseline: str = ""
    relative_to: str = ""
    factor: int = 1  # 100 for percent

    @classmethod
    def shared_by(
        cls, rows: Rows, name: str | None, *, with_baseline: bool
    ) -> tuple[Rows, "_Metric"]:
        """The first task that has the metric, with the tasks that measure it alike."""
        metric = rows.runs.rules.first_metric.name if name is None else str(name)
        check_choice(
            "metric", metric, rows.runs.results.means.labels("metric").astype(str).tolist()
        )

        def of_task(runs: Runs) -> _Metric | None:
            rules = runs.rules
            spec = next((spec for spec in rules.metrics if spec.name == metric), None)
            if spec is None:
                return None
            baseline = str(rules.baseline) if with_baseline else ""
            factor = runs.factor(f"mean[{metric}]")
            return cls(metric, spec.log, spec.direction, baseline, rules.relative_to, factor)

        rows, first = rows.alike(
            of_task, f"they lack {rows.label(metric)}, or measure it otherwise"
        )
        return rows, first or cls(metric)

    def _place(self, runs: Runs) -> int:
        return runs.results.means.labels("metric").astype(str).tolist().index(self.name)

    def _values(self, runs: Runs, variable: str) -> np.ndarray:
        """(run, phase) a variable of the means."""
        return runs.variable("means", variable, "metric", "phase")[:, self._place(runs)]

    def has_uneven_phases(self, runs: Runs) -> bool:
        return runs.has_uneven_phases(self._place(runs))

    def estimates(self, runs: Runs, variable: str) -> WithLimits:
        """(run, phase) as they are drawn."""
        return WithLimits(*(self.factor * self._values(runs, variable + end) for end in ENDS))

    def gain(self, runs: Runs) -> np.ndarray:
        """The mean change, signed so that more is better; NaN if the metric has no direction."""
        return SIGNS[self.direction] * self._values(runs, "overall_change")[:, 0]

    def starting_points(self, runs: Runs) -> list[str]:
        """Each run's mean in the baseline, as `from 0.812`."""
        phases = runs.results.means.labels("phase").astype(str).tolist()
        if self.baseline not in phases:  # a selection has dropped it
            return []
        show = Notation.of(runs, f"mean[{self.name}]").show
        starts = self._values(runs, "phase_mean")[:, phases.index(self.baseline)].tolist()
        return ["" if np.isnan(start) else f"from {show(start)}" for start in starts]

    def grid(self, rows: Rows, phases: list[str], estimates: WithLimits, title: str) -> Grid:
        divisor = rows.label(self.relative_to)
        return replace(
            _by_phase(rows, phases, estimates, title),
            log=self.log,
            lower_is_better=self.direction == "lower",
            intervals=intervals_of(rows.runs, "means"),
            remark=f"Each cell is divided by that of {divisor}." if self.relative_to else "",
        )


def _by_phase(rows: Rows, phases: list[str], estimates: WithLimits, title: str) -> Grid:
    results = rows.runs.results
    # Records without a column of phases have one, whose name would tell the reader nothing.
    columns = [""] if phases == [ONLY_PHASE] else list(map(results.appearance.label, phases))
    word = column_name(results.protocol, "phase")
    if not word and np.isfinite(numbers_in(phases)).any():
        word = "Phase"  # names explain themselves, and numbers do not
    return Grid(rows, columns, estimates, title, word, digits=results.appearance.digits)


def _phases(runs: Runs, analysis: str, values: np.ndarray) -> tuple[list[str], list[int]]:
    """The phases that have a (run, phase) value, in the order to draw them, and their places."""
    labels = runs.results.analyses[analysis].labels("phase").tolist()
    has_value = np.flatnonzero(np.isfinite(values).any(axis=0)).tolist()
    places = {labels[place]: place for place in has_value}
    declared = [phase for task in runs.split(["task"]) for phase in task.rules.phases]
    phases = [phase for phase in dict.fromkeys([*declared, *places]) if phase in places]
    phases = [phases[place] for place in numeric_order(phases)]
    return list(map(str, phases)), [places[phase] for phase in phases]


def _levels(rows: Rows, phases: list[str]) -> np.ndarray | None:
    """The phases as numbers, if curves can join them. The baseline may be a word, which is NaN."""
    levels = numbers_in(phases)
    words = {phase for phase, level in zip(phases, levels, strict=True) if np.isnan(level)}
    n_levels = len(np.unique(levels[~np.isnan(levels)]))
    are_levels = words <= {str(rows.runs.rules.baseline)} and n_levels == len(phases) - len(words)
    return levels if are_levels and n_levels > 1 and len(rows.tasks) == 1 else None


def _draw(canvas: Canvas, grid: Grid, levels: np.ndarray | None) -> Axes:
    """As curves or as marks, while each can be told from the others; else as a map."""
    n_runs, n_phases = grid.estimates.value.shape
    if levels is not None and n_runs <= MOST_CURVES:
        return grid.curves(canvas, levels)
    # Many runs with a mark for each of many levels would run to several pages.
    most_series = MOST_SERIES if levels is None else 3
    is_large = min(n_runs, n_phases) > most_series or n_phases > TOP
    return grid.map(canvas) if is_large else grid.marks(canvas)
