"""Many small symmetric matrices at once.

Matrix axes lead and batch axes trail, so each step of a factorisation is one vector operation
along the resamples. A *packed* matrix is its upper triangle, row by row, on the first axis.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

# A matrix is singular above this condition number at a unit diagonal. Its inverse then keeps fewer
# than 6 of double precision's 16 digits.
SINGULAR_CONDITION = 1e10
# A pivot this small beside the sum of squares that it came from is rounding error. It is about 500
# times the precision of a float64, which allows for long sums.
PIVOT_ROUNDING = 1e-13
# A product takes this many units at a time, which bounds its copies, such as the counts as floats.
UNITS_AT_ONCE = 2**10


def packed_size(order: int) -> int:
    return order * (order + 1) // 2


def order_of(packed: np.ndarray) -> int:
    """The order n of a packed matrix, which has n(n + 1)/2 entries."""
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


def varying_rows(terms: np.ndarray) -> slice:
    """The rows of (T, R, U) terms that differ between units.

    Only the first and the last are looked at. That is where terms count a unit's scenes or cells,
    which are alike in all units if nothing is missing.
    """
    first_is_constant, last_is_constant = (
        (row == row[:, :1]).all() for row in (terms[0], terms[-1])
    )
    start = int(first_is_constant)
    return slice(start, max(len(terms) - int(last_is_constant), start))


def weighted_sums(terms: np.ndarray, weights: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """(T, R, B) sums of (T, R, U) terms under (B, U) weights.

    If all weightings have the same total, as resamples do, `rows` may be the `varying_rows`. The
    others are constants times that total, and stay out of the matrix product.
    """
    sums = np.empty((*terms.shape[:2], len(weights)), terms.dtype)
    for constant_row in {0, len(terms) - 1}.difference(range(len(terms))[rows]):
        sums[constant_row] = terms[constant_row, :, :1] * weights[0].sum()

    product = sums[rows].reshape(-1, len(weights))
    flat = terms[rows].reshape(-1, terms.shape[2])
    units = slice(UNITS_AT_ONCE)
    np.matmul(flat[:, units], weights[:, units].astype(terms.dtype).T, out=product)
    for first in range(UNITS_AT_ONCE, flat.shape[1], UNITS_AT_ONCE):
        units = slice(first, first + UNITS_AT_ONCE)
        product += flat[:, units] @ weights[:, units].astype(terms.dtype).T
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


def centre_products(products: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    """Set the upper triangle of `out` to packed `products` less meansᵀ·means."""
    order = means.shape[1]
    for k, entries in packed_rows(order):
        row = np.einsum("j...,ji...->i...", means[:, k], means[:, k:], out=out[k, k:order])
        np.subtract(products[entries], row, out=row)


def factor(matrix: np.ndarray, floor: float | None = None) -> np.ndarray:
    """Cholesky's factorisation: turn [S | B] into [U | U⁻ᵀB] in place, where UᵀU = S.

    Row k becomes (row k − Σ Uⱼₖ·row j)/√pivot, summed over the rows j above it. The matrix is
    (order, order + extra, ...), and only S's upper triangle is read.

    Returns the pivots, which are the squares of U's diagonal. `floor` is a known lower bound on
    them, which rounding may not undercut.

    numpy's `cholesky` and `solve` take one small matrix at a time, and raise if any is singular.
    This is 22 times as fast on 32,500 matrices of order 4 with two more columns (0.9 ms against
    19 ms), which is one tile of the bootstrap sweep.
    """
    order, _, *batch = matrix.shape
    pivots = np.empty((order, *batch), matrix.dtype)
    for k in range(order):
        row = matrix[k, k:]
        if k:
            row -= np.einsum("j...,ji...->i...", matrix[:k, k], matrix[:k, k:])
        pivots[k] = row[0] if floor is None else np.fmax(row[0], floor)
        np.sqrt(pivots[k], out=row[0])
        row[1:] *= 1 / row[0]
    return pivots


def determinant(packed: np.ndarray) -> np.ndarray:
    """The determinant of packed matrices whose eigenvalues are at least 1."""
    order = order_of(packed)
    if order == 1:
        return packed[0]
    if order == 2:
        a, b, c = packed
        value = a * c
        value -= np.square(b)
        # The second pivot is at least 1, whatever rounding makes of the difference.
        return np.fmax(value, a, out=value)
    # The floor would turn a NaN into 1, so the last term brings it back.
    return factor(unpack(packed), floor=1).prod(axis=0) + 0 * packed[0]


def inverse_trace(packed: np.ndarray, floor: float | None = None) -> np.ndarray:
    """tr S⁻¹ of packed positive definite matrices, which is the sum of the squares of U⁻ᵀ."""
    order = order_of(packed)
    matrix = unpack(packed, order)
    inverse_factor = matrix[:, order:]
    inverse_factor[...] = np.eye(order).reshape(order, order, *[1] * (packed.ndim - 1))
    factor(matrix, floor)
    return np.einsum("ij...,ij...->...", inverse_factor, inverse_factor)


def condition_number(packed: np.ndarray) -> np.ndarray:
    """The 2-norm condition number of packed matrices; infinite unless positive definite."""
    finite = np.where(np.isfinite(packed).all(axis=0), packed, 0.0)
    eigenvalues = np.linalg.eigvalsh(np.moveaxis(unpack(finite), (0, 1), (-2, -1)), UPLO="U")
    smallest, largest = eigenvalues[..., 0], eigenvalues[..., -1]
    return np.where(smallest > 0, largest / smallest, np.inf)


def is_ill_conditioned(packed: np.ndarray, limit: float) -> np.ndarray:
    """Whether the `condition_number` is above a limit."""
    # tr S·tr S⁻¹ is an upper bound within order² of it, so few matrices need their eigenvalues.
    # That makes `influence` 2.1 times as fast on 5,000 runs × 100 scenes × 3 phases × 4 metrics
    # (1.2 s against 2.6 s).
    trace = packed[packed_diagonal(order_of(packed))].sum(axis=0)
    ill = ~(trace * inverse_trace(packed) <= limit)
    if ill.any():
        ill[ill] = condition_number(packed[:, ill]) > limit
    return ill


def whiten(matrix: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """U⁻ᵀB from [E | B] as in `factor`, which it overwrites; NaN where E is singular.

    `squares` (order, ...) are the uncentred sums of squares behind E's diagonal, which set the size
    of its rounding error. E is singular if a pivot is lost in that error, or if its condition
    number at a unit diagonal is above SINGULAR_CONDITION.
    """
    order = len(matrix)
    relative_pivots = factor(matrix)
    relative_pivots /= squares
    # At a unit diagonal the eigenvalues sum to the order. So the largest is below that, and all but
    # the least have a product below e: the condition number is below e·order/determinant. Skipping
    # the matrices that this clears makes a percentile sweep 2.3 times as fast: 0.15 s against 0.35
    # s for 10,000 resamples of 65 runs × 100 scenes × 3 phases × 4 metrics.
    doubtful = ~(relative_pivots.prod(axis=0) > math.e * order / SINGULAR_CONDITION)
    whitened = matrix[:, order:]
    if doubtful.any():
        singular = doubtful & ~(relative_pivots.min(axis=0) > PIVOT_ROUNDING)
        doubtful &= ~singular
        if doubtful.any():
            upper = np.where(np.tri(order, dtype=bool).T[..., None], matrix[:, :order, doubtful], 0)
            upper /= np.sqrt(np.square(upper).sum(axis=0))
            singular[doubtful] = is_ill_conditioned(gram(upper, upper), SINGULAR_CONDITION)
        whitened[:, :, singular] = np.nan
    return whitened
