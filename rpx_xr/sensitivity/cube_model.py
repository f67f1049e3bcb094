"""A cube's own scores as a model, whose parameters are the protocol's settings."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.layout import Layout
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.jedi_rescoring import BEST, SCALES, WEIGHT, WORST
from rpx_xr.notes import Notes
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity.arguments import as_dict, check_known
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model
from rpx_xr.sensitivity.parameters import Parameter
from rpx_xr.sensitivity.scored_runs import ScoredRuns, copy_notes
from rpx_xr.sensitivity.scorers import Scorer, protocol_settings

# What one sample counts for when samples are put in batches. Scorers bound their own memory, so
# these only give batches of 64 to 256: long enough to hide overhead, and short enough to share out.
_LEAST_VALUES, _MOST_VALUES = 2**11, 2**13
_CELLS_PER_VALUE = 32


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
    return CubeModel(ScoredRuns(cube, statistic), inputs)


class CubeModel(Model):
    """What `from_cube` gives."""

    def __init__(self, runs: ScoredRuns, inputs: Mapping[Any, Any] | None = None) -> None:
        self.runs = runs
        self.unavailable = np.isnan(runs.estimate).reshape(runs.labels.shape)
        self.names = [_setting_names(layout) for layout in runs.layouts]
        self._protocol = _protocol_values(runs.layouts, self.names)

        # A setting that is given a distribution becomes an input, and the rest are parameters.
        keys = as_dict("inputs", inputs)
        varied = [name for key in keys for name in (key if isinstance(key, tuple) else (key,))]
        for name in varied:
            check_known("parameter", name, list(self._protocol))
        fixed = {
            name: Parameter(value, positive=name.startswith("scale["))
            for name, value in self._protocol.items()
            if name not in varied
        }
        super().__init__(self._scores, inputs=inputs, parameters=fixed)
        for factor in self.factors:
            if math.prod(factor.shape) != len(factor.names):
                raise RpxError(
                    f"Input {factor.label!r} is one number, but its distribution has shape "
                    f"{factor.shape}. A joint distribution takes a tuple of names."
                )

    @property
    def values_per_sample(self) -> int:
        cells = [scorer.cells for _, scorer in self.runs]
        work = sum(array.size for array in cells) // _CELLS_PER_VALUE
        # A scorer holds a total for each of its runs, phases and metrics.
        n_totals = [array[:, 0].size for array in cells]
        return max(_LEAST_VALUES, min(work, _MOST_VALUES), *n_totals)

    def labels(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        return self.runs.labels

    def notes(self, size: int) -> Notes:
        notes = Notes(size)
        copy_notes(self.runs.notes, notes, np.arange(size))
        return notes

    @property
    def changes(self) -> dict[str, Any]:
        """The parameters that `with_parameters` has moved from the cube's protocol."""
        return {
            name: value
            for name, value in self.parameters.items()
            if np.any(value != self._protocol[name])
        }

    def stamp(self, analysis: str, **options: Any) -> dict[str, str]:
        of_model = super().stamp(analysis, changes=self.changes, **options)
        return stamp(self.runs.sweep.attrs) | of_model

    def element_labels(self) -> list[str]:
        return list(self.parameters)

    def element_values(self) -> np.ndarray:
        """With the runs' dimensions first, if tasks differ in one."""
        if not any(np.ndim(value) for value in self.parameters.values()):
            return super().element_values()
        columns = np.column_stack(np.broadcast_arrays(*self.parameters.values()))
        sizes = {**self.runs.labels.sizes, "parameter": len(self.parameters)}
        return xr.Variable(("task", "parameter"), columns).set_dims(sizes).values.copy()

    def settings(self, task: int, given: Mapping[str, Any]) -> np.ndarray:
        """A task's settings, from the values of parameters and inputs."""
        names, layout = self.names[task], self.runs.layouts[task]
        settings = np.empty((names.size, self._n_samples(given)))
        for row, name in zip(settings, names.flat, strict=True):
            value = given.get(name, np.nan)  # a metric without bounds has no parameters for them
            is_by_task = isinstance(value, np.ndarray) and name in self.parameters
            row[:] = value[task] if is_by_task else np.ravel(value)
        settings = settings.T.reshape(-1, *names.shape)

        is_closed = (settings[:, BEST] - settings[:, WORST]) * layout.direction <= 0
        faults = {
            "best meets or passes worst": is_closed,
            "the weight is negative": settings[:, WEIGHT] < 0,
        }
        for fault, where in faults.items():
            if self.runs.uses_windows and where.any():
                raise RpxError(
                    f"For metric {listing(layout.metric.names(where.any(axis=0)))}, {fault}. Give "
                    "values or bounded distributions that keep windows open and weights at least 0."
                )
        return settings

    def slopes(self, samples: Samples) -> np.ndarray:
        """(run, parameter) the gradient of the scores' sum over the samples."""
        places = {name: place for place, name in enumerate(self.parameters)}
        # The last column takes the slopes of what is no parameter.
        gradient = np.zeros((self.runs.labels.size, len(places) + 1))
        with working():
            for task, scorer, settings in self._with_settings(self.parameters | samples):
                columns = [places.get(name, -1) for name in self.names[task].flat]
                slopes = scorer.slopes(settings).reshape(-1, len(columns))
                # Labels with commas can give two cells one name, and so one parameter.
                np.add.at(gradient, (scorer.runs[:, None], np.array(columns)), slopes)
        gradient[np.ravel(self.unavailable)] = np.nan
        return gradient[:, :-1]

    def _scores(self, **given: Any) -> dict[str, np.ndarray]:
        scores = np.full((self._n_samples(given), self.runs.labels.size), np.nan)
        with working():
            for _, scorer, settings in self._with_settings(given):
                scores[:, scorer.runs] = scorer.scores(settings)
        scores = scores.reshape(-1, *self.runs.labels.shape)
        return {self.runs.statistic.name: scores if self.factors else scores[0]}

    def _with_settings(self, given: Mapping[str, Any]) -> Iterator[tuple[int, Scorer, np.ndarray]]:
        """Each scorer, between its task's number and that task's settings."""
        for board, scorers in zip(self.runs.boards, self.runs.scorers, strict=True):
            if scorers:
                settings = self.settings(board.task, given)
                yield from ((board.task, scorer, settings) for scorer in scorers)

    def _n_samples(self, given: Mapping[str, Any]) -> int:
        return len(given[self.input_names[0]]) if self.factors else 1


def _setting_names(layout: Layout) -> np.ndarray:
    """The parameters' names, laid out as one sample of a task's settings."""
    metrics = layout.metric.names()
    windows = [[f"{kind}[{metric}]" for metric in metrics] for kind in ("best", "worst", "weight")]
    scales = [[f"scale[{phase},{metric}]" for metric in metrics] for phase in layout.phase.names()]
    return np.array(windows + scales, object)


def _protocol_values(layouts: list[Layout], names: list[np.ndarray]) -> dict[str, Any]:
    """Every parameter: a number, or one for each task where they differ."""
    by_name: dict[str, dict[int, float]] = {}
    settings = list(map(protocol_settings, layouts))
    kinds: Any = BEST, WORST, WEIGHT, SCALES
    for rows, task in product(kinds, range(len(layouts))):
        for name, value in zip(names[task][rows].flat, settings[task][rows].flat, strict=True):
            if not math.isnan(value):
                by_name.setdefault(name, {})[task] = float(value)

    values: dict[str, Any] = {}
    for name, by_task in by_name.items():
        # A task that lacks the setting never reads it, so the first task's value stands in.
        values[name] = first = next(iter(by_task.values()))
        if len(set(by_task.values())) > 1:
            values[name] = np.array([by_task.get(task, first) for task in range(len(layouts))])
    return values
