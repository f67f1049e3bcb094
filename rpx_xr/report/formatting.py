"""Numbers as text. Rounding never lands on a value that means something else, such as Φ = 1."""

import math
from collections.abc import Callable, Collection, Sequence

from rpx_xr.cube.task_data import JEDI
from rpx_xr.report.tabular import NOT_AVAILABLE, TIMES, Cell
from rpx_xr.statistics import DEFINITIONS, EFFECTS, Definition

# Papers in the field give three decimals. A number gets up to three more to keep its meaning.
DECIMALS, SPARE_DECIMALS = 3, 3
# Beyond these, a power of ten is shorter. They are where Python's own "g" format switches.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e6
# A value this close to a round number is that number: some 50 units in a float's last place.
ROUNDING_ERROR = 1e-14
# A p below this has underflowed, or nearly so.
LEAST_P = 1e-300
# Where the effect label of a pooled Φ changes.
EFFECT_EDGES = tuple(sorted(filter(math.isfinite, EFFECTS.values())))
SIGNIFICANCE_LEVELS = (0.1, 0.05, 0.01, 0.001)
# A list of phases or tasks stops after this many, which is about a line.
MOST_LABELS = 12


def definition_of(statistic: str) -> Definition | None:
    kind = statistic.partition("[")[0]
    return next((definition for definition in DEFINITIONS if definition.kind == kind), None)


def is_phi(statistic: str) -> bool:
    """Whether it is a Φ of any kind."""
    return "phi" in statistic.partition("[")[0].split("_")


def is_change(statistic: str) -> bool:
    definition = definition_of(statistic)
    return definition is not None and "baseline" in definition.needs


def is_minimum(statistic: str) -> bool:
    definition = definition_of(statistic)
    return definition is not None and definition.is_minimum


def labels_in(statistic: str, metrics: Collection[str] = ()) -> list[str]:
    """The metric and phases that a statistic names: `acc` and `sw` for `mean[acc,sw]`.

    A label may itself hold a comma, so the longest of the `metrics` that fits is taken first.
    """
    definition, inside = definition_of(statistic), statistic.partition("[")[2][:-1]
    if definition is None or not inside:
        return []
    separator = definition.separator
    fitting = [name for name in metrics if (inside + separator).startswith(name + separator)]
    first = max(fitting, key=len, default=inside.partition(separator)[0])
    return [first] if first == inside else [first, inside.removeprefix(first + separator)]


def title(statistic: str, metrics: Collection[str] = (), rename: Callable[[str], str] = str) -> str:
    """As `paired Φ`, or `mean acc in sw` for `mean[acc,sw]`."""
    definition = definition_of(statistic)
    if definition is None:
        return statistic
    labels = [rename(label) for label in labels_in(statistic, metrics)]
    if labels[:1] == [JEDI] and JEDI not in metrics:
        labels[0] = "JEDI"
    named = (" in " if definition.separator == "," else " → ").join(labels)
    preposition = " in" if is_change(statistic) else ""
    return f"{definition.title}{preposition} {named}".strip()


def effects(phi: float, low: float, high: float) -> list[str]:
    """The labels at the ends of a Φ's interval, smaller effect first; without one, Φ's label."""
    if math.isnan(phi):
        return []
    ends = (phi,) if math.isnan(low + high) else (high, low)
    labels = (next(label for label, edge in EFFECTS.items() if end > edge) for end in ends)
    return list(dict.fromkeys(labels))


def score(value: float, edges: Collection[float] = (), *, sign: str = "", factor: int = 1) -> str:
    """Three decimals, or as many more as tell the value from 0, from 1 and from each of `edges`."""
    edges = [edge * factor for edge in (1, *edges)]
    return _rounded(value * factor, DECIMALS - round(math.log10(factor)), edges, sign)


def decimals_for(typical: float, factor: int = 1) -> int:
    """Those that give a `typical` value three significant digits below 1, and four above."""
    n_digits = DECIMALS if typical < 1 else DECIMALS + 1
    return max(n_digits - 1 - math.floor(math.log10(typical * factor)), 0)


def quantity(value: float, typical: float | None = None, *, sign: str = "", factor: int = 1) -> str:
    """A number in any unit, with the decimals that suit `typical`, so that a column lines up.

    It is shown times `factor`, with the same significant digits.
    """
    magnitude = abs(value) if math.isfinite(value) else 0.0
    usual = abs(typical) if typical and math.isfinite(typical) else magnitude
    # A value far above the others needs no more digits than they do.
    size = max(usual, magnitude / 10) or 1
    if magnitude and (magnitude >= LARGEST_PLAIN or size < SMALLEST_PLAIN):
        return _scientific(value * factor, DECIMALS, sign)
    decimals = decimals_for(size, factor) if size >= SMALLEST_PLAIN else 0
    # A share or a ratio of 1 means something of its own.
    return _rounded(value * factor, decimals, (factor,) if usual <= 1 else (), sign)


def fixed(value: float, decimals: int, *, sign: str = "", factor: int = 1) -> str:
    """With just the decimals that the user asked for. What rounds to 0 still shows its side."""
    value *= factor
    if not math.isfinite(value):
        return _rounded(value, decimals, (), sign)
    if abs(value) >= LARGEST_PLAIN:
        return _scientific(value, decimals + 1, sign)
    return f"{0:.{decimals}f}" if abs(value) < ROUNDING_ERROR else f"{value:{sign}.{decimals}f}"


def _rounded(value: float, decimals: int, edges: Collection[float], sign: str) -> str:
    """With more than `decimals` where those would give 0, or one of the `edges`, falsely."""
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
        # Step off the edge, to the side that the value is on.
        rounded += math.copysign(10.0**-shown, value - rounded)
    return f"{rounded:{sign}.{shown}f}" if rounded else f"{0:.{shown}f}"


def _scientific(value: float, digits: int, sign: str = "") -> str:
    mantissa, power = f"{value:{sign}.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(power)}"


def p_value(value: float) -> str:
    """Two significant digits, or more beside a usual level. Underflow is not shown as 0."""
    if math.isnan(value):
        return NOT_AVAILABLE
    if value < LEAST_P:
        return f"<{LEAST_P}"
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
    is_exact = abs(value - round(value)) < ROUNDING_ERROR
    return text if is_exact else {"0%": "<1%", "100%": ">99%"}.get(text, text)


def whole(value: float) -> str:
    return NOT_AVAILABLE if math.isnan(value) else f"{value:,.0f}"


def mean_rank(value: float) -> str:
    return NOT_AVAILABLE if math.isnan(value) else f"{value:.2f}"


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
    return [estimate(show, *row) for row in zip(*columns, strict=True)]


def listed(names: Sequence[str], most: int | None = 6) -> str:
    """As `a, b and 3 more`. Semicolons part names that hold commas."""
    shown = names[:most]
    separator = "; " if any("," in name for name in shown) else ", "
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return separator.join(shown) + more


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
