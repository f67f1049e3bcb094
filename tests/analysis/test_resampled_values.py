"""A resampled value equals the statistic computed plainly on the resampled scenes."""

import numpy as np
import pytest

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

DRAWS = {"n_resamples": 50, "rng": 7}


def every_statistic(run):
    first, *_, last = run["phase"].values
    named = [f"transition_phi[{first}->{last}]", f"jedi_phase[{last}]"]
    return ["phi", "phi_paired", "phi_pillai", "jedi", "j_min", *named]


def assert_recomputed(run, *, found=None, by=None, rtol=1e-9, **jedi_options):
    names = every_statistic(run)
    if found is None:
        found = rx.bootstrap_distribution(
            run, statistics=names, by=by, floor=jedi_options.get("floor"), **DRAWS
        )
    found = found.compute()
    drawn = [oracles.resample(run.values, each) for each in cubes.drawn_counts(run, by=by, **DRAWS)]
    for name in names:
        expected = [cubes.plain(name, run, x, **jedi_options) for x in drawn]
        np.testing.assert_allclose(found.sel(statistic=name), expected, rtol, 1e-14, err_msg=name)


@pytest.mark.parametrize(
    "shape", [(12, 2, 1), (12, 4, 1), (25, 2, 4), (30, 3, 3), (33, 4, 2), (40, 5, 6), (2101, 3, 4)]
)
def test_by_scene(shape):
    assert_recomputed(cubes.cube(*shape))


@pytest.mark.parametrize("by", [None, "scene", "tier", "cluster"])
def test_with_dropped_scenes_and_uneven_tiers_and_clusters(by):
    rng = np.random.default_rng(1)
    x = cubes.values(60, models=3)
    x[0, [3, 17, 40], [0, 2, 1], [1, 1, 0]] = np.nan
    x[1, 20:28] = np.nan
    cube = cubes.cube_of(x, tiers=rng.integers(3, size=60), clusters=rng.integers(14, size=60))
    found = rx.bootstrap_distribution(cube, statistics=every_statistic(cube), by=by, **DRAWS)
    for model, own in zip(cube, found.compute(), strict=True):
        assert_recomputed(model, found=own, by=by)


def test_with_weights_and_a_floor():
    weight = [3.0, 0.0, 0.5]
    run = cubes.cube_of(2 * cubes.values(), weight=("metric", weight))
    assert_recomputed(run, weight=weight, floor=0.1)


@pytest.mark.parametrize("name", ["gift_eval", "sbibm", "dysts"])
def test_real_runs(real_cube, name):
    cube = real_cube(name)
    for model in (0, 2):
        assert_recomputed(cubes.in_task_order(cube.isel(model=model, task=0)), rtol=1e-8)


def assert_exact(run):
    found = rx.bootstrap_distribution(run, statistics=["phi", "phi_paired"], **DRAWS).compute()
    drawn = [oracles.resample(run.values, each) for each in cubes.drawn_counts(run, **DRAWS)]
    extreme = np.nanmax(np.abs(oracles.complete(run.values)))
    assert 5 < sum(np.abs(x).max() == extreme for x in drawn) < 45
    exact = [oracles.exact(x, digits=60) for x in drawn]
    for name in ("phi", "phi_paired"):
        expected = [each[name] for each in exact]
        np.testing.assert_allclose(found.sel(statistic=name), expected, 1e-8, err_msg=name)


def test_a_real_run_with_one_diverged_value(real_cube):
    assert_exact(cubes.in_task_order(real_cube("gift_eval").sel(model="auto_ets").isel(task=0)))


@pytest.mark.parametrize("size", [1e8, -1e24])
def test_a_synthetic_run_with_one_diverged_value(size):
    x = cubes.values(15, 3, 2)
    x[0, 0, 0] = size
    assert_exact(cubes.cube_of(x))
