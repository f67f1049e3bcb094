"""The other protocols that could as well have been chosen, and a cube's scores under them."""

import math
import re
from typing import NamedTuple

import numpy as np

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.cube.layout import Layout
from rpx_xr.kernels.jedi import position
from rpx_xr.kernels.jedi_rescoring import BEST, WEIGHT, WINDOWS, WORST, SwappedJedi, distinct_cells
from rpx_xr.protocol import find_metric
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import Factor, Samples
from rpx_xr.sensitivity.scorers import TILE_VALUES, JediScorer

# How far a judgement call moves by default. It is itself a judgement, which `spread` replaces.
DEFAULT_SPREAD = 0.2

# Where higher is better, these are perfect: no loss, all right, and all right in percent.
PERFECT_SCORES = (0, 1, 100)
# What a word in a metric's name says that it cannot pass, as a fraction or in percent.
_RANGE_ENDS = {
    "smape": (2, 200),
    "c2st|ece|brier|error.rate|top.?[15].err(or)?": (1, 100),
    "corr|correlation|pearsonr?|spearmanr?|kendall|mcc|kappa|cosine|ssim": (-1, -100),
    "perplexity|ppl": (1,),
}
# Short groups of cells are scored together, up to this many cells. That makes `of_scores` 1.6 times
# as fast on 100 models × 100 scenes × 3 phases × 4 metrics (1.5 s against 2.4 s).
_ROW_CELLS = 2**13


class SettingRanges(NamedTuple):
    """How a sample's levels set one task's settings. Each array is (3 + P, K)."""

    low: np.ndarray
    high: np.ndarray
    columns: np.ndarray  # which of the levels moves each setting

    def settings(self, levels: np.ndarray) -> np.ndarray:
        """(S, 3 + P, K) from (S, level) levels."""
        return self.low + (self.high - self.low) * levels[:, self.columns]


class OtherProtocols:
    """A model's scores when the judgement calls vary, in each task about its own values.

    Each such bound moves uniformly within ±`spread` of its window, as far as its metric can go. The
    weights are one factor, in which each is multiplied by a number uniform within 1 ± `spread`. A
    sample holds *levels* from 0 to 1: one for each of those bounds, then one for each weight.
    """

    def __init__(self, model: CubeModel, spread: float) -> None:
        runs, metrics = model.runs, model.runs.sweep.metrics
        self.labels, self.values_per_sample = runs.labels, model.values_per_sample

        # Tasks that have a bound of the same name share its level.
        bound_columns: dict[str, int] = {}
        self.choices: list[SettingRanges] = []
        for task, layout in enumerate(runs.layouts):
            low, high = _extremes(layout, model.settings(task, model.parameters)[0], spread)
            columns = np.zeros(low.shape, dtype=int)
            for k, kind in np.argwhere((low < high)[:WEIGHT].T):
                name = model.names[task][kind, k]
                columns[kind, k] = bound_columns.setdefault(name, len(bound_columns))
            # The weights are counted from the end, since the number of bounds is not known yet.
            columns[WEIGHT] = [metrics.index(name) - len(metrics) for name in layout.metric.names()]
            self.choices.append(SettingRanges(low, high, columns))
        self.names = [*bound_columns, "weights"]
        n_levels = len(bound_columns) + len(metrics)
        self.factors = [Factor("levels", (n_levels,), n_levels, np.asarray)]

        self._unmoved = np.ravel(*model.call({}).values()) if model.changes else runs.estimate
        with working():
            self.moving = [
                _MovingRuns(scorer, self.choices[board.task], len(self.names))
                for board, scorer in runs
                if isinstance(scorer, JediScorer) and _can_move(self.choices[board.task])
            ]

    def __call__(self, a: Samples, b: Samples) -> np.ndarray:
        """(2 + factor, sample, run) at A, at B, and at A with each factor from B."""
        scores = np.tile(self._unmoved, (2 + len(self.names), len(a["levels"]), 1))
        for moving in self.moving:
            scores[..., moving.scorer.runs] = moving.scores(a["levels"], b["levels"])
        return scores


def _can_move(choices: SettingRanges) -> bool:
    """Whether a bound that counts is a choice, or there are several weights to trade off."""
    has_weight = choices.high[WEIGHT] > 0
    is_choice = (choices.low < choices.high)[:WEIGHT, has_weight]
    return bool(has_weight.sum() > 1 or is_choice.any())


class _MovingRuns:
    """A scorer's runs under the protocols of Sobol' steps."""

    def __init__(self, scorer: JediScorer, choices: SettingRanges, n_factors: int) -> None:
        self.scorer, self._choices = scorer, choices
        self._metrics = np.flatnonzero(choices.high[WEIGHT] > 0)  # the others have no effect
        low, high, columns = (array[:WEIGHT, self._metrics] for array in choices)

        # Values and bounds become positions in the middle window. Then higher is always better,
        # and the digits are the same in any unit.
        self._middle = low + (high - low) / 2
        values = scorer.values[self._metrics].reshape(
            len(self._metrics), -1, scorer.counts.shape[-1]
        )
        positions = position(values, *self._middle[..., None, None])
        counts = scorer.counts.reshape(positions.shape[1:])
        self._positions, self._counts = distinct_cells(positions, counts)

        # Which of `SwappedJedi`'s protocols gives each row of `OtherProtocols`. The first, A,
        # stands for any factor that is not this task's.
        self._kinds = [kind for kind in (BEST, WORST) if (low[kind] < high[kind]).any()]
        self._protocols = np.zeros(2 + n_factors, dtype=int)
        self._protocols[[1, -1]] = 1, 2
        swaps = np.flatnonzero((low < high)[self._kinds])
        self._protocols[2 + columns[self._kinds].flat[swaps]] = 3 + swaps

    def scores(self, levels_a: np.ndarray, levels_b: np.ndarray) -> np.ndarray:
        """(2 + factor, S, R)"""
        floor, n_samples = self.scorer.layout.windows.floor, len(levels_a)
        swapped = SwappedJedi(self._windows(levels_a), self._windows(levels_b), self._kinds, floor)
        n_metrics, n_groups, n_cells = self._positions.shape
        totals = np.empty((n_samples, 3 + len(self._kinds) * n_metrics, n_groups))
        for groups in slices(n_groups, _ROW_CELLS // n_cells):
            positions, counts = self._positions[:, groups], self._counts[groups]
            for samples in slices(n_samples, TILE_VALUES // positions.size):
                totals[samples, :, groups] = swapped.totals(positions, counts, samples)
        scores = self.scorer.value(totals.reshape(-1, *self.scorer.counts.shape[:2]))
        return scores.reshape(*totals.shape[:2], -1).swapaxes(0, 1)[self._protocols]

    def _windows(self, levels: np.ndarray) -> np.ndarray:
        windows = self._choices.settings(levels)[:, WINDOWS, self._metrics]
        windows[:, :WEIGHT] = position(windows[:, :WEIGHT], *self._middle)
        return windows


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
    """The lowest and highest of a best, and of a worst. A bound on a natural limit stays."""
    natural = _natural_limits(metric, best, worst, theoretical)
    low, high = sorted([best, worst])
    # A worst on an end that the name implies is still a choice, since a nearer one is possible.
    limits = natural + _ends_by_name(metric)
    lowest = max((limit for limit in limits if limit <= low), default=-math.inf)
    highest = min((limit for limit in limits if limit >= high), default=math.inf)
    ranges = []
    for bound in (best, worst):
        reach = 0 if bound in natural else spread * (high - low)
        ranges.append((max(bound - reach, lowest), min(bound + reach, highest)))
    return ranges


def _natural_limits(metric: str, best: float, worst: float, theoretical: bool) -> list[float]:
    """The values that this metric cannot pass, so that a bound on one of them is no choice."""
    known = find_metric(metric)
    ends = [known.best, known.worst] if known and known.theoretical else []
    natural = [end for end in ends if end is not None]
    if theoretical:
        # Its worst is a fact too, unless the catalogue knows another.
        natural = [best, natural[1] if natural else worst]
    if min(best, worst) >= 0:
        natural.append(0)
    return natural + [score for score in PERFECT_SCORES if worst < best <= score]


def _ends_by_name(metric: str) -> list[float]:
    """The ends of its range that a metric's name implies."""
    return [
        end
        for words, ends in _RANGE_ENDS.items()
        if re.search(f"(?<![a-z])({words})(?![a-z])", metric.casefold())
        for end in ends
    ]
