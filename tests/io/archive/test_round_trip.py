import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from xarray.backends import NetCDF4DataStore

import rpx_xr as rx
from rpx_xr.files import ChangedError, fingerprint
from rpx_xr.io.archive import encoding, header, netcdf, save_over
from tests.io.archive.objects import ATTRIBUTES, OBJECTS, SEED, assert_same, dataset, tree


@pytest.fixture
def path(tmp_path):
    return tmp_path / "résultats 結果" / "board.nc"


def round_trip(results, path, **options):
    rx.save(results, path)
    return rx.load(path, **options)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("name", OBJECTS)
def test_the_identical_object_comes_back(path, name, chunked):
    original = OBJECTS[name]()
    saved = original.chunk() if chunked else original
    assert_same(round_trip(saved, path, lazy=chunked), original)
    assert_same(original, OBJECTS[name]())


@pytest.mark.parametrize("name", ["tree", "no models", "from pandas", "inherited"])
def test_so_it_does_from_a_file_with_many_variables(path, name, monkeypatch):
    monkeypatch.setattr(encoding, "_MANY_VARIABLES", 0)
    assert_same(round_trip(OBJECTS[name](), path, recover=True), OBJECTS[name]())


@pytest.mark.parametrize("dtype", ["str", "string"])
def test_pandas_strings_come_back(path, dtype):
    original = xr.DataArray([1], {"s": ("x", pd.array(["a"], dtype))}, "x")
    assert_same(round_trip(original, path), original)


def test_many_variables_and_text_like_the_checksum_do_not_hide_it(path):
    many = xr.Dataset({f"v{n}": (f"d{n}", ["é"]) for n in range(150)})
    many.attrs["copied"] = "CRC-32 of the file: 00000000"
    assert_same(round_trip(many, path), many)


@pytest.mark.parametrize(
    "groups",
    [
        {"/": xr.Dataset({"v": ("string2", [1, 2, 3]), "text": ("x", ["ab"])})},
        {"/": xr.Dataset({"text": ("string2", ["ab", "cd"]), "string_2": 1})},
        {"/": xr.Dataset({"v": ("string2", [1, 2, 3])}), "child": xr.Dataset({"text": "ab"})},
        {"/": xr.Dataset({"text": "ab"}), "string2": xr.Dataset({"v": 1})},
    ],
)
def test_text_comes_back_beside_a_name_like_that_of_its_characters(path, groups):
    original = xr.DataTree.from_dict(groups)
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
    attributes = ATTRIBUTES | {"long": "é" * 100_000}
    loaded = round_trip(xr.Dataset({"x": ((), 1, attributes)}, attrs=attributes), path)
    assert repr(loaded.attrs) == repr(loaded.x.attrs) == repr(attributes)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (pd.DataFrame(), "DataFrame"),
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


@pytest.mark.parametrize("name", ["a\\b.nc", "Plön/結果.nc", "caf\udce9/a.nc"])
def test_the_library_is_never_given_a_name_that_it_fails_on_somewhere(tmp_path, monkeypatch, name):
    def as_on_windows(path, contents, begin=header.begin):
        assert str(path).isascii()
        begin(path, contents)

    monkeypatch.setattr(header, "begin", as_on_windows)
    assert_same(round_trip(dataset(), tmp_path / name), dataset())
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [tmp_path / name]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["tree", "array", "from pandas", "concatenated", "inherited"])
@pytest.mark.filterwarnings("ignore:coordinate 'model size'")
def test_a_loaded_object_goes_through_to_netcdf_as_the_original_does(tmp_path, name, lazy):
    original = OBJECTS[name]()
    original.to_netcdf(tmp_path / "original.nc")
    round_trip(original, tmp_path / "a.nc", lazy=lazy).to_netcdf(tmp_path / "loaded.nc")
    xr.testing.assert_identical(
        *(xr.load_datatree(tmp_path / f"{n}.nc") for n in ("original", "loaded"))
    )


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


def test_workers_read_a_lazy_archive_while_they_write_with_to_netcdf(tmp_path, cluster):
    noise = xr.DataArray(np.random.default_rng(0).random((40, 20_000)), name="noise")
    loaded = round_trip(noise.chunk(dim_0=1), tmp_path / "a.nc", lazy=True)
    with cluster.get_client():
        loaded.to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "b.nc"), noise)


def test_a_large_result_is_not_copied_to_be_saved_nor_read_whole_to_be_used(path):
    size = 128 * 2**20
    ramp = xr.DataArray(np.arange(size // 8, dtype=float), dims="draw")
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
    with pytest.raises(rx.RpxError, match="replaced"):
        pickle.loads(sent).compute()


def test_a_lazy_archive_that_is_copied_over_is_refused(path):
    noise = xr.DataArray(np.random.default_rng(0).integers(2**63, size=4_500_000))
    loaded = round_trip(noise, path)
    rx.save(noise[:9], path.with_name("other.nc"))
    path.touch()
    assert loaded[-1] == noise[-1]
    shutil.copyfile(path.with_name("other.nc"), path)
    with pytest.raises(rx.RpxError, match="replaced"):
        loaded.compute()


def test_threads_save_and_load_at_once_and_leave_no_callback(tmp_path):
    def work(number):
        results = (dataset()[["phi", "status"]].assign(number=number)).chunk(model=2)
        assert_same(round_trip(results, tmp_path / f"{number}.nc", lazy=True), results)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert not Callback.active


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
import sys, time, xarray as xr, rpx_xr as rx
from rpx_xr.io.archive import header

def stall(path):
    print("stalled", flush=True)
    time.sleep(60)

header.seal = stall
rx.save(xr.DataArray([1.0]), sys.argv[1])
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_write_leaves_the_old_file(path, tmp_path, number):
    rx.save(dataset(), path)
    before = path.read_bytes()
    command = [sys.executable, "-c", STALLED_WRITE, path]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as job:
        assert job.stdout.readline() == b"stalled\n"
        job.send_signal(number)
    assert job.returncode == -number
    assert path.read_bytes() == before
    assert list(tmp_path.rglob("*.nc")) == [path]
    assert bool(list(tmp_path.rglob("*.tmp"))) == (number == signal.SIGKILL)


@pytest.mark.parametrize("action", [rx.save, lambda _, path: rx.load(path)])
def test_ctrl_c_at_any_moment_is_raised_and_leaves_all_usable(tmp_path, action, request):
    results, path = tree(), tmp_path / "board.nc"
    rx.save(results, path)
    # Python ignores a Ctrl-C that comes during a collection, in which hypothesis has a callback.
    gc.disable()
    request.addfinalizer(gc.enable)
    for delay in np.linspace(0.001, 0.04, 20):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(500):
                action(results, path)
        assert list(tmp_path.iterdir()) == [path]
    assert_same(rx.load(path), results)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_large_write_at_the_next_block(path, monkeypatch, number):
    def signal_and_read(source, region):
        regions.append(region)
        signal.raise_signal(number)
        return source.read(region)

    regions, large = [], xr.DataArray(np.zeros(netcdf.BLOCK_BYTES))
    monkeypatch.setattr(netcdf.BlockSource, "__getitem__", signal_and_read)
    usual = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            rx.save(large, path)
    finally:
        signal.signal(number, usual)
    assert len(regions) == 1 and not path.parent.exists()


def test_ctrl_c_ends_a_write_of_many_groups_at_the_next_group(path, monkeypatch):
    def signal_and_store(self, *arguments, store=NetCDF4DataStore.store, **options):
        stored.append(signal.raise_signal(signal.SIGINT))
        store(self, *arguments, **options)

    stored = []
    monkeypatch.setattr(NetCDF4DataStore, "store", signal_and_store)
    with pytest.raises(KeyboardInterrupt):
        rx.save(tree(), path)
    assert len(stored) == 1 and not path.parent.exists()


def test_an_archive_that_another_command_has_written_is_not_saved_over(path):
    for _ in ("absent", "present"):
        seen = fingerprint(path)
        save_over(xr.DataArray(1), path, seen)
        with pytest.raises(ChangedError):
            save_over(xr.DataArray(2), path, seen)
        assert (rx.load(path), list(path.parent.iterdir())) == (1, [path])


FULL_DISK = """
import resource, sys, numpy as np, xarray as xr, rpx_xr as rx

noise = xr.DataArray(np.random.default_rng(0).random(int(sys.argv[2])))
save = rx.save
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    save(noise, sys.argv[1])
except rx.RpxError as error:
    print(error)
"""


@pytest.mark.parametrize("n_values", [20_000, 100_000])
def test_a_full_disk_leaves_the_old_file(path, n_values):
    rx.save(dataset(), path)
    before = path.read_bytes()
    command = [sys.executable, "-c", FULL_DISK, path, str(n_values)]
    job = subprocess.run(command, capture_output=True, text=True)
    assert (job.returncode, job.stderr) == (0, "")
    assert path.name in job.stdout
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
