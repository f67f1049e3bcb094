"""The power of Hotelling's test, and the units that it takes to reach a power.

With N units of D variables whose mean is μ and covariance Σ, the test's F has the noncentral F
distribution on D and N − D degrees of freedom, with noncentrality Nδ². Here δ² = μᵀΣ⁻¹μ is the
*effect size* (Anderson, 2003, An Introduction to Multivariate Statistical Analysis, section 5.4).
"""

import numpy as np
from scipy import special

# The search ends here, at 17 million units, and reports that no number will do. A judgement.
MAX_UNITS = 2**24
# scipy's series does not converge for a huge noncentrality. The power is 1 long before this one.
MAX_NONCENTRALITY = 1e8


def effect_size(f: np.ndarray, df1: np.ndarray, df2: np.ndarray) -> np.ndarray:
    """An unbiased estimate of δ², which may be negative: (D/N)·(F·(N − D − 2)/(N − D) − 1).

    It solves E[F] = df2·(df1 + Nδ²)/(df1·(df2 − 2)) for δ². That mean exists only if df2 > 2.
    """
    return np.where(df2 > 2, df1 * (f * (df2 - 2) / df2 - 1) / (df1 + df2), np.nan)


def power(effect: np.ndarray, n_variables: np.ndarray, n: np.ndarray, alpha: float) -> np.ndarray:
    """The chance that Hotelling's test rejects at level `alpha` with n units.

    power = 1 − P(F(D, n − D; nδ²) ≤ c), where c is the central F's quantile at 1 − α.
    """
    df2 = n - n_variables
    critical = special.fdtri(n_variables, df2, 1 - alpha)
    noncentrality = np.minimum(n * np.maximum(effect, 0), MAX_NONCENTRALITY)
    missed = special.ncfdtr(n_variables, df2, noncentrality, critical)
    return 1 - np.where(np.isnan(missed) & (noncentrality > 0), 0.0, missed)


def units_for_power(
    effect: np.ndarray, n_variables: np.ndarray, target: float, alpha: float
) -> np.ndarray:
    """The fewest units that reach the `target` power, by bisection; infinite if no number does."""
    too_few, enough = n_variables, np.full(effect.shape, float(MAX_UNITS))
    while (enough - too_few > 1).any():
        middle = np.ceil((too_few + enough) / 2)
        reached = power(effect, n_variables, middle, alpha) >= target
        too_few, enough = np.where(reached, too_few, middle), np.where(reached, middle, enough)
    return np.where(np.isnan(effect), np.nan, np.where(enough < MAX_UNITS, enough, np.inf))
