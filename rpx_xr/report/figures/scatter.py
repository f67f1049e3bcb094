"""Robustness against quality."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.report.figures.board import Labels, Rows, board, chosen, some
from rpx_xr.report.figures.canvas import INK, Canvas, key, series_style
from rpx_xr.report.figures.placement import PointNames
from rpx_xr.report.figures.text import literal, shortened
from rpx_xr.report.formatting import level
from rpx_xr.report.results import Results

PHI_TITLES = {"phi": "pooled Φ", "phi_paired": "paired Φ"}
# Beyond this many points a column has no room for all names, and only the leaders get theirs.
MOST_NAMED, LEADERS = 32, 12


def robustness(
    results: object,
    *,
    statistic: str = "phi",
    task: Labels = None,
    models: Labels = None,
    named: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """Each run's Φ against its `j_min`, with their intervals and the protocol's thresholds.

    Args:
        results: From `analyze` or `bootstrap`, or without intervals from `summarize`.
        statistic: "phi" or "phi_paired". The protocol's threshold is for the first alone.
        task: The task or tasks to show; all by default. `models` likewise.
        named: The models whose points get a name. The default is all, or with more than 32
            points the 12 that the fewest others beat on both axes.
    """
    check_choice("statistic", statistic, PHI_TITLES)
    found, rows = board(results, task, models)
    if lacking := [name for name in (statistic, "j_min") if name not in rows.runs]:
        raise RpxError(
            f"robustness needs {' and '.join(lacking)}, which these results lack. Pass the result "
            "of rpx_xr.analyze or rpx_xr.summarize."
        )
    wanted = None if named is None else _wanted(rows, named)
    canvas, phi = Canvas(ax), PHI_TITLES[statistic]
    rows.introduce(canvas)
    points = np.stack([rows.column("j_min"), rows.column(statistic)], axis=-1)
    drawn = np.isfinite(points).all(axis=1)
    if not drawn.any():
        return canvas.nothing(f"No run has both {phi} and j_min: see the runs' notes.")

    entries = _points(canvas, found, rows, statistic, drawn)
    entries += _thresholds(canvas, found, statistic)
    names = np.array(rows.names(85), dtype=object)
    if wanted is None:
        wanted = _leaders(points[drawn])
        if not wanted.all():
            canvas.notes.append(
                f"Of {drawn.sum():,} runs, the {wanted.sum()} that the fewest others beat on both "
                "axes are named."
            )
    else:
        wanted = wanted[drawn]
    _limit(canvas.ax, points[drawn], wanted.sum())
    PointNames(
        canvas.ax,
        points[drawn],
        dict(zip(np.flatnonzero(wanted).tolist(), names[drawn][wanted], strict=True)),
    )
    if len(rows.tasks) > 1:
        tasks = np.array([f" ({name})" for name in shortened(rows.tasks)], dtype=object)
        names = names + tasks[rows.task_numbers]
    if not drawn.all():
        canvas.notes.append(f"Not drawn, as {phi} or j_min is unavailable: {some(names[~drawn])}.")
    if entries:
        canvas.legend(entries)
    canvas.ax.set_ylabel(f"Robustness: {phi}", labelpad=2, **literal("Φ"))
    canvas.height += float(np.clip(110 + 6 * drawn.sum(), 140, 260))
    return canvas.finish("Quality: j_min, the JEDI of the worst phase")


def _wanted(rows: Rows, named: Labels) -> np.ndarray:
    if isinstance(named, list | tuple) and not named:
        return np.zeros(len(rows.runs), dtype=bool)
    return rows.runs.index.isin(chosen(rows.runs, {"model": named}).index)


def _points(
    canvas: Canvas, results: Results, rows: Rows, statistic: str, drawn: np.ndarray
) -> list[tuple[Artist, str]]:
    ax, entries = canvas.ax, []
    x, y = rows.column("j_min"), rows.column(statistic)
    across, up = (
        np.array([rows.column(f"{name}_{end}") for end in ("low", "high")])
        for name in ("j_min", statistic)
    )
    faintness = float(np.clip(5 / drawn.sum(), 0.1, 0.6))
    for number, task in enumerate(rows.tasks):
        own = drawn & (rows.task_numbers == number)
        style = series_style(number, 3.5 if drawn.sum() <= 150 else 2)
        bars = {"color": style["color"], "linewidth": 0.6, "alpha": faintness, "zorder": 1}
        for lines, at, limits in ((ax.hlines, y, across), (ax.vlines, x, up)):
            bounded = own & np.isfinite(limits).all(axis=0)
            lines(at[bounded], *limits[:, bounded], **bars)
        entries.append((ax.plot(x[own], y[own], zorder=3, **style)[0], str(task)))
    confidence = results.options("bootstrap").get("confidence_level")
    if confidence and np.isfinite([across, up])[..., drawn].any():
        canvas.notes.append(f"Bars are {level(confidence)} intervals.")
    return list(entries) if len(entries) > 1 else []


def _thresholds(canvas: Canvas, results: Results, statistic: str) -> list[tuple[Artist, str]]:
    thresholds = results.protocol.thresholds if results.protocol else {}
    entries: list[tuple[Artist, str]] = []
    for name, title, line, dashes in (
        ("phi", "pooled Φ", canvas.ax.axhline, "--"),
        ("j_min", "j_min", canvas.ax.axvline, ":"),
    ):
        if name not in thresholds:
            continue
        if name == "phi" and statistic != "phi":
            canvas.notes.append(
                f"The protocol's threshold of {thresholds[name]:g} is for pooled Φ, not paired Φ."
            )
            continue
        style = {"color": INK, "linewidth": 0.6, "linestyle": dashes}
        line(thresholds[name], zorder=2, **style)  # type: ignore[arg-type]
        entries.append((key(**style), f"threshold: {title} {thresholds[name]:g}"))
    return entries


def _limit(ax: Axes, points: np.ndarray, n_names: int) -> None:
    """Show every bar and threshold, and leave room for names around the points."""
    for (low, high), own, limit, axis in zip(
        ax.dataLim.get_points().T,
        points.T,
        (ax.set_xlim, ax.set_ylim),
        (ax.xaxis, ax.yaxis),
        strict=True,
    ):
        span = max(high - low, 0.01)
        room = span * min(0.05 + 0.007 * n_names, 0.25)
        limit(  # type: ignore[operator]
            min(low, own.min() - room / 2) - 0.03 * span, max(high, own.max() + room) + 0.03 * span
        )
        axis.set_major_locator(_ScoreTicks(7, steps=[1, 2, 5, 10]))


class _ScoreTicks(MaxNLocator):
    """No score lies beyond 0 or 1, though a name may."""

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        return [tick for tick in super().tick_values(vmin, vmax) if 0 <= round(tick, 9) <= 1]


def _leaders(points: np.ndarray) -> np.ndarray:
    if len(points) <= MOST_NAMED:
        return np.ones(len(points), dtype=bool)
    x, y = points.T
    beaten = [np.count_nonzero((x > own_x) & (y > own_y)) for own_x, own_y in points]
    return np.isin(np.arange(len(points)), np.argsort(beaten, kind="stable")[:LEADERS])
