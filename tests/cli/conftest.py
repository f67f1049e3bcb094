import shlex
from pathlib import Path

import pytest

import rpx_xr as rx
from rpx_xr.cli import main

RECORDS = rx.simulate(n_models=3, n_scenes=20, rng=0)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    RECORDS.to_csv("records.csv", index=False)


@pytest.fixture
def run(capsys):
    """A function from a command line to what it prints, once its exit status is checked."""

    def run(line, status=0):
        found, printed = main(shlex.split(line)), capsys.readouterr()
        assert found == status, printed.err + printed.out
        return printed

    return run
