"""A vectorised function with its uncertain inputs and fixed parameters, and what it gives."""

import copy
import inspect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_count, listing, nearest
from rpx_xr.notes import Notes
from rpx_xr.provenance import Rng, resolve_seed, stamp
from rpx_xr.sensitivity.inputs import (
    MAX_SAMPLES,
    PILOT_SAMPLES,
    Parameter,
    Samples,
    SampleStream,
    as_factor,
    as_numbers,
    describe,
)

Dims = str | Sequence[Hashable]

UNNAMED = "value"
RESULT_DIMS = ("factor", "parameter", "scenario", "at", "position")
# In a batch this large, an unnamed axis as long as the batch is no coincidence.
_SUSPICIOUS_LENGTH = 16


class Model:
    """A vectorised `function` of uncertain inputs and fixed parameters, all taken by keyword.

    Parameters
    ----------
    function : callable
        Receives n values of each input. Returns an array (n,) or (n, ...), or a dict of such
        arrays for named outputs. Without inputs there is no axis of samples.
    inputs : dict, optional
        Maps a name to a scipy distribution, or a tuple of names to a joint one.
    parameters : dict, optional
        Maps a name to a number, an array or a `Parameter`.
    noise : float or str, optional
        The standard deviation of normal noise added to the output: a number or a parameter's name.
    dims : str, sequence of str or dict, optional
        The names of the output's axes after the first; for named outputs, a dict of them.
    coords : dict, optional
        The labels along those axes.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model
    >>> Model(lambda x, gain: gain * x, inputs={"x": stats.norm(1, 1)}, parameters={"gain": 2})
    Model(inputs=['x'], parameters=['gain'], noise=None)
    """

    # The elements of the output that may be NaN. Only a cube's scores have any.
    unavailable: np.ndarray | bool = False

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        inputs: Mapping[Any, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        noise: float | str | None = None,
        dims: Dims | Mapping[str, Dims] | None = None,
        coords: Mapping[Any, Any] | None = None,
    ) -> None:
        if not callable(function):
            raise RpxError(f"function must be callable, not {function!r:.60}.")
        self.function = function
        self.inputs = as_dict("inputs", inputs)
        self.factors = tuple(as_factor(*item) for item in self.inputs.items())
        self.input_names = [name for factor in self.factors for name in factor.names]
        self.constraints = {
            name: value if isinstance(value, Parameter) else Parameter(value)
            for name, value in as_dict("parameters", parameters).items()
        }
        self.parameters = {
            name: declared.checked(name, declared.value)
            for name, declared in self.constraints.items()
        }
        self.noise = noise
        self.coords = as_dict("coords", coords)
        self.dims = tuple(self.coords) if dims is None and self.coords else dims
        self._check_noise()
        self._withheld = self._match_signature()

    def __repr__(self) -> str:
        return (
            f"Model(inputs=[{listing(factor.label for factor in self.factors)}], "
            f"parameters=[{listing(self.parameters)}], noise={self.noise!r})"
        )

    def with_parameters(self, values: Mapping[str, Any]) -> "Model":
        """A copy with other values for some parameters, held to the same constraints."""
        changed = copy.copy(self)
        changed.parameters = dict(self.parameters)
        for name, value in as_dict("values", values).items():
            check_known("parameter", name, list(self.parameters))
            changed.parameters[name] = self.constraints[name].checked(name, value)
            if np.shape(value) != (shape := np.shape(self.parameters[name])):
                raise RpxError(f"Parameter {name!r} has shape {shape}, not {np.shape(value)}.")
        changed._check_noise()
        return changed

    @property
    def values_per_sample(self) -> int:
        """How many numbers one sample is known to take, which bounds a batch."""
        return sum(math.prod(factor.shape) for factor in self.factors)

    def call(self, samples: Samples, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """One call of the function, with what it returned by name and unchecked."""
        given = {**(self.parameters if parameters is None else parameters), **samples}
        # Copies, since a function may work in place.
        returned = self.function(
            **{
                name: value.copy() if isinstance(value, np.ndarray) else value
                for name, value in given.items()
                if name != self._withheld
            }
        )
        if not isinstance(returned, Mapping):
            return {UNNAMED: returned}
        if not returned or not all(isinstance(name, str) for name in returned):
            raise RpxError(f"Named outputs need text for names, not {list(returned)!r:.60}.")
        return dict(returned)

    def checked(self, name: str, returned: Any, samples: Samples) -> np.ndarray:
        """What the function returned for `samples`, as finite floats (sample, ...)."""
        advice = "For several outputs, return a dict of arrays."
        try:
            values = np.asarray(returned if samples else [returned])
        except ValueError:
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.size == 0:
            raise RpxError(
                f"Output {name!r} must be an array of real numbers, not {returned!r:.60}. {advice}"
            )
        if values.shape[:1] != (size := len(next(iter(samples.values()), [0])),):
            raise RpxError(
                f"Output {name!r} has shape {values.shape} for {size} samples. The function must "
                f"be vectorised, with the samples first: ({size},) or ({size}, ...). {advice}"
            )
        if not (usable := np.isfinite(values) | self.unavailable).all():
            first = tuple(np.argwhere(~usable)[0])
            where = ", ".join(
                f"{key}={np.array2string(column[first[0]], precision=6, threshold=6)}"
                for key, column in list(samples.items())[:8]
            )
            raise RpxError(
                f"Output {name!r} is {'NaN' if np.isnan(values[first]) else 'infinite'} at "
                f"{where or 'these parameters'}. The function must be finite wherever its inputs "
                "can fall."
            )
        return values.astype(float, copy=False)

    def labels(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        """Zeros with the dimensions and labels of one sample of an output."""
        (size, *shape), coords = array.shape, self.coords
        dims: Any = self.dims
        if isinstance(dims, Mapping):
            dims = dims.get(name)
        elif name != UNNAMED and not shape:
            dims = None
        dims = (dims,) if isinstance(dims, str) else dims
        if dims is None and isinstance(returned, xr.DataArray):
            dims = returned.dims[returned.ndim - len(shape) :]
            coords = {dim: returned[dim].values for dim in dims if dim in returned.coords} | coords
        if dims is None:
            if size >= _SUSPICIOUS_LENGTH and size in shape:
                raise RpxError(
                    f"Output {name!r} has shape {array.shape} for {size} samples, as when (n,) is "
                    "broadcast against (n, 1). If the further axes are meant, name them with "
                    "Model(..., dims=...)."
                )
            dims = [f"{name}_dim_{axis}" for axis in range(len(shape))]
        check_dims(dims, "output")
        try:
            labels = {dim: coords[dim] for dim in dims if dim in coords}
            return xr.DataArray(np.zeros(shape), dims=dims, coords=labels, name=name)
        except ValueError as error:
            raise RpxError(
                f"One sample of output {name!r} has shape {tuple(shape)}, which does not fit dims "
                f"{tuple(dims)} and their coords: {error}"
            ) from error

    def notes(self, size: int) -> Notes:
        """New notes for a result's `size` elements. Only a cube's scores start with any."""
        return Notes(size)

    def element_labels(self) -> list[str]:
        """`name` for a number; `name[0]`, `name[1]`, … for the elements of an array."""
        return [
            f"{name}[{','.join(index)}]" if index else name
            for name, value in self.parameters.items()
            for index in itertools.product(*(map(str, range(size)) for size in np.shape(value)))
        ]

    def element_values(self) -> np.ndarray:
        return np.concatenate([*self.parameters.values()], axis=None, dtype=float)

    def unflatten(self, flat: np.ndarray) -> dict[str, Any]:
        """The parameters from such values."""
        parameters, start = {}, 0
        for name, value in self.parameters.items():
            is_array = isinstance(value, np.ndarray)
            stop = start + (value.size if is_array else 1)
            parameters[name] = flat[start:stop].reshape(value.shape) if is_array else flat[start]
            start = stop
        return parameters

    @cached_property
    def limits(self) -> np.ndarray:
        """The lowest of each such value, and the highest."""
        sizes = [np.size(value) for value in self.parameters.values()]
        return np.repeat([each.limits for each in self.constraints.values()], sizes, axis=0).T

    def stamp(self, analysis: str, **options: Any) -> dict[str, str]:
        """The attributes of a result."""
        own: dict[str, Any] = {
            "function": getattr(self.function, "__name__", type(self.function).__name__),
            "distributions": {each.label: describe(self.inputs[each.key]) for each in self.factors},
            "noise": self.noise,
        }
        return stamp({}, **own | options) | {"analysis": analysis}

    def _check_noise(self) -> None:
        if self.noise is None:
            return
        deviation = self.noise
        if isinstance(self.noise, str):
            check_known("parameter for noise", self.noise, list(self.parameters))
            deviation = self.parameters[self.noise]
        is_number = isinstance(deviation, Real) and not isinstance(deviation, bool)
        if not (is_number and 0 < float(deviation) < math.inf):
            raise RpxError(
                "noise must be a standard deviation above 0, or the name of a parameter that is "
                f"one, not {deviation!r:.60}."
            )

    def _match_signature(self) -> str | None:
        """Check the names. Gives the noise's parameter if the function does not take it."""
        names = [*self.input_names, *self.parameters]
        if not all(isinstance(name, str) for name in names):
            raise RpxError("The keys of parameters must be names, as text.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise RpxError(
                f"{listing(repeated)} is declared twice. Keep one, in inputs or in parameters."
            )
        try:
            arguments = inspect.signature(self.function).parameters.values()
        except ValueError:
            return None
        named = {a.name: a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}
        needed = {name: a for name, a in named.items() if a.default is a.empty}
        if any(a.kind is a.POSITIONAL_ONLY for a in needed.values()):
            raise RpxError("function must take its arguments by keyword. Wrap it in a lambda.")
        takes_any = any(a.kind is a.VAR_KEYWORD for a in arguments)
        untaken = [] if takes_any else [name for name in names if name not in named]
        if unknown := [name for name in untaken if name != self.noise]:
            raise RpxError(
                f"The function has no argument {listing(unknown)}; it takes {listing(named)}."
                + nearest(unknown[0], named)
            )
        if missing := sorted(needed.keys() - names):
            raise RpxError(f"{listing(missing)} is missing. Add it to inputs or parameters.")
        return untaken[0] if untaken else None


class Outputs:
    """Calls a model for one `output`, or for `every` one if none is chosen.

    The first call sets their `labels`, and later ones are held to its shapes.
    """

    def __init__(self, model: Model, output: str | None, *, every: bool = False) -> None:
        check_model(model)
        self.model, self.output, self.every = model, output, every and output is None
        self.labels: dict[str, xr.DataArray] = {}

    def __call__(self, samples: Samples) -> dict[str, np.ndarray]:
        returned, arrays = self.model.call(samples), {}
        for wanted in list(self.labels or (returned if self.every else [self.output])):
            name = choose_output(returned, wanted)
            arrays[name] = array = self.model.checked(name, returned[name], samples)
            if name not in self.labels:
                self.labels[name] = self.model.labels(name, returned[name], array)
            if array.shape[1:] != (shape := self.labels[name].shape):
                raise RpxError(
                    f"One sample of output {name!r} has shape {array.shape[1:]}, but had {shape} "
                    "before. Only the first axis may depend on the number of samples."
                )
        return arrays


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
    outputs = Outputs(model, output, every=True)
    check_count("n_samples", n_samples, 1, MAX_SAMPLES)
    stream = SampleStream(model.factors, resolve_seed(rng), int(n_samples))
    size = stream.size

    def totals(stretch: SampleStream, batch_size: int) -> dict[str, Any]:
        found: dict[str, Any] = defaultdict(float)
        for (samples,) in stretch.batches(batch_size):
            for name, array in outputs(samples).items():
                found[name] += array.sum(axis=0)
        return found

    first = totals(stream.split(PILOT_SAMPLES), PILOT_SAMPLES)
    width = max(model.values_per_sample, sum(each.size for each in outputs.labels.values()))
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
    outputs = Outputs(model, output, every=True)
    scenarios = _scenarios(model, values)
    arrays = {
        name: outputs.labels[name].expand_dims(scenario=np.arange(len(array))).copy(data=array)
        for name, array in outputs(scenarios).items()
    }
    result = _together(arrays).assign_attrs(model.stamp("conditional_expectation", output=output))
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
    shapes |= {f.key: f.shape for f in model.factors}
    for name, array in given.items():
        check_known("input", name, model.input_names)
        if shapes[name] not in (array.shape, array.shape[1:]):
            raise RpxError(
                f"values[{name!r}] has shape {array.shape}. Give one value of shape {shapes[name]} "
                "for each scenario."
            )
    if missing := [name for name in model.input_names if name not in given]:
        raise RpxError(f"values is missing the input {listing(missing)}. Give every input.")
    lengths = {name: len(array) for name, array in given.items() if array.shape != shapes[name]}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise RpxError(f"The arrays in values must have the same length, at least 1: {found}.")
    size = max(lengths.values(), default=1)
    return {name: np.full((size, *shapes[name]), array) for name, array in given.items()}


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise RpxError(
            f"model must be a sensitivity.Model, not a {type(model).__name__}. Wrap a function "
            "with Model(function, inputs=...), or a cube with from_cube(cube)."
        )


def choose_output(outputs: Collection[str], output: str | None) -> str:
    """The name of the one output to analyse."""
    if output is None and len(outputs) == 1:
        return next(iter(outputs))
    if not isinstance(output, str) or output not in outputs:
        problem = "The model has several outputs" if output is None else f"No output {output!r}"
        raise RpxError(
            f"{problem}: set output to one of {listing(outputs)}.{nearest(output, outputs)}"
        )
    return output


def check_dims(dims: Sequence[Hashable], owner: str) -> None:
    if taken := [dim for dim in dims if dim in RESULT_DIMS]:
        raise RpxError(f"Results use the dimension {listing(taken)}. Rename it in the {owner}.")


def note_variables(notes: Notes, labels: xr.DataArray) -> dict[str, xr.Variable]:
    return {
        name: xr.Variable(labels.dims, lines.reshape(labels.shape), fastpath=True)
        for name, lines in notes.variables().items()
    }


def check_known(kind: str, name: object, known: Sequence[str]) -> None:
    if name not in known:
        raise RpxError(
            f"Unknown {kind} {name!r}. The model has {listing(known) or 'none'}."
            + nearest(name, known)
        )


def as_dict(argument: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise RpxError(f"{argument} must be a dict keyed by name, not a {type(value).__name__}.")
    return {} if value is None else dict(value)
