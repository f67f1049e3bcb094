"""A note is a code with arguments, and is worded last."""

import json
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rpx_xr.errors import count, listing
from rpx_xr.notes.kinds import KINDS, Kind, Severity

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

NAMES_SHOWN = 6
NAMES_RECORDED = 50


class _Formatter(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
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
        # A label with a line break must not pass for two notes.
        return cls(code, " ".join(_Formatter().format(template, **plain).splitlines()), plain)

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
        self.of_run: list[dict[Note, None]] = [{} for _ in range(n_runs)]

    def add(self, runs: "ArrayLike", code: str, /, **arguments: Any) -> None:
        """Note the runs in a mask. An argument may be a function of the run's index."""
        import numpy as np

        shared = None
        for run in np.flatnonzero(np.broadcast_to(runs, len(self.of_run))).tolist():
            if any(map(callable, arguments.values())):
                own = {name: at(run) if callable(at) else at for name, at in arguments.items()}
                self.of_run[run][Note.of(code, **own)] = None
            else:
                shared = shared or Note.of(code, **arguments)
                self.of_run[run][shared] = None

    def extend(self, runs: "np.ndarray", others: "Notes") -> None:
        """Take over another's notes on the same runs, for those in a mask."""
        for run in runs.nonzero()[0].tolist():
            self.of_run[run] |= others.of_run[run]

    def variables(self) -> "dict[str, np.ndarray]":
        """`notes` and `note_codes`, (R,) each, with a line a note."""
        import numpy as np

        text = ["\n".join(note.text for note in notes) for notes in self.of_run]
        codes = ["\n".join(note.coded() for note in notes) for notes in self.of_run]
        return {"notes": np.array(text, dtype=object), "note_codes": np.array(codes, dtype=object)}


class NoteWarning(UserWarning):
    """A note that belongs to no run, raised through `warnings`."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note

    def __str__(self) -> str:
        return self.note.text


def warn(code: str, /, **arguments: Any) -> None:
    import warnings

    warnings.warn(NoteWarning(Note.of(code, **arguments)), stacklevel=3)
