import inspect
import subprocess
import sys

import pytest
import xarray as xr

import rpx_xr as rx
from tests.analysis import cubes

DRAWS = {"n_resamples": 50, "rng": 1}
CALLS = {
    **dict.fromkeys(["analyze", "bootstrap", "bootstrap_distribution"], DRAWS),
    **dict.fromkeys(["compare", "permutation_test"], DRAWS),
    **{
        name: {"floor": 0.3} for name in ("summarize", "phi", "transitions", "jedi", "mixed_design")
    },
    "influence": {"top": 2},
    "scenes_needed": {"power": 0.9},
    "standardise": {},
}


@pytest.mark.parametrize(("name", "options"), CALLS.items(), ids=CALLS)
def test_each_analysis_is_a_method(name, options):
    cube = cubes.cube(models=2, tiers=[0, 1] * 15)
    method, function = getattr(cube.rpx, name), getattr(rx, name)
    xr.testing.assert_identical(method(**options), function(cube, **options))
    assert name in dir(cube.rpx)
    assert method.__doc__ == function.__doc__
    assert (
        list(inspect.signature(method).parameters) == [*inspect.signature(function).parameters][1:]
    )


@pytest.mark.parametrize("modules", ["rpx_xr, xarray", "xarray, rpx_xr"])
def test_importing_the_package_registers_the_accessor(modules):
    code = f"import {modules}; xarray.DataArray([1]).rpx"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)
