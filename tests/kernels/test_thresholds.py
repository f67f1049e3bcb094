"""The rules that have a threshold, on either side of the value that docs/methods.md gives."""

import numpy as np
import pytest
from scipy import stats

import rpx_xr as rx
from rpx_xr.kernels.guards import scenes_causing_collinearity
from rpx_xr.kernels.mid_ranks import mid_ranks
from rpx_xr.kernels.ranges import Range, grid_step
from rpx_xr.kernels.sample_size import units_for_power
from tests.analysis import cubes


def range_of(lowest, highest, direction=1):
    return Range.of(np.array([lowest]), np.array([highest]), direction)


@pytest.mark.parametrize(("distance", "diverged"), [(9_900, False), (10_100, True)])
def test_a_scene_diverges_at_10_000_times_the_90th_percentile(distance, diverged):
    # The deviations from the median are 0, 1, 1, …, 50, 50, whose 90th percentile is 45.
    x = np.arange(-50.0, 51)[:, None, None] + np.zeros((2, 1))
    x[-1] = 45 * distance
    last = rx.influence(cubes.cube_of(x), statistics="phi").isel(scene=-1)
    np.testing.assert_allclose(last["distance"], distance)
    assert last["diverged"] == diverged


@pytest.mark.parametrize(("share", "is_named"), [(0.45, False), (0.55, True)])
def test_a_scene_is_blamed_for_collinearity_if_it_holds_half_of_two_metrics(share, is_named):
    values = np.random.default_rng(0).normal(size=(2, 2, 1, 400))  # (P, K, R, N)
    values[0, :, 0, 0] = np.sqrt(800 * share / (1 - share))
    assert scenes_causing_collinearity(values, limit=2)[0, 0] == is_named


@pytest.mark.parametrize(("n_shared", "is_paired"), [(9, False), (10, True)])
def test_a_change_is_paired_if_half_of_the_smaller_phase_is_shared(n_shared, is_paired):
    x = cubes.values(40 - n_shared, 2, 1)
    x[20:, 0] = x[:-20, 1] = np.nan
    paired, unpaired = np.nanmean(np.diff(x, axis=1)), np.diff(np.nanmean(x, axis=0), axis=0)
    ours = rx.bootstrap(cubes.cube_of(x), statistics="change[m0]", baseline="a", n_resamples=50)
    np.testing.assert_allclose(ours["estimate"].item(), paired if is_paired else unpaired.item())


@pytest.mark.parametrize(("n_scenes", "is_exact"), [(10, True), (11, False)])
def test_p_blocked_counts_all_signs_up_to_ten_scenes(n_scenes, is_exact):
    cube = cubes.cube(n_scenes, 2, 2, effect=0.1)
    counted = rx.permutation_test(cube)
    assert counted["exact"]
    assert (rx.phi(cube)["p_blocked"] == counted["p_value"]) == is_exact


@pytest.mark.parametrize(("n_scenes", "is_noted"), [(9, True), (10, False)])
def test_intervals_on_under_ten_units_get_a_note(n_scenes, is_noted):
    ours = rx.bootstrap(cubes.cube(n_scenes), statistics="jedi", n_resamples=50)
    assert ("few_units" in cubes.notes(ours)) == is_noted


@pytest.mark.parametrize(
    ("tiers", "is_refused"), [([0, 0, 1], True), ([0, 0, 0, 0], True), ([0, 0, 1, 1], False)]
)
def test_a_mixed_design_takes_two_tiers_and_four_scenes(tiers, is_refused):
    ours = rx.mixed_design(cubes.cube(len(tiers), 2, 1, tiers=tiers))
    assert ("too_few_tiers" in cubes.notes(ours)) == is_refused


@pytest.mark.parametrize(("spread", "n_metrics"), [(5e-13, 1), (2e-12, 2)])
def test_a_metric_is_constant_within_a_trillionth_of_its_size(spread, n_metrics):
    x = cubes.values(20, 2, 2)
    x[..., 1] = 1 + spread * (x[..., 1] > 0)
    assert rx.phi(cubes.cube_of(x))["n_metrics"] == n_metrics


def test_the_labels_change_at_cohens_values():
    labels = rx.interpret_phi([0.991, 0.99, 0.941, 0.94, 0.861, 0.86])
    assert list(labels) == ["negligible", "small", "small", "medium", "medium", "large"]


def test_a_thousandth_of_a_probabilitys_range_counts_as_its_end():
    values = np.array([[0.0009, 0.0011, 0.9989, 0.9991]])
    assert range_of(0.0, 1.0).is_at_an_end(values).tolist() == [[True, False, False, True]]


@pytest.mark.parametrize(
    ("lowest", "highest", "direction", "is_probability"),
    [
        (1e-4, 0.985, -1, False),
        (1e-4, 0.995, -1, True),
        (1e-4, 0.09, 1, False),
        (1e-4, 0.11, 1, True),
    ],
)
def test_the_signs_of_a_probability(lowest, highest, direction, is_probability):
    at_an_end = range_of(lowest, highest, direction).is_at_an_end(np.array([[lowest]]))
    assert at_an_end.item() == is_probability


def test_only_the_usual_tops_make_a_rating_scale():
    tops = [top for top in range(2, 200) if range_of(0.0, float(top), direction=-1).high == top]
    assert tops == [5, 10, 100]


@pytest.mark.parametrize(("n_trials", "step"), [(1, 1), (7, 1 / 7), (10, 0.1), (11, 0)])
def test_means_of_up_to_ten_trials_are_on_a_grid(n_trials, step):
    assert grid_step(np.arange(n_trials + 1)[None, None] / n_trials) == step


def test_no_number_of_units_will_do_beyond_17_million():
    # One variable has the power 0.8 at a noncentrality of 7.85.
    effects = 7.85 / np.array([16e6, 18e6])
    needed = units_for_power(effects, np.ones(2), target=0.8, alpha=0.05)
    np.testing.assert_allclose(needed, [16e6, np.inf], rtol=1e-3)


def test_planning_defaults_to_the_conventional_power_and_level():
    cube = cubes.cube(60, 2, 1, effect=0.2)
    assert rx.scenes_needed(cube).identical(rx.scenes_needed(cube, power=0.8, alpha=0.05))


@pytest.mark.parametrize("decimals", [0, 12])
def test_mid_ranks_are_scipys(decimals):
    x = cubes.values(7, 3, 9).round(decimals)
    for values in (x, np.where(x > 1, np.nan, x), x.T):
        expected = stats.rankdata(values, axis=-1, nan_policy="omit")
        np.testing.assert_array_equal(mid_ranks(values), expected)
