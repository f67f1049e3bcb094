"""The sign-flip tests of the phase effect, against scipy's and against arbitrary precision."""

import mpmath
import numpy as np
import pytest
import xarray as xr
from scipy import linalg, stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes


def cube_of(x):
    dims = ("model", *cubes.CORE)[-x.ndim :]
    return xr.DataArray(x, dict(zip(dims, map(range, x.shape), strict=True)), dims)


def products(x):
    """ZZᵀ of (scenes, phases, metrics) values."""
    within = x - x.mean(axis=1, keepdims=True)
    inverse = linalg.pinvh(np.einsum("npi,npj->ij", within, within), atol=1e-20, rtol=1e-11)
    return np.einsum("npi,ij,mpj->nm", within, inverse, within)


def scipys(x, n_resamples=np.inf):
    gram = products(x)
    return stats.permutation_test(
        (np.ones(len(x)),),
        lambda signs, axis: np.einsum("...n,nm,...m->...", signs, gram, signs).round(9),
        permutation_type="samples",
        alternative="greater",
        n_resamples=n_resamples,
        rng=0,
    ).pvalue


def pearson_curve(gram):
    gram = gram - np.diag(np.diag(gram))
    spread = (2 * np.trace(gram @ gram)) ** 0.5
    skewness = 8 * np.trace(gram @ gram @ gram) / spread**3
    return stats.pearson3.sf(float(gram.sum() / spread), float(skewness))


@pytest.mark.parametrize("shape", [(2, 2, 1), (9, 2, 3), (4, 3, 1), (5, 3, 4), (10, 7, 2)])
def test_few_scenes_give_scipys_exact_p(shape):
    x = cubes.values(*shape, effect=0.2)
    ours = rx.permutation_test(cubes.cube_of(x), condition_limit=1e9)
    summary = rx.phi(cubes.cube_of(x), condition_limit=1e9)
    assert ours["exact"] and ours["n_permutations"] == 2 ** (len(x) - 1)
    np.testing.assert_allclose([ours["p_value"], summary["p_blocked"]], scipys(x), 1e-12)
    rank = min(shape[2], shape[1] - 1)
    np.testing.assert_allclose(ours["wilks_lambda_paired"], summary["phi_paired"] ** rank)


@pytest.mark.parametrize("shape", [(7, 2, 2), (9, 3, 2)])
def test_ties_count_as_hits(shape):
    x = cubes.coarse(*shape, models=40)
    ours = rx.permutation_test(cubes.cube_of(x))["p_value"].values
    tested = ~np.isnan(ours)
    assert tested.sum() > 10
    np.testing.assert_allclose(ours[tested], [scipys(run) for run in x[tested]])
    np.testing.assert_allclose(rx.phi(cubes.cube_of(x))["p_blocked"], ours)


@pytest.mark.parametrize("shape", [(20, 2, 2), (16, 3, 3), (40, 5, 2)])
def test_a_sampled_case_is_within_monte_carlo_error_of_scipys(shape):
    x = cubes.values(*shape, effect=0.12)
    ours, theirs = rx.permutation_test(cubes.cube_of(x), rng=1), scipys(x, 4999)
    assert not ours["exact"] and 0.02 < theirs < 0.98
    error = np.sqrt(theirs * (1 - theirs) * (1 / 9999 + 1 / 4999))
    np.testing.assert_allclose(ours["p_value"], theirs, atol=3.5 * error)


@pytest.mark.parametrize("shape", [(12, 2, 1), (40, 3, 4), (14, 7, 2), (13, 76, 3), (200, 11, 1)])
def test_p_blocked_is_the_pearson_curve_of_the_signs_moments(shape):
    x = cubes.values(*shape, effect=0.1, models=5)
    expected = [pearson_curve(products(run)) for run in x]
    np.testing.assert_allclose(rx.phi(cube_of(x))["p_blocked"], expected, 1e-8)


@pytest.mark.parametrize("shape", [(14, 2, 1), (12, 3, 4), (12, 30, 1)])
def test_the_curve_follows_the_upper_tail_of_all_signs(shape):
    cube = cube_of(cubes.values(*shape, effect=0.25, models=60))
    curve, counted = rx.phi(cube)["p_blocked"], rx.permutation_test(cube)
    assert counted["exact"].all()
    gaps = abs(curve - counted["p_value"])
    assert gaps[counted["p_value"] < 0.5].max() < 0.08
    assert gaps[counted["p_value"] < 0.1].max() < 0.02


def test_p_is_never_below_what_the_signs_can_give():
    cube = cubes.cube(12, 8, 1, effect=50)
    assert rx.phi(cube)["p_blocked"] >= rx.permutation_test(cube)["p_value"] == 2.0**-11
    assert rx.permutation_test(cube, n_resamples=99, rng=0)["p_value"] == 0.01


@pytest.mark.parametrize("n_changed", [0, 1, 4, 9])
def test_sparse_changes_give_the_sign_test(n_changed):
    x = np.repeat(np.arange(60.0)[:, None, None] % 2, 2, axis=1)
    x[: 2 * n_changed : 2, 1] = 1
    expected = stats.binomtest(0, n_changed).pvalue if n_changed else 1
    np.testing.assert_allclose(rx.phi(cube_of(x))["p_blocked"], expected)


def test_metrics_whose_changes_are_nearly_collinear_cost_no_digits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10, 9, 3, 3))
    mixed = x @ [[1, 1, 0], [0, 1e-4, 1], [0, 0, 1e-4]] + rng.normal(size=(10, 9, 1, 3))
    np.testing.assert_allclose(rx.phi(cube_of(mixed))["p_blocked"], [scipys(run) for run in x])


def test_a_metric_whose_changes_repeat_anothers_adds_nothing():
    x = cubes.values(20, 3, 2, effect=0.15)
    twin = 3 * x[..., :1] + 3 * cubes.values(20, 1, 1, seed=1)
    cube, without = cubes.cube_of(np.concatenate([twin, x], axis=-1)), cubes.cube_of(x)
    assert rx.phi(cube)["phi_paired"].isnull()
    np.testing.assert_allclose(rx.phi(cube)["p_blocked"], rx.phi(without)["p_blocked"], 1e-8)
    ours, expected = (rx.permutation_test(each, rng=0)["p_value"] for each in (cube, without))
    assert ours == expected


@pytest.mark.parametrize("size", [1e6, -1e50, 1e180])
@pytest.mark.parametrize("n_metrics", [1, 2])
def test_a_diverged_scene_costs_no_digits(size, n_metrics):
    x = cubes.values(14, 3, n_metrics, effect=0.1)
    x[3, 1, 0] = size
    with mpmath.workdps(800):
        within = np.vectorize(mpmath.mpf, otypes=[object])(x)
        within -= within.sum(axis=1, keepdims=True) / 3
        cells = within.reshape(-1, n_metrics)
        inverse = np.array((mpmath.matrix((cells.T @ cells).tolist()) ** -1).tolist())
        expected = pearson_curve((within @ inverse).reshape(14, -1) @ within.reshape(14, -1).T)
    cube = cubes.cube_of(x)
    np.testing.assert_allclose(rx.phi(cube)["p_blocked"], expected, 1e-8)
    np.testing.assert_allclose(rx.permutation_test(cube)["p_value"], expected, atol=0.05)


@pytest.mark.parametrize("shape", [(8, 2, 1), (21, 3, 4), (12, 16, 2)])
def test_a_noisier_phase_is_no_effect(shape):
    x = np.random.default_rng(0).normal(size=(2000, *shape))
    x[:, :, 0] *= 5
    assert 0.03 <= (rx.phi(cube_of(x))["p_blocked"] <= 0.05).mean() <= 0.07


def test_each_run_is_exact_or_sampled_by_its_own_kept_scenes():
    cube = cubes.cube(16, 3, 2, models=3)
    cube[0, 4:, 0], cube[1, :7] = np.nan, np.nan
    ours = rx.permutation_test(cube, rng=0)
    assert ours["exact"].values.tolist() == [True, True, False]
    assert ours["n_permutations"].values.tolist() == [8, 256, 9999]
    expected = [scipys(oracles.complete(x)) for x in cube.values[:2]]
    np.testing.assert_allclose(ours["p_value"][:2], expected)
    cubes.assert_same(rx.permutation_test(cube[2], rng=0), ours.isel(model=2))


def test_clusters_are_flipped_whole():
    clusters = np.resize([0, 1, 2, 3, 4, 0, 0], 30)
    cube = cubes.cube(30, 3, 2, clusters=clusters)
    means = np.array([cube.values[clusters == each].mean(axis=0) for each in range(5)])
    np.testing.assert_allclose(rx.permutation_test(cube)["p_value"], scipys(means))
    assert rx.permutation_test(cube, by="scene", rng=0)["n_units"] == 30


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_units(scale):
    cube = cubes.cube(effect=0.1)
    xr.testing.assert_allclose(*(rx.permutation_test(c, rng=0) for c in (cube, cube * scale)))
    xr.testing.assert_allclose(*(rx.phi(c)["p_blocked"] for c in (cube, cube * scale)))


@pytest.mark.parametrize(
    ("cube", "code"),
    [(cubes.cube(clusters=[0] * 30), "one_cluster"), (cubes.cube(30, 1), "too_few_phases")],
)
def test_no_test_has_its_reason(cube, code):
    ours = rx.permutation_test(cube, rng=0)
    assert ours["p_value"].isnull() and ours["n_permutations"] == 0
    assert ours["note_codes"].item().split()[0] == code
