"""Parameters or factors in order of their influence."""

from typing import TypeVar

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, check_choice

Result = TypeVar("Result", xr.Dataset, xr.DataArray)

_DEFAULT_KEYS = {"parameter": "elasticity", "factor": "total_order"}


def ranked(result: Result, *, by: str | None = None) -> Result:
    """A result of `local` or `sobol`, or one variable of it, by falling magnitude with NaN last.

    `by` is the variable to order by: `elasticity` or `total_order` unless given. If the output
    has dimensions of its own, each element has its own order: it runs along `position`, from 1,
    and `parameter` or `factor` becomes a coordinate that says what stands there.
    """
    is_labelled = isinstance(result, xr.Dataset | xr.DataArray)
    dim = next((dim for dim in _DEFAULT_KEYS if is_labelled and dim in result.dims), None)
    if dim is None:
        raise RpxError("ranked takes a result of local() or sobol(), or one variable of it.")
    key: xr.DataArray
    if isinstance(result, xr.DataArray):
        if by not in (None, result.name):
            raise RpxError(f"by={by!r} names another variable. Pass the whole result with it.")
        key = result
    else:
        by = _DEFAULT_KEYS[dim] if by is None else by
        check_choice("by", by, [str(name) for name in result if dim in result[name].dims])
        key = result[by]
    key = key.transpose(..., dim)
    order = np.argsort(-np.abs(key.values), axis=-1, kind="stable")
    if key.ndim == 1:
        return result.isel({dim: order})
    ordered = result.isel({dim: xr.Variable((*key.dims[:-1], "position"), order)})
    return ordered.assign_coords(position=np.arange(1, order.shape[-1] + 1))
