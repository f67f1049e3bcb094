"""Local sensitivity: the gradient and elasticity of a statistic for every parameter."""

import math
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity import sampling
from rpx_xr.sensitivity.model import Model, Traced, check_model
from rpx_xr.sensitivity.parameters import as_numbers

NOT_FINITE = "The function has no finite slope in some parameters at these values."

_NOT_SMOOTH = ("quantile", "percentile", "median", "cvar", "var")
_USE_SOBOL = "For what drives the output's spread, use Sobol indices: sensitivity.sobol(model)."
# The backward pass keeps every intermediate array, so a very large sample is traced in parts.
_TRACED_SAMPLES = 2**17
_TRACED_VALUES = 2**24


def local(
    model: Model,
    *,
    statistic: str = "mean",
    at: Any = None,
    output: str | None = None,
    n_samples: int = 4096,
    rng: Rng = None,
) -> xr.Dataset:
    """The gradient of a statistic of the output, from one backward pass for all parameters.

    `statistic` is "mean", or "cdf" for P(output + noise ≤ `at`). The result has its `value`, and
    along `parameter` the `gradient`, the `parameter_value` and the `elasticity`: gradient ×
    parameter / value, NaN where the parameter or the value is zero.

    The function must be written with `autograd.numpy`.
    """
    check_model(model)
    points = _check_statistic(model, statistic, at)
    check_count("n_samples", n_samples, 1, sampling.MAX_SAMPLES)
    if not model.parameters:
        raise RpxError(f"The model has no parameters to differentiate by. {_USE_SOBOL}")
    seed = resolve_seed(rng)
    stream = sampling.Stream.open(model, seed, int(n_samples))
    size = stream.size
    labels, value, gradient = _differentiate(stream, output, points)
    if points is not None:
        labels = labels.expand_dims(at=points) if points.ndim else labels.assign_coords(at=points)
    names, parameter_value = model.elements()
    value = value.reshape(labels.shape)
    gradient = gradient.reshape(*labels.shape, -1)
    with np.errstate(all="ignore"):
        elasticity = gradient * (parameter_value / value[..., None])
    elasticity[(parameter_value == 0) | (value[..., None] == 0)] = np.nan
    is_broken = np.isfinite(value) & ~np.isfinite(gradient).all(axis=-1)
    dims = (*labels.dims, "parameter")
    return xr.Dataset(
        {
            "value": (labels.dims, value),
            "gradient": (dims, gradient),
            "elasticity": (dims, elasticity),
            "parameter_value": (dims[-parameter_value.ndim :], parameter_value),
            "notes": (labels.dims, np.where(is_broken, NOT_FINITE, model.notes)),
        },
        {**labels.coords, "parameter": names},
        model.stamp(
            "local", seed=seed, statistic=statistic, at=points, output=labels.name, n_samples=size
        ),
    )


def _check_statistic(model: Model, statistic: str, at: Any) -> np.ndarray | None:
    """The points of the CDF, or None for the mean."""
    if isinstance(statistic, str) and statistic.casefold().startswith(_NOT_SMOOTH):
        raise RpxError(
            f"statistic={statistic!r} is no mean of smooth terms, so it has no gradient here. "
            f"Use 'mean' or 'cdf'. {_USE_SOBOL}"
        )
    check_choice("statistic", statistic, ["mean", "cdf"])
    if statistic == "mean":
        if at is not None:
            raise RpxError("at is the point of a CDF. Set statistic='cdf', or leave at out.")
        return None
    if model.noise is None:
        raise RpxError(
            "Without noise the CDF is a mean of steps, which has no gradient. Declare "
            f"Model(..., noise=...). {_USE_SOBOL}"
        )
    if at is None or (points := as_numbers(at, "at")).ndim > 1 or points.size == 0:
        raise RpxError("statistic='cdf' needs at: the point, or a list of points, to take it at.")
    return points


def _differentiate(
    stream: sampling.Stream, output: str | None, points: np.ndarray | None
) -> tuple[xr.DataArray, np.ndarray, np.ndarray]:
    """The output's labels, the statistic (point, ...) and its gradient (point, ..., element)."""
    model, size = stream.model, stream.size
    batch_size = min(_TRACED_SAMPLES, max(_TRACED_VALUES // max(model.values_per_sample, 1), 1))
    value = gradient = np.zeros(())
    for (values,) in stream.batches(batch_size):
        trace = model.trace(values, output)
        if points is None:
            parts = [(trace.array.sum(axis=0), trace.gradient(np.ones_like(trace.array)))]
        else:
            parts = [_cdf_sums(model, trace, point) for point in points.flat]
        value = value + np.array([total for total, _ in parts]) / size
        gradient = gradient + np.array([slopes for _, slopes in parts]) / size
    return trace.labels, value, gradient


def _cdf_sums(model: Model, trace: Traced, point: float) -> tuple[np.ndarray, np.ndarray]:
    """The sum over samples of P(output + noise ≤ point), and its gradient."""
    from scipy.special import ndtr

    noise = model.noise
    deviation: Any = model.parameters[noise] if isinstance(noise, str) else noise
    # Beyond 40 deviations the density is 0 in floating point, and the square might overflow.
    z = ((point - trace.array) / deviation).clip(-40, 40)
    density = np.exp(-z * z / 2) / (deviation * math.sqrt(2 * math.pi))
    gradient = trace.gradient(-density)
    if isinstance(noise, str):
        gradient[..., model.elements()[0].index(noise)] -= (density * z).sum(axis=0)
    return ndtr(z).sum(axis=0), gradient
