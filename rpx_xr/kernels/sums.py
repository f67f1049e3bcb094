"""Sums along the last axis, which is that of the scenes or the units."""

import numpy as np


def unit_for(largest: np.ndarray) -> np.ndarray:
    """What to divide by so that powers of 1e200 and 1e-200 stay in range; 1 for ordinary sizes."""
    return np.where((largest > 1e50) | ((largest > 0) & (largest < 1e-50)), largest, 1.0)


def total(values: np.ndarray) -> np.ndarray:
    """The sum of the last axis, as floats. On short rows it takes half the time of `sum`."""
    return np.einsum("...n->...", values, dtype=float)


def group_sums(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Sum the last axis by `groups`, which numbers them from 0 with none empty, or as one group."""
    if groups is None:
        return total(values)[..., None]
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1, dtype=float)
