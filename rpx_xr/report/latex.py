r"""Tables as LaTeX floats to `\input`. They need the package booktabs."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from rpx_xr.display import visible
from rpx_xr.report.model import BEST, UNBEATEN, Cell, Column, Table, packed, panels, side_by_side

# A float cannot break across pages, and LaTeX holds only so many that wait for their place.
LINES_PER_FLOAT = 54
WAITING_FLOATS = 12
# In characters.
TABLE_WIDTH, TEXT_WIDTH, CAPTION_WIDTH, NAME_WIDTH = 155, 85, 65, 28
# The header and the rules of a tabular.
FRAME_LINES = 3

# What `escape` writes for a character that those fonts lack. A document may define it first.
MISSING_GLYPH = r"\providecommand{\rpxunicode}[2]{[U+#1]}"
PREAMBLE = rf"""% Needs \usepackage{{booktabs}}. With graphicx, a wide table shrinks to fit.
{MISSING_GLYPH}
\providecommand{{\rpxfit}}[1]{{\sbox0{{#1}}\ifdim\wd0>\linewidth\ifdefined\resizebox
  \resizebox{{\linewidth}}{{!}}{{\box0}}\else\centerline{{\box0}}\fi\else\usebox0\fi}}"""
_MARKS = {"": "{}", BEST: r"\textbf{{{}}}", UNBEATEN: r"\underline{{{}}}"}
_HEADINGS = {"p": "$p$", "adjusted p": "adjusted $p$"}
_SIGNS = {"%": r"\%", "–": "--"} | {sign: f"${{{sign}}}$" for sign in "<>-+"}
_SIGNS |= {"≤": r"${\leq}$", "†": r"${^\dagger}$", "×": r"${\times}$", "∞": r"${\infty}$"}
_SIGN = re.compile(rf"e(-?\d+)|[{re.escape(''.join(_SIGNS))}]")

# Source, and the lines that it takes on the page.
Piece = tuple[str, int]


def render(tables: Iterable[Table]) -> str:
    parts, n_floats = [PREAMBLE], 0
    for table in tables:
        comments = (
            table.warnings if table.columns else (table.finding, *table.reasons, *table.warnings)
        )
        parts.append("\n".join(f"% {visible(note)}" for note in comments if note))
        for each in _floats(table) if table.columns else ():
            n_floats += 1
            parts += [each] if n_floats % WAITING_FLOATS else [each, r"\clearpage"]
    return "\n\n".join(filter(None, parts)) + "\n"


def _floats(table: Table) -> Iterator[str]:
    title = f"{table.heading}. " if table.title else ""
    caption = title + table.caption("Underlined")
    room = max(LINES_PER_FLOAT - len(caption) // CAPTION_WIDTH, LINES_PER_FLOAT // 3)
    pieces = list(_tabulars(table.columns, room))
    pieces += [
        (rf"{{\raggedright\scriptsize {escape(note)}\par}}", 1 + len(note) // TEXT_WIDTH)
        for note in filter(None, [table.finding, *table.reasons])
    ]
    for page in packed((height for _, height in pieces), room):
        lines = [r"\begin{table*}[tp]", r"\centering"]
        lines.append(rf"\caption{{{_words(f'{title}Continued.' if page.start else caption)}}}")
        lines += [] if page.start else [rf"\label{{{_label(table.key)}}}"]
        lines.append(r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}")
        yield "\n".join([*lines, *(source for source, _ in pieces[page]), r"\end{table*}"])


def _tabulars(every_column: Sequence[Column], room: int) -> Iterator[Piece]:
    """Columns that are too wide for the page continue in another tabular, and so do rows."""
    names, *others = every_column
    widths = dict(enumerate(map(_width, others)))
    for group in side_by_side(others, widths, TABLE_WIDTH - _width(names)):
        columns = [names, *(others[at] for at in group)]
        alignment = "".join("l" if column.flush_left else "r" for column in columns)
        header = _line(
            [_HEADINGS.get(column.title) or _wrapped(column.title) for column in columns]
        )
        rows = [_row(columns, place) for place in range(len(names.cells))]
        for page in panels([height for _, height in rows], room - FRAME_LINES):
            lines = [rf"\rpxfit{{\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", header]
            lines += [r"\midrule", *(source for source, _ in rows[page]), r"\bottomrule"]
            lines.append(r"\end{tabular}}\par\smallskip")
            yield "\n".join(lines), FRAME_LINES + sum(height for _, height in rows[page])


def _row(columns: Sequence[Column], place: int) -> Piece:
    """Intervals go on a second line, below their estimates."""
    cells = [(column.cells[place], column.is_text) for column in columns]
    lines = [_line([_cell(cell, is_text) for cell, is_text in cells])]
    if any(cell.limits for cell, _ in cells):
        limits = (_number(cell.interval) for cell, _ in cells)
        lines.append(_line([text and rf"{{\scriptsize {text}}}" for text in limits]))
    return "\n".join(lines), len(lines) + max(len(cell.text) // NAME_WIDTH for cell, _ in cells)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _width(column: Column) -> int:
    """Intervals are set smaller, and are mostly narrow signs."""
    widest = max(max(len(cell.text), len(cell.interval) * 4 // 5) for cell in column.cells)
    return 2 + min(max(len(column.title), widest), NAME_WIDTH)


def _cell(cell: Cell, is_text: bool) -> str:
    return _MARKS[cell.mark].format(_wrapped(cell.text) if is_text else _number(cell.text))


def _label(key: Sequence[str]) -> str:
    """As `tab:scores-T1`, with the code of any character that a label cannot hold."""
    words = "-".join(key).replace(" ", "-")
    return "tab:" + re.sub(r"[^\w.-]", lambda at: f"{ord(at[0]):X}", words, flags=re.ASCII)


def _words(text: str) -> str:
    return re.sub(r"\bj\\_min\b", lambda _: r"$J_{\min}$", escape(text))


def _wrapped(text: str) -> str:
    """A long name goes on several lines, broken after a separator where it has one."""
    if len(text) <= NAME_WIDTH:
        return _words(text)
    pieces = re.findall(rf".{{1,{NAME_WIDTH}}}(?:$|(?<=[-_/ ]))|.{{{NAME_WIDTH}}}", visible(text))
    return r"\begin{tabular}[t]{@{}l@{}}" + r"\\ ".join(map(escape, pieces)) + r"\end{tabular}"


def _number(text: str) -> str:
    """One of our own cells, with true signs and powers of ten."""
    return _SIGN.sub(lambda at: _SIGNS.get(at[0]) or rf"${{\times}}10^{{{at[1]}}}$", text)


# Any text, as source that pdfLaTeX sets with its default fonts and no package.

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)) | {
    "→": "rightarrow",
    "←": "leftarrow",
    "×": "times",
    "·": "cdot",
    "±": "pm",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "∞": "infty",
    "†": "dagger",
    "‡": "ddagger",
}
_LETTERS = dict(zip("ßæÆœŒøØłŁı", ["ss", "ae", "AE", "oe", "OE", *"oOlLi"], strict=True))
_SOURCE = (
    {character: rf"\{character}" for character in "#$%&_{}"}
    # After a row's end, these would be read as arguments of \\.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: rf"\ensuremath{{\{name}}}" for character, name in _MATH.items()}
    | {character: rf"\{name}{{}}" for character, name in _LETTERS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\`{}",
        "−": r"\ensuremath{-}",
        "°": r"\ensuremath{^\circ}",
        "–": r"\textendash{}",
        "—": r"\textemdash{}",
        "‘": r"\textquoteleft{}",
        "’": r"\textquoteright{}",
        "“": r"\textquotedblleft{}",
        "”": r"\textquotedblright{}",
    }
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_SPECIAL = re.compile(r"[^A-Za-z0-9 .,:;()/+='!?@-]|([-,'])(?=\1)")


def escape(text: str) -> str:
    return _SPECIAL.sub(_source, unicodedata.normalize("NFC", visible(text)))


def _source(found: re.Match[str]) -> str:
    character = found[0]
    if found[1]:
        return f"{character}{{}}"  # a doubled one would become a dash or a quotation mark
    if character in _SOURCE:
        return _SOURCE[character]
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return rf"\{_ACCENTS[parts[1]]}{{{parts[0]}}}"
    kind = unicodedata.decomposition(character).partition(" ")[0]
    if (simpler := unicodedata.normalize("NFKC", character)) != character:
        command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
        return f"{command}{{{escape(simpler)}}}"
    return rf"\rpxunicode{{{ord(character):04X}}}{{{character}}}"
