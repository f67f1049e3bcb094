"""JSON Lines."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rpx_xr.records.layout import Layout
from rpx_xr.records.readers.blocks import Block, decode
from rpx_xr.records.readers.json_document import JsonParser
from rpx_xr.records.readers.memory import dicts_to_frame, not_a_record
from rpx_xr.records.source import Batch, Record


def read_json_lines(blocks: Iterator[Block], layout: Layout) -> Iterator[Batch]:
    parser = JsonParser(layout)
    for block in blocks:
        frame = dicts_to_frame([_object(parser, *line) for line in _lines(block)], layout)
        yield Batch(frame, partial(_record, block, parser), block.share)


def _lines(block: Block) -> list[tuple[str, int]]:
    lines = enumerate(decode(block.data).split("\n"), block.line)
    return [(text, number) for number, text in lines if text.strip()]


def _object(parser: JsonParser, text: str, line: int) -> dict[str, Any]:
    entry = parser.parse(text, line)
    if not isinstance(entry, dict):
        raise not_a_record(f"line {line}", entry)
    return entry


def _record(block: Block, parser: JsonParser, row: int) -> Record:
    text, line = _lines(block)[row]
    return Record(f"line {line}", _object(parser, text, line))
