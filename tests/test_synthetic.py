import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rpx_xr as rx
from tests import oracles

LABELS = ["model", "task", "scene", "phase", "difficulty", "cluster", "true_phi"]


def cells(rows):
    """(models, scenes, phases, metrics), from rows with one frame a cell."""
    shape = [rows[name].nunique() for name in ("model", "scene", "phase")]
    return rows.drop(columns=LABELS, errors="ignore").to_numpy().reshape(*shape, -1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_phases": 2, "n_metrics": 1},
        {"n_phases": 5, "n_metrics": 2, "errors": "t"},
        {"n_phases": 4, "n_metrics": 8, "errors": "skewed"},
        {"n_clusters": 10_000},
    ],
    ids=str,
)
def test_a_large_sample_has_the_true_phi(options):
    truth = [1, 0.95, 0.6]
    rows = rx.simulate(n_models=3, n_scenes=20_000, phi=truth, rng=0, **options)
    assert rows.groupby("model")["true_phi"].first().tolist() == truth
    # Compared as 1 − Φ, so that the tolerance shrinks with the effect.
    effects = [1 - oracles.phi(x) for x in cells(rows)]
    np.testing.assert_allclose(effects, 1 - np.array(truth), rtol=0.05, atol=2e-4)


def test_the_default_records_are_a_clean_rpx_board():
    summary = rx.summarize(rx.from_records(rx.simulate(tiers=True, rng=0))).sel(task="T1")
    assert (summary["notes"] == "").all() and (summary["n_eff"] == 100).all()
    assert (summary["j_min"].diff("model") < 0).all() and (summary["phi"].diff("model") < 0).all()
    assert list(summary["tier"]) == ["easy", "medium", "hard"]
    assert (summary["worst_phase"] == "interaction").all()


@pytest.mark.parametrize("n_phases", [2, 3, 4, 11])
def test_the_second_phase_is_the_hardest(n_phases):
    records = rx.simulate(n_models=1, n_phases=n_phases, phi=0.6, rng=0)
    cube = rx.from_records(records)
    scores = rx.jedi(cube)["jedi_phase"].squeeze().sortby("phase_order")
    assert scores.values.argmin() == 1


def test_other_phases_keep_their_windows_when_a_board_grows(tmp_path):
    records = rx.simulate(n_models=2, n_scenes=10, n_phases=5, rng=0)
    rx.save(rx.from_records(records[:50], metrics=["absrel", "rmse"]), tmp_path / "board.nc")
    records[50:].to_csv(tmp_path / "new.csv", index=False)
    assert rx.jedi(rx.read([tmp_path / "board.nc", tmp_path / "new.csv"]))["jedi"].notnull().all()


def test_frames_average_to_the_cells():
    one, many = (rx.simulate(n_scenes=10, n_frames=n, rng=0) for n in (1, 5))
    assert len(many) == 5 * len(one) and many["rmse"][:5].nunique() == 5
    np.testing.assert_allclose(rx.from_records(many), rx.from_records(one))


def test_the_documented_correlations():
    x = cells(rx.simulate(n_models=1, n_scenes=20_000, n_clusters=10_000, phi=1, rng=0))[0]
    pairs = {
        "metrics": (x[:, 0, 0], x[:, 0, 1], 0.4),
        "phases": (x[:, 0, 0], x[:, 1, 0], 0.5),
        "scenes of a cluster": (x[::2, 0, 0], x[1::2, 0, 0], 0.5),
    }
    for name, (one, other, expected) in pairs.items():
        assert stats.pearsonr(one, other).statistic == pytest.approx(expected, abs=0.03), name


def test_the_errors_have_their_shapes():
    t, skewed = (
        rx.simulate(n_models=1, n_scenes=5000, phi=1, errors=errors, rng=0)["absrel"]
        for errors in ("t", "skewed")
    )
    assert stats.kurtosis(t) > 1 and stats.skew(skewed) > 1


def test_models_can_be_equal_in_distribution():
    x = cells(rx.simulate(n_models=2, n_scenes=5000, phi=0.9, quality_spread=0, rng=0))
    assert stats.ks_2samp(*x[:, :, 1, 0]).pvalue > 0.01


def test_each_cluster_lies_in_one_tier():
    rows = rx.simulate(n_scenes=50, n_clusters=7, tiers=True, rng=0)
    assert rows.groupby("cluster")["difficulty"].nunique().tolist() == [1] * 7


def test_the_seed_decides_the_records():
    pd.testing.assert_frame_equal(rx.simulate(rng=1), rx.simulate(rng=1))
    assert not rx.simulate(rng=1).equals(rx.simulate(rng=2))


@pytest.mark.filterwarnings("ignore:Found .* cannot be negative")
@pytest.mark.parametrize("phi", [0.2, 0.1, 0.02, 1e-300])
@pytest.mark.parametrize("n_phases", [3, 6])
def test_a_strong_effect_is_simulated_truly_or_refused(phi, n_phases):
    try:
        rows = rx.simulate(n_models=1, n_scenes=5000, n_phases=n_phases, phi=phi, rng=0)
    except rx.RpxError as error:
        assert "phi" in str(error) and phi < 0.2
    else:
        summary = rx.summarize(rx.from_records(rows))
        np.testing.assert_allclose(summary["phi"], phi, rtol=0.05)


@pytest.mark.parametrize(
    ("option", "values"),
    {
        "n_models": [0, 1.5],
        "n_scenes": [0, None],
        "n_phases": [1],
        "n_metrics": [0],
        "n_frames": [0],
        "n_clusters": [0, 101],
        "phi": [0, 1.1, np.nan, "high", [0.9, 0.8], [[0.9], [0.8, 0.7]]],
        "quality_spread": [np.nan, np.inf, "1", None],
        "errors": ["cauchy"],
        "rng": [-1],
    }.items(),
)
def test_a_bad_option(option, values):
    for value in values:
        with pytest.raises(rx.RpxError, match=option):
            rx.simulate(**{option: value})


def test_a_sweep_too_large_for_memory_is_refused():
    with pytest.raises(rx.RpxError, match="500,000,000"):
        rx.simulate(n_models=10**6, n_scenes=10**6)


def test_heavy_tails_stay_within_each_metrics_range():
    records = rx.simulate(n_scenes=5000, errors="t", rng=0)
    assert rx.from_records(records).min() == 0
