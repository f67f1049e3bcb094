"""Decide, task by task, its phases and metrics, and which contexts give which of them."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import ABLATION, VIEW, column_key, parts
from rpx_xr.io.readers.values import (
    ABSENT,
    CLASH,
    EMPTY,
    EMPTY_WORDS,
    FAILED,
    FINITE,
    NO_NUMBER,
    excerpt,
)
from rpx_xr.io.records import advice
from rpx_xr.io.records.groups import MAX_PHASES, GroupedRows, first_of_each, too_many_phases
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.reshape import MAX_METRICS
from rpx_xr.protocol import MetricSpec, Task, labels
from rpx_xr.protocol.labels import IGNORED, number_in
from rpx_xr.protocol.metrics import Vector, by_name
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import candidate_metrics
from rpx_xr.protocol.values import fold, whole_number

MAX_LABEL_LENGTH = 1000
MAX_TASKS = 10_000
# What became of a row; `inputs` counts the rows of each fate under these names.
FATES = ("n_used", "n_missing", "n_ignored", "n_ablation", "n_excluded")
USED, MISSING, IGNORED_PHASE, ABLATED, EXCLUDED = range(5)


class TaskRows(NamedTuple):
    """A task's rules as used, and its contexts and items that count.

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
    items: np.ndarray = np.zeros(0, dtype=int)


def settle_tasks(grouped: GroupedRows, request: Request) -> tuple[list[TaskRows], np.ndarray]:
    """The tasks that have rows to use, and each context's fate."""
    _settle_labels(grouped)
    names, codes = grouped.labels["task"][:2]
    if len(names) > MAX_TASKS:
        raise RpxError(
            f"The records have {len(names):,} tasks, above the limit of {MAX_TASKS:,}. If that "
            f"column is no task, name another with {spelled('columns', {'task': 'NAME'})}."
        )
    settler = _Settler(grouped, request)
    fate = settler.fate
    by_task = zip(names, _members(np.where(fate == USED, codes, -1), len(names)), strict=True)
    tasks = [settler.task(name, contexts) for name, contexts in by_task if len(contexts)]
    request.check_used([task.rules for task in tasks])
    if USED not in fate:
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
    task_of = np.full(len(grouped.labels["scene"].codes), -1)
    for groups in grouped.batches:
        is_used = (fate == USED)[groups.context]
        task_of[groups.item[is_used]] = codes[groups.context[is_used]]
    items = dict(zip(names, _members(task_of, len(names)), strict=True))
    return [task._replace(items=items[task.name]) for task in tasks if len(task.contexts)], fate


def _members(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    """The indices that have each code from 0 on."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(n_codes)))[1:]


def _settle_labels(grouped: GroupedRows) -> None:
    """Refuse a row without its labels, and give the default to a table without a column."""
    found = grouped.labels
    for role, own in found.items():
        if len(longest := max(own.names, key=len)) > MAX_LABEL_LENGTH:
            raise RpxError(
                f"{grouped.place_of(role, own.among(longest.__eq__))}: the {role} has "
                f"{len(longest):,} characters, above the limit of {MAX_LABEL_LENGTH:,}. Shorten it."
            )
    for role in ("scene", "phase", "model", "task"):
        wrong = empty = (found[role].codes == 0) & (found[role].names[0] == "")
        if role != "scene":
            # Among named rows, one without a name is a merged cell or a gap, not a run of its own.
            scope = found["task"].codes if role == "phase" else grouped.table
            is_due = np.isin(scope, scope[~empty]) | (found[role].is_given & (role == "phase"))
            wrong = empty & is_due
        if wrong.any():
            raise advice.no_label(grouped, grouped.first_row(role, wrong), role)
    # The readers drop a header that is repeated exactly, so one that is left has changed.
    keys = {key for choice in grouped.layout.named.get("phase", ["phase"]) for key in parts(choice)}
    if (is_header := found["phase"].among(lambda name: column_key(name) in keys)).any():
        raise RpxError(
            f"{grouped.place_of('phase', is_header)}: this is a second header, with other columns "
            "than the first. Give each table as its own file."
        )
    for role, default in (labels.DEFAULT_LABELS | {"phase": labels.ONLY_PHASE}).items():
        found[role] = found[role].renamed({"": default})
    tiers = found["tier"]
    spellings = labels.commonest_spellings(Counter(np.array(tiers.names)[tiers.codes].tolist()))
    is_rpx = spellings.keys() <= {"", *labels.RPX_TIERS}
    found["tier"] = tiers.renamed(
        {n: fold(n) if is_rpx else spellings[fold(n)] for n in tiers.names}
    )


class _Settler:
    """Settles one task after another, and marks the contexts that it leaves out in `fate`."""

    def __init__(self, grouped: GroupedRows, request: Request) -> None:
        self.grouped, self.request, self.protocol = grouped, request, request.protocol
        self.found = {key: MetricSpec(name) for key, name in grouped.reshaper.found.items()}
        known = by_name(candidate_metrics(protocol := request.protocol))
        self.specs = {fold(spec.name): spec for spec in known.values()} | self.found
        self.named = [fold(known[fold(name)].name) for name in protocol.named_metrics]
        self.directed = self.named[: len(protocol.maximize + protocol.minimize)]
        self.fate = np.where(grouped.labels[ABLATION].among(self._is_ablation), ABLATED, USED)

    def _is_ablation(self, text: str) -> bool:
        number = 0 if fold(text) in EMPTY_WORDS else number_in(text.replace(",", "."))
        if number is None:
            place = self.grouped.place_of(
                ABLATION, self.grouped.labels[ABLATION].among(text.__eq__)
            )
            raise RpxError(
                f"{place}, column {self.protocol.ablation_column!r}: {excerpt(text)} is not a "
                "number. Write 0 or nothing for a full run, and a number above 0 for an ablation."
            )
        return number > 0

    def task(self, name: str, contexts: np.ndarray) -> TaskRows:
        rules = self.protocol.for_task(name)
        ignored = {fold(label): label for label in rules.ignore_phases or ()}
        in_view = ~self.grouped.labels[VIEW].among(lambda view: fold(view) in ignored)[contexts]
        phase = np.full(len(contexts), IGNORED)
        names, phase[in_view] = self._phases(name, rules, contexts[in_view])
        wanted = phase != IGNORED
        self.fate[contexts[~wanted]] = IGNORED_PHASE

        is_open = whole_number(name) in self.request.open_phases
        rules = replace(
            rules,
            metrics=rules.metrics or self._vector(contexts[wanted] if wanted.any() else contexts),
            phases=names,
            phases_inferred=True if is_open or not rules.phases else rules.phases_inferred,
            full_phases=None,
            ignore_phases=tuple(ignored[key] for key in ignored if key not in map(fold, names)),
        )
        if not rules.metrics:
            raise advice.no_metric(self.grouped, int(contexts[wanted.argmax()]), ())
        if len(rules.metrics) > MAX_METRICS:
            raise RpxError(
                f"Task {name!r} has {len(rules.metrics):,} metrics, above the limit of "
                f"{MAX_METRICS}. Choose fewer with {spelled('metrics')}."
            )
        rules, contexts, phase = self.request.settled(name, rules), contexts[wanted], phase[wanted]
        gives, fails = self._usable(name, rules.metrics, contexts)
        used = (gives | fails).any(axis=1)
        # RPX's three phases stay a whole where nobody has one of them.
        is_inferred = is_open or bool(rules.phases_inferred and len(set(phase)) == len(names))
        return TaskRows(
            name, rules, is_inferred, *(a[used] for a in (contexts, phase, gives, fails))
        )

    def _phases(
        self, task: str, rules: Task, contexts: np.ndarray
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The phases in order, and each context's position in them."""
        grouped, protocol, found = self.grouped, self.protocol, self.grouped.labels["phase"]
        codes, names = found.codes[contexts], rules.phases or ()
        firsts = {found.of(context): context for context in contexts[first_of_each(codes)]}

        def positions(among: tuple[str, ...]) -> dict[str, int | None]:
            if len(among) == 1 and not found.is_given[contexts].any():
                return dict.fromkeys(firsts, 0)
            return labels.phase_positions(
                firsts, among, rules.ignore_phases or (), protocol.aliases
            )

        full = rules.full_phases
        has_own_vector = full and protocol.tasks[protocol.task_name(task) or task].metrics
        if full and not has_own_vector and set(positions(full).values()) >= set(range(len(full))):
            names = full
        if not names:
            rows = np.bincount(codes, grouped.n_rows[contexts], len(found.names))
            wanted = [label for label, position in positions(()).items() if position != IGNORED]
            counts = {label: int(rows[found.codes[firsts[label]]]) for label in wanted}
            names = tuple(phases := labels.infer_phases(counts, protocol.aliases))
            if len(names) <= MAX_PHASES:
                self._check_inferred(task, phases, contexts, firsts)
        elif whole_number(task) in self.request.open_phases:
            added = [label for label, position in positions(names).items() if position is None]
            names = (*names, *{fold(label): label for label in added}.values())

        placed = positions(names)
        if len(names) > MAX_PHASES or (len(firsts) > MAX_PHASES and None in placed.values()):
            raise too_many_phases(grouped.place_of("phase", contexts[0]), f"{len(firsts):,}")
        by_code = np.zeros(len(found.names), dtype=np.intp)
        for label, position in placed.items():
            if position is None:
                raise advice.unknown_phase(grouped, firsts[label], names)
            by_code[found.codes[firsts[label]]] = position
        return names, by_code[codes]

    def _check_inferred(
        self, task: str, phases: dict[str, int], contexts: np.ndarray, firsts: dict[str, int]
    ) -> None:
        grouped, codes = self.grouped, self.grouped.labels["phase"].codes
        slip = None if tuple(phases) == labels.RPX_PHASES else labels.find_slip(phases)
        # Files may spell a number differently, but within one, 3.1 and 3.10 may be two versions.
        twins = {number_in(name): name for name in phases}
        for label in firsts.keys() - phases.keys() if not slip else ():
            if number_in(label) is not None and (twin := twins.get(number_in(label))) in firsts:
                own, other = (contexts[codes[contexts] == codes[firsts[n]]] for n in (label, twin))
                if np.isin(grouped.table[own], grouped.table[other]).any():
                    slip = (label, twin)
        if slip:
            raise RpxError(
                f"{grouped.place_of('phase', firsts.get(slip[0], contexts[0]))}: the phase "
                f"{slip[0]!r} of task {task!r} looks mistyped. Did you mean {slip[1]!r}? Correct "
                f"it, or if it is a phase of its own, list all the phases with {spelled('phases')}."
            )

    def _vector(self, contexts: np.ndarray) -> Vector:
        """The named metrics that the rows have a column for, and the known ones with a value."""
        keys = [
            key
            for key, states in self.grouped.states.items()
            if key in self.specs
            if set(states[contexts]) - ({ABSENT} if key in self.named else {ABSENT, EMPTY, FAILED})
        ]
        # A long table may hold any number of things, so the catalogue chooses if it can.
        if not self.protocol.wide:
            keys = [key for key in keys if key not in self.found] or keys
        first = [key for key in self.directed if key in keys]
        return tuple(self.specs[key] for key in dict.fromkeys([*first, *keys]))

    def _usable(
        self, task: str, vector: Vector, contexts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which metrics each context gives, and which it fails. It marks those left out.

        The masks are (context, metric). A row must have every metric, unless it `is_partial`.
        """
        grouped, missing = self.grouped, self.protocol.missing
        table, is_long = grouped.table[contexts], grouped.is_long[contexts]
        nowhere = np.broadcast_to(ABSENT, len(grouped.table))
        states = np.stack([grouped.states.get(fold(s.name), nowhere)[contexts] for s in vector], 1)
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
            raise advice.no_metric(grouped, int(contexts[at]), names)

        is_other = is_long & absent.all(axis=1)
        # Even then a value is missing if its row has no other, or its model has it in no row.
        is_bare = ~filled.any(axis=1, keepdims=True) & (~absent | absent.all(axis=1, keepdims=True))
        is_void = ~absent & ~anywhere(grouped.labels["model"].codes[contexts], filled)
        bad = (~is_partial | filled | is_bare | is_void) & ~finite & ~is_other[:, None]
        refused = bad & np.isin(states, (NO_NUMBER, CLASH))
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
