"""Checks of what users pass to the functions of sensitivity analysis."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError, listing, nearest

# The dimensions that results add to those of an output.
RESULT_DIMS = ("factor", "parameter", "scenario", "at", "position")


def as_dict(argument: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise RpxError(f"{argument} must be a dict keyed by name, not a {type(value).__name__}.")
    return {} if value is None else dict(value)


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


def check_known(kind: str, name: object, known: Sequence[str]) -> None:
    if name not in known:
        raise RpxError(
            f"Unknown {kind} {name!r}. The model has {listing(known) or 'none'}."
            + nearest(name, known)
        )


def check_dims(dims: Sequence[Hashable], owner: str) -> None:
    if taken := [dim for dim in dims if dim in RESULT_DIMS]:
        raise RpxError(f"Results use the dimension {listing(taken)}. Rename it in the {owner}.")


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
