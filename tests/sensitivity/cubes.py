"""Synthetic cubes, and their scores by other routes than the sensitivity package."""

import numpy as np
import pandas as pd
import xarray as xr

import rpx_xr as rx


def records(**options):
    defaults = {"n_models": 3, "n_scenes": 12, "quality_spread": 0.1, "rng": 0}
    return rx.simulate(**defaults | options).drop(columns="true_phi")


def small_cube(**options):
    return rx.from_records(records(), **options)


def two_tasks(**options):
    """They share `absrel` under different windows. `model-03` has not entered `pose`."""
    depth = records().assign(task="depth")
    pose = records(n_models=2, n_phases=2, n_scenes=9, n_metrics=5, rng=1).assign(task="pose")
    windows = {"absrel": (0.05, 0.25), "tgm": (0, 0.1)}
    pose_cube = rx.from_records(
        pose, metrics=["tgm", "absrel"], bounds=windows | options.get("bounds", {})
    )
    return rx.combine([rx.from_records(depth, **options), pose_cube])


def by_hand(values, best=1.0, worst=0.0, **coords):
    """A cube from (model, scene, phase, metric) values, with only its metrics labelled."""
    values = np.asarray(values, dtype=float)
    size = values.shape[-1]
    coords = {"metric": list("abcdef"[:size]), **coords}
    coords |= {"best": ("metric", np.full(size, best)), "worst": ("metric", np.full(size, worst))}
    return xr.DataArray(values, dims=("model", "scene", "phase", "metric"), coords=coords)


def ragged(cube, share):
    """Without about this share of its cells."""
    cells = cube.isel(metric=0, drop=True)
    return cube.where(cells.copy(data=np.random.default_rng(1).random(cells.shape) > share))


def means_cube(unpaired=True):
    """Ragged, with `b` logged. Phase `z` may share no scene with the baseline."""
    values = np.random.default_rng(0).uniform(1, 4, (3, 24, 3, 2))
    if unpaired:
        values[:, :12, 0], values[:, 12:, 2] = np.nan, np.nan
    cube = by_hand(values, 0.5, 5, model=list("lmn"), phase=["clean", "x", "z"])
    return ragged(cube, 0.1).assign_coords(
        log=("metric", [False, True]), weight=("metric", [1.0, 2.0])
    )


def estimates(cube, names):
    """(statistic, ...) as `bootstrap` reports them."""
    found = rx.bootstrap(cube, statistics=names, n_resamples=50, rng=0)
    return found.estimate.transpose("statistic", ...).values


def moved(cube, parameter, step):
    """The cube with `step` added to a parameter of `from_cube`, in every task."""
    kind, _, label = parameter.removesuffix("]").partition("[")
    if kind == "scale":
        phase, metric = label.split(",")
        return cube.where((cube.phase != phase) | (cube.metric != metric), cube * (1 + step))
    return cube.assign_coords({kind: cube[kind].variable + step * (cube.metric == label).variable})


def plain_j_min(cube, best, worst, weight):
    """(sample, model) for a cube of one task without gaps, from (sample, metric) settings."""
    values = cube.squeeze("task").transpose("model", "scene", "phase", "metric").values
    best, worst, weight = (each[:, None, None, None] for each in (best, worst, weight))
    desirability = np.clip((values - worst) / (best - worst), 0, 1)
    cells = np.prod(desirability ** (weight / weight.sum(axis=-1, keepdims=True)), axis=-1)
    return cells.mean(axis=2).min(axis=-1)


def other_protocols(cube, n_samples, spread, rng):
    """Random (3, sample, metric) bests, worsts and weights for one task of the catalogue's metrics.

    Their bests are facts, and so are the worsts of the fractions.
    """
    of_task = cube.squeeze("task")
    reach = (abs(of_task.best - of_task.worst) * ~of_task.theoretical).values
    steps = rng.uniform(-spread, spread, (3, n_samples, len(reach)))
    centre = np.array([of_task.best, of_task.worst, of_task.weight])
    return centre[:, None] + steps * np.array([0 * reach, reach, of_task.weight])[:, None]


def ranks(scores):
    return pd.DataFrame(scores).rank(axis=1, ascending=False, method="min").to_numpy()
