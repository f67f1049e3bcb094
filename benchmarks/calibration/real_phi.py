"""How often `bootstrap`'s intervals cover the truth, on published benchmark results.

Each run's complete scenes are a population, and its own values the truth. Samples are drawn from
it with replacement. The data sets lie beside the checkout, in ../shared/data.
"""

from pathlib import Path

import numpy as np
import xarray as xr

import rpx_xr as rx
from benchmarks.calibration import in_batches, percent
from benchmarks.timing import print_table

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
NAMES = ("dysts", "gift_eval", "sbibm")
STATISTICS = ["phi", "phi_paired", "phi_rank", "jedi", "j_min"]
SIZES = (21, 33, 100)
SAMPLES = 4000


def read(name):
    return rx.read(DATA / name / "records.csv", protocol=DATA / name / "protocol.toml")


def samples(cube, n_scenes, rng):
    """Equally many from each run of a cube, along `sample`."""
    cube = cube.transpose("model", "task", "scene", "phase", "metric")
    n_runs = cube.sizes["model"] * cube.sizes["task"]
    drawn = np.empty((SAMPLES // n_runs, *cube.shape[:2], n_scenes, *cube.shape[3:]))
    for run in np.ndindex(cube.shape[:2]):
        complete = cube.values[run][~np.isnan(cube.values[run]).any(axis=(1, 2))]
        drawn[:, *run] = complete[rng.integers(len(complete), size=(len(drawn), n_scenes))]
    coords = cube.coords.to_dataset().drop_dims("scene").coords
    return xr.DataArray(drawn, coords, ("sample", *cube.dims))


def coverage():
    rng = np.random.default_rng(0)
    for name in NAMES:
        cube = read(name)
        truth = rx.summarize(cube)[STATISTICS].to_dataarray("statistic")
        for n_scenes in SIZES:
            drawn = samples(cube, n_scenes, rng)
            found = in_batches(rx.bootstrap, drawn, "sample", statistics=STATISTICS)
            given = found.ci_low.notnull() & truth.notnull()
            above, below = (
                missed.where(given).mean(["sample", "model", "task"])
                for missed in (found.ci_low > truth, found.ci_high < truth)
            )
            cells = zip(1 - above - below, above, strict=True)
            yield name, n_scenes, *(f"{percent(hit)} ({percent(high)})" for hit, high in cells)


def open_limits():
    names = ["phi", "phi_paired", "phi_rank"]
    for name in NAMES:
        cube = read(name)
        significant = rx.summarize(cube).p_value < 0.01
        opened = (rx.bootstrap(cube, statistics=names, rng=0).ci_high == 1) & significant
        yield name, int(significant.sum()), *opened.sum(["model", "task"]).values


def main():
    print("Coverage of 95% intervals, and in brackets the lower limits above the truth.\n")
    print_table(["data", "scenes", *(f"`{name}`" for name in STATISTICS)], coverage())
    print("Runs whose upper limit is 1 although p < 0.01.\n")
    print_table(
        ["data", "runs with p < 0.01", "`phi`", "`phi_paired`", "`phi_rank`"], open_limits()
    )


if __name__ == "__main__":
    main()
