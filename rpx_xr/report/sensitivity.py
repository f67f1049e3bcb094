"""The table of a sensitivity analysis, as CSV or JSON."""

from typing import Any

from rpx_xr.report import delimited
from rpx_xr.report.results import recorded_options
from rpx_xr.report.strict_json import json_text, plain, provenance
from rpx_xr.sensitivity import table

_LISTS = ("notes", "tied_with")  # one item a line


def _json(result: Any) -> str:
    rows = [
        {name: cell.splitlines() if name in _LISTS else plain(cell) for name, cell in row.items()}
        for row in table(result).to_dict("records")
    ]
    origin = provenance(result.attrs, recorded_options(result.attrs))
    return json_text({"results": rows, "provenance": origin})


RENDERERS = {".csv": delimited.render, ".json": _json}
