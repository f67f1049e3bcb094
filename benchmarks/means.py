"""`means` against a pandas groupby that gives the same numbers."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks.timing import best_time, print_table

# Models, items and phases.
SHAPES = [(100, 14_000, 5), (4, 50_000, 76), (20, 250, 11)]


def board(n_models, n_items, n_phases, n_metrics=1):
    values = np.random.default_rng(0).random((n_models, n_items, n_phases, n_metrics))
    windows = {"best": ("metric", np.ones(n_metrics)), "worst": ("metric", np.zeros(n_metrics))}
    cube = xr.DataArray(values, windows, ("model", "scene", "phase", "metric"))
    return cube.assign_coords({dim: np.arange(size) for dim, size in cube.sizes.items()})


def by_pandas(records):
    """From a row a cell, with integer labels: the form that pandas groups fastest."""

    def with_limits(groups):
        found = groups.agg(["mean", "std", "count"])
        half = stats.t.ppf(0.975, found["count"] - 1) * found["std"] / np.sqrt(found["count"])
        return pd.DataFrame(
            {"": found["mean"], "_low": found["mean"] - half, "_high": found["mean"] + half}
        )

    baseline = records[records["phase"] == 0].drop(columns="phase")
    paired = records.merge(baseline, on=["model", "scene"], suffixes=("", "_baseline"))
    paired["change"] = paired["value"] - paired["value_baseline"]
    of_scene = paired.groupby(["model", "scene"])[["value", "change"]].mean()
    of_scene["change"] *= (n := records["phase"].max() + 1) / (n - 1)
    return {
        "phase_mean": with_limits(paired.groupby(["model", "phase"])["value"]),
        "change": with_limits(paired.groupby(["model", "phase"])["change"]),
        "overall_mean": with_limits(of_scene.groupby("model")["value"]),
        "overall_change": with_limits(of_scene.groupby("model")["change"]),
    }


def means_row(shape):
    cube = board(*shape)
    records = cube.squeeze("metric").to_series().reset_index(name="value")
    ours = rx.means(cube, baseline="0")
    for name, table in by_pandas(records).items():
        for end in table:
            np.testing.assert_allclose(ours[name + end].values.ravel(), table[end], atol=1e-12)
    seconds = best_time(lambda: rx.means(cube, baseline="0"))
    ratio = best_time(lambda: by_pandas(records), 2) / seconds
    return [" × ".join(f"{n:,}" for n in shape), f"{seconds * 1e3:,.0f} ms", f"{ratio:.1f}×"]


if __name__ == "__main__":
    print_table(["`means`: models × items × phases", "time", "pandas"], map(means_row, SHAPES))
