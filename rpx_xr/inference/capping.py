"""Tests in which a larger loss is never weaker evidence.

T = Σd/√Σd² falls towards 1 as one part grows huge, so one diverged scene hides a clear loss. But
lowering the largest parts can only lower their sum, so a loss that still shows is real.
"""

import numpy as np
from scipy import special

from rpx_xr.inference.student import NORMAL, TTest
from rpx_xr.kernels.flips import ROUNDING

# T* is the best of many caps. Twice the normal tail keeps it within 6.8% on symmetric parts with
# tails up to Cauchy's, where Student's tail rejects 22%.
CAPPED_PRICE = 2.0
# What p is multiplied by without the one, two or three largest parts. The first is Bonferroni's for
# a second try, and the rest rise fast enough to add almost nothing to the level.
TRIMMED_PRICES = (2.0, 8.0, 32.0)
# Where the flips judge, a part is trimmed only if it is this many standard deviations above the
# rest, so that ordinary data keep the flips' exact p. Below that, it hardly lowers T.
OUTLYING = 4.0


def best_cap(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For (H, U) sorted parts: the cap c with the largest T, and Σ and √Σ² of min(d_u, c).

    With the k smallest parts summing to A and their squares to Q, T = (A + mc)/√(Q + mc²) for the
    m = U − k capped ones. That is largest at c = Q/A, if that lies between the k-th part and the
    next.
    """
    sums, squares = (np.cumsum(each, axis=-1)[:, :-1] for each in (ordered, ordered**2))
    n_capped = np.arange(ordered.shape[1] - 1, 0, -1)
    caps = np.clip(np.where(sums > 0, squares / sums, np.inf), ordered[:, :-1], ordered[:, 1:])
    totals, norms = sums + n_capped * caps, np.sqrt(squares + n_capped * caps**2)
    best = np.nan_to_num(totals / norms, nan=-np.inf).argmax(axis=-1)[:, None]
    cap, total, norm = (np.take_along_axis(each, best, -1)[:, 0] for each in (caps, totals, norms))
    return cap, total, norm


def capped_test(ordered: np.ndarray) -> TTest:
    """T*, the largest T over all caps. It never falls when a part grows."""
    _, total, norm = best_cap(ordered)
    # No test of signs can be surer than that all m positive parts are so by chance.
    surest = 0.5 ** np.count_nonzero(ordered > 0, axis=-1) / special.ndtr(-total / norm)
    return TTest(total, norm, NORMAL, np.fmax(CAPPED_PRICE, np.nan_to_num(surest, posinf=0.0)))


def trimmed_tests(
    ordered: np.ndarray, n_units: np.ndarray, least_error: np.ndarray, by_t: np.ndarray
) -> list[TTest]:
    """Student's t without the largest parts. T* cannot pass √n, so few units need this.

    A unit without a cell has the part 0, and `n_units` leaves it out.
    """
    tests = []
    for n_trimmed, price in enumerate(TRIMMED_PRICES[: ordered.shape[1] - 2], 1):
        rest, n = ordered[:, :-n_trimmed], n_units - n_trimmed
        total = rest.sum(axis=-1)
        error = np.sqrt(np.maximum(n * np.vecdot(rest, rest) - total**2, 0) / (n - 1))
        # Were the last trimmed part not positive, it might be a unit without a cell.
        applies = (n > 1) & (ordered[:, -n_trimmed] > 0)
        applies &= by_t | (
            ordered[:, -n_trimmed] > total / n * (1 + ROUNDING) + OUTLYING * error / np.sqrt(n)
        )
        tests.append(
            TTest(np.where(applies, total, np.nan), np.fmax(error, least_error), n - 1, price)
        )
    return tests


def robust_test(
    parts: np.ndarray, n_units: np.ndarray, least_error: np.ndarray, by_t: np.ndarray
) -> TTest:
    """The best of those tests, for (H, U) parts whose sums are positive.

    `least_error` is what chance gives coarse scores, and `by_t` marks where t stands in for flips.
    """
    ordered = np.sort(parts, axis=-1)
    # In the units of the ordinary parts, whose squares would vanish beside those of 1e200.
    unit = np.maximum(-ordered[:, 0], np.min(ordered, axis=-1, where=ordered > 0, initial=np.inf))
    ordered /= unit[:, None]
    best = TTest.best(
        [capped_test(ordered), *trimmed_tests(ordered, n_units, least_error / unit, by_t)]
    )
    return best._replace(value=best.value * unit, error=best.error * unit)
