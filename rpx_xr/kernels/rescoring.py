"""JEDI and Φ after a change to one metric, at the cost of that metric alone.

Axes: S protocols, K metrics, G groups of cells, N scenes, P phases, R runs.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels import linalg
from rpx_xr.kernels.jedi import desirability, log_desirability
from rpx_xr.kernels.phi import Contrasts, combine_phases, ratio_of

# The values worked on at once: few enough for the cache, and enough to hide Python's overhead.
TILE = 2**18
ROW = 2**13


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
    least = float(shares.min(initial=1, where=shares > 0))
    return (math.log(np.finfo(dtype).smallest_subnormal) - 2) / least


def swap_metrics(
    total: np.ndarray, old: np.ndarray, new: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The log of cells' JEDI when one log desirability goes from `old` to `new`; in `old`."""
    change = np.subtract(new, old, out=old)
    change *= shares
    return np.add(change, total, out=change)


class _WindowTable(NamedTuple):
    """The V distinct windows that some protocols give the metrics, each a row of a table.

    Those that are the same in every protocol come first, and those of the swaps last.
    """

    metric: np.ndarray  # (V,)
    best: np.ndarray  # (V, S, 1), like the next
    worst: np.ndarray
    n_fixed: int
    mixing: np.ndarray  # (S, whole protocol, V) the shares with which rows make a cell's JEDI
    swapped: np.ndarray  # the row that each swap replaces

    @classmethod
    def of(
        cls, a: Protocols, b: Protocols | None, swaps: np.ndarray, scaled: bool, dtype: np.dtype
    ) -> Self:
        n_samples, n_metrics = a.best.shape
        varies, own = np.zeros((n_metrics, 2), dtype=int), np.array(a[:2])
        varies[*swaps.T] = 1
        moves = np.any(varies, axis=1) | (own != own[:, :1]).any(axis=(0, 1)) | scaled
        # A row is known by its metric, and by whether its best and its worst are those of `b`.
        of_a = [(k, 0, 0) for k in range(n_metrics)]
        of_b = [(k, best, worst) for k, (best, worst) in enumerate(varies.tolist())]
        of_swaps = [(k, 1 - bound, bound) for k, bound in swaps.tolist()]
        others = sorted({*of_a, *of_b} - {*of_swaps}, key=lambda row: (moves[row[0]], row))
        places = {row: place for place, row in enumerate(others + of_swaps)}

        wholes = [(a, of_a)] if b is None else [(a, of_a), (b, of_b), (b, of_a)]
        mixing = np.zeros((n_samples, len(wholes), len(places)), dtype)
        for whole, (weighted, rows) in enumerate(wholes):
            mixing[:, whole, [places[row] for row in rows]] = weighted.shares
        metric, *sources = np.transpose([*places])
        bounds = np.array([own, (b or a)[:2]], dtype)[..., None]
        best, worst = (bounds[source, bound, :, metric] for bound, source in enumerate(sources))
        swapped = np.array([places[of_a[k]] for k in swaps[:, 0]], dtype=int)
        return cls(metric, best, worst, int((~moves).sum()), mixing, swapped)


@np.errstate(all="ignore")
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
    of its own. `scale` (K, S, G) multiplies the values. The work is in their dtype.
    """
    # numpy copies rows that are shorter than its buffer before it broadcasts along them.
    np.setbufsize(256)
    swaps = np.empty((0, 2), dtype=int) if swaps is None else swaps
    windows = _WindowTable.of(a, b, swaps, scale is not None, values.dtype)
    (n_groups, n_scenes), counts = counts.shape, counts.astype(values.dtype)
    sums = np.zeros((windows.mixing.shape[1] + len(swaps), len(a.best), n_groups))
    for groups in _spans(n_groups, ROW // n_scenes):
        for scenes in _spans(n_scenes, ROW):
            tile, counted = values[windows.metric, None, groups, scenes], counts[groups, scenes]
            scales = None if scale is None else scale[windows.metric, :, groups, None]
            sums[..., groups] += _tile_sums(tile, counted, floor, windows, scales)
    return sums


def _spans(length: int, most: int) -> list[slice]:
    return [slice(start, start + max(most, 1)) for start in range(0, length, max(most, 1))]


def _tile_sums(
    tile: np.ndarray,
    counts: np.ndarray,
    floor: float,
    windows: _WindowTable,
    scale: np.ndarray | None,
) -> np.ndarray:
    """(·, S, G) from (V, 1, G, N) values, a few protocols at a time."""
    (n_samples, n_wholes, n_rows), n_swaps = windows.mixing.shape, len(windows.swapped)
    flat, step = tile.reshape(n_rows, 1, -1), min(n_samples, max(1, TILE // tile.size))
    table, cells = (
        np.empty((n, step, counts.size), tile.dtype) for n in (n_rows, n_wholes + n_swaps)
    )
    ends = np.dstack([flat.min(axis=-1), flat.max(axis=-1)])
    has_zeros = (
        scale is not None or not desirability(ends, windows.best, windows.worst, floor).all()
    )
    lowest = log_of_zero(windows.mixing, tile.dtype)
    shares = windows.mixing[:, 0, windows.swapped].T[..., None]
    # One metric's desirability is the JEDI itself, so then the rows of the table are summed.
    is_single = not windows.metric.any()
    sums = np.empty((n_rows if is_single else len(cells), n_samples, len(counts)))
    for some in _spans(n_samples, step):
        mixing, fresh = windows.mixing[some], slice(windows.n_fixed if some.start else 0, None)
        rows, found = table[:, : len(mixing)], cells[:, : len(mixing)]
        own = flat if scale is None else (tile * scale[:, some]).reshape(rows.shape)
        window = own[fresh], windows.best[fresh, some], windows.worst[fresh, some], floor
        if is_single:
            desirability(*window, out=rows[fresh])
            found = rows
        else:
            logs = log_desirability(*window, out=rows[fresh])
            if has_zeros:
                logs.clip(lowest, 0, out=logs)
            # A vector at a time, which with many metrics is twice as fast as one product.
            wholes = found[:n_wholes].swapaxes(0, 1)[:, :, None]
            np.matmul(mixing[:, :, None], rows.swapaxes(0, 1)[:, None], out=wholes)
            # In its default mode, `take` would write to a buffer first.
            old = rows.take(windows.swapped, axis=0, out=found[n_wholes:], mode="clip")
            swap_metrics(found[0], old, rows[n_rows - n_swaps :], shares[:, some])
            np.exp(found, out=found)
        sums[:, some] = np.vecdot(found.reshape(len(found), -1, *counts.shape), counts)
    if is_single:
        return sums[[*windows.mixing[0].argmax(axis=1), *range(n_rows - n_swaps, n_rows)]]
    return sums


def shifted_ratios(
    contrasts: Contrasts, kept: np.ndarray, basis: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """(·, R, P, K) Φ's packed ratio when one metric's values in one phase move by their `shifts`.

    `shifts` is (P, K, R, N), 0 on dropped scenes, and `basis` (J, P) makes the contrasts' rows from
    phases. Whitened, a metric's residual on the others is one direction, and the effect changes
    along that alone. It is NaN where the residual all but vanishes, and digits with it.
    """
    n, n_metrics = kept.sum(axis=-1), shifts.shape[1]
    means = shifts.sum(axis=-1) / n
    centred = (shifts - means[..., None]) * kept
    own_squares = np.vecdot(centred, centred).T * np.square(basis).sum(axis=0)
    own_effects = basis[-len(contrasts.offset) :].T[..., None, None] * means[:, None] * np.sqrt(n)
    # (P, R, K, K moved); the deviations need no centring beside centred shifts.
    by_phase = combine_phases(basis.T, contrasts.deviations)
    products = by_phase.swapaxes(1, 2) @ centred.transpose(0, 2, 3, 1)

    matrix, squares = contrasts.error_and_effect(*contrasts.totals(n))
    effect = np.moveaxis(linalg.whiten(matrix, squares)[..., 0], -1, 0)
    whitener = np.linalg.inv(np.triu(np.moveaxis(matrix[:, :n_metrics, :, 0], -1, 0))).mT
    lengths = 1 / np.hypot.reduce(whitener, axis=1, initial=0)
    products = whitener @ products
    ratios = []
    for k in range(n_metrics):
        direction, length = whitener[..., k] * lengths[:, [k]], lengths[:, k]
        shift, squared = products[..., k], own_squares[:, k].T
        along, before = np.vecdot(shift, direction), np.einsum("rk,rkj->rj", direction, effect)
        residual = (length + along) ** 2 + squared - np.vecdot(shift, shift)
        residual[residual < 1e-6 * (length**2 + squared)] = np.nan
        after = (length + along)[..., None] * before + own_effects[:, :, k].swapaxes(1, 2)
        after -= np.einsum("prk,rkj->prj", shift, effect)
        change = (after / np.sqrt(residual)[..., None] - before).T
        ratios.append(
            ratio_of(effect.transpose(1, 2, 0)[..., None] + direction.T[:, None, :, None] * change)
        )
    return np.stack(ratios, axis=-1)
