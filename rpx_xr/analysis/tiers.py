"""The part of a summary that is about tiers: the phase × tier MANOVA, and each tier's own Φ."""

import numpy as np

from rpx_xr import diagnosis
from rpx_xr.analysis.outputs import Output
from rpx_xr.analysis.phase_effect import Arrays, effect_sizes, tested_units, unit_name
from rpx_xr.cube.task_data import TaskData
from rpx_xr.kernels.guards import Fit
from rpx_xr.kernels.phi import Contrasts
from rpx_xr.kernels.runs import ScaledRuns
from rpx_xr.kernels.significance import FTest, Responses
from rpx_xr.notes import Notes

TERMS = np.array(["phase", "tier", "interaction"])
TIERS = {
    "tier_phi": Output("pooled Φ within the tier", ("tier",)),
    "tier_phi_paired": Output("paired Φ within the tier", ("tier",)),
    "tier_phi_pillai": Output("pooled Φ from Pillai's trace within the tier", ("tier",)),
    "tier_wilks_lambda": Output("Wilks' lambda within the tier", ("tier",)),
    "tier_pillai_trace": Output("Pillai's trace within the tier", ("tier",)),
    "tier_n_metrics": Output("metrics behind the tier's Φ", ("tier",)),
    "tier_p": Output("p-value of the phase effect within the tier", ("tier",)),
    "tier_count": Output("scenes kept in the tier", ("tier",), 0),
    "mixed_eta2": Output("η² of the mixed design's term", ("term",)),
    "mixed_phi": Output("Φ of the mixed design's term", ("term",)),
    "mixed_p": Output("p-value of the mixed design's term", ("term",)),
}
# The variables of a tier, each with its name in `effect_sizes`.
_OF_TIER = {
    "tier_phi": "phi",
    "tier_phi_paired": "phi_paired",
    "tier_phi_pillai": "phi_pillai",
    "tier_wilks_lambda": "wilks_lambda",
    "tier_pillai_trace": "pillai_trace",
    "tier_n_metrics": "n_metrics",
    "tier_p": "p_value",
}
# The smallest mixed design has two tiers, and as many scenes as two of each.
FEWEST_TIERS, FEWEST_TIERED_SCENES = 2, 4


def tier_statistics(data: TaskData, notes: Notes, by: str | None, labels: np.ndarray) -> Arrays:
    """The variables of `TIERS`, for a task that has tiers. `labels` are those of all tasks."""
    if data.layout.tiers is None:
        return {}
    tiers, clusters = data.for_each_seed(data.layout.tiers), data.test_units(by)
    runs, ok = data.runs, data.shared(diagnosis.pooled_fit).ok[:, 0]
    present, groups = np.unique(tiers, return_inverse=True)
    counts = np.zeros((len(data), len(labels)), dtype=int)
    for tier in present[present >= 0]:
        counts[:, tier] = data.kept[:, data.layout.tiers == tier].sum(axis=-1)
    n_kept = data.kept.sum(axis=-1)
    all_have_a_tier = counts.sum(axis=-1) == n_kept
    n_tiers = (counts > 0).sum(axis=-1)
    # Effect sizes are given for the eligible runs, and p-values for the testable ones.
    eligible = ok & all_have_a_tier & (n_tiers >= FEWEST_TIERS) & (n_kept >= FEWEST_TIERED_SCENES)
    testable = eligible
    notes.add(ok & ~all_have_a_tier, "untiered_scenes")
    notes.add(ok & all_have_a_tier & ~eligible, "too_few_tiers")

    effects = tests = _mixed_design(runs, groups)
    if clusters is not None:
        # Tests take the mean of each (cluster, tier). If a run has more of those than clusters,
        # some cluster spans tiers, and the tiers are not independent samples.
        pairs, pair_of_scene = np.unique(clusters * len(present) + groups, return_inverse=True)
        means = runs.cluster_means(pair_of_scene)
        tests = _mixed_design(means, pairs % len(present))
        testable = eligible & (means.n == data.shared(tested_units, by).n)
        notes.add(eligible & ~testable, "cluster_spans_tiers")
    eta2 = np.where(eligible, [test.eta2 for test in effects], np.nan).T
    p = np.where(testable, [test.p for test in tests], np.nan).T
    failed = (eligible[:, None] & np.isnan(eta2)) | (testable[:, None] & np.isnan(p))
    unit = unit_name(data, by)
    notes.add(failed.any(axis=1), "untested_term", terms=lambda run: TERMS[failed[run]], unit=unit)

    results = _each_tier(data, notes, tiers, clusters, labels, eligible)
    results["tier_p"][~testable] = np.nan
    has_phi = ~np.isnan(results["tier_phi"])
    for statistic, lacking in {
        "Φ": eligible[:, None] & (counts > 0) & ~has_phi,
        "paired Φ": has_phi & np.isnan(results["tier_phi_paired"]),
        "p-value": has_phi & testable[:, None] & np.isnan(results["tier_p"]),
    }.items():
        notes.add(
            lacking.any(axis=1),
            "tier_unavailable",
            statistic=statistic,
            tiers=lambda run, lacking=lacking: labels[lacking[run]],
            unit=unit if statistic == "p-value" else "scene",
        )
    return results | {"tier_count": counts, "mixed_eta2": eta2, "mixed_phi": 1 - eta2, "mixed_p": p}


def _mixed_design(runs: ScaledRuns, groups: np.ndarray) -> list[FTest]:
    """The tests of TERMS: the changes against zero, then scene means and changes between tiers."""
    contrasts = Responses.phase_contrasts(runs)
    tier = Responses.scene_means(runs).test_groups(groups)
    return [contrasts.test_mean(groups), tier, contrasts.test_groups(groups)]


def _each_tier(
    data: TaskData,
    notes: Notes,
    tiers: np.ndarray,
    clusters: np.ndarray | None,
    labels: np.ndarray,
    eligible: np.ndarray,
) -> Arrays:
    """(R, tier) the variables of `_OF_TIER`, from each tier's scenes by themselves."""
    fit_of_run, names = data.shared(diagnosis.pooled_fit), data.layout.metric.names
    results = {name: np.full((len(data), len(labels)), np.nan) for name in _OF_TIER}
    for tier in np.unique(tiers[tiers >= 0]):
        scenes = np.flatnonzero(tiers == tier)
        if len(scenes) < 2:
            continue
        runs = data.runs.on_scenes(scenes)
        in_tier = None if clusters is None else np.unique(clusters[scenes], return_inverse=True)[1]
        fit = Fit.of(runs, fit_of_run.limit, scale=fit_of_run.scale)
        sizes = effect_sizes(fit, Contrasts.paired(runs), runs.cluster_means(in_tier))
        ok = eligible & fit.ok[:, 0]
        for name, source in _OF_TIER.items():
            results[name][:, tier] = np.where(ok, sizes[source], np.nan)
        constant = ok & data.runs.varies & ~runs.varies
        notes.add(
            constant.any(axis=0),
            "constant_in_tier",
            tier=labels[tier],
            metrics=lambda run, constant=constant: names(constant[:, run]),
        )
    return results
