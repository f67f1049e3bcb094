"""Reverse-mode differentiation of a model's function, with a guard against false zeros."""

import warnings
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
import xarray as xr
from autograd import make_vjp
from autograd.core import primitive_vjps
from autograd.extend import defvjp
from autograd.numpy.numpy_vjps import unbroadcast_f
from autograd.tracer import getval

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity import outputs
from rpx_xr.sensitivity.model import Model, Values

REMEDY = (
    "Write it with `import autograd.numpy as np` (and autograd.scipy) in place of numpy, math and "
    "scipy; do not pass a parameter through float() or np.asarray(), or assign into an array."
)

# autograd's own rule for `where` forgets to undo broadcasting, which silently multiplies the
# gradient of a scalar that is used both there and elsewhere.
defvjp(
    next(rule for rule in primitive_vjps if getattr(rule, "fun", None) is np.where),
    None,
    lambda _, chosen, x, y: unbroadcast_f(x, lambda g: anp.where(chosen, g, 0.0)),
    lambda _, chosen, x, y: unbroadcast_f(y, lambda g: anp.where(chosen, 0.0, g)),
)


class Trace:
    """One recorded call of a model. Parameters' elements lie along one flat axis."""

    def __init__(self, model: Model, values: Values, output: str | None) -> None:
        self.model, self.values = model, values
        self.elements, self.flat = model.elements()

        def function(flat: Any) -> Any:
            returned = model.call(values, self._unflatten(flat))
            self.name = outputs.choose(returned, output)
            chosen = self._returned = returned[self.name]
            if isinstance(chosen, xr.DataArray):
                return chosen.data
            return anp.array(chosen) if isinstance(chosen, list | tuple) else chosen

        self._backward, returned = self._guarded(lambda: make_vjp(function)(self.flat))
        returned = getval(returned)
        if np.asarray(returned).dtype == object:
            self._refuse("its output left autograd's arrays", None)
        self.array = model.checked(self.name, returned, values)
        self.labels = model.template(self.name, self._returned, self.array)
        self._shape = np.shape(returned)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """(..., element), from one backward pass for each element of the output."""
        gradient = np.empty((*self.labels.shape, len(self.flat)))
        for index in np.ndindex(self.labels.shape):
            own = np.zeros_like(weights)
            own[:, *index] = weights[:, *index]
            gradient[index] = self._pull_back(own)
        self._check_zeros((gradient == 0).reshape(-1, len(self.flat)).all(axis=0))
        return gradient

    def _pull_back(self, weights: np.ndarray) -> np.ndarray:
        """The gradient of sum(weights × output), from one backward pass."""
        with np.errstate(all="ignore"):
            return self._guarded(lambda: self._backward(weights.reshape(self._shape)))

    def _check_zeros(self, is_zero: np.ndarray) -> None:
        """Refuse parameters that move the output along a path that autograd did not see.

        A zero is true if the parameter is on the recorded path, or if the output ignores it.
        """
        if not is_zero.any():
            return
        # NaN spreads to every parameter on the path, whatever the slope.
        unseen = np.flatnonzero(is_zero & (self._pull_back(np.full(self._shape, np.nan)) == 0))
        if unseen.size == 0 or not self._moves(unseen):
            return
        while unseen.size > 1:
            half, rest = np.array_split(unseen, 2)
            unseen = half if self._moves(half) else rest
        raise RpxError(
            f"The output depends on {self.elements[unseen[0]]!r} in a way that autograd cannot "
            "differentiate, such as a comparison, rounding or a conversion to a plain number. "
            f"{REMEDY} Replace a step by a smooth function, or make the parameter an input and "
            "use sobol()."
        )

    def _moves(self, elements: np.ndarray) -> bool:
        """Whether the output changes at all when these elements do."""
        # A threshold on an input must move far enough to pass a sample.
        reach = 1e-2 if self.values else 1e-6
        step = np.zeros_like(self.flat)
        # Unequal steps, so that they cannot cancel.
        step[elements] = reach * (2 + np.sin(elements)) / 3
        step *= np.maximum(np.abs(self.flat), 1)
        for moved in (self.flat + step, self.flat - step):
            here = self._unflatten(self.flat)
            parameters = {
                name: np.where(self.model.constraints[name].admits(value), value, here[name])[()]
                for name, value in self._unflatten(moved).items()
            }
            try:
                with np.errstate(all="ignore"):
                    returned = self.model.call(self.values, parameters)[self.name]
            except Exception:
                return True
            if not np.array_equal(np.reshape(returned, self.array.shape), self.array):
                return True
        return False

    def _unflatten(self, flat: Any) -> dict[str, Any]:
        parameters, start = {}, 0
        for name, value in self.model.parameters.items():
            if isinstance(value, np.ndarray):
                parameters[name] = flat[start : start + value.size].reshape(value.shape)
                start += value.size
            else:
                parameters[name] = flat[start]
                start += 1
        return parameters

    def _guarded(self, step: Callable[[], Any]) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Output seems independent of input")
                return step()
        except (RpxError, MemoryError):
            raise
        except Exception as error:
            self._refuse(f"{type(error).__name__}: {error!s:.200}", error)

    def _refuse(self, reason: str, cause: Exception | None) -> None:
        # A fault that has nothing to do with tracing is raised as itself.
        for name, returned in self.model.call(self.values).items():
            self.model.checked(name, returned, self.values)
        raise RpxError(
            f"The function cannot be differentiated ({reason}). {REMEDY} Bind a whole-number "
            "setting with functools.partial, not as a parameter."
        ) from cause
