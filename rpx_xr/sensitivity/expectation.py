"""A model's mean output, over its inputs' distributions or in given scenarios."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.inputs import MAX_SAMPLES, PILOT_SAMPLES, Samples, SampleStream, as_numbers
from rpx_xr.sensitivity.model import Model, check_known, check_model


def expectation(
    model: Model, *, output: str | None = None, n_samples: int = 4096, rng: Rng = None
) -> xr.DataArray | xr.Dataset:
    """The mean output over draws of the inputs, Σ f(xᵢ)/n.

    Parameters
    ----------
    model : Model
    output : str, optional
        Which of several named outputs to average; all by default.
    n_samples : int
        How many draws to take.
    rng : int, numpy Generator or SeedSequence, optional
        The seed, which the result records.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        With the output's own dimensions; a Dataset for several outputs.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, expectation
    >>> model = Model(lambda x: x**2, inputs={"x": stats.uniform(0, 3)})
    >>> round(float(expectation(model, rng=0)), 3)
    3.0
    """
    check_model(model)
    check_count("n_samples", n_samples, 1, MAX_SAMPLES)
    seed = resolve_seed(rng)
    stream = SampleStream(model.factors, seed, int(n_samples))
    size = stream.size
    (samples,) = stream.take(PILOT_SAMPLES)
    pilot, templates = model.first_call(samples, output, every=True)
    task = partial(_totals, model, {name: labels.shape for name, labels in templates.items()})
    width = max(model.values_per_sample, sum(labels.size for labels in templates.values()))
    totals = stream.share_out(task, width, "Averaging")
    means = {
        name: labels.copy(data=sum((each[name] for each in totals), pilot[name].sum(axis=0)) / size)
        for name, labels in templates.items()
    }
    return _result(means, model.stamp("expectation", seed=seed, output=output, n_samples=size))


def conditional_expectation(
    model: Model, values: Any, *, output: str | None = None
) -> xr.DataArray | xr.Dataset:
    """The output in each scenario, from one call of the function.

    Parameters
    ----------
    model : Model
    values : dict, DataFrame or Dataset
        n values for every input. A single number holds in all scenarios.
    output : str, optional
        Which of several named outputs to give; all by default.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        As from `expectation`, along `scenario`.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, conditional_expectation
    >>> model = Model(lambda x, y: x * y, inputs={"x": stats.norm(), "y": stats.norm()})
    >>> conditional_expectation(model, {"x": [1, 2, 3], "y": 10}).values
    array([10., 20., 30.])
    """
    check_model(model)
    scenarios = _scenarios(model, values)
    arrays, templates = model.first_call(scenarios, output, every=True)
    results = {}
    for name, labels in templates.items():
        index = np.arange(len(arrays[name]))
        results[name] = labels.expand_dims(scenario=index).copy(data=arrays[name])
    result = _result(results, model.stamp("conditional_expectation", output=output))
    columns = {
        name: ("scenario", column)
        for name, column in scenarios.items()
        # NetCDF names cannot hold every character.
        if column.ndim == 1
        and name.isidentifier()
        and name not in {*result.coords, *result.dims, *results}
    }
    return result.assign_coords(columns)


def _totals(
    model: Model, shapes: Mapping[str, tuple[int, ...]], stream: SampleStream, batch_size: int
) -> dict[str, np.ndarray]:
    totals = {name: np.zeros(shape) for name, shape in shapes.items()}
    for (samples,) in stream.batches(batch_size):
        for name, array in model.evaluate(samples, shapes).items():
            totals[name] += array.sum(axis=0)
    return totals


def _result(arrays: dict[str, xr.DataArray], attrs: dict[str, str]) -> xr.DataArray | xr.Dataset:
    result = next(iter(arrays.values())) if len(arrays) == 1 else xr.Dataset(arrays)
    return result.assign_attrs(attrs)


def _scenarios(model: Model, values: Any) -> Samples:
    """Every input's values, checked and of one length."""
    if not hasattr(values, "keys") and not hasattr(values, "columns"):
        raise RpxError(
            f"values must be a dict or DataFrame keyed by input, not a {type(values).__name__}."
        )
    given: dict[str, np.ndarray] = {}
    for key in values.keys() if hasattr(values, "keys") else values.columns:
        array = as_numbers(values[key], f"values[{key!r}]")
        if isinstance(key, tuple) and array.shape[1:] == (len(key),):
            given.update(zip(key, array.T, strict=True))
        else:
            given[key] = array
    for name in given:
        check_known("input", name, model.input_names)
    if missing := [name for name in model.input_names if name not in given]:
        raise RpxError(f"values is missing the input {listing(missing)}. Give every input.")
    shapes = {f.key: f.shape for f in model.factors if isinstance(f.key, str)}
    lengths = {}
    for name, array in given.items():
        shape = shapes.get(name, ())
        if array.shape[1:] == shape and array.ndim > len(shape):
            lengths[name] = len(array)
        elif array.shape != shape:
            raise RpxError(
                f"values[{name!r}] has shape {array.shape}. Give one value of shape {shape} for "
                "each scenario."
            )
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise RpxError(f"The arrays in values must have the same length, at least 1: {found}.")
    size = max(lengths.values(), default=1)
    return {
        name: np.broadcast_to(array, (size, *shapes.get(name, ()))).copy()
        for name, array in given.items()
    }
