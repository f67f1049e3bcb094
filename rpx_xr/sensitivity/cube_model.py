"""A cube's own scores as a model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.old.part import Part
from rpx_xr.errors import RpxError
from rpx_xr.protocol.catalogue import BUILT_IN
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.blocks import Block, Settings
from rpx_xr.sensitivity.model import Model, Traced, Values, as_dict, check_known
from rpx_xr.sensitivity.parameters import Parameter
from rpx_xr.sensitivity.scored_runs import ScoredRuns

DEFAULT_SPREAD = 0.2

_NATURAL_WORST = {spec.name: spec.worst for spec in BUILT_IN if spec.theoretical}


def from_cube(
    cube: xr.DataArray, *, statistic: str = "j_min", inputs: Mapping[Any, Any] | None = None
) -> "ScoreModel":
    """A `Model` whose output is `statistic`, any of `bootstrap`'s, for every run of the cube.

    Its parameters are `best[metric]`, `worst[metric]`, `weight[metric]` and `scale[phase,metric]`,
    a factor of 1 on those values. Where tasks differ in one, it has a value for each task.
    `inputs` gives some of them distributions, whose draws replace the value in every task. Without
    any, `sobol` varies the windows and weights as `of_scores` does.

    A run whose statistic is unavailable gives NaN, and `local` and `sobol` give the reason in
    `notes`. A chunked cube is loaded.
    """
    return ScoreModel(ScoredRuns(cube, statistic), inputs)


def setting_names(part: Part) -> Settings:
    """The parameters' names, laid out as a task's settings without their axis of samples."""
    metrics, phases = part.metric.labels, part.phase.labels
    windows = [np.array([f"{kind}[{m}]" for m in metrics], object) for kind in Settings._fields[:3]]
    scale = np.array([f"scale[{p},{m}]" for p in phases for m in metrics], object)
    return Settings._make([*windows, scale.reshape(len(phases), len(metrics))])


class _OfRuns(Model):
    """A model whose output has a cube's runs for dimensions, and NaN where they are unavailable."""

    def __init__(self, runs: ScoredRuns, function: Callable[..., Any], **arguments: Any) -> None:
        self.runs, self.notes = runs, runs.reasons
        super().__init__(function, **arguments)

    @property
    def values_per_sample(self) -> int:
        # A block bounds its own memory, so this only keeps batches short enough to share out.
        work = sum(block.values.size for block in self.runs.blocks) // 16
        return super().values_per_sample + min(work, 2**14)

    def call(self, values: Values, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {self.runs.statistic: super().call(values, parameters)[outputs.UNNAMED]}

    def checked(self, name: str, returned: Any, values: Values) -> np.ndarray:
        array = returned if values else returned[None]
        outputs.check_finite(name, np.where(self.notes == "", array, 0.0), values)
        return array

    def template(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        return self.runs.labels

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return stamp(self.runs.view.attrs) | super().stamp(analysis, seed=seed, **options)


class ScoreModel(_OfRuns):
    """What `from_cube` gives. Runs do not affect each other, so one backward pass serves all."""

    def __init__(self, runs: ScoredRuns, inputs: Mapping[Any, Any] | None = None) -> None:
        self.names = [setting_names(part) for part in runs.parts]
        self._protocol = _protocol_values(runs.parts, self.names)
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
            if not np.array_equal(value, self._protocol[name])
        }

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return super().stamp(analysis, seed=seed, changes=self.changes, **options)

    def uncertain(self) -> Model:
        return self if self.factors else OtherProtocols(self, DEFAULT_SPREAD)

    def elements(self) -> tuple[list[str], np.ndarray]:
        if not any(np.ndim(value) for value in self.parameters.values()):
            return super().elements()
        columns = np.column_stack(np.broadcast_arrays(*self.parameters.values()))
        sizes = {**self.runs.labels.sizes, "parameter": len(self.parameters)}
        by_run = xr.Variable(("task", "parameter"), columns).set_dims(sizes)
        return list(self.parameters), by_run.values.copy()

    def trace(self, values: Values, output: str | None) -> Traced:
        return _ScoreTrace(self, values, output)

    def settings(self, block: Block, given: Mapping[str, Any]) -> Settings:
        """A block's settings from the values of parameters and inputs."""

        def column(name: str) -> np.ndarray:
            # A metric without bounds has no parameters for them.
            value = given.get(name, self._protocol.get(name, np.nan))
            is_by_task = np.ndim(value) and name not in self.input_names
            return np.ravel(value[block.task] if is_by_task else value)

        def table(names: np.ndarray) -> np.ndarray:
            columns = np.broadcast_arrays(*map(column, names.flat))
            return np.array(columns, dtype=float).reshape(*names.shape, -1)

        return Settings._make(map(table, self.names[block.task]))

    def _scores(self, **given: Any) -> np.ndarray:
        """The statistic for every run, after an axis of samples if there are inputs."""
        for name in given.keys() - self._protocol.keys():
            check_known("parameter", name, list(self._protocol))
        n_samples = max((np.size(given.get(name, 0)) for name in self.input_names), default=1)
        scores = self.runs.score(lambda block: self.settings(block, given), n_samples)
        return scores if self.factors else scores[0, ...]


def _protocol_values(parts: list[Part], names: list[Settings]) -> dict[str, Any]:
    """Every parameter: a number, or one for each task where they differ."""
    found: dict[str, np.ndarray] = {}
    for kind in range(len(Settings._fields)):
        for task, part in enumerate(parts):
            for name, value in zip(
                names[task][kind].flat, Settings.of(part)[kind].flat, strict=True
            ):
                if not math.isnan(value):
                    found.setdefault(name, np.full(len(parts), value))[task] = value
    return {name: row if np.ptp(row) else float(row[0]) for name, row in found.items()}


class OtherProtocols(_OfRuns):
    """The scores when the protocol's judgement calls vary, in each task about its own values.

    A bound that is not theoretical moves uniformly within ±`spread` of its window. The weights are
    one factor, in which each is multiplied by a number uniform within 1 ± `spread`.
    """

    def __init__(self, centre: ScoreModel, spread: float) -> None:
        from scipy.stats import uniform

        self._centre = centre
        self._chosen = [_chosen_bounds(part) for part in centre.runs.parts]
        shift = uniform(-spread, 2 * spread)
        inputs = {
            name: shift
            for names, chosen in zip(centre.names, self._chosen, strict=True)
            for name in np.column_stack(names[:2])[chosen.T]
        }
        n_metrics = centre.runs.view.values.sizes["metric"]
        inputs["weights"] = uniform(np.full(n_metrics, 1 - spread), 2 * spread)
        super().__init__(centre.runs, self._scores, inputs=inputs)

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return super().stamp(analysis, seed=seed, changes=self._centre.changes, **options)

    def _scores(self, weights: np.ndarray, **shifts: np.ndarray) -> np.ndarray:
        centre, still = self._centre, np.zeros(len(weights))

        def settings_of(block: Block) -> Settings:
            best, worst, weight, scale = centre.settings(block, centre.parameters)
            reach = np.abs(best - worst) * self._chosen[block.task][..., None]
            bounds = centre.names[block.task][:2]
            moves = reach * [[shifts.get(name, still) for name in names] for names in bounds]
            factors = weights.T[block.part.metric.positions]
            return Settings(best + moves[0], worst + moves[1], weight * factors, scale)

        return self.runs.score(settings_of, len(weights))


def _chosen_bounds(part: Part) -> np.ndarray:
    """(2, K): whether each best and each worst is a judgement call.

    A theoretical metric has neither, unless the protocol has moved its natural worst.
    """
    worst = part.windows.worst
    natural = [_NATURAL_WORST.get(m, own) for m, own in zip(part.metric.labels, worst, strict=True)]
    return np.array([~part.theoretical, ~part.theoretical | (worst != natural)]) & ~np.isnan(worst)


class _ScoreTrace:
    def __init__(self, model: ScoreModel, values: Values, output: str | None) -> None:
        returned = model.call(values)
        name = outputs.choose(returned, output)
        self.model, self.values = model, values
        self.array, self.labels = model.checked(name, returned[name], values), model.runs.labels

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        model = self.model
        places = {name: place for place, name in enumerate(model.parameters)}
        weights = weights.reshape(len(weights), -1)
        gradient = np.full((self.labels.size, len(places)), np.nan)
        for block in model.runs.blocks:
            slopes = block.slopes(model.settings(block, {**model.parameters, **self.values}))
            gradient[block.runs] = 0
            for names, table in zip(model.names[block.task], slopes, strict=True):
                for index, name in np.ndenumerate(names):
                    if name in places:
                        total = (table[index] * weights[:, block.runs]).sum(axis=0)
                        gradient[block.runs, places[name]] = total
        return gradient.reshape(*self.labels.shape, -1)
