"""A cube's own scores as a model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.task_data import Layout
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.rescoring import Protocols
from rpx_xr.notes import Notes
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import (
    UNNAMED,
    Model,
    Parameter,
    as_dict,
    check_finite,
    check_known,
    choose_output,
)
from rpx_xr.sensitivity.scored_runs import ScoredRuns
from rpx_xr.sensitivity.scorers import Settings


def from_cube(
    cube: Cubes, *, statistic: str = "j_min", inputs: Mapping[Any, Any] | None = None
) -> "CubeModel":
    """A `Model` whose output is one statistic for every run of a cube.

    Its parameters are `best[metric]`, `worst[metric]`, `weight[metric]` and `scale[phase,metric]`,
    a factor of 1 on those values. Where tasks differ in one, it has a value for each task.

    Parameters
    ----------
    cube : xarray.DataArray or Tasks
        A chunked cube is loaded.
    statistic : str
        Any of `bootstrap`'s that has a gradient, which those made of ranks do not.
    inputs : dict, optional
        Distributions for some parameters, whose draws replace the value in every task. Without
        any, `sobol` varies the windows and weights as `of_scores` does.

    Returns
    -------
    Model
        A run whose statistic is unavailable gives NaN, and `local` and `sobol` note the reason.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=2, n_scenes=20, rng=0))
    >>> slopes = rx.sensitivity.local(rx.sensitivity.from_cube(cube, statistic="mean[rmse,clean]"))
    >>> slopes.elasticity.sel(parameter="scale[clean,rmse]").values.ravel()
    array([1., 1.])
    """
    return CubeModel(ScoredRuns.of(cube, statistic), inputs)


def _setting_names(layout: Layout) -> Settings:
    """The parameters' names, laid out as a task's settings without their axis of samples."""
    metrics, phases = layout.metric.names(), layout.phase.names()
    windows = [np.array([f"{kind}[{m}]" for m in metrics], object) for kind in Protocols._fields]
    scale = np.array([[f"scale[{p},{m}]" for m in metrics] for p in phases], object)
    return Settings._make([*windows, scale])


class RunsModel(Model):
    """A model whose output has a cube's runs for dimensions, and NaN where they are unavailable."""

    def __init__(self, runs: ScoredRuns, function: Callable[..., Any], **arguments: Any) -> None:
        self.runs = runs
        super().__init__(function, **arguments)

    @property
    def values_per_sample(self) -> int:
        # Scorers bound their own memory, so the cells only keep batches short enough to share out.
        cells = [batch.scorer.data.cells for batch in self.runs.batches]
        widest = max((each[:, 0].size for each in cells), default=0)
        total = sum(each.size for each in cells)
        return super().values_per_sample + max(widest, min(total // 64, 2**13))

    def call(self, samples: Samples, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {self.runs.statistic.name: super().call(samples, parameters)[UNNAMED]}

    def checked(self, name: str, returned: Any, samples: Samples) -> np.ndarray:
        array = returned if samples else returned[None]
        check_finite(name, array.reshape(len(array), -1)[:, ~np.isnan(self.runs.estimate)], samples)
        return array

    def labels(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        return self.runs.labels

    def notes(self, size: int) -> Notes:
        return self.runs.notes()

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return stamp(self.runs.sweep.attrs) | super().stamp(analysis, seed=seed, **options)


class CubeModel(RunsModel):
    """What `from_cube` gives."""

    def __init__(self, runs: ScoredRuns, inputs: Mapping[Any, Any] | None = None) -> None:
        self.names = [_setting_names(layout) for layout in runs.layouts]
        self._protocol = _protocol_values(runs.layouts, self.names)
        keys = as_dict("inputs", inputs)
        varied = [name for key in keys for name in (key if isinstance(key, tuple) else (key,))]
        for name in varied:
            check_known("parameter", name, list(self._protocol))
        fixed = {
            name: Parameter(value, positive=name.startswith("scale["))
            for name, value in self._protocol.items()
            if name not in varied
        }
        super().__init__(runs, self._scores, inputs=inputs, parameters=fixed)
        for factor in self.factors:
            if math.prod(factor.shape) != len(factor.names):
                raise RpxError(
                    f"Input {factor.label!r} is one number, but its distribution has shape "
                    f"{factor.shape}. A joint distribution takes a tuple of names."
                )

    @property
    def changes(self) -> dict[str, Any]:
        """The parameters that `with_parameters` has moved from the cube's protocol."""
        return {
            name: value
            for name, value in self.parameters.items()
            if np.any(value != self._protocol[name])
        }

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return super().stamp(analysis, seed=seed, changes=self.changes, **options)

    def element_labels(self) -> list[str]:
        return list(self.parameters)

    def element_values(self) -> np.ndarray:
        """With the runs' dimensions first, if tasks differ in one."""
        if not any(np.ndim(value) for value in self.parameters.values()):
            return super().element_values()
        columns = np.column_stack(np.broadcast_arrays(*self.parameters.values()))
        sizes = {**self.runs.labels.sizes, "parameter": len(self.parameters)}
        return xr.Variable(("task", "parameter"), columns).set_dims(sizes).values.copy()

    def settings(self, task: int, given: Mapping[str, Any]) -> Settings:
        """A task's settings from the values of parameters and inputs."""
        tables, n_samples = [], self._n_samples(given)
        for names in self.names[task]:
            table = np.empty((n_samples, names.size))
            for place, name in enumerate(names.flat):
                # A metric without bounds has no parameters for them.
                value = given.get(name, self._protocol.get(name, np.nan))
                is_by_task = isinstance(value, np.ndarray) and name not in self.input_names
                table[:, place] = value[task] if is_by_task else np.ravel(value)
            tables.append(table.reshape(n_samples, *names.shape))
        settings = Settings._make(tables)
        if self.runs.uses_windows:
            _check_settings(self.runs.layouts[task], settings)
        return settings

    def _n_samples(self, given: Mapping[str, Any]) -> int:
        return max((np.size(given.get(name, 0)) for name in self.input_names), default=1)

    def _scores(self, **given: Any) -> np.ndarray:
        """The statistic for every run, after an axis of samples if there are inputs."""
        for name in given.keys() - self._protocol.keys():
            check_known("parameter", name, list(self._protocol))
        scores = np.full((self._n_samples(given), self.runs.labels.size), np.nan)
        with working():
            for task, batches in self.runs.by_task.items():
                settings = self.settings(task, given)
                for batch in batches:
                    scores[:, batch.runs] = batch.scorer.scores(settings)
        scores = scores.reshape(-1, *self.runs.labels.shape)
        return scores if self.factors else scores[0, ...]


class CubeTrace:
    """A call of a `CubeModel`. Runs do not affect each other, so one backward pass serves all."""

    def __init__(self, model: CubeModel, samples: Samples, output: str | None) -> None:
        returned = model.call(samples)
        name = choose_output(returned, output)
        self.model, self.samples = model, samples
        self.array, self.labels = model.checked(name, returned[name], samples), model.runs.labels

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """(Q, run, parameter) of Σ weights × output over the samples, for (Q, S, run) weights."""
        model = self.model
        places = {name: place for place, name in enumerate(model.parameters)}
        # The last column takes the slopes of what is no parameter.
        gradient = np.full((len(weights), self.labels.size, len(places) + 1), np.nan)
        with working():
            for task, batches in model.runs.by_task.items():
                settings = model.settings(task, model.parameters | self.samples)
                columns = [
                    places.get(name, -1) for names in model.names[task] for name in names.flat
                ]
                for batch in batches:
                    slopes = batch.scorer.slopes(settings)
                    flat = np.concatenate(
                        [each.reshape(*each.shape[:2], -1) for each in slopes], -1
                    )
                    found = np.einsum("qsr,srv->qrv", weights[..., batch.runs], flat)
                    gradient[:, batch.runs] = 0
                    # Labels with commas can give two cells one name, and so one parameter.
                    cells: Any = np.s_[:, batch.runs[:, None], columns]
                    np.add.at(gradient, cells, found)
        return gradient[..., :-1]


def _protocol_values(layouts: list[Layout], names: list[Settings]) -> dict[str, Any]:
    """Every parameter: a number, or one for each task where they differ."""
    found: dict[str, dict[int, float]] = {}
    own = [Settings.of(layout) for layout in layouts]
    for kind in range(len(Settings._fields)):
        for task, settings in enumerate(own):
            for name, value in zip(names[task][kind].flat, settings[kind].flat, strict=True):
                if not math.isnan(value):
                    found.setdefault(name, {})[task] = float(value)
    values: dict[str, Any] = {}
    for name, by_task in found.items():
        values[name] = first = next(iter(by_task.values()))
        if len(set(by_task.values())) > 1:
            values[name] = np.array([by_task.get(task, first) for task in range(len(layouts))])
    return values


def _check_settings(layout: Layout, settings: Settings) -> None:
    faults = {
        "best meets or passes worst": (settings.best - settings.worst) * layout.direction <= 0,
        "the weight is negative": settings.weight < 0,
    }
    for fault, where in faults.items():
        if where.any():
            raise RpxError(
                f"For metric {listing(layout.metric.names(where.any(axis=0)))}, {fault}. Give "
                "values or bounded distributions that keep windows open and weights at least 0."
            )
