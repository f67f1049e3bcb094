import itertools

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
from matplotlib.path import Path
from matplotlib.text import Text
from scipy import stats

import rpx_xr as rx
from rpx_xr.report.figures import text
from rpx_xr.report.figures.canvas import FittedFigure

OF_RUNS = [
    "robustness",
    "leaderboard",
    "differences",
    "jedi_by_phase",
    "transitions",
    "means",
    "changes",
]
WINDOWS = {"absrel": (0, 0.5), "rmse": (0, 2), "silog": (0, 25), "delta1": (1, 0)}
LANGUAGES = ["en", "de", "fr", "es", "ru", "zh", "ja", "th", "sw", "bn", "te"]


def analyzed(records, **options):
    return rx.analyze(rx.from_records(records), rng=0, n_resamples=100, **options)


def answers(n_models, phases, n_scenes=40, **options):
    """Synthetic 0/1 scores that fall from each phase to the next."""
    labels = {
        "model": [f"m{n}" for n in range(n_models)],
        "scene": range(n_scenes),
        "phase": phases,
    }
    rows = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    rates = np.resize(np.linspace(0.9, 0.3, len(phases)), len(rows))
    rows["acc"] = np.random.default_rng(0).binomial(1, rates)
    return rx.from_records(rows, **(options or {"maximize": ["acc"]}))


def draw(name, results, figure=None, **options):
    figure = figure or FittedFigure(dpi=150)
    FigureCanvasAgg(figure)
    ax = figure.add_subplot()
    assert getattr(rx.plot, name)(results, ax=ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def rows(ax):
    """Each named row's y."""
    return {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()}


def columns(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def legend(ax):
    """Each colour's name."""
    pairs = zip(ax.get_legend().legend_handles, ax.get_legend().get_texts(), strict=True)
    return {handle.get_color(): label.get_text() for handle, label in pairs}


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
    boxes = [(each.get_text(), Text.get_window_extent(each)) for each in texts]
    pairs = itertools.combinations(boxes, 2)
    assert [(a, b) for (a, one), (b, two) in pairs if one.overlaps(two)] == []


def assert_legible(ax, width=3.4, least_font=6):
    figure = ax.figure
    drawn = figure.get_tightbbox()
    assert 3.4 <= round(figure.get_figwidth(), 9) <= width
    assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()
    labels = [*ax.get_yticklabels(), *ax.texts]
    assert min(label.get_fontsize() for label in labels) >= least_font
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
    second = rx.simulate(n_models=4, n_scenes=15, rng=1).assign(task="b")
    second = second[second.phase != "interaction"]
    second["model"] = second.model.replace({"model-01": "model-04", "model-04": "model-01"})
    second["phase"] = second.phase.map({"clutter": "day", "clean": "night"})
    cube = rx.from_records(pd.concat([first, second]), bounds=WINDOWS)
    return rx.analyze(cube, rng=0, n_resamples=100)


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
        "threshold: j_min 0.75",
        "threshold: pooled Φ 0.86",
    ]
    paired = draw("robustness", results, statistic="phi_paired")
    assert levels(paired) == [] and "for pooled Φ, not paired Φ" in note(paired)


@pytest.mark.parametrize("seed", range(5))
def test_names_neither_overlap_nor_have_lines_that_cross(seed):
    records = rx.simulate(n_models=(8, 32)[seed % 2], n_scenes=10, rng=seed)
    ax = draw("robustness", rx.summarize(rx.from_records(records)))
    assert len(ax.texts) == records.model.nunique()
    assert_apart(ax.texts)
    lines = [
        Path([ax.transAxes.transform(each.xyann), ax.transData.transform(each.xy)])
        for each in ax.texts
    ]
    assert not any(a.intersects_path(b, filled=False) for a, b in itertools.combinations(lines, 2))


def test_without_windows_quality_is_the_mean_and_has_no_threshold():
    cube = answers(3, LANGUAGES[:3])
    for results in (rx.analyze(cube, rng=0, n_resamples=50), rx.summarize(cube)):
        ax = draw("robustness", results)
        assert len(ax.texts) == 3 and all(line.get_linestyle() == "None" for line in ax.lines)
        for name in ax.texts:
            assert name.xy[0] == pytest.approx(cube.sel(model=name.get_text()).mean().item())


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
        for name in ("rank", "own_rank"):
            low, high = own[f"{name}_low"].item(), own[f"{name}_high"].item()
            assert (low - 0.3, y, high + 0.3, y) in segments(ax)
        assert float(ax.texts[y].get_text()) == pytest.approx(own.estimate.item(), abs=5e-4)


def test_a_compact_leaderboard_has_every_range_on_a_third_of_a_page(crowd):
    ax = draw("leaderboard", crowd, compact=True)
    assert len(marks(ax)) == 120 and ax.figure.get_figheight() < 4
    assert {segment[1] for segment in segments(ax)} == set(range(120))
    assert_legible(ax, least_font=5)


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


def series(ax):
    """The (row, series, x, marker, is filled) of each mark."""
    names, colours = {y: name for name, y in rows(ax).items()}, legend(ax)
    return [
        (names[round(y)], colours[line.get_color()], x, line.get_marker(), filled)
        for line in ax.lines
        if line.get_linestyle() == "None"
        for filled in [line.get_markerfacecolor() != "white"]
        for x, y in line.get_xydata()
    ]


def test_each_mark_of_jedi_has_its_own_phase_and_row(uneven):
    ax, summary = draw("jedi_by_phase", uneven, task="a"), uneven["summary"].sel(task="a")
    assert list(legend(ax).values()) == ["clutter", "interaction", "clean"] and len(marks(ax)) == 12
    for model, phase, x, *_ in series(ax):
        assert x == summary["jedi_phase"].sel(model=model, phase=phase)
    (remark,) = ax.texts
    assert remark.get_position()[1] == rows(ax)["model-02"]


def test_a_transition_points_the_way_that_jedi_moves(results):
    summary, drawn = results["summary"].to_dataset().squeeze(), series(draw("transitions", results))
    assert len(drawn) == 15
    for model, label, x, marker, filled in drawn:
        own = summary.sel(model=model, transition=label.replace(" → ", "->"))
        before, after = own.jedi_phase.sel(phase=label.split(" → "))
        assert (x, filled) == (own.transition_phi, own.transition_p_holm < 0.05)
        assert marker == ("^" if after > before else "v")


def test_a_log_metrics_transition_follows_the_geometric_mean():
    values = np.exp(np.random.default_rng(0).normal(0, 0.1, (2, 20))) * [[1], [0.5]]
    values[1, 0] = 100
    records = {"scene": [*range(20)] * 2, "phase": np.repeat(["a", "b"], 20), "e": values.ravel()}
    cube = rx.from_records(records, minimize=["e"], log=["e"])
    assert values[1].mean() > values[0].mean()
    assert series(draw("transitions", rx.analyze(cube, rng=0, n_resamples=50)))[0][3] == "v"
    assert series(draw("transitions", rx.summarize(cube)))[0][3] == "o"


@pytest.mark.parametrize("phases", [LANGUAGES, [f"noise/{n}" for n in range(76)]])
def test_many_transitions_are_a_signed_map_of_phase_against_phase(phases):
    summary = rx.summarize(answers(3, phases))
    ax = draw("transitions", summary)
    assert list(rows(ax)) == columns(ax) == phases
    for row, column in ((0, 1), (0, 10), (4, 9)):
        own = summary.squeeze().sel(transition=f"{phases[row]}->{phases[column]}")
        sign = np.sign(own.metric_mean[:, column] - own.metric_mean[:, row])
        expected = np.median((1 - own.transition_phi) * sign.where(sign != 0, 1))
        assert mesh(ax)[row, column] == pytest.approx(expected) == -mesh(ax)[column, row]
    assert len(ax.texts) == (110 if len(phases) == 11 else 0)
    assert_legible(ax, width=7.2, least_font=5)


def test_chosen_transitions_among_many_phases_are_a_map_of_runs():
    summary = rx.summarize(answers(3, LANGUAGES), pairs=[("en", each) for each in LANGUAGES[1:]])
    ax = draw("transitions", summary)
    phi = summary.transition_phi.sel(model=list(rows(ax)))[:, 0]
    np.testing.assert_allclose(abs(mesh(ax)), 1 - phi)
    assert (mesh(ax)[:, -1] < 0).all()


def test_a_map_of_eleven_phases_has_its_numbers():
    summary = rx.jedi(answers(4, LANGUAGES, bounds={"acc": (1, 0)}))
    ax = draw("jedi_by_phase", summary)
    expected = summary.jedi_phase.sel(model=list(rows(ax)), phase=columns(ax))[:, 0]
    np.testing.assert_array_equal(mesh(ax), expected)
    numbers = [float(each.get_text()) for each in ax.texts]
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
        own = means.sel(model=model, phase=phase)
        value, low, high = (own[variable + end].item() for end in ("", "_low", "_high"))
        assert x == value and (low, high) in bars
        assert filled == (name == "means" or not low <= 0 <= high)
    assert_legible(ax)


def test_many_changes_of_many_models_are_a_map_and_have_an_overall_figure():
    means = rx.means(answers(9, LANGUAGES), baseline="en")
    ax = draw("changes", means)
    own = means.sel(model=list(rows(ax)), phase=LANGUAGES[1:]).squeeze()
    np.testing.assert_array_equal(mesh(ax), own.change)
    bold = [each.get_fontweight() == "bold" for each in ax.texts]
    assert bold == ((own.change_high < 0) | (own.change_low > 0)).values.ravel().tolist()
    for model, _, x, *_ in series(draw("changes", means, overall=True)):
        assert x == own.overall_change.sel(model=model)


@pytest.mark.parametrize("baseline", ["clean", "0"])
def test_changes_over_numbered_phases_are_lines(baseline):
    means = rx.means(answers(2, [baseline, "1", "2", "10"]), baseline=baseline)
    ax, phases = draw("changes", means), ["0"] * (baseline == "0") + ["1", "2", "10"]
    lines = [line for line in ax.lines if line.get_color() in legend(ax)]
    assert len(lines) == 2
    for line, band in zip(lines, ax.collections, strict=True):
        own = means.sel(model=legend(ax)[line.get_color()], phase=phases).squeeze()
        np.testing.assert_array_equal(line.get_data(), [list(map(int, phases)), own.change])
        assert set(band.get_paths()[0].vertices[:, 1]) == {
            *own.change_low.values,
            *own.change_high.values,
        }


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
    assert ax.get_xlim()[1] < 5 and "1e+24" in note(ax)
    assert [mark[:2] for mark in series(ax) if mark[3] == ">"] == [("model-02", "clean")]


def test_tasks_with_other_metrics_never_share_a_scale(results):
    questions = answers(3, ["clean", "typos"]).assign_coords(task=["qa"])
    mixed = rx.analyze(rx.Tasks([questions, results["cube"]["value"]]), rng=0, n_resamples=50)
    for name in ("means", "changes", "differences"):
        assert {row.split()[0] for row in rows(draw(name, mixed))} == {"m0", "m1", "m2"}
    assert len(rows(draw("means", mixed, metric="rmse"))) == 5
    assert len(series(draw("transitions", mixed))) == 3 + 15
    assert len(rows(draw("scene_map", mixed, task="qa", model="m1"))) == 40


def test_scenes_that_tie_in_their_worst_phase_go_by_their_mean():
    cube = answers(1, LANGUAGES)
    cube[0, 0, -1] = 0
    ax = draw("scene_map", cube)
    assert next(iter(rows(ax))) == str(cube.scene.values[-1])
    assert (np.diff(mesh(ax).sum(axis=1)) >= 0).all()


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
    np.testing.assert_allclose(mesh(ax).filled(np.nan), stats.gmean(desirability, axis=-1))
    assert cube.phase.values.tolist() == ["clutter", "interaction", "clean"]
    assert (np.diff(mesh(ax).min(axis=1)) >= 0).all()
    assert len(rows(ax)) == 20 and mesh(ax).mask.sum() == 1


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
    labels = columns(ax)
    assert 4 <= len(labels) <= 6 and len(rows(ax)) == 4
    own = scores[variable].sel({"task": "b", "model": list(rows(ax)), dim: labels})
    np.testing.assert_array_equal(mesh(ax), own)
    assert_legible(draw(name, scores))
    assert draw(name, scores.sel(task="a", model="model-01")).patches


@pytest.mark.parametrize("name", OF_RUNS[1:4])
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
    assert len(ax.texts) == rx.table(results).phi.count()
    assert_legible(ax)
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
        ("changes", "summary", {}, "rpx_xr.means"),
        ("means", "/", {"metric": "x"}, "metric must be"),
        ("sobol", "/", {}, "Expected a result of"),
    ],
)
def test_bad_input_names_its_cause(uneven, name, group, options, message):
    with pytest.raises(rx.RpxError, match=message):
        getattr(rx.plot, name)(uneven[group], **options)


def test_a_score_just_under_its_threshold_is_not_rounded_onto_it():
    results = analyzed(rx.simulate(n_models=14, rng=0))
    assert 0.7495 < rx.table(results).j_min[0] < 0.75
    assert draw("leaderboard", results).texts[0].get_text() == "0.7496"


def test_differences_from_a_reference_that_is_left_out():
    records = rx.simulate(n_models=3, n_scenes=20, rng=0)
    records = records[(records["model"] != "model-01") | (records["scene"] < "scene-005")]
    ranks = rx.compare(rx.from_records(records), n_resamples=100, rng=0)
    ax = rx.plot.differences(ranks, reference="model-01", ax=Figure().add_subplot())
    assert not ax.collections and ax.texts
