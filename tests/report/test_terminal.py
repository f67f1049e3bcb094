import io
import re
import sys

import numpy as np
import pytest
from rich.cells import cell_len

import rpx_xr as rx
from rpx_xr.display import visible
from rpx_xr.report.terminal import print_comparison, print_summary


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def printed(capsys, show, results):
    show(results)
    return capsys.readouterr()


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_real_data_fits_and_has_each_run_with_its_numbers(real_cube, capsys, name):
    results = rx.analyze(real_cube(name), n_resamples=50, rng=0)
    for show in (print_comparison, print_summary):
        out, err = printed(capsys, show, results)
        assert max(map(cell_len, (out + err).splitlines())) <= 80
    assert err.count("note:") == {"dysts": 4, "gift_eval": 6, "sbibm": 0}[name]
    number = r"(\d\.\d+)"
    rest = words(out)
    for row in rx.table(results).query("status == 'ok'").itertuples():
        layout = (
            rf"{re.escape(row.model)} {number} {number} {number} {row.effect} {row.n_eff} "
            rf"{number}–{number} {number}–{number} {number}–{number} (\S+) {row.n_dropped} "
        )
        found = re.search(layout, rest)
        *scores, p = map(float, found.groups())
        expected = [row.phi, row.phi_paired, row.j_min, row.phi_low, row.phi_high]
        expected += [row.phi_paired_low, row.phi_paired_high, row.j_min_low, row.j_min_high]
        np.testing.assert_allclose(scores, expected, atol=5.01e-4)
        assert p == pytest.approx(row.p_value, rel=0.05, abs=0)
        rest = rest[found.end() :]


def test_a_wide_terminal_has_a_line_a_run(sweep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    out = printed(capsys, print_summary, sweep).out
    line = next(line for line in out.splitlines() if line.startswith("model-02"))
    assert line.count("–") == 3
    assert line.split()[-2:] == ["28", "2"]


def test_a_table_a_task_with_each_reason_once_below_it(sweep, capsys):
    out, err = printed(capsys, print_summary, sweep)
    first, second = out.split("task T2")
    assert re.search(r"model-03 +n/a +n/a +0\.\d+ +n/a +3\n", first)
    assert words(first).count("model-03: Φ is unavailable: it needs at least 5") == 1
    assert "model-01" not in second and "unavailable" not in second + err


def test_a_reason_that_all_share_is_said_once(analyzed, capsys):
    records = rx.simulate(n_models=30, n_scenes=12, n_metrics=1, rng=0)
    results = analyzed(records.rename(columns={"absrel": "own"}), metrics=["own"])
    out = printed(capsys, print_summary, results).out
    assert out.count("JEDI is unavailable") == 1
    assert "Every run: JEDI is unavailable: there are no bounds for 'own'" in out


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda run: run[run["scene"] < "scene-005"], "p_value is unavailable"),
        (lambda run: run[run["phase"] != "clean"], "No scene is complete"),
        (lambda run: run.assign(rmse=run["absrel"] * 2), "the metrics are collinear"),
        (lambda run: run.assign(rmse=1.0, absrel=0.1), "every metric is constant"),
        (lambda run: run[run["scene"] == "scene-001"], "No intervals: there is only one"),
        (
            lambda run: run.assign(
                rmse=run["absrel"] + run.groupby("scene")["rmse"].transform("mean")
            ),
            "Paired Φ is unavailable",
        ),
    ],
)
def test_each_kind_of_reason_goes_with_the_table(analyzed, capsys, spoil, reason):
    records = rx.simulate(n_models=2, n_scenes=12, n_metrics=2, rng=0)
    good, bad = (run for _, run in records.groupby("model"))
    rows = good.to_dict("records") + spoil(bad).to_dict("records")
    out = printed(capsys, print_summary, analyzed(rows, metrics=["absrel", "rmse"])).out
    assert "n/a" in out
    assert reason in words(out)


def test_similar_notes_and_rows_left_out_go_to_standard_error(analyzed, capsys):
    records = rx.simulate(n_models=65, n_scenes=20, n_metrics=2, rng=0)
    records["rmse"] = records["absrel"] + 0.05 * records["rmse"]
    records.loc[0, "phase"] = "ego"
    records.loc[[3, 4], "rmse"] = np.nan
    results = analyzed(records, metrics=["absrel", "rmse"], missing="drop")
    assert len(set(results["summary"]["notes"].values.ravel())) > 30
    out, err = printed(capsys, print_summary, results)
    assert "unstable" not in out
    assert err.count("unstable") == 1 and "more." in err
    assert "Left out 2 rows for an empty" in err and "Left out 1 row of a phase" in err


@pytest.mark.parametrize("show", [print_summary, print_comparison])
def test_names_stay_whole_text_and_columns_stay_aligned(awkward, names, capsys, show):
    out, err = printed(capsys, show, awkward)
    assert not re.search("[\x1b\u202e]", out + err)
    assert max(map(cell_len, (out + err).splitlines())) <= 80
    for name in names:
        assert "".join(visible(name).split()) in "".join(out.split())
    scores = [re.match(r"([^–]*?  )0\.\d{3} ", line) for line in out.splitlines()]
    assert len({cell_len(found[1]) for found in scores if found and "n/a" not in found[1]}) == 1


def test_a_wide_name_is_padded_by_its_cells(analyzed, capsys):
    records = rx.simulate(n_models=2, n_scenes=20, rng=0).replace({"model-01": "模型"})
    out = printed(capsys, print_summary, analyzed(records)).out
    assert "\n模型      0." in out and "\nmodel-02  0." in out


def test_a_terminal_gets_styles_and_the_same_text(awkward, capsys, monkeypatch):
    plain = printed(capsys, print_summary, awkward).out
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("TERM", "xterm")
    print_summary(awkward)
    assert "\x1b[1m" in screen.getvalue()
    assert re.sub(r"\x1b\[[012]m", "", screen.getvalue()) == plain


def test_the_leaderboard_shows_who_cannot_be_told_apart(analyzed, capsys):
    records = rx.simulate(n_models=3, n_scenes=40, phi=0.95, quality_spread=0, rng=0)
    records.loc[records["model"] == "model-01", "absrel"] += 0.2
    out = printed(capsys, print_comparison, analyzed(records)).out
    assert out.startswith("task T1: 3 models on 40 shared scenes\n")
    assert re.findall(r" (\d) +(\S+) +([.=#]{3}) ", out) == [
        ("1", "1–2", "#=."),
        ("2", "1–2", "=#."),
        ("3", "3", "..#"),
    ]
    verdict = re.search(r"Not shown to be worse than any other: (.*)\.", out)[1]
    assert sorted(verdict.split(", ")) == ["model-02", "model-03"]
    out = printed(capsys, print_comparison, analyzed(records[records["model"] < "model-03"])).out
    assert "model-02 is better than every other ranked model." in out


def test_the_leaderboard_says_who_was_left_out(sweep, capsys):
    out = words(printed(capsys, print_comparison, sweep).out)
    assert "task T1: 3 models on 28 shared scenes" in out
    assert "model-03: Left out: it kept 3 scenes, under 90%" in out
    assert "model-01" not in out.split("task T2")[1]


def test_a_reference_adds_differences_and_their_p(analyzed, sweep_records, capsys):
    results = analyzed(sweep_records, reference="model-01")
    first, second = printed(capsys, print_comparison, results).out.split("task T2")
    row = rx.table(results).set_index(["model", "task"]).loc["model-04", "T1"]
    limits = f"[{row['difference_low']:+.3f}, {row['difference_high']:+.3f}]"
    assert f"{row['difference']:+.3f} {limits} ≤{row['p_adjusted']:#.2g}" in words(first)
    assert re.search(r"model-01 .* reference", first)
    assert "the reference is left out" in words(second)


def test_no_false_certainty_from_one_scene_and_a_reason_without_a_comparison(sweep, capsys):
    cube = sweep["cube"]["value"].sel(task="T1")
    out = printed(capsys, print_comparison, rx.compare(cube.isel(scene=[0]), rng=0)).out
    assert "better than" not in out and "only one scene" in words(out)
    out = printed(capsys, print_comparison, rx.compare(cube[:, :2], statistic="phi", rng=0)).out
    assert "no model that can be ranked" in out and "needs at least 5" in words(out)
    with pytest.raises(rx.RpxError, match="needs a 'model' dimension"):
        print_comparison(rx.analyze(cube.isel(model=0, drop=True), n_resamples=50))


def test_a_p_at_the_floor_of_its_resamples_is_shown_as_a_bound(capsys):
    cube = rx.from_records(rx.simulate(n_models=2, quality_spread=2, rng=0))
    found = rx.compare(cube, reference="model-01", n_resamples=199, rng=0)
    assert "≤0.0050" in printed(capsys, print_comparison, found).out
