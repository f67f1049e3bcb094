"""The constants in docs/methods.md have the values that the source gives them."""

import importlib
import math
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
SOURCES = {path: path.read_text("utf-8") for path in (ROOT / "rpx_xr").rglob("*.py")}


def documented():
    """The names and the text of the values, of each row of the tables."""
    page = (ROOT / "docs" / "methods.md").read_text("utf-8")
    section = page.split("\n## Constants\n")[1].split("\n## ")[0]
    return re.findall(r"^\| (`.+?`) \| (.+?) \|", section, flags=re.MULTILINE)


def numbers_in(text):
    """From text such as "0.5", "3 to 9" or "200,000, 5 × 10⁸"."""
    for item in text.split(", "):
        if " to " in item:
            first, last = map(int, item.split(" to "))
            yield from range(first, last + 1)
        else:
            powers = re.findall(r"([0-9.]+)([⁻⁰¹²³⁴⁵⁶⁷⁸⁹]*)", item.replace(",", ""))
            yield math.prod(
                float(base) ** int(power.translate(SUPERSCRIPTS) or 1) for base, power in powers
            )


def values_of(name):
    """The finite numbers in the one constant of this name."""
    assignment = re.compile(rf"^([A-Z_]+, )*{name}(, [A-Z_]+)* = ", flags=re.MULTILINE)
    (path,) = [path for path, source in SOURCES.items() if assignment.search(source)]
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    value = getattr(module, name)
    if isinstance(value, dict):
        return [number for number in value.values() if math.isfinite(number)]
    return list(value) if isinstance(value, tuple | range) else [value]


@pytest.mark.parametrize(("names", "text"), documented())
def test_a_constant_has_its_documented_value(names, text):
    values = [value for name in re.findall(r"`(\w+)`", names) for value in values_of(name)]
    assert values == pytest.approx(list(numbers_in(text)), rel=1e-9, abs=0)
