"""JSON Lines: a record on each line.

Polars parses each block, which makes a read 8 times as fast as with Python's `json`. But it must be
told the keys, takes the first of a repeated key and knows no line numbers. So `json` first reads
one line of each kind, which gives the keys. It also reads any block that polars refuses or would
spell differently, and names the line at fault.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rpx_xr.io.readers import memory
from rpx_xr.io.readers.json_document import parse_json, rows_at
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.table import Batch, Unreadable
from rpx_xr.io.readers.text import Block, blocks, decode

# Python writes these bare words, which are not JSON.
_NOT_FINITE = re.compile(rb'": ?(?:NaN|-?Infinity)')


def read_lines(path: Path, layout: RecordLayout) -> Iterator[Batch]:
    for block in blocks(path):
        batch = None
        if not layout.json_path:
            with suppress(pl.exceptions.PolarsError, OSError, Unreadable):
                batch = _parse_regular(block, layout)
        yield (batch or _parse_irregular(block, layout))._replace(share_read=block.share_read)


def _parse_regular(block: Block, layout: RecordLayout) -> Batch | None:
    """Lines are of one kind if they have as many keys, and the same of the keys seen so far."""
    every_line = pl.read_lines(block.data).to_series()
    is_filled = every_line.str.contains(r"\S")
    if (lines := every_line.filter(is_filled)).is_empty():
        return None
    first = memory.flattened(_record(lines[0], 1, layout), layout.opens)
    line = pl.col(lines.name).str
    tests = [line.count_matches('":', literal=True)]
    tests += [line.contains(_key(name), literal=True) for name in first if not layout.wants(name)]
    marks = lines.to_frame().select(**{str(n): test for n, test in enumerate(tests)}).get_columns()
    frame, schema, header, n_kinds = pl.DataFrame(), None, (), 0
    while len(firsts := _first_of_each_kind(marks)) > n_kinds:
        records, n_kinds = [_record(line, 1, layout) for line in lines.gather(firsts)], len(firsts)
        header = tuple(memory.keys_of([memory.flattened(row, layout.opens) for row in records]))
        if not (all(records) and (wanted := _schema(records, "", layout))):
            return None
        if wanted != schema:
            frame, schema = _decoded(block.data, wanted, layout), wanted
            # A line that lacks a value may have it under a key that we have not seen.
            marks += [column.alias("").is_null() for column in frame if column.has_nulls()]
    needed = (column for column in frame if layout.needs(column.name))
    if any(_may_be_misread(column, first.get(column.name), lines) for column in needed):
        return None
    return Batch(frame, header, lambda row: f"line {block.first_line + is_filled.arg_true()[row]}")


def _key(name: str) -> str:
    """As a line spells the last key of a nested name."""
    return f'"{name.rpartition(".")[2]}"'


def _first_of_each_kind(marks: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(n): mark for n, mark in enumerate(marks)}).hash_rows().arg_unique()


def _may_be_misread(column: pl.Series, example: Any, lines: pl.Series) -> bool:
    """Whether Python's parser could give another value than polars did."""
    if column.dtype == pl.Float64:
        # Among measurements, polars takes true for 1 and false for 0.
        is_binary = np.isin(column.to_numpy(), (0, 1))
        boolean = f"{pl.escape_regex(_key(column.name))} *: *[tf]"
        return (
            0 < is_binary.sum() < column.count()
            and lines.filter(is_binary).str.contains(boolean).any()
        )
    # It makes a NUL of half a surrogate pair, and spells some numbers and all lists in its own way.
    pattern = r"\x00" if isinstance(example, str) else r"^(?:-?0\.0000|-?\d{17}|[\[{])"
    return column.alias("").str.contains(pattern).any()


def _schema(objects: Sequence[dict[str, Any]], outer: str, layout: RecordLayout) -> dict[str, Any]:
    """The type of each key that matters. All but plain numeric scores are read as text."""
    schema: dict[str, Any] = {}
    for key in memory.keys_of(objects):
        name, values = outer + key, [entry[key] for entry in objects if entry.get(key) is not None]
        inner = [value for value in values if isinstance(value, dict)]
        if inner and layout.opens(name):
            if fields := _schema(inner, f"{name}.", layout):
                schema[key] = pl.Struct(fields)
        elif layout.wants(name):
            is_numeric = layout.is_metric(name) and {*map(type, values)} <= {int, float}
            schema[key] = pl.Float64 if is_numeric else pl.String
    return schema


def _decoded(data: bytes, schema: dict[str, Any], layout: RecordLayout) -> pl.DataFrame:
    try:
        frame = pl.read_ndjson(data, schema=schema)
    except pl.exceptions.PolarsError:
        frame = pl.read_ndjson(_NOT_FINITE.sub(b'":null', data), schema=schema)
    return pl.DataFrame(memory.unnested(frame.get_columns(), layout.opens))


def _parse_irregular(block: Block, layout: RecordLayout) -> Batch:
    rows: list[dict[str, Any]] = []
    places: list[int] = []
    for line, text in enumerate(decode(block.data, block.first_line).split("\n"), block.first_line):
        if text.strip() and (record := _record(text, line, layout)):
            path = layout.json_path
            rows += [row for row, _ in rows_at(record, path, layout)] if path else [record]
            places += [line] * (len(rows) - len(places))
    return Batch(*memory.dicts_to_frame(rows, layout), lambda row: f"line {places[row]}")


def _record(text: str, line: int, layout: RecordLayout) -> dict[str, Any]:
    if not isinstance(entry := parse_json(text, layout, line), dict):
        raise memory.not_a_record(f"line {line}", entry)
    return entry
