"""Our JSON beside the one that the calculator's own command writes for the same file."""

import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

METRICS = ["rmse", "absrel", "delta1"]
WORDING = {"notes", "description"}
CORRECTED_P = {"p_phase", "p_diff", "p_interaction"}


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@pytest.fixture
def parsed(written):
    return lambda results: json.loads(written(results, ".json"), parse_constant=_refuse)


@pytest.fixture
def both(parsed, tmp_path, monkeypatch):
    def run(records, metrics=METRICS, suffix=".csv"):
        source, output = tmp_path / f"records{suffix}", tmp_path / "theirs.json"
        if suffix == ".csv":
            records.to_csv(source, index=False)
        else:
            records.to_json(source, orient="records", lines=suffix == ".jsonl")
        arguments = ["--input", str(source), "--metrics", *metrics, "--output", str(output)]
        monkeypatch.setattr(sys, "argv", ["summarize_metrics", *arguments])
        runpy.run_module("rpx_benchmark.examples.summarize_metrics", run_name="__main__")
        results = rx.analyze(rx.read(source, metrics=metrics), n_resamples=50, rng=0)
        return parsed(results), json.loads(output.read_text())

    return run


def differences(ours, theirs, path=()):
    """The paths at which the calculator's value is not ours, wording and corrected p apart."""
    if type(ours) is not type(theirs):
        return {path}
    if isinstance(theirs, dict):
        corrected = CORRECTED_P | ({"p_value"} if "phi_wilks" in theirs else set())
        found = {(*path, key) for key in theirs if key not in ours}
        for key in theirs.keys() & ours.keys() - WORDING - corrected:
            found |= differences(ours[key], theirs[key], (*path, key))
        return found
    if isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = enumerate(zip(ours, theirs, strict=True))
        return set().union(*(differences(*pair, (*path, place)) for place, pair in pairs))
    same = pytest.approx(theirs, rel=1e-10, abs=1e-13) if isinstance(theirs, float) else theirs
    return set() if ours == same else {path}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json"])
def test_several_models_and_tasks_with_tiers_frames_and_dropped_scenes(both, suffix):
    first = rx.simulate(n_models=3, n_scenes=45, n_frames=2, tiers=True, rng=0)
    second = rx.simulate(n_models=2, n_scenes=36, tiers=True, errors="t", rng=1).assign(task="T4")
    records = pd.concat([first, second.drop(index=[4, 50])]).sample(frac=1, random_state=0)
    ours, theirs = both(records.assign(rmse=records["rmse"] * 3), suffix=suffix)
    assert differences(ours, theirs) == set()
    assert len(theirs["results"]) == 5
    assert any(run["jedi"]["n_out_of_bounds"] for run in theirs["results"])
    assert any(run["n_dropped"] for run in theirs["results"])
    for our, their in zip(ours["results"], theirs["results"], strict=True):
        assert len(their["phi_mixed"]["phi_per_tier"]) == 3
        assert list(our["phi_per_transition"]) == list(their["phi_per_transition"])
        assert list(our["jedi"]["per_phase"]) == list(their["jedi"]["per_phase"])
        assert list(our)[: len(their)] == list(their)


def test_records_without_model_task_or_tiers(both):
    records = rx.simulate(n_models=1, n_scenes=20, rng=0).drop(columns=["model", "task"])
    records["phase"] = pd.factorize(records["phase"])[0]
    ours, theirs = both(records.rename(columns={"scene": "scene_id"}))
    assert differences(ours, theirs) == set()
    assert theirs["results"][0]["phi_mixed"] is None
    ours["results"][0]["phi"]["pillai_V"] *= 1 + 1e-8
    assert differences(ours, theirs) == {("results", 0, "phi", "pillai_V")}


@pytest.mark.parametrize("n_scenes", [1, 3])
def test_too_few_scenes(both, n_scenes):
    records = rx.simulate(n_models=2, n_scenes=20, rng=0)
    kept = (records["model"] == "model-01") | (records["scene"] <= f"scene-{n_scenes:03}")
    ours, theirs = both(records[kept])
    assert differences(ours, theirs) == set()
    short = ours["results"][1]
    assert short["phi"] is None and short["status"] == "too_few_scenes"
    assert short["note_codes"][0]["arguments"] == {"needed": 4, "n": n_scenes}


def test_collinear_metrics_have_no_transitions_either(both):
    records = rx.simulate(n_models=1, n_scenes=20, rng=0)
    ours, theirs = both(records.assign(rmse=records["absrel"] + 0.001 * records["rmse"]))
    pairs = ("clu->int", "int->cln", "clu->cln")
    assert differences(ours, theirs) == {("results", 0, "phi_per_transition", at) for at in pairs}
    assert theirs["results"][0]["phi"] is None


def test_a_singular_mixed_design_is_null(both):
    ours, theirs = both(rx.simulate(n_models=1, n_scenes=8, tiers=True, rng=0))
    mixed = ours["results"][0]["phi_mixed"]
    assert mixed["phi_phase"] is mixed["p_interaction"] is None
    assert mixed["phi_diff"] == pytest.approx(theirs["results"][0]["phi_mixed"]["phi_diff"])
    assert mixed["phi_per_tier"] == {} and len(mixed["notes"]) == 2
    assert {path[2] for path in differences(ours, theirs)} == {"phi_mixed"}


def test_the_corrected_p_values_and_our_additions_are_the_results_own(analyzed, parsed):
    records = rx.simulate(n_models=2, n_scenes=45, tiers=True, rng=0).drop(index=0)
    results = analyzed(records, reference="model-02")
    run, selected = parsed(results)["results"][0], results.sel(model="model-01", task="T1")
    summary, mixed = selected["summary"], run["phi_mixed"]
    assert run["phi"]["p_value"] == summary["p_value"]
    assert mixed["phi_per_tier"]["hard"]["p_value"] == summary["tier_p"].sel(tier="hard")
    for key, term in {"p_phase": "phase", "p_diff": "tier", "p_interaction": "interaction"}.items():
        assert mixed[key] == summary["mixed_p"].sel(term=term)
    assert run["phi_paired"] == summary["phi_paired"]
    assert run["intervals"]["phi"]["ci_low"] == selected["bootstrap"]["ci_low"].sel(statistic="phi")
    assert run["comparison"]["difference_high"] == selected["comparison"]["ci_high"].item()
    assert run["dropped_scenes"] == ["scene-001"]


def test_tasks_with_their_own_phases_and_windows(analyzed, parsed):
    records = rx.simulate(n_models=2, n_scenes=20, n_metrics=2, rng=0)
    two = records[records["phase"] != "interaction"].assign(task="two")
    lacking = (records["model"] == "model-02") & (records["phase"] == "clean")
    rules = {"phases": ["clutter", "clean"], "metrics": {"rmse": {"best": 0, "worst": 9}}}
    protocol = rx.Protocol(metrics=["absrel", "rmse"], tasks={"two": rules})
    found = parsed(analyzed(pd.concat([records[~lacking], two]), {"protocol": protocol}))
    assert found["protocol"] == "complete_case"
    assert found["phase_order"] == ["clutter", "interaction", "clean"]
    assert found["metric_specs"]["rmse"] is None and found["metric_specs"]["absrel"]["worst"] == 0.5
    assert found["tasks"]["two"]["metric_specs"]["rmse"]["worst"] == 9
    _, failed, short, _ = found["results"]
    assert (failed["n_eff"], failed["n_dropped"], failed["jedi"]) == (0, 20, None)
    assert list(short["phi_per_transition"]) == ["clu->cln"]
    assert (short["jedi"]["n_cells"], short["phi"]["s"], short["metrics_used"]) == (40, 1, ["rmse"])


def test_another_benchmark(real_cube, parsed):
    summary = rx.summarize(real_cube("sbibm"))
    found = parsed(summary)
    assert found["phase_order"] == ["10³", "10⁴", "10⁵"]
    assert list(found["results"][0]["phi_per_transition"]) == ["10³->10⁴", "10⁴->10⁵", "10³->10⁵"]
    phis = {run["model"]: run["phi"]["phi_conservative"] for run in found["results"]}
    np.testing.assert_array_equal(
        [phis[name] for name in summary["model"].values], summary.phi.T[0]
    )


def test_a_part_of_the_summary_is_refused(sweep, parsed):
    for part in (rx.phi(sweep["cube"]["value"]), sweep.sel(phase="clean")):
        with pytest.raises(rx.RpxError, match="the whole of summarize's result"):
            parsed(part)


def test_means_and_both_rankings(real_cube, parsed):
    results = rx.analyze(real_cube("gift_eval"), baseline="short", n_resamples=50, rng=0)
    for run in parsed(results)["results"]:
        selected = results.sel(model=run["model"])
        means = selected["means"].sel(metric="crps", phase="long")
        assert run["means"]["crps"]["overall_mean_low"] == means["overall_mean_low"].item()
        assert run["means"]["crps"]["phases"]["long"]["change"] == means["change"].item()
        for key in ("comparison", "comparison_all_cells"):
            assert run[key]["own_rank_high"] == selected[key]["own_rank_high"].item()
            assert run[key]["statistic"] == selected[key]["ranked_by"].item()


def test_a_phase_that_few_models_have_enters_no_score(quiz, analyzed, parsed):
    records = quiz(n_phases=4).query("phase != 'p3' or model == 'm0'")
    run = parsed(analyzed(records, {"bounds": {"right": (1, 0)}}))["results"][0]
    assert list(run["jedi"]["per_phase"]) == ["p0", "p1", "p2"] and run["jedi"]["n_cells"] == 240
    assert run["means"]["right"]["phases"]["p3"]["n_cells"] == 80


def test_thousands_of_transitions_are_cut_to_the_neighbours_unless_chosen(quiz, parsed):
    cube = rx.from_records(quiz(n_models=1, n_phases=76), maximize=["right"])
    for pairs, expected in ((None, [f"p{n}->p{n + 1}" for n in range(75)]), (["p0->p9"],) * 2):
        (run,) = parsed(rx.summarize(cube, pairs=pairs))["results"]
        assert list(run["phi_per_transition"]) == expected
        said = {note["code"]: note["arguments"] for note in run["note_codes"]}
        assert said.get("transitions_left_out") == (None if pairs else {"written": 75, "n": 2850})


def test_a_task_of_few_phases_keeps_its_transitions_beside_one_of_many(quiz, parsed):
    few = quiz(n_models=1).replace({"phase": {"p0": "a", "p1": "b", "p2": "c"}})
    both = pd.concat([quiz(n_models=1, n_phases=76).assign(task="many"), few.assign(task="few")])
    _, run = parsed(rx.summarize(rx.from_records(both, maximize=["right"])))["results"]
    assert list(run["phi_per_transition"]) == ["a->b", "b->c", "a->c"]
