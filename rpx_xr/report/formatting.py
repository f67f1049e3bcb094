"""Numbers as text. Rounding never lands on a value that means something else, such as Φ = 1."""

import math
from collections.abc import Collection

from rpx_xr.statistics import EFFECTS

NOT_AVAILABLE = "n/a"
DECIMALS, MOST_DECIMALS = 3, 6
ROUNDING_ERROR = 1e-14
# Where the effect label of a pooled Φ changes.
EFFECT_EDGES = tuple(sorted(filter(math.isfinite, EFFECTS.values())))
SIGNIFICANCE_LEVELS = (0.1, 0.05, 0.01, 0.001)
TITLES = {"phi": "Φ", "phi_paired": "paired Φ", "jedi": "JEDI"}


def title(statistic: str) -> str:
    return TITLES.get(statistic, statistic)


def score(value: float, edges: Collection[float] = (), *, sign: str = "") -> str:
    """Three decimals, or as many more as tell the value from 0, from 1 and from each of `edges`."""
    if math.isnan(value):
        return NOT_AVAILABLE
    for decimals in range(DECIMALS, MOST_DECIMALS + 1):
        rounded = round(value, decimals)
        if not (rounded in (0, 1) or rounded in edges) or abs(value - rounded) < ROUNDING_ERROR:
            break
    else:
        if rounded == 0:
            return f"{value:{sign}.0e}"
        rounded += math.copysign(10.0**-decimals, value - rounded)
    return f"{rounded:{sign}.{decimals}f}" if rounded else f"{0:.{decimals}f}"


def difference(value: float) -> str:
    return score(value, sign="+")


def interval(low: float, high: float, *, signed: bool = False) -> str:
    """As `[0.920, 0.998]`."""
    if math.isnan(low) or math.isnan(high):
        return NOT_AVAILABLE
    number = difference if signed else score
    return f"[{number(low)}, {number(high)}]"


def span(low: float, high: float) -> str:
    """A narrower `interval`, for scores: `0.920–0.998`."""
    return interval(low, high).strip("[]").replace(", ", "–")


def p_value(value: float) -> str:
    """Two significant digits, or more beside a usual level. Underflow is not shown as 0."""
    if math.isnan(value):
        return NOT_AVAILABLE
    if value < 1e-300:
        return "<1e-300"
    for digits in range(2, MOST_DECIMALS + 1):
        text = f"{value:.{digits - 1}e}" if value < 0.001 else f"{value:#.{digits}g}"
        if float(text) not in SIGNIFICANCE_LEVELS or abs(value - float(text)) < ROUNDING_ERROR:
            break
    return text.replace("e-0", "e-")


def share(value: float) -> str:
    """A whole percentage, which is 0% or 100% only when it is exactly so."""
    if math.isnan(value):
        return NOT_AVAILABLE
    text = f"{value:.0%}"
    exact = abs(value - round(value)) < ROUNDING_ERROR
    return text if exact else {"0%": "<1%", "100%": ">99%"}.get(text, text)


def whole(value: float) -> str:
    return NOT_AVAILABLE if math.isnan(value) else f"{value:,.0f}"


def rank_range(low: float, high: float) -> str:
    """As `1–4`, or `2` where the rank is sure."""
    if math.isnan(low):
        return NOT_AVAILABLE
    return f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"


def level(confidence_level: float) -> str:
    return f"{100 * confidence_level:.10g}%"
