import numpy as np
import pytest

import rpx_xr as rx
from tests.report.figures.drawn import (
    LANGUAGES,
    answers,
    assert_legible,
    columns,
    draw,
    mesh,
    rows,
    series,
)


def test_a_transition_points_the_way_that_jedi_moves(results):
    summary, drawn = results["summary"].to_dataset().squeeze(), series(draw("transitions", results))
    assert len(drawn) == 15
    for model, label, x, marker, filled in drawn:
        expected = summary.sel(model=model, transition=label.replace(" → ", "->"))
        before, after = expected.jedi_phase.sel(phase=label.split(" → "))
        assert (x, filled) == (expected.transition_phi, expected.transition_p_holm < 0.05)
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
        expected = summary.squeeze().sel(transition=f"{phases[row]}->{phases[column]}")
        sign = np.sign(expected.metric_mean[:, column] - expected.metric_mean[:, row])
        expected = np.median((1 - expected.transition_phi) * sign.where(sign != 0, 1))
        assert mesh(ax)[row, column] == pytest.approx(expected) == -mesh(ax)[column, row]
    assert len(ax.texts) == (110 if len(phases) == 11 else 0)
    assert_legible(ax, width=7.2, least_font=5)


def test_chosen_transitions_among_many_phases_are_a_map_of_runs():
    summary = rx.summarize(answers(3, LANGUAGES), pairs=[("en", item) for item in LANGUAGES[1:]])
    ax = draw("transitions", summary)
    phi = summary.transition_phi.sel(model=list(rows(ax)))[:, 0]
    np.testing.assert_allclose(abs(mesh(ax)), 1 - phi)
    assert (mesh(ax)[:, -1] < 0).all()
