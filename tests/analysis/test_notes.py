"""Intervals that are less sure, or less telling, than they look say so."""

import pytest

import rpx_xr as rx


def cube_of(**options):
    return rx.from_records(rx.simulate(n_models=2, phi=0.9, rng=0, **options))


def notes(analysis, cube, **options):
    return analysis(cube, n_resamples=200, rng=0, **options)["notes"].values.ravel().tolist()


@pytest.mark.parametrize("analysis", [rx.bootstrap, rx.compare])
def test_few_clusters(analysis):
    assert all("only 2 clusters are rough" in n for n in notes(analysis, cube_of(n_clusters=2)))
    assert notes(analysis, cube_of(n_clusters=10)) == ["", ""]


@pytest.mark.parametrize("analysis", [rx.bootstrap, rx.compare])
def test_tiers_that_ignore_clusters(analysis):
    clustered = cube_of(tiers=True, n_clusters=20)
    assert all("ignores the clusters" in n for n in notes(analysis, clustered, by="tier"))
    assert notes(analysis, cube_of(tiers=True), by="tier") == ["", ""]


def test_the_scene_behind_an_upper_limit_of_1():
    cube = cube_of()
    cube.loc["model-01", "T1", "scene-007", "interaction", "rmse"] = 10
    extreme, plain = notes(rx.bootstrap, cube)
    assert "upper limit of 1" in extreme and "'scene-007'" in extreme
    assert plain == ""


def test_an_upper_limit_of_1_without_an_effect_blames_no_scene():
    cube = rx.from_records(rx.simulate(n_models=20, phi=1, rng=0))
    found = rx.bootstrap(cube, statistics="phi", n_resamples=200, rng=0)
    assert (found["ci_high"] == 1).any()
    assert (found["notes"] == "").all()


def test_repeated_scenes_are_named_and_the_advice_undoes_them():
    cube = cube_of(n_scenes=12)
    doubled = cube.isel(scene=[*range(12)] * 2)
    with pytest.warns(UserWarning, match="scene 'scene-001'.* twice"):
        assert (rx.summarize(doubled)["n_eff"] == 24).all()
    once = doubled.drop_duplicates("scene")
    assert rx.summarize(once)["p_value"].equals(rx.summarize(cube)["p_value"])
