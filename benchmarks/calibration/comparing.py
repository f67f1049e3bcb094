"""Does `compare` keep its level, and do its intervals cover? All data are synthetic."""

import itertools
from functools import partial

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, as_cube, percent, trials
from benchmarks.timing import print_table

PAIRS = ["model", "other"]
ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t5": lambda rng, shape: rng.standard_t(5, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
}
N_BATCHES, TRIALS = 25, 40


def scores(n_models, n_units, errors, design):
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
    if design == "unequal spread":
        values *= np.geomspace(1, 4, n_models)[:, None, None]
    return as_cube(values, unit if design == "unequal clusters" else None)


def compared(make, statistic):
    """Batches of trials. A batch shares its flips, so each has a fresh seed."""
    for _ in range(N_BATCHES):
        yield rx.compare(make(), statistic=statistic, n_resamples=199, rng=next(SEEDS))


def false_differences(make, statistic):
    return percent([(found.p_adjusted <= ALPHA).any(PAIRS) for found in compared(make, statistic)])


def joint_coverage(make, statistic, truth):
    gaps = truth - truth.rename(model="other")
    # Each pair is there in both orders, so the lower limits are all the limits.
    return percent([(found.ci_low <= gaps).all(PAIRS) for found in compared(make, statistic)])


def ladder(n_models, top):
    return xr.DataArray(np.linspace(0, top, n_models), dims="model")


def in_metric_units():
    for name, errors, design, shapes in [
        ("mean[x]", "normal", "complete", [(2, 10), (65, 100)]),
        ("mean[x]", "t5", "ragged", [(8, 100), (65, 10)]),
        ("mean[x]", "normal", "unequal clusters", [(2, 10), (26, 30)]),
        ("mean[x]", "skewed", "unequal spread", [(8, 20), (65, 10)]),
        ("change[x]", "t5", "ragged", [(8, 20)]),
        ("change[x]", "normal", "unpaired", [(8, 20)]),
        ("worst[x]", "t5", "ragged", [(8, 20)]),
        ("win_rate[x]", "t5", "complete", [(26, 30)]),
    ]:
        for shape in shapes:
            equal, gaps = partial(scores, *shape, errors, design), ladder(shape[0], 4)
            apart = partial(shifted, equal, gaps, also_baseline=name != "change[x]")
            coverage = "" if name == "win_rate[x]" else joint_coverage(apart, name, gaps)
            yield name, f"{errors}, {design}", *shape, false_differences(equal, name), coverage


def shifted(make, gaps, also_baseline):
    cube = make()
    return cube + gaps * ((cube.phase != "clean") | also_baseline)


def boards(n_models, n_scenes, errors):
    """Boards of equal models under RPX's protocol. Half of each model's noise is shared."""
    cube = trials(n_scenes, TRIALS * (n_models + 1), phi=0.9, errors=errors).drop_vars("model")
    cube = cube.coarsen(model=n_models + 1).construct(model=("trial", "model"))
    return (cube.isel(model=slice(1, None)) + cube.isel(model=0)) / 2


def rpx_scores():
    for name, errors, *shape in [
        ("j_min", "normal", 8, 20),
        ("phi", "normal", 2, 100),
        ("phi", "t", 26, 30),
        ("phi", "normal", 65, 10),
        ("phi_paired", "t", 8, 20),
        ("phi_rank", "t", 8, 20),
    ]:
        false = false_differences(partial(boards, *shape, errors), name)
        yield name, "t5" if errors == "t" else errors, *shape, false, ""


def equal_minima(n_models, n_phases):
    """Half the models have one worst phase, and the rest tie in all."""
    noise = np.random.default_rng(next(SEEDS)).normal(size=(TRIALS, n_models, 30, n_phases))
    noise[:, : n_models // 2, :, 1:] += 2
    return as_cube(noise)


def minima():
    for n_models, n_phases in [(2, 3), (10, 11), (2, 76)]:
        false = false_differences(partial(equal_minima, n_models, n_phases), "worst[x]")
        yield "worst[x]", f"half the models tie in {n_phases} phases", n_models, 30, false, ""


def answers(accuracy, n_items):
    draws = np.random.default_rng(next(SEEDS)).random((TRIALS, len(accuracy), n_items, 1))
    return as_cube(1.0 * (draws < accuracy.values[:, None, None]))


def right_or_wrong():
    for n_models, n_items, best in [(2, 30, 0.97), (8, 300, 0.6)]:
        equal, apart = (best - ladder(n_models, top) for top in (0, 0.1))
        false = false_differences(partial(answers, equal, n_items), "mean[x]")
        coverage = joint_coverage(partial(answers, apart, n_items), "mean[x]", apart)
        yield "mean[x]", f"0/1, {best:.0%} correct", n_models, n_items, false, coverage


def main():
    print(f"{N_BATCHES * TRIALS:,} trials each: any false difference among equal models, and all")
    print("intervals holding when they differ (%).\n")
    rows = itertools.chain(in_metric_units(), rpx_scores(), minima(), right_or_wrong())
    print_table(
        ["statistic", "errors and cells", "models", "units", "false differences", "joint coverage"],
        ((f"`{name}`", *rest) for name, *rest in rows),
    )


if __name__ == "__main__":
    main()
