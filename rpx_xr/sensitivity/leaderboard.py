"""A cube's ranks, and how they hold under other protocols."""

from typing import NamedTuple

import numpy as np

from rpx_xr.analysis.lineup import line_up
from rpx_xr.kernels.ranks import rank
from rpx_xr.notes import Notes
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.protocols import OtherProtocols
from rpx_xr.sensitivity.scored_runs import ScoredRuns, TaskRuns, copy_notes, scorers_of
from rpx_xr.sensitivity.scorers import Scorer
from rpx_xr.statistics import Statistic


class Standings(NamedTuple):
    """What a batch of protocols did to each run."""

    lowest: np.ndarray  # (2, run) of its score and of its rank, like the next
    highest: np.ndarray
    n_kept: np.ndarray  # (run,) the protocols under which its rank is the same
    n_protocols: int


class _RankedRuns(NamedTuple):
    task: int
    runs: np.ndarray
    # Scorers on the cells that these runs share. There are none if they share all of their cells.
    on_shared: list[Scorer]


class Leaderboards:
    """In each task, the models that `compare` ranks, on the cells that they share."""

    def __init__(self, runs: ScoredRuns, min_coverage: float, notes: Notes) -> None:
        self.score = runs.estimate
        self.direction, self.rank = np.ones_like(self.score), np.full_like(self.score, np.nan)
        self.compared_score = self.rank.copy()  # on the shared cells
        self._ranked: list[_RankedRuns] = []
        for board in runs.boards:
            board_notes = Notes(len(board.runs))
            self._add(board, runs.statistic, min_coverage, board_notes)
            copy_notes(board_notes, notes, board.runs)

    def _add(
        self, board: TaskRuns, statistic: Statistic, min_coverage: float, notes: Notes
    ) -> None:
        available = ~np.isnan(self.score[board.runs])
        self.direction[board.runs] = direction = statistic.scale(board.data.layout).direction
        if np.isnan(direction):
            notes.add(available, "no_direction", statistic="A rank", metric=statistic.metric)
        if np.isnan(direction) or not available.any():
            return

        # On a copy, so that what is derived from the cells is freed after this task.
        data = board.data.only(slice(None))
        chosen, entrants = line_up(statistic, data, available, min_coverage, None, notes)
        if entrants is None:
            return
        runs, cells = board.runs[chosen], statistic.cells(data)
        shared = cells[chosen].all(axis=0)
        loses_cells = chosen & (cells != shared).any(axis=(1, 2))
        notes.add(loses_cells, "ranked_on_shared", n=shared.any(axis=1).sum())

        self.compared_score[runs], on_shared = self.score[runs], []
        if loses_cells.any():
            on_shared = list(scorers_of(entrants.data, runs, statistic, Notes(len(self.score))))
        for scorer in on_shared:
            self.compared_score[scorer.runs] = scorer.estimate
        self.rank[runs] = rank(self.compared_score[runs] * direction)
        self._ranked.append(_RankedRuns(board.task, runs, on_shared))

    def standings(
        self, protocols: OtherProtocols, samples: Samples, scores: np.ndarray
    ) -> Standings:
        """From a batch of protocols and the (sample, run) scores under them."""
        ranked_scores, ranks = scores.copy(), np.full(scores.shape, np.nan)
        for task, runs, on_shared in self._ranked:
            for scorer in on_shared:
                settings = protocols.choices[task].settings(samples["levels"])
                ranked_scores[:, scorer.runs] = scorer.scores(settings)
            ranks[:, runs] = rank(ranked_scores[:, runs] * self.direction[runs])
        both = np.array([scores, ranks])
        n_kept = (ranks == self.rank).sum(axis=0)
        return Standings(both.min(axis=1), both.max(axis=1), n_kept, len(scores))

    def variables(self, batches: list[Standings]) -> dict[str, np.ndarray]:
        """By run. The extremes take in the cube's own protocol."""
        observed = np.array([self.score, self.rank])
        score_low, rank_low = np.min([observed, *(batch.lowest for batch in batches)], axis=0)
        score_high, rank_high = np.max([observed, *(batch.highest for batch in batches)], axis=0)
        n_kept = np.sum([batch.n_kept for batch in batches], axis=0)
        kept = n_kept / sum(batch.n_protocols for batch in batches)
        return {
            "score": self.score,
            "higher_is_better": ~(self.direction < 0),
            "compared_score": self.compared_score,
            "rank_estimate": self.rank,
            "keeps_rank": np.where(np.isnan(self.rank), np.nan, kept),
            "rank_low": rank_low,
            "rank_high": rank_high,
            "score_low": score_low,
            "score_high": score_high,
        }
