r"""Tables as LaTeX floats to `\input`. They need the package booktabs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rpx_xr.display import visible
from rpx_xr.report.latex_text import MISSING_GLYPH, escape
from rpx_xr.report.panels import packed, panels, side_by_side
from rpx_xr.report.tabular import (
    BEST,
    CONTENDER,
    FIRST,
    Cell,
    Column,
    Table,
)

# A float cannot break across pages. This many lines of \footnotesize fill one of the class article.
LINES_PER_FLOAT = 54
# LaTeX before 2015 holds only 18 floats that wait for their place, the document's own included.
WAITING_FLOATS = 12
# Widths in characters of \footnotesize, which are 4.25 pt: a tabular across a conference paper's
# page (about 450 pt), and one that fits into one of its two columns (about 230 pt).
PAGE_WIDTH, COLUMN_WIDTH = 105, 54
# Widths in characters of a note and of a caption in the class article, to count their lines.
NOTE_WIDTH, CAPTION_WIDTH = 85, 65
# A longer name is broken into lines, so that it takes at most a quarter of the page.
NAME_WIDTH = 28
# The header and the rules of a tabular.
FRAME_LINES = 3
# An interval is in \scriptsize and has many narrow signs, so it takes this share of its length.
INTERVAL_SCALE = 0.75

PREAMBLE = rf"""% Needs \usepackage{{booktabs}}. With graphicx, a wide table shrinks to fit.
{MISSING_GLYPH}
\providecommand{{\rpxfit}}[1]{{\sbox0{{#1}}\ifdim\wd0>\linewidth\ifdefined\resizebox
  \resizebox{{\linewidth}}{{!}}{{\box0}}\else\centerline{{\box0}}\fi\else\usebox0\fi}}"""
_MARKS = {"": "{}", FIRST: r"\textbf{{{}}}", BEST: r"\textbf{{{}}}", CONTENDER: r"\underline{{{}}}"}
_HEADINGS = {"p": "$p$", "adjusted p": "adjusted $p$"}
_SIGNS = {"%": r"\%", "–": "--"} | {sign: f"${{{sign}}}$" for sign in "<>-+"}
_SIGNS |= {"≤": r"${\leq}$", "×": r"${\times}$", "∞": r"${\infty}$", "±": r"${\pm}$"}
_SIGNS |= {"†": r"${^\dagger}$", "*": r"${^\ast}$", "▽": r"${^\bigtriangledown}$"}
_SIGN = re.compile(rf"e(-?\d+)|[{re.escape(''.join(_SIGNS))}]")


class Piece(NamedTuple):
    source: str
    n_lines: int  # on the page


def render(tables: Iterable[Table]) -> str:
    """What a paper needs is set. The finding, the method and the warnings are comments."""
    parts, n_floats = [PREAMBLE], 0
    for table in tables:
        unset = () if table.columns else (table.subject, *table.reasons)
        comments = (table.finding, table.full_method, *unset, *table.warnings)
        parts.append("\n".join(f"% {visible(comment)}" for comment in comments if comment))
        for source in _floats(table) if table.columns else ():
            n_floats += 1
            parts += [source] if n_floats % WAITING_FLOATS else [source, r"\clearpage"]
    return "\n\n".join(filter(None, parts)) + "\n"


def _floats(table: Table) -> Iterator[str]:
    title = f"{table.heading}. " if table.title else ""
    caption = (title + table.caption("underlined")).strip()
    room = max(LINES_PER_FLOAT - len(caption) // CAPTION_WIDTH, LINES_PER_FLOAT // 3)
    # Intervals stand beside their estimates if the whole table then fits across the page.
    width = sum(_width(column, is_stacked=False) for column in table.columns)
    pieces = list(_tabulars(table.columns, room, is_stacked=width > PAGE_WIDTH))
    pieces += [
        Piece(rf"{{\raggedright\scriptsize {_words(note)}\par}}", 1 + len(note) // NOTE_WIDTH)
        for note in table.reasons
    ]
    environment = "table" if width <= COLUMN_WIDTH else "table*"
    for page in packed((piece.n_lines for piece in pieces), room):
        lines = [rf"\begin{{{environment}}}[tp]", r"\centering"]
        if page.start:  # a continued table keeps its number
            lines.append(r"\addtocounter{table}{-1}")
        lines.append(rf"\caption{{{_words(f'{title}Continued.' if page.start else caption)}}}")
        lines += [] if page.start else [rf"\label{{{_label(table.key)}}}"]
        lines.append(r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}")
        lines += [piece.source for piece in pieces[page]]
        yield "\n".join([*lines, rf"\end{{{environment}}}"])


def _tabulars(all_columns: Sequence[Column], room: int, *, is_stacked: bool) -> Iterator[Piece]:
    """Columns that are too wide for the page continue in another tabular, and so do rows."""
    names, *others = all_columns
    widths = {place: _width(column, is_stacked) for place, column in enumerate(others)}
    for places in side_by_side(others, widths, PAGE_WIDTH - _width(names, is_stacked)):
        columns = [names, *(others[place] for place in places)]
        alignment = "".join("l" if column.flush_left else "r" for column in columns)
        header = _line(
            [_HEADINGS.get(column.title) or _wrapped(column.title) for column in columns]
        )
        rows = [_row(columns, row, is_stacked) for row in range(len(names.cells))]
        for page in panels([row.n_lines for row in rows], room - FRAME_LINES):
            lines = [rf"\rpxfit{{\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", header]
            lines += [r"\midrule", *(row.source for row in rows[page]), r"\bottomrule"]
            lines.append(r"\end{tabular}}\par\smallskip")
            yield Piece("\n".join(lines), FRAME_LINES + sum(row.n_lines for row in rows[page]))


def _row(columns: Sequence[Column], row: int, is_stacked: bool) -> Piece:
    """If it `is_stacked`, the intervals go on a second line, below their estimates."""
    cells = [column.cells[row] for column in columns]
    values = [_value(column.cells[row], column.is_text) for column in columns]
    intervals = [rf"{{\scriptsize {_number(c.interval)}}}" if c.limits else "" for c in cells]
    if is_stacked and any(intervals):
        lines = [_line(values), _line(intervals)]
    else:
        lines = [_line([" ".join(pair).strip() for pair in zip(values, intervals, strict=True)])]
    n_breaks = max(len(cell.text) // NAME_WIDTH for cell in cells)
    return Piece("\n".join(lines), len(lines) + n_breaks)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _width(column: Column, is_stacked: bool) -> int:
    """In characters, with two for the gap between columns."""
    value = max(min(len(cell.text), NAME_WIDTH) + len(cell.suffix) for cell in column.cells)
    interval = round(INTERVAL_SCALE * max(len(cell.interval) for cell in column.cells))
    body = max(value, interval) if is_stacked else value + interval + bool(interval)
    return 2 + max(min(len(column.title), NAME_WIDTH), body)


def _value(cell: Cell, is_text: bool) -> str:
    text = _wrapped(cell.text) if is_text else _number(cell.text)
    return _MARKS[cell.mark].format(text) + _number(cell.suffix)


def _label(key: Sequence[str]) -> str:
    """As `tab:scores-T1`, with the code of any character that a label cannot hold."""
    words = "-".join(key).replace(" ", "-")
    return "tab:" + re.sub(r"[^\w.-]", lambda found: f"{ord(found[0]):X}", words, flags=re.ASCII)


def _words(text: str) -> str:
    """With the symbols among them set as mathematics."""
    source = re.sub(r"\bj\\_min\b", lambda _: r"$J_{\min}$", escape(text))
    return re.sub(r"\bp(?= tests )", "$p$", source)


def _wrapped(text: str) -> str:
    """A long name goes on several lines, broken after a separator where it has one."""
    if len(text) <= NAME_WIDTH:
        return _words(text)
    end = r"$|(?<=[-_/ ])(?<!% )"  # "(% points)" stays on one line
    pieces = re.findall(rf".{{1,{NAME_WIDTH}}}(?:{end})|.{{{NAME_WIDTH}}}", visible(text))
    return r"\begin{tabular}[t]{@{}l@{}}" + r"\\ ".join(map(escape, pieces)) + r"\end{tabular}"


def _number(text: str) -> str:
    """A number as a table writes it, with true signs and powers of ten."""
    return _SIGN.sub(lambda found: _SIGNS.get(found[0]) or rf"${{\times}}10^{{{found[1]}}}$", text)
