"""Which new run is set beside which old one, and which tasks are also tested together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.analysis.compare import distinct, place_of
from rpx_xr.analysis.groups import Globs, Grouping, place_units
from rpx_xr.analysis.matched_runs import Loss, MatchedRuns
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.recorded import recorded, recorded_protocol
from rpx_xr.cube.schema import DIMS
from rpx_xr.cube.seeds import first_rows
from rpx_xr.cube.task_data import TaskData
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError, listing
from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.groups import JoinedEntrants, Placement
from rpx_xr.kernels.trainings import Trainings
from rpx_xr.protocol.groups import OVERALL

# A mean of tasks that are very unequal in size is as noisy as its smallest. One that has under this
# share of its cells' worth, by Kish's formula, cannot stand in for the test across all cells.
EVEN_ENOUGH = 0.5


class TaskBoard(NamedTuple):
    """One side's models in one task."""

    data: TaskData
    numbers: dict[Any, int]  # each model's place in `data`, if it has a cell


@dataclass(frozen=True, eq=False)
class MatchedGroup:
    """Tasks whose losses are also tested as one mean."""

    tasks: dict[Any, MatchedRuns]
    by_cells: bool
    needs_all: bool  # a loss is tested if all the tasks have it; else if two do

    @cached_property
    def losses(self) -> list[Loss]:
        """Where tasks give a metric different meanings, the first one's counts."""
        found: dict[str, Loss] = {}
        for loss in (loss for runs in self.tasks.values() for loss in runs.losses):
            found.setdefault(loss.name, loss)
        return list(found.values())

    @property
    def fewest_tasks(self) -> int:
        return len(self.tasks) if self.needs_all else 2

    def tested_models(self, n_models: int) -> np.ndarray:
        """The places of the new models that have some loss in enough tasks."""
        overall = [loss for loss in self.losses if not loss.phase]
        n_tasks = np.zeros((len(overall), n_models), dtype=int)
        for runs in self.tasks.values():
            has_metric = np.any(runs.entered, axis=(1, 2))
            for loss in set(overall) & set(runs.losses):
                place = runs.layout.metric.places[loss.metric]
                n_tasks[overall.index(loss), runs.models] += has_metric[:, place]
        return np.flatnonzero((n_tasks >= self.fewest_tasks).any(axis=0))

    def of_models(self, models: np.ndarray) -> "MatchedGroup":
        """With only these models' pairs, in tasks that may then have none."""
        tasks = {
            task: runs.only(np.flatnonzero(np.isin(runs.models, models)))
            for task, runs in self.tasks.items()
        }
        return replace(self, tasks=tasks)

    def entrants(self, models: np.ndarray, by: str | None) -> Entrants:
        """(H, 2R) the means behind the `losses`, for some new models in rising order."""
        losses, n_pairs = {loss: place for place, loss in enumerate(self.losses)}, len(models)
        tasks = [runs for runs in self.tasks.values() if len(runs)]
        units = place_units([runs.layout for runs in tasks], by)
        places = [np.searchsorted(models, runs.models) for runs in tasks]
        places = [np.concatenate([each, each + n_pairs]) for each in places]
        trainings, numbers = _all_trainings(tasks, places, 2 * n_pairs)
        shape = units.shape(2 * n_pairs, trainings, by_cells=self.by_cells)
        joined, in_pool = JoinedEntrants(len(losses), shape), np.ones(2 * n_pairs, dtype=bool)
        for runs, rows, of_task, number in zip(tasks, places, units.of_task, numbers, strict=True):
            agreeing = [place for place, loss in enumerate(runs.losses) if loss in losses]
            entrants = runs.entrants(by).select(agreeing)
            if seeds := entrants.seeds:
                renumbered = seeds._replace(trainings=replace(seeds.trainings, number=number))
                entrants = replace(entrants, seeds=renumbered)
            estimates = [losses[runs.losses[place]] for place in agreeing]
            joined.add(entrants, Placement(rows, of_task), estimates)
            in_pool[rows] &= runs.is_first_of_its_counterpart
        return replace(joined.result(self.fewest_tasks), in_pool=in_pool)


def _all_trainings(
    tasks: Sequence[MatchedRuns], places: Sequence[np.ndarray], n_runs: int
) -> tuple[Trainings | None, list[np.ndarray]]:
    """The trainings of a group's runs, and the place among them of each task's."""
    keys = [
        []
        if (seeds := runs.scaled.trainings) is None
        else list(zip(rows[seeds.run].tolist(), seeds.number.tolist(), strict=True))
        for runs, rows in zip(tasks, places, strict=True)
    ]
    known = {key for of_task in keys for key in of_task}
    if not known:
        return None, [np.arange(0)] * len(tasks)
    known |= {(run, -1) for run in set(range(n_runs)) - {run for run, _ in known}}
    rows = {key: row for row, key in enumerate(sorted(known))}
    trainings = Trainings(np.array([run for run, _ in rows]), np.arange(len(rows)))
    return trainings, [np.array([rows[key] for key in of_task], dtype=int) for of_task in keys]


@dataclass(frozen=True)
class Matching:
    new: Tasks
    old: Tasks
    sweeps: tuple[Sweep, Sweep]
    counterparts: dict[Any, Any]  # of every new model
    tasks: list[Any]  # the old ones, and then the new
    matched: dict[Any, MatchedRuns]  # of each task that some counterpart has
    unmatched: list[tuple[Any, Any]]  # the model and task of each new run that has no old one
    groups: dict[str, MatchedGroup]
    grouping: Grouping

    @classmethod
    def of(
        cls,
        new: object,
        against: object,
        reference: Any,
        groups: Globs | None = None,
        overall: bool | None = None,
        weighting: str | None = None,
    ) -> Self:
        fresh, board = _as_tasks(new, "new"), _as_tasks(against, "against")
        if reference is None:
            _refuse_other_spellings(fresh, board)
        else:
            place_of(reference, board.models)
        _check_divisors(fresh, board)
        models = fresh.models.tolist()
        counterparts = {model: model if reference is None else reference for model in models}
        sweeps = Sweep.of(fresh, relative_to=""), Sweep.of(board)
        new_boards, old_boards = (dict(_boards(sweep)) for sweep in sweeps)

        tasks = list(dict.fromkeys([*board, *fresh]))
        matched, unmatched = {}, []
        for task in tasks:
            new_board, old_board = new_boards.pop(task, None), old_boards.pop(task, None)
            new_runs = np.array(
                [new_board.numbers.get(model, -1) if new_board else -1 for model in models]
            )
            old_runs = np.array(
                [
                    old_board.numbers.get(name, -1) if old_board else -1
                    for name in counterparts.values()
                ]
            )
            unmatched += [
                (models[at], task) for at in np.flatnonzero((new_runs >= 0) & (old_runs < 0))
            ]
            if old_board and len(paired := np.flatnonzero(old_runs >= 0)):
                places = paired, new_runs[paired], old_runs[paired]
                matched[task] = MatchedRuns.of(
                    new_board and new_board.data, old_board.data, *places
                )

        attributes = {**fresh.attrs, **board.attrs}
        grouping = Grouping.of(attributes, tasks, groups, overall, weighting)
        joined = _groups(matched, tasks, grouping, len(models))
        return cls(fresh, board, sweeps, counterparts, tasks, matched, unmatched, joined, grouping)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([*self.sweeps[1].metrics, *self.sweeps[0].metrics]))

    @property
    def clustered_sweep(self) -> Sweep:
        """The side whose clusters count."""
        return self.sweeps[self.sweeps[0].applied(None) != "cluster"]

    @property
    def n_tested(self) -> int:
        """The pairs that share a cell."""
        return sum(int(runs.entered.any(axis=(1, 2, 3)).sum()) for runs in self.matched.values())

    @property
    def empty_models(self) -> list[Any]:
        """The new models that have no value at all."""
        models, entered = list(self.counterparts), {model for model, _ in self.unmatched}
        for swept in self.sweeps[0].cubes:
            has_values = ~np.isnan(swept.cube.values).all(axis=(1, 2, 3, 4))
            entered.update(swept.cube["model"].values[has_values].tolist())
        return [model for model in models if model not in entered]

    @property
    def lost_seeds(self) -> dict[tuple[str, str], list[str]]:
        """By model and task, the new seeds whose every value was dropped, as after a divergence."""
        lost: dict[tuple[str, str], list[str]] = {}
        for entry in recorded(self.new.attrs, "inputs", list):
            for run in entry.get("lost_seeds", ()):
                lost.setdefault((run["model"], run["task"]), []).append(run["seed"])
        return lost

    @property
    def not_run(self) -> list[Any]:
        """The old models that no new one is set beside."""
        needed = {*self.counterparts, *self.counterparts.values()}
        protocol = recorded_protocol(self.old.attrs)
        if "model" in {*protocol.where, *protocol.exclude}:  # a divisor is there despite a filter
            needed.update(name for cube in self.old.cubes for name in cube["relative_to"].values)
        return [model for model in self.old.models.tolist() if model not in needed]

    def nothing_to_compare(self, has_reference: bool) -> RpxError:
        for dim in DIMS[has_reference or bool(self.matched) :]:
            new_labels, old_labels = (
                list(map(str, side.labels(dim))) for side in (self.new, self.old)
            )
            if not set(new_labels) & set(old_labels):
                remedy = "Name the old model with --reference (`reference`)."
                return RpxError(
                    f"There is nothing to compare: the new runs have the {dim} "
                    f"{listing(new_labels, 6)}, and the old ones {listing(old_labels, 6)}. "
                    + (remedy if dim == "model" else "Give both the same labels.")
                )
        return RpxError("There is nothing to compare: no new run has a cell that its old run has.")


def _as_tasks(source: object, argument: str) -> Tasks:
    tasks = Tasks.of(source)
    for cube in tasks.cubes:
        if extra := [dim for dim in cube.dims if dim not in DIMS]:
            raise RpxError(
                f"{argument} has the dimension {listing(extra)}, which a check has no room for. "
                "Select one label of it, or average over it."
            )
        distinct(cube["model"].values[first_rows(cube)], "model")
        distinct(cube["scene"].values, "scene")
    return tasks


def _refuse_other_spellings(new: Tasks, old: Tasks) -> None:
    """A model whose name changed its case would pass as a new one, unchecked."""
    if any("spelling" in recorded_protocol(side.attrs).accept for side in (new, old)):
        return
    new_names, old_names = (set(map(str, side.models)) for side in (new, old))
    known = {name.casefold(): name for name in old_names}
    for name in sorted(new_names - old_names):
        if name.casefold() in known:
            raise RpxError(
                f"The new model {name!r} and the old {known[name.casefold()]!r} differ only in "
                "letter case. Spell them alike, or if they are two models read them with "
                "accept=['spelling'] (--accept spelling)."
            )


def _check_divisors(new: Tasks, old: Tasks) -> None:
    new_divisors, old_divisors = (
        {
            task: divisor
            for cube in side.cubes
            for task, divisor in zip(cube["task"].values, cube["relative_to"].values, strict=True)
        }
        for side in (new, old)
    )
    for task, divisor in new_divisors.items():
        if divisor and old_divisors.get(task, divisor) != divisor:
            raise RpxError(
                f"The new runs of task {str(task)!r} are relative to {str(divisor)!r}, and the old "
                "ones are not. Read both with the same relative_to."
            )


def _boards(sweep: Sweep) -> Iterator[tuple[Any, TaskBoard]]:
    for swept in sweep.cubes:
        tasks = swept.cube["task"].values.tolist()
        for runs, data in swept.boards():
            models = np.asarray(data.models).tolist()
            numbers = {models[place]: place for place in np.flatnonzero(data.present).tolist()}
            yield tasks[runs[0]], TaskBoard(data, numbers)


def _groups(
    matched: dict[Any, MatchedRuns], tasks: list[Any], grouping: Grouping, n_models: int
) -> dict[str, MatchedGroup]:
    """The user's groups, after a group of all cells unless those already do its work.

    A loss that is spread over many tasks would otherwise pass in each of them.
    """
    by_name = {str(task): runs for task, runs in matched.items()}
    groups = {
        name: MatchedGroup(
            {task: by_name[task] for task in members}, grouping.weighting == "cell", True
        )
        for name, members in grouping.tasks.items()
        if by_name.keys() >= set(members)
    }
    everything = MatchedGroup(by_name, by_cells=True, needs_all=False)
    n_covered = len(everything.tested_models(n_models))
    covered = {
        task
        for group in groups.values()
        if _is_even(group) and len(group.tested_models(n_models)) >= n_covered
        for task in group.tasks
    }
    if not n_covered or len(by_name.keys() - covered) < 2:
        return groups
    taken = {*map(str, tasks), *grouping.tasks}
    name = OVERALL if OVERALL not in taken else "all cells"
    while name in taken:
        name = f"({name})"
    return {name: everything} | groups


def _is_even(group: MatchedGroup) -> bool:
    sizes = np.array([len(runs.layout.scene) for runs in group.tasks.values()])
    return group.by_cells or len(sizes) ** 2 / np.sum(1 / sizes) >= EVEN_ENOUGH * sizes.sum()
