import json
import re
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from rpx_xr import statistics as declared
from rpx_xr.sensitivity import conditional_expectation, expectation, from_cube, local, sobol
from tests.sensitivity.cubes import (
    by_hand,
    estimates,
    means_cube,
    moved,
    plain_j_min,
    ragged,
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


def test_cells_that_share_a_name_add_their_slopes():
    cube = by_hand(np.full((1, 2, 2, 2), 0.5), metric=["b,c", "c"], phase=["a", "a,b"])
    result = local(from_cube(cube, statistic="jedi"))
    assert result.elasticity.sel(parameter="scale[a,b,c]").item() == pytest.approx(0.5)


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


def scipys_indices(cube, ranges, spread=0.2):
    """Of a plain j_min, with each factor in `ranges` uniform in its own, and the weights last."""
    own, n = cube.squeeze("task"), 2**12
    metrics = own.metric.values.tolist()
    points = stats.qmc.Sobol(2 * (len(ranges) + len(metrics)), rng=1).random(n)
    a, b = np.split(points, 2, axis=1)

    def j_min(unit):
        bounds = {kind: np.tile(own[kind].values * 1.0, (n, 1)) for kind in ("best", "worst")}
        for (name, (low, high)), levels in zip(ranges.items(), unit.T, strict=False):
            kind, _, metric = name[:-1].partition("[")
            bounds[kind][:, metrics.index(metric)] = low + (high - low) * levels
        weight = own.weight.values * (1 + spread * (2 * unit[:, len(ranges) :] - 1))
        return plain_j_min(cube, **bounds, weight=weight).T

    factors = np.arange(a.shape[1]).clip(max=len(ranges))
    mixed = [j_min(np.where(factors == each, b, a)) for each in range(len(ranges) + 1)]
    outputs = {"f_A": j_min(a), "f_B": j_min(b), "f_AB": np.array(mixed)}
    return stats.sobol_indices(func=outputs, n=n), outputs["f_A"].var(axis=1)


def uniform_cube(n_metrics, low, high, best, worst, **coords):
    values = np.random.default_rng(0).uniform(low, high, (2, 5, 2, n_metrics))
    return (
        by_hand(values, best, worst, **coords)
        .expand_dims("task")
        .assign_coords(weight=("metric", np.arange(1.0, n_metrics + 1)))
    )


def catalogue_cube(**bounds):
    return rx.from_records(records(n_models=2, n_scenes=5), metrics=[*bounds], bounds=bounds)


FREE = {"best[a]": (4, 6), "worst[a]": (9, 11)}
DEFAULT_RANGES = {
    "errors and a fraction": (
        lambda: catalogue_cube(absrel=(0, 0.5), delta1=(1, 0), rmse=(0, 2)),
        {"worst[absrel]": (0.4, 0.6), "worst[rmse]": (1.6, 2.4)},
    ),
    "bounds near their limits": (
        lambda: catalogue_cube(rmse=(0.1, 2.1), delta1=(0.95, 0.05)),
        {
            "best[rmse]": (0, 0.5),
            "worst[rmse]": (1.7, 2.5),
            "best[delta1]": (0.77, 1),
            "worst[delta1]": (0, 0.23),
        },
    ),
    "a perfect score": (
        lambda: uniform_cube(2, -1, 1, 1, -2),
        {"worst[a]": (-2.6, -1.4), "worst[b]": (-2.6, -1.4)},
    ),
    "one metric": (lambda: uniform_cube(1, 4, 11, 5, 10), FREE),
    "values that are clipped or score zero": (
        lambda: uniform_cube(2, 4, 11, 5, 10),
        FREE | {"best[b]": (4, 6), "worst[b]": (9, 11)},
    ),
    "tiny changes": (
        lambda: uniform_cube(2, 0, 1e-7, 0, 1),
        {"worst[a]": (0.8, 1.2), "worst[b]": (0.8, 1.2)},
    ),
    "a window far from zero": (
        lambda: uniform_cube(1, 1e9, 1e9 + 5, 1e9, 1e9 + 5),
        {"best[a]": (1e9 - 1, 1e9 + 1), "worst[a]": (1e9 + 4, 1e9 + 6)},
    ),
}


@pytest.mark.parametrize(("make", "ranges"), DEFAULT_RANGES.values(), ids=DEFAULT_RANGES)
def test_default_indices_equal_scipys_of_a_plain_j_min(make, ranges):
    cube = make()
    expected, variance = scipys_indices(cube, ranges)
    result = sobol(from_cube(cube), rng=0).squeeze("task")
    assert list(result.factor) == [*ranges, "weights"]
    np.testing.assert_allclose(result.variance, variance, rtol=0.01)
    np.testing.assert_allclose(result.total_order, expected.total_order, atol=0.005)
    np.testing.assert_allclose(result.first_order, expected.first_order, atol=0.005)


@pytest.mark.parametrize(("statistic", "floor"), [("j_min", 0), ("jedi", 0.1), ("change[jedi]", 0)])
def test_default_indices_equal_those_of_scoring_every_protocol_whole(statistic, floor):
    """On the same points, where `from_cube` with inputs shares no logarithm between them."""
    cube = ragged(uniform_cube(3, 4, 10.5, 5, 10, phase=["clean", "other"]), 0.1)
    cube = cube.assign_coords(best=("metric", [5, 0, 5]), jedi_floor=floor)
    free, at_zero = {"best": (4, 2), "worst": (9, 2)}, {"worst": (8, 4)}
    inputs = {
        f"{bound}[{metric}]": stats.uniform(*ends)
        for metric, bounds in zip("abc", [free, at_zero, free], strict=True)
        for bound, ends in bounds.items()
    }
    inputs["weight[a]", "weight[b]", "weight[c]"] = stats.uniform([0.8, 1.6, 2.4], [0.4, 0.8, 1.2])
    found, expected = (
        sobol(from_cube(cube, statistic=statistic, inputs=own), n_samples=256, rng=0)
        for own in (None, inputs)
    )
    for name in ("first_order", "total_order", "total_order_high"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-10)


@pytest.mark.parametrize("weight", [1e-7, 1e60])
def test_weights_of_very_different_size_beside_cells_that_score_zero(weight):
    cube = uniform_cube(2, 4, 11, 5, 10).assign_coords(weight=("metric", [1.0, weight]))
    expected, _ = scipys_indices(cube, FREE | {"best[b]": (4, 6), "worst[b]": (9, 11)})
    result = sobol(from_cube(cube), rng=0).squeeze("task")
    np.testing.assert_allclose(result.total_order, expected.total_order, atol=0.005)


@pytest.mark.parametrize("case", range(12))
def test_phases_that_take_turns_at_being_the_worst(case):
    """With values beyond both ends of the window, and in half of the cases many equal cells."""
    rng, n_metrics = np.random.default_rng(case), 1 + case % 3
    spreads = rng.choice([0, 0.3, 2], (3, 1, 6, n_metrics))
    values = rng.normal(rng.uniform(7, 8, spreads.shape), spreads, (3, 80, 6, n_metrics))
    values = values.round() if case % 4 < 2 else values
    cube = ragged(by_hand(values, 5, 10), 0.01).assign_coords(jedi_floor=case % 2 / 10)
    metrics = cube.metric.values
    ranges = {"best": stats.uniform(4, 2), "worst": stats.uniform(9, 2)}
    inputs = {f"{bound}[{metric}]": ranges[bound] for metric in metrics for bound in ranges}
    inputs[tuple(f"weight[{metric}]" for metric in metrics)] = stats.uniform([0.8] * n_metrics, 0.4)
    statistic = "j_min" if case < 9 else "worst[jedi]"
    found, expected = (
        sobol(from_cube(cube, statistic=statistic, inputs=own), n_samples=256, rng=0)
        for own in (None, inputs)
    )
    np.testing.assert_allclose(found.expectation, expected.expectation, atol=1e-13, rtol=0)
    np.testing.assert_allclose(found.total_order, expected.total_order, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("metric", "window", "factors"),
    [
        ("loss", (0, 3), ["worst[loss]"]),
        ("accuracy", (1, 0), []),
        ("accuracy", (100, 25), ["worst[accuracy]"]),
        ("reward", (0, -5), ["worst[reward]"]),
        ("psnr", (40, 20), ["best[psnr]", "worst[psnr]"]),
        ("bbox_mean_giou", (0.9, -1), ["best[bbox_mean_giou]"]),
    ],
)
def test_a_bound_that_is_a_fact_is_no_factor(metric, window, factors):
    cube = by_hand(np.full((1, 2, 1, 1), np.mean(window)), *window, metric=[metric])
    assert list(sobol(from_cube(cube), n_samples=2).factor) == [*factors, "weights"]


@pytest.mark.parametrize(
    ("metric", "window", "worsts"),
    [
        ("sMAPE[0.5]", (0, 200), (160, 200)),
        ("smape", (0, 2), (1.6, 2)),
        ("smape", (0, 50), (40, 60)),
        ("top1_error", (0, 0.9), (0.72, 1)),
        ("spearman_rho", (1, -1), (-1, -0.6)),
        ("pieces", (0, 1), (0.8, 1.2)),
    ],
)
def test_no_worst_passes_the_known_end_of_its_metrics_range(metric, window, worsts):
    value, best = np.mean(window), window[0]
    cube = by_hand(np.full((1, 2, 1, 1), value), *window, metric=[metric])
    result = rx.sensitivity.of_scores(cube, n_resamples=50, rng=0)
    expected = sorted((value - worst) / (best - worst) for worst in worsts)
    np.testing.assert_allclose(np.ravel([result.score_low, result.score_high]), expected, atol=1e-3)


def test_a_change_that_cancels_has_no_variance():
    values = np.random.default_rng(0).uniform(1, 2, (1, 50, 1, 2))
    cube = by_hand(np.concatenate([values, values[:, ::-1]], axis=2), 0, 3, phase=["clean", "x"])
    result = sobol(from_cube(cube, statistic="change[jedi]"), n_samples=64, rng=0)
    assert result.variance == 0 and result.total_order.isnull().all()


MEANS = ["mean[{}]", "mean[{},z]", "change[{}]", "change[{},x]", "change[{},z]", "worst[{}]"]


@pytest.mark.parametrize("metric", ["a", "b", "jedi"])
def test_gradients_of_means_equal_central_differences(metric):
    cube, step = means_cube(), 1e-6
    names = [form.format(metric) for form in MEANS]
    results = [local(from_cube(cube, statistic=name)) for name in names]
    np.testing.assert_allclose([each.value for each in results], estimates(cube, names))
    for parameter in (
        "best[a]",
        "worst[b]",
        "weight[a]",
        "scale[clean,a]",
        "scale[x,b]",
        "scale[z,a]",
    ):
        up, down = (estimates(moved(cube, parameter, h), names) for h in (step, -step))
        found = [each.gradient.sel(parameter=parameter) for each in results]
        np.testing.assert_allclose(found, (up - down) / (2 * step), atol=1e-8, err_msg=parameter)


@pytest.mark.parametrize("statistic", ["j_min", "phi", "worst[b]", "change[a]", "change[jedi]"])
def test_scenarios_of_scales_equal_scoring_the_scaled_cube(statistic):
    cube = means_cube(unpaired=False)
    inputs = dict.fromkeys(["scale[x,a]", "scale[x,b]"], stats.uniform(0.5, 1))
    model = from_cube(cube, statistic=statistic, inputs=inputs)
    found = conditional_expectation(model, {"scale[x,a]": [0.7, 1], "scale[x,b]": [1, 1.5]})
    scaled = [moved(cube, "scale[x,a]", -0.3), moved(cube, "scale[x,b]", 0.5)]
    np.testing.assert_allclose(found, [estimates(each, [statistic])[0] for each in scaled])
    slopes = local(model, n_samples=16, rng=0).gradient.sel(parameter="scale[clean,b]")
    up, down = (
        expectation(model.with_parameters({"scale[clean,b]": 1 + h}), n_samples=16, rng=0)
        for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(slopes, (up - down) / 2e-6, atol=1e-8)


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


@pytest.mark.parametrize(
    ("original", "change"),
    [
        (declared.WORST, {"value": lambda terms, state: state.max(axis=1)}),
        (declared.MEAN, {"terms": lambda data, metric: declared.phase_means(data, "rmse")}),
        (declared.PHI, {"terms": declared.PHI_RANK.terms}),
        (declared.PHI, {"value": lambda terms, state: 1 - declared.PHI.value(terms, state)}),
    ],
)
def test_a_new_statistic_inherits_no_gradient_that_is_not_its_own(original, change):
    assert replace(original, kind="same", title="same").gradient is original.gradient is not None
    assert replace(original, kind="new", **change).gradient is None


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
        ({"statistic": "jmin"}, "'jmin'.*'j_min'"),
        ({"statistic": "phi_rank"}, "'phi_rank'.*gradient"),
        ({"statistic": "win_rate[rmse]"}, "win_rate.*gradient"),
        ({"statistic": "jedi_typo"}, "'jedi_typo'"),
        ({"statistic": ["phi"]}, r"statistic.*\['phi'\]"),
        ({"inputs": {"worst[rsme]": stats.uniform()}}, r"'worst\[rsme\]'.*'worst\[rmse\]'"),
        ({"inputs": {"worst[rmse]": 3}}, r"'worst\[rmse\]'.*scipy"),
        ({"inputs": {"worst[rmse]": stats.norm(1, 1)}}, "'rmse'.*worst"),
        ({"inputs": {"weight[rmse]": stats.norm(1, 1)}}, "'rmse'.*weight"),
        ({"inputs": {"weight[rmse]": stats.dirichlet([1, 1])}}, r"'weight\[rmse\]'.*\(2,\)"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(rx.RpxError, match=message):
        expectation(from_cube(small_cube(), **options), rng=0)
