"""Numbers as text. Rounding never lands on a value that means something else, such as Φ = 1."""

import math
from collections.abc import Callable, Collection, Sequence

from rpx_xr.report.model import NOT_AVAILABLE, Cell
from rpx_xr.statistics import DEFINITIONS, EFFECTS, Definition

TIMES = "×"
DECIMALS, SPARE_DECIMALS = 3, 3
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e6
ROUNDING_ERROR = 1e-14
# Where the effect label of a pooled Φ changes.
EFFECT_EDGES = tuple(sorted(filter(math.isfinite, EFFECTS.values())))
SIGNIFICANCE_LEVELS = (0.1, 0.05, 0.01, 0.001)


def definition_of(statistic: str) -> Definition | None:
    return next((each for each in DEFINITIONS if each.kind == statistic.partition("[")[0]), None)


def title(statistic: str) -> str:
    """As `paired Φ`, or `mean acc` for `mean[acc]`."""
    definition, labels = definition_of(statistic), statistic.partition("[")[2][:-1]
    if definition is None:
        return statistic
    return f"{definition.title}{' in' * ('baseline' in definition.needs)} {labels}".strip()


def effect(phi: float, low: float, high: float) -> str:
    """The labels that an interval spans, as `negligible–small`; without one, the estimate's."""
    if math.isnan(phi):
        return NOT_AVAILABLE
    ends = (phi,) if math.isnan(low + high) else (high, low)
    labels = (next(label for label, edge in EFFECTS.items() if end > edge) for end in ends)
    return "–".join(dict.fromkeys(labels))


def score(value: float, edges: Collection[float] = (), *, sign: str = "") -> str:
    """Three decimals, or as many more as tell the value from 0, from 1 and from each of `edges`."""
    return _rounded(value, DECIMALS, (1, *edges), sign)


def quantity(value: float, typical: float | None = None, *, sign: str = "") -> str:
    """A number in any unit, with the decimals that suit `typical`, so that a column lines up."""
    own = abs(value) if math.isfinite(value) else 0.0
    usual = abs(typical) if typical and math.isfinite(typical) else own
    # A value far above the others needs no more digits than they do.
    size = max(usual, own / 10) or 1
    if own and (own >= LARGEST_PLAIN or size < SMALLEST_PLAIN):
        return _scientific(value, DECIMALS, sign)
    decimals = DECIMALS - math.floor(math.log10(size)) - (size < 1) if size >= SMALLEST_PLAIN else 0
    # A share or a ratio of 1 means something of its own.
    return _rounded(value, max(decimals, 0), (1,) if usual <= 1 else (), sign)


def _rounded(value: float, decimals: int, edges: Collection[float], sign: str) -> str:
    if not math.isfinite(value):
        return NOT_AVAILABLE if math.isnan(value) else f"{value:{sign}}".replace("inf", "∞")
    for shown in range(decimals, decimals + SPARE_DECIMALS + 1):
        rounded = round(value, shown)
        if (rounded and rounded not in edges) or abs(value - rounded) < ROUNDING_ERROR:
            break
    else:
        if rounded == 0:
            # Such a limit has been cut just off 0, and only its side tells anything.
            return f"{value:+.{decimals}f}" if sign else _scientific(value, 1)
        rounded += math.copysign(10.0**-shown, value - rounded)
    return f"{rounded:{sign}.{shown}f}" if rounded else f"{0:.{shown}f}"


def ratio(value: float) -> str:
    return NOT_AVAILABLE if math.isnan(value) else TIMES + quantity(value, 1)


def _scientific(value: float, digits: int, sign: str = "") -> str:
    mantissa, power = f"{value:{sign}.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(power)}"


def p_value(value: float) -> str:
    """Two significant digits, or more beside a usual level. Underflow is not shown as 0."""
    if math.isnan(value):
        return NOT_AVAILABLE
    if value < 1e-300:
        return "<1e-300"
    for digits in range(2, DECIMALS + SPARE_DECIMALS + 1):
        text = _scientific(value, digits) if value < 0.001 else f"{value:#.{digits}g}"
        if float(text) not in SIGNIFICANCE_LEVELS or abs(value - float(text)) < ROUNDING_ERROR:
            break
    return text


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


def interval_title(confidence_level: float | None) -> str:
    return f"{level(confidence_level)} CI" if confidence_level else "CI"


def estimate(show: Callable[..., str], value: float, *limits: float) -> Cell:
    """A value with any limits. One n/a is enough where the value is unavailable too."""
    if math.isnan(value) or not limits:
        return Cell(show(value))
    if any(map(math.isnan, limits)):
        return Cell(show(value), (NOT_AVAILABLE,))
    return Cell(show(value), tuple(show(end).removeprefix(TIMES) for end in limits))


def estimates(show: Callable[..., str], *columns: Sequence[float]) -> list[Cell]:
    return [estimate(show, *each) for each in zip(*columns, strict=True)]


def listed(names: Sequence[str], most: int | None = 6) -> str:
    shown = names[:most]
    separator = "; " if any("," in name for name in shown) else ", "
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return separator.join(shown) + more


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
