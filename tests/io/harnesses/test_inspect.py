import json
from pathlib import Path

import numpy as np
import pytest

import rpx_xr as rx
from rpx_xr.cli import main
from rpx_xr.io.harnesses.inspect_ai import zipfile
from tests.io.harnesses.logs import inspect_log, sample

REAL = Path(__file__).parents[2] / "data" / "harnesses" / "inspect.eval"
both_formats = pytest.mark.parametrize("suffix", ["eval", "json"])


def graded(grades, **more):
    return [sample(f"q{number}", match=grade, **more) for number, grade in enumerate(grades)]


def test_the_means_are_inspects_own(origin):
    header = json.loads(zipfile.ZipFile(REAL).read("header.json"))
    expected = {
        score["name"]: next(iter(score["metrics"].values()))["value"]
        for score in header["results"]["scores"]
    }
    cube = rx.read(REAL)
    assert (cube.model.item(), cube.task.item()) == ("mockllm/small", "sums")
    assert cube.mean("scene").squeeze().to_series().to_dict() == pytest.approx(expected)
    # Nothing says whether a higher style is better.
    np.testing.assert_array_equal(cube.direction.squeeze(), [1, np.nan, 1, 1])
    assert origin(cube)["averaged"] == ["epoch"]


@pytest.mark.parametrize("column", ["subject", "metadata.subject", "metadata.big.kind"])
def test_metadata_are_columns_also_where_the_summary_lacks_them(column):
    clusters = rx.read(REAL, columns={"cluster": column}).scene_cluster.values.ravel()
    assert clusters[0] == clusters[2] != clusters[1] == clusters[3]


@both_formats
def test_a_folder_needs_no_option(suffix, tmp_path, write, capsys):
    for model, grades in (("mock/a", "CCCCCP" * 5), ("mock/b", "INIIIC" * 5)):
        metadata = {"model": "other", "seed": 3, "scene": 1}
        inspect_log(
            tmp_path / f"2026-01-31T{model[-1]}.{suffix}", graded(grades, metadata=metadata), model
        )
    write("logs.json", "{}")
    cube = rx.read(tmp_path)
    assert cube.mean("scene").values.ravel() == pytest.approx([5.5 / 6, 1 / 6])
    assert "seed_label" not in cube.coords
    assert main(["compare", str(tmp_path)]) == 0
    assert "Skipped" not in capsys.readouterr().err


def test_the_users_options_win(tmp_path):
    path = inspect_log(tmp_path / "large" / "log.eval", graded("CP"))
    assert rx.read(path, values={"P": 0}).values.ravel().tolist() == [1, 0]
    cube = rx.read(tmp_path / "{model}" / "log.eval", columns={"acc": "match"})
    assert (cube.model.item(), cube.metric.item(), cube.direction.item()) == ("large", "acc", 1)


@both_formats
def test_an_errored_sample_is_a_missing_value(suffix, tmp_path, refused, origin):
    path = inspect_log(tmp_path / f"a.{suffix}", [*graded("CC"), sample("q2", error="timed out")])
    refused(path, "'q2'", "timed out", "--missing")
    assert rx.read(path, missing="worst").values.ravel().tolist() == [1, 1, 0]
    assert origin(rx.read(path, missing="drop"))["n_missing"] == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("status", ["started", "cancelled", "error"])
@pytest.mark.parametrize("done", ["CC", ""])
def test_an_unfinished_log_lacks_the_rest_of_its_samples(status, done, tmp_path, refused):
    ids = [f"q{number}" for number in range(4)]
    inspect_log(tmp_path / "a.eval", graded(done), status=status, ids=ids)
    inspect_log(tmp_path / "b.eval", graded("CICI"), "mock/b")
    refused(tmp_path, status, "--missing")
    assert rx.read(tmp_path, missing="worst").sel(model="mock/a").mean() == len(done) / 4


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_retry_supersedes_the_log_that_failed(tmp_path, refused):
    inspect_log(tmp_path / "z.eval", graded("I"), status="error", ids=["q0", "q1"])
    inspect_log(tmp_path / "a.eval", graded("CC"), created="2026-01-31T09:00:00-01:00")
    refused(tmp_path, "two files", "--last timestamp")
    assert rx.read(tmp_path, last=["timestamp"]).mean() == 1


def test_logs_that_differ_in_an_argument_are_told_apart_by_it(tmp_path, refused):
    for language, grades in (("en", "CC"), ("de", "CI")):
        inspect_log(tmp_path / f"{language}.eval", graded(grades), task_args={"lang": language})
    refused(tmp_path, "--column phase=task_args.lang")
    cube = rx.read(tmp_path, columns={"phase": "task_args.lang"})
    assert cube.mean("scene").squeeze().to_series().to_dict() == {"de": 0.5, "en": 1}


def test_the_logs_reducer_is_followed_or_pointed_out(tmp_path, noted):
    def log(reducer):
        samples = [sample("q", epoch, match=grade) for epoch, grade in enumerate("CIII", 1)]
        return inspect_log(tmp_path / "a.eval", samples, config={"epochs_reducer": [reducer]})

    assert rx.read(log("pass_at_2")).item() == 0.5
    assert rx.read(log("pass_at_2"), reduce="mean").item() == 0.25
    with noted("other_reducer"):
        assert rx.read(log("max")).item() == 0.25


@pytest.mark.parametrize("name", ["a.eval", "a.json"])
def test_any_other_reducer_gives_the_logs_own_figures(name, tmp_path, noted, refused):
    grades = {"q": "CII", "r": "III"}
    samples = [sample(s, n, match=grade) for s in grades for n, grade in enumerate(grades[s], 1)]
    best = [{"sample_id": "q", "value": "C"}, {"sample_id": "r", "value": "I"}]
    run = {
        "config": {"epochs_reducer": ["max"]},
        "reductions": [{"scorer": "match", "reducer": "max", "samples": best}],
    }
    path = inspect_log(tmp_path / name, samples, **run)
    with noted("logs_reducer"):
        assert rx.read(path).squeeze().values.tolist() == [1, 0]
    assert rx.read(path, reduce="mean").squeeze().values.tolist() == [1 / 3, 0]
    inspect_log(path, [*samples, sample("r", 4, error="boom")], **run)
    refused(path, "boom")


def test_a_mean_over_tasks_joins_their_scorers(tmp_path, noted):
    inspect_log(tmp_path / "a.eval", graded("CI"))
    inspect_log(tmp_path / "b.eval", [sample(1, choice="C")], task="quiz")
    with noted("joined_scores"):
        cube = rx.read(tmp_path, overall=True)
    assert cube.metric.item() == "score"
    assert cube.mean("scene").squeeze().to_series().to_dict() == {"quiz": 1, "sums": 0.5}


def test_a_log_that_cannot_be_used_is_never_skipped(tmp_path, write, refused):
    whole = inspect_log(tmp_path / "a.eval", graded("CI"))
    for samples, cause in (([], "no samples"), ([sample(1)], "no scores")):
        inspect_log(tmp_path / "b.eval", samples, "mock/b")
        refused(tmp_path, "b.eval", cause)
        assert rx.read(tmp_path, exclude={"model": "mock/b"}).count() == 2
    write("b.eval", whole.read_bytes()[:-30])
    refused(tmp_path, "b.eval", "cut off")


def test_giving_a_score_its_direction_keeps_the_others():
    assert rx.read(REAL, minimize=["style"]).metric.values.tolist() == [
        "style",
        "match",
        "right",
        "f1",
    ]
    assert rx.read(REAL, maximize=["match"]).metric.values.tolist() == ["match"]


def reduced_log(path, reducer, grades, value, **more):
    """One sample, whose epochs have these grades (- for an error) and are reduced to `value`."""
    samples = [
        sample("q", epoch, error="boom") if grade == "-" else sample("q", epoch, match=grade)
        for epoch, grade in enumerate(grades, 1)
    ]
    scores = [{"sample_id": "q", "value": value}]
    reductions = [{"scorer": "match", "reducer": reducer, "samples": scores}]
    config = {"epochs_reducer": [reducer]}
    return inspect_log(path, samples, reductions=reductions, config=config, **more)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_task_keeps_its_reducer(tmp_path):
    reduced_log(tmp_path / "a.eval", "pass_at_2", "CIII", 0.5, task="a")
    reduced_log(tmp_path / "b.eval", "pass_at_2", "CPII", 0.5, task="b")
    reduced_log(tmp_path / "c.eval", "mean", "CIII", 0.25, task="c")
    assert rx.read(tmp_path).values.ravel().tolist() == [0.5, 0.5, 0.25]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_best_attempt_is_never_set_beside_the_mean(tmp_path, refused):
    old = reduced_log(tmp_path / "old.eval", "mean", "CCCI", 0.75)
    new = reduced_log(tmp_path / "new.eval", "max", "CIII", 1, model="mock/b")
    rx.save(rx.read(old), archive := tmp_path / "old.nc")
    rx.save(rx.read(new), tmp_path / "new.nc")
    refused(tmp_path / "new.nc", "--reduce", "max", reduce="mean")
    for earlier in (old, archive):
        refused([earlier, new], "--reduce mean")
        assert rx.read([earlier, new], reduce="mean").values.ravel().tolist() == [0.75, 0.25]
        assert main(["check", str(new), "--against", str(earlier), "--reference", "mock/a"]) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_errored_epoch_is_not_averaged_into_a_reduced_score(tmp_path, refused):
    assert rx.read(reduced_log(tmp_path / "a.eval", "max", "CI-", 1), missing="worst").item() == 1
    refused(reduced_log(tmp_path / "a.eval", "mode", "C--", 1), "--missing drop", missing="worst")


def test_a_score_with_a_direction_leads(tmp_path):
    path = inspect_log(tmp_path / "a.eval", [sample("q", length=12, match="C")])
    assert rx.read(path).metric.values.tolist() == ["match", "length"]


def test_a_figure_that_is_no_mean_is_pointed_out(tmp_path, noted):
    path = inspect_log(tmp_path / "a.json", graded("CI"))
    results = {"scores": [{"scorer": "match", "name": "match", "metrics": {"macro_f1": {}}}]}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"results": results}))
    with noted("other_figure"):
        assert rx.read(path).mean() == 0.5


@both_formats
def test_a_score_can_be_named_by_its_path_in_a_sample(suffix, tmp_path):
    path = inspect_log(tmp_path / f"a.{suffix}", graded("CPII"))
    columns = {"scene": "id", "acc": "scores.match.value"}
    assert rx.read(path, columns=columns, maximize=["acc"]).mean() == 0.375
