"""Student's t: every limit of a mean or of a difference is made here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

# With so many degrees of freedom, t is the normal distribution to eight digits.
NORMAL = 1e9


def t_quantile(freedom: ArrayLike, share: ArrayLike) -> np.ndarray:
    """The t below which this share of the distribution lies; NaN without degrees of freedom."""
    # scipy searches for each quantile, and most are the same few. Asking for each once makes
    # `means` 1.6 times as fast on 57 tasks of 100 models.
    pairs = np.asarray(freedom + 1j * np.asarray(share))
    quantiles, has_freedom = np.full(pairs.shape, np.nan), pairs.real > 0
    distinct, places = np.unique(pairs[has_freedom], return_inverse=True)
    quantiles[has_freedom] = special.stdtrit(distinct.real, distinct.imag)[places]
    return quantiles


def limit(value: np.ndarray, error: np.ndarray, quantile: np.ndarray) -> np.ndarray:
    """value + quantile × standard error. A lower limit has a negative quantile."""
    return value + quantile * error


def norm(values: np.ndarray) -> np.ndarray:
    """√(Σ x²) along the last axis, also for values such as 1e200 whose squares are no floats."""
    found = np.sqrt(np.vecdot(values, values))
    if (extreme := ~((found > 1e-100) & (found < 1e100))).any():
        largest = np.abs(values[extreme]).max(axis=-1, keepdims=True, initial=1e-300)
        found[extreme] = np.linalg.norm(values[extreme] / largest, axis=-1) * largest[:, 0]
    return found


def satterthwaite(errors: np.ndarray, freedoms: np.ndarray) -> np.ndarray:
    """(Σ s²)² / Σ (s⁴/ν) over axis 0: the degrees of freedom of a sum of independent estimates.

    It is from Satterthwaite (1946), Biometrics Bulletin 2, and NaN where every error is 0.
    """
    squares = np.square(errors / np.abs(errors).max(axis=0))
    return squares.sum(axis=0) ** 2 / np.sum(squares**2 / freedoms, axis=0, where=squares > 0)


class TTest(NamedTuple):
    """A one-sided test that a value is above 0. The arrays broadcast together."""

    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray | float
    price: np.ndarray | float = 1.0  # multiplies p, where this is one of several tries

    @property
    def p(self) -> np.ndarray:
        """A value that is not above 0 shows nothing, and gets 1."""
        t, freedom = np.broadcast_arrays(self.value / self.error, self.freedom)
        p, is_above = np.ones(t.shape), (t > 0) & (freedom > 0)
        p[is_above] = special.stdtr(freedom[is_above], -t[is_above])
        return p * self.price

    def low(self, level: ArrayLike) -> np.ndarray:
        """The lower limit, which is above 0 exactly where p is below the level."""
        quantile = t_quantile(self.freedom, np.divide(level, self.price))
        return np.where(np.isnan(quantile), -np.inf, limit(self.value, self.error, quantile))

    @staticmethod
    def scattered(fields: np.ndarray, chosen: np.ndarray) -> "TTest":
        """From the (4, H) fields of the tests at the places in a mask. Elsewhere p is 1."""
        every = np.full((len(fields), *chosen.shape), np.nan)
        every[-1] = 1
        every[:, chosen] = fields
        return TTest(*every)

    @staticmethod
    def best(tests: "Sequence[TTest]") -> "TTest":
        """Place by place, the test with the smallest p. One whose value is NaN was not made."""
        choice = np.argmin([np.where(np.isnan(at.value), np.inf, at.p) for at in tests], axis=0)
        return TTest(*(np.choose(choice, field) for field in zip(*tests, strict=True)))
