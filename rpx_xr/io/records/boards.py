"""The doubts between two boards that were read apart: an archive, and new records."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rpx_xr.cube.recorded import recorded
from rpx_xr.cube.schema import DIMS, DIRECTIONS, in_order
from rpx_xr.cube.seeds import first_rows
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io.records.inputs import check_reducers
from rpx_xr.io.records.label_doubts import spelling_key
from rpx_xr.io.records.value_doubts import CellValues, check_percent
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import spelled

# No change to a model improves every cell this much, but seconds in place of milliseconds do, as
# does a percentage in place of a fraction, even of a model that has lost most of its score.
_TIMES_BETTER = 20


def check_spelling(
    old: Tasks, new: Tasks, accepted: Collection[str], *, models: bool = True
) -> None:
    """Refuse a new label that differs only in spelling from an old one."""
    if "spelling" in accepted:
        return
    scopes = [("model", old.models, new.models)] if models else []
    scopes.append(("task", np.array(list(old)), np.array(list(new))))
    for before, after in _shared_tasks(old, new):
        for role, name in (("scene", "scene"), ("cluster", "scene_cluster")):
            scopes.append((role, before.of_scenes(name), after.of_scenes(name)))
    for role, *sides in scopes:
        known, added = (set(map(str, labels.tolist())) for labels in sides)
        # Scenes 2 and 2.0 are one label.
        key = spelling_key if role in ("model", "task") else str.lower
        unknown = {key(label): label for label in sorted(added - known)}
        for label in sorted(known) if unknown else ():
            if twin := unknown.get(key(label)):
                raise RpxError(
                    f"The new {role} {twin[:200]!r} differs only in its spelling from the old "
                    f"{label[:200]!r}. If they are one {role}, spell it one way. If they are two, "
                    f"pass {spelled('accept', ['spelling'])}."
                )


def check_beside(old: Tasks, new: Tasks, accepted: Collection[str], replaces: bool = False) -> None:
    """The doubts that one read of all the records would raise."""
    check_spelling(old, new, accepted)
    if "unit" in accepted:
        return
    for before, after in _shared_tasks(old, new):
        stays = ~(np.isin(before.models, after.models) & replaces)
        for spec, earlier, later in _shared_metrics(before, after):
            names = [*before.names("old")[stays], *after.names("new")]
            _check_percent(
                spec, [*earlier[stays], *later], names, np.arange(len(names)) >= stays.sum()
            )


def check_units(
    old: Tasks, new: Tasks, counterparts: Mapping[str, str], accepted: Collection[str]
) -> None:
    """Refuse a new run that is in another unit than the old one that it is checked against."""
    check_reducers(entry for side in (old, new) for entry in recorded(side.attrs, "inputs", list))
    if "unit" in accepted:
        return
    for before, after in _shared_tasks(old, new):
        rows = pd.Index(before.models).get_indexer([counterparts[model] for model in after.models])
        scenes, phases = (
            before.labels(dim).get_indexer(after.labels(dim)) for dim in ("scene", "phase")
        )
        is_shared = np.outer(scenes >= 0, phases >= 0)
        for spec, earlier, later in _shared_metrics(before, after):
            for row in np.flatnonzero(rows >= 0):
                names = before.names("old")[rows[row]], after.names("new")[row]
                pair = earlier[rows[row]], later[row]
                _check_percent(spec, pair, names, np.array([False, True]))
                _check_ratio(
                    spec, pair[0][np.ix_(scenes, phases)][is_shared], pair[1][is_shared], names[1]
                )


def _check_percent(spec: MetricSpec, runs: Any, names: Any, is_new: np.ndarray) -> None:
    cells = [run[~np.isnan(run)] for run in runs]
    summaries = np.array([(c.min(), c.max(), c.mean()) if len(c) else [np.nan] * 3 for c in cells])
    check_percent(CellValues(summaries[:, :2], names, means=summaries[:, 2]), spec, is_new)


def _check_ratio(spec: MetricSpec, old: np.ndarray, new: np.ndarray, name: str) -> None:
    is_shared = ~np.isnan(old) & ~np.isnan(new)
    old, new = old[is_shared], new[is_shared]
    small, large = (old, new) if spec.direction == "higher" else (new, old)
    if spec.direction and len(old) and (small > 0).all() and (large / _TIMES_BETTER >= small).all():
        raise RpxError(
            f"{spec.name!r} seems to be in another unit for {name}: every cell is at least "
            f"{_TIMES_BETTER} times better than before, with a mean of {new.mean():.3g} in place "
            f"of {old.mean():.3g}. Convert it. If the run really is that much better, pass "
            f"{spelled('accept', ['unit'])}."
        )


class _TaskCells(NamedTuple):
    """One task in a board's cube."""

    cube: Any
    position: int
    models: np.ndarray

    def coordinate(self, name: str) -> np.ndarray:
        return self.cube.coords.variables[name].values[self.position]

    def labels(self, dim: str) -> pd.Index:
        return self.cube.get_index(dim)

    def of_scenes(self, name: str) -> np.ndarray:
        labels = self.labels("scene").to_numpy() if name == "scene" else self.coordinate(name)
        return labels[self.coordinate("scene_in_task")]

    def names(self, side: str) -> np.ndarray:
        task = str(self.coordinate("task"))
        return np.array(
            [f"the {side} model {model!r}, task {task!r}" for model in self.models.tolist()]
        )

    def values(self, metric: int) -> np.ndarray:
        """(model, scene, phase), averaged over each model's seeds."""
        cells, starts = self.cube.values[:, self.position, ..., metric], first_rows(self.cube)
        with np.errstate(invalid="ignore", over="ignore"):
            totals = np.add.reduceat(np.nan_to_num(cells), starts)
            return totals / np.add.reduceat(~np.isnan(cells), starts, dtype=int)


def _shared_tasks(old: Tasks, new: Tasks) -> Iterator[tuple[_TaskCells, _TaskCells]]:
    """Boards with a dimension of the user's own have none."""
    before, after = (
        {
            str(task): _TaskCells(
                cube, position, cube["model"].values[first_rows(cube)].astype(str)
            )
            for cube in board.cubes
            if cube.dims == DIMS
            for position, task in enumerate(cube["task"].values)
        }
        for board in (old, new)
    )
    return ((before[task], after[task]) for task in after if task in before)


def _shared_metrics(
    before: _TaskCells, after: _TaskCells
) -> Iterator[tuple[MetricSpec, np.ndarray, np.ndarray]]:
    old_positions = before.labels("metric").get_indexer(after.labels("metric"))
    for metric in in_order(after.coordinate("metric_order")):
        if old_positions[metric] >= 0:
            direction: Any = DIRECTIONS.get(after.coordinate("direction")[metric])
            spec = MetricSpec(str(after.labels("metric")[metric]), direction=direction)
            yield spec, before.values(old_positions[metric]), after.values(metric)
