"""Sobol' indices as functions of sums, so that batches add up and a resample is a matrix product.

First order after Saltelli et al. (2010), total order after Jansen (1999).
"""

from typing import NamedTuple

import numpy as np

from rpx_xr.kernels.intervals import quantiles

# An output whose standard deviation is below this share of its mean holds only rounding error.
ROUNDING = 1e-13

_RESAMPLED_VALUES = 2**18


class Indices(NamedTuple):
    """`indices` is (3, factor, ..., output): first order, total order and their difference."""

    indices: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def location_and_scale(pilot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a unit for each output of `pilot` (sample, output).

    Sums of squares taken about these keep their digits and neither overflow nor underflow.
    """
    centre = np.median(pilot, axis=0)
    spread = np.abs(pilot - centre).max(axis=0)
    scale = np.where(spread > 0, spread, np.abs(centre))
    return centre, np.where(scale > 0, scale, 1.0)


def sums_by_group(values: np.ndarray, places: np.ndarray, n_groups: int) -> np.ndarray:
    """The sums that the estimators need, within each group of samples: (group, term, output).

    `values` is (2 + factor, sample, output): f(A), f(B), then each f(AB_i), all about one centre.
    The samples are dealt to the groups in turn, each at its own one of the `places`.
    """
    n_rounds, n_outputs = places.max() // n_groups + 1, values.shape[-1]
    dealt = np.zeros((len(values), n_rounds * n_groups, n_outputs))
    dealt[:, places] = values
    dealt = dealt.reshape(len(values), n_rounds, n_groups, n_outputs)
    both, change = dealt[:2], dealt[2:]
    change -= dealt[0]
    sizes = np.bincount(places % n_groups, minlength=n_groups)
    terms = [
        np.broadcast_to(sizes[:, None], (1, n_groups, n_outputs)),
        both.sum(axis=(0, 1))[None],
        np.einsum("frgo,frgo->go", both, both)[None],
        change.sum(axis=1),
        np.einsum("frgo,rgo->fgo", change, dealt[1]),
        np.einsum("frgo,frgo->fgo", change, change),
    ]
    return np.concatenate(terms).swapaxes(0, 1)


def estimate(sums: np.ndarray, offset: np.ndarray) -> Indices:
    """The indices from `sums` (term, ..., output), NaN where the output does not vary.

    `offset` is the centre that was taken from each output, in the unit of the sums.
    """
    means = sums[1:] / sums[0]
    mean = means[0] / 2
    variance = means[1] / 2 - mean**2
    varies = variance > (ROUNDING * (offset + mean)) ** 2 + ROUNDING * mean**2
    divisor = np.where(varies, variance, np.nan)
    change, product, square = np.split(means[2:], 3)
    first = (product - mean * change) / divisor
    total = square / (2 * divisor)
    variance = np.where(varies | np.isnan(variance), variance, 0.0)
    return Indices(np.stack([first, total, total - first]), offset + mean, variance)


def intervals(
    sums: np.ndarray, offset: np.ndarray, counts: np.ndarray, confidence_level: float
) -> np.ndarray:
    """Percentile intervals (2, 3, factor, output) from resampled groups.

    `sums` is (group, term, output) and `counts` is (resample, group).
    """
    n_terms, n_outputs = sums.shape[1:]
    step = max(1, _RESAMPLED_VALUES // (len(counts) * n_terms))
    tails = np.array([1 - confidence_level, 1 + confidence_level]) / 2
    ends = np.full((3, n_terms // 3 - 1, n_outputs, 2), np.nan)
    varying = np.flatnonzero(estimate(sums.sum(axis=0), offset).variance > 0)
    for start in range(0, len(varying), step):
        own = varying[start : start + step]
        resampled = np.tensordot(sums[..., own], counts, axes=(0, 1))
        ends[:, :, own] = quantiles(estimate(resampled, offset[own, None]).indices, tails)
    return np.moveaxis(ends, -1, 0)
