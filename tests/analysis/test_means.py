"""Means and changes against pandas, and their intervals against scipy and statsmodels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import rpx_xr as rx
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-13)
NAMES = ("phase_mean", "change", "overall_mean", "overall_change")
ALL = [name + end for name in NAMES for end in ("", "_low", "_high")]


def means_of(x, *, baseline="a", by=None, confidence_level=0.95, **coords):
    """Of (scene, phase) values."""
    cube = cubes.cube_of(np.asarray(x, float)[..., None], **coords)
    options = {"baseline": baseline, "by": by, "confidence_level": confidence_level}
    return rx.means(cube, **options).squeeze("metric")


def limits(result, name, phase=None):
    own = result if phase is None else result.sel(phase=phase)
    return [own[f"{name}_low"].item(), own[f"{name}_high"].item()]


def scores(n=40, p=3, seed=0):
    return cubes.values(n, p, 1, seed=seed)[..., 0]


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_a_complete_design_has_the_t_intervals(level):
    x = scores()
    ours = means_of(x, confidence_level=level)

    def one_sample(values):
        return stats.ttest_1samp(values, 0).confidence_interval(level)

    close(limits(ours, "phase_mean", "b"), one_sample(x[:, 1]))
    close(limits(ours, "change", "c"), stats.ttest_rel(x[:, 2], x[:, 0]).confidence_interval(level))
    close(limits(ours, "overall_mean"), one_sample(x.mean(axis=1)))
    close(limits(ours, "overall_change"), one_sample(x[:, 1:].mean(axis=1) - x[:, 0]))
    assert limits(ours, "change", "a") == [0, 0] and ours["paired"].all()
    assert ours["worst_phase"] == "abc"[x.mean(axis=0).argmin()] and not cubes.notes(ours)


def test_a_ragged_design_uses_every_cell_and_pairs_what_it_can():
    x = scores()
    x[:5, 0], x[30:, 1], x[::3, 2] = np.nan, np.nan, np.nan
    ours, table = means_of(x), pd.DataFrame(x)
    changes = table.sub(table[0], axis=0)
    close(ours["phase_mean"], table.mean())
    close(ours["n_cells"], table.count())
    close(ours["overall_mean"], np.nanmean(x))
    close(ours["change"], changes.mean())
    close(ours["overall_change"], changes.mean()[1:].mean())
    paired = stats.ttest_rel(x[:, 1], x[:, 0], nan_policy="omit")
    close(limits(ours, "change", "b"), paired.confidence_interval())

    left_out = np.array([np.nanmean(np.delete(x, scene, axis=0)) for scene in range(40)])
    n = np.isfinite(x).any(axis=1).sum()
    error = np.sqrt((n - 1) * left_out[np.isfinite(x).any(axis=1)].var())
    close(limits(ours, "overall_mean"), stats.t.interval(0.95, n - 1, np.nanmean(x), error))


def test_phases_with_scenes_of_their_own_take_welchs_interval():
    x = scores(p=2) * [1, 5]
    x[12:, 0], x[:12, 1] = np.nan, np.nan
    ours = means_of(x)
    welch = stats.ttest_ind(x[12:, 1], x[:12, 0], equal_var=False).confidence_interval()
    close(limits(ours, "change", "b"), welch)
    close(limits(ours, "overall_change"), welch)
    assert cubes.notes(ours)["unpaired"] == {"phases": ["b"]}


@pytest.mark.parametrize(("n_both", "paired"), [(5, True), (4, False)])
def test_a_change_is_paired_from_half_of_the_smaller_phase(n_both, paired):
    x = scores(p=2)
    x[10:, 0], x[: 10 - n_both, 1] = np.nan, np.nan
    ours = means_of(x).sel(phase="b")
    assert ours["paired"] == paired
    close(ours["change"], np.nanmean(x[:, 1] - x[:, 0]) if paired else np.diff(np.nanmean(x, 0))[0])


def test_clusters_take_the_cluster_robust_interval():
    x, clusters = scores(), np.arange(40) % 10
    ours = means_of(x, clusters=clusters)
    for name, values in (("phase_mean", x[:, 1]), ("change", x[:, 1] - x[:, 0])):
        fit = sm.OLS(values, np.ones(40)).fit(
            cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True
        )
        close(limits(ours, name, "b"), fit.conf_int()[0])
    cubes.assert_same(means_of(x, clusters=clusters, by="scene"), means_of(x))


def test_only_units_with_cells_count():
    x = scores()
    x[30:] = np.nan
    cubes.assert_same(
        means_of(x, clusters=np.arange(40) // 3), means_of(x[:30], clusters=np.arange(30) // 3)
    )


def test_tiers_take_the_stratified_interval():
    tiers = np.repeat([0, 1, 2], [20, 12, 8])
    x = scores() + 5 * tiers[:, None]
    groups = pd.Series(x[:, 1]).groupby(tiers)
    error = np.sqrt((groups.var() * groups.size()).sum()) / 40
    expected = stats.t.interval(0.95, 37, x[:, 1].mean(), error)
    close(limits(means_of(x, tiers=tiers, by="tier"), "phase_mean", "b"), expected)


@pytest.mark.parametrize("right", [0, 1, 25, 49, 50])
def test_right_or_wrong_cells_take_wilsons_interval(right):
    ours = means_of((np.arange(50) < right)[:, None])
    expected = proportion_confint(right, 50, method="wilson")
    close(limits(ours, "phase_mean", "a"), expected)
    close(limits(ours, "overall_mean"), expected)


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (1, 0), (3, 20)])
def test_a_paired_change_of_right_or_wrong_cells_is_bonett_and_prices(gained, lost):
    x = np.ones((200, 2))
    x[:gained, 0], x[200 - lost :, 1] = 0, 0
    ours = limits(means_of(x), "change", "b")
    close(ours, stats.ttest_1samp([*(x[:, 1] - x[:, 0]), -1, 1], 0).confidence_interval())
    centre = (gained - lost) / 202
    error = np.sqrt(((gained + lost + 2) / 202 - centre**2) / 202)
    close(ours, stats.norm.interval(0.95, centre, error), atol=0.02 * error)


def test_an_unpaired_change_of_right_or_wrong_cells_is_agresti_and_caffos():
    x = np.full((500, 2), np.nan)
    x[:200, 0], x[200:, 1] = 1, np.arange(300) < 280
    expected = confint_proportions_2indep(280, 300, 200, 200, "agresti-caffo")
    close(limits(means_of(x), "change", "b"), expected, atol=3e-4)


def test_a_log_metric_has_geometric_means_and_ratios():
    x = scores()
    ours, logs = means_of(np.exp(x), log=("metric", [True])), means_of(x)
    close(ours["phase_mean"], stats.gmean(np.exp(x)))
    cubes.assert_same(ours[ALL], np.exp(logs[ALL]))


@given(st.sampled_from([1e-200, -3.0, 1e200]), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_units_and_offsets(scale, offset, seed):
    x = scores(20, seed=seed)
    x[seed % 20, seed % 3] = np.nan
    plain, moved = means_of(x), means_of((x + offset) * scale)
    for name, shift in (("phase_mean", offset), ("change", 0)):
        expected = (np.array(limits(plain, name, "b")) + shift) * scale
        close(limits(moved, name, "b"), np.sort(expected), rtol=1e-7, atol=0)


def test_the_baseline_is_the_options_else_the_protocols_else_clean():
    cube = cubes.cube().assign_coords(phase=["a", "clean", "c"])
    assert rx.means(cube)["baseline"] == "clean"
    assert rx.means(cube.assign_coords(baseline="c"))["baseline"] == "c"
    assert rx.means(cube.assign_coords(baseline="c"), baseline="a")["baseline"] == "a"
    without = rx.means(cubes.cube())
    assert without["change"].isnull().all() and without["overall_change"].isnull().all()
    assert without["phase_mean"].notnull().all() and "no_baseline" in cubes.notes(without)


def test_what_a_run_lacks_is_unavailable_with_a_reason():
    x = cubes.values(k=1, models=3)
    x[0, :, 0], x[1, :, 2], x[2, 1:] = np.nan, np.nan, np.nan
    ours = rx.means(cubes.cube_of(x), baseline="a").squeeze("metric")
    assert cubes.codes(ours) == [{"lacks_phase", "lacks_baseline"}, {"lacks_phase"}, {"one_unit"}]
    assert ours["change"][0].isnull().all() and ours["overall_change"][0].isnull()
    close(ours["overall_change"][1], ours["change"][1, 1])
    close(ours["overall_change_low"][1], ours["change_low"][1, 1])
    assert ours["phase_mean"][2].notnull().all() and ours["phase_mean_low"][2].isnull().all()


def test_values_are_divided_by_the_model_that_they_are_relative_to():
    cube = np.exp(cubes.cube(models=3))
    cube[0, 0, 1, 0] = np.nan
    relative = cube.assign_coords(relative_to="model0")
    ours, by_hand = rx.means(relative, baseline="a"), rx.means(cube / cube.values[0], baseline="a")
    cubes.assert_same(ours[ALL].isel(model=[1, 2]), by_hand[ALL].isel(model=[1, 2]))
    assert (ours["phase_mean_low"][0] == 1).all() and (ours["phase_mean_high"][0] == 1).all()
    assert cubes.notes(ours.isel(model=1))["no_reference_cell"] == {"n": 1, "model": "model0"}
    xr.testing.assert_identical(rx.means(relative.chunk(model=1), baseline="a").compute(), ours)


def test_phi_takes_ratios_and_logarithms_and_jedi_the_values_as_read():
    cube = np.exp(cubes.cube(models=3) / 3)
    ours = rx.summarize(cube.assign_coords(relative_to="model0", log=("metric", [True] * 3)))
    close(ours["phi"][1:], rx.phi(np.log(cube / cube.values[0]))["phi"][1:])
    close(ours["jedi"], rx.jedi(cube)["jedi"])


@pytest.mark.parametrize(
    ("coords", "words"),
    [
        ({"log": ("metric", [False, True, False])}, "log.*'m1' in scene"),
        ({"relative_to": "model0"}, "'model0' has a value that is not positive"),
        ({"relative_to": "naive"}, "no model 'naive'"),
    ],
)
def test_values_that_cannot_be_logged_or_divided_by_are_refused(coords, words):
    with pytest.raises(rx.RpxError, match=words):
        rx.means(cubes.cube(models=2).assign_coords(coords))


def test_a_real_ragged_board_agrees_with_pandas(real_cube):
    cube = real_cube("gift_eval").squeeze("task")
    ours, cells = rx.means(cube, baseline="short"), cube.to_series().dropna()
    changes = cells.unstack("phase").pipe(lambda table: table.sub(table["short"], axis=0)).stack()
    for name, expected in {
        "phase_mean": cells.groupby(["model", "phase", "metric"]).mean(),
        "overall_mean": cells.groupby(["model", "metric"]).mean(),
        "change": changes.groupby(["model", "phase", "metric"]).mean(),
    }.items():
        close(ours[name].to_series()[expected.index], expected, err_msg=name)


def test_intervals_from_very_unequal_clusters_cover():
    """On the clusters' own number of degrees of freedom, they cover about 88% of the time."""
    sizes, rng = [1, 1, 2, 2, 3, 5, 8, 13, 25, 40], np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(3000, 10, 3, 1)), sizes, axis=1) + rng.normal(
        size=(3000, 100, 3, 1)
    )
    ours = rx.means(cubes.cube_of(x, clusters=np.repeat(range(10), sizes)), baseline="a").sel(
        phase="b"
    )
    for name in NAMES:
        assert ((ours[f"{name}_low"] <= 0) & (ours[f"{name}_high"] >= 0)).mean() >= 0.9, name


@pytest.mark.parametrize("unpaired", [False, True])
def test_right_answers_in_percent_have_the_same_intervals(unpaired):
    x = (scores(30) > -1.2).astype(float)
    x[:, 2] = 1
    if unpaired:
        x[:15, 0] = x[15:, 1] = np.nan
    shares, percents = means_of(x), means_of(100 * x)
    for name in ALL:
        close(percents[name], 100 * shares[name], err_msg=name)


def test_a_perfect_phase_beside_graded_ones_takes_wilsons_interval():
    x = 0.5 + scores(30) / 20
    x[:, 0] = 1
    ours = means_of(x, best=("metric", [1.0]), worst=("metric", [0.0]))
    close(limits(ours, "phase_mean", "a"), proportion_confint(30, 30, method="wilson"))
    close(limits(ours, "phase_mean", "b"), stats.ttest_1samp(x[:, 1], 0).confidence_interval())
    close(
        limits(ours, "change", "b"),
        stats.ttest_1samp([*(x[:, 1] - 1), -1, 1], 0).confidence_interval(),
    )


@pytest.mark.parametrize(
    ("phases", "baseline"), [([0.5, 0.0], 0), (["x", "EN"], "en"), (["x", "Clean"], None)]
)
def test_the_baseline_may_be_spelled_as_reading_allows(phases, baseline):
    x = scores(p=2)
    ours = means_of(x, phase=phases, baseline=baseline)
    assert ours["baseline"] == str(phases[1])
    close(ours["overall_change"], np.mean(x[:, 0] - x[:, 1]))


@pytest.mark.parametrize("lacking", [slice(10), slice(None)])
def test_jedi_keeps_the_scenes_that_the_reference_lacks(lacking):
    x = 1 + np.abs(cubes.values(models=2)) / 3
    x[1, lacking] = np.nan
    plain, relative = cubes.cube_of(x), cubes.cube_of(x, relative_to="model1")
    names = ["jedi", "j_min", "jedi_phase", "metric_mean"]
    cubes.assert_same(rx.summarize(plain)[names], rx.summarize(relative)[names])
    options = {"statistics": ["jedi", "mean[jedi]"], "n_resamples": 50, "rng": 0}
    ours, expected = rx.bootstrap(relative, **options), rx.bootstrap(plain, **options)
    cubes.assert_same(ours, expected, skip=["notes", "note_codes"])


@pytest.mark.parametrize(("n_shared", "worst"), [(10, "b"), (4, "a")])
def test_the_worst_phase_is_judged_on_the_scenes_that_all_phases_have(n_shared, worst):
    """Phase b is worse in every scene, but only a has the hard ones."""
    x = np.full((40, 2), np.nan)
    x[:n_shared], x[10:30, 0], x[30 : 40 - n_shared, 1] = [2, 1], -2, 1
    assert means_of(x)["worst_phase"] == worst
    found = rx.bootstrap(cubes.cube_of(x[..., None]), statistics="worst[m0]", rng=0)["estimate"]
    close(found, 1 if worst == "b" else np.nanmean(x[:, 0]))
