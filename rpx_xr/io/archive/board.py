"""The board in an archive, of which no more is read than is needed."""

import itertools
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import open_phases, recorded, recorded_protocol
from rpx_xr.cube.schema import CORE, labels_of, present
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io.archive.reader import Archive
from rpx_xr.io.combine import labels_by_task, spelled_alike
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import RPX_PHASES
from rpx_xr.protocol.values import within
from rpx_xr.provenance import to_json

# Less is read far sooner than dask.array is imported.
_LAZY_FROM_BYTES = 2**18


class NoCubeError(RpxError):
    """The archive holds results alone."""


class StoredBoard:
    """The cubes in an archive. If `lazy`, a large one's cells are not read until asked for."""

    def __init__(self, path: Path, *, lazy: bool) -> None:
        self.name = str(path)
        with Archive(path) as archive:
            top = "/cube" if "/cube" in archive.groups else "/"
            own = [g for g in archive.groups if re.fullmatch(rf"/|{top}(/?\d+)?", g)]
            loaded = archive.load(own, _LAZY_FROM_BYTES if lazy else math.inf)
        self.groups, self._version = archive.groups, archive.version
        if isinstance(loaded, xr.DataArray):
            node, self.cubes = xr.DataTree(), [loaded]
        else:
            node = xr.DataTree(loaded) if isinstance(loaded, xr.Dataset) else loaded[top]
            self.cubes = [part.to_dataset()["value"] for part in node.subtree if "value" in part]
        if not self.cubes or not set(CORE) <= {*self.cubes[0].dims, *self.cubes[0].coords}:
            raise NoCubeError(
                f"{path} holds results without their cube, so it cannot be an input. Open it with "
                "rpx_xr.load, or give an archive of a cube or of the results of analyze."
            )
        self._models: Any = node.get("models")
        self._attrs = self.cubes[0].attrs if self._models is None else node.attrs

    def whole(self) -> Tasks:
        return self._board(self.cubes)

    def labels(self) -> Tasks:
        """The board with a placeholder of 1 in every cell."""
        return self._board([c.copy(False, np.broadcast_to(1.0, c.shape)) for c in self.cubes])

    def of_models(self, models: Collection[str]) -> Tasks:
        cubes = [
            c.isel(model=np.isin(c["model"].astype(str), list(models))) if "model" in c.dims else c
            for c in self.cubes
        ]
        return self._board([cube.compute(scheduler="synchronous") for cube in cubes if cube.size])

    def _board(self, cubes: list[xr.DataArray]) -> Tasks:
        with within(self.name):
            board = Tasks(cubes, attrs=self._attrs)
        if self._models is not None:
            board.models = self._models.values[np.isin(self._models.values, board.models)]
        return _from_format_1(board) if self._version == 1 else board


def _from_format_1(board: Tasks) -> Tasks:
    """With what format 1 left unsaid, and without RPX's name on another benchmark's records."""
    if "protocol" not in board.attrs:
        return board
    own, (cube,) = recorded_protocol(board.attrs), board.cubes
    options = recorded(board.attrs, "read_options", dict)
    own = replace(own, missing=options.get("missing", own.missing))
    labels = list(map(str, board))
    is_open = np.isin(labels, open_phases(board))
    cube = cube.assign_coords(phases_inferred=("task", is_open))
    has_rpx_phases = len(set(RPX_PHASES).intersection(cube["phase"].values)) > 1
    if own.name == "rpx" and not has_rpx_phases and not any(map(Protocol.rpx().task_name, labels)):
        tasks = {task: own.tasks[task] for task in labels if task in own.tasks}
        own = replace(own, name=Protocol.name, thresholds={}, aliases={}, tasks=tasks)
    return Tasks([cube], attrs=board.attrs | {"protocol": to_json(own.to_dict())})


def lost_by_replacing(
    path: Path, new: xr.DataArray | Tasks | None
) -> dict[str, list[tuple[str, str]]]:
    """The "runs", "metrics" and "phases" of an archive that `new` lacks, each as (label, task).

    The labels tell. Only an archive without a summary does not say which of its runs are absent:
    there, the cells of the models that `new` may lose are read. Nor do labels say whether a phase
    that `new` declares and leaves empty had cells.
    """
    stored = StoredBoard(path, lazy=True)
    old = stored.labels()
    kept = [] if new is None else list(spelled_alike([old.cubes, Tasks.of(new).cubes]))[1]
    runs, metrics, phases = (
        with_tasks(old.cubes, dim) - with_tasks(kept, dim) for dim in ("model", "metric", "phase")
    )
    summary = stored.groups.get("/summary", {}).get("variables", {})
    if runs and summary.get("status", {}).get("dims") == ["model", "task"]:
        with Archive(path) as archive:
            status = archive.dataset("/summary", _LAZY_FROM_BYTES)["status"]
        runs -= {run for run, value in status.to_series().items() if value == "absent"}
    elif runs:
        runs &= with_tasks(stored.of_models({model for model, _ in runs}).cubes, "model")
    if not runs and (empty := with_tasks(kept, "phase") - _filled_phases(kept)):
        phases |= empty & _filled_phases(stored.whole().cubes)
    lost = {"runs": runs, "metrics": metrics, "phases": phases}
    return {kind: sorted(pairs) for kind, pairs in lost.items() if pairs}


def lost_results(path: Path, new: Tasks | None) -> dict[str, list[tuple[str, str]]]:
    """The "runs" of an archive of results alone whose model or task `new` lacks."""

    def runs(models: Iterable[Any], tasks: Iterable[Any]) -> set[tuple[str, str]]:
        return set(itertools.product(map(str, models), map(str, tasks)))

    with Archive(path) as archive:
        groups = [archive.dataset(group, _LAZY_FROM_BYTES) for group in archive.groups]
    lost: set[tuple[str, str]] = set()
    for group in (group for group in groups if {"model", "task"} <= group.coords.keys()):
        lost |= runs(labels_of(group, "model"), labels_of(group, "task"))
    lost -= set() if new is None else runs(new.models, new)
    return {"runs": sorted(lost)} if lost else {}


def _filled_phases(cubes: list[xr.DataArray]) -> set[tuple[str, str]]:
    return {
        (str(cube.get_index("phase")[phase]), str(cube.get_index("task")[task]))
        for cube in cubes
        for task, phase in np.argwhere(present(cube.variable, "phase").values)
    }


def with_tasks(cubes: list[xr.DataArray], name: str) -> set[tuple[str, str]]:
    """Each label of a coordinate with each task that uses it."""
    return {(label, task) for task, own in labels_by_task(cubes, name).items() for label in own}
