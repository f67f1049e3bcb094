"""Boards to draw, and what a reader sees in a figure."""

import itertools
import re

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.text import Text

import rpx_xr as rx
from rpx_xr.report.figures.canvas import FittedFigure

OF_RUNS = [
    "robustness",
    "leaderboard",
    "differences",
    "jedi_by_phase",
    "transitions",
    "means",
    "changes",
    "mean_ranks",
]
WINDOWS = {"absrel": (0, 0.5), "rmse": (0, 2), "silog": (0, 25), "delta1": (1, 0)}
LANGUAGES = ["en", "de", "fr", "es", "ru", "zh", "ja", "th", "sw", "bn", "te"]
FLAG = re.compile(r" \((?:little to lose|not ranked)\)")


def analyzed(records, **options):
    return rx.analyze(rx.from_records(records), rng=0, n_resamples=100, **options)


def answers(n_models, phases, n_scenes=40, **options):
    """Synthetic 0/1 scores that fall from each phase to the next."""
    labels = {
        "model": [f"m{n}" for n in range(n_models)],
        "scene": range(n_scenes),
        "phase": phases,
    }
    rows = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    rates = np.resize(np.linspace(0.9, 0.3, len(phases)), len(rows))
    rows["acc"] = np.random.default_rng(0).binomial(1, rates)
    return rx.from_records(rows, **(options or {"maximize": ["acc"]}))


def draw(name, results, figure=None, **options):
    figure = figure or FittedFigure(dpi=150)
    FigureCanvasAgg(figure)
    ax = figure.add_subplot()
    assert getattr(rx.plot, name)(results, ax=ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def rows(ax):
    """Each named row's y, by its name without any flag."""
    labels = ax.get_yticklabels()
    return {FLAG.sub("", label.get_text()): label.get_position()[1] for label in labels}


def columns(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def legend(ax):
    """Each colour's name."""
    pairs = zip(ax.get_legend().legend_handles, ax.get_legend().get_texts(), strict=True)
    return {handle.get_color(): label.get_text().split(", from")[0] for handle, label in pairs}


def footnote(ax):
    return ax.figure.get_supxlabel().replace("\n", " ")


def mesh(ax):
    return next(item for item in ax.collections if isinstance(item, QuadMesh)).get_array()


def marks(ax):
    """The (x, y, is filled) of item point."""
    return [
        (x, y, line.get_markerfacecolor() not in ("none", "white"))
        for line in ax.lines
        if line.get_linestyle() == "None"
        for x, y in line.get_xydata()
        if np.isfinite(x)
    ]


def segments(ax):
    lines = (item for item in ax.collections if hasattr(item, "get_segments"))
    return {tuple(segment.ravel()) for item in lines for segment in item.get_segments()}


def series(ax):
    """The (row, series, x, marker, is filled) of item mark."""
    names, colours = {y: name for name, y in rows(ax).items()}, legend(ax)
    return [
        (names[round(y)], colours[line.get_color()], x, line.get_marker(), filled)
        for line in ax.lines
        if line.get_linestyle() == "None"
        for filled in [line.get_markerfacecolor() != "white"]
        for x, y in line.get_xydata()
    ]


def assert_apart(texts):
    boxes = [(item.get_text(), Text.get_window_extent(item)) for item in texts]
    pairs = itertools.combinations(boxes, 2)
    assert [(a, b) for (a, one), (b, two) in pairs if one.overlaps(two)] == []


def assert_legible(ax, width=3.4, least_font=6):
    figure = ax.figure
    drawn = figure.get_tightbbox()
    assert 3.4 <= round(figure.get_figwidth(), 9) <= width
    assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()
    labels = [*ax.get_yticklabels(), *ax.texts]
    assert min(label.get_fontsize() for label in labels) >= least_font
    assert_apart(ax.get_yticklabels())
    assert_apart(ax.get_xticklabels())
    assert_apart(ax.texts)


def texts(ax):
    """All the text in the figure, as one string."""
    shown = (text.get_text() for text in ax.figure.findobj(Text) if text.get_visible())
    return " | ".join(shown).replace("\n", " ")


def graded(n_models, levels, **options):
    """Synthetic scores from 0 to 1 that fall along the column `severity`, and with the model."""
    labels = {"model": [f"m{n}" for n in range(n_models)], "scene": range(30), "severity": levels}
    records = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    centres = np.linspace(0.9, 0.8, n_models)[:, None, None] - np.linspace(0, 0.4, len(levels))
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (n_models, 30, len(levels)))
    records["acc"] = (centres + noise).ravel()
    return rx.from_records(records, columns={"phase": "severity"}, maximize=["acc"], **options)


def bars(ax):
    """The rows that each bar's solid parts cover."""
    covered = {}
    for lines in ax.collections:
        if hasattr(lines, "get_segments") and lines.get_linestyle()[0][1] is None:
            for (x, top), (_, bottom) in lines.get_segments():
                covered.setdefault(x, set()).update(range(round(top), round(bottom) + 1))
    return list(covered.values())


def assert_true_to_the_tests(ax, comparison, y):
    """Two of the models at `y` share a bar exactly when their p is not significant."""
    pairs = comparison.sel(model=list(y), other=list(y))
    drawn = bars(ax)
    holds = np.array([[row in bar for bar in drawn] for row in y.values()], dtype=int)
    is_joined = (holds @ holds.T > 0) | np.eye(len(y), dtype=bool)
    np.testing.assert_array_equal(is_joined, ~(pairs.p_adjusted.values <= 0.05))
    # Of two that differ, the upper is the better.
    gains = pairs.difference.values * (1 if pairs.higher_is_better else -1)
    assert (gains[np.triu(~is_joined)] > 0).all()
    dots = {row: x for x, row, _ in marks(ax)}
    assert [dots[row] for row in y.values()] == pairs.mean_rank.values.tolist()
