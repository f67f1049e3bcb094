"""Figures of boards with seeds, with groups of tasks, and with models on different cells."""

import re

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.report.coverage import coverage
from rpx_xr.report.figures import write_figures
from rpx_xr.report.results import Results
from tests.report.figures.drawn import (
    OF_RUNS,
    assert_true_to_the_tests,
    draw,
    footnote,
    marks,
    mesh,
    rows,
    series,
    texts,
)


def scores(**labels):
    """Synthetic scores for every combination of labels, which fall from model to model."""
    records = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, len(records))
    return records.assign(acc=0.8 - 0.03 * pd.factorize(records["model"])[0] + noise)


def analyzed(records, **options):
    cube = rx.from_records(records, maximize=["acc"], **options)
    return rx.analyze(cube, rng=0, n_resamples=100)


@pytest.fixture(scope="module")
def trained():
    """Model c has one seed, and the others three."""
    records = scores(model=[*"abc"], seed=[1, 2, 3], scene=range(12), phase=["clean", "fog"])
    return records[(records["model"] != "c") | (records["seed"] == 1)]


@pytest.fixture(scope="module")
def seeded(trained):
    return analyzed(trained, bounds={"acc": (1, 0)})


@pytest.mark.parametrize("name", OF_RUNS)
def test_a_model_with_seeds_is_one_run_whose_intervals_cover_its_training(seeded, name):
    ax = draw(name, seeded)
    names = [text.get_text() for text in ax.texts] if name == "robustness" else rows(ax)
    assert sorted(label[0] for label in names) == [*"abc"]
    if name not in ("jedi_by_phase", "transitions"):  # which have no intervals
        assert coverage([Results(seeded).runs]) in footnote(ax)
        assert "training" in footnote(ax)


def test_a_scene_map_averages_the_seeds_of_any_form_of_cube(trained, seeded):
    expected = trained[trained["model"] == "b"].pivot_table("acc", "scene", "phase")
    cube = rx.from_records(trained, maximize=["acc"])
    for source in (seeded, cube, rx.Tasks.of(cube), cube.sel(model="b")):
        ax = draw("scene_map", source, model="b", metric="acc")
        np.testing.assert_allclose(mesh(ax), expected)
        assert "3 seeds" in footnote(ax)
    assert "seed" not in footnote(draw("scene_map", cube, model="c"))


def test_seeds_without_scenes_have_every_figure_but_the_scene_map(tmp_path):
    results = analyzed(scores(model=[*"abc"], seed=range(4)))
    names = {path.stem for path in write_figures(results, tmp_path)}
    assert names == {"leaderboard", "means", "mean-ranks", "differences"}
    assert "seeds" in footnote(ax := draw("means", results)) and "scenes" not in footnote(ax)


@pytest.fixture(scope="module")
def suite():
    """Model d lacks the task z."""
    records = scores(model=[*"abcd"], task=[*"xyz"], scene=range(10), phase=["clean", "fog"])
    return records[(records["model"] != "d") | (records["task"] != "z")]


@pytest.fixture(scope="module")
def grouped(suite):
    return analyzed(suite, overall=True, bounds={"acc": (1, 0)})


def test_a_groups_means_are_the_averages_over_its_tasks(suite, grouped):
    ax = draw("means", grouped, task="overall")
    expected = suite.groupby(["model", "phase", "task"]).acc.mean().unstack().mean(axis=1)
    assert {model for model, *_ in series(ax)} == {*"abc"}
    for model, phase, x, *_ in series(ax):
        assert x == pytest.approx(expected[model, phase])
    assert re.search(r"\bd \(.*\bz\)", footnote(ax))


def test_a_groups_bars_are_its_own_tests(grouped):
    ax = draw("mean_ranks", grouped, task="overall")
    assert_true_to_the_tests(ax, grouped["comparison"].to_dataset().sel(task="overall"), rows(ax))


@pytest.mark.parametrize("name", [*OF_RUNS, "scene_map"])
def test_a_group_is_one_more_task_where_it_has_the_numbers(grouped, name):
    if name in ("robustness", "transitions", "jedi_by_phase", "scene_map"):
        with pytest.raises(rx.RpxError, match=r"'overall'.*'x', 'y'"):
            draw(name, grouped, task="overall")
        assert name == "scene_map" or "overall" not in texts(draw(name, grouped))
    else:
        headings = [label for label in rows(draw(name, grouped)) if label[0] in "xyzo"]
        assert [label.split()[0] for label in headings] == [*"xyz", "overall"]


def test_tasks_of_one_score_leave_the_ranking_to_their_group(tmp_path):
    results = analyzed(scores(model=[*"abc"], task=[*"wxyz"]), overall=True)
    names = {path.stem for path in write_figures(results, tmp_path)}
    of_group = {f"{name}_overall" for name in ("leaderboard", "mean-ranks", "differences")}
    assert names == of_group | {f"means_{task}" for task in [*"wxyz", "overall"]}
    for name in ("leaderboard", "differences", "mean_ranks"):
        assert "95%" not in footnote(draw(name, results, task="x"))


def test_ranked_models_are_drawn_on_the_compared_cells_and_the_others_apart():
    records = scores(model=[*"abcde"], scene=range(30), phase=["clean", "fog"])
    model, scene = records["model"], records["scene"]
    # Model d also ran easy scenes, and model e only those on which it does well.
    records.loc[(scene >= 20) | (model == "e"), "acc"] += 0.2
    records = records[((scene < 20) | (model == "d")) & ((scene < 5) | (model != "e"))]
    results, shared = analyzed(records), records[records["scene"] < 20]

    ax, expected = draw("means", results), shared.groupby(["model", "phase"]).acc.mean()
    assert list(rows(ax))[-1] == "e" and re.search(r"\be \(", footnote(ax))
    for model, phase, x, *_ in series(ax):
        assert x == pytest.approx(expected[model, phase])
    ax, expected = draw("robustness", results), shared.groupby("model").acc.mean().drop("e")
    assert sorted(x for x, *_ in marks(ax)) == pytest.approx(sorted(expected))
    assert re.search(r"\be \(", footnote(ax))
