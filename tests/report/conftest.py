import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx

NAMES = [
    r"a_b & 50% #1 {x} $y$ ~^ \input{nowhere}",
    "[bold]*star*[/] <b>x</b> |pipe| `tick` _u_ &amp;",
    "=HYPERLINK(1)",
    "\x1b[31mred\nline\u202e",
    '模型ノート α Éł 10³ "q" a--b',
    "organisation/a-very-long-name-" + "x" * 70,
    "1. www.example.org http://example.org",
]


@pytest.fixture(scope="session")
def analyzed():
    """A function from records to their results, on few resamples."""

    def analyze(records, *, metrics=None, protocol=None, missing="raise", **options):
        cube = rx.from_records(records, metrics=metrics, protocol=protocol, missing=missing)
        return rx.analyze(cube, **{"n_resamples": 100, "rng": 0} | options)

    return analyze


@pytest.fixture(scope="session")
def sweep_records():
    """Synthetic. In T1, model-03 has too few scenes and model-02 drops two; T2 lacks model-01."""
    first = rx.simulate(n_models=4, n_scenes=30, rng=0)
    scene = first["scene"].str[-3:].astype(int)
    short = (first["model"] == "model-03") & (scene > 3)
    gaps = (first["model"] == "model-02") & (scene > 28) & (first["phase"] == "clean")
    second = rx.simulate(n_models=3, n_scenes=20, n_metrics=6, rng=1).assign(task="T2")
    return pd.concat([first[~short & ~gaps], second[second["model"] != "model-01"]])


@pytest.fixture(scope="session")
def sweep(analyzed, sweep_records):
    return analyzed(sweep_records)


@pytest.fixture(scope="session")
def names():
    return NAMES


@pytest.fixture(scope="session")
def awkward(analyzed):
    """Results whose models, task, phases, metrics and protocol have names that look like markup."""
    records = rx.simulate(n_models=len(NAMES), n_scenes=20, n_metrics=2, rng=0)
    records["model"] = np.array(NAMES)[pd.factorize(records["model"])[0]]
    records["phase"] = np.array(["10³", "10⁴", "a_&%"])[pd.factorize(records["phase"])[0]]
    records = records.assign(task="t_1 #|模").rename(columns={"rmse": "r$_%"})
    records = records[(records["model"] != NAMES[0]) | (records["scene"] < "scene-003")]
    metrics = {"absrel": {}, "r$_%": {"best": 0, "worst": 2}}
    return analyzed(records, protocol=rx.Protocol(name="p_#}", metrics=metrics), reference=NAMES[1])
