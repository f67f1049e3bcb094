"""The command as a process of its own."""

import os

from rpx_xr.cli.command import main
from rpx_xr.cli.status import INTERRUPTED


def run() -> int:
    status = main()
    if status == INTERRUPTED:
        os._exit(status)  # A normal exit would wait for the tasks that threads are working on.
    return status


if __name__ == "__main__":
    raise SystemExit(run())
