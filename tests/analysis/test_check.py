"""Regression checks against scipy, Tango's test and published results."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9)
check = partial(rx.check, rng=0)


def run(values, direction=1.0, **coords):
    """One model's run, from (scenes[, phases[, metrics]]) values."""
    x = np.asarray(values, float)
    x = x.reshape(1, *x.shape, *[1] * (3 - x.ndim))
    cube = cubes.cube_of(x, **coords).drop_vars(["best", "worst"])
    return cube.assign_coords(direction=("metric", np.full(x.shape[-1], direction)))


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def verdict(new, old, **options):
    return check(new, old, **options)["overall"].item()


def row(result, statistic="mean[m0]"):
    return result.sel(statistic=statistic).squeeze()


@pytest.mark.parametrize("margin", [0.0, 0.3])
def test_one_loss_gets_the_p_value_of_scipys_permutation_test(margin):
    old, losses = noise(10, 2).T + np.array([[0], [1.0]])
    ours = row(check(run(old - losses), run(old), margin=margin))
    theirs = stats.permutation_test(
        [losses - margin], np.mean, permutation_type="samples", alternative="greater"
    )
    close(ours["p_adjusted"], theirs.pvalue)
    close([ours["old"], ours["new"]], [old.mean(), (old - losses).mean()])
    close(ours["loss_high"], stats.ttest_1samp(losses, 0).confidence_interval().high)


def test_too_few_units_take_bonferronis_t_so_a_large_loss_fails():
    losses = noise(5, 3)
    losses[:, 1] += 5
    ours = row(check(run(losses, -1.0), run(np.zeros((5, 3)), -1.0)), "mean[m0,b]")
    theirs = stats.ttest_1samp(losses[:, 1], 0, alternative="greater")
    close(ours["p_adjusted"], 4 * theirs.pvalue)
    close(ours["loss_low"], theirs.confidence_interval(1 - 0.05 / 4).low)
    close(ours["detectable_loss"], ours["loss"] - ours["loss_low"])
    assert ours["outcome"] == ours["verdict"] == "worse" and not ours["passed"]


def test_a_loss_in_a_phase_that_few_scenes_have_fails():
    old = np.zeros((200, 3))
    old[5:, 2] = np.nan
    new = old + noise(200, 3) - [0, 0, 6]
    assert row(check(run(new), run(old)), "mean[m0,c]")["outcome"] == "worse"


def test_the_level_is_shared_and_still_within_reach():
    old = {f"t{number}": run(np.zeros((20, 3))) for number in range(57)}
    new = {task: run(noise(57, 20, 3)[n] - 3 * (n == 9)) for n, task in enumerate(old)}
    ours = check(rx.Tasks.of(new), rx.Tasks.of(old), n_resamples=200)
    assert ours["task"][ours["verdict"][0] == "worse"].values.tolist() == ["t9", "overall"]


@pytest.mark.parametrize(("n_lost", "outcome"), [(5, "inconclusive"), (11, "worse"), (40, "worse")])
def test_a_shared_level_never_overstates_the_sign_test(n_lost, outcome):
    old = {f"t{number}": run(np.ones(200)) for number in range(8)}
    new = old | {"t0": run(np.arange(200) >= n_lost)}
    ours = row(check(rx.Tasks.of(new), rx.Tasks.of(old))).sel(task="t0")
    assert ours["outcome"] == outcome
    # Half allows for the chance in random flips.
    assert (
        ours["p_adjusted"] >= 8 * stats.binomtest(n_lost, n_lost, alternative="greater").pvalue / 2
    )
    assert (ours["loss_low"] > 0) == (outcome == "worse")


def test_an_unchanged_model_seldom_fails():
    pairs = noise(100, 2, 12, 3, 2)
    assert sum(verdict(run(new), run(old)) == "worse" for new, old in pairs) <= 9


def test_the_verdict_follows_the_margin_of_each_metric():
    old = noise(40, 2, 2)
    new = old + noise(2, 2, 40).T / 10 - [0.5, 0]
    assert verdict(run(new), run(old), margin=0.2) == "worse"
    assert verdict(run(new), run(old), margin={"m0": 0.7}) == "inconclusive"
    assert verdict(run(new), run(old), margin={"m0": 0.7, "m1": 0.1}) == "no worse"
    assert verdict(run(new, -1.0), run(old, -1.0), margin=0.1) == "no worse"


def test_identical_runs_are_no_worse():
    values = noise(30, 3)
    assert verdict(run(values), run(values)) == "no worse"
    assert verdict(run(values + 2.0) * (1 - 2e-16), run(values + 2.0)) == "no worse"


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_a_loss_of_exactly_the_margin_is_tolerated_in_any_unit(unit):
    new, old = run(unit * (noise(30, 2) - 0.1)), run(unit * noise(30, 2))
    assert verdict(new, old, margin=0.1 * unit) == "no worse"
    assert verdict(new, old, margin=0.099 * unit) == "worse"


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (1, 0), (1, 2)])
def test_right_or_wrong_scores_need_tangos_limit(lost, gained):
    new, old = np.ones((2, 30))
    new[:lost] = old[30 - gained :] = 0
    ours = row(check(run(new), run(old), margin=0.05))
    theirs = optimize.brentq(lambda d: oracles.tango(lost, gained, 30, d) + 1.959964, 0.05, 0.9)
    close(ours["loss_high"], theirs)
    assert ours["verdict"] == "inconclusive" and 5 / 30 <= ours["detectable_loss"] < 0.25


def test_one_scene_can_show_no_loss_and_says_so():
    ours = check(run([0.2]), run([0.9]))
    assert ours["overall"] == "inconclusive"
    assert ours["note_codes"].item().split()[0] == "check_too_few_units"


def test_three_lost_items_of_three_can_be_chance():
    assert verdict(run([0, 0, 0]), run([1, 1, 1])) == "inconclusive"


@pytest.mark.parametrize(("direction", "factor"), [(1.0, 0.9), (-1.0, 1.1)])
def test_a_log_metrics_loss_and_margin_are_shares(direction, factor):
    old = run(np.exp(noise(20, 2)), direction, log=("metric", [True]))
    ours = row(check(old * factor, old, margin=0.099))
    close([ours["loss"], ours["loss_low"], ours["loss_high"], *ours["top_loss"]], 0.1)
    close(ours["old"], stats.gmean(old.values.ravel()))
    assert ours["is_share"] and ours["verdict"] == "worse"
    assert verdict(old * factor, old, margin=0.101) == "no worse"


def test_both_sides_are_relative_to_the_old_boards_model():
    old = xr.concat([run(1 + noise(20, 2) ** 2), run(np.full((20, 2), 4.0))], "model")
    old = old.assign_coords(model=["model0", "naive"], relative_to="naive")
    close(check(old[:1] - 0.5, old)["loss"], 0.125)
    ours = check(old * xr.DataArray([1, 0.5], dims="model"), old)
    assert ours["verdict"].values.ravel().tolist() == ["no worse", "worse"]


def test_clusters_are_flipped_whole():
    clusters = np.arange(60) % 4
    new = run(np.array([-1, -1, -1, 1.5])[clusters] + noise(60) / 10)
    old = run(np.zeros(60), clusters=clusters)
    assert verdict(new, old) == "inconclusive" and verdict(new, old, by="scene") == "worse"


def test_cells_are_matched_by_label_and_the_scenes_that_moved_most_are_named():
    old = run(noise(20, 3, 2))
    new = old.copy()
    new[0, [7, 3], 1, 0] -= [2, 1]
    ours = row(check(new[:, ::-1, ::-1, ::-1], old), "mean[m0,b]")
    assert ours["top_scene"].values.tolist() == ["s007", "s003", ""]
    close(ours["top_loss"][:2], [2, 1])


@pytest.mark.parametrize(
    ("cut", "n_missing"),
    [({"scene": slice(2, None)}, 6), ({"phase": [0, 2]}, 20), ({"metric": [1]}, 60)],
)
def test_missing_cells_are_incomplete_and_extra_ones_are_not(cut, n_missing):
    whole = run(noise(20, 3, 2))
    ours = row(check(whole.isel(cut), whole))
    assert ours["verdict"] == "incomplete" and not ours["passed"]
    assert ours["n_missing"] == n_missing and ours["missing_scene"][0] == "s000"
    assert verdict(whole, whole.isel(cut)) == "no worse"


def test_a_missing_task_is_incomplete_and_a_new_one_is_listed():
    old, new = (rx.Tasks.of({task: run(noise(9, 2)) for task in tasks}) for tasks in ("ab", "bc"))
    ours = check(new, old)["verdict"].sel(task=list("abc"))
    assert ours.values.ravel().tolist() == ["incomplete", "no worse", "new"]


def test_counterparts_are_by_name_or_the_reference():
    old = cubes.cube(20, 3, 2, models=3)
    new = (old[:2] - 1).assign_coords(model=["model0", "renamed"])
    assert check(new, old)["verdict"].values.ravel().tolist() == ["worse", "new"]
    ours = check(new[1:], rx.analyze(old, n_resamples=50), reference="model1")
    assert ours["against"].item() == "model1" and ours["overall"] == "worse"
    assert "renamed" in ours["message"].item()


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"model": ["renamed"]}, {}, "nothing to compare.*reference"),
        ({}, {"reference": "Model0"}, "Did you mean 'model0'"),
        ({"direction": ("metric", [-1.0])}, {}, "'m0'.*direction"),
        ({}, {"margin": -0.1}, "margin"),
        ({}, {"margin": np.nan}, "margin"),
        ({}, {"margin": {"M0": 1}}, "Did you mean 'm0'"),
        ({}, {"by": "cluster"}, "cluster"),
    ],
)
def test_bad_input_is_refused(change, options, words):
    old = run(noise(9, 2))
    with pytest.raises(rx.RpxError, match=words):
        check(old.assign_coords(change), old, **options)


def test_a_direction_is_needed_from_either_side():
    unknown = run(noise(9, 2), np.nan)
    with pytest.raises(rx.RpxError, match=r"'m0'.*maximize"):
        check(unknown, unknown)
    assert verdict(unknown - 1, run(noise(9, 2))) == "worse"


@pytest.fixture(scope="module")
def published(real_data):
    return rx.read(
        real_data / "gift_eval/published/{model}/all_results.csv",
        split={"dataset": "{scene}/{phase}"},
        columns={"crps": "eval_metrics/mean_weighted_sum_quantile_loss"},
        minimize=["crps"],
        log=["crps"],
        relative_to="seasonal_naive",
    )


def test_published_results_rank_as_the_benchmark_ranks_them(published, real_data):
    files = {path.parent.name: path for path in real_data.glob("gift_eval/published/*/*.csv")}
    column = "eval_metrics/mean_weighted_sum_quantile_loss"
    crps = pd.DataFrame(
        {m: pd.read_csv(at, index_col="dataset")[column] for m, at in files.items()}
    )
    theirs = crps.div(crps["seasonal_naive"], axis=0).apply(stats.gmean)
    ours = rx.compare(published, rng=0).sel(model=list(files)).squeeze("task")
    close(ours["estimate"], theirs)
    close(ours["rank_estimate"], theirs.rank())
    assert ours["n_cells"] == 97
    assert not ours["unbeaten"].sel(model="auto_ets"), "its extreme values hide its last place"


def test_published_results(published):
    assert (check(published, published)["verdict"] == "no worse").all()
    assert (check(published * 1.03, published)["verdict"] == "worse").all()
    assert verdict(published * 1.03, published, margin=0.05) == "no worse"
    one = published[:1]
    for confined in (one["phase"] == "long", one.count("phase") == 1):
        assert verdict(one.where(~confined, one * 1.03), published) == "worse"
    assert verdict(one.drop_sel(phase="long"), published) == "incomplete"


def test_cubes_without_labels_are_matched_by_position():
    old = run(noise(20, 2)).drop_vars(["model", "scene"])
    assert verdict(old - 1, old) == "worse"
