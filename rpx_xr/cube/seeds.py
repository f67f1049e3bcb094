"""The two forms of a cube that has seeds. A *training* is one seed of one model.

Users see the *padded* form: a dimension `seed`, with `seed_label` along `model` and `seed`. It has
room for as many seeds of every model as any model has.

`Tasks` and the analyses hold the *stacked* form, whose size follows the trainings that exist. Its
`model` dimension has a row for each training, a model's rows lie side by side, and `seed_label`
runs along `model`. Where every model has one training, the two forms are the same.

The label "" marks a training whose seed is not known, and the padding.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.errors import RpxError

SEED, SEED_LABEL = "seed", "seed_label"


def seed_order(label: str) -> list[Any]:
    """The key that sorts a model's seeds: the unlabelled one first, and "run2" before "run10"."""
    pieces = re.split(r"([0-9]+)", label)
    return [(int(piece), piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def seed_labels(cube: xr.DataArray | xr.Dataset) -> np.ndarray:
    """The seed of each row of a stacked cube."""
    if SEED_LABEL not in cube.coords:
        return np.full(cube.sizes["model"], "")
    return cube.coords.variables[SEED_LABEL].values.astype(str)


def model_numbers(cube: xr.DataArray | xr.Dataset) -> np.ndarray:
    """For each row of a stacked cube, the number of its model, from 0 in order."""
    if SEED_LABEL not in cube.coords:
        return np.arange(cube.sizes["model"])
    models = cube["model"].values
    return np.cumsum(np.concatenate([[False], models[1:] != models[:-1]]))


def first_rows(cube: xr.DataArray | xr.Dataset) -> np.ndarray:
    """The row of a stacked cube at which each model starts."""
    return np.unique(model_numbers(cube), return_index=True)[1]


def has_several_seeds(cube: xr.DataArray | xr.Dataset) -> bool:
    """Whether some model of a stacked cube has several rows."""
    return "model" in cube.dims and len(first_rows(cube)) < cube.sizes["model"]


def has_seeded_run(cube: xr.DataArray) -> bool:
    """Whether some model of a stacked cube has several seeds in one task."""
    has_task = _has_values(cube.variable.transpose("model", "task", ...).values)
    return bool(np.add.reduceat(has_task, first_rows(cube), dtype=int).max() > 1)


def stack_seeds(cube: xr.DataArray, *, keep_padding: bool = False) -> xr.DataArray:
    """The stacked form of a cube that has the dimension `model`.

    A chunked cube keeps its padding, since its values are not looked at.
    """
    if SEED not in cube.dims:
        if SEED_LABEL in cube.coords and cube[SEED_LABEL].dims != ("model",):
            cube = cube.drop_vars(SEED_LABEL) if cube[SEED_LABEL].ndim else _along_model(cube)
        return cube
    sizes = {dim: cube.sizes[dim] for dim in ("model", SEED)}
    # A cube that the user built has its labels, or only its positions, in `seed` itself.
    given = cube[SEED_LABEL if SEED_LABEL in cube.coords else SEED].variable.to_base_variable()
    if not set(given.dims) <= set(sizes):
        raise RpxError(f"The cube's {SEED_LABEL!r} may run along 'model' and {SEED!r} alone.")
    labels = given.set_dims(sizes).values
    labels = np.where(pd.isna(labels), "", labels.astype(str))

    variable = cube.variable.transpose(*sizes, ...)
    values, exists = variable.data, np.ones(labels.shape, dtype=bool)
    if cube.chunks is None and not keep_padding:
        exists = _has_values(values)
        exists[:, 0] |= ~exists.any(axis=1)  # a model without values keeps its place
    rows = values.reshape(-1, *values.shape[2:]) if exists.all() else values[exists]

    coords = cube.coords.to_dataset().drop_dims(SEED, errors="ignore")
    coords = coords.assign_coords(model=cube["model"].values).isel(model=exists.nonzero()[0])
    coords = coords.assign_coords({SEED_LABEL: ("model", labels[exists])})
    stacked = xr.DataArray(
        rows, coords.coords, ("model", *variable.dims[2:]), cube.name, cube.attrs
    )
    return stacked.transpose(*(dim for dim in cube.dims if dim != SEED))


def _has_values(values: np.ndarray) -> np.ndarray:
    """Along the first two axes: whether any value is not NaN."""
    return ~np.isnan(values).all(axis=tuple(range(2, values.ndim)))


def _along_model(cube: xr.DataArray) -> xr.DataArray:
    """Selecting one model leaves its seed as a scalar."""
    labels = np.full(cube.sizes["model"], str(cube[SEED_LABEL].item()))
    return cube.assign_coords({SEED_LABEL: ("model", labels)})


def padded_size(cube: xr.DataArray) -> int:
    """How many values the padded form of a stacked cube has."""
    n_seeds = np.bincount(model_numbers(cube))
    return cube.size // cube.sizes["model"] * len(n_seeds) * int(n_seeds.max())


def pad_seeds(cube: xr.DataArray) -> xr.DataArray:
    """The padded form of a stacked cube in memory, with `seed` before `scene`.

    There is no dimension `seed` unless some run has several.
    """
    if not has_several_seeds(cube):
        return cube
    models, starts = model_numbers(cube), first_rows(cube)
    seeds = np.arange(len(models)) - starts[models]
    rows = cube.transpose("model", "task", ...)
    coords = rows.coords.to_dataset().drop_vars(SEED_LABEL).isel(model=starts).coords
    if not has_seeded_run(cube):
        # Each task was run with a seed of its own, so no one label is the model's.
        labels = np.where(np.bincount(models) == 1, seed_labels(cube)[starts], "")
        values = np.fmax.reduceat(rows.values, starts)
        merged = xr.DataArray(values, coords, rows.dims, cube.name, cube.attrs)
        return merged.assign_coords({SEED_LABEL: ("model", labels)}).transpose(*cube.dims)

    shape = (len(starts), seeds.max() + 1)
    values = np.full((shape[0], rows.shape[1], shape[1], *rows.shape[2:]), np.nan)
    values[models, :, seeds] = rows.values
    labels = np.full(shape, "", dtype=seed_labels(cube).dtype)
    labels[models, seeds] = seed_labels(cube)
    dims = (*rows.dims[:2], SEED, *rows.dims[2:])
    padded = xr.DataArray(values, coords, dims, cube.name, cube.attrs)
    padded = padded.assign_coords({SEED_LABEL: (("model", SEED), labels)})
    return padded.transpose(..., "model", "task", SEED, "scene", "phase", "metric")
