"""The variables of `compare`, from a board's contest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rpx_xr.analysis.chunks import free_workers, map_on_workers, n_pieces, slices
from rpx_xr.analysis.contests import Contest
from rpx_xr.analysis.lineup import among
from rpx_xr.analysis.outputs import N_SEEDS, NOTES, Output
from rpx_xr.analysis.resampling import MAX_RESAMPLES, MIN_RESAMPLES, Resampling
from rpx_xr.cube.task_data import TaskData
from rpx_xr.inference.ranking import Ranking
from rpx_xr.kernels.draws import draw_normals
from rpx_xr.kernels.flips import Flips
from rpx_xr.kernels.pairs import PairFlips, Tally
from rpx_xr.kernels.ranks import count_wins, rank
from rpx_xr.notes import Notes
from rpx_xr.statistics import Statistic

# Flipping one pair once costs about as much as resampling this many values.
PAIR_WORK = 10
# Resampled values are held this many at a time, which is 16 MB.
MOST_RESAMPLED = 2**21

PAIR = ("other",)
OUTPUTS = {
    "estimate": Output("the statistic on the shared cells"),
    "rank_estimate": Output("rank, where 1 is best"),
    "rank_low": Output("best rank, in ranges that hold for all models at once"),
    "rank_high": Output("worst rank, in ranges that hold for all models at once"),
    "own_rank_low": Output("best rank, in a range that holds for this model alone"),
    "own_rank_high": Output("worst rank, in a range that holds for this model alone"),
    "unbeaten": Output("whether its own pairs show no model to be better", fill=False),
    "p_best": Output("share of resamples won"),
    "mean_rank": Output("rank in a cell, averaged over the shared cells"),
    "difference": Output("model minus other", PAIR),
    "ci_low": Output("lower simultaneous limit of the difference", PAIR),
    "ci_high": Output("upper simultaneous limit of the difference", PAIR),
    "p_adjusted": Output("p-value of the difference, adjusted for all of them", PAIR),
    "compared": Output("whether the model is in the comparison", fill=False),
    "n_eff": Output("scenes that the model has for the statistic", fill=0),
    "n_scenes": Output("scenes with a cell of any model that is compared", fill=0, per_board=True),
    "n_shared": Output("scenes that every compared model has", fill=0, per_board=True),
    "n_cells": Output("cells that every compared model has", fill=0, per_board=True),
    "n_units": Output("units among them: clusters, else scenes", fill=0, per_board=True),
    "n_flips": Output("flips of signs; 0 where Student's t stood in", fill=0, per_board=True),
    "n_success": Output("resamples that gave every model a value", fill=0, per_board=True),
    "ranked_by": Output("the statistic", fill="", per_board=True),
    "higher_is_better": Output("the statistic's direction", fill=True, per_board=True),
    "is_ratio": Output("whether differences are of logarithms", fill=False, per_board=True),
    **N_SEEDS,
    **NOTES,
}


@dataclass(frozen=True)
class Comparison:
    """Judges a contest. Its variables are for all the board's models."""

    reference: Any
    others: dict[Any, int]  # each model's place along `other`
    plan: Resampling
    level: float

    def __call__(self, contest: Contest, notes: Notes) -> dict[str, Any]:
        statistic, scale, chosen, models, estimate, entrants, unit, *_ = contest
        ranking = Ranking.of(entrants, self.level)
        reference = models.index(self.reference) if self.reference in models else None
        tally, wins = self._drawn(contest, ranking, reference)
        is_bounded = np.isfinite(scale.high - scale.low) or entrants.pile.any()
        findings = ranking.findings(tally, reference, bounded=bool(is_bounded))
        of_models = findings.ranks | {
            "estimate": scale.reported(estimate),
            "rank_estimate": rank(scale.direction * estimate),
            "compared": np.ones(len(models), dtype=bool),
        }
        found = {"n_units": ranking.n_units, "n_flips": tally.n_flips if tally else 0}
        pairs = {"difference": np.where(ranking.pairs.total == 0, 0, estimate[:, None] - estimate)}
        pooled = entrants.pooled_seeds
        seeds_stand_in = pooled is not None and not entrants.has_scenes
        if ranking.n_units > 1 or seeds_stand_in:
            widest_gap = min(scale.high - scale.low, unit * entrants.widest_gap.max())
            low = unit * (findings.low if scale.direction > 0 else findings.low.T)
            low = low.clip(-widest_gap, widest_gap)
            pairs |= {"ci_low": low, "ci_high": 0 - low.T, "p_adjusted": findings.p_adjusted}
            found["n_success"] = n_success = round(wins.sum())
            n_draws = self.plan.n_resamples
            if n_success >= min(MIN_RESAMPLES, n_draws / 2):
                of_models["p_best"] = wins / n_success
            else:
                notes.add(chosen, "no_p_best", n_success=n_success, n_resamples=n_draws)
        columns = [place for place, model in enumerate(models) if model in self.others]
        others = [self.others[models[place]] for place in columns]
        for name, between in pairs.items():
            of_models[name] = np.full((len(models), len(self.others)), np.nan)
            of_models[name][:, others] = between[:, columns]

        twins = (ranking.pairs.squares == 0).sum(axis=1) > 1
        notes.add(among(chosen, twins, False), "same_scores", statistic=statistic.name)
        notes.add(chosen & (len(models) == 1), "only_model")
        notes.add(chosen & entrants.rests_on_one_unit & (not seeds_stand_in), "one_unit")
        notes.add(chosen & (not columns), "reference_left_out")
        if pooled is not None:
            notes.add(among(chosen, pooled.n_seeds[0] == 1, False), "borrowed_seeds")
        return found | {
            name: among(chosen, values, OUTPUTS[name].fill) for name, values in of_models.items()
        }

    def _drawn(
        self, contest: Contest, ranking: Ranking, reference: int | None
    ) -> tuple[Tally | None, np.ndarray]:
        """The flips' tally and each model's wins in resamples, from all workers."""
        n_models, n_draws, data = len(contest.models), self.plan.n_resamples, contest.data
        n_flips = max(n_draws, min(math.ceil(1 / self.level), MAX_RESAMPLES))
        flips = Flips(self.plan.seed, ranking.n_units, n_flips, two_sided=True)
        n_flips = len(flips) if ranking.takes_flips else 0
        winners = _Winners(self.plan.seed, list(map(str, contest.models)), ranking.seed_errors)
        resampled = wins_in_flips = None
        if data is None:
            # Tasks of one size share their resamples, so a group's wins come from its own flips.
            flips = flips if ranking.takes_flips else replace(flips, always_random=True)
            wins_in_flips = winners
            n_flips, n_draws, resampling = len(flips) if n_models > 1 else 0, 0, 0
        else:
            winners = replace(winners, seed_errors=winners.seed_errors * contest.unit)
            resampled = partial(_resampled_wins, self.plan, contest.statistic, data, winners)
            resampling = n_draws * data.cells.size
        pair_flips = ranking.pair_flips(flips, reference, wins_in_flips) if n_flips else None

        work = resampling + n_flips * n_models * (ranking.n_units + PAIR_WORK * n_models)
        n_shares = min(n_pieces(work), self.plan.n_resamples)
        shares = [
            [range(at * n // n_shares, (at + 1) * n // n_shares) for n in (n_flips, n_draws)]
            for at in range(n_shares)
        ]
        tallies: list[Tally] = []
        wins = np.zeros(n_models) if n_flips or n_draws else np.array([self.plan.n_resamples])
        # Only a few shares' results are held at a time.
        for some in slices(n_shares, 8 * free_workers()):
            draw = partial(_draw, pair_flips, resampled)
            for tally, won in map_on_workers(draw, shares[some], "Comparing"):
                wins = wins + won
                tallies = [Tally.join([*tallies, tally])] if tally else tallies
        return (tallies[0] if ranking.takes_flips else None), wins


@dataclass(frozen=True)
class _Winners:
    """Counts each model's wins in resampled scores, to which another training adds its luck."""

    seed: int
    models: list[str]
    seed_errors: np.ndarray

    def __call__(self, scores: np.ndarray, draws: range) -> np.ndarray:
        if self.seed_errors.any():
            luck = [
                draw_normals(self.seed, model, draws.start, draws.stop) for model in self.models
            ]
            scores = scores + self.seed_errors[:, None] * luck
        return count_wins(scores)


def _resampled_wins(
    plan: Resampling, statistic: Statistic, data: TaskData, winners: _Winners, draws: range
) -> np.ndarray:
    direction, wins = statistic.scale(data.layout).direction, np.zeros(len(data))
    for some in slices(len(draws), MOST_RESAMPLED // len(data)):
        wins += winners(direction * plan.values(data, [statistic], draws[some])[:, 0], draws[some])
    return wins


def _draw(
    pair_flips: PairFlips | None,
    resampled: Callable[[range], np.ndarray] | None,
    share: list[range],
) -> tuple[Tally | None, np.ndarray | float]:
    """One worker's share of the flips and of the resamples."""
    which_flips, draws = share
    tally = pair_flips.tally(which_flips) if pair_flips and which_flips else None
    return tally, (tally.wins if tally else 0.0) + (resampled(draws) if resampled else 0.0)
