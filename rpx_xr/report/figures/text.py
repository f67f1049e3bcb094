"""Users' names as text that matplotlib draws literally, in the space that there is."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

from rpx_xr.display import visible

# All lengths are in points.
FONT_SIZE = 7.0
SMALL = 6.0
NAME_WIDTH = 95.0
_MOST_CHARACTERS = 80


def literal(*texts: str, size: float = FONT_SIZE) -> dict[str, Any]:
    """The properties of a Text that shows `texts` as they are, without mathtext or TeX."""
    return {
        "fontsize": size,
        "fontfamily": _families("".join(texts)),
        "parse_math": False,
        "usetex": False,
    }


def width(text: str, size: float = FONT_SIZE) -> float:
    families = tuple(rcParams["font.family"])
    return size * sum(_advance(character, families) for character in text)


def wrapped(text: str, room: float, size: float) -> str:
    """`text` in lines that are at most `room` wide."""
    for length in range(int(2.2 * room / size), 0, -2):
        lines = textwrap.wrap(text, length, break_on_hyphens=False)
        # Hinting widens small text on a coarse screen.
        if all(1.06 * width(line, size) <= room for line in lines):
            return "\n".join(lines)
    return text


def shortened(names: Iterable[object], room: float = NAME_WIDTH) -> list[str]:
    """Each name on one line of at most about `room`. Names that differ still differ."""
    full = [visible(name) for name in names]
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(full):
        alike.setdefault(_cut(name, room), []).append(name)
    short: dict[str, str] = {}
    for cut, group in alike.items():
        short |= {group[0]: cut} if len(group) == 1 else _told_apart(group, room)
    uses = Counter(short.values())
    for number, (name, cut) in enumerate(short.items(), 1):
        if uses[cut] > 1 and cut != name:
            short[name] = f"{cut} #{number}"
    return [short[name] for name in full]


def _cut(name: str, room: float) -> str:
    """Keep both ends, which is where the names of checkpoints usually differ."""
    if len(name) <= _MOST_CHARACTERS and width(name) <= room:
        return name
    for kept in range(min(len(name), _MOST_CHARACTERS) // 2, 1, -1):
        cut = f"{name[:kept]}…{name[-kept:]}"
        if width(cut) <= room:
            return cut
    return f"{name[0]}…"


def _told_apart(names: Sequence[str], room: float) -> dict[str, str]:
    """Keep the middle, for names that share both ends."""
    start = max(len(os.path.commonprefix(names)) - 4, 0)  # noqa: RUF071
    end = max(len(os.path.commonprefix([name[::-1] for name in names])) - 4, 0)  # noqa: RUF071
    return {
        name: _cut(f"{name[:5]}…{name[start : len(name) - end]}{'…' * bool(end)}", room)
        for name in names
    }


@lru_cache(maxsize=10_000)
def _advance(character: str, _default_families: tuple[str, ...]) -> float:
    """A character's width in ems. One that the main font lacks is taken to be square, as CJK is."""
    if not _main_font().get_char_index(ord(character)):
        return 1.15
    font = FontProperties(size=100)
    padded, bare = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return (padded - bare) / 100


def _main_font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(FontProperties()))


def _families(text: str) -> list[str]:
    """The user's font families, then installed ones for the characters that those lack."""
    families = list(rcParams["font.family"])
    if not text.isascii():
        font = _main_font()
        lacking = sorted(each for each in set(text) - {"\n"} if not font.get_char_index(ord(each)))
        files = tuple(font_manager.fontManager.ttflist) if lacking else ()
        families += _covering("".join(lacking), files)
    return families


def _covering(characters: str, fonts: Iterable[font_manager.FontEntry]) -> list[str]:
    lacking, found = set(map(ord, characters)), []
    for font in sorted(fonts, key=lambda font: font.name):
        if lacking and font.style == "normal" and "Last Resort" not in font.name:
            covered = lacking & _characters(font.fname)
            found += [font.name] if covered else []
            lacking -= covered
    return found


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        return frozenset(code for code in FT2Font(file).get_charmap() if code > 127)
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives their files
        return frozenset()
