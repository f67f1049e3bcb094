"""A JSON list of records, or the runner's result.json. Python's `json` reads their bare NaN."""

import json
from collections.abc import Iterator
from typing import Any

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.blocks import decode
from rpx_xr.io.readers.memory import read_dicts
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.limits import MAX_JSON_DEPTH
from rpx_xr.io.records.source import Batch, Unreadable

ROWS_KEY = "per_sample"
_CONTAINERS = frozenset({list, dict})


def read_json_document(data: bytes, layout: Layout) -> Iterator[Batch]:
    text = decode(data)
    del data
    content = JsonParser(layout).parse(text)
    del text
    shared = {}
    if isinstance(content, dict):
        shared = {
            key: content[key] for key in ("model", "task") if isinstance(content.get(key), str)
        }
        content = content.get(ROWS_KEY, content)
    if not isinstance(content, list):
        raise no_list_of_rows(content)
    yield from read_dicts(content, layout, shared)


def no_list_of_rows(content: object) -> RpxError:
    keys = f" Its keys are {listing(content)}." if isinstance(content, dict) and content else ""
    return RpxError(
        f"it has no rows: it is neither a list of records nor an object with one under "
        f"{ROWS_KEY!r}.{keys} Φ needs a row for each scene and phase, not averages; the runner "
        'writes none for T5 and T6. From pandas, write JSON with orient="records".'
    )


def _too_deep(value: object, n_brackets: int) -> bool:
    """Descend a level at a time, until too few brackets are left to pass the limit."""
    level: list[Any] = [[value]]
    for depth in range(MAX_JSON_DEPTH + 1):
        if depth + n_brackets <= MAX_JSON_DEPTH:
            return False
        members = (item.values() if type(item) is dict else item for item in level)
        level = [member for items in members for member in items if type(member) in _CONTAINERS]
        n_brackets -= len(level)
    return bool(level)


class JsonParser:
    """Python's parser, with our messages and a check that no key we read is repeated."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._decode = json.JSONDecoder(object_pairs_hook=self._object).decode

    def parse(self, text: str, line: int | None = None) -> Any:
        """The value in `text`, which is the whole file or else its line with this number."""
        try:
            value = self._decode(text)
            if _too_deep(value, text.count("[") + text.count("{")):
                raise RecursionError
            return value
        except json.JSONDecodeError as error:
            cut_off = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
            remedy = "It looks cut off: write it again." if cut_off else "Correct it there."
            raise Unreadable(
                f"line {line or error.lineno}, column {error.colno}",
                f"this is not valid JSON ({error.msg.removesuffix(' at')}). {remedy}",
            ) from None
        except RecursionError:
            problem = f"the JSON is nested past the limit of {MAX_JSON_DEPTH} levels. Flatten it."
        except RpxError as error:
            problem = str(error)
        except ValueError as error:
            problem = f"this JSON cannot be read ({str(error).partition(';')[0]})."
        raise Unreadable(f"line {line}", problem) if line else RpxError(problem)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            self._layout.select([name for name, _ in pairs])
        return entries
