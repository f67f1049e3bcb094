import json
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cli.outputs import check_outputs

RECORDS = rx.simulate(n_models=3, n_scenes=12, tiers=True, n_clusters=6, rng=0)
IS_NEW = RECORDS.model == "model-02"
OLD, NEW = RECORDS[~IS_NEW], RECORDS[IS_NEW]
RPX = ["clutter", "interaction", "clean"]

# Another benchmark's layout: nothing in it can be read without options.
FOREIGN = RECORDS.assign(
    phase=RECORDS.phase.map(dict(zip(RPX, ["night", "day", "dusk"], strict=True))), task="forecast"
).rename(columns={"scene": "dataset", "cluster": "site", "absrel": "loss", "rmse": "RMS error"})
FOREIGN_OPTIONS = {
    "metrics": ["loss", "rmse"],
    "bounds": {"loss": (0, 1), "rmse": (0, 3)},
    "columns": {"scene": "dataset", "cluster": "site", "rmse": "RMS error"},
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    rows.to_csv(name, index=False)
    return name


def board(rows=OLD, name="board.nc", **options):
    rx.save(rx.read(csv(f"{Path(name).stem}.csv", rows), **options), name)
    return name


def assert_same_cube(found, expected):
    xr.testing.assert_identical(found.drop_attrs(), expected.drop_attrs())
    protocols = [rx.Protocol.from_dict(json.loads(c.attrs["protocol"])) for c in (found, expected)]
    for task in expected.task.values:
        assert protocols[0].for_task(task) == protocols[1].for_task(task)


@pytest.mark.parametrize(
    "wrap", [lambda c: c, xr.DataArray.to_dataset, lambda c: rx.analyze(c, n_resamples=50)]
)
def test_an_archive_reads_as_its_cube(wrap):
    cube = rx.from_records(RECORDS)
    rx.save(wrap(cube), "board.NC")
    xr.testing.assert_identical(rx.read("board.NC"), cube)


@pytest.mark.parametrize(
    "results",
    [
        rx.summarize,
        lambda cube: rx.summarize(cube).phi,
        lambda cube: xr.DataTree.from_dict({"summary": rx.summarize(cube)}),
        lambda cube: xr.Dataset({"value": 1}),
    ],
)
def test_results_without_a_cube_are_no_input(results):
    rx.save(results(rx.from_records(OLD)), "summary.nc")
    with pytest.raises(rx.RpxError, match=r"summary\.nc holds results without their cube"):
        rx.read("summary.nc")


# Growing a leaderboard


def test_records_beside_an_archive_give_the_one_read():
    grown = rx.read([csv("new.csv", NEW), board()])
    xr.testing.assert_identical(grown, rx.read(["board.csv", "new.csv"]))


def test_earlier_models_keep_their_intervals():
    grown = rx.read([board(), csv("new.csv", NEW[NEW.scene != NEW.scene.min()])])
    before, after = (rx.bootstrap(c, n_resamples=50, rng=0) for c in (rx.read("board.nc"), grown))
    xr.testing.assert_allclose(after.sel(model=before.model), before, rtol=1e-10)


def test_archives_join_each_other():
    board(NEW, "other.nc")
    assert_same_cube(rx.read([board(), "other.nc"]), rx.from_records(RECORDS))
    assert_same_cube(rx.read("*.nc"), rx.from_records(RECORDS))


USUAL_NAMES = {"dataset": "scene", "site": "cluster", "RMS error": "rmse"}
NEW_FILES = {
    "alike": (lambda rows: rows, {}),
    "the same options again": (lambda rows: rows, FOREIGN_OPTIONS),
    "phases in another order": (lambda rows: rows[::-1], {}),
    "phases in another case": (lambda rows: rows.assign(phase=rows.phase.str.upper()), {}),
    "the usual column names": (lambda rows: rows.rename(columns=USUAL_NAMES), {}),
    "its own column names": (
        lambda rows: rows.rename(columns={"dataset": "data", "loss": "l"}),
        {"columns": {"scene": "data", "loss": "l"}},
    ),
    "no clusters or tiers": (lambda rows: rows.drop(columns=["site", "difficulty"]), {}),
    "more metrics": (lambda rows: rows.assign(mota=0.5), {}),
}


@pytest.mark.parametrize("name", NEW_FILES)
def test_new_records_are_read_under_the_archives_protocol(name):
    change, options = NEW_FILES[name]
    paths = [board(FOREIGN[~IS_NEW], **FOREIGN_OPTIONS), csv("new.csv", change(FOREIGN[IS_NEW]))]
    grown = rx.read(paths, **options)
    assert_same_cube(grown, rx.from_records(FOREIGN, **FOREIGN_OPTIONS))

    # The grown archive can grow again.
    rx.save(grown, "board.nc")
    third = FOREIGN[IS_NEW].assign(model="third")
    expected = rx.from_records(pd.concat([FOREIGN, third]), **FOREIGN_OPTIONS)
    assert_same_cube(rx.read(["board.nc", csv("third.csv", third)]), expected)


@pytest.mark.parametrize(
    "keep",
    [
        lambda rows: rows[rows.dataset > rows.dataset.min()],
        lambda rows: rows[rows.phase != "night"],
        lambda rows: rows.assign(dataset=rows.dataset.replace(rows.dataset.min(), "unseen")),
        lambda rows: rows.assign(task="another"),
    ],
)
def test_new_records_may_cover_other_scenes_phases_or_tasks(keep):
    paths = [board(FOREIGN[~IS_NEW], **FOREIGN_OPTIONS), csv("new.csv", keep(FOREIGN[IS_NEW]))]
    assert_same_cube(rx.read(paths), rx.read(["board.csv", "new.csv"], **FOREIGN_OPTIONS))


@pytest.mark.parametrize("name", ["gift_eval", "dysts", "sbibm"])
def test_a_real_leaderboard_grows_by_a_model(real_data, real_cube, name):
    rows = pd.read_csv(real_data / name / "records.csv", dtype=str)
    is_new = rows.model == rows.model.min()
    paths = [board(rows[~is_new], protocol=real_data / name / "protocol.toml")]
    assert_same_cube(rx.read([*paths, csv("new.csv", rows[is_new][::-1])]), real_cube(name))


def test_a_selection_with_edited_bounds_sets_the_rules_for_new_records():
    def edit(cube):
        cube = cube.sel(metric=["rmse", "silog"], phase=["clutter", "clean"])
        return cube.assign_coords(worst=cube.worst * 2)

    rx.save(edit(rx.from_records(OLD)).isel(task=0), "board.nc")
    grown, expected = rx.read(["board.nc", csv("new.csv", NEW)]), edit(rx.from_records(RECORDS))
    xr.testing.assert_equal(
        grown.drop_vars(["phase_order", "metric_order"]),
        expected.drop_vars(["phase_order", "metric_order"]),
    )
    assert grown.phase_order.values.tolist() == [[0, 1]]


def test_an_archive_of_a_hand_built_cube_grows_too():
    rx.save(rx.from_records(OLD).reset_coords(drop=True).drop_attrs(), "board.nc")
    ablations = NEW.assign(frame_budget=8, rmse=9.0)
    grown = rx.read(["board.nc", csv("new.csv", pd.concat([NEW, ablations]))])
    xr.testing.assert_equal(grown, rx.from_records(RECORDS))


def test_records_replace_an_archives_run_only_when_asked_and_wherever_they_are_listed():
    rerun = NEW[NEW.scene != NEW.scene.min()].assign(rmse=1.0)
    paths = [csv("new.csv", rerun), board(RECORDS)]
    with pytest.raises(rx.RpxError, match=r"'model-02'.* in board\.nc, and new\.csv.*--replace"):
        rx.read(paths)
    assert_same_cube(rx.read(paths, replace=True), rx.from_records(pd.concat([OLD, rerun])))
    with pytest.raises(rx.RpxError, match="replace must be True or False"):
        rx.read(paths, replace="no")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.drop(columns="rmse"), r"protocol of board\.nc: new\.csv.*no column.*'rmse'"),
        (NEW.assign(phase=NEW.phase.replace("clean", "rain")), "the phase 'rain'"),
        (NEW.assign(cluster="x"), r"'scene_cluster'.*board\.nc has .* new\.csv has 'x'"),
    ],
)
def test_records_that_do_not_fit_the_archive_are_refused(rows, message):
    with pytest.raises(rx.RpxError, match=message):
        rx.read([board(), csv("new.csv", rows)])


# Options given with an archive

OTHER = rx.Protocol(
    name="other",
    phases=["Clean", "clutter"],
    ignore_phases=["interaction"],
    floor=0.05,
    condition_limit=500,
    metrics={
        "silog": {"worst": 50, "weight": 3},
        "error": {"best": 0, "worst": 1, "aliases": ["rmse"]},
    },
)


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": ["delta1", "ABSREL"]},
        {"bounds": {"rmse": (0.1, 5)}},
        {"phases": ["clean", "clutter", "interaction"]},
        {"protocol": rx.Protocol.rpx()},
        {"protocol": OTHER},
        {"protocol": OTHER, "metrics": ["silog"], "bounds": {"silog": (1, 30)}},
        {"columns": {"scene": "scene", "tier": "difficulty"}, "missing": "drop", "shards": True},
    ],
)
def test_options_mean_for_an_archive_what_they_mean_for_its_records(options):
    ragged = pd.concat([OLD[1:], OLD[3:30].assign(task="another")])
    found = rx.read(board(ragged), **options)
    assert_same_cube(found, rx.read("board.csv", **options))
    assert [entry["path"] for entry in json.loads(found.attrs["inputs"])] == ["board.csv"]
    grown = rx.read(["board.nc", csv("new.csv", NEW)], **options)
    assert_same_cube(grown, rx.read(["board.csv", "new.csv"], **options))


def test_options_leave_a_selections_draws_and_the_users_coordinates():
    rows = pd.concat([OLD, NEW[NEW.scene != NEW.scene.min()]])
    selection = rx.from_records(rows).sel(model=["model-02"]).assign_coords(size=("model", [7]))
    rx.save(selection, "board.nc")
    xr.testing.assert_equal(rx.read("board.nc", bounds={"rmse": (0, 2)}), selection)


def test_a_protocol_without_phases_leaves_each_task_its_order():
    backwards = FOREIGN.rename(columns={"dataset": "scene"})[::-1].assign(task="hindcast")
    board(pd.concat([backwards, backwards[::-1].assign(task="forecast")]), metrics=["silog"])
    options = {"protocol": rx.Protocol(metrics=["silog"])}
    assert_same_cube(rx.read("board.nc", **options), rx.read("board.csv", **options))


def test_options_do_not_lose_a_run_whose_label_reading_would_trim():
    rx.save(rx.from_records(OLD).assign_coords(model=[" a", "b"]), "board.nc")
    with pytest.raises(rx.RpxError, match="change its labels"):
        rx.read("board.nc", metrics=["rmse"])


JOINED = rx.Protocol(phases=["clutter", "clean"], aliases={"interaction": "clutter"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["rmse", "mota"]}, r"'mota'.*'silog', 'delta1'\."),
        ({"bounds": {"mota": (1, 0)}}, "'mota'"),
        ({"phases": ["clutter", "clean"]}, "'interaction'"),
        ({"phases": [*RPX, "rain"]}, "a phase that it lacks"),
        ({"protocol": JOINED}, "join phases"),
        ({"protocol": rx.Protocol(ablation_column="stride")}, "ablations"),
        ({"protocol": rx.Protocol(columns={"cluster": "site"})}, "cluster from a column 'site'"),
        ({"columns": {"tier": "cluster"}}, "tier from a column 'cluster'"),
        ({"columns": {"rmse": "absrel"}}, "rmse from a column 'absrel'"),
    ],
)
def test_options_that_need_the_records_are_refused(options, message):
    with pytest.raises(rx.RpxError, match=rf"archive board\.nc.*{message}"):
        rx.read(board(), **options)


def test_a_metric_that_a_task_or_a_cell_of_an_archive_lacks_is_named():
    cube = rx.from_records(pd.concat([OLD, OLD.assign(task="other", rmse=None)]))
    rx.save(cube, "board.nc")
    with pytest.raises(rx.RpxError, match="task 'other' lacks a finite value of 'rmse'"):
        rx.read("board.nc", metrics=["rmse"])
    cube[0, 0, 0, 0, 0] = float("nan")
    rx.save(cube, "board.nc")
    with pytest.raises(rx.RpxError, match="cells lack one of their metrics"):
        rx.read("board.nc", bounds={"rmse": (0, 1)})


def test_metrics_cannot_be_left_out_once_rows_were_dropped_for_them():
    board(OLD.assign(rmse=OLD.rmse.where(OLD.index != 0)), missing="drop")
    with pytest.raises(rx.RpxError, match="dropped for missing values"):
        rx.read("board.nc", metrics=["absrel"])


def test_options_do_not_flatten_a_users_dimension():
    rx.save(rx.from_records(OLD).expand_dims(seed=[1, 2]), "board.nc")
    with pytest.raises(rx.RpxError, match="dimension 'seed'"):
        rx.read("board.nc", metrics=["absrel"])


# Outputs


def check(paths, output, **options):
    check_outputs(paths, ["elsewhere.html", output], rx.read(paths, **options))


@pytest.mark.parametrize("paths", ["runs/a.csv", "runs", "*/*.csv", "link.csv"])
@pytest.mark.parametrize("output", ["runs/../runs/a.csv", "link.csv", "link.nc", "hard.json"])
def test_an_output_never_overwrites_records(paths, output):
    csv("runs/a.csv", OLD)
    for link in ("link.csv", "link.nc"):
        Path(link).symlink_to("runs/a.csv")
    Path("hard.json").hardlink_to("runs/a.csv")
    with pytest.raises(rx.RpxError, match="would overwrite the records"):
        check_outputs(paths, ["elsewhere.html", output], None)
    check_outputs(paths, [csv("table.csv", NEW)], None)


def test_an_input_archive_may_be_overwritten_with_all_that_it_holds():
    check([board(), csv("new.csv", NEW)], "board.nc")
    check("board.nc", "board.nc", bounds={"rmse": (0, 9)})
    check([board(RECORDS), csv("new.csv", NEW[3:])], "board.nc", replace=True)


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (lambda cube: cube.isel(model=0), "its runs 'model-03 on T1'"),
        (lambda cube: cube.drop_sel(metric="rmse"), "its metrics 'rmse on T1'"),
        (lambda cube: cube.drop_sel(phase="clean"), "its phases 'clean on T1'"),
        (lambda cube: None, "all its runs"),
    ],
)
def test_an_input_archive_is_not_overwritten_with_less(keep, message):
    cube = keep(rx.read(board()))
    with pytest.raises(rx.RpxError, match=rf"input archive board\.nc, and lose {message}"):
        check_outputs("*.nc", ["./board.nc"], cube)
    check_outputs("board.nc", ["other.nc"], cube)


def test_a_report_does_not_overwrite_an_input_archive_through_a_link():
    Path("report.html").symlink_to(board())
    with pytest.raises(rx.RpxError, match="lose all its runs"):
        check("board.nc", "report.html")


def test_a_leaderboard_that_was_left_out_of_the_inputs_is_not_overwritten():
    paths = [board(), csv("new.csv", NEW)]
    for _ in ("before", "and after it has grown"):
        with pytest.raises(rx.RpxError, match=r"not among the inputs.*'model-01 on T1'"):
            check("new.csv", "board.nc")
        rx.save(rx.read(paths, replace=True), "board.nc")
    with pytest.raises(rx.RpxError, match="lose all its runs"):
        check_outputs("board.csv", ["board.nc"], None)


def test_the_command_that_made_an_archive_can_be_run_again():
    rx.save(rx.read([board(), csv("new.csv", NEW)]), "board.nc")
    for make in (
        lambda: check("board.csv", "board.nc", metrics=["rmse"]),
        lambda: check(csv("moved.csv", OLD), "board.nc"),
        lambda: check(csv("board.csv", OLD[OLD.model == "model-01"]), "board.nc"),
    ):
        with pytest.warns(UserWarning, match="loses its runs .*'model-02 on T1'"):
            make()


def test_anything_else_at_the_output_is_replaced_like_any_file():
    check(csv("more.csv", RECORDS), board())
    check(csv("other.csv", NEW.assign(scene="other " + NEW.scene)), "board.nc")
    rx.save(rx.summarize(rx.read("board.nc")), "summary.nc")
    Path("damaged.nc").write_bytes(Path("board.nc").read_bytes()[:999])
    check_outputs("other.csv", ["summary.nc", "damaged.nc"], None)
