"""What the command tells its caller: exit statuses, and messages on standard error."""

import sys
from contextlib import suppress

from rpx_xr.display import visible

# 70 is EX_SOFTWARE of sysexits.h, and the last two are 128 plus SIGINT and SIGPIPE, as in a shell.
DONE, CHECK_FAILED, BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 70, 130, 141


def say(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print("\n".join(map(visible, message.split("\n"))), file=sys.stderr)
