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


def abridged(text: object, most: int = 60) -> str:
    """A long label, such as a prompt, in at most `most` characters on one line.

    The middle goes, since prompts often open alike and differ at their end.
    """
    if len(label := str(text)) <= most:
        return label
    label = " ".join(label.split())
    n_first = (most - 1) // 2
    return label if len(label) <= most else f"{label[:n_first]}…{label[n_first + 1 - most :]}"
