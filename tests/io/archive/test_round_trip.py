import gc
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import rpx_xr as rx
from rpx_xr.io.archive import reader, seal

LABELS = ["org/model", "café", "cafe\u0301", "模型 🙂", "x" * 200, " padded ", "NaN", ""]
SEED = 2**128 - 1


def dataset():
    n = len(LABELS)
    values = np.random.default_rng(0).normal(size=(n, 100))
    # The last is NetCDF's default fill value, which readers take for a gap.
    values[0, :5] = [np.nan, np.inf, -0.0, 5e-324, 9.969209968386869e36]
    return xr.Dataset(
        {
            "phi": (("model", "scene"), values, {"long_name": "robustness Φ"}),
            "single": ("model", values[:, 9].astype("f4")),
            "n_eff": ("model", np.arange(n) - 2**62, {"units": "seconds"}),
            "small": ("model", np.full(n, 255, "u1")),
            "dropped": (("model", "scene"), values > 0),
            "status": ("model", np.array(LABELS, "U300")),
            "notes": (("model", "scene"), np.full((n, 100), "", object)),
            "when": ("model", np.array(["2026-01-02T03:04:05"] * (n - 1) + ["NaT"], "M8[s]")),
            "took": ("model", np.arange(n).astype("m8[ms]")),
            "best[absrel]": 0.5,
            "effect": ((), np.array("", object)),
            "no_numbers": (("pair", "model"), np.zeros((0, n))),
            "no_text": ("pair", np.zeros(0, object)),
        },
        {
            "model": np.array(LABELS, object),
            "pair": np.zeros(0, "U3"),
            "task": "T1",
            "model size": ("model", np.arange(n)),
            "unattached": ("other", [1.5, 2.5]),
        },
        {"seed": str(SEED), "protocol": '{"name": "é"}'},
    )


def tree():
    groups = {"summary": dataset(), "comparison": None, "deep/er": dataset().isel(model=[1])}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"seed": str(SEED)}), **groups})


def variables(results):
    if isinstance(results, xr.DataArray):
        return {"": results.variable, **results.coords.variables}
    nodes = dict(results.subtree_with_keys) if isinstance(results, xr.DataTree) else {"": results}
    return {(key, name): v for key, node in nodes.items() for name, v in node.variables.items()}


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    xr.testing.assert_identical(loaded, original)
    dtypes = [{key: v.dtype for key, v in variables(x).items()} for x in (loaded, original)]
    assert dtypes[0] == dtypes[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "résultats 結果" / "board.nc"


def round_trip(results, path, **options):
    rx.save(results, path)
    return rx.load(path, **options)


OBJECTS = {
    "tree": tree,
    "dataset": dataset,
    "selection": lambda: dataset().isel(model=3, scene=0),
    "no models": lambda: dataset().isel(model=[]),
    "array": lambda: dataset().phi,
    "unnamed": lambda: xr.DataArray([[1, 2]]),
    "odd name": lambda: dataset().phi.rename("transition_phi[a/b->c]"),
    "coordinate": lambda: dataset().model,
    "scalar": lambda: xr.DataArray("é"),
    "empty": xr.Dataset,
    "empty tree": lambda: xr.DataTree(name="results"),
    "branch": lambda: tree()["deep"].copy(),
    "inherited": lambda: xr.DataTree.from_dict(
        {"/": xr.Dataset(coords={"x": ["a"]}), "child": xr.Dataset({"y": ("x", [1])})}
    ),
    "indexes": lambda: dataset().drop_indexes("model").set_xindex("model size"),
    "from pandas": lambda: (
        pd.DataFrame({"m": ["a", "b"], "s": ["x", ""]}).set_index("m").to_xarray()
    ),
    "concatenated": lambda: xr.concat([xr.DataArray(1)] * 2, pd.Index(["a", "b"], name="model")),
    "numpy strings": lambda: xr.DataArray(np.array(LABELS, "T")),
}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("name", OBJECTS)
def test_the_identical_object_comes_back(path, name, chunked):
    original = OBJECTS[name]()
    saved = original.chunk() if chunked else original
    assert_same(round_trip(saved, path, lazy=chunked), original)
    assert_same(original, OBJECTS[name]())


@pytest.mark.parametrize("dtype", ["str", "string"])
def test_pandas_strings_come_back(path, dtype):
    original = xr.DataArray([1], {"s": ("x", pd.array(["a"], dtype))}, "x")
    assert_same(round_trip(original, path), original)


def test_values_keep_every_bit(path):
    assert round_trip(dataset(), path).phi.values.tobytes() == dataset().phi.values.tobytes()


def test_a_loaded_array_can_be_changed_and_the_file_cannot(path):
    loaded = round_trip(dataset(), path)
    loaded.phi[:] = 0
    assert_same(rx.load(path), dataset())


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(labels=st.lists(TEXT, unique=True), value=JSON)
def test_any_label_and_json_attribute_comes_back(tmp_path_factory, labels, value):
    array = xr.DataArray(np.ones(len(labels)), {"x": np.array(labels, object)}, attrs={"a": value})
    loaded = round_trip(array, tmp_path_factory.getbasetemp() / "any.nc")
    assert_same(loaded, array)
    assert repr(loaded.attrs) == repr(array.attrs)


def test_attributes_keep_their_types(path):
    attributes = {
        "seed": SEED,
        "flag": True,
        "nothing": None,
        "one": ["a"],
        "count": 3,
        "gap": float("nan"),
        "single": np.float32(0.1),
        "vector": np.array([7], "i2"),
        "path": "caf\udce9\0.csv",
        "empty": "",
        "long": "é" * 100_000,
        "Conventions": "mine",
    }
    loaded = round_trip(xr.Dataset({"x": ((), 1, attributes)}, attrs=attributes), path)
    assert repr(loaded.attrs) == repr(loaded.x.attrs) == repr(attributes)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (pd.DataFrame(), "must be a DataTree, Dataset or DataArray"),
        (xr.Dataset(attrs={"where": Path("a")}), "attribute 'where'.*Path"),
        (xr.Dataset(attrs={"shape": (1, 2)}), "attribute 'shape'.*tuple"),
        (xr.Dataset(attrs={"table": {1: 2}}), "attribute 'table'"),
        (xr.Dataset(attrs={"a/b": 1}), "attribute 'a/b'"),
        (xr.Dataset({"x": ((), 1.0, {"scale_factor": 2})}), "'scale_factor' of 'x'"),
        (xr.Dataset({"a/b": 1}), "named 'a/b'"),
        (xr.Dataset({3: 1}), "named 3"),
        (xr.Dataset({"c": ("x", pd.Categorical(["a"]))}), "'c'.*category"),
        (xr.Dataset({"z": 1j}), "'z'.*complex"),
        (xr.Dataset({"s": ("x", np.array(["a", None]))}), "'s': it holds (None|nan)"),
        (xr.Dataset({"s": "a\0b"}), "'s'.*NUL"),
        (dataset().phi.stack(cell=["model", "scene"]), "reset_index"),
    ],
)
def test_what_would_come_back_changed_is_refused(tmp_path, results, message):
    with pytest.raises(rx.RpxError, match=message):
        rx.save(results, tmp_path / "new" / "a.nc")
    assert not list(tmp_path.iterdir())


def test_a_backslash_is_not_taken_for_a_folder(tmp_path):
    with pytest.raises(rx.RpxError, match="backslash"):
        rx.save(dataset(), tmp_path / "a\\b.nc")


def test_plain_xarray_reads_it(path):
    original = dataset().drop_vars(["model size", "n_eff"])
    rx.save(xr.DataTree.from_dict({"summary": original}), path)
    with xr.open_datatree(path) as plain:
        xr.testing.assert_equal(plain["summary"].to_dataset(), original)
        assert plain["summary"].attrs == original.attrs
        assert plain["summary/phi"].attrs == {"long_name": "robustness Φ"}
        assert plain["summary/phi"].encoding["zlib"]
        assert plain["summary/dropped"].dtype == bool
        rx.save(plain, path)
    xr.testing.assert_equal(rx.load(path)["summary"].to_dataset(), original)


def test_ncdump_reads_it(path):
    if not shutil.which("ncdump"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("ncdump is not installed")
    rx.save(tree(), path)
    shown = subprocess.run(["ncdump", "-s", path], capture_output=True, check=True).stdout.decode()
    for expected in ("group: summary", '"org/model"', "phi:_DeflateLevel", '_Format = "netCDF-4"'):
        assert expected in shown
    assert str(SEED) in shown


def test_a_small_archive_does_not_import_distributed(path):
    code = (
        "import sys, xarray as xr, rpx_xr as rx;"
        "rx.save(xr.DataArray([1.0]), sys.argv[1]); rx.load(sys.argv[1]);"
        "sys.exit('distributed' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


# Lazy results


def logged_results(log):
    """Three variables that share their blocks, each of which notes in `log` that it ran."""

    def note(block):
        with log.open("a") as file:
            file.write("x")
        return block * 2

    source = da.arange(100.0, chunks=((10, 50, 15, 25),)).map_blocks(note, meta=np.zeros(0))
    text = source.map_blocks(lambda block: block.astype(str).astype(object), dtype=object)
    return xr.Dataset({"a": ("x", source), "b": ("x", source > 50), "text": ("x", text)})


def silent_scheduler(graph, keys, **_):
    return dask.get(graph, keys, callbacks=[])


@pytest.mark.parametrize("scheduler", ["threads", "sync", "processes", silent_scheduler, "cluster"])
def test_lazy_results_are_computed_once(tmp_path, path, scheduler, request):
    results = logged_results(tmp_path / "log")
    if scheduler == "cluster":
        context = request.getfixturevalue("cluster").get_client()
    else:
        context = dask.config.set(scheduler=scheduler, num_workers=1 + (scheduler == "threads"))
    with context:
        rx.save(results, path)
    assert (tmp_path / "log").read_text() == "xxxx"
    assert results.a.chunks
    assert_same(rx.load(path), results.compute())


def test_workers_never_open_the_file(tmp_path, cluster):
    def refuse_files():
        netCDF4.Dataset = None

    with cluster.get_client() as client:
        client.run(refuse_files)
        try:
            rx.save(dataset().chunk(model=3), tmp_path / "a.nc")
        finally:
            client.run(lambda: setattr(netCDF4, "Dataset", netCDF4._netCDF4.Dataset))
    assert_same(rx.load(tmp_path / "a.nc"), dataset())


def test_workers_read_a_lazy_archive_that_is_being_saved_over(path, cluster):
    loaded = round_trip(dataset(), path, lazy=True)
    with cluster.get_client():
        rx.save(loaded.phi + 1, path)
    xr.testing.assert_equal(rx.load(path), dataset().phi + 1)


def test_a_large_result_is_never_whole_in_memory(path):
    size = 128 * 2**20
    ramp = xr.DataArray(da.arange(size // 8, dtype=float, chunks=2**18), dims="draw")
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            loaded = round_trip(ramp, path)
            assert loaded.chunks
            assert float(loaded[-2]) == size // 8 - 2
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 3
    assert path.stat().st_size < size / 10
    assert rx.load(path, lazy=False).chunks is None


@pytest.mark.parametrize("lazy", [False, True])
def test_saving_over_the_loaded_file_leaves_the_loaded_object_right(path, lazy):
    loaded = round_trip(dataset(), path, lazy=lazy)
    changed = loaded.isel(model=slice(None, None, -1))
    assert_same(round_trip(changed, path), dataset().isel(model=slice(None, None, -1)))
    assert_same(loaded, dataset())


def test_a_copy_of_a_lazy_object_refuses_a_replaced_file(path):
    sent = pickle.dumps(round_trip(dataset().phi, path, lazy=True))
    rx.save(dataset().phi + 1, path)
    with pytest.raises(rx.RpxError, match="has been replaced"):
        pickle.loads(sent).compute()


@pytest.mark.parametrize("lazy", [False, True])
def test_the_file_is_closed_when_nothing_needs_it(path, lazy):
    loaded = round_trip(dataset(), path, lazy=lazy)
    if lazy:
        loaded = loaded.compute()
        gc.collect()
    # HDF5 refuses to write to a file that this process has open for reading.
    netCDF4.Dataset(path, "a").close()
    assert_same(loaded, dataset())


def test_two_lazy_versions_of_one_path_do_not_mix(path):
    ones = round_trip(xr.DataArray(np.ones(5)), path, lazy=True)
    threes = round_trip(xr.DataArray(np.full(5, 3.0)), path, lazy=True)
    assert float((threes - ones).sum()) == 10


# Failed writes


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failed_computation_leaves_the_old_file(path, error):
    def fail(block):
        if block[0] == 8:
            raise error
        return block

    rx.save(dataset(), path)
    before = path.read_bytes()
    with pytest.raises(error):
        rx.save(xr.DataArray(da.arange(9, chunks=1).map_blocks(fail, dtype=int)), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


STALLED_WRITE = """
import sys, time, dask.array as da, xarray as xr, rpx_xr as rx

def stall(block, block_id=None):
    if block_id == (4,):
        print("stalled", flush=True)
        time.sleep(60)
    return block

rx.save(xr.DataArray(da.ones(9000, chunks=1000).map_blocks(stall, dtype=float)), sys.argv[1])
"""


def test_a_killed_write_leaves_the_old_file(path):
    rx.save(dataset(), path)
    before = path.read_bytes()
    with subprocess.Popen(
        [sys.executable, "-c", STALLED_WRITE, path], stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.readline() == b"stalled\n"
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert len(list(path.parent.iterdir())) == 2
    assert list(path.parent.glob("*.nc")) == [path]


FULL_DISK = """
import resource, sys, numpy as np, xarray as xr, rpx_xr as rx

noise = xr.DataArray(np.random.default_rng(0).random(100_000))
save = rx.save
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    save(noise, sys.argv[1])
except rx.RpxError as error:
    print(error)
"""


def test_a_full_disk_leaves_the_old_file(path):
    rx.save(dataset(), path)
    before = path.read_bytes()
    job = subprocess.run([sys.executable, "-c", FULL_DISK, path], capture_output=True, text=True)
    assert (job.returncode, job.stderr) == (0, "")
    assert "Cannot write" in job.stdout
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


# Bad files


def test_every_flipped_byte_is_noticed(path):
    rx.save(dataset(), path)
    whole = path.read_bytes()
    heap = whole.index(b"GCOL")
    end = whole.rindex(seal.MARK)
    for position in (0, *range(heap, heap + 64), *range(0, end, 197), end - 1, len(whole) - 1):
        flipped = bytearray(whole)
        flipped[position] ^= 0x10
        path.write_bytes(flipped)
        with pytest.raises(rx.RpxError, match=r"board\.nc is damaged"):
            rx.load(path)


@pytest.mark.parametrize("size", [0, 4, 8, 100, 5000, -1000, -30, -1])
def test_a_truncated_file_is_damaged(path, size):
    rx.save(dataset(), path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(rx.RpxError, match=r"board\.nc is damaged"):
        rx.load(path)


def test_damage_in_the_middle_of_a_large_archive_is_noticed_when_it_is_read(path, monkeypatch):
    monkeypatch.setattr(seal, "END_BYTES", 20_000)
    monkeypatch.setattr(reader, "LAZY_ARCHIVE_BYTES", 2**20)
    rx.save(xr.DataArray(np.random.default_rng(0).random(200_000)).chunk(20_000), path)
    flipped = bytearray(path.read_bytes())
    flipped[len(flipped) // 2] ^= 1
    path.write_bytes(flipped)
    loaded = rx.load(path)
    with pytest.raises(rx.RpxError, match="is damaged"):
        loaded.compute()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["summary/phi"].__setitem__((1, 1), 0.5), "damaged.*values of 'phi'"),
        (lambda file: file["summary"].setncattr("seed", "1"), "damaged.*attributes"),
        (lambda file: file["summary"].renameVariable("phi", "psi"), "is damaged"),
        (lambda file: file.delncattr("rpx_xr_contents"), "is damaged"),
        (lambda file: file.setncattr("rpx_xr_format_version", "one"), "damaged.*version"),
        (lambda file: file.setncattr("rpx_xr_format_version", 2), "newer format.*2.*Upgrade"),
    ],
)
def test_an_edited_archive_is_refused(path, edit, message):
    rx.save(tree(), path)
    with netCDF4.Dataset(path, "a") as file:
        edit(file)
    with pytest.raises(rx.RpxError, match=message):
        rx.load(path)


def test_an_added_attribute_does_no_harm(path):
    rx.save(tree(), path)
    with netCDF4.Dataset(path, "a") as file:
        file.history = "catalogued"
    assert_same(rx.load(path), tree())


@pytest.mark.parametrize(
    "write",
    [
        lambda path: xr.Dataset({"x": 1}).to_netcdf(path),
        lambda path: xr.Dataset({"x": 1}).to_netcdf(path, format="NETCDF3_CLASSIC"),
        lambda path: path.write_text(json.dumps({"phi": 1})),
    ],
)
def test_a_foreign_file_is_called_so(tmp_path, write):
    write(tmp_path / "other.nc")
    with pytest.raises(rx.RpxError, match=r"other\.nc is not an rpx-xr archive"):
        rx.load(tmp_path / "other.nc")


@pytest.mark.parametrize(("name", "message"), [("none.nc", "No such file"), (".", "directory")])
def test_what_is_not_a_file_is_called_so(tmp_path, name, message):
    with pytest.raises(rx.RpxError, match=f"Cannot read .*{message}"):
        rx.load(tmp_path / name)
