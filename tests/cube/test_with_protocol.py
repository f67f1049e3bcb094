"""`with_protocol` on cubes in memory. tests/io/test_read.py sets it against reading the records."""

import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cube.with_protocol import with_protocol

CUBE = rx.from_records(rx.simulate(n_models=2, n_scenes=10, rng=0))


@pytest.mark.parametrize(
    "cube",
    [
        CUBE,
        CUBE.isel(model=0, task=0),
        CUBE.isel(task=0).reset_coords(drop=True).drop_attrs(),
        CUBE.expand_dims(trial=[1, 2]),
        CUBE.isel(metric=[3, 1], phase=[2, 0]),
    ],
)
def test_a_window_changes_jedi_alone_and_keeps_the_runs_dimensions(cube):
    changed = with_protocol(cube, bounds={"rmse": (0, 7)})
    assert changed.dims == cube.dims
    windows = {"absrel": (0, 0.5), "rmse": (0, 7), "silog": (0, 25), "delta1": (1, 0)}
    best, worst = np.transpose([windows[name] for name in cube.metric.values])
    cells = ((cube - worst) / (best - worst)).clip(0, 1).prod("metric") ** (1 / len(best))
    expected = cells.mean(["scene", "phase"])
    found = rx.summarize(changed).jedi.transpose(*expected.dims)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    np.testing.assert_allclose(rx.summarize(changed).phi, rx.summarize(cube).phi, rtol=1e-12)


def test_the_values_are_not_copied_for_a_window_and_the_cube_is_not_changed():
    before = CUBE.copy(deep=True)
    assert np.shares_memory(with_protocol(CUBE, bounds={"rmse": (0, 7)}), CUBE)
    with_protocol(CUBE, metrics=["rmse"])
    xr.testing.assert_identical(CUBE, before)


def test_the_per_task_form_stays_one():
    tasks = rx.Tasks.of({"early": CUBE[:, 0, :5], "late": CUBE[:, 0, 5:]})
    changed = with_protocol(tasks, metrics=["silog", "rmse"], log=["rmse"])
    assert [cube["log"].values.tolist() for cube in changed.cubes] == [[[False, True]]] * 2
    np.testing.assert_array_equal(changed["late"], CUBE[:, :, 5:, :, [2, 1]])


def test_a_window_leaves_a_selection_its_rare_phases():
    rows = [
        {"model": model, "scene": scene, "phase": phase, "mota": 0.5}
        for model, phases in {"a": "xy", "b": "xy", "c": "xyz"}.items()
        for phase in phases
        for scene in "st"
    ]
    selection = rx.from_records(rows).sel(model="c", phase=["z", "x", "y"])
    changed = with_protocol(selection, bounds={"mota": (1, 0.2)})
    assert changed.phase_rare.sel(phase=["x", "y", "z"]).values.tolist() == [[False, False, True]]
