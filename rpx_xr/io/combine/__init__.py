"""Joining cubes, with the checks that `xarray.concat` does not make."""

from rpx_xr.io.combine.cubes import combine, combine_named, spelled_alike

__all__ = ["combine", "combine_named", "spelled_alike"]
