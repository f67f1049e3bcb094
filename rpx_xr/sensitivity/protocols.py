"""A cube's scores under other protocols: the windows and weights that could as well be chosen.

Axes: S protocols, R runs, G groups of cells, K metrics.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import working
from rpx_xr.kernels import means
from rpx_xr.kernels.jedi import position
from rpx_xr.kernels.rescoring import Protocols, jedi_sums
from rpx_xr.protocol import find_metric
from rpx_xr.sensitivity.cube_model import CubeModel, RunsModel
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.scorers import JediScorer

DEFAULT_SPREAD = 0.2
# Scores from float32 that lie closer than this may be tied, or in the other order.
TOO_CLOSE = 1e-6
_TRIALS = 32

# Where higher is better, these are perfect: no loss, all right, and all right in percent.
_PERFECT_SCORES = (0, 1, 100)
# What a word in a metric's name says that it cannot pass, as a fraction or in percent.
_RANGE_ENDS = {
    "smape": (2, 200),
    "c2st|ece|brier|error.rate|top.?[15].err(or)?": (1, 100),
    "corr|correlation|pearsonr?|spearmanr?|kendall|mcc|kappa|cosine|ssim": (-1, -100),
    "perplexity|ppl": (1,),
}


@dataclass(frozen=True)
class _StandardUniform:
    """scipy's takes longer to set up and to call than a small board takes to score."""

    shape: tuple[int, ...] = ()

    def ppf(self, levels: Any) -> np.ndarray:
        return levels + np.zeros(self.shape)


class OtherProtocols(RunsModel):
    """The scores when the protocol's judgement calls vary, in each task about its own values.

    Each such bound moves uniformly within ±`spread` of its window, as far as its metric can go. The
    weights are one factor, in which each is multiplied by a number uniform within 1 ± `spread`.
    """

    def __init__(self, centre: CubeModel, spread: float) -> None:
        runs, self._options = centre.runs, {"spread": spread, "changes": centre.changes}
        tasks = [_Choices(centre, task, spread) for task in range(len(runs.layouts))]
        inputs = {name: _StandardUniform() for choices in tasks for name in choices.names}
        inputs["weights"] = _StandardUniform((len(runs.sweep.metrics),))
        super().__init__(runs, self._scores, inputs=inputs)
        self._unmoved = (
            np.ravel(centre.function(**centre.parameters)) if centre.changes else runs.estimate
        )
        # A Latin hypercube, in which every bound and weight reaches both of its extremes.
        rng, levels = np.random.default_rng(0), np.linspace(0, 1, _TRIALS)
        trials = {
            name: rng.permuted(np.multiply.outer(levels, np.ones(each.shape)), axis=0)
            for name, each in inputs.items()
        }
        with working():
            self.moving = [
                (batch.runs, _Rescorer(batch.scorer, tasks[batch.board.task], trials))
                for batch in runs.batches
                if isinstance(batch.scorer, JediScorer) and tasks[batch.board.task].can_matter
            ]

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        return super().stamp(analysis, seed=seed, **options, **self._options)

    def _scores(self, **samples: np.ndarray) -> np.ndarray:
        scores = np.tile(self._unmoved, (len(samples["weights"]), 1))
        with working():
            for runs, rescorer in self.moving:
                (scores[:, runs],) = rescorer.scores(samples)
        return scores.reshape(-1, *self.runs.labels.shape)

    def refine(self, samples: Samples, scores: np.ndarray, doubtful: np.ndarray) -> None:
        """Give (sample, flat run) `scores` all their digits where they are `doubtful`."""
        with working():
            for runs, rescorer in self.moving:
                own = doubtful[:, runs] & rescorer.in_float32
                if (rows := own.any(axis=1)).any():
                    some = {name: each[rows] for name, each in samples.items()}
                    (exact,) = rescorer.scores(some, dtypes={np.float64: own.any(axis=0)})
                    sample, run = np.nonzero(own)
                    scores[sample, runs[run]] = exact[own[rows]]

    def evaluate_swaps(
        self, a: Samples, b: Samples, labels: xr.DataArray, at_a: np.ndarray | None = None
    ) -> np.ndarray:
        rows = {name: 2 + place for place, name in enumerate(self.input_names)}
        scores = np.tile(self._unmoved, (2 + len(rows), len(a["weights"]), 1))
        with working():
            for runs, rescorer in self.moving:
                # Another task's factor leaves this one as it is at A.
                order = np.zeros(len(scores), dtype=int)
                own = [0, 1, *(rows[name] for name in ("weights", *rescorer.choices.names))]
                order[own] = range(len(own))
                scores[..., runs] = rescorer.scores(a, b)[order]
        return scores.reshape(*scores.shape[:2], *labels.shape)


class _Choices:
    """How the factors of `OtherProtocols` set one task's protocol.

    Its bounds are positions in the task's own windows, which keep their digits in any unit.
    """

    def __init__(self, centre: CubeModel, task: int, spread: float) -> None:
        layout, own = centre.runs.layouts[task], centre.settings(task, centre.parameters)
        self.own, self._spread, metrics = own, spread, layout.metric.names()
        windows = zip(metrics, own.best[0], own.worst[0], layout.theoretical, strict=True)
        ranges = np.transpose([_bound_ranges(*each, spread) for each in windows])
        self._low, self._high = position(ranges, own.best, own.worst)  # (2, K) each
        # The (metric, bound) that each factor in `names` moves, and the places of its weights.
        self.swaps = np.argwhere((ranges[0] < ranges[1]).T)
        self.names = [centre.names[task][bound][k] for k, bound in self.swaps]
        self._columns = [centre.runs.sweep.metrics.index(name) for name in metrics]
        # The factors' values under which every window is at its mildest, and at its harshest.
        rises = (self._high > self._low)[self.swaps[:, 1], self.swaps[:, 0]]
        self.extremes = dict(zip(self.names, np.column_stack([~rises, rises]), strict=True))
        self.extremes["weights"] = np.full((2, len(centre.runs.sweep.metrics)), 0.5)
        self.can_matter = bool(self.names) or len(metrics) > 1

    def at(self, samples: Samples) -> Protocols:
        changes = self._spread * (2 * samples["weights"][:, self._columns] - 1)
        levels = np.zeros((2, *changes.shape))
        for (k, bound), name in zip(self.swaps.tolist(), self.names, strict=True):
            levels[bound, :, k] = samples[name]
        best, worst = self._low[:, None] + levels * (self._high - self._low)[:, None]
        return Protocols(best, worst, self.own.weight * (1 + changes))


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


class _Rescorer:
    """A `JediScorer`'s runs under `choices`, without the work that `trials` show is needless."""

    def __init__(self, scorer: JediScorer, choices: _Choices, trials: Samples) -> None:
        self.scorer, self.choices, own = scorer, choices, choices.own
        scaled = scorer.values * own.scale[0, scorer.phases].T[..., None, None]
        best, worst = (bound[0, :, None, None, None] for bound in (own.best, own.worst))
        self._places = position(scaled, best, worst).clip(-1e9, 1e9)

        self._needed, every = scorer.factors != 0, np.ones(len(scorer.data), dtype=bool)
        if scorer.statistic.definition.value is means.worst and len(self._needed) > 1:
            # A phase is never the worst if its least lead over the worst is more than all that the
            # lead varies by: six standard deviations, which uniform changes do not add up to.
            # Cells at 0 may need every bound to move together, which the trials would miss.
            lead, extremes = self._leads(trials), self._leads(choices.extremes)
            margin = np.minimum(lead.min(axis=0) - np.ptp(lead, axis=0), extremes.min(axis=0))
            self._needed &= margin <= TOO_CLOSE

        # float32 takes half the time. Its error must be negligible beside the score's spread.
        a, b = ({name: each[at : at + 3] for name, each in trials.items()} for at in (0, 3))
        exact, rough = (self.scores(a, b, {dtype: every}) for dtype in (np.float64, np.float32))
        error = (np.abs(rough - exact) + np.finfo(np.float32).eps * np.abs(exact)).max(axis=1)
        self.in_float32 = error.max(axis=0) < exact[:2].std(axis=(0, 1)) / 1000
        self.in_float32 &= error[0] < TOO_CLOSE / 3

    def scores(
        self, a: Samples, b: Samples | None = None, dtypes: dict[type, np.ndarray] | None = None
    ) -> np.ndarray:
        """(·, S, R) in the order of `jedi_sums`. `dtypes` masks the runs to score in each."""
        totals = self._totals(
            a, b, dtypes or {np.float32: self.in_float32, float: ~self.in_float32}
        )
        return self.scorer.value(totals).reshape(-1, len(a["weights"]), totals.shape[-1])

    def _leads(self, samples: Samples) -> np.ndarray:
        """(S, G, R) of each phase over the worst."""
        totals = self._totals(samples, None, {np.float32: self._needed.any(axis=0)})
        return totals * self.scorer.factors - self.scorer.value(totals)[:, None]

    def _totals(self, a: Samples, b: Samples | None, dtypes: dict[type, np.ndarray]) -> np.ndarray:
        """(·, G, R), in which a group that is not scored is perfect."""
        choices, counts, floor = self.choices, self.scorer.counts, self.scorer.windows.floor
        others = (choices.at(b), choices.swaps) if b else ()
        n_protocols = len(a["weights"]) * (3 + len(choices.swaps) if b else 1)
        totals = np.tile(counts.sum(axis=-1, dtype=float), (n_protocols, 1, 1))
        for dtype, runs in dtypes.items():
            if (groups := self._needed & runs).any():
                places: np.ndarray = self._places[:, groups].astype(dtype, copy=False)
                sums = jedi_sums(places, counts[groups], floor, choices.at(a), *others)
                totals[:, groups] = sums.reshape(n_protocols, -1)
        return totals
