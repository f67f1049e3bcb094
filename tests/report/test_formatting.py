import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpx_xr as rx
from rpx_xr.report import formatting


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.8754, "0.875"),
        (1.0, "1.000"),
        (1 - 2e-16, "1.000"),
        (0.9996, "0.9996"),
        (0.99999999, "0.999999"),
        (0.0, "0.000"),
        (-0.0, "0.000"),
        (0.0004, "0.0004"),
        (3e-9, "3e-9"),
        (math.nan, "n/a"),
    ],
)
def test_a_score_is_0_or_1_only_if_it_is(value, text):
    assert formatting.score(value) == text


@given(st.sampled_from(formatting.EFFECT_EDGES), st.floats(-11, -2.1), st.sampled_from([-1, 1]))
def test_a_printed_phi_has_the_effect_label_of_the_true_one(edge, power, side):
    value = edge + side * 10**power
    printed = float(formatting.score(value, formatting.EFFECT_EDGES))
    assert rx.interpret_phi(printed) == rx.interpret_phi(value)
    assert printed == pytest.approx(value, abs=5.1e-4)


@given(st.floats(-12, 0), st.sampled_from([-1, 1]))
def test_a_difference_keeps_its_sign(power, side):
    assert formatting.quantity(side * 10**power, 0.5, sign="+")[0] == "+-"[side < 0]


@pytest.mark.parametrize(
    ("value", "typical", "text"),
    [
        (0.8754, 0.5, "0.875"),
        (0.9996, 0.5, "0.9996"),
        (1.03, 100, "1.0"),
        (0.01234, 0.02, "0.0123"),
        (0.0004, 5, "0.0004"),
        (377.012, 2, "377.01"),
        (2.6e24, 0.2, "2.60e24"),
        (3.21e-200, 3e-200, "3.21e-200"),
        (0.0, 3e-200, "0"),
        (-12.345, None, "-12.35"),
        (0.5, 0.0, "0.500"),
        (-math.inf, 1, "-∞"),
        (math.nan, math.nan, "n/a"),
    ],
)
def test_a_quantity_has_the_decimals_of_its_column(value, typical, text):
    assert formatting.quantity(value, typical) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.23e-34, "1.2e-34"),
        (6.3e-8, "6.3e-8"),
        (0.0, "<1e-300"),
        (0.0073, "0.0073"),
        (0.02, "0.020"),
        (0.0496, "0.0496"),
        (0.05004, "0.05004"),
        (0.05, "0.050"),
        (0.000999, "9.99e-4"),
        (1.0, "1.0"),
        (math.nan, "n/a"),
    ],
)
def test_p_values(value, text):
    assert formatting.p_value(value) == text


def test_shares_and_levels():
    shares = [formatting.share(value) for value in (0, 0.002, 0.36, 0.998, 1)]
    assert shares == ["0%", "<1%", "36%", ">99%", "100%"]
    assert [formatting.level(level) for level in (0.95, 0.999)] == ["95%", "99.9%"]
