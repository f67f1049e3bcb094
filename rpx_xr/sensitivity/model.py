"""A vectorised function with its uncertain inputs and fixed parameters, and its outputs."""

import copy
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.notes import Notes
from rpx_xr.provenance import stamp
from rpx_xr.sensitivity.arguments import as_dict, check_dims, check_known, choose_output
from rpx_xr.sensitivity.inputs import Samples, as_factor, describe
from rpx_xr.sensitivity.parameters import Parameter

Dims = str | Sequence[Hashable]

UNNAMED = "value"  # the name of an output that is not returned in a dict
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
        self._withheld = self._match_signature()  # the noise, if the function does not take it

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
        except ValueError:  # a ragged list, which the next test refuses
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.size == 0:
            raise RpxError(
                f"Output {name!r} must be an array of real numbers, not {returned!r:.60}. {advice}"
            )
        size = len(next(iter(samples.values()))) if samples else 1
        if values.shape[:1] != (size,):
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
        # The names come from the model's `dims`, else from a returned DataArray, else are made up.
        dims: Any = self.dims
        if isinstance(dims, Mapping):
            dims = dims.get(name)
        elif name != UNNAMED and not shape:
            dims = None  # they are meant for the other named outputs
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
        """All the parameters as one flat vector."""
        return np.concatenate([*self.parameters.values()], axis=None, dtype=float)

    def unflatten(self, flat: np.ndarray) -> dict[str, Any]:
        """The parameters by name, from a vector that is laid out as `element_values` is."""
        parameters, start = {}, 0
        for name, value in self.parameters.items():
            is_array = isinstance(value, np.ndarray)
            stop = start + (value.size if is_array else 1)
            parameters[name] = flat[start:stop].reshape(value.shape) if is_array else flat[start]
            start = stop
        return parameters

    @cached_property
    def limits(self) -> np.ndarray:
        """(2, element) the lowest and the highest that each of `element_values` may be."""
        sizes = [np.size(value) for value in self.parameters.values()]
        limits = [parameter.limits for parameter in self.constraints.values()]
        return np.repeat(limits, sizes, axis=0).T

    def stamp(self, analysis: str, **options: Any) -> dict[str, str]:
        """The attributes of a result."""
        described: dict[str, Any] = {
            "function": getattr(self.function, "__name__", type(self.function).__name__),
            "distributions": {
                factor.label: describe(self.inputs[factor.key]) for factor in self.factors
            },
            "noise": self.noise,
        }
        return stamp({}, **described | options) | {"analysis": analysis}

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
        except ValueError:  # some built-in functions have no signature
            return None
        named = {
            arg.name: arg
            for arg in arguments
            if arg.kind not in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD)
        }
        needed = {name: arg for name, arg in named.items() if arg.default is arg.empty}
        if any(arg.kind is arg.POSITIONAL_ONLY for arg in needed.values()):
            raise RpxError("function must take its arguments by keyword. Wrap it in a lambda.")
        takes_any = any(arg.kind is arg.VAR_KEYWORD for arg in arguments)
        untaken = [] if takes_any else [name for name in names if name not in named]
        if unknown := [name for name in untaken if name != self.noise]:
            raise RpxError(
                f"The function has no argument {listing(unknown)}; it takes {listing(named)}."
                + nearest(unknown[0], named)
            )
        if missing := sorted(needed.keys() - names):
            raise RpxError(f"{listing(missing)} is missing. Add it to inputs or parameters.")
        return untaken[0] if untaken else None


class ModelCaller:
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


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise RpxError(
            f"model must be a sensitivity.Model, not a {type(model).__name__}. Wrap a function "
            "with Model(function, inputs=...), or a cube with from_cube(cube)."
        )


def note_variables(notes: Notes, labels: xr.DataArray) -> dict[str, xr.Variable]:
    """A result's `notes` and `note_codes`, with the dimensions of an output."""
    return {
        name: xr.Variable(labels.dims, lines.reshape(labels.shape), fastpath=True)
        for name, lines in notes.variables().items()
    }
