"""Ranks in which tied values share their mean."""

import numpy as np


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1 along the last axis, with ties sharing their mean. NaN stays NaN."""
    rows = values.reshape(-1, values.shape[-1])
    gaps = np.flatnonzero(np.isnan(rows))
    if len(gaps):
        rows = np.fmin(rows, np.inf)
    order, ordered = _sorted(rows)
    starts = np.ones(rows.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:, 1:])
    ranks = np.empty(rows.size)
    if starts.all():
        ordered[:] = np.arange(1, rows.shape[1] + 1)
        ranks[order.ravel()] = ordered.ravel()
    else:
        first = np.flatnonzero(starts)
        lengths = np.diff(first, append=rows.size)
        ranks[order.ravel()] = np.repeat(first % rows.shape[1] + (lengths + 1) / 2, lengths)
    ranks[gaps] = np.nan
    return ranks.reshape(values.shape)


def _sorted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat places that sort each row of floats without NaN, and the values in that order.

    `sort` is three times as fast as `argsort`, so each value carries its place in its last bits.
    """
    bits = 2 ** (rows.shape[1] - 1).bit_length() - 1
    order = np.bitwise_and(rows.view(np.int64), ~bits, order="C")
    if rows.min() < 0:  # as integers, negative floats are in reverse
        order ^= (order >> 63) & (np.iinfo(np.int64).max ^ bits)
    order |= np.arange(rows.shape[1])
    order.sort(axis=-1)
    order &= bits
    order += np.arange(0, rows.size, rows.shape[1])[:, None]
    ordered = rows.take(order)
    # Values that differ in those bits alone may be out of order.
    mixed = np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=-1))
    order[mixed] = np.take_along_axis(order[mixed], ordered[mixed].argsort(axis=-1), -1)
    ordered[mixed] = rows.take(order[mixed])
    return order, ordered
