"""Reading the coordinates in which a cube describes itself, with defaults for a hand-built one."""

from collections.abc import Hashable
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.analysis.schedule import active_client
from rpx_xr.errors import RpxError
from rpx_xr.protocol.labels import DESCRIPTIVE


class Coordinates:
    def __init__(self, cube: xr.DataArray) -> None:
        self.sizes = cube.sizes
        self.variables: dict[Hashable, xr.Variable] = dict(cube.coords.variables)
        # `chunk` also chunks coordinates. They are small, and the results' shape depends on them.
        lazy = {
            name: variable.data
            for name, variable in self.variables.items()
            if name in DESCRIPTIVE and variable.chunks is not None
        }
        if lazy:
            (loaded,) = dask.compute(lazy, scheduler=None if active_client() else "synchronous")
            for name, values in loaded.items():
                self.variables[name] = self.variables[name].copy(data=values)

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def labels(self, dim: str) -> np.ndarray:
        """A dimension's labels, or its positions if it has none."""
        if dim not in self.variables:
            return np.arange(self.sizes[dim])
        labels = self.variables[dim].values
        return np.array([str(label) for label in labels]) if labels.dtype == object else labels

    def numbers(self, name: str, default: Any) -> np.ndarray:
        """(tasks, its dimension or 1) floats, with `default` where there is no value."""
        try:
            values = self._table(name).astype(float)
        except (TypeError, ValueError) as error:
            if isinstance(error, RpxError):
                raise
            raise RpxError(f"The cube's coordinate {name!r} must hold numbers.") from error
        return np.where(np.isnan(values), default, values)

    def text(self, name: str) -> np.ndarray:
        """(tasks, scenes) labels, with "" for none."""
        values = self._table(name)
        return (
            values
            if values.dtype.kind == "U"
            else np.where(pd.isna(values), "", values.astype(str))
        )

    def _table(self, name: str) -> np.ndarray:
        own = {"task": self.sizes.get("task", 1)}
        if dim := DESCRIPTIVE[name]:
            own[dim] = self.sizes[dim]
        shape = (own["task"], own[dim] if dim else 1)
        if name not in self.variables:
            return np.full(shape, "" if name in ("scene_tier", "scene_cluster") else np.nan)
        variable = self.variables[name].to_base_variable()
        others = {other: size for other, size in variable.sizes.items() if other not in own}
        stack = variable.set_dims(others | own).values.reshape(-1, *shape)
        return _agreed(name, stack, list(others)) if others else stack[0]


def _agreed(name: str, stack: np.ndarray, dims: list[Hashable]) -> np.ndarray:
    """The one value along axis 0, which `xr.concat` leaves when it joins cubes."""
    given = ~pd.isna(stack)
    if name in ("scene_in_task", "theoretical"):
        return np.any(np.where(given, stack, False).astype(bool), axis=0)
    if stack.dtype.kind in "OU":
        given &= stack != ""
    first = np.take_along_axis(stack, given.argmax(axis=0)[None], axis=0)
    if (given & (stack != first)).any():
        raise RpxError(
            f"The cube's coordinate {name!r} varies by {' and '.join(map(str, dims))}, but every "
            "run of a task needs the same protocol. Read the records with one protocol, and join "
            "cubes with rpx_xr.combine. Keep `task` as a dimension of its own, not stacked."
        )
    return first[0]
