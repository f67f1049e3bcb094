import pandas as pd
import pytest

import rpx_xr as rx
from tests.report.figures.drawn import WINDOWS, analyzed


@pytest.fixture(scope="session")
def records():
    return rx.simulate(n_models=5, n_scenes=20, rng=0)


@pytest.fixture(scope="session")
def results(records):
    return analyzed(records)


@pytest.fixture(scope="session")
def crowd():
    return analyzed(rx.simulate(n_models=120, n_scenes=12, rng=0))


@pytest.fixture(scope="session")
def uneven(records):
    """Two tasks with their own phases. One run lacks a phase, and one model lacks a task."""
    first = records[(records.model != "model-02") | (records.phase != "clean")].assign(task="a")
    second = rx.simulate(n_models=4, n_scenes=15, rng=1).assign(task="b")
    second = second[second.phase != "interaction"]
    second["model"] = second.model.replace({"model-01": "model-04", "model-04": "model-01"})
    second["phase"] = second.phase.map({"clutter": "day", "clean": "night"})
    cube = rx.from_records(pd.concat([first, second]), bounds=WINDOWS)
    return rx.analyze(cube, rng=0, n_resamples=100)
