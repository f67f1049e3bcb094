import itertools

import pytest
from matplotlib.path import Path

import rpx_xr as rx
from tests.report.figures.drawn import (
    LANGUAGES,
    answers,
    assert_apart,
    assert_legible,
    draw,
    footnote,
    marks,
    segments,
)


@pytest.mark.parametrize("statistic", ["phi", "phi_paired"])
def test_robustness_puts_each_name_and_interval_at_its_run(results, statistic):
    ax = draw("robustness", results, statistic=statistic)
    names = {item.get_text(): item.xy for item in ax.texts}
    assert len(names) == 5
    for model, point in names.items():
        expected = (
            results["bootstrap"].to_dataset().sel(model=model, statistic=["j_min", statistic])
        )
        (x, y), (left, bottom), (right, top) = (
            expected[name].values.ravel() for name in ("estimate", "ci_low", "ci_high")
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
    assert [label.get_text()[-4:] for label in pooled.get_legend().get_texts()] == ["0.75", "0.86"]
    paired = draw("robustness", results, statistic="phi_paired")
    assert levels(paired) == [] and "pooled Φ" in footnote(paired)


@pytest.mark.parametrize("seed", range(5))
def test_names_neither_overlap_nor_have_lines_that_cross(seed):
    records = rx.simulate(n_models=(8, 32)[seed % 2], n_scenes=10, rng=seed)
    ax = draw("robustness", rx.summarize(rx.from_records(records)))
    assert len(ax.texts) == records.model.nunique()
    assert_apart(ax.texts)
    lines = [
        Path([ax.transAxes.transform(item.xyann), ax.transData.transform(item.xy)])
        for item in ax.texts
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
    assert len(marks(ax)) == 120 and len(ax.texts) == 12 and "120" in footnote(ax)
    assert rx.table(crowd).model[0] in [item.get_text() for item in ax.texts]
    assert_legible(ax)
    (only,) = draw("robustness", crowd, named=["model-077"]).texts
    assert only.get_text() == "model-077"
