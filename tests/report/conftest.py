import os
import shutil

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.report import print_report
from tests.report.reading import markdown_tables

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

    def analyze(records, read=None, **options):
        cube = rx.from_records(records, **read or {})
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
    protocol = rx.Protocol(name="p_#}", metrics=metrics)
    return analyzed(records, {"protocol": protocol}, reference=NAMES[1], baseline="10³")


@pytest.fixture(scope="session")
def quiz():
    """A function that gives synthetic 0/1 records. The last model guesses in every phase."""

    def make(n_models=4, n_phases=3, n_scenes=80, seed=0):
        rng = np.random.default_rng(seed)
        shares = np.linspace(0.9, 0.6, n_models)[:, None] - np.linspace(0, 0.3, n_phases)
        shares[-1] = 0.25
        right = rng.random((n_models, n_scenes, n_phases)) < shares[:, None]
        labels = {"model": n_models, "scene": n_scenes, "phase": n_phases}
        index = pd.MultiIndex.from_product(
            [[f"{dim[0]}{place}" for place in range(size)] for dim, size in labels.items()],
            names=labels,
        )
        return pd.DataFrame({"right": right.ravel() * 1.0}, index).reset_index()

    return make


@pytest.fixture
def written(tmp_path):
    """A function from results and a suffix to the text of that report."""

    def write(results, suffix, layout=None, **shown):
        rx.write_report(results, tmp_path / f"report{suffix}", layout=layout, **shown)
        return (tmp_path / f"report{suffix}").read_bytes().decode()

    return write


@pytest.fixture
def printed(capsys, monkeypatch):
    """A function from results to what the command would print, on a terminal of some width."""

    def show(results, layout=None, width=80, **shown):
        monkeypatch.setenv("COLUMNS", str(width or ""))
        print_report(results, layout, **shown)
        return capsys.readouterr()

    return show


@pytest.fixture
def tables_of(written):
    """A function from results to their Markdown tables, as DataFrames of text."""

    def read(results, layout=None, **shown):
        return markdown_tables(written(results, ".md", layout, **shown))

    return read


@pytest.fixture(scope="session")
def program():
    """A function from a program's name to its path. Only CI must have them all."""

    def find(name):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        return shutil.which(name) or stop(f"{name} is not installed")

    return find
