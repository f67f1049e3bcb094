"""The command as a process of its own."""

import ctypes
import os
import platform

from rpx_xr.cli.command import main
from rpx_xr.cli.status import INTERRUPTED

M_ARENA_MAX = -8  # from glibc's malloc.h


def run() -> int:
    if platform.libc_ver()[0] == "glibc":
        # By default each thread keeps the memory that it has freed to itself. Sharing it lowers the
        # peak for 100 models × 14,042 items in 57 tasks from 500 to 430 MB.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    status = main()
    if status == INTERRUPTED:
        os._exit(status)  # A normal exit would wait for the tasks that threads are working on.
    return status


if __name__ == "__main__":
    raise SystemExit(run())
