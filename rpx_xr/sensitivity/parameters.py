"""A model's fixed parameters, and the constraints that they are held to."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.sensitivity.arguments import as_numbers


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
