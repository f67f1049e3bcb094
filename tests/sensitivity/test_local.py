import math
import subprocess
import sys

import autograd.numpy as anp
import numpy as np
import pytest
import xarray as xr
from autograd.extend import defvjp, primitive
from autograd.scipy.special import expit
from autograd.scipy.stats import norm
from autograd.tracer import getval, isbox
from scipy import special, stats

import rpx_xr as rx
from rpx_xr.sensitivity import Model, Parameter, expectation, local, ranked
from tests.sensitivity.functions import codes

X = {"x": stats.norm(1, 1)}


def test_gradient_and_elasticity_of_the_mean():
    parameters = {"a": 2, "b": Parameter(0.5, positive=True), "c": 0.0, "unused": 3.0}
    model = Model(
        lambda x, a, b, c, unused: a * anp.exp(b * x) + c, inputs=X, parameters=parameters
    )
    result = local(model, n_samples=2**14, rng=0)
    growth = math.exp(0.5 + 0.125)
    assert result.value == pytest.approx(2 * growth, rel=1e-3)
    np.testing.assert_allclose(result.gradient, [growth, 3 * growth, 1, 0], rtol=2e-3)
    np.testing.assert_allclose(result.elasticity, [1, 0.75, np.nan, 0], rtol=2e-3)
    assert list(ranked(result).parameter) == ["a", "b", "unused", "c"]
    assert list(ranked(result, by="gradient").parameter) == ["b", "a", "c", "unused"]


def test_equals_central_differences_of_the_expectation():
    def function(x, a):
        # autograd's own rule for `where` gets a scalar that is also used outside it wrong.
        return anp.where(x > 1, a, 0.0) + a**2 * anp.sin(a * x)

    model = Model(function, inputs=X, parameters={"a": 0.7})
    up, down = (expectation(model.with_parameters({"a": 0.7 + h}), rng=0) for h in (1e-6, -1e-6))
    assert local(model, rng=0).gradient.item() == pytest.approx(float(up - down) / 2e-6, rel=1e-7)


@pytest.mark.parametrize("choose", [lambda a: a, lambda a: 2 * a / 2])
def test_a_number_as_a_choice_of_where_beside_scipy(choose):
    """autograd has no forward rule for `expit`."""
    model = Model(
        lambda x, a: expit(anp.where(x > 1, choose(a), 0.0)), inputs=X, parameters={"a": 0.7}
    )
    assert local(model, rng=0).gradient.item() == pytest.approx(stats.logistic.pdf(0.7) / 2)


def test_elements_as_the_choices_of_where():
    model = Model(lambda x, w: anp.where(x > 1, w[0], 3 * w[1]), inputs=X, parameters={"w": [1, 2]})
    np.testing.assert_allclose(local(model, rng=0).gradient, [0.5, 1.5])


def test_a_slope_that_neither_mode_gets_right_is_refused():
    model = Model(lambda x, a: anp.where(x > 1, a, 0.0) + expit(a), inputs=X, parameters={"a": 0.7})
    with pytest.raises(rx.RpxError, match=r"'a'.*np\.where"):
        local(model, rng=0)


def test_the_number_of_calls_does_not_grow_with_the_parameters():
    def calls_for(n_parameters):
        calls, basis = [], np.linspace(1, 2, n_parameters)

        def function(x, w):
            calls.append(isbox(w))
            return x * anp.sum(basis * w**2)

        model = Model(function, inputs=X, parameters={"w": np.full(n_parameters, 3)})
        result = local(model, rng=0)
        np.testing.assert_allclose(result.gradient, 6 * basis, rtol=1e-3)
        assert result.parameter[-1] == f"w[{n_parameters - 1}]"
        return calls

    calls = calls_for(1000)
    assert calls == calls_for(2) and sum(calls) == 2 and len(calls) < 20


def test_a_sample_too_large_for_one_trace():
    model = Model(lambda x, a: a * x * x, inputs=X, parameters={"a": 3.0})
    result = local(model, n_samples=300_001, rng=0)
    np.testing.assert_allclose([result.value, result.gradient.item()], [6, 2], rtol=1e-4)


@pytest.mark.parametrize("function", [lambda x, a: a * x, lambda x, a, sigma: a * x])
def test_cdf_with_its_noise_as_a_parameter(function):
    model = Model(function, inputs=X, parameters={"a": 2.0, "sigma": 1.5}, noise="sigma")
    result = local(model, statistic="cdf", at=[3.0, 0.0], n_samples=2**14, rng=0)
    z = (np.array([3.0, 0.0]) - 2) / 2.5
    slope = stats.norm.pdf(z) / 2.5
    np.testing.assert_allclose(result.value, stats.norm.cdf(z), atol=1e-4)
    expected = np.column_stack([-slope * (1 + z * 2 / 2.5), -slope * z * 1.5 / 2.5])
    np.testing.assert_allclose(result.gradient, expected, atol=1e-4)
    assert local(model, rng=0).gradient.sel(parameter="sigma") == 0


def test_cdf_with_fixed_noise_goes_into_an_archive(tmp_path):
    model = Model(lambda a: a, parameters={"a": 1.0}, noise=2)
    result = local(model, statistic="cdf", at=0)
    assert result.value == pytest.approx(stats.norm.cdf(0, 1, 2))
    assert result.gradient.item() == pytest.approx(-stats.norm.pdf(0, 1, 2))
    rx.save(result, tmp_path / "local.nc")
    xr.testing.assert_identical(rx.load(tmp_path / "local.nc"), result)


def test_outputs_with_dimensions_are_ranked_one_by_one():
    powers = np.array([[1.0, 3.0], [2.0, 1.0]])
    model = Model(
        lambda w: {"y": anp.prod(w**powers, axis=1), "z": w[0]},
        parameters={"w": [2, 3]},
        coords={"case": ["p", "q"]},
    )
    result = local(model, output="y")
    np.testing.assert_allclose(result.elasticity, powers)
    assert list(ranked(result).parameter.sel(position=1)) == ["w[1]", "w[0]"]
    np.testing.assert_array_equal(local(model, output="z").gradient, [1, 0])


@primitive
def twice(a):
    return 2 * a


defvjp(twice, lambda *_: lambda slope: 2 * np.asarray(slope, dtype=float))


@pytest.mark.parametrize("double", [lambda a: anp.where(True, a, 0.0) + a, twice])
def test_an_output_with_more_elements_than_there_are_parameters(double):
    time = np.linspace(0, 1, 30)
    model = Model(
        lambda x, a, b: x[:, None] * double(a) * anp.exp(-b * time),
        inputs=X,
        parameters={"a": 1.0, "b": 2.0},
        coords={"time": time},
    )
    expected = np.column_stack([np.ones(30), -2 * time])
    np.testing.assert_allclose(local(model, n_samples=64, rng=0).elasticity, expected, atol=1e-12)


def assigns(x, a, b):
    out = np.zeros(len(x))
    out[:] = a * x
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: math.exp(a) * x,
        lambda x, a, b: float(a) * x + b,
        lambda x, a, b: special.dawsn(a) * x,
        lambda x, a, b: stats.norm.cdf(x, a),
        lambda x, a, b: np.asarray(a * x, dtype=float),
        lambda x, a, b: np.array([a * one for one in x]),
        lambda x, a, b: np.interp(x, [0, 1], [a, b]),
        lambda x, a, b: getval(a) * x,
        lambda x, a, b: getval(a) * x + b,
        lambda x, a, b: (x > a) * b,
        lambda x, a, b: anp.where(x - a, 1.0, 0.0) * b + anp.floor(a * x),
        assigns,
    ],
)
def test_what_cannot_be_traced_is_refused(function):
    with pytest.raises(rx.RpxError, match=r"autograd\.numpy"):
        local(Model(function, inputs=X, parameters={"a": 1.5, "b": 2.0}), n_samples=512, rng=0)


def test_the_refusal_names_the_element():
    model = Model(lambda x, w: w[0] * (x > w[2]), inputs=X, parameters={"w": np.ones(4)})
    with pytest.raises(rx.RpxError, match=r"'w\[2\]'"):
        local(model, rng=0)


def hidden(x, a):
    """a·x + a, of which autograd sees the second term alone."""
    return np.full_like(x, getval(a)) * x + a


@primitive
def is_positive(x):
    return np.heaviside(x, 0)


defvjp(is_positive, None)

WRONG = {
    "full_like": (lambda x, a: anp.full_like(x, a) * x + a, {"a": 1.5}),
    "at zero": (hidden, {"a": 0.0}),
    "tiny": (hidden, {"a": 1e-200}),
    "huge": (hidden, {"a": 1e200}),
    "tiny beside an offset": (lambda x, a: 1 + hidden(x, a), {"a": 1e-16}),
    "a large offset": (lambda x, a: 1e9 + hidden(x, a), {"a": 1.5}),
    "unseen beside an offset": (lambda x, a: 1e6 + getval(a) + 0 * x, {"a": 0.0}),
    "beside a cancellation": (lambda x, b, a: (hidden(x, a) + b) - b, {"b": 1.0, "a": 0.0}),
    "a small part": (lambda x, a: a * x + 1e-3 * getval(a), {"a": 1.5}),
    "at a bound": (hidden, {"a": Parameter(1.0, bounds=(0, 1))}),
    "at the domain's edge": (lambda x, a: hidden(x, a) + a**1.5, {"a": 0.0}),
    "beside a strong one": (lambda x, b, a: 1e7 * b + hidden(x, a), {"b": 2.0, "a": 1.5}),
    "beside a kink": (lambda x, b, a: 9 * anp.clip(b, 1, 2) + hidden(x, a), {"b": 1.0, "a": 1.5}),
    "beside an infinite slope": (lambda x, b, a: anp.sqrt(b) + hidden(x, a), {"b": 0.0, "a": 1.5}),
    "beside many": (lambda x, w, a: anp.sum(w**2) + hidden(x, a), {"w": np.ones(5000), "a": 1.0}),
    "curved": (lambda x, a: anp.sin(300 * hidden(x / 300, a)), {"a": 1.5}),
    "one element": (lambda x, a: anp.stack([1e9 * a * x, hidden(x, a)], axis=1), {"a": 1.5}),
    "a special case": (lambda x, a: x if a == 0 else anp.expm1(a * x) / a, {"a": 0.0}),
    "a threshold": (lambda x, a: anp.where(x > a, x, 0.0) + a, {"a": 1.5}),
    "a threshold near zero": (lambda x, a: (x > a) + a, {"a": 1e-4}),
    "a fine threshold": (lambda x, a: (x * 1e-6 > a) + a, {"a": 1.5e-6}),
    "a threshold beside curvature": (lambda x, a: (x > a) + anp.sin(40 * a) / 40, {"a": 1.5}),
    "a hidden threshold": (lambda x, a: (x > anp.full_like(x, a)) + a, {"a": 1.5}),
    "an untraced threshold": (lambda x, a: (x > getval(a)) + a, {"a": 1.5}),
    "one that most pass": (lambda x, a: (x + 99 > getval(a)) + a / 100, {"a": 100.5}),
    "one beside curvature": (lambda x, a: (x > getval(a)) / 9 + anp.sin(a * x), {"a": 1.5}),
    "a truth value": (lambda x, a: np.asarray(anp.maximum(x - a, 0), bool) + a, {"a": 1.5}),
    "a pole": (lambda x, a: anp.arctan(1 / (x - a)), {"a": 1.5}),
    "a sign": (lambda x, a: anp.sign(x - a) + a, {"a": 1.5}),
    "a ramp that no sample is on": (lambda x, a: anp.tanh(1e12 * (x - a)) + a, {"a": 1.5}),
    "a steep sigmoid": (lambda x, a: expit(1e9 * (x - a)), {"a": 1.5}),
    "one beside a slope": (lambda x, a: expit(1e9 * (x - a)) + anp.sin(a * x), {"a": 1.5}),
    "one that a sample or two is on": (lambda x, a: expit(1e5 * (x - a)), {"a": 1.5}),
    "a steep clip": (lambda x, b, a: b * anp.clip(1e7 * (x - a), 0, 1), {"b": 2.0, "a": 1.5}),
    "a threshold in tiny units": (lambda x, a: 1e-20 * ((x > a) + a), {"a": 1.5}),
    "a threshold far from zero": (lambda x, a: (x + 1e6 > a) + (a - 1e6), {"a": 1e6 + 1.5}),
    "a slope that is not there": (lambda x, a: (a - getval(a)) * x, {"a": 1.5}),
    "a traced condition": (lambda x, a: anp.where(anp.maximum(x - a, 0), 1.0, 0) + a, {"a": 1.5}),
    "a user's own step": (lambda x, a: is_positive(x - a) + a, {"a": 1.5}),
    "a remainder": (lambda x, a: (x + a) % 1 + a, {"a": 1.5}),
    "an angle's cut": (lambda x, a: anp.arctan2(x - a, -1.0), {"a": 1.5}),
    "whole numbers": (lambda x, a: (a * x).astype(int) + a, {"a": 1.5}),
    "a step": (lambda x, a: anp.floor(a) * x + a, {"a": 2.0}),
}


@pytest.mark.parametrize(("function", "parameters"), WRONG.values(), ids=WRONG)
def test_a_wrong_gradient_is_refused_by_name(function, parameters):
    with pytest.raises(rx.RpxError, match="'a'"):
        local(Model(function, inputs=X, parameters=parameters), n_samples=1024, rng=0)


def test_a_wrong_gradient_is_refused_in_a_cdf_and_without_inputs():
    with pytest.raises(rx.RpxError, match="'a'"):
        local(Model(hidden, inputs=X, parameters={"a": 1}, noise=1), statistic="cdf", at=[0, 2])
    with pytest.raises(rx.RpxError, match="'a'"):
        local(Model(lambda a: hidden(np.ones(2), a), parameters={"a": 1}))


def test_a_cdf_whose_noise_is_too_small_for_the_samples_is_refused():
    model = Model(lambda x, a: a * x, inputs=X, parameters={"a": 1.0}, noise=1e-7)
    with pytest.raises(rx.RpxError, match="'a'"):
        local(model, statistic="cdf", at=1.5, rng=0)


RIGHT = {
    "a ramp that many samples are on": (lambda x, a: expit(100 * (x - a)), 1.0, -stats.norm.pdf(0)),
    "abs": (lambda x, a: anp.abs(a) * x, 0.0, 0),
    "a ramp": (lambda x, a: anp.where(a > 0, a, 0.0) * x, 0.0, 0),
    "clip": (lambda x, a: anp.clip(a, 1, 2) * x + a, 1.0, 1),
    "opposed kinks": (lambda x, a: anp.clip(a, 1, 2) @ np.r_[1, -1, 2, -3] * x, [1.0] * 4, [0] * 4),
    "a tied maximum": (lambda x, a: anp.max(a) * x, [1.0] * 100, [0.01] * 100),
    "nested ties": (
        lambda x, a: anp.minimum(anp.maximum(a[0], a[1]), a[2]) * x,
        [1.0] * 3,
        [0.25, 0.25, 0.5],
    ),
    "a tied median": (lambda x, a: anp.sort(a)[1] * x, [1.0] * 3, [0, 1, 0]),
    "a kink in every sample": (lambda x, a: anp.maximum(x - a, 0), 1.0, -0.5),
    "a kink close by": (lambda x, a: anp.abs(a - 1) * x, 1 + 1e-9, 1),
    "a step close by": (lambda x, a: anp.floor(a) * x + a, 1.999, 1),
    "steep": (lambda x, a: anp.tanh(1e30 * a) * x, 0.0, 1e30),
    "a steep kink": (lambda x, a: anp.tanh(anp.clip(1e8 * a, 0, 9)) * x, 0.0, 0),
    "oscillating": (lambda x, a: 1e6 + anp.sin(1e6 * (a - 1)) * x, 1.0, 1e6),
    "tiny": (lambda x, a: anp.log(a) * x, 1e-200, 1e200),
    "tiny and saturated": (lambda x, a: anp.clip(1e100 * a, 0, 1) * x, 2e-100, 0),
    "huge": (lambda x, a: anp.log(a) * x, 1e200, 1e-200),
    "a far location": (lambda x, a: anp.sin(a - 1e12) * x, 1e12, 1),
    "below rounding": (lambda x, a: 1e18 + a * x, 1.0, 1),
    "cancellation": (lambda x, a: (1e15 + a * x) - 1e15, 1.0, 1),
    "nothing but rounding": (lambda x, a: anp.sin(a * x) ** 2 + anp.cos(a * x) ** 2 - 1, 0.7, 0),
    "float32": (lambda x, a: (1e6 + a * x).astype(np.float32), 1.0, 1),
    "stationary": (lambda x, a: (a - 1) ** 3 * x, 1.0, 0),
    "the domain's edge": (lambda x, a: a**1.5 * x, 0.0, 0),
    "overflow close by": (lambda x, a: anp.exp(a) * (x / 1e6), 709.0, math.exp(709) / 1e6),
}


@pytest.mark.parametrize(("function", "value", "slope"), RIGHT.values(), ids=RIGHT)
def test_a_right_gradient_is_kept(function, value, slope):
    result = local(Model(function, inputs=X, parameters={"a": value}), n_samples=1024, rng=0)
    np.testing.assert_allclose(
        result.gradient, slope, rtol=2e-3, atol=0 if np.any(slope) else 1e-15
    )


POINTS = np.linspace(0.5, 3, 12)
ROUGH = {
    "hinges far in the tail": lambda x, a: anp.maximum(x[:, None] - a * POINTS, 0),
    "tails that cancel": lambda x, a: 1 - norm.cdf(5 * POINTS - a * x[:, None]),
    "tails that underflow": lambda x, a: anp.log(1 + anp.exp(-20 * a * POINTS - x[:, None])),
    "float32 about zero": lambda x, a: anp.tanh((a * (x - 1)).astype(np.float32)),
    "a step in the parameter for rare samples": lambda x, a: anp.floor(7 * a) * (x > 3) + a * x,
    "heavy tails": lambda x, a: anp.exp(2 * a * x),
}


@pytest.mark.parametrize("function", ROUGH.values(), ids=ROUGH)
def test_rough_functions_are_not_taken_for_thresholds(function):
    for rng, a in enumerate([0.6, 0.9, 1.3, 1.7]):
        result = local(Model(function, inputs=X, parameters={"a": a}), n_samples=512, rng=rng)
        assert np.isfinite(result.gradient).all()


def test_the_check_keeps_to_a_parameters_constraints():
    seen = []

    def function(a, b):
        seen.append((getval(a), getval(b)))
        return anp.exp(9 * a) + b

    local(
        Model(
            function,
            parameters={"a": Parameter(1, bounds=(0, 1)), "b": Parameter(1e-9, positive=True)},
        )
    )
    assert len(seen) > 1 and all(a <= 1 and b > 0 for a, b in seen)


def test_autograds_own_rules_are_left_as_they_were():
    program = """
import autograd.numpy as anp
from autograd.core import primitive_jvps, primitive_vjps
from autograd.tracer import notrace_primitives
def rules():
    untraced = {node: set(functions) for node, functions in notrace_primitives.items()}
    return dict(primitive_vjps), dict(primitive_jvps), untraced
before = rules()
from rpx_xr.sensitivity import Model, local
local(Model(lambda a: anp.where([True, False], a, 0.0) + a, parameters={"a": 1.0}))
assert rules() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_true_zeros_are_kept():
    model = Model(lambda x, a, b: (a - 1) ** 2 * x, inputs=X, parameters={"a": 1.0, "b": 2.0})
    result = local(model, rng=0)
    np.testing.assert_array_equal(result.gradient, [0, 0])
    assert result.elasticity.isnull().all()


def test_an_infinite_slope_has_a_note():
    result = local(Model(lambda a, b: anp.sqrt(a) + b, parameters={"a": 0.0, "b": 1.0}))
    assert result.gradient.sel(parameter="b") == 1 and codes(result) == [["no_finite_slope"]]


def test_the_functions_own_fault_is_raised_as_itself():
    with pytest.raises(KeyError):
        local(Model(lambda a: {}["missing"], parameters={"a": 1.0}))


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (1, {"statistic": "quantile", "at": 0.9}, "Sobol"),
        (1, {"statistic": "CVaR"}, "Sobol"),
        (None, {"statistic": "cdf", "at": 0}, "noise.*Sobol"),
        (1, {"statistic": "cdf"}, r"cdf.*\bat\b"),
        (1, {"statistic": "cdf", "at": np.nan}, r"\bat\b.*NaN"),
        (1, {"at": 1}, "statistic='cdf'"),
        (1, {"statistic": "maen"}, "'maen'.*'mean'"),
    ],
)
def test_bad_statistics(noise, options, message):
    with pytest.raises(rx.RpxError, match=message):
        local(Model(lambda x, a: a * x, inputs=X, parameters={"a": 1}, noise=noise), **options)
