"""Plans for a gap between models, against statsmodels. The data are synthetic."""

import numpy as np
import pytest
from statsmodels.stats.power import TTestIndPower, TTestPower

import rpx_xr as rx
from tests.analysis import cubes
from tests.analysis.test_compare import noise, scoring
from tests.analysis.test_seeds import cube_of, scores_by_seed, trained


def paired_t_needs(gaps, difference, alpha=0.05, power=0.8):
    size = difference / gaps.std(ddof=1)
    return np.ceil(TTestPower().solve_power(size, None, alpha / 2, power, "larger"))


@pytest.mark.parametrize("power", [0.8, 0.95])
def test_two_models_need_the_scenes_of_a_paired_t(power):
    scores = noise(2, 50) + np.array([[0], [1]])
    ours = rx.scenes_needed(scoring(scores), difference=0.2, power=power).sel(model="model0")
    assert ours["scenes_needed"] == paired_t_needs(scores[1] - scores[0], 0.2, power=power)
    assert ours["against"] == "model1" and ours["buy"] == "scenes"
    assert ours["seeds_needed"].isnull() and "plan_one_seed" in cubes.notes(ours)


@pytest.mark.parametrize(("reference", "n_pairs"), [(None, 6), ("model3", 3)])
def test_the_level_is_shared_as_compare_shares_it(reference, n_pairs):
    scores = noise(4, 50) + np.arange(4)[:, None]
    ours = rx.scenes_needed(scoring(scores), difference=0.3, reference=reference)
    assert ours["scenes_needed"][0] == paired_t_needs(scores[3] - scores[0], 0.3, 0.05 / n_pairs)
    assert ours["scenes_needed"][3].isnull()


def test_a_checks_plan_is_one_sided():
    old, new = noise(2, 50)
    ours = rx.scenes_needed(scoring([new]), against=scoring([old]), difference=0.2)
    assert ours["scenes_needed"] == paired_t_needs(old - new, 0.2, alpha=0.1)


def test_without_scenes_it_takes_the_seeds_of_a_two_sample_t():
    a = np.array([71.2, 72.9, 70.4, 71.8])
    ours = rx.scenes_needed(scores_by_seed(a=a, b=a + 1), difference=1.0).sel(model="a")
    theirs = TTestIndPower().solve_power(1 / a.std(ddof=1), None, 0.025, 0.8, alternative="larger")
    assert ours["seeds_needed"] == np.ceil(theirs) and ours["buy"] == "seeds"


def test_no_number_of_scenes_makes_up_for_seeds_that_vary_too_much():
    cube = cube_of(trained(2, 3, n=500, p=1, k=1, by_seed=0.5))
    ours = rx.scenes_needed(cube, difference=0.3, reference="model0").sel(model="model1")
    assert np.isinf(ours["scenes_needed"]) and 3 < ours["seeds_needed"] < np.inf
    assert ours["buy"] == "seeds" and "plan_seeds_only" in cubes.notes(ours)


def test_identical_answers_still_need_enough_items_to_disagree_on():
    ours = rx.scenes_needed(scoring(np.ones((2, 20))), difference=0.02)["scenes_needed"].max()
    assert ours == pytest.approx(2.8016**2 / 0.02, rel=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"difference": 0},
        {"difference": "0.1"},
        {"difference": 0.1, "width": 0.1},
        {"difference": 0.1, "reference": "nobody"},
        {"reference": "model0"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(rx.RpxError, match=list(options)[-1]):
        rx.scenes_needed(scoring(noise(2, 9)), **options)
