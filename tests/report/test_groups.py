"""Reports in which a group of tasks is one more task."""

import json
import re

import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.reading import (
    bold,
    captions,
    finding,
    from_markdown,
    numbers,
    sections,
    words,
)

READ = {"maximize": ["right"], "baseline": "p0", "overall": True, "groups": {"pair": ["b", "c"]}}
ENDS = ("", "_low", "_high")


@pytest.fixture(scope="module")
def records(quiz):
    """Synthetic: three tasks of different sizes. The model m1 lacks the task a."""
    sizes = {"a": 20, "b": 40, "c": 90}
    rows = pd.concat(quiz(4, 2, size, size).assign(task=task) for task, size in sizes.items())
    return rows.query("not (model == 'm1' and task == 'a')")


@pytest.fixture(scope="module")
def grouped(records, analyzed):
    return analyzed(records, READ)


@pytest.mark.parametrize("weighting", ["task", "cell"])
def test_a_model_cards_table_leads_with_the_average(records, written, weighting):
    means = rx.means(rx.from_records(records, **READ, weighting=weighting))
    text = written(means, ".md", "tasks", percent=True, names={"overall": "Average"})
    page = from_markdown(text)
    table, by_task = page.tables[0], records.groupby(["model", "task"])["right"].mean()
    expected = by_task if weighting == "task" else records.set_index("model")["right"]
    expected = 100 * expected.groupby("model").mean().drop("m1").sort_values(ascending=False)
    assert list(table) == ["Average", "pair", "a", "b", "c"]
    assert table.index.tolist() == [*expected.index, "m1"]
    shown = [numbers(cell) for cell in table["Average"].drop("m1")]
    assert [cell[0] for cell in shown] == pytest.approx(expected.tolist(), abs=0.051)
    assert all(low < mean < high for mean, low, high in shown)
    assert (expected.index[0], "Average") in bold(page.marks[0])
    assert table.loc["m1", "Average"] == "n/a" and re.search("m1 in Average.*'a'", text)
    assert ("unweighted" in text) == (weighting == "task")


def test_a_comparison_leads_with_the_groups_leaderboard(grouped, printed, written, tables_of):
    overall = grouped["comparison"].to_dataset().sel(task="overall")
    table = tables_of(grouped, "comparison")[0]
    for model, row in table.iterrows():
        run = grouped["means"].to_dataset().sel(task="overall", model=model)
        expected = [run[f"overall_mean{end}"].item() for end in ENDS]
        assert numbers(row["mean right"]) == pytest.approx(expected, abs=5.01e-4)
        mean_rank = overall["mean_rank"].sel(model=model).item()
        assert float(row["mean rank"]) == pytest.approx(mean_rank, abs=5.01e-3)
    out = printed(grouped, "comparison").out
    assert out.startswith("overall") and re.search(r"m1 \([^)]* task a\)", words(out))
    assert captions(written(grouped, ".tex"))[0].startswith("overall")


def test_the_page_leads_with_the_group(grouped, written):
    parts = sections(written(grouped.drop_nodes("cube"), ".html"))
    assert all(finding(parts[key]).startswith("overall") for key in ("quality", "loss", "order"))
    assert re.findall(r'id="order-(\w+)"', parts["order"]) == ["overall", "pair", "a", "b", "c"]
    # A group is not counted again among the tasks.
    assert "11 runs in 3 tasks" in finding(parts["read"])


def test_a_group_has_no_phi_and_no_note_on_that(grouped, tables_of, printed):
    overall, pair, task_a, *_ = tables_of(grouped, "scores")
    assert "Φ" in task_a and not {"Φ", "paired Φ", "p"} & {*overall, *pair}
    _, _, of_phi, _ = tables_of(grouped, "tasks")
    assert list(of_phi) == ["a", "b", "c"]
    assert not re.search("overall|pair\\b", printed(grouped, "scores").err)


def test_csv_and_json_have_groups_after_the_tasks(grouped, written):
    frame = rx.table(grouped)
    assert frame["task"].unique().tolist() == ["a", "b", "c", "pair", "overall"]
    of_groups = frame[frame["is_group"]]
    assert of_groups[["phi", "n_eff"]].isna().all(axis=None) and set(of_groups["n_tasks"]) == {2, 3}
    assert "overall: mean[right]" in rx.table(grouped, layout="tasks")
    assert "overall" in set(rx.table(grouped, layout="means")["task"])
    document = json.loads(written(grouped, ".json"))
    assert document["tasks"]["pair"]["group_tasks"] == ["b", "c"]
    assert [run["is_group"] for run in document["results"]] == frame["is_group"].tolist()
    rows = frame.set_index(["model", "task"])
    for run in document["results"]:
        row = rows.loc[run["model"], run["task"]].replace({float("nan"): None})
        assert run["comparison"]["mean_rank"] == row["mean_rank"]
        assert run["means"]["right"]["overall_mean"] == row["mean[right]"]
        assert (run["phi"] is None) == run["is_group"]


@pytest.mark.parametrize("layout", [None, "comparison", "means", "tasks"])
def test_a_group_of_single_scores_says_where_its_interval_is_from(
    records, analyzed, written, layout
):
    scores = records.groupby(["model", "task"], as_index=False)["right"].mean()
    source = written(analyzed(scores, {"maximize": ["right"], "overall": True}), ".tex", layout)
    assert "between tasks" in captions(source)[0] and "scene" not in source


@pytest.mark.parametrize("analysis", ["means", "comparison"])
def test_a_group_can_be_selected(grouped, tables_of, analysis):
    selected = grouped[analysis].to_dataset().sel(task="pair")
    assert sorted(tables_of(selected)[0].index) == ["m0", "m1", "m2", "m3"]
    assert set(rx.table(selected)["task"]) == {"pair"}


def test_a_lone_comparison_or_bootstrap_has_the_layout_tasks(records, grouped, tables_of):
    cube = rx.from_records(records, **READ)
    expected = tables_of(grouped, "tasks")[0].map(lambda text: text.split(" ")[0])
    resampled = rx.bootstrap(cube, statistics="mean[right]", n_resamples=50, rng=0)
    for lone in (grouped["comparison"], resampled):
        (table,) = tables_of(lone, "tasks")
        estimates = table.map(lambda text: text.split(" ")[0])
        pd.testing.assert_frame_equal(estimates, expected, check_like=True)


def test_a_group_with_some_single_scores_names_both_spreads(records, written):
    single = records.query("task != 'c'").groupby(["model", "task", "phase"], as_index=False)[
        "right"
    ]
    rows = pd.concat([single.mean().assign(scene="s0"), records.query("task == 'c'")])
    overall = captions(written(rx.means(rx.from_records(rows, **READ)), ".tex"))[0]
    assert "scenes" in overall and "between tasks" in overall


def test_a_group_that_cannot_be_ranked_says_why(records, printed):
    found = rx.compare(rx.from_records(records, **READ), statistic="phi", n_resamples=50, rng=0)
    reason = found["notes"].sel(task="overall", model="m0").item()
    assert reason and reason in words(printed(found).out)


def test_a_group_has_no_notes_on_scores_that_no_one_asked_for(grouped, written):
    rows = json.loads(written(grouped, ".json"))["results"]
    notes = [note for row in rows if row["is_group"] for note in row["note_codes"]]
    assert {note["code"] for note in notes} == {"group_lacks_task"}
    assert set(rx.table(grouped).query("is_group and model != 'm1'")["notes"]) == {""}


def test_a_caption_gives_its_proviso_on_checkpoints_once(records, written):
    rows = records.query("task == 'c' or scene == 's0'")
    caption = captions(written(rx.means(rx.from_records(rows, **READ)), ".tex", "tasks"))[0]
    assert "between tasks" in caption and caption.count("checkpoints") == 1
