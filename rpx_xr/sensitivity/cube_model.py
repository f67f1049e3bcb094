"""A cube's own scores as a model, and the other protocols that it varies by default."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.task_data import Layout
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels.rescoring import Protocols
from rpx_xr.notes import Notes
from rpx_xr.protocol import find_metric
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
from rpx_xr.sensitivity.scorers import JediScorer, ProtocolSweep, Settings

DEFAULT_SPREAD = 0.2
_TRIALS = 32
# Where higher is better, these are perfect: no loss, all right, and all right in percent.
_PERFECT_SCORES = (0, 1, 100)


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


class _RunsModel(Model):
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
        work = min(total // 64, 2**11 + total // max(16 * len(cells), 1), 2**13)
        return super().values_per_sample + max(widest, work)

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


class CubeModel(_RunsModel):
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

    def uncertain(self) -> Model:
        return self if self.factors else OtherProtocols(self, DEFAULT_SPREAD)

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
                    gradient[:, batch.runs[:, None], columns] = found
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


@dataclass(frozen=True)
class _StandardUniform:
    """scipy's takes longer to set up and to call than a small board takes to score."""

    shape: tuple[int, ...] = ()

    def ppf(self, levels: Any) -> np.ndarray:
        return levels + np.zeros(self.shape)


class OtherProtocols(_RunsModel):
    """The scores when the protocol's judgement calls vary, in each task about its own values.

    Each such bound moves uniformly within ±`spread` of its window, as far as its metric can go. The
    weights are one factor, in which each is multiplied by a number uniform within 1 ± `spread`.
    """

    def __init__(self, centre: CubeModel, spread: float) -> None:
        runs, self._centre, self._spread = centre.runs, centre, spread
        metrics = {name: place for place, name in enumerate(runs.sweep.metrics)}
        self._tasks = []
        for task, layout in enumerate(runs.layouts):
            settings = centre.settings(task, centre.parameters)
            low, high = _bound_ranges(layout, settings, spread)
            swaps = np.argwhere((low < high).T)
            names = [centre.names[task][bound][k] for k, bound in swaps]
            columns = [metrics[name] for name in layout.metric.names()]
            self._tasks.append(_TaskChoices(settings, low, high, swaps, names, columns, spread))
        inputs = {name: _StandardUniform() for task in self._tasks for name in task.names}
        inputs["weights"] = _StandardUniform((len(metrics),))
        super().__init__(runs, self._scores, inputs=inputs)

        self._own = (
            np.ravel(centre.function(**centre.parameters)) if centre.changes else runs.estimate
        )
        self._sweeps = []
        # A Latin hypercube, in which every bound and weight reaches both of its extremes.
        rng, levels = np.random.default_rng(0), np.linspace(0, 1, _TRIALS)
        trials = {
            name: rng.permuted(np.multiply.outer(levels, np.ones(each.shape)), axis=0)
            for name, each in inputs.items()
        }
        for batch in runs.batches:
            choices = self._tasks[batch.board.task]
            if isinstance(batch.scorer, JediScorer) and choices.can_matter:
                with working():
                    scale, protocols = choices.own.scale[0], choices.at(trials)
                    sweep = ProtocolSweep(batch.scorer, choices.swaps, scale, protocols)
                self._sweeps.append((batch.runs, choices, sweep))

    @property
    def can_move(self) -> bool:
        return bool(self._sweeps)

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        options |= {"spread": self._spread, "changes": self._centre.changes}
        return super().stamp(analysis, seed=seed, **options)

    def _scores(self, **samples: np.ndarray) -> np.ndarray:
        scores = np.tile(self._own, (len(samples["weights"]), 1))
        with working():
            for runs, choices, sweep in self._sweeps:
                (scores[:, runs],) = sweep.scores(choices.at(samples))
        return scores.reshape(-1, *self.runs.labels.shape)

    def refine(self, samples: Samples, scores: np.ndarray, doubtful: np.ndarray) -> None:
        """Give (sample, flat run) `scores` all their digits where they are `doubtful`."""
        with working():
            for runs, choices, sweep in self._sweeps:
                if doubtful[:, runs].any():
                    protocols = choices.at(samples)
                    scores[:, runs] = sweep.refined(protocols, scores[:, runs], doubtful[:, runs])

    def evaluate_swaps(
        self, a: Samples, b: Samples, labels: xr.DataArray, at_a: np.ndarray | None = None
    ) -> np.ndarray:
        rows = {name: 2 + place for place, name in enumerate(self.input_names)}
        scores = np.tile(self._own, (2 + len(rows), len(a["weights"]), 1))
        with working():
            for runs, choices, sweep in self._sweeps:
                # Another task's factor leaves this one as it is at A.
                order = np.zeros(len(scores), dtype=int)
                own = [0, 1, *(rows[name] for name in ("weights", *choices.names))]
                order[own] = range(len(own))
                scores[..., runs] = sweep.scores(choices.at(a), choices.at(b))[order]
        return scores.reshape(*scores.shape[:2], *labels.shape)


@dataclass(frozen=True)
class _TaskChoices:
    """How the factors of `OtherProtocols` set one task's protocol."""

    own: Settings
    low: np.ndarray  # (2, K) of each best and worst, like the next
    high: np.ndarray
    swaps: np.ndarray  # the (metric, bound) of each factor in `names`
    names: list[str]
    columns: list[int]  # its metrics' places in the factor of the weights
    spread: float

    @property
    def can_matter(self) -> bool:
        return bool(self.names) or len(self.columns) > 1

    def at(self, samples: Samples) -> Protocols:
        weight = self.own.weight * (1 + self.spread * (2 * samples["weights"][:, self.columns] - 1))
        levels = np.zeros((2, *weight.shape))
        for (k, bound), name in zip(self.swaps.tolist(), self.names, strict=True):
            levels[bound, :, k] = samples[name]
        best, worst = self.low[:, None] + levels * (self.high - self.low)[:, None]
        return Protocols(best, worst, weight)


def _bound_ranges(layout: Layout, own: Settings, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """(2, K) the lowest and the highest of each best and worst in the other protocols.

    A bound on a limit of its metric is a fact, and stays.
    """
    bounds = np.concatenate([own.best, own.worst])
    metrics = zip(layout.metric.names(), *bounds, layout.theoretical, strict=True)
    lowest, highest = np.transpose([_metric_limits(*each) for each in metrics])
    reach = spread * np.abs(own.best - own.worst) * ((bounds != lowest) & (bounds != highest))
    return np.maximum(bounds - reach, lowest), np.minimum(bounds + reach, highest)


def _metric_limits(name: str, best: float, worst: float, theoretical: bool) -> tuple[float, float]:
    """The lowest and highest values that a metric with this window is taken to allow."""
    low, high = sorted([best, worst])
    known = find_metric(name)
    facts: list[Any] = [known.best, known.worst] if known and known.theoretical else []
    if theoretical:
        # Its worst is a fact too, unless the catalogue knows another.
        facts = [best, facts[1] if facts else worst]
    perfect = _PERFECT_SCORES if best > worst else ()
    below = [limit for limit in (0, *facts) if limit <= low]
    above = [limit for limit in (*facts, *perfect) if limit >= high]
    return max(below, default=-math.inf), min(above, default=math.inf)
