import json
import re

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from rpx_xr.sensitivity import conditional_expectation, expectation, from_cube, local, sobol
from tests.sensitivity.cubes import (
    by_hand,
    moved,
    other_protocols,
    plain_j_min,
    records,
    small_cube,
    two_tasks,
)


def statistics(cube):
    """Every kind of statistic, from the public summary."""
    summary = rx.summarize(cube)
    found = {name: summary[name] for name in ("j_min", "jedi", "phi", "phi_paired", "phi_pillai")}
    for name, dim in [("jedi_phase", "phase"), ("transition_phi", "transition")]:
        last = summary[name].isel({dim: -1})
        found[f"{name}[{last[dim].item()}]"] = last
    return {name: values.transpose("model", ...).values for name, values in found.items()}


def assert_equals_central_differences(cube, step=1e-8):
    """Where a value lies exactly on its worst, JEDI has a cusp with a slope on one side only."""
    cube = cube if "task" in cube.dims else cube.expand_dims(task=["only"])
    values = statistics(cube)
    results = {name: local(from_cube(cube, statistic=name)) for name in values}
    parameters = results["j_min"].parameter.values
    # One summary serves all, with each moved cube as further tasks.
    steps = step * np.array([1, -1, 2, -2])
    cubes = [moved(cube, parameter, h) for h in steps for parameter in parameters]
    stacked = xr.concat(
        [each.drop_vars("task") for each in cubes], "task", coords="different", compat="equals"
    )
    on_worst = (cube == cube.worst).any(["scene", "phase"]).transpose("model", "task", "metric")
    for name, found in statistics(stacked).items():
        result, centre = results[name], values[name][..., None]
        np.testing.assert_allclose(result.value, values[name], rtol=1e-10, err_msg=name)
        np.testing.assert_array_equal(result.notes != "", np.isnan(values[name]))
        changes = found.reshape(len(found), 4, len(parameters), -1).transpose(1, 0, 3, 2) - centre
        expected = (changes[0] - changes[1]) / (2 * step)
        if name.startswith("j"):
            for place, parameter in enumerate(parameters):
                kind, *_, metric, _ = re.split(r"[\[,\]]", parameter)
                if kind in ("worst", "scale") and (cusp := on_worst.sel(metric=metric)).any():
                    sides = (2 * changes[:2] - changes[2:] / 2)[..., place] / steps[:2, None, None]
                    finite = np.where(abs(sides[0]) < abs(sides[1]), *sides)
                    expected[..., place] = np.where(cusp, finite, expected[..., place])
        np.testing.assert_allclose(result.gradient, expected, rtol=1e-5, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_gradients_equal_central_differences_on_real_data(real_cube, name):
    assert_equals_central_differences(real_cube(name))


def test_gradients_of_tasks_that_differ():
    cube = two_tasks()
    assert_equals_central_differences(cube)
    result = local(from_cube(cube)).sel(parameter="worst[absrel]", model="model-01")
    np.testing.assert_array_equal(result.parameter_value, [0.5, 0.25])
    np.testing.assert_allclose(result.elasticity, result.gradient * [0.5, 0.25] / result.value)


def test_gradients_with_weights_a_floor_clipping_and_gaps():
    values = np.random.default_rng(0).uniform(-0.2, 1.2, (2, 15, 4, 2))
    values[0, 3, 1, 0], values[1, 0, :, 1] = np.nan, 1
    cube = by_hand(values, phase=list("wxyz"), weight=("metric", [1.0, 3.0]))
    assert_equals_central_differences(cube)
    assert_equals_central_differences(cube.assign_coords(jedi_floor=0.1))


@pytest.mark.parametrize("unit", [1e200, 1e-200])
@pytest.mark.parametrize("statistic", ["j_min", "phi", "phi_paired"])
def test_elasticities_have_no_unit(statistic, unit):
    values = np.random.default_rng(0).uniform(1, 2, (2, 9, 3, 2))
    plain, scaled = (
        local(from_cube(by_hand(values * u, 3 * u, u / 2), statistic=statistic)) for u in (1, unit)
    )
    np.testing.assert_allclose(scaled.elasticity, plain.elasticity, rtol=1e-9)


def test_tied_phases_share_the_gradient():
    cube = by_hand(np.full((1, 2, 2, 1), 0.5), phase=["x", "y"])
    gradient = local(from_cube(cube)).gradient.squeeze()
    assert list(gradient.sel(parameter=["scale[x,a]", "scale[y,a]"])) == [0.25, 0.25]


@pytest.mark.parametrize(("value", "score"), [(0, 0), (-1e300, 0), (1e300, 1)])
def test_zeros_and_clipped_values_have_a_gradient_of_zero(value, score):
    result = local(from_cube(by_hand(np.full((1, 3, 2, 2), value))))
    assert result.value == score and (result.gradient == 0).all() and result.notes == ""


def test_a_constant_metric_has_no_slope_in_phi():
    values = np.random.default_rng(0).uniform(size=(1, 9, 3, 2))
    values[..., 1] = 0.5
    both, one = (local(from_cube(by_hand(v), statistic="phi")) for v in (values, values[..., :1]))
    expected = one.gradient.reindex(parameter=both.parameter, fill_value=0)
    np.testing.assert_allclose(both.gradient, expected, rtol=1e-10)


def test_the_gradient_of_a_mean_over_inputs():
    model = from_cube(small_cube(), inputs={"worst[rmse]": stats.uniform(1, 2)})
    result = local(model, n_samples=64, rng=0)
    assert "worst[rmse]" not in result.parameter
    for name in ("best[rmse]", "weight[silog]", "scale[clean,absrel]"):
        up, down = (
            expectation(model.with_parameters({name: value}), n_samples=64, rng=0)
            for value in model.parameters[name] + np.array([1e-6, -1e-6])
        )
        expected = (up - down) / 2e-6
        np.testing.assert_allclose(result.gradient.sel(parameter=name), expected, atol=1e-8)


def test_scenarios_equal_reading_under_those_windows():
    model = from_cube(two_tasks(), inputs={"worst[absrel]": stats.uniform(0.3, 1)})
    found = conditional_expectation(model, {"worst[absrel]": [0.3, 0.9]})
    for scenario, worst in enumerate([0.3, 0.9]):
        expected = rx.summarize(small_cube(bounds={"absrel": (0, worst)})).j_min.squeeze()
        np.testing.assert_allclose(found.sel(scenario=scenario, task="depth"), expected)
    assert found.sel(task="pose").isnull().values.tolist() == [[False, False, True]] * 2


def test_changed_parameters_are_recorded():
    cube = small_cube()
    model = from_cube(cube).with_parameters({"worst[rmse]": 3})
    expected = rx.summarize(small_cube(bounds={"rmse": (0, 3)})).j_min
    np.testing.assert_allclose(expectation(model), expected)
    for result in (local(model), sobol(model, n_samples=8, n_resamples=50)):
        assert json.loads(result.attrs["options"])["changes"] == {"worst[rmse]": 3}
        assert result.attrs["protocol"] == cube.attrs["protocol"]


def test_default_indices_equal_scipys_of_a_plain_j_min():
    cube = rx.from_records(records(n_models=2, n_scenes=5), metrics=["absrel", "rmse", "delta1"])
    rng, n = np.random.default_rng(0), 2**14
    a, b = (other_protocols(cube, n, 0.2, rng) for _ in range(2))
    absrel, rmse = (list(cube.metric).index(name) for name in ("absrel", "rmse"))
    factors = {
        "worst[absrel]": np.s_[1, :, absrel],
        "worst[rmse]": np.s_[1, :, rmse],
        "weights": np.s_[2],
    }
    mixed = []
    for where in factors.values():
        settings = a.copy()
        settings[where] = b[where]
        mixed.append(plain_j_min(cube, *settings).T)
    f_a, f_b = plain_j_min(cube, *a).T, plain_j_min(cube, *b).T
    variance = f_a.var(axis=1)
    expected = stats.sobol_indices(func={"f_A": f_a, "f_B": f_b, "f_AB": np.array(mixed)}, n=n)

    result = sobol(from_cube(cube), rng=0).squeeze("task")
    assert list(result.factor) == list(factors)
    np.testing.assert_allclose(result.variance, variance, rtol=0.03)
    np.testing.assert_allclose(result.total_order, expected.total_order, rtol=0.05)
    np.testing.assert_allclose(result.first_order, expected.first_order, atol=0.02)


def test_a_moved_worst_of_a_theoretical_metric_is_a_choice():
    cube = small_cube(metrics=["delta1"], bounds={"delta1": (1, 0.5)})
    result = sobol(from_cube(cube), n_samples=256, rng=0)
    assert list(result.factor) == ["worst[delta1]", "weights"]
    np.testing.assert_allclose(result.total_order.squeeze(), [[1, 0]] * 3, atol=0.02)


def test_the_weights_as_one_joint_factor():
    cube = small_cube(metrics=["absrel", "delta1"])
    weights = {("weight[absrel]", "weight[delta1]"): stats.dirichlet([4, 4])}
    result = sobol(from_cube(cube, inputs=weights), n_samples=1024, rng=0).squeeze()
    share = stats.beta(4, 4).ppf((np.arange(2000) + 0.5) / 2000)
    scores = plain_j_min(cube, np.array([[0, 1]]), np.array([[0.5, 0]]), np.c_[share, 1 - share])
    np.testing.assert_allclose(result.variance, scores.var(axis=0), rtol=0.01)
    np.testing.assert_allclose(result.total_order, 1, atol=0.02)


def test_phi_hangs_on_scales_and_not_on_windows():
    cube = small_cube()
    inputs = {"scale[clean,rmse]": stats.uniform(0.9, 0.2), "worst[rmse]": stats.uniform(1, 2)}
    model = from_cube(cube, statistic="phi", inputs=inputs)
    result = sobol(model, n_samples=128, rng=0).total_order.squeeze()
    np.testing.assert_allclose(result, [[1, 0]] * 3, atol=0.1)
    found = conditional_expectation(model, {"scale[clean,rmse]": [1.1], "worst[rmse]": 1})
    expected = rx.summarize(moved(cube, "scale[clean,rmse]", 0.1)).phi
    np.testing.assert_allclose(found[0], expected)


def test_results_go_into_archives(tmp_path):
    model = from_cube(two_tasks(), inputs={"worst[rmse]": stats.uniform(1, 2)})
    for result in (
        local(model, n_samples=8),
        sobol(model, n_samples=8, n_resamples=50),
        expectation(model, n_samples=8),
        conditional_expectation(model, {"worst[rmse]": [1, 2]}),
    ):
        rx.save(result, tmp_path / "result.nc")
        xr.testing.assert_identical(rx.load(tmp_path / "result.nc"), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "jmin"}, "Did you mean 'j_min'"),
        ({"statistic": ["phi"]}, "one name"),
        ({"inputs": {"worst[rsme]": stats.uniform()}}, r"Did you mean 'worst\[rmse\]'"),
        ({"inputs": {"worst[rmse]": 3}}, "scipy distribution"),
        ({"inputs": {"worst[rmse]": stats.norm(1, 1)}}, "'rmse', best meets or passes worst"),
        ({"inputs": {"weight[rmse]": stats.norm(1, 1)}}, "weight is negative"),
        ({"inputs": {"weight[rmse]": stats.dirichlet([1, 1])}}, "tuple of names"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(rx.RpxError, match=message):
        expectation(from_cube(small_cube(), **options), rng=0)
