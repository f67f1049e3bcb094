"""What must change no result, and the kinds of cube that must all work."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rpx_xr as rx
from tests.analysis import cubes

DRAWS = {"n_resamples": 60, "rng": 0}
PHIS = ["phi", "phi_paired", "phi_pillai"]
QUALITY = ["jedi", "j_min", "jedi_phase", "worst_phase", "metric_mean", "n_out_of_bounds"]
PER_RUN = {
    "summarize": rx.summarize,
    "bootstrap": partial(rx.bootstrap, statistics=[*PHIS, "jedi", "j_min"], **DRAWS),
    "distribution": lambda cube: rx.bootstrap_distribution(cube, **DRAWS).compute().to_dataset(),
    "permutation_test": partial(rx.permutation_test, **DRAWS),
    "means": rx.means,
    "influence": rx.influence,
    "scenes_needed": rx.scenes_needed,
    "standardise": lambda cube: rx.standardise(cube).to_dataset(name="z"),
}
EVERY = PER_RUN | {"compare": partial(rx.compare, **DRAWS)}
each_per_run = pytest.mark.parametrize("analysis", PER_RUN.values(), ids=PER_RUN)
each_analysis = pytest.mark.parametrize("analysis", EVERY.values(), ids=EVERY)
shapes = st.tuples(st.integers(24, 40), st.integers(2, 4), st.integers(1, 4))
seeds = st.integers(0, 2**16)


def sweep(*shape, seed=0):
    x = cubes.values(*shape, models=3, seed=seed)
    x[1, 2, 0, 0] = np.nan
    scenes = np.arange(x.shape[1])
    return cubes.cube_of(x, tiers=scenes // 2 % 2, clusters=scenes // 2)


def ragged_records():
    """Tasks that differ in metrics, phases and scenes, and a model that lacks one of them."""
    depth = rx.simulate(n_models=3, n_scenes=24, tiers=True, rng=0)
    video = rx.simulate(n_models=2, n_scenes=40, n_metrics=6, n_clusters=20, rng=1)
    pose = rx.simulate(n_models=3, n_scenes=20, n_metrics=3, rng=2).query("phase != 'interaction'")
    pose = pose.assign(task="T4", scene="pose-" + pose["scene"], silog=pose["silog"] / 20)
    pose = pose.rename(columns={"absrel": "auc_5deg", "rmse": "auc_10deg", "silog": "auc_20deg"})
    return pd.concat([depth.iloc[1:], video, pose], ignore_index=True)


@pytest.fixture(scope="module")
def ragged():
    return rx.from_records(ragged_records())


@settings(max_examples=15)
@given(shapes, seeds, st.data())
def test_units_signs_and_offsets(shape, seed, data):
    def for_each_metric(strategy):
        drawn = data.draw(st.lists(strategy, min_size=shape[2], max_size=shape[2]))
        return xr.DataArray(drawn, dims="metric")

    scale = 10.0 ** for_each_metric(st.integers(-200, 200))
    scale *= for_each_metric(st.sampled_from([-1.0, 1.0, 2.54]))
    offset = for_each_metric(st.floats(-1e3, 1e3))
    cube = sweep(*shape, seed=seed)
    moved = ((cube + offset) * scale).assign_coords(
        {
            bound: (cube[bound].variable + offset.variable) * scale.variable
            for bound in ("best", "worst")
        }
    )
    for name in ("summarize", "bootstrap", "permutation_test"):
        cubes.assert_same(EVERY[name](cube), EVERY[name](moved), 1e-6, skip=["metric_mean"])


@settings(max_examples=8)
@given(shapes, seeds, st.permutations(["model", *cubes.CORE]))
def test_the_order_of_dimensions_scenes_models_and_metrics(shape, seed, dims):
    cube, rng = sweep(*shape, seed=seed), np.random.default_rng(seed)
    order = {dim: rng.permutation(cube.sizes[dim]) for dim in ("model", "scene", "metric")}
    shuffled = cube.isel(order).transpose(*dims)
    for analysis in EVERY.values():
        cubes.assert_same(analysis(cube), analysis(shuffled), 1e-7, skip=["notes"])


@settings(max_examples=10)
@given(shapes, seeds)
def test_the_order_of_phases_changes_only_the_transitions_labels(shape, seed):
    cube = sweep(*shape, seed=seed)
    shuffled = cube.isel(phase=np.random.default_rng(seed).permutation(shape[1]))
    pairs = rx.transitions(cube)["transition"].values
    cubes.assert_same(rx.summarize(cube), rx.summarize(shuffled, pairs=pairs), 1e-7)
    cubes.assert_same(EVERY["bootstrap"](cube), EVERY["bootstrap"](shuffled), 1e-7)


@each_analysis
def test_the_order_of_rows(analysis, ragged):
    shuffled = ragged_records().sample(frac=1, random_state=0)
    cubes.assert_same(analysis(ragged), analysis(rx.from_records(shuffled)))


@settings(max_examples=10)
@given(st.sets(st.integers(0, 143), min_size=1, max_size=20))
def test_an_absent_row_equals_a_nan_cell(gaps):
    rows = rx.simulate(n_models=2, n_scenes=24, rng=0)
    masked = rx.from_records(rows).copy()
    for row in rows.iloc[sorted(gaps)].itertuples():
        masked.loc[{"model": row.model, "scene": row.scene, "phase": row.phase}] = np.nan
    absent = rx.from_records(rows.drop(index=gaps))
    for name in ("summarize", "bootstrap"):
        cubes.assert_same(EVERY[name](masked), EVERY[name](absent))


@each_analysis
def test_inputs_are_never_modified_or_shared(analysis, ragged):
    for cube in (sweep(), ragged.copy(deep=True)):
        before = cube.copy(deep=True)
        cube.values.flags.writeable = False
        result = analysis(cube)
        result.attrs["edited"] = "yes"
        xr.testing.assert_identical(cube, before)
        assert not any(np.shares_memory(each.values, cube.values) for each in result.values())


@each_analysis
@pytest.mark.parametrize("task", ["T1", "T2", "T4"])
def test_a_task_in_a_ragged_cube_is_that_task_read_alone(analysis, ragged, task):
    alone = analysis(rx.from_records(ragged_records().query("task == @task")))
    together = analysis(ragged)
    cubes.assert_same(alone, together[list(alone.data_vars)])


def test_what_a_task_lacks_is_unavailable(ragged):
    ours = rx.summarize(ragged)
    assert ours["status"].sel(model="model-03").values.tolist() == ["ok", "absent", "ok"]
    pose = ours.sel(task="T4", model="model-01")
    assert pose["transition_phi"].dropna("transition")["transition"].item() == "clutter->clean"
    assert pose["transition_p_holm"].max() == pose["transition_p"].max()
    assert pose["jedi_phase"].sel(phase="interaction").isnull()
    assert (pose["n_eff"], pose["n_dropped"], pose["n_metrics"]) == (20, 0, 3)
    names = ["jedi_phase[interaction]", "transition_phi[clutter->interaction]"]
    intervals = rx.bootstrap(ragged, statistics=names, **DRAWS).sel(model="model-01")
    assert intervals["ci_low"].notnull().sum("statistic").values.tolist() == [2, 2, 0]
    assert cubes.codes(intervals) == [set(), set(), {"not_in_task"}]


@each_per_run
@pytest.mark.parametrize(
    "selection",
    [{"task": "T2"}, {"model": "model-01", "task": "T1"}, {"model": ["model-03"], "task": ["T2"]}],
    ids=["a task", "a run", "an absent run"],
)
def test_selecting_runs_before_or_after_is_the_same(analysis, ragged, selection):
    before = analysis(ragged.sel(selection))
    cubes.assert_same(before, analysis(ragged).sel(selection)[list(before.data_vars)])


@pytest.mark.parametrize(
    "selection",
    [
        {"phase": ["clean", "clutter"]},
        {"metric": ["rmse", "absrel"]},
        {"metric": "rmse"},
        {"scene": [f"scene-{n:03}" for n in range(20, 4, -1)]},
    ],
    ids=["phases", "metrics", "one metric", "scenes"],
)
def test_a_selection_of_cells_is_a_cube(ragged, selection):
    selected = ragged.sel(task="T1", model="model-02").sel(selection)
    ours = rx.summarize(selected)
    run = selected if "metric" in selected.dims else selected.expand_dims("metric")
    x = cubes.in_task_order(run).dropna("metric", how="all").dropna("scene")
    x = x.assign_coords({bound: ("metric", np.ravel(x[bound])) for bound in ("best", "worst")})
    for name in (*PHIS, "jedi", "j_min"):
        np.testing.assert_allclose(ours[name], cubes.plain(name, x), err_msg=name)
    assert ours["transition"].values[0].startswith("clutter->")


@each_analysis
@pytest.mark.parametrize(
    "selection",
    [{"metric": ["absrel", "rmse"]}, {"phase": ["clutter", "interaction"]}, {"scene": "scene-003"}],
    ids=["no metric", "one phase", "no scene"],
)
def test_a_selection_that_empties_one_task_spares_the_others(analysis, ragged, selection):
    selected = ragged.sel(selection)
    alone = analysis(selected.sel(task="T1"))
    cubes.assert_same(alone, analysis(selected).sel(task="T1")[list(alone.data_vars)])


@each_analysis
def test_any_other_dimension_is_broadcast(analysis):
    parts = [sweep(seed=seed) for seed in range(4)]
    pairs = [xr.concat(parts[:2], "trial"), xr.concat(parts[2:], "trial")]
    cube = xr.concat(pairs, pd.Index([0.1, 0.5], name="rate"))
    ours = analysis(cube.transpose("scene", "trial", ..., "rate"))
    cubes.assert_same(analysis(parts[2]), ours.sel(rate=0.5, trial=0))


@each_analysis
def test_a_cube_without_labels(analysis):
    cube = cubes.cube(models=3)
    labelled, bare = analysis(cube), analysis(cube.drop_vars(["model", *cubes.CORE]))
    for name, variable in labelled.data_vars.items():
        if variable.dtype.kind != "O":
            np.testing.assert_allclose(bare[name].values, variable.values, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_other_number_types_are_computed_in_double_precision(dtype):
    cube = (abs(30 * cubes.cube())).clip(max=127).astype(dtype)
    for name in ("summarize", "bootstrap", "standardise"):
        cubes.assert_same(EVERY[name](cube.astype(float)), EVERY[name](cube), 1e-13)


def test_a_hand_built_cube_takes_bounds_from_the_catalogue():
    cube = rx.from_records(rx.simulate(n_models=1, rng=0)).squeeze()
    bare = xr.DataArray(cube.values, {"metric": cube["metric"].values}, cubes.CORE)
    np.testing.assert_allclose(rx.jedi(bare)["j_min"], cubes.plain("j_min", cube))


def test_a_hand_built_task_uses_the_phases_and_metrics_that_it_has():
    x = cubes.values(models=2)
    x[0, :, 1], x[0, ..., 0] = np.nan, np.nan
    cube = cubes.cube_of(x).rename(model="task")
    for name in ("summarize", "bootstrap"):
        cubes.assert_same(EVERY[name](cube[0, :, ::2, 1:]), EVERY[name](cube).isel(task=0))


def test_a_stacked_dimension_of_runs():
    cube = xr.concat([sweep(), sweep(seed=1)], pd.Index([7, 8], name="trial"))
    stacked = rx.summarize(cube.stack(run=["trial", "model"]))
    cubes.assert_same(rx.summarize(cube), stacked.unstack("run"))


@each_analysis
def test_results_are_named_and_traceable(analysis, ragged):
    result = analysis(ragged)
    names = {*result.variables, *result.dims}
    assert not {name for name in names if hasattr(xr.Dataset, name) or hasattr(xr.DataArray, name)}
    attrs = result.attrs or next(iter(result.values())).attrs
    assert attrs["rpx_xr_version"] == rx.__version__
    assert (attrs["protocol"], attrs["inputs"]) == (ragged.protocol, ragged.inputs)


@pytest.mark.parametrize("part", [rx.phi, rx.transitions, rx.jedi, rx.mixed_design])
def test_each_part_is_that_part_of_the_summary(part, ragged):
    ours = part(ragged, floor=0.1, by="scene")
    whole = rx.summarize(ragged, floor=0.1, by="scene")
    assert 5 < len(ours.data_vars) < len(whole.data_vars)
    numbers = [name for name in ours.data_vars if name not in ("notes", "note_codes")]
    xr.testing.assert_equal(ours[numbers], whole[numbers])


def test_standardising_keeps_phi_and_claims_no_jedi(ragged):
    z = rx.standardise(ragged)
    ours = rx.summarize(z)
    cubes.assert_same(
        rx.summarize(ragged),
        ours,
        1e-8,
        skip=[*QUALITY, "notes", "note_codes", "dropped", "n_dropped"],
    )
    assert z.dims == ragged.dims and ours["jedi"].isnull().all()


@pytest.mark.parametrize(
    "options", [{}, {"by": "scene", "method": "bca", "reference": "model-02", "floor": 0.2}]
)
def test_analyze_holds_each_analysis_and_reproduces_from_its_attributes(ragged, options):
    tree = rx.analyze(ragged, n_resamples=50, **options)
    assert list(tree.children)[:5] == ["cube", "summary", "means", "bootstrap", "comparison"]
    xr.testing.assert_identical(tree["cube"]["value"], ragged)
    shared = {name: options.get(name) for name in ("by", "floor")}
    drawn = shared | {"rng": tree.attrs["seed"], "n_resamples": 50}
    expected = {
        "summary": rx.summarize(ragged, **shared),
        "means": rx.means(ragged, by=options.get("by")),
        "comparison": rx.compare(ragged, reference=options.get("reference"), **drawn),
        "bootstrap": rx.bootstrap(
            ragged,
            statistics=["phi", "phi_paired", "jedi", "j_min"],
            method=options.get("method", "inversion"),
            **drawn,
        ),
    }
    for group, result in expected.items():
        xr.testing.assert_equal(tree[group].to_dataset(), result)
    again = rx.analyze(ragged, rng=tree.attrs["seed"], **json.loads(tree.attrs["options"]))
    xr.testing.assert_identical(again, tree)


def test_analyze_without_models_has_an_empty_comparison():
    tree = rx.analyze(cubes.cube(), **DRAWS)
    assert not tree["comparison"].data_vars and "model" in tree["comparison"].attrs["notes"]


def test_stacked_scenes_and_models():
    cube = xr.concat([cubes.cube(models=2), cubes.cube(models=2, seed=1)], "seed")
    scenes = cube.rename(scene="item").stack(scene=["seed", "item"])
    np.testing.assert_allclose(rx.phi(scenes)["phi"], rx.phi(scenes.reset_index("scene"))["phi"])
    models = cube.rename(model="family").stack(model=["seed", "family"])
    assert sorted(rx.compare(models, **DRAWS)["rank_estimate"].values) == [1, 2, 3, 4]


@each_analysis
@pytest.mark.parametrize("hand_built", [False, True])
def test_a_chunked_cube_is_not_computed_early(analysis, hand_built, ragged):
    if analysis is PER_RUN["distribution"]:
        analysis = partial(rx.bootstrap_distribution, **DRAWS)
    cube = ragged.reset_coords(drop=True) if hand_built else ragged
    blocks = []
    lazy = cube.chunk(model=1, task=2)
    lazy.data = lazy.data.map_blocks(lambda x: blocks.append(1) or x, meta=np.empty((0,) * 5))
    result = analysis(lazy)
    assert not blocks
    xr.testing.assert_allclose(result.compute(), analysis(cube).compute())


def test_a_rare_phase_is_left_out_of_phi_and_jedi_alone():
    records = rx.simulate(n_models=3, n_scenes=20, rng=0).drop(columns="task")
    records["phase"] = records["phase"].str.upper() + "!"
    odd = records.query("model == 'model-01' and phase == 'CLEAN!'").assign(phase="odd")
    options = {"bounds": {"rmse": (0, 2)}}
    cube, plain = (
        rx.from_records(each, **options) for each in (pd.concat([records, odd]), records)
    )
    ours = rx.summarize(cube)
    cubes.assert_same(rx.summarize(plain), ours, skip=["notes", "note_codes"])
    assert ["rare_phase" in run for run in cubes.codes(ours)] == [True, False, False]
    assert rx.means(cube)["phase_mean"].sel(phase="odd").notnull().any("metric").sum() == 1
