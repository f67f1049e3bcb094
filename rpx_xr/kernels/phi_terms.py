"""The terms of a Φ: each scene's contrasts and their products."""

from dataclasses import dataclass

import numpy as np

from rpx_xr.kernels.caching import cached_property
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.guards import Fit, leverage
from rpx_xr.kernels.intervals import Limits, Resampled
from rpx_xr.kernels.inversion import Inversion
from rpx_xr.kernels.phi import Contrasts, Formula, phi_pillai, phi_wilks
from rpx_xr.kernels.terms import Terms, Value, sums_without_each


@dataclass(frozen=True, eq=False)
class PhiTerms(Terms):
    """A state is the packed ratio."""

    contrasts: Contrasts
    fit: Fit  # the runs' pooled fit, whose guards hold for every Φ

    @property
    def kept(self) -> np.ndarray:  # type: ignore[override]
        return self.fit.runs.kept

    @cached_property
    def per_scene(self) -> np.ndarray:
        """The first term counts the scene itself."""
        return np.concatenate([self.kept[None], self.contrasts.terms()], dtype=float)

    def state(self, sums: np.ndarray) -> np.ndarray:
        n = sums[0]
        # Without dropped scenes or uneven clusters, every weighting has as many.
        n = n[:, :1] if (n == n[:, :1]).all() else n
        state = self.contrasts.ratio(sums[1:], n).swapaxes(0, 1)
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
        return Inversion(self.contrasts, formula, value(self, self.observed), self.kept, units)

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """The guards are applied afresh. Sums cannot tell if one scene makes a metric vary."""
        fit = self.fit.without_each_scene
        state, shares = fit.ratio, leverage(fit.pooled)
        if self.contrasts is not fit.pooled:
            sums = sums_without_each(self.per_scene)
            state = np.where(fit.ok, self.contrasts.ratio(sums[1:], sums[0]), np.nan)
            shares = np.maximum(shares, leverage(self.contrasts))
        return state.swapaxes(0, 1), shares.max(axis=0) > 0.5

    def value(self, state: np.ndarray, formula: Formula) -> np.ndarray:
        return formula(state.swapaxes(0, 1), self.contrasts.rank[:, None])


class RankTerms(PhiTerms):
    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """No rank is extreme, so the others keep theirs wherever that gives a value."""
        state, undecided = super().without_each_scene()
        return state, undecided & np.isnan(state[:, 0])


def wilks(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_wilks)


def pillai(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_pillai)


def inverted_limits(resampled: Resampled) -> Limits:
    """The interval by test inversion, and the estimate without its bias."""
    found = resampled.terms.limits(resampled.state, resampled.tails[0], resampled.widening)
    held = np.column_stack([found, resampled.estimate])
    return Limits(np.column_stack([held.min(axis=1), held.max(axis=1)]), found[:, 1])
