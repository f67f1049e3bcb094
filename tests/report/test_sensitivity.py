import re

import numpy as np
import pytest
import xarray as xr
from rich.cells import cell_len
from scipy import stats

import rpx_xr as rx
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.sensitivity import tables
from rpx_xr.report.sensitivity.wording import MODELS_AT_HAND
from rpx_xr.sensitivity import (
    Model,
    conditional_expectation,
    expectation,
    from_cube,
    local,
    of_scores,
    report,
    sobol,
    table,
)
from tests.sensitivity.cubes import by_hand, records, small_cube, two_tasks

QUICK = {"n_samples": 32, "n_resamples": 50, "rng": 0}
LINEAR = Model(
    lambda x, y, a, b: a * x + b * y,
    inputs={"x": stats.norm(1, 1), "y": stats.norm(1, 1)},
    parameters={"a": 1.0, "b": 3.0},
)


def rows(text, start):
    return [re.split(r"  +", line) for line in text.split("\n") if line.startswith(f"{start}  ")]


def test_a_table_of_scores_has_each_runs_answers():
    result = of_scores(two_tasks(), **QUICK)
    frame = table(result)
    assert len(frame) == 5 and list(frame)[:4] == ["model", "task", "statistic", "score"]
    for _, row in frame.iterrows():
        run = result.sel(model=row.model, task=row.task)
        assert (row.score, row.keeps_rank) == (run.score, run.keeps_rank)
        assert row.hangs_on == run.total_order.idxmax()
        for prefix in ("", "phi_"):
            phase, metric = row[f"{prefix}improve_phase"], row[f"{prefix}improve_metric"]
            gains = run[f"{prefix}gain"]
            assert gains.sel(phase=phase, metric=metric) == gains.max() == row[f"{prefix}top_gain"]
            assert row[f"{prefix}gain[{phase},{metric}]"] == gains.max()


@pytest.mark.parametrize("seed", range(3))
def test_choices_that_matter_equally_are_tied(seed):
    cube = by_hand(np.full((1, 2, 1, 3), 2.0), best=0, worst=5, model=["even"])
    result = of_scores(cube, rng=seed)
    (run,) = table(result).itertuples()
    choices = sorted([run.hangs_on, *run.tied_with.splitlines()])
    assert choices == ["worst[a]", "worst[b]", "worst[c]"]
    assert rows(report(result), "even")[0][-2] == f"{run.hangs_on} +2"


def test_a_dominant_choice_has_no_ties():
    result = of_scores(small_cube(bounds={"rmse": (0, 0.7)}).isel(model=[0]), rng=0)
    assert table(result).tied_with.tolist() == [""]
    assert rows(report(result), "model-01")[0][-2] == "worst[rmse]"


def test_the_ranks_of_a_sensitivity_are_not_taken_for_a_comparison():
    result = of_scores(small_cube(), **QUICK)
    assert rx.table(result).equals(table(result))
    with pytest.raises(rx.RpxError, match="analyze"):
        rx.plot.leaderboard(result)


def test_the_report_answers_four_questions(real_cube):
    result = of_scores(real_cube("gift_eval"), windows={"mase": (0, 2)}, **QUICK)
    text, run = report(result), table(result).set_index("model").loc["PatchTST"]
    stability, improvement, leaderboard = rows(text, "PatchTST")
    assert stability[1:4] == [f"{run.score:.4f}", "8", f"{run.keeps_rank:.0%}"]
    assert stability[4] == f"{run.rank_low:.0f}–{run.rank_high:.0f}"
    assert stability[5].startswith(run.hangs_on)
    assert improvement[1:4] == ["mase in long", f"{run.top_gain:+.5f}", "crps in short"]
    assert leaderboard[1:] == [f"{run.window_score:.4f}", "9", f"{run.score:.4f}", "8"]
    assert "mase 0 → 2" in text and max(map(cell_len, text.split("\n"))) <= 80


def test_the_report_of_phi_has_no_protocols():
    text = report(of_scores(small_cube(), statistic="phi", **QUICK))
    assert [row[2] for row in rows(text, "model-01")] == ["1"]
    assert "hangs on" not in text


def test_notes_name_their_runs_and_absent_runs_are_left_out():
    cube = two_tasks()
    result = of_scores(cube.where((cube.model != "model-02") | (cube.phase != "clean")), **QUICK)
    text = report(result)
    note = result["notes"].sel(model="model-02", task="depth").item().splitlines()[0]
    assert "model-02 / depth" in text and note in " ".join(text.split())
    of_pose = [each for each in tables(result) if "pose" in each.key]
    assert of_pose and all(len(each.columns[0].cells) == 2 for each in of_pose)


def test_scores_beside_ranks_are_on_the_cells_that_were_compared():
    """The second model leads only by skipping the hardest scene."""
    values = np.full((2, 20, 1, 1), 0.5) * np.reshape([1.0, 0.98], (2, 1, 1, 1))
    values[0, 0], values[1, 0] = 0.01, np.nan
    text = report(of_scores(by_hand(values, model=["a", "b"]), windows={"a": (2, 0)}, **QUICK))
    assert [rows(text, model)[0][1:3] for model in "ab"] == [["0.5000", "1"], ["0.4900", "2"]]
    assert rows(text, "a")[-1][1:] == ["0.2500", "1", "0.5000", "1"]


def test_only_what_applies_is_shown():
    values = np.random.default_rng(0).uniform(size=(2, 9, 1, 1))
    fixed = by_hand(values, model=["l", "m"], phase=["only"])
    text = report(of_scores(fixed, **QUICK))
    assert len(rows(text, "l")) == 1 and not re.search(r"n/a|Φ|\bonly\b", text)
    unbounded = report(of_scores(fixed.drop_vars(["best", "worst"]), **QUICK))
    assert not rows(unbounded, "l") and "--bounds" in unbounded


def test_captions_are_short_and_name_no_seed():
    cube = by_hand(np.full((2, 2, 1, 3), 2.0), best=0, worst=5)
    shown = tables(of_scores(cube, windows={"a": (0, 4)}, **QUICK))
    shown += tables(sobol(from_cube(cube), **QUICK))
    assert len(shown) == 4
    for each in shown:
        assert MODELS_AT_HAND in each.subject and len(each.subject.split()) <= 50
        assert "seed" not in f"{each.title} {each.subject} {each.method}"


def test_names_percent_and_digits(tmp_path):
    result = of_scores(small_cube(bounds={"rmse": (0, 0.7)}), windows={"rmse": (0, 1)}, **QUICK)
    names = {"model-01": "Ours", "rmse": "RMSE", "interaction": "In use"}
    rx.write_report(result, tmp_path / "table.md", names=names, percent=True, digits=1)
    text = (tmp_path / "table.md").read_text()
    assert f"| Ours | {100 * result.score.sel(model='model-01').item():.1f} |" in text
    assert "RMSE" in text and not any(old in text for old in names)


@pytest.mark.parametrize(
    ("statistic", "factor"), [("mean[delta1]", 100), ("mean[silog]", 1), ("phi", 1)]
)
def test_percent_is_for_scores_from_0_to_1(statistic, factor):
    result = of_scores(small_cube().isel(model=[0]), statistic=statistic, **QUICK)
    shown = tables(result, appearance=Appearance(percent=True))[0].columns[1].cells[0].text
    assert float(shown) == pytest.approx(factor * result.score.item(), rel=1e-3)


def test_a_score_of_zero_has_nothing_to_improve():
    text = report(of_scores(by_hand(np.full((1, 2, 1, 1), -9), model=["lost"]), **QUICK))
    assert rows(text, "lost") == [["lost", "0.0000", "none helps", "n/a"]]


@pytest.mark.parametrize(
    "select",
    [
        lambda cube: cube.isel(model=0, task=0),
        lambda cube: cube.isel(model=0, task=0, drop=True),
        lambda cube: cube.isel(phase=0, metric=0),
        lambda cube: cube.drop_vars(["model", "task", "phase", "metric"]),
        lambda cube: cube.rename(model="checkpoint"),
    ],
)
def test_any_selection_is_reported(select):
    cube = select(small_cube())
    result = of_scores(cube, **QUICK)
    expected = np.ravel(rx.jedi(cube).j_min)
    np.testing.assert_allclose(table(result).score, expected)
    assert all(f"{score:.4f}" in report(result) for score in expected)


def test_labels_stay_text_within_80_columns():
    names = {"model-01": "[red]a\x1b[2J\nb", "model-02": "模型" * 40, "model-03": "x" * 90}
    text = report(of_scores(rx.from_records(records().replace({"model": names})), **QUICK))
    assert r"[red]a\x1b[2J\nb" in text and "\x1b" not in text and "…" not in text
    assert max(map(cell_len, text.split("\n"))) <= 80


def test_long_names_get_a_table_for_each_score():
    metric = "bbox_center_in_gt_accuracy"
    cube = rx.from_records(records().rename(columns={"delta1": metric}), metrics=[metric])
    for_j_min, for_phi = rows(report(of_scores(cube, **QUICK)), "model-01")
    assert all(row[-2].startswith(f"{metric} in ") for row in (for_j_min, for_phi))


def test_reports_of_any_model_put_the_largest_first():
    indices, slopes = report(sobol(LINEAR, rng=0)), report(local(LINEAR, rng=0))
    assert re.search(r"^y +0\.90\d .*^x +0\.10\d ", indices, re.MULTILINE | re.DOTALL)
    (a,), (b,) = rows(slopes, "a"), rows(slopes, "b")
    np.testing.assert_allclose(np.double([a[1:], b[1:]]), [[1, 1, 0.25], [3, 1, 0.75]], rtol=1e-3)
    assert slopes.index("\nb ") < slopes.index("\na ")
    assert report(expectation(LINEAR, rng=0)).split()[-1] == "4.000"
    scenarios = conditional_expectation(LINEAR, {"x": [1, 2], "y": 5})
    assert report(scenarios).split()[-4:] == ["1", "2", "5", "17.00"]


def test_a_long_report_is_cut_and_the_table_is_whole():
    result = local(from_cube(two_tasks()))
    assert len(table(result)) == 5 * result.sizes["parameter"]
    text = report(result, max_rows=6)
    assert text.count("model-0") == 5 and f" {len(table(result)) - 5} " in text


@pytest.mark.parametrize("function", [report, table])
def test_other_objects_are_refused(function):
    with pytest.raises(rx.RpxError, match="Dataset"):
        function(xr.Dataset())


def test_an_error_is_improved_by_lowering_it():
    result = of_scores(small_cube(), statistic="mean[rmse]", **QUICK)
    assert (table(result)["improve_metric"] == "rmse").all()
    np.testing.assert_array_equal(
        table(result)["top_gain"], result["gain"].min(["phase", "metric"])[:, 0]
    )


def test_markdown_has_the_terminals_tables(tables_of):
    result = of_scores(small_cube(), **QUICK)
    shown = [table.loc["model-01"].tolist() for table in tables_of(result)]
    assert shown == [row[1:] for row in rows(report(result), "model-01")]
