import json
import pickle

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from SALib.analyze import sobol as salib_analyze
from SALib.sample import sobol as salib_sample
from scipy import stats

import rpx_xr as rx
from rpx_xr.sensitivity import GaussianCopula, Model, sobol
from tests.sensitivity.functions import codes, g_function, ishigami

NORMALS = {"x": stats.norm(), "y": stats.norm()}


@pytest.mark.parametrize("case", [ishigami(), g_function(8)], ids=["ishigami", "g"])
def test_closed_forms(case):
    result = sobol(case.model(), n_samples=2**14, rng=0)
    np.testing.assert_allclose(result.first_order, case.first_order, atol=0.005)
    np.testing.assert_allclose(result.total_order, case.total_order, atol=0.005)
    np.testing.assert_allclose(result.interaction, case.total_order - case.first_order, atol=0.01)
    assert result.unexplained == pytest.approx(1 - case.first_order.sum(), abs=0.01)


@pytest.mark.parametrize(
    "pair",
    [
        stats.multivariate_normal([1, -1], [[1, 1.2], [1.2, 4]]),
        GaussianCopula([stats.norm(1, 1), stats.Normal(mu=-1, sigma=2)], 0.6),
    ],
)
def test_a_correlated_pair_is_one_factor(pair):
    model = Model(lambda a, b, c: a + b + 2 * c, inputs={("a", "b"): pair, "c": stats.Normal()})
    result = sobol(model, rng=0)
    assert list(result.factor) == ["a, b", "c"]
    assert result.variance == pytest.approx(11.4, rel=0.01)
    for index in (result.first_order, result.total_order):
        np.testing.assert_allclose(index, [7.4 / 11.4, 4 / 11.4], atol=0.005)


def test_equals_scipy_on_the_same_evaluations():
    seen = []
    model = ishigami().model(lambda output: seen.append(output) or output)
    with dask.config.set(scheduler="synchronous"):
        result = sobol(model, n_samples=1024, rng=0)
    f_a, f_b, *f_ab = (np.concatenate(seen[row::5])[None] for row in range(5))
    expected = stats.sobol_indices(func={"f_A": f_a, "f_B": f_b, "f_AB": np.array(f_ab)}, n=1024)
    np.testing.assert_allclose(result.first_order, expected.first_order, rtol=1e-10)
    np.testing.assert_allclose(result.total_order, expected.total_order, rtol=1e-10)


def test_agrees_with_salib_in_estimate_and_interval():
    case = ishigami()
    points = salib_sample.sample(case.problem, 4096, calc_second_order=False, seed=1)
    expected = salib_analyze.analyze(
        case.problem, case.on_rows(points), calc_second_order=False, num_resamples=200, seed=1
    )
    result = sobol(case.model(), n_samples=4096, rng=1)
    for ours, theirs in [("first_order", "S1"), ("total_order", "ST")]:
        np.testing.assert_allclose(result[ours], expected[theirs], atol=1e-6)
        half_width = (result[f"{ours}_high"] - result[f"{ours}_low"]) / 2
        np.testing.assert_allclose(half_width, expected[f"{theirs}_conf"], rtol=0.25)


class PlainNormal:
    """Without a quantile function the samples are independent, the bootstrap's hardest case."""

    rvs = staticmethod(stats.norm().rvs)


@pytest.mark.parametrize("normal", [stats.norm(), PlainNormal()], ids=["quantiles", "random"])
def test_intervals_cover(normal):
    model = Model(lambda x, y: x + 2 * y + x * y, inputs={"x": normal, "y": normal})
    truth = {"first_order": [1, 4], "total_order": [2, 5], "interaction": [1, 1]}
    results = [sobol(model, n_samples=1000, n_resamples=200, rng=seed) for seed in range(100)]
    for name, parts in truth.items():
        share = np.array(parts) / 6
        low, high = (np.array([r[f"{name}_{end}"] for r in results]) for end in ("low", "high"))
        assert ((low <= share) & (share <= high)).mean() >= 0.9


@given(st.sampled_from([0, 1e6, -1e6]), st.sampled_from([1, -3, 1e200, 1e-200]))
def test_location_and_units_change_nothing(offset, unit):
    plain = sobol(ishigami().model(), n_samples=256, rng=0)
    moved = sobol(ishigami().model(lambda y: (y + offset) * unit), n_samples=256, rng=0)
    rest = ["variance", "expectation", "notes", "note_codes"]
    xr.testing.assert_allclose(moved.drop_vars(rest), plain.drop_vars(rest), atol=1e-8, rtol=0)
    assert moved.notes == ""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_samples", [2, 3, 32, 33, 1000, 50_001])
def test_evaluations_are_exact_in_number_and_batched(n_samples):
    sizes = []
    model = Model(lambda x, y: sizes.append(len(x)) or x + y, inputs=NORMALS)
    result = sobol(model, n_samples=n_samples, rng=0)
    assert sum(sizes) == 4 * n_samples == json.loads(result.attrs["options"])["n_evaluations"]
    assert max(sizes) <= 2**13


def test_wide_outputs_get_small_batches_and_their_labels():
    time, sizes = np.linspace(0, 1, 3000), []

    def paths(x, y):
        sizes.append(len(x))
        return {"path": x[:, None] * time + y[:, None] * (1 - time), "end": x}

    model = Model(paths, inputs=NORMALS, coords={"time": time})
    result = sobol(model, output="path", n_samples=1024, n_resamples=50, rng=0)
    assert max(sizes) * time.size <= 2**19
    expected = time**2 / (time**2 + (1 - time) ** 2)
    np.testing.assert_allclose(result.first_order.sel(factor="x"), expected, atol=0.02)
    np.testing.assert_array_equal(result.time, time)
    assert sobol(model, output="end", n_samples=64, rng=0).first_order.dims == ("factor",)


def test_every_scheduler_gives_the_same_numbers():
    inputs = {"x": stats.Normal(), ("y", "z"): stats.multivariate_t([0, 0], df=9)}
    model = Model(lambda x, y, z: x * y + z, inputs=inputs)
    expected = sobol(model, n_samples=20_000, rng=0)
    for scheduler in ("synchronous", "processes"):
        with dask.config.set(scheduler=scheduler, num_workers=1):
            xr.testing.assert_identical(sobol(model, n_samples=20_000, rng=0), expected)


def test_the_same_rng_gives_the_same_numbers():
    model = ishigami().model()
    zero, fresh = sobol(model, n_samples=64, rng=0), sobol(model, n_samples=64)
    xr.testing.assert_identical(zero, sobol(model, n_samples=64, rng=0))
    xr.testing.assert_identical(fresh, sobol(model, n_samples=64, rng=fresh.attrs["seed"]))
    assert not zero.equals(fresh)


@pytest.mark.parametrize(
    "constant", [lambda x: 0 * x, lambda x: 0 * x + 0.1, lambda x: np.sin(x) ** 2 + np.cos(x) ** 2]
)
def test_zero_variance_is_nan_with_a_reason(constant):
    model = Model(lambda x, y: np.stack([constant(x), y], axis=1), inputs=NORMALS, dims="part")
    result = sobol(model, n_samples=256, rng=0)
    flat, varying = result.isel(part=0), result.isel(part=1)
    assert flat.variance == 0 and codes(result) == [["zero_variance"], []]
    assert flat[["first_order", "total_order_low", "unexplained"]].isnull().to_dataarray().all()
    np.testing.assert_allclose(varying.total_order, [0, 1], atol=0.02)


def test_an_event_too_rare_for_the_first_batch():
    model = Model(lambda x, y: 1e6 + (x > 3), inputs=NORMALS)
    result = sobol(model, n_samples=2**15, rng=0)
    assert result.variance == pytest.approx(stats.norm.sf(3) * stats.norm.cdf(3), rel=0.05)
    np.testing.assert_allclose(result.total_order, [1, 0], atol=0.05)


def test_a_function_that_works_in_place_spoils_nothing():
    def in_place(x, y):
        x *= 2
        x += y
        return x

    result = sobol(Model(in_place, inputs=NORMALS), rng=0)
    np.testing.assert_allclose(result.first_order, [0.8, 0.2], atol=0.005)


def test_results_go_into_archives(tmp_path):
    result = sobol(ishigami().model(), n_samples=64, rng=0)
    rx.save(result, tmp_path / "sobol.nc")
    xr.testing.assert_identical(rx.load(tmp_path / "sobol.nc"), result)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(result)), result)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, y: np.where(x > 3, np.nan, y), {}, "NaN.*x=3"),
        (lambda x, y: x + np.inf, {}, "infinite"),
        (lambda x, y: x.sum(), {}, r"shape \(\)"),
        (lambda x, y: x[1:], {}, "shape"),
        (lambda x, y: (x, y), {}, "dict"),
        (lambda x, y: x + y[:, None], {}, "broadcast"),
        (lambda x, y: np.zeros((len(x), 1 + (len(x) > 32))), {}, r"\(2,\).*\(1,\)"),
        (lambda x, y: None, {}, "None"),
        (lambda x, y: x * 1j, {}, "'value'"),
        (lambda x, y: {"cost": x, "time": y}, {}, "'cost', 'time'"),
        (lambda x, y: {"cost": x}, {"output": "cots"}, "'cots'.*'cost'"),
        (lambda x, y: x, {"n_samples": 1}, "n_samples"),
        (lambda x, y: x, {"n_samples": 10**12}, "n_samples"),
        (lambda x, y: x, {"confidence_level": 95}, "confidence_level"),
    ],
)
def test_bad_input(function, options, message):
    with pytest.raises(rx.RpxError, match=message):
        sobol(Model(function, inputs=NORMALS), rng=0, **options)
