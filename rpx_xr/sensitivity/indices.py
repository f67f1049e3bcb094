"""Sobol' indices of a model, with bootstrap intervals."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from rpx_xr.analysis.schedule import one_blas_thread
from rpx_xr.errors import check_count, check_fraction
from rpx_xr.kernels import sobol as kernel
from rpx_xr.kernels.draws import draw_counts
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity import sampling
from rpx_xr.sensitivity.model import Model, Values, check_model

INDEX_NAMES = ("first_order", "total_order", "interaction")
ZERO_VARIANCE = "The output has zero variance, so there is none to share among the factors."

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

    With f centred, `first_order` is mean(f(B)·(f(AB_i) − f(A)))/Var f (Saltelli et al. 2010),
    `total_order` is mean((f(A) − f(AB_i))²)/(2 Var f) (Jansen 1999) and `interaction` is their
    difference. Each has a percentile interval in `_low` and `_high`. `unexplained` is 1 minus the
    sum of the first-order indices. The output's `expectation` and `variance` come with them. Where
    the variance is zero the indices are NaN, and `notes` says so.

    The model's noise is no part of f. A power of two for `n_samples` is the most accurate.
    """
    check_model(model)
    check_count("n_samples", n_samples, 2, sampling.MAX_SAMPLES)
    check_count("n_resamples", n_resamples, 50, _MAX_RESAMPLES)
    check_fraction("confidence_level", confidence_level)
    model = model.uncertain()
    seed, n_samples = resolve_seed(rng), int(n_samples)
    stream = sampling.Stream.open(model, seed, n_samples, n_copies=2)
    with one_blas_thread():
        a, b = stream.take(sampling.PILOT_SAMPLES)
        pilot, templates = sampling.first_call(model, a, output)
        ((name, labels),) = templates.items()
        values = _evaluate(model, a, b, name, labels.shape, at_a=pilot[name])
        centre, scale = kernel.location_and_scale(values.reshape(-1, labels.size))
        summer = _Summer(name, labels.shape, centre, scale, -(-n_samples // _GROUPS))
        first = summer.sums(values, summer.n_groups(len(values[0])), 0, seed)
    sums = np.concatenate([first, *sampling.sweep(stream, summer, labels.size, "Sobol indices")])

    counts = draw_counts(seed, 0, int(n_resamples), np.array([len(sums)])).astype(float)
    with one_blas_thread():
        found = kernel.estimate(sums.sum(axis=0), centre / scale)
        low, high = kernel.intervals(sums, centre / scale, counts, confidence_level)

    def labelled(array: np.ndarray) -> xr.Variable:
        dims = ("factor",) * (array.ndim - 1) + labels.dims
        return xr.Variable(dims, array.reshape(array.shape[:-1] + labels.shape)).transpose(
            *labels.dims, ...
        )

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
    notes = np.where(found.variance == 0, ZERO_VARIANCE, np.ravel(model.notes))
    variables["notes"] = labelled(notes)
    attrs = model.stamp(
        "sobol",
        seed=seed,
        output=name,
        n_samples=n_samples,
        n_evaluations=(len(model.factors) + 2) * n_samples,
        n_resamples=n_resamples,
        confidence_level=confidence_level,
    )
    coords = {**labels.coords, "factor": [factor.label for factor in model.factors]}
    return xr.Dataset(variables, coords, attrs)


def _evaluate(
    model: Model,
    a: Values,
    b: Values,
    name: str,
    shape: tuple[int, ...],
    at_a: np.ndarray | None = None,
) -> np.ndarray:
    """f(A), f(B) and each f(AB_i): (2 + factor, sample, output)."""
    size = len(a[model.input_names[0]])
    values = np.empty((len(model.factors) + 2, size, *shape))
    swaps = [(), model.input_names, *(factor.names for factor in model.factors)]
    for row, swapped in enumerate(swaps):
        if row == 0 and at_a is not None:
            values[row] = at_a
        else:
            mixed = {**a, **{key: b[key] for key in swapped}}
            values[row] = sampling.evaluate(model, mixed, {name: shape})[name]
    return values.reshape(len(values), size, -1)


@dataclass(frozen=True)
class _Summer:
    """Reduces a stream of samples to the sums of its groups."""

    name: str
    shape: tuple[int, ...]
    centre: np.ndarray
    scale: np.ndarray
    group_size: int

    def __call__(self, stream: sampling.Stream, batch_size: int) -> np.ndarray:
        n_groups = self.n_groups(stream.size)
        total = np.zeros(())
        while stream.size:
            start = stream.start
            a, b = stream.take(batch_size)
            values = _evaluate(stream.model, a, b, self.name, self.shape)
            total = total + self.sums(values, n_groups, start, stream.seed)
        return total

    def n_groups(self, size: int) -> int:
        return -(-size // self.group_size)

    def sums(self, values: np.ndarray, n_groups: int, start: int, seed: int) -> np.ndarray:
        # Neighbours in a Sobol' sequence balance each other, so groups of them would vary less
        # than the estimate does.
        order = np.random.default_rng([start, 2, seed]).permutation(values.shape[1])
        groups = (start + order) % n_groups
        return kernel.sums_by_group((values - self.centre) / self.scale, groups, n_groups)
