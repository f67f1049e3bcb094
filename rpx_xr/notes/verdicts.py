"""Notes on comparisons and regression checks."""

from rpx_xr.notes.kind import Kind


def _amount(name: str, is_share: bool) -> str:
    return f"{{{name}:.2%}}" if is_share else f"{{{name}:.3g}}"


def _worse(
    is_share: bool, loss: float, low: float, margin: float, scenes: list[str], **_: object
) -> str:
    lost, least, tolerated = (_amount(name, is_share) for name in ("loss", "low", "margin"))
    # A limit that was cut at the margin has nothing to add.
    surely = f"{least}, against a" if low - margin > 1e-6 * loss else "more than the"
    most = " It lost most in scene {scenes:names}." if scenes else ""
    return f"{{statistic}} lost {lost}, and surely {surely} margin of {tolerated}.{most}"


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
        "Left out: it has {n:,} of the {of:,} {noun}s that most models have (see min_coverage).",
    ),
    "nothing_shared": Kind(
        "unavailable",
        "No comparison: nothing in common",
        "No comparison: the models have no scene in common for the statistic.",
    ),
    "borrowed_seeds": Kind(
        "info",
        "A model with one seed is taken to vary as the others do",
        "It was trained once, so its seeds are taken to vary as much as the other runs' do.",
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
    "check_empty": Kind(
        "warning", "A new model has no values", "It has no value to check: every one was dropped."
    ),
    "check_lost_seed": Kind(
        "warning", "A new seed has no values", "Every value of its seed {seeds:names} was dropped."
    ),
    "check_new": Kind(
        "info", "A run has no counterpart", "Not checked: there is no old run to set it beside."
    ),
    "check_new_metric": Kind(
        "info",
        "A metric has no counterpart",
        "Not checked: the old run has no values of {metrics:names}.",
    ),
}
