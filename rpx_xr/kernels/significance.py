"""Multivariate F tests of the phase effect and of tiers, and Holm's adjustment."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import ratio_of, wilks_lambda
from rpx_xr.kernels.runs import ScaledRuns
from rpx_xr.kernels.sums import group_sums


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
    """Rao's (1951) F for Wilks' Λ, of d variables on q hypothesis and v error degrees of freedom.

        t = √((d²q² − 4)/(d² + q² − 5)), or 1 if that denominator is not positive
        df1 = d·q        df2 = t·(v − (d − q + 1)/2) − (d·q − 2)/2
        F = (Λ^(−1/t) − 1)·df2/df1        η² = 1 − Λ^(1/min(d, q))

    It is exact if d or q is 1 or 2. At q = 1 it is the F of Hotelling's T².
    """
    d = n_variables.astype(float)
    denominator = d**2 + np.square(q) - 5
    t = np.where(denominator > 0, np.sqrt((d**2 * np.square(q) - 4) / denominator), 1.0)
    df1 = d * q
    df2 = t * (v - (d - q + 1) / 2) - (df1 - 2) / 2
    f = (wilks ** (-1 / t) - 1) * df2 / df1

    # Where no variable changes at all there is no effect, and p is 1.
    unchanged = d == 0
    test = FTest(
        eta2=1 - wilks ** (1 / np.maximum(np.minimum(d, q), 1)),
        f=np.where(unchanged, 0.0, f),
        df1=df1,
        df2=np.where(unchanged, v, df2),
        p=np.where(unchanged, 1.0, special.fdtrc(df1, df2, f)),
    )
    available = ~np.isnan(wilks) & (v >= d) & (np.asarray(q) > 0)
    return FTest(*np.where(available, test, np.nan))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's (1979) step-down adjustment along the last axis, over the m values that are not NaN.

    In rising order, the i-th becomes the largest of (m − j + 1)·pⱼ over j ≤ i, and at most 1.
    """
    order = np.argsort(p, axis=-1)
    remaining = (~np.isnan(p)).sum(axis=-1, keepdims=True) - np.arange(p.shape[-1])
    stepped = np.maximum.accumulate(np.take_along_axis(p, order, -1) * remaining, axis=-1)
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.minimum(stepped, 1), -1)
    return adjusted


@dataclass(frozen=True)
class Responses:
    """The D response variables of a MANOVA, to be tested against zero or between groups.

    A scene's responses are its `deviations` plus the `offset`.
    """

    deviations: np.ndarray  # (D, R, N); 0 on dropped scenes and unused variables
    offset: np.ndarray  # (D, R)
    used: np.ndarray  # (D, R)
    kept: np.ndarray  # (R, N)

    @classmethod
    def phase_contrasts(cls, runs: ScaledRuns) -> Self:
        """The (P − 1)·K changes between phases.

        The tests do not depend on the basis of the contrasts, but rounding does. Each metric's
        phases are put in order of their range, and neighbours are subtracted. That keeps a diverged
        value in one variable, where a fixed basis would spread it over several and make them
        collinear.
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
        """Hotelling's (1931) test of the mean x̄ against zero, with the error E within `groups`.

        H = N·x̄x̄ᵀ on one degree of freedom, so 1/Λ = 1 + N·x̄ᵀE⁻¹x̄ = 1 + T²/v.
        """
        counts, _, residuals = self._within(groups)
        n = counts.sum(axis=-1)
        effect = (self.offset + self.deviations.sum(axis=-1) / n) * np.sqrt(n)
        return self._test(residuals, effect[:, None], 1, counts)

    def test_groups(self, groups: np.ndarray) -> FTest:
        """One-way MANOVA between G `groups`: H = Σ nᵢ(x̄ᵢ − x̄)(x̄ᵢ − x̄)ᵀ, on G − 1 degrees."""
        counts, means, residuals = self._within(groups)
        grand = self.deviations.sum(axis=-1, keepdims=True) / counts.sum(axis=-1, keepdims=True)
        effect = ((means - grand) * np.sqrt(counts)).swapaxes(1, 2)
        return self._test(residuals, effect, (counts > 0).sum(axis=-1) - 1, counts)

    def _within(self, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The groups' (R, G) sizes and (D, R, G) means, and the (D, R, N) residuals from those."""
        counts = group_sums(self.kept, groups)
        means = group_sums(self.deviations, groups) / np.maximum(counts, 1)
        residuals = self.deviations - (means if groups is None else means[..., groups])
        residuals *= self.kept
        return counts, means, residuals

    def _test(
        self, residuals: np.ndarray, effect: np.ndarray, q: np.ndarray | int, counts: np.ndarray
    ) -> FTest:
        """Rao's F of Λ = det E / det(E + H), where H = BBᵀ for the (D, ·, R) `effect` B."""
        n_variables = self.used.sum(axis=0)
        v = counts.sum(axis=-1) - (counts > 0).sum(axis=-1)
        wilks = np.full(len(v), np.nan)
        # With many phases, D × D can dwarf the data; then there are no degrees of freedom anyway.
        testable = v >= n_variables
        if testable.any():
            by_run = residuals.swapaxes(0, 1)[testable]
            error = by_run @ by_run.swapaxes(1, 2)
            diagonal = np.einsum("rdd->rd", error)
            diagonal[~self.used.T[testable]] = 1
            # Residuals are exact to the rounding of the values, not of their squares.
            squares = np.einsum("drn,drn->rd", self.deviations, self.deviations)[testable]
            diagonal[diagonal <= linalg.PIVOT_ROUNDING**2 * squares] = 0
            whitened = _whiten(error, np.moveaxis(effect, -1, 0)[testable])
            wilks[testable] = wilks_lambda(ratio_of(np.moveaxis(whitened, 0, -1)))
        return rao_test(wilks, n_variables, q, v)


def _whiten(error: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """(R, D, ·) effects in units of their (R, D, D) errors; NaN where those are singular.

    D may be thousands, so this factors one matrix at a time, where `linalg` works along many.
    """
    scale = np.sqrt(np.einsum("rdd->rd", error))[..., None]
    scale[~(scale > 0)] = np.inf
    correlation = error / scale / scale.swapaxes(1, 2)
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(correlation, copy=False))
    regular = eigenvalues[:, 0] * linalg.SINGULAR_CONDITION > eigenvalues[:, -1]
    whitened = np.full(effect.shape, np.nan)
    factor = np.linalg.cholesky(correlation[regular])
    whitened[regular] = np.linalg.solve(factor, (effect / scale)[regular])
    return whitened
