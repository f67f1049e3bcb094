"""Records that could be read without a word, and wrongly."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def refusal(read, *arguments, **options):
    with pytest.raises(rx.RpxError) as caught:
        read(*arguments, **options)
    return str(caught.value)


def crossed(rows, name, values):
    return [row | {name: value, "rmse": at / 2} for at, value in enumerate(values) for row in rows]


@pytest.mark.parametrize(
    "name, values",
    [("filter", ["strict", "loose"]), ("step", [500, 1000, 1500]), ("ema", [True, False])],
)
def test_a_crossed_column_is_refused_until_it_is_settled(name, values, read_any, rows, same):
    records = crossed(rows, name, values)
    message = refusal(read_any, records)
    assert f"--where {name}=" in message
    assert f"--average {name}" in message
    same(read_any(records, where={name: values[0]}), records[:48])
    averaged = read_any(records, average=[name]).sel(metric="rmse")
    assert (averaged == (len(values) - 1) / 4).all()
    assert name in refusal(read_any, records, where={name: values[:2]})
    assert read_any(records, columns={"model": f"{{model}}-{{{name}}}"}).sizes["model"] == 2 * len(
        values
    )


@pytest.mark.parametrize("name", ["frame_idx", "params.randomRun", "Trial No", "fold"])
def test_repeats_are_averaged_and_recorded(name, rows, origin):
    found = origin(rx.from_records(crossed(rows[::2], name, [1, 2, 3])))
    assert (found["averaged"], found["seeded"]) == ([name], "frame" not in name)
    assert [run["rows_per_cell"] for run in found["runs"]] == [[3, 3], [3, 3]]


@pytest.mark.parametrize("name", ["sample_size", "framework", "runtime", "n_samples"])
def test_only_a_whole_word_names_a_repeat(name, rows, refused):
    refused(crossed(rows, name, [1, 2]), name)


def test_neither_seeds_nor_ids_hide_a_crossed_column(rows, refused):
    records = crossed(crossed(rows[::2], "seed", [1, 2]), "step", [5, 10])
    refused([row | {"run_id": at} for at, row in enumerate(records)], "'step'")


def test_a_crossed_field_may_be_nested(rows, write, refused, same):
    records = crossed(rows, "config", [{"lr": 0.1}, {"lr": 0.2}])
    for suffix in ("jsonl", "parquet"):
        refused(write(f"a.{suffix}", records), "--where config.lr=0.1")
        same(rx.read(write(f"a.{suffix}", records), where={"config.lr": 0.1}), records[:48])


def frames(n_models, n_frames):
    cells = itertools.product(range(n_models), range(20), ["wet", "dry"], range(n_frames))
    table = pd.DataFrame(cells, columns=["model", "scene", "phase", "frame"])
    return table.assign(rmse=np.random.default_rng(0).random(len(table)))


def test_one_model_among_many_with_two_checkpoints():
    table = frames(40, 100).assign(checkpoint="last")
    both = pd.concat([table, table[table.model == 7].assign(checkpoint="best")])
    assert "'checkpoint'" in refusal(rx.from_records, both)


def test_each_model_may_have_its_own_checkpoints():
    table = frames(15, 1)
    both = pd.concat([table.assign(step=table.model * 100 + step) for step in (1, 2)])
    assert "'step'" in refusal(rx.from_records, both)


@pytest.mark.parametrize("n_frames", [2, 3, 30])
@pytest.mark.parametrize("has_index", [True, False])
def test_spare_columns_of_frames_need_no_option(n_frames, has_index):
    table, generator = frames(2, n_frames), np.random.default_rng(1)
    spare = table.assign(
        file=[f"{row.scene}/{row.frame}.png" for row in table.itertuples()],
        id=range(len(table)),
        seconds=generator.random(len(table)),
        milliseconds=generator.integers(20, 40, len(table)),
        is_blurred=generator.random(len(table)) < 0.1,
        device="cuda",
    )
    assert rx.from_records(spare if has_index else spare.drop(columns="frame")).equals(
        rx.from_records(table)
    )


@pytest.mark.parametrize("name", ["method", "Model Name", "params.model"])
def test_an_unused_column_of_models_is_refused_however_uneven(name, read_any, rows, same):
    renamed = [{name if key == "model" else key: x for key, x in row.items()} for row in rows]
    assert "--column " in refusal(read_any, renamed[:24] + renamed[24::2])
    same(read_any(renamed, columns={"model": name}))


def test_a_column_that_looks_meant_for_a_role_is_pointed_out(rows, noted):
    with noted("unused_column"):
        rx.from_records([row | {"cluster_id": row["difficulty"]} for row in rows])


@pytest.mark.parametrize(
    "name", ["mean", "Average", "OVERALL", "total", "COMBINED_SEQ", "all", "std", "Overall_avg"]
)
def test_a_row_of_totals(name, rows, refused, same):
    records = [*rows, rows[0] | {"scene": name}]
    refused(records, "row 49", f"--exclude scene={name}", "--accept totals")
    same(rx.from_records(records, exclude={"scene": name}))
    assert name in rx.from_records(records, accept=["totals"], reduce="mean").scene


@pytest.mark.parametrize(
    "name", ["AVG (macro)", "Mean ± SD", "total (n=10)", "Overall accuracy", "IQM", "café_sem"]
)
def test_a_summary_with_a_remark_is_a_row_of_totals(name, rows, refused):
    refused([*rows, rows[0] | {"scene": name}], "--accept totals")


@pytest.mark.parametrize("name", ["sum (1, 2)", "se", "se_café", "Mean Girls", "total recall"])
def test_a_scene_that_only_resembles_a_summary(name):
    records = [{"scene": scene, "rmse": 1} for scene in ("café", name)]
    assert rx.from_records(records).count() == 2


def test_one_seed_in_percent(refused):
    scales = {1: 1, 2: 1, 3: 100}
    records = [
        {"seed": seed, "scene": n, "x": (0.5 + n / 10) * scale}
        for seed, scale in scales.items()
        for n in range(3)
    ]
    refused(records, "seed '3'", "--accept unit", maximize=["x"])
    assert rx.from_records(records, maximize=["x"], accept=["unit"]).max() == 70
    # As an error it has diverged, which the analyses deal with.
    assert rx.from_records(records, bounds={"x": (0, 1)}).max() == 70


@pytest.mark.parametrize("header", ["Scene,Score", "scene,loss"])
def test_a_second_header_is_not_offered_as_a_word_to_score(header, write):
    path = write("a.csv", f"scene,score\nq1,0.5\n{header}\nq2,3\n")
    message = refusal(rx.read, path, maximize=["score"])
    assert "line 3" in message
    assert "--values" not in message


@pytest.mark.parametrize("role", ["model", "task", "scene", "cluster"])
def test_labels_that_differ_only_in_case(role, refused):
    records = [{"scene": n, "rmse": 1} | {role: label} for n, label in enumerate(["Été", "éTÉ"])]
    refused(records, "row 1", "row 2", "--accept spelling")
    assert rx.from_records(records, accept=["spelling"]).count() == 2


@pytest.mark.parametrize(
    "name, value, options",
    [
        ("absrel", -0.001, {}),
        ("rmse", -0.5, {"phases": ["clean"]}),
        ("delta1", -1, {}),
        ("hota", -1, {"bounds": {"hota": (100, 0)}}),
        ("bbox_mean_giou", -2, {}),
        ("seconds", -999, {"bounds": {"seconds": (0, 60)}}),
    ],
)
def test_an_impossible_value(name, value, options, refused):
    records = [
        {"scene": "s", "phase": "clean", name: x} for x in (2 if name == "hota" else 0.5, value)
    ]
    refused(records, "row 2", f"--na={value}", "--accept impossible", **options)
    assert rx.from_records(records, na=[value], missing="drop", **options).max() > 0
    mean = (records[0][name] + value) / 2
    assert rx.from_records(records, accept=["impossible", "unit"], **options).max() == mean


def test_negative_values_that_are_possible():
    record = {"scene": "s", "mota": -3, "mmd": -0.01, "bbox_mean_giou": -0.5, "reward": -1}
    assert rx.from_records([record], bounds={"mmd": (0, 1)}, maximize=["reward"]).count() == 4


def test_a_run_in_another_unit(rows, refused):
    millimetres = rows[:24] + [row | {"rmse": row["rmse"] * 1000} for row in rows[24:]]
    refused(millimetres, "model 'b'", "'rmse'", "--accept unit")
    assert rx.from_records(millimetres, accept=["unit"]).max() > 100
    assert rx.from_records(millimetres[:-1] + rows[-1:]).max() > 100
    refused(rows, "like a fraction", bounds={"delta1": (100, 0)})


def test_a_window_against_the_usual_direction(rows, noted):
    with noted("reversed_bounds"):
        rx.from_records(rows, bounds={"delta1": (0, 1)})


def test_such_a_column_is_passed_over_when_the_role_has_its_own(rows, same):
    same(rx.from_records([row | {"method": "stereo"} for row in rows]))


@pytest.mark.parametrize("mark", ["#", "# "])
@pytest.mark.parametrize("first", ["model", "scene", "rmse"])
def test_a_header_may_be_a_comment(mark, first, rows, write, same):
    text = write("a.csv", [{first: None} | row for row in rows]).read_text("utf-8")
    same(rx.read(write("a.csv", mark + text)))


def test_a_comment_that_is_taken_for_the_header_does_not_merge_models(rows, write, refused):
    text = write("a.csv", rows).read_text("utf-8")
    refused(write("a.csv", f"# columns: {text.splitlines()[0]}\n{text}"), "'columns: model'")


@pytest.mark.parametrize("typed", ["a\u00a0b", "a b\0\0", "\ufeffa b\u200b"])
def test_labels_that_look_the_same_are_the_same(typed, rows, write, same):
    clean = [row | {"model": "a b"} for row in rows]
    same(rx.read(write("a.jsonl", [clean[0] | {"model": typed}, *clean[1:]])), clean)


def test_a_column_that_is_named_for_a_metric_must_exist(rows, refused):
    records = [row | {"rmse_cm": 1} for row in rows]
    refused(records, "no column 'rmse_mc'", "Did you mean", columns={"rmse": "rmse_mc"})


def test_an_empty_budget_may_be_written_like_an_empty_value(rows, same):
    same(rx.from_records([row | {"frame_budget": "#N/A"} for row in rows]))


def test_a_numpy_record_array_is_a_table(rows, same):
    same(rx.from_records(pd.DataFrame(rows).to_records()))


CONFINED = {
    "model": lambda t: t.model == 31,
    "phase": lambda t: t.phase == "wet",
    "run and phase": lambda t: (t.model == 31) & (t.phase == "wet"),
}


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("part", CONFINED.values(), ids=CONFINED)
def test_a_crossing_that_adds_no_rows_to_a_few_cells(part, has_index):
    table = frames(60, 8)
    table = pd.concat([table, table.assign(phase=table.phase + "_cold")], ignore_index=True)
    table["view"] = np.where(part(table) & (table.frame >= 4), "ego", "exo")
    table.loc[table.view == "ego", "frame"] -= 4
    assert "'view'" in refusal(rx.from_records, table if has_index else table.drop(columns="frame"))


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet"])
def test_a_crossing_in_one_file_of_many(suffix, write, tmp_path, refused):
    table = frames(30, 2).assign(rule="strict")
    table.loc[(table.model == 17) & (table.frame == 1), "rule"] = "loose"
    for model, own in table.drop(columns="frame").groupby("model"):
        write(f"runs/{model}.{suffix}", own.to_dict("records"))
    refused(tmp_path / "runs", "'rule'", f"17.{suffix}")


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.25])
def test_a_flag_that_is_even_in_some_cells_by_chance(chance):
    table = frames(60, 2).drop(columns="frame")
    for seed in range(3):
        flags = np.random.default_rng(seed).random(len(table)) < chance
        assert rx.from_records(table.assign(is_blurred=flags)).count() == len(table) / 2


@pytest.mark.parametrize("name", ["dataset_protocol", "value", "part2", "sample_method"])
def test_a_column_that_we_could_have_used_is_still_spare(name, read_any, rows):
    assert f"--where {name}=" in refusal(read_any, crossed(rows, name, [1, 2]))


def test_a_crossed_column_may_fit_the_template_of_a_wide_table(read_any):
    wide = [{"scene": n, "acc_en": 1, "acc_de": 0, "train_step": s} for n in "ab" for s in (5, 9)]
    message = refusal(read_any, wide, wide="{metric}_{phase}", maximize=["acc"])
    assert "--where train_step=5" in message


def test_an_index_that_starts_again_in_each_cell_counts_its_rows(write, refused):
    table = frames(2, 3).set_index("frame").rename_axis(None)
    assert rx.read(write("a.csv", table.to_csv())).count() == len(table) / 3
    refused(write("a.csv", table.rename("v{}".format).to_csv()), "Give it a header")


def test_stray_quotes_among_booleans(write, refused):
    text = 'scene,ok,note\na,True,"x\nb,False,y\nc,True,z"\n'
    refused(write("a.csv", text), "--accept multiline", metrics=["ok"])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_crossing_in_a_few_short_scenes(is_shuffled):
    cells = itertools.product(range(4), range(400), ["wet", "dry"], range(30))
    table = pd.DataFrame(cells, columns=["model", "scene", "phase", "frame"])
    table = table[table.frame < 10 + table.scene % 21].assign(rmse=1, checkpoint="last")
    again = table[(table.model == 2) & table.scene.isin([21, 42])].assign(checkpoint="best")
    both = pd.concat([table, again]).sample(frac=1, random_state=0)
    assert "'checkpoint'" in refusal(rx.from_records, both if is_shuffled else both.sort_index())


def test_a_column_of_frames_may_hold_anything(rows, write, same):
    for at, frame in enumerate([{"png": [1]}, [1, 2], "a.png", 2.5]):
        for suffix in ("jsonl", "parquet"):
            same(rx.read(write(f"{at}.{suffix}", [row | {"frame": frame} for row in rows])))
    same(rx.read(write("a.jsonl", [{"episode": 1, "event": "start"}, *rows])))
    header, *lines = write("a.csv", rows).read_text("utf-8").splitlines()
    twice = [f"{header},frame,frame,Frame", *(f"{line},1,2,3" for line in lines)]
    same(rx.read(write("a.csv", "\n".join(twice))))


def test_the_repeats_of_a_metric_that_sparse_rows_share_are_checked(refused):
    records = [
        {"scene": scene, name: 1, "seconds": seconds}
        for scene in range(6)
        for name, seconds in (("a", 1), ("b", 2))
    ]
    options = {"maximize": ["a", "b", "seconds"], "reduce": "mean"}
    cube = rx.from_records([row | {"id": at} for at, row in enumerate(records)], **options)
    assert (cube == [1, 1, 1.5]).all()
    refused([row | {"rule": "a" in row} for row in records], "'rule'", **options)


def test_a_column_in_another_letter_case_hides_no_crossed_one(read_any, rows):
    records = [row | {"k": 5} for row in crossed(rows, "K", [1, 2])]
    assert "'K'" in refusal(read_any, records)


def test_padding_does_not_make_a_column_crossed(rows):
    assert (rx.from_records(crossed(rows, "camera", ["a", "a "])).sel(metric="rmse") == 0.25).all()


@pytest.mark.parametrize("note", ["10%\r20%", '"so" or "so"'])
def test_a_spare_column_may_hold_a_stray_quote_or_return(note, write, refused):
    lines = [f"s{at // 2},{at % 2},{at},{note}\n" for at in range(8)]
    path = write("a.csv", "".join(["scene,acc,id,note\n", *lines]))
    assert (rx.read(path, maximize=["acc"]) == 0.5).all()
    refused(path, "line 3", "'acc'", maximize=["acc"], na=[1])


@pytest.mark.parametrize("counter", ["episode", "sample_idx"])
def test_a_counter_is_no_phase_of_a_wide_table(counter):
    records = [{"scene": "a", counter: at, "en": at, "de": 1} for at in (0, 1)]
    cube = rx.from_records(records, wide="{phase}", maximize=["acc"])
    assert cube.squeeze().to_series().to_dict() == {"en": 0.5, "de": 1}


@pytest.mark.parametrize(
    "scenes, summaries",
    [
        (["q1", "q2"], ["Mean", "SD", "95% CI"]),
        (["q1", "q2"], ["count", "mean", "std", "min", "25%", "50%", "75%", "max"]),
        (["en", "sd", "se"], ["avg"]),
        (["count", "colour"], ["overall"]),
    ],
)
def test_the_advice_leaves_out_every_summary_and_nothing_else(scenes, summaries):
    rows = [{"scene": scene, "acc": 0.5} for scene in (*scenes, *summaries)]
    message = refusal(rx.from_records, rows, maximize=["acc"])
    excluded = json.loads(re.search(r"exclude=(\{.*?\})", message)[1])
    assert set(rx.from_records(rows, maximize=["acc"], exclude=excluded).scene.values) == {*scenes}


def test_a_mark_of_nines_is_no_rating():
    rows = {"scene": ["a", "b", "c"], "rating": [7, 9, 999]}
    assert "--na 999" in refusal(rx.from_records, rows, bounds={"rating": (10, 1)})
    assert rx.from_records(rows, bounds={"rating": (10, 1)}, na=[999], missing="drop").mean() == 8
    assert rx.from_records(rows, bounds={"rating": (0, 500)}).max() == 999


def test_words_that_differ_only_in_case_cannot_have_two_scores():
    rows = {"scene": [1, 2], "acc": ["a", "A"]}
    assert "letter case" in refusal(rx.from_records, rows, maximize="acc", values={"a": 1, "A": 0})


def test_last_refuses_names_that_may_be_decimals_or_versions():
    def last(*names):
        rows = {"scene": ["a", "a"], "ckpt": names, "acc": [0, 1]}
        return rx.from_records(rows, maximize="acc", last="ckpt").item()

    assert last("epoch-0.25", "epoch-0.75") == 1
    assert "--where" in refusal(last, "epoch-0.25", "epoch-0.5")


def test_retried_rows_get_no_advice_that_keeps_their_failures():
    rows = {"scene": [*"abcbc"], "retry": [0, 0, 0, 1, 1], "acc": [1, 0, 0, 1, 1]}
    message = refusal(rx.from_records, rows, maximize="acc")
    assert "--reduce last" in message and "retry=0" not in message
    assert rx.from_records(rows, maximize="acc", reduce="last").mean() == 1
