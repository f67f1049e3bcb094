import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rpx_xr as rx

RPX = ["clutter", "interaction", "clean"]
TASKS = {
    "T1": (RPX, ["absrel", "rmse", "silog", "delta1"]),
    "T4": (["clutter", "clean"], ["auc_5deg", "auc_10deg", "auc_20deg"]),
    "own": (["night", "day", "clean"], ["mota", "rmse"]),
}
# "b" lacks a task, and "c" a scene.
RUNS = [(m, t) for m in ("b", "a", "c") for t in TASKS if (m, t) != ("b", "T4")]


def synthetic_records():
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "task": task, "scene": f"{task[0]}{scene}", "phase": phase}
        | {"tier": ["easy", "hard"][scene % 2], "cluster": f"site{scene // 2}"}
        | {metric: rng.uniform(0.1, 0.4) for metric in TASKS[task][1]}
        for model, task in RUNS
        for scene in range(7 if model == "c" else 8)
        for phase in TASKS[task][0]
    ]
    return pd.DataFrame(rows)


RECORDS = synthetic_records()
WHOLE = rx.from_records(RECORDS)


def cube_of(query, **options):
    return rx.from_records(RECORDS.query(query), **options)


def provenance(cube):
    return {key: json.loads(cube.attrs[key]) for key in ("inputs", "protocol", "read_options")}


def assert_same_cube(found, expected):
    xr.testing.assert_identical(found.drop_attrs(), expected.drop_attrs())
    assert provenance(found)["protocol"] == provenance(expected)["protocol"]
    assert {k: v.dtype.kind for k, v in found.coords.items()} == {
        k: v.dtype.kind for k, v in expected.coords.items()
    }


@settings(max_examples=8)
@given(
    keys=st.sampled_from([["model"], ["task"], ["scene"], ["model", "task", "scene"]]),
    n_files=st.integers(1, 4),
    seed=st.integers(0, 1000),
)
def test_split_reads_combine_to_the_one_read(tmp_path_factory, keys, n_files, seed):
    folder = tmp_path_factory.mktemp("split")
    groups = RECORDS.groupby(keys).ngroup()
    files = []
    for number, rows in RECORDS.groupby(
        np.random.default_rng(seed).integers(n_files, size=99)[groups]
    ):
        files.append(folder / f"{number}.csv")
        rows.to_csv(files[-1], index=False)
    combined, expected = rx.combine(map(rx.read, files)), rx.read(files)
    assert_same_cube(combined, expected)
    assert provenance(combined) == provenance(expected)


@pytest.mark.parametrize("name", ["gift_eval", "dysts", "sbibm"])
def test_real_data_split_by_model_gives_the_same_results(real_data, real_cube, name):
    rows = pd.read_csv(real_data / name / "records.csv", dtype=str)
    protocol = real_data / name / "protocol.toml"
    halves = rows.groupby(rows.groupby("model").ngroup() % 2 == 0)
    combined = rx.combine(rx.from_records(half, protocol=protocol) for _, half in halves)
    assert_same_cube(combined, real_cube(name))


@pytest.mark.parametrize("dim", WHOLE.dims)
@pytest.mark.parametrize("scalars", [False, True])
def test_selections_combine_to_their_cube(dim, scalars):
    if scalars:
        pieces = [WHOLE.isel({dim: at}) for at in reversed(range(WHOLE.sizes[dim]))]
    else:
        pieces = [WHOLE.isel({dim: slice(1, None)}).T, WHOLE.isel({dim: [0]})]
    xr.testing.assert_identical(rx.combine(pieces), WHOLE)


def test_a_selection_of_models_keeps_its_draws():
    alone = rx.combine([WHOLE.sel(model="c", task="T1")])
    found, expected = (rx.bootstrap(c, n_resamples=50, rng=0).ci_low for c in (alone, WHOLE))
    np.testing.assert_allclose(found.squeeze(), expected.sel(model="c", task="T1"), rtol=1e-10)


def test_chunked_cubes_combine_and_inputs_are_not_modified():
    pieces = [WHOLE.sel(model=["a", "b"]), WHOLE.sel(model=["b", "c"]).chunk(scene=3)]
    copies = [piece.copy(deep=True) for piece in pieces]
    combined = rx.combine(pieces, replace=True)
    assert_same_cube(combined, WHOLE)
    combined[:] = 0
    combined.best[:] = 0
    combined.attrs.clear()
    for piece, copy in zip(pieces, copies, strict=True):
        xr.testing.assert_identical(piece, copy)
    assert pieces[1].chunks


def test_phases_found_in_another_order_follow_the_first_cube():
    backwards = rx.from_records(RECORDS.query("model != 'b'")[::-1])
    assert backwards.phase_order.sel(task="own", phase="night") == 2
    assert_same_cube(rx.combine([cube_of("model == 'b'"), backwards]), WHOLE)


def test_numeric_phases_are_merged_in_numeric_order():
    rows = [{"scene": "s", "phase": p, "rmse": p} for p in (10, 1000, 5, 100)]
    combined = rx.combine([rx.from_records(rows[:2]), rx.from_records(rows[2:])])
    assert_same_cube(combined, rx.from_records(rows))


@pytest.mark.parametrize("first", ["clean", "night"])
def test_a_file_for_each_phase_combines_to_the_one_read(first):
    rows = [{"scene": s, "phase": p, "mota": 0.5} for p in (first, "fog", "rain") for s in "ab"]
    combined = rx.combine(rx.from_records(rows[at : at + 2]) for at in (0, 2, 4))
    xr.testing.assert_identical(combined.drop_attrs(), rx.from_records(rows).drop_attrs())


def test_a_phase_that_one_model_brings_is_rare_as_in_one_read():
    odd = RECORDS.query("model == 'c' and task == 'own' and phase == 'day'").assign(phase="fog")
    combined = rx.combine([WHOLE, rx.from_records(odd)])
    assert combined.phase_rare.sel(task="own", phase="fog")
    assert_same_cube(combined, rx.from_records(pd.concat([RECORDS, odd])))


def test_the_per_task_form_combines_to_one():
    combined = rx.combine(
        [rx.Tasks(rx.Tasks.of(cube_of("model != 'c'")).values()), cube_of("model == 'c'")]
    )
    assert isinstance(combined, rx.Tasks)
    assert_same_cube(combined.to_cube(), WHOLE)


def test_a_second_read_can_add_a_metric_to_every_run():
    halves = [cube_of("task == 'T1'", metrics=names) for names in (["rmse"], ["absrel", "silog"])]
    combined = rx.combine(halves)
    expected = cube_of("task == 'T1'", metrics=["rmse", "absrel", "silog"])
    xr.testing.assert_equal(combined, expected)
    used = rx.Protocol.from_dict(provenance(combined)["protocol"]).for_task("T1")
    assert [spec.name for spec in used.metrics] == ["rmse", "absrel", "silog"]
    reads = provenance(combined)["read_options"]["combined"]
    assert [read["metrics"] for read in reads] == [["rmse"], ["absrel", "silog"]]


def test_tasks_read_under_different_protocols_keep_their_own():
    mine = rx.Protocol(
        name="mine",
        phases=["clean", "day", "night"],
        floor=0.1,
        metrics={"rmse": {"best": 0, "worst": 9, "weight": 2}},
    )
    pieces = {"own": cube_of("task == 'own'", protocol=mine), "T1": cube_of("task == 'T1'")}
    combined = rx.combine(pieces.values())
    protocol = rx.Protocol.from_dict(provenance(combined)["protocol"])
    assert protocol.name == "mine + rpx"
    again = cube_of("task != 'T4'", protocol=protocol)
    xr.testing.assert_equal(combined, again)
    for task, piece in pieces.items():
        found, expected = (rx.summarize(c).sel(task=task) for c in (combined, piece))
        np.testing.assert_allclose(found.jedi, expected.jedi, rtol=1e-12)
        np.testing.assert_allclose(found.phi, expected.phi, rtol=1e-12)


def test_tiers_come_from_whichever_cube_has_them_in_any_case():
    without = rx.from_records(RECORDS.query("model == 'b'").drop(columns=["tier", "cluster"]))
    shouted = cube_of("model == 'c'")
    shouted["scene_tier"] = shouted.scene_tier.str.upper()
    assert_same_cube(rx.combine([without, cube_of("model == 'a'"), shouted]), WHOLE)


# Hand-built cubes


def hand_built(model="new", phases=RPX, metrics=TASKS["T1"][1]):
    labels = {"metric": metrics, "scene": ["T1", "T0", "extra"], "phase": phases}
    values = np.random.default_rng(1).uniform(0.1, 0.4, list(map(len, labels.values())))
    return xr.DataArray(values, labels).assign_coords(model=model, task="T1")


@pytest.mark.parametrize("step", [1, -1])
def test_a_hand_built_cube_joins_by_label_under_the_others_protocol(step):
    built = hand_built(phases=RPX[::-1], metrics=TASKS["T1"][1][::-1])
    board = cube_of("task == 'T1'", bounds={"rmse": (0, 7)})
    rows = built.to_dataset("metric").to_dataframe().reset_index()
    expected = rx.from_records(
        pd.concat([RECORDS.query("task == 'T1'"), rows]), bounds={"rmse": (0, 7)}
    )
    assert_same_cube(rx.combine([built, board][::step]), expected)


def test_hand_built_cubes_score_as_they_did_alone():
    first, second = hand_built("x", metrics=["absrel"]), hand_built("y", metrics=["absrel"]) * 1.1
    found = rx.summarize(rx.combine([first, second]))
    for piece in (first, second):
        for name in ("jedi", "phi"):
            alone = rx.summarize(piece)[name]
            np.testing.assert_allclose(found[name].sel(model=piece.model.item()), alone, rtol=1e-12)


def test_a_cube_without_a_model_or_task_gets_the_readers_names():
    combined = rx.combine([hand_built().drop_vars(["model", "task"])])
    assert (combined.model.item(), combined.task.item()) == ("custom", "unspecified")


def test_a_users_dimension_is_joined_and_its_runs_replaced_one_by_one():
    trials = xr.concat([WHOLE, WHOLE * 0.9], pd.Index([1, 2], name="trial"))
    xr.testing.assert_equal(rx.combine([trials.sel(trial=[2]), trials.sel(trial=1)]), trials)
    combined = rx.combine([trials, trials.sel(trial=2, model="a") * 0.5], replace=True)
    ratio = (combined / trials).mean(["task", "scene", "phase", "metric"])
    np.testing.assert_allclose(ratio, [[1, 1, 1], [0.5, 1, 1]])


def test_a_users_coordinates_and_attributes_follow_their_labels():
    cube = WHOLE.assign_coords(
        size=("model", [7, 8, 9]),
        family=("model", ["x", "y", "x"]),
        released=("model", np.arange(3).astype("M8[s]")),
        lab="ours",
    ).assign_attrs(note="mine")
    cube["size"].attrs["units"] = "billions"
    xr.testing.assert_identical(rx.combine(cube.sel(model=m) for m in "cab"), cube)
    partly = rx.combine([cube.sel(model=["a", "b"]), WHOLE.sel(model=["c"])])
    np.testing.assert_array_equal(partly["size"], [7, 8, np.nan])
    assert partly["lab"].values.tolist() == ["ours", "ours", ""]


@pytest.mark.parametrize("step", [1, -1])
def test_a_users_coordinate_that_a_selection_made_a_scalar_goes_back_to_its_dimension(step):
    cube = WHOLE.assign_coords(length=("scene", np.arange(WHOLE.sizes["scene"])))
    pieces = [cube.isel(scene=0), cube.isel(scene=slice(1, None))]
    xr.testing.assert_identical(rx.combine(pieces[::step]), cube)


# Replacing


def test_replacing_takes_the_whole_run_and_no_other(tmp_path):
    old = RECORDS.query("model != 'b'")
    new = old.query("model == 'a' and task == 'own' and scene < 'o5'").assign(rmse=1.0)
    rest = old.query("not (model == 'a' and task == 'own')")
    for name, rows in {"old": old, "new": new}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    pieces = [rx.read(tmp_path / f"{name}.csv") for name in ("old", "new")]
    with pytest.raises(rx.RpxError, match=r"'a'.*'own'.*cubes\[0\].*replace"):
        rx.combine(pieces)
    combined = rx.combine(pieces, replace=True)
    assert "o7" not in combined.scene
    assert_same_cube(combined, rx.from_records(pd.concat([rest, new])))
    runs = [{(r["model"], r["task"]) for r in e["runs"]} for e in provenance(combined)["inputs"]]
    assert (len(runs[0]), ("a", "own") in runs[0], runs[1]) == (5, False, {("a", "own")})


def test_an_input_whose_runs_were_all_replaced_is_forgotten():
    new = RECORDS.query("model == 'a' and scene != 'T0'")
    pieces = [cube_of("model == 'a'"), rx.from_records(new)]
    xr.testing.assert_identical(rx.combine(pieces, replace=True), pieces[1])


def test_a_replacement_may_correct_its_clusters_or_leave_them_unsaid():
    old, rows = cube_of("model == 'a'"), RECORDS.query("model == 'a'")
    moved = rx.from_records(rows.assign(cluster=rows.cluster + "!"))
    assert_same_cube(rx.combine([old, moved], replace=True), moved)
    unsaid = rx.from_records(rows.drop(columns="cluster"))
    assert_same_cube(rx.combine([old, unsaid], replace=True), old)


# Refusals


def changed(column, value):
    return rx.from_records(RECORDS.query("model == 'b' and task == 'T1'").assign(**{column: value}))


def under(**protocol):
    rules = rx.Protocol(**{"metrics": TASKS["T1"][1]} | protocol)
    return cube_of("model == 'b' and task == 'T1'", protocol=rules)


T1_OF_B = "model == 'b' and task == 'T1'"
CONFLICTS = {
    r"'worst'.*'T1'.*'rmse'.*cubes\[0\].*2.0.*cubes\[1\].*3.0": lambda: cube_of(
        T1_OF_B, bounds={"rmse": (0, 3)}
    ),
    r"'best'.*none": lambda: under().assign_coords(best=np.nan, worst=np.nan),
    "'weight'": lambda: under(metrics={m: {"weight": 2} for m in TASKS["T1"][1]}),
    "'log'": lambda: cube_of(T1_OF_B, log=["rmse"]),
    "'jedi_floor'": lambda: under(floor=0.1),
    "'condition_limit'": lambda: under(condition_limit=50),
    "thresholds": lambda: under(thresholds={"phi": 0.5}),
    "metrics.*'T1'.*has 'rmse'": lambda: cube_of(T1_OF_B, metrics=["rmse"]),
    "metrics.*'T1'.*has 'absrel'\\.": lambda: under().sel(metric=["absrel"]),
    "metrics.*'T1'.*'mota'": lambda: hand_built(metrics=[*TASKS["T1"][1], "mota"]),
    "phases.*'T1'.*'clean', 'inter": lambda: cube_of(T1_OF_B, phases=RPX[::-1]),
    "phases.*'T1'.*'clutter', 'clean'": lambda: under().drop_sel(phase=RPX[1]),
    "phases.*'T1'.*'rain'": lambda: cube_of(T1_OF_B, phases=[*RPX, "rain"]),
    "'scene_tier'.*scene 'T1'.*'hard'.*'easy'": lambda: changed("tier", "easy"),
    "'scene_cluster'": lambda: changed("cluster", "elsewhere"),
}


@pytest.mark.parametrize("message", CONFLICTS)
@pytest.mark.parametrize("replace", [False, True])
def test_conflicting_protocols_are_refused(message, replace):
    with pytest.raises(rx.RpxError, match=message):
        rx.combine([cube_of("model == 'a'"), CONFLICTS[message]()], replace=replace)


def test_one_shared_cell_is_refused_even_if_equal():
    pieces = [WHOLE.sel(model="a"), WHOLE.sel(model="b"), WHOLE.sel(model="b", scene="o3")]
    with pytest.raises(rx.RpxError, match=r"cubes\[1\].*cubes\[2\].*'o3'"):
        rx.combine(pieces)


@pytest.mark.parametrize(
    ("cubes", "message"),
    [
        (WHOLE, "DataArray"),
        ([], "empty"),
        (["board.nc"], r"cubes\[0\].* str"),
        ([WHOLE.astype(str)], "numbers"),
        ([WHOLE.drop_vars("scene")], "'scene'"),
        ([WHOLE.expand_dims(trial=[1]), WHOLE], r"cubes\[1\].*'trial'"),
        ([WHOLE.assign_coords(trial=1), WHOLE.assign_coords(trial=2)], r"expand_dims\('trial'\)"),
        ([WHOLE.isel(model=[0, 0])], "model 'a'"),
        ([WHOLE.assign_coords(worst=("model", [1, 2, 3]))], "'worst'.*model"),
        ([WHOLE.assign_attrs(inputs="my files")], "attribute 'inputs'"),
    ],
)
def test_what_is_no_list_of_cubes_is_refused(cubes, message):
    with pytest.raises(rx.RpxError, match=message):
        rx.combine(cubes)


def test_too_large_a_result_is_refused_before_any_value_is_computed():
    def never(block):
        raise AssertionError("computed")

    def piece(prefix):
        names = [f"{prefix}{number}" for number in range(6000)]
        values = da.ones((6000, 6000, 2, 1)).map_blocks(never, meta=np.zeros((0,) * 4))
        return xr.DataArray(
            values, {"model": names, "scene": names, "phase": ["a", "b"], "metric": ["rmse"]}
        )

    with pytest.raises(rx.RpxError, match=r"288,000,000"):
        rx.combine([piece("x"), piece("y")])
