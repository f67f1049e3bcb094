"""Analyses in forked processes, in several threads, and on a scheduler that goes away."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

import rpx_xr as rx
from rpx_xr.analysis.chunks import map_on_workers
from tests.analysis import cubes

CHUNKED = {"n_resamples": 100, "rng": 0, "chunks": {"model": 1}}
LOCAL = {
    "n_workers": 1,
    "processes": False,
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": None,
}
forks = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork"
)
ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def intervals(lazy=False):
    cube = cubes.cube(models=4)
    return rx.bootstrap(cube.chunk() if lazy else cube, **CHUNKED).compute()


def in_forked_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=60)


@forks
@ignore_fork_warning
@pytest.mark.parametrize("workers", [None, 3])
def test_a_forked_child_computes_what_its_parent_did(workers):
    with dask.config.set(num_workers=workers):
        cubes.assert_same(intervals(), in_forked_child(intervals))


@forks
@ignore_fork_warning
def test_a_forked_child_is_told_not_to_wait_for_dasks_own_threads():
    expected = intervals(lazy=True)
    with pytest.raises(rx.RpxError, match="spawn"):
        in_forked_child(intervals, True)
    with dask.config.set(scheduler="synchronous"):
        cubes.assert_same(in_forked_child(intervals, True), expected)


@forks
def test_a_child_that_was_forked_before_the_import():
    program = """
import multiprocessing, dask.array
def child():
    import numpy, xarray, rpx_xr
    values = numpy.random.default_rng(0).random((4, 20, 2, 1))
    cube = xarray.DataArray(values, dims=("model", "scene", "phase", "metric"))
    return int(rpx_xr.bootstrap(cube, statistics="phi", chunks={"model": 1})["ci_low"].count())
dask.array.ones(100, chunks=1).sum().compute()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(child).get(timeout=60) == 4
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@forks
@ignore_fork_warning
def test_a_forked_child_is_told_that_it_cannot_use_its_parents_client():
    with LocalCluster(**LOCAL) as cluster, Client(cluster):
        with pytest.raises(rx.RpxError, match="spawn"):
            in_forked_child(intervals)
        assert intervals()["ci_low"].notnull().all()


def test_concurrent_analyses_leave_the_users_callbacks_as_they_were():
    finished = []
    with Callback(finish=lambda *_: finished.append(True)), ThreadPoolExecutor(4) as pool:
        before = set(Callback.active)
        list(pool.map(lambda _: rx.bootstrap(cubes.cube(models=4), **CHUNKED), range(12)))
        assert Callback.active == before
    assert len(finished) >= 12 and not Callback.active


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_closed_scheduler_is_an_error_of_ours(when):
    cube = cubes.cube(models=200)
    with LocalCluster(**LOCAL) as cluster, Client(cluster.scheduler_address, timeout=1):
        closing = threading.Timer(0.5, cluster.close)
        closing.start()
        if when == "before":
            closing.join()
        with pytest.raises(rx.RpxError, match="scheduler"):
            rx.bootstrap(cube, n_resamples=1_000_000, chunks={"model": 1, "draw": -1})
        closing.join()


def test_a_closed_client_that_dask_is_still_set_to_use():
    with LocalCluster(**LOCAL) as cluster, Client(cluster, set_as_default=False) as client:
        pass
    for scheduler in (client, "distributed"):
        with dask.config.set(scheduler=scheduler), pytest.raises(rx.RpxError, match="scheduler"):
            intervals()


def test_work_from_another_thread_gets_one_thread_a_core():
    def worker_name(_):
        time.sleep(0.02)  # so that an idle worker, if there were one, would take the next
        return threading.current_thread().name

    with ThreadPoolExecutor(1) as elsewhere:
        names = elsewhere.submit(map_on_workers, worker_name, range(4 * CPU_COUNT + 8), "").result()
    assert len(set(names)) <= CPU_COUNT
