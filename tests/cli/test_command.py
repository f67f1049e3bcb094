"""The command as a user meets it. The records are synthetic, except in the last test."""

import io
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.analysis import chunks, schedule
from rpx_xr.cli import main
from rpx_xr.cli.arguments import FORMATS
from rpx_xr.report import SUFFIXES
from rpx_xr.report.sensitivity import RENDERERS

RECORDS = rx.simulate(n_models=3, n_scenes=20, rng=0)
COMMAND = [sys.executable, "-m", "rpx_xr"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    RECORDS.to_csv("records.csv", index=False)


@pytest.fixture
def run(capsys):
    """A function from a command line to what it prints, once its exit status is checked."""

    def run(line, status=0):
        found, printed = main(line.split()), capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def start():
    """A function that starts the command in a process, which ends with the test."""
    started = []

    def start(line, **streams):
        environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(Path(rx.__path__[0]).parent)}
        started.append(subprocess.Popen([*COMMAND, *line.split()], env=environment, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def small_tasks(monkeypatch):
    """Even a small job goes through dask, and has a progress bar wherever one may show."""
    monkeypatch.setattr(chunks, "TASK_SECONDS", 1e-4)
    monkeypatch.setattr("rpx_xr.progress.QUIET_SECONDS", 0)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def strict_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"), parse_constant=pytest.fail)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("summarise records.csv", "'summarise'"),
        ("summarize", "name at least one input"),
        ("summarize --metrics absrel records.csv", "before the options"),
        ("summarize record.csv", "Did you mean 'records.csv'?"),
        ("summarize records.csv --ouput a.csv", "no option --ouput. Did you mean '--output'?"),
        ("summarize records.csv --n_resamples=99", "Did you mean '--n-resamples'?"),
        ("summarize records.csv --output a.md b.csv", "give it its own --output"),
        ("summarize records.csv --output a.pdf", "must be one of .nc, .json"),
        ("summarize records.csv --output records.csv", "would overwrite the records"),
        ("summarize records.csv --output records.csv/a.md", "is not a folder"),
        ("summarize records.csv --figures records.csv", "is not a folder"),
        ("summarize records.csv --metrics absrell", "Did you mean 'absrel'?"),
        ("summarize records.csv --protocol records.csv", "not valid TOML"),
        ("summarize records.csv --bounds rmse=0,2", "takes METRIC=BEST:WORST"),
        ("summarize records.csv --bounds rmse=0:1 rmse=0:2", "names 'rmse' twice"),
        ("summarize records.csv --column scene", "takes ROLE=NAME"),
        ("summarize records.csv --confidence-level 95", "below 1"),
        ("summarize records.csv --n-resamples many", "'many'"),
        ("summarize records.csv --seed -1", "--seed must be a whole number"),
        ("summarize records.csv --workers 0", "--workers must be a whole number"),
        ("compare records.csv --reference model-1 -o a.nc", "Did you mean 'model-01'?"),
        ("sensitivity records.csv --output a.html", "must be one of .nc, .json, .csv."),
        ("sensitivity records.csv --windows rmse=1:0", "Give best first"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run, line, message):
    before = files()
    out, err = run(line, 2)
    assert (out, err.count("\n"), files()) == ("", 1, before)
    assert err.startswith("rpx-xr: ") and message in err


def test_the_process_exits_with_that_status(start):
    process = start("summarize absent.csv", stderr=subprocess.PIPE, text=True)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 2
    assert err == "rpx-xr: absent.csv: there is no such file or folder.\n"


def test_help_imports_nothing_heavy(start, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = start("summarize --help", stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    out, err = process.communicate(timeout=120)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in err.splitlines()}
    assert process.returncode == 0 and "--output" in out and "argparse" in imported
    assert not imported & {"xarray", "numpy", "pandas", "polars", "dask", "matplotlib"}


@pytest.mark.parametrize(
    "line",
    [
        "summarize --input records.csv",
        "summarize --bounds rmse=0:2 records.csv",
        "summarize --seed 0 -- records.csv",
        "summarize first.csv --seed 0 -- second.csv",
        "summarize first.csv --output a.md second.csv",
        "summarize first.csv --output a.md sec*.csv",
        "summarize records.csv --method Inversion",
    ],
)
def test_other_ways_to_say_the_same(run, line):
    RECORDS.query("model == 'model-01'").to_csv("first.csv", index=False)
    RECORDS.query("model != 'model-01'").to_csv("second.csv", index=False)
    assert run(line) == run("summarize records.csv")


def test_the_command_offers_the_formats_that_can_be_written():
    assert set(FORMATS["summarize"]) == {".nc", *SUFFIXES}
    assert set(FORMATS["sensitivity"]) == {".nc", *RENDERERS}


def test_every_output_holds_the_librarys_results(run):
    run("summarize records.csv -o a.csv -o new/a.nc -o a.json -o a.md -o a.TEX")
    expected = rx.analyze(rx.read("records.csv"), rng=0)
    xr.testing.assert_identical(rx.load("new/a.nc"), expected)
    for name in ("a.csv", "a.json", "a.md", "a.TEX"):
        rx.write_report(expected, f"expected/{name}")
        assert Path(name).read_bytes() == Path("expected", name).read_bytes()


def test_every_option_of_the_statistics_reaches_the_analysis(run):
    options = {"n_resamples": 60, "confidence_level": 0.8, "method": "bca", "by": "scene"}
    options |= {"statistic": "phi", "reference": "model-02", "min_coverage": 0.5}
    options |= {"floor": 0.1, "condition_limit": 500.0, "rng": 7}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    run(f"compare records.csv {flags} -o a.nc")
    xr.testing.assert_identical(rx.load("a.nc"), rx.analyze(rx.read("records.csv"), **options))


@pytest.mark.parametrize("command", ["summarize", "compare", "sensitivity --n-samples 16"])
def test_the_default_seed_gives_the_same_report_twice(run, command):
    def report(seed=""):
        return run(f"{command} records.csv {seed} -o a.json"), strict_json("a.json")["results"]

    first = report()
    assert first == report()
    assert first[1] != report("--seed 1")[1]


def test_an_infinite_setting_stays_in_strict_json(run):
    run("summarize records.csv --condition-limit inf -o a.json")
    options = strict_json("a.json")["provenance"]["options"]
    assert options["summary"]["condition_limit"] == "Infinity"


def test_a_benchmark_without_a_protocol(run):
    other = RECORDS.rename(columns={"scene": "dataset", "phase": "horizon", "rmse": "smape"})
    other["horizon"] = other["horizon"].map({"clutter": "c", "interaction": "b", "clean": "a"})
    other[["model", "dataset", "horizon", "smape"]].to_csv("other.csv", index=False)
    roles = "--column scene=dataset --column phase=horizon"
    run(f"summarize other.csv {roles} --bounds smape=0:4 --phases b a c -o a.nc")
    found = rx.load("a.nc")["summary"]
    means = other.pivot_table("smape", "model", "horizon")[["b", "a", "c"]]
    assert found["phase"].values.tolist() == ["b", "a", "c"]
    np.testing.assert_allclose(found["jedi_phase"].squeeze("task"), 1 - means / 4)


def test_bounds_typed_as_a_range_get_a_note(run):
    assert "higher is usually better" in run("summarize records.csv --bounds delta1=0:1").err
    assert "lower is usually better" in run("summarize records.csv --bounds rmse=2:0").err
    assert run("summarize records.csv --bounds delta1=1:0 rmse=0:3").err == ""


def test_missing_values_stop_the_command_or_are_dropped_and_counted(run):
    RECORDS.assign(rmse=RECORDS["rmse"].mask(RECORDS.index == 0)).to_csv("gap.csv", index=False)
    assert "--missing drop" in run("summarize gap.csv", 2).err
    assert "1 row" in run("summarize gap.csv --missing drop -o a.nc").err
    assert rx.load("a.nc")["summary"]["n_dropped"].values.ravel().tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "text", [RECORDS.to_csv(), RECORDS.to_json(orient="records", lines=True)], ids=["csv", "jsonl"]
)
def test_standard_input(run, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert run("summarize -") == run("summarize records.csv")


def test_the_caption_says_when_intervals_are_widened(run):
    RECORDS.query("scene <= 'scene-009'").to_csv("nine.csv", index=False)
    RECORDS.query("scene <= 'scene-010'").to_csv("ten.csv", index=False)
    assert "widened to Student's t" in words(run("summarize nine.csv").out)
    assert "widened" not in run("summarize nine.csv --method percentile").out
    assert "widened" not in run("summarize ten.csv").out


def test_a_leaderboard_grows_and_a_run_is_replaced_only_when_asked(run):
    new = RECORDS.query("model == 'model-03'")
    RECORDS.drop(new.index).to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    run("summarize old.csv --output board.nc")
    assert run("compare board.nc new.csv --output board.nc") == run("compare records.csv")
    xr.testing.assert_equal(rx.load("board.nc"), rx.analyze(rx.read("records.csv"), rng=0))

    new.assign(rmse=new["rmse"] / 2).to_csv("new.csv", index=False)
    before = files()
    assert "--replace" in run("compare board.nc new.csv --output board.nc", 2).err
    assert files() == before
    run("compare board.nc new.csv --output board.nc --replace")
    xr.testing.assert_equal(rx.read("board.nc"), rx.read(["old.csv", "new.csv"]))


def test_sensitivity_under_other_windows(run):
    line = "sensitivity records.csv --n-samples 16 --windows rmse=0:0.7 --min-coverage 0.5"
    out, _ = run(f"{line} -o a.nc")
    options = {"n_samples": 16, "windows": {"rmse": (0.0, 0.7)}, "min_coverage": 0.5, "rng": 0}
    expected = rx.sensitivity.of_scores(rx.read("records.csv"), **options)
    xr.testing.assert_identical(rx.load("a.nc"), expected)
    assert "Leaderboard with rmse 0 → 0.7" in out
    rescored = rx.summarize(rx.read("records.csv", bounds={"rmse": (0, 0.7)}))
    np.testing.assert_allclose(expected["window_score"], rescored["j_min"])


def test_sensitivity_as_json_has_the_tables_values_and_null_for_unavailable(run):
    RECORDS.query("model != 'model-03' or scene <= 'scene-003'").to_csv("few.csv", index=False)
    run("sensitivity few.csv --n-samples 16 -o a.json -o a.csv")
    document, table = strict_json("a.json"), pd.read_csv("a.csv", dtype=str)
    rows = document["results"]
    assert list(rows[0]) == list(table)
    for name in table.columns.drop(["notes", "tied_with"]):
        cells = ["" if row[name] is None else str(row[name]) for row in rows]
        assert cells == table[name].fillna("").tolist()
    assert [row["tied_with"] for row in rows] == [cell.splitlines() for cell in table["tied_with"]]
    assert rows[2]["phi"] is None and rows[2]["rank_estimate"] is None
    assert rows[0]["notes"] == [] and rows[2]["notes"] == table["notes"][2].splitlines()
    origin = document["provenance"]
    assert origin["inputs"][0]["path"] == "few.csv"
    assert (origin["options"]["seed"], origin["options"]["n_samples"]) == ("0", 16)


def test_the_library_writes_any_sensitivity_result():
    from scipy import stats

    model = rx.sensitivity.Model(
        lambda x, a: a * x, inputs={"x": stats.norm()}, parameters={"a": 2}
    )
    rx.write_report(rx.sensitivity.conditional_expectation(model, {"x": [1, 3]}), "a.json")
    rx.write_report(rx.sensitivity.sobol(model, n_samples=16, rng=0), "b.json")
    assert [row["value"] for row in strict_json("a.json")["results"]] == [2, 6]
    assert [row["factor"] for row in strict_json("b.json")["results"]] == ["x"]
    with pytest.raises(rx.RpxError, match=r"must be one of \.csv, \.json\."):
        rx.write_report(rx.sensitivity.expectation(model, rng=0), "a.html")


def test_sensitivity_does_not_overwrite_an_input_archive(run):
    run("summarize records.csv --output board.nc")
    before = files()
    assert "hold no cube" in run("sensitivity board.nc --output board.nc", 2).err
    assert files() == before


def test_workers_are_applied_and_change_no_number(run, small_tasks, monkeypatch):
    def get(*graph, **options):
        seen.add(schedule.worker_count())
        return threaded(*graph, **options)

    seen, threaded = set(), schedule.get
    monkeypatch.setattr(schedule, "get", get)
    for workers in (1, 3):
        run(f"summarize records.csv --workers {workers} -o {workers}.nc")
    assert seen == {1, 3}
    for group in ("summary", "bootstrap", "comparison"):
        one, three = (rx.load(name)[group].to_dataset() for name in ("1.nc", "3.nc"))
        xr.testing.assert_allclose(one, three, rtol=1e-10, atol=1e-10)


@posix
def test_a_progress_bar_shows_on_a_terminal_and_not_on_a_pipe(run, small_tasks, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    piped = run("summarize records.csv")
    assert piped.err == ""
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "w", encoding="utf-8") as stream:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            assert run("summarize records.csv").out == piped.out
        assert select.select([shown], [], [], 60)[0] and b"%" in shown.read(4096)


@posix
def test_ctrl_c_in_mid_sweep_leaves_the_old_file_and_no_other(run, start):
    rx.simulate(n_models=400, n_scenes=20, rng=0).to_csv("records.csv", index=False)
    rx.save(rx.read("records.csv"), "board.nc")
    before = files()
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "wb") as stream:

        def wait_for(text):
            seen = b""
            while text not in seen:
                assert select.select([shown], [], [], 120)[0], seen
                seen += shown.read(4096)
            return seen

        line = "summarize board.nc --n-resamples 20000 --workers 1 -o board.nc -o a.csv"
        process = start(line, stdout=subprocess.PIPE, stderr=stream)
        wait_for(b"%")  # the progress bar
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in wait_for(b"rpx-xr: interrupted.")
        out, _ = process.communicate(timeout=120)
    assert (process.returncode, out, files()) == (130, b"", before)


@pytest.mark.parametrize("output", ["a.nc", "a.csv"])
def test_ctrl_c_in_mid_write_does_too(run, monkeypatch, output):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    run(f"summarize records.csv -o {output}")
    before = files()
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run(f"summarize records.csv --seed 1 -o {output}", 130) == ("", "rpx-xr: interrupted.\n")
    assert files() == before


@posix
@pytest.mark.parametrize("command", ["summarize", "sensitivity --n-samples 16"])
def test_a_closed_pipe_ends_quietly_once_the_files_are_written(start, command):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(f"{command} records.csv -o a.csv", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    _, err = process.communicate(timeout=120)
    assert (process.returncode, err, len(pd.read_csv("a.csv"))) == (141, b"", 3)


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_real_data(real_data, real_cube, capsys, name):
    records, protocol = (str(real_data / name / file) for file in ("records.csv", "protocol.toml"))
    assert main(["summarize", records, "--protocol", protocol, "--output", "board.nc"]) == 0
    board, out = rx.load("board.nc"), capsys.readouterr().out
    xr.testing.assert_equal(board["summary"].to_dataset(), rx.summarize(real_cube(name)))
    assert all(model in out for model in board["summary"]["model"].values)
    assert max(map(len, out.splitlines())) <= 80
    found = board["bootstrap"].to_dataset()
    assert (found["ci_low"].notnull() == found["estimate"].notnull()).all()
