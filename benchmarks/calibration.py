"""Do the intervals cover, and do the tests keep their level? All data are synthetic.

Name the studies to run, or none for all: `python -m benchmarks.calibration coverage size`.
"""

import itertools
import sys

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.peers import calculator, runs_of, synthetic_cube
from benchmarks.timing import print_table
from rpx_xr.synthetic import SCENE_SHARE

TRIALS = 2000
CALCULATOR_TRIALS = 200
ALPHA = 0.05
SEEDS = itertools.count()


def percent(hits):
    return f"{100 * float(np.mean(hits)):.1f}"


def trials(n_scenes, n_trials=TRIALS, **options):
    """A cube in which each model is an independent trial."""
    return synthetic_cube(n_trials, n_scenes, quality_spread=0, rng=next(SEEDS), **options)


def boards(n_scenes, n_models=8, gaps=0.0, phi=0.9, n_trials=TRIALS, **options):
    """Trials of a leaderboard. Half of each model's noise is shared, as real models' is.

    `gaps` are added to every model's error metrics, in their standard deviations.
    """
    cube = trials(n_scenes, n_trials * (n_models + 1), phi=phi, **options).drop_vars("model")
    cube = cube.coarsen(model=n_models + 1).construct(model=("trial", "model"))
    cube = (cube.isel(model=slice(1, None)) + cube.isel(model=0)) / 2
    step = cube.std("scene").mean(["trial", "model", "phase"]) * np.sign(cube.worst - cube.best)
    return cube + step * xr.DataArray(np.broadcast_to(gaps, n_models), dims="model")


def in_batches(analysis, cube, dim, **options):
    """Runs share their draws, so a fresh seed for each batch keeps the trials independent."""
    batches = np.array_split(np.arange(cube.sizes[dim]), 20)
    found = [analysis(cube.isel({dim: at}), rng=next(SEEDS), **options) for at in batches]
    return xr.concat(found, dim, data_vars="all", coords="minimal", compat="override")


def covered(cube, truths, **options):
    found = in_batches(rx.bootstrap, cube, "model", statistics=list(truths), **options)
    truth = xr.DataArray(list(truths.values()), dims="statistic")
    hits = (found.ci_low <= truth) & (truth <= found.ci_high)
    return [percent(hits.sel(statistic=name)) for name in truths]


def true_phis(phi, rank=2):
    """The scene's own share of the variance is not in the paired error."""
    n_phases = rank + 1
    theta = (phi**-rank - 1) * n_phases / (n_phases - 1) / (1 - SCENE_SHARE)
    return {"phi": phi, "phi_paired": (1 + theta) ** (-1 / rank)}


def coverage():
    def rows():
        phis = (0.999, 0.99, 0.95, 0.86, 0.6)
        for n, errors, phi in itertools.product((33, 100), ("normal", "t"), phis):
            cube = trials(n, phi=phi, errors=errors)
            theirs = [
                calculator.bootstrap_phi_oneway(calculator.standardise(run), seed=seed)
                for seed, run in enumerate(runs_of(cube)[:CALCULATOR_TRIALS])
            ]
            hits = [low <= phi <= high for low, high in (each.phi_wilks_ci for each in theirs)]
            yield n, errors, phi, *covered(cube, true_phis(phi)), percent(hits)

    print_table(["scenes", "errors", "true Φ", "`phi`", "`phi_paired`", "calculator"], rows())


def designs():
    settings = {
        "skewed errors": {"errors": "skewed"},
        "33 scenes, skewed errors": {"n_scenes": 33, "errors": "skewed"},
        "33 scenes, 6 metrics": {"n_scenes": 33, "n_metrics": 6},
        "2 phases, 3 metrics": {"n_phases": 2, "n_metrics": 3},
        "by tier": {"tiers": True},
        "20 clusters": {"n_clusters": 20},
        "10 clusters": {"n_clusters": 10},
        "5 clusters": {"n_clusters": 5},
    }

    def rows():
        for (name, setting), phi in itertools.product(settings.items(), (0.999, 0.9)):
            options = {"n_scenes": 100, "phi": phi} | setting
            population = rx.jedi(trials(**options | {"n_trials": 10 * TRIALS})).jedi_phase
            quality = population.mean("model")
            truths = true_phis(phi, options.get("n_phases", 3) - 1)
            truths |= {"jedi": float(quality.mean()), "j_min": float(quality.min())}
            by = "tier" if "tiers" in setting else None
            yield name, phi, *covered(trials(**options), truths, by=by)

    print_table(["design", "true Φ", "`phi`", "`phi_paired`", "`jedi`", "`j_min`"], rows())


def size():
    def rows():
        settings = [
            *itertools.product((33, 100), ("normal", "t"), [None], [1.0]),
            (100, "normal", 20, 1.0),
            (100, "normal", 10, 1.0),
            (100, "normal", None, 0.99),
        ]
        for n, errors, n_clusters, phi in settings:
            cube = trials(n, 5 * TRIALS, phi=phi, errors=errors, n_clusters=n_clusters)
            ours = rx.summarize(cube)
            shuffled = in_batches(rx.permutation_test, cube, "model", n_resamples=999)
            theirs = [
                calculator.compute_phi_oneway(calculator.standardise(run)).p_value
                for run in runs_of(cube)
            ]
            p_values = ours.p_value, ours.p_blocked, shuffled.p_value, np.array(theirs)
            yield n, errors, n_clusters or "", phi, *(percent(p <= ALPHA) for p in p_values)

    tests = ["`p_value`", "`p_blocked`", "`permutation_test`", "calculator"]
    print_table(["scenes", "errors", "clusters", "true Φ", *tests], rows())


def spread():
    """No phase differs in its mean, but one is five times as noisy."""

    def rows():
        for n in (8, 21, 100):
            cube = trials(n, phi=1.0)
            centre = cube.mean(["model", "scene", "phase"])
            cube = centre + (cube - centre) * xr.DataArray([1, 1, 5], dims="phase")
            ours = rx.summarize(cube)
            shuffled = in_batches(rx.permutation_test, cube, "model", n_resamples=999)
            p_values = ours.p_value, ours.p_blocked, shuffled.p_value
            yield n, *("n/a" if p.isnull().all() else percent(p <= ALPHA) for p in p_values)

    print_table(["scenes", "`p_value`", "`p_blocked`", "`permutation_test`"], rows())


def false_difference(cube, **options):
    found = in_batches(rx.compare, cube, "trial", **options)
    return percent((found.p_adjusted <= ALPHA).any(["model", "other"]))


def comparisons():
    statistics = ("j_min", "jedi", "phi", "phi_paired")

    def rows():
        settings = [(33, None), (100, None), (100, 20), (100, 10)]
        for (n, n_clusters), errors in itertools.product(settings, ("normal", "t")):
            options = {"n_clusters": n_clusters, "errors": errors}
            equal = boards(n, **options)
            found = in_batches(rx.compare, boards(n, gaps=np.arange(8) / 50, **options), "trial")
            rank = xr.DataArray(1 + np.arange(8), dims="model")
            missed = ((rank < found.rank_low) | (rank > found.rank_high)).any("model")
            false = [false_difference(equal, statistic=name) for name in statistics]
            false.append(false_difference(equal, reference=0))
            yield n, n_clusters or "", errors, *false, percent(missed)

    columns = [*(f"`{name}`" for name in statistics), "`j_min`, reference", "a rank missed"]
    print_table(["scenes", "clusters", "errors", *columns], rows())


def crowds():
    """Many models on few units, where the resampled maximum alone is too low."""

    def rows():
        for n_models, n_clusters in ((8, 3), (8, 5), (26, 10), (26, 20), (65, 20), (65, None)):
            cube = boards(100, n_models, n_trials=TRIALS // 2, n_clusters=n_clusters)
            yield n_models, n_clusters or "", false_difference(cube)

    print_table(["models", "clusters", "`j_min`"], rows())


def power():
    sizes = (20, 40, 80, 160, 320)

    def found_by_each(n_scenes, n_models):
        cube = boards(n_scenes, n_models, gaps=0.3 * (np.arange(n_models) > 0))
        paired = in_batches(rx.compare, cube, "trial").ci_low.sel(other=1).isel(model=0) > 0
        apart = in_batches(rx.bootstrap, cube.isel(model=[0, 1]), "trial", statistics="j_min")
        return paired.mean(), (apart.ci_low.isel(model=0) > apart.ci_high.isel(model=1)).mean()

    def rows():
        for n_models in (2, 8):
            shares = np.array([found_by_each(n, n_models) for n in sizes])
            for name, curve in zip(("`compare`", "no overlap"), shares.T, strict=True):
                needed = np.exp(np.interp(0.8, curve, np.log(sizes), np.nan, np.nan))
                yield n_models, name, *map(percent, curve), f"{needed:.0f}"

    print_table(["models", "rule", *(f"{n} scenes" for n in sizes), "scenes for 80%"], rows())


def planning():
    def rows():
        for phi, target in itertools.product((0.99, 0.96), (0.8, 0.9)):
            cells = [phi, percent(target)]
            for pilot in (trials(20_000, 1, phi=phi), trials(100, phi=phi)):
                needed = rx.scenes_needed(pilot, power=target).n_needed.values
                n = int(np.median(needed))
                cells += [n, percent(rx.summarize(trials(n, phi=phi)).p_value <= ALPHA)]
            yield cells

    pilots = ["N from a pilot of 20,000", "power", "median N from pilots of 100", "power"]
    print_table(["true Φ", "power asked", *pilots], rows())


STUDIES = {
    each.__name__: each
    for each in (coverage, designs, size, comparisons, power, planning, crowds, spread)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        SEEDS = itertools.count(10_000 * list(STUDIES).index(name))
        print(f"## {name}\n")
        STUDIES[name]()
