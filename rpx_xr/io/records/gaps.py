"""Which rows give which of a task's metrics, and what becomes of the values that they lack."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rpx_xr import notes
from rpx_xr.errors import RpxError
from rpx_xr.io.records import advice
from rpx_xr.io.records.labels import anywhere, members
from rpx_xr.io.records.scores import ABSENT, CLASH, EMPTY, NO_NUMBER, NUMBER, TRUTH, VERDICT
from rpx_xr.io.records.tallies import Records
from rpx_xr.io.records.tasks import EXCLUDED, MISSING, TaskRows
from rpx_xr.protocol import MetricSpec
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold


class TaskValues(NamedTuple):
    """For each of a task's contexts and metrics: its state, and whether it `gives` or `lacks` it.

    A context does neither for a metric that is another row's to give, as in a long table. After
    `settle_gaps`, `worst` has each metric's value for a failure, or NaN if failures are dropped,
    and `items` are the task's that have a value.
    """

    rows: TaskRows
    states: np.ndarray
    gives: np.ndarray
    lacks: np.ndarray
    is_unclear: np.ndarray  # (context,) It lacks a value, and nothing says which.
    worst: np.ndarray = np.zeros(0)
    items: np.ndarray = np.zeros(0, dtype=int)

    @property
    def counts(self) -> np.ndarray:
        """(context, metric) Whether it adds to a cell, by its value or by the worst one."""
        return self.gives | (self.lacks & ~np.isnan(self.worst))


def find_gaps(records: Records, tasks: Sequence[TaskRows], fate: np.ndarray) -> list[TaskValues]:
    """Which rows give and which lack each metric. Rows of other metrics get their `fate`."""
    has_fraction = cache(records.has_fraction)
    return [_gaps_of_task(records, task, fate, has_fraction) for task in tasks]


def _gaps_of_task(
    records: Records, task: TaskRows, fate: np.ndarray, has_fraction: Callable[[str], np.ndarray]
) -> TaskValues:
    contexts, vector = task.contexts, task.rules.metrics
    table, is_long = records.table[contexts], records.is_long[contexts]
    states = np.stack([_states(records, task, spec, has_fraction) for spec in vector], axis=1)
    is_absent = states == ABSENT
    is_filled = ~is_absent & (states != EMPTY)

    # A row needs every metric, unless it is of a long table or no row of its table has them all.
    is_whole = is_filled.all(axis=1)
    is_sparse = ~anywhere(table, is_whole) & anywhere(table, is_filled).all(axis=1)
    is_partial = (is_long | is_sparse | ~is_whole.any())[:, None]
    has_no_column = (~anywhere(table, ~is_absent) & ~is_partial) | is_absent.all(axis=0)
    if has_no_column.any():
        row = has_no_column.any(axis=1).argmax()
        names = [vector[metric].name for metric in np.flatnonzero(has_no_column[row])]
        raise advice.no_metric(records, int(contexts[row]), names)

    # Even then a value is missing if its row has no other, or its model has it in no row.
    has_no_value = ~is_filled.any(axis=1, keepdims=True) & (
        ~is_absent | is_absent.all(axis=1)[:, None]
    )
    model_has_none = ~is_absent & ~anywhere(records.labels["model"].codes[contexts], is_filled)
    is_other_metric = is_long & is_absent.all(axis=1)
    fate[contexts[is_other_metric]] = EXCLUDED
    is_required = (~is_partial | is_filled | has_no_value | model_has_none) & ~is_other_metric[
        :, None
    ]
    gives = states < EMPTY
    return TaskValues(
        task, states, gives, is_required & ~gives, is_sparse & (has_no_value.sum(axis=1) > 1)
    )


def _states(
    records: Records, task: TaskRows, spec: MetricSpec, has_fraction: Callable[[str], np.ndarray]
) -> np.ndarray:
    """A metric's state in each context, judged beside the task's other rows."""
    metric, contexts, table = fold(spec.name), task.contexts, records.table[task.contexts]
    if metric not in records.states:
        return np.full(len(contexts), ABSENT)
    states = records.states[metric][contexts]
    if np.isin(states, (TRUTH, VERDICT)).any():
        # Among measurements "true" is a slip. "failed" is a failure there, as it is of an error.
        is_measured = (states == NUMBER) & has_fraction(metric)[contexts]
        states[(states == TRUTH) & anywhere(table, is_measured)] = NO_NUMBER
        if is_measured.any() or spec.direction == "lower":
            states[states == VERDICT] = NO_NUMBER
    if metric in records.filled:
        # A bit for each alternative column. The lowest one that is set gave the value.
        bits = records.filled[metric][contexts]
        used = bits & -bits
        if records.labels["task"].is_given[contexts].any():
            # Where a task's rows have both columns, the second must not fill a gap in the first.
            overruled = np.zeros(table.max() + 1, dtype=bits.dtype)
            np.bitwise_or.at(overruled, table, bits - used)
            states[(used & overruled[table]) > 0] = EMPTY
        taken = np.unique(used[states < EMPTY]).tolist()
        if len(taken) > 1 and not records.is_long[contexts].any() and len(set(table)) == 1:
            names = [records.layout.alternatives(metric)[bit.bit_length() - 1] for bit in taken]
            notes.warn("mixed_columns", metric=spec.name, columns=names, task=task.name)
    return states


def settle_gaps(
    records: Records, tasks: Sequence[TaskValues], fate: np.ndarray, may_be_empty: bool
) -> list[TaskValues]:
    """Refuse, drop or score each missing value, as the option `missing` says.

    A metric `may_be_empty` in records that join others, so that a check can say what they lack.
    """
    has_fraction = cache(records.has_fraction)
    settled = [_settled(records, task, has_fraction) for task in tasks]
    task_of_context, counts = np.full(len(fate), -1), np.zeros(len(fate), dtype=bool)
    for number, task in enumerate(settled):
        contexts = task.rows.contexts
        task_of_context[contexts[(task.gives | task.lacks).any(axis=1)]] = number
        # A task that has lost every value keeps its scenes.
        counts[contexts] = task.counts.any(axis=1) | ~task.counts.any()
        fate[contexts[(task.lacks & ~task.counts).any(axis=1)]] = MISSING
        if not may_be_empty and not (has_value := task.counts.any(axis=0)).all():
            raise RpxError(
                f"{records.tables[records.table[contexts[0]]].name}: every row of task "
                f"{task.rows.name!r} lacks a finite value of "
                f"{task.rows.rules.metrics[has_value.argmin()].name!r}, so none is left. Choose "
                f"other metrics with {spelled('metrics')}, or leave the task out with "
                f"{spelled('exclude', {'task': task.rows.name})}."
            )
    task_of_item = np.full(len(records.labels["scene"].codes), -1)
    for tallies in records.tallies:
        is_used = (counts & (task_of_context >= 0))[tallies.context]
        task_of_item[tallies.item[is_used]] = task_of_context[tallies.context[is_used]]
    items = members(task_of_item, len(settled))
    return [task._replace(items=items[number]) for number, task in enumerate(settled)]


def _settled(
    records: Records, task: TaskValues, has_fraction: Callable[[str], np.ndarray]
) -> TaskValues:
    contexts, vector = task.rows.contexts, task.rows.rules.metrics
    missing = records.layout.protocol.missing
    is_kept = records.n_kept[contexts, None] > 0
    gives, lacks = task.gives & is_kept, task.lacks & is_kept
    worst = np.full(len(vector), np.nan)
    is_refused = lacks & ((missing == "raise") | np.isin(task.states, (NO_NUMBER, CLASH)))
    if missing == "worst":
        for position in np.flatnonzero(lacks.any(axis=0)).tolist():
            spec, giving = vector[position], contexts[gives[:, position]]
            if spec.worst is not None:
                worst[position] = spec.worst
            elif spec.direction and len(giving) and not has_fraction(fold(spec.name))[giving].any():
                worst[position] = spec.direction == "lower"  # Of right or wrong, it is wrong.
        is_refused |= lacks & (np.isnan(worst) | task.is_unclear[:, None])
    if is_refused.any():
        row, position = divmod(int(is_refused.argmax()), len(vector))
        state, n_rows = task.states[row, position], records.n_kept[contexts[is_refused.any(axis=1)]]
        if state == NO_NUMBER:
            worded = contexts[is_refused[:, position] & (task.states[:, position] == NO_NUMBER)]
            numbers = contexts[task.states[:, position] == NUMBER]
            is_measured = has_fraction(fold(vector[position].name))[numbers].any()
            raise advice.no_number(records, worded, vector[position], is_measured)
        raise advice.bad_value(records, int(contexts[row]), vector[position], state, n_rows.sum())
    return task._replace(gives=gives, lacks=lacks, worst=worst)
