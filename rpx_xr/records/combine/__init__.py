"""Joining cubes, with the checks that `xarray.concat` does not make."""

from rpx_xr.records.combine.join import combine, combine_named
from rpx_xr.records.combine.origins import protocol_of

__all__ = ["combine", "combine_named", "protocol_of"]
