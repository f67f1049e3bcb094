"""Users' names as text that matplotlib draws literally."""

import os
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from rpx_xr import notes
from rpx_xr.display import abridged, visible
from rpx_xr.report.formatting import listed

# In points. Journals commonly ask for text of 5 to 7 points in a figure.
FONT_SIZE, SMALL, SMALLEST = 7.0, 6.0, 5.0
# The height that a line of text needs, as a multiple of its font size.
LINE_HEIGHT = 1.15
# About half a page's width. Names of checkpoints, with their organisation, are seldom longer.
MOST_CHARACTERS = 60
# The properties of a Text that is shown as it is, without mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# matplotlib's warning for a character that the font lacks, and the one that may follow it.
_MISSING_GLYPH, _MISSING_SCRIPT = r"Glyph (\d+) .*missing from", ".*currently does not support"


def width(text: str, size: float = FONT_SIZE) -> float:
    """In points."""
    with no_glyph_warnings():
        font = FontProperties(size=size)
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def wrapped(text: str, room: float, size: float = FONT_SIZE) -> str:
    """`text` in lines that are at most about `room` points wide.

    matplotlib's own wrapping will not do: it reads dollar signs in a name as mathematics.
    """
    # A tenth is kept spare: some lines have wider letters than the text's average, and hinting
    # widens small text on a coarse screen.
    needed = width(text, size) / 0.9
    if needed <= room:
        return text
    n_characters = max(int(len(text) * room / needed), 1)
    # A bracket that fits on one line, such as "(lower is better)", stays on one.
    brackets = rf"\([^()]{{,{max(n_characters - 3, 0)}}}\)"
    glued = re.sub(brackets, lambda bracket: bracket[0].replace(" ", "\0"), text)
    return textwrap.fill(glued, n_characters, break_on_hyphens=False).replace("\0", " ")


def short(name: object, most: int = MOST_CHARACTERS) -> str:
    """A name on one line. It keeps both ends, where the names of checkpoints usually differ."""
    return abridged(visible(name), most)


def shortened(names: Iterable[object], most: int = MOST_CHARACTERS) -> list[str]:
    """Each name made `short`. Names that differ still differ."""
    full_names = [visible(name) for name in names]
    lookalikes: dict[str, list[str]] = {}
    for name in dict.fromkeys(full_names):
        lookalikes.setdefault(short(name, most), []).append(name)
    cuts: dict[str, str] = {}
    for cut, group in lookalikes.items():
        cuts |= {group[0]: cut} if len(group) == 1 else _told_apart(group, most)
    uses = Counter(cuts.values())
    for number, (name, cut) in enumerate(cuts.items(), 1):
        if uses[cut] > 1 and cut != name:
            cuts[name] = f"{cut} #{number}"
    return [cuts[name] for name in full_names]


def _told_apart(names: Sequence[str], most: int) -> dict[str, str]:
    """For names that share both ends: the middle, with a few characters of context."""
    context = 8
    start = max(len(os.path.commonprefix(names)) - context, 0)  # noqa: RUF071
    end = max(len(os.path.commonprefix([name[::-1] for name in names])) - context, 0)  # noqa: RUF071
    return {
        name: short(f"{'…' * bool(start)}{name[start : len(name) - end]}{'…' * bool(end)}", most)
        for name in names
    }


def short_list(names: Iterable[object], most: int = 6) -> str:
    """The distinct names, as `a, b and 3 more`."""
    return listed(shortened(dict.fromkeys(names)), most)


@contextmanager
def no_glyph_warnings() -> Iterator[None]:
    """For text that is only measured, or that a browser will draw in a font of its own."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"{_MISSING_GLYPH}|{_MISSING_SCRIPT}")
        yield


@contextmanager
def one_glyph_warning() -> Iterator[None]:
    """Join matplotlib's warnings, one for each character that the font lacks, into one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        yield
    missing = set()
    for warning in caught:
        if glyph := re.match(_MISSING_GLYPH, str(warning.message)):
            missing.add(chr(int(glyph[1])))
        elif not re.match(_MISSING_SCRIPT, str(warning.message)):
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    if missing:
        notes.warn("missing_glyphs", characters=sorted(missing))
