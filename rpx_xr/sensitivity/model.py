"""A vectorised function with its uncertain inputs and fixed parameters."""

import copy
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.notes import Notes
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity.inputs import Samples, as_factor, as_numbers

Dims = str | Sequence[Hashable]

UNNAMED = "value"
RESULT_DIMS = ("factor", "parameter", "scenario", "at", "position")
# In a batch this large, an unnamed axis as long as the batch is no coincidence.
_SUSPICIOUS_LENGTH = 16


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number or array that is declared to be positive or bounded.

    Parameters
    ----------
    value : float or array_like
        What the function receives. Every result refers to this value.
    positive : bool
        Whether it must be above 0.
    bounds : (float, float)
        The lowest and highest values that it may take.

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, Parameter
    >>> model = Model(lambda rate: 1 / rate, parameters={"rate": Parameter(2, positive=True)})
    >>> model.with_parameters({"rate": 0})
    Traceback (most recent call last):
    rpx_xr.errors.RpxError: Parameter 'rate' must be positive, but it holds 0.0.
    """

    value: Any
    _: KW_ONLY
    positive: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        ends = self.bounds
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not (is_pair and all(isinstance(end, Real) for end in ends) and ends[0] < ends[1]):
            raise RpxError(f"bounds must be two numbers (low, high) with low < high, not {ends!r}.")

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest values that meet both constraints."""
        low, high = self.bounds
        return max(low, math.ulp(0)) if self.positive else low, high

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the function will receive it, if it meets the constraints."""
        array = as_numbers(value, f"Parameter {name!r}")
        low, high = self.limits
        outside = array[(array < low) | (array > high)]
        if outside.size:
            low, high = self.bounds
            needed = "positive" if self.positive and outside[0] <= 0 else f"from {low} to {high}"
            raise RpxError(f"Parameter {name!r} must be {needed}, but it holds {outside[0]}.")
        if array.ndim:
            return array
        return value if isinstance(value, int) else float(array)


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

    def first_call(
        self, samples: Samples, output: str | None, *, every: bool = False
    ) -> tuple[dict[str, np.ndarray], dict[str, xr.DataArray]]:
        """The chosen output, or `every` one if none is chosen, and the labels of one sample."""
        returned = self.call(samples)
        names = list(returned) if every and output is None else [choose_output(returned, output)]
        arrays = {name: self.checked(name, returned[name], samples) for name in names}
        return arrays, {name: self.labels(name, returned[name], arrays[name]) for name in names}

    def evaluate(
        self, samples: Samples, shapes: Mapping[str, tuple[int, ...]]
    ) -> dict[str, np.ndarray]:
        """The outputs in `shapes`, which the first call fixed."""
        returned, arrays = self.call(samples), {}
        for name, shape in shapes.items():
            arrays[name] = self.checked(name, returned[choose_output(returned, name)], samples)
            if arrays[name].shape[1:] != shape:
                raise RpxError(
                    f"One sample of output {name!r} has shape {arrays[name].shape[1:]}, but had "
                    f"{shape} before. Only the first axis may depend on the number of samples."
                )
        return arrays

    def evaluate_swaps(
        self, a: Samples, b: Samples, labels: xr.DataArray, at_a: np.ndarray | None = None
    ) -> np.ndarray:
        """(2 + factor, sample, ...) an output at A, at B, and at A with each factor from B."""
        name = str(labels.name)
        swaps = [(), self.input_names, *(factor.names for factor in self.factors)]
        values = np.empty((len(swaps), len(a[self.input_names[0]]), *labels.shape))
        for row, swapped in enumerate(swaps):
            if at_a is not None and not swapped:
                values[row] = at_a
            else:
                mixed = a | {key: b[key] for key in swapped}
                values[row] = self.evaluate(mixed, {name: labels.shape})[name]
        return values

    def checked(self, name: str, returned: Any, samples: Samples) -> np.ndarray:
        """What the function returned for `samples`, as finite floats (sample, ...)."""
        size = len(next(iter(samples.values()))) if samples else None
        try:
            values = np.asarray(returned)
        except ValueError:
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.size == 0:
            raise RpxError(
                f"Output {name!r} must be an array of real numbers, not {returned!r:.60}. "
                "For several outputs, return a dict of arrays."
            )
        if size is not None and values.shape[:1] != (size,):
            raise RpxError(
                f"Output {name!r} has shape {values.shape} for {size} samples. The function must "
                f"be vectorised, with the samples first: ({size},) or ({size}, ...). "
                "For several outputs, return a dict of arrays."
            )
        values = (values if samples else values[None]).astype(float, copy=False)
        check_finite(name, values, samples)
        return values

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


def choose_output(outputs: Mapping[str, Any], output: str | None) -> str:
    """The name of the one output to analyse."""
    if output is None and len(outputs) == 1:
        return next(iter(outputs))
    if not isinstance(output, str) or output not in outputs:
        problem = "The model has several outputs" if output is None else f"No output {output!r}"
        raise RpxError(
            f"{problem}: set output to one of {listing(outputs)}.{nearest(output, outputs)}"
        )
    return output


def check_finite(name: str, values: np.ndarray, samples: Samples) -> None:
    finite = np.isfinite(values)
    if finite.all():
        return
    row = np.argwhere(~finite)[0][0]
    where = ", ".join(
        f"{key}={np.array2string(column[row], precision=6, threshold=6)}"
        for key, column in list(samples.items())[:8]
    )
    raise RpxError(
        f"Output {name!r} is {'NaN' if np.isnan(values[row]).any() else 'infinite'} at "
        f"{where or 'these parameters'}. The function must be finite wherever its inputs can fall."
    )


def check_dims(dims: Sequence[Hashable], owner: str) -> None:
    if taken := [dim for dim in dims if dim in RESULT_DIMS]:
        raise RpxError(f"Results use the dimension {listing(taken)}. Rename it in the {owner}.")


def note_variables(notes: Notes, labels: xr.DataArray) -> dict[str, xr.Variable]:
    return {
        name: xr.Variable(labels.dims, lines.reshape(labels.shape))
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
