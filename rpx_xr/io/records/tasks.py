"""Decide, task by task, its phases and metrics, and which contexts give which of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.io.readers.layout import ABLATION, VIEW
from rpx_xr.io.readers.values import excerpt
from rpx_xr.io.records import advice
from rpx_xr.io.records.groups import MAX_PHASES, GroupedRows, first_of_each, too_many_phases
from rpx_xr.io.records.numbers import (
    ABSENT,
    CLASH,
    EMPTY,
    EMPTY_WORDS,
    FAILED,
    FINITE,
    NOT_A_NUMBER,
)
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.reshape import MAX_METRICS
from rpx_xr.protocol import MetricSpec, Task
from rpx_xr.protocol.labels import (
    IGNORED,
    RPX_PHASES,
    find_slip,
    infer_phases,
    number_in,
    phase_positions,
)
from rpx_xr.protocol.metrics import Vector
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.values import fold, whole_number

MAX_TASKS = 10_000
# What became of a row; `inputs` counts the rows of each fate under these names.
FATES = ("n_used", "n_missing", "n_ignored", "n_ablation", "n_excluded")
USED, MISSING, IGNORED_PHASE, ABLATED, EXCLUDED = range(5)


@dataclass(frozen=True)
class TaskRows:
    """A task's rules as used, and its contexts that count.

    Each context has the position of its `phase`, and for each metric whether it `gives` its own
    values or `fails` and gets the worst bound.
    """

    name: str
    rules: Task
    phases_inferred: bool
    contexts: np.ndarray
    phase: np.ndarray
    gives: np.ndarray
    fails: np.ndarray


def settle_tasks(
    grouped: GroupedRows, request: Request, found: Mapping[str, str]
) -> tuple[list[TaskRows], np.ndarray]:
    """The tasks that have rows to use, and each context's fate.

    `found` are the metrics that only the records name.
    """
    labels = grouped.contexts["task"]
    if len(labels.names) > MAX_TASKS:
        raise RpxError(
            f"The records have {len(labels.names):,} tasks, above the limit of {MAX_TASKS:,}. If "
            "the task column holds something else, name another with "
            f"{spelled('columns', {'task': 'NAME'})}."
        )
    fate = np.where(_is_ablation(grouped), ABLATED, USED)
    specs = {fold(spec.name): spec for spec in request.candidates}
    specs |= {key: MetricSpec(name) for key, name in found.items()}
    settler = _Settler(grouped, request, fate, grouped.states(), specs, found)
    by_task = np.split(np.argsort(labels.codes, kind="stable"), np.bincount(labels.codes).cumsum())
    tasks = [
        settler.task(name, contexts[fate[contexts] == USED])
        for name, contexts in zip(labels.names, by_task[:-1], strict=True)
        if (fate[contexts] == USED).any()
    ]
    request.check_used([task.rules for task in tasks])
    if not (tasks := [task for task in tasks if len(task.contexts)]):
        causes = {
            IGNORED_PHASE: f"has an ignored phase ({listing(request.protocol.ignore_phases)})",
            ABLATED: f"is an ablation ({request.protocol.ablation_column} is above 0)",
        }
        raise RpxError(
            f"{listing(table.name for table in grouped.tables)}: no row is left, since each "
            f"{' or '.join(cause for key, cause in causes.items() if key in fate)} under the "
            f"protocol {request.protocol.name!r}. Add the other records, or use a protocol that "
            "keeps these."
        )
    return tasks, fate


def _is_ablation(grouped: GroupedRows) -> np.ndarray:
    budgets = grouped.contexts[ABLATION]
    above_zero = []
    for text in budgets.names:
        number = 0 if fold(text) in EMPTY_WORDS else number_in(text.replace(",", "."))
        if number is None:
            column = grouped.layout.protocol.ablation_column
            raise RpxError(
                f"{grouped.first(budgets, text).place}, column "
                f"{column!r}: {excerpt(text)} is not a number. Write 0 or nothing for a full run, "
                "and a number above 0 for an ablation."
            )
        above_zero.append(number > 0)
    return np.array(above_zero)[budgets.codes]


@dataclass(frozen=True)
class _Settler:
    """`states` has each metric's state in each pattern, and `specs` each one that may be used."""

    grouped: GroupedRows
    request: Request
    fate: np.ndarray
    states: dict[str, np.ndarray]
    specs: dict[str, MetricSpec]
    found: Mapping[str, str]

    @cached_property
    def named(self) -> list[str]:
        return self.request.metric_keys(self.request.protocol.named_metrics)

    @cached_property
    def directed(self) -> list[str]:
        protocol = self.request.protocol
        return self.request.metric_keys((*protocol.maximize, *protocol.minimize))

    def task(self, name: str, contexts: np.ndarray) -> TaskRows:
        """One task. It marks the contexts that it leaves out in `fate`."""
        rules = self.request.protocol.for_task(name)
        ignored = set(map(fold, rules.ignore_phases or ()))
        views = self.grouped.contexts[VIEW]
        in_view = ~np.array([fold(view) in ignored for view in views.names])[views.codes[contexts]]
        phase = np.full(len(contexts), IGNORED)
        names, phase[in_view] = self._phases(name, rules, contexts[in_view])
        wanted = phase != IGNORED
        self.fate[contexts[~wanted]] = IGNORED_PHASE

        vector = self._vector(name, rules, contexts[wanted] if wanted.any() else contexts)
        kept = tuple(
            label for label in rules.ignore_phases or () if fold(label) not in map(fold, names)
        )
        is_open = whole_number(name) in self.request.open_phases
        if not rules.phases or is_open:
            rules = replace(rules, phases_inferred=True)
        rules = replace(rules, metrics=vector, phases=names, full_phases=None, ignore_phases=kept)
        rules = self.request.settled(name, rules)
        contexts, phase = contexts[wanted], phase[wanted]
        gives, fails = self._usable(name, rules.metrics, contexts)
        used = (gives | fails).any(axis=1)
        # RPX's three phases stay a whole where nobody has one of them.
        has_all = len(set(phase.tolist())) == len(names)
        is_inferred = is_open or (has_all and bool(rules.phases_inferred))
        return TaskRows(
            name, rules, is_inferred, contexts[used], phase[used], gives[used], fails[used]
        )

    def _phases(
        self, task: str, rules: Task, contexts: np.ndarray
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The phases in order, and each context's position in them."""
        grouped, protocol = self.grouped, self.request.protocol
        labels = grouped.contexts["phase"]
        codes = labels.codes[contexts]
        firsts = {labels.of(context): context for context in contexts[first_of_each(codes)]}
        ignored, names = rules.ignore_phases or (), rules.phases or ()

        def positions(among: tuple[str, ...]) -> dict[str, int | None]:
            if len(among) == 1 and not labels.is_given[contexts].any():
                return dict.fromkeys(firsts, 0)
            return phase_positions(firsts, among, ignored, protocol.aliases)

        full = rules.full_phases
        has_own_vector = full and protocol.tasks[protocol.task_name(task) or task].metrics
        if full and not has_own_vector and set(positions(full).values()) >= set(range(len(full))):
            names = full
        if not names:
            rows = np.bincount(codes, grouped.n_rows[contexts], len(labels.names))
            wanted = [label for label, position in positions(()).items() if position != IGNORED]
            counts = {label: int(rows[labels.codes[firsts[label]]]) for label in wanted}
            phases = infer_phases(counts, protocol.aliases)
            names = tuple(phases)
            if len(names) <= MAX_PHASES:
                self._check_inferred(task, phases, contexts, firsts)
        elif whole_number(task) in self.request.open_phases:
            added = [label for label, position in positions(names).items() if position is None]
            names = (*names, *{fold(label): label for label in added}.values())
        if len(names) > MAX_PHASES:
            raise too_many_phases(
                grouped.tables[grouped.table[contexts[0]]].name, f"{len(names):,}"
            )

        by_code = np.zeros(len(labels.names), dtype=np.intp)
        for label, position in positions(names).items():
            if position is None:
                raise self._unknown_phase(task, names, firsts[label], len(firsts))
            by_code[labels.codes[firsts[label]]] = position
        return names, by_code[codes]

    def _unknown_phase(
        self, task: str, names: tuple[str, ...], context: int, n_labels: int
    ) -> RpxError:
        labels = self.grouped.contexts["phase"]
        label, record = labels.of(context), self.grouped.first(labels, context)
        if n_labels > MAX_PHASES:
            return too_many_phases(record.place, f"{n_labels:,}")
        if not labels.is_given[context]:
            return RpxError(
                f"{record.place}: there is no column 'phase' among {listing(record.fields, 40)}, "
                f"but task {task!r} has the phases {listing(names)}. Name their column with "
                f"{spelled('columns', {'phase': 'NAME'})}."
            )
        return RpxError(
            f"{record.place}: the phase {excerpt(label)} is not one of {listing(names)}, the "
            f"phases of task {task!r}.{nearest(label, names)} Correct it, list the phases with "
            f"{spelled('phases')}, or leave it out with {spelled('exclude', {'phase': label})}."
        )

    def _check_inferred(
        self, task: str, phases: dict[str, int], contexts: np.ndarray, firsts: dict[str, int]
    ) -> None:
        grouped, labels = self.grouped, self.grouped.contexts["phase"]
        slip = None if tuple(phases) == RPX_PHASES else find_slip(phases)
        # Files may spell a number differently, but within one, 3.1 and 3.10 may be two versions.
        twins = {number_in(name): name for name in phases}
        for label in firsts.keys() - phases.keys() if not slip else ():
            if number_in(label) is not None and (twin := twins.get(number_in(label))) in firsts:
                own, other = (
                    grouped.table[contexts[labels.codes[contexts] == labels.codes[firsts[each]]]]
                    for each in (label, twin)
                )
                slip = (label, twin) if np.isin(own, other).any() else slip
        if slip:
            context = firsts.get(slip[0], contexts[0])
            raise RpxError(
                f"{grouped.first(labels, context).place}: the phase {slip[0]!r} of task {task!r} "
                f"looks mistyped. Did you mean {slip[1]!r}? Correct it, or if it is a phase of its "
                f"own, list all the phases with {spelled('phases')}."
            )

    def _vector(self, task: str, rules: Task, contexts: np.ndarray) -> Vector:
        """The protocol's vector, else the named and the known metrics that the rows have."""
        vector, patterns = rules.metrics, np.unique(self.grouped.pattern[contexts])
        if not vector:
            protocol = self.request.protocol
            keys = [
                key
                for key, states in self.states.items()
                if key in self.specs
                and set(states[patterns])
                - ({ABSENT} if key in self.named else {ABSENT, EMPTY, FAILED})
            ]
            # A long table may hold any number of things, so the catalogue chooses if it can.
            if not protocol.wide:
                keys = [key for key in keys if key not in self.found] or keys
            first = [key for key in self.directed if key in keys]
            vector = tuple(self.specs[key] for key in dict.fromkeys([*first, *keys]))
        if not vector:
            raise advice.no_metric(self.grouped, int(contexts[0]), task, ())
        if len(vector) > MAX_METRICS:
            raise RpxError(
                f"Task {task!r} has {len(vector):,} metrics, above the limit of {MAX_METRICS}. "
                f"Choose fewer with {spelled('metrics')}."
            )
        return vector

    def _usable(
        self, task: str, vector: Vector, contexts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which metrics each context gives, and which it fails. It marks those left out.

        The masks are (context, metric). A row must have every metric, unless it `is_partial`.
        """
        grouped, missing = self.grouped, self.request.protocol.missing
        pattern, table = grouped.pattern[contexts], grouped.table[contexts]
        nowhere = np.full(len(grouped.patterns), ABSENT, dtype=np.uint8)
        states = np.stack([self.states.get(fold(s.name), nowhere)[pattern] for s in vector], axis=1)
        is_long = np.array([long for long, _ in grouped.patterns])[pattern]
        finite, absent = states == FINITE, states == ABSENT
        filled = ~absent & (states != EMPTY)

        def anywhere(scope: np.ndarray, mask: Any) -> np.ndarray:
            """Whether the mask holds for any context of the same table or model."""
            seen = np.zeros((scope.max(initial=0) + 1, *mask.shape[1:]), dtype=bool)
            np.logical_or.at(seen, scope, mask)
            return seen[scope]

        # Where no row has all the metrics, each row gives those that it has.
        is_whole = np.all(filled, axis=1)
        is_sparse = ~anywhere(table, is_whole) & anywhere(table, filled).all(axis=1)
        is_partial = (is_long | is_sparse | ~is_whole.any())[:, None]
        lacking = (~anywhere(table, ~absent) & ~is_partial) | absent.all(axis=0)
        if lacking.any():
            at = int(lacking.any(axis=1).argmax())
            names = [spec.name for spec, lacks in zip(vector, lacking[at], strict=True) if lacks]
            raise advice.no_metric(grouped, int(contexts[at]), task, names)

        is_other = is_long & absent.all(axis=1)
        # Even then a value is missing if its row has no other, or its model has it in no row.
        is_bare = ~filled.any(axis=1, keepdims=True) & (~absent | absent.all(axis=1, keepdims=True))
        is_void = ~absent & ~anywhere(grouped.contexts["model"].codes[contexts], filled)
        bad = (~is_partial | filled | is_bare | is_void) & ~finite & ~is_other[:, None]
        refused = bad & np.isin(states, (NOT_A_NUMBER, CLASH))
        if missing == "worst":
            has_worst = np.array([spec.worst is not None for spec in vector])
            is_unclear = is_sparse & (is_bare.sum(axis=1) > 1)
            refused |= bad & (~has_worst | is_unclear[:, None])
        if (refused := bad if missing == "raise" else refused).any():
            at, metric = divmod(int(refused.argmax()), len(vector))
            n_rows = int(grouped.n_rows[contexts[refused.any(axis=1)]].sum())
            state = int(states[at, metric])
            raise advice.bad_value(grouped, int(contexts[at]), vector[metric], state, n_rows)

        is_dropped = bad.any(axis=1) & (missing == "drop")
        self.fate[contexts[is_dropped]], self.fate[contexts[is_other]] = MISSING, EXCLUDED
        gives, fails = finite & ~is_dropped[:, None], bad & ~is_dropped[:, None]
        if len(contexts) and not (gives | fails).any(axis=0).all():
            scarce = vector[int(finite.sum(axis=0).argmin())].name
            raise RpxError(
                f"{grouped.tables[table[0]].name}: every row of task {task!r} lacks a finite value "
                f"of {scarce!r} or another metric, so none is left. Choose other metrics with "
                f"{spelled('metrics')}."
            )
        return gives, fails
