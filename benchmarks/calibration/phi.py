"""How often `bootstrap`'s intervals cover the truth, on synthetic data."""

import itertools

import xarray as xr

import rpx_xr as rx
from benchmarks.calibration import TRIALS, in_batches, percent, trials
from benchmarks.peers import calculator, runs_of
from benchmarks.timing import print_table
from rpx_xr.synthetic import SCENE_SHARE

CALCULATOR_TRIALS = 100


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
            yield n, errors, phi, *covered(trials(n, phi=phi, errors=errors), true_phis(phi))

    print_table(["scenes", "errors", "true Φ", "`phi`", "`phi_paired`"], rows())


def calculators():
    """The calculator's percentile interval, with 100 scenes."""

    def rows():
        for phi in (0.999, 0.99, 0.95):
            theirs = [
                calculator.bootstrap_phi_oneway(calculator.standardise(run), seed=seed).phi_wilks_ci
                for seed, run in enumerate(runs_of(trials(100, CALCULATOR_TRIALS, phi=phi)))
            ]
            yield phi, percent([low <= phi <= high for low, high in theirs])

    print_table(["true Φ", "calculator"], rows())


def designs():
    settings = {
        "skewed errors": {"errors": "skewed"},
        "33 scenes, skewed errors": {"n_scenes": 33, "errors": "skewed"},
        "33 scenes, 6 metrics": {"n_scenes": 33, "n_metrics": 6},
        "2 phases, 1 metric": {"n_phases": 2, "n_metrics": 1},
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


def main():
    coverage()
    calculators()
    designs()


if __name__ == "__main__":
    main()
