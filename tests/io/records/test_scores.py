"""Scores written as words, missing ones, and ones in another unit. All records are synthetic."""

import json

import numpy as np
import pytest

import rpx_xr as rx

SCORE = {"maximize": ["x"]}


def scored(*values, **labels):
    return [{"scene": scene, "x": value} | labels for scene, value in enumerate(values)]


def refusal(records, **options):
    with pytest.raises(rx.RpxError) as caught:
        rx.from_records(records, **options)
    return str(caught.value)


@pytest.mark.parametrize("pair", ["yes no", "PASS Fail", "passed failed", "correct incorrect"])
def test_words_that_need_no_option(pair, read_any):
    assert read_any(scored(*pair.split()), **SCORE).values.ravel().tolist() == [1, 0]


def test_failed_is_no_perfect_error_and_no_measurement(refused):
    refused(scored("failed", "failed"), "'failed'", minimize=["x"])
    refused(scored(0.7, model="a") + scored("failed", model="b"), "--na failed", **SCORE)


def test_values_give_words_and_numbers_their_scores(read_any):
    values = {"timeout": 0, "Partial": 0.5, "2": 1}
    cube = read_any(scored("pass", "TIMEOUT", "partial", "2"), values=values, **SCORE)
    assert cube.values.ravel().tolist() == [1, 0, 0.5, 1]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.parametrize("values", [[True, False], [1.0, 0.0], ["pass", "fail"]])
def test_a_list_of_one_value_is_that_value(suffix, values, write):
    path = write(f"a.{suffix}", scored(*([value] for value in values)))
    assert rx.read(path, **SCORE).values.ravel().tolist() == [1, 0]


def test_the_advice_for_grades_lists_them_all():
    assert "--values C=1 I=0 P=0.5" in refusal(scored("C", "I", "P"), **SCORE)
    assert "C=NUMBER" in refusal(scored("A", "B", "C"), **SCORE)


@pytest.mark.parametrize(
    "values",
    [("C", "I"), (1, 0, "timeout"), (0.3, "<0.01"), (0.3, "3/5"), (0.3, "good"), ([1, 0],)],
)
def test_na_is_never_offered_for_what_may_be_a_score(values):
    assert "--na" not in refusal(scored(*values), **SCORE)


def test_na_is_not_offered_for_a_percentage_or_a_perfect_error():
    assert "--na" not in refusal([{"scene": 1, "exact_match": 84}])
    assert "--na" not in refusal(scored(0), minimize=["x"], log=["x"])


def test_drop_keeps_a_rows_other_values(origin):
    records = [{"scene": 1, "a": 1, "b": None}, {"scene": 2, "a": 3, "b": 4}]
    cube = rx.from_records(records, maximize=["a", "b"], missing="drop")
    np.testing.assert_array_equal(cube.squeeze(), [[1, np.nan], [3, 4]])
    assert (origin(cube)["n_used"], origin(cube)["n_missing"]) == (1, 1)


def test_a_model_whose_every_value_was_dropped_stays(noted):
    with noted("lost_runs"):
        cube = rx.from_records(
            scored(1, model="a") + scored(None, model="b"), missing="drop", **SCORE
        )
    assert cube.count(["task", "scene", "phase", "metric"]).to_series().to_dict() == {
        "a": 1,
        "b": 0,
    }


def test_worst_needs_no_window_for_right_or_wrong(refused):
    assert rx.from_records(scored(1, None), missing="worst", **SCORE).min() == 0
    assert rx.from_records(scored(0, None), missing="worst", minimize=["x"]).max() == 1
    frames = scored(0) * 9 + scored(0.5) + scored(1) + scored(None)
    refused(frames, "--bounds", missing="worst", **SCORE)


def test_a_negative_whole_number_outside_the_users_window(refused):
    frames = scored(-1.5) + scored(-1) + scored(8) * 9
    refused(frames, "row 2", "--na=-1", bounds={"x": (10, 1)})
    assert rx.from_records(frames, bounds={"x": (10, -5)}).count() == 1
    assert rx.from_records([{"scene": 1, "mota": -1}]).min() == -1


def test_a_fraction_beside_a_percentage(refused):
    both = scored(0.6, 0.7, model="a") + scored(45, 50, model="b")
    refused(both, "'a'", "'b'", "--accept unit", **SCORE)
    assert rx.from_records(both, accept=["unit"], **SCORE).max() == 50
    assert rx.from_records(both, minimize=["x"]).max() == 50
    assert rx.from_records(both[:2] + scored(45, 150, model="b"), **SCORE).max() == 150
    tasks = scored(0.6, task="a") + scored(45, task="b")
    assert rx.from_records(tasks, **SCORE).max() == 45
    refused(tasks, "--accept unit", overall=True, **SCORE)


JOINED = {"columns": {"score": ["acc_norm", "acc", "exact_match"]}, "maximize": ["score"]}
TASKS = {"arc": {"acc": 0.1, "acc_norm": 0.2}, "mmlu": {"acc": 0.3}, "gsm": {"exact_match": 0.4}}


@pytest.mark.filterwarnings("ignore:In task")
@pytest.mark.parametrize("role", ["task", "scene"])
@pytest.mark.parametrize("is_long", [False, True])
def test_each_task_or_row_gives_the_first_alternative_that_it_has(role, is_long, read_any):
    records = [{"scene": 1, role: name} | scores for name, scores in TASKS.items()]
    if is_long:
        records = [
            {"scene": 1, role: name, "metric": metric, "value": value}
            for name, scores in TASKS.items()
            for metric, value in scores.items()
        ]
    cube = read_any(records, **JOINED)
    assert cube.squeeze().to_series().to_dict() == {"arc": 0.2, "gsm": 0.4, "mmlu": 0.3}


def test_a_later_alternative_fills_no_gap_in_a_task(refused):
    records = [
        {"task": "arc", "scene": n, "acc": 1, "acc_norm": x} for n, x in enumerate([0, None])
    ]
    refused(records, "row 2", "'acc_norm'", **JOINED)


@pytest.mark.parametrize("task", ["T1", "quiz"])
def test_rpxs_protocol_needs_one_of_its_names(task):
    records = [{"task": task, "scene": 1, "phase": n, "x": n, "frame_budget": 8} for n in (0, 1, 2)]
    cube = rx.from_records(records, **SCORE)
    assert cube.phase.values.tolist() == ["0", "1", "2"]
    assert json.loads(cube.attrs["protocol"])["name"] == "custom"
    assert rx.from_records([{"task": task, "scene": 1, "phase": "clean", "rmse": 1}]).size == 1


@pytest.mark.parametrize("sign", [{"absrel": 0.1}, {"hota": 0.1}, {"task": "video_depth"}])
def test_beside_rpxs_names_numbers_are_its_phases(sign):
    cube = rx.from_records([{"scene": 1, "phase": 2, "rmse": 1} | sign], metrics=["rmse"])
    assert cube.sel(phase="clean").item() == 1


def test_a_scene_may_be_a_whole_prompt(write, tmp_path):
    prompts = [f"{'Why? ' * 2000}\n{n}" for n in range(3)]
    cube = rx.read(write("a.jsonl", [{"scene": text, "x": 1} for text in prompts]), **SCORE)
    rx.save(cube, tmp_path / "a.nc")
    assert rx.read(tmp_path / "a.nc").scene.values.tolist() == prompts
    assert rx.means(cube).overall_mean.item() == 1


@pytest.mark.parametrize("loss", [None, 0.1])
def test_mlflows_parent_runs_are_left_out(loss, noted):
    runs = [{"params.data": "d", "params.model": "m", "metrics.loss": 0.5}, {"metrics.loss": loss}]
    columns = {"scene": "params.data", "model": "params.model", "loss": "metrics.loss"}
    with noted("parent_runs"):
        assert rx.from_records(runs, columns=columns, minimize=["loss"]).item() == 0.5


def test_given_groups_must_match_a_task(write, refused):
    records = scored(1, task="mmlu_law")
    refused(records, "'mlu_*'", groups={"mmlu": ["mlu_*"]}, **SCORE)
    rules = write("rules.toml", 'groups = { mmlu_law = ["*"] }')
    refused(write("a.csv", records), "'mmlu_law'", protocol=rules, **SCORE)
