"""The runs' notes, gathered so that each is said once."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rpx_xr.analysis.notes import count
from rpx_xr.report.columns import Row, name_of
from rpx_xr.report.results import Results

MOST_NAMES = 6
# How the notes begin that explain an n/a in the columns of a printed table.
_REASON = re.compile(
    r"(Φ|Paired Φ|p_value|JEDI) is unavailable|No scene is complete|No intervals?( for '|:)"
    r"|Left out: |No (comparison|differences|intervals for the comparison):"
)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PARTICULARS = re.compile(rf"{_QUOTED}(?:, {_QUOTED})*|-?\d[\d.,]*(?:e[+-]?\d+)?")
LEFT_OUT_BY_READING = {
    "n_missing": "for an empty or non-finite value",
    "n_ignored": "of a phase that the protocol ignores",
    "n_ablation": "as ablations",
}

Note = tuple[str, str]  # a run's name, and a sentence about it


def notes_of(rows: Iterable[Row], dims: Sequence[str], notes: Sequence[Any]) -> list[Note]:
    """The sentences about `rows`, from the `Results.notes` of some groups."""
    return [
        (name_of(row, dims), sentence)
        for row in rows
        for group in notes
        for sentence in group[row["_place"]].splitlines()
    ]


def is_reason(note: Note) -> bool:
    return bool(_REASON.match(note[1]))


def once_each(notes: Iterable[Note], most_names: int | None = MOST_NAMES) -> list[str]:
    """Each sentence, after the runs that it is about."""
    runs: dict[str, dict[str, None]] = {}
    for name, sentence in notes:
        runs.setdefault(sentence, {})[name] = None
    return [
        f"{names(list(about), most_names)}: {sentence}" if any(about) else sentence
        for sentence, about in runs.items()
    ]


def once_each_kind(notes: Iterable[Note], most: int) -> list[str]:
    """As `once_each`, but of sentences that differ only in numbers and names, the first `most`."""
    kinds: dict[str, list[Note]] = {}
    for note in notes:
        kinds.setdefault(_PARTICULARS.sub("", note[1]), []).append(note)
    lines = []
    for alike in kinds.values():
        shown = set(list(dict.fromkeys(sentence for _, sentence in alike))[:most])
        lines += once_each(note for note in alike if note[1] in shown)
        if others := [name for name, sentence in alike if sentence not in shown]:
            lines[-1] += f" Likewise, with other figures: {names(others, MOST_NAMES)}."
    return lines


def rows_left_out(results: Results) -> list[str]:
    totals = {
        cause: sum(file.get(key, 0) for file in results.inputs)
        for key, cause in LEFT_OUT_BY_READING.items()
    }
    return [f"Left out {count(n, 'row')} {cause}." for cause, n in totals.items() if n]


def names(runs: Sequence[str], most: int | None) -> str:
    shown = runs[:most]
    separator = "; " if any("," in name for name in shown) else ", "
    more = f" and {len(runs) - len(shown):,} more" if len(shown) < len(runs) else ""
    return separator.join(shown) + more
