"""The properties of the gate, over designs, metrics and options. All data are synthetic."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import rpx_xr as rx
from tests.analysis import cubes
from tests.analysis.test_check import check, noise, run, verdict

DIMS = ("model", "task", "seed", "scene", "phase", "metric")
KINDS = ("score", "error", "log", "right or wrong", "pass rate", "rating")


class Design(NamedTuple):
    kind: str
    n_units: int
    unit_size: int
    n_tasks: int
    n_seeds: int
    n_phases: int
    n_metrics: int
    seed: int

    @property
    def direction(self):
        return -1.0 if self.kind in ("error", "log") else 1.0

    @property
    def worst_values(self):
        bounded = {"right or wrong": [0.0], "pass rate": [0.0], "rating": [1.0]}
        return bounded.get(self.kind, [-self.direction * size for size in (30, 1e4, 1e30)])

    def cube(self, rng, loss=0.0):
        """A run that is worse by `loss` standard deviations in the first metric."""
        n_scenes = self.n_units * self.unit_size
        shape = (1, self.n_tasks, self.n_seeds, n_scenes, self.n_phases, self.n_metrics)
        z = 0.3 * rng.normal(size=shape) + 1.5
        z[..., 0] -= 0.3 * loss
        values = {
            "score": z - 3,
            "error": 5 - z,
            "log": np.exp(-z),
            "right or wrong": 1.0 * (z > 1),
            "pass rate": np.round(4 * (z - 0.3).clip(0, 1)) / 4,
            "rating": np.round(2 + 2 * z).clip(1, 5),
        }[self.kind]
        coords = {
            "model": ["m"],
            "task": [f"t{number}" for number in range(self.n_tasks)],
            "metric": [f"m{number}" for number in range(self.n_metrics)],
            "direction": ("metric", np.full(self.n_metrics, self.direction)),
            "log": ("metric", np.full(self.n_metrics, self.kind == "log")),
            "scene_cluster": ("scene", (np.arange(n_scenes) // self.unit_size).astype(str)),
        }
        return xr.DataArray(values, coords, DIMS)


designs = st.builds(
    Design,
    st.sampled_from(KINDS),
    st.sampled_from([5, 6, 8, 12, 20, 60]),
    st.sampled_from([1, 1, 10]),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([1, 1, 3]),
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(0, 99),
)
many = settings(max_examples=120)


@many
@given(designs, st.sampled_from([0.0, 0.05]), st.data())
def test_a_worse_cell_never_turns_a_clear_failure_into_a_pass(design, margin, data):
    rng = np.random.default_rng(design.seed)
    old, new = design.cube(rng), design.cube(rng, loss=20)
    assume(check(new, old, margin=margin)["p_adjusted"].min() < 0.005)
    for _ in range(2):
        cell = tuple(data.draw(st.integers(0, size - 1)) for size in new.shape)
        new[cell] = data.draw(st.sampled_from(design.worst_values))
        assert verdict(new, old, margin=margin) == "worse"


@many
@given(designs, st.data())
def test_losing_a_cell_never_passes(design, data):
    rng = np.random.default_rng(design.seed)
    old, new = design.cube(rng), design.cube(rng)
    new[tuple(data.draw(st.integers(0, size - 1)) for size in new.shape)] = np.nan
    assert verdict(new, old) == "incomplete"


@many
@given(designs, st.booleans())
def test_what_is_no_worse_at_one_margin_is_so_at_every_larger_one(design, identical):
    rng = np.random.default_rng(design.seed)
    old = design.cube(rng)
    new = old if identical else design.cube(rng, loss=0.3)
    found = [verdict(new, old, margin=margin) for margin in (0, 0.01, 0.1, 0.5, 0.9, 5)]
    assert found == sorted(found, key=["worse", "inconclusive", "no worse"].index)


@many
@given(designs, st.sampled_from(["float32", "decimals"]), st.booleans())
def test_rounding_is_no_loss(design, kind, swapped):
    exact = design.cube(np.random.default_rng(design.seed))
    exact = np.ceil(3 * exact) / 3 + 1 / 7  # repeated values, whose rounding all goes one way
    rounded = exact.astype(np.float32) if kind == "float32" else exact.round(4)
    assume(kind == "float32" or design.n_seeds == 1)
    found = check(*((exact, rounded) if swapped else (rounded, exact)))
    assert found["passed"] and abs(found["loss"]).max() < 1e-12


def test_no_limit_of_a_loss_passes_the_range_of_the_score():
    right = run(np.ones(40), clusters=np.arange(40) // 10)
    assert check(0 * right, right)["loss_high"].item() == 1
    assert check(right, 0 * right)["loss_low"].item() == -1


def test_a_loss_just_above_rounding_is_found():
    old = run(1 + noise(50) ** 2)
    assert verdict(old * (1 - 1e-6), old) == "worse"
    assert verdict(old.round(3) - 0.0004, old.round(3)) == "no worse"
    assert verdict(old.round(3) - 0.001, old.round(3)) == "worse"


@pytest.mark.parametrize("sizes", [[25] * 4, [40, 50, 60, 100], [10, 20, 30, 200]])
@pytest.mark.parametrize("share_right", [0.0, 0.1])
def test_a_fall_from_all_right_in_four_clusters_fails(sizes, share_right):
    clusters = np.repeat(range(4), sizes)
    new = np.arange(len(clusters)) % 10 < 10 * share_right
    assert verdict(run(new), run(np.ones(len(clusters)), clusters=clusters)) == "worse"


@pytest.mark.parametrize("lost", [[1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 0], [0.25, 0.25, 0.75]])
def test_a_few_coarse_scores_can_agree_by_chance(lost):
    assert verdict(run(1 - np.array(lost)), run(np.ones(len(lost)))) == "inconclusive"


def test_one_diverged_scene_does_not_hide_a_doubled_error_beside_a_second_metric():
    old = run(noise(1000, 1, 2) ** 2, -1.0)
    new = old + [0, 1] * noise(1000, 1, 1) / 10
    new[..., 0] *= 2
    new[0, 7, 0, 0] = 1e4
    found = check(new, old).sel(statistic="mean[m0]").squeeze()
    assert found["outcome"] == "worse" and 0 < found["loss_low"] < old[..., 0].mean()


def test_no_real_model_passes_with_a_doubled_error_and_a_diverged_scene(real_cube):
    old = real_cube("gift_eval")
    new = old.where(old["metric"] != "mase", 2 * old)
    new.loc[:, :, old["scene"][0], "short", "mase"] = 1e4
    assert (check(new, old)["verdict"] == "worse").all()


def test_a_diverged_training_does_not_hide_the_other_seeds_loss():
    design, rng = Design("error", 30, 1, 1, 3, 1, 1, 0), np.random.default_rng(0)
    old, new = design.cube(rng), design.cube(rng, loss=10)
    new[:, :, 0] *= 1e20
    assert verdict(new, old) == "worse"


@pytest.mark.parametrize("log", [False, True])
def test_cells_that_the_divisor_lacks_are_checked_too(log):
    values = np.stack([1 + noise(40, 1, 1) ** 2, np.full((40, 1, 1), 4.0)])
    values[1, 20:] = np.nan
    old = xr.concat([run(each, -1.0, log=("metric", [log])) for each in values], "model")
    old = old.assign_coords(model=["model0", "naive"], relative_to="naive")
    new = old[:1].copy()
    new[0, 20:] *= 100
    found = check(new, old).squeeze()
    assert found["verdict"] == "worse" and found["n_cells"] == 40


@pytest.mark.parametrize(
    "values",
    [[0.73], [0.73, 0.41, 0.66], [1.0] * 10, [1.0] * 9 + [0.5], [1.0] * 9 + [0.37], [3, 4, 5] * 3],
)
@pytest.mark.parametrize("margin", [0, 0.05])
def test_a_few_identical_items_do_not_earn_no_worse(values, margin):
    assert verdict(run(values), run(values), margin=margin) == "inconclusive"


def test_seventy_three_identical_answers_earn_a_margin_of_five_points():
    verdicts = [verdict(run(np.ones(n)), run(np.ones(n)), margin=0.05) for n in (72, 73)]
    assert verdicts == ["inconclusive", "no worse"]


def test_one_fractional_cell_hardly_moves_the_upper_limit():
    old, new = np.ones((2, 40))
    new[0] = 0
    whole = check(run(new), run(old))["loss_high"].item()
    old[1] = new[1] = 0.5
    new[2] = 0.999
    assert check(run(new), run(old))["loss_high"].item() == pytest.approx(whole, rel=0.05)


# Nothing vanishes


@pytest.fixture
def board():
    return cubes.cube(20, 2, 1, models=3)


@pytest.mark.parametrize("models", [[0], [0, 1]])
def test_a_model_without_any_value_is_incomplete(board, models):
    new = rx.Tasks.of(board).to_cube()[models].copy()
    new[0] = np.nan
    found = check(new, board)
    assert found["verdict"][0].item() == "incomplete" and not found["passed"]


def test_a_new_model_without_any_value_is_incomplete_too(board):
    new = rx.Tasks.of(board).to_cube()[:2].assign_coords(model=["model0", "other"])
    new = new.where(new["model"] == "model0")
    assert check(new, board)["verdict"].values.ravel().tolist() == ["no worse", "incomplete"]


def test_old_models_without_a_new_run_are_named_and_can_be_required(board):
    found = check(board[:1], board)
    assert found["not_run"].item().splitlines() == ["model1", "model2"] and found["passed"]
    assert "model2" in found["message"].item()
    strict = check(board[:1], board, require="all")
    assert not strict["passed"] and strict["overall"] == "incomplete"
    assert check(board, board, require=["all", "no-worse"])["passed"]


def test_a_new_model_with_no_counterpart_fails_where_no_worse_is_required(board):
    new = board[:2].assign_coords(model=["model0", "other"])
    assert check(new, board)["passed"]
    strict = check(new, board, require="no-worse")
    assert not strict["passed"] and strict["fails"].values.ravel().tolist() == [False, True]


def test_a_model_in_another_letter_case_is_refused(board):
    with pytest.raises(rx.RpxError, match=r"'Model1'.*'model1'"):
        check(board[:2].assign_coords(model=["model0", "Model1"]), board)


# Across tasks


def swe_bench(**options):
    """500 items in 12 uneven tasks, which fall from 70.6% right to 65.0%."""
    sizes, rng = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1], np.random.default_rng(3)
    old = np.arange(500) < 353
    new = (np.arange(500) >= 58) & (np.arange(500) < 383)
    order, tasks = rng.permutation(500), np.repeat([f"r{at}" for at in range(12)], sizes)
    tables = (
        pd.DataFrame({"task": tasks, "scene": range(500), "ok": x[order]}) for x in (new, old)
    )
    return [rx.from_records(table, maximize=["ok"], **options) for table in tables]


@pytest.mark.parametrize("options", [{}, {"overall": True}, {"groups": {"two": ["r1", "r2"]}}])
def test_a_fall_that_is_spread_over_tasks_fails(options):
    found = check(*swe_bench(**options)).squeeze()
    assert not (found["verdict"][~found["is_group"]] == "worse").any()
    assert found["overall"] == "worse"
    across = found.isel(task=12)
    np.testing.assert_allclose([across["old"], across["new"]], [0.706, 0.650])
    assert across["n_cells"] == 500


def test_the_users_groups_replace_the_default_one_where_they_do_its_work():
    found = check(*swe_bench(groups={"all": ["*"]}, weighting="cell"))
    assert found["task"][found["is_group"]].values.tolist() == ["all"]


def test_tasks_with_metrics_of_their_own_are_not_tested_together():
    tasks = {"a": run(noise(9)), "b": run(noise(9)).assign_coords(metric=["other"])}
    assert check(rx.Tasks.of(tasks), rx.Tasks.of(tasks))["task"].values.tolist() == ["a", "b"]
