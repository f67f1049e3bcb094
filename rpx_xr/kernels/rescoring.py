"""How JEDI and Φ change with one metric: their derivatives, and a step at that metric's cost alone.

Axes: S samples, K metrics, G groups of cells, N scenes, P phases, R runs, J rows of contrasts.
"""

import math
from typing import Any

import numpy as np
from scipy.special import entr

from rpx_xr.kernels import linalg
from rpx_xr.kernels.jedi import Windows, cell_jedi, desirability, log_desirability, position
from rpx_xr.kernels.phi import Contrasts, combine_phases, helmert, ratio_of
from rpx_xr.kernels.phi_terms import PhiTerms, wilks

# The rows of a task's settings, which have a column for each metric.
BEST, WORST, WEIGHT = range(3)
WINDOWS, SCALES = slice(3), slice(3, None)
# The values worked on at once: few enough for the cache, and enough to hide Python's overhead.
TILE = 2**18
_ROW = 2**13
# The most cells that are summed in float32, which then errs by less than 1e-6.
_BLOCK = 256
# Positions in a window, of which the first is below every worst.
_GRID = np.append(-np.inf, np.arange(1, 256) / 200)


def jedi_slopes(
    counts: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
    worst: np.ndarray,
    weight: np.ndarray,
    floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Σ counts × JEDI over the scenes of (S, K, ..., N) values, and its (4, S, K, ...) derivatives.

    They are by best, worst and weight, which broadcast against the values, and by the values'
    relative change. A clipped value has no slope, nor has any value of a cell whose JEDI is zero. A
    value exactly where clipping starts has the mean of the slopes on its two sides.
    """
    cells = cell_jedi(values, best, worst, weight, floor, axis=1)[:, None]
    place = position(values, best, worst)
    sides = (place > floor).view(np.int8) - (place < floor) + (place < 1) - (place > 1)
    desirability = place.clip(floor, 1, out=place)
    totals, share = (
        np.vecdot(cells[:, 0], counts),
        cells * counts / weight.sum(axis=1, keepdims=True),
    )
    # Where a desirability is 0, so is the cell's share or the metric's weight.
    cells[cells == 0] = 1
    np.copyto(desirability, cells, where=desirability == 0)
    by_value = share * sides / desirability
    logs = np.log(desirability / cells)
    rate = (weight / (best - worst) / 2)[..., 0]
    # Wherever there is a slope, the desirability is the place, and unlike the place it is bounded.
    by_best = -np.vecdot(by_value, desirability) * rate
    by_worst = -by_best - by_value.sum(axis=-1) * rate
    relative = np.vecdot(by_value, values) * rate
    return totals, np.array([by_best, by_worst, np.vecdot(share, logs), relative])


def jedi_changes(values: np.ndarray, others: np.ndarray, windows: Windows) -> np.ndarray:
    """In cells' JEDI, when one metric at a time has `others` for its (K, G, R, N) values."""
    best, worst, weight = np.array([windows.best, windows.worst, windows.weight])[
        ..., None, None, None
    ]
    shares = weight / weight.sum()
    old, new = (
        log_desirability(each, best, worst, windows.floor).clip(_log_of_zero(shares, np.float64), 0)
        for each in (values, others)
    )
    total = (old * shares).sum(axis=0)
    return np.exp(total + (new - old) * shares) - np.exp(total)


class SwappedWindows:
    """JEDI under the windows of a Sobol' step, along a first axis of its results.

    They are the (S, 3, K) windows `a`; `b`; `a` with `b`'s weights; and `a` with each of `b`'s
    bounds in `swaps`, rows of (metric, BEST or WORST). No other bound differs.
    """

    def __init__(
        self, a: np.ndarray, b: np.ndarray, swaps: np.ndarray, floor: float, dtype: Any
    ) -> None:
        self.n_samples, _, self.n_metrics = a.shape
        (self.swapped, bound), self.floor, self.dtype = swaps.T, floor, dtype
        # Each of the W windows is applied once: those of `a`, of the swaps, and the rest of `b`'s.
        own, twice = np.arange(self.n_metrics), np.flatnonzero(np.bincount(self.swapped) == 2)
        self.metrics = np.concatenate([own, self.swapped, twice])
        mixed = np.where(np.arange(3)[:, None] == bound, b[..., self.swapped], a[..., self.swapped])
        windows = np.dstack([a, mixed, b[..., twice]])[:, :WEIGHT].astype(dtype)
        self.best, self.worst = windows.transpose(1, 2, 0)[..., None]
        weights = np.array([a[:, WEIGHT], b[:, WEIGHT]])
        # (2, S, K) of `a` and `b`. float32 would take a far smaller share for none.
        shares = (weights / weights.sum(axis=-1, keepdims=True)).clip(1e-30 * (weights > 0))
        self.shares = shares.astype(dtype)
        # (S, W) under `b`, whose window for a metric is the last.
        self.of_b = np.zeros((self.n_samples, len(self.metrics)), dtype)
        self.of_b[:, [np.flatnonzero(self.metrics == k)[-1] for k in own]] = shares[1]
        self.lowest = _log_of_zero(shares.min(axis=(0, 1)), dtype)[self.metrics]

    @np.errstate(divide="ignore")
    def totals(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(·, S, G) of finite (K, G, N) values with their (G, N) counts."""
        n_groups, n_scenes = counts.shape
        n_blocks = math.ceil(n_scenes / _BLOCK)
        length, padding = math.ceil(n_scenes / n_blocks), [(0, 0), (0, -n_scenes % n_blocks)]
        values = np.pad(values, [(0, 0), *padding]).reshape(self.n_metrics, -1, length)
        counts = np.pad(counts, padding).reshape(-1, length).astype(self.dtype)
        totals = np.empty((len(counts), 3 + len(self.swapped), self.n_samples))
        for blocks in _spans(len(counts), _ROW // length):
            tile, own = (
                values[self.metrics, blocks].reshape(len(self.metrics), 1, -1),
                counts[blocks],
            )
            for some in _spans(self.n_samples, 2 * TILE // tile.size):
                rows = desirability(tile, self.best[:, some], self.worst[:, some], self.floor)
                if self.n_metrics == 1:  # its desirability is the JEDI itself
                    cells = rows[[0, -1, 0, *range(1, 1 + len(self.swapped))]]
                else:
                    cells = self._jedi(self._logs(rows), some)
                found = cells.reshape(-1, *own.shape).swapaxes(0, 1) @ own[..., None]
                totals[blocks, :, some] = found.reshape(len(own), len(cells), -1)
        return totals.reshape(n_groups, n_blocks, *totals.shape[1:]).sum(axis=1).transpose(1, 2, 0)

    def least_totals(self, histograms: np.ndarray, n_effective: np.ndarray) -> np.ndarray:
        """A lower bound on `totals` from the groups' `sketch`, whatever their number of cells.

        By Jensen's inequality, Σ J ≥ exp(Σ p·log J − Σ p·log p) for any weights p that add to 1.
        And log J is a sum over the metrics, which does not rise when values are rounded down.
        """
        logs = self._logs(desirability(_GRID.astype(self.dtype), self.best, self.worst, self.floor))
        return self._jedi(logs @ histograms[self.metrics].mT, slice(None)) * n_effective

    def _logs(self, rows: np.ndarray) -> np.ndarray:
        return np.log(rows, out=rows).clip(self.lowest[:, None, None], self.dtype(0), out=rows)

    def _jedi(self, logs: np.ndarray, some: slice) -> np.ndarray:
        """(·, S, cell) from (W, S, cell) logs. A swap changes one term of `a`'s sum."""
        cells = np.empty((3 + len(self.swapped), *logs.shape[1:]), self.dtype)
        by_sample, of_a = logs.swapaxes(0, 1), slice(self.n_metrics)
        np.matmul(self.shares[:, some, None], by_sample[:, of_a], out=cells[:3:2, :, None])
        np.matmul(self.of_b[some, None], by_sample, out=cells[1, :, None])
        # In its default mode, `take` would write to a buffer first.
        changes = logs.take(self.swapped, axis=0, out=cells[3:], mode="clip")
        np.subtract(logs[self.n_metrics :][: len(changes)], changes, out=changes)
        changes *= self.shares[0, some, self.swapped, None]
        changes += cells[0]
        return np.exp(cells, out=cells)


def sketch(places: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where cells' (..., N) weights lie, for each metric, and the exponential of their entropy.

    Their (K, ..., N) positions in a window are rounded down to a grid. Any weights give a bound,
    and those in proportion to JEDI a tight one.
    """
    points = np.searchsorted(_GRID, places, side="right") - 1
    weights = np.nan_to_num(weights / weights.sum(axis=-1, keepdims=True))
    histograms = np.zeros((*places.shape[:-1], len(_GRID)), places.dtype)
    np.add.at(histograms, (*np.indices(places.shape, sparse=True)[:-1], points), weights)
    return histograms, np.exp(entr(weights).sum(axis=-1)) * weights.any(axis=-1)


def _spans(length: int, most: int) -> list[slice]:
    return [slice(start, start + max(most, 1)) for start in range(0, length, max(most, 1))]


def _log_of_zero(shares: np.ndarray, dtype: Any) -> np.ndarray:
    """Stand-ins for −∞ that can be subtracted, and still make a cell 0 at these shares of it."""
    shares = np.where(shares > 0, shares, 1)
    return ((np.log(np.finfo(dtype).smallest_subnormal) - 2) / shares).astype(dtype)


def wilks_slopes(terms: PhiTerms, state: np.ndarray) -> np.ndarray:
    """(P, K, R, N) by each value. Φ changes by −Φ/s·tr(G⁻¹dG)."""
    return _trace_slopes(terms, power=1) * wilks(terms, state)


def pillai_slopes(terms: PhiTerms, _: np.ndarray) -> np.ndarray:
    """As `wilks_slopes`. Φ changes by −tr(G⁻²dG)/s."""
    return _trace_slopes(terms, power=2)


def _trace_slopes(terms: PhiTerms, power: int) -> np.ndarray:
    """With B = √N·Mᵀ, W = E⁻¹B and G = I + BᵀW, dG = dBᵀW + WᵀdB − WᵀdE·W."""
    contrasts, n = terms.contrasts, terms.kept.sum(axis=-1)
    upper, z = _whitened(contrasts, n)
    failed = ~np.isfinite(z).all(axis=(1, 2), keepdims=True)
    upper = np.where(failed, np.eye(z.shape[1]), upper)
    # In the singular vectors of Z = U⁻ᵀB, G is diagonal, which keeps a huge effect's digits.
    left, size, right = np.linalg.svd(np.where(failed, 0.0, z), full_matrices=False)
    size, directions = size[:, None], np.linalg.solve(upper, left)
    pull = (1 / (1 + size**2)) ** power * size * -2 / np.maximum(contrasts.rank, 1)[:, None, None]
    pulled = directions * pull

    residuals = contrasts.deviations - contrasts.deviations.sum(axis=-1, keepdims=True) / n[:, None]
    slopes = (-pulled @ (directions * size).mT @ residuals.swapaxes(1, 2)).swapaxes(1, 2)
    slopes[-len(contrasts.offset) :] += (pulled @ right).T[..., None] / np.sqrt(n)[:, None]
    slopes = np.where(terms.kept & contrasts.used[..., None], slopes, 0.0)
    return combine_phases(_basis(contrasts).T, slopes)


def shifted_ratios(contrasts: Contrasts, kept: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(·, R, P, K) Φ's packed ratio when one metric's values in one phase move by their `shifts`.

    `shifts` is (P, K, R, N), 0 on dropped scenes. Whitened, a metric's residual on the others is
    one direction, and the effect changes along that alone. It is NaN where the residual all but
    vanishes, and digits with it.
    """
    n, basis = kept.sum(axis=-1), _basis(contrasts)
    means = shifts.sum(axis=-1) / n
    centred = (shifts - means[..., None]) * kept
    own_squares = np.vecdot(centred, centred).T * np.square(basis).sum(axis=0)
    own_effects = basis[-len(contrasts.offset) :].T[..., None, None] * means[:, None] * np.sqrt(n)
    # (P, R, K, K moved); the deviations need no centring beside centred shifts.
    by_phase = combine_phases(basis.T, contrasts.deviations)
    products = by_phase.swapaxes(1, 2) @ centred.transpose(0, 2, 3, 1)

    upper, effect = _whitened(contrasts, n)
    whitener = np.linalg.inv(upper).mT
    lengths = 1 / np.hypot.reduce(whitener, axis=1, initial=0)
    products = whitener @ products
    ratios = []
    for k in range(shifts.shape[1]):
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


def _whitened(contrasts: Contrasts, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R, K, K) the U of E = UᵀU, and (R, K, P − 1) the effect Z = √N·U⁻ᵀMᵀ."""
    matrix, squares = contrasts.error_and_effect(*contrasts.totals(n))
    effect = np.moveaxis(linalg.whiten(matrix, squares)[..., 0], -1, 0)
    return np.triu(np.moveaxis(matrix[:, : len(matrix), :, 0], -1, 0)), effect


def _basis(contrasts: Contrasts) -> np.ndarray:
    """(J, P): its rows as combinations of its phases. Only a pooled one has their mean."""
    return helmert(len(contrasts.offset) + 1)[-len(contrasts.deviations) :]
