"""Cubes with seeds, against the public analyses of the same cube and against plain numpy."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import rpx_xr as rx
from rpx_xr.cli import main
from rpx_xr.cube.with_protocol import with_protocol
from rpx_xr.sensitivity import (
    conditional_expectation,
    expectation,
    from_cube,
    local,
    of_scores,
    sobol,
)
from tests.sensitivity.cubes import estimates, moved

QUICK = {"n_samples": 16, "n_resamples": 50, "rng": 0}
READING = {"bounds": {"a": (0.5, 4), "b": (0.5, 5)}, "log": ["b"]}
STATISTICS = [
    *("j_min", "jedi", "jedi_phase[x]", "phi", "phi_paired", "transition_phi[z->clean]"),
    *("mean[a]", "mean[b]", "mean[jedi]", "worst[b]", "worst[jedi]", "change[b]", "change[jedi,x]"),
]


def seeded_records(missing=0.15):
    """Synthetic. Models have 3, 1, 3 and 2 seeds, which lack some cells and pass the windows."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        [
            (model, seed, f"s{scene}", phase)
            for model, n_seeds in {"k": 3, "l": 1, "m": 3, "n": 2}.items()
            for seed in range(n_seeds)
            for scene in range(14)
            for phase in ("clean", "x", "z")
        ],
        columns=["model", "seed", "scene", "phase"],
    )
    rows[["a", "b"]] = rng.uniform(0.4, 4.2, (len(rows), 2))
    return rows[rng.random(len(rows)) >= missing]


@pytest.fixture(scope="module", params=[{}, {"relative_to": "n"}], ids=["plain", "relative"])
def cube(request):
    cube = rx.from_records(seeded_records(), **READING, **request.param)
    assert cube.sizes["seed"] == 3
    return cube


def changed(cube, parameter, step):
    """With model `k` alone moved, so that the model that it may be relative to stays."""
    other = moved(cube, parameter, step)
    return other.where(cube.model == "k", cube.values) if "scale" in parameter else other


def test_scores_gains_and_gradients_are_those_of_bootstrap(cube):
    results = [of_scores(cube, statistic=name, **QUICK) for name in STATISTICS]
    before = estimates(cube, STATISTICS)
    assert np.isfinite(before[:, :3]).all()
    np.testing.assert_allclose([result.score for result in results], before, rtol=1e-12)
    np.testing.assert_allclose(results[0].phi, rx.summarize(cube).phi, rtol=1e-12)

    results = [result.sel(model="k") for result in results]
    for phase, metric in [("clean", "a"), ("x", "b")]:
        after = estimates(changed(cube, f"scale[{phase},{metric}]", -0.01), STATISTICS)
        gains = [result.gain.sel(phase=phase, metric=metric) for result in results]
        np.testing.assert_allclose(gains, (after - before)[:, 0], atol=1e-12)
    for parameter in ("best[a]", "worst[b]", "weight[a]", "scale[clean,a]", "scale[x,b]"):
        up, down = (estimates(changed(cube, parameter, h), STATISTICS) for h in (1e-7, -1e-7))
        slopes = [result.gradient.sel(parameter=parameter) for result in results]
        np.testing.assert_allclose(slopes, (up - down)[:, 0] / 2e-7, atol=1e-7, err_msg=parameter)


@pytest.mark.parametrize("statistic", ["j_min", "phi", "mean[b]", "worst[a]", "change[a]"])
def test_ranks_are_those_of_compare(cube, statistic):
    options = {"statistic": statistic, "min_coverage": 0.5}
    result = of_scores(cube, **options, **QUICK)
    board = rx.compare(cube, **options, n_resamples=50, rng=0)
    assert result.rank_estimate.count() > 1
    np.testing.assert_array_equal(result.rank_estimate, board.rank_estimate)
    ranked = board.rank_estimate.notnull()
    np.testing.assert_allclose(result.compared_score, board.estimate.where(ranked), rtol=1e-12)


def test_jedi_is_taken_before_the_mean_over_seeds():
    rows, worsts = seeded_records(), [3.0, 4.5]
    cube = rx.from_records(rows, **READING)
    model = from_cube(cube, statistic="mean[jedi]", inputs={"worst[a]": stats.uniform(3, 2)})
    found = conditional_expectation(model, {"worst[a]": worsts}).squeeze("task")
    for scenario, worst in enumerate(worsts):
        a, b = ((worst - rows.a) / (worst - 0.5)).clip(0, 1), ((5 - rows.b) / 4.5).clip(0, 1)
        cells = np.sqrt(a * b).groupby([rows.model, rows.scene, rows.phase]).mean()
        np.testing.assert_allclose(found[scenario], cells.groupby("model").mean(), rtol=1e-12)


@pytest.mark.parametrize("statistic", ["j_min", "phi", "change[b]"])
def test_scenarios_of_scales_equal_scoring_the_scaled_cube(statistic):
    cube = rx.from_records(seeded_records(), **READING)
    model = from_cube(cube, statistic=statistic, inputs={"scale[x,b]": stats.uniform(0.5, 1)})
    found = conditional_expectation(model, {"scale[x,b]": [0.7, 1.2]})
    expected = [estimates(moved(cube, "scale[x,b]", h), [statistic])[0] for h in (-0.3, 0.2)]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_default_indices_equal_those_of_scoring_every_protocol_whole():
    cube = rx.from_records(seeded_records(), **READING)
    ranges = {"best[a]": (0, 1.2), "worst[a]": (3.3, 4.7), "best[b]": (0, 1.4)}
    ranges["worst[b]"] = (4.1, 5.9)
    inputs = {name: stats.uniform(low, high - low) for name, (low, high) in ranges.items()}
    inputs["weight[a]", "weight[b]"] = stats.uniform([0.8, 0.8], 0.4)
    found, expected = (sobol(from_cube(cube, inputs=given), **QUICK) for given in (None, inputs))
    np.testing.assert_allclose(found.total_order, expected.total_order, atol=1e-10)
    np.testing.assert_allclose(found.expectation, expected.expectation, rtol=1e-12)


def test_every_form_of_the_board_gives_the_same_answers():
    rows, options = seeded_records(), {"windows": {"a": (0, 5)}, "min_coverage": 0.5, **QUICK}
    tasks = {
        "one": rx.from_records(rows.assign(task="one"), **READING),
        "two": rx.from_records(
            rows[rows.seed < 2].query("model != 'k'").assign(task="two"), **READING
        ),
    }
    dense = rx.Tasks.of(tasks).to_cube()
    expected = of_scores(dense, **options)
    rescored = rx.summarize(with_protocol(dense, bounds={"a": (0, 5)}))
    np.testing.assert_allclose(expected.window_score, rescored.j_min, rtol=1e-12)
    for form in (tasks, rx.Tasks.of(dense), dense.chunk(model=1)):
        found = of_scores(form, **options).reset_coords(drop=True)
        xr.testing.assert_allclose(found, expected.reset_coords(drop=True))
        np.testing.assert_allclose(expectation(from_cube(form)), expected.score)
    one_model = local(from_cube(dense.sel(model="m")))
    np.testing.assert_allclose(one_model.gradient, expected.gradient.sel(model="m"))


def test_seeds_without_scenes():
    rows = seeded_records(missing=0).query("scene == 's0' and phase == 'x'")
    cube = rx.from_records(rows.drop(columns=["scene", "phase"]), **READING)
    result = of_scores(cube, statistic="mean[a]", **QUICK)
    np.testing.assert_allclose(result.score.squeeze(), rows.groupby("model").a.mean())
    np.testing.assert_allclose(of_scores(cube, **QUICK).score, rx.summarize(cube).j_min)


def test_the_command_takes_seeds_and_gives_no_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = seeded_records()
    pd.concat([rows.assign(task=task) for task in "tu"]).to_csv("records.csv", index=False)
    line = "sensitivity records.csv --bounds a=0.5:4 b=0.5:5 --overall --n-samples 16 -o found.json"
    assert main(line.split()) == 0
    found = pd.DataFrame(json.loads((tmp_path / "found.json").read_text())["results"])
    expected = rx.summarize(rx.read("records.csv", bounds=READING["bounds"])).j_min.to_series()
    np.testing.assert_allclose(found.set_index(["model", "task"]).score, expected, rtol=1e-12)
