"""From files and tables of records to the cube. `reading.py` lists the steps."""

from rpx_xr.io.records.reading import from_records, read_files

__all__ = ["from_records", "read_files"]
