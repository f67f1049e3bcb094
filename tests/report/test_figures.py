import itertools
import pickle

import autograd.numpy as anp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from scipy import stats

import rpx_xr as rx
from rpx_xr.report.figures import text
from rpx_xr.report.figures.canvas import Column

OF_RUNS = ["robustness", "leaderboard", "differences", "jedi_by_phase", "transitions"]


def analyzed(records, **options):
    return rx.analyze(rx.from_records(records), rng=0, n_resamples=100, **options)


def draw(name, results, figure=None, **options):
    figure = figure or Column(dpi=150)
    FigureCanvasAgg(figure)
    ax = figure.add_subplot()
    assert getattr(rx.plot, name)(results, ax=ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def rows(ax):
    """Each named row's y."""
    return {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()}


def note(ax):
    return ax.figure.get_supxlabel().replace("\n", " ")


def mesh(ax):
    return next(each for each in ax.collections if isinstance(each, QuadMesh)).get_array()


def marks(ax):
    """The (x, y, is filled) of each point."""
    return [
        (x, y, line.get_markerfacecolor() not in ("none", "white"))
        for line in ax.lines
        if line.get_linestyle() == "None"
        for x, y in line.get_xydata()
        if np.isfinite(x)
    ]


def segments(ax):
    lines = (each for each in ax.collections if hasattr(each, "get_segments"))
    return {tuple(segment.ravel()) for each in lines for segment in each.get_segments()}


def assert_apart(texts):
    boxes = [(each.get_text(), each.get_window_extent()) for each in texts if each.get_visible()]
    pairs = itertools.combinations(boxes, 2)
    assert [(a, b) for (a, one), (b, two) in pairs if one.overlaps(two)] == []


def assert_legible(ax):
    figure = ax.figure
    drawn = figure.get_tightbbox()
    assert figure.get_figwidth() == pytest.approx(3.4)
    assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()
    labels = [*ax.get_yticklabels(), *ax.texts]
    assert min(label.get_fontsize() for label in labels) >= 6
    assert_apart(ax.get_yticklabels())
    assert_apart(ax.get_xticklabels())
    assert_apart(ax.texts)


@pytest.fixture(scope="module")
def records():
    return rx.simulate(n_models=5, n_scenes=20, rng=0)


@pytest.fixture(scope="module")
def results(records):
    return analyzed(records)


@pytest.fixture(scope="module")
def crowd():
    return analyzed(rx.simulate(n_models=120, n_scenes=12, rng=0))


@pytest.fixture(scope="module")
def uneven(records):
    """Two tasks with their own phases. One run lacks a phase, and one model lacks a task."""
    first = records[(records.model != "model-02") | (records.phase != "clean")].assign(task="a")
    second = rx.simulate(n_models=4, n_scenes=15, n_phases=2, rng=1).assign(task="b")
    second["model"] = second.model.replace({"model-01": "model-04", "model-04": "model-01"})
    return analyzed(pd.concat([first, second]))


@pytest.fixture(scope="module")
def scores(uneven):
    return rx.sensitivity.of_scores(uneven["cube"]["value"], n_samples=32, n_resamples=50, rng=0)


@pytest.mark.parametrize("statistic", ["phi", "phi_paired"])
def test_robustness_puts_each_name_and_interval_at_its_run(results, statistic):
    ax = draw("robustness", results, statistic=statistic)
    names = {each.get_text(): each.xy for each in ax.texts}
    assert len(names) == 5
    for model, point in names.items():
        own = results["bootstrap"].to_dataset().sel(model=model, statistic=["j_min", statistic])
        (x, y), (left, bottom), (right, top) = (
            own[name].values.ravel() for name in ("estimate", "ci_low", "ci_high")
        )
        assert point == pytest.approx((x, y))
        assert (*point, True) in marks(ax)
        x, y = point
        assert {(left, y, right, y), (x, bottom, x, top)} <= segments(ax)
        assert ax.viewLim.contains(left, bottom) and ax.viewLim.contains(right, top)


def test_the_threshold_of_phi_is_drawn_for_pooled_phi_alone(results):
    def levels(ax):
        return [line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == "--"]

    pooled = draw("robustness", results)
    assert levels(pooled) == [0.86] and pooled.viewLim.contains(0.75, 0.86)
    assert [each.get_text() for each in pooled.get_legend().get_texts()] == [
        "threshold: pooled Φ 0.86",
        "threshold: j_min 0.75",
    ]
    paired = draw("robustness", results, statistic="phi_paired")
    assert levels(paired) == [] and "for pooled Φ, not paired Φ" in note(paired)


def test_names_move_apart_again_when_the_figure_changes(results):
    ax = pickle.loads(pickle.dumps(draw("robustness", results).figure)).axes[0]
    FigureCanvasAgg(ax.figure)
    ax.set(xlim=(0, 1.5), ylim=(0, 1.5))
    ax.figure.draw_without_rendering()
    assert all(each.get_visible() for each in ax.texts)
    assert_apart(ax.texts)


def test_a_crowd_names_its_leaders_or_the_chosen(crowd):
    ax = draw("robustness", crowd)
    assert len(marks(ax)) == 120 and len(ax.texts) == 12 and "Of 120 runs, the 12" in note(ax)
    assert rx.table(crowd).model[0] in [each.get_text() for each in ax.texts]
    assert_legible(ax)
    (only,) = draw("robustness", crowd, named=["model-077"]).texts
    assert only.get_text() == "model-077"


def test_leaderboard_shows_each_rank_with_its_interval(results):
    ax, comparison = draw("leaderboard", results), results["comparison"].to_dataset().squeeze()
    for model, y in rows(ax).items():
        own = comparison.sel(model=model)
        assert own.rank_estimate == y + 1 and (y + 1, y, True) in marks(ax)
        assert (own.rank_low.item(), y, own.rank_high.item(), y) in segments(ax)
        assert float(ax.texts[y].get_text()) == pytest.approx(own.estimate.item(), abs=5e-4)


def test_differences_are_row_minus_column_within_each_task(uneven):
    ax = draw("differences", uneven)
    labels, dots = (
        [each.get_text() for each in ax.get_yticklabels()],
        {mark[:2] for mark in marks(ax)},
    )
    assert labels[0] == "a" and labels[5] == "b" and "Left out: model-02" in note(ax)
    assert dots
    for task, start in (("a", 1), ("b", 6)):
        models = [label.split()[0] for label in labels[start : start + 4]]
        own = uneven["comparison"].to_dataset().sel(task=task, model=models, other=models)
        np.testing.assert_array_equal(mesh(ax)[start : start + 4], own.difference)
        sure = np.argwhere(((own.ci_low > 0) | (own.ci_high < 0)).values)
        assert {(x, y) for x, y in dots if start <= y < start + 4} == {
            (column, row + start) for row, column in sure
        }


def test_differences_from_a_reference(results):
    against = rx.compare(results["cube"]["value"], reference="model-03", n_resamples=100, rng=0)
    for comparison, ax in (
        (against, draw("differences", against)),
        (results["comparison"].to_dataset(), draw("differences", results, reference="model-03")),
    ):
        assert len(marks(ax)) == 4
        for model, y in rows(ax).items():
            own = comparison.sel(model=model, other="model-03").squeeze()
            low, value, high = (own[name].item() for name in ("ci_low", "difference", "ci_high"))
            if model != "model-03":
                assert (value, y, not low <= 0 <= high) in marks(ax)
                assert (low, y, high, y) in segments(ax)


@pytest.mark.parametrize(
    ("name", "variable", "dim"),
    [("jedi_by_phase", "jedi_phase", "phase"), ("transitions", "transition_phi", "transition")],
)
def test_each_mark_has_its_own_series_and_row(uneven, name, variable, dim):
    ax, summary = draw(name, uneven, task="a"), uneven["summary"].to_dataset().sel(task="a")
    legend, models = ax.get_legend(), list(rows(ax))
    series = {
        handle.get_marker(): label.get_text().replace(" → ", "->")
        for handle, label in zip(legend.legend_handles, legend.get_texts(), strict=True)
    }
    assert len(series) == 3 and next(iter(series.values())).startswith("clutter")
    assert len(marks(ax)) == 12
    for line in ax.lines:
        for x, y in line.get_xydata():
            own = summary.sel({"model": models[round(y)], dim: series[line.get_marker()]})
            np.testing.assert_equal(x, own[variable].item())
            if dim == "transition":
                assert (line.get_markerfacecolor() != "none") == (own.transition_p_holm < 0.05)
    (remark,) = ax.texts
    assert remark.get_text().startswith("unavailable")
    assert remark.get_position()[1] == rows(ax)["model-02"]


def test_more_series_than_colours_make_a_map():
    summary = rx.summarize(rx.from_records(rx.simulate(n_models=2, n_phases=9, rng=0)))
    ax = draw("jedi_by_phase", summary)
    np.testing.assert_array_equal(mesh(ax), summary.jedi_phase.sel(model=list(rows(ax)))[:, 0])
    assert_legible(draw("transitions", summary))


def test_scene_map_is_each_cells_jedi_with_the_worst_scene_first(records):
    incomplete = records.drop(records.index[records.scene == "scene-007"][0])
    results = analyzed(incomplete, floor=0.7)
    ax = draw("scene_map", results, model="model-01")
    cube = results["cube"]["value"].sel(
        model="model-01",
        scene=list(rows(ax)),
        phase=[label.get_text() for label in ax.get_xticklabels()],
    )[0]
    desirability = ((cube - cube.worst) / (cube.best - cube.worst)).clip(0.7, 1)
    assert desirability.min() == 0.7
    np.testing.assert_allclose(mesh(ax), stats.gmean(desirability, axis=-1))
    assert cube.phase.values.tolist() == ["clutter", "interaction", "clean"]
    assert (np.diff(mesh(ax).min(axis=1)) >= 0).all()
    assert len(rows(ax)) == 19 and "not shown: 1." in note(ax)


def test_scene_map_of_a_metric_survives_a_diverged_value(results):
    cube = results["cube"]["value"].sel(model="model-01").copy()
    cube.loc[{"scene": "scene-004", "phase": "clean", "metric": "rmse"}] = 1e24
    ax = draw("scene_map", cube.chunk(scene=7), metric="rmse", top=5)
    assert next(iter(rows(ax))) == "scene-004" and "5 of 20 scenes" in note(ax)
    assert ax.collections[0].norm.vmax < 2 and ax.collections[0].colorbar.extend == "max"


def test_sobol_and_elasticities_of_a_function():
    model = rx.sensitivity.Model(
        lambda x, z, a, b, c: a * anp.exp(x) + b * z + c,
        inputs={"z": stats.uniform(), "x": stats.uniform()},
        parameters={"b": -1.0, "a": 3.0, "c": 0.0},
    )
    indices = rx.sensitivity.sobol(model, n_samples=128, n_resamples=50, rng=0)
    ax, own = draw("sobol", indices), indices.sel(factor=["x", "z"])
    assert list(rows(ax)) == ["x", "z"]
    assert [bar.get_width() for bar in ax.patches] == [*own.first_order, *own.total_order]
    assert (own.total_order_low[0].item(), 0.2, own.total_order_high[0].item(), 0.2) in segments(ax)
    slopes = rx.sensitivity.local(model, n_samples=128, rng=0)
    ax = draw("elasticities", slopes)
    assert list(rows(ax)) == ["a", "b"] and "at 0 have none: c" in note(ax)
    assert [bar.get_width() for bar in ax.patches] == list(
        slopes.elasticity.sel(parameter=["a", "b"])
    )


@pytest.mark.parametrize(
    ("name", "variable", "dim"),
    [("sobol", "total_order", "factor"), ("elasticities", "elasticity", "parameter")],
)
def test_sensitivity_of_several_runs_is_a_map(scores, name, variable, dim):
    ax = draw(name, scores, task="b", top=6)
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert len(labels) == 6 and len(rows(ax)) == 4
    own = scores[variable].sel({"task": "b", "model": list(rows(ax)), dim: labels})
    np.testing.assert_array_equal(mesh(ax), own)
    assert_legible(draw(name, scores))
    assert draw(name, scores.sel(task="a", model="model-01")).patches


@pytest.mark.parametrize("name", OF_RUNS[1:])
def test_120_models_are_all_named(crowd, name):
    ax = draw(name, crowd)
    assert len(rows(ax)) == 120
    assert_legible(ax)


def test_top_says_what_it_leaves_out(crowd):
    ax = draw("leaderboard", crowd, top=3)
    assert list(rows(ax)) == rx.table(crowd).model[:3].tolist() and "3 of 120 runs" in note(ax)


@pytest.mark.parametrize("data", ["gift_eval", "dysts", "sbibm"])
def test_real_data_is_legible(real_cube, data):
    results = rx.analyze(real_cube(data), rng=0, n_resamples=100)
    ax = draw("robustness", results)
    assert sum(each.get_visible() for each in ax.texts) == rx.table(results).phi.count()
    assert_legible(ax)
    assert_legible(draw("differences", results))


@pytest.mark.parametrize("name", OF_RUNS)
def test_one_model_and_one_unavailable_model(records, uneven, name):
    one = analyzed(records[records.model == "model-01"])
    assert_legible(draw(name, one.sel(model="model-01", task="T1")))
    ax = draw(name, uneven, task="a", models="model-02")
    assert ax.texts and not marks(ax)


def test_small_axes_of_the_users_own_keep_every_heading(uneven):
    figure = Figure(figsize=(3, 0.6))
    ax = draw("leaderboard", uneven, figure)
    assert {"a", "b"} <= set(rows(ax)) and len(ax.get_yticks()) < 11
    assert_apart(ax.get_yticklabels())
    assert tuple(figure.get_size_inches()) == (3, 0.6) and figure.get_layout_engine() is None


def test_runs_are_told_apart_by_a_users_own_dimension(results):
    cube = results["cube"]["value"].isel(model=[0, 1]).expand_dims(seed=[3, 4])
    ax = draw("leaderboard", rx.compare(cube, n_resamples=50, rng=0))
    assert set(rows(ax)) == {f"model-0{n}, seed {seed}" for n in (1, 2) for seed in (3, 4)}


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
    ax = draw(name, analyzed(odd), **({"model": models[0]} if name == "scene_map" else {}))
    assert_legible(ax)
    shown = " ".join(each.get_text() for each in ax.figure.findobj(matplotlib.text.Text))
    assert r"$\frac$" in shown and r"$\t$" in shown
    if name != "scene_map":
        assert all(each in shown for each in ("_a 5%", "模型", "W…W", r"a\x1b\nb"))
    if name in ("jedi_by_phase", "transitions"):
        assert ax.get_legend().get_texts()[0].get_text().startswith("_x")


@given(st.lists(st.text("ab", max_size=60), unique=True, max_size=8), st.integers(0, 50))
def test_short_names_stay_distinct(middles, padding):
    names = ["x" * padding + middle + "y" * padding for middle in middles]
    short = text.shortened(names)
    assert len(set(short)) == len(names)
    assert all(text.width(each) < text.NAME_WIDTH + 15 for each in short)


def test_a_character_that_the_font_lacks_comes_from_another():
    # matplotlib ships this one in its STIX fonts, and not in DejaVu Sans.
    figure = Figure()
    figure.text(0, 0, "ℊ", **text.literal("ℊ"))
    with np.testing.assert_no_warnings():
        figure.draw_without_rendering()
    assert len(text.literal("ℊ")["fontfamily"]) == 2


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
        ("robustness", "/", {"statistic": "paired"}, "statistic must be one of"),
        ("robustness", "/", {"models": ["model-1"]}, "no model 'model-1'. Did you mean"),
        ("robustness", "comparison", {}, "needs phi and j_min"),
        ("leaderboard", "summary", {}, "rpx_xr.compare"),
        ("leaderboard", "/", {"top": 0}, "top must be"),
        ("leaderboard", "/", {"ax": "left"}, "ax must be"),
        ("differences", "/", {"reference": "x"}, "no reference 'x'"),
        ("transitions", "/", {"task": "b", "models": "model-05"}, "no run with task 'b'"),
        ("scene_map", "/", {"task": "a"}, "one run, and 5 match"),
        ("scene_map", "summary", {}, "Pass a cube"),
        ("scene_map", "/", {"task": "a", "model": "model-01", "metric": "x"}, "metric must be"),
        ("sobol", "/", {}, "Expected a result of"),
    ],
)
def test_bad_input_names_its_cause(uneven, name, group, options, message):
    with pytest.raises(rx.RpxError, match=message):
        getattr(rx.plot, name)(uneven[group], **options)


def test_a_score_just_under_its_threshold_is_nowhere_rounded_onto_it(tmp_path):
    results = analyzed(rx.simulate(n_models=14, rng=0))
    assert 0.7495 < rx.table(results).j_min[0] < 0.75
    assert draw("leaderboard", results).texts[0].get_text() == "0.7496"
    rx.write_report(results["comparison"], tmp_path / "ranks.md")
    assert "| model-01 | **0.7496** |" in (tmp_path / "ranks.md").read_text(encoding="utf-8")
    rx.write_report(results.sel(model=["model-01"]), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count(">0.7496<") == 2  # as a resampled score, and as its worst phase's JEDI
