"""Notes on one run's data and statistics."""

from rpx_xr.notes.kind import Kind


def _closest_pair(steady: list[str], **_: object) -> str:
    pair = "{first:names} and {second:names} are the most correlated metrics (r = {r:.3f})"
    lopsided = ", and {steady:names} varies far more between phases than between scenes"
    return pair + lopsided * bool(steady)


def _collinear(scenes: list[str], steady: list[str], **_: object) -> str:
    return (
        "Φ is unavailable: the metrics are collinear (condition number {condition:.3g}, limit "
        f"{{limit:g}}); {_closest_pair(steady)}. "
    ) + (
        "The cause is the extreme values of scene {scenes:names}."
        if scenes
        else "Leave one metric out."
    )


KINDS = {
    # The data
    "repeated_scenes": Kind(
        "warning",
        "A scene is in the cube twice",
        "The cube has the scene {scenes:names} twice. Each counts as a scene of its own, which "
        "makes p-values and intervals too sure. Keep one of each with "
        "cube.drop_duplicates('scene').",
    ),
    "no_values": Kind(
        "unavailable",
        "No scene is complete",
        "No scene is complete: there are no values for {dimension} {labels:names}.",
    ),
    "no_complete_scene": Kind(
        "unavailable",
        "No scene is complete",
        "No scene is complete: each lacks a value in phase {phases:names}.",
    ),
    "rare_phase": Kind(
        "info",
        "A phase that few models have is left out of Φ and JEDI",
        "Phase {phases:names} is left out of Φ and JEDI, since under half of the task's models "
        "have it. Name the phases to keep it.",
    ),
    "no_reference_cell": Kind(
        "warning",
        "Cells with nothing to be divided by are left out",
        "Left out of Φ and the means: {n:count value} that {model:names}, which they are relative "
        "to, lacks.",
    ),
    "diverged": Kind(
        "warning", "A scene has diverged values", "Diverged values in scene {scenes:names}."
    ),
    "not_in_task": Kind(
        "unavailable",
        "The task lacks what a statistic names",
        "{statistic} is unavailable: the task has no {dimension} {label:names} to score.",
    ),
    "no_cells": Kind(
        "unavailable",
        "The run has no cell for a statistic",
        "{statistic} is unavailable: the run has no cell for it.",
    ),
    # Φ
    "too_few_phases": Kind(
        "unavailable", "Φ needs two phases", "Φ is unavailable: it needs at least two phases."
    ),
    "too_few_scenes": Kind(
        "unavailable",
        "Too few complete scenes for Φ",
        "Φ is unavailable: it needs at least {needed} complete scenes, not {n}.",
    ),
    "all_constant": Kind(
        "unavailable", "Every metric is constant", "Φ is unavailable: every metric is constant."
    ),
    "no_scene_variation": Kind(
        "unavailable",
        "A metric varies between phases alone",
        "Φ is unavailable: {metrics:names} varies between phases but not between scenes.",
    ),
    "constant_metric": Kind(
        "info",
        "A constant metric is left out of Φ",
        "Left out of Φ for being constant: {metrics:names}.",
    ),
    "collinear": Kind("unavailable", "No Φ: the metrics are collinear", _collinear),
    "nearly_collinear": Kind(
        "warning",
        "Φ may be unstable: the metrics are nearly collinear",
        lambda steady, **_: (
            "Φ may be unstable at a condition number of {condition:.0f}: "
            f"{_closest_pair(steady)}."
        ),
    ),
    "no_paired_phi": Kind(
        "unavailable",
        "No paired Φ",
        "Paired Φ is unavailable: the changes between phases are constant or collinear.",
    ),
    "no_rank_phi": Kind(
        "unavailable",
        "No Φ on ranks",
        "phi_rank is unavailable: the metrics' ranks are constant or collinear.",
    ),
    "rank_phi_differs": Kind(
        "warning",
        "Φ on ranks gives the effect another label",
        "The phase effect is {effect} by Φ ({phi:.3f}) but {rank_effect} on ranks (phi_rank "
        "{phi_rank:.3f}), which extreme scenes cannot sway.",
    ),
    "unchanged_metric": Kind(
        "info",
        "A metric that no phase changes is left out of the paired statistics",
        "Left out of the paired statistics, since no phase changes it in any scene: "
        "{metrics:names}.",
    ),
    "too_few_for_p": Kind(
        "unavailable",
        "Too few scenes for p_value",
        lambda unit, **_: (
            f"p_value is unavailable: it needs at least {{needed:count {unit}}}, not {{n}}. "
            "p_blocked needs fewer."
        ),
    ),
    "singular_p": Kind(
        "unavailable",
        "No p_value: changes are constant or collinear",
        "p_value is unavailable: some changes between phases are constant or collinear.",
    ),
    "untested_transition": Kind(
        "unavailable",
        "A transition has no test",
        "No test of the transition {transitions:names}: too few {unit}s, or the changes are "
        "constant or collinear.",
    ),
    "neighbours_only": Kind(
        "info",
        "Only neighbouring phases are paired",
        "With over {limit} phases, the transitions are those between neighbours. Name others "
        "with `pairs`.",
    ),
    # Tiers
    "untiered_scenes": Kind(
        "unavailable",
        "Some scenes have no tier",
        "The tier statistics are unavailable: some scenes have no tier.",
    ),
    "too_few_tiers": Kind(
        "unavailable",
        "Too few tiers or scenes for the tier statistics",
        "The tier statistics are unavailable: they need two tiers and four complete scenes.",
    ),
    "cluster_spans_tiers": Kind(
        "unavailable",
        "A cluster spans several tiers",
        "The tiers' p-values are unavailable: a cluster spans several tiers. by='scene' treats "
        "the scenes as independent.",
    ),
    "untested_term": Kind(
        "unavailable",
        "A term of the mixed design has no test",
        "No test of the mixed design's {terms:names}: too few {unit}s, or its error matrix is "
        "singular.",
    ),
    "tier_unavailable": Kind(
        "unavailable",
        "A tier lacks a statistic",
        "No {statistic} for tier {tiers:names}: too few {unit}s, or its values are constant or "
        "collinear.",
    ),
    "constant_in_tier": Kind(
        "info",
        "A metric is constant in a tier",
        "The tier {tier:names} leaves out what is constant in it: {metrics:names}.",
    ),
    # JEDI
    "no_window": Kind(
        "unavailable",
        "No JEDI: a metric has no window",
        "JEDI is unavailable: there are no bounds for {metrics:names}. Give best and worst in a "
        "protocol file, with --bounds NAME=BEST:WORST, or with register_metric.",
    ),
    "no_weight": Kind(
        "unavailable", "No JEDI: no weights", "JEDI is unavailable: every metric has weight 0."
    ),
    "wrong_unit": Kind(
        "unavailable",
        "No JEDI: a metric is in another unit",
        "JEDI is unavailable: {metrics:names} has values beyond its theoretical best, so it may be "
        "in another unit, such as percent.",
    ),
    # Means
    "no_baseline": Kind(
        "unavailable",
        "No baseline, so no change",
        "There is no change without a baseline. Name a phase with --baseline, or `baseline` in "
        "Python.",
    ),
    "lacks_baseline": Kind(
        "unavailable",
        "The run lacks the baseline",
        "There is no change in {metrics:names}: the run has no cell in the baseline "
        "{baseline:names}.",
    ),
    "lacks_phase": Kind(
        "warning",
        "The run lacks a phase",
        "The run has no cell in phase {phases:names}, so its overall figures are over the others.",
    ),
    "unpaired": Kind(
        "warning",
        "A change is not paired",
        "The change in phase {phases:names} is a difference of two means: under half of its "
        "scenes are in the baseline too.",
    ),
    "no_direction": Kind(
        "unavailable",
        "A metric has no direction",
        "{statistic} is unavailable: it is not known whether a higher {metric:names} is better. "
        "Say so with --maximize or --minimize (`maximize`, `minimize`), or give its bounds.",
    ),
    "no_rival": Kind(
        "unavailable",
        "No other model to win against",
        "{statistic} is unavailable: no other model has the run's cells.",
    ),
    # Groups of tasks
    "group_lacks_task": Kind(
        "unavailable",
        "No mean over tasks: the model lacks one",
        "No mean over the group's tasks: the model has no full score in {tasks:names}.",
    ),
    "group_lacks_statistic": Kind(
        "unavailable",
        "No mean over tasks: one lacks the statistic",
        "The group has no {statistic}, since {tasks:names} cannot be scored by it. If scores "
        "differ only in name, join them with --column score=NAME,OTHER (`columns`).",
    ),
    "group_disagrees": Kind(
        "unavailable",
        "No mean over tasks: they measure differently",
        "The group has no {statistic}: in {tasks:names} it has another direction, baseline or "
        "scale than in {first:names}.",
    ),
    "group_lacks_phase": Kind(
        "unavailable",
        "No worst phase of a group",
        "The group has no worst phase: its tasks have no phase in common.",
    ),
    "not_of_groups": Kind(
        "info", "A group has no Φ", "A group has no {statistic}: it is no mean, so see its tasks'."
    ),
    # Intervals
    "one_unit": Kind(
        "unavailable",
        "No interval from one scene or cluster",
        "No interval where there is only one scene, cluster or seed to draw from.",
    ),
    "resamples_failed": Kind(
        "unavailable",
        "Too many resamples failed",
        "No interval for {statistics:names}: only {n_success:,.0f} of {n_resamples:,} resamples "
        "gave a value.",
    ),
    "few_units": Kind(
        "warning",
        "Intervals from few scenes or clusters are rough",
        lambda unit, **_: f"Intervals from only {{n:count {unit}}} are rough.",
    ),
    "tiers_ignore_clusters": Kind(
        "warning",
        "Resampling within tiers ignores the clusters",
        "Resampling within tiers ignores the clusters, so the intervals may be too narrow.",
    ),
    "decisive_scene": Kind(
        "info",
        "One scene makes a statistic unavailable",
        "Without scene {scenes:names}, {statistics:names} would be available.",
    ),
    "no_comparison": Kind(
        "unavailable",
        "No comparison",
        "No comparison: it needs a 'model' dimension of at most {limit:,} labels.",
    ),
    # Planning
    "unsized_effect": Kind(
        "unavailable",
        "Too few scenes to size the effect",
        "Too few scenes or clusters to size the effect: that takes three more than the contrasts.",
    ),
    "chance_effect": Kind(
        "info",
        "The effect is no larger than chance",
        "The effect is no larger than chance would make it, so no number of scenes is known to be "
        "enough.",
    ),
    "plan_needs_difference": Kind(
        "info",
        "With one phase, plan for a difference",
        "To plan for a gap between models, give its size as `difference`.",
    ),
    "plan_is_reference": Kind(
        "info", "The model that the others are set beside", "The other models are set beside it."
    ),
    "plan_one_seed": Kind(
        "warning",
        "The plan is about these checkpoints",
        "Each model was trained once, so this is about these checkpoints. Three seeds of any one "
        "would show what another training adds.",
    ),
    "plan_no_spread": Kind(
        "unavailable",
        "Nothing to plan from",
        "There is nothing to plan from: it takes two scenes, clusters or seeds to show a spread.",
    ),
    "plan_seeds_only": Kind(
        "info",
        "No number of scenes is enough",
        "No number of scenes is enough at {n:count seed}: trainings differ too much.",
    ),
    "plan_both": Kind(
        "info",
        "It takes more scenes and more seeds",
        "Neither alone is enough. {scenes:,.0f} scenes and {seeds:,.0f} seeds together would be.",
    ),
    "no_width": Kind(
        "unavailable",
        "No interval to scale",
        "There is no interval to scale: it is unavailable, or has no width.",
    ),
    # The permutation test
    "one_cluster": Kind(
        "unavailable",
        "No test from one cluster",
        "The test needs two clusters. by='scene' treats the scenes as independent.",
    ),
}
