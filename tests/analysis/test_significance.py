"""p-values against statsmodels, pingouin and scipy."""

from functools import partial

import numpy as np
import pandas as pd
import pingouin
import pytest
from scipy import stats
from statsmodels.multivariate.manova import MANOVA
from statsmodels.stats.multitest import multipletests

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pingouin
close = partial(np.testing.assert_allclose, rtol=1e-8, atol=0)
TESTS = ["p_value", "p_blocked", "transition_p", "transition_p_holm", "f_statistic", "df1", "df2"]


def wilks_test(y, design, hypothesis):
    """statsmodels' Λ, df1, df2, F and p."""
    result = MANOVA(y, design).mv_test([("term", np.atleast_2d(hypothesis))])
    return result.results["term"]["stat"].loc["Wilks' lambda"].to_numpy(float)


def changes(x):
    return np.diff(x, axis=1).reshape(len(x), -1)


@pytest.mark.parametrize("shape", [(5, 2, 4), (7, 3, 3), (9, 3, 1), (33, 3, 4), (90, 8, 9)])
def test_p_value_is_hotellings_test_of_the_contrasts(shape):
    x = cubes.values(*shape)
    ours = rx.phi(cubes.cube_of(x), condition_limit=1e9)
    _, *theirs = wilks_test(changes(x), np.ones((len(x), 1)), [1.0])
    close([ours[name] for name in ("df1", "df2", "f_statistic", "p_value")], theirs)


@pytest.mark.parametrize("shape", [(4, 3, 2), (6, 2, 3), (6, 4, 3), (7, 5, 2), (30, 4, 5)])
def test_paired_phi_is_wilks_lambda_with_scenes_as_blocks(shape):
    n, p, k = shape
    x = cubes.values(*shape)
    design = np.hstack([np.repeat(np.eye(n), p, axis=0), np.tile(np.eye(p)[:, 1:], (n, 1))])
    wilks, *_ = wilks_test(x.reshape(-1, k), design, np.eye(n + p - 1)[n:])
    ours = rx.phi(cubes.cube_of(x))
    close(ours["phi_paired"], wilks ** (1 / min(k, p - 1)))


@pytest.mark.parametrize("p", [2, 3, 5])
def test_one_metric_is_a_repeated_measures_anova(p):
    cube = cubes.cube(14, p, 1)
    ours = rx.summarize(cube)
    anova = partial(pingouin.rm_anova, pd.DataFrame(cube.values[..., 0]), correction=False)
    close(ours["phi"], 1 - anova(effsize="ng2")["ng2"].item())
    close(ours["phi_paired"], 1 - anova(effsize="np2")["np2"].item())
    paired = stats.ttest_rel(cube.values[:, 1, 0], cube.values[:, 0, 0])
    close(ours["transition_t2"][0], paired.statistic**2)
    close(ours["transition_p"][0], paired.pvalue)


def test_transitions_are_paired_hotelling_tests_with_neighbours_first():
    cube = cubes.cube(20, 4, 3, effect=0.25)
    ours = rx.transitions(cube)
    assert list(ours["transition"]) == ["a->b", "b->c", "c->d", "a->c", "b->d", "a->d"]
    theirs = pd.concat(
        pingouin.multivariate_ttest(*cube.sel(phase=label.split("->")).values.swapaxes(0, 1), True)
        for label in ours["transition"].values
    )
    close(ours["transition_t2"], theirs["T2"])
    close(ours["transition_p"], theirs["pval"])
    close(ours["transition_p_holm"], multipletests(theirs["pval"], method="holm")[1])


def test_holm_runs_over_the_chosen_pairs():
    cube = cubes.cube(20, 4, 2)
    every, chosen = rx.transitions(cube), rx.transitions(cube, pairs=[("d", "a"), "b->c"])
    assert list(chosen["transition"]) == ["d->a", "b->c"]
    p = every["transition_p"].sel(transition=["a->d", "b->c"])
    close(chosen["transition_p"], p)
    close(chosen["transition_p_holm"], multipletests(p.values, method="holm")[1])


def test_holm_runs_over_the_available_transitions():
    x = cubes.values(20, 3, 2)
    x[:, 1] = x[:, 0] + 0.5
    ours = rx.transitions(cubes.cube_of(x))
    assert ours["transition_p_holm"].isnull().values.tolist() == [True, False, False]
    close(
        ours["transition_p_holm"][1:], multipletests(ours["transition_p"].values[1:], 0.05, "h")[1]
    )
    assert cubes.notes(ours)["untested_transition"]["transitions"] == ["a->b"]


def test_with_two_phases_the_paired_statistics_are_the_transitions():
    ours = rx.summarize(cubes.cube(25, 2, 3)).squeeze("transition")
    close(ours["phi_paired"], ours["transition_phi"])
    close([ours["p_value"], ours["transition_p_holm"]], ours["transition_p"])


@pytest.mark.parametrize(
    ("shape", "sizes"), [((3, 2), (9, 5, 7)), ((2, 3), (6, 11)), ((4, 2), (8, 1, 9, 12))]
)
def test_mixed_design(shape, sizes):
    tiers = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = cubes.values(len(tiers), *shape)
    design, between = np.eye(len(sizes))[tiers], np.diff(np.eye(len(sizes)), axis=0)
    theirs = {
        "phase": wilks_test(changes(x), design, design.mean(axis=0)),
        "tier": wilks_test(x.mean(axis=1), design, between),
        "interaction": wilks_test(changes(x), design, between),
    }
    ours = rx.mixed_design(cubes.cube_of(x, tiers=tiers))
    close(ours["mixed_p"].sel(term=list(theirs)), [test[-1] for test in theirs.values()])
    close(ours["mixed_eta2"].sel(term="phase"), 1 - theirs["phase"][0])


def test_mixed_design_of_one_metric_is_a_mixed_anova():
    cube = cubes.cube(21, 2, 1, tiers=np.arange(21) % 3)
    rows = cube.to_dataframe().reset_index()
    theirs = pingouin.mixed_anova(rows, "value", "phase", "scene", "scene_tier")
    ours = rx.mixed_design(cube).sel(term=["tier", "phase", "interaction"])
    close(ours["mixed_p"], theirs["p_unc"])
    close(ours["mixed_eta2"], theirs["np2"])


def test_a_tiers_statistics_are_those_of_its_scenes():
    tiers = np.resize([0, 1, 1, 2], 48)
    x = cubes.values(48, 3, 2)
    x[5, 1, 0] = np.nan
    ours = rx.mixed_design(cubes.cube_of(x, tiers=tiers))
    own = [oracles.complete(x[tiers == tier]) for tier in range(3)]
    close(ours["tier_count"], [12, 23, 12])
    close(ours["tier_phi"], [oracles.phi(each) for each in own])
    close(ours["tier_phi_paired"], [oracles.phi(each, paired=True) for each in own])
    close(ours["tier_p"], [oracles.guarded_p_value(each) for each in own])


def test_clusters_change_the_tests_and_not_the_effect_sizes():
    clusters = np.random.default_rng(0).permutation(np.resize([*range(24), 0, 0, 3, 7], 70))
    x = cubes.values(70, 3, 2)
    x[[4, 9], 0, 1] = np.nan
    x[clusters == 11, 2] = np.nan
    kept = ~np.isnan(x).any(axis=(1, 2))
    present = np.unique(clusters[kept])
    means = np.array([x[kept & (clusters == each)].mean(axis=0) for each in present])
    cube = cubes.cube_of(x, tiers=clusters % 2, clusters=clusters)
    ours, tests = rx.summarize(cube), [*TESTS, "mixed_p", "tier_p", "n_units"]
    on_scenes = rx.summarize(cube.drop_vars("scene_cluster"))
    cubes.assert_same(ours[tests], rx.summarize(cubes.cube_of(means, tiers=present % 2))[tests])
    close(ours["p_value"], oracles.guarded_p_value(means))
    cubes.assert_same(ours, on_scenes, skip=tests)
    cubes.assert_same(rx.summarize(cube, by="scene"), on_scenes)


def test_a_cluster_that_spans_tiers_leaves_the_tiers_untested():
    cube = cubes.cube(60, 3, 2, tiers=np.arange(60) % 2, clusters=np.arange(60) // 3)
    ours = rx.summarize(cube)
    assert ours["mixed_p"].isnull().all() and ours["tier_p"].isnull().all()
    assert ours["mixed_eta2"].notnull().all() and ours["p_value"].notnull()
    assert "cluster_spans_tiers" in cubes.notes(ours)
    assert rx.summarize(cube, by="scene")["mixed_p"].notnull().all()


def test_a_scene_without_a_cluster_stands_alone():
    cube = cubes.cube(30, 3, 2, clusters=[*(np.arange(20) // 2), *range(100, 110)])
    blank = cube["scene_cluster"].where(np.arange(30) < 20, "")
    cubes.assert_same(rx.summarize(cube.assign_coords(scene_cluster=blank)), rx.summarize(cube))


def test_one_cluster_gives_no_p_value():
    ours = rx.summarize(cubes.cube(clusters=[0] * 30))
    assert ours["phi"].notnull()
    assert all(ours[name].isnull().all() for name in TESTS)
    assert cubes.notes(ours)["too_few_for_p"]["unit"] == "cluster"
