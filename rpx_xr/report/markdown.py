"""Tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator

from rpx_xr.display import visible
from rpx_xr.report.tabular import BEST, CONTENDER, FIRST, Column, Table

# An underscore inside a word is no markup. A leading sign starts a list, and "www." a link.
_BY_BACKSLASH = re.compile(r"[\\`*\[\]|#{}]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=www)\.")
# Not every dialect lets a backslash escape these.
_BY_NUMBER = re.compile(r"[<&~$@]|^>|:(?=//)")
_MARKS = {"": "", FIRST: "**", BEST: "**", CONTENDER: "*"}


def render(tables: Iterable[Table]) -> str:
    return "\n\n".join(block for table in tables for block in _blocks(table) if block) + "\n"


def _blocks(table: Table) -> Iterator[str]:
    yield table.title and f"## {_escape(table.heading)}"
    yield _escape(table.finding)
    rows = zip(*map(_cells, table.columns), strict=True)
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    yield _escape(table.caption("italic"))
    # Where there is no table, the method is all that there is to read.
    yield _comment(table.full_method) if table.columns else _escape(table.full_method)
    yield "\n".join(f"- {_escape(note)}" for note in (*table.reasons, *table.warnings))


def _cells(column: Column) -> Iterator[str]:
    yield _escape(column.title)
    yield ":--" if column.flush_left else "--:"
    for cell in column.cells:
        text, mark = _escape(cell.text) if column.is_text else cell.text, _MARKS[cell.mark]
        suffix = cell.suffix.replace("*", r"\*")
        yield f"{mark}{text}{mark}{suffix} {cell.interval}".strip()


def _comment(text: str) -> str:
    """Without its angle brackets, no label can end the comment or start a tag."""
    return text and f"<!-- {visible(text).replace('<', '&lt;').replace('>', '&gt;')} -->"


def _escape(text: str) -> str:
    escaped = _BY_BACKSLASH.sub(r"\\\g<0>", visible(text).strip())
    # "1. " would start a numbered list.
    escaped = re.sub(r"^(\d+)([.)])(?= )", r"\1\\\2", escaped)
    return _BY_NUMBER.sub(lambda found: f"&#{ord(found[0])};", escaped)
