"""CSV and JSON: the formats for programs, which keep every digit."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rpx_xr.notes import Note

Json = dict[str, Any]

# What a spreadsheet may take for the start of a formula, in full width too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
BYTE_ORDER_MARK = "\ufeff"


def csv_text(frame: pd.DataFrame) -> str:
    """CSV that a spreadsheet opens with its text intact, and without running any of it."""
    columns = (
        [_inert(name), *map(_inert, values.to_numpy(object, na_value=""))]
        for name, values in frame.items()
    )
    csv.writer(file := io.StringIO()).writerows(zip(*columns, strict=True))
    text = file.getvalue()
    # Without the mark, Excel reads UTF-8 in the system's legacy encoding.
    return text if text.isascii() else BYTE_ORDER_MARK + text


def _inert(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return value


def json_text(document: Json) -> str:
    """Strict JSON, with a line for each of the `results`.

    Indenting within them would take Python's slow encoder, and triple a large board's file.
    """

    def value_text(key: str, value: Any) -> str:
        if key != "results":
            return json.dumps(value, indent=2, allow_nan=False)
        return "[" + ",".join(f"\n  {json.dumps(item, allow_nan=False)}" for item in value) + "\n]"

    items = ",\n".join(f'"{key}": {value_text(key, value)}' for key, value in document.items())
    return "{\n  " + items.replace("\n", "\n  ") + "\n}\n"


def plain(value: Any) -> Any:
    """What JSON can hold, with None for whatever is unavailable."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value) or None


def plain_lists(values: np.ndarray) -> list[Any]:
    """An array as nested lists of `plain` values."""
    known = np.isfinite(values) if values.dtype.kind == "f" else values != ""
    return np.where(known, values, np.array(None)).tolist()


def records(frame: pd.DataFrame, lists: Iterable[str] = ()) -> list[Json]:
    """The rows of `frame`. The columns in `lists` hold an item a line."""
    convert = dict.fromkeys(frame, plain) | dict.fromkeys(lists, str.splitlines)
    return [
        {str(name): convert[name](cell) for name, cell in row.items()}
        for row in frame.to_dict("records")
    ]


def note_records(notes: Iterable[Note]) -> list[Json]:
    return [
        {
            "code": note.code,
            "severity": note.severity,
            "arguments": _strict(json.dumps(note.arguments)),
        }
        for note in notes
    ]


def recorded_options(attrs: Mapping[Any, Any]) -> Json:
    """The options of an analysis, and under `seed` the state of its random generator."""
    seed = {"seed": attrs["seed"]} if "seed" in attrs else {}
    return json.loads(attrs.get("options", "{}")) | seed


def provenance(attrs: Mapping[Any, Any], options: Json) -> Json:
    return {
        "rpx_xr_version": attrs.get("rpx_xr_version"),
        "inputs": _strict(attrs.get("inputs", "[]")),
        "protocol": _strict(attrs.get("protocol") or "null"),
        "read_options": _strict(attrs.get("read_options", "null")),
        "options": _strict(json.dumps(options)),
    }


def _strict(text: str) -> Any:
    """An infinite setting becomes the text "Infinity", since null would mean the default."""
    return json.loads(text, parse_constant=str)
