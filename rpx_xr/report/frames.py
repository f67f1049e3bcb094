"""The results of an analysis as DataFrames, which hold the tables' numbers before rounding."""

import numpy as np
import pandas as pd
import xarray as xr

from rpx_xr.report import columns
from rpx_xr.report.results import ENDS, Results

OF_PHASE = [*(name + end for name in ("phase_mean", "change") for end in ENDS), "n_cells", "paired"]
OF_METRIC = [
    *(f"overall_{name}{end}" for name in ("mean", "change") for end in ENDS),
    "worst_phase",
]


def of_runs(results: Results) -> pd.DataFrame:
    return results.runs.reset_index(drop=True)


def of_means(results: Results) -> pd.DataFrame:
    """A row for each run, and each metric and phase of its task, in their order."""
    means, runs = results.required_means(), results.runs
    indexes = {dim: means.get_index(dim).astype(str) for dim in ("metric", "phase")}
    grids = [np.empty((3, 0), dtype=int)]
    for task in results.tasks:
        rules = results.rules(task)
        own = np.flatnonzero(runs["task"] == task) if task is not None else np.arange(len(runs))
        metrics = indexes["metric"].get_indexer([spec.name for spec in rules.metrics])
        phases = indexes["phase"].get_indexer(list(map(str, rules.phases)))
        grids.append(np.reshape(np.meshgrid(own, metrics, phases, indexing="ij"), (3, -1)))
    row, metric, phase = np.concatenate(grids, axis=1)
    place = runs.index.to_numpy()[row]
    found = {dim: runs[dim].to_numpy()[row] for dim in results.run_dims}
    found |= {"metric": means["metric"].values[metric], "phase": means["phase"].values[phase]}
    found |= {
        key: results.flat(means[key], "metric", "phase")[place, metric, phase] for key in OF_PHASE
    }
    found |= {key: results.flat(means[key], "metric")[place, metric] for key in OF_METRIC}
    found |= {key: results.flat(means[key])[place] for key in ("baseline", "relative_to", "notes")}
    logs = results.flat(means.get("log", xr.zeros_like(means["metric"], bool)), "metric")
    return pd.DataFrame(found | {"log": logs[place, metric]})


def of_tasks(results: Results) -> pd.DataFrame:
    """A row a model, and a column such as `T1: j_min` for each task and statistic."""
    found: dict[tuple[object, ...], dict[str, object]] = {}
    titles = dict.fromkeys(results.within_task)
    for rows in results.rows_by(["task"]):
        task = rows[0].get("task")
        names = (name + end for name in columns.by_task(results, task) for end in ENDS)
        own = {f"{task}: {name}" if task else name: name for name in names if name in rows[0]}
        titles |= dict.fromkeys(own)
        for row in rows:
            labels = {dim: row[dim] for dim in results.within_task}
            cells = found.setdefault(results.position(row), labels)
            cells |= {title: row[name] for title, name in own.items()}
    return pd.DataFrame([found[key] for key in sorted(found)], columns=list(titles))
