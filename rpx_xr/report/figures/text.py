"""Users' names as text that matplotlib draws literally, in the space that there is."""

import os
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import LoadFlags

from rpx_xr import notes
from rpx_xr.display import visible

# All lengths are in points.
FONT_SIZE, SMALL, SMALLEST = 7.0, 6.0, 5.0
NAME_WIDTH = 95.0
MOST_CHARACTERS = 80
# The properties of a Text that is shown as it is, without mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MISSING_GLYPH = r"Glyph (\d+) .*missing from"


def width(text: str, size: float = FONT_SIZE) -> float:
    families = tuple(rcParams["font.family"])
    return size * sum(_advance(character, families) for character in text)


@lru_cache(maxsize=10_000)
def _advance(character: str, families: tuple[str, ...]) -> float:
    """A character's width in ems. One that the font lacks is taken to be square, as CJK is."""
    font = font_manager.get_font(
        font_manager.findfont(font_manager.FontProperties(family=families))
    )
    index = font.get_char_index(ord(character))
    font.set_size(100, 72)
    return (
        font.load_glyph(index, LoadFlags.NO_HINTING).linearHoriAdvance / 6553600 if index else 1.15
    )


def wrapped(text: str, room: float, size: float) -> str:
    """`text` in lines that are at most `room` wide. A short bracket stays on one."""
    glued = re.sub(r"\([^()]{,20}\)", lambda found: found[0].replace(" ", "\0"), text)
    for length in range(int(2.2 * room / size), 0, -2):
        lines = textwrap.fill(glued, length, break_on_hyphens=False).replace("\0", " ")
        # Hinting widens small text on a coarse screen.
        if all(1.06 * width(line, size) <= room for line in lines.split("\n")):
            return lines
    return text


def short(name: object, room: float = NAME_WIDTH) -> str:
    """A name on one line. It keeps both ends, where the names of checkpoints usually differ."""
    name = visible(name)
    if len(name) <= MOST_CHARACTERS and width(name) <= room:
        return name
    ends = range(min(len(name), MOST_CHARACTERS) // 2, 1, -1)
    cuts = (f"{name[:kept]}…{name[-kept:]}" for kept in ends)
    return next((cut for cut in cuts if width(cut) <= room), f"{name[0]}…")


def shortened(names: Iterable[object], room: float = NAME_WIDTH) -> list[str]:
    """Each name made `short`. Names that differ still differ."""
    full = [visible(name) for name in names]
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(full):
        alike.setdefault(short(name, room), []).append(name)
    cuts: dict[str, str] = {}
    for cut, group in alike.items():
        cuts |= {group[0]: cut} if len(group) == 1 else _told_apart(group, room)
    uses = Counter(cuts.values())
    for number, (name, cut) in enumerate(cuts.items(), 1):
        if uses[cut] > 1 and cut != name:
            cuts[name] = f"{cut} #{number}"
    return [cuts[name] for name in full]


def _told_apart(names: Sequence[str], room: float) -> dict[str, str]:
    """Keep the middle, for names that share both ends."""
    start = max(len(os.path.commonprefix(names)) - 4, 0)  # noqa: RUF071
    end = max(len(os.path.commonprefix([name[::-1] for name in names])) - 4, 0)  # noqa: RUF071
    return {
        name: short(f"{name[:5]}…{name[start : len(name) - end]}{'…' * bool(end)}", room)
        for name in names
    }


@contextmanager
def one_glyph_warning() -> Iterator[None]:
    """Join matplotlib's warnings, one for each character that the font lacks, into one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", MISSING_GLYPH)
        yield
    missing = set()
    for each in caught:
        if found := re.match(MISSING_GLYPH, str(each.message)):
            missing.add(chr(int(found[1])))
        elif "currently does not support" not in str(each.message):  # follows a missing glyph
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if missing:
        notes.warn("missing_glyphs", characters=sorted(missing))
