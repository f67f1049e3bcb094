"""What holds for every format."""

import gzip
import hashlib
import io
import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rpx_xr as rx

FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "jsonl.gz", "json", "parquet", "xlsx"]
every_format = pytest.mark.parametrize("suffix", FORMATS)
main_formats = pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx"])
# Where the record at position 30 is.
PLACE = {"csv": "line 32", "jsonl": "line 31", "json": "row 31", "parquet": "row 31"}
PLACE["xlsx"] = "sheet 'Sheet1', row 32"


@every_format
def test_cells_are_the_means_that_pandas_gives(suffix, rows, write):
    path = write(f"résumé [v2] (1).{suffix}", rows)
    cube = rx.read(path)
    means = pd.DataFrame(rows).groupby(["model", "task", "scene", "phase"]).mean(numeric_only=True)
    found = cube.to_series().unstack("metric").loc[means.index, means.columns]
    pd.testing.assert_frame_equal(found, means, rtol=1e-14, atol=0, check_names=False)
    assert cube.scene.values.tolist() == ["007", "7", "NA", "café"]
    assert cube.scene_tier.values.tolist() == [["easy", "easy", "hard", "hard"]]
    (origin,) = json.loads(cube.attrs["inputs"])
    assert origin["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert origin["n_rows"] == origin["n_used"] == len(rows)


@every_format
def test_standard_input(suffix, rows, write, same, monkeypatch):
    data = write(f"records.{suffix}", rows).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    same(rx.read("-"))


@main_formats
def test_case_and_spaces_in_headers_phases_and_tiers(suffix, rows, write, same):
    typed = [
        row | {"phase": f" {row['phase'].upper()}", "difficulty": row["difficulty"].title() + " "}
        for row in rows[::2]
    ]
    typed = [{f" {key.title()} ": v for key, v in row.items()} for row in typed + rows[1::2]]
    same(rx.read(write(f"records.{suffix}", typed)))


@main_formats
def test_labels_are_text_as_typed(suffix, rows, write):
    names = ["0", "00", "1.0", "1.10", "1.1", "1e3", "NA", "None", "nan", "null", "true", "😀"]
    records = [row | {"scene": name, "model": "NA"} for name in names for row in rows[:6]]
    cube = rx.read(write(f"records.{suffix}", records))
    assert cube.scene.values.tolist() == sorted(names)
    assert cube.model.values.tolist() == ["NA"]


@main_formats
@pytest.mark.parametrize("kind", [int, float])
def test_numbers_as_scenes_and_phases(suffix, kind, rows, write, same):
    phases, scenes = ["clutter", "interaction", "clean"], {"007": 0, "7": 7, "NA": 10, "café": 2}
    records = [row | {"scene": scenes[row["scene"]]} for row in rows]
    numbered = [row | {"phase": kind(phases.index(row["phase"]))} for row in records]
    cube = rx.read(write(f"records.{suffix}", numbered))
    assert cube.scene.values.tolist() == ["0", "10", "2", "7"]
    same(cube, records)


@main_formats
def test_both_codings_of_an_accent_are_one_scene(suffix, rows, write, same):
    mixed = [row | {"scene": row["scene"].replace("é", "e\u0301")} for row in rows[::2]]
    same(rx.read(write(f"records.{suffix}", mixed + rows[1::2])))


@main_formats
def test_unused_columns_may_hold_anything(suffix, rows, write, same):
    extra = {"absrel_far": float("nan"), "tgm": "failed", "delta2": 84, "note": 'a, "b"\nc: NaN'}
    same(rx.read(write(f"records.{suffix}", [row | extra for row in rows])))


@main_formats
def test_another_tasks_metrics_may_be_empty(suffix, rows, write):
    tracking = [
        {"model": "c", "task": "T3", "scene": "x", "phase": phase, "hota": 1, "mota": -3, "idsw": 4}
        for phase in ("clutter", "interaction", "clean")
    ]
    cube = rx.read(write(f"records.{suffix}", rows + tracking))
    assert cube.sel(model="c", task="T3", scene="x", phase="clean")[4:].values.tolist() == [
        1,
        -3,
        4,
    ]
    assert int(cube.count()) == 2 * 4 * 3 * 4 + 3 * 3


@main_formats
@pytest.mark.parametrize("value", [None, float("nan"), float("inf")])
def test_a_missing_value_is_located_or_dropped_and_counted(
    suffix, value, rows, write, same, refused
):
    rows[30]["rmse"] = value
    path = write(f"records.{suffix}", rows)
    refused(path, path.name, PLACE[suffix], "'rmse'", "--missing drop")
    cube = rx.read(path, missing="drop")
    rows[30]["rmse"] = rows[31]["rmse"]
    same(cube, rows)
    assert json.loads(cube.attrs["inputs"])[0]["n_missing"] == 1


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "xlsx"])
@pytest.mark.parametrize("value", [True, "failed", "12%", "1,234", "1_0"])
def test_a_value_that_is_no_number_is_never_dropped(suffix, value, rows, write, refused):
    rows[30]["rmse"] = value
    path = write(f"records.{suffix}", rows)
    refused(path, PLACE[suffix], "'rmse'", "not a number", missing="drop")


def test_a_column_of_booleans_is_one_and_zero(read_any, rows, same):
    right = [row | {"delta1": row["delta1"] > 0.5} for row in rows]
    same(read_any(right), [row | {"delta1": float(row["delta1"])} for row in right])


@pytest.mark.parametrize("role", ["scene", "phase", "cluster"])
@pytest.mark.parametrize("spellings", [("5", "5.0"), ("5.00", "5")])
def test_a_whole_number_is_one_label_as_first_spelled(role, spellings, read_any):
    row = {"model": "m", "task": "t", "scene": "s", "phase": "p", "cluster": "c"}
    cube = read_any([row | {role: label, "rmse": x} for x, label in enumerate(spellings)])
    assert cube.item() == 0.5
    assert cube["scene_cluster" if role == "cluster" else role].item() == spellings[0]


@pytest.mark.parametrize("role", ["model", "task"])
@pytest.mark.parametrize("twin", ["2.0", "2.", "２"])
def test_models_and_tasks_that_look_alike_are_a_doubt(role, twin, read_any):
    records = [{role: label, "scene": 1, "rmse": x} for x, label in enumerate(["2", twin])]
    with pytest.raises(rx.RpxError, match="--accept spelling"):
        read_any(records)
    assert read_any(records, accept=["spelling"])[role].values.tolist() == ["2", twin]


@main_formats
def test_percent_is_refused_at_its_row(suffix, rows, write, refused):
    rows[31]["delta1"] = 84.0
    place = PLACE[suffix][:-1] + str(int(PLACE[suffix][-1]) + 1)
    refused(write(f"records.{suffix}", rows), place, "'delta1'", "84", "percent")


@main_formats
@pytest.mark.parametrize("role", ["scene", "phase", "model", "task"])
def test_a_row_without_its_label_is_refused(suffix, role, rows, write, refused):
    rows[30][role] = None
    refused(write(f"records.{suffix}", rows), PLACE[suffix], f"the {role} is empty")


@main_formats
def test_a_table_of_averages_is_refused(suffix, write, refused):
    averages = [{"model": "a", "phase": "clean", "absrel": 0.1}]
    refused(write(f"records.{suffix}", averages), "'scene'", "averages", "--column scene=")


@every_format
def test_an_empty_file_is_refused(suffix, write, refused):
    content = gzip.compress(b"") if suffix.endswith("gz") else b""
    refused(write(f"records.{suffix}", content), f"records.{suffix}", "empty")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "scene,phase,absrel\n"),
        ("a.csv", "scene,phase,absrel\n,,\n\n"),
        ("a.csv", "\ufeff\n \n"),
        ("a.jsonl", "\n\n"),
        ("a.json", "[]"),
    ],
)
def test_a_file_without_rows_is_refused(name, text, write, refused):
    refused(write(name, text), name, "empty")


@every_format
def test_a_cut_off_file_is_refused(suffix, rows, write, refused):
    data = write(f"whole.{suffix}", rows).read_bytes()
    refused(write(f"records.{suffix}", data[:-50]), f"records.{suffix}", "cut off")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(suffix, encoding, rows, write, refused):
    text = write(f"clean.{suffix}", rows).read_text("utf-8").replace(r"\u00e9", "é")
    refused(write(f"records.{suffix}", text.encode(encoding)), "not UTF-8")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_byte_order_mark_crlf_and_empty_lines(suffix, rows, write, same):
    text = write(f"clean.{suffix}", rows).read_text("utf-8")
    same(rx.read(write(f"records.{suffix}", "\ufeff" + text.replace("\n", "\r\n\r\n"))))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_column_may_start_with_thousands_of_whole_numbers(suffix, write):
    records = [{"scene": "s", "phase": "clean", "rmse": 1}] * 4999
    records.append({"scene": "s", "phase": "clean", "rmse": 0.5})
    cube = rx.read(write(f"records.{suffix}", records))
    assert cube.sel(phase="clean").item() == 4999.5 / 5000


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet"])
def test_a_file_of_several_blocks(suffix, tmp_path, refused):
    n_rows, path = 300_000, tmp_path / f"records.{suffix}"
    generator = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "scene": generator.integers(0, 50, n_rows),
            "phase": generator.choice(["wet weather", "dry weather"], n_rows),
            "step": 500,
            "delta1": generator.random(n_rows),
        }
    )

    def write(table):
        if suffix == "csv.gz":
            path.write_bytes(gzip.compress(table.write_csv().encode(), 1))
        else:
            getattr(table, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
        return path

    means = table.to_pandas().astype({"scene": str}).groupby(["scene", "phase"])["delta1"].mean()
    found = rx.read(write(table)).squeeze(drop=True).to_series()
    np.testing.assert_allclose(found[means.index], means, rtol=1e-13)
    refused(write(pl.concat([table, table.with_columns(step=pl.col("step") * 2)])), "'step'")
    table[299_000, "delta1"] = 84
    refused(write(table), f" {299_002 if 'csv' in suffix else 299_001}", "percent")
