"""A cell's several rows: `reduce`, `last`, and the doubts about them. All records are synthetic."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

SCORE = {"maximize": ["ok"]}


def table(**labels):
    rows = pd.DataFrame(itertools.product(*labels.values()), columns=list(labels))
    return rows.assign(ok=np.random.default_rng(0).integers(0, 2, len(rows)))


def resumed(**retry):
    first = [{"scene": n, "ok": n < 3} | dict.fromkeys(retry, "first") for n in range(5)]
    return [*first, *({"scene": n, "ok": True} | retry for n in (3, 4))]


@pytest.mark.parametrize("retry", [{}, {"status": "retried"}])
@pytest.mark.parametrize("more", [{}, {"seed": 7}, {"trial": 0}])
def test_a_resumed_run_is_refused_until_reduce_settles_it(retry, more, read_any, origin):
    records = [row | more for row in resumed(**retry)]
    with pytest.raises(rx.RpxError, match="--reduce last"):
        read_any(records, **SCORE)
    cube = read_any(records, reduce="last", **SCORE)
    assert cube.mean() == 1
    assert [origin(cube)[key] for key in ("n_used", "n_superseded", "reduce")] == [5, 2, "last"]


def test_uneven_repeats_that_are_meant():
    assert rx.from_records(resumed(), reduce="mean", **SCORE).mean() == 0.8
    numbered = [row | {"sample": n // 5} for n, row in enumerate(resumed())]
    assert rx.from_records(numbered, **SCORE).mean() == 0.8
    frames = [{"scene": n, "ok": 1} for n in range(5) for _ in range(n + 1)]
    assert rx.from_records(frames, **SCORE).count() == 5


def test_an_id_does_not_pass_for_repeats(refused):
    refused([row | {"sample_id": n} for n, row in enumerate(resumed())], "--reduce last", **SCORE)


def test_only_the_last_row_needs_a_value_and_none_stands_in_for_it(refused):
    records = [{"scene": 1, "ok": value} for value in (None, "crashed", 1)]
    assert rx.from_records(records, reduce="last", **SCORE).item() == 1
    records = [*records[::-1], {"scene": 2, "ok": 1}]
    refused(records, "row 3", reduce="last", **SCORE)
    assert rx.from_records(records, reduce="last", missing="drop", **SCORE).scene.item() == "2"


def test_reduce_last_hides_no_crossed_column(refused):
    records = table(scene=range(4), rule=["strict", "loose"]).to_dict("records")
    refused(records, "'rule'", reduce="last", **SCORE)


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("n_rows", [5, 9])
def test_pass_rates_equal_a_count_of_all_draws(k, n_rows):
    records = table(seed=[0, 1], scene=range(6), sample=range(n_rows))
    cells = records.ok.to_numpy().reshape(-1, n_rows)
    for sign, test in (("@", any), ("^", all)):
        expected = [
            sum(map(test, itertools.combinations(c, k))) / math.comb(n_rows, k) for c in cells
        ]
        cube = rx.from_records(
            records.sample(frac=1, random_state=0), reduce=f"pass{sign}{k}", **SCORE
        )
        assert cube.values.ravel() == pytest.approx(expected)


@pytest.mark.parametrize("n_rows", [3, 30])
def test_pass_rates_name_the_cell_that_does_not_fit(n_rows, refused):
    records = [{"scene": s, "ok": n % 2} for s in "ab" for n in range(n_rows)]
    refused(records[:-1], "scene 'b'", reduce=f"pass@{n_rows}", **SCORE)
    records[-1]["ok"] = 0.5
    refused(records, "scene 'b'", "0.5", reduce="pass@2", **SCORE)
    refused(records, "reduce", reduce="pass@0", **SCORE)


@pytest.mark.parametrize(
    "steps",
    [
        [900, 1000],
        [0.5, 1e1],
        ["checkpoint-900", "checkpoint-1000"],
        ["2026-01-31T10:00:00+02:00", "2026-01-31 09:00:00.5"],
        [2**60, 2**60 + 1],
    ],
)
def test_last_keeps_the_greatest_value(steps, read_any, origin):
    if steps[0] == 2**60:
        steps = list(map(str, steps))
    records = [
        {"scene": n, "step": step, "ok": at} for n in (1, 2) for at, step in enumerate(steps)
    ]
    cube = read_any(records[::-1], last=["step"], **SCORE)
    assert (cube.min(), origin(cube)["n_superseded"]) == (1, 2)


def test_last_is_within_each_seed_and_repeat_and_its_range_is_recorded(origin):
    records = table(model="ab", seed=[0, 1], scene=range(3), episode=[0, 1], step=[5, 10, 20])
    records = records[(records.step < 20) | (records.seed + records.episode == 0)]
    keys = ["model", "seed", "scene", "episode"]
    expected = records.sort_values("step").groupby(keys).last().groupby(keys[:3]).ok.mean()
    cube = rx.from_records(records.sample(frac=1, random_state=0), last=["step"], **SCORE)
    assert cube.values.ravel().tolist() == expected.tolist()
    assert origin(cube)["runs"][0]["last"] == {"step": ["10", "20"]}


def test_last_takes_a_field_of_the_path_and_each_metric_of_a_long_table(write, tmp_path, refused):
    for step in (2, 10):
        write(f"step={step}/a.csv", [{"scene": 1, "metric": "ok", "value": step}])
    write("step=2/b.csv", [{"scene": 1, "metric": "loss", "value": 3}])
    refused(tmp_path, "--last step")
    assert rx.read(tmp_path, last=["step"]).squeeze().to_series().to_dict() == {"ok": 10, "loss": 3}


@pytest.mark.parametrize("steps", [["best", "1000"], ["01/02/2026", "02/01/2026"], [None, 5]])
def test_last_does_not_guess_an_order(steps, refused):
    records = [{"scene": 1, "step": step, "ok": 1} for step in steps]
    refused(records, "'step'", last=["step"], **SCORE)
    refused(records, "'stepp'", last=["stepp"], **SCORE)


@pytest.mark.parametrize("name", ["step", "global_step", "Epoch", "checkpoint_id"])
def test_progress_is_crossed_if_it_varies_in_any_group(name, refused):
    records = table(scene=range(30), copy=range(4)).drop(columns="copy").assign(**{name: 1})
    records.loc[77, name] = 2
    refused(records.to_dict("records"), f"--last {name}", **SCORE)


def test_a_column_is_crossed_in_any_shares_and_among_any_number_of_rows(refused):
    records = table(scene=range(4), rule="aab").to_dict("records")
    refused([*records, *records[:3]], "'rule'", **SCORE)


@pytest.mark.parametrize("name", ["run_name", "sample_size"])
def test_only_the_last_word_names_a_repeat(name, refused):
    refused(table(scene=range(3), **{name: [1, 2]}).to_dict("records"), name, **SCORE)


@pytest.mark.parametrize("name", ["iteration", "rollout_number", "SampleIndex"])
def test_columns_of_repeats(name, origin):
    cube = rx.from_records(table(scene=range(3), **{name: [1, 2]}), **SCORE)
    assert origin(cube)["averaged"] == [name]


def test_another_column_of_seeds_is_pointed_out(noted):
    with noted("unused_column"):
        rx.from_records(table(scene=range(3), random_seed=[1, 2]), **SCORE)


def test_cells_may_straddle_batches(refused, origin):
    records = table(rule=["a", "b"], scene=range(250_000))
    with pytest.raises(rx.RpxError, match="'rule'"):
        rx.from_records(records, **SCORE)
    cube = rx.from_records(records.drop(columns="rule"), reduce="last", **SCORE)
    assert cube.sum() == records.ok[250_000:].sum()


@pytest.mark.parametrize("column", ["seed", "run", "fold"])
def test_every_summary_among_seeds_or_repeats_is_named_at_once(column, refused):
    summaries = ["Mean", "Minimum", "Standard deviation"]
    records = table(scene=range(3), **{column: ["1", "2", *summaries]}).to_dict("records")
    refused(records, *summaries, f"{column}=", "--accept totals", **SCORE)
    rx.from_records(records, exclude={column: summaries}, **SCORE)


@pytest.mark.parametrize("name", ["en_sd", "en (mean)", "max_en", "en cv"])
def test_a_label_with_a_summarys_word_added_is_a_doubt(name, refused):
    refused([{"scene": 1, "en": 1, "de": 0, name: 1}], name, "--accept totals", wide="{phase}")
    refused([{"scene": scene, "ok": 1} for scene in ("en", name)], name, **SCORE)


def test_models_phases_and_some_languages_may_be_called_like_summaries():
    records = table(model=["max", "mean"], phase=["max", "min"], scene=["sd", "cv", "max_pool"])
    assert rx.from_records(records, **SCORE).count() == 12


def test_the_published_seeds_end_in_four_summaries(real_data, refused):
    path, options = real_data / "hans" / "accuracies_by_run.csv", {"wide": "{phase}_{scene}"}
    summaries = ["Minimum", "Maximum", "Mean", "Standard deviation"]
    refused(path, *summaries, **options)
    cube = rx.read(path, exclude={"Run": summaries}, **options)
    assert (cube.sizes["seed"], round(cube.mean().item(), 4)) == (100, 0.5668)
