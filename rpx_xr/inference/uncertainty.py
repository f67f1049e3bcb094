"""One run's interval: Student's t on the jackknife's standard error, then rates, then seeds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rpx_xr.inference import rates
from rpx_xr.inference.rates import Padding
from rpx_xr.inference.seeds import SeedSpread
from rpx_xr.inference.student import limit, norm, satterthwaite, t_quantile
from rpx_xr.kernels.parts import Combination, Parts, Rate
from rpx_xr.kernels.sums import group_sums
from rpx_xr.kernels.trainings import Trainings

# Where a few units hold most cells, their variance is known far less well than their number says.
# So at most this multiple of Kish's effective number counts. With all the units, ten very unequal
# clusters cover 88%; with his number alone, the intervals are far too wide.
UNEVEN = 1.5


class Errors(NamedTuple):
    """(J, R) values, and each unit's error in them, whose squares add up to their variance."""

    value: np.ndarray
    by_unit: np.ndarray  # (J, R, U)
    standard_error: np.ndarray

    @classmethod
    def jackknife(
        cls, value: np.ndarray, parts: np.ndarray, shares: np.ndarray, stratum: np.ndarray | None
    ) -> Self:
        """Leaving unit u out moves a mean by its residual d_u − w_u·Σd over 1 − w_u.

        The variance is (n − 1)/n times the sum of those moves' squared deviations (Efron and
        Tibshirani, 1993, equation 11.5), taken within strata where there are any.
        """
        present = shares > 0
        in_stratum = group_sums(present, stratum)
        n_units = in_stratum.sum(axis=-1, keepdims=True)

        def of_each_unit(of_stratum: np.ndarray) -> np.ndarray:
            return of_stratum if stratum is None else of_stratum[..., stratum]

        moves = shares * -np.nan_to_num(value)[..., None]
        moves += parts
        moves *= np.where(shares < 1, 1 / (1 - shares), 0.0)
        moves -= of_each_unit(group_sums(moves, stratum) / np.maximum(in_stratum, 1))
        factor = np.sqrt(in_stratum / np.maximum(in_stratum - 1, 1)) * (n_units - 1)
        moves *= of_each_unit(factor / np.maximum(n_units, 1)) * present
        return cls(value, moves, norm(moves))

    def combined(self, combination: Combination, runs: Any = slice(None)) -> "Errors":
        by_unit = combination.sums(self.by_unit, runs)
        return Errors(combination.terms(self.value, runs).sum(axis=0), by_unit, norm(by_unit))


class SeedErrors(NamedTuple):
    """`SeedParts`, after the jackknife."""

    trainings: Trainings
    effects: Errors  # (J, T)
    scores: np.ndarray
    overlaps: np.ndarray

    @property
    def spread(self) -> SeedSpread:
        effects, _, errors = self.effects
        return SeedSpread.of(effects, errors, self.trainings, self.overlaps)

    def combined(self, combination: Combination) -> "SeedErrors":
        run = self.trainings.run
        scores = combination.terms(self.scores, run).sum(axis=0)
        return self._replace(effects=self.effects.combined(combination, run), scores=scores)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """How (J, R) estimates would vary with other scenes, and with other trainings."""

    errors: Errors
    freedom: np.ndarray
    size: np.ndarray  # n: the degrees of freedom, plus the strata
    n_cells: np.ndarray
    present: np.ndarray  # (J or 1, R or 1, U) the units with a cell
    bounds: tuple[np.ndarray, np.ndarray]  # the values that an estimate can take; NaN for any
    rate: Rate | None = None  # of means of cells; a sum of several has only its `padding`
    padding: Padding | None = None
    seeds: SeedErrors | None = None

    @classmethod
    def of(cls, parts: Parts) -> "Uncertainty":
        """In a table without scenes, a run's seeds are its units."""
        has_only_seeds = parts.seeds is not None and not parts.has_scenes
        return cls.over_units(parts.over_seeds() if has_only_seeds else parts)

    @classmethod
    def over_units(cls, parts: Parts) -> "Uncertainty":
        present = parts.shares > 0
        in_stratum = group_sums(present, parts.stratum)
        n_strata = np.count_nonzero(in_stratum, axis=-1)
        effective = np.maximum(UNEVEN / parts.concentration - 1, 1)
        freedom = np.minimum(in_stratum.sum(axis=-1) - n_strata, effective)
        errors = Errors.jackknife(parts.total, parts.values, parts.shares, parts.stratum)

        seeds = None
        if parts.seeds is not None:
            trainings, deviations, scores, overlaps = parts.seeds
            shares = parts.shares_of(trainings.run)
            effects = Errors.jackknife(deviations.sum(axis=-1), deviations, shares, parts.stratum)
            seeds = SeedErrors(trainings, effects, scores, overlaps)
        size, rate = freedom + n_strata, parts.rate
        padding = Padding.of(rate, parts.total, size) if rate and rate.of_units.any() else None
        low = high = np.full(freedom.shape, np.nan)
        if rate is not None:
            low = np.where(rate.is_change, rate.low - rate.high, rate.low)
            high = np.where(rate.is_change, rate.high - rate.low, rate.high)
        found = cls(
            errors, freedom, size, parts.n_cells, present, (low, high), rate, padding, seeds
        )
        return found.combined(parts.combination)

    @property
    def value(self) -> np.ndarray:
        return self.errors.value

    def combined(self, combination: Combination | None) -> "Uncertainty":
        """Of weighted sums of these estimates, such as the mean of several changes."""
        if combination is None:
            return self
        used = combination.weights != 0
        present = self.present
        if len(present) > 1:
            present = (present[combination.columns] & used[..., None]).any(axis=0)
        n_units = np.count_nonzero(present, axis=-1)
        n_strata = combination.largest(self.size - self.freedom)
        evenness = self.size / np.maximum(np.count_nonzero(self.present, axis=-1), 1)

        # Welch's degrees of freedom take the terms as independent, so the units cap them.
        errors = combination.terms(self.errors.standard_error)
        freedoms = np.where(used, self.freedom[combination.columns], np.inf)
        least = freedoms.min(axis=0)
        most = np.maximum(n_units * combination.largest(evenness) - n_strata, least)
        freedom = np.where(least > 0, np.fmin(satterthwaite(errors, freedoms), most), 0.0)
        ends = [combination.terms(bound) for bound in self.bounds]
        return replace(
            self,
            n_cells=combination.n_cells(self.n_cells),
            bounds=(np.minimum(*ends).sum(axis=0), np.maximum(*ends).sum(axis=0)),
            errors=self.errors.combined(combination),
            freedom=freedom,
            size=freedom + n_strata,
            present=present,
            rate=None,
            padding=self.padding and self.padding.combined(combination, errors),
            seeds=self.seeds and self.seeds.combined(combination),
        )

    def select(self, estimates: list[int]) -> "Uncertainty":
        """Some of the J estimates, as a group's task: without their `rate` or `present`."""
        if estimates == list(range(len(self.freedom))):
            return self
        seeds = self.seeds and self.seeds._replace(
            effects=Errors(*(values[estimates] for values in self.seeds.effects)),
            scores=self.seeds.scores[estimates],
        )
        return Uncertainty(
            Errors(*(values[estimates] for values in self.errors)),
            self.freedom[estimates],
            self.size[estimates],
            self.n_cells[estimates],
            self.present,
            (self.bounds[0][estimates], self.bounds[1][estimates]),
            padding=self.padding and Padding(*(values[estimates] for values in self.padding)),
            seeds=seeds,
        )

    @cached_property
    def seed_spread(self) -> SeedSpread | None:
        return None if self.seeds is None else self.seeds.spread

    @property
    def standard_error(self) -> np.ndarray:
        """Over scenes and seeds together; NaN where there is one unit."""
        added = 0.0 if self.seed_spread is None else self.seed_spread.added
        return np.where(self.freedom > 0, np.hypot(self.errors.standard_error, added), np.nan)

    def limits(self, tails: np.ndarray) -> np.ndarray:
        """(J, R, 2) at a lower and an upper tail share, which may differ from run to run."""
        low, high = (self._over_scenes(tails[..., end]) for end in (0, 1))
        limits = self.with_seeds(np.stack([low, high], axis=-1), tails)
        lowest, highest = self.bounds
        low = np.clip(limits[..., 0], np.nan_to_num(lowest, nan=-np.inf), self.value)
        high = np.clip(limits[..., 1], self.value, np.nan_to_num(highest, nan=np.inf))
        return np.stack([np.minimum(low, self.value), np.maximum(high, self.value)], axis=-1)

    def _over_scenes(self, tail: np.ndarray) -> np.ndarray:
        value, error, padding = self.value, self.errors.standard_error, self.padding
        plain = limit(value, error, t_quantile(self.freedom, tail))
        if padding is None:
            return plain
        quantile = t_quantile(self.freedom + 2 * padding.pile, tail)
        padded = limit(value + padding.shift, padding.error(error), quantile)
        found = np.where(tail < 0.5, np.minimum(plain, padded), np.maximum(plain, padded))
        if self.rate is None:
            return found
        score = rates.score_limit(value, error, self.size, self.freedom, self.rate, padding, tail)
        return np.where((padding.pile > 0) & ~self.rate.is_change, score, found)

    def with_seeds(self, limits: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Move (J, R, 2) limits of any method from a distance h to √(h² + t²X).

        t is on the seeds' own S − 1 degrees of freedom, as in Banerjee's (1961) interval for a sum
        of two variances, which holds whichever of them is the larger.
        """
        if (spread := self.seed_spread) is None:
            return limits
        quantile = t_quantile(np.maximum(spread.n_seeds - 1, 1)[..., None], tails)
        value, by_seeds = self.value[..., None], quantile * spread.added[..., None]
        widened = value + np.copysign(np.hypot(limits - value, by_seeds), tails - 0.5)
        return np.where(by_seeds == 0, limits, widened)

    def limits_of_worst(self, tails: np.ndarray, direction: float) -> np.ndarray:
        """(R, 2) of the worst of each run's estimates, which is the only one but for a minimum.

        The worse limit is the worst of theirs. The better one must hold for whichever estimate is
        really the worst, so they share its tail, as in Bonferroni's bound.
        """
        used = ~np.isnan(self.value)
        better = int(not direction < 0)
        shares = np.tile(tails, (used.shape[1], 1))
        shares[:, better] = better + (tails[better] - better) / np.maximum(used.sum(axis=0), 1)
        limits = self.limits(shares)
        worst = np.min if better else np.max
        found = worst(limits, axis=0, where=used[..., None], initial=np.inf if better else -np.inf)
        return np.where(used.any(axis=0)[:, None], found, np.nan)
