"""From records to cells: labels, phases, metrics, options and limits."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rpx_xr as rx

RPX = ["clutter", "interaction", "clean"]
POSE = {"task": "T4", "auc_5deg": 0.1, "auc_10deg": 0.2, "auc_20deg": 0.3}


def in_phases(*phases, **fields):
    return [{"scene": "s", "phase": phase, "rmse": 1.0} | fields for phase in phases]


def order(cube, dimension="phase"):
    positions = pd.Series(cube[f"{dimension}_order"].values.ravel(), cube[dimension].values)
    return positions.dropna().sort_values().index.tolist()


def counts(cube):
    return json.loads(cube.attrs["inputs"])[0]


def test_the_cube_describes_itself(rows):
    cube = rx.from_records(rows + in_phases("clean", "clutter", model="c", **POSE))
    assert (cube.name, cube.dtype) == ("value", np.float64)
    assert cube.dims == ("model", "task", "scene", "phase", "metric")
    depth, pose = cube.sel(task="T1"), cube.sel(task="T4")
    assert (order(depth), order(pose)) == (RPX, ["clutter", "clean"])
    assert order(depth, "metric") == ["absrel", "rmse", "silog", "delta1"]
    assert order(pose, "metric") == ["auc_5deg", "auc_10deg", "auc_20deg"]
    np.testing.assert_array_equal(depth.worst, [0.5, 2, 25, 0, np.nan, np.nan, np.nan])
    assert depth.sel(model="c").count() == 0
    assert pose.count() == 6


def test_defaults_and_other_names_of_columns():
    cube = rx.from_records(in_phases(0))
    assert (cube.model.item(), cube.task.item()) == ("custom", "unspecified")
    assert (cube.scene_tier.item(), cube.scene_cluster.item()) == ("", "")
    row = {"scene_id": "s", "model_name": "m", "tier": "t", "cluster": "c", "phase": 0, "rmse": 1}
    cube = rx.from_records([row])
    found = [cube[name].item() for name in ("scene", "model", "scene_tier", "scene_cluster")]
    assert found == ["s", "m", "t", "c"]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(48)))
def test_the_order_of_rows_changes_nothing(rows, same, permutation):
    same(rx.from_records([rows[at] for at in permutation]))


def test_an_absent_row_equals_a_nan_cell(rows):
    cube = rx.from_records(rows)
    cube.loc["a", "T1", "007", "clutter"] = np.nan
    assert rx.from_records(rows[2:]).equals(cube)
    emptied = [row | dict.fromkeys(cube.metric.values) for row in rows[:2]] + rows[2:]
    assert rx.from_records(emptied, missing="drop").equals(cube)
    summary = rx.summarize(cube).squeeze()
    assert (summary.n_eff.values.tolist(), summary.n_dropped.values.tolist()) == ([3, 4], [1, 0])


def test_a_run_without_a_phase_is_unavailable(rows):
    partial = [row for row in rows if row["model"] == "b" or row["phase"] != "clean"]
    summary = rx.summarize(rx.from_records(partial, metrics=["rmse"])).squeeze()
    assert summary.status.values.tolist() == ["too_few_scenes", "ok"]
    assert "clean" in summary.notes.sel(model="a").item()


def test_equal_rows_have_exactly_their_value_as_mean():
    assert rx.from_records(in_phases(0, rmse=0.1) * 3).max() == 0.1


@pytest.mark.parametrize("scale, offset", [(1e200, 0), (1e-200, 0), (1, 1e9)])
def test_extreme_magnitudes_survive(scale, offset, write):
    records = [in_phases(0, x=offset + scale * value)[0] for value in (1.25, 2.75)]
    cube = rx.read(write("records.csv", records), metrics=["x"])
    assert cube.max().item() == pytest.approx(offset + 2 * scale, rel=1e-15, abs=0)


def test_a_sum_that_overflows_is_refused(refused):
    refused(in_phases(0, 0, x=1.7e308), "too large", metrics=["x"])


@pytest.mark.parametrize(
    "labels, phases",
    [
        (["clean", "clutter"], RPX),
        ([2, "1", 0.0], ["0", "1", "2"]),
        (["CLN", "int", "clu", "ego"], RPX),
        (["noisy", "clean", "foggy"], ["noisy", "clean", "foggy"]),
        (["Day", "day", "day", "night"], ["day", "night"]),
        ([10, 9, 0.5, -1], ["-1", "0.5", "9", "10"]),
        ([3, 2, 1, 0], ["0", "1", "2", "3"]),
        (["0.00", "0.10", "0"], ["0.00", "0.10"]),
        (["foggy"], ["foggy"]),
        (["07", "7"], ["07", "7"]),
        ([10, "best", 9], ["10", "best", "9"]),
        (["blur1", "blur1", "blur1", "blur1", "blur2"], ["blur1", "blur2"]),
    ],
)
def test_undeclared_phases(labels, phases):
    assert order(rx.from_records(in_phases(*labels), reduce="mean")) == phases


def test_declared_phases_give_the_order():
    assert order(rx.from_records(in_phases("a", "B"), phases=["b", "a", "c"])) == ["b", "a", "c"]
    cube = rx.from_records(in_phases(0, 1, 2), phases=[2, 1, 0])
    assert (order(cube), cube.count()) == (["2", "1", "0"], 3)


def test_a_mistyped_phase_gets_the_nearest_name(rows, refused):
    rows[30]["phase"] = "cluter"
    refused(rows, "row 31", "'cluter'", "'clutter'?")
    refused(in_phases("clutter", "interacton", "clean"), "'interaction'?")
    refused(in_phases(*["foggy", "sunny"] * 4, "fogy"), "'foggy'?")
    refused(in_phases("a", "b", "c"), "'c'", "--phases", phases=["a", "b"])
    refused(in_phases("wet", "dry", "ｗｅｔ"), "'wet'?")
    refused(in_phases("3.1", "3.10"), "'3.10'", "--phases")


def test_ignored_views_and_ablations_are_counted(rows, same):
    extra = [rows[0] | {"phase": "ego", "rmse": None}] + [rows[0] | {"frame_budget": 8}] * 2
    cube = rx.from_records([row | {"frame_budget": 0} for row in rows] + extra)
    same(cube)
    assert [counts(cube)[f"n_{n}"] for n in ("rows", "used", "ignored", "ablation")] == [
        51,
        48,
        1,
        2,
    ]


def test_losing_all_rows_is_never_silent(rows, refused, noted):
    refused(in_phases("ego"), "ignored phase", protocol="rpx")
    refused(in_phases(0, frame_budget=4), "ablation", protocol="rpx")
    refused(in_phases(0, frame_budget="all"), "'frame_budget'", "not a number", protocol="rpx")
    refused([row | {"rmse": None} for row in rows], "every row", "'rmse'", missing="drop")
    with noted("lost_runs"):
        failed = dict.fromkeys(["absrel", "rmse", "silog", "delta1"]) | {"model": "c"}
        rx.from_records([*rows, rows[0] | failed], missing="drop")


@pytest.mark.parametrize("task", ["T4", "relative_camera_pose"])
def test_pose_ignores_interaction_unless_the_metrics_are_named(task):
    records = in_phases(*RPX, **POSE | {"task": task})
    cube = rx.from_records(records)
    assert (cube.task.item(), order(cube)) == (task, ["clutter", "clean"])
    assert counts(cube)["n_ignored"] == 1
    assert order(rx.from_records(records, metrics=["auc_5deg"])) == RPX
    assert order(rx.from_records(records[::2], metrics=["auc_5deg"])) == ["clutter", "clean"]


def test_without_a_vector_the_catalogue_picks_the_columns(refused):
    cube = rx.from_records(in_phases(0, delta1=0.5, frame=3, tae=float("nan")))
    assert order(cube, "metric") == ["rmse", "delta1"]
    unknown = [{"scene": "s", "phase": 0, "smape": 3, "note": "x", "mase": 0.5}]
    refused(unknown, "'smape', 'mase'", "--metrics")


def test_a_mistyped_metric_gets_the_nearest_name(rows, refused):
    refused(rows, "'absrell'", "'absrel'?", metrics=["absrell"])
    refused(rows, "'rsme'", "'rmse'?", bounds={"rsme": (0, 1)})


def test_a_file_that_lacks_a_metric_is_not_dropped_whole(rows, write, refused):
    lacking = [{k: v for k, v in row.items() if k != "silog"} for row in rows[24:]]
    paths = [write("a.csv", rows[:24]), write("b.csv", lacking)]
    refused(paths, "b.csv", "'silog'", missing="drop")


def test_columns_and_bounds_stand_in_for_a_protocol(refused):
    records = [{"dataset": "d", "scene": "x", "horizon": h, "smape": 3, "err": 1} for h in "ab"]
    columns = {"scene": "dataset", "phase": "horizon", "rmse": "err"}
    cube = rx.from_records(records, columns=columns, bounds={"smape": (0, 200)})
    assert (cube.scene.item(), order(cube, "metric")) == ("d", ["smape", "rmse"])
    np.testing.assert_array_equal(cube.worst, [[200, np.nan]])
    used = json.loads(cube.attrs["protocol"])
    assert used["tasks"]["unspecified"]["metrics"]["smape"]["worst"] == 200
    assert rx.from_records(records, protocol=rx.Protocol.from_dict(used)).equals(cube)
    refused(records, "'datset'", "'dataset'?", columns=columns | {"scene": "datset"})
    refused(records, "scene=dataset?", columns={"dataset": "scene"})


def test_a_named_metric_without_bounds_has_none():
    assert rx.from_records(in_phases(0, x=1), metrics=["x"]).best.isnull().all()


def test_two_columns_for_one_metric_must_agree(refused):
    assert rx.from_records(in_phases(0, idsw=3, id_sw=3), metrics=["id_sw"]).max() == 3
    refused(in_phases(0, idsw=3, id_sw=4), "both stand for", metrics=["id_sw"])


@pytest.mark.parametrize("role", ["tier", "cluster"])
def test_a_scene_has_one_tier_and_one_cluster(role, refused):
    records = in_phases(0, **{role: "x"}) + in_phases(1, **{role: "y"})
    refused(records, f"two {role}s", "'x'", "'y'", "row 1", "row 2")
    records[0]["task"], records[1]["task"] = "one", "two"
    assert rx.from_records(records)[f"scene_{role}"].values.tolist() == [["x"], ["y"]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": {"delta1": (0.95, 0.5)}},
        {"metrics": [rx.MetricSpec("delta1", best=1, worst=0)]},
        {"protocol": rx.Protocol(metrics={"delta1": {"best": 1, "worst": 0.2}})},
    ],
)
def test_one_value_beyond_a_theoretical_best_is_refused(options, refused):
    records = in_phases(0, delta1=0.1) * 99 + in_phases(0, delta1=1.5)
    refused(records, "row 100", "theoretical best", **options)


def test_rounding_other_windows_and_chosen_bests_are_no_wrong_unit():
    assert rx.from_records(in_phases(0, delta1=1.0000001)).max() > 1
    assert rx.from_records(in_phases(0, delta1=84), bounds={"delta1": (100, 0)}).max() == 84
    assert rx.from_records(in_phases(0, c2st=0.4), bounds={"c2st": (0.5, 1)}).min() == 0.4


def test_records_without_phases_have_one():
    cube = rx.from_records([{"scene": n, "acc": n % 2} for n in range(10)], maximize=["acc"])
    assert cube.phase.item() == "all"
    assert rx.means(cube).overall_mean.item() == 0.5
    assert rx.summarize(cube).phi.isnull().all()
    assert rx.from_records([{"scene": 1, "rmse": 1}], phases=["test"]).phase.item() == "test"


def test_a_phase_is_needed_where_others_have_one(write, refused):
    paths = [write("a.csv", in_phases("wet")), write("b.csv", [{"scene": "t", "rmse": 1}])]
    refused(paths, "b.csv", "'phase'", "empty")
    refused([{"scene": "s", **POSE}], "no column 'phase'", "'clutter'")


def test_one_models_own_phase_is_rare():
    records = [row for model in "abc" for row in in_phases("wet", "dry", model=model)]
    records += in_phases("icy", model="c")
    assert rx.from_records(records).phase_rare.values.tolist() == [[False, False, True]]
    assert not rx.from_records(records, phases=["wet", "dry", "icy"]).phase_rare.any()


def test_the_ego_view_is_ignored_in_the_tracking_scripts_tables(rows, same):
    ego = [row | {"dataset_protocol": "ego", "phase": 0, "rmse": 2} for row in rows[:5]]
    cube = rx.from_records([row | {"dataset_protocol": "mos"} for row in rows] + ego)
    same(cube)
    assert counts(cube)["n_ignored"] == 5


@pytest.mark.parametrize("options", [{}, {"metrics": ["rmse", "delta1"]}, {"minimize": ["rmse"]}])
def test_rpxs_name_thresholds_and_metres_stay_with_its_records(options):
    prices = rx.from_records(in_phases("short", "long", rmse=550, delta1=0.5), **options)
    used = json.loads(prices.attrs["protocol"])
    assert (used["name"], used.get("thresholds")) == ("custom", None)
    np.testing.assert_array_equal(prices.worst, [[np.nan, 0]])
    assert prices.direction.values.tolist() == [[-1, 1]]
    again = rx.from_records(
        in_phases("long", rmse=5, delta1=1), protocol=rx.Protocol.from_dict(used)
    )
    np.testing.assert_array_equal(again.worst, prices.worst)
    depths = rx.from_records(in_phases("clutter", "clean", delta1=0.5), **options)
    assert json.loads(depths.attrs["protocol"])["name"] == "rpx"
    assert depths.worst.values.tolist() == [[2, 0]]


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "rpx"},
        {"protocol": rx.Protocol.rpx()},
        {"protocol": rx.Protocol(metrics=["rmse"])},
        {"bounds": {"rmse": (0, 2)}},
    ],
)
def test_the_window_in_metres_can_be_asked_for(options):
    assert rx.from_records(in_phases("wet", "dry"), **options).worst.item() == 2


def test_tasks_with_scenes_of_their_own_cost_their_cells(write):
    table = pd.DataFrame(
        {"scene": np.tile(np.arange(20_000), 2), "phase": np.repeat([0, 5], 20_000)}
    )
    table = table.assign(task=table.scene // 200, acc=table.scene % 7 / 7)
    tasks = rx.read_tasks(write("a.csv", table.to_csv(index=False)), maximize=["acc"])
    assert sum(cube.size for cube in tasks.cubes) < 20 * len(table)
    own = tasks["42"].squeeze(drop=True).sel(phase="5").to_series()
    assert own.to_dict() == pytest.approx({str(n): n % 7 / 7 for n in range(8400, 8600)})


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"missing": "ignore"}, "missing must be"),
        ({"shards": "no"}, "shards must be"),
        ({"metrics": []}, "metrics is empty"),
        ({"metrics": ["rmse", "RMSE"]}, "twice"),
        ({"metrics": {"rmse", "absrel"}}, "must be a list"),
        ({"metrics": ["scene"]}, "scene"),
        ({"phases": []}, "phases is empty"),
        ({"bounds": {"rmse": (1, 1)}}, "must differ"),
        ({"bounds": {"rmse": 2}}, "pair"),
        ({"columns": ["scene"]}, "columns must be"),
        ({"columns": {"cluster": "site"}}, "no column 'site'"),
        ({"columns": {"cluster": "scene"}}, "named for another use"),
        ({"protocol": {"name": "x"}}, "from_dict"),
    ],
)
def test_bad_options_are_named(options, cause, rows, refused):
    refused(rows, cause, **options)


@pytest.mark.parametrize("n_frames", [1001, 100_000])
@pytest.mark.parametrize("task", ["T1", "other"])
def test_a_frame_index_is_not_taken_for_the_phase(n_frames, task):
    table = pl.DataFrame({"phase": range(n_frames), "scene": "s", "task": task, "rmse": 1})
    with pytest.raises(rx.RpxError, match="limit of 1,000 phases"):
        rx.from_records(table)


def test_a_cube_past_the_limit_is_refused_before_it_is_allocated():
    table = pl.DataFrame({"model": range(15_000), "scene": range(15_000), "phase": 0, "rmse": 1})
    tracemalloc.start()
    try:
        with pytest.raises(rx.RpxError, match="15,000 models × 1 task × 15,000 scenes"):
            rx.from_records(table)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_other_limits(refused, write):
    wide = {f"m{k}": 1 for k in range(129)}
    refused(in_phases(0, **wide), "limit of 128", metrics=list(wide))
    assert rx.from_records(in_phases(0, **wide), metrics=list(wide)[1:]).count() == 128
    assert rx.from_records(in_phases(*range(1000))).count() == 1000
    refused([in_phases(0, task=n)[0] for n in range(10_001)], "limit of 10,000")
    refused(in_phases(0, model="x" * 1001), "limit of 1,000")
    refused(write("a.csv", "scene,rmse\n" + "x" * 80_000_000), "line 2", "limit")


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_real_cells_equal_pandas(name, real_data, real_cube):
    cube = real_cube(name)
    table = pd.read_csv(real_data / name / "records.csv")
    keys = [key for key in cube.dims if key in table]
    means = table.groupby(keys)[cube.metric.values].mean().rename_axis(columns="metric").stack()
    found = cube.squeeze(drop=True).to_series().dropna()
    assert found.to_dict() == pytest.approx(means.to_dict(), rel=1e-14, abs=0)


def test_real_gaps_are_refused_or_dropped_and_counted(real_data, refused):
    path = real_data / "sbibm" / "records.csv"
    table = pd.read_csv(path)
    bad = ~np.isfinite(table["ksd"])
    refused(path, f"line {bad.idxmax() + 2}, column 'ksd'", metrics=["c2st", "ksd"])
    cube = rx.read(path, metrics=["c2st", "ksd"], missing="drop")
    assert counts(cube)["n_missing"] == bad.sum() > 0
    assert cube.count() == len(table) + (~bad).sum()
    assert cube.sel(metric="c2st").sum() == pytest.approx(table["c2st"].sum())


def test_the_published_forecasts_equal_pandas(real_data):
    folder, column = (
        real_data / "gift_eval" / "published",
        "eval_metrics/mean_weighted_sum_quantile_loss",
    )
    cube = rx.read(
        folder / "{model}" / "all_results.csv",
        split={"dataset": "{scene}/{phase}"},
        columns={"crps": column},
        minimize=["crps"],
    )
    expected = {
        (path.parent.name, *name.rsplit("/", 1)): value
        for path in folder.glob("*/all_results.csv")
        for name, value in pd.read_csv(path, index_col="dataset")[column].items()
    }
    assert cube.squeeze(drop=True).to_series().dropna().to_dict() == pytest.approx(expected, 1e-12)


def test_the_published_codecs_equal_pandas(real_data):
    folder = real_data / "coolchic" / "results"
    cube = rx.read(
        folder / "{model}" / "image-{task}.tsv",
        columns={"scene": ["seq_name", "seq"], "phase": ["lmbda", "lambda"]},
        maximize=["psnr_db"],
        minimize=["rate_bpp"],
    )
    expected = {}
    for path in folder.glob("*/image-*.tsv"):
        table = pd.read_csv(path, sep="\t").rename(columns={"seq": "seq_name", "lambda": "lmbda"})
        cells = table.groupby(["seq_name", "lmbda"])[["psnr_db", "rate_bpp"]].mean().stack()
        expected |= {(path.parent.name, path.stem[6:], *key): x for key, x in cells.items()}
    found = cube.assign_coords(phase=cube.phase.astype(float)).to_series().dropna()
    assert found.to_dict() == pytest.approx(expected, 1e-12)
    status = rx.summarize(cube).status.sel(task="kodak")
    assert (status.drop_sel(model="v1.0") == "ok").all()
