import io
import re
import sys

import numpy as np
import pytest
from rich.cells import cell_len

import rpx_xr as rx
from rpx_xr.display import visible
from rpx_xr.report import print_report
from tests.report.reading import numbers, words

LAYOUTS = ("scores", "comparison", "means", "tasks")
TWO = {"metrics": ["absrel", "rmse"]}


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_names_stay_whole_text_within_the_width(awkward, names, printed, layout, width):
    out, err = printed(awkward, layout, width)
    assert not re.search("[\x1b\u202e]", out + err)
    assert max(map(cell_len, (out + err).splitlines())) <= width
    for name in names[layout == "comparison" :]:
        assert "".join(visible(name).split()) in "".join(out.split())


def test_a_wide_name_is_padded_by_its_cells(analyzed, printed):
    records = rx.simulate(n_models=2, n_scenes=20, rng=0).replace({"model-01": "模型"})
    out = printed(analyzed(records), "scores").out
    assert "\n模型      0." in out and "\nmodel-02  0." in out


def test_columns_that_do_not_fit_continue_below(quiz, printed):
    records = quiz(n_models=13, n_phases=11)
    out = printed(rx.means(rx.from_records(records, maximize=["right"]))).out
    shown = re.findall(r"\d\.\d{3}", " ".join(re.findall("^m2 .*", out, re.MULTILINE)))
    expected = records[records["model"] == "m2"].groupby("phase", sort=False)["right"].mean()
    np.testing.assert_allclose(np.double(shown), [expected.mean(), *expected], atol=5.01e-4)


def test_what_was_not_asked_for_gets_one_short_hint(quiz, analyzed, printed):
    records = quiz(n_models=1).assign(other=quiz(n_models=1, seed=1)["right"])
    results = analyzed(records, {"maximize": ["right", "other"]})
    (hint,) = printed(results, "scores", width=100).err.splitlines()
    assert "--baseline" in hint and "--bounds" in hint


def test_a_terminal_gets_styles_and_the_same_text(awkward, printed, monkeypatch):
    plain = printed(awkward).out
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("TERM", "xterm")
    print_report(awkward)
    assert "\x1b[1m" in screen.getvalue()
    assert re.sub(r"\x1b\[[012]m", "", screen.getvalue()) == plain


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda run: run[run["scene"] < "scene-003"], "too_few_scenes"),
        (lambda run: run[run["phase"] != "clean"], "no_values"),
        (lambda run: run.assign(rmse=run["absrel"] * 2), "collinear"),
        (lambda run: run.assign(rmse=1.0, absrel=0.1), "all_constant"),
        (lambda run: run[run["scene"] == "scene-001"], "one_unit"),
    ],
)
def test_the_reason_for_a_gap_goes_with_the_table(analyzed, printed, spoil, code):
    records = rx.simulate(n_models=2, n_scenes=12, n_metrics=2, rng=0)
    good, bad = (run for _, run in records.groupby("model"))
    records = good.to_dict("records") + spoil(bad).to_dict("records")
    results = analyzed(records, TWO, groups=["summary", "means", "bootstrap"])
    runs = (results[group].sel(model="model-02") for group in ("summary", "bootstrap"))
    notes = [rx.notes.parse(run["notes"].item(), run["note_codes"].item()) for run in runs]
    reason = next(note.text for found in notes for note in found if note.code == code)
    out, err = printed(results, "scores")
    assert "n/a" in out and reason in words(out) and reason not in words(err)


def test_other_notes_are_a_line_a_kind_on_standard_error(analyzed, printed):
    records = rx.simulate(n_models=65, n_scenes=20, n_metrics=2, rng=0)
    records["rmse"] = records["absrel"] + 0.05 * records["rmse"]
    records["task"] = np.where(records["model"] < "model-30", "a", "b")
    results = analyzed(records, TWO, groups=["summary"])
    lines = "\n".join(results["summary"]["note_codes"].values.ravel()).splitlines()
    codes = [line.split()[0] for line in lines if line]
    assert len(set(lines)) > 30
    out, err = printed(results, "scores")
    assert "note:" not in out and err.count("note:") == len(set(codes))
    assert re.search(rf"note: (All )?{codes.count('nearly_collinear')} runs", err)


def test_the_comparison_says_who_was_left_out(sweep, printed):
    first, second = words(printed(sweep, "comparison").out).split("task T2")
    assert "3 models on 28 shared scenes" in first
    assert re.search(r"model-03 \(has 3 of the 30 scenes\)", first)
    assert "model-01" not in second


def test_no_false_certainty_from_one_scene_and_a_reason_without_a_comparison(sweep, printed):
    cube = sweep["cube"]["value"].sel(task="T1")
    out = printed(rx.compare(cube.isel(scene=[0]), rng=0)).out
    assert "better than" not in out and "first" not in out
    assert "no model that can be ranked" in printed(rx.compare(cube[:, :2], statistic="phi")).out
    with pytest.raises(rx.RpxError, match="'model' dimension"):
        printed(rx.analyze(cube.isel(model=0, drop=True), n_resamples=50), "comparison")


def test_a_row_is_one_line_where_columns_allows_it(sweep, printed, tables_of):
    results = sweep.sel(task="T1", model=["model-01", "model-02"])
    (table,) = tables_of(results, "scores")
    lines = re.findall(r"^model-\d+ .*", printed(results, "scores", width=300).out, re.MULTILINE)
    assert list(map(numbers, lines)) == [numbers(model, *row) for model, row in table.iterrows()]


@pytest.mark.parametrize("prefix", ["", "an-organisation/"])
def test_by_default_the_main_columns_share_one_block_of_100(analyzed, printed, prefix):
    records = rx.simulate(n_models=3, n_scenes=30, rng=0)
    out, err = printed(analyzed(records.assign(model=prefix + records["model"])), "scores", None)
    assert max(map(cell_len, (out + err).splitlines())) <= 100
    main, details = (re.split("  +", line) for line in re.findall("^model  .*", out, re.MULTILINE))
    assert main == ["model", "j_min", "worst phase", "mean absrel", "mean change in absrel", "Φ"]
    assert {"effect", "p", "paired Φ", "rank Φ"} < set(details)


def test_the_verdict_is_on_the_first_screen_of_a_large_board(quiz, printed):
    cube = rx.from_records(quiz(n_models=60, n_phases=1), maximize=["right"])
    first_screen = printed(rx.compare(cube, n_resamples=100, rng=0), width=None).out.splitlines()[
        :24
    ]
    assert "could be first" in words(" ".join(first_screen))


@pytest.mark.parametrize("layout", ["scores", "means", "tasks"])
def test_all_intervals_have_one_style(sweep, printed, layout):
    out = printed(sweep, layout).out
    assert re.search(r"\[[\d.]+, [\d.]+\]", out) and not re.search(r"\.\d+–\d", out)
