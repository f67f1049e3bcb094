"""The command as a user meets it. The records are synthetic."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cli.arguments import COMMANDS
from tests.cli.conftest import RECORDS, files


def strict_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"), parse_constant=pytest.fail)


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
        ("summarize records.csv --output records.csv", "would overwrite records"),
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
        ("sensitivity records.csv --output a.html", "must be one of .nc, .json, .csv"),
        ("summarize records.csv --synthetic", "one or the other"),
        ("means records.csv --baseline clan", "Did you mean 'clean'?"),
        ("compare records.csv --metrics true_phi -o a.nc", "--maximize"),
        ("check records.csv", "required: --against"),
        ("check records.csv --against records.csv -o a.nc", "must be one of .md"),
        ("check records.csv --against records.csv --margin 2%", "takes a number"),
        ("check records.csv --against records.csv --margin 1 rmse=1", "takes METRIC=LOSS"),
        ("check records.csv --against records.csv --margin rmsee=1", "Did you mean 'rmse'?"),
        ("check records.csv --against records.csv --margin -1", "margin"),
        ("sensitivity records.csv --windows rmse=1:0", "Give best first"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run, line, message):
    before = files()
    out, err = run(line, 2)
    assert (out, err.count("rpx-xr: "), files()) == ("", 1, before)
    assert err.startswith("rpx-xr: ") and message in err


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


def test_a_warning_is_printed_as_a_note(run):
    assert run("means records.csv --bounds delta1=0:1").err.startswith("note: ")
    assert run("means records.csv --bounds delta1=1:0 rmse=0:3").err == ""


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


def test_synthetic_records_need_no_file(run):
    rx.simulate(rng=0).to_csv("same.csv", index=False)
    out, err = run("summarize --synthetic --metrics rmse")
    assert out == run("summarize same.csv --metrics rmse").out and "synthetic" in err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_writes_the_formats_that_it_offers(run, name):
    needed = {"check": "--against records.csv", "plan": "--difference 0.1"}
    flags = (needed | {"sensitivity": "--n-samples 16"}).get(name, "")
    outputs = [f"out/a{suffix}" for suffix in COMMANDS[name].suffixes]
    line = f"{name} records.csv {flags} -o {' -o '.join(outputs)}"
    run(line)
    assert all(Path(output).stat().st_size for output in outputs)
    run(line.replace("-o out/a.html", ""))  # Its own files do not stand in its way.


@pytest.mark.parametrize("command", ["summarize", "compare", "means"])
def test_the_table_is_the_same_with_and_without_outputs(run, command):
    assert run(f"{command} records.csv").out == run(f"{command} records.csv -o a.nc").out


def test_means_holds_the_librarys_results(run):
    run("means records.csv --baseline clutter --confidence-level 0.8 -o a.nc")
    expected = rx.means(rx.read("records.csv"), baseline="clutter", confidence_level=0.8)
    xr.testing.assert_allclose(rx.load("a.nc")["means"].to_dataset(), expected)


def test_workers_change_no_number(run):
    for workers in (1, 3):
        run(f"summarize records.csv --workers {workers} --n-resamples 20000 -o {workers}.nc")
    for group in ("summary", "bootstrap", "comparison"):
        one, three = (rx.load(name)[group].to_dataset() for name in ("1.nc", "3.nc"))
        xr.testing.assert_allclose(one, three, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("fault", [ZeroDivisionError, pl.exceptions.PanicException])
@pytest.mark.parametrize("command", ["summarize", "check --against records.csv --input"])
def test_an_internal_fault_is_not_taken_for_a_failed_check(run, monkeypatch, command, fault):
    def fail(descriptor):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    assert "Traceback" in run(f"{command} records.csv -o a.md", 70).err
