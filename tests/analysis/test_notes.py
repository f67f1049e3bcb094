"""Intervals that are less sure, or less telling, than they look say so."""

import pytest

import rpx_xr as rx
from tests.analysis import cubes


def cube_of(**options):
    return rx.from_records(rx.simulate(n_models=2, phi=0.9, rng=0, **options))


def notes(analysis, cube, **options):
    return cubes.codes(analysis(cube, n_resamples=200, rng=0, **options))


@pytest.mark.parametrize("analysis", [rx.bootstrap, rx.compare])
def test_few_clusters(analysis):
    assert all("few_units" in n for n in notes(analysis, cube_of(n_clusters=2)))
    assert notes(analysis, cube_of(n_clusters=10)) == [set(), set()]


@pytest.mark.parametrize("analysis", [rx.bootstrap, rx.compare])
def test_tiers_that_ignore_clusters(analysis):
    clustered = cube_of(tiers=True, n_clusters=20)
    assert all("tiers_ignore_clusters" in n for n in notes(analysis, clustered, by="tier"))
    assert notes(analysis, cube_of(tiers=True), by="tier") == [set(), set()]


def test_repeated_scenes_are_named_and_the_advice_undoes_them():
    cube = cube_of(n_scenes=12)
    doubled = cube.isel(scene=[*range(12)] * 2)
    with pytest.warns(UserWarning, match="'scene-001'"):
        assert (rx.summarize(doubled)["n_eff"] == 24).all()
    once = doubled.drop_duplicates("scene")
    assert rx.summarize(once)["p_value"].equals(rx.summarize(cube)["p_value"])


@pytest.mark.parametrize("analysis", [rx.means, rx.bootstrap, rx.compare])
def test_tiers_split_no_cluster_of_one_scene(analysis):
    clustered = cube_of(tiers=True, n_clusters=100)
    assert cubes.codes(analysis(clustered, by="tier")) == [set(), set()]
