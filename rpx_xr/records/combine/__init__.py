"""Joining cubes, with the checks that `xarray.concat` does not make."""

from rpx_xr.records.combine.join import combine, combine_named

__all__ = ["combine", "combine_named"]
