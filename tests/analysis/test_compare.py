"""Comparisons against a plain implementation, and boards that offer little to compare."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-12)
DRAWS = {"n_resamples": 199, "rng": 2}
compare = partial(rx.compare, **DRAWS)


def board(n=30, models=5, **groups):
    """Models of rising quality, some far enough apart to be told apart."""
    x = cubes.values(n, 3, 2, models=models, effect=0.3)
    return cubes.cube_of(0.6 * x + np.linspace(-0.8, 0.8, models)[:, None, None, None], **groups)


def scoring(scores, **groups):
    """A board whose JEDI in every phase is the given (models, scenes) scores."""
    x = np.asarray(scores, float)[..., None, None] * np.ones((2, 1))
    return cubes.cube_of(x, best=("metric", [1.0]), worst=("metric", [0.0]), **groups)


def assert_plain(cube, name, n_units, *, by=None, level=0.95, n_strata=1, reference=None):
    ours = compare(
        cube,
        statistic=name,
        by=by,
        confidence_level=level,
        reference=None if reference is None else f"model{reference}",
    )
    shared = cube.notnull().all(["model", "phase", "metric"])
    x = cube.where(shared).values
    counts = cubes.drawn_counts(cube, by=by, **DRAWS)
    score = partial(
        oracles.statistic, name, phases=list("abc"), best=cube.best.values, worst=cube.worst.values
    )
    estimate = np.array([score(oracles.complete(run)) for run in x])
    drawn = np.array([[score(oracles.resample(run, each)) for each in counts] for run in x])
    plain = partial(oracles.simultaneous, estimate, drawn, n_units, level, n_strata=n_strata)

    difference, margin, p = plain(reference=reference)
    np.fill_diagonal(margin, 0)
    np.fill_diagonal(p, 1)
    others = slice(None) if reference is None else [reference]
    close(ours["difference"], difference[:, others])
    close(ours["ci_low"], np.maximum(difference - margin, -1)[:, others])
    close(ours["ci_high"], np.minimum(difference + margin, 1)[:, others])
    close(ours["p_adjusted"], p[:, others])

    margin = plain()[1]
    close(ours["rank_estimate"], stats.rankdata(-estimate))
    close(ours["rank_low"], 1 + (difference < -margin).sum(axis=1))
    close(ours["rank_high"], len(x) - (difference > margin).sum(axis=1))
    close(ours["p_best"], np.bincount(drawn.argmax(axis=0), minlength=len(x)) / len(counts))
    assert (ours["n_shared"], ours["n_units"]) == (shared.sum(), n_units)
    return ours


@pytest.mark.parametrize("name", ["j_min", "jedi", "phi", "phi_paired"])
def test_all_pairs(name):
    assert_plain(board(), name, 30)


@pytest.mark.parametrize("reference", [0, 3])
def test_against_a_reference(reference):
    ours = assert_plain(board(), "j_min", 30, reference=reference, level=0.8)
    assert ours["other"].values.tolist() == [f"model{reference}"]


@pytest.mark.parametrize(
    ("by", "n_units", "n_strata"), [("scene", 37, 1), ("tier", 37, 3), (None, 11, 1)]
)
def test_on_shared_scenes_with_tiers_and_clusters(by, n_units, n_strata):
    cube = board(40, tiers=np.arange(40) % 3, clusters=[*np.arange(39) % 11, 99])
    cube[0, 39, 1], cube[1, 4], cube[3, 7, 0, 0] = np.nan, np.nan, np.nan
    assert_plain(cube, "jedi", n_units, by=by, n_strata=n_strata)


def test_two_models_agree_with_the_paired_t_test():
    scores = np.random.default_rng(0).normal([[0.53], [0.5]], 0.05, size=(2, 25))
    ours = rx.compare(scoring(scores), n_resamples=40_000, rng=0).isel(model=0, other=1)
    theirs = stats.ttest_rel(*scores)
    interval = theirs.confidence_interval()
    close([ours["ci_low"], ours["ci_high"]], interval, atol=0.02 * np.ptp(interval))
    close(ours["p_adjusted"], theirs.pvalue, rtol=0.15)


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
@pytest.mark.parametrize("statistic", ["j_min", "phi"])
def test_a_real_board_agrees_with_itself(real_cube, name, statistic):
    ours = compare(real_cube(name), statistic=statistic)
    apart = (ours["ci_low"] > 0) | (ours["ci_high"] < 0)
    assert (apart == (ours["p_adjusted"] <= 0.05)).all()
    ordered = (ours.rank_low <= ours.rank_estimate) & (ours.rank_estimate <= ours.rank_high)
    assert (ordered == ours["compared"]).all()
    close(ours["p_best"].sum("model"), 1)
    close(ours["ci_low"], -ours["ci_high"].values.swapaxes(0, -1))
    assert (ours["notes"].values[~ours["compared"].values] != "").all()


def test_the_order_of_models_changes_nothing():
    cubes.assert_same(compare(board()), compare(board()[[3, 0, 4, 2, 1]]))


@pytest.mark.parametrize(
    ("gaps", "words"),
    [(np.s_[:4], "26 scenes"), (np.s_[:], "no records"), (np.s_[:, 1], "phase 'b'")],
)
def test_a_partial_entry_is_left_out_and_shrinks_nobodys_data(gaps, words):
    cube = board()
    cube[2][gaps] = np.nan
    ours = compare(cube)
    cubes.assert_same(compare(cube[[0, 1, 3, 4]]), ours)
    left_out = ours.isel(model=2)
    assert not left_out["compared"] and words in cubes.notes(left_out)
    for name in ("rank_estimate", "rank_low", "rank_high", "p_best", "difference", "p_adjusted"):
        assert left_out[name].isnull().all()


def test_min_coverage_is_inclusive_and_an_option():
    cube = board()
    cube[2, :3] = np.nan
    assert compare(cube)["n_shared"] == 27
    assert compare(cube, min_coverage=1)["n_shared"] == 30


def test_a_model_without_the_statistic_is_left_out_with_its_reason():
    cube = board()
    cube[1, ..., 1] = cube[1, ..., 0]
    cube[1, :2] = np.nan
    ours = compare(cube, statistic="phi")
    cubes.assert_same(compare(cube[[0, 2, 3, 4]], statistic="phi"), ours)
    assert "collinear" in ours["notes"].values[1]


def test_a_reference_that_is_left_out_gives_ranks_and_no_differences():
    cube = board()
    cube[0] = np.nan
    ours = compare(cube, reference="model0")
    assert ours["difference"].isnull().all() and ours["rank_low"][1:].notnull().all()
    assert "reference" in ours["notes"].values[1]


def test_an_unknown_reference_is_refused_with_the_nearest_name():
    with pytest.raises(rx.RpxError, match=r"reference.*'Model3'.*Did you mean 'model3'"):
        compare(board(), reference="Model3")


@pytest.mark.parametrize("which", [0, [0]])
def test_one_model(which):
    ours = compare(board()[which])
    close([ours[name] for name in ("rank_estimate", "rank_low", "rank_high", "p_best")], 1)
    assert "only model" in cubes.notes(ours)


def test_no_shared_scenes():
    cube = board(models=2)
    cube[0, :15], cube[1, 15:] = np.nan, np.nan
    ours = compare(cube)
    assert ours["n_shared"] == 0 and not ours["compared"].any()
    assert ours["rank_estimate"].isnull().all() and ours["p_adjusted"].isnull().all()
    assert all("in common" in note for note in ours["notes"].values)


def test_one_entry_on_other_scenes_does_not_erase_the_board():
    cube = board(60)
    cube[:4, 30:], cube[4, :30] = np.nan, np.nan
    ours = compare(cube)
    assert ours["compared"].values.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("statistic", ["j_min", "phi"])
def test_identical_models_cannot_be_told_apart(statistic):
    cube = board(models=3)
    cube[1] = cube[2]
    ours = compare(cube, statistic=statistic)
    assert ours["difference"][1, 2] == 0 and ours["p_adjusted"][1, 2] == 1
    for name in ("rank_estimate", "rank_low", "rank_high", "p_best"):
        assert ours[name][1] == ours[name][2]
    assert ours["rank_high"][1] > ours["rank_low"][1]
    close(ours["ci_low"][0, 1], compare(cube[:2], statistic=statistic)["ci_low"][0, 1])


def test_models_that_all_score_zero_tie():
    ours = compare(scoring(np.zeros((4, 20))))
    expected = {"rank_estimate": 1, "rank_low": 1, "rank_high": 4, "p_best": 0.25, "p_adjusted": 1}
    for name, value in expected.items():
        close(ours[name], value, err_msg=name)
    assert (ours["notes"] != "").all()


def test_one_shared_scene_gives_no_certainty():
    ours = compare(scoring([[0.2], [0.9], [0.5]]))
    assert ours["rank_estimate"].values.tolist() == [3, 1, 2]
    assert (ours["rank_low"] == 1).all() and (ours["rank_high"] == 3).all()
    assert ours["p_best"].isnull().all() and ours["p_adjusted"].isnull().all()


@pytest.mark.parametrize("n", [2, 5, 6, 7])
def test_the_same_gap_in_every_scene_takes_the_sign_test(n):
    ours = compare(scoring(np.linspace(0.1, 0.5, n) + np.array([[0.25], [0]])))
    p = stats.binomtest(n, n).pvalue
    close(ours["p_adjusted"][0, 1], p)
    assert ours["rank_high"][0] == (1 if p <= 0.05 else 2)


@pytest.mark.parametrize(("models", "n"), [(8, 2), (8, 3), (8, 4), (8, 5), (40, 10)])
def test_a_handful_of_scenes_gives_no_false_certainty(models, n):
    """Models that are equal in distribution, on 200 boards."""
    cube = scoring(np.zeros((models, n))).expand_dims(seed=200)
    cube = cube + np.random.default_rng(n).normal(0.5, 0.05, size=(200, models, n, 1, 1))
    assert (compare(cube)["p_adjusted"] <= 0.05).any(["model", "other"]).mean().item() <= 0.09


def test_each_task_is_its_own_board():
    boards = [board(), -board()]
    boards[1][0] = np.nan
    ours = compare(xr.concat(boards, "task"))
    for task, own in enumerate(boards):
        cubes.assert_same(compare(own), ours.isel(task=task))
