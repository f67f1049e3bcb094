"""The command as a process of its own."""

import gc
import os

from rpx_xr.cli.command import INTERRUPTED, main


def run() -> int:
    # Searching the libraries' objects for cycles, as they load and again at exit, takes a quarter
    # of a short command's time.
    gc.set_threshold(200_000)
    status = main()
    if status == INTERRUPTED:
        os._exit(status)  # A normal exit would wait for the tasks that threads are working on.
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())
