import json
import multiprocessing
import os
import threading

import pytest

import rpx_xr as rx


@pytest.fixture
def runs(rows, write):
    write("runs [v2]/deep/b.jsonl", rows[24:])
    return write("runs [v2]/a.csv", rows[:24]).parent


def test_files_globs_and_folders_at_once(runs, same):
    same(rx.read(runs))
    same(rx.read([runs / "a.csv", f"{runs}/**/*.jsonl"]))
    same(rx.read([runs / "a.csv", runs / "deep"]))
    same(rx.read(runs.rglob("*.*")))


def test_overlapping_patterns_read_a_file_once(runs, same):
    same(rx.read([runs, runs / "*.csv"]))


def test_a_file_named_twice_is_refused(runs, refused):
    refused([runs / "a.csv", runs / "deep" / ".." / "a.csv"], "given twice", shards=True)


def test_a_cell_in_two_files_needs_shards(rows, write, refused, same):
    rows.append(rows[0] | {"rmse": 1.5})
    paths = [write("even.csv", rows[::2]), write("odd.jsonl", rows[1::2])]
    refused(paths, "two files", "even.csv, line 2", "odd.jsonl, line 1", "'007'", "--shards")
    cube = rx.read(paths, shards=True)
    same(cube, rows)
    assert [file["n_rows"] for file in json.loads(cube.attrs["inputs"])] == [25, 24]


def test_an_alias_does_not_hide_a_cell_in_two_files(rows, write, refused):
    refused([write("a.csv", rows), write("b.csv", [rows[0] | {"phase": 0}])], "two files")


def test_a_run_may_be_split_by_phase(rows, write, same):
    for phase in ("clutter", "interaction", "clean"):
        path = write(f"{phase}.csv", [row for row in rows if row["phase"] == phase])
    same(rx.read(path.parent))


def test_stray_files_in_a_folder_are_passed_over(runs, write, same):
    for name in ("._a.csv", "~$a.xlsx", "notes.txt", "board.nc", ".ipynb_checkpoints/a.csv"):
        write(f"runs [v2]/{name}", "junk")
    (runs / "deep" / "loop").symlink_to(runs)
    same(rx.read(runs))


def test_our_own_reports_in_a_folder_are_skipped_aloud(runs, same, noted):
    results = rx.analyze(rx.read(runs), n_resamples=50, rng=0)
    for name in ("report.csv", "report.json"):
        rx.write_report(results, runs / name)
    rx.write_report(rx.sensitivity.of_scores(rx.read(runs), n_samples=64), runs / "windows.csv")
    with noted("skipped_files") as caught:
        same(rx.read(runs))
    assert len(caught[0].message.note.arguments["paths"]) == 3


def test_settings_and_averages_in_json_are_skipped(runs, write, same, noted):
    write("runs [v2]/config.json", '{"seed": 1, "sizes": [1, 2]}')
    write("runs [v2]/metrics.json", '{"model": "a", "absrel": 0.1}')
    with noted("skipped_files"):
        same(rx.read(runs))


def test_a_table_with_a_wrong_header_is_not_passed_over(runs, write, refused):
    write("runs [v2]/c.csv", "model,sceen,phase,rmse\nc,a,clean,1\n")
    refused(runs, "c.csv", "'sceen'?")


def test_what_is_not_there_is_named(runs, refused):
    refused(runs / "aa.csv", "no such file", "'a.csv'?")
    refused(runs / "*.tsv", "No file matches")
    (runs / "empty").mkdir()
    refused(runs / "empty", "no files of records")
    refused([], "empty")
    refused(3, "from_records")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_read_once(rows, write, tmp_path, same):
    data, pipe = write("records.csv", rows).read_bytes(), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    same(rx.read(pipe))


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_fields_of_the_path_are_columns(suffix, rows, write, same, tmp_path, origin):
    for start in range(0, 48, 2):
        row = rows[start]
        name = f"task=T1/{row['model']}/{row['scene']}_{row['phase']}.{suffix}"
        own = without(rows[start : start + 2], "model", "task", "scene", "phase")
        write(name, [row | {"model_name": "stale"} for row in own])
    cube = rx.read(tmp_path / "*" / "{model}" / f"{{scene}}_{{phase}}.{suffix}")
    same(cube)
    assert origin(cube)["fields"] == {"task": "T1", "model": "a", "scene": "007", "phase": "clean"}


@pytest.mark.parametrize("suffix, line", [("csv", 3), ("jsonl", 2)])
@pytest.mark.parametrize("value", ["oops", 84])
def test_a_fault_among_many_small_files_is_located(suffix, line, value, rows, write, refused):
    rows[31]["delta1"] = value
    for start in range(0, 48, 6):
        path = write(f"{start:02}.{suffix}", rows[start : start + 6])
    refused(path.parent, f"30.{suffix}, line {line}, column 'delta1'")


def test_each_small_file_has_its_own_decimal_mark(write):
    write("a.csv", "scene;rmse\na;1,5")
    assert rx.read(write("b.csv", "scene;rmse\nb;2.5\n").parent).values.ravel().tolist() == [
        1.5,
        2.5,
    ]


def test_two_unnamed_models_get_the_template_that_names_them(rows, write, same, tmp_path):
    for model, own in (("a", rows[:24]), ("b", rows[24:])):
        write(f"{model}/scores.csv", without(own, "model"))
    with pytest.raises(rx.RpxError, match="two files") as caught:
        rx.read(tmp_path)
    template = f"{tmp_path}/{{model}}/scores.csv"
    assert template in str(caught.value)
    same(rx.read(template))


def test_files_that_differ_in_a_seed_are_repeats(rows, write, same, refused, tmp_path, origin):
    for seed in (0, 1):
        write(f"{seed}.csv", [row | {"camera": seed} for row in rows[seed::2]])
    cube = rx.read(tmp_path / "{seed}.csv", average=["camera", "seed"])
    same(cube)
    assert origin(cube)["seeded"]
    assert origin(cube)["runs"][0]["rows_per_cell"] == [2, 2]
    same(rx.read(tmp_path, average=["camera"]))
    refused(tmp_path / "{step}.csv", "two files", "--where step=0", "--average step")
    refused(tmp_path / "{step}.csv", "'step'", shards=True)
    same(rx.read(tmp_path / "{step}.csv", where={"step": 1}), rows[1::2])
    refused(tmp_path, "two files")
    write("copy.csv", (tmp_path / "0.csv").read_bytes())
    refused(tmp_path, "two files", "copy.csv", average=["camera"])


def test_a_field_does_not_merge_the_models_of_a_file(rows, write, refused, tmp_path):
    write("a.csv", rows)
    refused(tmp_path / "{model}.csv", "'model (in the file)'")


def test_a_file_for_each_metric(rows, write, same, tmp_path):
    for name in ("absrel", "rmse", "silog", "delta1"):
        others = {"absrel", "rmse", "silog", "delta1"} - {name}
        write(f"{name}.csv", without(rows, *others))
    same(rx.read(tmp_path))


def _read_or_explain(path):
    try:
        return int(rx.read(path).count())
    except rx.RpxError as error:
        return str(error)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn(rows, write):
    path, context = write("a.csv", rows), multiprocessing.get_context("fork")
    assert _read_or_explain(path) == 96
    results = context.Queue()
    context.Process(target=lambda: results.put(_read_or_explain(path)), daemon=True).start()
    assert "spawn" in results.get(timeout=60)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "json", "parquet", "xlsx"])
def test_a_failure_counts_where_the_path_names_the_scene(suffix, write, refused, origin):
    records = [{"frame": at, "acc": value} for at, value in enumerate([1, None, 0.5])]
    paths = write(f"runs/a.{suffix}", records).with_name(f"{{scene}}.{suffix}")
    window = {"bounds": {"acc": (1, 0)}}
    refused(paths, "'acc'", "--missing", **window)
    assert rx.read(paths, missing="worst", **window).item() == 0.5
    dropped = rx.read(paths, missing="drop", **window)
    assert (dropped.item(), origin(dropped)["n_missing"]) == (0.75, 1)


@pytest.mark.parametrize(
    "suffix, text",
    [
        ("csv", "frame,acc\n0,1\n\n,\n1,\n\ufeffframe,acc\n2,0.5\n\n"),
        ("csv", 'acc\n1\n""\n\n0.5\n'),
        ("jsonl", '{"acc": 1}\n\n{"acc": null}\n{"acc": 0.5}\n'),
        ("jsonl", '{"acc": 1}\n{"error": null}\n{"acc": 0.5}\n'),
        ("xlsx", [{"frame": 0, "acc": 1}, {}, {"frame": 1}, {"frame": 2, "acc": 0.5}]),
    ],
)
def test_an_empty_line_is_no_failure_where_the_path_names_the_scene(suffix, text, write):
    for name in "ab":
        paths = write(f"runs/{name}.{suffix}", text).with_stem("{scene}")
    cube = rx.read(paths, missing="worst", bounds={"acc": (1, 0)})
    assert cube.values.ravel().tolist() == [0.5, 0.5]


def test_a_long_tail_of_rows_without_a_known_key(write):
    tail = (json.dumps({"error": "timeout " * 500}) + "\n") * 1999
    options = {"missing": "worst", "bounds": {"acc": (1, 0)}}
    paths = write("a.jsonl", '{"acc": 1}\n' + tail).with_stem("{scene}")
    assert rx.read(paths, **options).item() == 1 / 2000
    assert rx.read(write("b.jsonl", '{"scene": 1, "acc": 1}\n' + tail), **options).item() == 1
