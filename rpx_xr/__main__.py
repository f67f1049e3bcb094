"""The command as a process of its own."""

import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress
from types import ModuleType

import wrapt

from rpx_xr.cli.command import INTERRUPTED, main

M_ARENA_MAX = -8


def run() -> int:
    # Searching the libraries' objects for cycles, as they load and again at exit, takes a quarter
    # of a short command's time.
    gc.set_threshold(200_000)
    if platform.libc_ver()[0] == "glibc":
        # With an arena for each thread, the arrays that they have freed add a third to the peak.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    wrapt.register_post_import_hook(_spare_dask_array, "xarray")
    status = main()
    if status == INTERRUPTED:
        os._exit(status)  # A normal exit would wait for the tasks that threads are working on.
    gc.freeze()
    return status


def _spare_dask_array(xarray: ModuleType) -> None:
    """xarray imports dask.array at its first array, only to tell whether that is a masked one.

    That is a sixth of a short command's time. The command has no masked arrays, and dask.array can
    still be imported where it is used. If xarray changes, this only stops saving time.
    """
    if "dask.array" not in sys.modules:
        sys.modules["dask.array"] = None  # type: ignore[assignment]
        with suppress(Exception):
            xarray.Variable((), 0)
        del sys.modules["dask.array"]


if __name__ == "__main__":
    raise SystemExit(run())
