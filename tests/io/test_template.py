import pytest

from rpx_xr import RpxError
from rpx_xr.io.template import Template


@pytest.mark.parametrize(
    "text, value, fields",
    [
        ("{scene}/{phase}", "m4/H/short", {"scene": "m4/H", "phase": "short"}),
        ("{a}{b}", "xyz", {"a": "xy", "b": "z"}),
        ("{a}_{b}", "x_", None),
        ("{a}.({b})", "x.(y\nz)", {"a": "x", "b": "y\nz"}),
        ("{a}.{b}", "x-y", None),
        ("{{{a}}}", "{x}", {"a": "x"}),
        ("{a}-{a}", "x-y-x-y", {"a": "x-y"}),
        ("{a}-{a}", "x-y", None),
        ("{params.lr}/{eval/acc}", "1/2", {"params.lr": "1", "eval/acc": "2"}),
    ],
)
def test_fields_are_found(text, value, fields):
    template = Template.parse(text)
    assert template.match(value) == fields


@pytest.mark.parametrize("text", ["{scene", "scene}", "{}", "{a{b}"])
def test_a_stray_brace_is_refused(text):
    with pytest.raises(RpxError, match="brace"):
        Template.parse(text)
