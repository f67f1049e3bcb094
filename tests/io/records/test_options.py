"""Each option of reading, in every format."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.protocol.options import OPTIONS

METRICS = ["absrel", "rmse", "silog", "delta1"]
LABELS = ["model", "task", "scene", "difficulty"]


def changed(rows, drop, add):
    return [{key: x for key, x in row.items() if key not in drop} | add(row) for row in rows]


def long(rows, **names):
    table = pd.DataFrame(rows).melt([*LABELS, "phase"], METRICS, "metric")
    return table.rename(columns=names).to_dict("records")


def wide(rows, name, metrics=METRICS):
    table = pd.DataFrame(rows).pivot(index=LABELS, columns="phase", values=metrics)
    table.columns = [name.format(metric=metric, phase=phase) for metric, phase in table.columns]
    return table.reset_index().to_dict("records")


def test_split(read_any, rows, same, refused):
    records = changed(rows, ["scene", "phase"], lambda r: {"id": f"{r['scene']}/é/{r['phase']}"})
    split = {"id": "{scene}/{phase}"}
    same(read_any(records, split=split), [row | {"scene": row["scene"] + "/é"} for row in rows])
    records[30]["id"] = "TOTAL"
    refused(records, "row 31", "--exclude id=TOTAL", split=split)
    assert (
        read_any(
            records, split=split, exclude={"id": "TOTAL", "phase": "clean"}, reduce="mean"
        ).count()
        == 64
    )


def test_a_split_may_replace_its_own_column_and_give_repeats(rows, same, origin, refused):
    records = [row | {"model": f"{row['model']}-{at % 2}"} for at, row in enumerate(rows)]
    cube = rx.from_records(records, split={"model": "{model}-{rep}"}, where={"model": ["a", "b"]})
    same(cube)
    assert origin(cube)["averaged"] == ["rep"]
    refused(records, "'size'", split={"model": "{model}-{size}"})


def test_joined_columns(read_any, refused):
    records = [
        {"scene": "s", "noise": noise, "level": level, "absrel": at / 10}
        for at, (noise, level) in enumerate([("blur", 1), ("blur", 1.0), ("snow", 2.5)])
    ]
    columns = {"phase": "{noise}/{level}"}
    cube = read_any(records, columns=columns, reduce="mean").squeeze(drop=True)
    assert cube.to_series().to_dict() == {"blur/1": 0.05, "snow/2.5": 0.2}
    records.append(records[0] | {"level": None})
    refused(records, "row 4", "column 'level'", "empty", columns=columns)


def test_each_file_gives_the_first_alternative_that_it_has(rows, write, same):
    old = changed(rows[:24], ["scene", "rmse"], lambda r: {"seq": r["scene"], "e": r["rmse"]})
    new = changed(rows[24:], ["scene"], lambda r: {"seq": "x", "name": r["scene"], "e": 9})
    columns = {"scene": ["name", "seq"], "rmse": ["rmse", "e"]}
    same(rx.read([write("a.csv", old), write("b.csv", new)], columns=columns))


def test_a_named_column_beats_the_metrics_own(rows, same):
    records = [row | {"aligned": row["rmse"], "rmse": 1.5} for row in rows]
    same(rx.from_records(records, columns={"rmse": "aligned"}))


@pytest.mark.parametrize("way", ["jsonl", "json", "parquet", list, pd.DataFrame])
def test_nested_fields(way, rows, write, same):
    records = changed(
        rows,
        ["scene", "rmse"],
        lambda r: {"doc": {"meta": {"id": r["scene"]}, "text": "?"}, "scores": {"l2": r["rmse"]}},
    )
    columns = {"scene": "doc.meta.id", "rmse": "scores.l2"}
    if isinstance(way, str):
        same(rx.read(write(f"a.{way}", records), columns=columns))
    else:
        same(rx.from_records(way(records), columns=columns))


def test_a_long_table(read_any, rows, same, origin):
    other = long(rows)[0] | {"metric": "epoch", "value": 3}
    cube = read_any([*long(rows), other])
    same(cube)
    assert (origin(cube)["n_used"], origin(cube)["n_excluded"]) == (192, 1)
    columns = {"metric": "name", "value": "score"}
    same(read_any(long(rows, metric="name", value="score"), columns=columns))


def test_a_long_table_names_its_own_metrics_unless_some_are_chosen(refused):
    records = [{"scene": "s", "metric": name, "value": 1} for name in ("F1", "acc")]
    assert rx.from_records(records).metric.values.tolist() == ["F1", "acc"]
    assert rx.from_records(records, maximize=["acc"]).metric.values.tolist() == ["acc"]
    assert rx.from_records(records, metrics=["f"], columns={"f": "F1"}).metric.item() == "f"
    refused(records, "'F1', 'acc'", metrics=["bleu"])
    refused(records, "'bleu'", metrics=["acc", "bleu"])


def test_a_gap_in_a_long_table_costs_only_its_metric(rows, refused):
    records = long(rows[::2])
    records[30]["value"] = None
    refused(records, "row 31", "column 'value'")
    assert rx.from_records(records, missing="drop").count() == 95
    assert rx.from_records(records, missing="worst").max("scene").sel(metric="rmse").max() == 2


def test_each_row_may_give_the_metrics_that_it_has(read_any, rows, same, refused):
    sparse = [row | dict.fromkeys(set(METRICS) - {name}) for row in rows for name in METRICS]
    same(read_any(sparse))
    refused([*sparse, rows[0]], "row 1 ", "empty")
    refused([row | {"rmse": None} if row["model"] == "b" else row for row in sparse], "'rmse'")


@pytest.mark.parametrize("template", ["{metric}_{phase}", "{phase}/{metric} (test)"])
def test_a_wide_table(template, read_any, rows, same):
    records = [row | {"model_name": "x"} for row in wide(rows[::2], template)]
    same(read_any(records, wide=template), rows[::2])


def test_a_wide_table_of_one_metric(rows, same, refused):
    records = wide(rows[::2], "{phase}", ["rmse"])
    same(rx.from_records(records, wide="{phase}", metrics=["rmse"]), rows[::2], metrics=["rmse"])
    records[3]["clean"] = None
    refused(records, "row 4", "column 'clean'", wide="{phase}", metrics=["rmse"])
    refused(rows, "matches none", wide="{metric}@{phase}")


def test_a_wide_table_gives_only_the_named_metrics():
    record = {"scene": 1, "acc_en": 1, "acc_zh_cn": 2, "acc_norm_en": 3, "file_name": "a.png"}
    cube = rx.from_records([record], wide="{metric}_{phase}", maximize=["acc"])
    assert cube.squeeze(drop=True).to_series().to_dict() == {"en": 1, "zh_cn": 2}


def test_a_spreadsheets_index_and_average_are_no_phases(refused):
    records = [{"Unnamed: 0": 0, "scene": "s", "en": 1, "de": 0, "Average": 0.5}]
    refused(records, "--exclude phase=Average", "--accept totals", wide="{phase}")
    cube = rx.from_records(records, wide="{phase}", exclude={"phase": "Average"})
    assert cube.phase.values.tolist() == ["en", "de"]


def test_a_wide_tables_other_fields_are_columns(refused):
    records = [{"scene": n, "acc_en_1": 1, "acc_en_2": 0} for n in range(3)]
    assert (rx.from_records(records, wide="{metric}_{phase}_{trial}") == 0.5).all()
    refused(records, "--where step=1", wide="{metric}_{phase}_{step}")
    assert (rx.from_records(records, wide="{metric}_{phase}_{step}", where={"step": 1}) == 1).all()


def test_where_and_exclude(read_any, rows, same, origin):
    junk = [rows[0] | {"step": 1.5, "rmse": 9.0, "scene": None}, rows[0] | {"step": 5, "ok": False}]
    records = [row | {"step": 5.0, "ok": True} for row in rows] + junk
    cube = read_any(records, where={"step": 5}, exclude={"ok": False})
    same(cube)
    assert [origin(cube)[key] for key in ("n_rows", "n_used", "n_excluded")] == [50, 48, 2]


@pytest.mark.parametrize(
    "value, kept", [(1e-5, [0]), ("1E-5", [0]), (0.1, [1]), (3.1, [2]), ("3.10", [3]), (7, [4])]
)
def test_a_filter_knows_numbers_from_versions(value, kept):
    labels = ["0.00001", "0.10", "3.1", "3.10", "7.0", "007"]
    records = [{"scene": at, "x": label, "rmse": at} for at, label in enumerate(labels)]
    assert rx.from_records(records, where={"x": value}).values.ravel().tolist() == kept


def test_a_filter_may_name_a_role(rows, same):
    records = changed(rows, ["model"], lambda row: {"model_name": row["model"]})
    same(rx.from_records(records, where={"model": "b"}), rows[24:])


@pytest.mark.parametrize("option", ["where", "exclude"])
def test_a_filter_that_matches_nothing_is_refused(option, rows, refused):
    refused(rows, "'cleen'", "'clean'?", **{option: {"phase": ["clutter", "cleen"]}})
    refused(rows, "no column 'phse'", **{option: {"phse": "clean"}})


def test_filters_that_leave_nothing_are_refused(rows, refused):
    refused(rows, "No row is left", where={"model": "a"}, exclude={"task": "T1"})


@pytest.mark.parametrize("mark", [-1, -999.5, float("nan"), float("inf")])
def test_failures_may_score_as_the_worst_bound(mark, read_any, rows, same, origin):
    failed = [*rows[:30], rows[30] | {"rmse": mark}, *rows[31:]]
    cube = read_any(failed, na=[-1, "-999.50"], missing="worst")
    same(cube, [*rows[:30], rows[30] | {"rmse": 2}, *rows[31:]])
    assert (origin(cube)["n_worst"], origin(cube)["n_missing"]) == (1, 0)


def test_a_failure_may_be_a_word(rows, same, refused):
    failed = [rows[0] | {"rmse": "Timeout"}, *rows[1:]]
    refused(failed, "--na Timeout", missing="drop")
    refused(failed, "marks a failure", na=["timeout"])
    same(
        rx.from_records(failed, na=["timeout"], missing="drop"),
        [rows[0] | {"rmse": rows[1]["rmse"]}, *rows[1:]],
    )
    refused([{"scene": 1, "x": 2}, {"scene": 2}], "no worst bound", minimize=["x"], missing="worst")


def test_directions_logs_baselines_and_references_reach_the_cube(refused):
    records = [{"scene": "s", "phase": phase, "loss": 2, "acc": 1} for phase in ("EN", "de")]
    options = {"maximize": ["acc"], "minimize": ["loss"], "log": ["loss"]}
    cube = rx.from_records(records, baseline="en", relative_to="naive", **options)
    assert cube.metric.values.tolist() == ["acc", "loss"]
    assert (cube.direction.values.tolist(), cube.log.values.tolist()) == ([[1, -1]], [[0, 1]])
    assert (cube.baseline.item(), cube.relative_to.item(), cube.max()) == ("EN", "naive", 2)
    refused(records, "'dee'", "'de'?", baseline="dee", **options)
    refused(records, "'los'", "Did you mean", metrics=["loss"], minimize=["los"])
    refused(records, "twice", maximize=["acc"], minimize=["acc"])
    refused(records, "its window", bounds={"acc": (1, 0)}, minimize=["acc"])
    refused([*records, records[0] | {"scene": "t", "loss": 0}], "row 3", "logarithm", **options)


TOML = """
na = [-1]
missing = "drop"
minimize = ["crps"]
log = ["crps"]
baseline = "short"
accept = ["totals"]
average = ["camera"]
split = {dataset = "{scene}/{phase}"}
columns = {crps = ["loss", "error"]}
where = {step = [500]}
exclude = {model = "old"}
"""
OPTIONS_OF_TOML = {"na": [-1], "missing": "drop", "minimize": ["crps"], "log": ["crps"]}
OPTIONS_OF_TOML |= {"baseline": "short", "accept": ["totals"], "average": ["camera"]}
OPTIONS_OF_TOML |= {"split": {"dataset": "{scene}/{phase}"}, "columns": {"crps": ["loss", "error"]}}
OPTIONS_OF_TOML |= {"where": {"step": [500]}, "exclude": {"model": "old"}}


def forecasts(*models):
    return [
        {"model": model, "dataset": f"{scene}/{phase}", "step": step, "camera": camera}
        | {"loss": -1 if scene == "wind" and camera else step + camera}
        for model in models
        for scene in ("all", "wind")
        for phase in ("short", "long")
        for step in (500, 1000)
        for camera in (0, 1)
    ]


def test_a_protocol_file_takes_the_same_options(write):
    cube = rx.from_records(forecasts("a", "old"), protocol=write("rules.toml", TOML))
    assert cube.values.ravel().tolist() == [500.5, 500.5, 500, 500]
    assert cube.equals(rx.from_records(forecasts("a", "old"), **OPTIONS_OF_TOML))
    assert cube.equals(
        rx.from_records(forecasts("a", "old"), protocol=rx.Protocol(**OPTIONS_OF_TOML))
    )


def test_records_beside_an_archive_inherit_the_options(write, tmp_path):
    board = rx.from_records(forecasts("a", "old"), **OPTIONS_OF_TOML)
    assert json.loads(board.attrs["read_options"])["where"] == {"step": ["500"]}
    rx.save(board, tmp_path / "board.nc")
    both = rx.read([tmp_path / "board.nc", write("new.csv", forecasts("b"))])
    np.testing.assert_array_equal(both.sel(model="b"), board.sel(model="a"))


@pytest.mark.parametrize("function", [rx.from_records, rx.read, rx.read_tasks])
def test_every_option_is_in_the_signature_and_the_help(function):
    assert OPTIONS.keys() <= inspect.signature(function).parameters.keys()
    assert all(f"\n{name}\n" in inspect.getdoc(function) for name in OPTIONS)
    with pytest.raises(TypeError, match=f"{function.__name__}.*'wher'. Did you mean 'where'"):
        function([], wher={})


@pytest.mark.parametrize(
    "name, words, value",
    [
        ("columns", ["scene=a,b", "phase={a},{b}"], {"scene": ["a", "b"], "phase": ["{a},{b}"]}),
        ("where", [r"name=a\,b,c=d"], {"name": ["a,b", "c=d"]}),
        ("bounds", ["p@k=1=0:-2"], {"p@k=1": (0, -2)}),
        ("baseline", ["en"], "en"),
    ],
)
def test_a_flags_words(name, words, value):
    assert OPTIONS[name].from_words(words) == value


def test_a_file_that_its_path_leaves_out_need_not_be_sound(rows, write, tmp_path, same, refused):
    write("runs/a.csv", rows[:24])
    write("runs/old.csv", "item,rmse\nx,1\n")
    write("runs/cut.csv", "")
    template = tmp_path / "runs" / "{model}.csv"
    same(rx.read(template, where={"model": "a"}), rows[:24])
    same(rx.read(template, exclude={"model": ["old", "cut"]}), rows[:24])
    refused(template, "old.csv", exclude={"model": "cut"})
    refused(template, "'b'", where={"model": "b"})


def test_a_row_for_each_metric_and_a_column_for_each_phase(read_any):
    table = [
        {"scene": "s", "metric": name, "wet": wet, "dry": wet + 1}
        for name, wet in [("bleu", 1), ("chrf", 3)]
    ]
    cube = read_any(table, wide="{phase}").squeeze()
    assert cube.to_pandas().to_dict() == {
        "bleu": {"wet": 1, "dry": 2},
        "chrf": {"wet": 3, "dry": 4},
    }
    assert read_any(table, wide="{phase}", maximize=["chrf"]).values.ravel().tolist() == [3, 4]


def test_the_spread_beside_each_wide_column_is_no_phase():
    names = ["acc_en", "acc_en_stderr", "acc_pt", "acc_pt_stderr", "acc_pt_br"]
    record = {"scene": "s"} | dict.fromkeys(names, 0.5)
    cube = rx.from_records([record], wide="{metric}_{phase}", maximize=["acc"])
    assert cube.phase.values.tolist() == ["en", "pt", "pt_br"]


def test_a_split_may_come_before_the_one_that_makes_its_column():
    split = {"rest": "{phase}_{level}", "id": "{scene}/{rest}"}
    cube = rx.from_records(
        [{"id": "s/wet_1", "rmse": 1}, {"id": "s/dry_1", "rmse": 2}], split=split
    )
    assert cube.squeeze().to_series().to_dict() == {"wet": 1, "dry": 2}


@pytest.mark.parametrize("spread", ["acc_stderr", "acc_en_stderr", "acc_de_StdDev"])
@pytest.mark.parametrize("options", [{}, {"maximize": ["acc"]}])
def test_a_lone_spread_is_no_phase(spread, options):
    record = {"scene": "s", "acc_en": 1, "acc_de": 0, spread: 0.5}
    cube = rx.from_records([record], wide="{metric}_{phase}", **options)
    assert cube.squeeze(drop=True).to_series().to_dict() == {"en": 1, "de": 0}


def test_std_is_a_phase_unless_it_follows_one():
    record = {"scene": "s", "acc_std": 1, "acc_adv": 0, "acc_adv_std": 0.5, "acc_adv_std_err": 0.1}
    cube = rx.from_records([record], wide="{metric}_{phase}", maximize=["acc"], accept=["totals"])
    assert cube.squeeze(drop=True).to_series().to_dict() == {"std": 1, "adv": 0}
