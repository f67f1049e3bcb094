import autograd.numpy as anp
import numpy as np
import pytest
from scipy import stats

import rpx_xr as rx
from tests.report.figures.drawn import assert_legible, columns, draw, footnote, mesh, rows, segments


@pytest.fixture(scope="module")
def scores(uneven):
    return rx.sensitivity.of_scores(uneven["cube"]["value"], n_samples=32, n_resamples=50, rng=0)


def test_sobol_and_elasticities_of_a_function():
    model = rx.sensitivity.Model(
        lambda x, z, a, b, c: a * anp.exp(x) + b * z + c,
        inputs={"z": stats.uniform(), "x": stats.uniform()},
        parameters={"b": -1.0, "a": 3.0, "c": 0.0},
    )
    indices = rx.sensitivity.sobol(model, n_samples=128, n_resamples=50, rng=0)
    ax, expected = draw("sobol", indices), indices.sel(factor=["x", "z"])
    assert list(rows(ax)) == ["x", "z"]
    assert [bar.get_width() for bar in ax.patches] == [*expected.first_order, *expected.total_order]
    assert (
        expected.total_order_low[0].item(),
        0.2,
        expected.total_order_high[0].item(),
        0.2,
    ) in segments(ax)
    slopes = rx.sensitivity.local(model, n_samples=128, rng=0)
    ax = draw("elasticities", slopes)
    assert list(rows(ax)) == ["a", "b"] and footnote(ax).endswith(" c.")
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
    expected = scores[variable].sel({"task": "b", "model": list(rows(ax)), dim: labels})
    np.testing.assert_array_equal(mesh(ax), expected)
    assert_legible(draw(name, scores))
    assert draw(name, scores.sel(task="a", model="model-01")).patches


def test_a_renamed_metric_is_renamed_in_its_parameters(scores):
    ax = draw("elasticities", scores, task="b", top=None, names={"rmse": "RMSE", "b": "Night"})
    assert {"worst[RMSE]", "scale[day,RMSE]"} <= set(columns(ax)) and "Night" in footnote(ax)
    assert not any("rmse" in label for label in columns(ax))
