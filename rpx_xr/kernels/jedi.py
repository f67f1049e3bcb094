"""JEDI: the weighted geometric mean of a cell's desirabilities (Derringer and Suich, 1980).

A metric's *window* runs from its `worst` value to its `best`. With worst = 0.5 and best = 0, an
error of 0.1 has the desirability 0.8.
"""

from dataclasses import dataclass

import numpy as np


def position(
    values: np.ndarray, best: np.ndarray, worst: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """(x − worst)/(best − worst): where values lie in their window, 0 at worst and 1 at best."""
    return np.divide(np.subtract(values, worst, out=out), best - worst, out=out)


def desirability(
    values: np.ndarray,
    best: np.ndarray,
    worst: np.ndarray,
    floor: np.ndarray | float,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """d = min(1, max(floor, position)). A `floor` above 0 keeps one metric from making JEDI 0."""
    places = position(values, best, worst, out)
    return places.clip(floor, 1, out=places)


def cell_jedi(
    values: np.ndarray,
    best: np.ndarray,
    worst: np.ndarray,
    weight: np.ndarray,
    floor: np.ndarray | float,
    axis: int,
) -> np.ndarray:
    """Each cell's JEDI = Πₖ dₖ^(wₖ/Σw), over the metrics on `axis`. The arrays broadcast."""
    logs = np.empty(np.broadcast_shapes(*map(np.shape, (values, best, worst))))
    with np.errstate(divide="ignore"):
        np.log(desirability(values, best, worst, floor, out=logs), out=logs)
    if not weight.all():
        # A metric without weight does not count even where d is 0, and 0 × log 0 would be NaN.
        logs = np.where((weight > 0) | np.isnan(logs), logs, 0.0)
    shares = weight / weight.sum(axis=axis, keepdims=True)
    means = np.einsum("k...,k...->...", np.moveaxis(logs, axis, 0), np.moveaxis(shares, axis, 0))
    return np.exp(means, out=means)


@dataclass(frozen=True)
class Windows:
    """A task's windows: (K,) each, with NaN bounds for a metric that has none."""

    best: np.ndarray
    worst: np.ndarray
    weight: np.ndarray
    ceiling: np.ndarray  # the position past which a value is in the wrong unit; may be infinite
    floor: float

    def where(self, metrics: np.ndarray) -> "Windows":
        """The windows of the metrics in a mask."""
        arrays = (self.best, self.worst, self.weight, self.ceiling)
        best, worst, weight, ceiling = (each[metrics] for each in arrays)
        return Windows(best, worst, weight, ceiling, self.floor)

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """`best` and `worst`, shaped to broadcast against (P, K, R, N) values."""
        return self.best[:, None, None], self.worst[:, None, None]

    def wrong_unit(self, values: np.ndarray) -> np.ndarray:
        """(K, R, N): one of a scene's (P, K, R, N) values is clearly beyond a theoretical best."""
        wrong = np.zeros(values.shape[1:], dtype=bool)
        for k in np.flatnonzero(np.isfinite(self.ceiling)):
            best_value = (np.fmax if self.best[k] > self.worst[k] else np.fmin).reduce(values[:, k])
            wrong[k] = position(best_value, self.best[k], self.worst[k]) > self.ceiling[k]
        return wrong

    def n_outside(self, values: np.ndarray) -> np.ndarray:
        """(R,) how many of the (P, K, R, N) values lie strictly outside their window."""
        low, high = np.minimum(*self._columns()), np.maximum(*self._columns())
        outside = (values < low) | (values > high)
        return outside.sum(axis=(0, 1, 3))

    def extreme_jedi(self, extremes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(R,) each: the least and the most JEDI that (R, 2, K) extremes of the metrics allow."""
        worst_first = np.where(self.best > self.worst, extremes, extremes[:, ::-1])
        scores = cell_jedi(worst_first, self.best, self.worst, self.weight, self.floor, axis=-1)
        return scores[:, 0], scores[:, 1]

    def jedi(self, values: np.ndarray) -> np.ndarray:
        """(P, R, N) from (P, K, R, N); NaN without a cell, and in a run where it is unavailable."""
        cells, weight = np.empty_like(values[:, 0]), self.weight[:, None, None]
        for phase, of_phase in enumerate(values):  # all at once would copy the values again
            cells[phase] = cell_jedi(of_phase, *self._columns(), weight, self.floor, axis=0)
        cells[:, self.wrong_unit(values).any(axis=(0, 2))] = np.nan
        return cells
