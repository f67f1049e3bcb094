"""JSON Lines.

Polars parses each block, but it must be told the keys, takes the first of a repeated one and knows
no line numbers. So the lines are first matched against the shapes of a few that Python's `json` has
read, and a block that polars cannot vouch for goes to `json`, which reads it or names the line.
"""

import io
import itertools
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.blocks import Block
from rpx_xr.io.readers.json_document import JsonParser
from rpx_xr.io.readers.memory import dicts_to_frame, not_a_record
from rpx_xr.io.records.layout import Layout
from rpx_xr.io.records.source import Batch, Record

_MAX_SHAPES = 16
_GAP = r"[ \t\r]*"
_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|[-+.0-9A-Za-z]+)"
# Python writes these bare words, and polars refuses them.
_NOT_FINITE = "NaN|-?Infinity"
# Polars would take true for 1.
_NUMBER = rf"(?:[-+.0-9eE]+|null|{_NOT_FINITE})"
# The labels that polars spells as Python does: no half of a surrogate pair, no exponent.
_LABEL = r'(?:"(?:[^"\\]|\\[^u"]|\\u[^dD])*"|-?[0-9]{1,15}(?:\.[0-9]{1,4})?|null|NaN)'


def read_json_lines(blocks: Iterator[Block], layout: Layout) -> Iterator[Batch]:
    parser = JsonParser(layout)
    for block in blocks:
        frame = _parse_regular(block, parser, layout)
        if frame is None:
            frame = dicts_to_frame([_object(parser, *line) for line in _lines(block)], layout)
        record = partial(_record, block, parser)
        yield Batch(frame, record(0).fields if frame.height else (), record, block.share)


def _parse_regular(block: Block, parser: JsonParser, layout: Layout) -> pl.DataFrame | None:
    """The block's columns, if its lines have few shapes and its metrics are all numbers."""
    line = pl.col("line")
    try:
        lines = pl.read_lines(block.data, name="line").filter(line.str.contains(r"\S"))
        if not (keys := _keys(lines, parser, layout)):
            return None
        if lines.select(line.str.contains(_NOT_FINITE).any()).item():
            line = line.str.replace_all(f'": ?(?:{_NOT_FINITE})', '":null')
        kinds = {key: pl.Float64 if layout.is_metric(key) else pl.String for key in keys}
        return lines.select(line.str.json_decode(pl.Struct(kinds))).unnest("line")
    except (pl.exceptions.PolarsError, RpxError, UnicodeEncodeError):
        return None


def _keys(lines: pl.DataFrame, parser: JsonParser, layout: Layout) -> list[str] | None:
    """All the keys in the lines that matter, or None unless a few shapes cover them."""
    keys: list[str] = []
    for _ in range(_MAX_SHAPES):
        if lines.is_empty():
            return keys
        entry = _object(parser, lines.item(0, 0), 1)
        keys += filter(layout.wants, entry)
        # `select` runs on all cores, where `filter` would use one.
        alike = lines.select(pl.col("line").str.contains(_shape(entry, layout))).to_series()
        if not alike[0]:
            break
        lines = lines.filter(~alike)
    return None


def _shape(entry: dict[str, Any], layout: Layout) -> str:
    """A regular expression for the lines with the keys of `entry`, each once and in that order."""
    members = []
    for key, value in entry.items():
        names = {pl.escape_regex(json.dumps(key, ensure_ascii=flag)) for flag in (True, False)}
        if layout.wants(key):
            pattern = _NUMBER if layout.is_metric(key) else _LABEL
        else:
            pattern = f"(?:{_SCALAR}|{_nested(4)})" if isinstance(value, list | dict) else _SCALAR
        members.append(f"(?:{'|'.join(names)}){_GAP}:{_GAP}{pattern}")
    return _GAP.join(["^", r"\{", f"{_GAP},{_GAP}".join(members), r"\}", "$"])


def _nested(depth: int) -> str:
    inner = f"|{_nested(depth - 1)}" if depth > 1 else ""
    return rf'[\[{{](?:[^"\[\]{{}}]|{_STRING}{inner})*[\]}}]'


def _lines(block: Block) -> Iterator[tuple[str, int]]:
    lines = io.TextIOWrapper(io.BytesIO(block.data), "utf-8-sig", newline="\n")
    return ((text.rstrip("\n"), at) for at, text in enumerate(lines, block.line) if text.strip())


def _object(parser: JsonParser, text: str, line: int) -> dict[str, Any]:
    entry = parser.parse(text, line)
    if not isinstance(entry, dict):
        raise not_a_record(f"line {line}", entry)
    return entry


def _record(block: Block, parser: JsonParser, row: int) -> Record:
    text, line = next(itertools.islice(_lines(block), row, None))
    return Record(f"line {line}", _object(parser, text, line))
