"""Extreme values against arbitrary precision."""

from functools import partial

import numpy as np
import pytest

import rpx_xr as rx
from tests import oracles
from tests.analysis import cubes

close = partial(np.testing.assert_allclose, rtol=1e-8, atol=0)


def assert_exact(x, rtol=1e-8):
    ours = rx.summarize(cubes.cube_of(x))
    for name, value in oracles.exact(x, digits=450).items():
        close(ours[name], value, rtol=rtol, err_msg=name)
    return ours


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(1e200, 0), (1e-200, 0), ([1e200, 1e-200, 1], 0), (1e307, 0), (1e-305, 0), (1, 1e9)],
)
def test_extreme_units(scale, offset):
    x = cubes.values(12) * scale + offset
    ours = assert_exact(x)
    close(ours["metric_mean"], (x / 12).sum(axis=0))
    z = rx.standardise(cubes.cube_of(x))
    close(z.std(["scene", "phase"]), 1)
    close(z.mean(["scene", "phase"]), 0, atol=1e-12)


@pytest.mark.parametrize("size", [1e12, -1e50, 1e150])
@pytest.mark.parametrize("phase", [0, 1, 2])
def test_one_diverged_value(size, phase):
    x = cubes.values(12, 3, 2)
    x[3, phase, 1] = size
    assert_exact(x)


@pytest.mark.parametrize(("effect", "below"), [(1.5, 1e-34), (30, 1e-120)])
def test_a_tiny_p_value_keeps_its_digits(effect, below):
    assert 0 < assert_exact(cubes.values(100, 3, 2, effect=effect))["p_value"] < below


def test_an_overwhelming_effect_keeps_its_digits():
    x = cubes.values(12, 3, 2)
    x[:, 1] += 1e3
    assert_exact(x)


@pytest.mark.parametrize(("gap", "available"), [(1e-3, True), (1e-4, True), (1e-6, False)])
def test_paired_statistics_are_singular_past_a_condition_number_of_1e10(gap, available):
    x = cubes.values(20, 3, 2)
    x[..., 1] = x[..., 0] + gap * x[..., 1] + cubes.values(20, 1, 1)[..., 0]
    ours = rx.summarize(cubes.cube_of(x))
    assert ours["status"] == "ok"
    expected = oracles.exact(x)["phi_paired"] if available else np.nan
    close(ours["phi_paired"], expected, rtol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e9)])
def test_intervals_in_extreme_units(scale, offset):
    cube = (cubes.cube() + offset) - offset
    intervals = partial(rx.bootstrap, statistics=["phi", "phi_paired"], n_resamples=200, rng=0)
    cubes.assert_same(intervals(cube), intervals(cube * scale + offset), 1e-8)
