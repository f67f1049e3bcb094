import re

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.figures.drawn import (
    FLAG,
    LANGUAGES,
    answers,
    assert_legible,
    columns,
    draw,
    footnote,
    graded,
    legend,
    marks,
    mesh,
    rows,
    segments,
    series,
    texts,
)


def test_each_mark_of_jedi_has_its_own_phase_and_row(uneven):
    ax, summary = draw("jedi_by_phase", uneven, task="a"), uneven["summary"].sel(task="a")
    assert list(legend(ax).values()) == ["clutter", "interaction", "clean"] and len(marks(ax)) == 12
    for model, phase, x, *_ in series(ax):
        assert x == summary["jedi_phase"].sel(model=model, phase=phase)
    (remark,) = ax.texts
    assert remark.get_position()[1] == rows(ax)["model-02"]


def test_a_map_of_eleven_phases_has_its_numbers():
    summary = rx.jedi(answers(4, LANGUAGES, bounds={"acc": (1, 0)}))
    ax = draw("jedi_by_phase", summary)
    expected = summary.jedi_phase.sel(model=list(rows(ax)), phase=columns(ax))[:, 0]
    np.testing.assert_array_equal(mesh(ax), expected)
    numbers = [float(item.get_text()) for item in ax.texts]
    np.testing.assert_allclose(numbers, expected.values.ravel(), atol=0.0051)
    assert_legible(ax, least_font=5)


@pytest.mark.parametrize(("name", "variable"), [("means", "phase_mean"), ("changes", "change")])
@pytest.mark.parametrize("n_phases", [3, 11])
def test_each_mean_and_change_has_its_interval(name, variable, n_phases):
    means = rx.means(answers(4, LANGUAGES[:n_phases]), baseline="en")
    ax = draw(name, means)
    drawn, bars = series(ax), {(left, right) for left, _, right, _ in segments(ax)}
    assert len(drawn) == 4 * (n_phases - (name == "changes"))
    for row, label, x, _, filled in drawn:
        model, phase = (row, label) if n_phases == 3 else (label, row)
        expected = means.sel(model=model, phase=phase)
        value, low, high = (expected[variable + end].item() for end in ("", "_low", "_high"))
        assert x == value and (low, high) in bars
        assert filled == (name == "means" or not low <= 0 <= high)
    assert_legible(ax)


def test_many_changes_of_many_models_are_a_map_and_have_an_overall_figure():
    means = rx.means(answers(9, LANGUAGES), baseline="en")
    ax = draw("changes", means)
    expected = means.sel(model=list(rows(ax)), phase=LANGUAGES[1:]).squeeze()
    np.testing.assert_array_equal(mesh(ax), expected.change)
    bold = [item.get_fontweight() == "bold" for item in ax.texts if "from" not in item.get_text()]
    assert bold == ((expected.change_high < 0) | (expected.change_low > 0)).values.ravel().tolist()
    for model, _, x, *_ in series(draw("changes", means, overall=True)):
        assert x == expected.overall_change.sel(model=model)


def test_a_log_metric_has_ratios_on_log_scales(records):
    cube = rx.from_records(records, metrics=["silog"], log=["silog"])
    results = rx.analyze(cube, statistic="mean[silog]", rng=0, n_resamples=100)
    ax = draw("changes", results)
    assert ax.get_xscale() == "log" and ax.viewLim.containsx(1)
    means = np.exp(np.log(cube).mean(["task", "scene", "phase", "metric"]))
    ax = draw("differences", results, reference="model-01")
    ratios = (means / means.sel(model="model-01")).sel(model=list(rows(ax)))
    assert ax.get_xscale() == "log" and ratios.values.tolist() == sorted(ratios.values)
    for x, y, _ in marks(ax):
        assert x == pytest.approx(ratios[int(y)].item())
    np.testing.assert_allclose(mesh(draw("differences", results)), np.outer(ratios, 1 / ratios))


def test_a_diverged_mean_is_off_the_scale_and_hides_no_other(results):
    cube = results["cube"]["value"].copy()
    cube.loc[{"model": "model-02", "scene": "scene-004", "phase": "clean", "metric": "rmse"}] = 2e25
    ax = draw("means", rx.means(cube), metric="rmse")
    assert ax.get_xlim()[1] < 5 and "1e+24" in footnote(ax)
    assert [mark[:2] for mark in series(ax) if mark[3] == ">"] == [("model-02", "clean")]


def test_tasks_with_other_metrics_never_share_a_scale(results):
    questions = answers(3, ["clean", "typos"]).assign_coords(task=["qa"])
    mixed = rx.analyze(rx.Tasks([questions, results["cube"]["value"]]), rng=0, n_resamples=50)
    for name in ("means", "changes", "differences"):
        assert {row.split()[0] for row in rows(draw(name, mixed))} == {"m0", "m1", "m2"}
    assert len(rows(draw("means", mixed, metric="rmse"))) == 5
    assert len(series(draw("transitions", mixed))) == 3 + 15
    assert len(rows(draw("scene_map", mixed, task="qa", model="m1"))) == 40


def curves(ax):
    """Each named curve's (x, y), found by the point at which its name's line ends."""
    lines = [line.get_xydata() for line in ax.lines if line.get_marker() != "None"]
    return {
        FLAG.sub("", name.get_text().split(", from")[0]): [
            points for points in lines if tuple(points[-1]) == name.xy
        ]
        for name in ax.texts
    }


@pytest.mark.parametrize(("name", "variable"), [("means", "phase_mean"), ("changes", "change")])
def test_each_of_nine_curves_has_its_name_and_its_intervals(name, variable):
    levels = ["0", "1", "2", "5", "10"]
    means = rx.means(graded(9, levels), baseline="0").squeeze()
    ax = draw(name, means)
    assert columns(ax) == levels and ax.get_xlabel() == "severity"
    assert sorted(curves(ax)) == means.model.values.tolist()
    for model, (points,) in curves(ax).items():
        run = means.sel(model=model)
        np.testing.assert_array_equal(points.T, [list(map(int, levels)), run[variable]])
        low, high = (run[variable + end].values[-1] for end in ("_low", "_high"))
        assert (10, low, 10, high) in segments(ax)
    assert_legible(ax, width=4)


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "0.05", "0.1", "0.2"],
        ["0", "0.001", "0.01", "0.1", "1"],
        ["1000", "4000", "16000", "64000", "128000", "256000", "512000", "1024000"],
        ["clean", "-5", "5", "10", "20"],
    ],
)
def test_the_tested_levels_are_the_ticks_in_numeric_order(levels):
    shuffled = [*levels[1::2], *levels[::2]]
    for n_models in (2, 20):  # curves, and a map
        ax = draw("means", rx.means(graded(n_models, shuffled, phases=shuffled)))
        assert columns(ax) == levels and ax.get_xlabel() == "severity"
        assert (np.diff(ax.get_xticks()) > 0).all()
        assert_legible(ax, width=4, least_font=5)


def test_no_line_leads_from_a_baseline_that_is_a_word():
    means = rx.means(graded(1, ["clean", "3", "5"]))
    assert sorted(len(line.get_xdata()) for line in draw("means", means).lines) == [1, 2]
    assert columns(draw("changes", means)) == ["3", "5"]


def test_joined_columns_name_the_axis():
    records = {"scene": [1, 2] * 2, "noise": "blur", "level": [1, 1, 2, 2], "acc": [1, 0, 1, 1]}
    cube = rx.from_records(
        pd.DataFrame(records), columns={"phase": "{noise}/{level}"}, maximize=["acc"]
    )
    assert draw("means", rx.means(cube)).get_legend().get_title().get_text() == "noise/level"


@pytest.mark.parametrize("levels", [["0", "3", "5"], ["en", "de", "sw"], LANGUAGES])
def test_a_model_that_guesses_does_not_pass_for_the_most_robust(levels):
    cube = graded(9, levels, baseline=levels[0])
    guesses = np.random.default_rng(1).uniform(0.1, 0.2, cube[0].shape)
    cube.loc[{"model": "m3"}] = guesses
    results = rx.analyze(cube, rng=0, n_resamples=50)
    figures = [draw("changes", results), draw("robustness", results)]
    figures += [draw("changes", results["means"], overall=True, models=["m3"])]
    figures += [draw("transitions", results)] if len(levels) == 3 else []
    for ax in figures:
        assert re.findall(rf"(\w+){FLAG.pattern}", texts(ax)) == ["m3"]
    assert f"{guesses[0, :, 0].mean():.3f}" in texts(figures[0])
    assert not FLAG.search(texts(draw("means", results)))


def test_no_model_among_equals_is_flagged():
    results = rx.analyze(answers(12, LANGUAGES[:3]), baseline="en", rng=0, n_resamples=50)
    assert not any(FLAG.search(texts(draw(name, results))) for name in ("changes", "robustness"))
