"""What a cube records of its inputs, as `attrs["inputs"]`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError
from rpx_xr.io.readers.layout import LAST
from rpx_xr.io.readers.values import encodable
from rpx_xr.io.records import latest
from rpx_xr.io.records.gaps import TaskValues
from rpx_xr.io.records.labels import joint_codes, members
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tasks import EXCLUDED, FATES, MISSING, SUPERSEDED, USED
from rpx_xr.io.records.unused import UnusedColumns
from rpx_xr.protocol import Protocol
from rpx_xr.protocol.options import spelled


def describe_inputs(
    records: Records,
    tasks: Sequence[TaskValues],
    fate: np.ndarray,
    protocol: Protocol,
    unused: UnusedColumns,
    averaged: Sequence[str],
    rows_per_cell: Mapping[tuple[str, str], list[int]],
) -> list[dict[str, Any]]:
    """For each table: its rows by fate, how they became cells, and the rows used by run."""
    n_tables, is_read = len(records.tables), np.isin(fate, (USED, MISSING))
    n_rows = np.where(is_read, records.n_kept, records.n_rows)
    counts = np.zeros((n_tables, len(FATES)), dtype=int)
    np.add.at(counts, (records.table, fate), n_rows)
    np.add.at(counts[:, SUPERSEDED], records.table, records.n_rows - n_rows)
    failed = np.concatenate([t.rows.contexts[(t.lacks & t.counts).any(axis=1)] for t in tasks])
    n_worst = np.bincount(records.table[failed], n_rows[failed], n_tables)

    inputs: list[dict[str, Any]] = []
    for number, table in enumerate(records.tables):
        counts[number, EXCLUDED] += (
            records.reshaper.n_excluded[number] + table.conventions.n_excluded
        )
        repeats = [n for n in averaged if {n, n.partition(".")[0]} & set(unused.names[number])]
        # A name that is not valid Unicode could not be written to a report.
        fields = (
            {encodable(k): encodable(v) for k, v in table.file.fields.items()} if table.file else {}
        )
        inputs.append(
            {"path": table.file and encodable(str(table.file.path)), "sha256": table.sha256()}
            | {"n_rows": int(counts[number].sum())}
            | dict(zip(FATES, counts[number].tolist(), strict=True))
            | {"n_worst": int(n_worst[number]), "drops": "values", "fields": fields}
            | {"reduce": protocol.reduce or table.conventions.reducer, "averaged": repeats}
            | {"seeded": any(map(unused.may_hold_trainings, repeats)), "runs": []}
        )

    used = np.concatenate([task.rows.contexts[task.counts.any(axis=1)] for task in tasks])
    used.sort()
    entry = joint_codes(records.table[used], records.runs[used])
    ranks = {column: latest.ranks(records, column) for column in protocol.last}
    # In order of appearance.
    for positions in sorted(members(entry, entry.max(initial=-1) + 1), key=lambda p: p[0]):
        contexts = used[positions]
        model, task = (records.labels[role].of(contexts[0]) for role in ("model", "task"))
        run = {"model": model, "task": task, "n_rows": int(n_rows[contexts].sum())}
        run["rows_per_cell"] = rows_per_cell.get((model, task), [1, 1])
        last = {
            column: [
                records.labels[LAST + column].of(contexts[end(rank[contexts])])
                for end in (np.argmin, np.argmax)
            ]
            for column, rank in ranks.items()
            if rank[contexts].any()
        }
        inputs[records.table[contexts[0]]]["runs"].append(run | ({"last": last} if last else {}))
    for context in _lost_seeds(records, tasks, used):
        labels = {role: records.labels[role].of(context) for role in ("model", "task", "seed")}
        inputs[records.table[context]].setdefault("lost_seeds", []).append(labels)
    return inputs


def check_reducers(inputs: Iterable[Mapping[str, Any]]) -> None:
    """Refuse to set the best of one model's attempts at a task beside the mean of another's."""
    first: dict[str, tuple[str, str]] = {}
    for entry in inputs:
        # The last attempt is one attempt, so on average it scores their mean.
        reducer, path = entry.get("reduce", "mean").replace("last", "mean"), entry["path"]
        for task in (run["task"] for run in entry["runs"]):
            other_reducer, other_path = first.setdefault(task, (reducer, path))
            if other_reducer != reducer:
                raise RpxError(
                    f"The scores of task {task!r} are the {other_reducer} of their repeats in "
                    f"{other_path}, and the {reducer} in {path}, so they cannot be compared. Read "
                    f"both from their logs with one choice, such as {spelled('reduce', 'mean')}."
                )


def _lost_seeds(records: Records, tasks: Sequence[TaskValues], used: np.ndarray) -> np.ndarray:
    """A context of each seed whose every value was dropped.

    The cube has no trace of such a seed, and a check must not pass a recipe that has diverged.
    """
    seeds, training = records.labels["seed"], records.trainings
    failed = np.concatenate([task.rows.contexts[task.lacks.any(axis=1)] for task in tasks])
    lost = failed[seeds.among(bool)[failed] & ~np.isin(training[failed], training[used])]
    return lost[np.unique(training[lost], return_index=True)[1]]
