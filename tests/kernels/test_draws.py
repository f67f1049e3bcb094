"""The distribution of the draws, and what they may depend on."""

import itertools
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from rpx_xr.kernels.draws import all_signs, draw_signs
from tests.analysis import cubes

DRAWS = {"n_resamples": 400, "rng": 3}


def test_scenes_are_drawn_uniformly_and_independently():
    counts = cubes.drawn_counts(cubes.cube(7), n_resamples=20_000, rng=0)
    assert (counts.sum(axis=1) == 7).all()
    assert stats.chisquare(counts.sum(axis=0)).pvalue > 1e-3
    np.testing.assert_allclose(
        np.cov(counts.T), stats.multinomial.cov(7, np.full(7, 1 / 7)), atol=0.04
    )
    assert np.abs(np.corrcoef(counts[1:].T, counts[:-1].T)[:7, 7:]).max() < 0.035


def test_tiers_keep_their_sizes_and_clusters_stay_whole():
    groups = np.resize([2, 0, 1, 1, 3, 2, 2], 30)
    run = cubes.cube(tiers=groups, clusters=groups)
    within, whole = (cubes.drawn_counts(run, by=by, **DRAWS) for by in ("tier", "cluster"))
    for group in range(4):
        assert (within[:, groups == group].sum(axis=1) == (groups == group).sum()).all()
        assert not np.ptp(whole[:, groups == group], axis=1).any()
    assert within.std(axis=0).min() > 0.7 and whole.std(axis=0).min() > 0.7
    np.testing.assert_array_equal(cubes.drawn_counts(run, **DRAWS), whole)


@pytest.mark.parametrize("by", ["scene", "tier", "cluster"])
def test_draws_depend_on_the_seed_and_their_index_alone(by):
    cube = cubes.cube(models=4, tiers=np.arange(30) % 3, clusters=np.arange(30) % 11)
    cube[2, :6] = np.nan
    draw = partial(rx.bootstrap_distribution, by=by, rng=5, n_resamples=120)
    whole = draw(cube).compute()
    same = partial(xr.testing.assert_allclose, rtol=1e-11)
    same(draw(cube, n_resamples=51), whole[..., :51])
    same(draw(cube, chunks={"draw": 17, "model": 3}), whole)
    same(draw(cube[[3, 2]]), whole[[3, 2]])
    same(draw(cube[2]), whole[2])
    same(draw(cube[:, np.random.default_rng(0).permutation(30)]), whole)
    same(draw(cube, statistics=["j_min", "phi"]), whole[:, [2, 0]])
    assert (draw(cube, rng=6) != whole).mean() > 0.99


@pytest.mark.parametrize("n_units", [1, 7, 64, 130])
def test_signs_are_fair_and_depend_on_the_seed_and_their_index_alone(n_units):
    signs = draw_signs(4, 0, 10_000, n_units)
    assert set(np.unique(signs)) == {-1, 1}
    products = np.concatenate([signs.sum(axis=0), (signs.T @ signs)[np.triu_indices(n_units, 1)]])
    assert stats.chi2.sf(np.square(products).sum() / len(signs), len(products)) > 1e-3
    np.testing.assert_array_equal(draw_signs(4, 123, 456, n_units), signs[123:456])
    assert 0.47 < (draw_signs(5, 0, 10_000, n_units) == signs).mean() < 0.53


def test_all_signs_lists_each_pattern_once():
    signs = np.concatenate([all_signs(0, 5, 9), all_signs(5, 2**9, 9)])
    assert sorted(map(tuple, signs)) == list(itertools.product((-1, 1), repeat=9))
    assert (signs[0] == 1).all()
    np.testing.assert_array_equal(signs[::-1], -signs)
