"""Archives of what the analyses really give."""

import json

import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx


@pytest.fixture(scope="module")
def cube():
    """Synthetic, with awkward labels, and a task that only one model has."""
    rows = rx.simulate(n_models=3, n_scenes=15, tiers=True, rng=0)
    names = {"model-01": "org/模型", "model-02": "café", "model-03": "x" * 200}
    rows = rows.assign(model=rows["model"].astype(str).map(names))
    return rx.from_records(pd.concat([rows, rows.query("model == 'café'").assign(task="own/1")]))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "résultats" / "board.nc"


def as_stored(results):
    if isinstance(results, xr.DataArray):
        results = results.to_dataset()
    return results if isinstance(results, xr.DataTree) else xr.DataTree(results)


ANALYSES = {
    "analyze": lambda cube: rx.analyze(cube, n_resamples=50),
    "one run": lambda cube: rx.analyze(cube.isel(model=0, task=0), n_resamples=50),
    "distribution": lambda cube: rx.bootstrap_distribution(cube, n_resamples=50),
    "permutation": lambda cube: rx.permutation_test(cube, n_resamples=50),
    "influence": rx.influence,
    "planning": rx.scenes_needed,
    "standardise": rx.standardise,
    "sensitivity": lambda cube: rx.sensitivity.of_scores(cube, n_samples=8, n_resamples=50),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_each_analysis_comes_back_and_opens_in_plain_xarray(cube, path, name):
    results = ANALYSES[name](cube)
    rx.save(results, path)
    xr.testing.assert_identical(rx.load(path), results.compute())
    with xr.open_datatree(path) as plain:
        xr.testing.assert_equal(plain, as_stored(results.compute()))


def test_every_variable_of_analyze_is_described(cube, path):
    rx.save(ANALYSES["analyze"](cube), path)
    with xr.open_datatree(path) as plain:
        variables = [pair for node in plain.subtree for pair in node.variables.items()]
    assert [name for name, variable in variables if "long_name" not in variable.attrs] == []


def reproduce(tree):
    options = json.loads(tree.attrs["options"])
    return rx.analyze(tree["cube"]["value"], rng=tree.attrs["seed"], **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rng": 2**128 - 1, "method": "bca", "by": "tier", "floor": 0.1, "statistics": "jedi"},
        {"rng": 0, "reference": "café", "pairs": [("clean", "clutter")], "statistic": "phi"},
    ],
)
def test_the_stored_cube_options_and_seed_reproduce_the_results(cube, path, options):
    rx.save(rx.analyze(cube.sel(task=["T1"]), n_resamples=50, **options), path)
    tree = rx.load(path)
    xr.testing.assert_identical(reproduce(tree), tree)
    with xr.open_datatree(path) as plain:
        xr.testing.assert_equal(reproduce(plain), tree)


def test_the_stored_protocol_reads_the_records_to_the_stored_cube(real_data, real_cube, path):
    rx.save(rx.analyze(real_cube("sbibm"), n_resamples=50), path)
    tree = rx.load(path)
    protocol = rx.Protocol.from_dict(json.loads(tree.attrs["protocol"]))
    again = rx.read(real_data / "sbibm" / "records.csv", protocol=protocol)
    xr.testing.assert_identical(again, tree["cube"]["value"])
    xr.testing.assert_identical(reproduce(tree), tree)


def test_a_cluster_analyses_a_lazy_archive_and_saves_over_it(cube, path, cluster):
    rx.save(cube.chunk(model=2), path)
    with cluster.get_client():
        results = rx.analyze(rx.load(path, lazy=True), n_resamples=50, rng=0)
        assert results["bootstrap/ci_low"].chunks
        rx.save(results, path)
    expected = rx.analyze(cube, n_resamples=50, rng=0)
    xr.testing.assert_allclose(rx.load(path), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("n_cubes", [1, 2])
def test_the_per_task_form_comes_back(cube, path, n_cubes):
    tasks = rx.Tasks.of(cube) if n_cubes == 1 else rx.Tasks(dict(rx.Tasks.of(cube)).values())
    rx.save(tasks, path)
    loaded = rx.load(path)
    assert (type(loaded), len(loaded.cubes)) == (rx.Tasks, n_cubes)
    xr.testing.assert_identical(loaded.to_cube(), tasks.to_cube())
