"""Comparisons against scipy and a plain enumeration of signs, and boards with little to compare."""

import itertools
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import rpx_xr as rx
from rpx_xr import notes
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9)
compare = partial(rx.compare, n_resamples=199, rng=2)
# With this many, up to 12 units are flipped in every way.
exactly = partial(rx.compare, n_resamples=2048, rng=0)
PAIRS = ["model", "other"]


def board(n=30, models=5, **groups):
    """Models of rising quality, some far enough apart to be told apart."""
    x = cubes.values(n, 3, 2, models=models, effect=0.3)
    return cubes.cube_of(0.6 * x + np.linspace(-0.8, 0.8, models)[:, None, None, None], **groups)


def scoring(scores, direction=1.0, **options):
    """A board with no window, from ([trials,] models, scenes[, phases]) values of `m0`."""
    x = np.asarray(scores, float)
    if x.ndim == 4:
        coords = {"metric": ["m0"], "direction": ("metric", [direction])}
        return xr.DataArray(x[..., None], coords, ("trial", "model", *cubes.CORE))
    cube = cubes.cube_of(x.reshape(*x.shape[:2], -1, 1), **options).drop_vars(["best", "worst"])
    return cube.assign_coords(direction=("metric", [direction]))


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def ladder(n_models, n_scenes, top=2.5):
    return noise(n_models, n_scenes) + np.linspace(0, top, n_models)[:, None]


def codes(result):
    return {note.code for note in notes.parse(result["notes"].item(), result["note_codes"].item())}


def largest_flipped(parts):
    """The largest |T| of (pairs, units) parts under every pattern of signs."""
    signs = np.array(list(itertools.product([1, -1], repeat=parts.shape[1])))
    return np.abs(signs @ parts.T / np.linalg.norm(parts, axis=1)).max(axis=1)


def plain_p(parts, family):
    """(M, M) from (M, units) parts, adjusted for a list of pairs."""
    largest = largest_flipped(np.array([parts[a] - parts[b] for a, b in family]))
    gaps = parts[:, None] - parts
    observed = np.abs(gaps.sum(axis=-1)) / np.maximum(np.linalg.norm(gaps, axis=-1), 1e-300)
    return (largest >= observed[..., None] - 1e-10).mean(axis=-1)


def plain_ranks(p, difference):
    surely = p <= 0.05
    return 1 + (surely & (difference < 0)).sum(-1), p.shape[-1] - (surely & (difference > 0)).sum(
        -1
    )


def test_two_models_get_the_p_value_of_scipys_permutation_test():
    scores = ladder(2, 11, top=1)
    theirs = stats.permutation_test(scores, lambda a, b: np.mean(a - b), permutation_type="samples")
    close(exactly(scoring(scores))["p_adjusted"][0, 1], theirs.pvalue)


def test_many_scenes_get_the_paired_t_interval():
    scores = ladder(2, 200, top=0.15)
    ours = rx.compare(scoring(scores), n_resamples=40_000, rng=0).isel(model=0, other=1)
    theirs = stats.ttest_rel(*scores)
    interval = theirs.confidence_interval()
    close([ours["ci_low"], ours["ci_high"]], interval, atol=0.015 * np.ptp(interval))
    close(ours["p_adjusted"], theirs.pvalue, atol=0.01)


def test_a_long_tail_stretches_the_interval_on_its_side_alone():
    gaps = stats.lognorm.ppf(np.arange(0.5, 200) / 200, 1)
    ours = rx.compare(scoring([gaps - 1, 0 * gaps - 1]), n_resamples=20_000, rng=0).isel(
        model=0, other=1
    )
    theirs = stats.bootstrap([gaps], np.mean, method="BCa", rng=0).confidence_interval
    plain = stats.ttest_1samp(gaps, 0).confidence_interval()
    close(ours["ci_low"], plain.low, atol=0.01)
    close(ours["ci_high"], theirs.high, atol=0.03)
    assert ours["ci_high"] > plain.high + 0.03


@pytest.mark.parametrize("direction", [1.0, -1.0])
def test_p_values_and_ranks_agree_with_an_enumeration_of_signs(direction):
    scores = ladder(6, 11, top=3.5)
    ours = exactly(scoring(scores, direction))
    difference = np.subtract.outer(*[scores.mean(axis=1)] * 2)
    p = plain_p(scores, itertools.combinations(range(6), 2))
    capped = [[oracles.capped_p(direction * (a - b)) for b in scores] for a in scores]
    p = np.where(p > 0.05, np.minimum(p, 30 * np.minimum(capped, np.transpose(capped))), p)
    own = np.array([plain_p(scores, [(a, b) for b in range(6) if b != a])[a] for a in range(6)])
    close(ours["difference"], difference)
    close(ours["p_adjusted"], p)
    close(ours["rank_estimate"], stats.rankdata(-direction * scores.mean(axis=1)))
    close([ours["rank_low"], ours["rank_high"]], plain_ranks(p, direction * difference))
    close([ours["own_rank_low"], ours["own_rank_high"]], plain_ranks(own, direction * difference))
    assert (ours["unbeaten"] == (ours["own_rank_low"] == 1)).all()
    assert ours["higher_is_better"] == (direction > 0) and ours["ranked_by"] == "mean[m0]"


def test_ragged_cells_and_unequal_clusters_count_as_the_cells_they_have():
    clusters = np.repeat(np.arange(11), [2, 3, 2, 3, 2, 2, 3, 2, 3, 2, 2])
    x = noise(3, len(clusters), 2) + np.array([0, 0.1, 2])[:, None, None]
    x[:, ::3, 1] = x[0, clusters == 10] = np.nan
    ours = exactly(scoring(x, clusters=clusters))
    shared = ~np.isnan(x).any(axis=0)
    in_cluster = (clusters == np.arange(10)[:, None]) / shared.sum()
    parts, weights = np.where(shared, x, 0).sum(axis=2) @ in_cluster.T, in_cluster @ shared.sum(1)
    pairs = list(itertools.combinations(range(3), 2))
    close(ours["estimate"], x[:, shared].mean(axis=1))
    close(ours["p_adjusted"], plain_p(parts, pairs))
    assert (ours["n_cells"], ours["n_units"]) == (shared.sum(), 10)

    gaps = np.array([parts[a] - parts[b] for a, b in pairs])
    centred = gaps - gaps.sum(axis=1, keepdims=True) * weights
    critical = max(np.sort(largest_flipped(each))[-50] for each in (gaps, centred))
    for limit in ("ci_low", "ci_high"):
        left = gaps[0] - ours[limit][0, 1].item() * weights
        close(abs(left.sum()) / np.linalg.norm(left), critical, rtol=0.01)


def test_a_reference_narrows_the_family_and_keeps_the_joint_ranks():
    scores = ladder(5, 10)
    ours = exactly(scoring(scores), reference="model3")
    close(ours["p_adjusted"][:, 0], plain_p(scores, [(3, b) for b in (0, 1, 2, 4)])[3])
    close(ours["rank_low"], exactly(scoring(scores))["rank_low"])
    assert ours["other"].values.tolist() == ["model3"]


def test_own_ranks_never_contradict_the_references_p_values():
    gaps = np.array([1.1, 0, 0.6, 0.6, 0.6, 0.6])[:, None, None]
    ours = compare(scoring(noise(60, 6, 20, 1) + gaps), reference=0).squeeze("other")
    beaten = (ours["p_adjusted"] <= 0.05) & (ours["difference"] < 0)
    assert (beaten & (ours["rank_low"] == 1)).any(), "no case that only the reference separates"
    assert not (beaten & (ours["unbeaten"] | (ours["own_rank_low"] == 1))).any()
    close(ours["own_rank_high"].sel(model=0), 6 - beaten.sum("model"))


def test_too_few_units_take_bonferronis_paired_t():
    scores = ladder(3, 6, top=4)
    ours, theirs = compare(scoring(scores)), stats.ttest_rel(scores[0], scores[2])
    close(ours["p_adjusted"][0, 2], 3 * theirs.pvalue)
    close([ours["ci_low"][0, 2], ours["ci_high"][0, 2]], theirs.confidence_interval(1 - 0.05 / 3))
    assert ours["n_flips"] == 0


@pytest.mark.parametrize("n", [2, 5, 6, 7, 10])
def test_the_same_gap_in_every_scene_takes_the_sign_test(n):
    ours = exactly(scoring(np.linspace(0.1, 0.5, n) + np.array([[0.25], [0]])))
    p = stats.binomtest(n, n).pvalue
    close(ours["p_adjusted"][0, 1], p)
    close(ours["ci_low"][0, 1], 0.25 if p <= 0.05 else -1)  # scores of 0 to 1 differ by no more


@pytest.mark.parametrize("paired", [False, True])
def test_phi_is_tested_on_its_jackknife_and_never_below_bonferronis_t(paired):
    x = cubes.values(11, 3, 2, models=3, effect=0.05)
    x[0, :, 1] += 3
    ours = exactly(cubes.cube_of(x), statistic="phi_paired" if paired else "phi")
    phi = partial(oracles.phi, paired=paired)
    without = np.array([[phi(np.delete(run, n, axis=0)) for n in range(11)] for run in x])
    pseudo = np.array([[phi(run)] for run in x]) + 10 * (without.mean(1, keepdims=True) - without)
    flipped = plain_p(pseudo, itertools.combinations(range(3), 2))
    for a, b in itertools.combinations(range(3), 2):
        t = stats.ttest_rel(pseudo[a], pseudo[b]).pvalue
        close(ours["p_adjusted"][a, b], min(1, max(flipped[a, b], 3 * t)))


@pytest.mark.parametrize(("lost", "gained", "full"), [(0, 0, 1), (2, 0, 1), (3, 1, 100)])
def test_sparse_right_or_wrong_scores_get_tangos_limits(lost, gained, full):
    scores = np.ones((2, 30))
    scores[0, :lost] = scores[1, 30 - gained :] = 0
    ours = compare(scoring(full * scores)).isel(model=1, other=0)
    theirs = optimize.brentq(lambda d: oracles.tango(lost, gained, 30, d) + 1.959964, 0.1, 0.9)
    assert theirs - 1e-6 <= ours["ci_high"] / full < 1.1 * theirs
    assert ours["ci_low"] < 0


def test_a_minimum_with_one_clear_worst_phase_is_that_phases_mean():
    cube = scoring(ladder(4, 11)[..., None] + noise(4, 11, 3) / 5 + [5, 0, 5])
    ours, theirs = (exactly(cube, statistic=name) for name in ("worst[m0]", "mean[m0,b]"))
    cubes.assert_same(ours, theirs, skip=["ranked_by", "n_cells", "mean_rank"])


@pytest.mark.parametrize("n_phases", [3, 12])
@pytest.mark.parametrize("alike", [False, True])
def test_equal_minima_are_seldom_told_apart(n_phases, alike):
    """One model ties in all its phases, or the two are alike but for their worst phase."""
    x = noise(150, 2, 30, n_phases)
    if alike:
        x = x / 5 + noise(150, 1, 30, n_phases)
        x[:, 1, :, :-1] += 0.2
    x[:, 0, :, 1:] += 0.2 if alike else 2
    assert (
        compare(scoring(x), statistic="worst[m0]")["p_adjusted"][:, 0, 1] <= 0.05
    ).mean() <= 0.08


def test_a_steady_lead_in_every_tied_phase_is_found():
    x = noise(1, 30, 8) + noise(2, 30, 8) / 100 + np.array([0, 0.05])[:, None, None]
    assert compare(scoring(x), statistic="worst[m0]")["ci_low"][1, 0] > 0


@pytest.mark.parametrize(("models", "n"), [(8, 2), (8, 4), (8, 8), (40, 10)])
def test_a_handful_of_scenes_gives_no_false_certainty(models, n):
    ours = compare(scoring(noise(200, models, n, 1)))
    assert (ours["p_adjusted"] <= 0.05).any(PAIRS).mean().item() <= 0.09


def test_a_log_metric_is_compared_by_ratios():
    scores = ladder(3, 11)
    ours = exactly(scoring(np.exp(scores), -1.0, log=("metric", [True])))
    plain = exactly(scoring(scores, -1.0))
    close(ours["estimate"], stats.gmean(np.exp(scores), axis=1))
    for ratio, name in (
        ("ratio", "difference"),
        ("ratio_low", "ci_low"),
        ("ratio_high", "ci_high"),
    ):
        close(ours[name], plain[name])
        close(ours[ratio], np.exp(plain[name]))
    assert ours["is_ratio"] and "ratio" not in plain


def test_a_change_compares_what_each_model_loses():
    x = noise(3, 11, 2)
    x[0, :, 1] -= 2
    ours = exactly(scoring(x, baseline="a"), statistic="change[m0]")
    cubes.assert_same(exactly(scoring(x[..., 1] - x[..., 0])), ours, skip=["ranked_by", "n_cells"])


def test_win_rate_is_among_the_compared_models_and_follows_the_direction():
    scores = ladder(4, 20)
    scores[3, :10] = np.nan
    ours = compare(scoring(scores, -1.0), statistic="win_rate[m0]")
    close(ours["estimate"][:3], (3 - stats.rankdata(scores[:3], axis=0).mean(axis=1)) / 2)
    assert ours["rank_estimate"][0] == 1 and ours["higher_is_better"]


def test_p_best_is_the_share_of_resamples_won():
    cube = board()
    drawn = rx.bootstrap_distribution(cube, statistics="j_min", n_resamples=199, rng=2).squeeze()
    close(compare(cube)["p_best"], (drawn == drawn.max("model")).mean("draw"))


def test_no_direction_is_an_error_if_asked_for_and_a_note_by_default():
    cube = scoring(ladder(3, 20), np.nan)
    with pytest.raises(rx.RpxError, match=r"'m0'.*maximize"):
        compare(cube, statistic="mean[m0]")
    ours = compare(cube)
    assert not ours["compared"].any() and codes(ours.isel(model=0)) == {"no_direction"}


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
@pytest.mark.parametrize("statistic", ["j_min", "phi", "phi_rank", "worst[jedi]", "win_rate[jedi]"])
def test_a_real_board_agrees_with_itself(real_cube, name, statistic):
    ours = compare(real_cube(name), statistic=statistic)
    apart = (ours["ci_low"] > 0) | (ours["ci_high"] < 0)
    assert (apart == (ours["p_adjusted"] <= 0.05)).all()
    limits = ["rank_low", "own_rank_low", "rank_estimate", "own_rank_high", "rank_high"]
    ordered = (ours[limits].to_dataarray().diff("variable") >= 0).all("variable")
    assert (ordered == ours["compared"]).all()
    close(ours["p_best"].sum("model"), 1)
    close(ours["ci_low"], -ours["ci_high"].values.swapaxes(0, -1))
    assert (ours["notes"].values[~ours["compared"].values] != "").all()


def test_gift_eval_separates_at_least_125_of_325_pairs(real_cube):
    assert (rx.compare(real_cube("gift_eval"), rng=0)["ci_low"] > 0).sum() >= 125


def test_close_models_allow_for_a_scene_that_the_sample_lacks():
    """Two models are nearly alike, but for one scene in 25, which many samples of 20 miss."""
    population = 0.5 * noise(4, 100)
    population[1] = population[0] + 0.01 * noise(100) + (np.arange(100) < 4)
    picks = np.random.default_rng(0).integers(100, size=(100, 20))
    cube = scoring(population[:, picks].swapaxes(0, 1)[..., None])
    cube = cube.assign_coords(best=("metric", [3.0]), worst=("metric", [-3.0]))
    ours = compare(cube, statistic="jedi").isel(model=1, other=0)
    truth = (population[1] - population[0]).mean() / 6
    assert ((ours["ci_low"] <= truth) & (truth <= ours["ci_high"])).mean() >= 0.9


def test_samples_of_a_real_board_mostly_hold_all_its_differences(real_cube):
    cube = real_cube("gift_eval").squeeze("task", drop=True).dropna("scene")
    cube = cube.drop_vars([name for name, at in cube.coords.items() if "scene" in at.dims])
    picks = xr.Variable(("trial", "scene"), np.random.default_rng(0).integers(21, size=(100, 21)))
    truth, ours = (compare(each, statistic="jedi") for each in (cube, cube.isel(scene=picks)))
    # On each pair's own scatter alone, about 40% do.
    assert (ours["ci_low"] <= truth["difference"]).all(PAIRS).mean() >= 0.65


def test_a_diverged_model_does_not_widen_the_other_pairs():
    scores = ladder(3, 30)
    tame, wild = (compare(scoring(scores * [[1], [1], [size]])) for size in (1, 1e9))
    close(*((each["ci_high"] - each["ci_low"])[1, 0] for each in (wild, tame)), rtol=0.2)


@given(st.sampled_from([1e-200, 1e-3, 1e200]), st.permutations(range(5)), st.integers(8, 25))
def test_neither_the_unit_nor_the_order_of_models_matters(unit, order, n):
    cube = scoring(ladder(5, n))
    plain, ours = compare(cube), compare(unit * cube[order])
    for name in ("estimate", "difference", "ci_low", "ci_high"):
        ours[name] = ours[name] / unit
    cubes.assert_same(plain, ours, rtol=1e-5)


def test_nearly_identical_models_are_judged_by_their_tiny_differences():
    scores = ladder(3, 11)
    scores[1] = scores[0] + 1e-9 * noise(11)
    close(exactly(scoring(scores))["p_adjusted"], plain_p(scores, [(0, 1), (0, 2), (1, 2)]))


def test_the_workers_change_nothing():
    cube, found = board(models=150), []
    for workers in (1, 3):
        with dask.config.set(num_workers=workers):
            found.append(rx.compare(cube, n_resamples=9000, rng=0))
    cubes.assert_same(*found)


@pytest.mark.parametrize(
    ("gaps", "code"),
    [(np.s_[:4], "low_coverage"), (np.s_[:], "not_entered"), (np.s_[:, 1], "no_values")],
)
def test_a_partial_entry_is_left_out_and_shrinks_nobodys_data(gaps, code):
    cube = board()
    cube[2][gaps] = np.nan
    ours = compare(cube)
    cubes.assert_same(compare(cube[[0, 1, 3, 4]]), ours)
    left_out = ours.isel(model=2)
    assert not left_out["compared"] and code in codes(left_out)
    for name in (
        "rank_estimate",
        "rank_low",
        "own_rank_high",
        "p_best",
        "difference",
        "p_adjusted",
    ):
        assert left_out[name].isnull().all()


def test_min_coverage_is_inclusive_and_an_option():
    cube = board()
    cube[2, :3] = np.nan
    assert compare(cube)["n_shared"] == 27
    assert compare(cube, min_coverage=1)["n_shared"] == 30


def test_coverage_counts_only_the_cells_that_the_statistic_uses():
    cube = board()
    cube[2, :, 2] = cube[1, :, :, 1] = np.nan
    assert compare(cube, statistic="mean[m0,a]")["compared"].all()
    assert compare(cube, statistic="mean[m0]")["compared"].values.tolist() == [1, 1, 0, 1, 1]


def test_a_rare_phase_of_one_entry_leaves_nobody_out():
    cube = board().assign_coords(phase_rare=("phase", [False, False, True]))
    cube[1:, :, 2] = np.nan
    ours = compare(cube, statistic="mean[m0]")
    assert ours["compared"].all() and ours["n_cells"] == 60


def test_a_model_without_the_statistic_is_left_out_with_its_reason():
    cube = board()
    cube[1, ..., 1] = cube[1, ..., 0]
    cube[1, :2] = np.nan
    ours = compare(cube, statistic="phi")
    cubes.assert_same(compare(cube[[0, 2, 3, 4]], statistic="phi"), ours)
    assert "collinear" in codes(ours.isel(model=1))


def test_a_reference_that_is_left_out_gives_ranks_and_no_differences():
    cube = board()
    cube[0] = np.nan
    ours = compare(cube, reference="model0")
    assert ours["difference"].isnull().all() and ours["rank_low"][1:].notnull().all()
    assert "reference_left_out" in codes(ours.isel(model=1))


def test_an_unknown_reference_is_refused_with_the_nearest_name():
    with pytest.raises(rx.RpxError, match=r"reference.*'Model3'.*Did you mean 'model3'"):
        compare(board(), reference="Model3")


@pytest.mark.parametrize("which", [0, [0]])
def test_one_model(which):
    ours = compare(board()[which])
    close([ours[name] for name in ("rank_estimate", "rank_low", "rank_high", "p_best")], 1)
    assert "only_model" in codes(ours)


def test_no_shared_scenes():
    cube = board(models=2)
    cube[0, :15], cube[1, 15:] = np.nan, np.nan
    ours = compare(cube)
    assert ours["n_shared"] == 0 and not ours["compared"].any()
    assert ours["rank_estimate"].isnull().all() and ours["p_adjusted"].isnull().all()
    assert "nothing_shared" in codes(ours.isel(model=0))


def test_one_entry_on_other_scenes_does_not_erase_the_board():
    cube = board(60)
    cube[:4, 30:], cube[4, :30] = np.nan, np.nan
    assert compare(cube)["compared"].values.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("statistic", ["j_min", "phi"])
def test_identical_models_cannot_be_told_apart(statistic):
    cube = board(models=3)
    cube[1] = cube[2]
    ours = compare(cube, statistic=statistic)
    assert ours["difference"][1, 2] == 0 and ours["p_adjusted"][1, 2] == 1
    for name in ("rank_estimate", "rank_low", "rank_high", "p_best"):
        assert ours[name][1] == ours[name][2]
    assert ours["rank_high"][1] > ours["rank_low"][1] and "same_scores" in codes(ours.isel(model=1))


def test_models_that_all_score_zero_tie():
    ours = compare(scoring(np.zeros((4, 20))))
    expected = {"rank_estimate": 1, "rank_low": 1, "rank_high": 4, "p_best": 0.25, "p_adjusted": 1}
    for name, value in expected.items():
        close(ours[name], value, err_msg=name)


def test_one_shared_scene_gives_no_certainty():
    ours = compare(scoring([[0.2], [0.9], [0.5]]))
    assert ours["rank_estimate"].values.tolist() == [3, 1, 2]
    assert (ours["rank_low"] == 1).all() and (ours["rank_high"] == 3).all()
    assert ours["p_best"].isnull().all() and ours["p_adjusted"].isnull().all()


def test_each_task_is_its_own_board_with_its_own_default():
    boards = {"windows": board(), "none": scoring(ladder(5, 20))}
    boards["windows"][0] = np.nan
    ours = compare(rx.Tasks.of(boards))
    assert ours["ranked_by"].values.tolist() == ["j_min", "mean[m0]"]
    for task, own in boards.items():
        cubes.assert_same(compare(own), ours.sel(task=task))


def test_a_board_with_no_complete_scene_is_ranked_on_all_its_cells():
    records = rx.simulate(n_models=3, n_scenes=12, rng=0)
    records["scene"] += records["phase"]
    tree = rx.analyze(rx.from_records(records), n_resamples=50, rng=0)
    assert not tree["comparison/compared"].any() and tree["comparison_all_cells/compared"].all()


@pytest.mark.parametrize("size", [1e4, 1e24, 1e300])
def test_a_diverged_model_in_last_place_is_ranked_there(size):
    scores = ladder(30, 60, top=3)
    scores[0] -= 2
    scores[0, 5] = -size
    ours = compare(scoring(scores))
    assert ours["rank_low"][0] == 30
    assert 0 < ours["ci_low"][1, 0] < np.mean(np.delete(scores[1] - scores[0], 5))


def test_real_errors_with_diverged_scenes_are_told_apart(real_cube):
    cube = real_cube("gift_eval")
    assert (rx.compare(cube, statistic="mean[mase]", rng=0)["ci_low"] > 0).sum() >= 130
    assert rx.compare(cube, statistic="mean[crps]", rng=0)["rank_low"].sel(model="auto_ets") > 15


def test_a_fall_from_all_right_to_all_wrong_in_four_clusters_is_found():
    cube = scoring([np.ones(100), np.zeros(100)], clusters=np.arange(100) // 25)
    assert compare(cube)["p_adjusted"][0, 1] < 0.001


@pytest.mark.parametrize(("score", "differs"), [(2.8, False), (3.2, True)])
def test_a_phase_could_be_the_worst_until_it_is_three_standard_errors_above(score, differs):
    """The leader's second phase is too noisy to beat anything, so it must be ruled out."""
    base, wobble = noise(400) / 100, stats.zscore(noise(1, 400)[0], ddof=1) * 20
    leader = np.stack([base + 0.05, base + 0.05 + wobble + score], axis=1)
    other = np.stack([base, base + 900], axis=1)
    ours = compare(scoring([leader, other]), statistic="worst[m0]", confidence_level=0.999)
    assert (ours["p_adjusted"][0, 1] <= 0.001) == differs


def test_a_few_models_with_extra_scenes_do_not_unrank_the_rest():
    scores = ladder(40, 30)
    scores[8:, 20:] = np.nan
    ours = compare(scoring(scores))
    assert ours["compared"].all() and ours["n_shared"] == 20
    scores[39, 12:] = np.nan
    left_out = cubes.notes(compare(scoring(scores)).isel(model=39))["low_coverage"]
    assert (left_out["n"], left_out["of"]) == (12, 20)


@pytest.mark.parametrize("per_task", [False, True])
def test_analyze_repeats_the_means_on_the_compared_cells(per_task):
    scores = ladder(5, 30)
    scores[:2, 20:] += 50
    scores[2:, 20:] = np.nan
    cube = rx.Tasks.of({"a": scoring(scores), "b": scoring(scores[:, :9])})
    tree = rx.analyze(cube if per_task else cube.to_cube(), n_resamples=50, rng=0)
    close(tree["compared_means/overall_mean"][..., 0], tree["comparison/estimate"])
    close(tree["means/overall_mean"][:, 0, 0], np.nanmean(scores, axis=1))
    assert "compared_means" not in rx.analyze(scoring(ladder(5, 30)), n_resamples=50).children
