"""The runs' notes, gathered so that each is said once."""

import re
from collections.abc import Iterable, Sequence

from rpx_xr.analysis.old.notes import count
from rpx_xr.report.columns import Row, name_of
from rpx_xr.report.results import Results, sentences

# A run's name, and a sentence about it.
Note = tuple[str, str]

MOST_NAMES = 6
MOST_ALIKE = 2
LEFT_OUT_BY_READING = {
    "n_missing": "for an empty or non-finite value",
    "n_ignored": "of a phase that the protocol ignores",
    "n_ablation": "as ablations",
}
# How the notes begin that explain an n/a among the scores, their intervals and p.
_REASON = re.compile(
    r"(Φ|Paired Φ|p_value|JEDI) is unavailable|No scene is complete|No interval for|No intervals:"
)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PARTICULARS = re.compile(rf"{_QUOTED}(?:, {_QUOTED})*|-?\d[\d.,]*(?:e[+-]?\d+)?")


class Remarks:
    """The notes of some results, for any of their rows. `dims` are what tells those rows apart."""

    def __init__(self, results: Results) -> None:
        self._notes = {group: results.notes(group) for group in results.groups}

    def reasons(self, rows: Sequence[Row], dims: Sequence[str]) -> list[str]:
        """Why each n/a is there. No run is left unnamed."""
        notes = (note for note in self._on_scores(rows, dims) if _REASON.match(note[1]))
        return _once_each(notes, len(rows), None)

    def on_ranks(self, rows: Sequence[Row], dims: Sequence[str]) -> list[str]:
        """Who was left out of the comparison and why, and its warnings."""
        text = self._notes["comparison"]
        notes = [(name_of(row, dims), text[row["_place"]].replace("\n", " ")) for row in rows]
        return _once_each((note for note in notes if note[1]), len(rows), None)

    def warnings(self, rows: Sequence[Row], dims: Sequence[str]) -> list[str]:
        """The other notes. One stands for many that differ only in their numbers and names."""
        kinds: dict[str, list[Note]] = {}
        for note in self._on_scores(rows, dims):
            if not _REASON.match(note[1]):
                kinds.setdefault(_PARTICULARS.sub("", note[1]), []).append(note)
        lines = []
        for alike in kinds.values():
            if len({sentence for _, sentence in alike}) <= MOST_ALIKE:
                lines += _once_each(alike, len(rows), MOST_NAMES)
                continue
            first = alike[0][1]
            (line,) = _once_each((n for n in alike if n[1] == first), len(rows), MOST_NAMES)
            others = [name for name, sentence in alike if sentence != first]
            lines.append(f"{line} Similar notes: {listed(others, MOST_NAMES)}.")
        return lines

    def _on_scores(self, rows: Sequence[Row], dims: Sequence[str]) -> list[Note]:
        groups = [notes for group, notes in self._notes.items() if group != "comparison"]
        return [
            (name_of(row, dims), sentence)
            for row in rows
            for sentence in sentences(notes[row["_place"]] for notes in groups)
        ]


def rows_left_out(results: Results) -> list[str]:
    totals = {
        cause: sum(file.get(key, 0) for file in results.inputs)
        for key, cause in LEFT_OUT_BY_READING.items()
    }
    return [f"Left out {count(n, 'row')} {cause}." for cause, n in totals.items() if n]


def listed(names: Sequence[str], most: int | None) -> str:
    shown = names[:most]
    separator = "; " if any("," in name for name in shown) else ", "
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return separator.join(shown) + more


def _once_each(notes: Iterable[Note], n_runs: int, most_names: int | None) -> list[str]:
    runs: dict[str, list[str]] = {}
    for name, sentence in notes:
        runs.setdefault(sentence, []).append(name)
    lines = []
    for sentence, names in runs.items():
        subject = "Every run" if len(names) == n_runs > 2 else listed(names, most_names)
        lines.append(f"{subject}: {sentence}" if subject else sentence)
    return lines
