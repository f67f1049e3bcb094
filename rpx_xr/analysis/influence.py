"""How much each scene moves each run's statistics."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from rpx_xr.analysis import diagnosis
from rpx_xr.analysis.apply import Analysis, Output, apply
from rpx_xr.analysis.chunks import run_chunks
from rpx_xr.analysis.notes import Notes
from rpx_xr.analysis.part import Part
from rpx_xr.analysis.statistics import Named
from rpx_xr.analysis.view import View
from rpx_xr.errors import check_count, listing
from rpx_xr.kernels.draws import Units
from rpx_xr.kernels.guards import DIVERGED, distance, leverage
from rpx_xr.kernels.scores import QUALITY, Job, Scores, Statistic
from rpx_xr.provenance import stamp

SECONDS_PER_VALUE = 6e-7
BY_SCENE, BY_PLACE = ("statistic", "scene"), ("statistic", "place")
OUTPUTS = {
    "estimate": Output("value on all kept scenes", ("statistic",)),
    "left_out": Output("value without the scene", BY_SCENE),
    "influence": Output("what the scene adds: estimate minus left_out", BY_SCENE),
    "top_scene": Output("the scenes that move the statistic most", BY_PLACE, ""),
    "top_influence": Output("influence of top_scene", BY_PLACE),
    "distance": Output("farthest value from its median, in typical deviations", ("scene",)),
    "diverged": Output(f"whether distance is above {DIVERGED:,.0f}", ("scene",), False),
    "notes": Output("diverged and decisive scenes, one note a line", fill=""),
}


def influence(
    cube: xr.DataArray,
    *,
    statistics: str | Iterable[str] = ("phi", "phi_paired", "jedi", "j_min"),
    top: int = 3,
    floor: float | None = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Each statistic with one scene left out, for every scene, exactly as if it were dropped.

    `top_scene` lists the `top` scenes that move a statistic most; first comes any scene that
    decides whether it is available. `diverged` marks values far outside the run's own range, which
    can hide from a leave-one-out when several mask each other.

    `statistics`, `floor` and `condition_limit` are as in `bootstrap`.
    """
    check_count("top", top, 1)
    view = View.of(cube, floor=floor, condition_limit=condition_limit)
    named = Named.of(view, statistics)
    n_places = min(int(top), view.values.sizes["scene"])
    labels = {"statistic": named.names, "place": np.arange(1, n_places + 1)}
    analysis = Analysis(partial(_influence, named, n_places), OUTPUTS, labels)
    chunks = run_chunks(view, SECONDS_PER_VALUE * np.prod(view.values.shape[-3:]))
    result = apply(view, analysis, chunks, "Leaving scenes out")
    result.attrs = stamp(
        view.attrs, statistics=named.names, top=top, floor=floor, condition_limit=condition_limit
    )
    return result


def _influence(named: Named, n_places: int, cells: np.ndarray, part: Part) -> dict[str, np.ndarray]:
    n_runs, n_scenes = cells.shape[:2]
    places, job = named.job(part)
    if not places:
        return {}
    estimate = np.full((n_runs, len(named.names)), np.nan)
    left_out = np.full((*estimate.shape, n_scenes), np.nan)
    far = np.empty((n_runs, n_scenes))
    asked = job.statistics
    if job.sources != [QUALITY]:
        job = replace(job, statistics=[*asked, Statistic("phi")])  # for its guards
    for runs, scores in job.batches(cells, None):
        estimate[runs, places] = scores.estimates()[:, : len(places)]
        left_out[runs, places] = _left_out(scores, job)[:, : len(places)]
        far[runs] = distance(scores.runs)
    kept = ~np.isnan(far)
    change = estimate[..., None] - left_out

    decisive = (np.isnan(estimate)[..., None] != np.isnan(left_out)) & kept[:, None]
    size = np.where(decisive, np.inf, np.abs(change))
    order = np.argsort(-size, axis=-1, kind="stable")[..., :n_places]
    labels = part.scene.labels.astype(str).astype(object)
    top_scene = np.full((*estimate.shape, n_places), "", dtype=object)
    top_influence = np.full(top_scene.shape, np.nan)
    ranked = ~np.isnan(np.take_along_axis(size, order, -1))
    top_scene[..., : order.shape[-1]] = np.where(ranked, labels[order], "")
    top_influence[..., : order.shape[-1]] = np.take_along_axis(change, order, -1)

    notes = Notes(n_runs)
    diagnosis.explain_estimates(notes, cells, part, asked, estimate[:, places])
    diagnosis.explain_diverged(notes, far, part)
    cures = decisive & np.isnan(estimate)[..., None]
    notes.add(
        cures.any(axis=(1, 2)),
        lambda run: (
            f"Without scene {part.scene.names(cures[run].any(axis=0))}, "
            f"{listing(np.array(named.names)[cures[run].any(axis=1)])} would be available."
        ),
    )
    return {
        "estimate": estimate,
        "left_out": left_out,
        "influence": change,
        "top_scene": top_scene,
        "top_influence": top_influence,
        "distance": far,
        "diverged": far > DIVERGED,
        "notes": notes.text,
    }


def _left_out(scores: Scores, job: Job) -> np.ndarray:
    """(R, S, N); NaN on scenes that are not kept."""
    n_runs, n_scenes = scores.kept.shape
    table = scores.table(scores.left_out(Units.scenes(n_scenes), guarded=True))
    # A scene that alone makes a metric vary, or puts it in the wrong unit, changes which metrics
    # count. Sums cannot show that, so such scenes are really dropped.
    suspect = np.zeros_like(scores.kept)
    for contrasts in scores.contrasts.values():
        suspect |= (leverage(contrasts) > 0.5).any(axis=0)
    wrong = job.windows.wrong_unit(scores.values).any(axis=0)
    suspect |= wrong & (wrong.sum(axis=-1, keepdims=True) == 1)
    run, scene = np.nonzero(suspect)
    for first in range(0, len(run), n_runs):
        runs, scenes = run[first : first + n_runs], scene[first : first + n_runs]
        values = scores.values.take(runs, axis=2)
        values[:, :, np.arange(len(runs)), scenes] = np.nan
        table[runs, :, scenes] = Scores(values, job).estimates()
    return np.where(scores.kept[:, None], table, np.nan)
