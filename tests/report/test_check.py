import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.display import visible
from tests.report.reading import from_markdown, numbers, words

ODD = '<b>&"\x1b\ufffe|模型'
VERDICTS = {"m0": "worse", "m1": "incomplete", "m2": "inconclusive", "m3": "no worse", ODD: "new"}


def checking(**options):
    """Synthetic. m0 loses in one phase and most in s7, m1 lacks a phase, and m2 has fresh noise."""
    rng = np.random.default_rng(0)
    labels = {
        "model": ["m0", "m1", "m2", "m3"],
        "scene": [f"s{n}" for n in range(30)],
        "phase": ["x", "y"],
    }
    old = pd.MultiIndex.from_product(labels.values(), names=labels).to_frame(index=False)
    old = old.assign(task="t", f1=rng.uniform(0.5, 0.9, len(old)))
    new = pd.concat([old, old[old["model"] == "m3"].assign(model=ODD)], ignore_index=True)
    hit = new.eval("model == 'm0' and phase == 'y'")
    new["f1"] -= hit * (rng.uniform(0.05, 0.1, len(new)) + 0.2 * (new["scene"] == "s7"))
    new["f1"] += (new["model"] == "m2") * rng.normal(0, 0.05, len(new))
    new = new[~new.eval("model == 'm1' and phase == 'x'")]
    new, old = (rx.from_records(records, maximize=["f1"]) for records in (new, old))
    return rx.check(new, old, margin=0.001, rng=0, **options)


@pytest.fixture(scope="module")
def checked():
    return checking()


def test_the_verdict_comes_first(checked, printed, written):
    assert printed(checked).out.startswith("Verdict: incomplete\n")
    assert written(checked, ".md").startswith("## Verdict: incomplete\n")
    assert printed(checked.sel(model=["m3"])).out.startswith("Verdict: no worse\nThe check passes")


def test_each_finding_has_its_numbers(checked, tables_of, printed):
    missing, worse, inconclusive, runs = tables_of(checked)
    assert runs["verdict"].to_dict() == {visible(name): at for name, at in VERDICTS.items()}
    assert missing.loc["m1"].tolist()[:4] == ["t", "f1", "x", "30 of 30"]
    assert set(worse.index) == {"m0"} and set(worse["phase"]) == {"y", "(all)"}
    row = worse.set_index("phase").loc["y"]
    selected = checked.sel(model="m0", task="t", statistic="mean[f1,y]")
    expected = [selected[name].item() for name in ("loss", "loss_low", "loss_high", "old", "new")]
    assert numbers(*row[["loss", "old", "new"]]) == pytest.approx(expected, abs=5.01e-4)
    assert row["scenes that lost most"].startswith(f"s7 ({selected['top_loss'][0].item():+.3f})")
    least = checked["detectable_loss"].sel(model="m2", statistic="mean[f1]").item()
    assert inconclusive.set_index("phase").loc["(all)", "smallest detectable"] == f"{least:+.3f}"
    assert row["scenes that lost most"] in words(printed(checked).out)


def test_json_and_csv_have_every_loss(checked, written):
    document = json.loads(written(checked, ".json"), parse_constant=pytest.fail)
    assert (document["verdict"], document["passed"]) == ("incomplete", False)
    assert {run["model"]: run["verdict"] for run in document["results"]} == VERDICTS
    frame = rx.table(checked).set_index(["model", "statistic"])
    for run in document["results"]:
        for each in run["statistics"]:
            selected = checked.sel(model=run["model"], task="t", statistic=each["statistic"])
            found = [each["loss_low"], frame.loc[(run["model"], each["statistic"]), "loss_low"]]
            np.testing.assert_array_equal(np.double(found), selected["loss_low"].item())
    assert sum(len(run["statistics"]) for run in document["results"]) == 12


@pytest.mark.parametrize("require", [None, "no-worse"])
def test_junit_fails_the_runs_that_fail_the_command(written, require):
    root = ElementTree.fromstring(written(checking(require=require), ".xml"))
    cases = {case.get("name"): case for case in root.iter("testcase")}
    failed = {name for name, case in cases.items() if case.find("failure") is not None}
    assert failed == ({"m0", "m1", "m2", visible(ODD)} if require else {"m0", "m1"})
    assert (root[0].get("tests"), root[0].get("failures")) == ("5", str(len(failed)))
    assert (cases[visible(ODD)].find("skipped") is None) == bool(require)
    assert all(float(case.get("time")) >= 0 for case in cases.values())
    assert "s7" in cases["m0"].find("failure").text


def test_many_failures_fit_a_pull_request_and_each_run_is_named(quiz, written):
    records = quiz(n_models=20, n_phases=40, n_scenes=30).assign(
        cost=lambda each: 1 + each["right"]
    )
    new, old = (
        rx.from_records(each, minimize=["cost"], log=["cost"])
        for each in (records.assign(cost=records["cost"] * 1.1), records)
    )
    text = written(rx.check(new, old, rng=0), ".md")
    worse, _ = from_markdown(text).tables
    assert len(text) < 65_536 and worse.index.nunique() == 20
    assert f"{20 * 41 - len(worse)} more rows" in text
    assert worse["loss"].str.startswith("+10.00%").all()


def test_what_is_missing_is_said_once(quiz, tables_of):
    old = pd.concat([quiz(n_models=3, n_scenes=10).assign(task=task) for task in "ab"])
    gone = [
        "model == 'm0' and task == 'b'",
        "model == 'm1' and task == 'a' and scene == 's3'",
        "model == 'm2' and task == 'a' and (phase == 'p1' or phase == 'p2' and scene == 's5')",
    ]
    new = old[~old.eval(" or ".join(f"({each})" for each in gone))]
    found = rx.check(*(rx.from_records(each, maximize=["right"]) for each in (new, old)), rng=0)
    shown = tables_of(found)[0].reset_index()[["model", "task", "phase", "missing cells"]]
    assert shown.to_numpy().tolist() == [
        ["m0", "b", "(all)", "30 of 30"],
        ["m1", "a", "(all)", "3 of 30"],
        ["m2", "a", "p1", "10 of 10"],
        ["m2", "a", "p2", "1 of 10"],
    ]


def test_a_verdict_that_comes_from_a_phase_names_it(quiz, tables_of):
    old = quiz(n_models=1, n_phases=2, n_scenes=20).assign(right=np.linspace(0, 9, 40))
    new = old.assign(right=old["right"] + np.where(old["phase"] == "p1", -1, 1))
    found = rx.check(*(rx.from_records(each, maximize=["right"]) for each in (new, old)), rng=0)
    row = tables_of(found, names={"p1": "dark"})[-1].loc["m0"]
    assert row["verdict"] == "worse in dark" and numbers(row["loss"])[0] == 0


@pytest.mark.parametrize("require", ["all", "no-worse"])
def test_a_check_that_fails_only_by_a_requirement_names_it(quiz, printed, require):
    old = rx.from_records(quiz(n_models=2, n_phases=1, n_scenes=20), maximize=["right"])
    for given in (None, require):
        found = rx.check(old.sel(model=["m0"]), old, require=given, rng=0)
        assert (f"--require {require}" in words(printed(found).out)) == (not found["passed"])
