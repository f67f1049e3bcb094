"""The table of a result of `local`, `sobol`, `expectation` or `conditional_expectation`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import xarray as xr

from rpx_xr.errors import count
from rpx_xr.report import data, formatting
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.sensitivity.frames import NOTES, ranked, table_with_codes
from rpx_xr.report.sensitivity.wording import MODELS_AT_HAND, label, note_lines
from rpx_xr.report.tabular import Column, Table

# For each analysis: the dimension of its rows, their variables, and those of the whole output.
_CONTENTS = {
    "sobol": ("factor", ["first_order", "total_order", "interaction"], ["variance", "unexplained"]),
    "local": ("parameter", ["parameter_value", "gradient", "elasticity"], ["value"]),
}


def model_table(result: xr.Dataset, max_rows: int, appearance: Appearance) -> Table:
    kind, options = result.attrs["analysis"], data.recorded_options(result.attrs)
    n_rows = len(table_with_codes(result))
    if kind in _CONTENTS:
        dim, shown, overall = _CONTENTS[kind]
        output = result[overall[0]]
        output_dims = [str(name) for name in output.dims]
        if dim in result.dims:
            # Each element of the output shows its most important rows.
            first = slice(max(1, max_rows // output.size))
            result = ranked(result).isel({"position" if output_dims else dim: first})
        frame, keys = table_with_codes(result).head(max_rows), [*output_dims, dim]
    else:
        shown = [str(name) for name in result.data_vars if name not in NOTES]
        frame, overall, output_dims = table_with_codes(result).head(max_rows), [], []
        keys = [str(name) for name in frame if name not in {*shown, *NOTES}]

    columns = [
        Column.of_text(key, (label(value, key, appearance) for value in frame[key])) for key in keys
    ]
    show = partial(appearance.number, typical=1 if kind == "sobol" else None)
    for name in shown:
        values = [frame[key] for key in (name, f"{name}_low", f"{name}_high") if key in frame]
        cells = formatting.estimates(show, *values)
        columns.append(Column("its value" if name == "parameter_value" else name, cells))

    totals = (f"{name} {appearance.number(result[name].item())}" for name in overall)
    more = f"sensitivity.table(result) has {count(n_rows - len(frame), 'more row')}."
    return Table(
        (kind,),
        _title(kind, options),
        columns,
        finding="" if output_dims else ", ".join(totals),
        subject=MODELS_AT_HAND if "changes" in options else "",  # only `from_cube` records those
        reasons=[more] * (n_rows > len(frame)) + note_lines(frame, output_dims, appearance),
        limits_title=formatting.interval_title(options.get("confidence_level")),
    )


def _title(kind: str, options: Mapping[str, Any]) -> str:
    title = kind.replace("_", " ").capitalize()
    if kind == "sobol":
        title = "Sobol indices"
    elif kind == "local":
        title = f"Local sensitivity of the {options['statistic']}"
    if options["output"] not in (None, "value"):
        title += f" of {options['output']}"
    if options["distributions"] and "seed" in options:
        title += f" (n = {options['n_samples']:,}, rng {options['seed']})"
    return title
