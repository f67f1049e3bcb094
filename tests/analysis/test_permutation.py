"""The permutation test against scipy's."""

import math

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes


def paired_lambda(x):
    """For (..., scenes, phases, metrics)."""
    within = x - x.mean(axis=-2, keepdims=True)
    residuals = within - within.mean(axis=-3, keepdims=True)
    error, total = (np.einsum("...npi,...npj->...ij", y, y) for y in (residuals, within))
    return np.linalg.det(error) / np.linalg.det(total)


def scipys(x, n_resamples=np.inf):
    n, p, k = x.shape
    cells = x.reshape(-1, k)
    return stats.permutation_test(
        tuple(np.arange(n * p).reshape(n, p).T),
        # Rounded, so that shuffles which only rename the phases tie exactly.
        lambda *phases, axis: paired_lambda(cells[np.stack(phases, -1).astype(int)]).round(11),
        permutation_type="samples",
        alternative="less",
        n_resamples=n_resamples,
        rng=0,
    )


@pytest.mark.parametrize("shape", [(2, 2, 1), (9, 2, 3), (4, 3, 1), (5, 3, 4), (3, 4, 2)])
def test_an_exact_case_equals_scipys(shape):
    x = cubes.values(*shape)
    ours, theirs = rx.permutation_test(cubes.cube_of(x), condition_limit=1e9), scipys(x)
    assert ours["exact"] and ours["n_permutations"] == math.factorial(shape[1]) ** (shape[0] - 1)
    np.testing.assert_allclose(ours["p_value"], theirs.pvalue, 1e-12)
    np.testing.assert_allclose(ours["wilks_lambda_paired"], theirs.statistic, 1e-8)


@pytest.mark.parametrize("shape", [(7, 2, 2), (4, 3, 2)])
def test_ties_count_as_hits(shape):
    x = cubes.coarse(*shape, models=40)
    ours = rx.permutation_test(cubes.cube_of(x))["p_value"].values
    changing = [run[..., np.ptp(run, axis=1).any(axis=0)] for run in x[~np.isnan(ours)]]
    assert len(changing) > 10
    expected = [scipys(run).pvalue if run.size else 1 for run in changing]
    np.testing.assert_allclose(ours[~np.isnan(ours)], expected)


@pytest.mark.parametrize("shape", [(20, 2, 2), (12, 3, 3), (10, 5, 2)])
def test_a_sampled_case_is_within_monte_carlo_error_of_scipys(shape):
    x = cubes.values(*shape, effect=0.15)
    ours, theirs = rx.permutation_test(cubes.cube_of(x), rng=1), scipys(x, 4999).pvalue
    assert not ours["exact"] and 0.02 < theirs < 0.98
    error = np.sqrt(theirs * (1 - theirs) * (1 / 9999 + 1 / 4999))
    np.testing.assert_allclose(ours["p_value"], theirs, atol=3.5 * error)


def test_p_is_never_zero():
    assert rx.permutation_test(cubes.cube(effect=5), n_resamples=99, rng=0)["p_value"] == 0.01


def test_each_run_is_exact_or_sampled_by_its_own_kept_scenes():
    cube = cubes.cube(12, 3, 2, models=3)
    cube[0, 4:, 0], cube[1, :7] = np.nan, np.nan
    ours = rx.permutation_test(cube, rng=0)
    assert ours["exact"].values.tolist() == [True, True, False]
    expected = [scipys(oracles.complete(x)).pvalue for x in cube.values[:2]]
    np.testing.assert_allclose(ours["p_value"][:2], expected)
    cubes.assert_same(rx.permutation_test(cube[2], rng=0), ours.isel(model=2))


def test_clusters_are_shuffled_whole():
    clusters = np.resize([0, 1, 2, 3, 4, 0, 0], 30)
    cube = cubes.cube(30, 3, 2, clusters=clusters)
    means = np.array([cube.values[clusters == each].mean(axis=0) for each in range(5)])
    np.testing.assert_allclose(rx.permutation_test(cube)["p_value"], scipys(means).pvalue)
    assert rx.permutation_test(cube, by="scene", rng=0)["n_units"] == 30


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_units(scale):
    cube = cubes.cube(effect=0.1)
    xr.testing.assert_allclose(*(rx.permutation_test(c, rng=0) for c in (cube, cube * scale)))
