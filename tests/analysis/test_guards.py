"""What is unavailable is NaN with a reason, and never stops another run or JEDI."""

import numpy as np
import pytest

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

ROBUSTNESS = [
    *("phi", "phi_paired", "phi_wilks", "phi_pillai", "wilks_lambda", "pillai_trace"),
    *("p_value", "p_blocked", "transition_phi", "transition_t2", "transition_p"),
    *("transition_p_holm", "tier_phi", "tier_phi_paired", "tier_p", "mixed_eta2", "mixed_p"),
]
PAIRED = ["phi_paired", "p_value", "p_blocked", "transition_phi", "transition_p"]


def summary_of(x, **options):
    return rx.summarize(cubes.cube_of(x), **options)


def spoiled(where, value):
    x = cubes.values()
    x[where] = value
    return x


COLLINEAR = {"first": "m1", "second": "m2", "scenes": ["s007"]}
# The values, the status, and the code of the note with some of its arguments.
SPOILED = {
    "absent": (spoiled(..., np.nan), "absent", {}),
    "three scenes": (
        spoiled(np.s_[3:], np.nan),
        "too_few_scenes",
        {"too_few_scenes": {"needed": 4, "n": 3}},
    ),
    "one scene": (spoiled(np.s_[1:], np.nan), "too_few_scenes", {"too_few_scenes": {"n": 1}}),
    "lacks a phase": (
        spoiled(np.s_[:, 1], np.nan),
        "too_few_scenes",
        {"no_values": {"labels": ["b"]}},
    ),
    "lacks a metric": (
        spoiled(np.s_[..., 2], np.nan),
        "too_few_scenes",
        {"no_values": {"labels": ["m2"]}},
    ),
    "constant": (spoiled(..., 0.3), "no_variation", {"all_constant": {}}),
    "zero": (spoiled(..., 0), "no_variation", {"all_constant": {}}),
    "only between phases": (
        spoiled(np.s_[..., 1], [0.1, 0.2, 0.4]),
        "no_variation",
        {"no_scene_variation": {"metrics": ["m1"]}},
    ),
    "copy": (
        spoiled(np.s_[..., 2], 3 * cubes.values()[..., 0]),
        "collinear",
        {"collinear": {"first": "m0", "second": "m2", "scenes": []}},
    ),
    "diverged": (spoiled(np.s_[7, 1, 1:], 1e30), "collinear", {"collinear": COLLINEAR}),
    "two diverged": (
        spoiled(np.s_[7:9, 1, :2], 1e9),
        "collinear",
        {"collinear": {"scenes": ["s007", "s008"]}},
    ),
}


def assert_noted(result, expected):
    found = cubes.notes(result)
    for code, arguments in expected.items():
        assert {name: found[code][name] for name in arguments} == arguments


@pytest.mark.parametrize(("x", "status", "reasons"), SPOILED.values(), ids=SPOILED)
def test_a_spoiled_run(x, status, reasons):
    cube = cubes.cube_of(np.stack([x, cubes.values(seed=1)]), tiers=np.arange(30) % 2)
    both = rx.summarize(cube)
    bad = both.isel(model=0)
    assert bad["status"] == status
    assert bad["effect"] == ""
    assert [name for name in ROBUSTNESS if bad[name].notnull().any()] == []
    assert_noted(bad, reasons)
    assert bad["n_eff"] == len(oracles.complete(x))
    if bad["n_eff"]:
        np.testing.assert_allclose(bad["jedi"], cubes.plain("jedi", cube[0]))
    else:
        assert bad["jedi"].isnull() and bad["j_min"].isnull() and bad["worst_phase"] == ""
    cubes.assert_same(both.isel(model=1), rx.summarize(cube[1]))

    intervals = rx.bootstrap(cube, statistics=["phi", "phi_paired"], n_resamples=50, rng=0)
    for name in ("estimate", "ci_low", "ci_high", "debiased", "resample_mean", "standard_error"):
        assert intervals[name][0].isnull().all() and intervals[name][1].notnull().all()
    tested = rx.permutation_test(cube, n_resamples=50, rng=0)
    assert tested["p_value"].isnull().values.tolist() == [True, False]
    assert_noted(tested.isel(model=0), reasons)


@pytest.mark.parametrize(
    "shape", [(2, 2, 1), (3, 3, 1), (3, 2, 2), (5, 3, 2), (6, 4, 3), (12, 3, 3)]
)
def test_coarse_scores_meet_the_same_guards_as_a_plain_implementation(shape):
    x = cubes.coarse(*shape, models=150)
    ours = summary_of(x)
    ours["first_transition"] = ours["transition_phi"][:, 0]
    plain = [oracles.guarded(run) for run in x]
    assert ours["status"].values.tolist() == [run["status"] for run in plain]
    assert ours["status"].to_series().nunique() > 1
    for name in ("phi", "phi_paired", "p_value", "first_transition"):
        np.testing.assert_allclose(ours[name], [run[name] for run in plain], 1e-7, err_msg=name)
        assert (ours["notes"][ours[name].isnull()] != "").all()


def test_a_clean_run_has_no_notes():
    ours = rx.summarize(cubes.cube(60, tiers=np.arange(60) % 3, effect=2))
    assert (ours["status"], cubes.notes(ours)) == ("ok", {})
    assert all(ours[name].notnull().all() for name in ours.data_vars)


def test_the_collinearity_thresholds_apply_to_the_condition_number():
    x = cubes.values()
    x[..., 2] = x[..., 1] + 0.2 * x[..., 2]
    condition = oracles.condition_number(x)
    assert 30 < condition < 1000
    warned = summary_of(x)
    np.testing.assert_allclose(warned["condition_number"], condition)
    assert warned["status"] == "ok"
    assert_noted(warned, {"nearly_collinear": {"first": "m1", "second": "m2"}})
    assert "nearly_collinear" not in cubes.notes(summary_of(x, condition_warning=1.001 * condition))
    assert summary_of(x, condition_limit=1.001 * condition)["status"] == "ok"
    assert summary_of(x, condition_limit=0.999 * condition)["status"] == "collinear"


def test_no_limit_admits_a_singular_matrix():
    assert summary_of(SPOILED["copy"][0], condition_limit=np.inf)["status"] == "collinear"


def test_no_scene_is_blamed_for_metrics_that_are_collinear_anyway():
    x = SPOILED["copy"][0].copy()
    x[4, 0] *= 1e6
    assert_noted(summary_of(x), {"collinear": {"scenes": []}, "diverged": {"scenes": ["s004"]}})


@pytest.mark.parametrize(
    "constant", [0.0, -7.0, 1e300, 0.1 * (1 + 1e-13 * cubes.values(k=1)[..., 0])], ids=range(4)
)
@pytest.mark.parametrize("k", [2, 4])
def test_a_constant_metric_is_left_out(constant, k):
    cube = cubes.cube(30, 3, k, tiers=np.arange(30) % 2)
    cube[..., 0] = constant
    ours, without = rx.summarize(cube), rx.summarize(cube[..., 1:])
    names = [*ROBUSTNESS, "n_metrics", "df1", "df2", "condition_number"]
    cubes.assert_same(ours[names], without[names])
    assert_noted(ours, {"constant_metric": {"metrics": ["m0"]}})
    options = {"statistics": ["phi", "phi_paired", "phi_pillai"], "n_resamples": 100, "rng": 0}
    cubes.assert_same(rx.bootstrap(cube, **options), rx.bootstrap(cube[..., 1:], **options))


def test_a_range_just_above_rounding_is_not_constant():
    x = cubes.values()
    x[..., 0] = 1 + 1e-11 * x[..., 0]
    ours = summary_of(x)
    assert ours["n_metrics"] == 3
    np.testing.assert_allclose(ours["phi"], oracles.exact(x)["phi"], 1e-9)


def test_a_metric_that_no_phase_changes_is_left_out_of_the_paired_statistics():
    x = cubes.values()
    x[..., 1] = x[:, :1, 1]
    ours = summary_of(x)
    cubes.assert_same(ours[PAIRED], summary_of(x[..., [0, 2]])[PAIRED])
    np.testing.assert_allclose(ours["phi"], oracles.phi(x))
    assert_noted(ours, {"unchanged_metric": {"metrics": ["m1"]}})


@pytest.mark.parametrize("rounding", [0, 1e-15])
def test_a_run_that_no_phase_changes_has_phi_and_p_of_one(rounding):
    x = cubes.values()[:, [0, 0, 0]] * (1 + rounding * cubes.values(seed=1))
    ours = summary_of(x)
    for name in ("phi", *PAIRED):
        np.testing.assert_allclose(ours[name], 1, err_msg=name)
    intervals = rx.bootstrap(cubes.cube_of(x), statistics=["phi", "phi_paired"], rng=0)
    np.testing.assert_allclose([intervals["ci_low"], intervals["ci_high"]], 1)


def test_an_unchanged_metric_is_left_out_of_that_transition_alone():
    x = cubes.values()
    x[:, 1, 0] = x[:, 0, 0]
    expected = [oracles.phi(each, paired=True) for each in (x[:, :2, 1:], x[:, 1:], x[:, ::2])]
    np.testing.assert_allclose(summary_of(x)["transition_phi"], expected)


def test_the_same_shift_in_every_scene_has_no_paired_error():
    ours = summary_of(cubes.values()[:, :1] + np.array([0, 0.1, 0.3])[:, None])
    assert ours["status"] == "ok" and ours["phi"] < 1
    assert all(ours[name].isnull().all() for name in PAIRED if name != "p_blocked")
    assert "no_paired_phi" in cubes.notes(ours)


def test_too_few_scenes_for_p_value_still_have_p_blocked():
    few, enough = summary_of(cubes.values(6)), summary_of(cubes.values(7))
    assert few["p_value"].isnull() and few["p_blocked"].notnull() and enough["p_value"].notnull()
    assert_noted(few, {"too_few_for_p": {"needed": 7, "n": 6}})
    assert rx.permutation_test(cubes.cube(6), rng=0)["p_value"].notnull()


def test_a_small_tier_has_no_phi():
    ours = rx.summarize(cubes.cube(tiers=[0] * 26 + [1] * 3 + [2]))
    assert ours["tier_count"].values.tolist() == [26, 3, 1]
    for name in ("tier_phi", "tier_phi_paired", "tier_p"):
        assert ours[name].isnull().values.tolist() == [False, True, True]
    assert_noted(ours, {"tier_unavailable": {"tiers": ["tier1", "tier2"]}})


def test_a_tier_too_small_for_its_p_value_has_a_reason():
    ours = rx.summarize(cubes.cube(tiers=[0] * 24 + [1] * 6))
    assert ours["tier_phi"][1].notnull() and ours["tier_p"][1].isnull()
    assert_noted(ours, {"tier_unavailable": {"tiers": ["tier1"], "statistic": "p-value"}})


def test_a_metric_that_is_constant_in_a_tier_is_left_out_of_it_with_a_note():
    x = cubes.values()
    x[15:, :, 0] = 1
    ours = rx.summarize(cubes.cube_of(x, tiers=np.arange(30) // 15))
    np.testing.assert_allclose(ours["tier_phi"], [oracles.phi(x[:15]), oracles.phi(x[15:, :, 1:])])
    assert_noted(ours, {"constant_in_tier": {"tier": "tier1", "metrics": ["m0"]}})


def test_a_tier_is_guarded_on_the_whole_runs_scale():
    x = cubes.values()
    x[15:, :, 0] /= 100
    assert summary_of(x[15:])["status"] == "ok"
    ours = rx.summarize(cubes.cube_of(x, tiers=np.arange(30) // 15))
    assert ours["tier_phi"].isnull().values.tolist() == [False, True]


def test_a_singular_mixed_design_is_unavailable():
    ours = rx.summarize(cubes.cube(8, tiers=np.arange(8) % 3))
    for name in ("mixed_eta2", "mixed_p"):
        assert ours[name].dropna("term")["term"].values.tolist() == ["tier"]
    assert_noted(ours, {"untested_term": {"terms": ["phase", "interaction"]}})


@pytest.mark.parametrize("tiers", [["x"] * 30, [""] + ["x", "y"] * 14 + ["x"]])
def test_tier_statistics_need_two_tiers_and_one_for_every_scene(tiers):
    ours = rx.summarize(cubes.cube().assign_coords(scene_tier=("scene", tiers)))
    assert ours["mixed_eta2"].isnull().all() and ours["tier_phi"].isnull().all()
    assert {"untiered_scenes", "too_few_tiers"} & set(cubes.notes(ours))


def test_a_dropped_scene_needs_no_tier():
    cube = cubes.cube().assign_coords(scene_tier=("scene", [""] + ["x", "y"] * 14 + ["x"]))
    cube[0, 1] = np.nan
    cubes.assert_same(rx.summarize(cube)[ROBUSTNESS], rx.summarize(cube[1:])[ROBUSTNESS])


def test_only_a_scene_with_some_value_counts_as_dropped():
    x = cubes.values()
    x[2], x[5, 0], x[9, 2, 1] = np.nan, np.nan, np.nan
    ours = summary_of(x)
    assert (ours["n_eff"], ours["n_dropped"]) == (27, 2)
    assert ours["scene"][ours["dropped"]].values.tolist() == ["s005", "s009"]
    np.testing.assert_allclose(ours["metric_mean"], oracles.complete(x).mean(axis=0))


def test_values_of_dropped_scenes_count_for_nothing():
    x = cubes.values()
    x[4] = 1e300
    x[4, 0, 0] = np.nan
    ours, without = summary_of(x), summary_of(np.delete(x, 4, axis=0))
    cubes.assert_same(ours, without, skip=["dropped", "n_dropped"])


def test_jedi_without_bounds_says_how_to_give_them():
    ours = rx.summarize(cubes.cube().drop_vars(["best", "worst"]))
    assert ours["phi"].notnull() and ours["jedi"].isnull() and ours["jedi_phase"].isnull().all()
    assert_noted(ours, {"no_window": {"metrics": ["m0", "m1", "m2"]}})


def test_one_zero_desirability_zeroes_its_cell_and_the_bounds_are_inside():
    x = np.full((2, 2, 2), cubes.BEST)
    x[0, 0, 0], x[1, 1, 1] = cubes.WORST, cubes.BEST + 1e-9
    ours = rx.jedi(cubes.cube_of(x))
    assert ours["jedi_phase"].values.tolist() == [0.5, 1.0]
    assert (ours["jedi"], ours["j_min"], ours["n_out_of_bounds"]) == (0.75, 0.5, 1)


def test_a_percentage_is_not_clipped_to_a_perfect_score():
    cube = cubes.cube_of(84 + cubes.values(k=1), metric=["delta1"]).drop_vars(["best", "worst"])
    ours = rx.summarize(cube)
    assert ours["jedi"].isnull() and "wrong_unit" in cubes.notes(ours)
    assert rx.bootstrap(cube, statistics="jedi", rng=0)["ci_low"].isnull()


def test_a_task_with_one_phase_keeps_its_jedi_and_stops_no_other():
    x = cubes.values(models=2)
    x[0, :, 1:] = np.nan
    cube = cubes.cube_of(x).rename(model="task")
    ours = rx.summarize(cube)
    assert ours["status"].values.tolist() == ["too_few_phases", "ok"]
    np.testing.assert_allclose(ours["j_min"][0], cubes.plain("jedi", cube[0, :, :1]))
    intervals = rx.bootstrap(cube, n_resamples=50, rng=0)
    assert intervals["ci_low"].isnull().values.tolist() == [[True, False, False], [False] * 3]


def test_a_cube_in_which_no_run_keeps_a_scene_has_its_means():
    records = rx.simulate(n_models=1, rng=0).query("phase != 'clean'")
    tree = rx.analyze(rx.from_records(records), n_resamples=50, rng=0)
    assert_noted(tree["summary"], {"no_values": {"labels": ["clean"]}})
    np.testing.assert_allclose(
        tree["means/overall_mean"].sel(metric="rmse"), records["rmse"].mean()
    )


@pytest.mark.parametrize("analysis", [rx.summarize, rx.phi, rx.transitions, rx.bootstrap])
def test_one_phase_has_no_phi_and_says_so(analysis):
    assert "too_few_phases" in cubes.notes(analysis(cubes.cube().sel(phase="a")))


def test_each_part_of_the_summary_notes_only_its_own():
    cube = cubes.cube_of(SPOILED["copy"][0]).drop_vars(["best", "worst"])
    assert set(cubes.notes(rx.summarize(cube))) == {"collinear", "no_window"}
    assert set(cubes.notes(rx.phi(cube))) == {"collinear"}
    assert set(cubes.notes(rx.jedi(cube))) == {"no_window"}
    small_tier = cubes.cube(tiers=[0] * 29 + [1], effect=2)
    assert "tier_unavailable" in cubes.notes(rx.mixed_design(small_tier))
    assert cubes.notes(rx.transitions(small_tier)) == cubes.notes(rx.phi(small_tier)) == {}
