"""Each kind of note: its code, severity, title and wording."""

from collections.abc import Callable
from typing import Literal, NamedTuple

# A number is missing; a number may mislead; or something was done that the reader should know.
Severity = Literal["unavailable", "warning", "info"]


class Kind(NamedTuple):
    """`wording` is a format string, or a function from the arguments to one.

    Besides the usual formats, `{x:names}` quotes one label or a list, and `{n:count scene}` gives
    "1 scene" or "2 scenes".
    """

    severity: Severity
    title: str
    wording: str | Callable[..., str]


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


def _amount(name: str, is_share: bool) -> str:
    return f"{{{name}:.2%}}" if is_share else f"{{{name}:.3g}}"


def _worse(is_share: bool, loss: float, low: float, margin: float, **_: object) -> str:
    lost, least, tolerated = (_amount(name, is_share) for name in ("loss", "low", "margin"))
    # A limit that was cut at the margin has nothing to add.
    surely = f"{least}, against a" if low - margin > 1e-6 * loss else "more than the"
    return (
        f"{{statistic}} lost {lost}, and surely {surely} margin of {tolerated}. It lost most in "
        "scene {scenes:names}."
    )


def _inconclusive(is_share: bool, **_: object) -> str:
    high, margin, least = (_amount(name, is_share) for name in ("high", "margin", "detectable"))
    return (
        f"{{statistic}} may have lost up to {high}, against a margin of {margin}. The smallest "
        f"loss that these data could have shown is {least}."
    )


def _missing(phases: list[str], metrics: list[str], **_: object) -> str:
    whole = ", and all of phase {phases:names}" * bool(phases)
    whole += ", and all of metric {metrics:names}" * bool(metrics)
    return f"It lacks {{n:count value}} of the old run: in scene {{scenes:names}}{whole}."


KINDS = {
    # Reading. These belong to no run, so they come as warnings
    "skipped_files": Kind(
        "info", "Files without records", "Skipped files that hold no records: {paths:names}."
    ),
    "unused_column": Kind(
        "warning",
        "A column that looks meant for a role",
        "The column {column:names} is not used. If it holds the {role}, name it with {option}.",
    ),
    "lost_runs": Kind(
        "warning",
        "Runs without a row to use",
        "No row is left of {n_runs:count run}, such as {run}: each lacks a value, has an ignored "
        "phase or is an ablation.",
    ),
    "reversed_bounds": Kind(
        "warning",
        "A window against the metric's usual direction",
        "The bounds make {best:g} the best {metric:names} and {worst:g} the worst, against its "
        "usual direction. Unless you mean that, JEDI is wrong: give the best value first.",
    ),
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
    # Intervals
    "one_unit": Kind(
        "unavailable",
        "No interval from one scene or cluster",
        "No interval where there is only one scene or cluster to draw from.",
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
    # Comparisons and regression checks
    "not_entered": Kind(
        "unavailable", "Left out: no records", "Left out: no records for this task."
    ),
    "not_scored": Kind(
        "unavailable", "Left out: the statistic is unavailable", "Left out: no {statistic}."
    ),
    "not_scored_on_shared": Kind(
        "unavailable",
        "Left out: the statistic is unavailable on the shared scenes",
        "Left out: {statistic} is unavailable on the shared scenes, or hangs on one of them.",
    ),
    "low_coverage": Kind(
        "unavailable",
        "Left out: too few scenes or cells",
        lambda noun, **_: (
            f"Left out: it has {{n:count {noun}}}, under {{share:.0%}} of the best-covered "
            "model's {most:,} (see min_coverage)."
        ),
    ),
    "unusual_coverage": Kind(
        "unavailable",
        "Left out: other scenes or cells than most models have",
        "Left out: it has only {n:,} of the {noun}s that most models have (see min_coverage).",
    ),
    "nothing_shared": Kind(
        "unavailable",
        "No comparison: nothing in common",
        "No comparison: the models have no scene in common for the statistic.",
    ),
    "only_model": Kind("info", "Only one model", "It is the only model in the comparison."),
    "same_scores": Kind(
        "warning",
        "Two models have the same scores",
        "Another model has the same {statistic} in every scene.",
    ),
    "reference_left_out": Kind(
        "unavailable", "The reference is left out", "No differences: the reference is left out."
    ),
    "no_p_best": Kind(
        "unavailable",
        "No P(best): too many resamples failed",
        "No P(best): only {n_success:,} of {n_resamples:,} resamples gave every model a value.",
    ),
    "check_worse": Kind("warning", "A loss is surely above its margin", _worse),
    "check_inconclusive": Kind("info", "A loss may be above its margin", _inconclusive),
    "check_too_few_units": Kind(
        "warning",
        "No loss could have shown",
        "{statistic} rests on too few scenes or clusters for any loss to show.",
    ),
    "check_missing": Kind("warning", "Cells of the old run are missing", _missing),
    "check_missing_task": Kind(
        "warning", "A task of the old model is missing", "It lacks the whole task: {n:count value}."
    ),
    "check_new": Kind(
        "info", "A run has no counterpart", "Not checked: there is no old run to set it beside."
    ),
    "check_new_metric": Kind(
        "info",
        "A metric has no counterpart",
        "Not checked: the old run has no values of {metrics:names}.",
    ),
    # Sensitivity
    "absent_run": Kind("info", "The model is absent", "The model has no rows for this task."),
    "no_finite_slope": Kind(
        "unavailable",
        "A slope is not finite",
        "The function has no finite slope in some parameters at these values.",
    ),
    "zero_variance": Kind(
        "unavailable",
        "The output does not vary",
        "The output has zero variance, so there is none to share among the factors.",
    ),
    "score_unmoved": Kind(
        "unavailable",
        "No window or weight moves the score",
        "No window or weight moves this score, so it has zero variance.",
    ),
    "ranked_on_shared": Kind(
        "info",
        "Ranks rest on fewer scenes than scores",
        "Ranked on the {n:count scene} that the ranked models share.",
    ),
    "no_gain_direction": Kind(
        "unavailable",
        "A metric without a direction has no gain",
        "No gain for {metrics:names}: without bounds, maximize or minimize, it is unknown which "
        "way is better.",
    ),
    "no_gain_phi": Kind(
        "unavailable",
        "An improvement would make Φ unavailable",
        "No gain for {metrics:names}: the change would make Φ unavailable.",
    ),
    # Reports and figures
    "poor_in_every_phase": Kind(
        "warning",
        "Φ is high only because the model is poor",
        lambda is_behind, **_: (
            "Φ is high only because the model is poor in every phase: its {measure} is {best:.3g} "
            "at best" + (", where the leader averages {leader:.3g}." if is_behind else ".")
        ),
    ),
    "transitions_left_out": Kind(
        "info",
        "The JSON has only some transitions",
        "This JSON has only the {written:,} transitions between neighbouring phases, of {n:,}. An "
        "archive has them all, and `pairs` chooses others.",
    ),
    "missing_glyphs": Kind(
        "warning",
        "The figures' font lacks characters",
        "The figures' font lacks {characters:names}, so they show boxes. Add a font that has them "
        "to matplotlib's font.family, as in a matplotlibrc file.",
    ),
}
