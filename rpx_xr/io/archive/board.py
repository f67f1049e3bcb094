"""The board in an archive, of which no more is read than is needed."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from rpx_xr.cube.recorded import open_phases, recorded, recorded_protocol
from rpx_xr.cube.schema import CORE
from rpx_xr.cube.seeds import SEED, SEED_LABEL
from rpx_xr.cube.tasks import Tasks
from rpx_xr.errors import RpxError
from rpx_xr.io.archive.reader import LAZY_VARIABLE_BYTES, Archive
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import RPX_PHASES
from rpx_xr.protocol.values import within
from rpx_xr.provenance import to_json


class NoCubeError(RpxError):
    """The archive holds results alone."""


class StoredBoard:
    """The cubes in an archive. If `lazy`, a large one's cells are not read until asked for."""

    def __init__(self, path: Path, *, lazy: bool) -> None:
        self.name = str(path)
        with Archive(path) as archive:
            top = "/cube" if "/cube" in archive.groups else "/"
            # The per-task form has a numbered group for each of its cubes.
            groups = [name for name in archive.groups if re.fullmatch(rf"/|{top}(/?\d+)?", name)]
            loaded = archive.load(groups, LAZY_VARIABLE_BYTES if lazy else math.inf)
        self._version = archive.version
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
        self._models: Any = node.get("models")  # their order, which only the per-task form lists
        self._attrs = self.cubes[0].attrs if self._models is None else node.attrs

    def cube(self) -> xr.DataArray:
        """The cube as it was saved, or the dense cube of a board that was saved task by task."""
        return self.cubes[0] if self._models is None else self.whole().to_cube()

    def whole(self) -> Tasks:
        return self._board(self.cubes)

    def labels(self) -> Tasks:
        """The board with a placeholder of 1 in every cell, which takes no memory."""
        return self._board(list(map(_placeholder, self.cubes)))

    def of_models(self, models: Collection[str]) -> Tasks:
        """The board with only these models, whose cells alone are read."""
        cubes = [
            c.isel(model=np.isin(c["model"].astype(str), list(models))) if "model" in c.dims else c
            for c in self.cubes
        ]
        # In this thread, since a cluster's workers may not see the file.
        return self._board([cube.compute(scheduler=dask.get) for cube in cubes if cube.size])

    def _board(self, cubes: list[xr.DataArray]) -> Tasks:
        with within(self.name):
            board = Tasks(cubes, attrs=self._attrs)
        if self._models is not None:
            board.models = self._models.values[np.isin(self._models.values, board.models)]
        return _from_format_1(board) if self._version == 1 else board


def _placeholder(cube: xr.DataArray) -> xr.DataArray:
    """The cube's labels around values of 1, with its seeds stacked."""
    coords = cube.coords.to_dataset()
    sizes = {dim: size for dim, size in cube.sizes.items() if dim != SEED}
    if SEED_LABEL not in coords or coords[SEED_LABEL].dims != ("model", SEED):
        return cube.copy(deep=False, data=np.broadcast_to(1.0, cube.shape))
    # No value tells the padding from a training here. But only a first seed can lack a label.
    labels = coords[SEED_LABEL].values
    models, seeds = np.nonzero((labels != "") | (np.arange(labels.shape[1]) == 0))
    coords = coords.drop_dims(SEED).isel(model=models)
    coords = coords.assign_coords({SEED_LABEL: ("model", labels[models, seeds])})
    sizes["model"] = len(models)
    values = np.broadcast_to(1.0, tuple(sizes.values()))
    return xr.DataArray(values, coords.coords, tuple(sizes), cube.name, cube.attrs)


def _from_format_1(board: Tasks) -> Tasks:
    """With what format 1 left unsaid, and without RPX's name on another benchmark's records."""
    if "protocol" not in board.attrs:
        return board
    protocol, (cube,) = recorded_protocol(board.attrs), board.cubes
    options = recorded(board.attrs, "read_options", dict)
    protocol = replace(protocol, missing=options.get("missing", protocol.missing))
    labels = list(map(str, board))
    cube = cube.assign_coords(phases_inferred=("task", np.isin(labels, open_phases(board))))
    has_rpx_phases = len(set(RPX_PHASES).intersection(cube["phase"].values)) > 1
    has_rpx_tasks = any(map(Protocol.rpx().task_name, labels))
    if protocol.name == "rpx" and not has_rpx_phases and not has_rpx_tasks:
        tasks = {task: protocol.tasks[task] for task in labels if task in protocol.tasks}
        protocol = replace(protocol, name=Protocol.name, thresholds={}, aliases={}, tasks=tasks)
    return Tasks([cube], attrs=board.attrs | {"protocol": to_json(protocol.to_dict())})
