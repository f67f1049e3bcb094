"""A note is a code with arguments, and is worded last."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rpx_xr.errors import count, listing
from rpx_xr.notes import archives, estimates, reading, reports, sensitivity, verdicts
from rpx_xr.notes.kind import Kind, Severity

KINDS = reading.KINDS | estimates.KINDS | verdicts.KINDS | sensitivity.KINDS | reports.KINDS
KINDS |= archives.KINDS
# Of a list of labels, the text names what fits a line or two, and `note_codes` keeps more.
NAMES_SHOWN, NAMES_RECORDED = 6, 50


class _Field:
    """An argument in a note's wording, with the formats that `Kind` adds."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __format__(self, spec: str) -> str:
        value = self._value
        if spec == "names":
            return listing(value if isinstance(value, list) else [value], NAMES_SHOWN)
        if spec.startswith("count "):
            return count(value, spec.removeprefix("count "))
        return format(value, spec)


@dataclass(frozen=True)
class Note:
    """One remark on a run. Programs filter on `code`; people read `text`."""

    code: str
    text: str
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, code: str, **arguments: Any) -> "Note":
        plain = {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in arguments.items()
        }
        wording = KINDS[code].wording
        template = wording if isinstance(wording, str) else wording(**plain)
        text = template.format_map({name: _Field(value) for name, value in plain.items()})
        # A label with a line break must not pass for two notes.
        return cls(code, " ".join(text.splitlines()), plain)

    @property
    def kind(self) -> Kind:
        return KINDS.get(self.code, Kind("warning", "Other notes", ""))

    @property
    def severity(self) -> Severity:
        return self.kind.severity

    @property
    def title(self) -> str:
        return self.kind.title

    def coded(self) -> str:
        """Its line of `note_codes`."""
        arguments = {name: _recorded(value) for name, value in self.arguments.items()}
        return f"{self.code} {json.dumps(arguments, default=str)}"


def _recorded(value: Any) -> Any:
    """Long lists are cut, and digits that only rounding error sets."""
    if isinstance(value, float):
        return value if value.is_integer() and abs(value) < 1e9 else float(f"{value:.4g}")
    return value[:NAMES_RECORDED] if isinstance(value, list) else value


def parse(text: str, codes: str | None = None) -> list[Note]:
    """One run's notes, from its `notes` and `note_codes`. Without codes, each is "other"."""
    lines, coded = text.splitlines(), (codes or "").splitlines()
    if len(coded) != len(lines):
        return [Note("other", line) for line in lines]
    parts = (line.partition(" ") for line in coded)
    return [
        Note(code, line, json.loads(arguments))
        for line, (code, _, arguments) in zip(lines, parts, strict=True)
    ]


class Notes:
    """The notes of each run of a batch, without repeats."""

    def __init__(self, n_runs: int) -> None:
        self._n_runs = n_runs
        self.of_run: defaultdict[int, dict[Note, None]] = defaultdict(dict)

    def add(self, runs: ArrayLike, code: str, /, **arguments: Any) -> None:
        """Note the runs in a mask. An argument may be a function of the run's index."""
        if not np.count_nonzero(runs):
            return
        shared = None if any(map(callable, arguments.values())) else Note.of(code, **arguments)
        for run in np.flatnonzero(np.broadcast_to(runs, self._n_runs)).tolist():
            of_run = {name: at(run) if callable(at) else at for name, at in arguments.items()}
            self.of_run[run][shared or Note.of(code, **of_run)] = None

    def add_to(self, run: int, code: str, /, **arguments: Any) -> None:
        self.of_run[run][Note.of(code, **arguments)] = None

    def extend(self, runs: np.ndarray, others: "Notes", first: int = 0) -> None:
        """Take over another's notes on the runs from `first` on, for those in a mask."""
        for run, notes in others.of_run.items():
            if runs[first + run]:
                self.of_run[first + run] |= notes

    def variables(self) -> dict[str, np.ndarray]:
        """`notes` and `note_codes`, (R,) each, with a line a note."""
        text, codes = np.full((2, self._n_runs), "", dtype=object)
        for run, notes in self.of_run.items():
            text[run] = "\n".join(note.text for note in notes)
            codes[run] = "\n".join(note.coded() for note in notes)
        return {"notes": text, "note_codes": codes}


class NoteWarning(UserWarning):
    """A note that belongs to no run, raised through `warnings`."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note

    def __str__(self) -> str:
        return self.note.text


def warn(code: str, /, **arguments: Any) -> None:
    warnings.warn(NoteWarning(Note.of(code, **arguments)), stacklevel=3)
