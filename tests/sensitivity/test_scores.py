import dask
import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr import sensitivity
from tests.sensitivity.cubes import (
    by_hand,
    estimates,
    means_cube,
    moved,
    other_protocols,
    plain_j_min,
    ranks,
    records,
    small_cube,
    two_tasks,
)
from tests.sensitivity.functions import codes

NOT_NUMBERS = ["notes", "note_codes", "parameter_value", "higher_is_better"]
INDICES = ["first_order", "total_order", "unexplained"]


def of_scores(cube, **options):
    return sensitivity.of_scores(cube, **{"n_samples": 64, "n_resamples": 50, "rng": 0} | options)


def test_gains_equal_summarizing_the_improved_cube():
    cube = two_tasks()
    result, before = of_scores(cube), rx.summarize(cube)
    in_use = result.phase_order.notnull() & result.metric_order.notnull() & (before.n_eff > 0)
    for phase, metric in [("clean", "delta1"), ("interaction", "absrel"), ("phase-2", "tgm")]:
        step = 0.01 if metric == "delta1" else -0.01
        after = rx.summarize(moved(cube, f"scale[{phase},{metric}]", step))
        cell = {"phase": phase, "metric": metric}
        for ours, theirs in [("gain", "j_min"), ("phi_gain", "phi")]:
            expected = (after[theirs] - before[theirs]).where(in_use.sel(cell))
            np.testing.assert_allclose(result[ours].sel(cell), expected, atol=1e-13)
    assert (result.gain.notnull() == in_use).all()


def improved(cube, model, phase, metric):
    """With one model's errors 1% lower there."""
    elsewhere = (cube.model != model) | (cube.phase != phase) | (cube.metric != metric)
    return cube.where(elsewhere, cube * 0.99)


@pytest.mark.parametrize(
    "rules", [{}, {"relative_to": "n"}, {"phase_rare": ("phase", [False, True, False])}]
)
def test_every_statistic_and_its_gains_are_those_of_bootstrap(rules):
    cube = means_cube(unpaired=False).assign_coords(rules)
    names = ["phi", "phi_paired", "phi_pillai", "transition_phi[z->clean]", "jedi", "jedi_phase[z]"]
    names += ["j_min", "mean[b]", "worst[a]", "change[b,z]", "change[jedi]", "mean[jedi,x]"]
    results = [of_scores(cube, statistic=name, n_samples=2) for name in names]
    before = estimates(cube, names)
    np.testing.assert_allclose([each.score for each in results], before, rtol=1e-12)
    np.testing.assert_allclose(results[4].phi, before[0], rtol=1e-12)
    for phase, metric in [("clean", "a"), ("x", "b"), ("z", "b")]:
        where = {"model": "m", "phase": phase, "metric": metric}
        expected = (estimates(improved(cube, **where), names) - before)[:, 1]
        np.testing.assert_allclose([each.gain.sel(where) for each in results], expected, atol=1e-13)
        assert results[4].phi_gain.sel(where) == pytest.approx(expected[0], abs=1e-13)


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_gains_equal_summarizing_improved_real_data(real_cube, name):
    cube = real_cube(name)
    phase, metric = cube.phase.values[-1], cube.metric.values[0]
    after = rx.summarize(moved(cube, f"scale[{phase},{metric}]", -0.01), condition_limit=np.inf)
    for statistic in ("j_min", "phi", "phi_paired"):
        result = of_scores(cube, statistic=statistic, n_samples=2)
        gain = result.gain.sel(phase=phase, metric=metric)
        np.testing.assert_allclose(gain, after[statistic] - result.score, atol=1e-11)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_no_answer_has_a_unit(unit):
    values = np.random.default_rng(0).uniform(1, 2, (2, 9, 3, 2))
    plain, scaled = (of_scores(by_hand(values * u, u / 2, 3 * u)) for u in (1, unit))
    for name in ("gain", "phi_gain", "total_order", "keeps_rank", "score_low"):
        np.testing.assert_allclose(scaled[name], plain[name], atol=1e-12, rtol=0)


def test_a_metric_without_weight_matters_to_no_protocol():
    values = np.random.default_rng(0).uniform(0, 1.2, (2, 9, 2, 2))
    both = of_scores(by_hand(values, 0, 1, weight=("metric", [1.0, 0.0])), n_samples=1024)
    one = of_scores(by_hand(values[..., :1], 0, 1), n_samples=1024)
    np.testing.assert_array_equal(both.total_order.sel(factor=["worst[b]", "weights"]), 0)
    np.testing.assert_allclose(both.variance, one.variance, rtol=0.01)
    np.testing.assert_allclose(both.gain.sel(metric="a"), one.gain.sel(metric="a"), atol=1e-14)


def test_the_gain_of_a_metric_that_no_phase_had_changed():
    values = np.random.default_rng(0).uniform(1, 4, (1, 12, 3, 2))
    values[..., 1] = values[:, :, :1, 1]
    cube = by_hand(values, 0, 5, model=["m"], phase=list("xyz"))
    after, before = (
        rx.summarize(each).phi_paired for each in (improved(cube, "m", "y", "b"), cube)
    )
    gain = of_scores(cube, statistic="phi_paired").gain.sel(phase="y", metric="b")
    np.testing.assert_allclose(gain, after - before, rtol=1e-9)


@pytest.mark.parametrize("statistic", ["mean[a]", "change[b]", "mean[jedi]"])
def test_ranks_by_a_mean_are_those_of_compare(statistic):
    cube = means_cube()
    result = of_scores(cube, statistic=statistic, min_coverage=0.5)
    board = rx.compare(cube, statistic=statistic, min_coverage=0.5, n_resamples=50, rng=0)
    np.testing.assert_array_equal(result.rank_estimate, board.rank_estimate)
    assert (result.higher_is_better == board.higher_is_better).all()


def test_a_metric_without_a_direction_has_a_score_and_no_rank():
    cube = by_hand(np.ones((2, 3, 1, 1))).drop_vars(["best", "worst"])
    result = of_scores(cube, statistic="mean[a]")
    assert (result.score == 1).all() and result.rank_estimate.isnull().all()
    assert codes(result) == [["no_direction", "no_gain_direction"]] * 2


def test_tasks_give_the_answers_of_their_dense_cube():
    dense = two_tasks()
    tasks = rx.Tasks(
        [rx.Tasks.of(dense)[task].dropna("model", how="all") for task in ("depth", "pose")]
    )
    found, expected = (of_scores(each, windows={"absrel": (0, 1)}) for each in (dict(tasks), dense))
    assert len(tasks.cubes) == 2 and codes(found.sel(model="model-03", task="pose")) == [
        ["absent_run"]
    ]
    xr.testing.assert_allclose(
        found.reindex_like(expected).reset_coords(drop=True), expected.reset_coords(drop=True)
    )


def test_the_slightest_lead_holds():
    """With one metric, equal means tie under every window. A lead of 1e-10 holds in all."""
    values = np.random.default_rng(0).uniform(1, 2, (3, 50, 1, 1))
    values += np.reshape([2, 2, 2 - 1e-10], (3, 1, 1, 1)) - values.mean(axis=1, keepdims=True)
    result = of_scores(by_hand(values, 0, 5))
    assert list(result.rank_low) == list(result.rank_high) == [2, 2, 1]


def test_models_tie_on_thousands_of_equal_values():
    """Rounding errors then all point one way. The means are equal, and no value is clipped."""
    values = np.tile(np.reshape([[1.3, 1.3], [0.2, 2.4]], (2, 2, 1, 1)), (1, 4000, 1, 1))
    result = of_scores(by_hand(values, 0, 5), n_samples=256)
    assert list(result.rank_high) == [1, 1]


def test_models_tie_under_just_the_windows_that_clip_them_alike():
    """The first's 4.5 is clipped under a worst below it, and then its mean is the second's."""
    values = np.reshape([[4.5, 0.3, 0.7], [9.0, 0.1, 0.9]], (2, 3, 1, 1))
    result = of_scores(by_hand(values, 0, 5), n_samples=1024)
    np.testing.assert_allclose(result.keeps_rank, [1, 0.75], atol=1 / 1024)
    assert list(result.rank_low) == [1, 1] and list(result.rank_high) == [1, 2]


def test_a_phase_that_is_the_worst_only_at_the_edge_of_the_spread_counts():
    values = np.full((1, 1, 2, 6), 0.1)
    values[..., 0, 0], values[..., 1, :] = 0.81, 0.4
    result = of_scores(by_hand(values, 0, 1), n_samples=1024)
    assert result.score == pytest.approx(0.6) and result.score_low == 0


@pytest.mark.parametrize("n_metrics", [5, 6, 7, 8])
def test_a_phase_that_is_the_worst_only_when_every_window_widens_counts(n_metrics):
    """Only then do the first phase's failures score above 0, and lift it past the second."""
    values = np.zeros((1, 100, 2, n_metrics))
    values[:, :50, 0], values[:, :49, 1] = 1, 9
    result = of_scores(by_hand(values, 0, 1, metric=list("abcdefgh"[:n_metrics])), n_samples=4096)
    assert result.score == pytest.approx(0.5) and result.score_high == pytest.approx(0.51)


def test_a_negative_value_improves_towards_its_best():
    result = of_scores(by_hand(np.full((1, 2, 1, 1), -1), best=1, worst=-3))
    assert result.gain.item() == pytest.approx(0.01 / 4)


def test_no_value_improves_past_a_theoretical_best():
    saturated = rx.from_records(records().assign(delta1=1.0))
    result = of_scores(saturated).sel(metric="delta1")
    assert (result.gain == 0).all() and (result.phi_gain == 0).all() and (result.notes == "").all()


def test_gains_that_are_unavailable_have_a_reason():
    constant = of_scores(rx.from_records(records().assign(rmse=0.5)))
    unbounded = of_scores(rx.from_records(records().assign(x=lambda r: r.rmse), metrics=["x"]))
    assert constant.phi_gain.sel(metric="rmse").isnull().all()
    assert codes(constant) == [["no_gain_phi"]] * 3
    assert unbounded.phi.notnull().all() and unbounded.phi_gain.isnull().all()
    assert codes(unbounded) == [["no_window", "no_gain_direction"]] * 3


@pytest.mark.parametrize("spread", [0.2, 0.45])
def test_ranks_under_other_protocols_equal_brute_force(spread):
    cube = rx.from_records(records(n_models=5, n_scenes=4, quality_spread=0, phi=0.99))
    result = of_scores(cube, spread=spread, n_samples=2048).squeeze("task")
    scores = plain_j_min(cube, *other_protocols(cube, 20_000, spread, np.random.default_rng(0)))
    rank = ranks(rx.summarize(cube).j_min.values.T)[0]
    kept = (ranks(scores) == rank).mean(axis=0)
    assert kept.min() < 0.95
    np.testing.assert_array_equal(result.rank_estimate, rank)
    np.testing.assert_allclose(result.keeps_rank, kept, atol=0.02)
    for name, drawn in [("rank", ranks(scores)), ("score", scores)]:
        low, high = np.quantile(drawn, [0.005, 0.995], axis=0)
        assert (result[f"{name}_low"] <= low).all() and (result[f"{name}_high"] >= high).all()
        reach = 1 if name == "rank" else 0.1
        assert (result[f"{name}_low"] >= drawn.min(axis=0) - reach).all()
        assert (result[f"{name}_high"] <= drawn.max(axis=0) + reach).all()


def test_tied_models_share_a_rank_under_every_protocol():
    values = np.random.default_rng(0).uniform(0.4, 0.6, (30, 2, 3))
    result = of_scores(by_hand([values * 0.9, values, values[::-1]]))
    for name in ("rank_estimate", "rank_low", "rank_high"):
        assert list(result[name]) == [3, 1, 1]
    assert (result.keeps_rank == 1).all()


def test_ranks_are_those_of_compare():
    values = np.full((4, 20, 2, 1), 0.5) * np.reshape([1.0, 0.98, 1.2, 0.8], (4, 1, 1, 1))
    # The second model leads only by skipping the hardest scene; the third is a partial entry.
    values[:, 0], values[1, 0], values[2, 5:] = 0.01, np.nan, np.nan
    cube = by_hand(values)
    result = of_scores(cube, windows={"a": (2, 0)})
    np.testing.assert_allclose(result.score, rx.summarize(cube).j_min)
    assert result.score[1] > result.score[0]
    np.testing.assert_array_equal(rx.compare(cube, rng=0).rank_estimate, [1, 2, np.nan, 3])
    for name in ("rank_estimate", "rank_low", "rank_high", "window_rank"):
        np.testing.assert_array_equal(result[name], [1, 2, np.nan, 3])
    np.testing.assert_array_equal(result.keeps_rank, [1, 1, np.nan, 1])
    np.testing.assert_allclose(result.compared_score, [0.5, 0.49, np.nan, 0.4])
    assert 'ranked_on_shared {"n": 19}' in result.note_codes[0].item()
    assert "low_coverage" in codes(result)[2]
    assert of_scores(cube, min_coverage=0).rank_estimate[2] == 1


@pytest.mark.parametrize(
    ("read", "windows"),
    [
        (small_cube, {"rmse": (0.5, 0.6), "delta1": (0.78, 0.7)}),
        (two_tasks, {"absrel": (0.1, 0.16)}),
        (
            lambda **o: rx.from_records(records(n_metrics=7), metrics=["rmse", "metric7"], **o),
            {"metric7": (-5, 5)},
        ),
    ],
    ids=["clipping", "two tasks", "first bounds"],
)
def test_given_windows_equal_reading_under_them(read, windows):
    result, again = of_scores(read(), windows=windows), read(bounds=windows)
    assert result.window_score.notnull().any()
    np.testing.assert_allclose(result.window_score, rx.summarize(again).j_min, rtol=1e-12)
    np.testing.assert_array_equal(result.window_rank, rx.compare(again, rng=0).rank_estimate)


def test_each_task_hangs_on_its_own_choices():
    cube = two_tasks()
    result = of_scores(cube, n_samples=1024)
    for task, foreign in [("depth", "worst[tgm]"), ("pose", "worst[rmse]")]:
        of_task = result.sel(task=task, model=["model-01", "model-02"])
        by_itself = of_scores(cube.sel(task=task, model=of_task.model), n_samples=1024)
        assert (of_task.total_order.sel(factor=foreign) == 0).all()
        shared = of_task.total_order.sel(factor=by_itself.factor)
        np.testing.assert_allclose(shared, by_itself.total_order, atol=0.03)


def test_unavailable_runs_are_nan_with_a_reason_and_stop_no_other():
    cube = small_cube()
    broken = cube.where((cube.model != "model-02") | (cube.phase != "clean"))
    result = of_scores(broken)
    lost = result.sel(model="model-02")
    assert codes(lost) == [["no_values"]]
    assert all(lost[name].isnull().all() for name in lost.drop_vars(NOT_NUMBERS))
    others = ["model-01", "model-03"]
    xr.testing.assert_allclose(result.sel(model=others), of_scores(cube.sel(model=others)))


def test_a_collinear_run_keeps_its_jedi(real_cube):
    cube = real_cube("dysts").sel(task="fine", model=["TCNModel", "FFT"])
    result = of_scores(cube)
    assert list(result.phi.isnull()) == [True, False] and "collinear" in codes(result)[0]
    assert result[["gain", "keeps_rank", *INDICES]].notnull().to_dataarray().all()


@pytest.mark.parametrize("statistic", ["phi", "phi_paired"])
def test_no_protocol_moves_phi(statistic):
    cube = small_cube()
    result = of_scores(cube, statistic=statistic)
    np.testing.assert_allclose(result.score, rx.summarize(cube)[statistic])
    assert (result.keeps_rank == 1).all() and (result.variance == 0).all()
    assert result[INDICES].isnull().to_dataarray().all()


def test_a_paired_phi_that_fails_alone_has_a_reason():
    scenes = np.random.default_rng(0).uniform(size=(1, 9, 1, 2))
    result = of_scores(by_hand(scenes + np.array([[0], [0.1]])), statistic="phi_paired")
    assert result.score.isnull() and codes(result) == [["no_paired_phi"]]


def test_any_layout_of_a_cube_gives_the_same_answers():
    cube = two_tasks()
    copy, expected = cube.copy(deep=True), of_scores(cube)
    xr.testing.assert_identical(cube, copy)
    xr.testing.assert_identical(of_scores(cube.chunk(model=1, scene=5)), expected)
    backwards = of_scores(cube.transpose(*cube.dims[::-1]))
    xr.testing.assert_identical(backwards.transpose(*expected.dims), expected)
    seeds = of_scores(cube.expand_dims(trial=[1, 2]))
    xr.testing.assert_allclose(seeds.sel(trial=2, drop=True), expected)
    one = of_scores(cube.sel(model="model-02"))
    xr.testing.assert_allclose(one.total_order, expected.total_order.sel(model="model-02"))
    assert list(one.rank_estimate) == [1, 1]


def test_every_scheduler_gives_the_same_numbers():
    distributed = pytest.importorskip("distributed")
    cube = rx.from_records(records(n_scenes=400), metrics=["rmse", "delta1"])
    expected = of_scores(cube, n_samples=1300)
    with dask.config.set(scheduler="synchronous"):
        xr.testing.assert_identical(of_scores(cube, n_samples=1300), expected)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        xr.testing.assert_identical(of_scores(cube, n_samples=1300), expected)


def test_the_recorded_rng_repeats_a_result_from_an_archive(tmp_path):
    cube, windows = two_tasks(), {"rmse": (0, 1)}
    result = of_scores(cube, windows=windows, rng=None)
    rx.save(result, tmp_path / "scores.nc")
    loaded = rx.load(tmp_path / "scores.nc")
    xr.testing.assert_identical(loaded, of_scores(cube, windows=windows, rng=loaded.attrs["seed"]))
    assert sensitivity.report(loaded) == sensitivity.report(result)
    assert not of_scores(cube).total_order.equals(result.total_order)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spread": 20}, "spread"),
        ({"spread": 0.5}, "spread.*0.5"),
        ({"n_samples": 1}, "n_samples"),
        ({"windows": {"rsme": (0, 1)}}, "'rsme'.*'rmse'"),
        ({"windows": {"rmse": 1}}, "window.*'rmse'"),
        ({"windows": {"rmse": (1, 1)}}, "window.*'rmse'"),
        ({"windows": {"rmse": (0, np.inf)}}, "window.*'rmse'"),
        ({"windows": {"rmse": (2, 0)}}, r"\(2, 0\).*'rmse'"),
        ({"windows": [("rmse", 0, 1)]}, "windows.*list"),
        ({"windows": {"rmse": (0, 1)}, "statistic": "phi"}, "windows.*phi"),
        ({"min_coverage": 2}, "min_coverage"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(rx.RpxError, match=message):
        of_scores(small_cube(), **options)


def test_what_is_no_cube_is_refused():
    with pytest.raises(rx.RpxError, match="DataArray"):
        of_scores(records())
    with pytest.raises(rx.RpxError, match="'factor'"):
        of_scores(small_cube().rename(model="factor"))
