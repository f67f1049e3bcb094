"""What labels tell: the user's word for a role, the order of numbers, a transition's phases."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from rpx_xr.protocol import Protocol
from rpx_xr.protocol.groups import OVERALL
from rpx_xr.protocol.labels import number_in


def word_for(protocol: Protocol, role: str) -> str:
    """What the user's records call a role such as "phase"; "" if they did not name its column."""
    given = protocol.columns.get(role, ())
    names = [given] if isinstance(given, str) else given
    # A template that joins columns, "{corruption}/{severity}", reads well without its braces.
    return " or ".join(re.sub("[{}]", "", name) for name in names)


def numbers_in(labels: Iterable[object]) -> np.ndarray:
    """The number that each label spells, or NaN."""
    return np.array([number_in(str(label)) for label in labels], dtype=float)


def numeric_order(labels: Sequence[object]) -> np.ndarray:
    """The places that put labels in order if they are numbers, as with 5 before 10.

    One label may be a word, such as "clean", and comes first. Numbers that already fall, as
    signal-to-noise ratios may, stay as they are; so do labels that are not numbers.
    """
    numbers = numbers_in(labels)
    is_word = np.isnan(numbers)
    if is_word.sum() > 1 or (np.diff(numbers[~is_word]) < 0).all():
        return np.arange(len(numbers))
    return np.lexsort([numbers, ~is_word])


def report_order(task: object, is_group: bool) -> int:
    """A key that sorts `overall` first, then the other groups, and then the single tasks."""
    return 2 if not is_group else 0 if task == OVERALL else 1


def transitions_of(phases: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """The two phases of each label that a transition can have, since a phase may hold an arrow."""
    return {f"{one}->{other}": (one, other) for one, other in permutations(map(str, phases), 2)}
