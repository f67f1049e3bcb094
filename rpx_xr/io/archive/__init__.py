"""Compressed NetCDF-4 archives that give back the identical object. See docs/archives.md.

The files follow the conventions that xarray reads, but do not go through `to_netcdf`, which changes
dtypes, cannot tell damage from data, and needs every dask worker to see the file.
"""

from rpx_xr.io.archive.reader import load
from rpx_xr.io.archive.writer import save

__all__ = ["load", "save"]
