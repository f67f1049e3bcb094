"""JSON Lines, a JSON list of records, and the runner's result.json.

Polars parses each block of lines, but it must be told the keys, takes the first of a repeated one
and knows no line numbers. So the lines are first matched against the shapes of a few that Python's
`json` has read, and a block that polars cannot vouch for goes to `json`, which reads it or names
the line.
"""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import Layout, column_key
from rpx_xr.io.readers.memory import (
    dicts_as_text,
    dicts_to_frame,
    flattened,
    not_a_record,
    read_dicts,
    unnested,
)
from rpx_xr.io.readers.table import Batch, NoRecords, RowFinder, Unreadable, split_rows
from rpx_xr.io.readers.text import Span, Text, decode, find_byte

ROWS_KEY = "per_sample"
MAX_JSON_DEPTH = 100
_CONTAINERS = frozenset({list, dict})

_MAX_SHAPES = 16
# Prompts and responses are cut out of lines that are this long on average, before any parsing.
_LONG_LINE, _LONG_TEXT = 512, 128
_STUB = rb"\ud83d\ude00"
_GAP = r"[ \t\r]*"
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|[-+.0-9A-Za-z]+)"
# Python writes these bare words, and polars refuses them.
_NOT_FINITE = (b"NaN", b"Infinity", b"-Infinity")
# Polars would take true for 1 among numbers.
_NUMBER, _BOOLEAN = r"(?:[-+.0-9eE]+|null|NaN)", r"(?:true|false|null|NaN)"
# The labels that polars spells as Python does: no half of a surrogate pair, no exponent.
_LABEL = (
    r'(?:"(?:[^"\\]|\\[^u"]|\\u[^dD])*"|-?[0-9]{1,15}(?:\.0|\.[0-9]{0,3}[1-9])?'
    r"|null|NaN|true|false)"
)


def read_json_lines(text: Text, layout: Layout) -> Iterator[Batch]:
    parser = _Parser(layout)
    for data, span in text.blocks():
        parsed = _parse_regular(data, span.n_lines, parser, _MAX_SHAPES)
        if parsed is None:
            parsed = dicts_to_frame([parser.record(*line) for line in _lines(data, span)], layout)
        yield Batch(*parsed, _finder(text, span, parsed[0].height), text.share())


def read_json_lines_together(texts: Sequence[Text], layout: Layout) -> list[Batch] | None:
    """A batch for each small file from one parse, if all their lines are records of one shape."""
    blocks = [block for text in texts for block in text.blocks()]
    data = b"".join(own if own.endswith(b"\n") else own + b"\n" for own, _ in blocks)
    heights = [span.n_lines for _, span in blocks]
    parsed = _parse_regular(data, sum(heights), _Parser(layout), 1)
    if parsed is None or len(blocks) != len(texts) or parsed[0].height != sum(heights):
        return None
    return [
        Batch(frame, parsed[1], _finder(text, span, frame.height))
        for text, (_, span), frame in zip(
            texts, blocks, split_rows(parsed[0], heights), strict=True
        )
    ]


def _parse_regular(
    data: bytes, n_lines: int, parser: "_Parser", n_shapes: int
) -> tuple[pl.DataFrame, tuple[str, ...]] | None:
    """The block's columns and keys, if its lines have few shapes and plain values."""
    is_wordy = len(data) > _LONG_LINE * n_lines
    for version in [_without_long_texts(data), data] if is_wordy else [data]:
        with suppress(pl.exceptions.PolarsError, OSError, ValueError, IndexError):
            return _parse_shapes(version, n_lines, parser, n_shapes)
    return None


def _without_long_texts(data: bytes) -> bytes:
    """The lines with a stub for each long string, which no label or number can match."""
    array, quotes = np.frombuffer(data, dtype=np.uint8), find_byte(data, b'"')
    # A quote is escaped by an odd number of backslashes.
    is_escaped, behind, step = np.zeros(len(quotes), dtype=bool), np.arange(len(quotes)), 1
    while step < _LONG_LINE and len(behind := behind[array[quotes[behind] - step] == ord("\\")]):
        is_escaped[behind], step = ~is_escaped[behind], step + 1
    quotes = quotes[~is_escaped]
    opens, closes = quotes[: len(quotes) - 1 : 2] + 1, quotes[1::2]
    is_long = closes - opens > _LONG_TEXT
    kept = zip([0, *closes[is_long].tolist()], [*opens[is_long].tolist(), None], strict=True)
    return _STUB.join([data[start:stop] for start, stop in kept])


def _parse_shapes(
    data: bytes, n_lines: int, parser: "_Parser", n_shapes: int
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    layout, lines = parser.layout, pl.read_lines(data, name="line")
    kinds: dict[str, Any] = {}
    header: dict[str, Any] = {}
    unmatched, n_records = lines, 0
    for _ in range(n_shapes):
        entry = parser.record(next(filter(str.strip, unmatched["line"][:100]), ""), 1)
        header |= flattened(entry, layout.opens)
        shape = f"^{_GAP}{_shape(entry, '', layout, kinds)}{_GAP}$"
        # `select` runs on all cores, where `filter` would use one.
        alike = unmatched.select(pl.col("line").str.contains(shape)).to_series()
        n_records += int(alike.sum())
        if alike.all() or not alike.any():
            break
        unmatched = unmatched.filter(~alike, pl.col("line").str.contains(r"\S"))
        if unmatched.is_empty():
            break
    is_whole = alike.all() or unmatched.is_empty()
    if not is_whole or lines.height != n_lines or not kinds:
        raise RpxError("the lines are irregular.")
    if lines["line"].str.contains("NaN|Infinity").any():
        for word in _NOT_FINITE:
            data = data.replace(b'": ' + word, b'":null').replace(b'":' + word, b'":null')
    frame = pl.read_ndjson(data, schema=_schema(kinds))
    if frame.height != n_records:
        raise RpxError("the lines are irregular.")
    wanted = [each for each in unnested(frame.get_columns(), layout.opens) if each.name in header]
    return pl.DataFrame(wanted), tuple(header)


def _shape(entry: dict[str, Any], outer: str, layout: Layout, kinds: dict[str, Any]) -> str:
    """A regular expression for objects with the keys of `entry`, each once and in that order.

    It adds the type of each key that matters to `kinds`.
    """
    members = []
    for key, value in entry.items():
        name, kind = outer + key, None
        if isinstance(value, dict) and layout.opens(name):
            kind = kinds[key] if type(kinds.get(key)) is dict else {}
            pattern = _shape(value, f"{name}.", layout, kind)
        elif layout.is_metric(name):
            is_boolean = isinstance(value, bool) or (value is None and kinds.get(key) == pl.Boolean)
            pattern, kind = (_BOOLEAN, pl.Boolean) if is_boolean else (_NUMBER, pl.Float64)
        elif layout.wants(name):
            pattern, kind = _LABEL, pl.String
        elif isinstance(value, list | dict) and not layout.opens(name):
            pattern = f"(?:{_SCALAR}|{_nested(_depth(value) + 1)})"
        else:
            pattern = _SCALAR
        if kind is not None and kinds.setdefault(key, kind) is not kind:
            raise RpxError(f"{name} has values of several types.")
        names = {pl.escape_regex(json.dumps(key, ensure_ascii=flag)) for flag in (True, False)}
        members.append(f"(?:{'|'.join(sorted(names))}){_GAP}:{_GAP}{pattern}")
    return _GAP.join([r"\{", f"{_GAP},{_GAP}".join(members), r"\}"])


def _nested(depth: int) -> str:
    inner = f"|{_nested(depth - 1)}" if depth > 1 else ""
    return rf'[\[{{](?:[^"\[\]{{}}]|{_STRING}{inner})*[\]}}]'


def _schema(kinds: dict[str, Any]) -> dict[str, Any]:
    return {k: pl.Struct(_schema(v)) if type(v) is dict else v for k, v in kinds.items() if v}


def _lines(data: bytes, span: Span) -> Iterator[tuple[str, int]]:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    return ((text.rstrip("\n"), at) for at, text in enumerate(lines, span.line) if text.strip())


def _finder(text: Text, span: Span, n_rows: int) -> RowFinder:
    def numbers(rows: Sequence[int]) -> Sequence[int]:
        """The rows' lines, counted in the span."""
        if n_rows == span.n_lines:
            return rows
        filled = [at - span.line for _, at in _lines(text.again(span), span)]
        return [filled[row] for row in rows]

    def take(rows: Sequence[int], without: Collection[str]) -> pl.DataFrame:
        return dicts_as_text(
            json.loads(b"[%b]" % b",".join(text.some_lines(span, numbers(rows)))), without
        )

    return RowFinder(take, lambda row: f"line {span.line + numbers([row])[0]}")


def read_json_document(text: Text, layout: Layout) -> Iterator[Batch]:
    rows = _records_in(_Parser(layout).parse(decode(text.read(0))), layout)
    # Only the last document is worth its memory; another is parsed again if its rows are needed.
    text.files.last_document = {text.path: rows}
    yield from read_dicts(rows, layout, partial(_records_again, text, layout))


def _records_again(text: Text, layout: Layout) -> list[Any]:
    if text.path not in text.files.last_document:
        text.files.last_document = {text.path: _records_in(json.loads(text.read(0)), layout)}
    return text.files.last_document[text.path]


def _records_in(content: Any, layout: Layout) -> list[Any]:
    """A list is the records. An object holds a list of them, or is one."""
    if isinstance(content, list):
        return content
    entries = content if isinstance(content, dict) else {}
    lists = [
        rows
        for rows in entries.values()
        if rows and isinstance(rows, list) and isinstance(rows[0], dict)
        if not layout.lacking(list(flattened(rows[0], layout.opens)))
    ]
    rows = entries.get(ROWS_KEY, lists[0] if len(lists) == 1 else None)
    if isinstance(rows, list) and rows:
        keys = {column_key(key) for row in rows if isinstance(row, dict) for key in row}
        for role in ("model", "task"):
            has_another = not keys.isdisjoint(layout.usual[role]) and role not in keys
            if isinstance(entries.get(role), str) and not has_another:
                for row in filter(lambda row: isinstance(row, dict), rows):
                    row.setdefault(role, entries[role])
        return rows
    plain = flattened(entries, layout.opens).items()
    if not layout.lacking([key for key, value in plain if type(value) not in _CONTAINERS]):
        return [entries]
    keys_seen = f" Its keys are {listing(entries)}." if entries else ""
    raise NoRecords(
        f"it has no rows: it is not a record with a scene and a metric, a list of records, or an "
        f"object with one such list.{keys_seen} A row is needed for each scene, not averages; "
        'RPX\'s runner writes none for T5 and T6. From pandas, write JSON with orient="records".'
    )


def _depth(value: object, n_brackets: int = 2**62) -> int:
    """The levels of nesting, or fewer once too few brackets are left to pass the limit."""
    level: list[Any] = [[value]]
    for depth in range(MAX_JSON_DEPTH + 1):
        if depth + n_brackets <= MAX_JSON_DEPTH:
            return depth
        members = (item.values() if type(item) is dict else item for item in level)
        if not (level := [m for items in members for m in items if type(m) in _CONTAINERS]):
            return depth
        n_brackets -= len(level)
    return MAX_JSON_DEPTH + 1


class _Parser:
    """Python's parser, with our messages and a check that no key we read is repeated."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._decode = json.JSONDecoder(object_pairs_hook=self._object).decode

    def record(self, text: str, line: int) -> dict[str, Any]:
        entry = self.parse(text, line)
        if not isinstance(entry, dict):
            raise not_a_record(f"line {line}", entry)
        return entry

    def parse(self, text: str, line: int | None = None) -> Any:
        """The value in `text`, which is the whole file or else its line with this number."""
        try:
            value = self._decode(text)
            if _depth(value, text.count("[") + text.count("{")) > MAX_JSON_DEPTH:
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
            self.layout.select([name for name, _ in pairs])
        return entries
