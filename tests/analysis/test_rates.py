"""Intervals of scores that pile up at the ends of their range, against statsmodels and scipy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import rpx_xr as rx

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-13)


def board(values, direction=1.0, **of_metric):
    """From ([trials,] models, scenes) values of one metric in one phase."""
    values = np.asarray(values, float)
    coords = {name: ("metric", [value]) for name, value in of_metric.items()}
    coords |= {"metric": ["x"], "direction": ("metric", [direction])}
    dims = ("trial", "model", "scene", "phase", "metric")[-values.ndim - 2 :]
    return xr.DataArray(values[..., None, None], coords, dims)


def limits(cube):
    found = rx.means(cube).isel(metric=0).transpose(..., "model", "phase")
    return np.stack([found["overall_mean_low"], found["overall_mean_high"]], axis=-1)


def t_limits(values):
    return np.transpose(stats.ttest_1samp(values, 0, axis=-1).confidence_interval())


def test_eight_of_ten_is_the_textbook_wilson_interval():
    close(limits(board([np.arange(10) < 8]))[0], [0.490, 0.943], atol=5e-4)


@pytest.mark.parametrize("chunks", [None, {"model": 1}])
def test_a_model_with_none_right_takes_its_scale_from_the_others(chunks):
    cube = board([np.zeros(30), 100 * (np.arange(30) < 20)])
    ours = limits(cube.chunk(chunks) if chunks else cube)
    close(ours[0], 100 * np.array(proportion_confint(0, 30, method="wilson")))


def test_a_window_gives_the_scale_too():
    ours = limits(board([np.zeros(30)], best=100.0, worst=0.0))
    close(ours[0], 100 * np.array(proportion_confint(0, 30, method="wilson")))


def test_a_rate_has_wilsons_interval_at_its_own_dispersion():
    x = np.array([1.0] * 17 + [0.0, 0.4, 0.8])
    pile, n = 2 * 18 / 20 - 1, 20
    weights, padded = [*np.ones(n), pile, pile], [*x, 0, 1]
    mean = np.average(padded, weights=weights)
    dispersion = np.average((padded - mean) ** 2, weights=weights) / (mean * (1 - mean))
    t = stats.t.ppf(0.975, n - 1) * np.sqrt(n / (n - 1))
    quantile, size = dispersion * stats.norm.ppf(0.975) + (1 - dispersion) * t, n / dispersion
    theirs = proportion_confint(x.mean() * size, size, 2 * stats.norm.sf(quantile), "wilson")
    close(limits(board([x]))[0], theirs)


def test_one_fractional_cell_changes_little():
    whole, nearly = np.ones((2, 30))
    nearly[0] = 0.99
    close(limits(board([nearly])), limits(board([whole])), atol=0.01)


@pytest.mark.parametrize(("direction", "offset", "scale"), [(1, 1, -1e-4), (-1, 0, 2.5e-5)])
def test_similarities_near_one_and_tiny_errors_keep_students_t(direction, offset, scale):
    values = offset + scale * np.random.default_rng(0).gamma(4, size=(3, 30))
    close(limits(board(values, direction)), t_limits(values))


def test_a_poor_models_errors_do_not_make_a_good_ones_a_rate():
    values = np.random.default_rng(0).gamma(4, size=(2, 30)) * [[2.5e-5], [0.07]]
    assert 0.5 < values.max() < 0.99
    close(limits(board(values, -1.0)), t_limits(values))


def test_a_rating_that_is_mostly_its_top_is_a_rate():
    low, high = limits(board([np.full(30, 10.0)]))[0]
    close([low, high], 10 * np.array(proportion_confint(30, 30, method="wilson")))


def test_no_limit_lies_outside_the_range():
    x = np.array([[[0.1, 0.9], [0.9, 0.2]], [[0.5, 0.4], [0.2, 0.9]]])
    cube = xr.DataArray(
        x[..., None],
        {"phase": ["clean", "b"], "metric": ["x"], "direction": ("metric", [1.0])},
        ("model", "scene", "phase", "metric"),
    )
    found = rx.means(cube).sel(phase="b")
    assert (found["phase_mean_low"] == 0).all() and (found["phase_mean_high"] == 1).all()
    assert found["change_low"][0] == -1 and found["change_high"][0] == 1
    assert rx.compare(cube.isel(phase=[0]), rng=0)["ci_low"].min() == -1
    drawn = rx.bootstrap(cube, statistics=["win_rate[x]", "worst[x]"], rng=0)
    assert drawn["ci_low"].min() == 0 and drawn["ci_high"].max() == 1


@pytest.mark.parametrize("direction", [1.0, -1.0])
@pytest.mark.parametrize("turned_over", [False, True])
def test_thirty_real_win_rates_cover(real_data, direction, turned_over):
    records = pd.read_csv(real_data / "alpaca_eval/records.csv")
    wins = records.pivot(index="model", columns="scene", values="win").dropna(axis=1).to_numpy()
    wins = 1 - wins if turned_over else wins
    picks = np.random.default_rng(0).integers(wins.shape[1], size=(3000, 30))
    low, high = np.moveaxis(limits(board(wins[:, picks].swapaxes(0, 1), direction)), -1, 0)
    truth = wins.mean(axis=1)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.93
    assert low.min() >= 0 and high.max() <= 1
