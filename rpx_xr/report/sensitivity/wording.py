"""What the tables of sensitivity word alike: labels, the names of settings, and notes."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.notes import parse
from rpx_xr.report import remarks
from rpx_xr.report.appearance import RENAMED_DIMS, Appearance
from rpx_xr.report.sensitivity.frames import NOTES

# No analysis of sensitivity says what another training of a model would give.
MODELS_AT_HAND = "This is about the trained models at hand."


def label(value: Any, dim: str, appearance: Appearance) -> str:
    """A label along a dimension of a result."""
    if dim in RENAMED_DIMS and str(value) in appearance.names:
        return appearance.label(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def renamed_bounds(result: xr.Dataset, appearance: Appearance) -> dict[str, str]:
    """The name to show for each bound of `of_scores`, such as `worst[rmse]`."""
    return {
        f"{kind}[{metric}]": f"{kind}[{appearance.label(metric)}]"
        for kind, metric in product(("best", "worst"), np.ravel(result["metric"]))
    }


def note_lines(frame: pd.DataFrame, keys: Sequence[str], appearance: Appearance) -> list[str]:
    """A line for each kind of note, which names its runs by the columns `keys`."""
    if "notes" not in frame:
        return []
    rows = frame.reindex(columns=[*keys, *NOTES], fill_value="").drop_duplicates()
    runs = []
    for *values, text, codes in rows.itertuples(index=False):
        labels = (label(value, key, appearance) for key, value in zip(keys, values, strict=True))
        runs.append((" / ".join(labels), [appearance.note(note) for note in parse(text, codes)]))
    return remarks.one_line_each(runs)
