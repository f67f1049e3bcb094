"""Decide, task by task, which rows count and for which cells."""

from dataclasses import dataclass, replace

import numpy as np

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.records import spelling
from rpx_xr.io.records.groups import Groups, Index, Totals
from rpx_xr.io.records.layout import ABLATION
from rpx_xr.io.records.limits import MAX_TASKS
from rpx_xr.io.records.metrics import check_present, choose_vector, metric_totals, usable_rows
from rpx_xr.io.records.numbers import EMPTY_WORDS
from rpx_xr.io.records.phases import IGNORED, resolve_phases
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.units import check_units
from rpx_xr.protocol import Task
from rpx_xr.protocol.values import fold

# What became of a row; `inputs` counts the rows of each fate under these names.
FATES = ("n_used", "n_missing", "n_ignored", "n_ablation")
USED, MISSING, IGNORED_PHASE, ABLATED = range(4)


@dataclass(frozen=True)
class TaskPart:
    """A task's rules as used, and its groups that count, each with its phase's position."""

    name: str
    rules: Task
    members: Index
    phase: Index
    totals: list[Totals]


def split_tasks(groups: Groups, request: Request) -> tuple[list[TaskPart], Index]:
    """The tasks that have rows to use, and each group's fate."""
    tasks = groups.labels["task"]
    if len(tasks.names) > MAX_TASKS:
        raise RpxError(
            f"The records have {len(tasks.names):,} tasks, above the limit of {MAX_TASKS:,}. If "
            f"the task column holds something else, name another with {spelling.column('task')}."
        )
    fate = np.where(_ablated(groups, request), ABLATED, USED)
    by_task = np.split(np.argsort(tasks.codes, kind="stable"), np.bincount(tasks.codes).cumsum())
    parts = []
    for name, everyone in zip(tasks.names, by_task[:-1], strict=True):
        members = everyone[fate[everyone] == USED]
        if len(members):
            parts.append(_task_part(groups, members, request, name, fate))
    _check_amendments_used(request, parts)
    parts = [part for part in parts if len(part.members)]
    if not parts:
        ignored = set(
            map(groups.labels["phase"].of, np.flatnonzero(fate == IGNORED_PHASE).tolist())
        )
        causes = [f"has an ignored phase ({listing(sorted(ignored))})"] if ignored else []
        if (fate == ABLATED).any():
            causes.append(f"is an ablation ({request.protocol.ablation_column} is above 0)")
        raise RpxError(
            f"{listing(source.name for source in groups.sources)}: no row is left, since each "
            f"{' or '.join(causes)} under the protocol {request.protocol.name!r}. Add the other "
            "records, or use a protocol that keeps these."
        )
    return parts, fate


def _task_part(
    groups: Groups, members: Index, request: Request, name: str, fate: Index
) -> TaskPart:
    """One task's part. It marks the groups that it leaves out in `fate`."""
    phases = resolve_phases(groups, members, request.protocol, name)
    wanted = phases.positions != IGNORED
    fate[members[~wanted]] = IGNORED_PHASE
    telling = wanted if wanted.any() else ~wanted
    vector = choose_vector(groups, members[telling], request, name)
    totals = [metric_totals(groups, members[telling], spec) for spec in vector]
    check_present(groups, members[telling], vector, totals, name)
    members, phase = members[wanted], phases.positions[wanted]

    totals = [column.take(wanted[telling]) for column in totals]
    usable = usable_rows(groups, members, vector, totals, drop=request.drops_missing)
    fate[members[~usable]] = MISSING
    members, phase = members[usable], phase[usable]
    totals = [column.take(usable) for column in totals]
    for spec, column in zip(vector, totals, strict=True):
        check_units(groups, members, spec, column)

    rules = request.protocol.for_task(name)
    kept = set(map(fold, phases.names))
    rules = replace(
        rules,
        metrics=vector,
        phases=phases.names,
        full_phases=None,
        ignore_phases=tuple(
            label for label in rules.ignore_phases or () if fold(label) not in kept
        ),
    )
    return TaskPart(name, rules, members, phase, totals)


def _ablated(groups: Groups, request: Request) -> np.ndarray:
    budgets = groups.labels[ABLATION]
    above_zero = []
    for code, text in enumerate(budgets.names):
        try:
            above_zero.append(fold(text) not in EMPTY_WORDS and float(text.replace(",", ".")) > 0)
        except ValueError:
            raise RpxError(
                f"{groups.record(int((budgets.codes == code).argmax())).place}, column "
                f"{request.protocol.ablation_column!r}: {spelling.excerpt(text)} is not a number. "
                "Write 0 or nothing for a full run, and a number above 0 for an ablation."
            ) from None
    return np.array(above_zero)[budgets.codes]


def _check_amendments_used(request: Request, parts: list[TaskPart]) -> None:
    """Bounds for a metric that no task uses are most likely mistyped."""
    specs = [spec for part in parts for spec in part.rules.metrics]
    used = list(dict.fromkeys(spec.name for spec in specs))
    for name in request.amended if parts else ():
        if not any(fold(name) in map(fold, spec.names) for spec in specs):
            option = "bounds" if name in request.options["bounds"] else "columns"
            raise RpxError(
                f"{option} names {name!r}, which is not among the metrics in use: {listing(used)}."
                f"{nearest(name, used)} Correct it, or choose the metrics with {spelling.METRICS}."
            )
