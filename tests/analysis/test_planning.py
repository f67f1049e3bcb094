"""Scenes needed, against closed forms."""

import itertools

import numpy as np
import pytest
from statsmodels.stats.power import TTestPower

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes


def unbiased_effect(x):
    """From E[d̄ᵀS⁻¹d̄] = (N − 1)/(N − D − 2) · (δ² + D/N)."""
    changes = np.diff(x, axis=1).reshape(len(x), -1)
    (n, d), mean = changes.shape, changes.mean(axis=0)
    distance = mean @ np.linalg.solve(np.atleast_2d(np.cov(changes.T)), mean)
    return distance * (n - d - 2) / (n - 1) - d / n


@pytest.mark.parametrize(("power", "alpha"), [(0.8, 0.05), (0.5, 0.2), (0.99, 1e-4)])
@pytest.mark.parametrize("shape", [(30, 3, 3), (60, 2, 4), (40, 4, 2)])
def test_the_fewest_scenes_that_reach_the_power(shape, power, alpha):
    x, d = cubes.values(*shape), (shape[1] - 1) * shape[2]
    effect = unbiased_effect(x)
    ours = rx.scenes_needed(cubes.cube_of(x), power=power, alpha=alpha)
    np.testing.assert_allclose(ours["effect_size"], effect)
    reached = (
        n for n in itertools.count(d + 1) if oracles.hotelling_power(effect, d, n, alpha) >= power
    )
    assert ours["n_needed"] == next(reached)
    current = oracles.hotelling_power(effect, d, shape[0], alpha)
    np.testing.assert_allclose(ours["current_power"], current)


def test_one_contrast_is_the_paired_t_tests_sample_size():
    x = cubes.values(50, 2, 1, effect=0) + np.array([[0], [0.5]])
    theirs = TTestPower().solve_power(np.sqrt(unbiased_effect(x)), alpha=0.05, power=0.8)
    assert rx.scenes_needed(cubes.cube_of(x))["n_needed"] == np.ceil(theirs)


def test_clusters_are_needed_whole():
    x = cubes.values(80, 2, 2)
    ours = rx.scenes_needed(cubes.cube_of(x, clusters=np.arange(80) // 4))
    on_means = rx.scenes_needed(cubes.cube_of(x.reshape(20, 4, 2, 2).mean(axis=1)))
    assert np.isfinite(ours["n_needed"]) and ours["n_needed"] == 4 * on_means["n_needed"]


def test_runs_without_an_answer_say_why():
    x = cubes.values(models=6)
    x[0] -= x[0].mean(axis=0)
    x[1] = x[1, :, :1]
    x[2, 8:], x[3, 3:] = np.nan, np.nan
    x[4, :, 0] += 1e4 * np.arange(1, 4)
    x[5] = np.nan
    ours = rx.scenes_needed(cubes.cube_of(x))
    np.testing.assert_array_equal(ours["n_needed"], [np.inf, np.inf, np.nan, np.nan, 7, np.nan])
    np.testing.assert_allclose(ours["current_power"][[0, 4]], [0.05, 1])
    assert (ours["notes"][:4] != "").all()


@pytest.mark.parametrize("statistic", ["j_min", "phi"])
def test_half_the_width_takes_four_times_the_scenes(statistic):
    interval = rx.bootstrap(cubes.cube(), statistics=statistic, rng=0)
    width = (interval["ci_high"] - interval["ci_low"]).item()
    ours = rx.scenes_needed(cubes.cube(), width=0.5001 * width, statistic=statistic, rng=0)
    assert (ours["n_needed"], ours["current_width"]) == (120, width)


def test_a_sample_of_the_advised_size_has_the_width():
    population = cubes.cube_of(cubes.values(900, models=8, effect=0))
    advised = rx.scenes_needed(population[:, :100], width=0.03, statistic="jedi", rng=0)
    interval = rx.bootstrap(population[:, : int(advised["n_needed"].mean())], rng=1)
    width = (interval["ci_high"] - interval["ci_low"]).sel(statistic="jedi")
    np.testing.assert_allclose(width.mean(), 0.03, rtol=0.06)


def test_a_width_for_jedi_needs_only_one_phase():
    ours = rx.scenes_needed(cubes.cube().sel(phase=["a"]), width=0.02, statistic="jedi", rng=0)
    assert ours["n_needed"] > 30


def test_an_interval_without_width_gives_no_number():
    ours = rx.scenes_needed(cubes.cube_of(cubes.values() * 0), width=0.1, rng=0)
    assert ours["n_needed"].isnull() and "no_width" in cubes.notes(ours)


def test_the_answer_is_enough_scenes_for_phi_to_be_available():
    assert rx.scenes_needed(cubes.cube(k=4), width=0.5, statistic="phi", rng=0)["n_needed"] > 4
