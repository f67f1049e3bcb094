"""A model's fixed parameters and their constraints."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number or array that is declared `positive`, or to lie within `bounds` (low, high).

    The function receives `value` itself, and every result refers to that value.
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

    def admits(self, value: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return (value >= low) & (value <= high) & ((value > 0) | (not self.positive))

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the function will receive it, if it meets the constraints."""
        array = as_numbers(value, f"Parameter {name!r}")
        outside = array[~self.admits(array)]
        if outside.size:
            low, high = self.bounds
            needed = "positive" if self.positive and outside[0] <= 0 else f"from {low} to {high}"
            raise RpxError(f"Parameter {name!r} must be {needed}, but it holds {outside[0]}.")
        if array.ndim:
            return array
        return value if isinstance(value, int) else float(array)


def as_numbers(value: Any, subject: str) -> np.ndarray:
    """A new float array of finite numbers. `subject` names it in the error."""
    try:
        array = np.array(value)
    except ValueError as error:
        raise RpxError(f"{subject} must be a number or a rectangular array of numbers.") from error
    if array.dtype.kind not in "biuf":
        raise RpxError(f"{subject} must hold real numbers, not {value!r:.60}.")
    if not np.isfinite(array).all():
        raise RpxError(f"{subject} holds NaN or infinity. Give finite numbers.")
    return array.astype(float, copy=False)


def element_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """`name` for a number; `name[0]`, `name[1]`, … for the elements of an array."""
    if not shape:
        return [name]
    if len(shape) == 1:
        return [f"{name}[{index}]" for index in range(shape[0])]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
