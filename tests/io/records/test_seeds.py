"""Seeds, and tables that have no scenes. All records are synthetic."""

import itertools

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

SCORE = {"maximize": ["acc"]}


def table(**labels):
    rows = pd.DataFrame(itertools.product(*labels.values()), columns=list(labels))
    return rows.assign(acc=np.random.default_rng(0).random(len(rows)).round(6))


TRAININGS = table(model=["a", "b"], seed=[10, 9, 2], scene=range(4), phase=["en", "de"])


def test_each_seed_has_its_own_cells(read_any, origin):
    cube = read_any(TRAININGS.to_dict("records"), **SCORE)
    assert cube.dims == ("model", "task", "seed", "scene", "phase", "metric")
    assert cube.seed_label.values.tolist() == [["2", "9", "10"]] * 2
    expected = TRAININGS.acc.to_numpy().reshape(2, 3, 4, 2)[:, ::-1]
    np.testing.assert_array_equal(cube.squeeze(), expected)
    assert origin(cube)["averaged"] == []
    assert [run["rows_per_cell"] for run in origin(cube)["runs"]] == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    "name, spell, options",
    [
        ("run", str, {}),
        ("Run", "Run {}".format, {}),
        ("run", "bert_run{}".format, {}),
        ("iteration", str, {"columns": {"seed": "iteration"}}),
    ],
)
def test_other_columns_of_seeds(name, spell, options, origin):
    records = TRAININGS.drop(columns="seed").assign(**{name: TRAININGS.seed.map(spell)})
    cube = rx.from_records(records, **SCORE, **options)
    np.testing.assert_array_equal(cube, rx.from_records(TRAININGS, **SCORE))
    assert cube.seed_label.values[0].tolist() == [spell(seed) for seed in (2, 9, 10)]

    averaged = rx.from_records(records, average=["seed"], **SCORE, **options)
    expected = TRAININGS.acc.to_numpy().reshape(2, 3, 4, 2).mean(axis=1)
    np.testing.assert_allclose(averaged.squeeze(), expected)
    assert "seed_label" not in averaged.coords
    assert origin(averaged)["averaged"] == [name]


@pytest.mark.parametrize("folder", ["{seed}", "seed={seed}"])
def test_a_path_may_name_the_seed(folder, write, tmp_path):
    for (model, seed), rows in TRAININGS.groupby(["model", "seed"]):
        name = f"{model}/{folder.format(seed=seed)}/eval.csv"
        write(name, rows.drop(columns=["model", "seed"]).to_csv(index=False))
    cube = rx.read(tmp_path / "{model}" / folder.replace("={seed}", "=*") / "eval.csv", **SCORE)
    assert cube.equals(rx.from_records(TRAININGS, **SCORE))


def test_a_run_that_names_a_model_is_an_unused_column(refused):
    records = table(run=["resnet18", "resnet50"], scene=range(4)).to_dict("records")
    refused(records, "'run'", "--where run=", **SCORE)
    assert rx.from_records(records, columns={"model": "run"}, **SCORE).sizes["model"] == 2
    assert "seed_label" not in rx.from_records(records[:4], **SCORE).coords


def test_one_seed_keeps_its_label_and_a_model_may_have_none():
    records = pd.concat([table(model=["a"], seed=[7], scene=[0, 1]), table(model=["b"], scene=[0])])
    cube = rx.from_records(records, **SCORE)
    assert "seed" not in cube.dims
    assert cube.seed_label.values.tolist() == ["7", ""]


def test_a_seed_for_each_scene_is_a_plain_repeat():
    records = table(scene=range(3000), draw=[0, 1]).drop(columns="draw")
    cube = rx.from_records(records.assign(seed=range(6000)), **SCORE)
    assert cube.equals(rx.from_records(records, **SCORE))


def test_many_seeds_of_one_model_do_not_multiply_the_others(write):
    many = table(model=["many"], seed=range(100), scene=range(50))
    records = pd.concat([many, table(model=range(99), seed=[0], scene=range(50))])
    tasks = rx.read_tasks(write("a.csv", records.to_csv(index=False)), **SCORE)
    assert sum(cube.size for cube in tasks.cubes) == len(records)


def test_a_score_for_each_seed_has_one_scene(read_any):
    records = table(model=["a", "b"], task=["x", "y"], seed=range(3), phase=["en", "de"])
    cube = read_any(records.to_dict("records"), **SCORE)
    assert cube.scene.values.tolist() == ["all"]
    np.testing.assert_array_equal(cube.values.ravel(), records.acc)
    wide = records.pivot(index=["model", "task", "seed"], columns="phase", values="acc")
    again = read_any(wide[["en", "de"]].reset_index().to_dict("records"), wide="{phase}", **SCORE)
    assert again.equals(cube)


def test_a_score_for_each_task_needs_a_group(refused):
    records = table(model=["a", "b"], task=["x", "y", "z"]).to_dict("records")
    refused(records, "'scene'", **SCORE)
    assert rx.from_records(records, overall=True, **SCORE).shape == (2, 3, 1, 1, 1)


@pytest.mark.parametrize("labels", [{"seed": [0, 1]}, {"task": ["x", "y"]}])
@pytest.mark.parametrize("item", ["question", "sample_id"])
def test_seeds_and_groups_hide_no_unlabelled_items(labels, item, refused):
    records = table(**labels, **{item: range(5)}).to_dict("records")
    refused(records, "--column scene=", overall=True, **SCORE)
