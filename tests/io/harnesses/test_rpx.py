"""Files that RPX's own runner writes, from synthetic images."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from rpx_benchmark.examples import benchmark_tasks
from rpx_benchmark.examples.summarize_metrics import calculate, read_records

import rpx_xr as rx

SPLITS = ("easy", "medium", "hard")
METRICS = ["absrel", "rmse", "silog", "delta1"]


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The runner's sample of each task."""
    folder = tmp_path_factory.mktemp("runner") / "smoke"
    command = [sys.executable, "-m", benchmark_tasks.__name__, "--task", "all", "--smoke"]
    subprocess.run([*command, "--output", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A run of T1 with a folder for each split: 4 scenes × 3 phases × 2 frames in each."""
    root = tmp_path_factory.mktemp("runner")
    manifest, _ = benchmark_tasks.create_smoke(root / "inputs", "T1")
    content, generator = json.loads(manifest.read_text()), np.random.default_rng(0)

    def model(rgb):
        depth = generator.uniform(1.8, 2.2) + generator.uniform(0.1, 0.4) * generator.normal(
            size=rgb.shape[:-1]
        )
        return depth.clip(0.5).astype(np.float32)

    for split in SPLITS:
        samples = [
            content["samples"][0]
            | dict.fromkeys(("scene", "scene_id"), f"{split}{scene}")
            | {"id": f"{split}{scene}-{phase}-{frame}", "phase": phase, "difficulty": split}
            for scene in range(4)
            for phase in ("clutter", "interaction", "clean")
            for frame in range(2)
        ]
        manifest.write_text(json.dumps(content | {"samples": samples}))
        output = root / "run" / split
        benchmark_tasks.run_task("T1", manifest, model, output, split=split, model_name="noisy")
    return root / "run"


def test_a_folder_of_splits_is_one_run_with_the_calculators_numbers(run):
    cube = rx.read(run)
    assert dict(cube.sizes) == {"model": 1, "task": 1, "scene": 12, "phase": 3, "metric": 4}
    assert (cube.model.item(), cube.task.item()) == ("noisy", "monocular_depth")
    assert cube.scene_tier.values.tolist() == [[name[:-1] for name in cube.scene.values]]
    assert [file["n_rows"] for file in json.loads(cube.attrs["inputs"])] == [24, 24, 24]
    records = [row for split in SPLITS for row in read_records(run / split / "result.json")]
    (expected,) = calculate(records, METRICS[1:3])["results"]
    summary = rx.summarize(cube.sel(metric=METRICS[1:3]))
    assert summary.phi.item() == pytest.approx(expected["phi"]["phi_conservative"], rel=1e-10)
    assert summary.j_min.item() == pytest.approx(expected["j_min"], rel=1e-10)


@pytest.mark.parametrize("name", ["result.json", "cells.parquet", "per_sample_metrics.parquet"])
def test_the_three_files_are_the_same_run(name, run):
    cube, expected = rx.read(run / "*" / name, metrics=METRICS), rx.read(run)
    np.testing.assert_allclose(cube, expected, rtol=1e-12)
    np.testing.assert_array_equal(cube.scene_tier, expected.scene_tier)
    assert cube.model.item() == ("custom" if name.startswith("per") else "noisy")


@pytest.mark.parametrize("pattern", ["*", "*/*", "*/*.parquet", "**/*.json"])
def test_a_glob_takes_each_run_once(pattern, run):
    cube = rx.read(run / pattern)
    assert cube.model.values.tolist() == ["noisy"]
    assert len(json.loads(cube.attrs["inputs"])) == len(SPLITS)


@pytest.mark.parametrize("other", ["cells.parquet", "per_sample_metrics.parquet"])
def test_two_files_of_one_run_are_refused(other, run, refused):
    refused([run / "easy" / "result.json", run / "easy" / other], other, "same run", "two files")


def test_cells_may_call_the_tier_split(run, tmp_path):
    cells = pd.read_parquet(run / "hard" / "cells.parquet").rename(columns={"difficulty": "split"})
    assert set(rx.from_records(cells).scene_tier.values.flat) == {"hard"}
    plain = cells.rename(columns=lambda name: name.removeprefix("metric:"))
    assert set(rx.from_records(plain).scene_tier.values.flat) == {""}


@pytest.mark.parametrize("task, n_metrics", [("T1", 4), ("T2", 6)])
def test_depth_samples(task, n_metrics, smoke):
    cube = rx.read(smoke / task).sel(phase="interaction").squeeze()
    (row,) = read_records(smoke / task / "results" / "result.json")
    assert cube.values.tolist() == [row[name] for name in cube.metric.values]
    assert cube.size == n_metrics


@pytest.mark.parametrize("name", ["", "cells.parquet"])
def test_tracking_and_pose_list_the_metrics_that_are_there(name, smoke, refused):
    tracking, pose = (smoke / task / "results" / name for task in ("T3", "T4"))
    refused(tracking, "'hota'", "'mota'", "'idf1'", "'idsw'")
    refused(pose, "'auc_5deg'", "'rotation_error_deg'")
    cube = rx.read(tracking, metrics=["mota", "idsw"])
    assert cube.worst.values.tolist() == [[0, 100]]


@pytest.mark.parametrize("task", ["T5", "T6"])
def test_question_answering_has_no_rows(task, smoke, refused):
    refused(smoke / task, "result.json", "no rows")
