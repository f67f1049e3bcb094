"""The p-values and limits of gaps, which `compare` and `check` share.

A gap's p-value among K is made in three steps:

1. The sign flips judge it, or Bonferroni's paired t where they cannot.
2. If that shows nothing, `capping` has a second try, in case a diverged scene hides the gap.
3. Where there are seeds, a t test that allows for them must agree.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rpx_xr.inference import capping, rates
from rpx_xr.inference.diverged_seeds import without_divergence
from rpx_xr.inference.gaps import Gaps, masked
from rpx_xr.inference.seeds import pair_variance, skew_price
from rpx_xr.inference.student import TTest, limit, t_quantile
from rpx_xr.kernels.draws import FEW_UNITS
from rpx_xr.kernels.flips import BLOCK, ROUNDING, Differences, t_critical


@dataclass(frozen=True, eq=False)
class GapTest:
    """What each of the three steps found, for each gap by itself."""

    gaps: Gaps
    by_t: np.ndarray  # the gaps in which Student's t has a say
    second_try: TTest | None = None
    seeds: TTest | None = None

    @classmethod
    def plain(cls, gaps: Gaps, flipped: ArrayLike = False) -> "GapTest":
        """Without second tries. The mask `flipped` has the gaps that the sign flips judge."""
        # Flips of a jackknife's parts find too much among many runs, so there t must agree.
        by_t = np.logical_not(flipped) | (gaps.entrants.freedom < np.inf)
        return cls(gaps, by_t, seeds=_seeds_test(gaps))

    @classmethod
    def of(
        cls,
        gaps: Gaps,
        level: float,
        n_tests: ArrayLike,
        flips_p: ArrayLike = 0.0,
        flipped: ArrayLike = False,
    ) -> "GapTest":
        """With second tries for the gaps that need them, as one of `n_tests` at this level."""
        test, is_ahead = cls.plain(gaps, flipped), gaps.excess.total > 0
        unshown = is_ahead & (test.over_scenes(n_tests, flips_p) > level) & (gaps.sums.n_units > 1)
        # A jackknife's parts are no unit's own, so they cannot be capped.
        if unshown.any() and gaps.entrants.freedom == np.inf:
            test = replace(test, second_try=_second_try(gaps, unshown, test.by_t))
        if test.seeds is not None:
            shown = is_ahead & (test.over_scenes(n_tests, flips_p) <= level)
            if (hidden := shown & (test.adjusted(n_tests, flips_p) > level)).any():
                test = replace(test, seeds=without_divergence(gaps, test.seeds, hidden))
        return test

    @cached_property
    def _student_p(self) -> np.ndarray:
        """0 where the flips or the seeds decide alone."""
        gaps, entrants = self.gaps, self.gaps.entrants
        if not entrants.has_scenes or not self.by_t.any():
            return np.full(gaps.score.shape, float(self.by_t.any() and self.seeds is None))
        return np.where(self.by_t, gaps.student_p, 0.0)

    @cached_property
    def _second_p(self) -> np.ndarray | float:
        return np.inf if self.second_try is None else self.gaps.n_choices * self.second_try.p

    @cached_property
    def _seeds_p(self) -> np.ndarray | float:
        return 0.0 if self.seeds is None else self.gaps.n_choices * self.seeds.p

    def over_scenes(self, n_tests: ArrayLike, flips_p: ArrayLike = 0.0) -> np.ndarray:
        """The adjusted p-value after the first two steps. `flips_p` is adjusted already."""
        p = np.maximum(flips_p, np.multiply(n_tests, self._student_p))
        return np.minimum(p, np.multiply(n_tests, self._second_p))

    def adjusted(self, n_tests: ArrayLike, flips_p: ArrayLike = 0.0) -> np.ndarray:
        """The p-value among so many one-sided tests."""
        by_seeds = np.multiply(n_tests, self._seeds_p)
        return np.maximum(self.over_scenes(n_tests, flips_p), by_seeds).clip(max=1)

    def low(self, level: float, n_tests: ArrayLike, critical: ArrayLike = 0.0) -> np.ndarray:
        """The gap's lower limit. `critical` is the normal score that the flips ask for.

        `level` is one-sided, and all `n_tests` limits hold at once. Where p is very near the level,
        only `agreeing` makes sure that the limit is on the same side.
        """
        gaps = self.gaps
        each_level = np.divide(level, np.multiply(n_tests, gaps.n_choices))
        low = np.full(gaps.score.shape, np.inf)
        if gaps.entrants.has_scenes:
            low = self._low_over_scenes(level, n_tests, critical)
        if self.second_try is not None and np.any(
            shown := self._second_p <= each_level * gaps.n_choices
        ):
            capped = self.second_try._replace(freedom=np.where(shown, self.second_try.freedom, 0))
            low = np.maximum(low, gaps.margin + capped.low(each_level))
        if self.seeds is not None:
            low = np.minimum(low, gaps.margin + self.seeds.low(each_level))
        return np.where(low < np.inf, low, -np.inf)

    def critical(self, level: float, n_tests: ArrayLike, by_flips: ArrayLike) -> np.ndarray:
        """The normal score that a gap must pass: the flips', and Bonferroni's where t has a say."""
        gaps, critical = self.gaps, by_flips
        if self.by_t.any():
            by_t = t_critical(np.divide(level, n_tests), gaps.sums.n_units, gaps.entrants.freedom)
            critical = np.maximum(critical, np.where(self.by_t, by_t, 0))
        return np.sqrt(np.square(critical) + 2 * np.log(gaps.n_choices))

    def _low_over_scenes(self, level: float, n_tests: ArrayLike, by_flips: ArrayLike) -> np.ndarray:
        gaps, sums = self.gaps, self.gaps.sums
        each_level = np.divide(level, np.multiply(n_tests, gaps.n_choices))
        critical = self.critical(level, n_tests, by_flips)
        reach = bounded_reach(sums, critical, each_level, gaps.entrants.freedom)
        # A rate has Tango's limit in place of the allowance for skew.
        reach *= 1 + (1 - gaps.pile) * _skew_stretch(sums, reach)
        low = limit(sums.total, sums.standard_error, -reach)
        if self.by_t.any():
            by_chance = TTest(sums.total, gaps.least_error, gaps.unit_freedom).low(each_level)
            low = np.where(self.by_t, np.minimum(low, by_chance), low)
        # Flips of sparse differences can give a critical value below that of one test alone.
        z = np.maximum(critical, -special.ndtri(np.divide(level, gaps.n_choices)))
        return np.where(sums.n_units > 1, np.fmin(low, _tango_limit(gaps, z)), -np.inf)


def _second_try(gaps: Gaps, unshown: np.ndarray, by_t: np.ndarray) -> TTest:
    excess, least_error = gaps.excess, gaps.least_error
    # Capping changes nothing unless some part is above Σd²/Σd. A part of 1e24 is above it by less
    # than rounding can show.
    lopsided = unshown & (gaps.largest * excess.total > (1 - ROUNDING) * excess.squares)
    places = gaps.places(lopsided)
    n_units, least, no_flips = (
        masked(each, lopsided) for each in (excess.n_units, least_error, by_t)
    )
    fields = np.empty((len(TTest._fields), len(least)))
    step = 1 + BLOCK // gaps.entrants.values.shape[-1]
    for some in (slice(start, start + step) for start in range(0, len(least), step)):
        *sides, margin = (each[some] for each in places)
        parts = gaps.entrants.gap_parts((sides[0], sides[1]), (sides[2], sides[3]), margin)
        fields[:, some] = capping.robust_test(parts, n_units[some], least[some], no_flips[some])
    capped = TTest.scattered(fields, lopsided)

    # The t of very unequal parts is small even if every unit has the same gap. So where t stands
    # in, the residuals have a try too, on Kish's effective number of units. Coarse scores whose
    # units agree as well as independent cells would keep all their degrees of freedom.
    error, effective = excess.standard_error, 1 / excess.concentration
    is_unequal = unshown & by_t & (effective < excess.n_units * (1 - ROUNDING))
    if not is_unequal.any():
        return capped
    freedom = np.where(least_error > error, excess.n_units, effective) - 1
    value = np.where(is_unequal, excess.total, np.nan)
    by_residuals = TTest(value, np.maximum(error, least_error), freedom, capping.CAPPED_PRICE)
    return TTest.best([capped, by_residuals])


def _seeds_test(gaps: Gaps) -> TTest | None:
    """Student's t on the variance over units and seeds together."""
    if (pooled := gaps.entrants.pooled_seeds) is None:
        return None
    first, second = pooled.select(gaps.first), pooled.select(gaps.second)
    over_units = gaps.sums.standard_error**2
    variance, freedom = pair_variance(first, second, over_units, gaps.unit_freedom)
    error = np.sqrt(variance)
    # If every run's seeds are identical there is no pool, and so no degree of freedom from it.
    otherwise = gaps.unit_freedom
    if not gaps.entrants.has_scenes:
        error, otherwise = np.maximum(error, gaps.least_error), 2 * (gaps.n_cells - 1)
    freedom = np.where(freedom > 0, freedom, otherwise)
    return TTest(gaps.excess.total, error, freedom, skew_price(first, second))


def bounded_reach(
    sums: Differences, critical: ArrayLike, level: ArrayLike, most_freedom: float
) -> np.ndarray:
    """`Differences.reach`, which very unequal weights leave infinite.

    So it is cut at Student's t on the effective number of units, at half of one test's `level`.
    """
    effective = np.minimum(1 / sums.concentration - 1, most_freedom)
    return np.fmin(sums.reach(critical), -t_quantile(effective, np.divide(level, 2)))


def _skew_stretch(sums: Differences, t: np.ndarray) -> np.ndarray:
    """From 0 to 1: the share by which a lower limit at `t` standard errors belongs further out.

    A sample understates a long lower tail. Johnson's (1978) term for a skewness γ of the mean is
    γ(2t² + 1)/6 standard errors. Here γ is reduced by its own standard error, √6/n, so that normal
    data keep their t interval, and the term is capped at the limit's own distance.
    """
    skewness = -sums.cubes / sums.scatter**1.5 - np.sqrt(6) * sums.concentration
    applies = (skewness > 0) & (sums.n_units >= FEW_UNITS)
    return np.where(applies, np.fmin(skewness * (2 * t + 1 / t) / 6, 1), 0)


def _tango_limit(gaps: Gaps, z: np.ndarray) -> np.ndarray:
    """The lower limit that allows for disagreements which the sample lacks; NaN where none is due.

    Between rates, one would span the range. Between other scores on a grid, it would be a step.
    """
    entrants, sums = gaps.entrants, gaps.sums
    step = gaps.smaller(entrants.step)
    as_a_rate = gaps.larger(entrants.span), gaps.larger(entrants.unseen)
    on_a_grid = step, np.where((step > 0) & (gaps.pile < 1), 1 / gaps.n_cells, 0.0)
    low = np.full(sums.total.shape, np.nan)
    for span, unseen in (as_a_rate, on_a_grid):
        if unseen.any():
            reach = rates.tango_reach(-sums.total / span, sums.scatter / span**2, unseen, z)
            low = np.fmin(low, np.where(unseen > 0, sums.total - span * reach, np.nan))
    return low


def agreeing(low: np.ndarray, total: np.ndarray, significant: np.ndarray) -> np.ndarray:
    """A lower limit moved so that it is above 0 exactly where the test says so."""
    above = np.where(low > 0, low, ROUNDING * total)
    return np.where(significant, above, np.minimum(low, -ROUNDING * total.clip(0)))
