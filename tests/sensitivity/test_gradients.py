import math

import autograd.numpy as anp
import numpy as np
import pytest
import xarray as xr
from autograd.tracer import getval
from scipy import special, stats

import rpx_xr as rx
from rpx_xr.sensitivity import Model, Parameter, expectation, local, ranked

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


def test_a_thousand_parameters_take_one_call():
    calls, basis = [], np.linspace(1, 2, 1000)

    def function(x, w):
        calls.append(len(x))
        return x * anp.sum(basis * w**2)

    result = local(Model(function, inputs=X, parameters={"w": np.full(1000, 3)}), rng=0)
    assert len(calls) == 1
    np.testing.assert_allclose(result.gradient, 6 * basis, rtol=1e-3)
    assert result.parameter[999] == "w[999]"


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


def assigns(x, a, b):
    out = np.zeros(len(x))
    out[:] = a * x
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: math.exp(a) * x,
        lambda x, a, b: float(a) * x + b,
        lambda x, a, b: special.gamma(a) * x,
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


def test_true_zeros_are_kept():
    model = Model(lambda x, a, b: (a - 1) ** 2 * x, inputs=X, parameters={"a": 1.0, "b": 2.0})
    result = local(model, rng=0)
    np.testing.assert_array_equal(result.gradient, [0, 0])
    assert result.elasticity.isnull().all()


def test_an_infinite_slope_has_a_note():
    result = local(Model(lambda a, b: anp.sqrt(a) + b, parameters={"a": 0.0, "b": 1.0}))
    assert result.gradient.sel(parameter="b") == 1 and "no finite slope" in result.notes.item()


def test_the_functions_own_fault_is_raised_as_itself():
    with pytest.raises(KeyError):
        local(Model(lambda a: {}["missing"], parameters={"a": 1.0}))


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (1, {"statistic": "quantile", "at": 0.9}, "Sobol"),
        (1, {"statistic": "CVaR"}, "Sobol"),
        (None, {"statistic": "cdf", "at": 0}, "noise.*Sobol"),
        (1, {"statistic": "cdf"}, "needs at"),
        (1, {"statistic": "cdf", "at": np.nan}, "at holds NaN"),
        (1, {"at": 1}, "statistic='cdf'"),
        (1, {"statistic": "maen"}, "Did you mean 'mean'"),
    ],
)
def test_bad_statistics(noise, options, message):
    with pytest.raises(rx.RpxError, match=message):
        local(Model(lambda x, a: a * x, inputs=X, parameters={"a": 1}, noise=noise), **options)
