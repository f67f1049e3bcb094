"""Do a group's intervals cover, and do its tests keep their level? All data are synthetic."""

import numpy as np
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import ALPHA, SEEDS, covers, percent
from benchmarks.timing import print_table

TRIALS, BATCH = 1000, 50
# The sizes of SWE-bench Verified's 12 repositories.
UNEVEN = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]
DESIGNS = {
    "57 tasks of 20 items, 0/1": {"sizes": [20] * 57},
    "57 tasks, normal": {"sizes": [20] * 57, "graded": True},
    "12 tasks of 1 to 231 items, 0/1": {"sizes": UNEVEN},
    "12 tasks of 1 to 231 items, normal": {"sizes": UNEVEN, "graded": True},
    "5 tasks on 20 shared scenes, 0/1": {"sizes": [20] * 5, "ids": "shared"},
    "5 tasks on 20 shared scenes, normal": {"sizes": [20] * 5, "ids": "shared", "graded": True},
    "12 uneven tasks with reused ids, 0/1": {"sizes": UNEVEN, "ids": "reused"},
    "5 tasks with 3 seeds, 0/1": {"sizes": [100] * 5, "n_seeds": 3},
    "20 tasks of one score": {"sizes": [1] * 20, "graded": True},
}


def draw(n_models, sizes, ids="distinct", graded=False, n_seeds=1, n_trials=BATCH):
    """A dense cube of equal models, and each task's true mean."""
    rng, n_tasks = np.random.default_rng(next(SEEDS)), len(sizes)
    shape = (n_trials, n_models, n_tasks, n_seeds, max(sizes))
    item = rng.normal(size=(n_trials, 1, 1 if ids == "shared" else n_tasks, 1, shape[-1]))
    by_seed = 0.1 * (n_seeds > 1)
    noise = item + rng.normal(size=shape) + by_seed * rng.normal(size=(*shape[:2], 1, n_seeds, 1))
    noise /= np.sqrt(2 + by_seed**2)
    truth = np.linspace(0.9, 0.5, n_tasks) if max(sizes) > 1 else np.full(n_tasks, 0.7)
    level = truth[:, None, None]
    scores = level + noise if graded else 1.0 * (noise < stats.norm.ppf(level))

    starts = np.cumsum([0, *sizes[:-1]]) * (ids == "distinct")
    values = np.full((*shape[:-1], max(starts + sizes)), np.nan)
    in_task = np.zeros((n_tasks, values.shape[-1]), dtype=bool)
    for task, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        values[:, :, task, :, start : start + size] = scores[:, :, task, :, :size]
        in_task[task, start : start + size] = True
    coords = {
        "task": [f"t{task}" for task in range(n_tasks)],
        "metric": ["x"],
        "direction": ("metric", [1.0]),
        "scene_in_task": (("task", "scene"), in_task),
    }
    dims = ("trial", "model", "task", "seed", "scene", "phase", "metric")
    cube = xr.DataArray(values[..., None, None], coords, dims)
    return cube if n_seeds > 1 else cube.isel(seed=0), truth


def coverage(design, weighting):
    """Each model is a trial, on items of its own."""
    hits = []
    for _ in range(2 * TRIALS // BATCH):
        cube, truth = draw(1, **design)
        cube = cube.isel(model=0).rename(trial="model")
        found = rx.means(cube, overall=True, weighting=weighting).sel(task="overall")
        weights = design["sizes"] if weighting == "cell" else None
        hits.append(covers(found, "overall_mean", np.average(truth, weights=weights)))
    return percent(hits)


def false_differences(design, n_trials):
    hits = []
    for _ in range(n_trials // 10):
        cube, _ = draw(5, **design, n_trials=10)
        found = rx.compare(cube, overall=True, n_resamples=199, rng=next(SEEDS))
        hits.append((found.p_adjusted.sel(task="overall") <= ALPHA).any(["model", "other"]))
    return percent(hits)


def false_alarms(design, n_trials):
    hits = []
    for _ in range(n_trials):
        cube = draw(2, **design, n_trials=1)[0].isel(trial=0)
        hits.append(not rx.check(cube.isel(model=0), cube.isel(model=1), rng=next(SEEDS)).passed)
    return percent(hits)


def main():
    def rows():
        for name, design in DESIGNS.items():
            n_trials = TRIALS // 4 if len(design["sizes"]) > 20 else TRIALS
            errors = (study(design, n_trials) for study in (false_differences, false_alarms))
            yield name, coverage(design, "task"), coverage(design, "cell"), *errors

    header = ["design", "macro covers", "micro covers", "false differences", "false alarms"]
    print_table(header, rows())


if __name__ == "__main__":
    main()
