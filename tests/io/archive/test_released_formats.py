"""Archives of synthetic data as the releases wrote them. They must never be written again."""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.report.figures import write_figures
from tests.io.archive.objects import FORMAT_1, FORMAT_2, OBJECTS, assert_same, seeded

ARCHIVE = Path(__file__).parents[2] / "data" / "archive_v1.nc"


def synthetic_values():
    model, scene, phase = np.indices((2, 8, 3))
    absrel = (4 + model + phase + scene * (phase + 2) % 5) / 64
    rmse = (8 + model + (scene**2 + 3 * scene * phase) % 7) / 16
    values = np.stack([absrel, rmse], axis=-1)
    values[1, 7, 2] = np.nan
    return values


def test_the_file_is_the_original():
    assert hashlib.sha256(ARCHIVE.read_bytes()).hexdigest().startswith("7c01188531362414")


@pytest.mark.parametrize("lazy", [False, True])
def test_it_holds_its_cube_results_and_provenance(lazy):
    tree = rx.load(ARCHIVE, lazy=lazy)
    assert list(tree) == ["cube", "summary", "bootstrap", "comparison"]
    assert tree.attrs["seed"] == str(2**128 - 1)
    assert json.loads(tree.attrs["options"])["n_resamples"] == 200
    assert json.loads(tree.attrs["inputs"])[0]["n_rows"] == 47

    cube = tree["cube"]["value"].sel(task="T1")
    np.testing.assert_array_equal(cube, synthetic_values())
    assert cube.model.values.tolist() == ["org/base", "模型 é"]
    assert cube.worst.values.tolist() == [0.5, 2]
    assert cube.scene_tier.values.tolist() == ["easy", "hard"] * 4

    summary = tree["summary"].to_dataset().sel(task="T1")
    assert summary.phi.values.tolist() == [0.8414404073201207, 0.8287122619998352]
    assert summary.status.values.tolist() == ["ok", "ok"]
    assert summary.dropped.dtype == bool
    assert np.argwhere(summary.dropped.values).tolist() == [[1, 7]]
    assert tree["bootstrap/ci_low"].sel(statistic="j_min").values[0, 0] == 0.6814202926542154
    assert tree["comparison/rank_estimate"].values.tolist() == [[1], [2]]


def test_it_still_gives_its_estimates_and_grows(tmp_path):
    rx.simulate(n_models=1, n_scenes=8, rng=0).to_csv(tmp_path / "new.csv", index=False)
    grown = rx.read([ARCHIVE, tmp_path / "new.csv"])
    assert grown.metric.values.tolist() == ["absrel", "rmse"]
    stored = rx.load(ARCHIVE)["summary"]
    found = rx.summarize(grown).drop_sel(model="model-01")
    for name in ("phi", "phi_paired", "jedi", "j_min"):
        np.testing.assert_allclose(found[name], stored[name], rtol=1e-10)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("folder", "name"),
    [
        *(
            (FORMAT_1, name)
            for name in ("array", "odd name", "named like a dimension", "selection")
        ),
        *itertools.product((FORMAT_1, FORMAT_2), ("tree", "attributes", "from pandas")),
        (FORMAT_2, "shared dimensions"),
    ],
)
def test_awkward_objects_come_back_identical(folder, name, lazy):
    loaded = rx.load(folder / f"{name.replace(' ', '_')}.nc", lazy=lazy)
    assert_same(loaded, OBJECTS[name]())
    assert repr(loaded.attrs) == repr(OBJECTS[name]().attrs)


def test_a_sensitivity_result_opens_whole():
    result = rx.load(FORMAT_1 / "sensitivity.nc")
    assert result.attrs["analysis"] == "scores"
    expected = rx.summarize(rx.read(FORMAT_1 / "forecasts.nc")).j_min
    np.testing.assert_allclose(result.score, expected, rtol=1e-12)
    assert "ccc" in rx.sensitivity.report(result)


def test_format_2_holds_its_cube_results_and_provenance():
    tree = rx.load(FORMAT_2 / "seeds.nc")
    assert list(tree) == ["cube", "summary", "means", "bootstrap", "comparison"]
    assert json.loads(tree.attrs["inputs"])[0]["n_rows"] == 96
    rows = pd.concat([seeded(model, [1, 2]) for model in ("a", "bb")])
    expected = rows.groupby(["model", "task"])["acc"].mean()
    np.testing.assert_allclose(tree["means/overall_mean"].values.ravel(), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "path",
    [ARCHIVE, FORMAT_1 / "sensitivity.nc"]
    + [FORMAT_2 / f"{name}.nc" for name in ("seeds", "tasks", "sensitivity")],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_its_results_are_saved_again_and_make_reports_and_figures(path, tmp_path):
    results = rx.load(path)
    rx.save(results, tmp_path / "again.nc")
    assert_same(rx.load(tmp_path / "again.nc"), results)
    model = str(rx.table(results)["model"].iloc[0])
    for suffix in ("csv", "json", "md", "tex", *["html"] * (path.stem == "seeds")):
        rx.write_report(results, report := tmp_path / f"report.{suffix}")
        assert model in report.read_text(encoding="utf-8")
    if path.stem == "tasks":
        assert write_figures(results, tmp_path)
