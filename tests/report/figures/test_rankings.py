import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import rpx_xr as rx
from rpx_xr.report.figures.canvas import COLOURS
from tests.report.figures.drawn import (
    analyzed,
    assert_legible,
    draw,
    footnote,
    marks,
    mesh,
    rows,
    segments,
)


def test_leaderboard_shows_each_rank_with_its_interval(results):
    ax, comparison = draw("leaderboard", results), results["comparison"].to_dataset().squeeze()
    for model, y in rows(ax).items():
        expected = comparison.sel(model=model)
        assert expected.rank_estimate == y + 1 and (y + 1, y, False) in marks(ax)
        assert (expected.rank_low.item() - 0.3, y, expected.rank_high.item() + 0.3, y) in segments(
            ax
        )
        assert float(ax.texts[y].get_text()) == pytest.approx(expected.estimate.item(), abs=5e-4)
    assert len(segments(ax)) == 5


def test_a_compact_leaderboard_has_every_range_on_a_third_of_a_page(crowd):
    ax = draw("leaderboard", crowd, compact=True)
    assert len(marks(ax)) == 120 and ax.figure.get_figheight() < 4
    assert {segment[1] for segment in segments(ax)} == set(range(120))
    assert_legible(ax, least_font=5)


def test_differences_are_row_minus_column_within_each_task(uneven):
    ax = draw("differences", uneven)
    labels, dots = (
        [item.get_text() for item in ax.get_yticklabels()],
        {mark[:2] for mark in marks(ax)},
    )
    assert labels[0] == "a" and labels[5] == "b" and "model-02" in footnote(ax)
    assert dots
    for task, start in (("a", 1), ("b", 6)):
        models = [label.split()[0] for label in labels[start : start + 4]]
        expected = uneven["comparison"].to_dataset().sel(task=task, model=models, other=models)
        np.testing.assert_array_equal(mesh(ax)[start : start + 4], expected.difference)
        sure = np.argwhere(((expected.ci_low > 0) | (expected.ci_high < 0)).values)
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
            expected = comparison.sel(model=model, other="model-03").squeeze()
            low, value, high = (
                expected[name].item() for name in ("ci_low", "difference", "ci_high")
            )
            if model != "model-03":
                assert (value, y, not low <= 0 <= high) in marks(ax)
                assert (low, y, high, y) in segments(ax)


def test_top_says_what_it_leaves_out(crowd):
    ax = draw("leaderboard", crowd, top=3)
    assert list(rows(ax)) == rx.table(crowd).model[:3].tolist() and "3 of 120" in footnote(ax)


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


@pytest.mark.parametrize("reference", [None, "model-03"])
def test_the_models_that_could_be_first_are_those_whose_range_starts_at_1(results, reference):
    ranks = rx.compare(results["cube"]["value"], reference=reference, n_resamples=100, rng=0)
    ax, name = draw("leaderboard", ranks), "rank_low" if reference is None else "own_rank_low"
    starts = ranks[name].sel(model=list(rows(ax))).values.ravel()
    (ranges,) = (lines for lines in ax.collections if hasattr(lines, "get_segments"))
    assert [segment[0, 0] + 0.3 for segment in ranges.get_segments()] == pytest.approx(starts)
    is_dark = [matplotlib.colors.same_color(colour, COLOURS[0]) for colour in ranges.get_colors()]
    assert is_dark == (starts == 1).tolist() and not all(is_dark)
