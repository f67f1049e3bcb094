import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpx_xr.display import visible


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[31mred", r"\x1b[31mred"),
        ("\x9b2J", r"\x9b2J"),
        ("a\r\nb\tc\x07", r"a\r\nb\tc\x07"),
        ("abc\u202egnp.exe", r"abc\u202egnp.exe"),
        ("a\u2028b\u2066", r"a\u2028b\u2066"),
        ("caf\udce9", r"caf\udce9"),
        (7, "7"),
    ],
)
def test_what_steers_a_terminal_is_spelled_out(text, shown):
    assert visible(text) == shown


@pytest.mark.parametrize("text", ["10³", "模型 α", "[bold]a[/]", r"C:\runs", "می\u200cشود", "é"])
def test_ordinary_text_is_unchanged(text):
    assert visible(text) == text


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_the_result_is_one_line_without_controls(text):
    shown = visible(text)
    assert len(shown.splitlines()) <= 1
    assert not any(unicodedata.category(character) == "Cc" for character in shown)
    assert visible(shown) == shown
