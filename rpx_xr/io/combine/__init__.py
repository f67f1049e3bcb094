"""Joining cubes, with the checks that `xarray.concat` does not make."""

from rpx_xr.io.combine.join import combine, combine_named
from rpx_xr.io.combine.origins import protocol_of

__all__ = ["combine", "combine_named", "protocol_of"]
