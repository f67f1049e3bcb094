"""How often the 95% intervals of `means`, JEDI and `j_min` hold the truth, on synthetic data."""

import numpy as np
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import SEEDS, in_batches, percent
from benchmarks.timing import print_table

TRIALS = 4000
PHASES = ["clean", "b", "c"]
SHIFT, SPREAD = np.array([0, 0.3, 0.6]), np.array([1, 1, 2])
UNEQUAL = [1, 1, 2, 2, 3, 5, 8, 13, 25, 40]


def draw(n, errors, sizes, rng):
    """(trial, scene, phase) with mean 0 and variance 1: a unit's effect, and its phases' noise."""

    def noise(*shape):
        shape = (TRIALS, *shape)
        return rng.standard_t(5, shape) * 0.6**0.5 if errors == "t5" else rng.normal(size=shape)

    x = noise(n, 1) + noise(n, 3)
    if sizes is None:
        return x / 2**0.5
    return (x + np.repeat(noise(len(sizes), 1) + noise(len(sizes), 3), sizes, axis=1)) / 2


def design(n, errors="normal", sizes=None, gaps=None, rate=None):
    """A cube with a model for each trial, and each phase's true mean."""
    rng = np.random.default_rng(next(SEEDS))
    x = draw(n, errors, sizes, rng)
    coords = {"phase": PHASES, "metric": ["m"], "best": ("metric", [1.0]), "worst": ("metric", [0])}
    if rate is not None:
        truth = np.array([rate, rate, rate - 0.1])
        x = 1.0 * (x < stats.norm.ppf(truth))
    else:
        x, truth = 0.5 + (x * SPREAD + SHIFT) / 50, 0.5 + SHIFT / 50
    if errors == "log-normal":
        x, truth, coords["log"] = np.exp(50 * x - 25), np.exp(SHIFT), ("metric", [True])
    if gaps == "ragged":
        x[rng.random(x.shape) < 0.3] = np.nan
    elif gaps == "unpaired":
        x[:, np.arange(n)[:, None] % 3 != np.arange(3)] = np.nan
    if sizes is not None:
        coords["scene_cluster"] = ("scene", np.repeat(np.arange(len(sizes)), sizes).astype(str))
    return xr.DataArray(x[..., None], coords, ("model", "scene", "phase", "metric")), truth


DESIGNS = {
    **{
        f"{n:,} scenes, {errors}": {"n": n, "errors": errors}
        for n in (20, 100, 1000)
        for errors in ("normal", "t5")
    },
    "10 clusters": {"n": 100, "sizes": [10] * 10},
    "10 clusters, t5": {"n": 100, "sizes": [10] * 10, "errors": "t5"},
    "10 clusters of 1 to 40 scenes": {"n": 100, "sizes": UNEQUAL},
    "40 scenes, 30% of cells missing": {"n": 40, "gaps": "ragged"},
    "20 scenes a phase, unpaired": {"n": 60, "gaps": "unpaired"},
    "20 scenes, log-normal under `log`": {"n": 20, "errors": "log-normal"},
    **{
        f"{n} items, {rate:.0%} correct": {"n": n, "rate": rate}
        for n in (30, 200)
        for rate in (0.5, 0.9, 0.97)
    },
    "10 clusters of 20 items, 90% correct": {"n": 200, "rate": 0.9, "sizes": [20] * 10},
    "30 items a phase, unpaired, 97% correct": {"n": 90, "rate": 0.97, "gaps": "unpaired"},
}


def row(options):
    cube, truth = design(**options)
    log = "log" in cube.coords
    own = np.log(truth) if log else truth
    truths = {
        "phase_mean": own[1],
        "change": own[2] - own[0],
        "overall_mean": own.mean(),
        "overall_change": own[1:].mean() - own[0],
    }
    found = rx.means(cube)
    cells = []
    for name, value in truths.items():
        limits = found.sel(phase="c" if name == "change" else "b")
        value = np.exp(value) if log else value
        cells.append(percent((limits[f"{name}_low"] <= value) & (value <= limits[f"{name}_high"])))
    if log or options.get("gaps") == "unpaired":
        return [*cells, "", ""]
    found = in_batches(rx.bootstrap, cube, "model", statistics=["jedi", "j_min"], n_resamples=1000)
    held = (found["ci_low"] <= [own.mean(), own.min()]) & (
        found["ci_high"] >= [own.mean(), own.min()]
    )
    return [*cells, *map(percent, held.values.T)]


def main():
    header = ["design", "phase mean", "change", "overall mean", "overall change", "JEDI", "`j_min`"]
    print_table(header, ([name, *row(options)] for name, options in DESIGNS.items()))


if __name__ == "__main__":
    main()
