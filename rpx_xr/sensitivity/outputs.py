"""What a model's function returns: checked, and labelled with its own dimensions."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError, listing, nearest

UNNAMED = "value"
RESULT_DIMS = ("factor", "parameter", "scenario", "at", "position")

# In a batch this large, an unnamed axis as long as the batch is no coincidence.
_SUSPICIOUS_LENGTH = 16


def by_name(returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        return {UNNAMED: returned}
    if not returned or not all(isinstance(name, str) for name in returned):
        raise RpxError(f"Named outputs need text for names, not {list(returned)!r:.60}.")
    return dict(returned)


def choose(outputs: Mapping[str, Any], output: str | None) -> str:
    """The name of the one output to analyse."""
    if output is None and len(outputs) == 1:
        return next(iter(outputs))
    if not isinstance(output, str) or output not in outputs:
        problem = "The model has several outputs" if output is None else f"No output {output!r}"
        raise RpxError(
            f"{problem}: set output to one of {listing(outputs)}.{nearest(output, outputs)}"
        )
    return output


def as_array(name: str, returned: Any, size: int | None) -> np.ndarray:
    """An output as floats (sample, ...). `size` is None for a model without inputs."""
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
            f"Output {name!r} has shape {values.shape} for {size} samples. The function must be "
            f"vectorised, with the samples first: ({size},) or ({size}, ...). "
            "For several outputs, return a dict of arrays."
        )
    values = values.astype(float, copy=False)
    return values[None] if size is None else values


def check_finite(name: str, values: np.ndarray, inputs: Mapping[str, np.ndarray]) -> None:
    finite = np.isfinite(values)
    if finite.all():
        return
    row = np.argwhere(~finite)[0][0]
    where = ", ".join(
        f"{key}={np.array2string(column[row], precision=6, threshold=6)}"
        for key, column in list(inputs.items())[:8]
    )
    raise RpxError(
        f"Output {name!r} is {'NaN' if np.isnan(values[row]).any() else 'infinite'} at "
        f"{where or 'these parameters'}. The function must be finite wherever its inputs can fall."
    )


def check_dims(dims: Sequence[Hashable], owner: str) -> None:
    if taken := [dim for dim in dims if dim in RESULT_DIMS]:
        raise RpxError(f"Results use the dimension {listing(taken)}. Rename it in the {owner}.")


def template(
    name: str,
    returned: Any,
    values: np.ndarray,
    dims: Sequence[Hashable] | None,
    coords: Mapping[Any, Any],
) -> xr.DataArray:
    """Zeros with the dimensions and labels of one sample of an output."""
    size, *shape = values.shape
    if dims is None and isinstance(returned, xr.DataArray):
        dims = returned.dims[returned.ndim - len(shape) :]
        coords = {dim: returned[dim].values for dim in dims if dim in returned.coords} | {**coords}
    if dims is None:
        if size >= _SUSPICIOUS_LENGTH and size in shape:
            raise RpxError(
                f"Output {name!r} has shape {values.shape} for {size} samples, as when (n,) is "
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
