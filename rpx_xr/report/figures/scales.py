"""The span of an axis or of a colour bar, and its ticks. One diverged value does not set it."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize

from rpx_xr.report.figures.text import FONT_SIZE, SMALL, width

# How many interquartile ranges a scale follows a value beyond the quartiles. Tukey's 3 would cut
# off a model that is merely poor; these leave out only what would squeeze the rest into a line.
FENCE, LOG_FENCE = 20, 5
# The points from one rank on an axis to the next: room for three digits and a gap.
RANK_SPACING = 22


class WithLimits(NamedTuple):
    """Estimates and the limits of their intervals: arrays of one shape, NaN where unavailable."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def exact(cls, values: np.ndarray) -> "WithLimits":
        """Values that have no intervals."""
        return cls(values, *np.full((2, *values.shape), np.nan))

    def take(self, *index: Any) -> "WithLimits":
        return WithLimits(*(array[index] for array in self))

    def times(self, factor: float) -> "WithLimits":
        return WithLimits(*(factor * array for array in self))

    def transposed(self) -> "WithLimits":
        return WithLimits(*(array.T for array in self))

    def exclude(self, point: float) -> np.ndarray:
        """Which intervals lie wholly on one side of `point`."""
        return (self.low > point) | (self.high < point)

    @property
    def has_intervals(self) -> bool:
        return bool(np.isfinite(self.low).any())


def fenced(values: np.ndarray, fence: float, least_spread: float = 0.0) -> np.ndarray:
    """Which values lie within `fence` interquartile ranges of the quartiles."""
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    if not len(ordered):
        return known
    # The quartiles are values of the data: one that was interpolated could be half a diverged one.
    quarter = (len(ordered) + 1) // 4
    first, third = ordered[quarter], ordered[-1 - quarter]
    spread = max(third - first, least_spread)
    reach = fence * spread if spread else np.inf
    return known & (values >= first - reach) & (values <= third + reach)


@np.errstate(divide="ignore")  # A ratio's lower limit may be 0.
def axis_limits(estimates: WithLimits, log: bool, include: float | None) -> np.ndarray:
    """The ends of an axis that holds the `fenced` estimates, their intervals, and `include`."""
    scaled = np.log if log else np.array
    value, low, high = scaled(estimates)
    typical = np.nanquantile(np.abs(value), 0.5, method="lower")
    lengths = (high - low)[np.isfinite(high - low)]
    usual_length = np.quantile(lengths, 0.5, method="lower") if len(lengths) else 0
    # Where most values nearly tie, their quartiles alone would put an ordinary one off the scale.
    fence, least_spread = (LOG_FENCE, 0.5) if log else (FENCE, max(usual_length, typical))
    inside = fenced(value, fence, least_spread)
    ends = np.concatenate([value[inside], low[inside], high[inside]])
    ends = ends[fenced(ends, fence, least_spread)]
    ends = np.concatenate([ends, value[inside], scaled([] if include is None else [include])])
    margin = 0.05 * (np.ptp(ends) or typical or 1)
    limits = np.array([ends.min() - margin, ends.max() + margin])
    return np.exp(limits) if log else limits


def colour_scale(
    values: np.ndarray, *, log: bool = False, centred: bool = False, fence: float = FENCE
) -> Normalize:
    """A scale over the `fenced` values.

    One that is `centred` on "no change" reaches at most `fence` times the median size each way.
    """
    values = np.log(values) if log else values
    if centred:
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        high = min(sizes.max(), fence * np.median(sizes)) if len(sizes) else 0.01
        low = -high
    else:
        inside = values[fenced(values, fence)]
        low, high = inside.min(), inside.max()
    if low == high:  # a scale needs two ends
        low, high = (0, 1) if 0 <= low <= 1 else sorted((0, 2 * low))
    return LogNorm(np.exp(low), np.exp(high)) if log else Normalize(low, high)


def round_ticks() -> ticker.MaxNLocator:
    """As many multiples of 1, 2 or 5 as the axis has room for."""
    return ticker.MaxNLocator("auto", steps=[1, 2, 5, 10])


def rank_ticks(first: float, last: float, length: float) -> list[float]:
    """The first rank, and round ones up to the last, for an axis that is `length` points long."""
    n_steps = int(np.clip(length / RANK_SPACING, 2, 10))
    ticks = ticker.MaxNLocator(n_steps, steps=[1, 2, 5, 10], integer=True).tick_values(first, last)
    too_near = first + 0.6 * RANK_SPACING * (last - first) / length
    return [first, *(tick for tick in ticks if too_near < tick <= last)]


def plain_ticks(axis: Axis, low: float, high: float, log: bool) -> None:
    """A few round numbers. A log scale gets 0.5, 1, 2 where matplotlib would write powers of 10."""
    decades = math.log10(high / low) if log else 0
    if decades < 0.8:
        axis.set_major_locator(round_ticks())
    else:
        multiples = [1, 2, 5] if decades < 1.7 else [1, 3] if decades < 3 else [1]
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=5))
    axis.set_minor_locator(ticker.NullLocator())
    # An offset is easily overlooked, so it is kept for ticks that would need over five digits.
    needs_offset = bool(high - low < 1e-5 * abs(high))
    axis.set_major_formatter("{x:g}" if log else ticker.ScalarFormatter(useOffset=needs_offset))
    axis.get_offset_text().set_fontsize(SMALL)


def space_ticks(axis: Axis, length: float) -> None:
    """Fewer `round_ticks` on a level axis of this many points, if their numbers are long.

    matplotlib leaves room for about four characters, and "−0.005" has six.
    """
    if isinstance(locator := axis.get_major_locator(), ticker.MaxNLocator):
        numbers = axis.get_major_formatter().format_ticks(list(locator()))
        spacing = width(max(numbers, key=len)) + FONT_SIZE
        locator.set_params(nbins=int(np.clip(length / spacing, 2, 9)))
