"""The `rpx-xr` command: from arguments to an exit status, whatever happens."""

import io
import sys
import traceback
import warnings
from collections.abc import Sequence

from rpx_xr.cli.arguments import parse
from rpx_xr.cli.status import BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, say
from rpx_xr.errors import RpxError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: say(f"note: {message}")
            options = parse(argv)
            # Imported here, so that Ctrl-C or a broken library while it loads gets its own status.
            from rpx_xr.cli.jobs import run

            return run(options)
    except RpxError as error:
        say(f"rpx-xr: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        say("rpx-xr: interrupted.")
        return INTERRUPTED
    except SystemExit:
        raise
    except BaseException:  # A panic in polars is no Exception, and Python's status 1 means "worse".
        say(f"{traceback.format_exc()}rpx-xr: this is a fault in rpx-xr. Please report it.")
        return INTERNAL_FAULT
