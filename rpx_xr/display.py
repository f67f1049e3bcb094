"""Users' text, made safe to show."""

import re

# Controls (which start escape codes), line and paragraph separators, the marks that reorder text,
# and what no encoding or no XML file can hold. Joiners stay: Persian and emoji need them.
_HIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff"
    "\ufffe\uffff]"
)


def visible(text: object) -> str:
    r"""`text` on one line, with each character that would steer a terminal spelled out: `\x1b`."""
    return _HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))
