"""What is said below a table: the notes, a line for each kind, and what the reading left out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpx_xr.errors import count
from rpx_xr.notes import KINDS, Note
from rpx_xr.report.formatting import listed
from rpx_xr.report.model import Table
from rpx_xr.statistics import EFFECTS

# For each kind of note: each of its wordings, with the names of the runs that have it.
ByKind = dict[str, dict[Note, list[str]]]

MOST_NAMES, MOST_LEFT_OUT = 4, 100
ABOUT_TIERS = {
    *("untiered_scenes", "too_few_tiers", "cluster_spans_tiers"),
    *("untested_term", "tier_unavailable", "constant_in_tier"),
}
# The notes on numbers that a table then has no column for.
UNSHOWN = {*ABOUT_TIERS, "untested_transition", "no_window", "no_baseline", "too_few_phases"}
# These notes are about what was not asked for, so below a table they share one short line.
HINTS = {
    "no_baseline": "Changes need --baseline PHASE.",
    "no_window": "JEDI needs --bounds for {metrics}.",
    "too_few_phases": "Φ needs two phases.",
}
# A run is poor if its mean falls short of the leader's by a share of the larger of the two, and
# lies in the lowest part of the way from the last run's to the leader's. A low JEDI is poor anyway.
POOR_GAP, LOWEST_PART, POOR_JEDI = 1 / 5, 1 / 4, 1 / 3
# Chance alone seldom parts the ends of a hundred equal runs by this many interval widths.
CHANCE_GAP = 1.5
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
            kind = note.code if note.code in KINDS else note.text
            found.setdefault(kind, {}).setdefault(note, []).append(name)
    return found


def names_in(wordings: Mapping[Note, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in wordings.values() for name in names))


def one_line_each(
    runs: Sequence[tuple[str, Iterable[Note]]], most_names: int = MOST_NAMES
) -> list[str]:
    """A line for each kind. Where its figures differ between runs, the first stands for all."""
    lines, hints = [], []
    for kind, wordings in by_kind(runs).items():
        if kind in HINTS:
            metrics = (name for note in wordings for name in note.arguments.get("metrics", ()))
            hints.append(HINTS[kind].format(metrics=listed(list(dict.fromkeys(metrics)))))
            continue
        (note, (first, *_)), names = next(iter(wordings.items())), names_in(wordings)
        if len(names) == 1:
            lines.append(f"{first}: " * bool(first) + " ".join(each.text for each in wordings))
            continue
        subject = f"{count(len(names), 'run')} ({listed(names, most_names)})"
        subject = f"All {len(runs):,} runs" if len(names) == len(runs) else subject
        lines.append(f"{subject}{f'. For {first}' * (len(wordings) > 1)}: {note.text}")
    return lines + [" ".join(hints)] * bool(hints)


def may_explain(note: Note) -> bool:
    """Whether it can be the reason for an n/a in a table. One without a code may be anything."""
    return note.code not in KINDS or (note.severity == "unavailable" and note.code not in UNSHOWN)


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


def averaging(inputs: Sequence[Mapping[str, Any]]) -> dict[Any, str]:
    """For each task, and under None for all: how many rows a cell had. "" if one each."""
    runs: dict[Any, list[tuple[Mapping[str, Any], Sequence[int]]]] = {}
    for file in inputs:
        for run in (run for run in file["runs"] if "rows_per_cell" in run):
            for task in (run["task"], None):
                runs.setdefault(task, []).append((file, run["rows_per_cell"]))
    return defaultdict(str, {task: _averaging(own) for task, own in runs.items()})


def _averaging(runs: Sequence[tuple[Mapping[str, Any], Sequence[int]]]) -> str:
    least, most = (pick(n for _, ends in runs for n in ends) for pick in (min, max))
    if most == 1:
        return ""
    repeats = list(dict.fromkeys(name for file, _ in runs for name in file.get("averaged", ())))
    rows = f"{least:,} to " * (least < most) + count(most, "row")
    return f"A cell is the mean of {rows}{f' (over {listed(repeats)})' * bool(repeats)}." + (
        " Seeds were averaged: intervals cover the choice of scenes, not another training run."
        * any(file.get("seeded") for file, _ in runs)
    )


class Quality(NamedTuple):
    """How good the runs of one task are."""

    name: str
    direction: float
    by_phase: np.ndarray  # (run, phase)
    widths: np.ndarray  # (run,) of the interval of the mean over the phases; NaN without one


@np.errstate(invalid="ignore")
def flattered(phi: np.ndarray, quality: Quality) -> dict[int, Note]:
    """A note for each run whose Φ is high only because it is poor, by its index."""
    if np.isnan(phi).all():
        return {}
    measure, direction, by_phase, widths = quality
    signed = by_phase * direction
    mean = np.nansum(signed, axis=1) / np.isfinite(signed).sum(axis=1)
    best, leader, last = np.fmax.reduce(signed, axis=1), np.fmax.reduce(mean), np.fmin.reduce(mean)
    least_gap = np.fmax(POOR_GAP * np.maximum(abs(mean), abs(leader)), CHANCE_GAP * widths)
    is_poor = (best < leader) & (leader - mean > least_gap)
    is_poor &= mean - last <= LOWEST_PART * (leader - last)
    is_poor |= (best < POOR_JEDI) & (measure == "JEDI")
    # A Φ that most runs exceed flatters no one, unless it calls the effect negligible.
    is_high = (phi > EFFECTS["negligible"]) | (phi >= np.nanmedian(phi))
    return {
        at: Note.of(
            "poor_in_every_phase",
            measure=measure,
            best=best[at] * direction,
            leader=leader * direction,
            is_behind=best[at] < leader,
        )
        for at in np.flatnonzero(is_poor & is_high & (phi > EFFECTS["small"])).tolist()
    }
