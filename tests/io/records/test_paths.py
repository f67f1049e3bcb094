import json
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


def test_overlapping_patterns_read_a_file_once(runs):
    assert expand_paths([runs, runs / "*.csv"]) == [runs / "a.csv", runs / "deep" / "b.jsonl"]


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


def test_our_own_reports_in_a_folder_are_skipped_aloud(runs, same):
    results = rx.analyze(rx.read(runs), n_resamples=50, rng=0)
    for name in ("report.csv", "report.json"):
        rx.write_report(results, runs / name)
    rx.write_report(rx.sensitivity.of_scores(rx.read(runs), n_samples=64), runs / "windows.csv")
    with pytest.warns(UserWarning, match=r"report\.csv.*report\.json.*windows\.csv"):
        same(rx.read(runs))


def test_a_table_with_a_wrong_header_is_not_passed_over(runs, write, refused):
    write("runs [v2]/c.csv", "model,sceen,phase,rmse\nc,a,clean,1\n")
    refused(runs, "c.csv", "Did you mean 'sceen'?")


def test_what_is_not_there_is_named(runs, refused):
    refused(runs / "aa.csv", "no such file", "Did you mean 'a.csv'?")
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
