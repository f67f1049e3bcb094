"""A model's mean output, and its output in given scenarios."""

from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing
from rpx_xr.provenance import Rng, resolve_seed
from rpx_xr.sensitivity.arguments import as_numbers, check_known
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model, ModelCaller
from rpx_xr.sensitivity.sampling import MAX_SAMPLES, PILOT_SAMPLES, SampleStream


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
        The state of the random generator, which the result records.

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
    outputs = ModelCaller(model, output, every=True)
    check_count("n_samples", n_samples, 1, MAX_SAMPLES)
    stream = SampleStream(model.factors, resolve_seed(rng), int(n_samples))
    size = stream.size

    def totals(stretch: SampleStream, batch_size: int) -> dict[str, Any]:
        sums: dict[str, Any] = defaultdict(float)
        for (samples,) in stretch.batches(batch_size):
            for name, array in outputs(samples).items():
                sums[name] += array.sum(axis=0)
        return sums

    # The first batch shows how large the outputs are, which bounds the later ones.
    first = totals(stream.split(PILOT_SAMPLES), PILOT_SAMPLES)
    width = max(model.values_per_sample, sum(labels.size for labels in outputs.labels.values()))
    parts = [first, *stream.share_out(totals, width, "Averaging")]
    means = {
        name: labels.copy(data=sum(part[name] for part in parts) / size)
        for name, labels in outputs.labels.items()
    }
    attrs = model.stamp("expectation", seed=stream.seed, output=output, n_samples=size)
    return _together(means).assign_attrs(attrs)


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
    outputs = ModelCaller(model, output, every=True)
    scenarios = _scenarios(model, values)
    arrays = {
        name: outputs.labels[name].expand_dims(scenario=np.arange(len(array))).copy(data=array)
        for name, array in outputs(scenarios).items()
    }
    result = _together(arrays).assign_attrs(model.stamp("conditional_expectation", output=output))
    # The inputs' values label the scenarios, where their names are free.
    taken = {*result.coords, *result.dims, *arrays}
    # NetCDF names cannot hold every character.
    names = [name for name in scenarios if name.isidentifier() and name not in taken]
    return result.assign_coords(
        {name: ("scenario", scenarios[name]) for name in names if scenarios[name].ndim == 1}
    )


def _together(arrays: dict[str, xr.DataArray]) -> xr.DataArray | xr.Dataset:
    return next(iter(arrays.values())) if len(arrays) == 1 else xr.Dataset(arrays)


def _scenarios(model: Model, values: Any) -> Samples:
    """Every input's values, checked and of one length."""
    if not hasattr(values, "keys") and not hasattr(values, "columns"):
        raise RpxError(
            f"values must be a dict or DataFrame keyed by input, not a {type(values).__name__}."
        )
    given: Samples = {}
    for name in values.keys() if hasattr(values, "keys") else values.columns:
        array = as_numbers(values[name], f"values[{name!r}]")
        is_joint = isinstance(name, tuple) and array.shape[1:] == (len(name),)
        given.update(zip(name, array.T, strict=True) if is_joint else [(name, array)])

    shapes: dict[Any, Any] = dict.fromkeys(model.input_names, ())
    shapes |= {factor.key: factor.shape for factor in model.factors}
    for name, array in given.items():
        check_known("input", name, model.input_names)
        if shapes[name] not in (array.shape, array.shape[1:]):
            raise RpxError(
                f"values[{name!r}] has shape {array.shape}. Give one value of shape {shapes[name]} "
                "for each scenario."
            )
    if missing := [name for name in model.input_names if name not in given]:
        raise RpxError(f"values is missing the input {listing(missing)}. Give every input.")

    # An array with the shape of one value holds in every scenario.
    lengths = {name: len(array) for name, array in given.items() if array.shape != shapes[name]}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise RpxError(f"The arrays in values must have the same length, at least 1: {found}.")
    size = max(lengths.values(), default=1)
    return {name: np.full((size, *shapes[name]), array) for name, array in given.items()}
