import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.io.archive.losses import lost_cells
from rpx_xr.io.for_check import read_for_check
from tests.io.archive.objects import FORECAST_OPTIONS, FORMAT_1, forecasts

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
    with pytest.raises(rx.RpxError, match=r"summary\.nc .*cube"):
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
        lambda rows: rows.assign(phase=rows.phase.replace("dusk", "fog")),
        lambda rows: rows[rows.phase == "day"].assign(phase="clean"),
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
    with pytest.raises(rx.RpxError, match=r"'model-02'.*board\.nc.*new\.csv.*--replace"):
        rx.read(paths)
    assert_same_cube(rx.read(paths, replace=True), rx.from_records(pd.concat([OLD, rerun])))
    with pytest.raises(rx.RpxError, match=r"replace.*'no'"):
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
        {"log": ["rmse"], "relative_to": "model-01", "baseline": "CLUTTER"},
        {"metrics": ["rmse", "silog"], "minimize": ["silog"], "baseline": "clu"},
        {"where": {"difficulty": ["easy", "hard"]}, "exclude": {"scene": "scene-001"}},
        {"exclude": {"model": "model-01"}},
        {"where": {"task": "T1"}},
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


@pytest.mark.parametrize("phases", [None, ["clean", "clutter"]])
def test_a_phase_is_left_out_of_an_archive_as_out_of_its_records(phases):
    options = {"exclude": {"phase": "interaction"}, "phases": phases}
    xr.testing.assert_equal(rx.read(board(), **options), rx.read("board.csv", **options))
    board(FOREIGN, **FOREIGN_OPTIONS)
    found = rx.read("board.nc", exclude={"phase": "dusk"})
    xr.testing.assert_equal(
        found, rx.read("board.csv", **FOREIGN_OPTIONS, exclude={"phase": "dusk"})
    )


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


JOINED = rx.Protocol(phases=["clutter", "clean"], aliases={"interaction": "clutter"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["rmse", "mota"]}, r"'mota'.*'silog', 'delta1'\."),
        ({"bounds": {"mota": (1, 0)}}, "'mota'"),
        ({"phases": ["clutter", "clean"]}, "'interaction'"),
        ({"phases": [*RPX, "rain"]}, "'rain'"),
        ({"protocol": JOINED}, "'clutter'"),
        ({"protocol": rx.Protocol(ignore_phases=RPX)}, "phase.*'T1'"),
        ({"protocol": rx.Protocol(ablation_column="stride")}, "ablations"),
        ({"protocol": rx.Protocol(columns={"cluster": "site"})}, "cluster.*'site'"),
        ({"columns": {"tier": "cluster"}}, "tier.*'cluster'"),
        ({"columns": {"rmse": "absrel"}}, "rmse.*'absrel'"),
        ({"where": {"step": 5}}, "'step'"),
        ({"na": [-1]}, "--na"),
        ({"split": {"name": "{scene}/{phase}"}}, "--split"),
        ({"baseline": "rain"}, "'rain'"),
        ({"bounds": {"silog": (0, 0.01)}}, "--accept unit"),
    ],
)
def test_options_that_need_the_records_are_refused(options, message):
    with pytest.raises(rx.RpxError, match=rf"archive board\.nc.*{message}"):
        rx.read(board(), **options)


def test_a_metric_that_a_task_of_an_archive_lacks_is_named():
    rx.save(rx.from_records(pd.concat([OLD, OLD.assign(task="other", rmse=None)])), "board.nc")
    with pytest.raises(rx.RpxError, match=r"'other'.*'rmse'"):
        rx.read("board.nc", metrics=["rmse"])


@pytest.mark.parametrize("option", ["where", "exclude"])
@pytest.mark.parametrize("beside", [False, True])
def test_a_label_that_nothing_has_is_refused(option, beside):
    paths = [board(), *[csv("new.csv", NEW)] * beside]
    with pytest.raises(rx.RpxError, match=r"model-1|leave none"):
        rx.read(paths, **{option: {"model": "model-1"}})


def test_a_mistyped_label_beside_a_right_one_is_refused():
    with pytest.raises(rx.RpxError, match="'model-2'"):
        rx.read(
            [board(), csv("new.csv", NEW)], where={"model": ["model-01", "model-02", "model-2"]}
        )


@pytest.mark.parametrize("options", [{"metrics": ["rmse"]}, {"protocol": rx.Protocol(name="own")}])
def test_an_rmse_of_prices_gets_no_window_in_metres_from_an_option(options):
    prices = forecasts("a").rename(columns={"dataset": "scene", "RMS error": "rmse"})
    paths = [board(prices), csv("new.csv", prices.assign(task="another"))]
    assert rx.read(paths, **options).worst.isnull().all()


def test_a_direction_against_an_archives_window_is_refused():
    with pytest.raises(rx.RpxError, match="its window"):
        rx.read(board(), maximize=["rmse"])


def test_a_value_without_a_logarithm_is_refused():
    board(OLD.assign(rmse=OLD.rmse.where(OLD.index != 0, 0)))
    with pytest.raises(rx.RpxError, match=r"'model-01'.*logarithm"):
        rx.read("board.nc", log=["rmse"])


def test_a_worst_bound_cannot_move_once_failures_were_scored_as_it():
    board(OLD.assign(rmse=OLD.rmse.where(OLD.index != 0)), missing="worst")
    assert rx.read("board.nc", bounds={"silog": (1, 25)}).best.sel(metric="silog") == 1
    with pytest.raises(rx.RpxError, match=r"missing.*worst"):
        rx.read("board.nc", bounds={"rmse": (0, 25)})


def test_a_dropped_value_leaves_the_other_metrics_of_an_archive_whole():
    board(OLD.assign(rmse=OLD.rmse.where(OLD.index != 0)), missing="drop")
    found = rx.read("board.nc", metrics=["absrel"])
    xr.testing.assert_equal(found, rx.from_records(OLD, metrics=["absrel"]))


def test_options_keep_a_users_dimension():
    rx.save(rx.from_records(OLD).expand_dims(trial=[1, 2]), "board.nc")
    expected = rx.from_records(OLD, metrics=["absrel"]).expand_dims(trial=[1, 2])
    xr.testing.assert_equal(rx.read("board.nc", metrics=["absrel"]), expected)


# Inherited options


def published(model, step=500):
    """As a harness writes it: labels inside a column, several steps, and -1 for a failure."""
    rows = forecasts(model).assign(step=step)
    rows = rows.assign(name=rows.dataset + "/" + rows.phase, score=rows.loss)
    rows.loc[3, "score"] = -1
    totals = rows[:3].assign(name="mean/" + rows.phase[:3])
    rows = pd.concat([rows, totals, rows.assign(step=1, score=0.99)])
    return csv(f"{model}/scores.csv", rows[["name", "step", "score"]])


PUBLISHED = {
    "split": {"name": "{scene}/{phase}"},
    "columns": {"loss": "score"},
    "where": {"step": 500},
    "exclude": {"scene": "mean"},
    "na": [-1],
    "missing": "worst",
    "bounds": {"loss": (0, 1)},
    "log": ["loss"],
    "relative_to": "naive",
    "baseline": "day",
}


@pytest.fixture
def published_board():
    for model in ("naive", "a"):
        published(model)
    rx.save(rx.read("{model}/scores.csv", **PUBLISHED), "board.nc")
    Path("nightly").mkdir()
    return lambda model, **options: Path(published(model, **options)).parent.rename(
        f"nightly/{model}"
    )


def test_records_inherit_every_option_and_the_model_that_they_are_relative_to(published_board):
    published_board("bb")
    grown = rx.read(["board.nc", "nightly/{model}/scores.csv"])
    expected = rx.read(["{model}/scores.csv", "nightly/{model}/scores.csv"], **PUBLISHED)
    assert_same_cube(grown, expected)
    assert grown.relative_to.item() == "naive"
    xr.testing.assert_equal(rx.read("board.nc", **PUBLISHED), rx.read("board.nc"))


def test_an_option_about_rows_concerns_only_the_records_beside_an_archive(published_board):
    published_board("bb", step=900)
    grown = rx.read(["board.nc", "nightly/{model}/scores.csv"], where={"step": 900})
    assert grown.model.values.tolist() == ["a", "bb", "naive"]
    np.testing.assert_array_equal(grown.sel(model="bb")[0, 0, :, 0], forecasts("bb").loss[:3])


def test_a_template_cannot_name_an_archives_runs():
    board(name="a.nc")
    with pytest.raises(rx.RpxError, match="template"):
        rx.read("{model}.nc")


@pytest.mark.parametrize("phases", [("dusk", "night", "day"), ("day", "fog"), ("0", "1")])
def test_a_format_1_archive_of_another_benchmark_grows_as_its_records_would(phases):
    new = forecasts("dddd", phases)
    grown = rx.read([FORMAT_1 / "forecasts.nc", csv("new.csv", new)])
    rows = pd.concat([*map(forecasts, ("a", "bb", "ccc")), new])
    expected = rx.from_records(rows, **FORECAST_OPTIONS)
    xr.testing.assert_identical(grown.drop_attrs(), expected.drop_attrs())
    assert rx.Protocol.from_dict(json.loads(grown.attrs["protocol"])).thresholds == {}


@pytest.mark.parametrize("seed", range(6))
def test_a_ragged_board_split_anywhere_grows_to_the_one_read(seed):
    rng = np.random.default_rng(seed)
    pools = {"words": ["en", "de", "fr"], "numbers": ["5", "10", "0.5"], "views": ["clean", "blur"]}
    rows = pd.DataFrame(
        {"model": model, "task": task, "scene": scene, "phase": phase, "acc": rng.random()}
        for model in "abcd"
        for task in rng.permutation(list(pools))[: rng.integers(2, 4)]
        for phase in rng.permutation(pools[task])[: rng.integers(1, 3)]
        for scene in rng.permutation(5)[:4]
    )
    is_old = rows.model <= "abc"[seed % 3]
    grown = rx.read([board(rows[is_old], maximize=["acc"]), csv("new.csv", rows[~is_old])])
    expected = rx.read(["board.csv", "new.csv"], maximize=["acc"])
    xr.testing.assert_identical(grown.drop_attrs(), expected.drop_attrs())


def test_a_phase_stops_being_rare_when_half_of_the_models_have_it():
    board(pd.concat([*map(forecasts, "ab"), forecasts("c", ("day", "fog"))]), **FORECAST_OPTIONS)
    assert rx.read("board.nc").phase_rare.values.tolist() == [[False, False, False, True]]
    assert not rx.read(["board.nc", csv("d.csv", forecasts("d", ["fog"]))]).phase_rare.any()
    replaced = rx.read(["board.nc", csv("c.csv", forecasts("c"))], replace=True)
    assert_same_cube(
        replaced, rx.from_records(pd.concat(map(forecasts, "abc")), **FORECAST_OPTIONS)
    )


def test_a_number_is_one_label_however_spelled_and_letter_case_is_a_doubt():
    numbered = RECORDS.assign(scene=RECORDS.scene.str[-2:].astype(int))
    paths = [board(numbered[~IS_NEW]), csv("new.csv", numbered[IS_NEW].astype({"scene": float}))]
    assert_same_cube(rx.read(paths), rx.from_records(numbered))
    csv("new.csv", numbered[IS_NEW].assign(model="MODEL-01"))
    with pytest.raises(rx.RpxError, match="--accept spelling"):
        rx.read(paths)
    assert rx.read(paths, accept=["spelling"]).sizes["model"] == 3


# Tasks with scenes of their own


def subjects(models, n_tasks=12):
    index = pd.MultiIndex.from_product(
        [models, range(n_tasks * 1500), ["en", "de"]], names=["model", "scene", "phase"]
    )
    rows = index.to_frame(index=False)
    accuracy = (rows.scene * 7 + rows.phase.eq("en") + rows.model.str.len()) % 3 / 2
    return rows.assign(task=rows.scene % n_tasks, acc=accuracy)


def test_the_per_task_form_grows_narrows_and_is_checked_without_becoming_dense():
    models = ["a" * n for n in range(1, 8)]
    old = rx.read_tasks(csv("old.csv", subjects(models)), bounds={"acc": (1, 0)})
    assert len(old.cubes) > 1
    rx.save(old, "board.nc")
    grown = rx.read_tasks(["board.nc", csv("new.csv", subjects(["b"], 13))], replace=True)
    expected = rx.read_tasks(["old.csv", "new.csv"], bounds={"acc": (1, 0)})
    assert len(grown.cubes) == len(expected.cubes)
    for found, cube in zip(grown.cubes, expected.cubes, strict=True):
        xr.testing.assert_identical(found, cube)
    assert lost_cells(rx.load("board.nc"), grown).n_lost == 0
    narrowed = rx.read_tasks("board.nc", where={"task": 3}, exclude={"model": "a"})
    np.testing.assert_array_equal(narrowed["3"], old["3"][1:])
    _, reference = read_for_check("new.csv", "board.nc", reference="aa")
    assert (reference.labels("model").tolist(), list(reference)) == (["aa"], list(old))


# Reading for a check


def test_new_runs_are_read_under_the_old_options_beside_only_the_runs_needed(published_board):
    published("other")
    whole = rx.read("{model}/scores.csv", **PUBLISHED)
    rx.save(rx.analyze(whole, n_resamples=50), "board.nc")
    published_board("a")
    new, old = read_for_check("nightly/{model}/scores.csv", "board.nc")
    xr.testing.assert_equal(new.to_cube(), whole.sel(model=["a"]))
    xr.testing.assert_identical(old.to_cube(), whole.sel(model=["a", "naive"]))


@pytest.mark.parametrize("against", ["board.nc", "board.csv"])
def test_new_runs_may_lack_a_phase_and_a_task_and_the_options_reach_both(against):
    board(pd.concat([FOREIGN, FOREIGN.assign(task="second")]), **FOREIGN_OPTIONS)
    csv("new.csv", FOREIGN[IS_NEW & (FOREIGN.phase == "day")])
    options = FOREIGN_OPTIONS | {"log": ["loss"], "exclude": {"dataset": "scene-001"}}
    new, old = read_for_check("new.csv", against, **options)
    assert (list(new), list(old)) == (["forecast"], ["forecast", "second"])
    assert old["forecast"].sizes["phase"] == 3
    expected = old["forecast"].sel(model=["model-02"], phase="day")
    xr.testing.assert_equal(new["forecast"].sel(phase="day").variable, expected.variable)
    assert new["forecast"]["log"].values.tolist() == expected["log"].values.tolist() == [[1, 0]]


def test_new_runs_need_not_have_what_the_old_options_exclude(published_board):
    published_board("a")
    rows = pd.read_csv("nightly/a/scores.csv")
    csv("nightly/a/scores.csv", rows[~rows.name.str.startswith("mean")])
    new, old = read_for_check("nightly/{model}/scores.csv", "board.nc", **PUBLISHED)
    np.testing.assert_array_equal(new.to_cube(), old.to_cube().sel(model=["a"]))


def test_a_check_tests_a_narrow_window_on_the_old_values():
    board(RECORDS.assign(rmse=RECORDS.rmse / 100))
    csv("new.csv", NEW.assign(rmse=NEW.rmse / 100))
    for side in read_for_check("new.csv", "board.nc", bounds={"rmse": (0, 0.02)}):
        assert side["T1"].worst.sel(metric="rmse") == 0.02
    with pytest.raises(rx.RpxError, match="--accept unit"):
        read_for_check(csv("new.csv", NEW.assign(rmse=0)), "board.nc", bounds={"rmse": (0, 1e-6)})


def test_a_check_with_nothing_to_compare_names_the_old_models():
    with pytest.raises(rx.RpxError, match=r"no model 'model-02', only 'model-01', 'model-03'"):
        read_for_check(csv("new.csv", NEW), board())
