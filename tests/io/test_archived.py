"""Seeds, groups and options about rows, through `combine` and archives. All is synthetic."""

import itertools
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.cube.recorded import recorded_protocol
from rpx_xr.cube.with_protocol import with_protocol
from rpx_xr.io.for_check import read_for_check
from tests.io.archive.objects import FORMAT_2, SEEDED_OPTIONS, seeded

ROWS = pd.concat([seeded("a", [1, 2, 10]), seeded("bb", [2]), seeded("ccc", [1, 3])])
RAGGED = ROWS.query("not (seed == 1 and scene == 'math3' and phase == 'de')")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cube_of(rows, **options):
    return rx.from_records(rows, **SEEDED_OPTIONS | options)


def csv(rows, name="new.csv"):
    rows.to_csv(name, index=False)
    return name


def board(rows=ROWS, name="board.nc", **options):
    rx.save(rx.read_tasks(csv(rows, f"{Path(name).stem}.csv"), **SEEDED_OPTIONS | options), name)
    return name


def assert_same_cube(found, expected):
    assert found.dims == expected.dims
    xr.testing.assert_identical(found.coords.to_dataset(), expected.coords.to_dataset())
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def seeds_of(cube, model):
    return np.atleast_1d(cube["seed_label"].sel(model=model)).tolist()


# Joining seeds


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keys", [["seed"], ["model", "seed"], ["model", "seed", "task"]])
def test_an_archive_grows_in_any_steps_to_the_one_read(keys, seed):
    groups = ROWS.groupby(keys).ngroup()
    steps = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % 3
    first, *others = (ROWS[steps == step] for step in range(3))
    options = {"phases": ["en", "de"]}
    board(first, **options)
    for rows in others:
        rx.save(rx.read_tasks(["board.nc", csv(rows)]), "board.nc")
    assert_same_cube(rx.read("board.nc"), cube_of(ROWS, **options))


@pytest.mark.parametrize("dim", ["model", "task", "seed", "scene", "phase"])
def test_selections_of_a_cube_with_seeds_combine_to_it(dim):
    cube = cube_of(ROWS).assign_coords(size=("model", [7, 8, 9]))
    pieces = [cube.isel({dim: place}) for place in reversed(range(cube.sizes[dim]))]
    xr.testing.assert_identical(rx.combine(pieces), cube)


def test_cubes_that_the_user_has_given_a_seed_combine_as_seeds():
    cubes = [
        cube_of(seeded("a", [seed]).drop(columns="seed")).assign_coords(seed=seed)
        for seed in (2, 1)
    ]
    assert_same_cube(rx.combine(cubes), cube_of(seeded("a", [1, 2])))


def test_seeds_are_joined_along_a_users_dimension():
    halves = [cube_of(ROWS[ROWS.seed % 2 == odd]).expand_dims(trial=[1, 2]) for odd in (0, 1)]
    assert_same_cube(rx.combine(halves), cube_of(ROWS).expand_dims(trial=[1, 2]))


@pytest.mark.parametrize("key", ["scene", "phase"])
def test_a_seed_for_each_scene_or_phase_is_a_plain_repeat_as_in_one_read(key):
    rows = seeded("a", [1]).assign(seed=lambda rows: pd.factorize(rows[key])[0])
    pieces = [cube_of(piece, baseline=None) for _, piece in rows.groupby(key, sort=False)]
    assert_same_cube(rx.combine(pieces), cube_of(rows, baseline=None))


def test_a_seed_is_one_label_however_it_is_spelled_and_its_cells_come_once():
    again = csv(seeded("a", [2]).astype({"seed": float}))
    with pytest.raises(rx.RpxError, match=r"model 'a'.*seed '2'.*board\.nc.*--replace"):
        rx.read([board(), again])


def test_many_seeds_of_one_model_do_not_multiply_the_board():
    def rows(models, seeds):
        index = pd.MultiIndex.from_product([models, seeds, range(1000)])
        return index.to_frame(index=False, name=["model", "seed", "scene"]).assign(acc=0.5)

    board(rows(range(100), [0]), baseline=None)
    csv(rows([0], range(1, 100)))
    tracemalloc.start()
    try:
        rx.save(rx.read_tasks(["board.nc", "new.csv"]), "board.nc")
        narrowed = rx.read_tasks("board.nc", bounds={"acc": (1, 0.25)}, exclude={"seed": 5})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert narrowed.cubes[0].shape == (198, 1, 1000, 1, 1)
    assert peak < 100 * 100 * 1000 * 8 / 3
    assert rx.read("board.nc").sizes["seed"] == 100


# Replacing


def test_a_seed_replaces_that_seed_alone_and_the_others_are_named(noted):
    rerun = seeded("a", [2, 4]).assign(acc=1.0).query("scene != 'law0'")
    with noted("seeds_not_replaced") as caught:
        found = rx.read([board(), csv(rerun)], replace=True)
    assert_same_cube(found, cube_of(pd.concat([ROWS.query("model != 'a' or seed != 2"), rerun])))
    assert caught[0].message.note.arguments["seeds"] == ["1", "10"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labelled", ["old", "new"])
def test_where_one_side_has_no_labels_the_whole_run_is_replaced(labelled):
    with_seeds, without = seeded("a", [1, 2]), seeded("a", [5]).assign(seed=None)
    old, new = (with_seeds, without) if labelled == "old" else (without, with_seeds)
    assert_same_cube(rx.read([board(old), csv(new)], replace=True), cube_of(new))


# Options on an archive's seeds


@pytest.mark.parametrize(
    "options",
    [
        {"where": {"seed": [2, 10]}},
        {"where": {"seed": 2}},
        {"exclude": {"seed": 2}},
        {"exclude": {"model": "a"}},
        {"average": ["seed"]},
        {"average": ["seed"], "exclude": {"seed": 1}},
        {"bounds": {"acc": (1, 0.25)}, "phases": ["de", "en"]},
    ],
)
def test_options_mean_for_an_archives_seeds_what_they_mean_for_its_records(options):
    rows = RAGGED
    assert_same_cube(rx.read(board(rows), **options), cube_of(rows, **options))
    rx.save(rx.read("board.nc", **options), "narrowed.nc")
    new = seeded("dddd", [1, 2, 10])
    expected = cube_of(pd.concat([rows, new]), **options)
    assert_same_cube(rx.read(["board.nc", csv(new)], **options), expected)
    assert_same_cube(rx.read(["narrowed.nc", "new.csv"]), expected)


def test_averaging_an_archives_seeds_is_recorded_as_reading_records_it():
    options = {"average": ["seed"]}
    cubes = (
        rx.read(board(RAGGED), **options),
        rx.read("board.csv", **SEEDED_OPTIONS | options),
    )
    found, expected = (json.loads(cube.attrs["inputs"]) for cube in cubes)
    assert found == expected


def test_seeds_whose_cells_have_unequal_rows_are_not_averaged():
    rows = pd.concat([seeded("a", [1, 2]).assign(trial=0), seeded("a", [1]).assign(trial=1)])
    with pytest.raises(rx.RpxError, match=r"--average.*model 'a'"):
        rx.read(board(rows), average=["seed"])


def test_a_seed_that_no_cell_has_is_refused():
    with pytest.raises(rx.RpxError, match="seed '7'"):
        rx.read(board(), exclude={"seed": 7})


def test_a_filter_on_runs_that_may_be_the_seeds_is_not_left_to_the_records():
    paths = [board(RUNS), csv(seeded("dddd", [1, 2]).rename(columns={"seed": "run"}))]
    with pytest.raises(rx.RpxError, match="--exclude seed=2"):
        rx.read(paths, exclude={"run": 2})


def test_with_protocol_keeps_the_seeds():
    options = {"bounds": {"acc": (1, 0.25)}}
    assert_same_cube(with_protocol(cube_of(ROWS), **options), cube_of(ROWS, **options))


@pytest.mark.parametrize("options", [{}, {"exclude": {"seed": 1}}, {"average": ["seed"]}])
def test_a_check_reads_the_old_seeds_of_the_models_that_it_needs(options):
    new, old = read_for_check(csv(seeded("ccc", [1, 5, 6])), board(), **options)
    assert_same_cube(old.to_cube(), cube_of(seeded("ccc", [1, 3]), **options))
    assert_same_cube(new.to_cube(), cube_of(seeded("ccc", [1, 5, 6]), **options))


# Released archives, which averaged their seeds

RELEASED = pd.concat([seeded(model, [1, 2]) for model in ("a", "bb")])


@pytest.mark.parametrize("name", ["seeds.nc", "tasks.nc"])
def test_format_2_holds_the_average_with_no_label(name):
    expected = cube_of(RELEASED, average=["seed"])
    assert_same_cube(rx.read(FORMAT_2 / name), expected)
    assert_same_cube(rx.read(FORMAT_2 / name, average=["seed"]), expected)
    with pytest.raises(rx.RpxError, match="'seed'"):
        rx.read(FORMAT_2 / name, where={"seed": 1})


def test_format_2_takes_new_seeds_beside_its_average(noted):
    new = pd.concat([seeded("a", [3]), seeded("ccc", [1, 2])])
    with noted("beside_averaged_seeds"):
        grown = rx.read([FORMAT_2 / "seeds.nc", csv(new)])
    assert (seeds_of(grown, "a"), seeds_of(grown, "ccc")) == (["", "3"], ["1", "2"])
    assert_same_cube(grown, cube_of(pd.concat([RELEASED.assign(seed=None), new]), reduce="mean"))
    rx.save(grown, "board.nc")
    with pytest.raises(rx.RpxError, match="model 'a', 'bb'"):
        rx.read("board.nc", exclude={"seed": 1})
    # A seed with a known label replaces that one, and any other replaces the average.
    for seeds, expected in (([3], ["", "3"]), ([1, 2], ["1", "2", "3"])):
        with noted("seeds_not_replaced"):
            replaced = rx.read(["board.nc", csv(seeded("a", seeds))], replace=True)
        assert seeds_of(replaced, "a") == expected


def test_format_2_does_not_take_the_file_that_it_averaged_twice():
    RELEASED.to_csv("seeds.csv", index=False, lineterminator="\n")
    with pytest.raises(rx.RpxError, match=r"seeds\.csv.*--replace"):
        rx.read([FORMAT_2 / "seeds.nc", "seeds.csv"])
    assert_same_cube(rx.read([FORMAT_2 / "seeds.nc", "seeds.csv"], replace=True), cube_of(RELEASED))


def test_format_2_that_was_told_to_average_seeds_goes_on_doing_so():
    grown = rx.read([FORMAT_2 / "tasks.nc", csv(new := seeded("ccc", [1, 2]))])
    assert_same_cube(grown, cube_of(pd.concat([RELEASED, new]), average=["seed"]))


# Groups of tasks

GROUPS = {"groups": {"stem": ("ma*",)}, "overall": True, "weighting": "cell"}


def groups_of(cube):
    return {name: getattr(recorded_protocol(cube.attrs), name) for name in GROUPS}


def test_groups_are_given_on_an_archive_recorded_inherited_and_overridden():
    rx.save(rx.read(board(), **GROUPS), "grouped.nc")
    assert groups_of(rx.read("grouped.nc")) == GROUPS
    assert groups_of(rx.read("grouped.nc", where={"model": "a"})) == GROUPS
    others = {
        "groups": {"stem": ("math",), "arts": ("law",)},
        "overall": False,
        "weighting": "task",
    }
    assert groups_of(rx.read("grouped.nc", **others)) == others
    # The new records need not have a task of every group.
    paths = ["grouped.nc", csv(seeded("dddd", [1]).query("task == 'law'"))]
    assert (
        groups_of(rx.read(paths)) == groups_of(rx.read(["board.nc", "new.csv"], **GROUPS)) == GROUPS
    )
    assert groups_of(rx.read(paths, **others)) == others


@pytest.mark.parametrize("step", [1, -1])
def test_groups_survive_combine(step):
    cubes = [cube_of(seeded("a", [1]), **GROUPS), cube_of(seeded("bb", [1]))]
    assert groups_of(rx.combine(cubes[::step])) == GROUPS


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"groups": {"stem": ["law"]}}, "'stem'"), ({"overall": True}, "weighting")],
)
def test_groups_that_mean_two_things_are_refused(options, cause):
    with pytest.raises(rx.RpxError, match=cause):
        rx.combine([cube_of(seeded("a", [1]), **GROUPS), cube_of(seeded("bb", [1]), **options)])


# Options about rows


@pytest.mark.parametrize(("used", "asked"), [("drop", "worst"), ("worst", "drop")])
def test_missing_values_cannot_meet_another_fate(used, asked):
    board(ROWS.assign(acc=ROWS.acc.where(ROWS.scene != "law0")), missing=used)
    assert_same_cube(rx.read("board.nc", missing=used), rx.read("board.nc"))
    with pytest.raises(rx.RpxError, match="--missing"):
        rx.read("board.nc", missing=asked)


def attempts(model):
    """Three graded attempts at each item, at two checkpoints."""
    labels = itertools.product(range(6), range(3), [100, 200])
    return [
        {"scene": f"q{item}", "trial": trial, "step": step}
        | {"grade": "CI"[(item * trial + step // 100 + len(model)) % 3 > 0]}
        for item, trial, step in labels
    ]


def graded(name, *models):
    Path(name).write_text(json.dumps({"runs": {model: attempts(model) for model in models}}))
    return name


OF_ROWS = {
    "records": "runs/{model}",
    "values": {"C": 1, "I": 0},
    "reduce": "pass@2",
    "last": ["step"],
}


@pytest.fixture
def graded_board():
    rx.save(rx.read(graded("old.json", "a", "bb"), maximize=["grade"], **OF_ROWS), "board.nc")


def test_options_about_rows_are_recorded_and_inherited(graded_board):
    grown = rx.read(["board.nc", graded("new.json", "ccc")])
    assert_same_cube(grown, rx.read(["old.json", "new.json"], maximize=["grade"], **OF_ROWS))
    protocol = recorded_protocol(grown.attrs).to_dict()
    assert {name: protocol[name] for name in OF_ROWS} == OF_ROWS
    assert_same_cube(rx.read("board.nc", **OF_ROWS), rx.read("board.nc"))
    new, old = read_for_check(graded("again.json", "bb"), "board.nc")
    assert_same_cube(new.to_cube(), old.to_cube())


@pytest.mark.parametrize(
    "options",
    [{"records": "{model}"}, {"values": {"C": 0.5}}, {"last": ["trial"]}]
    + [{"reduce": name} for name in ("mean", "last", "pass@3", "pass^2")],
    ids=str,
)
def test_other_options_about_rows_are_refused_on_cells(options, graded_board):
    with pytest.raises(rx.RpxError, match=rf"board\.nc.*--{next(iter(options))}"):
        rx.read("board.nc", **options)


def test_a_pass_rate_never_joins_other_cells(graded_board):
    other = {"reduce": "pass@3"}
    with pytest.raises(rx.RpxError, match=r"pass@3.*pass@2"):
        rx.read(["board.nc", graded("new.json", "ccc")], **other)
    with pytest.raises(rx.RpxError, match=r"pass@3.*pass@2"):
        read_for_check("old.json", "board.nc", **other)
    with pytest.raises(rx.RpxError, match=r"pass@2.*pass@3"):
        rx.combine(
            [rx.read("board.nc"), rx.read("new.json", maximize=["grade"], **OF_ROWS | other)]
        )


def test_a_metric_can_be_left_out_where_only_values_were_dropped():
    board(
        rows := ROWS.assign(f1=ROWS.acc.where(ROWS.scene != "law0")), maximize="f1", missing="drop"
    )
    assert_same_cube(rx.read("board.nc", metrics=["acc"]), cube_of(rows, metrics=["acc"]))
    new = seeded("a", [3]).assign(f1=lambda new: new.acc.where(new.phase == "en"))
    expected = cube_of(pd.concat([rows, new]), maximize="f1", missing="drop")
    assert_same_cube(rx.read(["board.nc", csv(new)]), expected)


# Other records that grow

IS_LATE = (ROWS.model == "a") & (ROWS.scene == "law" + ROWS.seed.astype(str))
SCORES = ROWS.query("scene == 'law1' and phase == 'en'").drop(columns=["scene", "phase"])
PROMPTS = ROWS.assign(scene=ROWS.scene * 400)
RUNS = ROWS.rename(columns={"seed": "run"})
SPLITS = {
    "a missing scene of each seed": (ROWS[~IS_LATE], ROWS[IS_LATE]),
    "a missing phase of a seed": (
        ROWS.query("not (seed == 2 and phase == 'de')"),
        ROWS.query("seed == 2 and phase == 'de'"),
    ),
    "a score for each seed": (SCORES.query("seed < 3"), SCORES.query("seed >= 3")),
    "prompts as scenes": (PROMPTS.query("seed < 3"), PROMPTS.query("seed >= 3")),
    "runs as seeds": (RUNS.query("run < 3"), RUNS.query("run >= 3")),
    "a seed for each task": (
        ROWS.query("(seed == 1) == (task == 'law') and seed < 3"),
        ROWS.query("seed >= 3"),
    ),
}


@pytest.mark.parametrize("name", SPLITS)
def test_they_grow_to_the_one_read_too(name):
    old, new = SPLITS[name]
    grown = rx.read([board(old, baseline=None), csv(new)])
    assert_same_cube(grown, cube_of(pd.concat([old, new]), baseline=None))


def test_two_archives_raise_the_doubt_of_spelling_too():
    paths = [board(seeded("a", [1])), board(seeded("A", [1]), "other.nc")]
    with pytest.raises(rx.RpxError, match="--accept spelling"):
        rx.read(paths)
    assert rx.read(paths, accept=["spelling"]).sizes["model"] == 2
