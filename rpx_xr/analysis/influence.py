"""How much each scene moves each run's statistics."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import apply, in_batches
from rpx_xr.analysis.outputs import NOTES, Analysis, Output
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import check_count
from rpx_xr.kernels.guards import DIVERGED
from rpx_xr.notes import Notes
from rpx_xr.statistics import Statistic

# Leaving each scene out takes a matrix for every scene, so batches are an eighth of the usual size.
LEFT_OUT_BATCH_VALUES = 2**16

BY_SCENE, BY_PLACE = ("statistic", "scene"), ("statistic", "place")
OUTPUTS = {
    "estimate": Output("value on all scenes", ("statistic",)),
    "left_out": Output("value without the scene", BY_SCENE),
    "influence": Output("what the scene adds: estimate minus left_out", BY_SCENE),
    "top_scene": Output("the scenes that move the statistic most", BY_PLACE, ""),
    "top_influence": Output("influence of top_scene", BY_PLACE),
    "distance": Output("farthest value from its median, in typical deviations", ("scene",)),
    "diverged": Output(f"whether distance is above {DIVERGED:,.0f}", ("scene",), False),
    **NOTES,
}


def influence(
    cube: Cubes,
    *,
    statistics: str | Iterable[str] = ("phi", "phi_paired", "jedi", "j_min"),
    top: int = 3,
    baseline: str | None = None,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Each statistic with one scene left out, for every scene: ``influence = all − without it``.

    The value without a scene is what dropping it from the cube gives, except that `phi_rank` keeps
    its ranks (unless that scene alone makes a metric vary) and a change stays paired or unpaired.

    Parameters
    ----------
    cube, statistics, baseline, floor, condition_limit
        As in `bootstrap`.
    top
        How many of the most influential scenes to list.

    Returns
    -------
    xarray.Dataset
        `estimate` along `statistic`; `left_out` and `influence` along that and `scene`;
        `top_scene` and `top_influence` along that and `place`, led by any scene that decides
        whether the statistic is available. Along `scene`, `distance` from the run's medians and
        `diverged` find extreme scenes that mask each other. Also `notes` and `note_codes`.

    References
    ----------
    Efron and Tibshirani (1993), An Introduction to the Bootstrap, chapter 11.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> cube = rx.from_records(rx.simulate(n_models=1, rng=0))
    >>> cube.loc[:, :, "scene-007", "clutter", "rmse"] = 20
    >>> rx.influence(cube, statistics="mean[rmse]", top=1).top_scene.item()
    'scene-007'
    """
    check_count("top", top, 1)
    sweep = Sweep.of(cube, baseline=baseline, floor=floor, condition_limit=condition_limit)
    chosen = sweep.statistics(statistics)
    names = [statistic.name for statistic in chosen]
    n_places = min(int(top), max(swept.cube.sizes["scene"] for swept in sweep.cubes))
    analysis = Analysis(
        "Leaving scenes out",
        partial(
            in_batches, partial(_influence, chosen, n_places), most_values=LEFT_OUT_BATCH_VALUES
        ),
        OUTPUTS,
        {"statistic": names, "place": np.arange(1, n_places + 1)},
        options={"statistics": names, "top": top},
        passes=2000,
        by_board=any(statistic.needs("rivals") for statistic in chosen),
    )
    return apply(sweep, analysis)


def _influence(
    statistics: Sequence[Statistic], n_places: int, data: TaskData
) -> dict[str, np.ndarray]:
    scene, notes = data.layout.scene, Notes(len(data))
    estimate = np.full((len(data), len(statistics)), np.nan)
    left_out = np.full((*estimate.shape, len(scene)), np.nan)
    used = np.zeros(left_out.shape, dtype=bool)
    for place, statistic in enumerate(statistics):
        if not statistic.obstacle(data.layout):
            reported = statistic.scale(data.layout).reported
            estimate[:, place] = reported(statistic.estimate(data))
            used[:, place] = statistic.cells(data).any(axis=-1)
            left_out[:, place] = np.where(
                used[:, place], reported(_left_out(statistic, data)), np.nan
            )
        statistic.explain(notes, data, np.isnan(estimate[:, place]))
    change = estimate[..., None] - left_out

    # A scene is decisive if the statistic is available only with it, or only without it.
    decisive = (np.isnan(estimate)[..., None] != np.isnan(left_out)) & used
    size = np.where(decisive, np.inf, np.abs(change))
    order = np.argsort(-size, axis=-1, kind="stable")[..., :n_places]
    top_scene = np.full((*estimate.shape, n_places), "", dtype=object)
    top_influence = np.full(top_scene.shape, np.nan)
    is_listed = ~np.isnan(np.take_along_axis(size, order, -1))
    top_scene[..., : order.shape[-1]] = np.where(is_listed, scene.labels[order].astype(str), "")
    top_influence[..., : order.shape[-1]] = np.take_along_axis(change, order, -1)

    distances = diagnosis.scene_distance(data)
    diagnosis.explain_diverged(notes, data, distances)
    removal_restores = decisive & np.isnan(estimate)[..., None]
    notes.add(
        removal_restores.any(axis=(1, 2)),
        "decisive_scene",
        scenes=lambda run: scene.names(removal_restores[run].any(axis=0)),
        statistics=lambda run: [
            statistics[place].name for place in removal_restores[run].any(axis=1).nonzero()[0]
        ],
    )
    return notes.variables() | {
        "estimate": estimate,
        "left_out": left_out,
        "influence": change,
        "top_scene": top_scene,
        "top_influence": top_influence,
        "distance": distances,
        "diverged": distances > DIVERGED,
    }


def _left_out(statistic: Statistic, data: TaskData) -> np.ndarray:
    """(R, N). Where sums cannot tell what dropping a scene does, it is really dropped."""
    state, needs_recomputing = statistic.terms(data).without_each_scene()
    values = statistic.value(data, state)
    run, scene = np.nonzero(needs_recomputing & (not statistic.needs("rivals")))
    for first in range(0, len(run), len(data)):
        runs, scenes = run[first : first + len(data)], scene[first : first + len(data)]
        others = np.arange(values.shape[1]) != scenes[:, None]
        values[runs, scenes] = statistic.estimate(data.only(runs, others[..., None, None]))
    return values
