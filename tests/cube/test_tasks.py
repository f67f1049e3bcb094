"""The per-task form gives what the dense cube gives, at the cost of its own cells."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from tests.analysis import cubes

DRAWS = {"n_resamples": 50, "rng": 0}
ANALYSES = {
    "summarize": rx.summarize,
    "means": partial(rx.means, baseline="a"),
    "bootstrap": partial(rx.bootstrap, statistics=["phi", "j_min", "win_rate[m0]"], **DRAWS),
    "distribution": lambda cube: rx.bootstrap_distribution(cube, **DRAWS).compute().to_dataset(),
    "compare": partial(rx.compare, **DRAWS),
    "permutation_test": partial(rx.permutation_test, **DRAWS),
    "influence": rx.influence,
    "scenes_needed": rx.scenes_needed,
}


@pytest.fixture(scope="module")
def tasks():
    """They differ in models, scenes, phases, metrics and tiers."""
    whole = cubes.cube(50, 3, 3, models=4, tiers=np.arange(50) // 10)
    whole[1, 22, 0, 0] = np.nan
    return rx.Tasks.of({"x/1": whole[:3, :20], "y": whole[:0:-1, 20:, :2, :2]})


@pytest.mark.parametrize("analysis", ANALYSES.values(), ids=ANALYSES)
def test_every_analysis_accepts_it(tasks, analysis):
    ours, dense = analysis(tasks), analysis(tasks.to_cube())
    if "scene" in ours.dims:
        along = [name for name in ours.data_vars if "scene" in ours[name].dims]
        picked = dense[along].sel(
            task=ours["scene_task"].variable, scene=ours["scene"].variable.to_base_variable()
        )
        cubes.assert_same(ours[along], picked)
    cubes.assert_same(
        *(each.drop_dims("scene", errors="ignore") for each in (ours, dense)),
        skip=["notes", "note_codes"] if "other" in ours.dims else [],
    )


def test_a_task_is_its_own_cube(tasks):
    assert list(tasks) == ["x/1", "y"] and tasks.models.tolist() == [f"model{n}" for n in range(4)]
    again = rx.Tasks.of(tasks.to_cube())["y"]
    assert again.shape == (4, 1, 30, 2, 2)
    np.testing.assert_array_equal(again[:0:-1], tasks["y"])


def test_the_tree_holds_it_and_gives_it_back(tasks):
    tree = rx.analyze(tasks, **DRAWS)
    xr.testing.assert_identical(rx.Tasks.of(tree).to_cube(), tasks.to_cube())


def test_standardising_keeps_the_form(tasks):
    np.testing.assert_allclose(rx.standardise(tasks).to_cube(), rx.standardise(tasks.to_cube()))


def test_a_board_too_large_for_one_cube_is_analysed_all_the_same():
    one = cubes.cube(300, 1, 1, models=200)
    tasks = rx.Tasks.of(
        {f"t{n}": one.assign_coords(scene=np.arange(300) + 300 * n) for n in range(60)}
    )
    with pytest.raises(rx.RpxError, match="read_tasks"):
        tasks.to_cube()
    ours = rx.jedi(tasks)
    assert ours["jedi"].notnull().all() and ours.nbytes < 60 * one.nbytes


def test_a_task_given_twice_is_refused(tasks):
    with pytest.raises(rx.RpxError, match=r"'y'.*combine"):
        rx.Tasks([tasks["y"], tasks["y"]])
