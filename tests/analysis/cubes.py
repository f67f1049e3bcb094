"""Synthetic cubes for the tests of the analyses."""

import json

import numpy as np
import xarray as xr

import rpx_xr as rx
from rpx_xr.notes import parse
from tests import oracles

CORE = ("scene", "phase", "metric")
BEST, WORST = 3.0, -3.0


def values(n=30, p=3, k=3, *, seed=0, effect=0.4, models=None):
    """Correlated metrics with a scene effect and a phase effect, a few beyond their window."""
    rng = np.random.default_rng([seed, n, p, k])
    runs = () if models is None else (models,)
    x = rng.normal(size=(*runs, n, p, k)) + rng.normal(size=(*runs, n, 1, k))
    x += effect * rng.normal(size=(*runs, 1, p, k))
    return 0.7 * x + 0.2 * x.mean(axis=-1, keepdims=True)


def cube_of(x, *, tiers=None, clusters=None, **coords):
    """A hand-built cube from ([models,] scenes, phases, metrics) values."""
    n, p, k = x.shape[-3:]
    labels = {
        "scene": [f"s{i:03}" for i in range(n)],
        "phase": list("abcdefgh"[:p]) if p <= 8 else [f"p{i}" for i in range(p)],
        "metric": [f"m{i}" for i in range(k)],
        "best": ("metric", np.full(k, BEST)),
        "worst": ("metric", np.full(k, WORST)),
    }
    if x.ndim == 4:
        labels["model"] = [f"model{i}" for i in range(len(x))]
    for name, groups in (("tier", tiers), ("cluster", clusters)):
        if groups is not None:
            labels[f"scene_{name}"] = ("scene", [f"{name}{group}" for group in groups])
    return xr.DataArray(x, labels | coords, ("model", *CORE)[-x.ndim :], name="value")


def cube(*shape, tiers=None, clusters=None, **options):
    return cube_of(values(*shape, **options), tiers=tiers, clusters=clusters)


def in_task_order(run):
    """One run of a cube that was read, with its own phases in order."""
    return run.sortby("phase_order").transpose(*CORE)


def plain(name, run, x=None, **jedi_options):
    """The oracle's value of a statistic, on the run's complete scenes or on `x`."""
    x = oracles.complete(run.values) if x is None else x
    phases = run["phase"].values.tolist()
    return oracles.statistic(
        name, x, phases, run["best"].values, run["worst"].values, **jedi_options
    )


def drawn_counts(run, **options):
    """(resamples, scenes) how often each scene is drawn, found through the public API alone.

    A model that scores 1 in one scene and 0 in the others has that scene's share as its JEDI.
    """
    n = run.sizes["scene"]
    names = [name for name in ("scene", "scene_tier", "scene_cluster") if name in run.coords]
    probe = cube_of(
        np.eye(n)[:, :, None, None] * np.ones((2, 1)),
        best=("metric", [1.0]),
        worst=("metric", [0.0]),
        **{name: ("scene", run[name].values) for name in names},
    )
    found = rx.bootstrap_distribution(probe, statistics="jedi", **options)
    shares = found.sel(statistic="jedi").transpose("draw", "model").values
    units = np.arange(n)
    if json.loads(found.attrs["options"])["by"] == "cluster":
        units = np.unique(run["scene_cluster"].values, return_index=True)[1]
    counts = shares * len(units) / shares[:, units].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    return counts.round().astype(int)


def assert_same(one, other, rtol=1e-9, skip=()):
    """Results agree in every variable, whatever the order of their dimensions and labels."""
    assert set(one.data_vars) == set(other.data_vars)
    for name in set(one.data_vars) - set(skip):
        expected = one[name]
        actual = other[name].sel({dim: expected[dim].values for dim in expected.indexes})
        actual = actual.transpose(*expected.dims).values
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected.values, rtol, atol=1e-13, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected.values, err_msg=name)


def coarse(n, p, k, *, models, seed=0):
    """Scores with few levels, as from a handful of questions: ties and singular matrices abound."""
    rng = np.random.default_rng([seed, n, p, k])
    rates = rng.choice([0.0, 0.05, 0.2, 0.5], size=(2, models, 1, 1, k))
    x = 0.1 * rng.binomial(3, rates[0], size=(models, n, 1, k))
    x = x + 0.7 * rng.binomial(1, rates[1], size=(models, n, p, k))
    return x + 0.3 * rng.binomial(1, 0.1, size=(models, 1, p, k))


def notes(result):
    """One run's notes, as each code's arguments."""
    found = parse(result["notes"].item(), result["note_codes"].item())
    return {note.code: note.arguments for note in found}


def codes(result):
    """Each run's codes, as a set."""
    lines = result["note_codes"].values.ravel()
    return [{line.split()[0] for line in run.splitlines()} for run in lines]
