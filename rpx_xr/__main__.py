"""The command as a process of its own."""

import gc

from rpx_xr.cli import main


def run() -> int:
    # Searching the libraries' objects for cycles, as they load and again at exit, takes a quarter
    # of a short command's time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())
