"""What is said below a table: the runs' notes, a line for each kind."""

from collections.abc import Iterable, Mapping, Sequence

from rpx_xr.errors import count
from rpx_xr.notes import KINDS, Note
from rpx_xr.report.formatting import listed
from rpx_xr.report.runs import Runs
from rpx_xr.report.tabular import Table
from rpx_xr.report.verdicts import WHY_LEFT_OUT

# For each kind of note: each of its wordings, with the names of the runs that have it.
ByKind = dict[str, dict[Note, list[str]]]

# A note names this many runs, to stay within a line or two, and counts the rest.
MOST_NAMES = 4
ABOUT_TIERS = {
    *("untiered_scenes", "too_few_tiers", "cluster_spans_tiers"),
    *("untested_term", "tier_unavailable", "constant_in_tier"),
}
# Only the page, CSV and JSON have the numbers that these are about.
ABOUT_BREAKDOWNS = {*ABOUT_TIERS, "untested_transition", "neighbours_only"}
# These notes are about what was not asked for. The terminal gives them one short line.
HINTS = {
    "no_baseline": "Changes need --baseline PHASE.",
    "no_window": "JEDI needs --bounds for {metrics}.",
}
# The notes on numbers that a table then has no column for.
UNSHOWN = {*ABOUT_BREAKDOWNS, *HINTS, "too_few_phases"}


def notes_for_people(runs: Runs, analyses: Iterable[str]) -> list[list[Note]]:
    """Each run's notes, with labels as they are shown, and without those that do not apply."""
    results, found = runs.results, []
    tasks = runs["task"].tolist() if "task" in runs else [None] * len(runs)
    for task, notes in zip(tasks, runs.notes(analyses), strict=True):
        applying = [note for note in notes if _applies(note, results.by_task[task])]
        if results.by_task[task].interval_over == "seeds":
            applying = [Note.of("one_seed") if n.code == "one_unit" else n for n in applying]
        found.append(list(map(results.appearance.note, applying)))
    return found


def _applies(note: Note, task: Runs) -> bool:
    """A note on the lack of something that no one would look for in this task does not."""
    rules = task.rules
    match note.code:
        case "too_few_phases":
            return not rules.has_one_phase
        case "no_window":  # JEDI sums several metrics up
            return len(rules.metrics) != 1 or not task.results.has_means
        case "one_unit":  # a table of single scores has no column for intervals
            return task.interval_over != "seeds" or bool((task.n_seeds > 1).any())
        case "too_few_for_p":
            return task.interval_over != "seeds"
    return True


def by_kind(runs: Iterable[tuple[str, Iterable[Note]]]) -> ByKind:
    """From each run's name and notes. A note without a known code is a kind of its own."""
    found: ByKind = {}
    for name, notes in runs:
        for note in notes:
            kind = note.code if note.code in KINDS else note.text
            found.setdefault(kind, {}).setdefault(note, []).append(name)
    return found


def names_in(wordings: Mapping[Note, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in wordings.values() for name in names))


def one_line_each(
    runs: Sequence[tuple[str, Iterable[Note]]],
    most_names: int = MOST_NAMES,
    *,
    with_hints: bool = True,
) -> list[str]:
    """A line for each kind of note, from each run's name and notes.

    Where a note's figures differ between runs, the first run's stand for all.
    """
    lines, hints = [], []
    for kind, wordings in by_kind(runs).items():
        if kind in HINTS:
            metrics = (name for note in wordings for name in note.arguments.get("metrics", ()))
            hints.append(HINTS[kind].format(metrics=listed(list(dict.fromkeys(metrics)))))
            continue
        names = names_in(wordings)
        if len(names) == 1:
            text = " ".join(note.text for note in wordings)
            lines.append(f"{names[0]}: {text}" if names[0] else text)
            continue
        subject = f"{count(len(names), 'run')} ({listed(names, most_names)})"
        subject = f"All {len(runs):,} runs" if len(names) == len(runs) else subject
        subject += f". For {names[0]}" if len(wordings) > 1 else ""
        lines.append(f"{subject}: {next(iter(wordings)).text}")
    return [*lines, " ".join(hints)] if hints and with_hints else lines


def may_explain(note: Note) -> bool:
    """Whether it can be the reason for an n/a in a table. One without a code may be anything."""
    return note.code not in KINDS or (note.severity == "unavailable" and note.code not in UNSHOWN)


def why_unavailable(runs: Runs, analyses: Iterable[str], names: Sequence[str]) -> list[str]:
    """The reasons for these runs' missing numbers, beyond what `verdicts.not_ranked` says."""
    said = WHY_LEFT_OUT if runs.is_left_out.any() else ()
    reasons = (
        [
            note
            for note in notes
            if note.code in KINDS and note.code not in said and may_explain(note)
        ]
        for notes in notes_for_people(runs, analyses)
    )
    return one_line_each(list(zip(names, reasons, strict=True)))


def of_all(tables: Sequence[Table]) -> list[str]:
    """The warnings of several tables together, still a line for each kind."""
    notes_by_run: dict[str, list[Note]] = {}
    for name, notes in (run for table in tables for run in table.run_notes):
        notes_by_run.setdefault(name, []).extend(notes)
    others = [note for table in tables if not table.run_notes for note in table.warnings]
    return others + one_line_each(list(notes_by_run.items()))
