"""Sobol' indices of a model, with bootstrap intervals.

They are functions of sums, so that batches add up and a resample is a matrix product.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from rpx_xr.analysis.chunks import slices, working
from rpx_xr.errors import RpxError, check_count, check_fraction
from rpx_xr.kernels.draws import draw_counts
from rpx_xr.kernels.intervals import quantiles, tail_shares
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import MAX_SAMPLES, PILOT_SAMPLES, Samples, SampleStream
from rpx_xr.sensitivity.model import Model, Outputs, choose_output, note_variables
from rpx_xr.sensitivity.protocols import DEFAULT_SPREAD, OtherProtocols

# Samples are dealt at random into about this many groups, and the groups are resampled. The
# intervals are those of resampling the samples, at a cost that does not grow with their number.
_GROUPS = 256
_MAX_RESAMPLES = 100_000
_RESAMPLED_VALUES = 2**18
# An output whose standard deviation is below this share of its mean holds only rounding error.
_ROUNDING = 1e-13


def sobol(
    model: Model,
    *,
    output: str | None = None,
    n_samples: int = 4096,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    rng: Rng = None,
) -> xr.Dataset:
    """The share of the output's variance that each factor causes, in (k + 2)·n evaluations.

    A and B are independent samples of the inputs, and ABᵢ is A with factor i taken from B. With f
    centred, the first-order index is mean(f(B)·(f(ABᵢ) − f(A)))/Var f [1]_ and the total-order
    index is mean((f(A) − f(ABᵢ))²)/(2 Var f) [2]_. The model's noise is no part of f.

    Parameters
    ----------
    model : Model
        Its jointly distributed inputs are one factor.
    output : str, optional
        Which of several named outputs to take.
    n_samples : int
        The size n of A and of B. A power of two is the most accurate.
    n_resamples : int
        For the percentile intervals.
    confidence_level : float
        Of those intervals.
    rng : int, numpy Generator or SeedSequence, optional
        The seed, which the result records.

    Returns
    -------
    xarray.Dataset
        Along `factor`: `first_order`, `total_order` and their difference `interaction`, each with
        `_low` and `_high`. Also `unexplained`, which is 1 less the sum of the first-order indices,
        and the output's `expectation` and `variance`. Where the variance is zero the indices are
        NaN, and `notes` and `note_codes` say so.

    References
    ----------
    .. [1] Saltelli et al. (2010), Computer Physics Communications 181, 259-270.
    .. [2] Jansen (1999), Computer Physics Communications 117, 35-43.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, sobol
    >>> model = Model(lambda x, y: x + 2 * y, inputs={"x": stats.norm(), "y": stats.norm()})
    >>> sobol(model, rng=0).total_order.values.round(2)
    array([0.2, 0.8])
    """
    sampling = Sampling.checked(n_samples, n_resamples, confidence_level, rng)
    swaps: _Swaps | OtherProtocols
    if isinstance(model, CubeModel) and not model.factors:
        choose_output([model.runs.statistic.name], output)
        swaps = OtherProtocols(model, DEFAULT_SPREAD)
        defaults = {
            "distributions": dict.fromkeys(swaps.names, "uniform"),
            "spread": DEFAULT_SPREAD,
        }
    else:
        swaps, defaults = _Swaps(model, output), {}
    variables, constant, _ = share_variance(swaps, sampling)
    notes = model.notes(constant.size)
    notes.add(constant, "zero_variance")
    attrs = model.stamp(
        "sobol",
        output=swaps.labels.name,
        n_evaluations=(len(swaps.names) + 2) * sampling.n_samples,
        **sampling._asdict(),
        **defaults,
    )
    coords = {**swaps.labels.coords, "factor": swaps.names}
    return xr.Dataset(variables | note_variables(notes, swaps.labels), coords, attrs)


class Sampling(NamedTuple):
    n_samples: int
    n_resamples: int
    confidence_level: float
    seed: int

    @classmethod
    def checked(cls, n_samples: int, n_resamples: int, confidence_level: float, rng: Rng) -> Self:
        check_count("n_samples", n_samples, 2, MAX_SAMPLES)
        check_count("n_resamples", n_resamples, 50, _MAX_RESAMPLES)
        check_fraction("confidence_level", confidence_level)
        return cls(int(n_samples), int(n_resamples), confidence_level, resolve_seed(rng))


class _Swaps:
    """One output of a model, when its factors are swapped between two samples."""

    def __init__(self, model: Model, output: str | None) -> None:
        self.outputs = Outputs(model, output)
        if not model.factors:
            raise RpxError("Sobol indices need inputs. Give a parameter a distribution in inputs.")
        self.factors, self.values_per_sample = model.factors, model.values_per_sample
        self.names = [factor.label for factor in model.factors]

    def __call__(self, a: Samples, b: Samples) -> np.ndarray:
        """(2 + factor, sample, element) at A, at B, and at A with each factor from B."""
        mixed = (a | {name: b[name] for name in factor.names} for factor in self.factors)
        values = np.array([each for own in (a, b, *mixed) for each in self.outputs(own).values()])
        return values.reshape(*values.shape[:2], -1)

    @property
    def labels(self) -> xr.DataArray:
        return next(iter(self.outputs.labels.values()))


def share_variance(
    swaps: _Swaps | OtherProtocols,
    sampling: Sampling,
    tally: Callable[[Samples, np.ndarray], Any] = lambda samples, outputs: None,
) -> tuple[dict[str, xr.Variable], np.ndarray, list[Any]]:
    """`sobol`'s variables, which elements are constant, and a `tally` of each batch of A, f(A)."""
    n_samples, n_resamples, confidence_level, seed = sampling
    stream = SampleStream(swaps.factors, seed, n_samples, n_copies=2)
    group_size = math.ceil(n_samples / _GROUPS)

    def group_sums(values: np.ndarray, start: int, n_in_stretch: int) -> np.ndarray:
        # Neighbours in a Sobol' sequence balance each other, so groups of them would vary less
        # than the estimate does.
        order = np.random.default_rng([start, 2, seed]).permutation(values.shape[1])
        n_groups = math.ceil(n_in_stretch / group_size)
        return _sums_by_group((values - centre) / scale, start % n_groups + order, n_groups)

    def summed(stretch: SampleStream, batch_size: int) -> tuple[np.ndarray, list[Any]]:
        size, total, tallies = stretch.size, np.zeros(()), []
        for a, b in stretch.batches(batch_size):
            values = swaps(a, b)
            total = total + group_sums(values, stretch.start - values.shape[1], size)
            tallies.append(tally(a, values[0]))
        return total, tallies

    with working():
        a, b = stream.take(PILOT_SAMPLES)
        pilot, labels = swaps(a, b), swaps.labels
        centre, scale = _location_and_scale(pilot.reshape(-1, labels.size))
        stretches = [(group_sums(pilot, 0, pilot.shape[1]), [tally(a, pilot[0])])]
        width = max(swaps.values_per_sample, labels.size)
        stretches += stream.share_out(summed, width, "Sobol indices")
        sums = np.concatenate([own for own, _ in stretches])
        counts = draw_counts(seed, 0, n_resamples, np.array([len(sums)])).astype(float)
        indices, mean, variance = _estimate(sums.sum(axis=0), centre / scale)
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
    return variables, variance == 0, [each for _, own in stretches for each in own]


def _location_and_scale(pilot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a unit for each output of `pilot` (sample, output).

    Sums of squares taken about these keep their digits and neither overflow nor underflow.
    """
    centre = np.median(pilot, axis=0)
    spread = np.abs(pilot - centre).max(axis=0)
    scale = np.where(spread > 0, spread, np.abs(centre))
    return centre, np.where(scale > 0, scale, 1.0)


def _sums_by_group(values: np.ndarray, places: np.ndarray, n_groups: int) -> np.ndarray:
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


def _estimate(sums: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (term, ...) sums: the (3, factor, ...) indices, the mean and the variance.

    The indices are NaN where the output does not vary. `offset` is the centre that was taken from
    each output, in the unit of the sums.
    """
    means = sums[1:] / sums[0]
    mean = means[0] / 2
    variance = means[1] / 2 - mean**2
    varies = variance > (_ROUNDING * (offset + mean)) ** 2 + _ROUNDING * mean**2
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
    ends = np.full((3, n_terms // 3 - 1, n_outputs, 2), np.nan)
    varying = np.flatnonzero(_estimate(sums.sum(axis=0), offset)[2] > 0)
    for some in slices(len(varying), _RESAMPLED_VALUES // (len(counts) * n_terms)):
        own = varying[some]
        resampled = np.tensordot(sums[..., own], counts, axes=(0, 1))
        ends[:, :, own] = quantiles(_estimate(resampled, offset[own, None])[0], tails)
    return np.moveaxis(ends, -1, 0)
