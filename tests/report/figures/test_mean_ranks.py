import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rpx_xr as rx
from rpx_xr.report.figures.mean_ranks import MOST_BARS, cliques
from tests.report.figures.drawn import (
    assert_legible,
    assert_true_to_the_tests,
    bars,
    draw,
    footnote,
    graded,
    marks,
    rows,
)


@given(arrays(bool, (9, 9), elements=st.booleans(), fill=st.nothing()))
def test_cliques_join_the_pairs_that_are_alike_and_no_others(upper):
    is_alike = np.triu(upper, 1) | np.triu(upper, 1).T
    joined = np.zeros_like(is_alike)
    for members in cliques(is_alike):
        joined |= np.outer(members, members)
    np.fill_diagonal(joined, False)
    np.testing.assert_array_equal(joined, is_alike)


def test_one_critical_distance_gives_the_usual_bars():
    ranks = np.array([1.0, 1.5, 2.2, 2.6, 3.0, 5.0, 5.4, 7.0])
    found = [np.flatnonzero(bar).tolist() for bar in cliques(abs(ranks - ranks[:, None]) < 1.3)]
    assert found == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [5, 6]]


@pytest.mark.parametrize("statistic", ["j_min", "mean[mase]", "win_rate[mase]"])
def test_no_pair_of_real_forecasters_is_misrepresented(real_cube, statistic):
    comparison = rx.compare(real_cube("gift_eval"), statistic=statistic, n_resamples=500, rng=0)
    ax = draw("mean_ranks", comparison)
    assert len(rows(ax)) == 26
    assert_true_to_the_tests(ax, comparison.squeeze(), rows(ax))
    assert_legible(ax, width=4.2)


def test_each_task_has_bars_of_its_own(uneven):
    ax = draw("mean_ranks", uneven)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[0] == "a" and labels[5] == "b" and "model-02" in footnote(ax)
    for task, start in (("a", 1), ("b", 6)):
        y = {labels[row]: row for row in range(start, start + 4)}
        assert_true_to_the_tests(ax, uneven["comparison"].to_dataset().sel(task=task), y)


def test_a_crowd_shows_as_many_of_the_best_as_its_bars_can_join():
    cube = rx.from_records(rx.simulate(n_models=120, n_scenes=40, rng=0))
    comparison = rx.compare(cube, n_resamples=100, rng=0).squeeze()
    ax, whole = draw("mean_ranks", comparison), draw("mean_ranks", comparison, top=None)
    assert len(bars(ax)) <= MOST_BARS < len(bars(whole)) and len(rows(whole)) == 120
    assert 30 < len(rows(ax)) < 120 and f"{len(rows(ax))} of 120" in footnote(ax)
    for figure in (ax, whole):
        assert_true_to_the_tests(figure, comparison, rows(figure))
        assert_legible(figure, width=7)


def test_the_dots_are_pandas_average_ranks():
    cube = graded(6, ["a", "b"])
    ax = draw("mean_ranks", rx.compare(cube, n_resamples=100, rng=0))
    expected = cube.to_series().unstack("model").rank(axis=1, ascending=False).mean()
    drawn = pd.Series([x for x, *_ in marks(ax)], list(rows(ax)))
    np.testing.assert_allclose(drawn, expected[drawn.index])


def test_a_reference_has_no_bars_since_other_pairs_were_not_tested():
    comparison = rx.compare(graded(6, ["a", "b"]), reference="m1", n_resamples=200, rng=0)
    ax = draw("mean_ranks", comparison)
    p = comparison.p_adjusted.sel(model=list(rows(ax))).values.ravel()
    filled = [is_filled for _, _, is_filled in sorted(marks(ax), key=lambda mark: mark[1])]
    assert not bars(ax) and filled == (p <= 0.05).tolist() and 0 < sum(filled) < 5


def test_pairs_that_a_selection_dropped_are_not_taken_for_ties(results):
    some = results["comparison"].to_dataset().isel(other=[0, 1])
    with pytest.raises(rx.RpxError, match="'other'"):
        draw("mean_ranks", some)
