"""A model's mean output, over its inputs' distributions or in given scenarios."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity import sampling
from rpx_xr.sensitivity.model import Model, check_known, check_model
from rpx_xr.sensitivity.parameters import as_numbers


def expectation(
    model: Model, *, output: str | None = None, n_samples: int = 4096, rng: Rng = None
) -> xr.DataArray | xr.Dataset:
    """The mean output over `n_samples` draws of the inputs.

    A DataArray with the output's own dimensions, or a Dataset if the model has several outputs
    and `output` chooses none.
    """
    check_model(model)
    check_count("n_samples", n_samples, 1, sampling.MAX_SAMPLES)
    seed = resolve_seed(rng)
    stream = sampling.Stream.open(model, seed, int(n_samples))
    size = stream.size
    (values,) = stream.take(sampling.PILOT_SAMPLES)
    pilot, templates = sampling.first_call(model, values, output, every=True)
    task = partial(_totals, {name: labels.shape for name, labels in templates.items()})
    width = sum(labels.size for labels in templates.values())
    parts = sampling.sweep(stream, task, width, "Averaging")
    means = {
        name: labels.copy(data=sum((part[name] for part in parts), pilot[name].sum(axis=0)) / size)
        for name, labels in templates.items()
    }
    return _result(means, model.stamp("expectation", seed=seed, output=output, n_samples=size))


def conditional_expectation(
    model: Model, values: Any, *, output: str | None = None
) -> xr.DataArray | xr.Dataset:
    """The output in each scenario, from one call of the function.

    `values` is a dict, DataFrame or Dataset with n values for every input; a single number holds
    in all scenarios. The result is as `expectation`'s, along `scenario`.
    """
    check_model(model)
    scenarios = _scenarios(model, values)
    arrays, templates = sampling.first_call(model, scenarios, output, every=True)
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
    shapes: Mapping[str, tuple[int, ...]], stream: sampling.Stream, batch_size: int
) -> dict[str, np.ndarray]:
    totals = {name: np.zeros(shape) for name, shape in shapes.items()}
    for (values,) in stream.batches(batch_size):
        for name, array in sampling.evaluate(stream.model, values, shapes).items():
            totals[name] += array.sum(axis=0)
    return totals


def _result(arrays: dict[str, xr.DataArray], attrs: dict[str, str]) -> xr.DataArray | xr.Dataset:
    result = next(iter(arrays.values())) if len(arrays) == 1 else xr.Dataset(arrays)
    return result.assign_attrs(attrs)


def _scenarios(model: Model, values: Any) -> dict[str, np.ndarray]:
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
