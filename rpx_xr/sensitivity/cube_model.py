"""A cube's own scores as a model, and the other protocols that could as well have been chosen."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.analysis.sweep import Cubes
from rpx_xr.cube.task_data import Layout
from rpx_xr.errors import RpxError, listing
from rpx_xr.kernels import means
from rpx_xr.kernels.jedi import cell_jedi, position
from rpx_xr.kernels.rescoring import BEST, SCALES, WEIGHT, WINDOWS, WORST, SwappedWindows, sketch
from rpx_xr.notes import Notes
from rpx_xr.protocol import find_metric
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity.inputs import Factor, Parameter, Samples
from rpx_xr.sensitivity.model import Model, as_dict, check_known
from rpx_xr.sensitivity.scorers import JediScorer, ScoredRuns, Scorer, add_notes, own_settings

DEFAULT_SPREAD = 0.2
# A score whose standard deviation is less than this would drown in the rounding of float32.
_STEADY = 2e-4
# With fewer scenes, scoring a phase is as quick as bounding it.
_SKETCHED_SCENES = 64

# Where higher is better, these are perfect: no loss, all right, and all right in percent.
_PERFECT_SCORES = (0, 1, 100)
# What a word in a metric's name says that it cannot pass, as a fraction or in percent.
_RANGE_ENDS = {
    "smape": (2, 200),
    "c2st|ece|brier|error.rate|top.?[15].err(or)?": (1, 100),
    "corr|correlation|pearsonr?|spearmanr?|kendall|mcc|kappa|cosine|ssim": (-1, -100),
    "perplexity|ppl": (1,),
}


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
        self.runs, self.unavailable = runs, np.isnan(runs.estimate).reshape(runs.labels.shape)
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
        super().__init__(self._scores, inputs=inputs, parameters=fixed)
        for factor in self.factors:
            if math.prod(factor.shape) != len(factor.names):
                raise RpxError(
                    f"Input {factor.label!r} is one number, but its distribution has shape "
                    f"{factor.shape}. A joint distribution takes a tuple of names."
                )

    @property
    def values_per_sample(self) -> int:
        # Scorers bound their own memory, so the cells only keep batches short enough to share out.
        cells = [scorer.data.cells for scorer in self.runs.scorers]
        widths = [each[:, 0].size for each in cells]
        return max(2**11, min(sum(each.size for each in cells) // 32, 2**13), *widths)

    def labels(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        return self.runs.labels

    def notes(self, size: int) -> Notes:
        notes = Notes(size)
        add_notes(notes, np.arange(size), self.runs.notes)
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
        own = super().stamp(analysis, changes=self.changes, **options)
        return stamp(self.runs.sweep.attrs) | own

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
            for scorer, settings in self._with_settings(self.parameters | samples):
                columns = [places.get(name, -1) for name in self.names[scorer.board.task].flat]
                slopes = scorer.slopes(settings).reshape(-1, len(columns))
                # Labels with commas can give two cells one name, and so one parameter.
                np.add.at(gradient, (scorer.board.runs[:, None], np.array(columns)), slopes)
        gradient[np.ravel(self.unavailable)] = np.nan
        return gradient[:, :-1]

    def _scores(self, **given: Any) -> dict[str, np.ndarray]:
        scores = np.full((self._n_samples(given), self.runs.labels.size), np.nan)
        with working():
            for scorer, settings in self._with_settings(given):
                scores[:, scorer.board.runs] = scorer.scores(settings)
        scores = scores.reshape(-1, *self.runs.labels.shape)
        return {self.runs.statistic.name: scores if self.factors else scores[0]}

    def _with_settings(self, given: Mapping[str, Any]) -> Iterator[tuple[Scorer, np.ndarray]]:
        for own in filter(None, self.runs.by_board):
            settings = self.settings(own[0].board.task, given)
            yield from ((scorer, settings) for scorer in own)

    def _n_samples(self, given: Mapping[str, Any]) -> int:
        return len(given[self.input_names[0]]) if self.factors else 1


def _setting_names(layout: Layout) -> np.ndarray:
    """The parameters' names, laid out as one sample of a task's settings."""
    metrics = layout.metric.names()
    windows = [[f"{kind}[{m}]" for m in metrics] for kind in ("best", "worst", "weight")]
    scales = [[f"scale[{p},{m}]" for m in metrics] for p in layout.phase.names()]
    return np.array(windows + scales, object)


def _protocol_values(layouts: list[Layout], names: list[np.ndarray]) -> dict[str, Any]:
    """Every parameter: a number, or one for each task where they differ."""
    found: dict[str, dict[int, float]] = {}
    settings = list(map(own_settings, layouts))
    kinds: Any = BEST, WORST, WEIGHT, SCALES
    for rows, task in product(kinds, range(len(layouts))):
        for name, value in zip(names[task][rows].flat, settings[task][rows].flat, strict=True):
            if not math.isnan(value):
                found.setdefault(name, {})[task] = float(value)
    values: dict[str, Any] = {}
    for name, by_task in found.items():
        values[name] = first = next(iter(by_task.values()))
        if len(set(by_task.values())) > 1:
            values[name] = np.array([by_task.get(task, first) for task in range(len(layouts))])
    return values


class Choices(NamedTuple):
    """How the levels of `OtherProtocols` set one task's (3 + P, K) settings."""

    low: np.ndarray
    high: np.ndarray
    columns: np.ndarray  # each setting's level
    swaps: np.ndarray  # the (metric, BEST or WORST) that move

    def at(self, levels: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * levels[:, self.columns]


class OtherProtocols:
    """A model's scores when the judgement calls vary, in each task about its own values.

    Each such bound moves uniformly within ±`spread` of its window, as far as its metric can go. The
    weights are one factor, in which each is multiplied by a number uniform within 1 ± `spread`. A
    sample holds `levels` from 0 to 1: one for each of those bounds, then one for each weight.
    """

    def __init__(self, model: CubeModel, spread: float) -> None:
        runs, self.spread = model.runs, spread
        self.labels, self.values_per_sample = runs.labels, model.values_per_sample
        self.tasks: list[Choices] = []
        bounds: dict[str, int] = {}
        for task, layout in enumerate(runs.layouts):
            low, high = _extremes(layout, model.settings(task, model.parameters)[0], spread)
            swaps, columns = np.argwhere((low < high)[:WEIGHT].T), np.zeros(low.shape, dtype=int)
            for k, bound in swaps:
                columns[bound, k] = bounds.setdefault(model.names[task][bound, k], len(bounds))
            metrics = runs.sweep.metrics
            columns[WEIGHT] = [metrics.index(name) - len(metrics) for name in layout.metric.names()]
            self.tasks.append(Choices(low, high, columns, swaps))
        self.names, n_levels = [*bounds, "weights"], len(bounds) + len(runs.sweep.metrics)
        self.factors = [Factor("levels", (n_levels,), n_levels, np.asarray)]
        self._unmoved = np.ravel(*model.call({}).values()) if model.changes else runs.estimate
        trials = np.random.default_rng(0).random((8, n_levels))
        with working():
            self.moving = [own for scorer in runs.scorers for own in self._moving(scorer, trials)]

    def _moving(self, scorer: Scorer, trials: np.ndarray) -> Iterator["_SwapScorer"]:
        """Its runs, if any choice can move them. float32, where it will do, takes half the time."""
        choices = self.tasks[scorer.board.task]
        if isinstance(scorer, JediScorer) and (choices.swaps.size or len(scorer.layout.metric) > 1):
            is_steady = scorer.scores(choices.at(trials)).std(axis=0) < _STEADY
            for dtype, runs in ((np.float32, ~is_steady), (np.float64, is_steady)):
                if runs.any():
                    yield _SwapScorer(scorer.only(runs), choices, dtype)

    def __call__(self, a: Samples, b: Samples) -> np.ndarray:
        """(2 + factor, sample, flat run) at A, at B, and at A with each factor from B."""
        scores = np.tile(self._unmoved, (2 + len(self.names), len(a["levels"]), 1))
        for own in self.moving:
            rows = [0, 1, -1, *(2 + own.choices.columns.T[*own.choices.swaps.T])]
            # Another task's factor leaves this one as it is at A.
            order = np.zeros(len(scores), dtype=int)
            order[rows] = range(len(rows))
            scores[..., own.scorer.board.runs] = own.scores(a["levels"], b["levels"])[order]
        return scores


class _SwapScorer:
    """A scorer's runs in Sobol' steps.

    Values and bounds become positions in one window, which keep their digits in any unit.
    """

    def __init__(self, scorer: JediScorer, choices: Choices, dtype: type) -> None:
        self.scorer, self.choices, self.dtype = scorer, choices, dtype
        self._centre = choices.low + (choices.high - choices.low) / 2
        (values,), (best,), (worst,), (weight,), self._floor = scorer.arguments(self._centre[None])
        self._places: np.ndarray = position(values, best, worst).clip(-1e9, 1e9).astype(dtype)
        # Of the phases of a worst, one is scored first and the rest only where they might be worse.
        self._first, self._sketch = scorer.factors != 0, None
        is_worst = scorer.statistic.definition.value is means.worst
        if is_worst and len(self._first) > 1 and scorer.counts.shape[-1] >= _SKETCHED_SCENES:
            self._first = np.arange(len(self._first))[:, None] == scorer.terms.worst_column
            # A cell that can come close to 0 would drag the bound down, so it gets no weight.
            harshest = self._windows(np.array(choices[:2]))[:, WORST].max() + 0.01
            weights = cell_jedi(self._places, np.ones(()), harshest, weight, self._floor, axis=0)
            self._sketch = sketch(self._places, weights * scorer.counts)

    def scores(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(·, S, R) in the order of `SwappedWindows`, from the levels of A and B."""
        factors, counts, due = self.scorer.factors, self.scorer.counts, self._first
        a, b = (self._windows(self.choices.at(levels)) for levels in (a, b))
        windows = SwappedWindows(a, b, self.choices.swaps, self._floor, self.dtype)
        totals = np.zeros((3 + len(self.choices.swaps), len(a), *factors.shape))
        totals[..., due] = windows.totals(self._places[:, due], counts[due])
        if self._sketch:
            ceiling, rest = (totals * factors).sum(axis=2, keepdims=True), ~self._first
            histograms, n_effective = self._sketch
            totals[..., rest] = windows.least_totals(histograms[:, rest], n_effective[rest])
            due = rest & (totals * factors < ceiling).any(axis=(0, 1))
            totals[..., due] = windows.totals(self._places[:, due], counts[due])
        scores = self.scorer.value(totals.reshape(-1, *factors.shape))
        return scores.reshape(len(totals), len(a), -1)

    def _windows(self, settings: np.ndarray) -> np.ndarray:
        settings[:, :WEIGHT] = position(settings[:, :WEIGHT], *self._centre[:WEIGHT])
        return settings[:, WINDOWS]


def _extremes(layout: Layout, settings: np.ndarray, spread: float) -> np.ndarray:
    """The lowest and the highest of a task's (3 + P, K) settings."""
    extremes = np.array([settings, settings])
    extremes[:, WEIGHT] *= [[1 - spread], [1 + spread]]
    for k, metric in enumerate(layout.metric.names()):
        best, worst = settings[:WEIGHT, k]
        ranges = _bound_ranges(metric, best, worst, layout.theoretical[k], spread)
        extremes[:, :WEIGHT, k] = np.transpose(ranges)
    return extremes


def _bound_ranges(
    metric: str, best: float, worst: float, theoretical: bool, spread: float
) -> list[tuple[float, float]]:
    """The lowest and highest of a best, and of a worst. A bound that is a fact stays."""
    known = find_metric(metric)
    facts: list[Any] = [known.best, known.worst] if known and known.theoretical else []
    if theoretical:
        # Its worst is a fact too, unless the catalogue knows another.
        facts = [best, facts[1] if facts else worst]
    low, high = sorted([best, worst])
    facts += [0] if low >= 0 else []
    facts += [score for score in _PERFECT_SCORES if worst < best <= score]
    # A worst at the end of such a range is still a choice, since a nearer one is possible.
    ends = [
        end
        for words, own in _RANGE_ENDS.items()
        if re.search(f"(?<![a-z])({words})(?![a-z])", metric.casefold())
        for end in own
    ]
    lowest = max((limit for limit in facts + ends if limit <= low), default=-math.inf)
    highest = min((limit for limit in facts + ends if limit >= high), default=math.inf)
    reaches = (spread * (high - low) * (bound not in facts) for bound in (best, worst))
    return [
        (max(bound - reach, lowest), min(bound + reach, highest))
        for bound, reach in zip((best, worst), reaches, strict=True)
    ]
