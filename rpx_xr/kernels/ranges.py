"""The range of values that a metric can take, and how many lie at its ends.

Scores that pile up at the ends of their range are a *rate*: right or wrong answers, pass rates, a
judge's probabilities. A sample of them often lacks the rare value at the other end, so its spread
says too little, and `inference.rates` allows for that.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.kernels.runs import SINGLE_PRECISION, VALUE_ROUNDING

# A judge's probabilities are seldom exactly 0 or 1, so this share of the range counts as its end.
# With it, 30 of AlpacaEval's items cover 93% or more (the calibration study `rates`).
NEAR_AN_END = 0.001
# A value of an error must come this close to 1 before the error is taken for a probability.
NEARLY_CERTAIN = 0.99
# A score that is always near its worst end is a probability if its values differ by this factor, as
# a softmax's do. One AlpacaEval model's win rates on 30 items nearly always do.
DECADES = 1e3
PERCENT = 100.0
# The usual tops of rating scales. One is believed only if it is the task's highest value.
RATING_TOPS = (5.0, 10.0, PERCENT)
# Scores that are means of up to ten trials are multiples of one over these.
USUAL_DENOMINATORS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10)


class Range(NamedTuple):
    """(R,) each. The ends are NaN for a run whose metric has no range."""

    low: np.ndarray
    high: np.ndarray
    near_low: np.ndarray  # a value up to this is at the lower end
    near_high: np.ndarray  # and one from this on is at the upper end

    @classmethod
    def of(
        cls,
        lowest: np.ndarray,
        highest: np.ndarray,
        direction: float,
        window: tuple[float, float] = (np.nan, np.nan),
        *,
        is_declared: bool = False,
    ) -> Self:
        """From a task's (R,) lowest and highest cell, and its metric's (worst, best) `window`.

        A *score* is a metric for which higher is better. `is_declared` says that the window is
        the user's, and not the catalogue's.
        """
        is_score = direction > 0
        low, high, is_window = _first_range_that_holds(lowest, highest, is_score, window)
        span = high - low
        least, most = (lowest - low) / span, (highest - low) / span
        is_near = _looks_like_probability(least, most, is_score, is_window & is_declared)
        slack_low, slack_high = np.where(is_near, NEAR_AN_END, VALUE_ROUNDING)
        return cls(low, high, low + slack_low * span, high - slack_high * span)

    def of_runs(self, runs: Any) -> "Range":
        return Range(*(ends[runs] for ends in self))

    def is_at_an_end(self, values: np.ndarray) -> np.ndarray:
        """Of (..., R, N) values."""
        return (values <= self.near_low[:, None]) | (values >= self.near_high[:, None])


def _first_range_that_holds(
    lowest: np.ndarray, highest: np.ndarray, is_score: bool, window: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(R,) the range's two ends, and whether it is the window.

    The candidates are, in order: a score's window; 0 to 1; a rating scale; and for a score, 0 to
    100. An error's window is no range, since an error can pass its worst.
    """
    zero = np.zeros_like(lowest)
    # Right-or-wrong scores stay so under a window that starts elsewhere, such as at chance.
    is_binary = np.isin(lowest, (0, 1)) & np.isin(highest, (0, 1)) & (window[0] != 0)
    candidates = [
        (zero + window[0], np.where(is_score & ~is_binary, window[1], np.nan)),
        (zero, zero + 1),
        (zero, np.where(np.isin(highest, RATING_TOPS), highest, np.nan)),
        (zero, zero + (PERCENT if is_score else np.nan)),
    ]
    holds = [(low <= lowest) & (highest <= high) for low, high in candidates]
    low, high = (np.select(holds, ends, np.nan) for ends in zip(*candidates, strict=True))
    return low, high, holds[0]


def _looks_like_probability(
    least: np.ndarray, most: np.ndarray, is_score: bool, is_declared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(R,) whether values near the lower end, and near the upper end, count as at that end.

    `least` and `most` are the extreme cells, as shares of the range. Values close to one end may be
    a small error or a high similarity, and no rate at all. So it takes a sign of a probability.
    """
    at_high_end = least < 0.5
    if not is_score:
        return most > NEARLY_CERTAIN, at_high_end
    spans_decades = (least > 0) & (most > DECADES * least)
    return (most > 0.5) | spans_decades | is_declared, at_high_end | is_declared


def extremes(cells: np.ndarray) -> np.ndarray:
    """(..., 2, K) the lowest and the highest of (..., N, P, K) cells; ±inf if there is none."""
    ends = np.empty((*cells.shape[:-3], 2, cells.shape[-1]))
    # One metric at a time, since numpy is slow where the last axis is short and is kept. That makes
    # `means` 2.4 times as fast on 10 models × 50,000 scenes × 76 phases × 2 metrics (1.2 s against
    # 3.0 s).
    for metric in range(cells.shape[-1]):
        values = cells[..., metric].astype(float, copy=False)
        ends[..., 0, metric] = np.fmin.reduce(values, axis=(-2, -1), initial=np.inf)
        ends[..., 1, metric] = np.fmax.reduce(values, axis=(-2, -1), initial=-np.inf)
    return ends


def pile(n_at_an_end: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """w = max(0, 2 × the share of values at an end − 1): 1 for 0/1 scores, and 0 for no rate.

    With the plain share, an SSIM that is now and then 1 would get nine times its t interval.
    """
    return np.maximum(2 * n_at_an_end / np.maximum(n_values, 1) - 1, 0)


def grid_step(cells: np.ndarray) -> np.ndarray:
    """(R,) the step of (P, R, N) cells that are all whole numbers, halves, thirds and so on.

    It is 0 for a run whose cells are on no such grid.
    """
    step = np.zeros(cells.shape[1])
    for denominator in USUAL_DENOMINATORS:
        on_grid = step == 0
        # A phase at a time bounds the memory, and the first nearly always rules other data out.
        for phase in cells:
            if not on_grid.any():
                break
            steps = phase * denominator
            is_off = np.abs(steps - np.rint(steps)) > SINGLE_PRECISION * np.abs(steps)
            on_grid &= ~is_off.any(axis=-1)
        step[on_grid] = 1 / denominator
    return step
