"""The columns of `rx.table` and of a CSV report: real labels, and every digit."""

import numpy as np
import pandas as pd

from rpx_xr.report.results import ENDS, OF_METRIC, OF_PHASE, Results
from rpx_xr.report.tables import for_tasks

# The variables of the means that results from earlier releases lack.
LATER_OF_PHASE = ("phase_mean_se", "phase_seed_sd")
LATER_OF_METRIC = ("overall_mean_se", "seed_sd")


def of_runs(results: Results) -> pd.DataFrame:
    """A row for each run."""
    runs = results.runs
    frame = {name: runs[name] for name in runs.columns}
    frame["notes"] = ["\n".join(note.text for note in notes) for notes in runs.notes()]
    if (is_group := results.is_group[runs.places]).any():
        # A group has no summary, and a count of 0 would say that it has no scenes.
        for name in frame.keys() & {"n_eff", "n_dropped"} if results.summary else ():
            frame[name] = pd.Series(frame[name], dtype="Int64").mask(is_group)
    return _values_first(pd.DataFrame(frame))


def of_means(results: Results) -> pd.DataFrame:
    """A row for each run, and each metric and phase of its task, in their order."""
    means, grids = results.required_means(), [np.empty((3, 0), dtype=int)]
    for runs in results.by_task.values():
        axes = runs.places, list(runs.rules.metrics.values()), list(runs.rules.phases.values())
        grids.append(np.reshape(np.meshgrid(*axes, indexing="ij"), (3, -1)))
    run, metric, phase = np.concatenate(grids, axis=1)
    frame = {dim: results.columns[dim][run] for dim in results.labels}
    frame |= {"metric": means.labels("metric")[metric], "phase": means.labels("phase")[phase]}
    later = [name for name in (*LATER_OF_PHASE, *LATER_OF_METRIC) if name in means]
    for name in (*OF_PHASE, *OF_METRIC, *later, "baseline", "relative_to", "notes", "log"):
        frame[name] = means.get(name, "metric", "phase")[run, metric, phase]
    frame |= {name: values[run] for name, values in results.descriptions().items()}
    return _values_first(pd.DataFrame(frame))


def of_tasks(results: Results) -> pd.DataFrame:
    """A row for each model, and a column such as `T1: j_min` for each task and statistic."""
    codes, everyone = results.label_codes(results.within_task), results.runs
    rows, firsts = np.unique(codes[everyone.places], return_index=True)
    frame = {dim: everyone[dim][firsts] for dim in results.within_task}
    for task, runs in results.by_task.items():
        names = [name + end for name in for_tasks(runs) for end in ENDS]
        names += runs.known(f"seed_sd[{spec.name}]" for spec in runs.rules.metrics)
        for name in (name for name in names if name in runs):
            values = pd.Series(runs[name], codes[runs.places]).reindex(rows).to_numpy()
            frame[name if task is None else f"{task}: {name}"] = values
    return _values_first(pd.DataFrame(frame))


def _values_first(frame: pd.DataFrame) -> pd.DataFrame:
    """Columns without any value stay, since programs ask for them by name, but they go last."""
    is_empty = [(values.isna() | values.isin([""])).all() for _, values in frame.items()]
    return frame.iloc[:, np.argsort(is_empty, kind="stable")]
