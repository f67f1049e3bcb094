"""Reports of models that were trained several times."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.reading import Page, captions, finding, numbers, sections, words

QUIZ = {"maximize": ["right"], "baseline": "p0"}
LAYOUTS = [None, "scores", "comparison", "means", "tasks"]


@pytest.fixture(scope="module")
def records(quiz):
    return pd.concat(quiz(3, 2, 40, seed).assign(seed=seed) for seed in range(4))


@pytest.fixture(scope="module")
def seeded(records, analyzed):
    return analyzed(records, QUIZ)


@pytest.fixture(scope="module")
def without_scenes(records):
    return records.groupby(["model", "seed"], as_index=False)["right"].mean()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_mean_has_its_sd_over_seeds(records, seeded, tables_of, printed, written, layout):
    expected = (
        records.groupby(["model", "seed"])["right"].mean().groupby("model").agg(["mean", "std"])
    )
    for model, text in tables_of(seeded, layout)[0].iloc[:, 0].items():
        assert numbers(text)[:2] == pytest.approx(expected.loc[model].tolist(), abs=5.01e-4)
        assert text.partition(" [")[0] in printed(seeded, layout).out and " ± " in text
    caption = captions(source := written(seeded, ".tex", layout))[0]
    assert r"${\pm}$" in source and "4 seeds" in caption
    assert "training" in caption and "checkpoint" not in source


def test_each_phase_has_its_sd_also_in_percent(records, seeded, tables_of):
    by_seed = records.groupby(["model", "phase", "seed"])["right"].mean()
    table = tables_of(seeded, "means", percent=True)[0]
    for (model, phase), sd in by_seed.groupby(["model", "phase"]).std().items():
        assert numbers(table.loc[model, phase])[1] == pytest.approx(100 * sd, abs=0.051)


def verdicts(results, printed, written):
    """The first sentence of the verdict, in the terminal and on the page."""
    in_terminal = words(printed(results, "comparison").out.split("\n", 1)[1].split("\n\n")[0])
    on_page = finding(sections(written(results["comparison"], ".html"))["order"])
    return [text.split(". ")[0] for text in (in_terminal, on_page)]


@pytest.mark.parametrize("reference", [None, "m1"])
def test_a_verdict_says_which_models_were_trained_once(
    records, analyzed, printed, written, reference
):
    def of(rows):
        return verdicts(analyzed(rows, QUIZ, reference=reference), printed, written)

    assert not any("checkpoint" in verdict for verdict in of(records))
    assert all("these checkpoints" in verdict for verdict in of(records.query("seed == 0")))
    for verdict in of(records.query("model != 'm2' or seed == 0")):
        assert re.search(r"\(for m2 .*checkpoint", verdict)


def test_the_phase_test_is_said_to_be_of_the_trained_models(seeded, written):
    assert "these trained models" in captions(written(seeded, ".tex", "scores"))[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", ["seed >= 0", "model != 'm2' or seed == 0", "seed == 0"])
def test_a_table_without_scenes_speaks_of_none(
    without_scenes, analyzed, printed, written, layout, rows
):
    results = analyzed(without_scenes.query(rows), {"maximize": ["right"]})
    text = "".join([*printed(results, layout), written(results, ".md", layout)])
    assert "m2" in text and not re.search("scene|cell|phase|Φ", text)


def test_csv_and_json_carry_the_seeds_and_standard_errors(seeded, written):
    means = seeded["means"].to_dataset().squeeze(["task", "metric"])
    by_run, by_phase = (
        rx.table(seeded, layout=name).set_index("model") for name in (None, "means")
    )
    wide = rx.table(seeded, layout="tasks").set_index("model").filter(like="seed_sd")
    for run in json.loads(written(seeded, ".json"))["results"]:
        model, of_metric = run["model"], run["means"]["right"]
        expected, row = means.sel(model=model), by_run.loc[model]
        assert run["n_seeds"] == row["n_seeds"] == 4
        assert of_metric["seed_sd"] == row["seed_sd[right]"] == wide.loc[model].item()
        assert of_metric["seed_sd"] == expected["seed_sd"]
        assert of_metric["overall_mean_se"] == row["mean[right]_se"] == expected["overall_mean_se"]
        for name in ("phase_mean_se", "phase_seed_sd"):
            assert [phase[name] for phase in of_metric["phases"].values()] == list(expected[name])
            np.testing.assert_array_equal(by_phase.loc[model, name], expected[name])


def test_the_page_of_a_table_without_scenes_speaks_of_none(without_scenes, analyzed, written):
    page = written(analyzed(without_scenes, {"maximize": ["right"]}), ".html")
    shown = re.sub(
        "<style>.*</style>|<[^>]*>",
        " ",
        page.split('<section id="provenance">')[0],
        flags=re.DOTALL,
    )
    assert "m2" in shown and "scene" not in shown


def test_the_page_pads_no_seeds(quiz, written, monkeypatch):
    records = pd.concat(quiz(3, 1, 10, seed).assign(seed=seed) for seed in range(5))
    tasks = rx.Tasks.of(
        rx.from_records(records.query("model == 'm0' or seed == 0"), maximize=["right"])
    )
    # Then the cube stays stacked, as one with many seeds of one model does.
    monkeypatch.setattr(rx.Tasks, "_is_dense", False)
    results = rx.analyze(tasks, groups=["cube", "means"])
    monkeypatch.setattr("rpx_xr.cube.tasks.pad_seeds", None)
    by_scene = records.query("model == 'm0'").groupby("scene")["right"].mean()
    _, of_runs = Page(sections(written(results, ".html"))["scenes"]).tables
    assert numbers(of_runs.loc["m0"].iloc[0]) == pytest.approx([by_scene.min()])
