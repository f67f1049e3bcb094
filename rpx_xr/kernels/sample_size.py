"""The power of Hotelling's test, and the units that it takes to reach a power."""

import numpy as np
from scipy import special

MAX_UNITS = 2**24


def effect_size(f: np.ndarray, df1: np.ndarray, df2: np.ndarray) -> np.ndarray:
    """An unbiased μᵀΣ⁻¹μ from the test's F, whose mean is df2·(df1 + Nδ²)/(df1·(df2 − 2))."""
    return np.where(df2 > 2, df1 * (f * (df2 - 2) / df2 - 1) / (df1 + df2), np.nan)


def power(effect: np.ndarray, n_variables: np.ndarray, n: np.ndarray, alpha: float) -> np.ndarray:
    """The chance that Hotelling's test rejects at level `alpha` with n units."""
    df2 = n - n_variables
    critical = special.fdtri(n_variables, df2, 1 - alpha)
    # scipy's series does not converge for a huge noncentrality, where the power is 1 anyway.
    noncentrality = np.minimum(n * np.maximum(effect, 0), 1e8)
    missed = special.ncfdtr(n_variables, df2, noncentrality, critical)
    return 1 - np.where(np.isnan(missed) & (noncentrality > 0), 0.0, missed)


def units_for_power(
    effect: np.ndarray, n_variables: np.ndarray, target: float, alpha: float
) -> np.ndarray:
    """The fewest units that reach the `target` power; infinite if no number does."""
    short, enough = n_variables, np.full(effect.shape, float(MAX_UNITS))
    while (enough - short > 1).any():
        middle = np.ceil((short + enough) / 2)
        reached = power(effect, n_variables, middle, alpha) >= target
        short, enough = np.where(reached, short, middle), np.where(reached, middle, enough)
    return np.where(np.isnan(effect), np.nan, np.where(enough < MAX_UNITS, enough, np.inf))
