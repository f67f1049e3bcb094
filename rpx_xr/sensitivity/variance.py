"""How an output's variance is shared among factors: Sobol' indices, with bootstrap intervals.

A and B are independent samples of the inputs, and ABᵢ is A with factor i taken from B. The indices
are functions of sums over the samples, so that batches add up and a resample is a matrix product.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.errors import check_count, check_fraction
from rpx_xr.kernels.draws import draw_counts
from rpx_xr.kernels.intervals import quantiles, tail_shares
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.inputs import Factor, Samples
from rpx_xr.sensitivity.sampling import MAX_SAMPLES, PILOT_SAMPLES, SampleStream

# Samples are dealt at random into about this many groups, and the groups are resampled. The
# intervals are those of resampling the samples, at a cost that does not grow with their number.
N_SAMPLE_GROUPS = 256
# With fewer resamples a 95% limit is just the most extreme one. The most take 200 MB of counts.
_MIN_RESAMPLES, _MAX_RESAMPLES = 50, 100_000
# The resampled sums that are held at once: 2 MB.
_RESAMPLED_VALUES = 2**18
# An output whose standard deviation is below this share of its mean holds only rounding error. It
# is about 500 times the precision of float64.
OUTPUT_ROUNDING = 1e-13


class Swappable(Protocol):
    """An output that can be evaluated with its factors swapped between two samples."""

    names: list[str]  # of the factors
    values_per_sample: int

    @property
    def factors(self) -> Sequence[Factor]:
        """What a sample is drawn from."""

    @property
    def labels(self) -> xr.DataArray:
        """The output's dimensions, which are known after the first call."""

    def __call__(self, a: Samples, b: Samples) -> np.ndarray:
        """(2 + factor, sample, element) f(A), f(B), then each f(ABᵢ)."""


class Sampling(NamedTuple):
    """The options of the indices, under the names that a result records."""

    n_samples: int
    n_resamples: int
    confidence_level: float
    seed: int

    @classmethod
    def checked(cls, n_samples: int, n_resamples: int, confidence_level: float, rng: Rng) -> Self:
        check_count("n_samples", n_samples, 2, MAX_SAMPLES)
        check_count("n_resamples", n_resamples, _MIN_RESAMPLES, _MAX_RESAMPLES)
        check_fraction("confidence_level", confidence_level)
        return cls(int(n_samples), int(n_resamples), confidence_level, resolve_seed(rng))


def share_variance(
    output: Swappable,
    sampling: Sampling,
    tally: Callable[[Samples, np.ndarray], Any] = lambda samples, outputs: None,
) -> tuple[dict[str, xr.Variable], np.ndarray, list[Any]]:
    """`sobol`'s variables, which elements are constant, and a `tally` of each batch of A, f(A)."""
    n_samples, n_resamples, confidence_level, seed = sampling
    stream = SampleStream(output.factors, seed, n_samples, n_copies=2)
    group_size = math.ceil(n_samples / N_SAMPLE_GROUPS)

    def group_sums(values: np.ndarray, start: int, n_in_stretch: int) -> np.ndarray:
        # Neighbours in a Sobol' sequence balance each other, so groups of them would vary less
        # than the estimate does.
        order = np.random.default_rng([start, 2, seed]).permutation(values.shape[1])
        n_groups = math.ceil(n_in_stretch / group_size)
        return _sums_by_group((values - centre) / scale, start % n_groups + order, n_groups)

    def sum_stretch(stretch: SampleStream, batch_size: int) -> tuple[np.ndarray, list[Any]]:
        size, total, tallies = stretch.size, np.zeros(()), []
        for a, b in stretch.batches(batch_size):
            values = output(a, b)
            total = total + group_sums(values, stretch.start - values.shape[1], size)
            tallies.append(tally(a, values[0]))
        return total, tallies

    with working():
        # The first batch gives the output's size, and a centre and a unit for the sums.
        a, b = stream.take(PILOT_SAMPLES)
        pilot, labels = output(a, b), output.labels
        centre, scale = _location_and_scale(pilot.reshape(-1, labels.size))
        stretches = [(group_sums(pilot, 0, pilot.shape[1]), [tally(a, pilot[0])])]
        width = max(output.values_per_sample, labels.size)
        stretches += stream.share_out(sum_stretch, width, "Sobol indices")
        sums = np.concatenate([total for total, _ in stretches])

        indices, mean, variance = _estimate(sums.sum(axis=0), centre / scale)
        counts = draw_counts(seed, 0, n_resamples, np.array([len(sums)])).astype(float)
        low, high = _intervals(sums, centre / scale, counts, confidence_level)
        limits = {"": indices, "_low": np.minimum(low, indices), "_high": np.maximum(high, indices)}
        arrays = {
            name + suffix: values[place].T
            for place, name in enumerate(("first_order", "total_order", "interaction"))
            for suffix, values in limits.items()
        }
        arrays["unexplained"] = 1 - indices[0].sum(axis=0)
        arrays |= {"variance": variance * scale * scale, "expectation": mean * scale}

    variables = {}
    for name, array in arrays.items():
        dims = labels.dims + ("factor",) * (array.ndim - 1)
        variables[name] = xr.Variable(dims, array.reshape(labels.shape + array.shape[1:]))
    return variables, variance == 0, [of_batch for _, tallies in stretches for of_batch in tallies]


def _location_and_scale(pilot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a unit for each output of `pilot` (sample, output).

    Sums of squares taken about these keep their digits and neither overflow nor underflow.
    """
    centre = np.median(pilot, axis=0)
    largest_deviation = np.abs(pilot - centre).max(axis=0)
    scale = np.where(largest_deviation > 0, largest_deviation, np.abs(centre))
    return centre, np.where(scale > 0, scale, 1.0)


def _sums_by_group(values: np.ndarray, places: np.ndarray, n_groups: int) -> np.ndarray:
    """The sums that the estimators need, within each group of samples: (group, term, output).

    `values` is (2 + factor, sample, output): f(A), f(B), then each f(ABᵢ), all about one centre.
    The samples are dealt to the groups in turn, in the order that `places` gives.
    The terms are the count, Σf and Σf² over A and B, and for each factor's change
    c = f(ABᵢ) − f(A): Σc, Σc·f(B) and Σc².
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


def _estimate(sums: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (term, ...) sums: the (3, factor, ...) indices, the mean and the variance.

    With f less its mean, and V its variance over A and B:

        first order    Sᵢ = mean(f(B)·(f(ABᵢ) − f(A)))/V      Saltelli et al. (2010)
        total order    Tᵢ = mean((f(A) − f(ABᵢ))²)/(2V)       Jansen (1999)
        interaction    Tᵢ − Sᵢ

    The indices are NaN where the output does not vary. `offset` is the centre that was taken from
    each output, in the unit of the sums.
    """
    means = sums[1:] / sums[0]
    mean = means[0] / 2
    variance = means[1] / 2 - mean**2
    # Rounding comes from the output itself, and from the subtraction on the line above.
    varies = variance > (OUTPUT_ROUNDING * (offset + mean)) ** 2 + OUTPUT_ROUNDING * mean**2
    divisor = np.where(varies, variance, np.nan)
    change, product, square = np.split(means[2:], 3)
    first = (product - mean * change) / divisor
    total = square / (2 * divisor)
    variance = np.where(varies | np.isnan(variance), variance, 0.0)
    return np.stack([first, total, total - first]), offset + mean, variance


def _intervals(
    sums: np.ndarray, offset: np.ndarray, counts: np.ndarray, confidence_level: float
) -> np.ndarray:
    """Percentile intervals (2, 3, factor, output) from resampled groups.

    `sums` is (group, term, output) and `counts` is (resample, group).
    """
    n_terms, n_outputs = sums.shape[1:]
    tails = tail_shares(confidence_level)
    n_factors = n_terms // 3 - 1  # there are three terms for the output, and three for each factor
    ends = np.full((3, n_factors, n_outputs, 2), np.nan)
    varying = np.flatnonzero(_estimate(sums.sum(axis=0), offset)[2] > 0)
    for part in slices(len(varying), _RESAMPLED_VALUES // (len(counts) * n_terms)):
        outputs = varying[part]
        resampled = np.tensordot(sums[..., outputs], counts, axes=(0, 1))
        ends[:, :, outputs] = quantiles(_estimate(resampled, offset[outputs, None])[0], tails)
    return np.moveaxis(ends, -1, 0)
