"""F tests of the phase effect and of tiers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import ratio_of, wilks_lambda
from rpx_xr.kernels.runs import ScaledRuns
from rpx_xr.kernels.sums import group_sums, total


class FTest(NamedTuple):
    """(R,) each; all NaN where the test is unavailable."""

    eta2: np.ndarray
    f: np.ndarray
    df1: np.ndarray
    df2: np.ndarray
    p: np.ndarray


def rao_test(
    wilks: np.ndarray, n_variables: np.ndarray, q: np.ndarray | int, v: np.ndarray
) -> FTest:
    """Rao's F for Wilks' Λ with q hypothesis and v error degrees of freedom; exact if q is 1."""
    d = n_variables.astype(float)
    denominator = d**2 + np.square(q) - 5
    t = np.where(denominator > 0, np.sqrt((d**2 * np.square(q) - 4) / denominator), 1.0)
    df1 = d * q
    df2 = t * (v - (d - q + 1) / 2) - (df1 - 2) / 2
    f = (wilks ** (-1 / t) - 1) * df2 / df1
    unchanged = d == 0
    test = (
        1 - wilks ** (1 / np.maximum(np.minimum(d, q), 1)),
        np.where(unchanged, 0.0, f),
        df1,
        np.where(unchanged, v, df2),
        np.where(unchanged, 1.0, special.fdtrc(df1, df2, f)),
    )
    available = ~np.isnan(wilks) & (v >= d) & (np.asarray(q) > 0)
    return FTest(*np.where(available, test, np.nan))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment along the last axis, over the values that are not NaN."""
    order = np.argsort(p, axis=-1)
    remaining = (~np.isnan(p)).sum(axis=-1, keepdims=True) - np.arange(p.shape[-1])
    stepped = np.maximum.accumulate(np.take_along_axis(p, order, -1) * remaining, axis=-1)
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.minimum(stepped, 1), -1)
    return adjusted


@dataclass(frozen=True)
class Variables:
    """D variables for each scene, to be tested against zero or between groups."""

    deviations: np.ndarray  # (D, R, N); 0 on dropped scenes and unused variables
    offset: np.ndarray  # (D, R)
    used: np.ndarray  # (D, R)
    kept: np.ndarray  # (R, N)

    @classmethod
    def phase_contrasts(cls, runs: ScaledRuns) -> Self:
        """The (P − 1)·K contrasts. The tests do not depend on their basis, but rounding does.

        Stepping from a metric's calmest phase to its wildest keeps a diverged value in one
        variable, where a fixed basis would spread it over several and make them collinear.
        """
        order = np.argsort(runs.centred.highest - runs.centred.lowest, axis=0)
        metric, run = np.indices(runs.varies.shape)
        ordered = runs.values[order, metric, run]
        change, used = runs.differences(ordered[:-1], ordered[1:])
        return cls(
            change.deviations.reshape(-1, *runs.kept.shape),
            change.median.reshape(-1, len(runs.kept)),
            np.tile(used, (len(ordered) - 1, 1)),
            runs.kept,
        )

    @classmethod
    def scene_means(cls, runs: ScaledRuns) -> Self:
        """The K means over phases, up to a constant."""
        means = runs.centred.deviations.mean(axis=0) * runs.varies[..., None]
        return cls(means, np.zeros(runs.varies.shape), runs.varies, runs.kept)

    def test_mean(self, groups: np.ndarray | None = None) -> FTest:
        """Hotelling's T² of the mean against zero, with the error taken within `groups`."""
        counts, _, residuals = self._within(groups)
        n = counts.sum(axis=-1)
        effect = (self.offset + total(self.deviations) / n) * np.sqrt(n)
        return self._test(residuals, effect[:, None], 1, counts)

    def test_groups(self, groups: np.ndarray) -> FTest:
        """One-way MANOVA between `groups`."""
        counts, means, residuals = self._within(groups)
        grand = self.deviations.sum(axis=-1, keepdims=True) / counts.sum(axis=-1, keepdims=True)
        effect = ((means - grand) * np.sqrt(counts)).swapaxes(1, 2)
        return self._test(residuals, effect, (counts > 0).sum(axis=-1) - 1, counts)

    def _within(self, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = group_sums(self.kept, groups)
        means = group_sums(self.deviations, groups) / np.maximum(counts, 1)
        residuals = self.deviations - (means if groups is None else means[..., groups])
        if not self.kept.all():
            residuals *= self.kept
        return counts, means, residuals

    def _test(
        self, residuals: np.ndarray, effect: np.ndarray, q: np.ndarray | int, counts: np.ndarray
    ) -> FTest:
        n_variables = self.used.sum(axis=0)
        v = counts.sum(axis=-1) - (counts > 0).sum(axis=-1)
        wilks = np.full(len(v), np.nan)
        # With many phases, D × D can dwarf the data; then there are no degrees of freedom anyway.
        if (free := v >= n_variables).any():
            by_run = residuals.swapaxes(0, 1)[slice(None) if free.all() else free]
            error = by_run @ by_run.swapaxes(1, 2)
            diagonal = np.einsum("rdd->rd", error)
            diagonal[~self.used.T[free]] = 1
            # Residuals are exact to the rounding of the values, not of their squares.
            squares = np.einsum("drn,drn->rd", self.deviations, self.deviations)[free]
            diagonal[diagonal <= linalg.ROUNDING**2 * squares] = 0
            whitened = _whiten(error, np.moveaxis(effect, -1, 0)[free])
            wilks[free] = wilks_lambda(ratio_of(np.moveaxis(whitened, 0, -1)))
        return rao_test(wilks, n_variables, q, v)


def _whiten(error: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """(R, D, ·) effects in units of their (R, D, D) errors; NaN where those are singular.

    D may be thousands, so this factors one matrix at a time, where `linalg` works along many.
    """
    scale = np.sqrt(np.einsum("rdd->rd", error))[..., None]
    scale[~(scale > 0)] = np.inf
    correlation = error / scale / scale.swapaxes(1, 2)
    # At a unit diagonal the condition number is below e·D / determinant, which clears most.
    sign, log = np.linalg.slogdet(np.nan_to_num(correlation, copy=False))
    regular = (sign > 0) & (log > np.log(np.e * error.shape[1] / linalg.SINGULAR_CONDITION))
    eigenvalues = np.linalg.eigvalsh(correlation[~regular])
    regular[~regular] = eigenvalues[:, 0] * linalg.SINGULAR_CONDITION > eigenvalues[:, -1]
    whitened = np.full(effect.shape, np.nan)
    factor = np.linalg.cholesky(correlation[regular])
    whitened[regular] = np.linalg.solve(factor, (effect / scale)[regular])
    return whitened
