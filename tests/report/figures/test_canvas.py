import re

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import rpx_xr as rx
from rpx_xr.report.figures import text
from rpx_xr.report.figures.canvas import PAGE_WIDTH, FittedFigure
from tests.report.figures.drawn import (
    LANGUAGES,
    OF_RUNS,
    WINDOWS,
    analyzed,
    assert_apart,
    assert_legible,
    draw,
    graded,
    marks,
    rows,
    texts,
)


@pytest.mark.parametrize("name", OF_RUNS[1:4])
def test_120_models_are_all_named(crowd, name):
    ax = draw(name, crowd)
    assert len(rows(ax)) == 120
    assert_legible(ax)


@pytest.mark.parametrize("data", ["gift_eval", "dysts", "sbibm"])
def test_real_data_is_legible(real_cube, data):
    results = rx.analyze(real_cube(data), rng=0, n_resamples=100)
    ax = draw("robustness", results)
    assert len(ax.texts) == rx.table(results).phi.count()
    assert_legible(ax, width=3.7)
    assert_legible(draw("differences", results))


@pytest.mark.parametrize("name", OF_RUNS)
def test_one_model_and_one_unavailable_model(records, uneven, name):
    one = analyzed(records[records.model == "model-01"])
    assert_legible(draw(name, one.sel(model="model-01", task="T1")))
    ax = draw(name, uneven, task="a", models="model-02")
    assert (ax.texts and not marks(ax)) or (name == "means" and len(marks(ax)) == 2)


def test_small_axes_of_the_users_own_keep_every_heading(uneven):
    figure = Figure(figsize=(3, 0.6))
    ax = draw("leaderboard", uneven, figure)
    assert {"a", "b"} <= set(rows(ax)) and len(ax.get_yticks()) < 11
    assert_apart(ax.get_yticklabels())
    assert tuple(figure.get_size_inches()) == (3, 0.6) and figure.get_layout_engine() is None


def test_runs_are_told_apart_by_a_users_own_dimension(results):
    cube = results["cube"]["value"].isel(model=[0, 1]).expand_dims(trial=[3, 4])
    ax = draw("leaderboard", rx.compare(cube, n_resamples=50, rng=0))
    assert set(rows(ax)) == {f"model-0{n}, trial {seed}" for n in (1, 2) for seed in (3, 4)}


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", [*OF_RUNS, "scene_map"])
def test_names_stay_text(records, name):
    models = [r"$\frac$", "_a 5%", "模型", "W" * 300, "a\x1b\nb"]
    odd = records.assign(
        model=records.model.map(dict(zip(records.model.unique(), models, strict=True))),
        phase=records.phase.map({"clutter": "_x", "interaction": r"$\y$", "clean": "z"}),
        scene=r"$\s$" + records.scene,
        task=r"$\t$",
    )
    odd = rx.analyze(rx.from_records(odd, bounds=WINDOWS), baseline="z", rng=0, n_resamples=50)
    ax = draw(name, odd, **({"model": models[0]} if name == "scene_map" else {}))
    assert_legible(ax, width=8.1)
    shown = " ".join(item.get_text() for item in ax.figure.findobj(matplotlib.text.Text))
    assert r"$\frac$" in shown and r"$\t$" in shown
    if name != "scene_map":
        assert all(item in shown for item in ("_a 5%", "模型", "W…W", r"a\x1b\nb"))
    if name in ("jedi_by_phase", "transitions"):
        assert ax.get_legend().get_texts()[0].get_text().startswith("_x")


@given(st.lists(st.text("ab", max_size=60), unique=True, max_size=8), st.integers(0, 50))
def test_short_names_stay_distinct(middles, padding):
    names = ["x" * padding + middle + "y" * padding for middle in middles]
    short = text.shortened(names)
    assert len(set(short)) == len(names)
    assert all(len(item) <= text.MOST_CHARACTERS + 3 for item in short)


def test_without_axes_a_figure_is_one_column_and_settings_stay(results):
    from matplotlib import pyplot

    pyplot.close(pyplot.figure())  # picks the backend, which is a setting
    before = dict(matplotlib.rcParams)
    ax = rx.plot.robustness(results)
    assert pyplot.gcf() is ax.figure and ax.figure.get_figwidth() == pytest.approx(3.4)
    pyplot.close(ax.figure)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("name", "group", "options", "message"),
    [
        ("robustness", "/", {"statistic": "paired"}, "statistic.*'paired'"),
        ("robustness", "/", {"models": ["model-1"]}, "model 'model-1'"),
        ("robustness", "comparison", {}, "phi.*j_min"),
        ("leaderboard", "summary", {}, "rpx_xr.compare"),
        ("leaderboard", "/", {"top": 0}, "top"),
        ("leaderboard", "/", {"ax": "left"}, "ax"),
        ("differences", "/", {"reference": "x"}, "reference 'x'"),
        ("transitions", "/", {"task": "b", "models": "model-05"}, "task 'b'.*model-05"),
        ("scene_map", "/", {"task": "a"}, "model="),
        ("scene_map", "summary", {}, "cube"),
        ("scene_map", "/", {"task": "a", "model": "model-01", "metric": "x"}, "metric.*'x'"),
        ("changes", "summary", {}, "rpx_xr.means"),
        ("means", "/", {"metric": "x"}, "metric.*'x'"),
        ("means", "/", {"names": {"model-9": "A"}}, "model-9"),
        ("means", "/", {"digits": -1}, "digits"),
        ("sobol", "/", {}, "of_scores"),
    ],
)
def test_bad_input_names_its_cause(uneven, name, group, options, message):
    with pytest.raises(rx.RpxError, match=message):
        getattr(rx.plot, name)(uneven[group], **options)


@pytest.mark.parametrize("width", [None, PAGE_WIDTH])
@pytest.mark.parametrize("name", OF_RUNS)
def test_the_names_of_checkpoints_are_never_cut(results, name, width):
    names = {f"model-0{n}": f"meta-llama/Llama-4-Maverick-{n}7B-128E-Instruct" for n in range(1, 6)}
    ax = draw(name, results, width and FittedFigure(width), names=names)
    assert all(new in texts(ax) and old not in texts(ax) for old, new in names.items())
    assert ax.bbox.width / ax.figure.dpi > 1.3
    assert_legible(ax, width=7 if width else 4.6)


@pytest.mark.parametrize("name", [*OF_RUNS, "scene_map"])
def test_tasks_phases_and_metrics_are_renamed_too(name):
    cube = graded(2, ["easy", "hard"], baseline="easy", bounds={"acc": (1, 0)}).assign_coords(
        task=["quiz"]
    )
    results = rx.analyze(cube, rng=0, n_resamples=50)
    names = {"m0": "A", "quiz": "Exam", "easy": "Plain", "hard": "Tough", "acc": "Right"}
    shown = texts(
        draw(name, results, names=names, **{"model": "m0"} if name == "scene_map" else {})
    )
    assert "Exam" in shown and not any(re.search(rf"\b{old}\b", shown) for old in names)


@pytest.mark.parametrize(
    ("name", "options"),
    [("means", {}), ("changes", {}), ("robustness", {}), ("differences", {"reference": "m0"})],
)
def test_percent_scales_the_scores_and_never_phi(name, options):
    results = rx.analyze(graded(3, ["a", "b"], baseline="a"), rng=0, n_resamples=50)
    plain, scaled = (draw(name, results, percent=percent, **options) for percent in (False, True))
    np.testing.assert_allclose(marks(scaled), np.array(marks(plain)) * [100, 1, 1])
    assert re.search("%|percent", scaled.get_xlabel())


def test_percent_and_digits_set_the_numbers_that_are_written():
    results = rx.analyze(graded(8, LANGUAGES), rng=0, n_resamples=50)
    means = results["means"].to_dataset().squeeze()
    for name, variable in (("means", "phase_mean"), ("leaderboard", "overall_mean")):
        ax = draw(name, results, percent=True, digits=2)
        expected = 100 * means[variable].sel(model=list(rows(ax))).values.ravel()
        assert [text.get_text() for text in ax.texts] == [f"{value:.2f}" for value in expected]


def test_percent_leaves_a_score_beyond_1_alone(results):
    plain, scaled = (draw("means", results, metric="silog", percent=on) for on in (False, True))
    assert marks(plain) == marks(scaled) and plain.get_xlabel() == scaled.get_xlabel()


@pytest.mark.parametrize("name", OF_RUNS)
def test_a_users_own_panels_keep_their_figure(results, name):
    figure = Figure(figsize=(7, 3), layout="constrained")
    FigureCanvasAgg(figure)
    left, right = figure.subplots(1, 2)
    for ax in (left, right):
        assert getattr(rx.plot, name)(results, ax=ax) is ax
    figure.draw_without_rendering()
    assert tuple(figure.get_size_inches()) == (7, 3) and not figure.get_supxlabel()
    assert not left.get_tightbbox().overlaps(right.get_tightbbox())
    assert_apart([*left.get_yticklabels(), *left.texts])


@pytest.mark.parametrize("unit", [1e-4, 0.03, 1, 1e5])
def test_long_numbers_on_an_axis_do_not_touch(unit):
    means = rx.means(graded(8, ["a", "b"], baseline="a") * unit)
    many_phases = rx.means(graded(8, LANGUAGES, baseline="en") * unit)
    for ax in (draw("changes", means), draw("changes", many_phases).figure.axes[-1]):
        assert len(ax.get_xticks()) > 2
        assert_apart(ax.get_xticklabels())
