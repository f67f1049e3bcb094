"""What a cube records about the read that made it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rpx_xr.io.records.groups import Groups, Index, first_of_each
from rpx_xr.io.records.tasks import FATES, USED


def describe_inputs(
    groups: Groups, fate: Index, files: Sequence[tuple[str | None, str | None]]
) -> list[dict[str, Any]]:
    """For each source, given as its path and hash: its rows by fate, and the rows used by run."""
    counts = np.zeros((len(files), len(FATES)), dtype=int)
    np.add.at(counts, (groups.source, fate), groups.count)
    inputs: list[dict[str, Any]] = [
        {"path": path, "sha256": sha256, "n_rows": sum(rows)}
        | dict(zip(FATES, rows, strict=True))
        | {"runs": []}
        for (path, sha256), rows in zip(files, counts.tolist(), strict=True)
    ]
    model, task = groups.labels["model"], groups.labels["task"]
    used = np.flatnonzero(fate == USED)
    run = (_run_codes(groups) * len(files) + groups.source)[used]
    _, first, inverse = np.unique(run, return_index=True, return_inverse=True)
    rows = np.bincount(inverse, groups.count[used]).astype(int)
    for at in np.argsort(first):
        group = used[first[at]]
        inputs[groups.source[group]]["runs"].append(
            {"model": model.of(group), "task": task.of(group), "n_rows": int(rows[at])}
        )
    return inputs


def warn_of_lost_runs(groups: Groups, fate: Index) -> None:
    """A run without a row to use is in no table, so say here that it was in the records."""
    run = _run_codes(groups)
    lost = np.flatnonzero(~np.isin(run, run[fate == USED]))
    if len(lost):
        firsts = lost[first_of_each(run[lost])]
        more = f" and {len(firsts) - 1:,} more" if len(firsts) > 1 else ""
        warnings.warn(
            f"No row is left of {groups.run_name(firsts[0])}{more}: each lacks a value, has an "
            "ignored phase or is an ablation.",
            stacklevel=2,
        )


def _run_codes(groups: Groups) -> Index:
    model, task = groups.labels["model"], groups.labels["task"]
    return model.codes * len(task.names) + task.codes
