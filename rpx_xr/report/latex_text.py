"""Any text, as source that pdfLaTeX sets with its default fonts and no package."""

import re
import unicodedata

from rpx_xr.display import visible

# What `escape` writes for a character that those fonts lack. A document may define it first.
MISSING_GLYPH = r"\providecommand{\rpxunicode}[2]{[U+#1]}"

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
    "▽": "bigtriangledown",
    "…": "ldots",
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
# Each combining accent, and the command that sets it.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# A character that may need escaping, or the first of a pair that TeX would join.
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
    # Such as ³ and ﬁ, which are other forms of plain characters.
    kind = unicodedata.decomposition(character).partition(" ")[0]
    if (simpler := unicodedata.normalize("NFKC", character)) != character:
        command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
        return f"{command}{{{escape(simpler)}}}"
    return rf"\rpxunicode{{{ord(character):04X}}}{{{character}}}"
