"""Influence equals really dropping each scene, and finds diverged forecasts."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

NAMES = ["phi", "phi_paired", "phi_pillai", "jedi", "j_min"]


def assert_as_if_dropped(cube, rtol=1e-8):
    kept = cube.notnull().all(["phase", "metric"])
    others = xr.DataArray(~np.eye(cube.sizes["scene"], dtype=bool), dims=("without", "scene"))
    dropped = rx.summarize(cube.where(others))[NAMES].to_dataarray("statistic")
    expected = dropped.rename(without="scene").where(kept)
    ours = rx.influence(cube, statistics=NAMES)
    np.testing.assert_allclose(ours["left_out"], expected.transpose(*ours["left_out"].dims), rtol)
    xr.testing.assert_allclose(ours["influence"], ours["estimate"] - ours["left_out"])


def test_against_a_plain_implementation():
    run = cubes.cube(15)
    names = [*NAMES, "transition_phi[b->c]", "jedi_phase[c]"]
    ours = rx.influence(run, statistics=names, top=4)
    for name in names:
        left_out = [cubes.plain(name, run, np.delete(run.values, n, axis=0)) for n in range(15)]
        change, own = cubes.plain(name, run) - np.array(left_out), ours.sel(statistic=name)
        np.testing.assert_allclose(own["influence"], change, atol=1e-12)
        top = np.argsort(-np.abs(change))[:4]
        assert own["top_scene"].values.tolist() == run["scene"].values[top].tolist()
        np.testing.assert_allclose(own["top_influence"], change[top])
    assert not ours["diverged"].any() and not cubes.notes(ours)


@pytest.mark.parametrize("shape", [(2, 2, 1), (4, 2, 2), (5, 3, 3), (8, 3, 2), (12, 4, 3)])
def test_coarse_scores_where_one_scene_decides_the_guards(shape):
    x = cubes.coarse(*shape, models=100)
    x[::3, 0, 0] = np.nan
    assert_as_if_dropped(cubes.cube_of(x))


def test_phi_rank_keeps_its_ranks_unless_the_scene_alone_makes_a_metric_vary():
    x = np.random.default_rng(0).normal(size=(30, 5, 2, 2))
    ranks = stats.rankdata(x.reshape(30, -1, 2), axis=1).reshape(x.shape)
    expected = [[oracles.phi(np.delete(run, n, axis=0)) for n in range(5)] for run in ranks]
    ours = rx.influence(cubes.cube_of(x), statistics="phi_rank")["left_out"]
    np.testing.assert_allclose(ours.squeeze(), expected)
    x[..., 1] = 0
    x[:, 0, 0, 1] = 1
    ours = rx.influence(cubes.cube_of(x), statistics="phi_rank")["left_out"]
    np.testing.assert_allclose(ours.squeeze()[:, 0], rx.phi(cubes.cube_of(x[:, 1:]))["phi_rank"])


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_real_runs(real_cube, name):
    assert_as_if_dropped(real_cube(name).isel(task=0))


@pytest.mark.parametrize("size", [1e10, 1e150])
def test_a_diverged_scene_that_makes_a_run_collinear_comes_first(size):
    x = cubes.values()
    x[11, 2] = size
    ours = rx.influence(cubes.cube_of(x)).sel(statistic="phi")
    assert ours["estimate"].isnull() and ours["top_scene"][0] == "s011"
    np.testing.assert_allclose(ours["left_out"][11], oracles.phi(np.delete(x, 11, axis=0)))
    assert np.flatnonzero(ours["diverged"]).tolist() == [11]
    assert cubes.notes(ours)["decisive_scene"]["scenes"] == ["s011"]


@pytest.mark.parametrize("name", ["dysts", "gift_eval"])
def test_it_finds_the_diverged_forecasts(real_cube, name):
    cube = real_cube(name)
    kept = cube.notnull().all(["phase", "metric"])
    largest = abs(cube).max(["phase", "metric"]).where(kept)
    ours = rx.influence(cube)
    assert (largest > 1e9).any()
    assert (ours["diverged"] >= (largest > 1e9)).all()
    assert not (ours["diverged"] & (largest < 1e3)).any()
    for model, task in np.argwhere((largest > 1e9).any("scene").values):
        run, worst = ours.isel(model=model, task=task), largest[model, task].idxmax().item()
        assert worst in cubes.notes(run)["diverged"]["scenes"]


def test_more_places_than_kept_scenes():
    cube = cubes.cube(4, 2, 1, models=2)
    cube[0, :2], cube[1] = np.nan, np.nan
    top = rx.influence(cube, statistics="jedi", top=10)["top_scene"].squeeze("statistic")
    assert sorted(top.values[0]) == ["", "", "s002", "s003"] and set(top.values[1]) == {""}


def test_a_run_without_phi_has_its_reason():
    assert "too_few_scenes" in cubes.notes(rx.influence(cubes.cube(3)))
