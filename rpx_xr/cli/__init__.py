"""The `rpx-xr` command."""

from rpx_xr.cli.command import main

__all__ = ["main"]
