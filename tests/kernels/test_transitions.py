"""Transitions come from the phases' products, so they must not lose what cancels there."""

import numpy as np
import pytest

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes


@pytest.mark.parametrize("scene_spread", [1, 1e2, 1e4, 1e8])
def test_small_changes_between_scenes_that_differ_a_lot(scene_spread):
    changes = cubes.values(30, 4, 2)
    x = changes + scene_spread * cubes.values(30, 1, 2, seed=1)
    ours = rx.transitions(cubes.cube_of(x), condition_limit=np.inf)["transition_phi"]
    for label in ours["transition"].values:
        first, second = ("abcd".index(phase) for phase in label.split("->"))
        expected = oracles.exact(x[:, [first, second]])["phi_paired"]
        np.testing.assert_allclose(ours.sel(transition=label), expected, 1e-9)


def test_with_very_many_phases_the_default_is_neighbours():
    cube = cubes.cube(12, 201, 1)
    assert rx.transitions(cube[:, :200]).sizes["transition"] == 19_900
    ours = rx.transitions(cube)
    assert ours.sizes["transition"] == 200 and "neighbours_only" in cubes.notes(ours)
    assert rx.transitions(cube, pairs="p0->p200")["transition_p"].notnull()


def test_a_task_whose_phases_are_in_another_order_counts_each_pair_once():
    one = cubes.cube()
    ours = rx.transitions(rx.Tasks.of({"x": one, "y": one.isel(phase=[2, 1, 0])}))
    holm = [np.sort(ours["transition_p_holm"].sel(task=task).dropna("transition")) for task in "xy"]
    np.testing.assert_allclose(*holm)
