import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cube.seeds import seed_order


@pytest.fixture
def padded():
    """Synthetic: the first model has three seeds, and the second one without a label."""
    each = [rx.from_records(rx.simulate(n_models=2, n_scenes=12, rng=seed)) for seed in range(3)]
    cube = xr.concat(each, "seed", coords="minimal", compat="override", combine_attrs="override")
    cube = cube.transpose("model", "task", "seed", ...).copy()
    cube[1, :, 1:] = np.nan
    return cube.assign_coords(seed_label=(("model", "seed"), [["1", "2", "10"], ["", "", ""]]))


def test_tasks_hold_only_the_seeds_that_exist(padded):
    tasks = rx.Tasks.of(padded)
    assert [seed for _, seed in tasks.trainings()] == ["1", "2", "10", ""]
    assert tasks.cubes[0].size == padded.count()
    assert tasks.to_cube().identical(padded)
    assert tasks["T1"].equals(padded)


def test_tasks_with_scenes_of_their_own_keep_their_seeds(padded):
    early, late = padded.isel(scene=slice(6)), padded.isel(scene=slice(6, None), seed=[0, 2])
    joined = rx.Tasks.of({"early": early, "late": late}).to_cube()
    assert joined.seed_label.equals(padded.seed_label)
    np.testing.assert_array_equal(joined.sel(task="late")[:, [0, 2], 6:], late[:, 0])
    assert joined.sel(task="late")[:, 1].isnull().all()


def test_one_model_with_many_seeds_is_not_padded_in_results():
    values = np.full((60, 1, 60, 1000, 1, 1), np.nan)
    values[0], values[:, :, 0] = 1, 1
    dims = ("model", "task", "seed", "scene", "phase", "metric")
    tasks = rx.Tasks.of(xr.DataArray(values, dims=dims))
    assert tasks.compact() is tasks
    again = rx.Tasks.of(xr.DataTree.from_dict(tasks.to_groups()))
    assert again.cubes[0].size == 119 * 1000
    np.testing.assert_array_equal(again.to_cube(), values)


def test_seeds_sort_by_their_numbers():
    assert sorted(["run10", "run2", "", "10", "9"], key=seed_order) == [
        "",
        "9",
        "10",
        "run2",
        "run10",
    ]
