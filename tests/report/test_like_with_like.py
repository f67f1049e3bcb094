"""Where a table ranks or marks models, its numbers are over the same cells."""

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.reading import Page, bold, from_markdown, numbers, sections, words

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


@pytest.fixture(scope="module")
def extra_scenes():
    """Synthetic: of 40 models, the third to the tenth also ran six scenes, which are easy."""
    labels = {"model": [f"m{n:02}" for n in range(40)], "scene": range(26), "phase": ["p0", "p1"]}
    records = pd.MultiIndex.from_product(labels.values(), names=labels).to_frame(index=False)
    place = records["model"].str[1:].astype(int)
    noise = np.random.default_rng(0).normal(0, 0.01, len(records))
    records["right"] = 0.7 - 0.01 * place + 0.25 * (records["scene"] >= 20) + noise
    return records[(records["scene"] < 20) | place.between(2, 9)]


@pytest.mark.parametrize("min_coverage", [0.9, 0.7])
@pytest.mark.parametrize("layout", [None, "scores", "comparison", "tasks", "means"])
def test_extra_scenes_change_no_number_or_mark(
    extra_scenes, analyzed, written, layout, min_coverage
):
    results = analyzed(extra_scenes, READ, min_coverage=min_coverage)
    assert results["means/overall_mean"].idxmax("model").item() == "m02"
    page = from_markdown(written(results, ".md", layout))
    on_shared = from_markdown(
        written(analyzed(extra_scenes.query("scene < 20"), READ), ".md", layout)
    )
    assert len(page.tables[0]) == 40 and {model for model, _ in bold(page.marks[0])} == {"m00"}
    for table, expected in zip(page.tables, on_shared.tables, strict=True):
        # Resamples are drawn over all 26 scenes, so only the estimates must be equal.
        estimates = [
            t.drop(columns=["range", "effect"], errors="ignore") for t in (table, expected)
        ]
        pd.testing.assert_frame_equal(*(t.map(lambda text: text.split(" ")[0]) for t in estimates))
    assert r"m00 & \textbf{" in written(results, ".tex", layout)


def test_programs_and_the_page_still_get_the_means_on_all_cells(extra_scenes, analyzed, written):
    results = analyzed(extra_scenes, READ)
    everything = extra_scenes.groupby("model")["right"].mean()
    frame = rx.table(results).set_index("model")
    np.testing.assert_allclose(frame["mean[right]"], everything[frame.index])
    tables = Page(sections(written(results.drop_nodes("cube"), ".html"))["quality"]).tables
    shown = [numbers(table.loc["m02"].iloc[0])[0] for table in tables]
    assert shown[0] == pytest.approx(frame.loc["m02", "shared_estimate"], abs=5e-4)
    assert pytest.approx(everything["m02"], abs=5e-4) in shown[1:]


def test_as_many_scenes_but_other_ones_are_not_alike(written):
    records = ladder().query("not (model == 'low' and scene >= 15 or model != 'low' and scene < 5)")
    assert not bold_models(written(rx.means(rx.from_records(records, **READ)), ".md"))
