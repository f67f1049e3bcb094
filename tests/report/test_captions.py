"""What a caption, and the method beside it, must tell."""

import json
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

import rpx_xr as rx
from tests.report.reading import captions, words

QUIZ = {"maximize": ["right"], "baseline": "p0"}
LAYOUTS = [None, "scores", "comparison", "means", "tasks"]


@pytest.fixture(scope="module")
def elaborate(quiz, analyzed):
    """Results with much to say: repeats, logarithms, a relative scale and an unused column."""
    records = pd.concat(quiz(n_phases=11, n_scenes=30, seed=n).assign(trial=n) for n in (0, 1))
    records = records.assign(cost=1 + records["right"], unused_hash="x")
    read = {"minimize": ["cost"], "log": ["cost"], "relative_to": "m3", "baseline": "p0"}
    return analyzed(records, read)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_caption_is_short_and_leaves_the_method_to_a_comment(sweep, elaborate, written, layout):
    for results in (sweep, elaborate):
        source = written(results, ".tex", layout)
        for caption in captions(source):
            assert len(caption.split()) <= 55, caption
            assert not re.search(r"Protocol|resample|rng|seed|trial|--[a-z]", caption)
        assert "unused" not in source and not re.search(r"seed \d", source)
        assert re.search("^% .*(intervals|sign flips)", source, re.MULTILINE)
    assert all("m3" in caption for caption in captions(source) if "Continued" not in caption)


def test_markdown_hides_the_method_and_shows_the_caption(sweep, written):
    text = written(sweep, ".md")
    shown = re.sub("<!--.*?-->", "", text)
    assert "resamples" in text and "resamples" not in shown
    assert "95%" in shown and "checkpoints" in shown


def test_the_method_names_only_what_was_used(quiz, analyzed, sweep, written):
    assert "percentile" not in written(analyzed(quiz(), QUIZ), ".md")
    assert "percentile" not in written(sweep, ".md") and "inversion for Φ" in written(sweep, ".md")
    cube = sweep["cube"]["value"].isel(task=[0])
    textbook = rx.analyze(cube, method="percentile", n_resamples=50, rng=0)
    assert "percentile for j_min" in written(textbook, ".md")


def test_repeats_and_rows_left_out_are_stated(quiz, printed, written):
    records = pd.concat([quiz(seed=seed).assign(seed=seed, split="test") for seed in range(3)])
    records = pd.concat([records, records.head(7).assign(split="train")])
    cube = rx.from_records(records, **QUIZ, where={"split": "test"}, average=["seed"])
    results = rx.analyze(cube, n_resamples=50)
    texts = ["".join(printed(results, layout)) for layout in ("scores", "comparison", "means")]
    for text in map(words, [*texts, *(written(results, suffix) for suffix in (".md", ".tex"))]):
        assert re.search(r"3 rows.{,10}seed", text) and "checkpoints" in text and "7 rows" in text


def test_the_method_states_what_was_used_not_what_was_read(sweep, written):
    cube = sweep["cube"]["value"].sel(
        task="T2", metric=["rmse", "absrel"], phase=["clean", "clutter"]
    )
    cube = cube.assign_coords(worst=cube["worst"] * 2)
    options = {"confidence_level": 0.9, "method": "bca", "floor": 0.01, "n_resamples": 60}
    text = written(rx.analyze(cube, rng=7, **options), ".md")
    facts = ["clutter, clean", "absrel 0 → 1, rmse 0 → 4", "0.01", "90%", "60 resamples", "rng 7"]
    assert [fact for fact in [*facts, "BCa", "sign flips"] if fact not in text] == []
    assert "interaction" not in text and "95%" not in text


def test_a_weight_of_0_is_stated(sweep, written):
    cube = sweep["cube"]["value"].sel(task="T1", metric=["absrel", "rmse"])
    summary = rx.summarize(cube.assign_coords(weight=("metric", [0.0, 1.0])))
    assert re.search(r"absrel.{,12}weight 0\b.*rmse.{,12}weight 1", written(summary, ".md"))
    weights = json.loads(written(summary, ".json"))["tasks"]["T1"]["weights"]
    assert weights == {"absrel": 0, "rmse": 1}


def test_clusters_are_named_only_where_a_task_has_them(analyzed, written):
    records = rx.simulate(n_models=2, n_scenes=40, n_clusters=10, n_metrics=2, rng=0)
    both = pd.concat([records.assign(task="a"), records.assign(task="b", cluster="")])
    results = analyzed(both, {"metrics": ["absrel", "rmse"]})
    with_clusters, without = captions(written(results, ".tex", "scores"))
    assert "clusters" in with_clusters and "cluster" not in without


@pytest.mark.parametrize("suffix", [".md", ".tex", ".html"])
def test_only_rpxs_users_read_of_rpx(quiz, analyzed, written, suffix):
    text = written(analyzed(quiz(), QUIZ), suffix)
    # The tool's own name and its macros may stand, and an image may hold any letters.
    assert "rpx" not in re.sub(r"rpx-xr|\\rpx\w+|base64,[^\"]*|sha256-.*", "", text).lower()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_caption_says_which_reduce_and_which_steps_were_used(quiz, analyzed, written, layout):
    steps = [(step, trial) for step in (500, 900, 1000) for trial in range(3)]
    records = pd.concat(quiz(2, 1, 12, s + t).assign(step=s, trial=t) for s, t in steps)
    records = records.query("model == 'm0' or step < 1000")
    results = analyzed(records, {"maximize": ["right"], "reduce": "pass@2", "last": ["step"]})
    caption = captions(written(results, ".tex", layout))[0]
    assert "pass@2" in caption and re.search("step.{,3}900.{,5}1000", caption)


@pytest.fixture(scope="module")
def crowded(quiz, analyzed):
    """Everything at once: groups, clusters, unequal seeds, a logarithm and a ragged model."""
    runs = (quiz(3, 3, 12, n).assign(seed=n % 2, task="ab"[n // 2]) for n in range(4))
    records = pd.concat(runs).query("not (model == 'm1' and (seed == 1 or scene == 's0'))")
    records = records.assign(cost=1 + records["right"], cluster=records["scene"].str[-1])
    return analyzed(records, QUIZ | {"minimize": ["cost"], "log": ["cost"], "overall": True})


@pytest.mark.parametrize("layout", ["scores", "comparison", "tasks"])
def test_a_full_caption_keeps_what_the_numbers_mean(crowded, written, layout):
    source = written(crowded, ".tex", layout)
    for caption in captions(source):
        assert len(caption.split()) <= 55, caption
        assert "or scenes" not in caption
        if layout != "tasks" or "hange" in caption.partition(".")[0]:
            assert "p0" in caption
        if layout != "tasks" or "cost" in caption.partition(".")[0]:
            assert "geometric" in caption


def test_means_alone_tell_which_tasks_have_clusters(quiz, analyzed, written):
    records = quiz(2, 1, 20).assign(cluster=lambda rows: rows["scene"].str[-1])
    both = pd.concat([records.assign(task="a"), records.assign(task="b", cluster="")])
    results = analyzed(both, {"maximize": ["right"], "overall": True}, groups=["cube", "means"])
    found = [re.findall("choice of ([a-z ]+)", each) for each in captions(written(results, ".tex"))]
    assert found == [["clusters or scenes"], ["clusters"], ["scenes"]]


@pytest.mark.parametrize(
    ("absent", "is_said"),
    [
        ("phase == 'p1' and model == 'm0'", False),
        ("phase == 'p1' and scene == 's0'", True),
        ("phase == 'p1' and scene == 's0' or phase == 'p0' and scene == 's1'", True),
    ],
)
def test_captions_and_figures_say_where_phases_have_other_scenes(quiz, written, absent, is_said):
    means = rx.means(rx.from_records(quiz(2, 2, 12).query(f"not ({absent})"), **QUIZ))
    of_means, of_changes = captions(written(means, ".tex"))
    assert ("different scenes" in of_means) == ("both phases" in of_changes) == is_said
    for plot in (rx.plot.means, rx.plot.changes):
        ax = plot(means, ax=Figure().add_subplot())
        said = re.search("different scenes|scenes differ", words(ax.texts[-1].get_text()))
        assert bool(said) == is_said


def test_a_long_heading_keeps_its_unit_on_one_line(crowded, written):
    source = written(crowded, ".tex", "scores", percent=True, names={"right": "acc"})
    assert source.count(r"(\% ") == source.count(r"(\% points)") > 0
