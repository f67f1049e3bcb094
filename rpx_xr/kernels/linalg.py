"""Many small symmetric matrices at once.

Matrix axes lead and batch axes trail, so each step of a factorisation is one vector operation
along the resamples. A *packed* matrix is its upper triangle, row by row, on the first axis.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

SINGULAR_CONDITION = 1e10
# A pivot this small beside the sum of squares that it came from is rounding error.
ROUNDING = 1e-13
# Weights become floats for this many units at a time, which keeps them in the CPU's cache.
UNITS = 2**10


def packed_size(order: int) -> int:
    return order * (order + 1) // 2


def order_of(packed: np.ndarray) -> int:
    return math.isqrt(2 * len(packed))


def packed_rows(order: int) -> Iterator[tuple[int, slice]]:
    """Each row's index, and where its entries from the diagonal on lie in a packed matrix."""
    start = 0
    for row in range(order):
        yield row, slice(start, start + order - row)
        start += order - row


@functools.cache
def packed_diagonal(order: int) -> list[int]:
    return [entries.start for _, entries in packed_rows(order)]


@functools.cache
def packed_places(order: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each entry of a packed matrix."""
    rows, columns = np.triu_indices(order)
    return rows, columns


def unpack(packed: np.ndarray, extra: int = 0) -> np.ndarray:
    """(order, order + extra, ...) with the upper triangle set and the rest undefined."""
    order = order_of(packed)
    matrix = np.empty((order, order + extra, *packed.shape[1:]))
    for row, entries in packed_rows(order):
        matrix[row, row:order] = packed[entries]
    return matrix


def varying(terms: np.ndarray) -> slice:
    """Of (T, R, U) terms, all but a first or last that each run's units have alike."""
    first, last = ((each == each[:, :1]).all() for each in (terms[0], terms[-1]))
    return slice(int(first), max(len(terms) - int(last), int(first)))


def weighted_sums(terms: np.ndarray, weights: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """(T, R, B) sums of (T, R, U) terms under (B, U) weights.

    If all weightings have the same total, only the `varying` rows need the matrix product.
    """
    sums = np.empty((*terms.shape[:2], len(weights)), terms.dtype)
    for end in {0, len(terms) - 1}.difference(range(len(terms))[rows]):
        sums[end] = terms[end, :, :1] * weights[0].sum()
    product = sums[rows].reshape(-1, len(weights))
    flat = terms[rows].reshape(-1, terms.shape[2])
    np.matmul(flat[:, :UNITS], weights[:, :UNITS].astype(terms.dtype).T, out=product)
    for first in range(UNITS, flat.shape[1], UNITS):
        some = slice(first, first + UNITS)
        product += flat[:, some] @ weights[:, some].astype(terms.dtype).T
    return sums


def gram(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The packed upper triangle of leftᵀ·right, for two (rows, order, ...) matrices."""
    order = left.shape[1]
    if out is None:
        out = np.empty((packed_size(order), *left.shape[2:]), left.dtype)
    for row, entries in packed_rows(order):
        np.einsum("k...,ki...->i...", left[:, row], right[:, row:], out=out[entries])
    return out


def add_identity(packed: np.ndarray) -> np.ndarray:
    """Add the identity in place."""
    for entry in packed_diagonal(order_of(packed)):
        packed[entry] += 1
    return packed


def centre(products: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    """Set the upper triangle of `out` to packed `products` less meansᵀ·means."""
    order = means.shape[1]
    for k, entries in packed_rows(order):
        row = np.einsum("j...,ji...->i...", means[:, k], means[:, k:], out=out[k, k:order])
        np.subtract(products[entries], row, out=row)


def factor(matrix: np.ndarray, floor: float | None = None, triangular: int = 0) -> np.ndarray:
    """Turn [S | B], (order, order + extra, ...), into [U | U⁻ᵀB] in place, where UᵀU = S.

    Only S's upper triangle is read. Returns the pivots, the squares of U's diagonal. `floor` is a
    known lower bound on them, which rounding may not undercut. B's last `triangular` columns are
    zero but for a lower triangle at their foot.
    """
    order, width, *batch = matrix.shape
    pivots = np.empty((order, *batch), matrix.dtype)
    for k in range(order):
        columns = slice(k, width - min(triangular, order - 1 - k))
        row = matrix[k, columns]
        if k:
            row -= np.einsum("j...,ji...->i...", matrix[:k, k], matrix[:k, columns])
        pivots[k] = row[0] if floor is None else np.fmax(row[0], floor)
        np.sqrt(pivots[k], out=row[0])
        row[1:] *= 1 / row[0]
    return pivots


def determinant(packed: np.ndarray) -> np.ndarray:
    """The determinant of packed matrices whose eigenvalues are at least 1."""
    if len(packed) == 1:
        return packed[0]
    if len(packed) == 3:
        value = packed[0] * packed[2]
        value -= np.square(packed[1])
        return np.fmax(value, packed[0], out=value)
    return factor(unpack(packed), floor=1).prod(axis=0) + 0 * packed[0]  # keeps NaN as NaN


def inverse_trace(packed: np.ndarray, floor: float | None = None) -> np.ndarray:
    """The trace of the inverse of packed positive definite matrices."""
    order = order_of(packed)
    matrix = unpack(packed, order)
    inverse_factor = matrix[:, order:]
    inverse_factor[...] = np.eye(order).reshape(order, order, *[1] * (packed.ndim - 1))
    factor(matrix, floor, triangular=order)
    return np.einsum("ij...,ij...->...", inverse_factor, inverse_factor)


def condition_number(packed: np.ndarray) -> np.ndarray:
    """The 2-norm condition number of packed matrices; infinite unless positive definite."""
    finite = np.where(np.isfinite(packed).all(axis=0), packed, 0.0)
    eigenvalues = np.linalg.eigvalsh(np.moveaxis(unpack(finite), (0, 1), (-2, -1)), UPLO="U")
    smallest, largest = eigenvalues[..., 0], eigenvalues[..., -1]
    return np.where(smallest > 0, largest / smallest, np.inf)


def is_ill_conditioned(packed: np.ndarray, limit: float) -> np.ndarray:
    """Whether the `condition_number` is above a limit."""
    # This bound is within order² of the truth, so few matrices need their eigenvalues.
    trace = packed[packed_diagonal(order_of(packed))].sum(axis=0)
    ill = ~(trace * inverse_trace(packed) <= limit)
    if ill.any():
        ill[ill] = condition_number(packed[:, ill]) > limit
    return ill


def whiten(matrix: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """U⁻ᵀB from [E | B] as in `factor`, which it overwrites; NaN where E is singular.

    Singular is a condition number above 1e10 at a unit diagonal. `squares` (order, ...) are the
    uncentred sums of squares behind E's diagonal, which set the size of its rounding error.
    """
    order = len(matrix)
    shares = factor(matrix)
    shares /= squares
    # At a unit diagonal the condition number is below e·order / determinant, which clears most.
    doubtful = ~(shares.prod(axis=0) > math.e * order / SINGULAR_CONDITION)
    whitened = matrix[:, order:]
    if doubtful.any():
        singular = doubtful & ~(shares.min(axis=0) > ROUNDING)
        doubtful &= ~singular
        if doubtful.any():
            upper = np.where(np.tri(order, dtype=bool).T[..., None], matrix[:, :order, doubtful], 0)
            upper /= np.sqrt(np.square(upper).sum(axis=0))
            singular[doubtful] = is_ill_conditioned(gram(upper, upper), SINGULAR_CONDITION)
        whitened[:, :, singular] = np.nan
    return whitened
