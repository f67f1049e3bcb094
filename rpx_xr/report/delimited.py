"""Tables as CSV that a spreadsheet opens without running anything."""

import re

import pandas as pd

from rpx_xr.report.results import table

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def render(results: object) -> str:
    return csv_text(table(results))


def csv_text(frame: pd.DataFrame) -> str:
    """The columns of `frame`, with every digit of each number and an empty cell for NaN.

    Text that a spreadsheet would take for a formula gets a leading apostrophe.
    """
    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.map(_inert))
    # With this line ending, which is RFC 4180's, Python quotes a cell that holds either character.
    return safe.rename(columns=_inert).to_csv(index=False, lineterminator="\r\n")


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
