"""A board's contest: its ranked models on their shared cells, for one task or for a group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rpx_xr import diagnosis, statistics
from rpx_xr.analysis.groups import (
    Attendance,
    Member,
    TaskGroup,
    estimates_of,
    group_obstacle,
    places_of,
)
from rpx_xr.analysis.lineup import Lineup, among, line_up
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.task_data import TaskData
from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.groups import JoinedEntrants, Placement, WeightedMean, task_weights
from rpx_xr.kernels.ranks import mean_ranks
from rpx_xr.notes import Note, Notes
from rpx_xr.statistics import Scale, Statistic


class Contest(NamedTuple):
    statistic: Statistic
    scale: Scale
    chosen: np.ndarray  # which of the board's models take part
    models: list[Any]
    estimate: np.ndarray  # (M,)
    entrants: Entrants  # oriented, so that higher is better
    unit: float  # what their values are in
    n_scenes: int
    data: TaskData | None = None  # to resample; a group has none


def ranking_obstacle(statistic: Statistic, layout: Layout) -> Note | None:
    """Why a task's models cannot be ranked by a statistic, if that is so."""
    if (obstacle := statistic.obstacle(layout)) or not np.isnan(statistic.scale(layout).direction):
        return obstacle
    return Note.of(
        "no_direction", statistic=f"A ranking by {statistic.name}", metric=statistic.metric
    )


@dataclass(frozen=True)
class Contests:
    """Kernels that set a board's contest up. `judge` gives the variables that come of it."""

    named: Statistic | None
    by: str | None
    min_coverage: float
    judge: Callable[[Contest, Notes], dict[str, Any]]

    def statistic(self, layout: Layout) -> Statistic:
        return self.named or statistics.default_for(layout)

    def of_task(self, data: TaskData) -> dict[str, Any]:
        statistic, notes = self.statistic(data.layout), Notes(len(data))
        notes.add(~data.present, "not_entered")
        if obstacle := ranking_obstacle(statistic, data.layout):
            notes.add(data.present, obstacle.code, **obstacle.arguments)
            return notes.variables()
        scale = statistic.scale(data.layout)
        lineup, found = self._line_up(statistic, data, notes)
        found |= _about(statistic, scale) | {"n_seeds": data.n_seeds}
        if lineup is not None:
            chosen, models = lineup.chosen, np.asarray(lineup.data.models).tolist()
            found["mean_rank"] = among(chosen, mean_ranks(lineup.cell_scores()), np.nan)
            entrants, unit = _oriented(lineup.entrants, scale)
            contest = Contest(
                statistic,
                scale,
                chosen,
                models,
                lineup.estimate,
                entrants,
                unit,
                found["n_shared"],
                lineup.data,
            )
            del lineup  # its parts would stay in memory while the workers resample
            n_units = np.full(len(data), entrants.shares.any(axis=(0, 1)).sum())
            tested = chosen & (min(len(models), n_units[0]) > 1)
            diagnosis.explain_units(notes, data, tested, n_units, self.by)
            found |= self.judge(contest, notes)
        return found | notes.variables()

    def _line_up(
        self, statistic: Statistic, data: TaskData, notes: Notes
    ) -> tuple[Lineup | None, dict[str, Any]]:
        """The models to rank, and the counts of their scenes and cells."""
        # What is derived from this copy is freed on return, before the workers resample.
        scored = data.only(slice(None))
        cells, available = statistic.cells(scored), ~np.isnan(statistic.estimate(scored))
        notes.add(data.present & ~available, "not_scored", statistic=statistic.name)
        statistic.explain(notes, scored, data.present & ~available)
        chosen, lineup = line_up(statistic, scored, available, self.min_coverage, self.by, notes)
        counts = {
            "n_eff": cells.any(axis=2).sum(axis=1),
            "n_scenes": data.has_scene[chosen if lineup else data.present].any(axis=0).sum(),
        }
        if lineup is not None:
            counts |= {"n_cells": lineup.shared.sum(), "n_shared": lineup.shared.any(axis=1).sum()}
        return lineup, counts

    def of_group(self, group: TaskGroup) -> dict[str, Any]:
        """The weighted mean of the tasks' statistics, each on the cells that its task compares."""
        group, notes = group.by_unit(self.by), Notes(len(group))
        statistic = self.named or _default_for_group(group)
        obstacle = group_obstacle(statistic, group) or ranking_obstacle(statistic, group.layouts[0])
        if obstacle:
            notes.add(True, obstacle.code, **obstacle.arguments)
            return notes.variables()
        scale, joined = statistic.scale(group.layouts[0]), _JoinedLineups(statistic, group)
        for member, data, placement in group:
            lineup, counts = self._line_up(statistic, data, Notes(len(data)))
            if lineup is not None:
                joined.add(member, data, placement, lineup, counts)
        joined.attendance.explain(notes)
        found = joined.counts | _about(statistic, scale) | {"n_seeds": joined.attendance.n_seeds}
        if (chosen := joined.attendance.complete).any():
            found["mean_rank"] = joined.mean_rank
            if joined.n_ranked != chosen.sum():  # some task ranks a model that the group does not
                found["mean_rank"] = self._mean_rank_among(chosen, statistic, group)
            found |= self.judge(joined.contest(chosen), notes)
        return found | notes.variables()

    def _mean_rank_among(
        self, chosen: np.ndarray, statistic: Statistic, group: TaskGroup
    ) -> np.ndarray:
        mean = WeightedMean(1, len(group))
        for _, data, placement in group:
            lineup, _ = self._line_up(statistic, data, Notes(len(data)))
            assert lineup is not None
            runs = placement.runs[lineup.chosen]
            _add_ranks(mean, lineup.cell_scores()[:, chosen[runs]], runs[chosen[runs]], group)
        return mean.value[0]


class _JoinedLineups:
    """A group's tasks, added up one at a time."""

    def __init__(self, statistic: Statistic, group: TaskGroup) -> None:
        self._statistic, self._group = statistic, group
        self._estimates = range(len(estimates_of(statistic, group)))
        self._entrants = JoinedEntrants(len(self._estimates), group.shape)
        self._ranks = WeightedMean(1, len(group))
        self.attendance = Attendance(group)
        self.counts: dict[str, Any] = dict.fromkeys(["n_scenes", "n_cells", "n_shared"], 0)
        self.counts["n_eff"] = np.zeros(len(group), dtype=int)

    def add(
        self,
        member: Member,
        data: TaskData,
        placement: Placement,
        lineup: Lineup,
        counts: dict[str, Any],
    ) -> None:
        runs = placement.runs[lineup.chosen]
        entrants = lineup.entrants.select(places_of(self._statistic, self._group, data))
        self._entrants.add(entrants, Placement(runs, placement.units), self._estimates)
        has_all = among(lineup.chosen, np.all(entrants.n_cells, axis=0), False)
        self.attendance.add(member, has_all, data.n_seeds)
        _add_ranks(self._ranks, lineup.cell_scores(), runs, self._group)
        self.counts["n_eff"][placement.runs] += counts.pop("n_eff")
        for name, count in counts.items():
            self.counts[name] += count

    @property
    def mean_rank(self) -> np.ndarray:
        return self._ranks.value[0]

    @property
    def n_ranked(self) -> int:
        """The models that any task ranks."""
        return int(np.count_nonzero(self._ranks.n_tasks))

    def contest(self, chosen: np.ndarray) -> Contest:
        statistic, scale = self._statistic, self._statistic.scale(self._group.layouts[0])
        entrants = self._entrants.result().select(runs=slice(None) if chosen.all() else chosen)
        entrants = replace(entrants, shares=entrants.shares[:, :1])  # all have the same cells
        totals = entrants.values.sum(axis=-1)
        estimate = totals.min(axis=0) if scale.direction > 0 else totals.max(axis=0)
        models = np.asarray(self._group.models)[chosen].tolist()
        entrants, unit = _oriented(entrants, scale)
        n_scenes = self.counts["n_shared"]
        return Contest(statistic, scale, chosen, models, estimate, entrants, unit, n_scenes)


def _add_ranks(mean: WeightedMean, scores: np.ndarray, runs: np.ndarray, group: TaskGroup) -> None:
    """One task's mean ranks, from the (cells, M) scores of these runs."""
    ranks = mean_ranks(scores)[None]
    n_cells = np.full(ranks.shape, len(scores))
    mean.add(np.s_[:, runs], ranks, task_weights(ranks, n_cells, group.shape))


def _oriented(entrants: Entrants, scale: Scale) -> tuple[Entrants, float]:
    """Without the phases that the models do not share."""
    has_cells = entrants.n_cells[:, 0] > 0
    entrants, unit = (entrants if has_cells.all() else entrants.select(has_cells)).oriented(
        scale.direction
    )
    return entrants, abs(unit[0, 0])


def _about(statistic: Statistic, scale: Scale) -> dict[str, Any]:
    return {
        "ranked_by": statistic.name,
        "higher_is_better": scale.direction > 0,
        "is_ratio": scale.log,
    }


def _default_for_group(group: TaskGroup) -> Statistic:
    """The tasks' own default if they agree and it serves, else the first mean that all have."""
    defaults = list(dict.fromkeys(map(statistics.default_for, group.layouts)))
    means = [statistics.named(statistics.MEAN, metric) for metric in group.in_every_task("metric")]
    candidates = [*defaults[: len(defaults) == 1], *means, statistics.named(statistics.MEAN_JEDI)]
    usable = (each for each in candidates if not group_obstacle(each, group))
    return next(usable, defaults[0])
