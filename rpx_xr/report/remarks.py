"""What is said below a table: the notes, a line for each kind, and what the reading left out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rpx_xr.errors import count
from rpx_xr.notes import Note, kinds
from rpx_xr.report.formatting import EFFECT_EDGES, listed
from rpx_xr.report.model import Table

# For each kind of note: each of its wordings, with the names of the runs that have it.
ByKind = dict[str, dict[Note, list[str]]]

MOST_NAMES, MOST_LEFT_OUT = 4, 100
ABOUT_TIERS = {
    *("untiered_scenes", "too_few_tiers", "cluster_spans_tiers"),
    *("untested_term", "tier_unavailable", "constant_in_tier"),
}
# The notes on numbers that a table then has no column for.
UNSHOWN = {*ABOUT_TIERS, "untested_transition", "no_window", "no_baseline", "too_few_phases"}
HIGH_PHI = EFFECT_EDGES[0]  # the effect is not large
# A run is poor if it falls short of the leader by this share of the larger of the two. Less will
# do where it also has the task's highest Φ, and a low JEDI needs no leader.
POOR_GAP, POOR_GAP_OF_STEADIEST, POOR_JEDI = 1 / 3, 1 / 5, 1 / 3
ROWS_SET_ASIDE = {
    "n_excluded": "Left out {} by where or exclude.",
    "n_missing": "Left out {} for an empty or non-finite value.",
    "n_ignored": "Left out {} of a phase that the protocol ignores.",
    "n_ablation": "Left out {} as ablations.",
    "n_worst": "Scored a missing value as its metric's worst in {}.",
}


def by_kind(runs: Iterable[tuple[str, Iterable[Note]]]) -> ByKind:
    """From each run's name and notes. A note without a known code is a kind of its own."""
    found: ByKind = {}
    for name, notes in runs:
        for note in notes:
            kind = note.code if note.code in kinds() else note.text
            found.setdefault(kind, {}).setdefault(note, []).append(name)
    return found


def names_in(wordings: Mapping[Note, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in wordings.values() for name in names))


def one_line_each(
    runs: Sequence[tuple[str, Iterable[Note]]], most_names: int = MOST_NAMES
) -> list[str]:
    """A line for each kind. Where its figures differ between runs, the first stands for all."""
    lines = []
    for wordings in by_kind(runs).values():
        (note, (first, *_)), names = next(iter(wordings.items())), names_in(wordings)
        if len(names) == 1:
            lines.append(f"{first}: " * bool(first) + " ".join(each.text for each in wordings))
            continue
        subject = f"{count(len(names), 'run')} ({listed(names, most_names)})"
        subject = f"All {len(runs):,} runs" if len(names) == len(runs) else subject
        lines.append(f"{subject}{f'. For {first}' * (len(wordings) > 1)}: {note.text}")
    return lines


def may_explain(note: Note) -> bool:
    """Whether it can be the reason for an n/a in a table. One without a code may be anything."""
    return note.code not in kinds() or (note.severity == "unavailable" and note.code not in UNSHOWN)


def of_all(tables: Sequence[Table]) -> list[str]:
    """The warnings of several tables together, still a line for each kind."""
    runs: dict[str, list[Note]] = {}
    for name, notes in (run for table in tables for run in table.run_notes):
        runs.setdefault(name, []).extend(notes)
    others = [note for table in tables if not table.run_notes for note in table.warnings]
    return others + one_line_each(list(runs.items()))


def rows_set_aside(inputs: Sequence[Mapping[str, Any]]) -> list[str]:
    totals = {
        text: sum(file.get(key, 0) for file in inputs) for key, text in ROWS_SET_ASIDE.items()
    }
    return [text.format(count(total, "row")) for text, total in totals.items() if total]


def averaging(inputs: Sequence[Mapping[str, Any]], task: Any = None) -> str:
    """How many rows went into a cell, and what that means for the intervals. "" if one each."""
    runs = [
        (file, run["rows_per_cell"])
        for file in inputs
        for run in file["runs"]
        if "rows_per_cell" in run and (task is None or run["task"] == task)
    ]
    least, most = (pick((n for _, ends in runs for n in ends), default=1) for pick in (min, max))
    if most == 1:
        return ""
    repeats = list(dict.fromkeys(name for file, _ in runs for name in file.get("averaged", ())))
    rows = f"{least:,} to " * (least < most) + count(most, "row")
    return f"A cell is the mean of {rows}{f' (over {listed(repeats)})' * bool(repeats)}." + (
        " Seeds were averaged: intervals cover the choice of scenes, not another training run."
        * any(file.get("seeded") for file, _ in runs)
    )


def flattered(
    phi: np.ndarray, measures: Sequence[tuple[str, np.ndarray, np.ndarray]], tasks: np.ndarray
) -> dict[int, Note]:
    """A note for each run that has a high Φ and is poor even in its best phase, by its place.

    A measure is a name, each run's value in each phase, and each run's direction. A task is judged
    by the first that it has.
    """
    notes = {}
    for task in np.unique(tasks[np.isfinite(phi)]):
        own = np.flatnonzero(tasks == task)
        for name, values, directions in measures:
            direction = np.broadcast_to(directions, len(phi))[own[0]]
            signed = values[own] * direction
            if not (scored := np.isfinite(signed).any(axis=1)).any():
                continue
            own, signed = own[scored], signed[scored]
            best = np.nanmax(signed, axis=1)
            for place in np.flatnonzero(_is_flattered(phi[own], signed, name == "JEDI")):
                shown = {"best": best[place] * direction, "leader": best.max() * direction}
                notes[int(own[place])] = Note.of("poor_in_every_phase", measure=name, **shown)
            break
    return notes


def _is_flattered(phi: np.ndarray, by_phase: np.ndarray, is_jedi: bool) -> np.ndarray:
    """(run,) of one task, where higher is better in `by_phase`."""
    if not (known := phi[np.isfinite(phi)]).size:
        return np.zeros(len(phi), dtype=bool)
    best = np.nanmax(by_phase, axis=1)
    least_gap = np.where(phi == known.max(), POOR_GAP_OF_STEADIEST, POOR_GAP)
    poor = best.max() - best > least_gap * np.maximum(np.abs(best), abs(best.max()))
    poor &= best < np.median(np.nanmean(by_phase, axis=1))
    poor |= is_jedi & (best < POOR_JEDI)
    spread = best - np.nanmin(by_phase, axis=1)
    return poor & (spread <= np.median(spread)) & (phi > HIGH_PHI) & (phi >= np.median(known))
