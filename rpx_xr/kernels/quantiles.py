"""Exact tail quantiles of many resamples, without sorting the middle of them."""

import numpy as np

PILOT = 256
# The pilot's own quantile is moved inwards by this many of its standard errors.
MARGIN = 3


def count_true(mask: np.ndarray) -> np.ndarray:
    """Along the last axis; several times faster than `mask.sum`."""
    return np.bitwise_count(np.packbits(mask, axis=-1)).sum(axis=-1, dtype=int)


def tail_quantiles(values: np.ndarray, n_valid: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(R, 2) as `np.nanquantile` of (R, B) values, for a lower and an upper share: (2,) or (R, 2).

    The first few resamples show what lies between the two, and that is left unsorted.
    """
    run, last = np.arange(len(values))[:, None], np.maximum(n_valid - 1, 0)[:, None]
    place = last * shares
    below = np.nan_to_num(place).astype(int)
    above = np.minimum(below + 1, last)
    weight = place - below

    pilot = np.sort(values[:, :PILOT], axis=-1)
    size = pilot.shape[1]
    inward = size * shares + (1 + MARGIN * np.sqrt(size * shares * (1 - shares))) * [1, -1]
    low, high = pilot[run, np.clip(np.nan_to_num(inward), 0, size - 1).astype(int)].T
    middle = values > low[:, None]
    n_lower = n_valid - count_true(middle)
    middle &= values < high[:, None]
    n_middle = count_true(middle)
    misled = (n_lower <= above[:, 0]) | (n_lower + n_middle > below[:, 1])
    middle[misled], n_middle[misled] = False, 0

    lengths = values.shape[1] - n_middle
    tails = np.full((len(values), lengths.max()), np.nan)
    tails[np.arange(lengths.max()) < lengths[:, None]] = values.compress(~middle.ravel())
    tails.sort(axis=-1)
    skipped = n_middle[:, None] * [0, 1]
    lower, upper = tails[run, below - skipped], tails[run, above - skipped]
    return lower + (upper - lower) * weight
