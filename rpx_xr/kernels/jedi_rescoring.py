"""How JEDI changes when windows, weights or values do.

Axes: S samples of a protocol, K metrics, G groups of cells and N scenes.
"""

from typing import NamedTuple, Self

import numpy as np

from rpx_xr.kernels.jedi import cell_jedi, position

# The rows of a task's settings, which have a column for each metric. A scale multiplies a
# metric's values in one phase, and there is a row of scales for each phase.
BEST, WORST, WEIGHT = range(3)
WINDOWS, SCALES = slice(3), slice(3, None)

# 2 to this power is 0 in float64, whose smallest number is 2**-1074.
UNDERFLOW_EXPONENT = -1100


def jedi_slopes(
    values: np.ndarray, best: np.ndarray, worst: np.ndarray, weight: np.ndarray, floor: float
) -> np.ndarray:
    """(4, S, K, ...) each cell's derivatives by best, worst, weight and the log of its value.

    The arguments broadcast against (S, K, ...) values. A cell's JEDI is J = Π dₖ^sₖ, with the
    desirability d = (x − worst)/(best − worst) and the share s = weight/Σ weights. So

        ∂J/∂x = J·s/(d·(best − worst))        ∂J/∂best = −d·∂J/∂x
        ∂J/∂weight = J·log(d/J)/Σ weights     ∂J/∂worst = −(1 − d)·∂J/∂x

    A clipped value has no slope, nor has any value of a cell whose JEDI is zero. A value exactly
    where clipping starts has the mean of the slopes on its two sides.
    """
    jedi = cell_jedi(values, best, worst, weight, floor, axis=1)[:, None]
    unclipped = position(values, best, worst)
    desirability = unclipped.clip(floor, 1)
    # 1 inside the window, ½ on either end of it, and 0 outside.
    inside = (np.sign(unclipped - floor) + np.sign(1 - unclipped)) / 2
    total_weight = weight.sum(axis=1, keepdims=True)

    # Where d is 0, either J or the metric's weight is 0 too, and the slopes are taken as 0.
    jedi_over_d = np.where(desirability * jedi > 0, jedi / desirability, 0.0)
    by_value = jedi_over_d * inside * (weight / total_weight / (best - worst))
    by_weight = np.where(jedi_over_d > 0, -jedi * np.log(jedi_over_d) / total_weight, 0.0)
    by_best, by_worst = -desirability * by_value, (desirability - 1) * by_value
    return np.array([by_best, by_worst, by_weight, by_value * values])


def distinct_cells(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K, G, N) values and their (G, N) counts, with each group's equal cells merged into one.

    Right-or-wrong scores leave a few cells in a group, however many scenes it has. For two such
    metrics on 4 models × 2,000 scenes × 76 phases, `of_scores` takes 0.4 s in place of 12 s.
    """
    # Sorting by a weighted sum of the metrics brings equal cells side by side. The weights are
    # irrational, so that unequal cells such as (0, 1) and (1, 0) seldom have the same sum. If
    # they do, fewer cells merge, and the result is still right.
    key = np.tensordot(np.sqrt(np.arange(len(values)) + np.pi), values, axes=1)
    order = key.argsort(axis=-1)
    values = np.take_along_axis(values, order[None], axis=-1)
    is_new = (values[..., 1:] != values[..., :-1]).any(axis=0)
    places = np.pad(is_new.cumsum(axis=-1), [(0, 0), (1, 0)])

    groups = np.arange(len(counts))[:, None]
    merged = np.zeros((*values.shape[:2], places.max() + 1))
    merged[:, groups, places] = values
    merged_counts = np.zeros(merged.shape[1:])
    np.add.at(merged_counts, (groups, places), np.take_along_axis(counts, order, axis=-1))
    return merged, merged_counts


class _SampledWindows(NamedTuple):
    """(S, K, 1) each. A value's *gap* is how far it lies above the worst: desirability × width."""

    worst: np.ndarray
    least_gap: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, best: np.ndarray, worst: np.ndarray, floor: float) -> Self:
        width = (best - worst)[..., None]
        return cls(worst[..., None], floor * width, width)

    def gaps(self, values: np.ndarray, samples: slice) -> np.ndarray:
        """(S, K, cell) for some samples, from (K, cell) values."""
        gaps = values - self.worst[samples]
        return gaps.clip(self.least_gap[samples], self.width[samples], out=gaps)

    def log_gaps(self, values: np.ndarray, samples: slice) -> np.ndarray:
        gaps = self.gaps(values, samples)
        return np.log2(gaps, out=gaps)


class SwappedJedi:
    """JEDI under all the protocols of a Sobol' step, for metrics where higher is better.

    Given two (S, 3, K) samples A and B of best, worst and weight, the protocols are, in order: A;
    B; A with B's weights; and for each kind of bound in `kinds`, A with one metric's bound from B.

    log J = Σ sₖ·log dₖ, so a swap changes one term of A's sum. That takes 2K logarithms where
    scoring each protocol whole takes K·(K + 3). It is 3.3 times as fast on 10 models
    × 1,000 scenes × 3 phases × 4 metrics (0.5 s against 1.7 s).
    """

    def __init__(self, a: np.ndarray, b: np.ndarray, kinds: list[int], floor: float) -> None:
        self._a, self._b = (_SampledWindows.of(x[:, BEST], x[:, WORST], floor) for x in (a, b))
        mixed = {
            BEST: _SampledWindows.of(b[:, BEST], a[:, WORST], floor),
            WORST: _SampledWindows.of(a[:, BEST], b[:, WORST], floor),
        }
        # Where only one kind of bound varies, a swapped window is B's.
        self._swapped = [mixed[kind] if len(kinds) > 1 else self._b for kind in kinds]

        # (S, 1, K) each. All weights are above 0.
        self._shares_a, self._shares_b = (
            (x[:, WEIGHT] / x[:, WEIGHT].sum(axis=-1, keepdims=True))[:, None] for x in (a, b)
        )
        # A stand-in for log 0 that can be subtracted again, and still makes its cell's JEDI 0.
        self._log_zero = UNDERFLOW_EXPONENT / np.minimum(self._shares_a, self._shares_b).mT

        # JEDI is the geometric mean of the gaps over that of the widths, which a perfect cell has.
        perfect = np.full((a.shape[-1], 1, 1), np.inf)
        self._perfect = self._sums(perfect, np.ones((1, 1)), slice(None))

    def totals(self, values: np.ndarray, counts: np.ndarray, samples: slice) -> np.ndarray:
        """(S, protocol, G) Σ counts × JEDI for some samples, from (K, G, N) values."""
        return self._sums(values, counts, samples) / self._perfect[samples]

    def _sums(self, values: np.ndarray, counts: np.ndarray, samples: slice) -> np.ndarray:
        values = values.reshape(len(values), -1)
        if len(values) == 1:
            # One metric's gap is its own geometric mean, and needs no logarithm. That is 3.7
            # times as fast on 10 models × 5,000 scenes × 5 phases (0.6 s against 2.2 s).
            protocols = self._a, self._b, self._a, *self._swapped
            means = (windows.gaps(values, samples) for windows in protocols)
        else:
            means = (np.exp2(logs, out=logs) for logs in self._log_means(values, samples))
        by_group = (mean.reshape(*mean.shape[:2], *counts.shape) for mean in means)
        return np.concatenate([np.vecdot(mean, counts) for mean in by_group], axis=1)

    def _log_means(self, values: np.ndarray, samples: slice) -> list[np.ndarray]:
        """Σ sₖ·log₂ gapₖ under each protocol, in (S, protocols, cell) blocks."""
        shares_a, shares_b = self._shares_a[samples], self._shares_b[samples]
        logs_a, logs_b = self._a.log_gaps(values, samples), self._b.log_gaps(values, samples)
        logs_a.clip(self._log_zero[samples], np.inf, out=logs_a)
        under_a = shares_a @ logs_a
        blocks = [under_a, shares_b @ logs_b, shares_b @ logs_a]
        for windows in self._swapped:
            # under_a + sₖ·(new log − old log), in place.
            logs = logs_b if windows is self._b else windows.log_gaps(values, samples)
            logs -= logs_a
            logs *= shares_a.mT
            logs += under_a
            blocks.append(logs)
        return blocks
