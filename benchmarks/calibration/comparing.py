"""Does `compare` keep its level, and do its intervals cover? All data are synthetic."""

import itertools
from functools import partial

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, percent, trials
from benchmarks.timing import print_table

PAIRS = ["model", "other"]
ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t5": lambda rng, shape: rng.standard_t(5, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
}
SHAPES = [(2, 10), (2, 100), (8, 20), (26, 30), (65, 10), (65, 100)]
N_BATCHES, TRIALS = 8, 100


def as_cube(values, clusters=None):
    """From (trials, models, scenes, phases) scores of one metric `x`, where higher is better."""
    coords = {"metric": ["x"], "direction": ("metric", [1.0])}
    coords["phase"] = ["clean", *(f"p{number}" for number in range(1, values.shape[-1]))]
    if clusters is not None:
        coords["scene_cluster"] = ("scene", clusters.astype(str))
    return xr.DataArray(values[..., None], coords, ("trial", "model", "scene", "phase", "metric"))


def scores(n_models, n_units, errors="normal", design="complete"):
    """Boards of equal models in three phases, with as much variation shared as their own."""
    rng = np.random.default_rng(next(SEEDS))
    sizes = np.ceil(2 * rng.lognormal(size=n_units)) if design == "unequal clusters" else 1
    unit = np.repeat(np.arange(n_units), np.asarray(sizes, int))
    shape = (TRIALS, n_models, len(unit), 3)
    values = ERRORS[errors](rng, shape) + ERRORS[errors](rng, (*shape[:2], n_units, 1))[:, :, unit]
    values += 1.4 * rng.normal(size=(TRIALS, 1, *shape[2:]))
    scene = np.arange(len(unit))
    if design == "ragged":
        values[:, :, scene % 5 > 1, 2] = values[:, :, scene % 5 > 2, 1] = np.nan
    if design == "unpaired":
        values[:, :, scene % 2 == 0, 1:] = values[:, :, scene % 2 == 1, 0] = np.nan
    if errors == "skewed":
        values *= np.geomspace(1, 4, n_models)[:, None, None]
    return as_cube(values, unit if design == "unequal clusters" else None)


def compared(make, statistic):
    """Batches of trials. A batch shares its flips, so each has a fresh seed."""
    for _ in range(N_BATCHES):
        yield rx.compare(make(), statistic=statistic, n_resamples=399, rng=next(SEEDS))


def false_differences(make, statistic):
    return percent([(found.p_adjusted <= ALPHA).any(PAIRS) for found in compared(make, statistic)])


def joint_coverage(make, statistic, truth):
    gaps = truth - truth.rename(model="other")
    # Each pair is there in both orders, so the lower limits are all the limits.
    return percent([(found.ci_low <= gaps).all(PAIRS) for found in compared(make, statistic)])


def ladder(n_models, top):
    return xr.DataArray(np.linspace(0, top, n_models), dims="model")


def in_metric_units():
    settings = [
        ("mean[x]", "normal", "complete"),
        ("mean[x]", "t5", "ragged"),
        ("mean[x]", "normal", "unequal clusters"),
        ("change[x]", "t5", "ragged"),
        ("change[x]", "normal", "unpaired"),
        ("worst[x]", "t5", "ragged"),
        ("win_rate[x]", "t5", "complete"),
        ("mean[x]", "skewed", "complete"),
    ]

    def both(name, errors, design, shape):
        equal, gaps = partial(scores, *shape, errors, design), ladder(shape[0], 4)
        if name == "win_rate[x]":
            return false_differences(equal, name)

        def apart():
            cube = equal()
            return cube + gaps * ((cube.phase != "clean") | (name != "change[x]"))

        return f"{false_differences(equal, name)} / {joint_coverage(apart, name, gaps)}"

    print("False differences among equal models / joint coverage when they differ (%).\n")
    print_table(
        ["statistic", "errors", "cells", *(f"{m} models, {n} units" for m, n in SHAPES)],
        ((f"`{each[0]}`", *each[1:], *(both(*each, at) for at in SHAPES)) for each in settings),
    )


def boards(n_models, n_scenes, errors):
    """Boards of equal models under RPX's protocol. Half of each model's noise is shared."""
    cube = trials(n_scenes, TRIALS * (n_models + 1), phi=0.9, errors=errors).drop_vars("model")
    cube = cube.coarsen(model=n_models + 1).construct(model=("trial", "model"))
    return (cube.isel(model=slice(1, None)) + cube.isel(model=0)) / 2


def rpx_scores():
    names = ("j_min", "phi", "phi_paired", "phi_rank")

    def rows():
        for shape, errors in zip(SHAPES, itertools.cycle(("normal", "t"))):
            make = partial(boards, *shape, errors)
            yield *shape, errors, *(false_differences(make, name) for name in names)

    print("False differences among equal models (%).\n")
    print_table(["models", "scenes", "errors", *(f"`{name}`" for name in names)], rows())


def equal_minima(n_models, n_phases, alike):
    """Half the models have one worst phase. The rest tie in all, or have another worst one."""
    rng, phase = np.random.default_rng(next(SEEDS)), np.arange(n_phases)
    noise = rng.normal(size=(TRIALS, n_models, 30, n_phases))
    first = np.arange(n_models)[:, None, None] < n_models // 2
    if not alike:
        return as_cube(noise + 2 * (first & (phase > 0)))
    own = noise + np.where(first, phase > 0, phase < n_phases - 1)
    return as_cube(own / 5 + rng.normal(size=(TRIALS, 1, 30, n_phases)))


def minima():
    def rows():
        for shape in itertools.product((2, 10), (3, 11, 76)):
            makers = (partial(equal_minima, *shape, alike) for alike in (False, True))
            yield *shape, *(false_differences(make, "worst[x]") for make in makers)

    print("False differences between equal minima, on 30 scenes (%).\n")
    print_table(["models", "phases", "half tie in all", "alike, but for the worst phase"], rows())


def answers(accuracy, n_items):
    draws = np.random.default_rng(next(SEEDS)).random((TRIALS, len(accuracy), n_items, 1))
    return as_cube(1.0 * (draws < accuracy.values[:, None, None]))


def right_or_wrong():
    def rows():
        for (n_models, n), best in itertools.product([(2, 30), (8, 30), (8, 300)], (0.6, 0.97)):
            equal, apart = (best - ladder(n_models, top) for top in (0, 0.1))
            false = false_differences(partial(answers, equal, n), "mean[x]")
            coverage = joint_coverage(partial(answers, apart, n), "mean[x]", apart)
            yield n_models, n, best, false, coverage

    print("Scores of 0 or 1 (%).\n")
    print_table(["models", "items", "accuracy", "false differences", "joint coverage"], rows())


def main():
    for study in (in_metric_units, rpx_scores, minima, right_or_wrong):
        study()


if __name__ == "__main__":
    main()
