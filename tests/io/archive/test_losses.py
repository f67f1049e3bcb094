"""What replacing an archive would lose, against sets of the cells' labels. All is synthetic."""

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.io.archive.losses import lost_cells, lost_results
from tests.io.archive.objects import FORECAST_OPTIONS, FORMAT_1, SEEDED_OPTIONS, forecasts, seeded

KEYS = ["model", "task", "seed", "scene", "phase"]
ROWS = pd.concat([seeded("a", [1, 2, 10]), seeded("bb", [2, 3])], ignore_index=True)


def board(rows, **options):
    return rx.Tasks.of(rx.from_records(rows, **SEEDED_OPTIONS | options))


@pytest.mark.parametrize("seed", range(8))
def test_the_lost_cells_are_the_difference_of_two_sets(seed):
    rng = np.random.default_rng(seed)
    old, new = (ROWS.sample(frac=0.8, random_state=rng) for _ in range(2))
    key = KEYS[seed % 4]
    new = new[new[key] != (gone := rng.choice(old[key].unique()))]
    before, after = ({tuple(map(str, row)) for row in rows[KEYS].values} for rows in (old, new))
    per_task = rx.Tasks(board(new).values()) if seed % 2 else board(new)
    found = lost_cells(board(old), per_task)
    assert (found.n_lost, found.n_cells) == (len(before - after), len(before))
    assert tuple(found.example[name] for name in KEYS) in before - after
    assert str(gone) in found.labels[key]


def test_a_metric_counts_in_every_cell():
    old, new = (board(ROWS.assign(f1=0.5), maximize=names) for names in (["f1"], []))
    found = lost_cells(old, new)
    assert (found.n_lost, found.labels) == (len(ROWS), {"metric": ["f1"]})
    assert lost_cells(new, old).n_lost == 0


def test_a_training_may_gain_or_lose_its_label_but_two_may_not_become_one():
    unlabelled, labelled = board(seeded("a", [1]).drop(columns="seed")), board(seeded("a", [2]))
    assert lost_cells(unlabelled, labelled).n_lost == 0
    assert lost_cells(labelled, unlabelled).n_lost == 0
    assert lost_cells(board(seeded("a", [1, 2])), unlabelled).n_lost == 48
    assert lost_cells(rx.combine([unlabelled, labelled]), unlabelled).n_lost == 24
    assert lost_cells(rx.combine([unlabelled, labelled]), labelled).n_lost == 24


def test_a_label_that_is_spelled_another_way_is_not_lost():
    old, new = (
        rx.Tasks.of(rx.from_records(forecasts("a", (zero, "0.10")), **FORECAST_OPTIONS))
        for zero in ("0", "0.00")
    )
    assert lost_cells(old, new).n_lost == 0


def test_a_selection_or_a_hand_built_cube_is_lost_to_anything_but_itself():
    cube = rx.from_records(rx.simulate(n_models=2, n_scenes=8, rng=0))
    bare, trials = cube[0, 0].reset_coords(drop=True).drop_attrs(), cube.expand_dims(trial=[1, 2])
    for old in map(rx.Tasks.of, (cube.isel(model=0, phase=1), bare, trials)):
        assert lost_cells(old, old).n_lost == 0
        assert lost_cells(old, None).n_lost == old.cubes[0].size
    for old in (bare, trials):
        assert lost_cells(rx.Tasks.of(old), rx.Tasks.of(cube)).n_lost == old.size


def test_results_without_a_cube_have_their_runs_to_lose():
    runs = [f"{model} on forecast" for model in ("a", "bb", "ccc")]
    assert lost_results(FORMAT_1 / "sensitivity.nc", None) == runs
    assert lost_results(FORMAT_1 / "sensitivity.nc", rx.read_tasks(FORMAT_1 / "forecasts.nc")) == []
