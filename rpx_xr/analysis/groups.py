"""Groups of tasks: which there are, and their tasks' data one at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.analysis.divider import BlockArrays, Divider
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.recorded import recorded_protocol
from rpx_xr.cube.task_data import JEDI, TaskData
from rpx_xr.errors import RpxError
from rpx_xr.inference.groups import GroupShape, Placement
from rpx_xr.kernels.trainings import Trainings
from rpx_xr.notes import Note, Notes
from rpx_xr.protocol.groups import check_groups, members
from rpx_xr.protocol.options import OPTIONS
from rpx_xr.statistics import Statistic

Globs = Mapping[str, str | Sequence[str]]


class Grouping(NamedTuple):
    """Each group's tasks, and how it weighs them."""

    tasks: dict[str, list[str]]
    weighting: str = "task"

    @classmethod
    def of(
        cls,
        attributes: Mapping[Any, Any],
        tasks: Iterable[Any],
        groups: Globs | None = None,
        overall: bool | None = None,
        weighting: str | None = None,
    ) -> Self:
        """What the caller asks for, and for the rest what the cube's protocol says."""
        asked = {"groups": groups, "overall": overall, "weighting": weighting}
        given = {
            name: OPTIONS[name].check(name, value)
            for name, value in asked.items()
            if value is not None
        }
        protocol, names = recorded_protocol(attributes), list(map(str, tasks))
        chosen = {name: given.get(name, getattr(protocol, name)) for name in asked}
        if not names:
            if given.get("groups") or given.get("overall"):
                raise RpxError(
                    "A group is a mean over tasks, and the cube has no 'task' dimension."
                )
            return cls({})
        # A selection may lack the tasks that the protocol names, but the caller's must be there.
        check_groups(given.get("groups", {}), False, names)
        return cls(members(chosen["groups"], chosen["overall"], names), chosen["weighting"])

    def record(self) -> dict[str, Any]:
        """The options for provenance."""
        return {"group_tasks": self.tasks, "weighting": self.weighting} if self.tasks else {}


@dataclass(frozen=True)
class Member:
    """One task of a group."""

    name: str
    layout: Layout
    runs: np.ndarray  # the place of each of its cube's models among the group's
    divider: Divider
    arrays: BlockArrays

    def load(self) -> TaskData | None:
        """Its models' cells, unless no model has any."""
        return next((data for _, data in self.divider(self.arrays, by_board=True)), None)


@dataclass(frozen=True)
class TaskGroup:
    """What the kernel of a group gets. Its results are on these models, phases and metrics."""

    members: list[Member]
    weighting: str
    models: np.ndarray | None
    trainings: Trainings | None
    phases: list[str]
    metrics: list[str]
    by: str | None = None

    def __len__(self) -> int:
        return 1 if self.models is None else len(self.models)

    def by_unit(self, by: str | None) -> "TaskGroup":
        return replace(self, by=by)

    @property
    def layouts(self) -> list[Layout]:
        return [member.layout for member in self.members]

    def in_every_task(self, dimension: str) -> list[str]:
        """The phases or metrics that all the tasks have, in the first one's order."""
        first, *others = (getattr(layout, dimension).places for layout in self.layouts)
        return [label for label in first if all(label in other for other in others)]

    @cached_property
    def _units(self) -> "UnitPlaces":
        return place_units(self.layouts, self.by)

    @property
    def shape(self) -> GroupShape:
        return self._units.shape(len(self), self.trainings, by_cells=self.weighting == "cell")

    def __iter__(self) -> Iterator[tuple[Member, TaskData, Placement]]:
        """Each task that some model has."""
        for member, units in zip(self.members, self._units.of_task, strict=True):
            if (data := member.load()) is not None:
                yield member, data, Placement(member.runs, units)


def estimates_of(statistic: Statistic, group: TaskGroup) -> list[str]:
    """`Statistic.estimates_of` a group: a minimum is over the phases that all its tasks have."""
    first, *others = (statistic.estimates_of(layout) for layout in group.layouts)
    return [name for name in first if all(name in other for other in others)]


def places_of(statistic: Statistic, group: TaskGroup, data: TaskData) -> list[int]:
    """Where those lie among one task's."""
    return list(map(statistic.estimates_of(data.layout).index, estimates_of(statistic, group)))


def group_obstacle(statistic: Statistic, group: TaskGroup) -> Note | None:
    """Why a group has no value of a statistic, if that is so."""
    if not statistic.definition.is_of_groups:
        return Note.of("not_of_groups", statistic=statistic.name)
    layouts, names = group.layouts, np.array([member.name for member in group.members], object)
    obstacles = [statistic.obstacle(layout) for layout in layouts]
    if all(obstacles) and len({obstacle.code for obstacle in obstacles if obstacle}) == 1:
        return obstacles[0]
    lacking = np.array([obstacle is not None for obstacle in obstacles])
    if statistic.metric in (None, JEDI) and JEDI not in group.metrics:
        lacking |= [not layout.has_windows for layout in layouts]
        if lacking.all():
            metric, best = layouts[0].metric, layouts[0].windows.best
            return Note.of("no_window", metrics=metric.names(np.isnan(best)))
    if lacking.any():
        return Note.of("group_lacks_statistic", statistic=statistic.name, tasks=names[lacking])

    def meaning(layout: Layout) -> tuple[object, ...]:
        scale = statistic.scale(layout)
        is_scaled = (
            statistic.definition.in_metric_units and statistic.metric in layout.metric.places
        )
        baseline = statistic.needs("baseline") and layout.baseline_phase
        return str(scale.direction), scale.log, is_scaled and layout.relative_to, baseline

    differs = np.array([meaning(layout) != meaning(layouts[0]) for layout in layouts])
    if differs.any():
        return Note.of(
            "group_disagrees", statistic=statistic.name, first=names[0], tasks=names[differs]
        )
    return None if estimates_of(statistic, group) else Note.of("group_lacks_phase")


class UnitPlaces(NamedTuple):
    n_units: int
    n_shared: int  # the first so many are in several tasks
    of_task: list[np.ndarray]

    def shape(self, n_runs: int, trainings: Trainings | None, *, by_cells: bool) -> GroupShape:
        has_scenes = any(len(units) > 1 for units in self.of_task)
        return GroupShape(n_runs, self.n_units, self.n_shared, trainings, has_scenes, by_cells)


def place_units(layouts: Sequence[Layout], by: str | None) -> UnitPlaces:
    """Number the units of several tasks, so that those with one label have one number."""
    numbers: dict[object, int] = {}
    of_task = []
    for task, layout in enumerate(layouts):
        # A task of one scene is a unit of its own, whatever that scene is called.
        labels: list[object] = layout.unit_labels(by) if len(layout.scene) > 1 else [("task", task)]
        # A resample made by hand repeats labels, and each of those is another unit.
        if len(set(labels)) < len(labels):
            labels = [(label, place) for place, label in enumerate(labels)]
        of_task.append(np.array([numbers.setdefault(label, len(numbers)) for label in labels]))
    is_shared = np.bincount(np.concatenate(of_task)) > 1
    places = np.argsort(np.argsort(~is_shared, kind="stable"))
    return UnitPlaces(len(numbers), int(is_shared.sum()), [places[units] for units in of_task])


class Attendance:
    """Which of a group's models have which of its tasks."""

    def __init__(self, group: TaskGroup) -> None:
        self._names = np.array([member.name for member in group.members], dtype=object)
        self._has = np.zeros((len(group), len(self._names)), dtype=bool)
        self._n_seeds = np.zeros(len(group), dtype=int)

    def add(self, member: Member, has_task: np.ndarray, n_seeds: np.ndarray) -> None:
        """For the models of the member's cube."""
        self._has[member.runs, self._names.tolist().index(member.name)] = has_task
        self._n_seeds[member.runs] = np.maximum(self._n_seeds[member.runs], n_seeds)

    @property
    def complete(self) -> np.ndarray:
        return np.all(self._has, axis=1)

    @property
    def n_seeds(self) -> np.ndarray:
        """The most that each model has in a task."""
        return self._n_seeds

    def explain(self, notes: Notes) -> None:
        lacking = ~self._has
        notes.add(~self.complete, "group_lacks_task", tasks=lambda run: self._names[lacking[run]])
