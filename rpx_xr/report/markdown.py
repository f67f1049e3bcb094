"""Tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator

from rpx_xr.display import visible
from rpx_xr.report import paper
from rpx_xr.report.columns import Column
from rpx_xr.report.remarks import rows_left_out
from rpx_xr.report.results import Results

# An underscore inside a word is no markup. A leading sign starts a list, and "www." a link.
_BY_BACKSLASH = re.compile(r"[\\`*\[\]|#{}]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=www)\.")
# Not every dialect lets a backslash escape these.
_BY_NUMBER = re.compile(r"[<&~$@]|^>|:(?=//)")


def render(results: object) -> str:
    found = Results.of(results)
    blocks = [block for table in paper.tables(found) for block in _blocks(table)]
    return "\n\n".join([*blocks, *rows_left_out(found)]) + "\n"


def escape(text: str) -> str:
    escaped = _BY_BACKSLASH.sub(r"\\\g<0>", visible(text).strip())
    escaped = re.sub(r"^(\d+)([.)])(?= )", r"\1\\\2", escaped)
    return _BY_NUMBER.sub(lambda found: f"&#{ord(found[0])};", escaped)


def _blocks(table: paper.Table) -> Iterator[str]:
    if table.title:
        yield f"## {escape(table.title)}"
    columns = [[table.names.title, ":--", *map(escape, table.names.values)]]
    columns += [_cells(column, table.best.get(column.title)) for column in table.columns]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    yield escape(table.caption)
    if notes := table.reasons + table.warnings:
        yield "\n".join(f"- {escape(note)}" for note in notes)


def _cells(column: Column, best: str | None) -> list[str]:
    values = [f"**{value}**" if value == best else value for value in column.values]
    details = column.details or [""] * len(values)
    cells = [f"{value} {detail}".strip() for value, detail in zip(values, details, strict=True)]
    return [escape(column.title), ":--" if column.flush_left or column.details else "--:", *cells]
