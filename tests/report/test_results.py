import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx

QUICK = {"n_resamples": 50, "rng": 0}


def test_each_number_is_that_of_its_run(sweep):
    frame = rx.table(sweep)
    assert len(frame) == 6
    for row in frame.itertuples():
        run = sweep.sel(model=row.model, task=row.task)
        expected = [
            *(run["summary"][name] for name in ("phi", "phi_paired", "p_value", "n_dropped")),
            run["bootstrap"]["ci_low"].sel(statistic="phi_paired"),
            run["bootstrap"]["ci_high"].sel(statistic="j_min"),
            run["comparison"]["rank_high"],
        ]
        found = [row.phi, row.phi_paired, row.p_value, row.n_dropped]
        np.testing.assert_array_equal(
            [*found, row.phi_paired_low, row.j_min_high, row.rank_high], expected
        )


def test_rows_go_task_by_task_with_the_best_first(sweep):
    frame = rx.table(sweep)
    assert frame["task"].tolist() == ["T1"] * 4 + ["T2"] * 2
    assert all(
        ranks.dropna().is_monotonic_increasing
        for _, ranks in frame.groupby("task")["rank_estimate"]
    )
    short = frame.set_index(["model", "task"]).loc["model-03", "T1"]
    assert short["status"] == "too_few_scenes"
    for group in ("summary", "comparison"):
        assert sweep[group]["notes"].sel(model="model-03", task="T1").item() in short["notes"]


@pytest.mark.parametrize("group", ["summary", "bootstrap", "comparison"])
def test_a_lone_group_has_the_same_runs_and_numbers(sweep, group):
    whole, lone = (rx.table(each).set_index(["model", "task"]) for each in (sweep, sweep[group]))
    lone = lone.drop(columns="notes").sort_index()
    pd.testing.assert_frame_equal(lone, whole.sort_index()[lone.columns], rtol=1e-10)


def test_a_run_without_numbers_is_not_mistaken_for_an_absent_one(sweep):
    frame = rx.table(rx.bootstrap(sweep["cube"]["value"], statistics="phi", **QUICK))
    assert len(frame) == 6
    assert frame.loc[frame["phi"].isna(), "model"].tolist() == ["model-03"]


def test_archives_lazy_results_and_any_order_give_the_same_table(sweep, tmp_path):
    rx.save(sweep, tmp_path / "a.nc")
    shuffled = sweep.copy()
    shuffled["bootstrap"] = sweep["bootstrap"].to_dataset().isel(model=[2, 0, 3, 1]).transpose()
    for results in (rx.load(tmp_path / "a.nc", lazy=True), shuffled):
        pd.testing.assert_frame_equal(rx.table(results), rx.table(sweep))


def test_a_selection_keeps_its_labels(sweep):
    whole = rx.table(sweep)
    expected = whole[(whole["model"] == "model-02") & (whole["task"] == "T2")]
    found = rx.table(sweep.sel(model="model-02", task="T2"))
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_like=True)


def test_differences_are_from_the_reference(sweep):
    frame = rx.table(sweep["comparison"].to_dataset().sel(other="model-04", task="T1"))
    frame = frame.set_index("model")
    gaps = frame["shared_estimate"] - frame.loc["model-04", "shared_estimate"]
    np.testing.assert_allclose(frame["difference"], gaps)
    assert frame.loc["model-01", "difference_low"] < gaps["model-01"]
    assert "difference" not in rx.table(sweep)


def _by_hand():
    values = np.random.default_rng(0).uniform(size=(2, 12, 3, 2))
    return xr.DataArray(values, dims=("model", "scene", "phase", "metric"))


OWN_UNITS = {"statistics": ["change[rmse,clutter]", "win_rate[jedi]"], "statistic": "worst[rmse]"}
SHAPES = {
    "one task": (lambda cube: rx.analyze(cube.sel(task="T2"), **QUICK), 2),
    "one model": (lambda cube: rx.analyze(cube.sel(model="model-02"), **QUICK), 2),
    "no labels": (lambda cube: rx.analyze(cube.isel(model=0, task=0, drop=True), **QUICK), 1),
    "trials": (lambda cube: rx.analyze(cube.expand_dims(trial=[1, 2]), **QUICK), 12),
    "one trial": (lambda cube: rx.summarize(cube.expand_dims(trial=[1, 2])).sel(trial=2), 6),
    "dates": (lambda cube: rx.summarize(cube.expand_dims(day=pd.date_range("2020", periods=1))), 6),
    "lazy": (lambda cube: rx.summarize(cube.chunk(model=2)), 6),
    "statistic": (lambda cube: rx.bootstrap(cube, **QUICK).sel(statistic="jedi"), 6),
    "comparison": (lambda cube: rx.compare(cube, reference="model-01", **QUICK), 6),
    "by hand": (lambda _: rx.analyze(_by_hand(), **QUICK), 2),
    "per task": (lambda cube: rx.analyze(rx.Tasks([cube[:, :1], cube[:, 1:]]), **QUICK), 6),
    "own statistics": (lambda cube: rx.analyze(cube, **OWN_UNITS, **QUICK), 6),
    "lone own units": (
        lambda cube: rx.bootstrap(cube, statistics=["jedi", "mean[rmse]"], **QUICK),
        6,
    ),
    "an attribute": (lambda cube: rx.summarize(cube).assign_attrs(analysis="sobol"), 6),
    "no attrs": (lambda cube: rx.summarize(cube).drop_attrs(), 6),
    "no run": (lambda cube: rx.analyze(cube, **QUICK).isel(task=[]), 0),
    "absent": (lambda cube: rx.summarize(cube).sel(model="model-01", task="T2"), 0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_results_is_printed_and_written(sweep, shape, written, printed):
    make, n_runs = SHAPES[shape]
    results = make(sweep["cube"]["value"])
    frame = rx.table(results)
    assert len(frame) == n_runs
    texts = {suffix: written(results, suffix) for suffix in (".csv", ".json", ".md", ".tex")}
    texts["terminal"] = printed(results).out
    score = next(name for name in ("phi_paired", "jedi", "shared_estimate") if name in frame)
    for value in frame[score].dropna():
        assert all(repr(value) in texts[suffix] for suffix in (".csv", ".json"))
    if "compared_summary" in getattr(results, "children", ()):  # tables are on the compared cells
        frame = rx.table(results["compared_summary"].to_dataset())
    for value in frame[score].dropna():
        assert all(f"{value:.3f}" in texts[name] for name in ("terminal", ".md", ".tex"))


@pytest.mark.parametrize("dim", ["phase", "metric"])
def test_a_selection_that_drops_its_label_keeps_the_scores_and_refuses_the_means(sweep, dim):
    results = sweep.isel({dim: 0}, drop=True)
    pd.testing.assert_series_equal(rx.table(results)["j_min"], rx.table(sweep)["j_min"])
    with pytest.raises(rx.RpxError, match="no means"):
        rx.table(results, layout="means")


def test_what_is_no_result_is_refused(sweep):
    cube = sweep["cube"]["value"]
    with pytest.raises(rx.RpxError, match=r"analyze\(cube\)"):
        rx.table(cube)
    with pytest.raises(rx.RpxError, match=r"load\(path\)"):
        rx.table("board.nc")
    for other in (rx.influence(cube), rx.permutation_test(cube, rng=0), None):
        with pytest.raises(rx.RpxError, match="results must come from analyze"):
            rx.table(other)


def test_results_of_format_1_are_reported(written, printed, tables_of):
    results = rx.load(Path(__file__).parents[1] / "data" / "archive_v1.nc")
    assert "means" not in results and "note_codes" not in results["summary"]
    frame = rx.table(results)
    shown = pd.concat(tables_of(results, "scores"))
    assert [text[:5] for text in shown["j_min"]] == [f"{value:.3f}" for value in frame["j_min"]]
    assert len(json.loads(written(results, ".json"))["results"]) == len(frame)
    out = printed(results, "comparison").out
    assert f"{frame['shared_estimate'][0]:.3f}" in out and "flips" not in out
    assert all(f"{frame['j_min'][0]:.3f}" in written(results, each) for each in (".tex", ".html"))


def test_a_note_without_a_code_is_still_given(sweep, printed):
    summary = sweep["summary"].to_dataset().drop_vars("note_codes")
    reason = summary["notes"].sel(model="model-03", task="T1").item().splitlines()[0]
    assert reason in printed(summary, width=200).out


@pytest.mark.parametrize("labels", [{"metric": "rmse"}, {"metric": "tgm", "phase": "clean"}])
def test_a_selection_of_means_keeps_its_numbers(sweep, tables_of, labels):
    means = sweep["means"].to_dataset().sel(task="T2", **labels)
    whole = rx.table(sweep, layout="means").set_index(["task", *labels]).sort_index()
    expected = whole.loc["T2", *labels.values()]["phase_mean"]
    assert sorted(rx.table(means)["phase_mean"]) == sorted(expected)
    clean = means["phase_mean"].sel(model="model-02")
    clean = clean.sel(phase="clean") if "phase" in clean.dims else clean
    assert float(tables_of(means)[0].loc["model-02", "clean"].split()[0]) == pytest.approx(
        clean.item(), rel=5e-3
    )


def test_a_day_is_written_without_a_time(sweep, written):
    days = sweep["cube"]["value"].expand_dims(day=pd.date_range("2020", periods=1))
    assert ",2020-01-01," in written(rx.summarize(days), ".csv")


@pytest.mark.parametrize("layout", [None, "means", "tasks"])
def test_columns_with_values_come_first(quiz, analyzed, layout):
    frame = rx.table(analyzed(quiz(n_phases=1), {"maximize": ["right"]}), layout=layout)
    has_values = frame.replace("", np.nan).notna().any()
    assert has_values.is_monotonic_decreasing and frame.columns[0] == "model"
    if layout is None:
        assert frame.columns[2] == "mean[right]" and not has_values["phi"]
