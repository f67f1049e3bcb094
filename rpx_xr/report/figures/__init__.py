"""The figures of `rpx_xr.plot`, and writing all of them to files."""

from rpx_xr.report.figures.gallery import write_figures

__all__ = ["write_figures"]
