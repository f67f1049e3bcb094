"""JSON Lines, a JSON list of records, and the runner's result.json.

Polars parses each block of lines, but it must be told the keys, takes the first of a repeated one
and knows no line numbers. So the lines are first matched against the shapes of a few that Python's
`json` has read, and a block that polars cannot vouch for goes to `json`, which reads it or names
the line.
"""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers import memory
from rpx_xr.io.readers.layout import Layout, column_key
from rpx_xr.io.readers.table import Batch, NoRecords, Unreadable
from rpx_xr.io.readers.text import Block, Span, Text, decode, find_byte, joined, parted

MAX_JSON_DEPTH = 100
_CONTAINERS = frozenset({list, dict})

_MAX_SHAPES = 16
# Prompts and responses are cut out of lines that are this long on average, before any parsing.
_LONG_LINE, _LONG_TEXT = 512, 128
_STUB = rb"\ud83d\ude00"
_GAP = r"[ \t\r]*"
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|[-+.0-9A-Za-z]+)"
# Polars would take true for 1 among numbers.
_NUMBER, _BOOLEAN = r"(?:[-+.0-9eE]+|null|NaN)", r"(?:true|false|null|NaN)"
# The labels that polars spells as Python does: no half of a surrogate pair, no exponent.
_LABEL = (
    r'(?:"(?:[^"\\]|\\[^u"]|\\u[^dD])*"|-?[0-9]{1,15}(?:\.0|\.[0-9]{0,3}[1-9])?'
    r"|null|NaN|true|false)"
)


Parsed = tuple[pl.DataFrame, tuple[str, ...]]


def read_lines(text: Text, layout: Layout) -> Iterator[Batch]:
    def parse(block: Block, share: float) -> Batch:
        data, span = block
        frame, header = _parse_regular(data, span.n_lines, layout, _MAX_SHAPES) or (
            memory.dicts_to_frame([_record(*line, layout) for line in _lines(data, span)], layout)
        )
        return _batch(frame, span, header)._replace(share=share)

    blocks = text.blocks()
    yield parse(next(blocks), text.share())
    # Two blocks at a time keep the cores busy between polars' calls, which saves a tenth.
    with ThreadPoolExecutor(2) as pool:
        pending = []
        for block in blocks:
            pending.append(pool.submit(parse, block, text.share()))
            if len(pending) > 2:
                yield pending.pop(0).result()
        yield from (last.result() for last in pending)


def read_together(blocks: Sequence[Block], layout: Layout) -> list[Batch]:
    """A batch for each small file from one parse, if all their lines have one shape."""
    data, n_lines = joined(blocks)
    parsed = _parse_regular(data, n_lines, layout, 1)
    if parsed is None or parsed[0].height != n_lines:
        return []
    return [_batch(*file, parsed[1]) for file in parted(parsed[0], blocks)]


def _parse_regular(data: bytes, n_lines: int, layout: Layout, n_shapes: int) -> Parsed | None:
    """The block's columns and keys, if its lines have few shapes and plain values."""
    is_wordy = len(data) > _LONG_LINE * n_lines
    for version in [_without_long_texts(data), data] if is_wordy else [data]:
        with suppress(pl.exceptions.PolarsError, OSError, ValueError, IndexError):
            lines = pl.read_lines(version, name="line")
            if lines.height == n_lines and (parsed := _parse_shapes(lines, layout, n_shapes)):
                return parsed
    return None


def _without_long_texts(data: bytes) -> bytes:
    """The lines with a stub for each long string, which no label or number can match."""
    array, quotes = np.frombuffer(data, np.uint8), find_byte(data, b'"')
    # A quote is escaped by an odd number of backslashes.
    is_escaped, behind, step = np.zeros(len(quotes), dtype=bool), np.arange(len(quotes)), 1
    while step < _LONG_LINE and len(behind := behind[array[quotes[behind] - step] == ord("\\")]):
        is_escaped[behind], step = ~is_escaped[behind], step + 1
    quotes = quotes[~is_escaped]
    opens, closes = quotes[: len(quotes) - 1 : 2] + 1, quotes[1::2]
    is_long = closes - opens > _LONG_TEXT
    kept = zip([0, *closes[is_long].tolist()], [*opens[is_long].tolist(), None], strict=True)
    return _STUB.join([data[start:stop] for start, stop in kept])


def _parse_shapes(lines: pl.DataFrame, layout: Layout, n_shapes: int) -> Parsed | None:
    line = pl.col("line")
    kinds: dict[str, Any] = {}
    header: dict[str, Any] = {}
    unmatched = lines
    for _ in range(n_shapes):
        entry = _record(next(filter(str.strip, unmatched["line"][:100]), ""), 1, layout)
        header |= memory.flattened(entry, layout.opens)
        shape = f"^{_GAP}(?:{_shape(entry, '', layout, kinds)}{_GAP})?$"
        # `select` runs on all cores, where `filter` would use one.
        alike = unmatched.select(line.str.contains(shape)).to_series()
        if alike.all() or not alike.any():
            break
        unmatched = unmatched.filter(~alike)
    if not (alike.all() and kinds):
        return None
    schema = pl.Struct(_schema(kinds))
    try:
        frame = lines.select(line.str.json_decode(schema)).unnest("line")
    except pl.exceptions.PolarsError:
        # Polars refuses empty lines, and the bare words that Python writes.
        filled = lines.filter(line.str.contains(r"\S"))
        line = line.str.replace_all('": ?(?:NaN|-?Infinity)', '":null')
        frame = filled.select(line.str.json_decode(schema)).unnest("line")
    columns = memory.unnested(frame.get_columns(), layout.opens)
    return pl.DataFrame([column for column in columns if column.name in header]), tuple(header)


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
        elif layout.needs(name) or (layout.wants(name) and type(value) is int):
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


def _batch(frame: pl.DataFrame, span: Span, header: tuple[str, ...]) -> Batch:
    has_gaps = frame.height < span.n_lines

    def numbers(rows: list[int]) -> list[int]:
        """The rows' lines, counted in the span."""
        if not has_gaps:
            return rows
        filled = [at - span.line for _, at in _lines(span.read(), span)]
        return [filled[row] for row in rows]

    def take(rows: list[int], without: Collection[str]) -> pl.DataFrame:
        records = json.loads(b"[%b]" % b",".join(span.lines(numbers(rows))))
        return memory.dicts_as_text(records, without)

    return Batch(frame, header, take, lambda row: f"line {span.line + numbers([row])[0]}")


def read_document(text: Text, layout: Layout) -> Iterator[Batch]:
    def records() -> list[Any]:
        """Only the last document is worth its memory. Another is parsed again if it is needed."""
        if text.path not in text.file.document:
            content = _parse(decode(text.read(0)), None, layout)
            text.file.document = {text.path: _records_in(content, layout)}
        return text.file.document[text.path]

    return memory.read_dicts(records, layout)


def _records_in(content: Any, layout: Layout) -> list[Any]:
    """A list is the records. An object holds a list of them, or is one."""
    if isinstance(content, list):
        return content
    entries = content if isinstance(content, dict) else {}
    lists = [
        rows
        for rows in entries.values()
        if rows and isinstance(rows, list) and isinstance(rows[0], dict)
        if layout.can_read(list(memory.flattened(rows[0], layout.opens)))
    ]
    rows = entries.get("per_sample", lists[0] if len(lists) == 1 else None)
    if isinstance(rows, list) and rows:
        keys = {column_key(key) for row in rows if isinstance(row, dict) for key in row}
        for role in ("model", "task"):
            has_another = not keys.isdisjoint(layout.usual[role]) and role not in keys
            if isinstance(entries.get(role), str) and not has_another:
                for row in filter(lambda row: isinstance(row, dict), rows):
                    row.setdefault(role, entries[role])
        return rows
    plain = memory.flattened(entries, layout.opens).items()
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


def _record(text: str, line: int, layout: Layout) -> dict[str, Any]:
    if not isinstance(entry := _parse(text, line, layout), dict):
        raise memory.not_a_record(f"line {line}", entry)
    return entry


def _parse(text: str, line: int | None, layout: Layout) -> Any:
    """The value in a file, or in its line with this number. No key that we read may be repeated."""

    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            layout.select([name for name, _ in pairs])
        return entries

    try:
        value = json.loads(text, object_pairs_hook=to_dict)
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
