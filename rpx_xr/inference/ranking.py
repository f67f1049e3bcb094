"""Which of M models beats which, by the sign-flip test over all their pairs. Higher is better.

Every (M, M) array is about the claim that the row's model is better than the column's. The flips'
largest statistic adjusts for all pairs at once (Westfall and Young, 1993), and the ranges of ranks
follow from the pairs that differ (Mogstad, Romano, Shaikh and Wilhelm, 2024).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.inference.entrants import Entrants
from rpx_xr.inference.gap_tests import GapTest, agreeing, bounded_reach
from rpx_xr.inference.gaps import Gaps
from rpx_xr.inference.minima import Minima
from rpx_xr.inference.student import limit
from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.kernels.flips import Differences, Flips, Maxima, squared_statistic, too_few_units
from rpx_xr.kernels.pairs import CountWins, PairFlips, Split, Tally, between

# A pair's limits allow for at least the scatter that this many units give the median pair. On
# samples of 21 GIFT-Eval scenes, that takes the joint coverage from 40% to 70%.
UNSEEN_UNITS = 4


class Findings(NamedTuple):
    p_adjusted: np.ndarray  # (M, M), like the next; with a reference, only its pairs count
    low: np.ndarray  # the lower limit of row − column; the upper one is −low.T
    ranks: dict[str, np.ndarray]  # (M,) each: the ends of the ranges, and who is unbeaten


class _Family(NamedTuple):
    """The pairs that a p-value is adjusted for."""

    n_pairs: int
    flips_p: np.ndarray  # (M, M); 0 where there were no flips


@dataclass(frozen=True)
class Ranking:
    """The gaps between all models, before the flips.

    One model's minimum is above another's if each phase that could be its worst is. Its lowest
    phase, the *lead*, must show that at the level of the whole family of pairs. The other phases
    need no adjustment, since the claim fails if any one of them does.
    """

    minima: Minima
    lowest: Split  # each model's lowest phase, on the units that have weight
    weights: np.ndarray  # (U,)
    pairs: Differences  # of `lowest`
    leads: list[Gaps]
    others_p: np.ndarray  # (M, M) the largest p-value of the row's other phases
    others_low: np.ndarray  # and their lowest limit
    level: float

    @classmethod
    def of(cls, entrants: Entrants, level: float) -> Self:
        minima = Minima(entrants)
        leads = [gaps for batch in minima.gaps(minima.is_worst) for gaps in batch]
        shape = (len(minima.models),) * 2
        others_p, others_low = np.zeros(shape), np.full(shape, np.inf)
        for batch in minima.gaps(minima.could_be_worst & ~minima.is_worst):
            tests = [GapTest.of(gaps, level, 2) for gaps in batch]
            p = np.min([test.adjusted(2) for test in tests], axis=0)
            low = np.max([test.low(level / 2, 1) for test in tests], axis=0)
            np.maximum.at(others_p, _rows(batch[0]), p)
            np.minimum.at(others_low, _rows(batch[0]), low)
        weights = minima.weights[minima.worst].mean(axis=0)
        lowest = minima.lowest
        if not (used := weights > 0).all():
            lowest, weights = Split(lowest.total, lowest.residuals[:, used]), weights[used]
        pairs = leads[0].sums if len(leads) == 1 else between(lowest, lowest, weights)
        return cls(minima, lowest, weights, pairs, leads, others_p, others_low, level)

    @property
    def n_models(self) -> int:
        return len(self.minima.models)

    @property
    def n_units(self) -> int:
        return len(self.weights)

    @property
    def takes_flips(self) -> bool:
        return self.n_models > 1 and not too_few_units(self.n_units, self.level)

    @property
    def seed_errors(self) -> np.ndarray:
        """(M,) √X: the standard deviation that another training adds to each model's score."""
        pooled, minima = self.minima.entrants.pooled_seeds, self.minima
        if pooled is None:
            return np.zeros(self.n_models)
        return np.sqrt(pooled.added[minima.worst, minima.models])

    def _by_row(self, of_leads: list[np.ndarray], best: np.ufunc, start: float) -> np.ndarray:
        """(M, M) the best of the values of each row's gaps."""
        found = np.full((self.n_models,) * 2, start)
        for gaps, values in zip(self.leads, of_leads, strict=True):
            rows = _rows(gaps)
            found[rows] = best(found[rows], values)
        return found

    @property
    def _score(self) -> np.ndarray:
        """(M, M) the normal score of whichever of the two models leads."""
        score = self._by_row([gaps.score for gaps in self.leads], np.maximum, 0.0)
        return np.maximum(score, score.T)

    def pair_flips(
        self, flips: Flips, reference: int | None, count_wins: CountWins | None
    ) -> PairFlips:
        observed = np.sqrt(squared_statistic(self._score, self.n_units))
        return PairFlips(
            flips, self.lowest, self.weights, self.pairs, observed, reference, count_wins
        )

    def findings(self, tally: Tally | None, reference: int | None, bounded: bool) -> Findings:
        """The tests, limits and ranks, from all the flips, or from none unless it `takes_flips`.

        `bounded` says that the scores have a range, so no diverged model blows up their spread.
        """
        all_pairs, reported, of_one_model, critical = self._families(tally, reference)
        tests = [
            GapTest.of(
                gaps,
                self.level,
                2 * all_pairs.n_pairs,
                all_pairs.flips_p[_rows(gaps)],
                flipped=tally is not None,
            )
            for gaps in self.leads
        ]
        ahead = self.pairs.total > 0
        p_adjusted = self._p_values(tests, reported)
        differs = p_adjusted <= self.level

        jointly = differs if reference is None else self._p_values(tests, all_pairs) <= self.level
        singly = self._p_values(tests, of_one_model) <= self.level
        if reference is not None:
            # The reference's pairs count in every model's own range as their p-values say.
            singly[:, reference] = differs[:, reference]
        ranks = _rank_range("rank", jointly, ahead) | _rank_range("own_rank", singly, ahead)
        # The best model is left out of this set only if its own pairs err.
        ranks["unbeaten"] = ranks["own_rank_low"] == 1

        lows = [test.low(self.level / 2, reported.n_pairs, critical) for test in tests]
        low = np.minimum(self._by_row(lows, np.maximum, -np.inf), self.others_low)
        low = np.minimum(low, self.pairs.total)
        if bounded and self.n_units >= FEW_UNITS and all_pairs.n_pairs > 1:
            low = np.minimum(low, self._with_unseen_units(tests[0], reported.n_pairs, critical))
        low[self._by_signs(tests) & ~differs] = -np.inf
        low = agreeing(low, self.pairs.total, ahead & differs)
        np.fill_diagonal(low, 0)
        return Findings(p_adjusted, low, ranks)

    def _families(
        self, tally: Tally | None, reference: int | None
    ) -> tuple[_Family, _Family, _Family, float]:
        """All pairs, the reported ones and each model's own; and the flips' critical score."""
        n_others = max(self.n_models - 1, 1)
        n_pairs = n_others * (n_others + 1) // 2
        sizes = n_pairs, n_pairs if reference is None else n_others, n_others
        flips_p, critical = [np.zeros((self.n_models,) * 2)] * 3, 0.0
        if tally is not None:
            of_all, of_reported, of_residuals = map(Maxima, tally.maxima)
            score = self._score
            of_one_model = (1 + tally.hits) / (1 + tally.n_flips)
            flips_p = [of_all.p_value(score), of_reported.p_value(score), of_one_model]
            # Limits must hold for gaps other than 0 too, whose parts are more like the residuals.
            critical = max(of_reported.critical(self.level), of_residuals.critical(self.level))
        all_pairs, reported, one_model = map(_Family, sizes, flips_p)
        return all_pairs, reported, one_model, critical

    def _p_values(self, tests: list[GapTest], family: _Family) -> np.ndarray:
        """(M, M) two-sided, for whichever of the two models is ahead. A row is one model's view."""

        def for_the_row(flips_p: np.ndarray) -> np.ndarray:
            each = [test.adjusted(2 * family.n_pairs, flips_p[_rows(test.gaps)]) for test in tests]
            return np.maximum(self._by_row(each, np.minimum, 1.0), self.others_p)

        ahead = self.pairs.total > 0
        p = np.where(ahead, for_the_row(family.flips_p), for_the_row(family.flips_p.T).T)
        sign_test = family.n_pairs * 2.0 ** (1 - self.n_units) * self._by_signs(tests)
        return np.where(ahead | ahead.T, np.maximum(p, sign_test), 1).clip(max=1)

    def _by_signs(self, tests: list[GapTest]) -> np.ndarray:
        """(M, M) the pairs in which t stands in, and has no spread to judge the gap by.

        Those get the sign test, unless they are rates, whose cells give them a spread.
        """
        minima, entrants = self.minima, self.minima.entrants
        is_rate = entrants.pile[minima.worst, minima.models] > 0
        applies = tests[0].by_t.any() and entrants.has_scenes
        return self.pairs.is_steady() & ~(is_rate[:, None] | is_rate) & applies

    def _with_unseen_units(self, test: GapTest, n_pairs: int, critical: float) -> np.ndarray:
        """(M, M) lower limits that borrow their scatter from the other pairs.

        Two models that are close in a small sample often differ widely in a scene that it lacks,
        and the other pairs show by how much. Twins, and gaps that never vary, are left as they are.
        """
        scatter, level = self.pairs.scatter, self.level / 2
        median = np.median(scatter[np.triu_indices_from(scatter, 1)])
        borrowed = np.sign(scatter) * median * UNSEEN_UNITS / self.n_units
        sums = self.pairs._replace(scatter=borrowed, lean=np.zeros(()))
        score = test.critical(level, n_pairs, critical)
        reach = bounded_reach(sums, score, level / n_pairs, self.minima.entrants.freedom)
        return limit(sums.total, sums.standard_error, -reach)


def _rows(gaps: Gaps) -> np.ndarray:
    """The model of each row of `Minima.gaps`."""
    return gaps.first[1][:, 0]


def _rank_range(name: str, differs: np.ndarray, ahead: np.ndarray) -> dict[str, np.ndarray]:
    """From 1 + the models that are surely better, to M − those that are surely worse."""
    return {
        f"{name}_low": 1 + (differs & ahead.T).sum(axis=1),
        f"{name}_high": len(ahead) - (differs & ahead).sum(axis=1),
    }
