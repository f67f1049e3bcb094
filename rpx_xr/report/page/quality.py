"""How good is each model?"""

from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice

import numpy as np

from rpx_xr.errors import count
from rpx_xr.report import columns, formatting, methods, tables
from rpx_xr.report.formatting import joined, listed
from rpx_xr.report.notation import Notation
from rpx_xr.report.page.answers import (
    Answer,
    extremes,
    if_room,
    single_tasks,
    spanned,
    table_of_runs,
)
from rpx_xr.report.results import Results
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Column, Table


def of_task(runs: Runs) -> Answer | None:
    results, statistic = runs.results, runs.leading()
    if results.has_scores:
        shown, further = list(tables.scores(runs)), [*_resampled(runs), *_on_all_cells(runs)]
    elif results.has_means:
        shown = [table for table in tables.means(runs) if table.key[0].startswith("mean")]
        further = list(_on_all_cells(runs))
    else:
        return None
    finding = statistic and _best_and_worst(runs.entered(), statistic)
    return Answer(finding or "No run has a measure of quality.", shown, if_room(results, further))


def _best_and_worst(runs: Runs, statistic: str) -> str:
    notation = Notation.of(runs, statistic)
    if not (ends := extremes(runs, runs[statistic], notation.show)):
        return ""
    subject, n_phases = notation.title, len(runs.rules.phases)
    if n_phases > 1:
        is_minimum = statistic == "j_min"
        subject += " (the worst phase's JEDI)" if is_minimum else f" over all {n_phases:,} phases"
    if not columns.is_like_with_like(runs, statistic):
        return f"The {subject} {spanned(ends)}, but the models have different scenes."
    if len(ends) == 1 or np.isnan(notation.direction):
        return f"The {subject} {spanned(ends)}."
    best, worst = ends[::-1] if notation.direction > 0 else ends
    return f"The best {subject} is {best}, and the worst is {worst}."


def of_all(results: Results, _: object) -> Answer:
    """Who has the best estimate in most tasks. It is a count, and no score over the tasks."""
    tasks = single_tasks(results)
    wins: Counter[str] = Counter()
    for task in tasks:
        statistic = task.leading()
        if statistic and task.common("ranked_by") == statistic:
            wins.update(task.take(task["rank_estimate"] == 1).names() if len(task) > 1 else [])
        elif statistic:
            runs = task.entered()
            column = columns.of_statistic(runs, statistic, with_limits=False, mark_best=True)
            wins.update(compress(runs.names(), (cell.mark for cell in column.cells)))
    holders = listed([f"{name} in {n_tasks:,}" for name, n_tasks in wins.most_common()], 3)
    finding = f"Of {count(len(tasks), 'task')}, the best estimate is held by {holders}."
    side_by_side = tables.of_tasks(results)
    first, further = list(islice(side_by_side, 1)), if_room(results, side_by_side)
    return Answer(finding if wins else "No run stands out in a single task.", first, further)


def _on_all_cells(runs: Runs) -> Iterator[Table]:
    """The means with the cells that the comparison set aside, so that none is lost from view."""
    if not runs.is_cut:
        return
    uncut = runs.results.on_all_cells.by_task[runs.task]
    for table in tables.means(uncut.entered(), mark_best=False):
        yield table._replace(title=f"{table.title}, on all the cells that each model has")


def _resampled(runs: Runs) -> Iterator[Table]:
    """The resampled statistics, if they have anything that the table of scores has no room for."""
    names, body, tells_more = runs.results.resampled, [], False
    for name in runs.known(names):
        debiased, failed = (
            runs.variable("bootstrap", variable, "statistic")[:, names.index(name)]
            for variable in ("debiased", "n_failed")
        )
        body.append(columns.of_statistic(runs, name))
        tells_more |= name == "jedi" and not runs.rules.has_one_phase
        if np.isfinite(debiased).any():
            show, tells_more = Notation.of(runs, name).show, True
            body.append(Column.of_numbers("debiased", debiased.tolist(), show))
        if failed.any():
            tells_more = True
            body.append(Column.of_numbers("failed", failed.tolist(), formatting.whole))
    if tells_more:
        subject = "“debiased” corrects an estimate, and “failed” counts resamples with no value."
        method = joined(*methods.of_statistics(runs, names))
        yield table_of_runs(runs, "Every resampled score", body, subject=subject, method=method)
