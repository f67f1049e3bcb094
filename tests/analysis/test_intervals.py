"""The default intervals of the statistics that are made of means."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-13)
DRAWS = {"n_resamples": 400, "rng": 3}


def limits(result):
    return [result["ci_low"].item(), result["ci_high"].item()]


def right_or_wrong(x):
    return cubes.cube_of(np.asarray(x, float), best=("metric", [1.0]), worst=("metric", [0.0]))


@pytest.mark.parametrize(("p", "level"), [(2, 0.95), (3, 0.95), (5, 0.8)])
def test_jedi_and_j_min_take_t_intervals(p, level):
    run = cubes.cube(30, p, 2, effect=0.1)
    bounds, tail = (run["best"].values, run["worst"].values), (1 - level) / 2
    cells = np.array([oracles.jedi_phases(scene[None], *bounds) for scene in run.values])
    ours = rx.bootstrap(run, confidence_level=level, **DRAWS)
    overall = stats.ttest_1samp(cells.mean(axis=1), 0).confidence_interval(level)
    close(limits(ours.sel(statistic="jedi")), overall)
    phases = stats.t(29, cells.mean(axis=0), stats.sem(cells))
    close(limits(ours.sel(statistic="j_min")), [phases.ppf(q).min() for q in (tail, 1 - tail / p)])


def test_the_worst_phase_of_an_error_mirrors_that_of_a_score():
    run = cubes.cube(30, 4, 1, effect=0.1)
    mirrored = (-run).assign_coords(best=-run["best"], worst=-run["worst"])
    score, error = (rx.bootstrap(each, statistics="worst[m0]", **DRAWS) for each in (run, mirrored))
    close(score["estimate"], run.mean("scene").min())
    close(error["estimate"], -score["estimate"])
    close(limits(error), -np.array(limits(score))[::-1])


@pytest.mark.parametrize("statistic", ["jedi", "j_min", "mean[m0]", "worst[m0]", "mean[jedi]"])
def test_fifty_right_answers_out_of_fifty_leave_room(statistic):
    ours = rx.bootstrap(right_or_wrong(np.ones((50, 1, 1))), statistics=statistic, **DRAWS)
    close(limits(ours), proportion_confint(50, 50, method="wilson"))


def test_right_or_wrong_cells_have_the_intervals_of_means():
    run = right_or_wrong(np.random.default_rng(0).random((30, 3, 1)) < 0.9)
    names = {"mean[m0]": "overall_mean", "jedi": "overall_mean", "change[m0]": "overall_change"}
    names |= {"mean[m0,b]": "phase_mean", "change[m0,b]": "change"}
    ours = rx.bootstrap(run, statistics=list(names), baseline="a", **DRAWS)
    means = rx.means(run, baseline="a").sel(phase="b")
    for name, variable in names.items():
        expected = [means[f"{variable}_{end}"].item() for end in ("low", "high")]
        close(limits(ours.sel(statistic=name)), expected, err_msg=name)


@pytest.mark.parametrize(("n", "rate"), [(30, 0.97), (30, 0.5)])
def test_intervals_of_right_or_wrong_cells_cover(n, rate):
    run = right_or_wrong(np.random.default_rng(0).random((500, n, 3, 1)) < rate)
    ours = rx.bootstrap(run, statistics=["jedi", "j_min"], n_resamples=50, rng=0)
    assert (((ours["ci_low"] <= rate) & (rate <= ours["ci_high"])).mean("model") >= 0.92).all()


def test_a_change_to_a_small_phase_has_welchs_degrees_of_freedom():
    x = cubes.values(206, 2, 1)
    x[200:, 0] = x[:200, 1] = np.nan
    options = {"statistics": "change[m0]", "baseline": "a", **DRAWS}
    welch = stats.ttest_ind(x[200:, 1, 0], x[:200, 0, 0], equal_var=False)
    ours = rx.bootstrap(cubes.cube_of(x), confidence_level=0.8, **options)
    assert welch.df < 6
    close(limits(ours), welch.confidence_interval(0.8))


def test_a_phase_of_one_cell_leaves_its_statistics_without_an_interval():
    x = cubes.values(30, 3, 1)
    x[1:, 2] = np.nan
    ours = rx.bootstrap(
        cubes.cube_of(x), statistics=["change[m0]", "worst[m0]"], baseline="a", **DRAWS
    )
    assert ours["estimate"].notnull().all()
    assert ours["ci_low"].isnull().all()
    assert set(cubes.notes(ours)) == {"one_unit"}


@pytest.mark.parametrize("unit", [1e200, 1e120, 1e-120, 1e-200])
def test_bca_does_not_depend_on_the_unit(unit):
    x, options = np.exp(cubes.values(k=1)), {"statistics": "mean[m0]", "method": "bca", **DRAWS}
    plain, scaled = (rx.bootstrap(cubes.cube_of(each), **options) for each in (x, x * unit))
    close(np.divide(limits(scaled), unit), limits(plain))
