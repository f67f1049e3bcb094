"""The cells behind some runs of one task, for the reports that show single scenes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.analysis.old.part import CORE, Part
from rpx_xr.analysis.old.view import View


@dataclass(frozen=True)
class Cells:
    values: np.ndarray  # (run, scene, phase, metric), each in the task's order
    part: Part

    @classmethod
    def of(cls, cube: xr.DataArray, labels: Mapping[str, Any], floor: float | None) -> "Cells":
        """The runs with these labels, of which `task` must be a single one."""
        own = cube.sel({dim: label for dim, label in labels.items() if dim in cube.dims})
        view = View.of(own.compute(), floor=floor)
        (part,) = view.layouts
        values = part.cells(view.values.values)
        return cls(values.reshape(-1, *values.shape[-3:]), part)

    @staticmethod
    def runs_of(cube: xr.DataArray) -> pd.DataFrame:
        """The labels of each run of a cube, including a model or task that is scalar."""
        scalars = [dim for dim in ("model", "task") if dim in cube.coords and dim not in cube.dims]
        cube = cube.expand_dims(scalars)
        indexes = {dim: cube.get_index(dim) for dim in cube.dims if dim not in CORE}
        if not indexes:
            return pd.DataFrame(index=[0])
        product = pd.MultiIndex.from_product(list(indexes.values()), names=list(indexes))
        return product.to_frame(index=False)

    @property
    def scenes(self) -> np.ndarray:
        return self.part.scene.labels

    @property
    def phases(self) -> np.ndarray:
        return self.part.phase.labels

    @property
    def metrics(self) -> np.ndarray:
        return self.part.metric.labels

    @property
    def higher_is_better(self) -> np.ndarray:
        """(metric,), and False for one without bounds."""
        return self.part.windows.best > self.part.windows.worst

    @property
    def kept(self) -> np.ndarray:
        """(run, scene)"""
        return np.isfinite(self.values).all(axis=(2, 3))

    def jedi(self) -> np.ndarray:
        """(run, scene, phase), NaN for a dropped scene and where JEDI is unavailable."""
        kept = self.kept[..., None]
        values = np.where(kept[..., None], self.values, np.nan)
        terms = self.part.windows.terms(values.transpose(2, 3, 0, 1))
        return np.where(kept, terms.transpose(1, 2, 0), np.nan)
