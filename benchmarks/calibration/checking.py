"""How often does `check` fail an unchanged model, pass a worse one, or find a loss?

All data are synthetic.
"""

import itertools

import numpy as np
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, percent
from benchmarks.timing import print_table

TRIALS = 1000
DIMS = ("task", "scene", "phase", "metric")


def check(new, old, clusters=None, **options):
    """From scores along DIMS, where higher is better."""
    n_tasks, _, n_phases, n_metrics = new.shape
    coords = {
        "task": [f"t{number}" for number in range(n_tasks)],
        "phase": [f"p{number}" for number in range(n_phases)],
        "metric": [f"m{number}" for number in range(n_metrics)],
        "direction": ("metric", np.ones(n_metrics)),
    }
    if clusters is not None:
        coords["scene_cluster"] = ("scene", clusters.astype(str))
    cubes = (xr.DataArray(values, coords, DIMS) for values in (new, old))
    return rx.check(*cubes, rng=next(SEEDS), **options)["overall"].item()


def unchanged(rng, shape, design):
    """Two runs of one model, and their clusters."""
    n_tasks, n_units, n_phases, n_metrics = shape
    sizes = np.ceil(2 * rng.lognormal(size=n_units)) if design == "unequal clusters" else 1
    unit = np.repeat(np.arange(n_units), np.asarray(sizes, int))
    runs = rng.normal(size=(2, n_tasks, len(unit), n_phases, n_metrics))
    runs += rng.normal(size=(2, n_tasks, n_units, 1, 1))[:, :, unit]
    if design == "0/1":
        runs = 1.0 * (runs + rng.normal(size=runs.shape[1:]) > -1)
    if design == "ragged":
        runs[:, :, unit[:, None] > np.linspace(n_units, 2, n_phases)] = np.nan
    return *runs, unit if design == "unequal clusters" else None


def false_alarms():
    designs = ("normal", "0/1", "ragged", "unequal clusters")
    shapes = {(1, 5, 1, 1): TRIALS, (1, 30, 1, 1): TRIALS, (1, 10, 3, 4): TRIALS}
    shapes |= {(1, 30, 19, 4): TRIALS, (57, 30, 19, 4): TRIALS // 4}

    def rows():
        for shape, n_trials in shapes.items():
            rng, cells = np.random.default_rng(next(SEEDS)), []
            for design in designs:
                found = [check(*unchanged(rng, shape, design)) for _ in range(n_trials)]
                cells.append(percent(np.equal(found, "worse")))
            yield *shape, n_trials, *cells

    print("An unchanged model with fresh noise is called worse (%).\n")
    print_table(["tasks", "units", "phases", "metrics", "trials", *designs], rows())


def false_passes():
    def normal(rng, n, loss):
        return rng.normal(-loss, 0.1, n), np.zeros(n)

    def skewed(rng, n, loss):
        return 0.1 - loss - rng.exponential(0.1, n), np.zeros(n)

    def right_or_wrong(gained):
        def runs(rng, n, loss):
            draw = rng.random(n)
            return 1.0 * (draw >= loss + gained), 1.0 * (draw < 1 - gained)

        return runs

    designs = {"normal": normal, "skewed": skewed, "0/1, none gained": right_or_wrong(0.0)}
    designs["0/1, 3% gained"] = right_or_wrong(0.03)

    def rows():
        for n, margin in ((30, 0.05), (30, 0.12), (100, 0.05)):
            rng, cells = np.random.default_rng(next(SEEDS)), []
            for runs in designs.values():
                pairs = (runs(rng, n, 1.001 * margin) for _ in range(TRIALS))
                found = [check(*np.reshape(pair, (2, 1, n, 1, 1)), margin=margin) for pair in pairs]
                cells.append(percent(np.equal(found, "no worse")))
            yield n, margin, *cells

    print("A loss just above the margin is called no worse (%).\n")
    print_table(["items", "margin", *designs], rows())


def power():
    def bonferroni(losses):
        tests = np.concatenate([losses, losses.mean(axis=1, keepdims=True)], axis=1)
        p = stats.ttest_1samp(tests, 0, alternative="greater").pvalue
        return p.min() * p.size <= ALPHA

    def rows():
        for n, correlation in itertools.product((5, 8, 12, 30), (0.0, 0.9)):
            rng, found = np.random.default_rng(next(SEEDS)), []
            for _ in range(TRIALS):
                losses = np.sqrt(1 - correlation) * rng.normal(size=(n, 3, 4))
                losses += np.sqrt(correlation) * rng.normal(size=(n, 3, 1))
                losses[:, 0, 0] += stats.t.isf(ALPHA / 16, n - 1) / np.sqrt(n)
                ours = check(-losses[None], np.zeros((1, n, 3, 4)))
                found.append((ours == "worse", bonferroni(losses)))
            yield n, correlation, *map(percent, np.transpose(found))

    print("A loss in one of 4 metrics and 3 phases is found (%).\n")
    print_table(["units", "correlation of metrics", "`check`", "Bonferroni's paired t"], rows())


def main():
    for study in (false_alarms, false_passes, power):
        study()


if __name__ == "__main__":
    main()
