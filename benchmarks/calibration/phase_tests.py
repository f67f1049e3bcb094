"""How often do the tests of the phase effect reject where no phase differs in its mean?

Synthetic scenes have an effect of their own and correlated metrics. Under unequal spread, one phase
is five times as noisy as the others.
"""

import itertools

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, TRIALS, in_batches, percent
from benchmarks.timing import print_table

ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t5": lambda rng, shape: rng.standard_t(5, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "0/1": lambda rng, shape: rng.binomial(1, 0.7, shape) - 0.7,
}
TESTS = ("`p_blocked`", "`permutation_test`", "`p_value`")
MOST_VALUES = 16_000_000


def null_cube(n_scenes, n_phases, n_metrics, errors, spread):
    """A cube in which each model is an independent trial."""
    rng = np.random.default_rng(next(SEEDS))
    n_trials = min(5 * TRIALS, MOST_VALUES // (n_scenes * n_phases * n_metrics))
    values = ERRORS[errors](rng, (n_trials, n_scenes, n_phases, n_metrics))
    values[:, :, -1] *= spread
    values += rng.normal(size=(n_trials, n_scenes, 1, n_metrics))
    values += values.mean(axis=-1, keepdims=True)
    dims = ("model", "scene", "phase", "metric")
    return xr.DataArray(values, dict(zip(dims, map(range, values.shape), strict=True)), dims)


def rejections(cube):
    found = rx.phi(cube)
    counted = in_batches(rx.permutation_test, cube, "model", n_resamples=199)
    for p in (found["p_blocked"], counted["p_value"], found["p_value"]):
        available = p.values[p.notnull().values]
        yield percent(available <= ALPHA) if len(available) else "n/a"


def row(*design):
    spreads = [1] if design[-1] == "0/1" else [1, 5]  # the mean of 0/1 scores sets their spread
    found = [rejections(null_cube(*design, spread)) for spread in spreads]
    return *design, *map(" / ".join, zip(*found, strict=True))


def main():
    designs = [
        *(
            (n, p, k, "normal")
            for n in (8, 12, 21, 100)
            for p, k in ((2, 1), (3, 4), (11, 2), (76, 1))
        ),
        *itertools.product((21, 100), [3], [2], ("t5", "0/1", "skewed")),
    ]
    print(f"Percent rejected at {ALPHA} in {TRIALS:,} trials or more: equal / unequal spread.\n")
    print_table(["scenes", "phases", "metrics", "errors", *TESTS], itertools.starmap(row, designs))


if __name__ == "__main__":
    main()
