import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rpx_xr as rx
from rpx_xr.io.readers.json_document import MAX_JSON_DEPTH

VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text('a"\\{}[],: Né'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("rmse"), inner),
    max_leaves=4,
)
LABELS = st.integers() | st.floats(-1e20, 1e20) | st.text('a"\\/:é😀', min_size=1) | st.booleans()
REPEATS = {"reduce": "mean"}
RECORDS = st.fixed_dictionaries(
    {"scene": LABELS, "phase": st.sampled_from([0, "1", 2.0]), "rmse": st.floats(0, 1)},
    optional={"spare": VALUES, "latency": VALUES},
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(RECORDS, min_size=1, max_size=3), st.booleans(), st.sampled_from([":", ": ", " : "])
)
def test_lines_are_read_as_pythons_parser_reads_them(write, same, records, escape, colon):
    lines = [json.dumps(row, ensure_ascii=escape, separators=(",", colon)) for row in records]
    same(rx.read(write("records.jsonl", "\n".join(lines)), **REPEATS), records, **REPEATS)


def test_lines_of_several_shapes(rows, write, same):
    extras = [{"tae": float("nan"), "box": [1, {"a": "]"}]}, {"ms": float("-inf"), "ok": True}]
    records = [row | extras[at // 2 % 2] for at, row in enumerate(rows)]
    same(rx.read(write("a.jsonl", write("b.jsonl", records).read_text() + "\n \n")))


@pytest.mark.parametrize("late", [1, 3000])
def test_a_key_may_first_appear_late(late, write):
    row = {"scene": "a", "phase": "clean", "rmse": 1}
    cube = rx.read(
        write("records.jsonl", [row] * late + [row | {"scene": "b", "Tier ": "hard"}]), **REPEATS
    )
    assert cube.scene_tier.values.tolist() == [["", "hard"]]


def test_rows_may_order_and_spell_their_keys_freely(rows, write, same):
    def respell(at, row):
        items = list(row.items())
        items = items[at % 9 :] + items[: at % 9]
        return {key.upper() if at % 2 else key: value for key, value in items}

    same(rx.read(write("records.jsonl", [respell(at, row) for at, row in enumerate(rows)])))


def test_numbers_may_be_strings(rows, write, same):
    same(rx.read(write("records.jsonl", [row | {"rmse": str(row["rmse"])} for row in rows])))


@pytest.mark.parametrize("written, named", [("json", "jsonl"), ("jsonl", "json"), ("jsonl", "txt")])
def test_either_suffix_serves_either_kind(written, named, rows, write, same):
    same(rx.read(write(f"records.{named}", write(f"clean.{written}", rows).read_bytes())))


@pytest.mark.parametrize(
    "line, cause",
    [
        ('{"scene": "a", "phase": 0, "rmse": 1, "rmse": 2}', "repeated"),
        ('{"scene": "a", "phase": 0, "rmse": 1, "RMSE": 2}', "repeated"),
        ('{"scene": "a", "phase": 0, "rmse": [1, 2]}', "not a number"),
        ('{"scene": "a", "phase": 0, "rmse": 1e999}', "not a finite"),
        ('{"scene": "a", "phase": 0, "rmse": 01}', "not valid JSON"),
        ('{"scene": "a", "phase": 0, "rmse": 1}{"scene": "b"}', "not valid JSON"),
        ("{'scene': 'a'}", "not valid JSON"),
        ('{"scene": "a", "phase": 0}', "empty"),
        ("[1, 2]", "not a record"),
    ],
)
def test_a_bad_line_is_named(line, cause, write, refused):
    good = '{"scene": "a", "phase": 0, "rmse": 1}\n'
    refused(write("records.jsonl", f"{good}\n{line}\n{good}"), "line 3", cause)


@pytest.mark.parametrize("name, frame", [("a.jsonl", "%s"), ("a.json", "[%s]")])
def test_nesting_is_limited(name, frame, write, refused):
    def nested(depth):
        depth -= 1 + frame.count("[")
        row = '{"scene": "a", "phase": 0, "rmse": 1, "x": ' + "[" * depth + "]" * depth + "}"
        return write(name, frame % row)

    assert rx.read(nested(MAX_JSON_DEPTH)).count() == 1
    for depth in (MAX_JSON_DEPTH + 1, 200_000):
        refused(nested(depth), f"limit of {MAX_JSON_DEPTH} levels")


def test_rows_override_the_model_at_the_top(write):
    row = {"scene": "a", "phase": 0, "rmse": 1}
    content = {"model": "top", "task": "depth", "per_sample": [row, row | {"model": "own"}]}
    cube = rx.read(write("result.json", content))
    assert cube.model.values.tolist() == ["own", "top"]
    assert cube.task.values.tolist() == ["depth"]


@pytest.mark.parametrize("indent", [None, 1])
def test_pandas_default_json_gets_its_remedy(indent, rows, write, refused):
    import pandas as pd

    refused(write("records.json", pd.DataFrame(rows).to_json(indent=indent)), 'orient="records"')


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_rows_with_none_of_our_keys_are_refused(name, rows, write, refused):
    log = [{"step": step, "loss": 0.5} for step in range(60)]
    refused(write(name, log), name, "no column 'scene'", "'step', 'loss'")


def test_a_row_with_none_of_our_keys_counts_as_empty(rows, write, same):
    same(rx.read(write("records.jsonl", [{"started": "noon" * 200}, *rows, {}])))


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('"\\\né{', max_size=4), min_size=3, max_size=3), st.sampled_from([1, 200]))
def test_long_texts_hide_no_field(write, same, pieces, label_length):
    records = [
        {"prompt": "x" * 900 + piece, "scene": f"{n}{'s' * label_length}", "log": [piece * 99]}
        | {"phase": 0, "rmse": n / 4}
        for n, piece in enumerate(pieces)
    ]
    same(rx.read(write("records.jsonl", records)), records)


def test_a_line_that_breaks_off_in_a_long_text_is_refused(write, refused):
    line = json.dumps({"scene": "a", "phase": 0, "prompt": "x" * 2000, "rmse": 1})
    refused(write("a.jsonl", f"{line}\n{line[:999]}\n{line[999:]}\n"), "line 2", "not valid JSON")


def test_a_file_may_be_one_record_or_hold_them_under_any_key(rows, write, same, tmp_path):
    same(rx.read(write("a.json", json.dumps({"errors": [{"code": 1}], "samples": rows}))))
    for row in rows[::2]:
        scores = {name: row[name] for name in ("difficulty", "absrel", "rmse", "silog", "delta1")}
        write(f"T1/{row['model']}/{row['scene']}/{row['phase']}.json", json.dumps(scores))
    same(rx.read(f"{tmp_path}/{{task}}/{{model}}/{{scene}}/{{phase}}.json"), rows[::2])


@pytest.mark.parametrize("late", [{"model": "b", "rmse": 1}, {"note": 1, "RMSE": 1}])
def test_a_key_that_takes_the_place_of_another_is_seen(late, write, refused):
    records = [{"scene": n, "note": 1, "rmse": 1} for n in range(500)]
    records[250] = {"scene": 250} | late
    path = write("a.jsonl", records)
    if "model" in late:
        refused(path, "'model'", "empty")
    else:
        assert rx.read(path).count() == 500
