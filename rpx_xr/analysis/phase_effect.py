"""The parts of a summary that are about the phase: Φ with its tests, and the transitions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rpx_xr import diagnosis, statistics
from rpx_xr.analysis.outputs import Output
from rpx_xr.analysis.sweep import Sweep
from rpx_xr.cube.task_data import TaskData
from rpx_xr.errors import RpxError, listing, nearest
from rpx_xr.kernels.guards import Fit, Status
from rpx_xr.kernels.permutation import blocked_p
from rpx_xr.kernels.phi import Contrasts, phi_pillai, phi_wilks, pillai_trace, wilks_lambda
from rpx_xr.kernels.runs import ScaledRuns
from rpx_xr.kernels.significance import Responses, holm, rao_test
from rpx_xr.kernels.transitions import pair_ratios
from rpx_xr.notes import Notes

Arrays = dict[str, np.ndarray]
Pairs = Iterable[str | Sequence[str]] | None
# Pairs grow as the square of the phases, so with more than this only neighbours are the default.
ALL_PAIRS_UP_TO = 200

PHI = {
    "phi": Output("robustness to the phase, pooled (Φ)"),
    "phi_paired": Output("robustness to the phase, within scenes (paired Φ)"),
    "phi_rank": Output("pooled Φ of the metrics' ranks"),
    "phi_wilks": Output("pooled Φ from Wilks' lambda"),
    "phi_pillai": Output("pooled Φ from Pillai's trace"),
    "wilks_lambda": Output("Wilks' lambda, pooled"),
    "pillai_trace": Output("Pillai's trace, pooled"),
    "effect": Output("size of the phase effect, by pooled Φ", fill=""),
    "p_value": Output("p-value of the phase effect (Hotelling's T²)"),
    "f_statistic": Output("F statistic of p_value"),
    "df1": Output("numerator degrees of freedom of p_value"),
    "df2": Output("denominator degrees of freedom of p_value"),
    "p_blocked": Output("p-value of the phase effect by sign flips of whole scenes"),
    "n_metrics": Output("metrics that are not constant", fill=0),
    "condition_number": Output("condition number of the standardised pooled error matrix"),
}
TRANSITIONS = {
    "transition_phi": Output("paired Φ of the transition", ("transition",)),
    "transition_t2": Output("Hotelling's T² of the transition", ("transition",)),
    "transition_p": Output("p-value of the transition", ("transition",)),
    "transition_p_holm": Output("Holm-adjusted p-value of the transition", ("transition",)),
}


def tested_units(data: TaskData, by: str | None) -> ScaledRuns:
    """Effect sizes come from the scenes, and tests from these means over clusters and seeds."""
    return data.runs.cluster_means(data.test_units(by))


def unit_name(data: TaskData, by: str | None) -> str:
    return "scene" if data.layout.test_clusters(by) is None else "cluster"


def _phi_of(fit: Fit) -> np.ndarray:
    return phi_wilks(fit.ratio[..., 0], fit.pooled.rank)


def effect_sizes(fit: Fit, paired: Contrasts, units: ScaledRuns) -> Arrays:
    """The Φs and Hotelling's test, of whole runs or of one tier. The test is on the `units`."""
    runs, ok, ratio = fit.runs, fit.ok[:, 0], fit.ratio[..., 0]
    phi = _phi_of(fit)
    _, f, df1, df2, p = np.where(ok, Responses.phase_contrasts(units).test_mean(), np.nan)
    return {
        "phi": phi,
        "phi_paired": phi_wilks(np.where(ok, paired.estimate(runs.n), np.nan), paired.rank),
        "phi_pillai": np.maximum(phi_pillai(ratio, fit.pooled.rank), phi),  # equal at s = 1
        "wilks_lambda": wilks_lambda(ratio),
        "pillai_trace": pillai_trace(ratio),
        "p_value": p,
        "f_statistic": f,
        "df1": df1,
        "df2": df2,
        "n_metrics": runs.varies.sum(axis=0),
    }


def robustness(data: TaskData, notes: Notes, by: str | None) -> Arrays:
    """The variables of `PHI`, with a note for each that is missing or may mislead."""
    fit, units = data.shared(diagnosis.pooled_fit), data.shared(tested_units, by)
    phi_rank = _phi_of(diagnosis.rank_fit(data))  # not shared, so that its arrays are freed
    ok, paired = fit.ok[:, 0], Contrasts.paired(data.runs)
    results = effect_sizes(fit, paired, units)
    on_units = paired if units is data.runs else Contrasts.paired(units)
    has_condition = ok | (fit.status[:, 0] == Status.collinear)
    results |= {
        "phi_rank": phi_rank,
        "phi_wilks": results["phi"],
        "effect": statistics.effect_labels(results["phi"]),
        "p_blocked": np.where(ok, blocked_p(on_units, units.kept), np.nan),
        "condition_number": np.where(has_condition, fit.condition[:, 0], np.nan),
    }

    diagnosis.explain_diverged(notes, data, diagnosis.scene_distance(data))
    rank_effect = statistics.effect_labels(results["phi_rank"])
    notes.add(ok & (rank_effect == ""), "no_rank_phi")
    notes.add(
        ok & (rank_effect != "") & (rank_effect != results["effect"]),
        "rank_phi_differs",
        rank_effect=rank_effect.__getitem__,
        **{name: results[name].__getitem__ for name in ("effect", "phi", "phi_rank")},
    )
    unchanged = data.runs.varies & ~paired.used
    names = data.layout.metric.names
    notes.add(
        ok & unchanged.any(axis=0), "unchanged_metric", metrics=lambda run: names(unchanged[:, run])
    )
    notes.add(ok & np.isnan(results["phi_paired"]), "no_paired_phi")
    # Hotelling's test of D variables takes D + 1 units.
    needed = paired.used.sum(axis=0) * len(paired.offset) + 1
    untested = ok & np.isnan(results["p_value"])
    notes.add(
        untested & (units.n < needed),
        "too_few_for_p",
        needed=needed.__getitem__,
        n=units.n.__getitem__,
        unit=unit_name(data, by),
    )
    notes.add(untested & (units.n >= needed), "singular_p")
    return results


def transition_tests(
    data: TaskData, notes: Notes, by: str | None, pairs: Sequence[tuple[str, str]], chosen: bool
) -> Arrays:
    """The variables of `TRANSITIONS`, for those of the `pairs` that the task has.

    Unless the user has `chosen` them, only pairs in the task's order of phases are tested.
    """
    places = data.layout.scored_phase.places
    phase_places = np.array([[places.get(phase, -1) for phase in pair] for pair in pairs]).reshape(
        -1, 2
    )
    in_task = np.flatnonzero((phase_places >= 0).all(axis=1))
    if not chosen:
        # Another task may have the same two phases the other way round: that is no second test.
        in_task = in_task[phase_places[in_task, 0] < phase_places[in_task, 1]]
        notes.add(len(places) > ALL_PAIRS_UP_TO, "neighbours_only", limit=ALL_PAIRS_UP_TO)
    if not len(in_task):
        return {}
    ok, units = data.shared(diagnosis.pooled_fit).ok[:, 0], data.shared(tested_units, by)
    ratio, _ = on_scenes = pair_ratios(data.runs, phase_places[in_task], ok)
    ratio_of_units, n_changing = (
        on_scenes if units is data.runs else pair_ratios(units, phase_places[in_task], ok)
    )
    p = rao_test(
        1 / ratio_of_units, n_changing, 1, np.broadcast_to(units.n - 1, ratio_of_units.shape)
    ).p.T
    failed = ok[:, None] & np.isnan(p)
    notes.add(
        failed.any(axis=1),
        "untested_transition",
        transitions=lambda run: ["->".join(pairs[place]) for place in in_task[failed[run]]],
        unit=unit_name(data, by),
    )
    table = np.full((len(TRANSITIONS), len(data), len(pairs)), np.nan)
    phi, t2 = 1 / ratio, (ratio - 1) * (data.runs.n - 1)
    table[..., in_task] = phi.T, t2.T, p, holm(p)
    return dict(zip(TRANSITIONS, table, strict=True))


def transition_pairs(sweep: Sweep, pairs: Pairs) -> list[tuple[str, str]]:
    """The user's pairs of phases, or else every task's, neighbours first."""
    if pairs is None:
        every: dict[tuple[str, str], None] = {}
        orders = dict.fromkeys(tuple(layout.scored_phase.places) for layout in sweep.layouts)
        for phases in sorted(orders, key=len, reverse=True):
            for gap in range(1, len(phases) if len(phases) <= ALL_PAIRS_UP_TO else 2):
                every |= dict.fromkeys(zip(phases, phases[gap:], strict=False))
        return list(every)
    single = isinstance(pairs, str) or not isinstance(pairs, Iterable)
    items: list[Any] = [pairs] if single else list(pairs)
    if len(items) == 2 and all(str(item) in sweep.phases for item in items):
        items = [items]
    chosen: dict[tuple[str, str], None] = {}
    for pair in items:
        label = "->".join(map(str, pair)) if isinstance(pair, tuple | list) else str(pair)
        try:
            first, second = sweep.statistic(f"transition_phi[{label}]").labels
        except RpxError:
            hint = nearest(label, map("->".join, transition_pairs(sweep, None)))
            raise RpxError(
                f"pairs: {pair!r} is not two of the phases {listing(sweep.phases)}.{hint}"
            ) from None
        if (first, second) in chosen or (second, first) in chosen:
            raise RpxError(f"pairs names the transition {label!r} twice.")
        chosen[first, second] = None
    return list(chosen)
