"""Each run's notes: sentences, one a line."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


class Notes:
    def __init__(self, n_runs: int) -> None:
        self.text = np.full(n_runs, "", dtype=object)

    def add(self, runs: ArrayLike, note: str | Callable[[int], str]) -> None:
        """Give a note, or one made from the run's index, to the runs in a mask."""
        for run in np.flatnonzero(np.broadcast_to(runs, self.text.shape)).tolist():
            sentence = note if isinstance(note, str) else note(run)
            self.text[run] = f"{self.text[run]}\n{sentence}" if self.text[run] else sentence


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
