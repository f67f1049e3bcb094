import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from rpx_xr.sensitivity import (
    GaussianCopula,
    Model,
    Parameter,
    conditional_expectation,
    expectation,
)

NORMAL = stats.norm()
PAIR = stats.multivariate_normal([0, 0])


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        (stats.gamma(3, scale=2), 6),
        (stats.poisson(4), 4),
        (stats.Uniform(a=1, b=3), 2),
        (stats.Normal() * 2 + 5, 5),
        (stats.Mixture([stats.Normal(), stats.Normal(mu=4)], weights=[0.75, 0.25]), 1),
        (stats.rv_discrete(values=([1, 3], [0.5, 0.5])), 2),
        (stats.norm([1, 2], 1), [1, 2]),
        (stats.dirichlet([1, 2, 5]), [1 / 8, 2 / 8, 5 / 8]),
        (stats.dirichlet([1e-3, 1e-3]), [0.5, 0.5]),
    ],
)
def test_expectation_is_as_accurate_as_quasi_random_points(distribution, mean):
    result = expectation(Model(lambda x: x, inputs={"x": distribution}), rng=0)
    np.testing.assert_allclose(result, mean, rtol=2e-3)


@pytest.mark.parametrize(
    ("distribution", "covariance"),
    [
        (stats.dirichlet([1, 2, 5]), stats.dirichlet([1, 2, 5]).cov()),
        (stats.multivariate_normal(cov=[[4, -1], [-1, 1]]), [[4, -1], [-1, 1]]),
        (stats.multivariate_normal(cov=[[1, 2], [2, 4]], allow_singular=True), [[1, 2], [2, 4]]),
        # Spearman's correlation under a Gaussian copula is 6/π·asin(ρ/2).
        (
            GaussianCopula([stats.uniform(), stats.Uniform(a=0, b=1)], [[1, 0.8], [0.8, 1]]),
            np.where(np.eye(2), 1, 6 / np.pi * np.arcsin(0.4)) / 12,
        ),
    ],
)
def test_joint_inputs_have_their_covariance(distribution, covariance):
    def moments(x):
        return {"first": x, "second": x[:, :, None] * x[:, None, :]}

    result = expectation(Model(moments, inputs={"x": distribution}), n_samples=2**14, rng=0)
    found = result["second"].values - np.outer(result["first"], result["first"])
    np.testing.assert_allclose(found, covariance, rtol=5e-3)


def as_dataset(columns):
    return pd.DataFrame(columns).to_xarray()


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, as_dataset])
def test_scenarios_come_from_one_call(table):
    calls = []

    def function(x, y, a):
        calls.append(len(x))
        return a * x + y

    model = Model(function, inputs={("x", "y"): PAIR}, parameters={"a": 2}, noise=1)
    result = conditional_expectation(model, table({"x": [1, 2, 3], "y": [10, 20, 30]}))
    assert result.dims == ("scenario",) and calls == [3]
    np.testing.assert_array_equal(result, [12, 24, 36])
    np.testing.assert_array_equal(result.x, [1, 2, 3])


def test_scenarios_with_named_outputs_and_a_fixed_input(tmp_path):
    def function(x, y):
        both = xr.DataArray(np.c_[x, y], dims=("sample", "side"), coords={"side": ["l", "r"]})
        return {"sum_": x + y, "both": both}

    model = Model(function, inputs={"x": NORMAL, "y": NORMAL})
    result = conditional_expectation(model, {"x": [1, 2], "y": 5})
    np.testing.assert_array_equal(result.sum_, [6, 7])
    np.testing.assert_array_equal(result.both.sel(side="r"), [5, 5])
    rx.save(result, tmp_path / "scenarios.nc")
    xr.testing.assert_identical(rx.load(tmp_path / "scenarios.nc"), result)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x": [1]}, "'y'"),
        ({"x": [1], "y": [1], "z": [1]}, "'z'"),
        ({"x": [1, 2], "y": [1]}, "'x'.*2.*'y'.*1"),
        ({"x": [], "y": []}, "'x'.*0"),
        ({"x": [[1, 2]], "y": [1]}, "shape"),
        ({"x": [np.nan], "y": [1]}, "NaN"),
        ({"x": ["1"], "y": [1]}, "'x'"),
        ([1, 2], "dict"),
    ],
)
def test_bad_scenarios(values, message):
    with pytest.raises(rx.RpxError, match=message):
        conditional_expectation(Model(lambda x, y: x, inputs={("x", "y"): PAIR}), values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {}}, "'speed'"),
        ({"inputs": {"sped": NORMAL}}, "'sped'.*'speed'"),
        ({"inputs": {"speed": 3}}, "'speed'.*parameters"),
        ({"inputs": {"speed": stats.beta}}, "'speed'"),
        ({"inputs": {"speed": stats.norm(0, -1)}}, "'speed'"),
        ({"inputs": {("speed", "a"): NORMAL}}, "'speed', 'a'"),
        ({"inputs": [NORMAL]}, "inputs.*list"),
        ({"parameters": {"speed": 1}}, "'speed'"),
        ({"parameters": {"a": NORMAL}}, "'a'"),
        ({"parameters": {"a": Parameter([1, 0], positive=True)}}, "'a'.*positive"),
        ({"parameters": {"a": Parameter(2, bounds=(0, 1))}}, "'a'.*2"),
        ({"noise": 0}, "noise"),
        ({"noise": "sigma"}, "'sigma'"),
        ({"parameters": {"a": -1}, "noise": "a"}, "noise.*-1"),
    ],
)
def test_bad_models(arguments, message):
    with pytest.raises(rx.RpxError, match=message):
        Model(lambda speed, a=1: speed, **{"inputs": {"speed": NORMAL}} | arguments)


@pytest.mark.parametrize("correlation", [-0.9, 2, np.eye(2), np.tri(3)])
def test_bad_correlations(correlation):
    with pytest.raises(rx.RpxError, match="correlation"):
        GaussianCopula([NORMAL] * 3, correlation)


def test_changed_parameters_keep_their_constraints():
    model = Model(lambda a: a, parameters={"a": Parameter(0.5, bounds=(0, 1))})
    assert expectation(model.with_parameters({"a": 1})) == 1 and expectation(model) == 0.5
    with pytest.raises(rx.RpxError, match=r"'a'.*2"):
        model.with_parameters({"a": 2})
