"""The leaderboard of `compare`, ranked again under other protocols."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rpx_xr.analysis.compare import compare
from rpx_xr.analysis.old.notes import count
from rpx_xr.analysis.old.resampling import MIN_RESAMPLES
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.kernels import comparison
from rpx_xr.protocol import MetricSpec
from rpx_xr.sensitivity import sampling
from rpx_xr.sensitivity.cube_model import OtherProtocols, ScoreModel
from rpx_xr.sensitivity.model import as_dict
from rpx_xr.sensitivity.parameters import as_numbers
from rpx_xr.sensitivity.scored_runs import ScoredRuns

Windows = dict[str, tuple[float, float]]


class Leaderboard:
    """The models that `compare` ranks, on the scenes that they share. Arrays are by run."""

    def __init__(self, runs: ScoredRuns, min_coverage: float, seed: int) -> None:
        self.runs = self.shared = runs
        self.compared, self.notes = runs.reasons == "", np.full(runs.labels.shape, "", dtype=object)
        if "model" in runs.labels.dims:
            self._narrow(min_coverage, seed)
        self.rank = self.ranks(self.shared.score())[0]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """Of (sample, ...) scores on the shared scenes; NaN for a model that is left out."""
        scores = np.where(self.compared, scores, np.nan)
        dims = self.runs.labels.dims
        ranks: Any = 1.0
        if "model" in dims:
            ranks = np.apply_along_axis(comparison.rank, 1 + dims.index("model"), scores)
        return np.where(np.isnan(scores), np.nan, ranks)

    def stability(self, spread: float, n_samples: int, seed: int) -> dict[str, np.ndarray]:
        """How the ranks and the scores fare under other protocols."""
        stream = sampling.Stream.open(
            OtherProtocols(ScoreModel(self.runs), spread), seed, n_samples
        )
        shared = (
            None if self.shared is self.runs else OtherProtocols(ScoreModel(self.shared), spread)
        )
        tallies = sampling.sweep(stream, partial(self._tally, shared), self.rank.size, "Ranking")
        kept, lowest, highest = zip(*tallies, strict=True)
        own = [self.runs.score()[0], self.rank]
        (score_low, rank_low), (score_high, rank_high) = (
            np.min([own, *lowest], axis=0),
            np.max([own, *highest], axis=0),
        )
        return {
            "keeps_rank": np.where(np.isnan(self.rank), np.nan, sum(kept) / n_samples),
            "rank_low": rank_low,
            "rank_high": rank_high,
            "score_low": score_low,
            "score_high": score_high,
        }

    def _tally(
        self, shared: OtherProtocols | None, stream: sampling.Stream, batch_size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How often each run keeps its rank, and the lowest and highest of its (score, rank)."""
        kept, lowest, highest = np.zeros(self.rank.shape), np.array(np.inf), np.array(-np.inf)
        for (values,) in stream.batches(batch_size):
            scores = stream.model.function(**values)
            ranks = self.ranks(scores if shared is None else shared.function(**values))
            kept += (ranks == self.rank).sum(axis=0)
            lowest = np.minimum(lowest, np.min([scores, ranks], axis=1))
            highest = np.maximum(highest, np.max([scores, ranks], axis=1))
        return kept, lowest, highest

    def _narrow(self, min_coverage: float, seed: int) -> None:
        cube, labels = self.runs.cube, self.runs.labels
        board = compare(
            cube,
            statistic=self.runs.statistic,
            n_resamples=MIN_RESAMPLES,
            min_coverage=min_coverage,
            rng=seed,
        )
        compared, n_eff, n_shared, notes = (
            board[name].variable.set_dims(labels.sizes).values
            for name in ("compared", "n_eff", "n_shared", "notes")
        )
        self.notes = np.where(self.compared & ~compared, notes, self.notes)
        self.compared = compared
        narrowed = compared & (n_shared < n_eff)
        self.notes[narrowed] = [
            f"Ranked on the {count(n, 'scene')} that the ranked models share."
            for n in n_shared[narrowed]
        ]
        if narrowed.any():
            ranked = board["compared"].variable
            lacking = (cube.variable.isnull() & ranked).any("model")
            self.shared = ScoredRuns(cube.where(~(lacking & ranked)), self.runs.statistic)


def checked_windows(runs: ScoredRuns, windows: Mapping[str, Any] | None) -> Windows:
    metrics = dict.fromkeys(str(name) for part in runs.parts for name in part.metric.labels)
    checked = {}
    for metric, window in as_dict("windows", windows).items():
        if metric not in metrics:
            raise RpxError(
                f"windows: the cube has no metric {metric!r}, only {listing(metrics)}."
                + nearest(metric, metrics)
            )
        pair = (window.best, window.worst) if isinstance(window, MetricSpec) else window
        ends = as_numbers(pair, f"The window of {metric!r}")
        if ends.shape != (2,) or ends[0] == ends[1]:
            raise RpxError(
                f"The window of {metric!r} must be two different numbers (best, worst), not {pair}."
            )
        for part in runs.parts:
            own = (part.windows.best - part.windows.worst)[part.metric.labels.astype(str) == metric]
            if (np.sign(own) == np.sign(ends[1] - ends[0])).any():
                raise RpxError(
                    f"The window {pair} reverses the direction of {metric!r}. Give best first."
                )
        checked[metric] = (float(ends[0]), float(ends[1]))
    return checked


def with_windows(runs: ScoredRuns, windows: Windows) -> ScoredRuns:
    """The same runs with these windows in every task, as if read with them as `bounds`."""
    cube, by_task = runs.cube, runs.view.parts
    tables = np.full((4, by_task.size, cube.sizes["metric"]), np.nan)
    for task, part in enumerate(runs.parts):
        own = part.windows
        for k, place in enumerate(part.metric.positions):
            best, worst = windows.get(str(part.metric.labels[k]), (own.best[k], own.worst[k]))
            theoretical = part.theoretical[k] and best == own.best[k]
            tables[:, task, place] = best, worst, own.weight[k], theoretical
    coords = {
        name: ((*by_task.dims, "metric"), table.reshape(*by_task.shape, -1))
        for name, table in zip(("best", "worst", "weight", "theoretical"), tables, strict=True)
    }
    return ScoredRuns(cube.assign_coords(coords), runs.statistic)
