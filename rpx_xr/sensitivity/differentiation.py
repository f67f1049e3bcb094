"""The terms whose mean is `local`'s statistic, and the gradient of their sum, by autograd.

Axes: S samples, V elements of the parameters, E elements of the output, Q points of a CDF (one for
a mean), and T = Q·E elements of the statistic.
"""

import math
from contextlib import suppress
from typing import Any, NoReturn

import autograd.numpy as anp
import numpy as np
import xarray as xr
from autograd import make_jvp, make_vjp
from autograd.tracer import getval
from scipy.special import ndtr

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.arguments import choose_output
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model

USE_AUTOGRAD = (
    "Write it with `import autograd.numpy as np` (and autograd.scipy) in place of numpy, math and "
    "scipy; do not pass a parameter through float(), np.asarray() or np.full_like(), or assign "
    "into an array; and give np.where's choices the shape of its condition, as in `a + 0 * x`."
)
# Beyond this many standard deviations the normal density is 0 in float64.
_FARTHEST_Z = 40
# Reverse and forward mode differ by more than rounding if they differ by this share, which is
# about the precision of float32.
_MODES_DIFFER = 1e-6


class SampleTerms:
    """Each sample's term of the statistic, as a function of a flat vector of the parameters.

    For a mean, the term is the output f. For the CDF at t, it is the normal CDF of (t − f)/noise.
    """

    labels: xr.DataArray  # of the output, once the function has been called

    def __init__(
        self, model: Model, samples: Samples, output: str | None, points: np.ndarray | None
    ) -> None:
        self.model, self._samples, self._output, self._points = model, samples, output, points

    def __call__(self, parameters: np.ndarray) -> np.ndarray:
        """(S, T)"""
        return self._terms(self._outputs(parameters), parameters)

    def with_gradient(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (S, T) terms and the (T, V) gradient of their sum, which is not checked."""
        try:
            backward, outputs = make_vjp(self._traced_outputs)(parameters)
            # The chain rule, from the (Q, S, E) derivatives of the terms by the outputs.
            by_output = np.ones((1, *outputs.shape))
            if self._points is not None:
                z, noise = self._standardised(outputs, parameters)
                by_output = -np.exp(-z * z / 2) / (noise * math.sqrt(2 * math.pi))
            gradient = self._weighted_gradient(backward, parameters, by_output)
        except (RpxError, MemoryError):
            raise
        except Exception as error:
            self._refuse(f"{type(error).__name__}: {error!s:.200}", error)
        if self._points is not None and isinstance(self.model.noise, str):
            place = self.model.element_labels().index(self.model.noise)
            gradient[..., place] += (by_output * z).sum(axis=1)
        return self._terms(outputs, parameters), gradient.reshape(-1, len(parameters))

    def _weighted_gradient(
        self, backward: Any, parameters: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """(Q, E, V) the gradient of Σ weights × outputs over the samples.

        Reverse mode gives every parameter's slope in one pass. But its rule for `where` forgets to
        undo broadcasting, and then fails or multiplies a slope by the number of samples. Forward
        mode is free of that fault, but takes a pass for each parameter and lacks most of scipy. So
        one forward pass tests the result, and forward mode takes over only if they differ.
        """

        def along(direction: np.ndarray) -> np.ndarray:
            _, slopes = make_jvp(self._traced_outputs)(parameters)(direction)
            return (weights * slopes).sum(axis=1)

        def by_forward_mode() -> np.ndarray:
            places = np.arange(len(parameters))
            return np.stack([along(1.0 * (places == place)) for place in places], axis=-1)

        # Each pass seeds one element of the output with its samples' weights.
        elements = np.arange(weights.shape[-1])
        try:
            gradient = np.array(
                [[backward(point * (elements == e)) for e in elements] for point in weights]
            )
        except ValueError:
            return by_forward_mode()

        # Along this direction, every parameter counts about alike.
        sizes = np.abs(gradient).max(axis=(0, 1))
        direction = np.linspace(1, 2, len(sizes)) / np.where(sizes > 0, sizes, np.inf)
        with suppress(Exception):  # without a forward rule, the check by differences decides
            gaps = np.abs(along(direction) - gradient @ direction)
            if (gaps > _MODES_DIFFER * np.abs(gradient) @ direction).any():
                return by_forward_mode()
        return gradient

    def _traced_outputs(self, parameters: Any) -> Any:
        # The sum is a traced float64, also where no parameter reaches the output.
        return self._outputs(parameters) + 0 * parameters[0]

    def _outputs(self, parameters: Any) -> Any:
        """(S, E), traced if the parameters are."""
        model, samples = self.model, self._samples
        # The rule for a product undoes any broadcasting that the rule for `where` has left.
        named = {name: value * 1.0 for name, value in model.unflatten(parameters).items()}
        outputs = model.call(samples, named)
        name = choose_output(outputs, self._output)
        returned = outputs[name]
        if isinstance(returned, xr.DataArray):
            returned = returned.data
        elif isinstance(returned, list | tuple):
            returned = anp.array(returned)

        plain = getval(returned)
        if getval(parameters) is not parameters and np.asarray(plain).dtype == object:
            self._refuse("its output left autograd's arrays", None)
        array = model.checked(name, plain, samples)
        if not hasattr(self, "labels"):
            self.labels = model.labels(name, outputs[name], array)
        return anp.reshape(array if plain is returned else returned, (len(array), -1))

    def _terms(self, outputs: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        if self._points is None:
            return outputs
        z, _ = self._standardised(outputs, parameters)
        return ndtr(z).swapaxes(0, 1).reshape(len(outputs), -1)

    def _standardised(
        self, outputs: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """(Q, S, E) how far each point lies above each output in units of the noise, and that."""
        noise: Any = self.model.noise
        if isinstance(noise, str):
            noise = self.model.unflatten(parameters)[noise]
        gaps = np.reshape(np.asarray(self._points), (-1, 1, 1)) - outputs
        return (gaps / noise).clip(-_FARTHEST_Z, _FARTHEST_Z), noise

    def _refuse(self, reason: str, cause: Exception | None) -> NoReturn:
        # A fault that has nothing to do with tracing is raised as itself.
        for name, returned in self.model.call(self._samples).items():
            self.model.checked(name, returned, self._samples)
        raise RpxError(
            f"The function cannot be differentiated ({reason}). {USE_AUTOGRAD} Bind a whole-number "
            "setting with functools.partial, not as a parameter."
        ) from cause
