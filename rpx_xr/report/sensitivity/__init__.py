"""The results of a sensitivity analysis: in order of influence, as a DataFrame, and as tables."""

import xarray as xr

from rpx_xr.errors import check_count
from rpx_xr.report import terminal
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.sensitivity.frames import as_result, document, ranked, table
from rpx_xr.report.sensitivity.model_tables import model_table
from rpx_xr.report.sensitivity.score_tables import score_tables
from rpx_xr.report.tabular import Table

__all__ = ["as_result", "document", "ranked", "report", "table", "tables"]

# What fits a classic terminal of 80 columns and 24 lines.
WIDTH, MOST_ROWS = 80, 20


def report(result: xr.Dataset | xr.DataArray, *, max_rows: int = MOST_ROWS) -> str:
    """A result as plain text, 80 columns wide.

    Parameters
    ----------
    result
        A result of any function of `rpx_xr.sensitivity`.
    max_rows
        A result of `of_scores` is shown for every run. Any other is cut to this many of its most
        important rows, shared among the output's elements; `table` has them all.

    Returns
    -------
    str

    Examples
    --------
    >>> from rpx_xr.sensitivity import Model, local, report
    >>> print(report(local(Model(lambda a, b: a * b**2, parameters={"a": 1.0, "b": 3.0}))))
    Local sensitivity of the mean
    value 9.000
    <BLANKLINE>
    parameter  its value  gradient  elasticity
    ------------------------------------------
    b              3.000     6.000       2.000
    a              1.000     9.000       1.000
    """
    check_count("max_rows", max_rows, 1)
    return "\n".join(text for text, _ in terminal.lines(tables(as_result(result), max_rows), WIDTH))


def tables(
    result: xr.Dataset, max_rows: int = MOST_ROWS, appearance: Appearance | None = None
) -> list[Table]:
    appearance = appearance or Appearance()
    if result.attrs["analysis"] == "scores":
        return list(score_tables(result, appearance))
    return [model_table(result, max_rows, appearance)]
