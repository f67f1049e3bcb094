"""Local sensitivity: the gradient of a statistic of the output by every parameter."""

import math
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_choice, check_count
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.arguments import as_numbers
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.differentiation import SampleTerms
from rpx_xr.sensitivity.gradient_check import GradientCheck
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model, ModelCaller, check_model, note_variables
from rpx_xr.sensitivity.sampling import MAX_SAMPLES, SampleStream

_NOT_SMOOTH = ("quantile", "percentile", "median", "cvar", "var")
_USE_SOBOL = "For what drives the output's spread, use Sobol indices: sensitivity.sobol(model)."
# The backward pass keeps every intermediate array, so a very large sample is traced in batches.
# These limits hold one such array to 1 MB, and the inputs to 128 MB.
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

    The elasticity of a statistic s in a parameter θ is (∂s/∂θ)·θ/s: its change in percent for 1%
    of θ. The function must be written with `autograd.numpy`. Its gradient is checked against
    finite differences at several step sizes, and refused where they disagree.

    Parameters
    ----------
    model : Model
    statistic : {"mean", "cdf"}
        The mean output, or P(output + noise ≤ `at`) for a model that declares `noise`.
    at : float or array_like, optional
        The points of the CDF.
    output : str, optional
        Which of several named outputs to take.
    n_samples : int
        How many draws of the inputs to average over.
    rng : int, numpy Generator or SeedSequence, optional
        The state of the random generator, which the result records.

    Returns
    -------
    xarray.Dataset
        The statistic's `value`, `notes` and `note_codes`, and along `parameter` the `gradient`,
        the `parameter_value` and the `elasticity`, which is NaN where θ or s is zero.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, local
    >>> model = Model(
    ...     lambda x, a, b: a * b**2 * x, inputs={"x": stats.expon()}, parameters={"a": 2, "b": 3}
    ... )
    >>> local(model, rng=0).elasticity.values.round(6)
    array([1., 2.])
    """
    check_model(model)
    points = _check_statistic(model, statistic, at)
    check_count("n_samples", n_samples, 1, MAX_SAMPLES)
    if not model.parameters:
        raise RpxError(f"The model has no parameters to differentiate by. {_USE_SOBOL}")

    seed = resolve_seed(rng)
    stream = SampleStream(model.factors, seed, int(n_samples))
    size, value, gradient = stream.size, np.zeros(()), np.zeros(())
    batch_size = min(_TRACED_SAMPLES, math.ceil(_TRACED_VALUES / max(model.values_per_sample, 1)))
    for place, (samples,) in enumerate(stream.batches(batch_size)):
        # The first batch is enough to show a path that autograd misses.
        labels, total, slopes = _sums(model, samples, output, points, check=place == 0)
        value, gradient = value + total / size, gradient + slopes / size

    if points is not None:
        labels = labels.expand_dims(at=points) if points.ndim else labels.assign_coords(at=points)
    names, parameter_value = model.element_labels(), model.element_values()
    value = value.reshape(labels.shape)
    gradient = gradient.reshape(*labels.shape, -1)
    with np.errstate(all="ignore"):
        elasticity = gradient * (parameter_value / value[..., None])
    elasticity[(parameter_value == 0) | (value[..., None] == 0)] = np.nan

    notes = model.notes(labels.size)
    notes.add((np.isfinite(value) & ~np.isfinite(gradient).all(axis=-1)).ravel(), "no_finite_slope")
    dims = (*labels.dims, "parameter")
    return xr.Dataset(
        {
            "value": (labels.dims, value),
            "gradient": (dims, gradient),
            "elasticity": (dims, elasticity),
            "parameter_value": (dims[-parameter_value.ndim :], parameter_value),
            **note_variables(notes, labels),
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


def _sums(
    model: Model, samples: Samples, output: str | None, points: np.ndarray | None, check: bool
) -> tuple[xr.DataArray, np.ndarray, np.ndarray]:
    """The output's labels, and the sum over the samples of the statistic, with its gradient."""
    if isinstance(model, CubeModel):  # it knows its derivatives, and has no noise for a CDF
        (scores,) = ModelCaller(model, output)(samples).values()
        return model.runs.labels, scores.sum(axis=0), model.slopes(samples)
    terms, point = SampleTerms(model, samples, output, points), model.element_values()
    with np.errstate(all="ignore"):
        values, gradient = terms.with_gradient(point)
        if check:
            GradientCheck(terms, point, values, gradient).run()
    return terms.labels, values.sum(axis=0), gradient
