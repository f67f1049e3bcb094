"""The option `records`."""

import json

import pytest

import rpx_xr as rx

SCORE = {"maximize": ["ok"]}
ROW = {"ok": True}


def cells(cube):
    return cube.to_series().dropna().droplevel(["task", "phase", "metric"]).to_dict()


@pytest.mark.parametrize(
    "content, path",
    [
        ({"m": {"a": ROW}, "date": "today"}, "{model}/{scene}"),
        ({"model": "m", "ok": 0.5, "eval": {"a": [ROW, ROW]}}, "eval/{scene}"),
        ({"runs": [{"model": "m", "items": [ROW | {"scene": "a"}]}]}, "runs/*/items"),
        ({"model": "x", "by/id": {"a": ROW | {"model": "m"}}}, r"by\/id/{scene}"),
        ({"run_m": {"a": ROW}, "config": {"b": ROW}}, "run_{model}/{scene}"),
    ],
)
def test_a_path_leads_to_the_rows(content, path, write):
    for name, text in (("a.json", json.dumps(content, indent=1)), ("a.jsonl", json.dumps(content))):
        assert cells(rx.read(write(name, text), records=path, **SCORE)) == {("m", "a"): 1}
    assert cells(rx.from_records(content, records=path, **SCORE)) == {("m", "a"): 1}


def test_a_field_takes_positions_and_a_bare_value_is_a_column():
    cube = rx.from_records({"m": [0.5, 1]}, records="{model}/{scene}", maximize=["value"])
    assert cells(cube) == {("m", "0"): 0.5, ("m", "1"): 1}
    long = rx.from_records({"a": {"f1": 0.5}}, records="{scene}/{metric}")
    assert (long.metric.item(), long.item()) == ("f1", 0.5)


@pytest.mark.parametrize("failure", [None, {}, [], {"error": "timeout"}])
def test_a_key_without_a_result_is_missing_and_inherits_no_average(failure, write, refused):
    path = write("a.json", {"ok": 0.5, "eval": {"a": ROW, "b": failure}})
    refused(path, "/eval/b", "--missing", records="eval/{scene}", **SCORE)


def test_a_wrong_path_or_a_repeated_key_is_refused(write, refused):
    refused(write("a.json", {"eval": {"a": ROW}}), "'eval'", records="evals/{scene}", **SCORE)
    refused(write("a.json", '{"a": {"ok": 1}, "a": {"ok": 0}}'), "'a'", records="{scene}", **SCORE)


def test_keyed_rows_get_their_path_as_a_hint(write, refused):
    content = {"date": 1, "eval": {"a": [ROW], "b": [ROW]}}
    refused(write("a.json", content), '--records "eval/{scene}"', **SCORE)


def test_the_published_embeddings(real_data):
    folder = real_data / "mteb" / "results"
    cube = rx.read(
        folder / "{model}" / "*" / "*.json",
        records="scores/test",
        columns={"task": "task_name", "scene": "hf_subset"},
        maximize=["main_score"],
    )
    for path in folder.glob("*/*/*.json"):
        rows = json.loads(path.read_text())["scores"]["test"]
        found = cube.sel(model=path.parts[-3], task=path.stem, metric="main_score")
        assert found.sum() == pytest.approx(sum(row["main_score"] for row in rows))


@pytest.mark.parametrize(
    "content, hint",
    [
        ({name: [ROW | {"scene": 1}] for name in "ab"}, '--records "{model}"'),
        ({"scores": {"dev": [ROW] * 3, "test": [ROW]}}, "--records scores/test"),
        ({"scores": {"en": [ROW] * 3, "de": [ROW] * 3}}, "--records."),
    ],
)
def test_keys_that_are_no_scenes_are_not_offered_as_such(content, hint, write, refused):
    refused(write("a.json", content), hint, **SCORE)


def test_the_more_numerous_keys_are_offered_as_the_scenes(write, refused):
    by_scene = {scene: dict.fromkeys(["large", "small"], ROW) for scene in "abc"}
    refused(write("a.json", by_scene), '--records "{scene}/{model}"', **SCORE)
    by_model = {model: dict.fromkeys("abc", ROW) for model in ("large", "small")}
    refused(write("a.json", by_model), '--records "{model}/{scene}"', **SCORE)
