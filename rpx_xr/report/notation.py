"""How one task's values of a statistic are written, and which of them are marked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from rpx_xr.cube.schema import SIGNS
from rpx_xr.report import formatting
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import BEST, NOT_AVAILABLE, REAL_CHANGE, TIMES, Column

# A value from 0 to 1 gets three decimals, or one in percent, if this is taken as its usual size.
TYPICAL_SCORE = 0.5
# In percent, all scores above this share that one decimal, so that a model card's tasks look alike.
LEAST_USUAL_SCORE = 0.01
# Percent takes this many decimals from a number.
PERCENT_DECIMALS = 2


@dataclass(frozen=True)
class Notation:
    """Its functions take real values, and apply the report's percent and digits."""

    name: str
    unit: str  # as " (%)", or ""
    direction: float  # 1 where higher is better, −1 where lower is; NaN marks none as the best
    show: Callable[[float], str]
    show_difference: Callable[[float], str]
    show_ratio: Callable[[float], str]
    factor: int  # 100 in percent, else 1
    decimals: int  # of a usual value
    no_change: float = math.nan  # for a change: 0, or 1 if it is a ratio

    @classmethod
    def of(cls, runs: Runs, statistic: str) -> Self:
        appearance, factor = runs.results.appearance, runs.factor(statistic)
        definition, spec = formatting.definition_of(statistic), runs.metric_in(statistic)
        # Results that have lost their attributes may not name their statistic.
        direction = math.nan if definition is None else definition.direction
        digits = appearance.digits
        if digits is not None and appearance.percent and formatting.is_phi(statistic):
            digits += PERCENT_DECIMALS  # Φ is not in percent, and one decimal would say nothing

        typical = _typical(runs, statistic, spec.name, factor) if spec else TYPICAL_SCORE
        show: Callable[..., str]
        if digits is not None:
            show = difference = partial(formatting.fixed, decimals=digits, factor=factor)
        elif spec:
            show = difference = partial(formatting.quantity, typical=typical, factor=factor)
        else:
            edges = formatting.EFFECT_EDGES if statistic in ("phi", "phi_rank") else ()
            threshold = runs.results.thresholds.get(statistic, 0)
            difference = partial(formatting.score, factor=factor)
            show = partial(difference, edges=[*edges, threshold])
        difference = partial(difference, sign="+")

        def ratio(value: float) -> str:
            return NOT_AVAILABLE if math.isnan(value) else TIMES + appearance.number(value, 1)

        no_change, unit = math.nan, " (%)"
        if formatting.is_change(statistic):
            # A change of "−5%" would be read as a twentieth of the baseline.
            unit = " (% points)"
            is_ratio = bool(spec and spec.log)
            show, no_change = (ratio, 1) if is_ratio else (difference, 0)
            # The least change is often the poorest model's, so none is marked as the best.
            direction = math.nan
        elif spec:
            direction *= SIGNS[spec.direction]
        return cls(
            runs.title_of(statistic),
            unit if factor > 1 else "",
            direction,
            cache(show),
            difference,
            ratio,
            factor,
            formatting.decimals_for(typical or 1, factor) if digits is None else digits,
            no_change,
        )

    @property
    def title(self) -> str:
        return self.name + self.unit

    def column(
        self,
        values: np.ndarray,
        limits: Sequence[np.ndarray] = (),
        spreads: np.ndarray | None = None,
        *,
        mark_best: bool = False,
    ) -> Column:
        """Estimates with any limits, and any standard deviations over seeds.

        A change whose interval leaves out "no change" gets its sign.
        """
        if all(np.isnan(limit).all() for limit in limits):
            limits = ()
        cells = formatting.estimates(self.show, values.tolist(), *(end.tolist() for end in limits))
        if spreads is not None and np.isfinite(spreads).any():
            cells = [
                cell if math.isnan(spread) else cell._replace(spread=self.show(spread))
                for cell, spread in zip(cells, spreads.tolist(), strict=True)
            ]
        column = Column(self.title, cells)
        if limits and not math.isnan(self.no_change):
            low, high = limits
            column = column.signed(REAL_CHANGE, (low > self.no_change) | (high < self.no_change))
        merits = values * self.direction
        if mark_best and len({cells[run].text for run in np.flatnonzero(~np.isnan(merits))}) > 1:
            # A reader cannot tell apart values that print the same, so they share the mark.
            best = cells[int(np.nanargmax(merits))].text
            column = column.marked(BEST, (cell.text == best for cell in cells))
        return column


def _typical(runs: Runs, statistic: str, metric: str, factor: int) -> float | None:
    """The usual size of a metric in a task. It sets the decimals of all the task's tables."""
    task = runs.results.by_task[runs.task]
    sizes = abs(task.levels_of(metric))
    if not np.isfinite(sizes).any():  # the results hold only its changes
        sizes = abs(task[statistic if statistic in task else "shared_estimate"])
    if not np.isfinite(sizes).any():
        return None
    typical = float(np.nanmedian(sizes))
    return TYPICAL_SCORE if factor > 1 and not 0 < typical < LEAST_USUAL_SCORE else typical
