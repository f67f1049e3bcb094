"""Names beside points, placed so that none covers another name or a point."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from rpx_xr.report.figures.canvas import INK
from rpx_xr.report.figures.text import SMALL, literal

# All lengths are in points.
_MARKER = 3.0
_PADDING = np.array([1.2, 0.4])
_GAPS = (3.2, 5, 8, 12, 17, 23, 30, 38, 48, 60, 75, 95, 120)
_NEEDS_LEADER = 4.0
_NEIGHBOURS = 30
_ANGLES = np.radians(np.arange(0, 360, 15))
_OVERLAP_COSTS = (10, 30, 60, 120, np.inf, np.inf)


class PointNames(Artist):
    """Places the names at each drawing, since the axes' size and limits may have changed."""

    zorder = -1  # before the names themselves are drawn

    def __init__(self, ax: Axes, points: np.ndarray, names: dict[int, str]) -> None:
        super().__init__()
        self.ax, self.points, self.named = ax, points, list(names)
        self.texts = [
            ax.annotate(
                name,
                tuple(points[point]),
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                color=INK,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0},
                zorder=2.2,  # over the bars, and under the leaders and points
                in_layout=False,
                **literal(name, size=SMALL),
            )
            for point, name in names.items()
        ]
        self.leaders = LineCollection([], colors=INK, linewidths=0.3, zorder=2.5)
        ax.add_collection(self.leaders, autolim=False)
        ax.add_artist(self).set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        ax, scale = self.ax, 72 / self.ax.figure.dpi
        for text in self.texts:
            text.set_visible(True)
        sizes = [text.get_window_extent(renderer).size for text in self.texts]
        halves = np.reshape(sizes, (-1, 2)) * scale / 2 + _PADDING
        points = ax.transData.transform(self.points) * scale
        centres = place(points, self.named, halves, ax.bbox.get_points() * scale)
        leaders = []
        for text, point, centre, half in zip(
            self.texts, points[self.named], centres, halves, strict=True
        ):
            text.set_visible(not np.isnan(centre[0]))
            text.xyann = tuple(np.nan_to_num(centre - point))
            edge = np.clip(point, centre - half, centre + half)
            if np.hypot(*(edge - point)) > _NEEDS_LEADER:
                leaders.append(ax.transData.inverted().transform(np.array([point, edge]) / scale))
        self.leaders.set_segments(leaders)


def place(
    points: np.ndarray, named: Sequence[int], halves: np.ndarray, frame: np.ndarray
) -> np.ndarray:
    """(name, 2) the centres of boxes of half sizes `halves`; NaN for one that fits nowhere.

    In each round, each name in turn takes its cheapest place. Overlaps cost little at first, so
    that a name can push another away, and are forbidden in the end.
    """
    own = points[list(named)]
    centres = np.full(own.shape, np.nan)
    directions = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=-1)
    sides = np.clip(2 * directions, -1, 1)
    options = []
    for point, half in zip(own, halves, strict=True):
        spots = (point + np.multiply.outer(_GAPS, directions) + sides * half).reshape(-1, 2)
        spots = spots[((spots - half >= frame[0]) & (spots + half <= frame[1])).all(axis=1)]
        spots = spots[~_within(spots[:, None] - points, half + _MARKER - _PADDING).any(axis=1)]
        ends = np.clip(point, spots - half, spots + half)
        gaps = np.hypot(*(ends - point).T)
        others = points[np.argsort(np.hypot(*(points - point).T))[1 : _NEIGHBOURS + 1]]
        # A name that lies close to another point could be taken for that point's.
        doubtful = _within(spots[:, None] - others, half + 6).any(axis=1)
        doubt = doubtful * np.where(gaps > 2 * _NEEDS_LEADER, 40, 70)
        on_own_bars = (np.abs(spots - point) < half).any(axis=1)
        # A leader that runs along the point's own bar is lost in it.
        lost = (gaps > _NEEDS_LEADER) & (np.abs(ends - point).min(axis=1) < 1.5)
        apart = others[~_within(others - point, np.full(2, _MARKER))]
        grazes = _passes(point, ends[:, None], apart, np.full(2, 2.0)).sum(axis=1)
        costs = gaps + doubt + 3 * on_own_bars + 30 * lost + 40 * grazes
        options.append((spots, ends, costs))

    tips = own.copy()
    crowding = _within(own[:, None] - points, np.array([30, 12])).sum(axis=1)
    for overlap, name in product(_OVERLAP_COSTS, np.argsort(-crowding, kind="stable")):
        spots, ends, costs = options[name]
        centres[name], tips[name] = np.nan, own[name]
        overlaps = _within(spots[:, None] - centres, halves + halves[name]).sum(axis=1)
        allowed = np.isfinite(overlap) | (overlaps == 0)
        spots, ends = spots[allowed], ends[allowed]
        if len(spots):
            covers = _passes(own, tips, spots[:, None], halves[name])
            strikes = _passes(own[name], ends[:, None], centres, halves)
            crosses = _crossing(own[name], ends[:, None], own, tips)
            total = costs[allowed] + (120 * covers + 120 * strikes + 25 * crosses).sum(axis=1)
            best = (total + np.nan_to_num(overlap) * overlaps[allowed]).argmin()
            centres[name], tips[name] = spots[best], ends[best]
    return centres


def _within(offsets: np.ndarray, half: np.ndarray) -> np.ndarray:
    return (np.abs(offsets[..., 0]) < half[..., 0]) & (np.abs(offsets[..., 1]) < half[..., 1])


def _passes(a: np.ndarray, b: np.ndarray, centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Whether the segment ab meets a box: no axis, and not its own normal, separates them."""
    along, offset = (b - a) / 2, (a + b) / 2 - centre
    aside = offset[..., 0] * along[..., 1] - offset[..., 1] * along[..., 0]
    reach = half[..., 0] * np.abs(along[..., 1]) + half[..., 1] * np.abs(along[..., 0])
    return _within(offset, half + np.abs(along)) & (np.abs(aside) < reach)


def _crossing(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Whether the segments ab and cd cross."""

    def turn(origin: np.ndarray, to: np.ndarray, point: np.ndarray) -> np.ndarray:
        u, v = to - origin, point - origin
        return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]

    return (turn(a, b, c) * turn(a, b, d) < 0) & (turn(c, d, a) * turn(c, d, b) < 0)
