"""Comparing the models of each task."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from rpx_xr.analysis.apply import apply
from rpx_xr.analysis.chunks import free_workers
from rpx_xr.analysis.comparison import OUTPUTS, PAIR_WORK, Comparison
from rpx_xr.analysis.contests import Contests, ranking_obstacle
from rpx_xr.analysis.groups import Globs
from rpx_xr.analysis.outputs import Analysis
from rpx_xr.analysis.resampling import N_RESAMPLES, Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.schema import is_selected
from rpx_xr.errors import RpxError, check_fraction, listing, nearest
from rpx_xr.provenance import Rng
from rpx_xr.statistics import Statistic

# Two million pairs take about a gigabyte, and several seconds of flips.
MAX_MODELS = 2000

RATIOS = {
    "ratio": ("difference", "model over other"),
    "ratio_low": ("ci_low", "lower simultaneous limit of the ratio"),
    "ratio_high": ("ci_high", "upper simultaneous limit of the ratio"),
}


def compare(
    cube: Cubes,
    *,
    statistic: str | None = None,
    reference: Any = None,
    by: str | None = None,
    n_resamples: int = N_RESAMPLES,
    confidence_level: float = 0.95,
    rng: Rng = None,
    min_coverage: float = 0.9,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
    groups: Globs | None = None,
    overall: bool | None = None,
    weighting: str | None = None,
) -> xr.Dataset:
    """Ranks and differences within each task, with intervals that all hold at once.

    Models are compared on the cells that they all have. A pair's difference is split into a part
    d_u for each scene or cluster, and T = Σ d_u / √(Σ d_u²). The signs of whole units are flipped,
    alike for all models, and `p_adjusted` is the share of flips whose largest |T| reaches the
    pair's. An interval lies on one side of 0 exactly when that p is significant.

    A diverged scene cannot hide a difference that the other scenes show. Where any model has
    several seeds, a difference must also stand out from the spread between trainings.

    Parameters
    ----------
    cube
        A cube or its per-task form, with a `model` dimension of at most 2,000 labels.
    statistic
        Any of `bootstrap`'s that has a direction. By default it is `j_min` in a task that has
        windows and several metrics or phases, else the mean of its first metric.
    reference
        A model. The differences are then from it alone, which narrows their intervals.
        `own_rank_low`, `own_rank_high` and `unbeaten` agree with their p-values, while `rank_low`
        and `rank_high` always come from all pairs.
    by
        The unit: "scene" or "cluster", by default clusters where there are any. "tier" flips
        scenes, and resamples within tiers for `p_best`.
    n_resamples
        The flips, and the resamples behind `p_best`. Where there are fewer patterns of signs, all
        are used.
    confidence_level
        The chance that all of a task's intervals hold.
    rng
        An integer, `Generator` or `SeedSequence`. `attrs["seed"]` records it.
    min_coverage
        A model with under this share of the cells that at least half of the models have is left
        out, so that a partial entry does not shrink everyone's data.
    baseline, floor, condition_limit
        In place of the protocol's.
    groups, overall, weighting
        As in `means`. A group ranks the models that are compared in all its tasks.

    Returns
    -------
    xarray.Dataset
        For each model its `estimate`, `rank_estimate`, `rank_low` to `rank_high` (for all models
        at once), `own_rank_low` to `own_rank_high` (for it alone), `unbeaten`, `p_best`, its
        `mean_rank` over the cells, and `n_seeds`. Along `other`, `difference` (model − other),
        `ci_low`, `ci_high` and `p_adjusted`. For a `log` metric
        those are of logarithms, beside `ratio`, `ratio_low` and `ratio_high`.

    References
    ----------
    Westfall and Young (1993), Resampling-Based Multiple Testing. Mogstad, Romano, Shaikh and
    Wilhelm (2024), Inference for ranks, Review of Economic Studies 91.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=3, n_scenes=60, rng=0)).sel(task="T1")
    >>> board = rx.compare(cube, statistic="mean[rmse]", rng=0)
    >>> bool((board.rank_low <= board.rank_estimate).all()), board.higher_is_better.item()
    (True, False)
    """
    level = level_of(confidence_level)
    check_fraction("min_coverage", min_coverage, zero=True, one=True)
    if isinstance(cube, xr.DataArray) and is_selected(cube, "model"):
        cube = cube.expand_dims("model")
    sweep = Sweep.of(cube, baseline=baseline, floor=floor, condition_limit=condition_limit)
    sweep = sweep.with_groups(groups, overall, weighting)
    plan = Resampling.of(sweep, n_resamples, by, rng)
    models = models_of(sweep)
    others = models if reference is None else models[[place_of(reference, models)]]
    named = None if statistic is None else with_direction(sweep.statistic(statistic), sweep)
    places = {label: place for place, label in enumerate(others.tolist())}
    contests = Contests(named, by, float(min_coverage), Comparison(reference, places, plan, level))
    run_values = max(len(at.scene) * len(at.phase) * len(at.metric) for at in sweep.layouts)
    options = {
        "statistic": statistic,
        "reference": reference,
        "confidence_level": confidence_level,
        "min_coverage": min_coverage,
    }
    analysis = Analysis(
        "Comparing",
        contests.of_task,
        OUTPUTS,
        {"other": others},
        plan.record(sweep) | options,
        passes=n_resamples * (1 + PAIR_WORK * len(models) / run_values),
        by_board=True,
        of_group=contests.of_group,
        shares_work=math.prod(sweep.run_sizes.values()) < 4 * free_workers() * len(models),
    )
    result = apply(sweep, analysis)
    if any(contests.statistic(layout).scale(layout).log for layout in sweep.layouts):
        for name, (logged, long_name) in RATIOS.items():
            with np.errstate(over="ignore"):
                result[name] = np.exp(result[logged].where(result["is_ratio"]))
            result[name].attrs = {"long_name": long_name}
    return result


def level_of(confidence_level: float) -> float:
    """1 − `confidence_level`, rounded so that a p-value of 0.1 is within 1 − 0.9."""
    check_fraction("confidence_level", confidence_level)
    return float(f"{1 - confidence_level:.12g}")


def models_of(sweep: Sweep) -> np.ndarray:
    if "model" not in sweep.run_sizes:
        raise RpxError(
            "compare needs a 'model' dimension. Give that name to the dimension to compare along, "
            "with cube.rename."
        )
    models = sweep.labels("model")
    if len(models) > MAX_MODELS:
        raise RpxError(
            f"compare takes at most {MAX_MODELS:,} models, not {len(models):,}. Select some with "
            "cube.sel(model=...)."
        )
    return distinct(models, "model")


def distinct(labels: np.ndarray, dim: str) -> np.ndarray:
    """The labels, or an error if one is there twice."""
    unique, counts = np.unique(labels, return_counts=True)
    if (counts > 1).any():
        raise RpxError(f"The cube has the {dim} {listing(unique[counts > 1])} twice.")
    return labels


def place_of(reference: Any, models: np.ndarray) -> int:
    if not isinstance(reference, Hashable) or reference not in models.tolist():
        raise RpxError(
            f"reference: there is no model {reference!r}.{nearest(reference, models)} The models "
            f"are {listing(models)}."
        )
    return models.tolist().index(reference)


def with_direction(statistic: Statistic, sweep: Sweep) -> Statistic:
    obstacles = [ranking_obstacle(statistic, layout) for layout in sweep.layouts]
    for obstacle in obstacles:
        if obstacle and obstacle.code == "no_direction" and all(obstacles):
            raise RpxError(obstacle.text)
    return statistic
