"""The interval for Φ by test inversion.

The estimate is biased low and resampling doubles the bias, so percentiles miss. Instead, scale the
observed effect by λ, add each resample's noise, and let F(λ) be the share of resamples that look at
least as affected as the data did. The limits are Φ(λ) where F reaches α/2 and 1 − α/2.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from rpx_xr.kernels import linalg
from rpx_xr.kernels.phi import phi_pillai, pillai_trace

# The search stops within this many Monte Carlo standard errors of a share, then interpolates.
TOLERANCE = 0.2
MAX_STEPS = 80
PILOT = 512
TILE = 2**16

Effect = Callable[[np.ndarray], np.ndarray]


def invert(
    formula: Callable[[np.ndarray, np.ndarray], np.ndarray],
    curve: np.ndarray,
    observed: np.ndarray,
    resampled: np.ndarray,
    rank: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """(R, len(shares)) Φ(λ) where F reaches each share.

    `curve` (R, 3·E, B) holds the coefficients of `Contrasts.ratio_curve`, `observed` (E, R) the
    data's packed ratio, `resampled` (R, B) the resamples' own Φ, and `rank` (R,) each run's s.
    """
    effect: Effect = pillai_trace if formula is phi_pillai else _inverse_lambda
    # Discrete data give exact ties, which rounding must not split.
    threshold = effect(observed) * (1 - 1e-12)
    n_valid = resampled.shape[1] - count_true(np.isnan(resampled))
    guess, spread = _first_guess(formula(observed, rank), resampled, shares)
    scale = _search(
        lambda runs, at: _count(curve, runs, at, effect, threshold), n_valid, shares, guess, spread
    )
    identity = linalg.add_identity(np.zeros_like(observed))[..., None]
    ratio = identity + (observed[..., None] - identity) * np.square(scale)
    return formula(ratio, rank[:, None])


def count_true(mask: np.ndarray) -> np.ndarray:
    """Along the last axis; several times faster than `mask.sum`."""
    return np.bitwise_count(np.packbits(mask, axis=-1)).sum(axis=-1, dtype=int)


def _inverse_lambda(ratio: np.ndarray) -> np.ndarray:
    return linalg.determinant(ratio, floor=1)


def _first_guess(
    estimate: np.ndarray, resampled: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """λ for each share and its standard deviation, if √(1/Φ − 1) were normal and linear in λ."""
    size = np.sqrt((1 / resampled[:, :PILOT] - 1) / (1 / estimate[:, None] - 1))
    valid = np.isfinite(size)
    mean = np.mean(np.where(valid, size, 1.0), axis=1, keepdims=True)
    spread = np.std(np.where(valid, size, mean), axis=1, keepdims=True)
    spread = np.clip(spread, 1e-9, 10)
    # Never exactly 1, where the resamples that lack an extreme scene are the odd ones out.
    centre = np.maximum(2 - mean, 0.5) + 1e-3 * spread
    return np.maximum(centre + spread * special.ndtri(shares), centre / 4), spread


def _count(
    curve: np.ndarray, runs: np.ndarray, at: np.ndarray, effect: Effect, threshold: np.ndarray
) -> np.ndarray:
    """How many resamples of each of `runs` reach the observed effect at its λ, `at`."""
    n_draws = curve.shape[-1]
    coefficients = curve.reshape(len(curve), 3, -1, copy=False)
    size = coefficients.shape[-1]
    powers = (at[:, None] - 1) ** np.arange(3)
    counts = np.empty(len(runs))
    step = max(1, 3 * TILE // size)
    ratios = np.empty((min(step, len(runs)), size))
    for first in range(0, len(runs), step):
        tile = slice(first, first + step)
        chosen = runs[tile]
        for slot, run in enumerate(chosen):
            np.dot(powers[first + slot], coefficients[run], out=ratios[slot])
        packed = ratios[: len(chosen)].reshape(len(chosen), -1, n_draws).swapaxes(0, 1)
        reached = effect(packed) >= threshold[chosen, None]
        counts[tile] = count_true(reached)
    return counts


def _search(
    count: Callable[[np.ndarray, np.ndarray], np.ndarray],
    n_valid: np.ndarray,
    shares: np.ndarray,
    guess: np.ndarray,
    spread: np.ndarray,
) -> np.ndarray:
    """(R, len(shares)) λ. On the probit scale F is near a line, so a few secant steps find it."""
    n_runs = len(n_valid)
    found = np.zeros(guess.size)
    at_zero = count(np.arange(n_runs), np.zeros(n_runs))
    searches = np.flatnonzero(at_zero[:, None] < n_valid[:, None] * shares)
    run, which = np.divmod(searches, len(shares))
    n, share = n_valid[run], shares[which]
    # A column a search. Each end of its bracket is a λ and a probit, infinite while F is 0 or 1.
    low = [np.zeros(len(run)), special.ndtri(at_zero[run] / n)]
    high = [np.full(len(run), np.inf)] * 2
    tolerance = np.maximum(TOLERANCE * np.sqrt(n * share * (1 - share)), 0.51)
    table = np.array([guess.ravel()[searches], *low, *high, n, share, spread[run, 0], tolerance])
    for step in range(MAX_STEPS):
        if not len(searches):
            break
        at, low_at, low_z, high_at, high_z, n, share, sd, tolerance = table
        counts = count(searches // len(shares), at)
        z, target = special.ndtri(counts / n), special.ndtri(share)
        below = counts < n * share
        table[1:3, below] = at[below], z[below]
        table[3:5, ~below] = at[~below], z[~below]

        close = np.abs(counts - n * share) <= tolerance
        secant = low_at + (high_at - low_at) * (target - low_z) / (high_z - low_z)
        newton = at + (target - np.clip(z, -5, 5)) * sd * np.where(
            close, 1, 2.0 ** max(step - 1, 0)
        )
        proposal = np.where(np.isfinite(high_z - low_z), secant, newton)
        # Secants crawl along a jump in F, so from the seventh step on every other one bisects.
        trusted = (low_at <= proposal) & (proposal <= high_at)
        trusted &= close | np.isinf(high_at) | (step < 6 or step % 2 == 1)
        at[:] = np.where(trusted, proposal, np.where(close, at, (low_at + high_at) / 2))

        found[searches] = at
        going = ~close & (high_at - low_at > 1e-4 * np.minimum(sd, 1))
        searches, table = searches[going], table[:, going]
    return found.reshape(guess.shape)
