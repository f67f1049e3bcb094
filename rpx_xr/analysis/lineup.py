"""Which of a task's models can be ranked together, and on which cells."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rpx_xr.cube.task_data import JEDI, TaskData
from rpx_xr.inference.entrants import Entrants
from rpx_xr.notes import Notes
from rpx_xr.statistics import MEAN, Statistic, named


@dataclass(frozen=True)
class Lineup:
    """Models that all have the same cells, with their statistic split among the units."""

    statistic: Statistic
    chosen: np.ndarray  # which of the task's models they are
    shared: np.ndarray  # (N, P) the cells
    data: TaskData
    estimate: np.ndarray
    entrants: Entrants

    @classmethod
    def of(
        cls,
        statistic: Statistic,
        chosen: np.ndarray,
        shared: np.ndarray,
        data: TaskData,
        by: str | None,
    ) -> Self:
        parts = statistic.parts(data, data.layout.units(by))
        entrants, estimate = Entrants.of(parts, statistic.step(data)), statistic.estimate(data)
        if entrants.freedom == 0:  # there is nothing to leave out, so no spread is known
            entrants = replace(entrants, values=estimate[:, None] * entrants.shares)
        return cls(statistic, chosen, shared, data.only(slice(None)), estimate, entrants)

    @property
    def failing(self) -> np.ndarray:
        return np.isnan(self.estimate) | np.isnan(self.entrants.values).any(axis=(0, 2))

    def cell_scores(self) -> np.ndarray:
        """(cells, M) the statistic's metric, or its change, in the shared cells. Higher is better.

        A Φ has no value in a cell, so there it is JEDI, or without windows the first metric.
        """
        layout, metric = self.data.layout, self.statistic.metric
        metric = metric or (JEDI if layout.has_windows else layout.metric.names(0)[0])
        scores, cells = self.data.measure(metric), self.shared.T
        if self.statistic.needs("baseline"):
            baseline = layout.baseline_place
            scores, cells = scores - scores[baseline], cells & cells[baseline]
            cells[baseline] = False
        direction = named(MEAN, metric).scale(layout).direction
        chosen = scores.swapaxes(1, 2)[cells]
        return np.multiply(chosen, direction, out=chosen)


def line_up(
    statistic: Statistic,
    data: TaskData,
    available: np.ndarray,
    min_coverage: float,
    by: str | None,
    notes: Notes,
) -> tuple[np.ndarray, Lineup | None]:
    """Which of a task's `available` models are ranked, and those on the cells that they share."""
    cells = statistic.cells(data)
    alike = available.all() and (cells == cells[0]).all()
    chosen = available.copy()
    if not alike:
        chosen = _well_covered(cells, available, statistic, min_coverage, notes)
    # Leaving a model out widens the shared cells, so the others are scored again.
    while chosen.any() and (shared := cells[0] if alike else cells[chosen].all(axis=0)).any():
        on_shared = data if alike and chosen.all() else data.only(chosen, shared[..., None])
        lineup = Lineup.of(statistic, chosen, shared, on_shared, by)
        if not lineup.failing.any():
            return chosen, lineup
        failing = among(chosen, lineup.failing, False)
        notes.add(failing, "not_scored_on_shared", statistic=statistic.name)
        chosen &= ~failing
    notes.add(chosen, "nothing_shared")
    return chosen, None


def _well_covered(
    cells: np.ndarray,
    available: np.ndarray,
    statistic: Statistic,
    min_coverage: float,
    notes: Notes,
) -> np.ndarray:
    """The models with enough of those (M, N, P) cells that at least half of the models have.

    So a few models with extra scenes do not unrank the rest. Where no model has all those cells,
    the best-covered one sets the standard, or none might be ranked.
    """
    noun = "scene" if statistic.needs("complete scenes") or cells.shape[2] == 1 else "cell"
    has = np.any(cells, axis=2) if noun == "scene" else cells.reshape(len(cells), -1)
    usual = 2 * has[available].sum(axis=0) >= available.sum()
    n_usual = has[:, usual].sum(axis=1)
    # The allowance is for rounding, so that 27 of 30 is 90%.
    short = available & (n_usual < min_coverage * n_usual[available].max(initial=0) - 1e-9)
    notes.add(short, "low_coverage", n=n_usual.__getitem__, of=usual.sum(), noun=noun)
    return available & ~short


def among(chosen: np.ndarray, values: np.ndarray, fill: Any) -> np.ndarray:
    """The chosen models' values, with a fill for the rest."""
    every = np.full(
        (len(chosen), *values.shape[1:]), fill, object if isinstance(fill, str) else None
    )
    every[chosen] = values
    return every
