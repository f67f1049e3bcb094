"""Writing the reports of large synthetic boards, beside pandas writing the same numbers.

python -m benchmarks.reports
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rpx_xr as rx
from benchmarks.timing import best_time, print_table

# Models, tasks, scenes in all, and phases.
BOARDS = {
    "120 models": (120, 1, 500, 3),
    "MMLU": (100, 57, 14_042, 1),
    "ImageNet-C": (4, 1, 50_000, 76),
}


def records(n_models: int, n_tasks: int, n_scenes: int, n_phases: int) -> pd.DataFrame:
    """Right-or-wrong scores of models from 40 to 80% right. Each scene belongs to one task."""
    model, scene, phase = np.indices((n_models, n_scenes, n_phases), np.int32).reshape(3, -1)
    chance = np.linspace(0.8, 0.4, n_models)[model] - 0.2 * phase / n_phases
    labels = {"model": model, "task": scene % n_tasks, "scene": scene, "phase": phase + 10}
    return pd.DataFrame(labels | {"acc": np.random.default_rng(0).random(len(model)) < chance})


def measure(name: str, folder: Path) -> list[str]:
    records(*BOARDS[name]).to_parquet(folder / "records.parquet")
    tasks = rx.read_tasks(folder / "records.parquet", maximize=["acc"], baseline="10")
    results = rx.analyze(tasks.compact(), n_resamples=200, rng=0)
    # The floor formats the runs' numbers as one plain table, with no marks, captions or figures.
    floor = best_time(rx.table(results).to_html)
    row = [name, f"{floor:.2f} s"]
    for suffix in ("md", "tex", "csv", "json", "html"):
        path = folder / f"report.{suffix}"
        seconds = best_time(partial(rx.write_report, results, path), repeats=2)
        row.append(f"{seconds:.2f} s, {path.stat().st_size / 1e6:.1f} MB")
    return row


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header = ["board", "pandas `to_html`", ".md", ".tex", ".csv", ".json", ".html"]
        print_table(header, (measure(name, Path(folder)) for name in BOARDS))
