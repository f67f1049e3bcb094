"""The result of `check`: every run's findings in one Dataset, and the verdict on them all."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.matched_runs import Loss
from rpx_xr.analysis.matching import MatchedGroup, Matching
from rpx_xr.analysis.verdicts import LOSS, N_NAMED, OUTPUTS, VERDICTS, Arrays, gravest
from rpx_xr.cube.recorded import recorded
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import count, listing
from rpx_xr.notes import Note


class VerdictTable:
    """Arrays along model, task and statistic, which are filled in as runs are judged."""

    def __init__(self, matching: Matching, margins: Mapping[str, float]) -> None:
        self._matching, self._margins = matching, margins
        self._models = list(matching.counterparts)
        self._groups = list(dict.fromkeys([*matching.groups, *matching.grouping.tasks]))
        self._tasks = [*matching.tasks, *self._groups]
        self._task_places = {str(task): place for place, task in enumerate(self._tasks)}
        losses = {loss.name: loss for runs in matching.matched.values() for loss in runs.losses}
        self._losses = sorted(losses.values(), key=lambda loss: list(margins).index(loss.metric))
        self._loss_places = {loss.name: place for place, loss in enumerate(self._losses)}
        sizes = {"statistic": len(losses), "place": N_NAMED}
        runs = len(self._models), len(self._tasks)
        self._arrays: Arrays = {
            name: np.full((*runs, *map(sizes.__getitem__, output.dims)), output.fill, output.dtype)
            for name, output in OUTPUTS.items()
        }
        self._is_share = np.zeros((len(self._tasks), len(losses)), dtype=bool)

    def _rows(self, losses: Sequence[Loss]) -> list[int]:
        return [self._loss_places[loss.name] for loss in losses]

    def enter(self, task: Any, models: np.ndarray, losses: Sequence[Loss], found: Arrays) -> None:
        place, rows = self._task_places[str(task)], self._rows(losses)
        self._is_share[place, rows] = [loss.log for loss in losses]
        for name, values in found.items():
            where = (models[:, None], place, rows) if OUTPUTS[name].dims else (models, place)
            self._arrays[name][where] = values

    def of_tasks(
        self, group: MatchedGroup, models: np.ndarray, tested: np.ndarray
    ) -> tuple[Arrays, np.ndarray]:
        """What a group's `tested` losses take over from its tasks, and their highest limit."""
        runs = np.ix_(models, np.array([self._task_places[task] for task in group.tasks]))

        def of_losses(name: str) -> np.ndarray:
            return self._arrays[name][runs][..., self._rows(group.losses)]

        found = {name: of_losses(name).sum(axis=1) * tested for name in ("n_cells", "n_missing")}
        for name in ("n_shared", "n_missing_scenes"):
            found[name] = self._arrays[name][runs].sum(axis=1)
        for name in ("n_seeds", "n_old_seeds"):
            found[name] = self._arrays[name][runs].max(axis=1)
        found["top_scene"] = np.full((*tested.shape, N_NAMED), "", dtype=object)
        return found, np.fmax.reduce(of_losses("loss_high"), axis=1)

    def _note(self, model: Any, task: Any, verdict: str, note: Note) -> None:
        place = self._models.index(model), self._task_places[str(task)]
        self._arrays["verdict"][place] = verdict
        for name, line in (("notes", note.text), ("note_codes", note.coded())):
            self._arrays[name][place] = "\n".join(filter(None, [line, self._arrays[name][place]]))

    def _enter_the_rest(self) -> None:
        """The runs that were not tested, so that none of them vanishes."""
        matching, verdicts = self._matching, self._arrays["verdict"]
        for model, task in matching.unmatched:
            self._note(model, task, "new", Note.of("check_new"))
        for model in matching.empty_models:
            if "incomplete" not in verdicts[self._models.index(model)]:
                self._note(model, next(iter(matching.new)), "incomplete", Note.of("check_empty"))
        models = {str(model): model for model in self._models}
        for (model, task), seeds in matching.lost_seeds.items():
            if model in models and task in self._task_places:
                note = Note.of("check_lost_seed", seeds=seeds)
                self._note(models[model], task, "incomplete", note)
        for name, tasks in matching.grouping.tasks.items():
            has_task = self._arrays["n_shared"][:, [self._task_places[task] for task in tasks]] > 0
            for model in np.flatnonzero(~has_task.all(axis=1)):
                note = Note.of("group_lacks_task", tasks=np.array(tasks)[~has_task[model]])
                self._note(self._models[model], name, "absent", note)

    def dataset(self, required: Collection[str]) -> xr.Dataset:
        self._enter_the_rest()
        matching, verdicts = self._matching, self._arrays["verdict"]
        fails = np.isin(verdicts, VERDICTS[:2])
        overall = gravest(verdicts)
        if "no-worse" in required:
            is_unchecked = np.isin(verdicts, ("new", "absent")).all(axis=1, keepdims=True)
            fails |= (verdicts == "inconclusive") | (verdicts == "new") & is_unchecked
            overall = gravest([overall, "inconclusive"]) if fails.any() else overall
        if lacks_models := "all" in required and bool(matching.not_run):
            overall = "incomplete"

        runs = ("model", "task")
        variables: dict[str, Any] = {
            name: ((*runs, *output.dims), self._arrays[name], {"long_name": output.long_name})
            for name, output in OUTPUTS.items()
        }
        coords: dict[str, Any] = {
            "model": self._models,
            "task": list(map(str, self._tasks)) if self._groups else self._tasks,
            "statistic": list(self._loss_places),
            "metric": (LOSS, [loss.metric for loss in self._losses]),
            "phase": (LOSS, [loss.phase for loss in self._losses]),
            "place": np.arange(1, N_NAMED + 1),
            "against": ("model", list(matching.counterparts.values())),
        }
        if self._groups:
            coords["is_group"] = "task", np.arange(len(self._tasks)) >= len(matching.tasks)
        return xr.Dataset(
            {
                "passed": not (fails.any() or lacks_models),
                "overall": overall,
                "message": self._message(overall),
                "not_run": "\n".join(" ".join(str(at).splitlines()) for at in matching.not_run),
                "n_dropped": _n_dropped(matching.new),
                "n_old_dropped": _n_dropped(matching.old),
                **variables,
                "fails": (runs, fails, {"long_name": "whether the run fails the check"}),
                "margin": (LOSS, [self._margins[loss.metric] for loss in self._losses]),
                "is_share": (("task", *LOSS), self._is_share),
            },
            coords,
        )

    def _message(self, overall: str) -> str:
        arrays, lines = self._arrays, [f"Verdict: {overall}"]
        if ((arrays["n_shared"] > 0) & ~arrays["covers_training"]).any():
            lines.append("This is about these checkpoints, since a model was trained once.")
        for verdict in (*VERDICTS[:-1], "new"):
            for model, task in np.argwhere(arrays["verdict"] == verdict):
                lines.append(f"{self._models[model]!r} in task {self._tasks[task]!r}: {verdict}")
                lines += [f"  {line}" for line in arrays["notes"][model, task].splitlines()]
        if not_run := self._matching.not_run:
            lines.append(f"No new run of the old model {listing(not_run)}.")
        if n_dropped := _n_dropped(self._matching.new):
            lines.append(f"Dropped for a failed value: {count(n_dropped, 'new row')}.")
        return "\n".join(lines)


def _n_dropped(side: Tasks) -> int:
    """The rows whose failed values `missing="drop"` left out."""
    return sum(entry.get("n_missing", 0) for entry in recorded(side.attrs, "inputs", list))
