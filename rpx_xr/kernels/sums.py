"""Sums along the last axis, which is that of the scenes or the units."""

import numpy as np


def safe_divisor(largest: np.ndarray) -> np.ndarray:
    """What to divide values of this size by, so that their powers neither overflow nor vanish.

    It is 1 between 1e-50 and 1e50, whose sixth powers are still within a float64's 1e±308.
    """
    return np.where((largest > 1e50) | ((largest > 0) & (largest < 1e-50)), largest, 1.0)


def group_sums(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Sum the last axis by `groups`, which numbers them from 0 with none empty, or as one group."""
    if groups is None:
        return values.sum(axis=-1, dtype=float, keepdims=True)
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1, dtype=float)
