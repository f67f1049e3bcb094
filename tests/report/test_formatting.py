import math

import numpy as np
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
        (3e-9, "3e-09"),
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
    assert np.sign(float(formatting.difference(side * 10**power))) == side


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


def test_shares_intervals_and_levels():
    shares = [formatting.share(value) for value in (0, 0.002, 0.36, 0.998, 1)]
    assert shares == ["0%", "<1%", "36%", ">99%", "100%"]
    assert formatting.interval(0.92, 0.9997) == "[0.920, 0.9997]"
    assert formatting.interval(-0.0002, 0.1, signed=True) == "[-0.0002, +0.100]"
    assert formatting.span(0.92, 1) == "0.920–1.000"
    assert formatting.span(math.nan, math.nan) == "n/a"
    assert [formatting.level(level) for level in (0.95, 0.999)] == ["95%", "99.9%"]
