"""Each run's robustness against its quality."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.figures.canvas import COLOURS, GREY, INK, PALE, Canvas, LegendEntry, series_style
from rpx_xr.report.figures.rows import Labels, Names, Rows, chosen
from rpx_xr.report.figures.scales import WithLimits
from rpx_xr.report.figures.scenes import phase_scores
from rpx_xr.report.figures.text import short
from rpx_xr.report.figures.wording import axis_note, intervals_of
from rpx_xr.report.results import ENDS
from rpx_xr.report.runs import Runs

PHI_TITLES = {"phi": "pooled Φ", "phi_paired": "paired Φ", "phi_rank": "rank Φ"}
# More names than the first would be taller than the plot, so then only the leaders get theirs.
MOST_NAMED, N_LEADERS = 32, 12
# More tasks than this cannot be told apart by their colours and markers.
MOST_IN_LEGEND = 15


class QualityAxis(NamedTuple):
    """What says how good a task's runs are. Tasks that agree in all of this can share the axis."""

    statistic: str
    title: str
    direction: str | None
    log: bool
    factor: int  # 100 for percent

    @classmethod
    def of(cls, runs: Runs) -> "QualityAxis":
        rules, spec, label = runs.rules, runs.rules.first_metric, runs.results.appearance.label
        if rules.has_windows or not rules.metrics:
            factor = runs.factor("j_min")
            title = f"Quality: j_min{axis_note(factor)}, the JEDI of the worst phase"
            return cls("j_min", title, "higher", False, factor)
        statistic = f"mean[{spec.name}]"
        title = f"Quality: {'geometric mean' if spec.log else 'mean'} {short(label(spec.name))}"
        if rules.relative_to:
            title += f" relative to {short(label(rules.relative_to))}"
        factor = runs.factor(statistic)
        title += axis_note(factor, spec.direction)
        return cls(statistic, title, spec.direction, spec.log, factor)


def robustness(
    results: object,
    *,
    statistic: str = "phi",
    task: Labels = None,
    models: Labels = None,
    named: Labels = None,
    names: Names = None,
    percent: bool = False,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's Φ against its quality, with their intervals and the protocol's thresholds.

    Parameters
    ----------
    results : DataTree or Dataset
        From `analyze` or `bootstrap`, or without intervals from `summarize`.
    statistic : {"phi", "phi_paired", "phi_rank"}
        The protocol's threshold is for the first alone.
    task, models, names, percent, digits, ax
        As in `leaderboard`.
    named : label or list of labels, optional
        The models whose points get a name. By default all, or with more than 32 points the 12
        that the fewest others beat on both axes.

    Returns
    -------
    Axes
        Quality is `j_min`, or without windows the mean of the first metric. A run that looks
        robust only because it is poor in every phase is grey and hollow.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> rx.plot.robustness(rx.summarize(rx.from_records(rx.simulate(rng=0)))).get_ylabel()
    'Robustness: pooled Φ'
    """
    check_choice("statistic", statistic, PHI_TITLES)
    rows = Rows.of(results, task, models, Appearance.of(names, percent, digits))
    rows = rows.without_groups("Φ")
    wanted = chosen(rows.runs, {"model": named}).places if np.size(named) else []
    rows, quality = rows.alike(QualityAxis.of, "their quality has another measure")
    canvas, phi = Canvas(ax), PHI_TITLES[statistic]
    x, y = _coordinates(rows.runs, quality, statistic)
    measure = short(rows.runs.title_of(quality.statistic))
    drawn = np.isfinite(x.value + y.value)
    if not drawn.any():
        rows.introduce(canvas)
        return canvas.nothing(f"No run has both {phi} and {measure}: see the runs' notes.")
    rows = rows.only(drawn, f"Not drawn, as {phi} or {measure} is unavailable")
    rows = rows.compared().flagging(lambda runs: runs[statistic])
    x, y = _coordinates(rows.runs, quality, statistic)
    rows.introduce(canvas)

    thresholds, entries = rows.runs.results.thresholds, []
    for axis, estimates, name, log, factor, dashes in (
        ("x", x, quality.statistic, quality.log, quality.factor, ":"),
        ("y", y, statistic, False, 1, "--"),
    ):
        threshold = factor * thresholds[name] if name in thresholds else None
        if line := canvas.span(axis, estimates, log, threshold, color=INK, ls=dashes, zorder=2):
            title = PHI_TITLES.get(name, measure)
            entries.append((line, f"threshold: {title} {threshold:g}"))
    _crosses(canvas, rows, x, y)
    canvas.legend([*_legend_of_tasks(rows), *entries])
    if x.has_intervals or y.has_intervals:
        canvas.footnotes.append(f"Bars are {intervals_of(rows.runs, 'bootstrap')}.")
    if statistic != "phi" and "phi" in thresholds:
        canvas.footnotes.append(f"The protocol's threshold for Φ is for pooled Φ, not {phi}.")

    is_named = np.isin(rows.runs.places, wanted)
    if named is None and len(rows.runs) > MOST_NAMED:
        is_named = _leaders(-x.value if quality.direction == "lower" else x.value, y.value, rows)
        canvas.footnotes.append(
            f"Of {len(rows.runs):,} runs, the {N_LEADERS} that the fewest others beat on both axes "
            "are named."
        )
    # A name has its point's colour, where colours differ.
    series = _series(rows)
    colours = np.take(COLOURS, series, mode="wrap") if series.any() else INK
    points = np.c_[np.clip(x.value, *canvas.ax.get_xlim()), y.value]
    canvas.name_points(
        points[is_named],
        np.array(rows.names(canvas.name_length))[is_named].tolist(),
        np.where(rows.is_flattered, GREY, colours)[is_named].tolist(),
    )
    canvas.label_y(f"Robustness: {phi}")
    return canvas.finish(quality.title)


def _coordinates(runs: Runs, quality: QualityAxis, phi: str) -> tuple[WithLimits, WithLimits]:
    x, y = (WithLimits(*(runs[name + end] for end in ENDS)) for name in (quality.statistic, phi))
    lacking = [name for name in (phi, quality.statistic) if name not in runs]
    if lacking == [quality.statistic] and quality.statistic != "j_min" and not quality.log:
        # A summary alone has no overall mean, but it has the mean of each phase.
        x = WithLimits.exact(phase_scores(runs)[0].mean(axis=1).to_numpy())
    elif lacking:
        raise RpxError(
            f"robustness needs {' and '.join(lacking)}, which these results lack. Pass the result "
            "of rpx_xr.analyze or rpx_xr.summarize."
        )
    return x.times(quality.factor), y


def _leaders(merit: np.ndarray, phi: np.ndarray, rows: Rows) -> np.ndarray:
    """Which runs the fewest others beat on both axes.

    No run beats a flattered one's Φ, and that makes it no leader. The most robust-looking of them
    is named all the same, since the reader will ask what it is.
    """
    n_beaten_by = ((merit > merit[:, None]) & (phi > phi[:, None])).sum(axis=1)
    is_named = np.zeros(len(merit), dtype=bool)
    is_named[np.lexsort([-merit, n_beaten_by, rows.is_flattered])[:N_LEADERS]] = True
    is_named[np.argmax(np.where(rows.is_flattered, phi, -np.inf))] |= rows.is_flattered.any()
    return is_named


def _series(rows: Rows) -> np.ndarray:
    """Each run's style: its task's; or in one task its own, while there are markers for all."""
    is_few = len(rows.tasks) == 1 and len(rows.runs) <= 2 * len(COLOURS)
    return np.arange(len(rows.runs)) if is_few else rows.task_codes


def _crosses(canvas: Canvas, rows: Rows, x: WithLimits, y: WithLimits) -> None:
    """Points with both intervals."""
    n_points, series = len(rows.runs), _series(rows)
    # The more bars there are, the fainter, so that the points stay visible.
    faint: Any = {"linewidth": 0.6, "alpha": np.clip(5 / n_points, 0.1, 0.6), "zorder": 1}
    across = WithLimits(*np.clip(x, *canvas.ax.get_xlim()))
    for number, is_flattered in dict.fromkeys(zip(series, rows.is_flattered, strict=True)):
        style = series_style(number, 3.5 if n_points <= MOST_NAMED else 2)
        style |= {"color": PALE} if is_flattered else {}
        some = (series == number) & (rows.is_flattered == is_flattered)
        (middle, left, right), (height, low, high) = across.take(some), y.take(some)
        canvas.ax.hlines(height, left, right, color=style["color"], **faint)
        canvas.ax.vlines(middle, low, high, color=style["color"], **faint)
        canvas.points(x.value[some], height, style, filled=not is_flattered)


def _legend_of_tasks(rows: Rows) -> list[LegendEntry]:
    tasks = rows.task_names() if 1 < len(rows.tasks) <= MOST_IN_LEGEND else []
    return [(Line2D([], [], **series_style(number)), task) for number, task in enumerate(tasks)]
