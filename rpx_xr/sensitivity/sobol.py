"""Sobol' indices of a model, with bootstrap intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rpx_xr.analysis.schedule import one_blas_thread
from rpx_xr.errors import RpxError, check_count, check_fraction
from rpx_xr.kernels import sobol as kernel
from rpx_xr.kernels.draws import draw_counts
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import MAX_SAMPLES, PILOT_SAMPLES, Samples, SampleStream
from rpx_xr.sensitivity.model import Model, check_model, note_variables
from rpx_xr.sensitivity.protocols import DEFAULT_SPREAD, OtherProtocols

INDEX_NAMES = ("first_order", "total_order", "interaction")

# Samples are dealt at random into about this many groups, and the groups are resampled. The
# intervals are those of resampling the samples, at a cost that does not grow with their number.
_GROUPS = 256
_MAX_RESAMPLES = 100_000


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
    check_model(model)
    check_sampling(n_samples, n_resamples, confidence_level)
    if isinstance(model, CubeModel) and not model.factors:
        model = OtherProtocols(model, DEFAULT_SPREAD)
    if not model.factors:
        raise RpxError("Sobol indices need inputs. Give a parameter a distribution in inputs.")
    seed = resolve_seed(rng)
    labels, variables, constant, _ = share_variance(
        model, output, int(n_samples), int(n_resamples), confidence_level, seed
    )
    notes = model.notes(labels.size)
    notes.add(constant, "zero_variance")
    attrs = model.stamp(
        "sobol",
        seed=seed,
        output=labels.name,
        n_samples=n_samples,
        n_evaluations=(len(model.factors) + 2) * int(n_samples),
        n_resamples=n_resamples,
        confidence_level=confidence_level,
    )
    coords = {**labels.coords, "factor": [factor.label for factor in model.factors]}
    return xr.Dataset(variables | note_variables(notes, labels), coords, attrs)


def check_sampling(n_samples: int, n_resamples: int, confidence_level: float) -> None:
    check_count("n_samples", n_samples, 2, MAX_SAMPLES)
    check_count("n_resamples", n_resamples, 50, _MAX_RESAMPLES)
    check_fraction("confidence_level", confidence_level)


class VarianceShares(NamedTuple):
    labels: xr.DataArray  # of one sample of the output
    variables: dict[str, xr.Variable]
    constant: np.ndarray  # for each element of the output
    tallies: list[Any]  # one for each batch


def share_variance(
    model: Model,
    output: str | None,
    n_samples: int,
    n_resamples: int,
    confidence_level: float,
    seed: int,
    tally: Callable[[Samples, np.ndarray], Any] = lambda samples, outputs: None,
) -> VarianceShares:
    """`sobol`'s numbers. `tally` is given each batch of A with f(A), to make more use of them."""
    stream = SampleStream(model.factors, seed, n_samples, n_copies=2)
    with one_blas_thread():
        a, b = stream.take(PILOT_SAMPLES)
        pilot, templates = model.first_call(a, output)
        ((name, labels),) = templates.items()
        values = model.evaluate_swaps(a, b, labels, pilot[name])
        centre, scale = kernel.location_and_scale(values.reshape(-1, labels.size))
        summer = _GroupSums(model, labels, centre, scale, -(-n_samples // _GROUPS), tally)
        first = summer.of_batch(values, len(values[0]), 0, seed), [tally(a, values[0])]
    width = max(model.values_per_sample, labels.size)
    stretches = [first, *stream.share_out(summer, width, "Sobol indices")]
    sums = np.concatenate([own for own, _ in stretches])

    counts = draw_counts(seed, 0, n_resamples, np.array([len(sums)])).astype(float)
    with one_blas_thread():
        found = kernel.estimate(sums.sum(axis=0), centre / scale)
        low, high = kernel.intervals(sums, centre / scale, counts, confidence_level)

    def labelled(array: np.ndarray) -> xr.Variable:
        dims = labels.dims + ("factor",) * (array.ndim - 1)
        return xr.Variable(dims, array.T.reshape(labels.shape + array.shape[:-1]))

    variables = {}
    for position, index in enumerate(INDEX_NAMES):
        estimate = found.indices[position]
        variables[index] = labelled(estimate)
        variables[f"{index}_low"] = labelled(np.minimum(low[position], estimate))
        variables[f"{index}_high"] = labelled(np.maximum(high[position], estimate))
    variables["unexplained"] = labelled(1 - found.indices[0].sum(axis=0))
    with np.errstate(over="ignore"):
        variables["variance"] = labelled(found.variance * scale * scale)
    variables["expectation"] = labelled(found.mean * scale)
    tallies = [each for _, own in stretches for each in own]
    return VarianceShares(labels, variables, found.variance == 0, tallies)


@dataclass(frozen=True)
class _GroupSums:
    """Reduces a stream of samples to the sums of its groups, and its batches' tallies."""

    model: Model
    labels: xr.DataArray
    centre: np.ndarray
    scale: np.ndarray
    group_size: int
    tally: Callable[[Samples, np.ndarray], Any]

    def __call__(self, stream: SampleStream, batch_size: int) -> tuple[np.ndarray, list[Any]]:
        size, total, tallies = stream.size, np.zeros(()), []
        while stream.size:
            start = stream.start
            a, b = stream.take(batch_size)
            values = self.model.evaluate_swaps(a, b, self.labels)
            total = total + self.of_batch(values, size, start, stream.seed)
            tallies.append(self.tally(a, values[0]))
        return total, tallies

    def of_batch(self, values: np.ndarray, size: int, start: int, seed: int) -> np.ndarray:
        """For the batch at `start`, of a stretch of `size` samples."""
        n_groups, values = -(-size // self.group_size), values.reshape(*values.shape[:2], -1)
        # Neighbours in a Sobol' sequence balance each other, so groups of them would vary less
        # than the estimate does.
        order = np.random.default_rng([start, 2, seed]).permutation(values.shape[1])
        places = start % n_groups + order
        return kernel.sums_by_group((values - self.centre) / self.scale, places, n_groups)
