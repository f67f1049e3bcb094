"""The permutation test of the phase effect."""

from functools import partial

import numpy as np
import xarray as xr

from rpx_xr import diagnosis
from rpx_xr.analysis.apply import apply, in_batches
from rpx_xr.analysis.outputs import NOTES, Analysis, Output
from rpx_xr.analysis.phase_effect import tested_units
from rpx_xr.analysis.resampling import Resampling
from rpx_xr.analysis.sweep import Cubes, Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.kernels.permutation import count_flips
from rpx_xr.kernels.phi import Contrasts, wilks_lambda
from rpx_xr.notes import Notes
from rpx_xr.provenance import Rng

OUTPUTS = {
    "p_value": Output("p-value of the phase effect, by counting sign flips"),
    "wilks_lambda_paired": Output("Wilks' lambda within scenes or clusters"),
    "exact": Output("whether every flip was counted", fill=False),
    "n_permutations": Output("flips behind the p-value", fill=0),
    "n_units": Output("units flipped: clusters, else scenes", fill=0),
    **NOTES,
}


def permutation_test(
    cube: Cubes,
    *,
    n_resamples: int = 9999,
    by: str | None = None,
    rng: Rng = None,
    condition_limit: float | None = None,
) -> xr.Dataset:
    """Test each run's phase effect by flipping the signs of whole scenes.

    Each scene's contrasts ``c_n`` between phases are whitened by ``Σ c_nᵀc_n`` and flattened to
    ``z_n``. The statistic is ``Q = ‖Σ s_n z_n‖²`` at ``s = 1``, which is Pillai's trace within
    scenes up to a factor, and a hit is a set of signs ``s_n = ±1`` that reaches it:
    ``p = (1 + hits) / (1 + n_resamples)``. Where the ``2^(N − 1)`` distinct flips are at most
    `n_resamples`, all are counted and p is exact.

    The null hypothesis is that each scene's changes are symmetric about zero, so a phase that is
    only noisier is no effect. `summarize`'s `p_blocked` is this test without the draws.

    Parameters
    ----------
    cube, by, condition_limit
        As for `summarize`. A cluster's mean counts as one scene.
    n_resamples
        How many flips to draw.
    rng
        As in `bootstrap`.

    Returns
    -------
    xarray.Dataset
        `p_value`, whether it is `exact`, `n_permutations`, `n_units`, the effect's size
        `wilks_lambda_paired`, `notes` and `note_codes`.

    References
    ----------
    Phipson and Smyth (2010), Permutation p-values should never be zero. Statistical Applications
    in Genetics and Molecular Biology 9, article 39.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> records = {"scene": [1, 2, 3] * 2, "phase": list("aaabbb"), "f1": [9, 7, 8, 5, 4, 7]}
    >>> found = rx.permutation_test(rx.from_records(records, metrics=["f1"]))
    >>> found.p_value.item(), found.n_permutations.item()
    (0.25, 4)
    """
    sweep = Sweep.of(cube, condition_limit=condition_limit)
    flips = Resampling.of(sweep, n_resamples, by, rng)
    kernel = partial(in_batches, partial(_test, flips))
    options, passes = flips.record(sweep), flips.n_resamples
    return apply(sweep, Analysis("Flipping signs", kernel, OUTPUTS, options=options, passes=passes))


def _test(flips: Resampling, data: TaskData) -> dict[str, np.ndarray]:
    notes = Notes(len(data))
    diagnosis.explain_phi(notes, data)
    if len(data.layout.scored_phase) < 2:
        return notes.variables()
    has_phi, units = data.shared(diagnosis.pooled_fit).ok[:, 0], tested_units(data, flips.by)
    paired, tested = Contrasts.paired(units), has_phi & (units.n > 1)
    wilks = np.where(tested, wilks_lambda(paired.estimate(units.n)), np.nan)
    counted = count_flips(paired, units.kept & has_phi[:, None], flips.n_resamples, flips.seed)
    notes.add(has_phi & ~tested, "one_cluster")
    notes.add(tested & np.isnan(wilks), "no_paired_phi")
    return notes.variables() | {
        "p_value": counted.p,
        "wilks_lambda_paired": wilks,
        "exact": counted.exact,
        "n_permutations": counted.n_flips,
        "n_units": units.n,
    }
