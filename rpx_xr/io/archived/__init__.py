"""Archives as inputs: their cells under a read's options, and their rules for new records."""

from rpx_xr.io.archived.beside import read_beside
from rpx_xr.io.archived.filters import for_records
from rpx_xr.io.archived.options import under_options

__all__ = ["for_records", "read_beside", "under_options"]
