"""The same numbers on a real dask cluster, all of it on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr
from distributed import Client, LocalCluster

import rpx_xr as rx
from rpx_xr.cli import main


@pytest.fixture(scope="module")
def cube():
    return rx.from_records(rx.simulate(n_models=24, n_scenes=60, tiers=True, rng=3))


@pytest.fixture
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def executed(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_a_cluster_gives_the_same_numbers_even_if_a_worker_is_killed(cube, request):
    sweep = {"n_resamples": 40_000, "rng": 0, "chunks": {"model": 1, "draw": -1}}
    tree, intervals = rx.analyze(cube, rng=0), rx.bootstrap(cube, **sweep)
    client = request.getfixturevalue("client")

    remote = rx.analyze(cube, rng=0)
    for group in ("summary", "bootstrap", "comparison"):
        assert_same(remote[group].to_dataset(), tree[group].to_dataset())
    divided = rx.bootstrap(cube, rng=0, chunks={"draw": 300, "model": 12})
    assert_same(divided, tree["bootstrap"].to_dataset().sel(statistic=divided.statistic))
    assert all(executed(client).values())

    victim, pid = client.run(os.getpid).popitem()
    before = executed(client)[victim]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rx.bootstrap, cube, **sweep)
        wait_for(lambda: executed(client)[victim] > before + 1)
        assert client.processing()[victim]
        os.kill(pid, signal.SIGKILL)
        assert_same(running.result(timeout=120), intervals)
    assert victim not in client.nthreads()


def test_the_command_uses_a_scheduler_and_worker_in_other_processes(tmp_path, request):
    def start(*arguments):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *options, "--scheduler-file", card]
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
        request.addfinalizer(lambda: (process.kill(), process.wait()))

    card, records = tmp_path / "scheduler.json", str(tmp_path / "records.csv")
    start("scheduler", "--port", "0")
    start("worker", "--nthreads", "2", "--no-nanny")
    rx.simulate(rng=0).to_csv(records, index=False)
    address = json.loads(wait_for(lambda: card.exists() and card.read_text()))["address"]
    here, there = str(tmp_path / "here.nc"), str(tmp_path / "there.nc")
    with Client(address, set_as_default=False) as observer:
        observer.wait_for_workers(1, timeout=120)
        assert main(["summarize", records, "--workers", "1", "--output", here]) == 0
        assert not any(executed(observer).values())
        assert main(["summarize", records, "--scheduler", address, "--output", there]) == 0
        assert all(executed(observer).values())
    for group in ("summary", "bootstrap", "comparison"):
        assert_same(rx.load(there)[group].to_dataset(), rx.load(here)[group].to_dataset())


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_is_named(listening, capsys):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert main(["summarize", "records.csv", "--scheduler", address]) == 2
    assert f"No dask scheduler answers at {address!r}" in capsys.readouterr().err
