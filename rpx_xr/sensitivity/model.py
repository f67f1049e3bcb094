"""A vectorised function with its uncertain inputs and fixed parameters."""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.distributions import as_factor
from rpx_xr.sensitivity.parameters import Parameter, element_labels

Dims = str | Sequence[Hashable]
Values = Mapping[str, np.ndarray]


class Traced(Protocol):
    """One call of a model: `array` (sample, ...) and the `labels` of one sample."""

    array: np.ndarray
    labels: xr.DataArray

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """(..., element) for each element of the output, of Σ `weights` × `array` over samples."""


class Model:
    """A vectorised `function` of uncertain inputs and fixed parameters, all taken by keyword.

    Parameters
    ----------
    function
        Receives n values of each input. Returns an array (n,) or (n, ...), or a dict of such
        arrays for named outputs. Without inputs there is no axis of samples.
    inputs
        Maps a name to a scipy distribution, or a tuple of names to a joint one.
    parameters
        Maps a name to a number, an array or a `Parameter`.
    noise
        The standard deviation of normal noise added to the output: a number or a parameter's name.
    dims, coords
        The names of the output's axes after the first (for named outputs, a dict of them), and
        their labels.
    """

    # Why an element of the output is unavailable, for a model that allows it.
    notes: Any = ""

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

    def uncertain(self) -> "Model":
        """The model whose variance Sobol' indices share out."""
        if not self.factors:
            raise RpxError("Sobol indices need inputs. Give a parameter a distribution in inputs.")
        return self

    def call(self, values: Values, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """One call of the function, with what it returned by name and unchecked."""
        given = {**(self.parameters if parameters is None else parameters), **values}
        # Copies, since a function may work in place.
        arguments = {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in given.items()
            if name != self._withheld
        }
        return outputs.by_name(self.function(**arguments))

    def checked(self, name: str, returned: Any, values: Values) -> np.ndarray:
        """What the function returned for `values`, as finite floats (sample, ...)."""
        size = len(next(iter(values.values()))) if values else None
        array = outputs.as_array(name, returned, size)
        outputs.check_finite(name, array, values)
        return array

    def template(self, name: str, returned: Any, array: np.ndarray) -> xr.DataArray:
        """Zeros with the labels of one sample of an output."""
        dims = self.dims
        if isinstance(dims, Mapping):
            dims = dims.get(name)
        elif name != outputs.UNNAMED and array.ndim == 1:
            dims = None
        dims = (dims,) if isinstance(dims, str) else dims
        return outputs.template(name, returned, array, dims, self.coords)

    def elements(self) -> tuple[list[str], np.ndarray]:
        """The label and the value of every element of every parameter, along one axis."""
        items = self.parameters.items()
        labels = [label for name, value in items for label in element_labels(name, np.shape(value))]
        return labels, np.concatenate([np.ravel(value) for _, value in items], dtype=float)

    def trace(self, values: Values, output: str | None) -> Traced:
        """Call the function so that it can be differentiated."""
        from rpx_xr.sensitivity.tracing import Trace

        return Trace(self, values, output)

    def stamp(self, analysis: str, *, seed: int | None = None, **options: Any) -> dict[str, str]:
        """The attributes of a result."""
        described = {factor.label: _describe(self.inputs[factor.key]) for factor in self.factors}
        function = getattr(self.function, "__name__", type(self.function).__name__)
        return stamp(
            {}, seed=seed, function=function, distributions=described, noise=self.noise, **options
        ) | {"analysis": analysis}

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
            arguments = list(inspect.signature(self.function).parameters.values())
        except ValueError:
            return None
        named = [a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
        if any(a.kind is a.POSITIONAL_ONLY and a.default is a.empty for a in named):
            raise RpxError("function must take its arguments by keyword. Wrap it in a lambda.")
        known = dict.fromkeys(argument.name for argument in named)
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        unknown = [] if takes_any else [name for name in names if name not in known]
        withheld = self.noise if isinstance(self.noise, str) and self.noise in unknown else None
        problems = []
        if unknown := [name for name in unknown if name != withheld]:
            problems.append(
                f"The function has no argument {listing(unknown)}; it takes {listing(known)}."
                + nearest(unknown[0], known)
            )
        declared = set(names)
        if missing := [a.name for a in named if a.default is a.empty and a.name not in declared]:
            problems.append(f"{listing(missing)} is missing. Add it to inputs or parameters.")
        if problems:
            raise RpxError(" ".join(problems))
        return withheld


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise RpxError(
            f"model must be a sensitivity.Model, not a {type(model).__name__}. Wrap a function "
            "with Model(function, inputs=...), or a cube with from_cube(cube)."
        )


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


def _describe(distribution: Any) -> Any:
    """A distribution for the record. Most of scipy's have no repr beyond an address."""
    if hasattr(distribution, "dist"):
        return {"name": distribution.dist.name, "args": distribution.args, **distribution.kwds}
    if hasattr(distribution, "icdf"):
        return str(distribution)
    described = {"name": type(distribution).__name__.removesuffix("_frozen")}
    for field in ("mean", "cov", "alpha", "correlation"):
        if isinstance(getattr(distribution, field, None), np.ndarray):
            described[field] = getattr(distribution, field)
    if hasattr(distribution, "marginals"):
        return described | {"marginals": [_describe(one) for one in distribution.marginals]}
    return described
