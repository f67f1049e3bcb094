"""Results as tables, the calculator's JSON, figures and HTML."""

from rpx_xr.report.writing import print_report, table, write_report

__all__ = ["print_report", "table", "write_report"]
