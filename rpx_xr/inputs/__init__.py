"""The public `read`, which joins records files and archives, and the guard on its outputs."""

from rpx_xr.inputs.outputs import check_outputs
from rpx_xr.inputs.reading import read

__all__ = ["check_outputs", "read"]
