"""The terms of a Φ: each scene's contrasts and their products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.guards import Fit, leverage
from rpx_xr.kernels.intervals import Limits, Resampled
from rpx_xr.kernels.inversion import invert
from rpx_xr.kernels.phi import Contrasts, phi_pillai, phi_wilks
from rpx_xr.kernels.terms import Resampler, Terms, sums_without_each, weighted_sums

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Φ from a packed ratio and the rank


@dataclass(frozen=True, eq=False)
class PhiTerms(Terms):
    """A state is the packed ratio; for the interval, the three coefficients of its curve."""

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
        state = self.contrasts.ratio(sums[1:], sums[0]).swapaxes(0, 1)
        state[~self.fit.ok[:, 0]] = np.nan
        return state

    def resampler(self, units: Units, *, for_interval: bool) -> Resampler:
        terms = units.sum(self.per_scene)
        # Where every unit has as many scenes, so has every resample, and no sum need count them.
        fixed = (terms[0] == terms[0, :, :1]).all()
        size = terms[0].sum(axis=-1, keepdims=True)
        terms = terms[1:] if fixed else terms
        means, failed = self.contrasts.means(self.fit.runs.n), np.isnan(self.observed[:, 0, 0])

        def fill(counts: np.ndarray, state: np.ndarray) -> None:
            sums, out = weighted_sums(terms, counts), state.swapaxes(0, 1)
            n, sums = (size, sums) if fixed else (sums[0], sums[1:])
            if for_interval:
                curve = out.reshape(3, -1, *out.shape[1:], copy=False)
                self.contrasts.ratio_curve(sums, n, means, curve)
            else:
                out[...] = self.contrasts.ratio(sums, n)
            state[failed] = np.nan

        return Resampler(self.contrasts.ratio_size * (3 if for_interval else 1), fill)

    def without_each_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """The guards are applied afresh. Sums cannot tell if one scene makes a metric vary."""
        sums = sums_without_each(self.per_scene)
        state = self.contrasts.ratio(sums[1:], sums[0])
        state[:, ~self.fit.under(sums_without_each(self.fit.pooled.terms()), sums[0]).ok] = np.nan
        shares = np.maximum(leverage(self.contrasts), leverage(self.fit.pooled))
        return state.swapaxes(0, 1), (shares > 0.5).any(axis=0)

    def value(self, state: np.ndarray, formula: Formula) -> np.ndarray:
        ratio = state.swapaxes(0, 1)[: self.contrasts.ratio_size]
        return formula(ratio, self.contrasts.rank[:, None])


def wilks(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_wilks)


def pillai(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    return terms.value(state, phi_pillai)


def inverted_limits(resampled: Resampled) -> Limits:
    """The interval by test inversion, and the estimate without its bias."""
    terms, estimate = resampled.terms, resampled.estimate
    found = invert(
        phi_pillai if resampled.value is pillai else phi_wilks,
        resampled.state,
        terms.observed[..., 0].T,
        resampled.values,
        terms.contrasts.rank,
        np.insert(resampled.tails, 1, 0.5),
    )
    held = np.column_stack([found, estimate])
    limits = np.column_stack([held.min(axis=1), held.max(axis=1)])
    # Inversion scales each resample by its own spread between scenes, but not between clusters.
    if len(resampled.units) < terms.kept.shape[1]:
        limits += (limits - estimate[:, None]) * (resampled.few_units_widening[:, None] - 1)
    return Limits(limits, found[:, 1])
