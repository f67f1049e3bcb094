"""One cube of an analysis's input, as the arrays and layouts that workers are given."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.divider import BlockArrays, Divider
from rpx_xr.cube.layout import Layout
from rpx_xr.cube.schema import (
    CORE,
    Tables,
    labels_of,
    present,
)
from rpx_xr.cube.seeds import (
    first_rows,
    has_several_seeds,
    model_numbers,
)
from rpx_xr.cube.task_data import TaskData
from rpx_xr.cube.tasks import trainings_of
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.kernels.trainings import Trainings


@dataclass(frozen=True)
class SweptCube:
    cube: xr.DataArray  # with its seeds stacked along `model`
    arrays: BlockArrays
    divider: Divider

    @property
    def run_sizes(self) -> dict[Hashable, int]:
        """A model counts once, however many seeds it has."""
        sizes = {dim: self.cube.sizes[dim] for dim in self.divider.run_dims}
        return sizes if self.divider.models is None else sizes | {"model": len(self.divider.models)}

    @property
    def core_dims(self) -> list[list[Hashable]]:
        """Of each of `arrays`."""
        return [[dim for dim in each.dims if dim not in self.run_sizes] for each in self.arrays]

    @property
    def block(self) -> BlockArrays:
        """As `apply_ufunc` gives them: an axis for each dimension of the runs, then their own."""
        return BlockArrays._make(
            each.set_dims([*self.run_sizes, *core]).data
            for each, core in zip(self.arrays, self.core_dims, strict=True)
        )

    def boards(self) -> Iterator[tuple[np.ndarray, TaskData]]:
        """Each task's models in a cube that is in memory, with their places among its flat runs."""
        return self.divider(self.block, by_board=True)


def swept_cube(cube: xr.DataArray, tables: Tables, numbers: Mapping[Any, int] | None) -> SweptCube:
    """`numbers` has a number for each (model, seed), where several cubes have seeds."""
    first = [dim for dim in ("model", "task") if dim in cube.dims]
    values = cube.variable.transpose(*first, ..., *CORE)
    if values.chunks is None:
        values = xr.Variable(values.dims, values.values)

    labels = {dim: labels_of(cube, dim) for dim in CORE}
    by_label = np.argsort(labels["scene"], kind="stable")
    layouts: list[Layout] = []
    alike: dict[bytes, int] = {}
    of_task = []
    for task in range(cube.sizes.get("task", 1)):
        row = {name: table[task] for name, table in tables.items()}
        of_task.append(alike.setdefault(b"".join(at.tobytes() for at in row.values()), len(alike)))
        if len(layouts) < len(alike):
            layouts.append(Layout.of(row, labels, by_label[row["scene_in_task"][by_label]]))

    # A hand-built cube uses the phases and metrics that have values. A chunked one finds out late.
    has_phase, has_metric = (
        present(values, dim)
        if values.chunks and f"{dim}_order" not in cube.coords
        else xr.Variable(dim, np.ones(cube.sizes[dim], dtype=bool))
        for dim in ("phase", "metric")
    )
    models, trainings, rows = None, None, []
    if "model" in cube.dims:
        models = labels_of(cube, "model")
        rows = list(map(str, models))
        if numbers is not None or has_several_seeds(cube):
            number = np.arange(len(rows))
            if numbers is not None:
                number = np.array([numbers[training] for training in trainings_of(cube)])
            trainings = Trainings(model_numbers(cube), number)
            models = models[first_rows(cube)]
    divisors = _divisor_rows(rows, {layout.relative_to for layout in layouts} - {""})
    arrays = BlockArrays(
        values,
        xr.Variable("task", of_task) if "task" in cube.dims else xr.Variable((), 0),
        has_phase,
        has_metric,
        _references(values, divisors),
        xr.Variable((), 0) if trainings is None else xr.Variable("model", np.arange(len(rows))),
        extremes=xr.Variable((), np.nan),
    )
    names = [rows[row] for row in divisors]
    return SweptCube(cube, arrays, Divider(layouts, values.dims[:-3], models, names, trainings))


def _divisor_rows(rows: list[str], divisors: set[str]) -> list[int]:
    """The rows of the models that some task is relative to."""
    for name in divisors - set(rows):
        known = list(dict.fromkeys(rows))
        raise RpxError(
            f"relative_to (--relative-to): there is no model {name!r}.{nearest(name, known)} "
            f"The models are {listing(known) or 'not a dimension'}. A selection must keep it, "
            "or take the values as they are with cube.drop_vars('relative_to')."
        )
    return [row for row, name in enumerate(rows) if name in divisors]


def _references(values: xr.Variable, rows: list[int]) -> xr.Variable:
    if not rows:
        return xr.Variable((), np.nan)
    divisors = values.isel(model=rows)
    dims = ("reference", *divisors.dims[1:])
    return xr.Variable(dims, divisors.data).transpose(..., "reference", *CORE)
