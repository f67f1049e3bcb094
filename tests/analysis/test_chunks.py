"""Chunks and schedulers change when the work is done, never its result."""

import os
import platform
import subprocess
import sys

import cloudpickle
import dask
import numpy as np
import pytest
import threadpoolctl
import xarray as xr

import rpx_xr as rx
from rpx_xr import progress
from rpx_xr.analysis import schedule
from rpx_xr.analysis.chunks import map_on_workers

ANALYSES = {
    "summarize": rx.summarize,
    "standardise": rx.standardise,
    "bootstrap": lambda cube: rx.bootstrap(cube, n_resamples=300, rng=0),
    "distribution": lambda cube: rx.bootstrap_distribution(cube, n_resamples=300, rng=0),
    "compare": lambda cube: rx.compare(cube, n_resamples=300, rng=0),
    "permutation_test": lambda cube: rx.permutation_test(cube, n_resamples=300, rng=0),
    "influence": rx.influence,
    "scenes_needed": rx.scenes_needed,
}


@pytest.fixture(scope="module")
def cube():
    first = rx.simulate(n_models=5, n_scenes=40, tiers=True, rng=1)
    second = rx.simulate(n_models=3, n_scenes=30, n_metrics=6, n_clusters=15, rng=2)
    return rx.combine([rx.from_records(first.iloc[1:]), rx.from_records(second)])


def refuse(*args, **options):
    raise AssertionError("computed early")


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", ANALYSES)
@pytest.mark.parametrize("chunks", [{"model": 2}, {"task": 1, "scene": 7, "phase": 1, "metric": 2}])
def test_a_chunked_cube_gives_the_same_result_lazily(cube, name, chunks):
    reads = []
    chunked = cube.chunk(chunks)
    watched = chunked.data.map_blocks(lambda block: reads.append(1) or block, meta=np.empty(0))
    with dask.config.set(scheduler=refuse):
        lazy = ANALYSES[name](chunked.copy(data=watched))
    assert dask.is_dask_collection(lazy)
    assert not reads
    assert_same(lazy.compute(), ANALYSES[name](cube).compute())


def test_analyze_is_lazy_too(cube):
    with dask.config.set(scheduler=refuse):
        lazy = rx.analyze(cube.chunk(model=2), n_resamples=100, rng=0)
    eager = rx.analyze(cube, n_resamples=100, rng=0)
    for group in ("summary", "bootstrap", "comparison"):
        assert_same(lazy[group].to_dataset().compute(), eager[group].to_dataset())


@pytest.mark.parametrize("method", ["inversion", "bca"])
@pytest.mark.parametrize("chunks", [{"model": 1}, {"draw": 97}, {"model": 2, "draw": 300}])
@pytest.mark.parametrize("scheduler", [{"scheduler": "synchronous"}, {"num_workers": 3}])
def test_intervals_do_not_depend_on_chunks_or_workers(cube, method, chunks, scheduler):
    options = {"n_resamples": 700, "method": method, "rng": 0}
    with dask.config.set(scheduler):
        found = rx.bootstrap(cube, chunks=chunks, **options)
    assert not dask.is_dask_collection(found)
    assert_same(found, rx.bootstrap(cube, **options))


@pytest.mark.parametrize(
    ("chunks", "message"),
    [({"draws": 5}, "'draws'.*'draw'"), ({"draw": 0}, r"chunks\['draw'\].*0"), (5, "chunks.*5")],
)
def test_bad_chunks_are_named(cube, chunks, message):
    with pytest.raises(rx.RpxError, match=message):
        rx.bootstrap(cube, chunks=chunks)


def test_the_graph_carries_seeds_and_stays_small():
    cube = rx.from_records(rx.simulate(n_models=1000, rng=0)).chunk()
    with dask.config.set(num_workers=2):
        graph = dict(rx.bootstrap(cube, n_resamples=50_000, rng=0).ci_low.data.dask)
    assert len(graph) < 500
    # The counts alone would be 5 MB as bytes, and 40 MB as floats.

    assert len(cloudpickle.dumps(graph)) < cube.nbytes + 1_000_000


def test_blas_has_one_thread_in_a_task_and_its_own_after():
    def blas_threads(*_):
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    schedule._thread_pools.cache_clear()  # other tests have loaded further libraries
    before = blas_threads()
    for n_tasks in (1, 8, 8):
        assert map_on_workers(blas_threads, range(n_tasks), "Counting") == [{1}] * n_tasks
        assert blas_threads() == before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has this setting")
def test_memory_is_reused_under_the_setting_of_dasks_worker_processes():
    program = """
import resource, dask, rpx_xr as rx
cube = rx.from_records(rx.simulate(n_models=40, rng=0))
dask.config.set(num_workers=1)
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    rx.bootstrap(cube, n_resamples=5000)
print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize())
"""
    trimming = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    fetched = subprocess.check_output([sys.executable, "-c", program], env=trimming)
    assert int(fetched) < 10e6  # a twentieth of what its arrays add up to


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(cube, monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    rx.bootstrap(cube, n_resamples=100, chunks={"model": 1})
    printed = capsys.readouterr()
    assert ("Resampling" in printed.err) == terminal
    assert printed.out == ""


def test_progress_shows_in_a_notebook():
    from jupyter_client.manager import start_new_kernel

    code = """
import rpx_xr as rx, rpx_xr.progress
rpx_xr.progress.QUIET_SECONDS = 0
_ = rx.bootstrap(rx.from_records(rx.simulate(rng=0)), chunks={"model": 1})
"""
    messages = []
    manager, client = start_new_kernel(kernel_name="python3")
    try:
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    shown = [message["content"].get("data", {}).get("text/html", "") for message in messages]
    assert "Resampling <progress value=1.000>" in shown
