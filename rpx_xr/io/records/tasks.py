"""Decide, task by task, its phases and its metrics."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rpx_xr import notes
from rpx_xr.errors import RpxError, listing
from rpx_xr.io.readers.layout import ABLATION, VIEW, column_key
from rpx_xr.io.readers.values import excerpt
from rpx_xr.io.records import advice
from rpx_xr.io.records.labels import MAX_LABEL_LENGTH, members
from rpx_xr.io.records.request import Request
from rpx_xr.io.records.reshape import MAX_METRICS
from rpx_xr.io.records.scores import ABSENT, EMPTY, EMPTY_WORDS, FAILED
from rpx_xr.io.records.tallies import MAX_PHASES, Records, too_many_phases
from rpx_xr.protocol import MetricSpec, Task, labels
from rpx_xr.protocol.labels import IGNORED, number_in
from rpx_xr.protocol.metrics import Vector, by_name
from rpx_xr.protocol.options import spelled
from rpx_xr.protocol.overrides import candidate_metrics
from rpx_xr.protocol.values import fold, whole_number

# This stops a column of row numbers from being taken for the task.
MAX_TASKS = 10_000
# What became of a row; `inputs` counts the rows of each fate under these names.
FATES = ("n_used", "n_missing", "n_ignored", "n_ablation", "n_excluded", "n_superseded")
USED, MISSING, IGNORED_PHASE, ABLATED, EXCLUDED, SUPERSEDED = range(6)


class TaskRows(NamedTuple):
    """A task's rules as used, its contexts that count, and the position of each one's phase."""

    name: str
    rules: Task
    phases_inferred: bool
    contexts: np.ndarray
    phase: np.ndarray


def settle_labels(records: Records) -> None:
    """Refuse a row without its labels, and give the default to a table without a column."""
    found = records.labels
    for role in ("model", "task", "phase", "seed", "tier"):
        if len(longest := max(found[role].names, key=len)) > MAX_LABEL_LENGTH:
            row = records.first_row(role, found[role].among(longest.__eq__))
            raise RpxError(
                f"{row.place}: the {role} has {len(longest):,} characters, above the limit of "
                f"{MAX_LABEL_LENGTH:,}. Name another column with "
                f"{spelled('columns', {role: 'NAME'})}."
            )
    for role in ("scene", "phase", "model", "task"):
        is_wrong = is_empty = (found[role].codes == 0) & (found[role].names[0] == "")
        if role != "scene":
            # Among named rows, one without a name is a merged cell or a gap, not a run of its own.
            scope = found["task"].codes if role == "phase" else records.table
            is_due = np.isin(scope, scope[~is_empty]) | (found[role].is_given & (role == "phase"))
            is_wrong = is_empty & is_due
        if is_wrong.any():
            raise advice.no_label(records, records.first_row(role, is_wrong), role)
    for role, default in (labels.DEFAULT_LABELS | {"phase": labels.ONLY_PHASE}).items():
        found[role] = found[role].renamed({"": default})
    tiers = found["tier"]
    n_items = dict(zip(tiers.names, np.bincount(tiers.codes).tolist(), strict=True))
    spellings = labels.commonest_spellings(n_items)
    is_rpx = spellings.keys() <= {"", *labels.RPX_TIERS}
    found["tier"] = tiers.renamed(
        {n: fold(n) if is_rpx else spellings[fold(n)] for n in tiers.names}
    )


def settle_tasks(records: Records, request: Request) -> tuple[list[TaskRows], np.ndarray]:
    """The tasks that have rows to use, and each context's fate so far."""
    names, codes = records.labels["task"][:2]
    if len(names) > MAX_TASKS:
        raise RpxError(
            f"The records have {len(names):,} tasks, above the limit of {MAX_TASKS:,}. If that "
            f"column is no task, name another with {spelled('columns', {'task': 'NAME'})}."
        )
    columns = {column_key(name) for header in records.headers for name in header}
    request.settle_benchmark(records.labels["phase"].names, names, columns.union(records.states))
    builder = _TaskBuilder(records, request)
    fate = builder.fate
    by_task = zip(names, members(np.where(fate == USED, codes, -1), len(names)), strict=True)
    tasks = [builder.task(name, contexts) for name, contexts in by_task if len(contexts)]
    request.check_used([task.rules for task in tasks])
    if USED not in fate:
        causes = {
            IGNORED_PHASE: f"has an ignored phase ({listing(request.protocol.ignore_phases)})",
            ABLATED: f"is an ablation ({request.protocol.ablation_column} is above 0)",
        }
        raise RpxError(
            f"{listing(table.name for table in records.tables)}: no row is left, since each "
            f"{' or '.join(cause for key, cause in causes.items() if key in fate)} under the "
            f"protocol {request.protocol.name!r}. Add the other records, or use a protocol that "
            "keeps these."
        )
    return [task for task in tasks if len(task.contexts)], fate


class _TaskBuilder:
    """Builds one task after another, and marks the contexts that it leaves out in `fate`."""

    def __init__(self, records: Records, request: Request) -> None:
        self.records, self.request, self.protocol = records, request, request.protocol
        # The metrics that only a wide or long table names.
        self.found = {key: MetricSpec(name) for key, name in records.reshaper.found.items()}
        known = by_name(candidate_metrics(protocol := request.protocol))
        self.specs = {fold(spec.name): spec for spec in known.values()} | self.found
        self.named = [fold(known[fold(name)].name) for name in protocol.named_metrics]
        self.directed = self.named[: len(protocol.maximize + protocol.minimize)]
        self.fate = np.where(records.labels[ABLATION].among(self._is_ablation), ABLATED, USED)

    def _is_ablation(self, text: str) -> bool:
        if not self.protocol.ablation_column or fold(text) in EMPTY_WORDS:
            return False
        if (number := number_in(text.replace(",", "."))) is None:
            row = self.records.first_row(ABLATION, self.records.labels[ABLATION].among(text.__eq__))
            raise RpxError(
                f"{row.place}, column {self.protocol.ablation_column!r}: {excerpt(text)} is not a "
                "number. Write 0 or nothing for a full run, and a number above 0 for an ablation."
            )
        return number > 0

    def task(self, name: str, contexts: np.ndarray) -> TaskRows:
        rules = self.protocol.for_task(name)
        ignored = {fold(label): label for label in rules.ignore_phases or ()}
        in_view = ~self.records.labels[VIEW].among(lambda view: fold(view) in ignored)[contexts]
        phase = np.full(len(contexts), IGNORED)
        names, phase[in_view] = self._phases(name, rules, contexts[in_view])
        is_wanted = phase != IGNORED
        self.fate[contexts[~is_wanted]] = IGNORED_PHASE

        is_open = whole_number(name) in self.request.open_phases
        wanted = contexts[is_wanted] if is_wanted.any() else contexts
        rules = replace(
            rules,
            metrics=self._vector(name, rules.metrics, wanted),
            phases=names,
            phases_inferred=True if is_open or not rules.phases else rules.phases_inferred,
            without_scenes=None if self.records.has_scenes[wanted].any() else True,
            full_phases=None,
            ignore_phases=tuple(ignored[key] for key in ignored if key not in map(fold, names)),
        )
        if not rules.metrics:
            raise advice.no_metric(self.records, int(wanted[0]), ())
        if len(rules.metrics) > MAX_METRICS:
            raise RpxError(
                f"Task {name!r} has {len(rules.metrics):,} metrics, above the limit of "
                f"{MAX_METRICS}. Choose fewer with {spelled('metrics')}."
            )
        rules, phase = self.request.settled(name, rules), phase[is_wanted]
        # RPX's three phases stay a whole where nobody has one of them.
        is_inferred = is_open or bool(rules.phases_inferred and len(set(phase)) == len(names))
        return TaskRows(name, rules, is_inferred, contexts[is_wanted], phase)

    def _phases(
        self, task: str, rules: Task, contexts: np.ndarray
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The phases in order, and each context's position in them."""
        records, protocol, found = self.records, self.protocol, self.records.labels["phase"]
        codes, names = found.codes[contexts], rules.phases or ()
        # Each label, in order of appearance, with the first context that has it.
        firsts = {found.of(c): c for c in contexts[np.sort(np.unique(codes, return_index=True)[1])]}

        def positions(among: tuple[str, ...]) -> dict[str, int | None]:
            if len(among) == 1 and not found.is_given[contexts].any():
                return dict.fromkeys(firsts, 0)
            return labels.phase_positions(
                firsts, among, rules.ignore_phases or (), protocol.aliases
            )

        full = rules.full_phases
        has_vector = full and protocol.tasks[protocol.task_name(task) or task].metrics
        if full and not has_vector and set(positions(full).values()) >= set(range(len(full))):
            names = full
        if not names:
            rows = np.bincount(codes, records.n_rows[contexts], len(found.names))
            wanted = [label for label, position in positions(()).items() if position != IGNORED]
            counts = {label: int(rows[found.codes[firsts[label]]]) for label in wanted}
            phases = labels.infer_phases(counts, protocol.aliases, self.request.is_from_rpx)
            if len(names := tuple(phases)) <= MAX_PHASES:
                self._check_inferred(task, phases, contexts, firsts)
        elif whole_number(task) in self.request.open_phases:
            added = [label for label, position in positions(names).items() if position is None]
            names = (*names, *{fold(label): label for label in added}.values())

        placed = positions(names)
        if len(names) > MAX_PHASES or (len(firsts) > MAX_PHASES and None in placed.values()):
            raise too_many_phases(records.first_row("phase", contexts[0]).place, f"{len(firsts):,}")
        by_code = np.zeros(len(found.names), dtype=np.intp)
        for label, position in placed.items():
            if position is None:
                raise advice.unknown_phase(records, firsts[label], names)
            by_code[found.codes[firsts[label]]] = position
        return names, by_code[codes]

    def _check_inferred(
        self, task: str, phases: dict[str, int], contexts: np.ndarray, firsts: dict[str, int]
    ) -> None:
        records, codes = self.records, self.records.labels["phase"].codes
        slip = None if tuple(phases) == labels.RPX_PHASES else labels.find_slip(phases)
        # Files may spell a number differently, but within one, 3.1 and 3.10 may be two versions.
        twins = {number_in(name): name for name in phases}
        for label in firsts.keys() - phases.keys():
            if slip or number_in(label) is None:
                continue
            if (twin := twins.get(number_in(label))) in firsts:
                pair = (contexts[codes[contexts] == codes[firsts[n]]] for n in (label, twin))
                if np.isin(*(records.table[side] for side in pair)).any():
                    slip = (label, twin)
        if slip:
            raise RpxError(
                f"{records.first_row('phase', firsts.get(slip[0], contexts[0])).place}: the phase "
                f"{slip[0]!r} of task {task!r} looks mistyped. Did you mean {slip[1]!r}? Correct "
                f"it, or if it is a phase of its own, list all the phases with {spelled('phases')}."
            )

    def _vector(self, task: str, declared: Vector, contexts: np.ndarray) -> Vector:
        """The task's metrics: those declared, else those that options name, else its harness's."""
        records = self.records
        tables = [records.tables[number] for number in np.unique(records.table[contexts])]
        of_harness = {fold(s.name): s for table in tables for s in table.conventions.metrics}
        vector = declared or self._found_metrics(contexts)
        named = [key for key in map(fold, (spec.name for spec in vector)) if key in self.named]
        if not of_harness:
            return vector
        # To give a score the direction that its log lacks is not to choose among the scores.
        only_directs = all(key in of_harness and not of_harness[key].direction for key in named)
        if only_directs and not declared:
            keys = dict.fromkeys([*named, *of_harness])
            vector = tuple(self.specs.get(key, of_harness[key]) for key in keys)
        return tuple(self._as_in_harness(task, spec, of_harness) for spec in vector)

    def _as_in_harness(
        self, task: str, spec: MetricSpec, of_harness: dict[str, MetricSpec]
    ) -> MetricSpec:
        """With the direction and logarithm of the harness's score, unless an option gives one."""
        keys = [*self.records.layout.alternatives(fold(spec.name)), fold(spec.name)]
        logged = next((of_harness[key] for key in keys if key in of_harness), spec)
        if self.request.inherits_rules(task):
            # Formats 1 and 2 hold lm-evaluation-harness's perplexity as it is logged.
            if logged.log and not spec.log:
                raise RpxError(
                    f"the logs' {spec.name!r} is read as the harness reports it, but the earlier "
                    "runs may hold the log-likelihoods that it logs. Read those runs again from "
                    f"their logs. If they hold perplexities, pass {spelled('log', [spec.name])}."
                )
            return spec
        if spec.direction and logged.direction and spec.direction != logged.direction:
            notes.warn("against_harness", metric=spec.name, direction=logged.direction)
        return replace(
            spec, direction=spec.direction or logged.direction, log=spec.log or logged.log
        )

    def _found_metrics(self, contexts: np.ndarray) -> Vector:
        """The named metrics that the rows have a column for, and the known ones with a value."""
        layout = self.records.layout
        joined = {key for name in self.named for key in layout.alternatives(name)[1:]}
        keys = [
            key
            for key, states in self.records.states.items()
            if key in self.named or (key in self.specs and key not in joined)
            if set(np.unique(states[contexts]))
            - ({ABSENT} if key in self.named else {ABSENT, EMPTY, FAILED})
        ]
        # A long table may hold any number of things, so the catalogue chooses if it can.
        if not self.protocol.wide:
            keys = [key for key in keys if key not in self.found] or keys
        first = [key for key in self.directed if key in keys]
        return tuple(self.specs[key] for key in dict.fromkeys([*first, *keys]))
