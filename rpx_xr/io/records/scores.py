"""A column of scores as numbers, and the state of each value."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rpx_xr.protocol import Protocol
from rpx_xr.protocol.labels import number_in

# The states that have a number: written as one, given by `values`, true or false, right or wrong.
NUMBER, DEFINED, TRUTH, VERDICT = range(4)
# The others: empty or NaN; infinite or in `na`; other text; two columns that differ; no column.
EMPTY, FAILED, NO_NUMBER, CLASH, ABSENT = range(4, 9)

EMPTY_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"]
_WORDS = (
    dict.fromkeys(EMPTY_WORDS, (np.nan, EMPTY))
    | dict.fromkeys(["true", "yes"], (1, TRUTH))
    | dict.fromkeys(["false", "no"], (0, TRUTH))
    | dict.fromkeys(["pass", "passed", "correct"], (1, VERDICT))
    | dict.fromkeys(["fail", "failed", "incorrect"], (0, VERDICT))
)
# A list of one value, as JSON or Python writes it.
_LIST_OF_ONE = r"""^\[\s*["']?([^\[\]"',]*)["']?\s*\]$"""

Scores = tuple[np.ndarray, np.ndarray]  # values, which are NaN without a number, and states


def read_scores(column: pl.Series, protocol: Protocol, has_decimal_commas: bool) -> Scores:
    def parsed(texts: pl.Series) -> pl.Series:
        if has_decimal_commas and texts.dtype == pl.String:
            # Swapped, a point no longer parses: here it would separate thousands.
            texts = texts.str.replace_many([",", "."], [".", ","])
        return texts.cast(pl.Float64, strict=False)

    numbers, words = parsed(column), None
    if numbers.null_count() > column.null_count():
        words = stripped_words(column)
        numbers = parsed(words.str.replace_all("−", "-", literal=True))
    values = numbers.to_numpy()
    states = np.zeros(len(values), np.uint8)
    if np.isfinite(values).all() and not (protocol.na or protocol.values):
        return values, states

    written, values = values, values.copy()
    states[np.isnan(values)], states[np.isinf(values)] = EMPTY, FAILED
    meanings = {word.lower(): (number, DEFINED) for word, number in protocol.values.items()}
    meanings |= {mark.lower(): (np.nan, FAILED) for mark in protocol.na if mark}
    for word, (number, state) in meanings.items():
        if number_in(word) is not None:
            # In single precision, 0.1 is another number.
            mark = np.float32(word) if column.dtype == pl.Float32 else float(word)
            values[written == mark], states[written == mark] = number, state
    if words is not None:
        is_word = np.isnan(written)
        folded = words.filter(is_word).str.to_lowercase().fill_null("")
        table = _WORDS | meanings
        known = np.array([*table.values(), (np.nan, NO_NUMBER)])
        found = folded.replace_strict(list(table), range(len(table)), default=len(table))
        values[is_word], states[is_word] = known[found.to_numpy()].T
    values[states >= EMPTY] = np.nan
    return values, states


def stripped_words(texts: pl.Series) -> pl.Series:
    """Without outer spaces, and without the brackets of a list of one value."""
    return texts.str.strip_chars().str.replace(_LIST_OF_ONE, "$1").str.strip_chars()


def first_filled(columns: Sequence[Scores], must_agree: bool) -> Scores:
    """Each row's first value that is not empty, from the several columns of one metric."""
    values, states = columns[0]
    for later_values, later_states in columns[1:]:
        differ = (states < EMPTY) & (later_states < EMPTY) & (values != later_values)
        values = np.where(states == EMPTY, later_values, values)
        states = np.where(states == EMPTY, later_states, states)
        states[differ & must_agree] = CLASH
    return values, states


def is_fraction(values: np.ndarray) -> np.ndarray:
    """Whether each is a number other than 0 and 1."""
    return (values != 0) & (values != 1) & ~np.isnan(values)


def is_negative_whole(values: np.ndarray) -> np.ndarray:
    """Such as -1 or -999, with which programs mark a failure."""
    return (values < 0) & (values == np.floor(values))
