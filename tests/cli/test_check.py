"""The exit statuses and reports of `rpx-xr check`. The records are synthetic."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rpx_xr as rx
from tests.cli.conftest import RECORDS, files
from tests.report.reading import markdown_tables, numbers, words

RUN = RECORDS.query("model == 'model-01'")
NOISE = np.random.default_rng(0).normal(0, 0.01, len(RUN))
NEW = {
    "same": RUN,
    "noisy": RUN.assign(rmse=RUN["rmse"] + NOISE),
    "worse": RUN.assign(rmse=RUN["rmse"] + NOISE + 0.1),
    "partial": RUN.query("phase != 'clutter'"),
    "renamed": RUN.assign(model="next", rmse=RUN["rmse"] + NOISE + 0.1),
}


@pytest.mark.parametrize(
    ("new", "flags", "status"),
    [
        ("same", "--require no-worse", 0),
        ("noisy", "", 0),
        ("noisy", "--require no-worse", 1),
        ("worse", "", 1),
        ("worse", "--margin 0.2 --require no-worse", 0),
        ("worse", "--margin absrel=0.01 rmse=0.2", 0),
        ("worse", "--margin absrel=0.2", 1),
        ("partial", "", 1),
        ("renamed", "", 2),
        ("renamed", "--reference model-01", 1),
    ],
)
def test_the_status_and_the_reports_agree(run, new, flags, status):
    NEW[new].to_csv("new.csv", index=False)
    rx.save(rx.read("records.csv"), "board.nc")
    old = "records.csv" if "--require" in flags else "board.nc"
    before = files()
    run(f"check new.csv --against {old} {flags} -o a.md -o a.json -o a.xml", status)
    assert before.items() <= files().items()
    if status == 2:
        assert files() == before
    else:
        assert json.loads(Path("a.json").read_text()) and Path("a.md").read_text()
        assert bool(ElementTree.parse("a.xml").findall(".//failure")) == bool(status)


@pytest.fixture
def check(run):
    """A function from new records, flags and the status to the text of every report."""

    def reports(new, flags="", status=0, old="records.csv"):
        new.to_csv("new.csv", index=False)
        suffixes = ("md", "json", "csv", "xml")
        outputs = " ".join(f"-o check.{suffix}" for suffix in suffixes)
        printed = run(f"check new.csv --against {old} {flags} {outputs}", status)
        texts = {suffix: Path(f"check.{suffix}").read_text("utf-8") for suffix in suffixes}
        return texts | {"terminal": words(printed.out)}

    return reports


TWO_OF_THREE = RECORDS.query("model != 'model-03'")
WITH_A_NEWCOMER = pd.concat([RECORDS, RUN.assign(model="newcomer")])


@pytest.mark.parametrize(
    ("new", "flags", "verdict", "status"),
    [
        (TWO_OF_THREE, "", "no worse", 0),
        (TWO_OF_THREE, "--require no-worse", "no worse", 0),
        (TWO_OF_THREE, "--require all", "incomplete", 1),
        (TWO_OF_THREE, "--require no-worse all", "incomplete", 1),
        (RECORDS, "--require all --require no-worse", "no worse", 0),
        (WITH_A_NEWCOMER, "--require all", "no worse", 0),
        (WITH_A_NEWCOMER, "--require all,no-worse", "inconclusive", 1),
    ],
)
def test_no_model_vanishes(check, new, flags, verdict, status):
    reports = check(new, flags, status)
    document = json.loads(reports["json"])
    assert (document["verdict"], document["passed"]) == (verdict, not status)
    assert len(ElementTree.fromstring(reports["xml"]).findall(".//failure")) == status
    for model in {*RECORDS["model"], *new["model"]}:
        assert all(model in text for text in reports.values())


def test_dropped_rows_are_counted_in_every_format(check):
    extra = RUN[:17].assign(scene=lambda rows: "extra-" + rows["scene"], rmse=np.nan)
    reports = check(pd.concat([RUN, extra]), "--missing drop")
    assert json.loads(reports["json"])["n_dropped"] == 17
    assert set(pd.read_csv("check.csv")["n_dropped"]) == {17}
    counted = ElementTree.fromstring(reports["xml"]).find(".//property[@name='n_dropped']")
    assert counted.get("value") == "17"
    assert "17 rows" in reports["md"] and "17 rows" in reports["terminal"]


@pytest.mark.parametrize(("new", "status"), [("same", 0), ("noisy", 0), ("worse", 1)])
def test_each_metric_has_its_means_and_its_own_verdict(check, new, status):
    reports = check(NEW[new], status=status)
    shown = markdown_tables(reports["md"])[-1].set_index("metric")
    verdict = {"same": "no worse", "noisy": "inconclusive", "worse": "worse"}[new]
    assert shown["verdict"].to_dict() == dict.fromkeys(shown.index, "no worse") | {"rmse": verdict}
    for metric, row in shown.iterrows():
        expected = [RUN[metric].mean(), NEW[new][metric].mean()]
        assert numbers(row["old"], row["new"]) == pytest.approx(expected, abs=5.01e-4)
        assert f"{row['old']} {row['new']}" in reports["terminal"]


@pytest.mark.parametrize(("flags", "level"), [("", "97.5%"), ("--confidence-level 0.9", "95%")])
def test_the_caption_gives_the_upper_limit_its_own_level(check, flags, level):
    reports = check(NEW["noisy"], flags)
    assert f"({level})." in reports["md"] and f"({level})." in reports["terminal"]


def test_missing_cells_of_a_single_phase_are_listed(check):
    one_phase = RUN.query("phase == 'clean'").drop(columns=["phase", "task"])
    one_phase.to_csv("old.csv", index=False)
    reports = check(one_phase[2:], "--metrics rmse", 1, "old.csv")
    assert markdown_tables(reports["md"])[0]["missing cells"].tolist() == ["2 of 20"]


@pytest.mark.parametrize("old", ["records.csv", "board.nc"])
def test_a_filter_on_the_new_model_keeps_the_reference(check, old):
    rx.save(rx.read("records.csv"), "board.nc")
    flags = "--where model=model-02 --reference model-01 --margin 10"
    (found,) = json.loads(check(RECORDS, flags, old=old)["json"])["results"]
    assert (found["model"], found["against"]) == ("model-02", "model-01")


def test_rounding_to_float32_is_no_loss(run):
    singles = dict.fromkeys(RECORDS.select_dtypes(float), pl.Float32)
    pl.DataFrame(RECORDS.to_dict("list")).cast(singles).write_parquet("records.parquet")
    run("check records.parquet --against records.csv --require no-worse")
    run("check records.csv --against records.parquet --require no-worse")


def test_junit_gives_every_suite_and_case_a_time(check):
    root = ElementTree.fromstring(check(TWO_OF_THREE, "--require all", 1)["xml"])
    timed = [root, *root.iter("testsuite"), *root.iter("testcase")]
    assert len(timed) == 5 and all(float(element.get("time")) >= 0 for element in timed)


def test_a_metric_in_percent_says_so(check):
    new = RUN.assign(length=100 * RUN["rmse"])
    new.to_csv("old.csv", index=False)
    reports = check(new, "--metrics delta1 length --minimize length --percent", old="old.csv")
    shown = markdown_tables(reports["md"])[-1].set_index("metric")["new"].map(float)
    expected = {"delta1 (%)": 100 * new["delta1"].mean(), "length": new["length"].mean()}
    assert shown.to_dict() == pytest.approx(expected, abs=0.0501)
