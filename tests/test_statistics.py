"""Whatever is declared as a statistic works in every analysis that takes one."""

import re
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-13)
DRAWS = {"n_resamples": 50, "rng": 0}


def cell_jedi(x):
    return stats.gmean(np.clip((x - cubes.WORST) / (cubes.BEST - cubes.WORST), 0, 1), axis=-1)


def change(x, phase):
    return np.nanmean(x[..., phase] - x[..., 0], axis=1)


def on_shared_scenes(x):
    """Each phase's mean over the scenes that have every phase."""
    return np.nanmean(np.where(np.isnan(x).any(axis=2, keepdims=True), np.nan, x), axis=1)


def win_rate(x):
    others = ~np.eye(len(x), dtype=bool)[..., None, None] & ~np.isnan(x[:, None] - x)
    won = (np.sign(x[:, None] - x) + 1) / 2
    with np.errstate(invalid="ignore"):
        return np.nanmean(np.where(others, won, 0).sum(axis=1) / others.sum(axis=1), axis=(1, 2))


# From (model, scene, phase, metric) values.
PLAIN = {
    "mean[m1]": lambda x: np.nanmean(x[..., 1], axis=(1, 2)),
    "mean[jedi]": lambda x: np.nanmean(cell_jedi(x), axis=(1, 2)),
    "mean[m0,c]": lambda x: np.nanmean(x[..., 2, 0], axis=1),
    "change[m1,b]": lambda x: change(x[..., 1], 1),
    "change[jedi]": lambda x: (change(cell_jedi(x), 1) + change(cell_jedi(x), 2)) / 2,
    "worst[m0]": lambda x: on_shared_scenes(x[..., 0]).min(axis=1),
    "win_rate[m1]": lambda x: win_rate(x[..., 1]),
}


@pytest.fixture(scope="module")
def ragged():
    x = cubes.values(20, 3, 2, models=4).round(1)
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    return cubes.cube_of(x, baseline="a")


@pytest.mark.parametrize("name", PLAIN)
def test_estimates_resamples_and_influence(ragged, name):
    x, counts = ragged.values, cubes.drawn_counts(ragged[0], **DRAWS)
    close(rx.bootstrap(ragged, statistics=name, **DRAWS)["estimate"][:, 0], PLAIN[name](x))
    drawn = rx.bootstrap_distribution(ragged, statistics=name, chunks={"model": 1}, **DRAWS)
    close(drawn[:, 0].T, [PLAIN[name](np.repeat(x, each, axis=1)) for each in counts])
    left_out = rx.influence(ragged, statistics=name)["left_out"][:, 0].values.T
    expected = np.array([PLAIN[name](np.delete(x, scene, axis=1)) for scene in range(20)])
    used = ~np.isnan(x[..., 0]).any(axis=2).T | (name != "worst[m0]")
    assert np.isnan(left_out[used]).mean() < 0.2
    close(left_out, np.where(np.isnan(left_out), np.nan, expected))


@pytest.mark.parametrize("name", [*PLAIN, "phi_rank"])
def test_a_chunked_cube_and_the_scenes_needed(ragged, name):
    ours = rx.bootstrap(ragged, statistics=name, **DRAWS)
    xr.testing.assert_allclose(rx.bootstrap(ragged.chunk(model=1), statistics=name, **DRAWS), ours)
    needed = rx.scenes_needed(ragged, width=0.05, statistic=name, **DRAWS)
    close(needed["current_width"], (ours["ci_high"] - ours["ci_low"])[:, 0])
    close(needed["n_needed"], np.ceil(needed["n_eff"] * (needed["current_width"] / 0.05) ** 2))


def test_a_direction_turns_the_worst_phase_and_the_win_rate_and_is_never_guessed(ragged):
    names = ["worst[m0]", "win_rate[m0]", "mean[m0]"]
    bare = ragged.drop_vars(["best", "worst"])
    unknown = rx.bootstrap(bare, statistics=names, **DRAWS).isel(model=0)
    assert unknown["estimate"].isnull().values.tolist() == [True, True, False]
    assert "no_direction" in cubes.notes(unknown)
    lower = bare.assign_coords(direction=("metric", [-1, -1]))
    ours = rx.bootstrap(lower, statistics=names, **DRAWS)["estimate"]
    close(ours[:, 0], on_shared_scenes(ragged.values[..., 0]).max(axis=1))
    close(ours[:, 1], 1 - win_rate(ragged.values[..., 0]))


def test_a_log_metrics_statistics_are_geometric(ragged):
    options = {"statistics": ["mean[m0]", "change[m0]", "worst[m0]"], **DRAWS}
    logged = rx.bootstrap(np.exp(ragged).assign_coords(log=("metric", [True, True])), **options)
    names = ["estimate", "ci_low", "ci_high"]
    cubes.assert_same(logged[names], np.exp(rx.bootstrap(ragged, **options)[names]))


def test_labels_may_hold_brackets_and_commas():
    cube = cubes.cube(k=2).assign_coords(metric=["f[0.5]", "a,b"], phase=["x]", "b,c", "c"])
    names = ["mean[f[0.5],x]]", "mean[a,b]", "mean[a,b,b,c]", "mean[a,b, c]"]
    ours = rx.bootstrap(cube, statistics=names, **DRAWS)["estimate"]
    x = cube.values
    close(ours, [x[:, 0, 0].mean(), x[..., 1].mean(), x[:, 1, 1].mean(), x[:, 2, 1].mean()])
    with pytest.raises(rx.RpxError, match=r"'a', 'b,c'.*'a,b', 'c'"):
        rx.bootstrap(cube.assign_coords(metric=["a", "a,b"]), statistics="mean[a,b,c]")


@pytest.mark.parametrize(
    "name", ["median[m0]", "mean", "mean[m9]", "mean[m0,z]", "phi[a]", "mean[m0"]
)
def test_an_unknown_statistic_is_an_error(name):
    with pytest.raises(rx.RpxError, match=re.escape(repr(name))):
        rx.bootstrap(cubes.cube(), statistics=name)


@pytest.mark.parametrize("decimals", [0, 9])
def test_phi_rank_is_phi_of_scipys_ranks(decimals):
    x = cubes.values(models=2).round(decimals)
    x[0, 3, 1, 0] = np.nan
    kept = [oracles.complete(run) for run in x]
    ranks = [stats.rankdata(run.reshape(-1, 3), axis=0).reshape(run.shape) for run in kept]
    close(rx.phi(cubes.cube_of(x))["phi_rank"], [oracles.phi(run) for run in ranks])
    ours = rx.bootstrap(cubes.cube_of(x[1]), statistics="phi_rank", **DRAWS).squeeze(drop=True)
    theirs = rx.bootstrap(cubes.cube_of(ranks[1]), statistics="phi", **DRAWS).squeeze(drop=True)
    cubes.assert_same(ours, theirs)


def test_ranks_tell_apart_values_that_differ_in_their_last_digits():
    rng = np.random.default_rng(0)
    x = rng.choice([-7.0, -0.0, 0.0, 1e-200, 3.0], (40, 3, 2)) * (
        1 + rng.integers(20, size=(40, 3, 2)) * 2.0**-52
    )
    ranks = stats.rankdata(x.reshape(-1, 2), axis=0).reshape(x.shape)
    close(rx.phi(cubes.cube_of(x))["phi_rank"], oracles.phi(ranks))


def test_ranks_tell_apart_tiny_values_beside_a_huge_one():
    x = cubes.values() * 1e-200
    x[0, 0, 0] = 1e200
    ranks = stats.rankdata(x.reshape(-1, x.shape[-1]), axis=0).reshape(x.shape)
    close(rx.phi(cubes.cube_of(x))["phi_rank"], oracles.phi(ranks))


def test_phi_rank_leaves_out_a_metric_that_varies_by_rounding_alone():
    x = cubes.values()
    x[..., 0] = [0.3, 0.1 + 0.2, 0.3]
    close(rx.phi(cubes.cube_of(x))["phi_rank"], rx.phi(cubes.cube_of(x[..., 1:]))["phi_rank"])


def test_phi_rank_sees_the_effect_that_an_erratic_scene_hides():
    x = cubes.values(effect=1)
    x[0, 0, 0], x[1, 1, 1], x[2, 2, 2] = 1e3, 1e3, 1e3
    assert cubes.notes(rx.phi(cubes.cube_of(x)))["rank_phi_differs"]["rank_effect"] == "large"


def test_diverged_real_runs_have_a_phi_rank(real_cube):
    ours = rx.phi(real_cube("dysts"))
    assert (ours["status"] == "collinear").sum() == 2 and ours["phi_rank"].notnull().all()
