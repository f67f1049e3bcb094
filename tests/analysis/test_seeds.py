"""Seeds in every analysis, against closed forms and real trainings. Other data are synthetic."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)
DIMS = ("trial", "model", "seed", *cubes.CORE)
DRAWS = {"n_resamples": 199, "rng": 0}
ANALYSES = {
    "summarize": rx.summarize,
    "means": partial(rx.means, baseline="a"),
    "bootstrap": partial(rx.bootstrap, statistics=["phi", "j_min", "win_rate[m0]"], **DRAWS),
    "distribution": lambda cube: rx.bootstrap_distribution(cube, **DRAWS).to_dataset(),
    "compare": partial(rx.compare, **DRAWS),
    "compare by Φ": partial(rx.compare, statistic="phi_paired", **DRAWS),
    "permutation_test": partial(rx.permutation_test, **DRAWS),
    "influence": rx.influence,
    "scenes_needed": rx.scenes_needed,
    "plan": partial(rx.scenes_needed, difference=0.05),
}


def trained(n_models=3, n_seeds=4, n=30, p=3, k=2, by_seed=0.3, seed=0):
    """(models, seeds, scenes, phases, metrics)"""
    rng = np.random.default_rng(seed)
    x = 0.5 * cubes.values(n, p, k, models=n_models * n_seeds, seed=seed, effect=0.1)
    x = x.reshape(n_models, n_seeds, n, p, k) + 0.5 * cubes.values(n, p, k, seed=seed + 1)
    return x + by_seed * rng.normal(size=(n_models, n_seeds, 1, 1, k))


def cube_of(x, **coords):
    labels = cubes.cube_of(np.zeros(x.shape[-5:-4] + x.shape[-3:]), **coords).coords
    return xr.DataArray(x, labels, DIMS[-x.ndim :], name="value")


def added_variance(x):
    """X, s² and r of (seeds, scenes) values, from the two-way analysis of variance."""
    n_seeds, n = x.shape
    between = x.mean(axis=1).var(ddof=1)
    residuals = x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()
    within = (residuals**2).sum() / ((n_seeds - 1) * (n - 1)) / n
    return max(between - within, 0) / n_seeds, between, within


def test_a_mean_has_the_two_way_variance_and_banerjees_limits():
    x = trained(1, k=1) - 5
    ours = rx.means(cube_of(x), baseline="a").squeeze()
    for name, values in {
        "overall_mean": x[0, ..., 0].mean(axis=-1),
        "phase_mean": x[0, :, :, 1, 0],
        "change": x[0, :, :, 1, 0] - x[0, :, :, 0, 0],
    }.items():
        added, by_scenes = added_variance(values)[0], stats.sem(values.mean(axis=0))
        reach = np.hypot(stats.t.ppf(0.975, 29) * by_scenes, stats.t.ppf(0.975, 3) * np.sqrt(added))
        found = ours.sel(phase="b")
        close(
            [found[f"{name}_low"], found[f"{name}_high"]], values.mean() + reach * np.array([-1, 1])
        )
        if name != "change":
            close(found[f"{name}_se"], np.sqrt(by_scenes**2 + added))
    close(ours["seed_sd"], x.mean(axis=(0, 2, 3, 4)).std(ddof=1))
    close(ours["phase_seed_sd"], x[0, ..., 0].mean(axis=1).std(axis=0, ddof=1))
    assert ours["n_seeds"] == 4 and "seed" not in ours.dims


def test_a_pair_has_the_pooled_t():
    x = trained(2, 3, p=1, k=1) - 5
    x[1] += 0.5
    ours = rx.compare(cube_of(x), **DRAWS).isel(model=1, other=0)
    _, between, within = np.transpose([added_variance(run[..., 0, 0]) for run in x])
    v = np.maximum(between, between.mean())
    gaps = np.diff(x.mean(axis=1), axis=0).ravel()
    variance = stats.sem(gaps) ** 2 + (v - within).sum() / 3
    f = 4 * v.sum() ** 2 / (2 * (v**2).sum())
    freedom = variance**2 / (stats.sem(gaps) ** 4 / 29 + (v.sum() / 3) ** 2 / f)
    t = stats.t(freedom, gaps.mean(), np.sqrt(variance))
    close(ours["p_adjusted"], 2 * min(t.cdf(0), t.sf(0)))
    close([ours["ci_low"], ours["ci_high"]], t.interval(0.95))


@pytest.mark.parametrize("name", ANALYSES)
def test_identical_seeds_change_no_mean_and_no_test(name):
    once = cube_of(trained(n_seeds=1)).squeeze("seed")
    ours, theirs = ANALYSES[name](once.expand_dims(seed=3)), ANALYSES[name](once)
    same = {"phi", "p_value", "j_min", "phase_mean_low", "change_high", "left_out", "resampled"}
    same |= {"estimate", "scenes_needed", "p_blocked", "difference"}
    for variable in same & set(ours):
        np.testing.assert_allclose(ours[variable], theirs[variable], rtol=1e-7, err_msg=variable)


@pytest.mark.parametrize("name", ANALYSES)
def test_chunks_tasks_and_the_order_of_seeds_change_nothing(name):
    x = trained()
    x[1, 2:], x[2, 1:], x[0, 1, :4] = np.nan, np.nan, np.nan
    cube = cube_of(x, tiers=np.arange(30) % 2)
    expected = ANALYSES[name](cube).compute()
    cubes.assert_same(expected, ANALYSES[name](cube.chunk(model=2, seed=1)).compute())
    cubes.assert_same(expected, ANALYSES[name](cube[:, ::-1].transpose("scene", "seed", ...)), 1e-5)
    tasks = rx.Tasks.of({"x": cube, "y": cube[:2, :1]})
    found = ANALYSES[name](tasks).compute()
    if "scene" not in expected.dims:
        cubes.assert_same(expected, found.sel(task="x"))


@pytest.mark.parametrize("name", ["summarize", "means", "influence", "distribution"])
def test_one_selected_model_keeps_its_seeds(name):
    cube = cube_of(trained())
    whole = ANALYSES[name](cube).sel(model="model1")
    cubes.assert_same(whole, ANALYSES[name](cube.sel(model="model1")))


def test_phi_takes_every_seed_and_scene_as_a_scene_and_tests_their_means():
    x = trained(1)[0]
    ours, averaged = rx.summarize(cube_of(x[None])), rx.summarize(cubes.cube_of(x.mean(axis=0)))
    close(ours["phi"], oracles.phi(x.reshape(-1, 3, 2)))
    close(ours["p_value"], averaged["p_value"])
    close(ours["transition_p"][0], averaged["transition_p"])
    assert ours["n_eff"] == 30 and ours["n_seeds"] == 4
    left_out = rx.influence(cube_of(x[None]), statistics="phi")["left_out"]
    close(left_out[0, 0, 0], oracles.phi(x[:, 1:].reshape(-1, 3, 2)))
    scores = rx.standardise(cube_of(x[None]))
    close(scores[0], stats.zscore(x, axis=(0, 1, 2)))


def test_phases_that_were_trained_with_other_seeds_still_have_a_phi():
    x = trained(1, p=2)
    x[0, :2, :, 0] = x[0, 2:, :, 1] = np.nan
    close(rx.phi(cube_of(x))["phi"], oracles.phi(np.nanmean(x[0], axis=0)))


def test_logarithms_and_jedi_are_taken_before_the_mean_over_seeds():
    x = trained(2)
    cube = cube_of(np.exp(x), log=("metric", [True, True]))
    close(rx.means(cube)["overall_mean"], stats.gmean(np.exp(x), axis=(1, 2, 3)))
    relative = rx.means(cube.assign_coords(relative_to="model0"))["overall_mean"]
    close(relative[1], np.exp((x[1] - x[0]).mean(axis=(0, 1, 2))))
    cells = stats.gmean(((x - cubes.WORST) / (cubes.BEST - cubes.WORST)).clip(0, 1), axis=-1)
    close(rx.jedi(cube_of(x))["j_min"], cells.mean(axis=(1, 2)).min(axis=1))


def test_a_win_rate_sets_every_training_against_every_rivals():
    x = trained(k=1).round(1)
    x[1, 2:] = np.nan
    won = (np.sign(x[:, :, None, None] - x) + 1) / 2
    by_pair = np.nanmean(won, axis=(1, 3, 4, 5, 6))
    expected = (by_pair.sum(axis=1) - by_pair.diagonal()) / 2
    close(rx.compare(cube_of(x), statistic="win_rate[m0]", **DRAWS)["estimate"], expected)


def test_a_seed_for_each_scene_is_a_plain_repeat():
    x = trained(2, 60, k=1)
    x[:, np.arange(60)[:, None] // 2 != np.arange(30)] = np.nan
    cube = cube_of(x)
    cubes.assert_same(rx.means(cube.mean("seed")), rx.means(cube))


@pytest.mark.parametrize(("shift", "price"), [(-0.03, 2), (0.03, 1)])
def test_one_training_behind_several_has_twice_the_p_of_a_prediction(shift, price):
    several = np.array([0.712, 0.729, 0.704, 0.718, 0.721]) + np.pi
    one = several.mean() + shift
    cube = scores_by_seed(a=several, b=[one])
    theirs = stats.ttest_ind(several, [one]).pvalue
    close(rx.compare(cube, **DRAWS)["p_adjusted"].sel(model="a", other="b"), price * theirs)


def test_a_second_try_for_one_loss_leaves_the_limits_of_the_others_finite():
    x = trained(2, 4, p=1, by_seed=1)
    x[1, ..., 0], x[1, ..., 1] = x[0, ..., 0] - 1, x[0, ..., 1] + 5
    old, new = cube_of(x).isel(model=0), cube_of(x).isel(model=1, seed=[0])
    found = rx.check(new, old, reference="model0", rng=0)
    assert found["passed"] and np.isfinite(found[["loss_low", "detectable_loss"]].to_array()).all()


def test_a_model_trained_once_borrows_the_boards_spread():
    x = trained(p=1, k=1, by_seed=1) - 9
    x[2, 1:] = np.nan
    ours, alone = (rx.compare(cube, **DRAWS) for cube in (cube_of(x), cube_of(x[:, :1])))
    assert (ours["ci_high"] - ours["ci_low"])[2, 0] > 3 * (alone["ci_high"] - alone["ci_low"])[2, 0]
    assert ["borrowed_seeds" in codes for codes in cubes.codes(ours)] == [False, False, True]


def test_an_unstable_model_does_not_widen_the_other_pairs():
    x = trained(5, p=1, k=1, by_seed=0.2) - 900
    wild = x.copy()
    wild[4] += 100 * np.arange(4)[:, None, None, None]
    tame, ours = (rx.compare(cube_of(each), **DRAWS) for each in (x, wild))
    close(*((at["ci_high"] - at["ci_low"])[0, 1] for at in (ours, tame)), rtol=0.2)


def test_p_best_allows_for_the_luck_of_a_training():
    x = trained(2, 3, n=2000, p=1, k=1, by_seed=0)
    x += np.array([[-1, 0, 1], [-0.8, 0.2, 1.2]])[..., None, None, None]
    close(
        rx.compare(cube_of(x), rng=0)["p_best"][1], stats.norm.cdf(0.2 / np.sqrt(2 / 3)), atol=0.04
    )


# No scenes


def scores_by_seed(**models):
    rows = [
        {"model": model, "seed": seed, "score": score}
        for model, scores in models.items()
        for seed, score in enumerate(scores)
    ]
    return rx.from_records(rows, maximize=["score"])


def test_without_scenes_the_seeds_are_the_units():
    a, b = np.array([71.2, 72.9, 70.4, 71.8]), np.array([74.2, 75.9, 73.4, 74.8])
    cube = scores_by_seed(a=a, b=b)
    ours, drawn = rx.means(cube).sel(model="a"), rx.bootstrap(cube, statistics="mean[score]", rng=0)
    expected = stats.ttest_1samp(a, 0).confidence_interval()
    close([ours["overall_mean_low"].item(), ours["overall_mean_high"].item()], expected)
    close([drawn["ci_low"][0].item(), drawn["ci_high"][0].item()], expected)
    close([ours["overall_mean_se"].item(), ours["seed_sd"].item()], [stats.sem(a), a.std(ddof=1)])
    pair, theirs = rx.compare(cube, rng=0).sel(model="b", other="a"), stats.ttest_ind(b, a)
    close(pair["p_adjusted"], theirs.pvalue)
    close([pair["ci_low"].item(), pair["ci_high"].item()], theirs.confidence_interval())
    checked = rx.check(scores_by_seed(m=a), scores_by_seed(m=b), rng=0)
    close(checked["p_adjusted"], theirs.pvalue / 2)
    assert checked["covers_training"].all() and not checked["passed"]


def test_successes_by_seed_are_a_rate():
    ours = rx.means(scores_by_seed(a=[1] * 8 + [0] * 2))
    expected = proportion_confint(8, 10, method="wilson")
    close([ours["overall_mean_low"].item(), ours["overall_mean_high"].item()], expected)
    for n, verdict in ((2, "inconclusive"), (8, "worse")):
        assert rx.check(scores_by_seed(m=[0] * n), scores_by_seed(m=[1] * n))["overall"] == verdict


# Real trainings


@pytest.fixture(scope="module")
def hans(real_data):
    """(100, 15, 2, 1) fine-tunings of one BERT, on subcases with either label."""
    table = pd.read_csv(real_data / "hans/accuracies_by_run.csv").iloc[:100, -30:].astype(float)
    return np.stack([table.loc[:, table.columns.str[1] == at] for at in "ne"], axis=-1)[..., None]


def copies(hans, n_trials, n_models, n_seeds):
    rng = np.random.default_rng([n_models, n_seeds])
    picks = [rng.permutation(100)[: n_models * n_seeds] for _ in range(n_trials)]
    x = hans[np.reshape(picks, (n_trials, n_models, n_seeds))]
    return cube_of(x, best=("metric", [1.0]), worst=("metric", [0.0]))


@pytest.mark.parametrize("statistic", ["mean[m0]", "worst[m0]", "phi"])
@pytest.mark.parametrize("shape", [(2, 3), (8, 3)])
def test_one_recipe_does_not_beat_itself(hans, statistic, shape):
    found = rx.compare(copies(hans, 150, *shape), statistic=statistic, **DRAWS)
    assert (found["p_adjusted"] <= 0.05).any(["model", "other"]).mean() <= 0.065


def test_an_unchanged_recipe_seldom_fails_with_one_new_seed(hans):
    cube = copies(hans, 100, 1, 4)
    assert sum(not rx.check(at[:, :1], at[:, 1:], rng=0)["passed"] for at in cube) <= 6


def test_phi_does_not_drift_with_the_number_of_seeds(hans):
    by_count = [rx.phi(copies(hans, 100, 1, n))["phi"].mean().item() for n in (1, 5, 50)]
    assert np.ptp(by_count) < 0.01
