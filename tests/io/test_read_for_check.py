"""Reading the two sides of a check. All records are synthetic."""

import json

import numpy as np
import pytest

import rpx_xr as rx
from rpx_xr.io.for_check import read_for_check

SCORE = {"maximize": ["x"]}


def run(model, value=0.5, **labels):
    return [{"model": model, "scene": f"s{n}", "x": value} | labels for n in range(4)]


@pytest.fixture(params=["records", "archive"])
def sides(request, write, tmp_path):
    """A function that reads new rows against old ones, given as records or as an archive."""

    def sides(new, old, rules=SCORE, **options):
        against = write("old.csv", old)
        if request.param == "archive":
            rx.save(rx.read_tasks(against, **rules), against := tmp_path / "old.nc")
            return read_for_check(write("new.csv", new), against, **options)
        return read_for_check(write("new.csv", new), against, **rules | options)

    return sides


@pytest.mark.filterwarnings("ignore:No row is left")
@pytest.mark.parametrize("others", [[], run("b")])
def test_a_model_whose_every_value_was_dropped_stays_and_is_counted(others, sides):
    new, _ = sides(run("a", None) + others, run("a") + run("b"), missing="drop")
    assert new.models[0] == "a"
    assert new.to_cube().sel(model="a").count() == 0
    assert json.loads(new.attrs["inputs"])[0]["n_missing"] == 4


@pytest.mark.filterwarnings("ignore:No row is left")
def test_a_task_or_metric_whose_every_value_was_dropped_stays(sides):
    old = run("a", task="t", y=1) + run("a", task="u", y=1)
    new = run("a", task="t", y=None) + run("a", None, task="u", y=None)
    found, _ = sides(new, old, {"maximize": ["x", "y"], "missing": "drop"})
    assert found.to_cube().count(["model", "scene", "phase"]).values.tolist() == [[4, 0], [0, 0]]


def test_the_old_board_lists_the_models_that_have_no_new_run(sides):
    old = run("a") + run("b") + run("c")
    assert sides(run("a"), old)[1].models.tolist() == ["a", "b", "c"]
    assert sides(run("a"), old, exclude={"model": "c"})[1].models.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "new",
    [
        run("Large", task="t"),
        run("2.0", task="t"),
        run("large", task="T"),
        run("large", task="t", scene="S1")[:1],
    ],
)
def test_another_spelling_of_an_old_label_is_a_doubt(new, sides):
    old = run("large", task="t") + run("2", task="t") + run("other", task="t")
    new = new + run("other", task=new[0]["task"], scene="z")[:1]
    with pytest.raises(rx.RpxError, match="--accept spelling"):
        sides(new, old)
    sides(new, old, accept=["spelling"])


@pytest.mark.parametrize(
    "choice", [{"where": {"model": "x"}}, {"exclude": {"model": ["y", "naive"]}}]
)
def test_a_filter_on_models_spares_the_reference_and_the_divisor(choice, sides):
    old, rules = run("y") + run("naive"), SCORE | {"relative_to": "naive"}
    new, board = sides(run("x") + run("y"), old, rules, reference="y", **choice)
    assert new.models.tolist() == ["x"]
    assert board.to_cube().model.values.tolist() == ["naive", "y"]


@pytest.mark.parametrize(
    "old, new, rules",
    [(0.6, 45, SCORE), (45, 0.6, SCORE), (0.02, 1.5, SCORE), (900, 1.2, {"minimize": ["x"]})],
)
def test_a_new_run_in_another_unit_is_a_doubt(old, new, rules, sides):
    with pytest.raises(rx.RpxError, match="--accept unit"):
        sides(run("a", new), run("a", old), rules)
    sides(run("a", new), run("a", old), rules, accept=["unit"])


def test_a_large_gain_in_most_cells_and_a_large_loss_are_no_doubt(sides):
    errors = {"minimize": ["x"]}
    sides(run("a", 1)[:3] + run("a", 800)[3:], run("a", 900), errors)
    sides(run("a", 900), run("a", 1), errors)


def test_inherited_groups_need_not_match_but_given_ones_must(sides):
    old = run("a", task="t") + run("a", task="u")
    sides(run("a", task="t"), old, SCORE | {"groups": {"g": ["u"]}})
    with pytest.raises(rx.RpxError, match="'v'"):
        sides(run("a", task="t"), old, groups={"g": ["v"]})


def test_one_new_training_needs_no_seed_or_scene_beside_a_table_of_seeds(sides):
    seeds = [{"model": "a", "seed": seed, "x": 0.5} for seed in range(3)]
    assert sides([{"model": "a", "x": 0.4}], seeds)[0].to_cube().item() == 0.4
    with pytest.raises(rx.RpxError, match="'scene'"):
        sides(seeds, run("a"))


def test_records_beside_an_archive_inherit_the_options_about_rows(write, tmp_path):
    def nested(model):
        rows = [
            {"step": step, "sample": n, "x": g}
            for step, grades in ((1, "II"), (2, "CI"))
            for n, g in enumerate(grades)
        ]
        return write(f"{model}.json", {model: {"a": rows, "b": rows}})

    options = {"records": "{model}/{scene}", "values": {"C": 1, "I": 0}, "last": ["step"]}
    rx.save(rx.read(nested("old"), reduce="pass@2", **options, **SCORE), tmp_path / "board.nc")
    grown = rx.read([tmp_path / "board.nc", nested("new")])
    np.testing.assert_array_equal(grown.squeeze(), np.ones((2, 2)))
    assert read_for_check(nested("old"), tmp_path / "board.nc")[0].to_cube().min() == 1


def test_a_percentage_cannot_join_an_archive_of_fractions(write, tmp_path, refused):
    rx.save(rx.read(write("old.csv", run("a", 0.6)), **SCORE), tmp_path / "board.nc")
    refused([tmp_path / "board.nc", write("new.csv", run("b", 45))], "--accept unit")


def trained(*seeds, diverged=()):
    values = {seed: None if seed in diverged else 0.5 + seed / 1000 for seed in seeds}
    return [row for seed, value in values.items() for row in run("a", value, seed=seed)]


@pytest.mark.filterwarnings("ignore:No row is left")
@pytest.mark.parametrize("lost", [3, 4])
def test_a_new_seed_whose_every_value_was_dropped_is_incomplete(lost, sides):
    new, old = sides(trained(1, 2, lost, diverged=[lost]), trained(1, 2, 3), missing="drop")
    [entry] = json.loads(new.attrs["inputs"])
    assert entry["lost_seeds"] == [{"model": "a", "task": "unspecified", "seed": str(lost)}]
    assert rx.check(new, old, margin=0.2)["verdict"].item() == "incomplete"


@pytest.mark.filterwarnings("ignore:No row is left")
def test_an_archive_remembers_a_lost_seed_until_it_is_settled(write, tmp_path):
    old = rx.read(write("old.csv", trained(1, 2, 3)), **SCORE)
    new = rx.read(write("new.csv", trained(1, 2, 3, diverged=[3])), missing="drop", **SCORE)
    rx.save(new, archive := tmp_path / "new.nc")

    def is_incomplete(*rows, **options):
        board = rx.read([archive, *(write("more.csv", more) for more in rows)], **options)
        return rx.check(board, old, margin=0.2)["verdict"].item() == "incomplete"

    assert is_incomplete()
    assert is_incomplete(trained(4))
    assert not is_incomplete(trained(3))
    assert not is_incomplete(trained(1, 2), replace=True)
    assert not is_incomplete(where={"seed": [1, 2]})
