"""A metric's frozen window, and the test for a value in the wrong unit."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from rpx_xr.errors import RpxError, check_choice
from rpx_xr.protocol import values

# How far past a theoretical best a value may lie, as a share of the window, before it counts as
# being in another unit. It leaves room for rounding and for estimators that overshoot.
UNIT_SLACK = 0.01

# The keys of a metric's table that `to_dict` always writes, and all of them.
WRITTEN_KEYS = ("source", "theoretical", "weight", "aliases")
METRIC_KEYS = ("best", "worst", *WRITTEN_KEYS, "direction", "log")


@dataclass(frozen=True)
class MetricSpec:
    """The window that turns a metric's value into a desirability.

    Parameters
    ----------
    name
        The metric's label in the cube, and the column that holds it.
    best, worst
        The values with desirability 1 and 0. Both are None for a metric without bounds, which
        has a Φ but no JEDI.
    source
        Where the bounds come from.
    theoretical
        Whether no value can be better than `best`. Reading one that clearly is, is an error.
    weight
        The metric's relative weight in JEDI's geometric mean.
    aliases
        Other names of its column.
    direction
        Whether "higher" or "lower" is better. A window decides it.
    log
        Whether the metric is positive, and compared by ratios and geometric means.

    Examples
    --------
    >>> MetricSpec("wer", best=0, worst=1).direction
    'lower'
    """

    name: str
    _: KW_ONLY
    best: float | None = None
    worst: float | None = None
    source: str = ""
    theoretical: bool = False
    weight: float = 1.0
    aliases: tuple[str, ...] = ()
    direction: Literal["higher", "lower"] | None = None
    log: bool = False

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"name": values.label("A metric's name", self.name)}
        with values.within(f"metric {self.name!r}"):
            checked |= self._window()
            checked["aliases"] = values.labels("aliases", self.aliases)
            checked["weight"] = values.number("weight", self.weight)
            if checked["weight"] <= 0:
                raise RpxError(
                    f"weight must be above 0, not {self.weight!r}. To leave a metric out, remove "
                    "it from the list of metrics."
                )
            if not isinstance(self.source, str):
                raise RpxError(f"source must be text, not {self.source!r}.")
            checked["theoretical"] = values.switch("theoretical", self.theoretical)
            checked["log"] = values.switch("log", self.log)
            if self.direction is not None:
                check_choice("direction", self.direction, ("higher", "lower"))
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    def _window(self) -> dict[str, Any]:
        if self.best is None and self.worst is None and not self.theoretical:
            return {}
        if self.best is None or self.worst is None:
            raise RpxError(
                f"{'best' if self.best is None else 'worst'} is missing. Give both ends."
            )
        best, worst = values.number("best", self.best), values.number("worst", self.worst)
        if best == worst:
            raise RpxError(
                f"best and worst are both {best:g}. They must differ: best is the value that "
                "scores 1, and worst the value that scores 0."
            )
        values.number("The distance from best to worst", best - worst)
        return {"best": best, "worst": worst, "direction": "higher" if best > worst else "lower"}

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def unit_limit(self) -> float | None:
        """The value past which one is clearly beyond the best, if that is theoretical."""
        if not self.theoretical or self.best is None or self.worst is None:
            return None
        return self.best + UNIT_SLACK * (self.best - self.worst)

    def to_dict(self) -> dict[str, Any]:
        """The metric's table in a protocol."""
        entry = {key: getattr(self, key) for key in METRIC_KEYS} | {"aliases": list(self.aliases)}
        entry |= {"direction": self.direction if self.best is None else None}
        entry |= {"log": self.log or None}
        return {key: value for key, value in entry.items() if value is not None}
