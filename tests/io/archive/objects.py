"""Synthetic objects that are awkward to store. The released archives were written from them."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

FORMAT_1, FORMAT_2 = (Path(__file__).parents[2] / "data" / f"format_{n}" for n in (1, 2))
LABELS = ["org/model", "café", "cafe\u0301", "模型 🙂", "x" * 200, " padded ", "NaN", ""]
SEED = 2**128 - 1
ATTRIBUTES = {
    "seed": SEED,
    "flag": True,
    "nothing": None,
    "one": ["a"],
    "count": 3,
    "gap": float("nan"),
    "single": np.float32(0.1),
    "vector": np.array([7], "i2"),
    "path": "caf\udce9\0.csv",
    "empty": "",
    "long": "é" * 1000,
    "analysis": "mine",
    "Conventions": "mine",
}


def dataset():
    n = len(LABELS)
    values = (np.arange(n * 100).reshape(n, 100) * 37 % 101 - 50) / 7
    # The last is NetCDF's default fill value, which readers take for a gap.
    values[0, :5] = [np.nan, np.inf, -0.0, 5e-324, 9.969209968386869e36]
    return xr.Dataset(
        {
            "phi": (("model", "scene"), values, {"long_name": "robustness Φ"}),
            "single": ("model", values[:, 9].astype("f4")),
            "n_eff": ("model", np.arange(n) - 2**62, {"units": "seconds"}),
            "small": ("model", np.full(n, 255, "u1")),
            "dropped": (("model", "scene"), values > 0),
            "status": ("model", np.array(LABELS, "U300")),
            "notes": (("model", "scene"), np.full((n, 100), "", object)),
            "when": ("model", np.array(["2026-01-02T03:04:05"] * (n - 1) + ["NaT"], "M8[s]")),
            "took": ("model", np.arange(n).astype("m8[ms]")),
            "best[absrel]": 0.5,
            "effect": ((), np.array("", object)),
            "no_numbers": (("pair", "model"), np.zeros((0, n))),
            "no_text": ("pair", np.zeros(0, object)),
        },
        {
            "model": np.array(LABELS, object),
            "pair": np.zeros(0, "U3"),
            "task": "T1",
            "model size": ("model", np.arange(n)),
            "unattached": ("other", [1.5, 2.5]),
        },
        {"seed": str(SEED), "protocol": '{"name": "é"}'},
    )


def tree():
    groups = {"summary": dataset(), "comparison": None, "deep/er": dataset().isel(model=[1])}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"seed": str(SEED)}), **groups})


def variables(results):
    if isinstance(results, xr.DataArray):
        return {"": results.variable, **results.coords.variables}
    nodes = dict(results.subtree_with_keys) if isinstance(results, xr.DataTree) else {"": results}
    return {(key, name): v for key, node in nodes.items() for name, v in node.variables.items()}


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    xr.testing.assert_identical(loaded, original)
    dtypes = [{key: v.dtype for key, v in variables(x).items()} for x in (loaded, original)]
    assert dtypes[0] == dtypes[1]


OBJECTS = {
    "tree": tree,
    "dataset": dataset,
    "selection": lambda: dataset().isel(model=3, scene=0),
    "no models": lambda: dataset().isel(model=[]),
    "array": lambda: dataset().phi,
    "unnamed": lambda: xr.DataArray([[1, 2]]),
    "odd name": lambda: dataset().phi.rename("transition_phi[a/b->c]"),
    "coordinate": lambda: dataset().model,
    "scalar": lambda: xr.DataArray("é"),
    "empty": xr.Dataset,
    "empty tree": lambda: xr.DataTree(name="results"),
    "branch": lambda: tree()["deep"].copy(),
    "inherited": lambda: xr.DataTree.from_dict(
        {"/": xr.Dataset(coords={"x": ["a"]}), "child": xr.Dataset({"y": ("x", [1])})}
    ),
    "indexes": lambda: dataset().drop_indexes("model").set_xindex("model size"),
    "from pandas": lambda: (
        pd.DataFrame({"m": ["a", "b"], "s": ["x", ""]}).set_index("m").to_xarray()
    ),
    "concatenated": lambda: xr.concat([xr.DataArray(1)] * 2, pd.Index(["a", "b"], name="model")),
    "named like a dimension": lambda: xr.Dataset(
        {"b": (("a", "b"), np.eye(30, 40)), "c": ("a", np.arange(30)), "d": ("c", [1, 2])}
    ),
    "attributes": lambda: xr.Dataset({"x": ((), 1, ATTRIBUTES)}, attrs=ATTRIBUTES),
    "shared dimensions": lambda: xr.DataTree.from_dict(
        {
            "/": xr.Dataset({"v": ("x", [1, 2]), "none": ("e", [])}),
            "child": xr.Dataset({"w": ("x", [3, 4]), "none": ("e", [])}, {"x": [5, 6]}),
            "child/text": xr.Dataset({"t": ("x", ["a", "b"])}),
        }
    ),
    "numpy strings": lambda: xr.DataArray(np.array(LABELS, "T")),
}


def forecasts(model, phases=("night", "day", "dusk")):
    """Records in another benchmark's layout, which cannot be read without `FORECAST_OPTIONS`."""
    return pd.DataFrame(
        {"model": model, "dataset": f"d{n}", "phase": phase, "task": "forecast"}
        | {"loss": (1 + len(model) + n * (p + 2) % 5 + p) / 32, "RMS error": (n**2 + p * n) % 7 / 4}
        for n in range(8)
        for p, phase in enumerate(phases)
    )


FORECAST_OPTIONS = {
    "metrics": ["loss", "rmse"],
    "bounds": {"loss": (0, 1), "rmse": (0, 3)},
    "columns": {"scene": "dataset", "rmse": "RMS error"},
}


def seeded(model, seeds, n_scenes=6):
    """Records of several trainings, which `SEEDED_OPTIONS` reads. Each scores its own way."""
    return pd.DataFrame(
        {"model": model, "task": task, "seed": seed, "scene": f"{task}{n}", "phase": phase}
        | {"acc": (len(model) + 3 * seed + n * (p + 2) + (seed * n) % 5) % 16 / 16}
        for seed in seeds
        for task in ("math", "law")
        for n in range(n_scenes)
        for p, phase in enumerate(("en", "de"))
    )


SEEDED_OPTIONS = {"bounds": {"acc": (1, 0)}, "baseline": "en"}
