"""Each metric's z-scores."""

import numpy as np
import xarray as xr

from rpx_xr.analysis.apply import by_training
from rpx_xr.analysis.outputs import Analysis, Output
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.schema import CORE, is_selected
from rpx_xr.cube.seeds import SEED, stack_seeds
from rpx_xr.cube.task_data import TaskData
from rpx_xr.cube.tasks import Tasks, is_per_task
from rpx_xr.provenance import stamp


def standardise(cube: Cubes) -> Cubes:
    """Each metric's z-scores over each run's complete scenes: ``(x − mean)/sd``, with divisor N·P.

    With seeds, every (seed, scene) counts as a scene, as it does for Φ.

    Returns
    -------
    xarray.DataArray
        A cube without windows, since those are in the old units. A dropped scene is NaN, and a
        constant metric 0. The per-task form gives its own kind.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> scores = rx.standardise(rx.from_records(rx.simulate(n_models=1, rng=0)))
    >>> round(scores.std().item(), 9)
    1.0
    """
    if is_per_task(cube):
        tasks = Tasks.of(cube)
        return Tasks(map(_standardised, tasks.cubes), models=tasks.models, attrs=stamp(tasks.attrs))
    return _standardised(cube)  # type: ignore[arg-type]


def _standardised(cube: xr.DataArray) -> xr.DataArray:
    rows = cube
    if has_seeds := SEED in getattr(cube, "dims", ()):
        if "model" not in cube.dims:
            rows = cube.expand_dims("model" if is_selected(cube, "model") else {"model": [0]})
        rows = stack_seeds(rows, keep_padding=True)
    sweep = Sweep.of(rows)
    outputs = {"value": Output("z-score", CORE)}
    values = by_training(sweep, Analysis("Standardising", _kernel, outputs, by_training=True))
    scores = xr.Variable((*sweep.cubes[0].run_sizes, *CORE), values["value"].copy())
    if has_seeds:
        shape = (-1, cube.sizes[SEED], *scores.shape[1:])
        scores = xr.Variable(("model", SEED, *scores.dims[1:]), scores.data.reshape(shape))
    scores = scores.squeeze([dim for dim in scores.dims if dim not in cube.dims])

    applied = ["best", "worst", "log", "relative_to"]
    result = cube.drop_vars(applied, errors="ignore")
    result = result.copy(deep=False, data=scores.transpose(*cube.dims).data)
    result.attrs = stamp(sweep.attrs) | {"long_name": "z-score"}
    return result.assign_coords(best=np.nan, worst=np.nan)


def _kernel(data: TaskData) -> dict[str, np.ndarray]:
    values = data.runs.standardised()
    if trainings := data.trainings:
        by_seed = values.reshape(*values.shape[:3], data.most_seeds, -1)
        values = by_seed[:, :, trainings.run, trainings.position]
    scores = np.full(data.trained.cells.shape, np.nan)
    scores[:, :, data.layout.scored] = values.transpose(2, 3, 0, 1)
    return {"value": scores}
