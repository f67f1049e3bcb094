"""What the JSON reports share. They hold no NaN or Infinity, so that any parser reads them."""

import json
import math
from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]


def json_text(document: Json) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def plain(value: Any) -> Any:
    """What JSON can hold, with None for whatever is unavailable."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value) or None


def provenance(attrs: Mapping[Any, Any], options: Json) -> Json:
    # An infinite setting becomes the text "Infinity", since null would mean the default.
    def parsed(text: str) -> Any:
        return json.loads(text, parse_constant=str)

    return {
        "rpx_xr_version": attrs.get("rpx_xr_version"),
        "inputs": parsed(attrs.get("inputs", "[]")),
        "protocol": parsed(attrs.get("protocol") or "null"),
        "read_options": parsed(attrs.get("read_options", "null")),
        "options": parsed(json.dumps(options)),
    }
