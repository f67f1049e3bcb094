"""The terms of a Φ: each scene's contrasts and their products."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.guards import DOMINANT_SHARE, Fit, share_of_squares
from rpx_xr.kernels.intervals import Limits, Resampled
from rpx_xr.kernels.inversion import Inversion
from rpx_xr.kernels.means import MeanTerms
from rpx_xr.kernels.phi import Contrasts, Formula, phi_pillai, phi_wilks
from rpx_xr.kernels.terms import Terms, Value, sums_without_each
from rpx_xr.kernels.trainings import SeedParts, Trainings, sum_over_seeds


@dataclass(frozen=True, eq=False)
class PhiTerms(Terms):
    """A state is the packed ratio.

    With seeds, the contrasts and the fit list a run's scenes once for each of its S seeds. The
    terms add a scene's seeds up, so that they are drawn and left out together.
    """

    contrasts: Contrasts
    fit: Fit  # the runs' pooled fit, whose guards hold for every Φ
    trainings: Trainings | None = None

    @property
    def _n_seeds(self) -> int:
        return 1 if self.trainings is None else int(self.trainings.counts.max())

    @cached_property
    def kept(self) -> np.ndarray:  # type: ignore[override]
        return sum_over_seeds(self.fit.runs.kept, self._n_seeds) > 0

    def _per_seed_and_scene(self) -> np.ndarray:
        """The first term counts the scene itself."""
        return np.concatenate([self.fit.runs.kept[None], self.contrasts.terms()], dtype=float)

    @cached_property
    def per_scene(self) -> np.ndarray:
        return sum_over_seeds(self._per_seed_and_scene(), self._n_seeds)

    def state(self, sums: np.ndarray) -> np.ndarray:
        state = self.contrasts.ratio(sums[1:], n=sums[0]).swapaxes(0, 1)
        state[~self.fit.ok[:, 0]] = np.nan
        return state

    @cached_property
    def observed(self) -> np.ndarray:
        if self.contrasts is self.fit.pooled:
            return self.fit.ratio.swapaxes(0, 1)
        # Not from `per_scene`, which would stay in memory and which the inversion does not need.
        sums, n = self.contrasts.totals(self.fit.runs.n)
        return self.state(np.concatenate([n[None], sums]))

    def for_interval(self, value: Value, units: Units) -> Inversion:
        formula = phi_pillai if value is pillai else phi_wilks
        estimate, units = value(self, self.observed), units.for_each_seed(self._n_seeds)
        return Inversion(self.contrasts, formula, estimate, self.fit.runs.kept, units)

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """The guards are applied afresh, without each scene.

        A scene that dominates a metric may be all that makes it vary. Sums cannot tell that, so
        such a scene is marked for the caller to drop and compute again.
        """
        fit = self.fit.without_each_scene(self._n_seeds)
        state, shares = fit.ratio, share_of_squares(fit.pooled)
        if self.contrasts is not fit.pooled:
            sums = sums_without_each(self.per_scene)
            state = np.where(fit.ok, self.contrasts.ratio(sums[1:], sums[0]), np.nan)
            shares = np.maximum(shares, share_of_squares(self.contrasts))
        dominant = sum_over_seeds(shares, self._n_seeds).max(axis=0) > DOMINANT_SHARE
        return state.swapaxes(0, 1), dominant

    def seed_parts(self, value: Value, units: Units) -> SeedParts | None:
        """Φ is nearly the mean of each (seed, scene)'s pseudo-value, so those stand for cells.

        With Φ₋ᵢ the value without one of the n, that is Φ + (n − 1)(mean Φ₋ − Φ₋ᵢ), after Tukey
        (1958).
        """
        if (trainings := self.trainings) is None:
            return None
        kept, estimate = self.fit.runs.kept, value(self, self.observed)
        left_out = value(self, self.state(sums_without_each(self._per_seed_and_scene())))
        influence = np.where(kept, np.nan_to_num(estimate - left_out), 0.0)
        n = self.fit.runs.n[:, None]
        pseudo = estimate + (n - 1) * (influence - influence.sum(axis=-1, keepdims=True) / n)
        by_seed = np.where(kept, pseudo, np.nan).reshape(len(kept), self._n_seeds, -1)
        cells = by_seed[None, trainings.run, trainings.position]
        return MeanTerms.of(cells, trainings).column_parts(units).seeds

    def value(self, state: np.ndarray, formula: Formula) -> np.ndarray:
        return formula(state.swapaxes(0, 1), self.contrasts.rank[:, None])


class RankTerms(PhiTerms):
    """The terms of `phi_rank`, whose values are each metric's mid-ranks."""

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """No rank is extreme, so the others keep theirs wherever that gives a value."""
        state, undecided = super().without_each_scene()
        return state, undecided & np.isnan(state[:, 0])


def wilks(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_wilks)


def pillai(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_pillai)


def inverted_limits(resampled: Resampled) -> Limits:
    """The interval by test inversion, widened to hold the estimate, and the debiased estimate."""
    inversion: Inversion = resampled.terms
    limits = inversion.limits(resampled.state, resampled.tails[0], resampled.widening)
    with_estimate = np.column_stack([limits, resampled.estimate])
    ends = np.column_stack([with_estimate.min(axis=1), with_estimate.max(axis=1)])
    return Limits(ends, debiased=limits[:, 1])
