"""Compressed NetCDF-4 archives that give back the identical object."""

from rpx_xr.io.archive.reader import load
from rpx_xr.io.archive.writer import save, save_over

__all__ = ["load", "save", "save_over"]
