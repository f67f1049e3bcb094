"""Where a table ranks or marks models, its numbers are over the same cells."""

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.reading import bold, from_markdown, numbers, words

READ = {"maximize": ["right"], "baseline": "p0"}


def ladder(n_phases=2):
    """Synthetic: "top" is above "mid", and that above "low". Later scenes are much harder."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"model": model, "scene": scene, "phase": f"p{phase}"}
        | {"right": level - scene + rng.random(), "other": level + rng.random()}
        for level, model in enumerate(("low", "mid", "top"))
        for scene in range(20)
        for phase in range(n_phases)
    )


def bold_models(text):
    return {model for marks in from_markdown(text).marks for model, _ in bold(marks)}


@pytest.mark.parametrize("layout", ["scores", "tasks", "means"])
def test_without_a_comparison_none_is_best_among_models_with_other_scenes(written, layout):
    records = ladder().query("not (model == 'low' and scene >= 10)")
    results = rx.analyze(rx.from_records(records, **READ), groups=["summary", "means"])
    assert results["means/overall_mean"].idxmax("model").item() == "low"
    assert not bold_models(written(results, ".md", layout))


def test_a_gap_takes_the_mark_only_from_its_phase_and_metric(written):
    cube = rx.from_records(ladder(3), maximize=["right", "other"])
    cube.loc[{"model": "mid", "metric": "right", "phase": "p1", "scene": cube.scene[:3]}] = np.nan
    marks = from_markdown(written(rx.means(cube), ".md")).marks
    assert sorted(map(bold, marks), key=len) == [
        {("top", "p0"), ("top", "p2")},
        {("top", phase) for phase in ("(all)", "p0", "p1", "p2")},
    ]


@pytest.mark.parametrize("layout", [None, "scores", "comparison", "tasks", "means"])
def test_a_model_that_is_left_out_stands_apart_with_its_reason(analyzed, written, printed, layout):
    results = analyzed(ladder().query("not (model == 'low' and scene >= 12)"), READ)
    text = written(results, ".md", layout)
    assert bold_models(text) == {"top"}
    first, *others = from_markdown(text).tables
    assert "low" not in first.index or first.loc["low"].tolist() == ["n/a"]
    if layout in (None, "scores", "means"):
        apart = next(table for table in others if table.index.tolist() == ["low"])
        own_mean = results["means/overall_mean"].sel(model="low").item()
        assert numbers(apart.iloc[0, 0])[0] == pytest.approx(own_mean, abs=5e-3)
    for report in (text, written(results, ".tex", layout), words(printed(results, layout).out)):
        assert "low (has 12 of the 20 scenes)" in report or "low (has 24 of the 40 cells)" in report


def test_ranks_stand_beside_no_means_of_other_cells_where_results_lack_the_compared_ones(
    analyzed, written
):
    results = analyzed(
        ladder().query("not (model == 'low' and scene >= 14)"), READ, min_coverage=0.7
    )
    results = results.drop_nodes([name for name in results.children if "compared" in name])
    page = from_markdown(written(results, ".md"))
    scores, ranks = page.tables
    assert "rank" not in scores and not bold(page.marks[0])
    assert bold(page.marks[1]) == {("top", "mean right")}
    assert [title for title in ranks if "rank" not in title] == ["mean right", "range"]
    shared = ladder().query("scene < 14").groupby("model")["right"].mean()
    assert numbers(*ranks["mean right"]) == pytest.approx(shared[ranks.index].tolist(), abs=5e-3)
