r"""Tables as LaTeX floats to `\input`. They need the package booktabs."""

import re
from collections.abc import Iterator

from rpx_xr.display import visible
from rpx_xr.report import paper
from rpx_xr.report.columns import Column
from rpx_xr.report.latex_text import MISSING_GLYPH, escape
from rpx_xr.report.remarks import rows_left_out
from rpx_xr.report.results import Results

# A float cannot break across pages, and LaTeX holds only so many that wait for their place.
LINES_PER_FLOAT = 36
WAITING_FLOATS = 12
NAME_LENGTH = 28
NOTE_LENGTH = 80

PREAMBLE = rf"""% Needs \usepackage{{booktabs}}. With graphicx, a wide table shrinks to fit.
{MISSING_GLYPH}
\providecommand{{\rpxfit}}[1]{{\sbox0{{#1}}\ifdim\wd0>\linewidth\ifdefined\resizebox
  \resizebox{{\linewidth}}{{!}}{{\box0}}\else\centerline{{\box0}}\fi\else\usebox0\fi}}"""
_MATH = {"p": "$p$", "adjusted p": "adjusted $p$"}


def render(results: object) -> str:
    found = Results.of(results)
    floats = [each for table in paper.tables(found) for each in _floats(table)]
    blocks = [PREAMBLE, *(f"% {line}" for line in rows_left_out(found))]
    for place, each in enumerate(floats):
        blocks += [r"\clearpage", each] if place and not place % WAITING_FLOATS else [each]
    return "\n\n".join(blocks) + "\n"


def _floats(table: paper.Table) -> Iterator[str]:
    # The effect's label follows from Φ, and a page is narrow.
    columns = [column for column in table.columns if column.title != "effect"]
    cells = [_cells(column, table.best.get(column.title)) for column in columns]
    names = [_name(name) for name in table.names.values]
    rows = [" & ".join(row) + r" \\" for row in zip(names, *cells, strict=True)]
    titles = [table.names.title, *(column.title for column in columns)]
    header = " & ".join(_MATH.get(title) or _words(title) for title in titles) + r" \\"
    alignment = "".join("l" if column.flush_left or column.details else "r" for column in columns)

    items = [(True, row) for row in rows] + [(False, escape(note)) for note in table.reasons]
    heights = [1 + len(name) // (NAME_LENGTH + 1) for name in table.names.values]
    heights += [1 + len(note) // NOTE_LENGTH for note in table.reasons]
    subject = f"{table.title}. " if table.title else ""
    for place, page in enumerate(_pages(heights)):
        body, notes = ([text for kind, text in items[page] if kind is row] for row in (True, False))
        lines = [] if place else [f"% {visible(note)}" for note in table.warnings]
        lines += [r"\begin{table*}[tp]", r"\centering"]
        lines.append(rf"\caption{{{_words(subject + ('Continued.' if place else table.caption))}}}")
        lines += [] if place else [rf"\label{{{_label(table)}}}"]
        lines.append(r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}")
        if body:
            lines += [rf"\rpxfit{{\begin{{tabular}}{{@{{}}l{alignment}@{{}}}}", r"\toprule", header]
            lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]
        if notes:
            lines += [r"\par\smallskip\raggedright\scriptsize", *(rf"{note}\par" for note in notes)]
        yield "\n".join([*lines, r"\end{table*}"])


def _pages(heights: list[int]) -> Iterator[slice]:
    start = used = 0
    for place, height in enumerate(heights):
        if used and used + height > LINES_PER_FLOAT:
            yield slice(start, place)
            start, used = place, 0
        used += height
    yield slice(start, None)


def _label(table: paper.Table) -> str:
    """As `tab:scores-T1`, with the code of any character that a label cannot hold."""
    words = [table.kind, *table.title.removeprefix("Task ").replace(", ", " ").split()]
    return "tab:" + re.sub(r"[^\w.-]", lambda at: f"{ord(at[0]):X}", "-".join(words), flags=re.A)


def _words(text: str) -> str:
    return re.sub(r"\bj\\_min\b", lambda _: r"$J_{\min}$", escape(text))


def _name(name: str) -> str:
    """A long name goes on several lines, broken after a separator where it has one."""
    if len(name) <= NAME_LENGTH:
        return escape(name)
    pieces = re.findall(rf".{{1,{NAME_LENGTH}}}(?:$|(?<=[-_/ ]))|.{{{NAME_LENGTH}}}", visible(name))
    return r"\begin{tabular}[t]{@{}l@{}}" + r"\\ ".join(map(escape, pieces)) + r"\end{tabular}"


def _cells(column: Column, best: str | None) -> list[str]:
    values = [
        rf"\textbf{{{value}}}" if value == best else _number(value) for value in column.values
    ]
    details = column.details or [""] * len(values)
    return [
        rf"{value} {{\scriptsize {_number(detail)}}}" if detail else value
        for value, detail in zip(values, details, strict=True)
    ]


def _number(text: str) -> str:
    """One of our own cells, with true signs and powers of ten."""
    text = re.sub(r"[<>]|(?<!e)[-+]", r"${\g<0>}$", text).replace("%", r"\%")
    return re.sub(r"e-0*(\d+)", r"${\\times}10^{-\1}$", text.replace("≤", r"${\leq}$"))
