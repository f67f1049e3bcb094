"""JEDI and Φ after a change to one metric, at the cost of that metric alone.

Axes: S protocols, K metrics, G groups of cells, N scenes, P phases, R runs.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.jedi import desirability, log_desirability
from rpx_xr.kernels.phi import Contrasts, combine_phases, ratio_of

# The values worked on at once: few enough for the cache, and enough to hide Python's overhead.
TILE = 2**17
ROW = 2**12


class Protocols(NamedTuple):
    """(S, K) each."""

    best: np.ndarray
    worst: np.ndarray
    weight: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.weight / self.weight.sum(axis=-1, keepdims=True)


def log_of_zero(shares: np.ndarray, dtype: np.dtype) -> float:
    """A stand-in for −∞ that can be subtracted, and still makes a cell 0 at the least share."""
    return (math.log(np.finfo(dtype).smallest_subnormal) - 2) / float(shares[shares > 0].min())


def swap_metrics(
    total: np.ndarray, old: np.ndarray, new: np.ndarray, shares: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """The log of cells' JEDI when one metric's log desirability goes from `old` to `new`."""
    np.subtract(new, old, out=out)
    out *= shares
    out += total
    return out


def jedi_sums(
    values: np.ndarray,
    counts: np.ndarray,
    floor: float,
    a: Protocols,
    b: Protocols | None = None,
    swaps: np.ndarray | None = None,
    scale: np.ndarray | None = None,
) -> np.ndarray:
    """(·, S, G) each group's total JEDI, from finite (K, G, N) values and their (G, N) counts.

    It is under `a`; and with `b`, under `b`, under `a` with `b`'s weights, and under `a` with each
    of `b`'s bounds in `swaps`: rows of (metric, 0 for best or 1 for worst). `b` has no other bound
    of its own. `scale` (S, K, G) multiplies the values. The work is in their dtype.
    """
    dtype, (n_metrics, n_groups, n_scenes), n_samples = values.dtype, values.shape, len(a.best)
    swaps = np.empty((0, 2), dtype=int) if swaps is None else swaps
    n_swaps = np.bincount(swaps[:, 0], minlength=n_metrics)
    moves = (n_swaps > 0) | (a.best != a.best[0]).any(axis=0) | (a.worst != a.worst[0]).any(axis=0)
    if scale is not None:
        moves[:] = True

    # A table has a row of log desirabilities for each window of each metric: those of `a`, with the
    # fixed ones first; those of `b` that no swap gives; and the swaps'.
    doubles, n_fixed = np.flatnonzero(n_swaps == 2), int((~moves).sum())
    metric = np.concatenate([np.argsort(moves, kind="stable"), doubles, swaps[:, 0]])
    rows, first_swap = np.arange(len(metric)), len(metric) - len(swaps)
    of_a = np.argsort(metric[:n_metrics])
    of_b = of_a.copy()
    of_b[swaps[:, 0]], of_b[doubles] = rows[first_swap:], rows[n_metrics:first_swap]
    bounds = np.array(a[:2])[..., metric]
    weighted = [(a.shares, of_a)]
    if b is not None:
        bounds[..., n_metrics:first_swap] = np.array(b[:2])[..., doubles]
        bounds[swaps[:, 1], :, rows[first_swap:]] = np.array(b[:2])[swaps[:, 1], :, swaps[:, 0]]
        weighted += [(b.shares, of_b), (b.shares, of_a)][: 2 if len(swaps) else 1]
    mixing = np.zeros((n_samples, len(weighted), len(metric)), dtype)
    for place, (shares, own) in enumerate(weighted):
        mixing[:, place, own] = shares
    best, worst = bounds.astype(dtype)[..., None]
    swapped, lowest = of_a[swaps[:, 0]], log_of_zero(mixing, dtype)

    # One metric's desirability is the JEDI, so then the table holds the cells themselves.
    is_single = n_metrics == 1
    n_kinds = len(metric) if is_single else len(weighted) + len(swaps)
    sums = np.zeros((n_samples, n_kinds, n_groups))
    n_chunks = -(-n_scenes // ROW)
    scene_step, group_step = -(-n_scenes // n_chunks), max(1, ROW // n_scenes)
    group_step = -(-n_groups // -(-n_groups // group_step))
    step = min(n_samples, max(1, TILE // (len(metric) * scene_step * group_step)))

    for group, scene in itertools.product(
        range(0, n_groups, group_step), range(0, n_scenes, scene_step)
    ):
        groups, scenes = slice(group, group + group_step), slice(scene, scene + scene_step)
        tile, counted = values[metric, groups, scenes], counts[groups, scenes].astype(dtype)
        flat = tile.reshape(len(metric), -1)
        table, cells = (np.empty((step, n, flat.shape[1]), dtype) for n in (len(metric), n_kinds))
        ends = np.array([flat.min(axis=1), flat.max(axis=1)]).T
        has_zeros = scale is not None or not desirability(ends, best, worst, floor).all()
        for first in range(0, n_samples, step):
            some, size = slice(first, first + step), min(step, n_samples - first)
            fresh = slice(n_fixed if first else 0, None)
            logs, found = table[:size], cells[:size]
            if scale is not None:
                flat = (tile * scale[some][:, metric, groups, None]).reshape(logs.shape)
            window = flat[..., fresh, :], best[some, fresh], worst[some, fresh], floor
            if is_single:
                desirability(*window, out=logs[:, fresh])
                found = logs
            else:
                new = log_desirability(*window, out=logs[:, fresh])
                if has_zeros:
                    new.clip(lowest, 0, out=new)
                np.matmul(mixing[some], logs, out=found[:, : len(weighted)])
                swap_metrics(
                    found[:, :1],
                    logs.take(swapped, axis=1),
                    logs[:, first_swap:],
                    mixing[some, 0, swapped, None],
                    out=found[:, len(weighted) :],
                )
                np.exp(found, out=found)
            sums[some, :, groups] += np.vecdot(found.reshape(size, -1, *counted.shape), counted)

    if b is not None and is_single:
        sums = sums[:, [0, of_b[0], 0, *rows[first_swap:]]]
    elif b is not None and not len(swaps):
        sums = sums[:, [0, 1, 1]]
    return sums.swapaxes(0, 1)


def shifted_ratios(
    contrasts: Contrasts, kept: np.ndarray, basis: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """(·, R, P, K) Φ's packed ratio when one metric's values in one phase move by their `shifts`.

    `shifts` is (P, K, R, N), 0 on dropped scenes, and `basis` (J, P) makes the contrasts' rows from
    phases. Only that metric's row of the error matrix and of the effect changes.
    """
    n, n_metrics = kept.sum(axis=-1), shifts.shape[1]
    matrix, squares = contrasts.error_and_effect(*contrasts.totals(n))
    means = shifts.sum(axis=-1) / n
    centred = (shifts - means[..., None]) * kept
    by_phase = combine_phases(basis.T, contrasts.deviations)
    # (K moved, K, R, P); the deviations need no centring beside centred shifts.
    products = (centred.swapaxes(1, 2) @ by_phase.transpose(0, 2, 3, 1)).transpose(2, 3, 1, 0)
    own_squares = (np.vecdot(centred, centred).T * np.square(basis).sum(axis=0)).swapaxes(0, 1)
    effects = basis[-len(contrasts.offset) :, None, None] * (means * np.sqrt(n)).transpose(1, 2, 0)
    ratios = []
    for k in range(n_metrics):
        moved, sizes = (each.repeat(len(shifts), axis=-1) for each in (matrix, squares))
        moved[k, k:n_metrics] += products[k, k:]
        moved[: k + 1, k] += products[k, : k + 1]
        moved[k, k] += own_squares[k]
        moved[k, n_metrics:] += effects[:, k]
        sizes[k] += own_squares[k]
        ratios.append(ratio_of(linalg.whiten(moved, sizes)))
    return np.stack(ratios, axis=-1)
