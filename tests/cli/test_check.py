"""The exit statuses and reports of `rpx-xr check`. The records are synthetic."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import rpx_xr as rx
from tests.cli.conftest import RECORDS, files

RUN = RECORDS.query("model == 'model-01'")
NOISE = np.random.default_rng(0).normal(0, 0.01, len(RUN))
NEW = {
    "same": RUN,
    "noisy": RUN.assign(rmse=RUN["rmse"] + NOISE),
    "worse": RUN.assign(rmse=RUN["rmse"] + NOISE + 0.1),
    "partial": RUN.query("phase != 'clutter'"),
    "renamed": RUN.assign(model="next", rmse=RUN["rmse"] + NOISE + 0.1),
}


@pytest.mark.parametrize(
    ("new", "flags", "status"),
    [
        ("same", "--require no-worse", 0),
        ("noisy", "", 0),
        ("noisy", "--require no-worse", 1),
        ("worse", "", 1),
        ("worse", "--margin 0.2 --require no-worse", 0),
        ("worse", "--margin absrel=0.01 rmse=0.2", 0),
        ("worse", "--margin absrel=0.2", 1),
        ("partial", "", 1),
        ("renamed", "", 2),
        ("renamed", "--reference model-01", 1),
    ],
)
def test_the_status_and_the_reports_agree(run, new, flags, status):
    NEW[new].to_csv("new.csv", index=False)
    rx.save(rx.read("records.csv"), "board.nc")
    old = "records.csv" if "--require" in flags else "board.nc"
    before = files()
    run(f"check new.csv --against {old} {flags} -o a.md -o a.json -o a.xml", status)
    assert before.items() <= files().items()
    if status == 2:
        assert files() == before
    else:
        assert json.loads(Path("a.json").read_text()) and Path("a.md").read_text()
        assert bool(ElementTree.parse("a.xml").findall(".//failure")) == bool(status)
