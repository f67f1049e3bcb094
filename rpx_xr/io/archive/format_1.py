"""The checksums of format 1, which later formats replace with one of the whole file."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import xarray as xr

from rpx_xr.io.archive import netcdf

# The file ends with this mark and eight hexadecimal digits: the CRC-32 of its first and last bytes.
_SEAL_MARK, _SEAL_DIGITS, _SEALED_BYTES = b"\nrpx_xr seal ", 8, 16 * 2**20
# HDF5 sets this byte of its superblock to 1 while a writer has the file open.
_WRITER_FLAG = 11


def seal_holds(raw: BinaryIO) -> bool | None:
    """Whether the seal fits the bytes. None if there is none, or a writer has the file open."""
    raw.seek(_WRITER_FLAG)
    is_open_for_writing = raw.read(1) == b"\1"
    raw.seek(-len(_SEAL_MARK) - _SEAL_DIGITS, os.SEEK_END)
    _, is_sealed, digits = raw.read().partition(_SEAL_MARK)
    if is_open_for_writing or not is_sealed:
        return None
    size = raw.tell() - len(_SEAL_MARK) - len(digits)
    raw.seek(0)
    crc = zlib.crc32(raw.read(min(size, _SEALED_BYTES)))
    tail = raw.seek(max(raw.tell(), size - _SEALED_BYTES))
    return digits == b"%08x" % zlib.crc32(raw.read(size - tail), crc)


def check_contents(groups: Mapping[str, xr.Dataset], contents_text: str, checksum: Any) -> None:
    """Raise ValueError unless the attributes, and each block of values, match their CRC-32."""
    attributes = [contents_text]
    for path, listed in json.loads(contents_text)["groups"].items():
        attributes += (groups[path].attrs[key] for key in listed["attrs"])
        for name, entry in listed["variables"].items():
            stored = groups[path].variables[name]
            attributes += (stored.attrs[key] for key in entry["attrs"])
            regions = netcdf.regions(stored.shape, entry["block"])
            for region, crc in zip(regions, entry["crc32"], strict=True):
                block = stored[region].values
                if zlib.crc32(block.astype(block.dtype.newbyteorder("<"), "C").data) != crc:
                    raise ValueError(f"the values of {name!r} do not match their checksum")
    text = json.dumps(attributes, ensure_ascii=False, default=lambda item: item.tolist())
    if zlib.crc32(text.encode()) != checksum:
        raise ValueError("its attributes do not match their checksum")
