"""The permutation test of the phase effect."""

from functools import partial

import numpy as np
import xarray as xr

from rpx_xr.analysis import diagnosis
from rpx_xr.analysis.apply import Analysis, Output, apply
from rpx_xr.analysis.chunks import run_chunks
from rpx_xr.analysis.notes import Notes
from rpx_xr.analysis.part import Part
from rpx_xr.analysis.resampling import MAX_RESAMPLES, MIN_RESAMPLES, SECONDS_PER_PRODUCT
from rpx_xr.analysis.view import View
from rpx_xr.errors import check_count
from rpx_xr.kernels import permutation
from rpx_xr.kernels.guards import Checked
from rpx_xr.kernels.phi import Contrasts, wilks_lambda
from rpx_xr.kernels.runs import Runs, by_phase
from rpx_xr.provenance import Rng, resolve_seed, stamp

OUTPUTS = {
    "p_value": Output("permutation p-value of the phase effect"),
    "wilks_lambda_paired": Output("the test's statistic: Wilks' lambda within scenes or clusters"),
    "exact": Output("whether every permutation was counted", fill=False),
    "n_permutations": Output("permutations behind the p-value", fill=0),
    "n_units": Output("units shuffled: clusters, else scenes", fill=0),
    "notes": Output("why the test is unavailable, one reason a line", fill=""),
}


def permutation_test(
    cube: xr.DataArray,
    *,
    n_resamples: int = 9999,
    by: str | None = None,
    rng: Rng = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Test each run's phase effect by shuffling the phase labels within each scene.

    The statistic is the paired Wilks' Λ, and p = (1 + hits)/(1 + `n_resamples`). Where the
    (P!)^(N − 1) distinct permutations are at most `n_resamples`, all are counted and p is exact.
    It needs fewer scenes than `summarize`'s `p_value`. Its null hypothesis is that a scene's phases
    are interchangeable, so a phase that is only noisier than the others can also give a small p.

    `by` and `condition_limit` are as in `summarize`, and `rng` as in `bootstrap`.
    """
    check_count("n_resamples", n_resamples, MIN_RESAMPLES, MAX_RESAMPLES)
    view = View.of(cube, condition_limit=condition_limit)
    view.require_phases()
    view.check_by(by)
    seed = resolve_seed(rng)
    products = n_resamples * np.prod(view.values.shape[-3:], dtype=float) * view.values.shape[-2]
    chunks = run_chunks(view, products * SECONDS_PER_PRODUCT)
    analysis = Analysis(partial(_test, int(n_resamples), by, seed), OUTPUTS)
    result = apply(view, analysis, chunks, "Permuting")
    result.attrs = stamp(
        view.attrs, seed=seed, n_resamples=n_resamples, by=by, condition_limit=condition_limit
    )
    return result


def _test(
    n_resamples: int, by: str | None, seed: int, cells: np.ndarray, part: Part
) -> dict[str, np.ndarray]:
    n_phases = len(part.phase)
    if n_phases < 2:
        return {"notes": diagnosis.reasons(cells, part, robustness=True)}
    runs = Runs.of(by_phase(cells))
    ok = Checked.of(runs, part.condition_limit).ok[:, 0]
    units = runs.cluster_means(part.test_clusters(by))
    paired = Contrasts.paired(units)
    wilks = np.where(ok & (units.n > 1), wilks_lambda(paired.estimate(units.n)), np.nan)
    notes = Notes(len(cells))
    if not ok.all():
        notes.text[~ok] = diagnosis.reasons(cells[~ok], part, robustness=True)
    notes.add(
        ok & (units.n < 2),
        "The test is unavailable: it needs two clusters.",
    )

    p, exact, total = permutation.count_flips(paired, units.kept & ok[:, None], n_resamples, seed)
    return {
        "p_value": p,
        "wilks_lambda_paired": wilks,
        "exact": exact,
        "n_permutations": total,
        "n_units": units.n,
        "notes": notes.text,
    }
